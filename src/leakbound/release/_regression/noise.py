"""The noise on a regression's sums, which together are one Laplace or Gaussian mechanism.

Every sum gets noise of the same scale, and takes its share of the budget by the number of steps
that stand for its bound. A privacy filter keeps the sensitivities within one total: their sum under
Laplace noise, and the sum of their squares under Gaussian noise.

The sums, their shares and their number may all depend on earlier noisy values. By induction from
the last, whatever follows a sum is dominated by one shift of all that is left, which is settled
before that sum's noise is drawn. And as the noise is log-concave, shifts of two independent draws
are dominated by one shift of their total: under Laplace noise, make one move after the other. So
the whole trade-off curve holds, and not only epsilon. For Gaussian noise this is the filter of
Smith and Thakurta (2022), "Fully Adaptive Composition for Gaussian Differential Privacy". That
noise is always continuous and then rounded, since discrete Gaussians have no such rule.
"""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from scipy.special import ndtri

from leakbound._numerics.rounding import Floats
from leakbound.posterior._samplers.exact_sums import Rationals
from leakbound.release._measure.measurements import AdditiveNoise, BudgetShare
from leakbound.release._regression.scan import RegressionRows
from leakbound.release._statistics.sensitivity import SensitivityBound

LEAST_SHARE = 1e-3
"""It is more than the rounding of the longest sum takes."""
_MOST_NUMBERS = 2**24
"""In all the sums. It only bounds the L1 sensitivity that is shown beside Gaussian noise."""
_OFF_DIAGONAL = {1: Fraction(2), 2: Fraction(1414, 1000)}
"""With this weight, the upper triangle of z z' has a norm of at most that of z, squared."""
_APART = {1: Fraction(2), 2: Fraction(14143, 10000)}
"""The furthest that two vectors of norm 1 are, if their inner product is 0 or more."""


@dataclass(frozen=True, eq=False)
class NoisySum:
    values: Floats
    deviation: float
    """Of the noise on each entry. Off the diagonal of a matrix it has at most half the variance."""

    def times(self, factor: float) -> "NoisySum":
        return NoisySum(self.values * factor, self.deviation * factor)


def noise_on(rows: RegressionRows, share: BudgetShare) -> AdditiveNoise:
    """It does not rest on a declared number of units, since each scan may see other rows."""
    total = int((1 + rows.scope.replace) / rows.step)
    if share.family == "laplace":
        return AdditiveNoise(SensitivityBound(1, total), share)
    return AdditiveNoise(SensitivityBound(1, total * math.isqrt(_MOST_NUMBERS), total**2), share)


class NoiseFilter:
    """The budget of one fit. A `share` is a part of the whole, and gets no more than is left."""

    def __init__(self, additive: AdditiveNoise, is_replace: bool) -> None:
        self._additive, self._is_replace = additive, is_replace
        self.norm = 1 if additive.distribution == "discrete Laplace" else 2
        bound = additive.sensitivity
        self._whole = self._left = int(bound.l1 if self.norm == 1 else bound.l2_squared)
        # Rounding to a step adds at most 1.
        self._deviation = math.hypot(additive.scale * math.sqrt(2 / self.norm), 1)

    @property
    def left(self) -> float:
        return self._left / self._whole

    def deviation(self, share: float) -> float:
        """About that of a sum with this share, to which a unit adds a norm of at most 1."""
        steps = float((share * self._whole) ** (1 / self.norm)) / (1 + self._is_replace)
        return self._deviation / steps

    def share_for(self, deviation: float) -> float:
        return (self.deviation(1) / deviation) ** self.norm

    def tail(self, probability: float) -> float:
        """The standard deviations that the noise exceeds with this probability."""
        if self.norm == 1:
            return -math.log(2 * probability) / math.sqrt(2)
        return -float(ndtri(probability))

    def vector(self, exact: Rationals, share: float, bound: int) -> NoisySum:
        """Of a sum to which a unit adds a norm of at most `bound`."""
        return self._measured(exact, share, bound * Fraction(1 + self._is_replace))

    def counts(self, exact: Rationals, share: float, histograms: int) -> NoisySum:
        """To each histogram a unit adds at most 1, and nothing negative."""
        root = Fraction(math.isqrt(histograms * 10**8 - 1) + 1, 10**4)
        return self._measured(exact, share, self._apart * (histograms if self.norm == 1 else root))

    def matrix(self, exact: Rationals, share: float, bound: int) -> NoisySum:
        """Of a sum of z z', in which a unit's squared norms of z add up to at most `bound`."""
        upper = np.triu_indices(len(exact))
        weights = 1 + (upper[0] != upper[1]).astype(object) * (_OFF_DIAGONAL[self.norm] - 1)
        noisy = self._measured(exact[upper] * weights, share, self._apart * bound)
        matrix = np.zeros(exact.shape)
        matrix[upper] = matrix[upper[::-1]] = noisy.values / weights.astype(float)
        return NoisySum(matrix, noisy.deviation)

    @property
    def _apart(self) -> Fraction:
        return _APART[self.norm] if self._is_replace else Fraction(1)

    def _measured(self, exact: Rationals, share: float, sensitivity: Fraction) -> NoisySum:
        cost = min(int(max(share, LEAST_SHARE) * self._whole), self._left)
        # Rounding moves each entry by less than one step more.
        moved = cost - len(exact) if self.norm == 1 else math.isqrt(cost) - math.isqrt(len(exact))
        if moved <= 1:
            raise RuntimeError("a regression's sums are over their budget")
        self._left -= cost
        steps = (moved - 1) / sensitivity
        noisy = self._additive.draw([math.floor(total * steps) for total in exact])
        return NoisySum(np.array(noisy, dtype=float), self._deviation).times(float(1 / steps))
