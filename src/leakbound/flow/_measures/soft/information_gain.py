"""The attacker who earns the log of its guess over the prior, at the true secret."""

import math
from dataclasses import dataclass

import numpy as np

from leakbound._core.errors import BadValue
from leakbound._numerics.bounds import Bounds
from leakbound._numerics.rounding import SLACK, Floats, up
from leakbound.flow._measures.base import (
    Capacity,
    LeakageForm,
    rounding_of,
)
from leakbound.flow._measures.closed_forms import (
    least_probability,
    used_columns,
    worst_case_divergence,
)
from leakbound.flow._measures.means import (
    MAXIMUM,
    Mean,
    PowerMean,
    scale_of,
)
from leakbound.flow._measures.renyi_capacity import renyi_capacity
from leakbound.flow._measures.soft.base import WithMeans, rate_in
from leakbound.flow._measures.soft.best_guess import (
    best_for_power,
    best_guess,
    order_of,
)
from leakbound.flow._solvers.envelopes import PLAIN, Scale
from leakbound.flow._solvers.relaxations import Information


@dataclass(frozen=True, kw_only=True)
class InformationGain(WithMeans):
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
            values, guesses = best_for_power(beliefs, prior, rate_in(self.mean), shortfalls)
        # Guessing the prior itself earns 0.
        return np.maximum(values, 0.0), guesses

    def _capacity(self, matrix: Floats, form: LeakageForm, tolerance: float) -> Capacity:
        inner = rate_in(self.mean)
        outer = scale_of(MAXIMUM if form.worst_case else self._outer_mean())
        if math.isnan(inner):
            return self._searched(matrix, form, math.inf)
        if inner > 1:
            return _unbounded(matrix, outer) or self._searched(matrix, form, math.inf)
        order = order_of(inner)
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
        upper, bounds = worst.upper, []
        if not outer.in_logs and outer.rate < inner:
            upper = average.upper
        elif not outer.in_logs and inner > 0:
            # No output's value is above the worst one's.
            share = inner / outer.rate
            upper = min(upper, up(share * average.upper + (1 - share + SLACK) * upper))
        if least_probability(matrix) > 1e-150:
            bounds = [Information(used_columns(matrix), inner, outer, rounding_of(matrix))]
        return self._searched(
            matrix, form, upper, average.prior, worst.prior, bounds=bounds, tolerance=tolerance
        )

    def _maximal(self, matrix: Floats, tolerance: float) -> Bounds:
        if (rate := rate_in(self.mean)) <= 1 and rate == rate_in(self._outer_mean()):
            return renyi_capacity(matrix, order_of(rate), tolerance)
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
