"""Bounds over simplices of priors that have a structure of their own."""

import math
from typing import Any

import numpy as np

from leakbound._numerics.power_mean import log_power_mean, logs_of
from leakbound._numerics.rounding import SLACK, Floats
from leakbound.flow._solvers.branch_and_bound import DRIFT, Relaxation
from leakbound.flow._solvers.envelopes import PLAIN, Scale, bent, converted, reweighted, unbent
from leakbound.flow._solvers.small_games import best_mixes

_STEEPEST = -15
"""Below this rate, a mean is too near the minimum for a tangent to serve."""


class Span(Relaxation):
    """The mean total variation of a row from the outputs' distribution.

    Each row's distance is convex in the prior, so the mean is under a quadratic form in the
    vertices' weights, and that is under its largest symmetric entry.
    """

    root = 1.0

    def __init__(self, matrix: Floats, error: float) -> None:
        self.matrix, self.secrets, self.error = matrix, len(matrix), 4 * (error + DRIFT)
        self.cost, self.resolution = matrix.size + len(matrix) ** 3 / 2, 4 * self.error

    def ceiling(self) -> float:
        """A column's mean deviation is at most (E (entry - centre)^2 / scale + scale) / 2."""
        prior, best = np.full(self.secrets, 1 / self.secrets), math.inf
        for _ in range(int(np.clip(2e7 / self.matrix.size, 1, 200))):
            squares = (self.matrix - prior @ self.matrix) ** 2
            scales = np.sqrt(prior @ squares) + 1e-30
            bounds = (squares @ (1 / scales) + scales.sum()) / 4
            best = min(best, float(bounds.max()))
            prior = prior * bounds / (prior @ bounds)
        return best + self.error

    def at(self, priors: Floats, parts: Any) -> tuple[Floats, Floats]:
        distances = np.abs((priors @ self.matrix)[:, None] - self.matrix).sum(axis=2) / 2
        return (priors * distances).sum(axis=1), distances

    def bound(
        self, vertices: Floats, rows: Floats, parts: Any, target: float
    ) -> tuple[Floats, Floats]:
        form = np.einsum("six,sjx->sij", vertices, rows)
        form = ((form + form.transpose(0, 2, 1)) / 2).reshape(len(form), -1)
        ends = np.eye(self.secrets)[np.array(np.divmod(form.argmax(axis=1), self.secrets))]
        return form.max(axis=1) + self.error, ends.mean(axis=0)


class AdditiveArimoto(Relaxation):
    """V (exp(I) - 1), over simplices of the prior to the power of the order.

    There I is Sibson's information, which any distribution of outputs bounds, and V^(1/order - 1)
    is a sum of powers. Bounding the two factors apart avoids a small difference of large values.
    """

    def __init__(self, matrix: Floats, order: float, error: float) -> None:
        self.matrix, self.secrets, self.order = matrix, len(matrix), order
        self.logs, self.power = logs_of(matrix), (1 - order) / order
        self.cost = 4 * matrix.size + len(matrix) ** 3 / 2
        self.error = 16 * (error + DRIFT)
        self.resolution = 64 * self.error

    def _divergences(self, points: Floats) -> Floats:
        """At least that of each row, from the outputs' distribution that is best at each point."""
        log_q = np.maximum(log_power_mean(points[:, None], self.logs.T, self.order)[0], -700)
        log_q -= np.log(np.exp(log_q).sum(axis=1, keepdims=True))
        gaps = np.asfortranarray(self.logs - log_q[:, None])
        found, errors = log_power_mean(self.matrix, gaps, self.order - 1)
        most: Floats = found + errors + self.error * (1 + np.abs(found))
        return most

    def at(self, priors: Floats, parts: Any) -> tuple[Floats, Floats]:
        values = np.exp(log_power_mean(priors, np.log(priors), self.power)[0])
        informations = log_power_mean(priors, self._divergences(priors), self.order - 1)[0]
        return values * np.expm1(informations), values[:, None] * (1 + self.error)

    def bound(
        self, vertices: Floats, rows: Floats, parts: Any, target: float
    ) -> tuple[Floats, Floats]:
        even = np.broadcast_to(1 / self.secrets, rows.shape[:2])
        divergences = self._divergences(vertices.mean(axis=1))[:, None]
        found, errors = log_power_mean(vertices, divergences, self.order - 1)
        found += errors + self.error * divergences.max(axis=2)
        found = converted(found, even, Scale(self.order - 1, False), PLAIN, 1)
        uppers = times_expm1(rows[..., 0], self.power, found)
        plain = rows.max(axis=(1, 2)) * np.expm1(found.max(axis=1))
        weights = np.eye(self.secrets)[uppers.argmax(axis=1)]
        return np.fmin(uppers.max(axis=1), plain) * (1 + self.error), (weights + even) / 2


