"""Quantiles and trimmed means, with noise that is scaled by their smooth sensitivity."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from typing import Any

import numpy as np
from flint import arb

from leakbound._core import checks
from leakbound._core.levels import PureDP
from leakbound._mechanisms.basic.declared import Declared
from leakbound._mechanisms.composition import compose
from leakbound._noise.lazy import ball
from leakbound._noise.selection import first_below
from leakbound._noise.student import rounded_student
from leakbound._numerics.bounds import enclose
from leakbound._privacy_loss.pairs.integer import LARGEST_INTEGER_SCALE
from leakbound.release._measure.measurements import AdditiveNoise, BudgetShare, Law, Measurement
from leakbound.release._measure.private_bounds.noise import (
    AdaptiveLaw,
    AdaptiveMeasurement,
    Outcome,
    Settled,
    epsilon_of,
    part_of,
)
from leakbound.release._measure.smooth_sensitivity import OrderStatistics, Ranks
from leakbound.release._statistics.chosen import ChosenBound
from leakbound.release._statistics.quantization import Points, decimal_step
from leakbound.release._statistics.scope import Group
from leakbound.release._statistics.sensitivity import SensitivityBound
from leakbound.release._statistics.statistics import Bins, Exact

MOST_STEPS = 10**9
_LEAST_SENSITIVITY = 2.0**-20
"""In steps of the grid. A floor is itself smooth, and keeps the scale above 0."""
_SLOPES = {1: Fraction(1), 3: Fraction(11548, 10000)}
"""By its degrees of freedom d, at least the steepest slope of the log density of Student's t,
which is (d + 1) / (2 sqrt(d))."""
_FADE = 25
"""Where beta times the values trimmed at one end is this, the clip no longer matters."""
_HEADROOM = 2
"""Round numbers, by which a range goes on past its search. That is a factor of 4 or 5."""


@dataclass(frozen=True)
class SmoothMeasurement(Measurement):
    """Of a statistic with one value for each of a public number of units."""

    statistic: Bins
    ranks: tuple[Ranks, ...]
    is_mean: bool

    @property
    def leaks(self) -> bool:
        return True

    @property
    def size(self) -> int:
        return self.statistic.scope.dataset_size or 0

    def law(self, share: BudgetShare) -> Law:
        return SmoothNoise(self, share)


@dataclass(frozen=True)
class RangedSmoothMeasurement(SmoothMeasurement, AdaptiveMeasurement):
    def law(self, share: BudgetShare) -> Law:
        return _RangedSmoothNoise(self, share)


class SmoothNoise(Law):
    """Student's t with d degrees of freedom, times `factor` times the beta-smooth sensitivity S.

    Between neighbors, the change of scale costs d beta and the shift costs the rest of epsilon.
    S depends on the data, so the scale is never shown.
    """

    def __init__(self, measurement: SmoothMeasurement, share: BudgetShare) -> None:
        self._ranks, self._top = measurement.ranks, measurement.statistic.bins.size - 1
        each = checks.positive("epsilon", epsilon_of(part_of(share, Fraction(1, len(self._ranks)))))
        margin = min(ranks.margin(measurement.size) for ranks in self._ranks)
        # Lighter tails need a smaller beta. A trimmed mean's S hardly grows for that. A quantile's
        # does, which is worth it if no clip holds in the tails and the range's ends stay far away.
        is_open = isinstance(measurement.statistic.bins, Points) and each * margin >= 60
        self._degrees = 3 if measurement.is_mean or is_open else 1
        self.beta = Fraction(each) / (2 * self._degrees)
        if measurement.is_mean:
            self.beta = min(self.beta, Fraction(_FADE, margin) if margin else self.beta / 100)
        self.factor = _SLOPES[self._degrees] / (Fraction(each) - self._degrees * self.beta)
        shape = "Cauchy" if self._degrees == 1 else "Student's t"
        self.distribution = f"{shape}, scaled by smooth sensitivity"
        one = Declared(PureDP(epsilon=each), neighbors=share.neighbors)
        self.mechanism = one if len(self._ranks) == 1 else one.repeated(len(self._ranks))

    def draw(self, exact: Sequence[Any]) -> list[Any]:
        (counts,) = exact
        points = sorted(counts)
        return [self.means(OrderStatistics(points, [counts[at] for at in points], (0, self._top)))]

    def means(self, values: OrderStatistics) -> list[Fraction]:
        """For whole numbers, the noisy mean at each of the ranks, in rising order."""
        return sorted(Fraction(self._total(values, ranks), ranks.count) for ranks in self._ranks)

    def _total(self, values: OrderStatistics, ranks: Ranks) -> int:
        gaps = values.leading_gaps(ranks, float(self.beta))

        def scale() -> arb:
            sizes = (arb(width) * ball(-steps * self.beta).exp() for width, steps in gaps)
            return ball(self.factor) * reduce(arb.max, sizes, arb(_LEAST_SENSITIVITY))

        return values.whole_total(ranks) + rounded_student(scale, self._degrees)

    @property
    def noise_level(self) -> float:
        """The scale per unit of smooth sensitivity, which is its public factor."""
        return enclose(self.factor).upper


class _RangedSmoothNoise(AdaptiveLaw):
    """First a range around 0 that holds nearly all values. A loose one costs little here."""

    noise: SmoothNoise

    def __init__(self, measurement: SmoothMeasurement, share: BudgetShare) -> None:
        self.statistic, self._measurement = measurement.statistic, measurement
        epsilon = checks.positive("epsilon", epsilon_of(part_of(share, Fraction(1, 5))))
        # A replacement moves all counts the same way. The threshold gets the less noise, since
        # that is what could carry the search far past the data.
        first, second = (enclose(3 / (part * Fraction(epsilon))).upper for part in (2, 1))
        self._scales = first, checks.nonnegative("scale", second, most=LARGEST_INTEGER_SCALE)
        self._tally = AdditiveNoise(SensitivityBound(1, 1), part_of(share, Fraction(1, 20)))
        self.noise = SmoothNoise(measurement, part_of(share, Fraction(3, 4)))
        self.distribution = self.noise.distribution
        search = Declared(PureDP(epsilon=epsilon), neighbors=share.neighbors)
        self.mechanism = compose(search, self._tally.mechanism, self.noise.mechanism)

    def forecast(self, label: str) -> str:
        # The threshold, and enough beyond it for the search to pass some 50 radii without a stop.
        units = math.ceil(6 * self._scales[0] + 7 * self._scales[1])
        return f"The range will be chosen privately, which needs about {units:,} units."

    def run(
        self, exact: Exact, groups: Sequence[Group], earlier: Mapping[Measurement, Outcome]
    ) -> Outcome:
        grid, found = self._measurement.statistic.bins, exact[self.statistic].get((), {})
        assert isinstance(grid, Points)
        indices = sorted(found)
        points = np.array([grid.point(at) for at in indices], dtype=float)
        counts = np.array([found[at] for at in indices], dtype=np.int64)
        radii = radii_of(grid)
        sizes = np.minimum(np.abs(points), float(radii[-1]))
        beyond = [int(counts[sizes > float(radius)].sum()) for radius in radii]
        threshold = math.floor(6 * self._scales[0])
        at = first_below(beyond[:-_HEADROOM], threshold, self._scales) + _HEADROOM
        (cut,), radius = self._tally.draw([beyond[at]]), float(radii[at])

        step = grid.step or decimal_step(radii[at], MOST_STEPS)
        top = math.floor(radii[at] / step)
        # Each value is moved by itself, so the round-off here has no bearing on privacy.
        whole = np.rint(points.clip(-radius, radius) / float(step)).clip(-top, top)
        means = self.noise.means(OrderStatistics(whole, counts, (-top, top)))
        values = [min(max(float(mean * step), -radius), radius) for mean in means]
        # The headroom is empty unless the search stopped short, or the noise is as large.
        is_inside = max(map(abs, values)) <= radius / 2 or at == len(radii) - 1
        bound = ChosenBound(
            statistic="values",
            kind="range",
            low=-radius,
            high=radius,
            cut=max(cut, 0),
            cut_error=self._tally.error(),
            reliable=is_inside and self._has_enough_units(cut, threshold),
        )
        return Outcome([Settled("order statistics", self.noise, 1.0, values)], [bound])

    def _has_enough_units(self, cut: int, threshold: int) -> bool:
        """For the search, and beyond the ranks for the range's ends to leave the answer alone."""
        size, noise, error = self._measurement.size, self.noise, self._tally.error(1e-3)
        return size > max(2 * threshold, cut + self._tally.error()) and all(
            cut - error <= ranks.margin(size)
            and noise.noise_level * math.exp(-noise.beta * ranks.margin(size)) <= ranks.count / 50
            for ranks in self._measurement.ranks
        )


def radii_of(grid: Points) -> list[Fraction]:
    """1, 2, 5, 10 and so on times the grid's least point above 0, up to its end."""
    least, most = grid.exact(grid.zero + 1), grid.exact(grid.size - 1)
    decades = range(math.ceil(math.log10(most / least)) + 1)
    radii = (least * first * 10**decade for decade in decades for first in (1, 2, 5))
    return [radius for radius in radii if radius <= most]
