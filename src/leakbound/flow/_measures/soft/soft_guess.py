"""The attacker who earns the probability that its guess gave the true secret."""

import math
from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from leakbound._numerics.bounds import INFINITE, ZERO, Bounds
from leakbound._numerics.rounding import SLACK, Floats, down, up
from leakbound.flow._measures.alpha_beta import maximal_alpha_beta
from leakbound.flow._measures.attackers.attacker import Attacker
from leakbound.flow._measures.attackers.narrowing import narrowed, worst_case_in_powers
from leakbound.flow._measures.base import (
    AVERAGE,
    Capacity,
    LeakageForm,
    rounding_of,
)
from leakbound.flow._measures.closed_forms import (
    bayes_capacity,
    least_probability,
    log_error,
    used_columns,
    worst_case_bayes_capacity,
)
from leakbound.flow._measures.means import (
    Average,
    Mean,
    PowerMean,
    scale_of,
)
from leakbound.flow._measures.renyi_capacity import arimoto_capacity, renyi_capacity
from leakbound.flow._measures.soft.base import TiltedMeasure, WithMeans, power_in, rate_in
from leakbound.flow._measures.soft.best_guess import (
    best_for_power,
    best_guess,
    exponential_guess,
    order_of,
)
from leakbound.flow._solvers.branch_and_bound import MOST_SECRETS, Relaxation
from leakbound.flow._solvers.relaxations import AdditiveArimoto
from leakbound.flow._solvers.tilted import Tilted
from leakbound.flow._solvers.worst_output import LEAST_ORDER, MOST_ORDER, entropy_fall


class SoftAttacker(TiltedMeasure, Attacker):
    """It earns the probability that its guess gave the true secret."""

    @abstractmethod
    def _renyi_orders(self) -> tuple[float, float]:
        """Alpha, if its value is exp(-H) for that order, and beta, if it has one. Else NaN."""

    def _payoffs(self, beliefs: Floats) -> Floats:
        return self._best(beliefs, beliefs[0])[1]

    def _menu(self, secrets: int) -> Floats | None:
        # Under a mean that is convex in the guess, the best one names a single secret.
        inner = scale_of(self._inner_mean())
        is_convex = inner and inner.rate >= (1 if inner.in_logs else 0)
        return np.eye(secrets) if is_convex and secrets <= MOST_SECRETS else None

    def _range(self, secrets: int) -> tuple[float, float]:
        # A uniform guess earns 1/n, and none earns more than 1.
        return down(1 / secrets), 1.0

    def _capacity(self, matrix: Floats, form: LeakageForm, tolerance: float) -> Capacity:
        alpha, beta = self._renyi_orders()
        beta = math.inf if form.worst_case else beta
        if alpha == beta == math.inf and not form.additive:
            return worst_case_bayes_capacity(matrix)
        upper, starts = up(math.log(len(matrix)) + SLACK), [worst_case_bayes_capacity(matrix).prior]
        if alpha >= 0 and beta < math.inf:
            average = arimoto_capacity(matrix, alpha, tolerance)
            if beta == 1 and not form.additive:
                return average
            starts.append(average.prior)
            upper = average.upper if beta <= 1 else upper
        if alpha > 0 and not beta <= 1:
            worst, prior = _worst_fall(matrix, alpha)
            upper, starts = min(upper, worst), [prior, *starts]
            if beta == math.inf and not form.additive and len(matrix) > 3:
                lower = max(self._least_leakage(matrix, prior, form), 0.0)
                if upper - lower < 1e-3 * upper:
                    return Capacity(lower, upper, prior)
        if alpha > 1 and beta > 1:
            if beta < math.inf:
                # No output's value is above the worst one's.
                upper = min(upper, up(average.upper / beta + upper * (1 - 1 / beta + SLACK)))
            upper = min(upper, maximal_alpha_beta(matrix, alpha, beta, tolerance).upper)
        # The posterior value is at most 1, and at most exp(upper) times the prior one.
        upper = up(-math.expm1(-upper)) if form.additive else upper
        if beta == 1 and 0.001 <= alpha <= 1.5:
            bounds: Relaxation = AdditiveArimoto(used_columns(matrix), alpha, log_error(matrix))
        elif beta == math.inf and 0.001 <= alpha < 0.9:
            # A belief's value is that of its power alpha at the order 1/alpha, which is smoother.
            smoother = SoftGuess(mean=PowerMean(1 - alpha))
            bounds = worst_case_in_powers(smoother, matrix, alpha, form.additive)
        else:
            spare = self._tilted(used_columns(matrix), alpha, form)
            return narrowed(self, matrix, form, tolerance, upper, *starts, spare=spare)
        return self._searched(matrix, form, upper, *starts, bounds=[bounds], tolerance=tolerance)

    def _tilted(self, matrix: Floats, alpha: float, form: LeakageForm) -> Relaxation | None:
        outer, is_close = scale_of(self._outer_mean()), matrix >= matrix.max(axis=0) / 4
        if form.worst_case or not (outer and math.isfinite(outer.rate) and is_close.all()):
            return None
        if not 0.04 <= alpha <= 25 or least_probability(matrix) < 1e-100:
            return None
        return Tilted(matrix, alpha, outer, form.additive, rounding_of(matrix))

    def _maximal(self, matrix: Floats, tolerance: float) -> Bounds:
        alpha, beta = self._renyi_orders()
        if alpha == 0 and beta == 1:
            lower = self._capacity(matrix, AVERAGE, tolerance).lower
            return Bounds(lower, renyi_capacity(matrix, 0, tolerance).upper)
        if alpha == 1 and beta == math.inf:
            # A function with very many values makes any difference between rows count for much.
            return ZERO if (matrix == matrix[0]).all() else INFINITE
        if (alpha > 0 and beta == 1) or (alpha > 1 and beta > 1):
            return maximal_alpha_beta(matrix, alpha, beta, tolerance)
        return super()._maximal(matrix, tolerance)


