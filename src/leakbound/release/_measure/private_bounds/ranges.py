"""Ranges that are chosen privately, for values that have no `clip`.

The values are first put on a public grid. A range starts from a private median, and a search goes
outward until few values lie beyond it.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import accumulate

from leakbound._mechanisms.base import Mechanism
from leakbound._mechanisms.composition import compose
from leakbound.release._measure.measurements import SIGNIFICANCE, BudgetShare
from leakbound.release._measure.private_bounds.caps import Search, levels_of
from leakbound.release._measure.private_bounds.noise import (
    AdaptiveLaw,
    RealNoise,
    part_of,
)
from leakbound.release._measure.private_bounds.ranks import weighted_ranks
from leakbound.release._measure.private_bounds.totals import CapMeasurement
from leakbound.release._measure.private_bounds.zoom import (
    GRIDS,
    Counts,
    Scans,
    Zoom,
    links_of,
    refined,
)
from leakbound.release._statistics.capped import WHOLE_CAP, Capped
from leakbound.release._statistics.chosen import ChosenBound
from leakbound.release._statistics.quantization import Points
from leakbound.release._statistics.scope import Group
from leakbound.release._statistics.statistics import Exact, Statistic

STEPS = 2**30
"""The integer that stands for a range's radius."""
_RADII = [2 ** (at / 4) for at in range(512)]
"""In multiples of the grid's spacing at the median."""
_PARTS = 64
"""Of a cap, for each search. Counts are rounded to these, which costs each search two of them."""
_ENOUGH_POINTS = 80
"""Across a range. With fewer, the next grid's window holds it all."""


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
