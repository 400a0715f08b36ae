"""The base of every query: its filter, partitions, contribution bounds and budget weight."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, ClassVar

from leakbound._core import checks
from leakbound._core.errors import BadValue
from leakbound._core.fields import Keys, given_keys
from leakbound._data.columns import Column, Scalar
from leakbound._data.values import settled
from leakbound.release._measure.measurements import SIGNIFICANCE, Law, Measurement
from leakbound.release._measure.private_bounds.noise import Outcome
from leakbound.release._measure.private_bounds.totals import CappedTotal
from leakbound.release._queries.adaptive import Span, spans, whole_spans
from leakbound.release._results.answer import CLIPPED, DROPPED, Answer, Row
from leakbound.release._statistics.capped import Capped
from leakbound.release._statistics.quantization import decimal_step
from leakbound.release._statistics.scope import UNBOUNDED, Scope, read_conditions, read_keys
from leakbound.release._statistics.statistics import MOST_ROWS, Removed, Statistic, Value

Labels = Mapping[str, Scalar | None]


@dataclass(frozen=True)
class Part:
    """One measurement that a query needs, and its share of the query's weight."""

    label: str
    measurement: Measurement
    share: Fraction = Fraction(1)


@dataclass(frozen=True)
class Measured:
    """A part's noisy value in each group, and the law that drew them."""

    statistic: Statistic
    law: Law
    values: Sequence[Any]
    outcome: Outcome | None = None
    """In place of the values, if its bounds were chosen privately."""

    def spans(self, significance: float = SIGNIFICANCE) -> Iterator[Span]:
        """Of a count or sum, in the data's own units."""
        if self.outcome:
            return spans(self.outcome.statistics[0], significance)
        error, step = self.error(significance, self.statistic.row_limit), float(self.statistic.step)
        return (((n - error) * step, n * step, (n + error) * step) for n in self.values)

    def error(self, significance: float, rows: int) -> int:
        """In steps. It covers the noise, and the rounding of this many rows and of their total."""
        return int(self.law.error(significance)) + self.statistic.rounding(rows)

    def rows(self, groups: Sequence[Labels]) -> Iterator[Row]:
        if self.outcome:
            is_sum = isinstance(self.statistic, Capped) and self.statistic.sums
            found = self.spans() if is_sum else whole_spans(self.outcome.statistics[0])
            for keys, (least, noisy, most) in zip(groups, found, strict=True):
                yield Row(keys=keys, value=noisy, low=least, high=most)
            return
        error = self.error(SIGNIFICANCE, self.statistic.row_limit)
        top, bottom = self.statistic.step.as_integer_ratio()
        for keys, n in zip(groups, self.values, strict=True):
            low, value, high = n - error, n, n + error
            if top != bottom:
                # A quotient of integers is correctly rounded, and far quicker than a Fraction.
                low, value, high = low * top / bottom, n * top / bottom, high * top / bottom
            yield Row(keys=keys, value=value, low=low, high=high)


