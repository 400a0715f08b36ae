"""A bound on simplices of priors, for Renyi vulnerabilities, that tightens as the leakage falls.

An output multiplies exp(-H) by a factor that depends on the prior only through the output's
probability, and through Sibson's sum at the *tilt*: the prior to the power of the order. If the
rows are close, both vary little. See "Branch and bound" in docs/flow-method.md.
"""

import math
from typing import Any

import numpy as np

from leakbound._numerics.power_mean import log_power_mean
from leakbound._numerics.rounding import Floats
from leakbound.flow._solvers.branch_and_bound import DRIFT, Relaxation
from leakbound.flow._solvers.envelopes import Scale, converted
from leakbound.flow._solvers.relaxations import times_expm1

_NEAR_ONE = 1e-7


class Tilted(Relaxation):
    """A point is the prior above order 1, and the tilt below. The other is a power of it."""

    def __init__(
        self, matrix: Floats, alpha: float, outer: Scale, additive: bool, error: float
    ) -> None:
        self.matrix, self.secrets, self.outer = matrix, len(matrix), outer
        self.additive, self.error = additive, error
        self.alpha = alpha if abs(alpha - 1) > _NEAR_ONE else 1 + _NEAR_ONE
        self.order, self.steepness = min(self.alpha, 1.0), max(self.alpha, 1 / self.alpha)
        self.inner = Scale((self.alpha - 1) / self.alpha, in_logs=True)
        self.peaks = matrix.max(axis=0)
        self.powers = (matrix / self.peaks) ** self.alpha
        # Near order 1, the entropy's slope in the order is half the variance of the log belief.
        self.slack = (self.alpha - alpha) * (math.log(len(matrix)) ** 2 + 2)
        self.slack += 64 * DRIFT * self.steepness
        self.resolution = 4 * self.slack + 64 * error / abs(self.inner.rate)
        self.cost = len(matrix) ** 2 * (len(matrix) + 3 * matrix.shape[1]) / 2

    def coordinates(self, priors: Floats, parts: Any) -> Floats:
        others = priors**self.steepness
        return np.concatenate([priors, np.sqrt(others / others.sum(axis=-1, keepdims=True))], -1)

    def at(self, priors: Floats, parts: Any) -> tuple[Floats, Floats]:
        values = np.exp(log_power_mean(priors, np.log(priors), self.steepness - 1)[0])
        others = priors**self.steepness
        totals, sums = self._sums(priors, others / others.sum(axis=1, keepdims=True))
        factors = (self.peaks * sums ** (1 / self.alpha) / totals) ** (1 / self.inner.rate)
        after = self.outer.mean(totals, values[:, None] * factors)
        estimates = after - values if self.additive else np.log(after / values)
        return estimates, values[:, None] * (1 + 16 * self.error)

    def _sums(self, points: Floats, others: Floats) -> tuple[Floats, Floats]:
        priors, tilts = (points, others) if self.alpha > 1 else (others, points)
        return priors @ self.matrix, tilts @ self.powers

    def _corners(self, vertices: Floats) -> Floats:
        """For each vertex and secret, a corner of a polytope that holds the other distribution.

        That is above a linear function of the point, and what it has more may be at any secret.
        """
        steepness = self.steepness
        norms = (vertices**steepness).sum(axis=2, keepdims=True) ** (1 / steepness)
        least = (vertices / norms).min(axis=1, keepdims=True)
        roots = least + (vertices - least * norms) / norms.max(axis=1, keepdims=True)
        touch = roots.mean(axis=1, keepdims=True)
        floors = touch ** (steepness - 1) * (touch + steepness * (roots - touch))
        floors -= self.error * steepness**2 * touch ** (steepness - 1) * (touch + roots)
        # A large entry is better bounded by what the others leave. The norm is over its tangent.
        centres = vertices.mean(axis=1, keepdims=True)
        slopes = centres / (centres**steepness).sum(axis=2, keepdims=True) ** (1 / steepness)
        norms = (vertices * slopes ** (steepness - 1)).sum(axis=2, keepdims=True)
        most = (vertices / norms).max(axis=1, keepdims=True)
        tops = (most - (most * norms - vertices) / norms.max(axis=1, keepdims=True)) ** steepness
        sums = tops.sum(axis=2, keepdims=True)
        left = 1 - sums + tops - self.error * steepness**2 * (1 + sums)
        floors = np.where((left - floors).sum(axis=1, keepdims=True) > 0, left, floors)
        rest = 1 - floors.sum(axis=2)
        corners: Floats = floors[:, :, None] + rest[..., None, None] * np.eye(self.secrets)
        return corners.reshape(len(vertices), -1, self.secrets)

    def bound(
        self, vertices: Floats, rows: Floats, parts: Any, target: float
    ) -> tuple[Floats, Floats]:
        count, side = self.secrets, math.copysign(1, self.inner.rate)
        corners = self._corners(vertices)
        found = self._sums(vertices.repeat(count, axis=1), corners)
        totals, sums = (np.asfortranarray(one) for one in found)
        sizes = self.error * np.abs(corners).sum(axis=2).max(axis=1)[:, None, None]
        # The root of a sum is on the safe side of its tangent.
        touch = sums.mean(axis=1, keepdims=True)
        roots = 1 + ((sums + side * sizes) / touch - 1) / self.alpha
        drifts = (sizes * self.peaks / totals).max(axis=(1, 2), keepdims=True)
        roots = self.peaks * touch ** (1 / self.alpha) * roots * (1 + side * drifts)
        is_valid = ((totals > 0) & (roots > 0) & (touch > 0) & (drifts < 1e-9)).all(axis=(1, 2))
        factors = (roots / totals) ** (1 / self.inner.rate)
        # An exponential mean is of the values themselves, and rises with rate times their size.
        units = rows.max(axis=1)
        if not self.outer.in_logs and self.outer.rate < 0:
            units = self._least_values(vertices)
        values = (units[..., None] * factors).transpose(0, 2, 1)
        shares = (totals / totals.sum(axis=1, keepdims=True)).transpose(0, 2, 1)
        moved = converted(values, shares, self.inner, self.outer, 1)
        means = self.outer.mean(totals, moved.transpose(0, 2, 1))
        spans = np.log(moved.max(axis=(1, 2)) / np.maximum(moved.min(axis=(1, 2)), 0))[:, None]
        errors = self.slack + 8 * drifts[:, 0] * (1 + spans)
        if self.additive:
            even = np.broadcast_to(1 / count**2, means.shape)
            means = converted(means, even, self.outer, Scale(0.0, in_logs=True), 1)
        uppers = (np.log(means / units) + errors).reshape(-1, count, count).max(axis=2)
        if self.additive:
            power = 1 - 1 / self.steepness
            uppers = times_expm1(rows[..., 0], power, np.maximum(uppers, self.error))
            uppers *= 1 + self.slack
        weights = (np.eye(count)[uppers.argmax(axis=1)] + 1 / count) / 2
        return np.where(
            is_valid & ~np.isnan(uppers).any(axis=1), uppers.max(axis=1), np.inf
        ), weights

    def _least_values(self, vertices: Floats) -> Floats:
        """The value is a power of a norm of the point, which is above its tangent at the centre."""
        slopes = vertices.mean(axis=1, keepdims=True) ** self.steepness
        logs = np.log(slopes / slopes.sum(axis=2, keepdims=True))
        means = log_power_mean(vertices, logs, 1 - 1 / self.steepness)[0]
        least: Floats = np.exp(means.min(axis=1, keepdims=True))
        return least * (1 - 64 * self.error)
