"""Capacities of attackers who make the guess of best mean payoff, by branch and bound.

If a belief is a mixture of others, no guess does better for it than the inner mean of their values.
So on a simplex of priors the vertices bound the posterior value, and any mix of guesses bounds the
prior value from the other side. See "Branch and bound" in docs/flow-method.md.
"""

import math
from abc import abstractmethod
from typing import Any

import numpy as np

from leakbound._numerics.power_mean import logs_of
from leakbound._numerics.rounding import SLACK, TINY, Floats
from leakbound.flow._measures.base import BeliefMeasure, Capacity, LeakageForm, rounding_of
from leakbound.flow._measures.closed_forms import bayes_capacity, least_probability, used_columns
from leakbound.flow._measures.means import ARITHMETIC, Average, scale_of
from leakbound.flow._solvers.branch_and_bound import DRIFT, MOST_SECRETS, Relaxation
from leakbound.flow._solvers.envelopes import PLAIN, Scale, bent, converted, nonnegative, reweighted
from leakbound.flow._solvers.small_games import best_mixes

_MOST_SUPPORT_ENTRIES = 2**21


class Attacker(BeliefMeasure):
    """Its value is the best inner mean of a guess's payoffs, which do not depend on the prior."""

    def _inner_mean(self) -> Average:
        return ARITHMETIC

    @abstractmethod
    def _payoffs(self, beliefs: Floats) -> Floats:
        """For each belief, what its best guess earns at each secret."""

    @abstractmethod
    def _range(self, secrets: int) -> tuple[float, float]:
        """The least and greatest that a value can be."""

    def _menu(self) -> Floats | None:
        """The payoffs of every guess, if they are listed."""
        return None

    def _narrowed(
        self, matrix: Floats, form: LeakageForm, tolerance: float, upper: float, *starts: Floats
    ) -> Capacity:
        """The capacity, under an upper bound that is known."""
        inner = scale_of(self._inner_mean())
        outer = (
            Scale(self._sign * math.inf, False) if form.worst_case else scale_of(self._outer_mean())
        )
        if inner is None or outer is None:
            return self._searched(matrix, form, upper, *starts)
        matrix = used_columns(matrix)
        with np.errstate(all="ignore"):
            comparison = _Comparison(self, matrix, inner, outer, form.additive)
            if not comparison.is_accurate:
                return self._searched(matrix, form, upper, *starts)
            upper = min(upper, comparison.by_shared_part(), comparison.by_ordinary_mean())
            if math.isinf(inner.rate):
                most, priors = comparison.by_supports()
                return self._searched(matrix, form, min(upper, most), *priors, *starts)
        return self._searched(matrix, form, upper, *starts, bounds=comparison, tolerance=tolerance)


def worst_case_in_powers(
    measure: Attacker, matrix: Floats, order: float, additive: bool
) -> Relaxation:
    """For the worst output, where the priors and the channel's entries are raised to this order."""
    inner, outer = scale_of(measure._inner_mean()) or PLAIN, Scale(math.inf, in_logs=False)
    comparison = _Comparison(measure, used_columns(matrix) ** order, inner, outer, additive)
    comparison.order = order
    return comparison