def times_expm1(values: Floats, power: float, logs: Floats) -> Floats:
    """Terms whose largest bounds V (exp(I) - 1), for a power mean V and an ordinary mean I."""
    even = np.broadcast_to(1 / values.shape[1], values.shape)
    values = converted(values, even, Scale(power, True), Scale(0.0, True), 1)
    # log(exp(I) - 1) is concave, and so under its tangent.
    touch = np.maximum(logs.mean(axis=1, keepdims=True), logs.max(axis=1, keepdims=True) / 2)
    terms: Floats = values * np.expm1(touch) * np.exp((touch - logs) / np.expm1(-touch))
    return terms


class Information(Relaxation):
    """A mean over the outputs of each posterior's Renyi divergence from the prior.

    With the rate r = 1 - 1/order, an output's probability times bent(divergence, r) is concave in
    the prior, and so under its tangent at the centre of the simplex. That makes the divergence at
    most an exponential mean of rate r, of values at the vertices.
    """

    def __init__(self, matrix: Floats, rate: float, outer: Scale, error: float) -> None:
        self.matrix, self.secrets, self.outer = matrix, len(matrix), outer
        # A higher order only raises a divergence.
        rate = max(rate, -1e6)
        self.tilt = rate / (1 - rate) if rate < 1 else math.inf
        self.inner = Scale(rate, in_logs=False) if rate > _STEEPEST else PLAIN
        self.cost = 3 * matrix.size + len(matrix) ** 3 / 2
        self.stretch = 0.5
        self.error = 16 * (error + DRIFT)
        self.resolution = 64 * self.error
        self.logs = logs_of(matrix.T)
        self.peaks = self.logs.max(axis=1)

    def _divergences(self, priors: Floats) -> tuple[Floats, Floats]:
        """For each output, its probability and its divergence."""
        totals = priors @ self.matrix
        lifts = np.asfortranarray(self.logs - np.log(totals)[..., None])
        inners = np.where(totals[..., None] > 0, priors[:, None] * np.exp(lifts), 0.0)
        return totals, np.where(totals > 0, log_power_mean(inners, lifts, self.tilt)[0], 0.0)

    def at(self, priors: Floats, parts: Any) -> tuple[Floats, Floats]:
        totals, values = self._divergences(priors)
        return self.outer.mean(totals, values), totals

    def bound(
        self, vertices: Floats, rows: Floats, parts: Any, target: float
    ) -> tuple[Floats, Floats]:
        totals = rows.transpose(0, 2, 1)
        # No divergence is above the log of the largest lift, and at order infinity that is exact.
        tops = lifts = self._raised(self.peaks[:, None] - np.log(totals))
        if self.tilt < 0 and self.inner == PLAIN:
            tops = self._raised(self._by_supports(vertices, totals))
        elif self.tilt < math.inf:
            tops = self._raised(unbent(self._tangents(vertices) / totals, self.inner.rate))
        is_finite = (tops < np.inf).all(axis=2, keepdims=True)
        highest = np.fmin(tops.max(axis=2), lifts.max(axis=2))[..., None]
        tops = np.where(is_finite, tops, highest)
        if self.outer.rate == -math.inf:
            return self._least(tops, totals)
        shares = totals / totals.sum(axis=2, keepdims=True)
        moved = converted(np.where(is_finite, tops, 1.0), shares, self.inner, self.outer, 1)
        moved = np.where(is_finite, moved, tops)
        means = self.outer.mean(rows, moved.transpose(0, 2, 1))
        means = self._raised(
            means + self.error * moved.max(axis=(1, 2), where=moved < np.inf, initial=0)[:, None]
        )
        if not totals.all():
            # A vertex's weight of 0 would hide what an output adds near it.
            is_hidden = totals.min(axis=(1, 2))[:, None] == 0
            means = np.where(is_hidden, self._capped(moved, totals), means)
        weights = np.eye(self.secrets)[means.argmax(axis=1)]
        return means.max(axis=1), (weights + 1 / self.secrets) / 2

    def _raised(self, values: Floats) -> Floats:
        return np.where(
            np.isnan(values), np.inf, np.maximum(values, 0) * (1 + 100 * self.error) + self.error
        )

    def _least(self, tops: Floats, totals: Floats) -> tuple[Floats, Floats]:
        """The least over the outputs is under any mean of those that are sure to be possible."""
        is_sure: Any = (tops < np.inf).all(axis=2) & totals.all(axis=2)
        rows = reweighted(tops, totals, self.inner, 1, self.error)
        rows = np.where(is_sure[..., None, None], rows, np.inf).reshape(len(tops), -1, self.secrets)
        cap = 4 * rows.max(axis=2).min(axis=1)[:, None, None]
        mixes, weights = best_mixes(-np.nan_to_num(bent(np.minimum(rows, cap), self.inner.rate)))
        means = log_power_mean(mixes[:, None], rows.transpose(0, 2, 1), self.inner.rate)[0]
        return self._raised(np.minimum(means.max(axis=1), cap[:, 0, 0] / 4)), weights

    def _capped(self, values: Floats, totals: Floats) -> Floats:
        """The means at the vertices, with the most that each output which may be impossible adds.

        That is the top of p h(log(peak / p)), for the outer mean's function h, over the p that the
        simplex allows.
        """
        rate, in_logs = self.outer.rate, self.outer.in_logs
        most = totals.max(axis=2) * (1 + self.error)
        lifts = np.maximum(self.peaks - np.log(most), 0.0)
        if in_logs:
            power = max(rate, 1.0)
            lifts = np.maximum(lifts, power)
            caps = np.exp(self.peaks - lifts) * lifts**power / power
        elif rate < 1:
            lifts = np.maximum(lifts, -math.log1p(-rate) / rate if rate else 1.0)
            caps = np.exp(self.peaks - lifts) * bent(lifts, rate)
        else:
            caps = np.exp(self.peaks) + np.where(rate == 1, 0 * most, np.inf)
        terms = totals * bent(self.outer.into(values, 1), rate)
        terms = np.where(totals.all(axis=2, keepdims=True), terms, caps[..., None])
        sums = terms.sum(axis=1) + 100 * self.error * np.abs(terms).sum(axis=1)
        return self._raised(self.outer.out(unbent(sums, rate), 1))

    def _by_supports(self, vertices: Floats, totals: Floats) -> Floats:
        """Near order 0, values whose ordinary mean bounds a divergence.

        It is log(1 / p) - log(s / p) / (1 - order), for the output's probability p and Sibson's
        sum s. Both ratios are means of those at the vertices, and a logarithm is concave.
        """
        sums = np.einsum("six,yx->syi", vertices, np.exp((1 + self.tilt) * self.logs))
        centres, logs = totals.mean(axis=2, keepdims=True), np.log(totals)
        tops = centres / totals - 1 - np.log(centres) + (np.log(sums) - logs) / self.tilt
        # Where the probability varies much, the extremes of the two serve better.
        flat = np.log(sums).min(axis=2) - (1 + self.tilt) * logs.max(axis=2)
        flat = (flat / self.tilt)[..., None]
        is_even = totals.min(axis=2, keepdims=True) > centres / 2
        errors = self.error * (1 + np.abs(np.log(centres)))
        return np.asarray(np.where(is_even, tops, flat) + errors)

    def _tangents(self, vertices: Floats) -> Floats:
        """For each output and vertex. Any reference gives a bound that is linear in the prior."""
        totals, values = self._divergences(vertices.mean(axis=1))
        log_means = np.log(totals) + self.inner.rate * values
        references = np.exp(log_means)[..., None]
        gaps, entries = self.logs - log_means[..., None], self.matrix.T
        curved = np.where(entries > 0, entries * bent(gaps, self.tilt), 0.0)
        sizes = np.where(entries > 0, np.abs(self.logs) + np.abs(log_means[..., None]) + 1, 0.0)
        # An error in a gap is multiplied by the slope of `bent`.
        errors = SLACK * sizes * (entries + abs(self.tilt) * np.abs(curved))
        errors += self.error * (np.abs(curved) + entries + references)
        tangents: Floats = np.einsum(
            "six,syx->syi", vertices, curved - entries + references + errors
        )
        return np.where(np.isnan(tangents), np.inf, tangents)
