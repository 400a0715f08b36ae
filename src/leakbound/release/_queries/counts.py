"""Counting queries: rows, distinct privacy units or values, and histograms."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import ClassVar

import numpy as np

from leakbound._core import checks
from leakbound._core.errors import BadValue
from leakbound._data.columns import KEY_MARKS, Column
from leakbound._data.values import MOST_CELLS
from leakbound.release._measure.measurements import Measurement
from leakbound.release._measure.private_bounds.bins import ChosenBins, Ranged
from leakbound.release._measure.private_bounds.totals import CappedTotal, CappedValues
from leakbound.release._queries.base import ClippedQuery, Labels, Measured, Part, Query
from leakbound.release._results.answer import Row
from leakbound.release._statistics.capped import Capped, DistinctPairs
from leakbound.release._statistics.chosen import OUT_OF_RANGE
from leakbound.release._statistics.quantization import Edges, Points
from leakbound.release._statistics.statistics import Bins, Statistic

_MOST_BINS = 1000


@dataclass(frozen=True, kw_only=True)
class Count(Query, kind="count"):
    """A differentially private count of rows.

    Its discrete Laplace or discrete Gaussian noise is unbiased, so a small count can come out
    negative. See Canonne, Kamath and Steinke (2020), "The Discrete Gaussian for Differential
    Privacy".

    Args:
        name: Its name in the result.
        where: A filter on the rows, as in `Query`.
        by: For each column to group by, its public keys or "private".
        max_groups: The most groups that one privacy unit keeps.
        max_rows: The most rows that it keeps in each group.
        weight: Its share of the release's cost.
        bias_weight: A further share, for measuring what the bounds removed.
        bias_reach: How many times its bound a unit's loss counts there.

    >>> import leakbound as lb
    >>> from leakbound import release
    >>> jobs = release.Count(name="jobs", by={"job": "private"}, where={"age": {"at_least": 18}})
    >>> cost = lb.ApproxDP(epsilon=1, delta=1e-6)
    >>> planned = release.Table("people.csv").dry_run([jobs], cost=cost)
    >>> planned.queries["jobs"].key_threshold
    16
    """

    def _parts(self, rows: Statistic) -> list[Part]:
        return [self._counted("rows", rows)]


@dataclass(frozen=True, kw_only=True)
class Distinct(Query, kind="distinct"):
    """A differentially private count of distinct privacy units.

    Args:
        name: Its name in the result.
        where: A filter on the rows, as in `Query`.
        by: For each column to group by, its public keys or "private".
        max_groups: The most groups that one privacy unit keeps.
        max_rows: Not needed, since a unit counts once in a group.
        weight: Its share of the release's cost.
        bias_weight: A further share, for measuring what the bounds removed.
        bias_reach: How many times its bound a unit's loss counts there.
    """

    _counts_groups: ClassVar[bool] = True

    def _parts(self, rows: Statistic) -> list[Part]:
        return [self._counted("units", rows)]


@dataclass(frozen=True, kw_only=True)
class DistinctValues(Query, kind="distinct_values"):
    """A differentially private count of a column's distinct values, as in COUNT(DISTINCT value).

    Values are compared as text, and a missing one does not count. A privacy unit keeps a random
    choice of its (group, value) pairs, so the count can only be too low before its noise.

    Args:
        column: The column whose values are counted.
        name: Its name in the result.
        where: A filter on the rows, as in `Query`.
        by: For each column to group by, its public keys or "private".
        max_groups: The most groups that one privacy unit keeps.
        max_rows: The most distinct values that it keeps in each group.
        weight: Its share of the release's cost.
        bias_weight: A further share, for measuring what a bound that is chosen privately cut.
        bias_reach: How many times its bound a unit's loss counts there.

    >>> import leakbound as lb
    >>> from leakbound import release
    >>> sold = release.DistinctValues(name="sold", column="product", max_rows=3)
    >>> table = release.Table("orders.csv", neighbors=lb.Neighbors.add_remove(unit="customer"))
    >>> table.dry_run([sold], cost=lb.PureDP(epsilon=1)).queries["sold"].noise[0].l1
    3.0
    """

    column: str

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.label("column", self.column)

    def _parts(self, rows: Statistic) -> list[Part]:
        column = Column(self.column, "text", usual_marks=KEY_MARKS)
        pairs, label = DistinctPairs(rows.scope, rows.max_rows, column=column), "distinct values"
        if rows.is_bounded:
            return [Part(label, Measurement(pairs))]
        return [Part(label, CappedValues(pairs, label=label, **self._tally()))]

    def _bias_parts(self, rows: Statistic) -> list[Part]:
        if self.bias_weight:
            raise BadValue("bias_weight", "is only for a bound that is chosen privately here")
        return []


@dataclass(frozen=True, kw_only=True)
class Histogram(ClippedQuery, kind="histogram"):
    """A differentially private histogram of a column of numbers.

    For categories, use `Count` with `by`.

    Args:
        column: The column of numbers.
        bins: A list of rising edges, or a number of equal bins over `clip`.
        clip: The public range to which values are first clipped. Without it, a value outside
            the bins is left out, and a number of bins gets a range that is chosen privately.
        default: What stands in for a missing value, which is otherwise dropped.
        name: Its name in the result.
        where: A filter on the rows, as in `Query`.
        by: For each column to group by, its public keys or "private".
        max_groups: The most groups that one privacy unit keeps.
        max_rows: The most rows that it keeps in each group.
        weight: Its share of the release's cost.
        bias_weight: A further share, for measuring what the bounds removed.
        bias_reach: How many times its bound a unit's loss counts there.
    """

    bins: int | Sequence[float]

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.bins, str) or not np.iterable(self.bins):
            checks.store(self, bins=checks.whole("bins", self.bins, least=1, most=_MOST_BINS))
        else:
            edges = checks.each(
                "bins", self.bins, lambda key, edge: checks.real(key, edge, most=math.inf)
            )
            checks.store(self, bins=edges)
        edges = self._edges()
        if not 1 < len(edges) <= _MOST_BINS + 1 or any(
            low >= high for low, high in pairwise(edges)
        ):
            raise BadValue("bins", f"must have 2 to {_MOST_BINS + 1} edges, each above the last")
        self._require_free_key(self.column)

    def _edges(self) -> tuple[float, ...]:
        if not isinstance(self.bins, int):
            return tuple(self.bins)
        # Until a range is chosen, any stands in for it.
        low, high = map(checks.as_typed, self.clip or (0, 1))
        return tuple(float(low + (high - low) * at / self.bins) for at in range(self.bins + 1))

    @property
    def _rows_in_a_group(self) -> int:
        return len(self._edges()) - 1

    @property
    def _chooses_range(self) -> bool:
        return isinstance(self.bins, int) and not self.clip

    def _parts(self, rows: Statistic) -> list[Part]:
        bins = Edges(self._clip(), self._edges())
        if MOST_CELLS < bins.size * rows.scope.size < math.inf:
            raise BadValue("bins", f"make more than {MOST_CELLS:,} cells with these groups")
        label, tally = "rows in each bin", self._tally()
        if self._chooses_range:
            return [
                Part(label, Ranged(Capped(**vars(rows), bins=Points()), bins=bins.size, **tally))
            ]
        if not rows.is_bounded:
            return [Part(label, CappedTotal(Capped(**vars(rows), bins=bins), label=label, **tally))]
        return [Part(label, Measurement(Bins(**vars(rows), bins=bins)))]

    def _answer(self, groups: Sequence[Labels], measured: Sequence[Measured]) -> Iterator[Row]:
        outcome = measured[0].outcome
        edges = outcome.edges if outcome and outcome.edges else self._edges()
        ends = [repr(edge).removesuffix(".0") for edge in edges]
        names = [f"[{low}, {high})" for low, high in pairwise(ends)]
        names[-1] = names[-1][:-1] + "]"
        if outcome:
            cells = [{**keys, self.column: name} for keys in groups for name in names]
            elsewhere = outcome.is_elsewhere if isinstance(outcome, ChosenBins) else ()
            for at, row in enumerate(measured[0].rows(cells)):
                is_lacking = elsewhere and elsewhere[at // len(names)]
                yield replace(row, caution=OUT_OF_RANGE) if is_lacking else row
            return
        error = int(measured[0].law.error())
        for keys, counts in zip(groups, measured[0].values, strict=True):
            for name, n in zip(names, counts, strict=True):
                yield Row(keys={**keys, self.column: name}, value=n, low=n - error, high=n + error)

    def _notes(self) -> list[str]:
        return [] if self.clip else ["Values outside the bins are left out."]
