"""Noisy Newton's method: scans until the steps settle, each steered by the noisy sums before it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from leakbound._core.progress import progress
from leakbound._numerics.rounding import Floats
from leakbound.release._measure.measurements import BudgetShare, Law, Measurement
from leakbound.release._regression.design import RegressionDesign
from leakbound.release._regression.noise import NoiseFilter, NoisySum, noise_on
from leakbound.release._regression.scan import NewtonScan, RegressionRows, Scanner
from leakbound.release._regression.step import NewtonStep
from leakbound.release._regression.survey import ScaleSurvey, Shapes
from leakbound.release._statistics.chosen import ChosenBound

_SPREAD = 0.7
"""The standard deviation to which a feature is scaled, about as large as a level's entry."""
_STEEP = 2.5
"""The slope of a scaled feature whose values are spread as a logistic model's curvature is."""
_LARGEST = 1e6
"""Of a scale or a coefficient in a scan."""
_MOST_STEPS = 40
_SEARCH = {"linear": 0.2, "logistic": 0.35, "count": 0.35}
"""The most of the budget for the steps before the last, which sets the accuracy."""
_LAST = 0.64, 0.24
"""Of what is then left, for the gradient and the Hessian. The rest is for the scores."""


@dataclass(frozen=True)
class Fitted:
    coefficients: Sequence[tuple[float, float, float]]
    """For each, the low end of its interval, its estimate, and the high end."""
    bounds: Sequence[ChosenBound]


@dataclass(frozen=True)
class RegressionMeasurement(Measurement):
    statistic: RegressionRows
    bias_reach: int

    @property
    def leaks(self) -> bool:
        return True

    def law(self, share: BudgetShare) -> Law:
        return NewtonLaw(self, share)


class NewtonLaw(Law):
    """It shows no scale or error, since those of the sums say nothing of a coefficient's."""

    def __init__(self, measurement: RegressionMeasurement, share: BudgetShare) -> None:
        self._rows, self._bias_reach = measurement.statistic, measurement.bias_reach
        self._additive = additive = noise_on(self._rows, share)
        self.distribution, self.mechanism = additive.distribution, additive.mechanism

    @property
    def noise_level(self) -> float:
        """The geometric mean for a typical fit, whose bounds grow with the norm of a record."""
        noise = self._filter()
        length = len(self._rows.design.fields) ** (1 / noise.norm)
        return float(noise.deviation(0.15) * length**1.4)

    def draw(self, exact: Sequence[Any]) -> list[Fitted]:
        (scanner,) = exact
        noise = self._filter()
        with progress("Fitting a regression", lambda: 1 - noise.left):
            survey = ScaleSurvey(self._rows, noise, scanner, self._bias_reach)
            return [Fitted(_Fit(survey, noise, scanner).run(), survey.chosen)]

    def _filter(self) -> NoiseFilter:
        return NoiseFilter(self._additive, self._rows.scope.replace)


