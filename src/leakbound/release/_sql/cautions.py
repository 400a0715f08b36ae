"""Carry the cautions on noisy aggregates to each column of a result that is made from them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from leakbound.release._results.answer import Row
from leakbound.release._sql.intervals import field_of
from leakbound.release._sql.relations import Estimand, Noisy, Select, definition
from leakbound.release._sql.terms import Term

Measure = tuple[Noisy, Estimand]


@dataclass
class Origins:
    """Where the cautions of one column come from."""

    codes: list[Term] = field(default_factory=list)
    """Further columns, with the caution of a quantile in the same row as a number."""
    measures: list[Measure] = field(default_factory=list)
    """A caution in any row of one of these holds for the whole column."""


def origins_of(column: Term) -> Origins:
    """Only the caution of a quantile or a variance differs from row to row."""
    (select, inner), found = definition(column), Origins()
    is_by_row = (
        isinstance(select, Select)
        and select.group is None
        and not any(part.op == "window" for part in inner.walk())
    )
    for part in dict.fromkeys(x for x in inner.walk() if x.op == "ref" and x.is_noisy):
        measures = list(_measures(part))
        differs = any(one.function in ("quantile", "variance") for _, one in measures)
        if is_by_row and differs and (code := field_of(part, "caution")):
            found.codes.append(select.add(code))
        else:
            found.measures += measures
    return found


def _measures(term: Term) -> Iterator[Measure]:
    waiting, seen = [term], set()
    while waiting:
        for part in waiting.pop().walk():
            if part.op == "ref" and part.is_noisy and part.value not in seen:
                seen.add(part.value)
                relation, inner = definition(part)
                if isinstance(relation, Noisy):
                    yield relation, inner.value[0]
                else:
                    waiting.append(inner)


class Cautions:
    """Those of one release. Post-processing has only numbers, so each has a code."""

    def __init__(self, rows: Mapping[Measure, Sequence[Row]]) -> None:
        self._of = {one: _distinct(row.caution for row in own) for one, own in rows.items()}
        self._all = _distinct(text for own in self._of.values() for text in own)
        self._withheld = {one for one, own in rows.items() if any(x.value is None for x in own)}

    def withholds(self, origins: Origins) -> bool:
        """Whether the whole column is made from an aggregate that lacks values."""
        return not self._withheld.isdisjoint(origins.measures)

    def code(self, caution: str | None) -> int | None:
        return self._all.index(caution) + 1 if caution else None

    def in_row(self, origins: Origins, codes: Iterable[float | None]) -> str | None:
        texts = [
            *(text for one in origins.measures for text in self._of[one]),
            *(self._all[int(code) - 1] for code in codes if code),
        ]
        return "; ".join(_distinct(texts)) or None


def _distinct(texts: Iterable[str | None]) -> list[str]:
    return list(dict.fromkeys(filter(None, texts)))
