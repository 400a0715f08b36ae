"""Shannon, Arimoto and Sibson mutual information, and (alpha, beta)-leakage."""

import math
from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from leakbound._core import checks
from leakbound._numerics.bounds import Bounds
from leakbound._numerics.rounding import Floats
from leakbound.flow._measures.base import WORST_CASE, Capacity, LeakageForm
from leakbound.flow._measures.closed_forms import worst_case_divergence
from leakbound.flow._measures.means import MAXIMUM, Average, ExponentialMean, PowerMean
from leakbound.flow._measures.renyi_capacity import power_of, renyi_capacity
from leakbound.flow._measures.soft.base import SoftMeasure, TiltedMeasure
from leakbound.flow._measures.soft.best_guess import tilted
from leakbound.flow._measures.soft.soft_guess import SoftAttacker


class _RenyiVulnerability(SoftAttacker):
    """exp(-H) for the Renyi entropy of order alpha, under a power mean that grows with beta."""

    @abstractmethod
    def _orders(self) -> tuple[float, float]: ...

    def _best(
        self, beliefs: Floats, prior: Floats, shortfalls: Floats | float = 0.0
    ) -> tuple[Floats, Floats]:
        logs, guesses = tilted(beliefs, np.ones(len(prior)), self._orders()[0], shortfalls)
        return np.exp(logs), guesses

    def _inner_mean(self) -> Average:
        return PowerMean(power_of(self._orders()[0]))

    def _outer_mean(self) -> Average:
        alpha, beta = self._orders()
        return MAXIMUM if beta == math.inf else PowerMean(power_of(alpha) * beta)

    def _renyi_orders(self) -> tuple[float, float]:
        alpha, beta = self._orders()
        return alpha, 1 if alpha == 1 and beta < math.inf else beta


@dataclass(frozen=True, kw_only=True)
class Arimoto(_RenyiVulnerability):
    """Arimoto's mutual information, which is alpha-leakage.

    The vulnerability is exp(-H) for the Renyi entropy H. See Liao, Kosut, Sankar and Calmon (2019),
    "Tunable Measures for Information Leakage and Applications to Privacy-Utility Tradeoffs".

    Args:
        order: From 0 to infinity. 1 gives Shannon's leakage, and infinity Bayes'.
    """

    order: float

    def __post_init__(self) -> None:
        checks.store(self, order=checks.at_least("order", self.order, 0))

    def _orders(self) -> tuple[float, float]:
        return self.order, 1.0


@dataclass(frozen=True, kw_only=True)
class AlphaBeta(_RenyiVulnerability):
    """(alpha, beta)-leakage, after Gilani, Kurri, Kosut and Sankar.

    Args:
        alpha: The order of the Renyi entropy, from 1 to infinity.
        beta: From 1, which gives Arimoto's information of order alpha, to infinity, which gives its
            worst case over the outputs.
    """

    alpha: float
    beta: float

    def __post_init__(self) -> None:
        checks.store(
            self,
            alpha=checks.at_least("alpha", self.alpha, 1),
            beta=checks.at_least("beta", self.beta, 1),
        )

    def _orders(self) -> tuple[float, float]:
        return self.alpha, self.beta


@dataclass(frozen=True, kw_only=True)
class Sibson(TiltedMeasure):
    """Sibson's mutual information (Sibson, 1969, "Information Radius").

    Its pointwise leakage is the Renyi divergence of the posterior from the prior, and its capacity
    is the Renyi capacity.

    Args:
        order: From 0 to infinity. 1 gives Shannon's mutual information.
    """

    _in_nats = True
    order: float

    def __post_init__(self) -> None:
        checks.store(self, order=checks.at_least("order", self.order, 0))

    def _before(self, prior: Floats) -> float:
        return 0.0

    def _best(
        self, beliefs: Floats, prior: Floats, shortfalls: Floats | float = 0.0
    ) -> tuple[Floats, Floats]:
        return tilted(beliefs, prior, self.order, shortfalls)

    def _outer_mean(self) -> Average:
        return ExponentialMean(power_of(self.order))

    def _capacity(self, matrix: Floats, form: LeakageForm, tolerance: float) -> Capacity:
        if not form.worst_case:
            return renyi_capacity(matrix, self.order, tolerance)
        return worst_case_divergence(matrix, self.order)

    def _maximal(self, matrix: Floats, tolerance: float) -> Bounds:
        return renyi_capacity(matrix, self.order, tolerance)


@dataclass(frozen=True)
class Shannon(SoftMeasure):
    """Shannon's entropy in nats. It is an uncertainty, whose fall is the mutual information."""

    _sign = -1
    _in_nats = True

    def _best(self, beliefs: Floats, prior: Floats) -> tuple[Floats, Floats]:
        return 0.0 - tilted(beliefs, np.ones(len(prior)), 1)[0], beliefs

    def _capacity(self, matrix: Floats, form: LeakageForm, tolerance: float) -> Capacity:
        if form.worst_case:
            # The fall in entropy is the log of the rise in exp(-H).
            return Arimoto(order=1)._capacity(matrix, WORST_CASE, tolerance)
        return renyi_capacity(matrix, 1, tolerance)

    def _maximal(self, matrix: Floats, tolerance: float) -> Bounds:
        return renyi_capacity(matrix, 1, tolerance)