class _Comparison(Relaxation):
    """A row has each output's probability, and then a bound on the value of its posterior."""

    def __init__(
        self, measure: Attacker, matrix: Floats, inner: Scale, outer: Scale, additive: bool
    ) -> None:
        self.measure, self.matrix, self.inner, self.outer = measure, matrix, inner, outer
        self.additive, self.side, self.secrets = additive, measure._sign, len(matrix)
        self.least, self.most = measure._range(len(matrix))
        self.is_worst_case = self.side * outer.rate == math.inf
        self.parts = matrix.shape[1] if self.is_worst_case else 1
        # A ratio of two power means, or a difference of exponential ones, is greatest at a vertex.
        self.common = inner if inner.in_logs != additive else PLAIN
        menu = measure._menu()
        self.menu = menu if menu is not None and len(menu) <= 2 * len(matrix) + 2 else None
        guesses = 1 if menu is None else len(menu)
        outputs = matrix.shape[1] / self.parts
        self.cost = len(matrix) * (
            outputs * (4 + guesses / 2) + len(matrix) * (len(matrix) + guesses / 2) / 2
        )
        self.root = 0.8
        if inner.in_logs and inner.rate < 1 and menu is None:
            self.root = min(0.5 / (1 - inner.rate), self.root)
        self.stretch = 0.5 if math.isinf(outer.rate) else 0.2
        self.excess = self.side * _rate_above(inner, outer)
        # Chords serve a steep outer mean badly, and a ratio of 0 to 0 at a vertex not at all.
        is_singular = self.least == 0 and self.side < 0 and not additive and self.excess != 0
        is_singular &= (inner.in_logs or outer.in_logs) and max(
            abs(inner.rate), abs(outer.rate)
        ) <= 8
        self.is_far = math.isfinite(self.excess) and (self.excess >= 3 or is_singular)
        if self.is_far:
            self.cost, self.stretch = 1.5 * self.cost, 0.5
        self._allow_for_round_off()

    def _allow_for_round_off(self) -> None:
        """From how far a relative error in its weights can move each mean."""
        self.error = rounding_of(self.matrix) + DRIFT
        size = max(abs(self.least), abs(self.most))
        spread = math.log(self.most) - math.log(self.least) if self.least > 0 else 1500
        self.relative, self.absolute, self.is_accurate = 32 * self.error, TINY * (1 + size), True
        is_faint = least_probability(self.matrix) < 1e-150
        for scale in (self.inner, self.outer):
            if scale.in_logs and math.isfinite(scale.rate):
                self.relative += 4 * self.error * min(1 / (abs(scale.rate) + 1e-9), spread + 8)
            elif math.isfinite(scale.rate) and (scale != PLAIN or self.least < 0):
                self.absolute += 16 * self.error * size
            if is_faint and math.isfinite(scale.rate):
                # Weights may underflow, which only a steep mean could notice.
                self.absolute += 1e-30 * size
                steepness = abs(scale.rate) * (spread if scale.in_logs else 2 * size)
                is_mild = steepness <= 200 or (scale.in_logs and scale.rate > 0)
                self.is_accurate &= is_mild and not (scale.in_logs and abs(scale.rate) > 8)
        self.resolution = 8 * (self.relative * (size if self.additive else 1))
        self.resolution += 8 * self.absolute / (1 if self.additive else size or 1)

    def _widened(self, values: Floats, side: int) -> Floats:
        """Of the measure's own values."""
        moved = values + side * (self.relative * np.abs(values) + self.absolute)
        return np.maximum(moved, 0.0) if self.least >= 0 else moved

    def _mean(self, scale: Scale, weights: Floats, values: Floats, side: int) -> Floats:
        """A bound on it, which is 0 if all the values are, as that of a ratio needs."""
        means = scale.mean(weights, values)
        if scale.in_logs:
            means = np.maximum(means + side * (self.relative * means + self.absolute), 0.0)
        else:
            sizes = np.abs(values)
            sizes = scale.mean(weights, sizes) if scale == PLAIN else sizes.max(axis=-1)
            means = means + side * (self.relative * sizes + self.absolute)
        if self.least > 0:
            return np.asarray(means)
        return np.where(((weights > 0) & (values != 0)).any(axis=-1), means, 0.0)

    def _leakages(self, after: Floats, before: Floats) -> Floats:
        """The most that it can be at any mixture of the values along the last axis."""
        if self.additive:
            most: Floats = (self.side * (after - before)).max(axis=-1)
            return np.where(np.isnan(most), np.inf, most + SLACK * np.abs(most))
        top, bottom = (after, before)[:: self.side]
        top, bottom = np.broadcast_arrays(top, bottom)
        ratios = np.max(top / bottom, axis=-1, where=bottom > 0, initial=0.0) * (1 + SLACK)
        holds = ((bottom > 0) | (top <= ratios[..., None] * bottom * (1 + SLACK))).all(axis=-1)
        logs = logs_of(ratios + TINY)
        return np.where(holds & ~np.isnan(logs), logs + SLACK * np.abs(logs), np.inf)

    def at(self, priors: Floats, parts: Any) -> tuple[Floats, Floats]:
        columns = self.matrix.T[parts, None] if self.is_worst_case else self.matrix.T
        joint = np.asfortranarray(priors[:, None] * 2.0**900 * columns)
        totals = joint.sum(axis=2)
        inners = np.where(totals[..., None] > 0, joint / totals[..., None], priors[:, None])
        inners = np.maximum(inners, (joint > 0) * math.ulp(0.0))
        beliefs = np.concatenate([inners, priors[:, None]], axis=1)
        flat = beliefs.reshape(-1, self.secrets, order="F")
        values = self.measure._values(flat, priors[0]).reshape(len(priors), -1, order="F")
        bounds = self._widened(values[:, :-1], self.side)
        if self.least == 0 and self.side > 0:
            earns = self.measure._values(np.eye(self.secrets), priors[0]) > 0
            bounds = np.where((inners * earns).any(axis=2), bounds, 0.0)
        if self.is_worst_case:
            after = np.where(totals[:, 0] > 0, values[:, 0], np.nan)
        else:
            after = self.outer.mean(_shares(totals), values[:, :-1])
        after, before = self._widened(after, -self.side), self._widened(values[:, -1], self.side)
        if self.additive:
            return self.side * (after - before), np.hstack([totals, bounds])
        estimates = np.where(values[:, -1] > 0, self.side * np.log(after / before), np.nan)
        return estimates, np.hstack([totals, bounds])

    def bound(
        self, vertices: Floats, rows: Floats, parts: Any, target: float
    ) -> tuple[Floats, Floats]:
        totals, values = np.split(rows.transpose(0, 2, 1), 2, axis=1)
        after, before = np.asfortranarray(self._after(totals, values)), self._before(vertices)
        scores = self._scores(after[:, :, None], before[:, None], target)
        mixes, weights = best_mixes(scores.reshape(len(scores), -1, self.secrets, order="F"))
        mixes = mixes.reshape(scores.shape[:3], order="F")
        mixed = [
            self._mean(self.common, mixes.sum(axis=axis)[:, None], rows.transpose(0, 2, 1), side)
            for axis, rows, side in ((2, after, self.side), (1, before, -self.side))
        ]
        extremes = self.side * np.max(
            self.side * values, where=totals > 0, axis=(1, 2), initial=-np.inf
        )
        plain = self._leakages(extremes[:, None, None], before).min(axis=1)
        uppers = np.minimum(self._leakages(*mixed), plain)
        weights[uppers == np.inf] = 1 / self.secrets
        return np.where(totals.any(axis=(1, 2)), uppers, -np.inf), weights

    def _after(self, totals: Floats, values: Floats) -> Floats:
        """Rows of values at the vertices, whose common means each bound the posterior value."""
        inner, outer, side = self.inner, self.outer, self.side
        if math.isinf(outer.rate):
            rows = reweighted(values, totals, inner, side, self.error)
            if not self.is_worst_case:
                # The least of the outputs passes over one that may be impossible.
                extreme = side * np.max(
                    side * values, where=totals > 0, axis=(1, 2), initial=-np.inf
                )
                is_sure = totals.min(axis=2)[:, :, None, None] > 0
                rows = np.where(is_sure, rows, extreme[:, None, None, None])
            rows = np.asfortranarray(rows).reshape(len(rows), -1, self.secrets, order="F")
            return converted(rows, self._even(rows), inner, self.common, side)
        moved = converted(values, _shares(totals), inner, outer, side)
        means = self._mean(
            outer, _shares(totals.transpose(0, 2, 1)), moved.transpose(0, 2, 1), side
        )[:, None]
        rows = converted(means, self._even(means), outer, self.common, side)
        if not self.is_far:
            return rows
        return np.concatenate([rows, self._by_outputs(totals, values)], axis=1)

    def _by_outputs(self, totals: Floats, values: Floats) -> Floats:
        """Rows that bound each output first, and then take their least favourable probabilities.

        They hold by Minkowski's inequality if the outer mean is the keener, and else by Holder's.
        """
        inner, side = self.inner, self.side
        rows = reweighted(values, totals, inner, side, self.error)
        rows = nonnegative(rows, side) if self.outer.in_logs else rows
        rows = np.asfortranarray(rows.transpose(0, 2, 3, 1))
        shares, outer, sizes = _shares(totals.transpose(0, 2, 1)), self.outer, np.ones((1, 1, 1))
        if self.excess < 0:
            centres = inner.mean(_shares(totals), values)[:, None]
            centres = np.where(centres > 0, np.clip(centres, 1e-12 * self.most, None), self.most)
            sizes = (
                side
                * np.max(side * self._mean(outer, shares, centres, side), axis=1)[:, None, None]
            )
            tilts = (centres / centres.max(axis=2, keepdims=True)) ** (
                outer.rate + (outer == PLAIN)
            )
            shares, outer, rows = _shares(shares * tilts), inner, rows / centres[:, None]
        means = self._mean(outer, shares[:, None, None], rows[:, :, :, None], side)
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
        values = self._mean(self.inner, vertices[:, None], payoffs[:, :, None], -self.side)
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

    def by_shared_part(self) -> float:
        """A bound from the share of the channel that is the same for all secrets.

        That share leaves the prior value, and the rest gives at most the best that there is.
        """
        if math.isinf(self.inner.rate) or (self.least <= 0 and not self.additive):
            return math.inf
        lows, side = self.matrix.min(axis=0), self.side
        shares = [(float((lows / self.matrix.max(axis=0)).min()), self.inner)]
        keener = self.outer if self.excess > 0 else self.inner
        if self.excess < math.inf and not (keener.in_logs and self.least < 0):
            shares.append((float(lows.sum()), keener))
        spacing = np.linspace if self.additive else np.geomspace
        grid = spacing(self.least, self.most, 4001)[::side]
        pairs = np.column_stack([grid[1:], np.full(len(grid) - 1, grid[-1])])
        bounds = []
        for share, scale in shares:
            share *= 1 - self.error
            after = self._mean(scale, np.array([share, 1 - share]), pairs, side)
            bounds.append(float(self._leakages(after, grid[:-1])))
        return min(bounds)

    def by_ordinary_mean(self) -> float:
        """An exponential mean of gains is the ordinary one to within its chord's slope."""
        inner, outer = self.inner, self.outer
        if self.additive or self.side < 0 or self.least < 0 or inner.in_logs or not self.most:
            return math.inf
        if outer.in_logs and outer.rate > 1:
            return math.inf
        rates = np.array([inner.rate, 0.0 if outer.in_logs else max(outer.rate, 0.0)])
        factors = np.abs(np.log(bent(np.ones(2), rates * self.most))).sum()
        bound = (bayes_capacity(self.matrix).upper + factors) * (1 + self.error) + self.error
        return float(bound) if np.isfinite(bound) else math.inf

    def by_supports(self) -> tuple[float, list[Floats]]:
        """Under an infinite inner mean, values depend on supports alone, and so can be listed."""
        count, matrix = self.secrets, self.matrix
        if count > MOST_SECRETS or 2**count * matrix.size > _MOST_SUPPORT_ENTRIES:
            return math.inf, []
        sets = (np.arange(1, 2**count)[:, None] >> np.arange(count) & 1).astype(float)
        met = _shares(sets[:, None] * (matrix.T > 0))
        possible: Any = met.any(axis=2)
        beliefs = np.where(possible[..., None], met, 1 / count).reshape(-1, count)
        values = self.measure._values(beliefs, sets[-1]).reshape(possible.shape)
        before = self.measure._values(_shares(sets), sets[-1])
        # The outer mean is monotone in a linear function of the prior, so a corner is best.
        weights = possible[:, None] * (1.0 if math.isinf(self.outer.rate) else matrix)
        after = self._mean(self.outer, _shares(weights), values[:, None], self.side)
        if self.outer.in_logs and self.outer.rate <= 0:
            # However rare its output, a value of 0 makes such a mean 0.
            after = after * ~(possible & (values == 0)).any(axis=1, keepdims=True)
        before = self._widened(before, -self.side)[:, None, None]
        uppers = np.where(sets > 0, self._leakages(after[..., None], before), -np.inf)
        best = np.argsort(-uppers, axis=None)[:20]
        priors = [np.maximum(np.eye(count)[at % count], 1e-300 * sets[at // count]) for at in best]
        return float(uppers.max()), priors


def _rate_above(inner: Scale, outer: Scale) -> float:
    """By how much the outer mean's power or rate is the higher. NaN unless they are of one kind."""
    if math.isinf(outer.rate):
        return outer.rate
    if inner.in_logs == outer.in_logs:
        return outer.rate - inner.rate
    if PLAIN in (inner, outer):
        return outer.rate - 1 if inner == PLAIN else 1 - inner.rate
    return math.nan


def _shares(weights: Floats) -> Floats:
    """Divided by their sum along the last axis. However tiny, what is positive stays so."""
    totals = weights.sum(axis=-1, keepdims=True)
    return np.where(weights > 0, np.maximum(weights / totals, math.ulp(0.0)), 0.0)