@dataclass(frozen=True, kw_only=True)
class Query(ABC):
    """The base of every query. Its arguments are also its keys in a plan.

    A contribution bound that is left out is chosen privately, within the query's share of the cost,
    as a cap on each privacy unit's whole contribution.

    Args:
        name: Its name in the result. By default its kind and column, such as `sum_amount`.
        where: A filter. It maps columns to a value, a list of values, or tests such as
            `{"at_least": 18}`.
        by: The columns to group by. It maps each to its public keys, or to "private" for partition
            selection, which needs a delta. Or it lists combinations, such as
            `[{"site": 1, "sex": "f"}, {"site": 2, "sex": "m"}]`.
        max_groups: Contribution bound: the most groups that one privacy unit keeps.
        max_rows: Contribution bound: the most rows that one privacy unit keeps in each group.
        weight: Its share of the release's cost, relative to the other queries'.
        bias_weight: A further share, spent on measuring what contribution bounding and clipping
            removed.
        bias_reach: In that measurement, a unit's loss counts up to this many times its bound.
    """

    _kind: ClassVar[str]
    _has_intervals: ClassVar[bool] = True
    _counts_groups: ClassVar[bool] = False
    """Whether a unit counts once in a group, however many rows it has there."""
    _chooses_bounds: ClassVar[bool] = True

    name: str = ""
    where: Mapping[str, Any] | None = None
    by: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None
    max_groups: int | None = None
    max_rows: int | None = None
    weight: float = 1.0
    bias_weight: float = 0.0
    bias_reach: int = 4

    def __init_subclass__(cls, *, kind: str | None = None) -> None:
        if kind:
            cls._kind = kind

    def __post_init__(self) -> None:
        if self.name != "":
            checks.label("name", self.name)
        bounds = {
            name: checks.whole(name, bound, least=1, most=MOST_ROWS)
            for name in ("max_groups", "max_rows")
            if (bound := getattr(self, name)) is not None
        }
        if math.prod(bounds.values()) > MOST_ROWS:
            raise BadValue("max_rows", f"times max_groups must be at most {MOST_ROWS:,}")
        checks.store(
            self,
            weight=checks.positive("weight", self.weight),
            bias_weight=checks.nonnegative("bias_weight", self.bias_weight),
            bias_reach=checks.whole("bias_reach", self.bias_reach, least=1, most=1000),
            **bounds,
            **{
                name: None if (own := settled(getattr(self, name))) == {} else own
                for name in ("where", "by")
            },
        )
        read_conditions(self.where)
        read_keys(self.by)

    @abstractmethod
    def _parts(self, rows: Statistic) -> list[Part]:
        """What to measure, given the count of the rows that are kept."""

    def _answer(self, groups: Sequence[Labels], measured: Sequence[Measured]) -> Iterator[Row]:
        """The result, from the noisy parts alone."""
        return measured[0].rows(groups)

    def _completed(self, answer: Answer, measured: Sequence[Measured]) -> Answer:
        """With whatever else the noisy parts tell, beside its rows."""
        return answer

    def _restored(self, answer: Answer) -> Answer:
        """With what this query knows and JSON does not keep."""
        return answer

    @property
    def _rows_in_a_group(self) -> int:
        """Of the result."""
        return 1

    def _value(self) -> Value | None:
        return None

    def _clip(self) -> tuple[float, float] | None:
        return None

    def _notes(self) -> list[str]:
        """What a reader should know of this kind of query."""
        return []

    def _require_free_key(self, key: str) -> None:
        if any(key == one.column.name for one in read_keys(self.by)[0]):
            raise BadValue("by", f"cannot have {key!r}, which is a key of this query's own rows")

    def _rows(self, unit: Column | None, replace: bool, dataset_size: int | None) -> Statistic:
        """The count of the rows that this query keeps."""
        keys, combinations = read_keys(self.by)
        needed = {"max_groups": bool(keys), "max_rows": not self._counts_groups}
        for name, is_needed in needed.items():
            bound = getattr(self, name)
            if unit and is_needed and bound is None and not self._chooses_bounds:
                raise BadValue(name, f"is missing; say how many rows one {unit.name} may have")
            if not unit and bound not in (None, 1):
                raise BadValue(
                    name, "needs a unit with several rows, but each row is a unit; name one"
                )
        unstated = UNBOUNDED if unit else 1
        scope = Scope(
            conditions=read_conditions(self.where),
            keys=keys,
            max_groups=(self.max_groups or unstated) if keys else 1,
            unit=unit,
            replace=replace,
            dataset_size=dataset_size,
            combinations=combinations,
        )
        max_rows = 1 if self._counts_groups else self.max_rows or unstated
        return Statistic(scope, max_rows, self._value())

    def _tally(self) -> dict[str, Any]:
        """The arguments of a measurement that chooses a cap, for its tally of what that cuts."""
        weight, bias = checks.as_typed(self.weight), checks.as_typed(self.bias_weight)
        return {"reach": self.bias_reach, "tallied": bias / (weight + bias)}

    def _counted(self, label: str, rows: Statistic) -> Part:
        """The count of these rows, under a cap if a bound is left out."""
        if rows.is_bounded:
            return Part(label, Measurement(rows))
        # With a default no value is missing, so this count is that of other queries too.
        value = rows.value if rows.value and rows.value.default is None else None
        counts = Capped(rows.scope, rows.max_rows, value)
        return Part(label, CappedTotal(counts, label=label, **self._tally()))

    def _bias_parts(self, rows: Statistic) -> list[Part]:
        if not self.bias_weight:
            return []
        if not rows.is_bounded:
            raise BadValue(
                "bias_weight", "has nothing to measure, as nothing is bounded or clipped"
            )
        most, clip = self.bias_reach * rows.scope.reach * rows.max_rows, self._clip()
        same = rows.scope, rows.max_rows, rows.value
        removed: dict[str, Removed] = {}
        if rows.scope.unit:
            once = self._counts_groups
            removed["units over their bounds"] = Removed(*same, cap=1, counts_groups=once)
            removed[DROPPED] = Removed(*same, cap=most, counts_groups=once)
        if clip:
            furthest = most * checks.as_typed(clip[1] - clip[0] or abs(clip[0]) or 1.0)
            step = decimal_step(furthest, 10**7)
            for label, cap in (
                ("units with a clipped value", 1),
                (CLIPPED, math.ceil(furthest / step)),
            ):
                removed[label] = Removed(*same, cap=cap, clip=clip, distance_step=step)
        if not removed:
            raise BadValue(
                "bias_weight", "has nothing to measure, as nothing is bounded or clipped"
            )
        # A count of units is precise on a small share, so the amounts get most of it.
        shares = [1, 4] * (len(removed) // 2)
        return [
            Part(label, Measurement(statistic), Fraction(share, sum(shares)))
            for (label, statistic), share in zip(removed.items(), shares, strict=True)
        ]

    def _keys(self) -> Keys:
        keys = {"kind": self._kind, **settled(given_keys(self), for_json=True)}
        # The order of the columns is that of the cells, and so part of the plan.
        if isinstance(self.by, list):
            return keys | {"by": [list(one.items()) for one in keys["by"]]}
        return keys | ({"by": list(keys["by"].items())} if self.by else {})


@dataclass(frozen=True, kw_only=True)
class ColumnQuery(Query):
    """A query of a column of numbers. A missing one is dropped, unless there is a `default`."""

    column: str
    default: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.label("column", self.column)
        if self.default is not None:
            checks.store(self, default=checks.real("default", self.default))

    def _value(self) -> Value:
        return Value(Column(self.column, "number"), self.default)


@dataclass(frozen=True, kw_only=True)
class ClippedQuery(ColumnQuery):
    """A query of numbers that are first moved into `clip`, which must not come from the data."""

    clip: Sequence[float] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.clip is not None:
            checks.store(self, clip=checks.interval("clip", self.clip))

    def _clip(self) -> tuple[float, float] | None:
        return (self.clip[0], self.clip[1]) if self.clip else None
