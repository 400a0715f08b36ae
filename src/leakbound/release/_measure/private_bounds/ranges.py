"""Ranges that are chosen privately, and the histogram or the synthetic column that has one.

The values are first put on a public grid. A range starts from a private median, and a search goes
outward until few values lie beyond it.
"""

import math
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import accumulate

from leakbound._mechanisms.base import Mechanism
from leakbound._mechanisms.composition import compose
from leakbound.release._measure.measurements import SIGNIFICANCE, BudgetShare, Law, Measurement
from leakbound.release._measure.private_bounds.caps import Search, is_mostly_within, levels_of
from leakbound.release._measure.private_bounds.noise import (
    AdaptiveLaw,
    Outcome,
    RealNoise,
    Settled,
    part_of,
)
from leakbound.release._measure.private_bounds.ranks import weighted_ranks
from leakbound.release._measure.private_bounds.totals import CapMeasurement
from leakbound.release._measure.private_bounds.zoom import (
    GRIDS,
    Counts,
    Scans,
    Zoom,
    around,
    links_of,
    refined,
)
from leakbound.release._statistics.capped import WHOLE_CAP, Capped, norm_at
from leakbound.release._statistics.chosen import ChosenBound
from leakbound.release._statistics.quantization import Points, decimal_step
from leakbound.release._statistics.scope import Group
from leakbound.release._statistics.statistics import Exact, Statistic
from leakbound.release._synthetic.variables import Tail

STEPS = 2**30
"""The integer that stands for a range's radius."""
_RADII = [2 ** (at / 4) for at in range(512)]
"""In multiples of the grid's spacing at the median."""
_PARTS = 64
"""Of a cap, for each search. Counts are rounded to these, which costs each search two of them."""
_ENOUGH_POINTS = 80
"""Across a range. With fewer, the next grid's window holds it all."""
_MEAN_REACH = 5, 12
"""The least and most times as far out as its range that a value counts in a copy's mean."""


@dataclass(frozen=True)
class Located:
    """Nearly all of a group's values are from `centre - down` to `centre + up`."""

    centre: float
    down: float
    up: float
    depth: int


class RangeLaw(AdaptiveLaw):
    """Half of what the cap leaves goes to finding the ranges, and half to what is measured."""

    statistic: Capped
    noise: RealNoise

    def __init__(self, measurement: CapMeasurement, share: BudgetShare, groups: float) -> None:
        assert isinstance(measurement.statistic, Capped)
        self.statistic = measurement.statistic
        self._choice = measurement.choice(levels_of(self.statistic), share)
        self._sizes = RealNoise.on_vectors(self._part(5), signed=False, cells=groups)
        self._zoom = Zoom(self._part(7))
        self._medians = [
            weighted_ranks(grid, [0.5], self._part(14), depth) for depth, grid in enumerate(GRIDS)
        ]

    def _part(self, percent: int) -> BudgetShare:
        return part_of(self._choice.rest, Fraction(percent, 100))

    def _with(self, *others: RealNoise) -> Mechanism:
        return compose(
            *self._choice.mechanisms,
            self._sizes.mechanism,
            self._zoom.mechanism,
            self._medians[0].mechanism,
            # A cost too small for so many searches is refused here, before the charge.
            self._search(1000, len(GRIDS)).mechanism,
            *(noise.mechanism for noise in others),
        )

    def _search(self, searches: int, depth: int) -> Search:
        """One that can be run on so many disjoint sets of values, all for its cost."""
        share = self._part(24)
        return Search(share, (links_of(share) * (1 + 2 * depth) * _PARTS + 2) * searches)

    @property
    def _unseen(self) -> float:
        """About the weight, in caps, that a search leaves beyond a range."""
        return self._search(1, 0).least_threshold / _PARTS

    @property
    def statistics(self) -> Sequence[Statistic]:
        return [replace(self.statistic, bins=grid) for grid in GRIDS]

    def forecast(self, label: str) -> str:
        return (
            "The range will be chosen privately, and the 95% error of each count will be "
            f"{self.noise.error():.3g} times the most rows that a unit keeps."
        )

    def _scans(
        self, exact: Exact, groups: Sequence[Group], cells: int = 1
    ) -> tuple[int, list[ChosenBound], list[Scans]]:
        noise = self.noise.deviation * math.sqrt(max(len(groups), 1) * cells)
        # A higher cap also hides more values from the search for a range.
        noise = max(noise, self._unseen)
        units = exact[self.statistics[0]][()].units_by_level()
        cap, bounds = self._choice.choose(units, noise, "rows", 1)
        found = [exact[one][()].by_bin(cap) for one in self.statistics]
        return cap, bounds, [[own.get(group, {}) for own in found] for group in groups]

    def _sizes_and_depth(self, groups: Sequence[Scans]) -> tuple[list[float], int]:
        sizes = self._sizes.draw([Fraction(sum(own[0].values()), WHOLE_CAP) for own in groups])

        def room(at: int, depth: int) -> int | None:
            return int(sizes[at] * WHOLE_CAP / 5) if self._is_enough(sizes[at], depth + 1) else None

        return sizes, self._zoom.depth(groups, room)

    def _is_enough(self, size: float, depth: int) -> bool:
        """For the median to lie among the values, which crowd a cell of the grid before."""
        points = 1000 if depth else 1
        return size * WHOLE_CAP >= 2 * self._medians[depth].error(SIGNIFICANCE * points)

    def _located(self, groups: Sequence[Scans], depth: int, sides: int) -> Iterator[Located]:
        """With one of `sides`, the range is symmetric."""
        grid, searches = GRIDS[depth], max(len(groups), 1) * sides
        search = self._search(searches, depth)
        for scans in groups:
            counts = refined(scans, depth)
            ((median,),) = self._medians[depth].draw([counts])
            centre = grid.point(median)
            spacing = grid.point(median + 1) - centre
            # Many columns end at 0.
            radii = sorted([abs(centre) or spacing, *(spacing * radius for radius in _RADII)])
            lower, upper = weights_beyond(counts, grid, centre, radii)
            both = [list(map(sum, zip(lower, upper, strict=True)))]
            found = [
                radii[search.first([n * _PARTS * searches // WHOLE_CAP for n in beyond])]
                for beyond in (both if sides == 1 else (lower, upper))
            ]
            yield Located(centre, found[0], found[-1], depth)


def weights_beyond(
    counts: Counts, grid: Points, centre: float, radii: Sequence[float]
) -> tuple[list[int], list[int]]:
    """For each radius, the weight that is further below the centre, and further above."""
    points = sorted(counts)
    below = [0, *accumulate(counts[at] for at in points)]
    values = list(map(grid.point, points))
    return (
        [below[bisect_left(values, centre - radius)] for radius in radii],
        [below[-1] - below[bisect_right(values, centre + radius)] for radius in radii],
    )


def depth_for(low: float, high: float) -> int:
    """That of the first grid with enough points in this range."""
    for depth, grid in enumerate(GRIDS[:-1]):
        if index_of(grid, high) - index_of(grid, low) >= _ENOUGH_POINTS:
            return depth
    return len(GRIDS) - 1


def index_of(grid: Points, value: float) -> int:
    return bisect_left(range(grid.size - 1), value, key=grid.point)


def in_steps(counts: Counts, grid: Points, centre: float, radius: float) -> list[tuple[int, int]]:
    """Each value's clipped distance from the centre, from -`STEPS` to `STEPS`, and its weight."""
    return [
        (round(min(max((grid.point(at) - centre) / radius, -1), 1) * STEPS), n)
        for at, n in counts.items()
    ]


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
