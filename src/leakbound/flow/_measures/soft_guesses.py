"""Leakage to an attacker whose guess is a distribution over the secrets (a soft guess)."""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from leakbound._core import checks
from leakbound._core.errors import BadValue
from leakbound._numerics.bounds import INFINITE, ZERO, Bounds
from leakbound._numerics.power_mean import logs_of
from leakbound._numerics.rounding import SLACK, Floats, down, up
from leakbound.flow._channels.labelled import Labels
from leakbound.flow._measures.alpha_beta import maximal_alpha_beta
from leakbound.flow._measures.attackers import Attacker, worst_case_in_powers
from leakbound.flow._measures.base import (
    AVERAGE,
    BeliefMeasure,
    Capacity,
    LeakageForm,
    Posteriors,
    rounding_of,
)
from leakbound.flow._measures.best_guess import best_guess, exponential_guess
from leakbound.flow._measures.closed_forms import (
    bayes_capacity,
    least_probability,
    log_error,
    used_columns,
    worst_case_bayes_capacity,
    worst_case_divergence,
)
from leakbound.flow._measures.means import (
    MAXIMUM,
    Average,
    Mean,
    PowerMean,
    faint_mean,
    require_mean,
    scale_of,
)
from leakbound.flow._measures.recognition import recognised
from leakbound.flow._measures.renyi_capacity import arimoto_capacity, renyi_capacity
from leakbound.flow._solvers.branch_and_bound import Relaxation
from leakbound.flow._solvers.envelopes import PLAIN, Scale
from leakbound.flow._solvers.relaxations import AdditiveArimoto, Information
from leakbound.flow._solvers.worst_output import LEAST_ORDER, MOST_ORDER, entropy_fall


class SoftMeasure(BeliefMeasure):
    @abstractmethod
    def _best(self, beliefs: Floats, prior: Floats) -> tuple[Floats, Floats]:
        """For each belief, its value and the guess that earns it."""

    def _values(self, beliefs: Floats, prior: Floats) -> Floats:
        return self._best(beliefs, prior)[0]

    def _guesses(self, beliefs: Floats, prior: Floats, secrets: Labels) -> list[Any]:
        return _by_secret(self._best(beliefs, prior)[1], secrets)


class TiltedMeasure(SoftMeasure):
    """At a small order, a belief counts even if it is too small for a float."""

    @abstractmethod
    def _best(
        self, beliefs: Floats, prior: Floats, shortfalls: Floats | float = 0.0
    ) -> tuple[Floats, Floats]: ...

    def _best_after(self, seen: Posteriors, prior: Floats) -> tuple[Floats, Floats]:
        return self._best(seen.inners, prior, 0.0 if seen.shortfalls is None else seen.shortfalls)

    def _values_after(self, seen: Posteriors, prior: Floats) -> Floats:
        return self._best_after(seen, prior)[0]

    def _guesses_after(self, seen: Posteriors, prior: Floats, secrets: Labels) -> list[Any]:
        return _by_secret(self._best_after(seen, prior)[1], secrets)


class SoftAttacker(TiltedMeasure, Attacker):
    """It earns the probability that its guess gave the true secret."""

    @abstractmethod
    def _renyi_orders(self) -> tuple[float, float]:
        """Alpha, if its value is exp(-H) for that order, and beta, if it has one. Else NaN."""

    def _payoffs(self, beliefs: Floats) -> Floats:
        return self._best(beliefs, beliefs[0])[1]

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
            return self._narrowed(matrix, form, tolerance, upper, *starts)
        return self._searched(matrix, form, upper, *starts, bounds=bounds, tolerance=tolerance)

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


def _by_secret(guesses: Floats, secrets: Labels) -> list[Any]:
    return [dict(zip(secrets, row, strict=True)) for row in guesses.tolist()]


