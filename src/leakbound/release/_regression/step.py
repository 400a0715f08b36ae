"""Post-processing of one noisy gradient and Hessian: the next estimate, and confidence intervals.

All of it is in an orthonormal basis of the standardised records, in which the noise is isotropic.
"""

import math

import numpy as np
from scipy.special import ndtri, stdtrit

from leakbound._noise.uniform import Flags
from leakbound._numerics.rounding import Floats
from leakbound.release._measure.measurements import SIGNIFICANCE
from leakbound.release._regression.design import RegressionDesign
from leakbound.release._regression.noise import NoisySum
from leakbound.release._regression.scan import NewtonScan
from leakbound.release._regression.survey import Shapes

_PRIOR_SCALES = np.geomspace(1e-4, 1e3, 57)[:, None]
_LONGEST_MOVE = 2.0
"""Of the predictors in one step, since Newton's method overshoots."""
_NEAR = 4.0
"""A strong effect leaves the curvature to records whose predictors are about this close."""
_OPEN = 0.9
"""Separable data give Newton steps that reach 1. From this length on, an interval has no end."""
_SEEN = 2.5
"""A curvature counts as above 0 from this many standard deviations of its noise."""
_LAPLACE_TAIL = 1.17
"""Laplace noise's 95% error is that of normal noise with this many times its variance."""


