"""Branch and bound over the prior and the level together, for two means that differ.

A cell is a simplex of priors times an interval of levels. In the scale of the mean's function, an
output's probability times its reach is under a linear function of the two, for any threshold. So
the reach is at most the mean of values at the cell's corners. See docs/flow-method.md.
"""

import math
from typing import Any

import numpy as np

from leakbound._numerics.rounding import TINY, Floats
from leakbound.flow._solvers.branch_and_bound import DRIFT, Relaxation
from leakbound.flow._solvers.envelopes import PLAIN, Scale, bent, converted, is_within, reweighted
from leakbound.flow._solvers.small_games import best_mixes

_ERROR = 64 * DRIFT
"""It is relative, and covers the vertices and a sum over a small channel."""
_ROOTS = 16


class LevelCells(Relaxation):
    """Part j is the interval j + 16 of a binary tree. `span` has the ends of a ratio's levels."""

    parts = _ROOTS

    def __init__(
        self, matrix: Floats, inner: Scale, outer: Scale, span: tuple[float, float] | None
    ) -> None:
        self.matrix, self.secrets = matrix, len(matrix)
        self.inner, self.outer, self.span = inner, outer, span
        self.common = PLAIN if span or inner.in_logs else inner
        self.has_thresholds = bool(span) or inner.rate > 0
        most = span[1] + 1 + np.ptp(np.log(matrix), axis=0).max() if span else 1
        self.is_milder = math.isinf(outer.rate) or is_within(outer, inner, np.array([0, most]), 1)
        self.order_of = np.argsort(-matrix.T, axis=1)
        self.thresholds = np.take_along_axis(matrix.T, self.order_of, axis=1)
        self.gaps = matrix.T[:, None] - self.thresholds[..., None]
        rows = (self.secrets + 1 if self.has_thresholds else 1) * (1 + math.isinf(outer.rate))
        self.cost, self.stretch, self.resolution = 6 * rows * matrix.size, 0.3, 1e-7

    def _levels(self, parts: Any, shares: Any) -> Floats:
        """At these shares of the way through each part."""
        widths = 2.0 ** (1 - np.frexp(parts + _ROOTS)[1])
        places = ((parts + _ROOTS)[:, None] + np.array(shares)) * widths[:, None] - 1
        if self.span:
            low, high = np.log(self.span)
            return np.asarray(np.exp(low + places * (high - low)))
        return np.asarray(np.maximum(np.exp(1 - 1 / places), 1e-300))

    def halves(self, vertices: Floats, parts: Any, excess: Floats) -> tuple[Any, Any]:
        low, high = self._levels(parts, [0, 1]).T
        bends = sum(
            abs(scale.rate - 1) / low if scale.in_logs else abs(scale.rate)
            for scale in (self.inner, self.outer)
            if math.isfinite(scale.rate)
        )
        errors = np.minimum(bends * (high - low) ** 2 / 4, high - low) / (low if self.span else 1)
        is_long = errors > np.minimum(excess / 3, 0.05)
        if self.has_thresholds:
            is_long |= self._sizes(high) - self._sizes(low) > np.ptp(vertices, axis=1).max(axis=1)
        return is_long & (parts < 2**40), 2 * parts + _ROOTS

    def _sizes(self, levels: Floats) -> Floats:
        """The prior probability of the set of secrets that a guess is about."""
        logs = self.inner.rate * (np.log(levels) if self.inner.in_logs else levels - 1)
        # A larger set is safe, and nothing then underflows.
        return np.maximum(-np.expm1(-levels) if self.span else np.exp(logs), 1e-200)

    def _reaches(self, priors: Floats, levels: Floats, totals: Floats, picks: Any) -> Floats:
        """By cell, choice of thresholds, output and corner."""
        inner = self.inner
        if not self.has_thresholds:
            lifts = np.log(self.matrix.min(axis=0)[:, None] / totals * (1 - _ERROR))
            lifts = np.where(totals > 0, lifts, -np.inf)
            falls = (-np.log(levels) if inner.in_logs else 1 - levels)[:, None]
            if inner.rate:
                depths = -inner.rate * falls
                falls = np.logaddexp(0, lifts + depths + np.log(-np.expm1(-depths))) / -inner.rate
            else:
                falls = falls * np.exp(lifts)
            falls = falls[:, None] * (1 - _ERROR)
            return np.exp(-falls) if inner.in_logs else 1 - falls
        outputs = np.arange(len(self.gaps))
        gaps, thresholds = self.gaps[outputs, picks], self.thresholds[outputs, picks][..., None]
        corners = priors.transpose(0, 2, 1)[:, None]
        gone = thresholds * self._sizes(levels)[:, None, None] + np.maximum(gaps, 0) @ corners
        gone = np.where(gone > 0, gone / totals[:, None] * (1 + _ERROR), 0.0)
        if not self.span:
            return gone ** (1 / inner.rate) if inner.in_logs else 1 + np.log(gone) / inner.rate
        kept = thresholds * np.exp(-levels)[:, None, None] * (1 - _ERROR) - TINY
        kept = (kept - np.maximum(-gaps, 0) @ corners * (1 + _ERROR)) / totals[:, None]
        return np.where(gone < 0.5, -np.log1p(-gone), -np.log(np.maximum(kept, 0)))

    def _picks(self, priors: Floats, levels: Floats) -> Any:
        """For each of some priors, the thresholds that are exact there."""
        sums = priors[..., self.order_of].cumsum(axis=-1)[..., :-1]
        return (sums < self._sizes(levels)[..., None, None]).sum(axis=-1)

    def _mean(self, scale: Scale, weights: Floats, values: Floats) -> Floats:
        """At least it. An error in the weights moves it by as much of its range, or of 1 / rate."""
        shift = _ERROR / abs(scale.rate) if scale.rate else 0.0
        if scale.in_logs:
            return scale.mean(weights, values) * (1 + 2000 * _ERROR + shift)
        sizes = np.where(values < np.inf, _ERROR * np.abs(values), shift).max(axis=-1)
        means: Floats = scale.mean(weights, values) + sizes
        return means

    def _change(self, after: Floats, before: Floats) -> Floats:
        change = np.log(after / before) if self.span else after - before
        return np.where(np.isnan(change), np.inf, change + 16 * _ERROR)

    def at(self, priors: Floats, parts: Any) -> tuple[Floats, Floats]:
        totals, levels = priors @ self.matrix, self._levels(parts, [0.5])
        picks = self._picks(priors[:, None], levels) if self.has_thresholds else None
        reaches = self._reaches(priors[:, None], levels, totals[..., None], picks)[:, 0, :, 0]
        estimates = self._change(self.outer.mean(totals, reaches), levels[:, 0])
        return np.where(estimates < np.inf, estimates, np.nan), totals

    def bound(
        self, vertices: Floats, rows: Floats, parts: Any, target: float
    ) -> tuple[Floats, Floats]:
        count, inner, common = self.secrets, self.inner, self.common
        levels = self._levels(parts, [0, 1]).repeat(count, axis=1)
        totals = np.tile(rows.transpose(0, 2, 1), 2)
        after = self._after(self._at_corners(vertices, parts, levels, totals), totals[:, None])
        even = np.broadcast_to(1 / (2 * count), levels.shape)
        before = converted(levels, even, inner, common, -1)
        gaps = np.clip(max(target, 0.0) - self._change(after, before[:, None]), -10, 10)
        mixes, weights = best_mixes(bent(gaps, -1.0 if self.span else -common.rate))
        mixed = self._mean(
            common, mixes[:, None], np.where(mixes[..., None] > 0, after, 0).transpose(0, 2, 1)
        )
        # Every reach rises with the level.
        plain = self._change(after[..., count:].max(axis=2).min(axis=1), levels[:, 0])
        uppers = np.minimum(
            self._change(mixed, np.maximum(before, 0) if self.span else before).max(axis=1), plain
        )
        return uppers, weights[:, :count] + weights[:, count:]

    def _at_corners(self, vertices: Floats, parts: Any, levels: Floats, totals: Floats) -> Floats:
        corners = np.tile(vertices, (1, 2, 1))
        if not self.has_thresholds:
            return np.asfortranarray(self._reaches(corners, levels, totals, None))
        centres = vertices.mean(axis=1, keepdims=True)
        points = np.concatenate([centres, 0.7 * vertices + 0.3 * centres], axis=1)
        picks = self._picks(
            points, self._levels(parts, [0.5, *np.resize([0.1, 0.9], self.secrets)])
        )
        found = self._reaches(corners, levels, totals, picks)
        # The least threshold keeps every value in range, even where the output is impossible.
        safe = self._reaches(corners, levels, totals, np.full_like(picks[:, :1], self.secrets - 1))
        is_wild = ~(found.max(axis=3) < (np.inf if self.span else 1.5))
        is_wild |= totals.min(axis=2)[:, None] == 0
        safe = np.where(totals[:, None] > 0, safe, np.inf if self.span else 1.0)
        return np.asfortranarray(np.where(is_wild[..., None], safe, found))

    def _after(self, values: Floats, totals: Floats) -> Floats:
        """Rows of values at the corners, whose common means each bound the posterior value."""
        inner, outer = self.inner, self.outer
        totals = np.asfortranarray(np.broadcast_to(totals, values.shape))
        found = []
        if math.isinf(outer.rate):
            rows = reweighted(values, totals, inner, 1, _ERROR)
            is_sure = ((totals.min(axis=3) > 0) & (values.max(axis=3) < np.inf))[..., None, None]
            rows = np.where(is_sure, rows, values.max(axis=3)[..., None, None])
            found.append((inner, rows.reshape(len(rows), -1, values.shape[3])))
        else:
            moved = converted(values, totals / totals.sum(axis=3, keepdims=True), inner, outer, 1)
            found.append((outer, self._mean(outer, totals.swapaxes(2, 3), moved.swapaxes(2, 3))))
        if self.is_milder:
            found.append((inner, self._mean(inner, totals.swapaxes(2, 3), values.swapaxes(2, 3))))
        return np.hstack(
            [
                converted(
                    rows, np.broadcast_to(1 / rows.shape[2], rows.shape), scale, self.common, 1
                )
                for scale, rows in found
            ]
        )
