"""Quantiles of capped counts, on the grid of a `clip` or on one that needs no range."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import partial

import numpy as np

from leakbound._mechanisms.composition import compose
from leakbound._noise.uniform import Integers
from leakbound.release._measure.measurements import BudgetShare, Law, Measurement
from leakbound.release._measure.private_bounds.caps import levels_of
from leakbound.release._measure.private_bounds.fences import fences
from leakbound.release._measure.private_bounds.noise import (
    AdaptiveLaw,
    Outcome,
    RealNoise,
    Settled,
    part_of,
)
from leakbound.release._measure.private_bounds.totals import CapMeasurement
from leakbound.release._measure.private_bounds.zoom import GRIDS, Counts, Zoom, links_of, refined
from leakbound.release._measure.quantiles import ExponentialMechanism, Floors
from leakbound.release._statistics.capped import WHOLE_CAP, Capped, GridCounts, norm_at
from leakbound.release._statistics.chosen import ChosenBound
from leakbound.release._statistics.quantization import Edges, Grid, Points
from leakbound.release._statistics.scope import Group
from leakbound.release._statistics.statistics import Exact, Statistic

_ASTRAY = 1e-3
"""About the most that the probability can be of a point far from the data."""
_LEAST_BEYOND = 2
"""In scales of the rank's noise. With fewer values beyond it, a level is lost in that noise."""
_ROOM = 4
"""In scales too. A cell that holds fewer values is not worth dividing."""
_FAVOR = 5


