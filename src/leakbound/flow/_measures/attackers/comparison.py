"""The posterior value against the prior one, on a simplex of priors.

If a belief is a mixture of others, no guess does better for it than the inner mean of their values.
So on a simplex of priors the vertices bound the posterior value, and any mix of guesses bounds the
prior value from the other side. See "Branch and bound" in docs/flow-method.md.
"""

import math
from typing import Any

import numpy as np

from leakbound._numerics.rounding import Floats
from leakbound.flow._measures.attackers.attacker import Attacker
from leakbound.flow._measures.attackers.values import Values, rate_above, shares_of
from leakbound.flow._solvers.branch_and_bound import Relaxation
from leakbound.flow._solvers.envelopes import PLAIN, Scale, bent, converted, nonnegative, reweighted
from leakbound.flow._solvers.small_games import best_mixes


class Comparison(Values, Relaxation):
    """A row has each output's probability, and then a bound on the value of its posterior."""

    def __init__(
        self, measure: Attacker, matrix: Floats, inner: Scale, outer: Scale, additive: bool
    ) -> None:
        super().__init__(measure, matrix, inner, outer, additive)
        self.parts = matrix.shape[1] if self.is_worst_case else 1
        self.outputs = np.arange(self.parts) if self.is_worst_case else None
        # A ratio of two power means, or a difference of exponential ones, is greatest at a vertex.
        self.common = inner if inner.in_logs != additive else PLAIN
        menu = measure._menu(len(matrix))
        self.menu = menu if menu is not None and len(menu) <= 2 * len(matrix) + 2 else None
        if menu is not None and measure._is_interior:
            self.menu = menu * menu.all(axis=1, keepdims=True)
        guesses = 1 if menu is None else len(menu)
        outputs = matrix.shape[1] / self.parts
        self.cost = len(matrix) * (
            outputs * (4 + guesses / 2) + len(matrix) * (len(matrix) + guesses / 2) / 2
        )
        self.root = 0.8
        if inner.in_logs and inner.rate < 1 and menu is None:
            self.root = min(0.5 / (1 - inner.rate), self.root)
        self.stretch = 0.5 if math.isinf(outer.rate) else 0.2
        # Chords serve a steep outer mean badly, and a ratio of 0 to 0 at a vertex not at all.
        is_singular = self.least == 0 and self.side < 0 and not additive and self.excess != 0
        is_singular &= (inner.in_logs or outer.in_logs) and max(
            abs(inner.rate), abs(outer.rate)
        ) <= 8
        self.is_far = not math.isinf(self.excess) and (self.excess >= 3 or is_singular)
        if self.is_far:
            self.cost, self.stretch = 1.5 * self.cost, 0.5

    def at(self, priors: Floats, parts: Any) -> tuple[Floats, Floats]:
        columns = self.matrix.T[self.outputs[parts], None] if self.is_worst_case else self.matrix.T
        possible = (columns > 0) & ((priors > 0) | self.measure._is_interior)[:, None]
        joint = np.asfortranarray(priors[:, None] * 2.0**900 * columns)
        totals = joint.sum(axis=2)
        inners = np.where(totals[..., None] > 0, joint / totals[..., None], priors[:, None])
        inners = np.maximum(inners, possible * math.ulp(0.0))
        held = np.maximum(priors, self.measure._is_interior * math.ulp(0.0))
        values = self._values_at(np.concatenate([inners, held[:, None]], axis=1), parts)
        bounds = self.widened(values[:, :-1], self.side)
        if self.least == 0 and self.side > 0:
            earns = self.measure._values(np.eye(self.secrets), priors[0]) > 0
            bounds = np.where((inners * earns).any(axis=2), bounds, 0.0)
        if self.is_worst_case:
            after = np.where(totals[:, 0] > 0, values[:, 0], np.nan)
        else:
            after = self.outer.mean(shares_of(totals), values[:, :-1])
        after, before = self.widened(after, -self.side), self.widened(values[:, -1], self.side)
        if self.additive:
            return self.side * (after - before), np.hstack([totals, bounds])
        estimates = np.where(values[:, -1] > 0, self.side * np.log(after / before), np.nan)
        return estimates, np.hstack([totals, bounds])

    def _values_at(self, beliefs: Floats, parts: Any) -> Floats:
        """Of the posteriors and then the prior."""
        flat = beliefs.reshape(-1, self.secrets, order="F")
        return self.measure._values(flat, beliefs[0, -1]).reshape(len(beliefs), -1, order="F")

    def bound(
        self, vertices: Floats, rows: Floats, parts: Any, target: float
    ) -> tuple[Floats, Floats]:
        totals, values = np.split(rows.transpose(0, 2, 1), 2, axis=1)
        after, before = np.asfortranarray(self._after(totals, values)), self._before(vertices)
        scores = self._scores(after[:, :, None], before[:, None], target)
        mixes, weights = best_mixes(scores.reshape(len(scores), -1, self.secrets, order="F"))
        mixes = mixes.reshape(scores.shape[:3], order="F")
        mixed = [
            self.mean(self.common, mixes.sum(axis=axis)[:, None], rows.transpose(0, 2, 1), side)
            for axis, rows, side in ((2, after, self.side), (1, before, -self.side))
        ]
        extremes = self.side * np.max(
            self.side * values, where=totals > 0, axis=(1, 2), initial=-np.inf
        )
        plain = self.leakages(extremes[:, None, None], before).min(axis=1)
        uppers = np.minimum(self._between(*mixed), plain)
        weights[uppers == np.inf] = 1 / self.secrets
        return np.where(totals.any(axis=(1, 2)), uppers, -np.inf), weights

    def _between(self, after: Floats, before: Floats) -> Floats:
        """The most leakage from the common mean of one row to that of the other."""
        return self.leakages(after, before)

    def _after(self, totals: Floats, values: Floats) -> Floats:
        """Rows of values at the vertices, whose common means each bound the posterior value."""
        inner, outer, side = self.inner, self.outer, self.side
        if math.isinf(outer.rate):
            rows = reweighted(values, totals, inner, side, self.error)
            if not (self.is_worst_case or self.measure._is_interior):
                # The least of the outputs passes over one that may be impossible.
                extreme = side * np.max(
                    side * values, where=totals > 0, axis=(1, 2), initial=-np.inf
                )
                is_sure = totals.min(axis=2)[:, :, None, None] > 0
                rows = np.where(is_sure, rows, extreme[:, None, None, None])
            rows = np.asfortranarray(rows).reshape(len(rows), -1, self.secrets, order="F")
            return converted(rows, self._even(rows), inner, self.common, side)
        moved = converted(values, shares_of(totals), inner, outer, side)
        means = self.mean(
            outer, shares_of(totals.transpose(0, 2, 1)), moved.transpose(0, 2, 1), side
        )[:, None]
        rows = converted(means, self._even(means), outer, self.common, side)
        if self.is_milder and outer != inner:
            # The inner mean bounds it with no conversion, which serves better on a large simplex.
            means = self.mean(
                inner, shares_of(totals.transpose(0, 2, 1)), values.transpose(0, 2, 1), side
            )[:, None]
            rows = np.hstack([rows, converted(means, self._even(means), inner, self.common, side)])
        if not self.is_far:
            return rows
        return np.concatenate([rows, self._by_outputs(totals, values)], axis=1)

    def _by_outputs(self, totals: Floats, values: Floats) -> Floats:
        """Rows that bound each output first, and then take their least favourable probabilities.

        They hold by Minkowski's inequality if the outer mean is the keener, and else by Holder's.
        """
        inner, outer, side = self.inner, self.outer, self.side
        rows = reweighted(values, totals, inner, side, self.error)
        rows = nonnegative(rows, side) if math.isnan(self.excess) or outer.in_logs else rows
        sizes: Floats = np.ones((1, 1, 1))
        if math.isnan(self.excess) and outer.in_logs:
            rows, inner = (
                nonnegative(converted(rows, self._even(rows), inner, PLAIN, side), side),
                PLAIN,
            )
        elif math.isnan(self.excess):
            # These are losses, whose exponential mean is at least the ordinary one times a slope.
            slopes = bent(sizes, min(outer.rate, 0) * rows.max(axis=(1, 2, 3))[:, None, None])
            sizes, outer = slopes * (1 - self.error), PLAIN
        rows = np.asfortranarray(rows.transpose(0, 2, 3, 1))
        shares = shares_of(totals.transpose(0, 2, 1))
        if side * rate_above(inner, outer) < 0:
            centres = inner.mean(shares_of(totals), values)[:, None]
            centres = np.where(centres > 0, np.clip(centres, 1e-12 * self.most, None), self.most)
            sizes = (
                sizes
                * side
                * np.max(side * self.mean(outer, shares, centres, side), axis=1)[:, None, None]
            )
            tilts = (centres / centres.max(axis=2, keepdims=True)) ** (
                outer.rate + (outer == PLAIN)
            )
            shares, outer, rows = shares_of(shares * tilts), inner, rows / centres[:, None]
        means = self.mean(outer, shares[:, None, None], rows[:, :, :, None], side)
        rows = sizes * side * np.max(side * means, axis=3)
        return converted(rows, self._even(rows), inner, self.common, side)

    def _before(self, vertices: Floats) -> Floats:
        """Rows of values at the vertices, whose common means the prior value is as good as."""
        if self.menu is None:
            centres = vertices.mean(axis=1, keepdims=True)
            points = np.concatenate([centres, 0.7 * vertices + 0.3 * centres], axis=1)
            flat = np.asfortranarray(points).reshape(-1, self.secrets, order="F")
            payoffs = np.asfortranarray(self.measure._payoffs(flat)).reshape(
                points.shape, order="F"
            )
        else:
            payoffs = self.menu[None]
        values = self.mean(self.inner, vertices[:, None], payoffs[:, :, None], -self.side)
        values = np.asfortranarray(values)
        return converted(values, self._even(values), self.inner, self.common, -self.side)

    def _even(self, values: Floats) -> Floats:
        return np.broadcast_to(1 / self.secrets, values.shape)

    def _scores(self, after: Floats, before: Floats, target: float) -> Floats:
        """A mix of pairs of rows proves the target if it scores 0 or more at every vertex."""
        side, target = self.side, min(max(target, 0.0), 1e300 if self.additive else 600)
        if self.additive:
            gaps = side * (before - after) + target
        elif self.common.in_logs:
            gaps = side * np.log(before / after) + target
        else:
            before = before * math.exp(side * target)
            sizes = np.maximum(np.abs(before), np.abs(after)).max(axis=(1, 2), keepdims=True)
            gaps = side * (before - after) / sizes
        scores = bent(gaps, side * self.common.rate)
        size = 10 * (self.most - self.least if self.additive else 1)
        scores = np.clip(scores, -size, size)
        # Two values of 0 constrain nothing, but then no mix can make up for a row that fails there.
        is_blank = np.isnan(scores)
        if not self.additive and self.least == 0:
            is_blank |= (after == 0) & (before == 0)
            fails: Any = (is_blank.any(axis=(1, 2), keepdims=True) & (scores < 0)).any(axis=3)
            scores = np.where(fails[..., None], -size, scores)
        return np.where(
            is_blank, np.abs(np.nan_to_num(scores)).max(axis=(1, 2, 3), keepdims=True), scores
        )
