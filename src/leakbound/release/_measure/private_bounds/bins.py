"""Equal bins over a range that is chosen privately, for a histogram or a synthetic column."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction

from leakbound.release._measure.measurements import BudgetShare, Law, Measurement
from leakbound.release._measure.private_bounds.caps import is_mostly_within
from leakbound.release._measure.private_bounds.noise import (
    Outcome,
    RealNoise,
    Settled,
)
from leakbound.release._measure.private_bounds.ranges import (
    STEPS,
    Located,
    RangeLaw,
    depth_for,
    in_steps,
    index_of,
)
from leakbound.release._measure.private_bounds.totals import CapMeasurement
from leakbound.release._measure.private_bounds.zoom import (
    GRIDS,
    Counts,
    Scans,
    around,
)
from leakbound.release._statistics.capped import WHOLE_CAP, Capped, norm_at
from leakbound.release._statistics.chosen import ChosenBound
from leakbound.release._statistics.quantization import Points, decimal_step
from leakbound.release._statistics.scope import Group
from leakbound.release._statistics.statistics import Exact
from leakbound.release._synthetic.variables import Tail

_MEAN_REACH = 5, 12
"""The least and most times as far out as its range that a value counts in a copy's mean."""


@dataclass(frozen=True, kw_only=True)
class Ranged(CapMeasurement):
    """Equal bins over one range for all groups."""

    statistic: Capped = field(kw_only=False)
    bins: int
    for_copy: bool = False
    """Whether to measure the mean, for a synthetic copy, and not the count in each bin."""

    def law(self, share: BudgetShare) -> Law:
        return (_DomainLaw if self.for_copy else _HistogramLaw)(self, share)


@dataclass(frozen=True, kw_only=True)
class ChosenBins(Outcome):
    is_elsewhere: Sequence[bool]
    """For each group, whether most of its values are seen to lie outside the bins."""


@dataclass(frozen=True, kw_only=True)
class ChosenDomain(Outcome):
    tail: Tail | None
    """None unless the range reaches much further on one side of the median."""


class _BinsLaw(RangeLaw):
    def __init__(self, measurement: Ranged, share: BudgetShare) -> None:
        super().__init__(measurement, share, 1)
        self._bins = measurement.bins

    def _range(self, groups: Sequence[Scans]) -> tuple[Located, list[Fraction], float, bool]:
        """With the depth at which to count, the edges, the size, and whether that is enough."""
        pooled = [_pooled(own[depth] for own in groups) for depth in range(len(GRIDS))]
        (size,), depth = self._sizes_and_depth([pooled])
        (found,) = self._located([pooled], depth, 2)
        low, high = found.centre - found.down, found.centre + found.up
        if depth_for(low, high) > depth:
            # A finer grid shows what the last cell's values have over its point.
            high = GRIDS[depth].point(index_of(GRIDS[depth], high) + 1)
        counted = depth_for(low, high)
        edges = self._edges(Fraction(low), Fraction(high), GRIDS[counted])
        # The window must hold the edges too, once they are round.
        while (wider := depth_for(float(edges[0]), float(edges[-1]))) < counted:
            counted, edges = wider, self._edges(edges[0], edges[-1], GRIDS[wider])
        return replace(found, depth=counted), edges, size, self._is_enough(size, depth)

    def _edges(self, low: Fraction, high: Fraction, grid: Points) -> list[Fraction]:
        """Round numbers that cover the range, and are no closer than the grid's points."""
        bins, finest = self._bins, grid.spacing(max(-low, high))
        if bins == 1:
            step = decimal_step(max((high - low) / 100, finest), 1)
            return [math.floor(low / step) * step, math.ceil(high / step) * step]
        step = decimal_step(max((high - low) / bins, finest), 1, (1, 2, 5))
        while (start := math.floor(low / step) * step) + bins * step < high:
            step = decimal_step(step * Fraction(11, 10), 1, (1, 2, 5))
        return [start + at * step for at in range(bins + 1)]