def tilted(
    beliefs: Floats, reference: Floats, order: float, shortfalls: Floats | float = 0.0
) -> tuple[Floats, Floats]:
    """The Renyi divergence of each belief from a reference, and the guess that earns it.

    That guess is in proportion to belief^order reference^(1 - order).
    """
    with np.errstate(all="ignore"):
        lifts = np.where(beliefs > 0, logs_of(beliefs) - shortfalls - logs_of(reference), -np.inf)
        gaps = lifts - lifts.max(axis=1, keepdims=True)
        weights = reference * np.where(gaps == 0, 1.0, np.exp(order * gaps))
    weights[beliefs == 0] = 0
    values = faint_mean(beliefs, shortfalls, lifts, order - 1)
    return values, weights / weights.sum(axis=1, keepdims=True)


def _best_for_power(
    beliefs: Floats, reference: Floats, power: float, shortfalls: Floats | float
) -> tuple[Floats, Floats]:
    """The log of the greatest power mean of guess / reference."""
    if power < 1:
        return tilted(beliefs, reference, _order_of(power), shortfalls)
    # The mean is convex in the guess, so the best one names a single secret.
    with np.errstate(invalid="ignore"):
        logs = (logs_of(beliefs) - shortfalls) / power - logs_of(reference)
    logs = np.where(beliefs > 0, logs, -np.inf)
    return logs.max(axis=1), np.eye(beliefs.shape[1])[logs.argmax(axis=1)]


def _order_of(power: float) -> float:
    """The Renyi order of a mean's power or rate, or NaN if it has none."""
    return 1 / (1 - power) if power < 1 else math.inf if power == 1 else math.nan


def _power_of(mean: Average) -> float:
    """NaN unless it is a power mean."""
    scale = scale_of(mean)
    if scale and (scale.in_logs or math.isinf(scale.rate)):
        return scale.rate
    return 1.0 if scale == PLAIN else math.nan


def _rate_of(mean: Average) -> float:
    """NaN unless it is an exponential mean."""
    scale = scale_of(mean)
    return scale.rate if scale and not scale.in_logs else math.nan


@dataclass(frozen=True, kw_only=True)
class _WithMeans(TiltedMeasure):
    mean: Average
    outer_mean: Average | None = None

    def __post_init__(self) -> None:
        require_mean("mean", self.mean)
        checks.store(self, outer_mean=require_mean("outer_mean", self._outer_mean()))

    def _outer_mean(self) -> Average:
        return self.mean if self.outer_mean is None else self.outer_mean

    def _recognised(self) -> Self:
        # The information gain is negative at some secrets, though its best mean never is.
        least, most = (-3.0, 3.0) if self._in_nats else (0.01, 1.0)
        outer = recognised(self._outer_mean(), 0.01, most)
        return replace(self, mean=recognised(self.mean, least, most), outer_mean=outer)

    def _value_error(self, matrix: Floats, prior: Floats, form: LeakageForm) -> float:
        return super()._value_error(matrix, prior, form) + 1e-9 * isinstance(self.mean, Mean)

    def _evaluations(self, matrix: Floats) -> int:
        return 20 if isinstance(self.mean, Mean) else super()._evaluations(matrix)


@dataclass(frozen=True, kw_only=True)
class SoftGuess(_WithMeans, SoftAttacker):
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
        if math.isnan(power := _power_of(self.mean)):
            return exponential_guess(_rate_of(self.mean), beliefs, shortfalls)
        logs, guesses = _best_for_power(beliefs, np.ones(len(prior)), power, shortfalls)
        return np.exp(logs), guesses

    def _renyi_orders(self) -> tuple[float, float]:
        inner, outer = _power_of(self.mean), _power_of(self._outer_mean())
        if inner == outer or outer == math.inf:
            return _order_of(inner), 1 if inner == outer else math.inf
        return _order_of(inner), outer / inner if inner > 0 else 0 if outer < inner else math.nan

    def _capacity(self, matrix: Floats, form: LeakageForm, tolerance: float) -> Capacity:
        inner, outer = _power_of(self.mean), _power_of(self._outer_mean())
        if form.additive or not 1 < inner < math.inf or not (form.worst_case or inner == outer):
            return super()._capacity(matrix, form, tolerance)
        # The value is that root of the Bayes vulnerability.
        found = (worst_case_bayes_capacity if form.worst_case else bayes_capacity)(matrix)
        return Capacity(max(down(found.lower / inner), 0.0), up(found.upper / inner), found.prior)


