"""Carry the cautions on noisy aggregates to each column of a result that is made from them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from leakbound.release._results.answer import Row
from leakbound.release._sql.intervals import field_of
from leakbound.release._sql.relations import Estimand, Noisy, Select, definition
from leakbound.release._sql.terms import Term

Measure = tuple[Noisy, Estimand]
_BY_ROW = "mean", "quantile", "variance"


@dataclass
class Origins:
    """Where the cautions of one column come from."""

    codes: list[Term] = field(default_factory=list)
    """Further columns, with the caution of an aggregate in the same row as a number."""
    measures: list[Measure] = field(default_factory=list)
    """A caution in any row of one of these holds for the whole column."""


def origins_of(column: Term) -> Origins:
    """Only that of a mean, a quantile, a variance or a grouping set differs from row to row."""
    (select, inner), found = definition(column), Origins()
    is_by_row = (
        isinstance(select, Select)
        and select.group is None
        and not any(part.op == "window" for part in inner.walk())
    )
    for part in dict.fromkeys(x for x in inner.walk() if x.op == "ref" and x.is_noisy):
        measures = list(_measures(part))
        differs = any(x.sets or one.function in _BY_ROW for x, one in measures)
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
                if not isinstance(relation, Noisy):
                    waiting.append(inner)
                elif inner.value[0] not in relation.minor:
                    yield relation, inner.value[0]


class Cautions:
    """Those of one release. Post-processing has only numbers, so each has a code."""

    def __init__(self, rows: Mapping[Measure, Sequence[Row]]) -> None:
        self._of = {one: _distinct(row.caution for row in own) for one, own in rows.items()}
        self._all = _distinct(text for own in self._of.values() for text in own)
        self._withheld = {one for one, own in rows.items() if any(x.value is None for x in own)}

    def withholds(self, origins: Origins, codes: Sequence[float | None]) -> bool:
        """Whether a cell with these codes is made from an aggregate that has no value."""
        return not self._withheld.isdisjoint(origins.measures) or any(x and x < 0 for x in codes)

    def code(self, row: Row) -> int | None:
        """It is negative if the row has no value."""
        if not row.caution:
            return None
        return (self._all.index(row.caution) + 1) * (-1 if row.value is None else 1)

    def in_row(self, origins: Origins, codes: Iterable[float | None]) -> str | None:
        texts = [
            *(text for one in origins.measures for text in self._of[one]),
            *(self._all[abs(int(code)) - 1] for code in codes if code),
        ]
        return "; ".join(_distinct(texts)) or None


def _distinct(texts: Iterable[str | None]) -> list[str]:
    return list(dict.fromkeys(filter(None, texts)))