def _binned(groups: Sequence[Scans], depth: int, edges: Sequence[Fraction]) -> list[list[int]]:
    """The weight in each bin of each group, and last that which is in none."""
    grid = GRIDS[depth]
    starts = [grid.first_from(edge) for edge in edges]
    # The last bin has both its edges.
    starts[-1] += grid.exact(starts[-1]) <= edges[-1]
    found = []
    for scans in groups:
        totals = [0] * len(edges)
        for at, count in around(scans, depth, (starts[0] + starts[-1]) // 2).items():
            totals[bisect_right(starts, at) - 1] += count
        found.append(totals)
    return found


def _bound(edges: Sequence[Fraction], cut: float, error: float, reliable: bool) -> ChosenBound:
    return ChosenBound(
        statistic="values",
        kind="range",
        low=float(edges[0]),
        high=float(edges[-1]),
        cut=max(round(cut), 0),
        cut_error=math.ceil(error),
        reliable=reliable,
    )


class _HistogramLaw(_BinsLaw):
    def __init__(self, measurement: Ranged, share: BudgetShare) -> None:
        super().__init__(measurement, share)
        self.noise = RealNoise.on_vectors(self._part(50), signed=False, cells=math.inf)
        self.distribution, self.mechanism = self.noise.distribution, self._with(self.noise)

    def run(
        self, exact: Exact, groups: Sequence[Group], earlier: Mapping[Measurement, Outcome]
    ) -> Outcome:
        cap, bounds, scans = self._scans(exact, groups, self._bins)
        (found, edges, size, is_enough), rows = self._range(scans), norm_at(cap)
        totals = _binned(scans, found.depth, edges)
        drawn = self.noise.draw([Fraction(n, WHOLE_CAP) for own in totals for n in own])
        noisy = [drawn[at : at + len(edges)] for at in range(0, len(drawn), len(edges))]
        cut, error = sum(own[-1] for own in noisy), self.noise.error() * math.sqrt(len(groups))
        reliable = is_enough and cut - error < size / 2
        values = [rows * x for own in noisy for x in own[:-1]]
        return ChosenBins(
            [Settled("rows in each bin", self.noise, rows, values)],
            [*bounds, _bound(edges, cut * rows, error * rows, reliable)],
            cap,
            list(map(float, edges)),
            is_elsewhere=[is_mostly_within(own[-1], sum(own[:-1]), self.noise) for own in noisy],
        )


class _DomainLaw(_BinsLaw):
    def __init__(self, measurement: Ranged, share: BudgetShare) -> None:
        super().__init__(measurement, share)
        self._tally = RealNoise.on_vectors(self._part(5), signed=False, cells=1)
        self.noise = RealNoise.on_vectors(self._part(45), signed=True, cells=1)
        self.distribution = self.noise.distribution
        self.mechanism = self._with(self._tally, self.noise)

    def run(
        self, exact: Exact, groups: Sequence[Group], earlier: Mapping[Measurement, Outcome]
    ) -> Outcome:
        cap, bounds, scans = self._scans(exact, [()], self._bins)
        (found, edges, size, is_enough), rows = self._range(scans), norm_at(cap)
        (cut,) = self._tally.draw([Fraction(_binned(scans, found.depth, edges)[0][-1], WHOLE_CAP)])
        error, grid = self._tally.error(), GRIDS[found.depth]
        # The more of the column the search leaves out, the further its tail reaches beyond.
        left_out = self._unseen / max(size, 1)
        reach = min(max(math.sqrt(left_out * 1000), _MEAN_REACH[0]), _MEAN_REACH[1])
        radius = reach * max(found.down, found.up)
        counts = around(scans[0], found.depth, index_of(grid, found.centre))
        total = sum(n * x for x, n in in_steps(counts, grid, found.centre, radius))
        (noisy,) = self.noise.draw([Fraction(total, WHOLE_CAP * STEPS)])
        reliable = is_enough and cut - error < size / 2
        side = (found.up > 2 * found.down) - (found.down > 2 * found.up)
        mean, deviation = (radius * x / max(size, 1) for x in (noisy, self.noise.deviation))
        tail = Tail(side, found.centre, radius, found.centre + mean, deviation)
        return ChosenDomain(
            [Settled("centred sum", self.noise, rows * radius, [rows * radius * noisy])],
            [*bounds, _bound(edges, cut * rows, error * rows, reliable)],
            cap,
            list(map(float, edges)),
            tail=tail if side and reliable else None,
        )


def _pooled(groups: Iterable[Counts]) -> Counts:
    pooled: Counter[int] = Counter()
    for counts in groups:
        pooled.update(counts)
    return pooled