class NewtonStep:
    def __init__(
        self, scan: NewtonScan, gradient: NoisySum, hessian: NoisySum, shapes: Shapes, rows: float
    ) -> None:
        self._design = design = scan.design
        self._norm, self._rows = scan.norm, rows
        self._reaches, self._bulks = shapes.reaches * scan.scales, shapes.bulks * scan.scales
        self._gradient_noise, self._hessian_noise = gradient.deviation, hessian.deviation
        basis, triangle = np.linalg.qr(_standardising(design, scan))
        cleaned = hessian.values.copy()
        for block in design.blocks:
            # No record has two levels of one factor.
            cleaned[block, block] = np.diag(np.diag(cleaned[block, block]))
        self._found, turn = np.linalg.eigh(basis.T @ cleaned @ basis)
        self._basis = basis @ turn
        self._to_coefficients = triangle.T @ turn
        self._gradient = self._basis.T @ gradient.values
        self._start = self._inside(scan.effects[design.free])
        # Among k directions with no records, the noise has eigenvalues up to about sqrt(2 k).
        edges = hessian.deviation * (2 + np.sqrt(2 * np.arange(1, len(turn) + 1)))
        floor = edges[self._found < edges].max(initial=edges[0])
        self._curvatures, self._crowding = np.maximum(self._found, floor), floor - edges[0]
        # Means over the records count each by its curvature.
        self._parts = self._curvatures / (self._basis[0] ** 2 @ self._curvatures)
        self._means = self._basis * self._parts @ self._basis[0]
        self._newton = self._gradient / self._curvatures
        self._mass = max(float(hessian.values[0, 0]), 3 * hessian.deviation)

    def estimate(self, null: Floats) -> Floats:
        """The coefficients, shrunk towards `null` as far as the privacy noise calls for."""
        centre = self._inside(null)
        pull, variance, scale = self._empirical_bayes(centre)
        curvatures = self._curvatures
        # One large effect among small ones is not shrunk as they are, if it stands out from all.
        by_chance = max(_SEEN**2, 4 * math.log(len(pull))) * variance
        signals = np.maximum((scale * curvatures) ** 2, pull**2 - by_chance)
        move = centre + pull / curvatures * signals / (signals + variance) - self._start
        if self._design.family != "linear":
            move = self._damped(move)
        coefficients: Floats = self._to_coefficients @ (self._start + move)
        return coefficients

    def is_under_way(self, coefficients: Floats) -> bool:
        """Whether the move to these is long, and more than noise."""
        move = self._inside(coefficients) - self._start
        scores = (self._curvatures * move / self._gradient_noise) ** 2
        is_real = scores.sum() > len(move) + 2 * math.sqrt(2 * len(move)) or scores.max() > 9
        return self._design.family != "linear" and bool(is_real and self._reach(move) > 0.25)

    def is_exact(self, coefficients: Floats) -> bool:
        """Whether a further step from these would find next to nothing."""
        move = self._inside(coefficients) - self._start
        noise = max(self._gradient_noise, self._hessian_noise)
        is_short = self._design.family == "linear" or self._reach(move) < 0.1
        return bool(is_short and noise < 0.02 * self._found[0])

    def predictor_spread(self, coefficients: Floats) -> tuple[float, float]:
        """About the mean and the standard deviation of the records' linear predictors."""
        inside, curvatures = self._inside(coefficients), np.maximum(self._found, 0)
        ones = self._basis[0]
        mass = max(ones**2 @ curvatures, self._mass)
        mean = float(ones * inside @ curvatures / mass)
        return mean, math.sqrt((inside - mean * ones) ** 2 @ curvatures / mass)

    def intervals(
        self, null: Floats, scores: NoisySum, units: float, is_blurred: Flags
    ) -> tuple[Floats, Floats]:
        """On the columns' own scale, about the full Newton step, which is not shrunk.

        Its error is the inverse Hessian times the gradient's sampling error, the gradient's noise,
        and the Hessian's noise times the step. What the floor leaves of the step is a bias.
        `is_blurred` marks the features whose spread the noise has hidden.
        """
        matrix, offset = self._design.unscaling()
        contrasts = matrix @ self._to_coefficients
        sizes = np.abs(contrasts @ self._basis.T).max(axis=1)
        is_weak, curvatures = self._fieller()
        contrasts, step = contrasts / sizes[:, None], self._gradient / curvatures
        weights = contrasts / curvatures
        lengths = (weights**2).sum(axis=1)

        # As a coefficient moves by 1, the others follow it along these, to stay at their best.
        inverses = (contrasts * weights).sum(axis=1)
        paths = weights / inverses[:, None]
        reaches = self._reach(paths)
        # Few units may carry a coefficient, as those of a rare level do (Bell and McCaffrey, 2002).
        carriers = units / self._mass / inverses / reaches**2
        spare = np.maximum(np.minimum(carriers - 1, units - len(step)), 0.5)
        sampling = self._sandwich(weights, scores) * (1 + 1 / spare + len(step) / max(units, 10))
        noise = self._gradient_noise**2 * lengths
        noise += self._hessian_noise**2 / 2 * (lengths * (step @ step) + (weights @ step) ** 2)
        shortfalls = (1 - self._found.clip(0) / curvatures).clip(0) ** 2
        unseen = contrasts**2 @ shortfalls
        is_linear = self._design.family == "linear"
        effect = max(2 * self._empirical_bayes(self._inside(null))[2], 0.25 if is_linear else 1)
        variance = noise * (_LAPLACE_TAIL if self._norm == 1 else 1)
        # No interval of finite length can hold its level where the Hessian may be singular.
        is_lost = np.maximum(unseen, contrasts**2 @ is_weak) > (contrasts**2).sum(axis=1) / 4
        is_lost[0] |= is_lost[self._design.numeric].any()
        # The Hessian's noise turns any contrast a little towards those directions, and `noise`
        # has that error already. A real turn may hide in it, so only half its mean is taken off.
        unseen = (unseen - self._hessian_noise**2 / 4 * lengths * shortfalls.sum()).clip(0)
        if (is_lost[self._design.numeric] & is_blurred).any():
            # A feature that is too narrow to be seen is as good as omitted, and may confound.
            variance += (effect / 4) ** 2 * self._mass * (contrasts * weights).sum(axis=1)
        if not is_linear:
            # A Newton step errs by about half the mean square of what it adds to the predictors.
            # Where it would overshoot, only its logarithm counts.
            tamed = step / (1 + self._reach(np.diag(step)) / 4)
            variance += (tamed**2 @ self._curvatures / self._mass / 2) ** 2
        by_sampling = stdtrit(spare, 1 - SIGNIFICANCE / 2) * np.sqrt(sampling)
        quantile, sides = ndtri(1 - SIGNIFICANCE / 2), np.array([[-1], [1]])
        by_noise = quantile * np.sqrt(variance + unseen * effect**2)
        ends = contrasts @ step + sides * np.hypot(by_sampling, by_noise)
        if not is_linear:
            # Until the steps have settled, records that are far out may still hold the curvature.
            furthest = self._reach(paths, max(math.log(self._rows / self._hessian_noise), _NEAR))
            # However far a direction that is unseen has to go, its Newton step is at most about 1.
            by_noise = quantile * np.sqrt(variance + unseen / 4)
            outward = sides * (contrasts @ step) + by_noise
            by_levels = [
                self._by_levels(side * contrasts, step, side * paths * by_noise[:, None])
                for side in (-1, 1)
            ]
            further = outward.clip(0) * (1 / self._curvature_left(step) - 1)
            beyond = np.maximum(further + _beyond(outward + further, furthest), by_levels)
            ends += sides * (beyond + _few_events(by_sampling, reaches))
        is_lost |= carriers < 1.5
        if self._is_sharp(null, is_lost | np.isinf(ends).any(axis=0)):
            is_lost[:] = True
        low, high = (contrasts @ self._start + ends) * sizes + offset
        return np.where(is_lost, -math.inf, low), np.where(is_lost, math.inf, high)

    def _curvature_left(self, step: Floats) -> float:
        """The part of it that may remain when the mean has moved, as that of rare events does."""
        move, height = (self._centred(one)[0][0] for one in (step, self._start))
        falling = -1 if self._design.family == "count" else np.tanh(height / 2)
        loss = falling * move + abs(falling) * self._gradient_noise / self._mass
        return float(np.clip(1 - loss, 1e-3, 1))

    def _by_levels(self, contrasts: Floats, step: Floats, errors: Floats) -> Floats:
        """How far beyond a step and these errors each contrast may rise, as one level runs off.

        A level may be on its way to infinity while its difference from another hardly moves.
        """
        design, levels = self._design, slice(self._design.numeric.stop, None)
        parts = (contrasts @ self._basis.T)[:, levels]
        moves = np.add(*self._centred(step + errors))[:, levels] * np.sign(parts)
        # The curvature falls as the mean nears an end of its range.
        is_count = design.family == "count"
        heights = -2 if is_count else np.add(*self._centred(self._start))[levels]
        is_falling = (np.abs(parts) > 1e-6) & (np.sign(parts) * heights > -1)
        further = _beyond(np.where(is_falling, moves.clip(0), 0), np.ones(1))
        total: Floats = (further * np.where(is_falling, np.abs(parts), 1)).sum(axis=1)
        return total

    def _is_sharp(self, null: Floats, is_open: Flags) -> bool:
        """Whether features may separate the labels. Then all coefficients could grow in step."""
        design = self._design
        # The budget may have ended the steps on their way up, so the last one counts too.
        slopes = np.abs(self._basis @ self._inside(self.estimate(null)))[design.numeric]
        is_flat = self._mass < 0.7 * self._rows * design.moments(null[0])[1]
        is_steep = (slopes * self._bulks > 3) & is_open[design.numeric]
        return design.family == "logistic" and bool(is_flat and is_steep.any())

    def _fieller(self) -> tuple[Flags, Floats]:
        """The directions whose curvature may be 0, and what to divide the gradient by in each.

        A step is a ratio of two noisy numbers, and Fieller's interval for it lies further out than
        the plain ratio. The floor, which steadies the estimate, would pull it inward instead. But
        among many weak directions noise alone makes large curvatures, and dividing by less than
        those would spread their noise over every coefficient.
        """
        noise = self._hessian_noise
        is_weak = self._found < _SEEN * noise
        lowered = self._found - (1.96 * noise) ** 2 / np.maximum(self._found, noise)
        return is_weak, np.where(is_weak, self._curvatures, np.maximum(lowered, self._crowding))

    def _sandwich(self, weights: Floats, scores: NoisySum) -> Floats:
        """The sampling variance of these sums of the gradient's entries, erring on the high side.

        As far as the noise hides the scores' covariance, a multiple of the Hessian stands in.
        """
        covariance, curvatures = self._basis.T @ scores.values @ self._basis, self._curvatures
        robust = ((weights @ covariance) * weights).sum(axis=1).clip(0)
        robust_error = scores.deviation * (weights**2).sum(axis=1)
        shape = weights**2 @ curvatures / np.linalg.norm(curvatures)
        model = shape * max(np.diag(covariance) @ curvatures / np.linalg.norm(curvatures), 0)
        model_error = shape * scores.deviation
        trust = 1 / (1 + (2 * robust_error / np.maximum(model, model_error)) ** 2)
        # An error in this variance matters less beside the gradient's noise, which is known.
        caution = 0.3 + 0.5 * scores.deviation / (scores.deviation + self._gradient_noise**2)
        variance: Floats = trust * (robust + robust_error * caution)
        variance += (1 - trust) * (model + model_error * caution)
        return variance

    def _inside(self, coefficients: Floats) -> Floats:
        return np.linalg.solve(self._to_coefficients, coefficients).astype(float)

    def _empirical_bayes(self, centre: Floats) -> tuple[Floats, float, float]:
        """The gradient at the centre, its noise's variance, and the likeliest prior's scale."""
        pull = self._gradient + self._curvatures * (self._start - centre)
        variance = self._gradient_noise**2 + self._hessian_noise**2 / 2 * (self._newton**2).sum()
        totals = (_PRIOR_SCALES * self._curvatures) ** 2 + variance
        best = (np.log(totals) + pull**2 / totals).sum(axis=1).argmin()
        return pull, variance, float(_PRIOR_SCALES[best, 0])

    def _centred(self, moves: Floats) -> tuple[Floats, Floats]:
        """The mean of what each adds to the predictors, and what each entry adds to that."""
        entries, means = moves @ self._basis.T, self._means[:, None]
        mean = entries @ means
        for block in self._design.blocks:
            entries[..., block] -= entries[..., block] @ means[block]
        return mean, entries

    def _reach(self, moves: Floats, near: float = _NEAR) -> Floats:
        """About how far each move takes the predictors of the records that give it its curvature.

        Along a move that reaches r, the curvature changes by a factor of at most about exp(r).
        """
        design, basis, (mean, entries) = self._design, self._basis, self._centred(moves)
        variances = np.maximum(basis**2 @ self._parts - self._means**2, 1e-18)
        spread = np.sqrt(np.maximum(moves**2 @ self._parts - mean[..., 0] ** 2, 0))
        reaches = np.r_[0, self._reaches, np.ones(len(basis) - design.numeric.stop)]
        if design.family != "linear":
            slopes = np.abs(basis @ self._start)[design.numeric]
            reaches[design.numeric] /= np.maximum(self._reaches * slopes / near, 1)
        # What collinear entries cancel of each other moves no predictor.
        own = np.minimum(np.abs(entries), spread[..., None] / np.sqrt(variances)) * reaches
        reach: Floats = np.maximum(np.abs(mean[..., 0]) + own.max(axis=-1), spread)
        return reach

    def _damped(self, move: Floats) -> Floats:
        """By Levenberg and Marquardt's ridge, which spares the directions that are well known."""
        damped, ridge = move, self._curvatures[0] / 16
        while self._reach(damped) > _LONGEST_MOVE:
            damped, ridge = move * self._curvatures / (self._curvatures + ridge), ridge * 1.3
        return damped


def _beyond(steps: Floats, reaches: Floats) -> Floats:
    """How much further than a Newton step the score's root may be, if the curvature falls.

    It falls by exp(-reach distance), so the score may never reach 0: the data may be separable.
    """
    lengths = steps * reaches
    further = (-np.log1p(-np.minimum(lengths, _OPEN)) - lengths) / reaches
    return np.where(lengths < _OPEN, further, math.inf)


def _few_events(errors: Floats, reaches: Floats) -> Floats:
    """What Wald's interval lacks for the logarithm of a small Poisson count."""
    halves = errors * reaches / 2
    further = 2 * (np.arctanh(np.minimum(halves, _OPEN)) - halves) / reaches
    return np.where(halves < _OPEN, further, math.inf)


def _standardising(design: RegressionDesign, scan: NewtonScan) -> Floats:
    """The matrix that gives z from the entries of a record that have a coefficient."""
    matrix = np.eye(design.entries)
    matrix[design.numeric, design.numeric] = np.diag(scan.scales)
    matrix[design.numeric, 0] = -scan.centres * scan.scales
    for block in design.blocks:
        matrix[block.start, 0], matrix[block.start, block] = 1, -1
    return matrix[:, design.free]
