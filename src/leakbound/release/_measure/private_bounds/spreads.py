"""A variance with no `clip`: each group has a range of its own, about its own median."""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import accumulate, compress

from leakbound.release._measure.measurements import SIGNIFICANCE, BudgetShare, Law, Measurement
from leakbound.release._measure.private_bounds.noise import Outcome, RealNoise, Settled
from leakbound.release._measure.private_bounds.ranges import (
    STEPS,
    Located,
    RangeLaw,
    depth_for,
    in_steps,
    index_of,
)
from leakbound.release._measure.private_bounds.totals import CapMeasurement
from leakbound.release._measure.private_bounds.zoom import GRIDS, Scans, around
from leakbound.release._statistics.capped import LARGEST_VALUE, WHOLE_CAP, Capped, norm_at
from leakbound.release._statistics.chosen import (
    OUT_OF_RANGE,
    TOO_ALIKE,
    TOO_FEW,
    TOO_LARGE,
    ChosenBound,
)
from leakbound.release._statistics.scope import Group
from leakbound.release._statistics.statistics import Exact

_HEADROOM = 2
"""Values far out weigh most in a variance, and the search stops with some still beyond it."""
_RINGS = (STEPS // 8, STEPS // 4, STEPS // 2, STEPS - 1)
"""Where each begins. The last has the values that are clipped."""
_LEAST_INDEX, _LEAST_GROWTH, _MOST_GROWTH = 1.0, 0.1, 2.0
"""Of a tail, and of what its index gains in an octave."""
_MOST_UNSEEN = 2
"""A tail that may hold this many times what was measured is too heavy to be continued."""
_FALSE_ALARM = 2e-3
_LEAST_POINTS = 2 * _HEADROOM + 1
"""Across the range of a search that stops at once."""

Span = tuple[float, float, float]


@dataclass(frozen=True, kw_only=True)
class RangedVariance(CapMeasurement):
    statistic: Capped = field(kw_only=False)

    def law(self, share: BudgetShare) -> Law:
        return _VarianceLaw(self, share)


@dataclass(frozen=True, kw_only=True)
class Variances(Outcome):
    spans: Sequence[Span | str]
    """For each group the low end, the estimate and the high end, or else why there are none."""


class _VarianceLaw(RangeLaw):
    def __init__(self, measurement: RangedVariance, share: BudgetShare) -> None:
        groups = measurement.statistic.scope.size
        super().__init__(measurement, share, groups)
        self._rings = RealNoise.on_vectors(self._part(12), signed=False, cells=math.inf)
        self._sums = RealNoise.on_vectors(self._part(8), signed=True, cells=groups)
        self.noise = RealNoise.on_vectors(self._part(30), signed=False, cells=groups)
        self.distribution = self.noise.distribution
        self.mechanism = self._with(self._rings, self._sums, self.noise)

    def forecast(self, label: str) -> str:
        return (
            "Each group's range will be chosen privately, and the 95% error of its squares will be "
            f"{self.noise.error():.3g} times the radius squared times the most rows that a unit "
            "keeps."
        )

    def run(
        self, exact: Exact, groups: Sequence[Group], earlier: Mapping[Measurement, Outcome]
    ) -> Outcome:
        cap, bounds, scans = self._scans(exact, groups)
        (sizes, depth), rows = self._sizes_and_depth(scans), norm_at(cap)
        kept = [at for at, size in enumerate(sizes) if self._is_enough(size, depth)]
        found = list(self._located([scans[at] for at in kept], depth, 1))
        ends = [(x.centre - _HEADROOM * x.up, x.centre + _HEADROOM * x.up) for x in found]
        depths = _depths(ends, depth)
        used = max(len(set(depths)), 1)
        totals = [
            _totals(scans[at], own, counted, used)
            for at, own, counted in zip(kept, found, depths, strict=True)
        ]
        sums = [used * x for x in self._sums.draw([own[0] for own in totals])]
        squares = [used * x for x in self.noise.draw([own[1] for own in totals])]
        rings = [used * x for x in self._rings.draw([x for own in totals for x in own[2:]])]

        spans: list[Span | str] = [TOO_FEW] * len(groups)
        for n, at in enumerate(kept):
            own = rings[n * len(_RINGS) : (n + 1) * len(_RINGS)]
            span = self._span(sizes[at], sums[n], squares[n], own, used, rows)
            if (furthest := max(map(abs, ends[n]))) >= LARGEST_VALUE:
                span = TOO_LARGE
            if not isinstance(span, str):
                low, value, high = (math.sqrt(x) * _HEADROOM * found[n].up for x in span)
                # Values that each move down by at most h move their standard deviation by h / 2.
                grid = GRIDS[depths[n]]
                last = index_of(grid, furthest)
                moved = (grid.point(last + 1) - grid.point(last)) / 2
                span = max(low - moved, 0.0) ** 2, value**2, (high + moved) ** 2
            spans[at] = span

        shown = [own for at, own in zip(kept, ends, strict=True) if spans[at] != TOO_LARGE] or ends
        radius = max((high - low for low, high in shown), default=0) / 2
        bound = ChosenBound(
            statistic="values",
            kind="range",
            low=min((low for low, _ in shown), default=0.0),
            high=max((high for _, high in shown), default=0.0),
            cut=max(round(sum(rings[len(_RINGS) - 1 :: len(_RINGS)]) * rows), 0),
            cut_error=math.ceil(self._rings.error() * used * rows * math.sqrt(len(kept))),
            reliable=bool(kept),
        )
        settled = [
            Settled("values", self._sizes, rows, [rows * size for size in sizes]),
            Settled("centred sum", self._sums, used * rows * radius, ()),
            Settled("centred squares", self.noise, used * rows * radius**2, ()),
        ]
        return Variances(settled, [*bounds, bound], cap, spans=spans)

    def _span(
        self, size: float, total: float, squares: float, rings: list[float], used: int, rows: float
    ) -> Span | str:
        """In multiples of the radius squared, from noisy totals in multiples of the cap."""
        significance = SIGNIFICANCE / 3
        counts = size + self._sizes.error(significance), size - self._sizes.error(significance)
        off, spread = (used * noise.error(significance) for noise in (self._sums, self.noise))
        if counts[1] <= 0:
            return TOO_FEW
        clipped, clear = rings[-1], used * self._rings.error(_FALSE_ALARM)
        if clipped > max(clear, rings[-2]):
            return OUT_OF_RANGE
        low = (squares - spread) / counts[0] - min((abs(total) + off) / counts[1], 1) ** 2
        high = (squares + spread) / counts[1] - (max(abs(total) - off, 0) / counts[0]) ** 2
        value = max(squares / size - min(abs(total) / size, 1) ** 2, 0.0)
        # Unless the range shows a spread of its own, all of it may come from a few values beyond.
        is_spread = max(squares - clipped, (sum(rings[:-1]) - clipped) / 1.2) > clear
        if (low <= 0 or not is_spread) and (clear + clipped) * rows > 0.5:
            return TOO_FEW if is_spread else TOO_ALIKE
        unseen = clipped_squares(rings, used * self._rings.deviation, 1 / rows) / counts[1]
        high += unseen if unseen <= _MOST_UNSEEN * high else math.inf
        return max(low, 0.0), value, max(high, value)


def _depths(ends: Sequence[tuple[float, float]], depth: int) -> list[int]:
    """Each scan that is used adds to the noise, so a group with no spread gets none of its own."""
    wanted, grid = [depth_for(*own) for own in ends], GRIDS[depth]
    has_spread = [index_of(grid, high) - index_of(grid, low) > _LEAST_POINTS for low, high in ends]
    finest = max(compress(wanted, has_spread), default=min(wanted, default=0))
    return [min(own, finest) for own in wanted]


def _totals(scans: Scans, found: Located, depth: int, used: int) -> list[Fraction]:
    """Of x and x^2, where x runs from -1 to 1 over the range, and the weight in each ring."""
    grid, first, second, rings = GRIDS[depth], 0, 0, [0] * (len(_RINGS) + 1)
    counts = around(scans, depth, index_of(grid, found.centre) if depth else 0)
    for x, n in in_steps(counts, grid, found.centre, _HEADROOM * found.up):
        first, second = first + n * x, second + n * x * x
        rings[bisect_left(_RINGS, abs(x))] += n
    whole = used * WHOLE_CAP
    moments = [Fraction(first, whole * STEPS), Fraction(second, whole * STEPS**2)]
    return moments + [Fraction(n, whole) for n in rings[1:]]


def clipped_squares(rings: Sequence[float], deviation: float, row: float) -> float:
    """About the most that clipping took from the squares, if the tail goes on as it began.

    The weight beyond a distance falls by 2^index in an octave. That index is read from the rings,
    and it keeps rising half as fast as between them.
    """
    clipped, third, second, first = accumulate(reversed(rings))
    third = max(third, 0) + deviation
    second = max(second, third)
    index = max(math.log2(second / third), _LEAST_INDEX)
    gain = index - math.log2(max(first / second, 1))
    growth = min(max(gain / 2, _LEAST_GROWTH), _MOST_GROWTH)
    index += growth
    weight, squares, radius = third * 2**-index, 0.0, 1.0
    if clipped - 2 * deviation > weight:
        weight, index, growth = clipped - deviation, _LEAST_INDEX, _LEAST_GROWTH
    # It goes on until one more row would be unlikely.
    while weight > SIGNIFICANCE * row:
        index += growth
        squares += weight * 2 ** (-index / 2) * 3 * radius**2
        weight, radius = weight * 2**-index, 2 * radius
    return squares