@dataclass(frozen=True, kw_only=True)
class InformationGain(_WithMeans):
    """An attacker who guesses a distribution, and earns log(guess / prior) at the true secret.

    Args:
        mean: The mean over the secrets. `ExponentialMean((order - 1) / order)` gives
            `Sibson(order)`.
        outer_mean: The mean over the outputs; by default the same as `mean`.
    """

    _in_nats = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.mean, PowerMean) and self.mean.power not in (1, math.inf, -math.inf):
            raise BadValue("mean", "must take negative gains; use an ExponentialMean")

    def _before(self, prior: Floats) -> float:
        return 0.0

    def _best(
        self, beliefs: Floats, prior: Floats, shortfalls: Floats | float = 0.0
    ) -> tuple[Floats, Floats]:
        if isinstance(self.mean, Mean):
            log_prior = np.log(np.where(prior > 0, prior, 1.0))
            values, guesses = best_guess(
                self.mean, beliefs, lambda shares: np.log(shares) - log_prior
            )
        else:
            values, guesses = _best_for_power(beliefs, prior, _rate_of(self.mean), shortfalls)
        # Guessing the prior itself earns 0.
        return np.maximum(values, 0.0), guesses

    def _capacity(self, matrix: Floats, form: LeakageForm, tolerance: float) -> Capacity:
        inner = _rate_of(self.mean)
        outer = scale_of(MAXIMUM if form.worst_case else self._outer_mean())
        if math.isnan(inner):
            return self._searched(matrix, form, math.inf)
        if inner > 1:
            return _unbounded(matrix, outer) or self._searched(matrix, form, math.inf)
        order = _order_of(inner)
        worst = worst_case_divergence(matrix, order)
        if outer is None:
            return self._searched(matrix, form, worst.upper, worst.prior)
        if outer.rate == math.inf or (
            worst.upper == math.inf and outer.rate > 1 and not outer.in_logs
        ):
            return worst
        average = renyi_capacity(matrix, order, tolerance)
        if outer == Scale(inner, in_logs=False):
            return average
        upper, bounds = worst.upper, None
        if not outer.in_logs and outer.rate < inner:
            upper = average.upper
        elif not outer.in_logs and inner > 0:
            # No output's value is above the worst one's.
            share = inner / outer.rate
            upper = min(upper, up(share * average.upper + (1 - share + SLACK) * upper))
        if least_probability(matrix) > 1e-150:
            bounds = Information(used_columns(matrix), inner, outer, rounding_of(matrix))
        return self._searched(
            matrix, form, upper, average.prior, worst.prior, bounds=bounds, tolerance=tolerance
        )

    def _maximal(self, matrix: Floats, tolerance: float) -> Bounds:
        if (rate := _rate_of(self.mean)) <= 1 and rate == _rate_of(self._outer_mean()):
            return renyi_capacity(matrix, _order_of(rate), tolerance)
        return super()._maximal(matrix, tolerance)


def _unbounded(matrix: Floats, outer: Scale | None) -> Capacity | None:
    """Above rate 1, an output that a rare secret shares with a common one gains without limit."""
    if len(matrix) == 1:
        return Capacity(0.0, 0.0, np.ones(1))
    is_possible = matrix > 0
    is_shared = is_possible & (is_possible.sum(axis=0) > 1)
    rows = (is_shared == is_possible).all(axis=1)
    if outer and not rows.any():
        if outer.rate > 1 and not outer.in_logs:
            rows[:] = True
        elif outer.rate > 0 or outer == PLAIN:
            rows = is_shared.any(axis=1)
    if not rows.any():
        return None
    prior = np.full(len(matrix), 1e-300)
    prior[rows.argmax()] = 1
    return Capacity(math.inf, math.inf, prior)