class _Fit:
    """The scanner's sums go straight to the noise, and nothing else here sees the data."""

    def __init__(self, survey: ScaleSurvey, noise: NoiseFilter, scanner: Scanner) -> None:
        self._design, self._max_rows, self._units = survey.design, survey.max_rows, survey.units
        self._noise, self._scanner = noise, scanner
        self._shapes = survey.shapes()
        self._features = _Standardisation(self._design, self._shapes)
        self._margin = 0.0
        """In standard deviations, how far from the typical a record keeps its whole weight."""

    def run(self) -> list[tuple[float, float, float]]:
        design, noise, budget = self._design, self._noise, self._noise.left
        last = noise.deviation(0.45 * budget) * math.sqrt(len(design.names))
        null, rows = self._intercept_alone(budget * _first_share(self._units / last))
        precision = rows / self._max_rows / last
        if design.family == "count":
            precision *= min(5 * math.exp(null[0]) / design.clip[1], 1)
        # Less noise affords wider bounds, so the fit tends to the one with equal weights.
        self._margin = max(math.sqrt(precision / 60), 1)
        share = budget * _first_share(precision)
        coefficients, spread = null, (null[0], 0.0)
        for _ in range(_MOST_STEPS):
            if noise.left - share < (1 - _SEARCH[design.family]) * budget:
                break
            step = self._step(self._scan(coefficients, *spread), share * 0.6, share * 0.4, rows)
            coefficients = step.estimate(null)
            spread = step.predictor_spread(coefficients)
            if step.is_exact(coefficients) and not self._features.is_blurred.any():
                break
            # A long way takes many cheap steps. Once the noise hides it, more is paid to see on.
            share *= 1 if step.is_under_way(coefficients) else 2.5
        scan = self._scan(coefficients, *spread)
        # With little noise it is the sampling error that matters, and the scores measure that.
        left = noise.left * min(0.7 + noise.deviation(noise.left) / 10, 1)
        step = self._step(scan, left * _LAST[0], left * _LAST[1], rows)
        scores = noise.matrix(self._scanner.score_products(scan), noise.left, 1)
        scores = scores.times((scan.gradient_bound * self._max_rows) ** 2)
        units = min(max(self._units, rows / self._max_rows), rows)
        low, high = step.intervals(null, scores, units, self._features.is_blurred)
        matrix, offset = design.unscaling()
        values = matrix @ step.estimate(null) + offset
        table = np.array([np.minimum(low, values), values, np.maximum(high, values)])
        return list(map(tuple, table.T.tolist()))

    def _intercept_alone(self, share: float) -> tuple[Floats, float]:
        """The coefficients of that model, and the number of rows."""
        null = np.zeros(len(self._design.names))
        gradient, hessian = self._derivatives(self._scan(null, 0.0, 0.0), share / 2, share / 2)
        mean, slope = map(float, self._design.moments(0.0))
        rows = max(hessian.values[0, 0], hessian.deviation) / slope
        null[0] = self._design.predictor(
            mean + gradient.values[0] / rows, gradient.deviation / rows
        )
        return null, rows

    def _step(self, scan: NewtonScan, gradient: float, hessian: float, rows: float) -> NewtonStep:
        return NewtonStep(scan, *self._derivatives(scan, gradient, hessian), self._shapes, rows)

    def _derivatives(self, scan: NewtonScan, *shares: float) -> tuple[NoisySum, NoisySum]:
        exact, noise = self._scanner.derivatives(scan), self._noise
        gradient = noise.vector(exact[0], shares[0], scan.max_rows).times(scan.gradient_bound)
        hessian = noise.matrix(exact[1], shares[1], scan.max_rows).times(scan.hessian_bound)
        is_linear = self._design.family == "linear"
        self._features.refine(hessian, scan.effects[self._design.numeric] * (not is_linear))
        return gradient, hessian

    def _scan(self, coefficients: Floats, mean: float, deviation: float) -> NewtonScan:
        """With bounds that nearly all records meet, if their predictors are spread like this."""
        design, norm, features = self._design, self._noise.norm, self._features
        effects = design.by_entry(_tidy(coefficients))
        extremes, far = self._extremes(effects), math.sqrt(self._margin) if deviation else 0.0
        least, most = np.clip(mean + deviation * (far + 1) * np.array([-1, 1]), *extremes)
        slopes = design.moments(np.array([least, most, min(max(least, 0), most)]))[1]
        # A record is seldom extreme in both its length and its mean, so the second gets less room.
        means = design.moments(
            np.clip(mean + deviation * (far - 1) * np.array([-1, 1]), *extremes)
        )[0]
        middle, half = design.response_span
        length = (1 + len(design.factors) + features.usual_size(norm, self._margin)) ** (1 / norm)
        return NewtonScan(
            design=design,
            max_rows=self._max_rows,
            effects=effects,
            centres=features.centres,
            scales=features.scales,
            norm=norm,
            gradient_bound=float(length * (half + np.abs(means - middle).max())),
            hessian_bound=float(length**2 * min(slopes.max(), max(half, 1))),
        )

    def _extremes(self, effects: Floats) -> tuple[float, float]:
        """Of the predictor, over all the values that the features were seen to have."""
        design = self._design
        middle = effects[0] + effects[design.numeric] @ self._shapes.middles
        swing = np.abs(effects[design.numeric]) @ self._shapes.halves
        least = sum(effects[block].min() for block in design.blocks)
        most = sum(effects[block].max() for block in design.blocks)
        return middle + least - swing, middle + most + swing


class _Standardisation:
    """A feature's range is often far wider than its spread, which would waste the noise."""

    def __init__(self, design: RegressionDesign, shapes: Shapes) -> None:
        self._places, self._shapes = design.numeric, shapes
        self.centres, self.scales = _tidy(shapes.centres), _tidy(1 / shapes.widths)
        self.is_blurred = np.ones(len(self.scales), bool)

    def refine(self, hessian: NoisySum, slopes: Floats) -> None:
        """Zoom in on each feature, for as long as the noise has hidden its spread.

        And again if its slope is so steep that a small part of its values has all the curvature.
        """
        if (mass := hessian.values[0, 0]) < 3 * hessian.deviation:
            return
        means = hessian.values[0, self._places] / mass
        variances = np.maximum(np.diag(hessian.values)[self._places] / mass - means**2, 0)
        doubts = 2 * hessian.deviation / mass * (1 + np.abs(means))
        centres = np.clip(self.centres + means / self.scales, -1, 1)
        scales = np.maximum(self.scales * _SPREAD / np.sqrt(variances + doubts), _SPREAD)
        scales = np.where(self.is_blurred, scales, np.minimum(scales, np.abs(slopes) / _STEEP))
        is_moved = self.is_blurred | (scales > 1.2 * self.scales)
        self.centres = np.where(is_moved, _tidy(centres), self.centres)
        self.scales = np.where(is_moved, _tidy(scales), self.scales)
        self.is_blurred &= variances < 2 * doubts

    def usual_size(self, norm: int, margin: float) -> float:
        """A high value of the sum of |z|^norm over the features, if they are about normal.

        With no margin they have yet to be measured, and are within about 1.
        """
        if not margin:
            return len(self.scales)
        furthest = self._shapes.halves + np.abs(self.centres - self._shapes.middles)
        largest = float(((furthest * self.scales) ** norm).sum())
        mean, deviation = (0.8, 0.6) if norm == 1 else (1.0, math.sqrt(2))
        size = len(self.scales)
        usual = size and _SPREAD**norm * (mean * size + margin * deviation * math.sqrt(size))
        return min(usual, largest)


def _first_share(precision: float) -> float:
    """Of the budget, for a step that is only to find the way."""
    return min(max(6 / precision, 0.005), 0.03)


def _tidy(values: Floats) -> Floats:
    """Neither so large nor so small that an engine's arithmetic could fail."""
    tidy: Floats = np.rint(np.clip(values, -_LARGEST, _LARGEST) * 2**40) / 2**40
    return tidy