def round_measure(grid: Points, indices: Integers) -> Integers:
    """The base measure below each index. Each zero that a point ends in, up to four, favors it.

    Otherwise a value that many rows share would be outweighed by the empty points beside it.
    """
    away = indices - grid.zero
    # Negative points are at -1 - n and positive ones at 1 + n, where n ends in as many zeros.
    negatives, positives = np.maximum(-away, 0), np.maximum(away - 1, 0)
    total: Integers = (away > 0) * _FAVOR**4
    for zeros in range(5):
        every, more = 10**zeros, _FAVOR**zeros - (_FAVOR ** (zeros - 1) if zeros else 0)
        count = -(-grid.zero // every) + -negatives // every - -positives // every
        total = total + more * count
    return total


def weighted_ranks(
    grid: Grid | Edges | Points, levels: Sequence[float], share: BudgetShare, depth: int = 0
) -> ExponentialMechanism:
    """For counts to which a unit adds at most `WHOLE_CAP`, over all groups and bins.

    The ranges of the privacy loss in a unit's groups add up to that of one group with all its rows.
    A replacement is a removal and an addition, each with half the range.
    """
    measure = partial(round_measure, grid) if isinstance(grid, Points) and not grid.step else None
    rows = links_of(share) * WHOLE_CAP
    return ExponentialMechanism(grid.size, levels, share, rows=rows, depth=depth, measure=measure)


@dataclass(frozen=True, kw_only=True)
class CappedQuantiles(CapMeasurement):
    statistic: Capped = field(kw_only=False)
    levels: tuple[float, ...]

    def law(self, share: BudgetShare) -> Law:
        has_no_range = isinstance(self.statistic.bins, Points)
        return (_UnclippedLaw if has_no_range else _CappedQuantilesLaw)(self, share)


@dataclass(frozen=True, kw_only=True)
class UnclippedQuantiles(Outcome):
    """Its last statistic has each group's points, and None for a level that is not determined."""

    grid: Points
    rank_error: float


class _CappedQuantilesLaw(AdaptiveLaw):
    statistic: Capped
    noise: ExponentialMechanism
    distribution = ExponentialMechanism.distribution

    def __init__(self, measurement: CappedQuantiles, share: BudgetShare) -> None:
        self.statistic, bins = measurement.statistic, measurement.statistic.bins
        assert bins
        self._choice = measurement.choice(levels_of(measurement.statistic), share)
        self.noise = weighted_ranks(bins, measurement.levels, self._choice.rest)
        self.mechanism = compose(*self._choice.mechanisms, self.noise.mechanism)

    def forecast(self, label: str) -> str:
        error = self.noise.error() / WHOLE_CAP
        return f"The rank error will be {error:.3g} times the cap that is chosen on a unit's rows."

    def run(
        self, exact: Exact, groups: Sequence[Group], earlier: Mapping[Measurement, Outcome]
    ) -> Outcome:
        cap, bounds = self._cap(exact, len(groups))
        counts = exact[self.statistic][()].by_bin(cap)
        chosen = self.noise.draw([counts.get(group, {}) for group in groups])
        return Outcome([Settled("rank", self.noise, norm_at(cap) / WHOLE_CAP, chosen)], bounds, cap)

    def _cap(self, exact: Exact, scales: float) -> tuple[int, list[ChosenBound]]:
        """All the noise that the cap calls for is so many `scales` of the rank's."""
        levels: GridCounts = exact[self.statistic][()]
        noise = (self.noise.scale or 0) / WHOLE_CAP * max(scales, 1)
        return self._choice.choose(levels.units_by_level(), noise, "rows", 1)


class _UnclippedLaw(_CappedQuantilesLaw):
    """Each group's size, then a grid for them all, and then the levels that each can determine."""

    def __init__(self, measurement: CappedQuantiles, share: BudgetShare) -> None:
        self.statistic, self._levels = measurement.statistic, measurement.levels
        bins = self.statistic.bins
        assert isinstance(bins, Points)
        self._grids = (bins,) if bins.step else GRIDS
        self._choice = measurement.choice(levels_of(measurement.statistic), share)
        rest, zooming = self._choice.rest, Fraction(0 if bins.step else 10, 100)
        self._zoom = Zoom(part_of(rest, zooming)) if zooming else None
        self._sizes = RealNoise.on_vectors(
            part_of(rest, Fraction(15, 100)), signed=False, cells=self.statistic.scope.size
        )
        # They differ in their rates, and all have one cost.
        self._ranks = [
            weighted_ranks(grid, self._levels, part_of(rest, Fraction(85, 100) - zooming), at)
            for at, grid in enumerate(self._grids)
        ]
        self.noise = self._ranks[0]
        self.mechanism = compose(
            *self._choice.mechanisms,
            self._sizes.mechanism,
            *([self._zoom.mechanism] if self._zoom else []),
            self.noise.mechanism,
        )

    @property
    def statistics(self) -> Sequence[Statistic]:
        return [replace(self.statistic, bins=grid) for grid in self._grids]

    def forecast(self, label: str) -> str:
        return (
            f"{super().forecast(label)} It is more for a level near 0 or 1, or if the values need "
            "over five digits."
        )

    def run(
        self, exact: Exact, groups: Sequence[Group], earlier: Mapping[Measurement, Outcome]
    ) -> Outcome:
        # A higher cap also raises the number of values that a level needs.
        needed = math.log(self.noise.mass / _ASTRAY) / len(self._levels)
        cap, bounds = self._cap(exact, max(len(groups), needed))
        found, rows = [exact[one][()].by_bin(cap) for one in self.statistics], norm_at(cap)
        scans = [[own.get(group, {}) for own in found] for group in groups]
        noisy = self._sizes.draw([Fraction(sum(own[0].values()), WHOLE_CAP) for own in scans])
        sizes = [size * WHOLE_CAP for size in noisy]

        def room(at: int, depth: int) -> int | None:
            is_of_use = self._determined(sizes[at], depth + 1, rows)
            return int(_ROOM * (self._ranks[depth + 1].scale or 0)) if is_of_use else None

        depth = self._zoom.depth(scans, room) if self._zoom else 0
        ranks, bias = self._ranks[depth], 0.0
        chosen: list[list[int | None]] = []
        for own, size in zip(scans, sizes, strict=True):
            places = self._determined(size, depth, rows)
            if not places:
                chosen.append([None] * len(self._levels))
                continue
            counts = refined(own, depth)
            floors = {at: self._floor(counts, size, depth, at) for at in places}
            points = dict(zip(places, sorted(ranks.choose_levels(counts, floors)), strict=True))
            chosen.append([points.get(at) for at in range(len(self._levels))])
            # The value with half of the fences' loss beyond it has no loss over this.
            bias = max([bias, *(self._safe(depth, at) / 2 for at in places if floors[at])])
        return UnclippedQuantiles(
            [
                Settled("values", self._sizes, rows, [rows * size for size in noisy]),
                Settled("rank", ranks, rows / WHOLE_CAP, chosen),
            ],
            bounds,
            cap,
            grid=self._grids[depth],
            rank_error=(ranks.error() + bias) * rows / WHOLE_CAP,
        )

    def _safe(self, depth: int, at: int) -> float:
        """The loss at which all the points of the grid together are unlikely."""
        return self._ranks[depth].scale_at(at) * math.log(self._ranks[depth].mass / _ASTRAY)

    def _determined(self, size: float, depth: int, rows: float) -> list[int]:
        """The places of the levels. The value at a level counts as one of those beyond it."""
        return [
            at
            for at, level in enumerate(self._levels)
            if size >= 2 * self._safe(depth, at)
            and min(level, 1 - level) * size + WHOLE_CAP / rows
            >= _LEAST_BEYOND * self._ranks[depth].scale_at(at)
        ]

    def _floor(self, counts: Counts, size: float, depth: int, at: int) -> Floors:
        """None is needed where the values beyond the level are enough to rule out far points."""
        level, safe = self._levels[at], self._safe(depth, at)
        if min(level, 1 - level) * size >= 2 * safe or level == 0.5:
            return ()
        loss = math.ceil(safe / max(level, 1 - level))
        return fences(counts, self._grids[depth], loss, int(size), 1 if level > 0.5 else -1)