def _worst_fall(matrix: Floats, order: float) -> tuple[float, Floats]:
    """A bound on how far an output can lower the Renyi entropy, and a good prior."""
    if LEAST_ORDER <= order <= MOST_ORDER:
        return entropy_fall(used_columns(matrix), order, rounding_of(matrix))
    # A high order's entropy is from the min-entropy to order / (order - 1) times that.
    bayes = worst_case_bayes_capacity(matrix)
    excess = math.log(len(matrix)) / (order - 1) if order > 1 else math.inf
    return up(bayes.upper + excess), bayes.prior


@dataclass(frozen=True, kw_only=True)
class SoftGuess(WithMeans, SoftAttacker):
    """An attacker who guesses a distribution, and earns the probability it gave the true secret.

    Args:
        mean: The mean over the secrets. `PowerMean((order - 1) / order)` gives `Arimoto(order)`.
        outer_mean: The mean over the outputs; by default the same as `mean`.
    """

    def _inner_mean(self) -> Average:
        return self.mean

    def _best(
        self, beliefs: Floats, prior: Floats, shortfalls: Floats | float = 0.0
    ) -> tuple[Floats, Floats]:
        if isinstance(self.mean, Mean):
            return best_guess(self.mean, beliefs, lambda shares: shares)
        if math.isnan(power := power_in(self.mean)):
            return exponential_guess(rate_in(self.mean), beliefs, shortfalls)
        logs, guesses = best_for_power(beliefs, np.ones(len(prior)), power, shortfalls)
        return np.exp(logs), guesses

    def _renyi_orders(self) -> tuple[float, float]:
        inner, outer = power_in(self.mean), power_in(self._outer_mean())
        if inner == outer or outer == math.inf:
            return order_of(inner), 1 if inner == outer else math.inf
        return order_of(inner), outer / inner if inner > 0 else 0 if outer < inner else math.nan

    def _capacity(self, matrix: Floats, form: LeakageForm, tolerance: float) -> Capacity:
        inner, outer = power_in(self.mean), power_in(self._outer_mean())
        if form.additive or not 1 < inner < math.inf or not (form.worst_case or inner == outer):
            return super()._capacity(matrix, form, tolerance)
        # The value is that root of the Bayes vulnerability.
        found = (worst_case_bayes_capacity if form.worst_case else bayes_capacity)(matrix)
        return Capacity(max(down(found.lower / inner), 0.0), up(found.upper / inner), found.prior)
