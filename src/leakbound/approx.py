"""Central limit approximations of Gaussian DP. They can understate a leak: never publish them.

For Poisson-sampled DP-SGD at rate 0.001, noise 0.6 and 10,000 steps, the limit gives epsilon 1.5
at delta 1e-5, and the truth is 2.46. Use `lb.account` for a number that holds.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from leakbound._core import checks
from leakbound._core.errors import Approximate, BadArgument
from leakbound._mechanisms.base import Mechanism, require_mechanism
from leakbound._mechanisms.interface import facts_of
from leakbound._numerics.bounds import Bounds
from leakbound._numerics.estimate import Estimate
from leakbound._numerics.rounding import exp, expm1, to_float
from leakbound._privacy_loss.composition import Product
from leakbound._privacy_loss.curves.gaussian_profile import gaussian_delta, gaussian_epsilon
from leakbound._privacy_loss.facts import Facts
from leakbound._privacy_loss.pairs.base import Pair
from leakbound._privacy_loss.pairs.finite import PolygonPair, ResponsePair
from leakbound._privacy_loss.pairs.from_renyi import RenyiPair
from leakbound._privacy_loss.pairs.gaussian import GaussianPair
from leakbound._privacy_loss.pairs.subsampled import SubsampledPair
from leakbound._privacy_loss.pairs.without_replacement import MirroredPair
from leakbound._privacy_loss.renyi import directed_renyi
from leakbound.tradeoff._curve import Curve, curve_facts
from leakbound.tradeoff._functionals import functionals

__all__ = ["GaussianLimit", "clt"]


@dataclass(frozen=True, kw_only=True)
class GaussianLimit(Approximate):
    """The central limit of a composition, as `clt` estimates it. It is no guarantee.

    Attributes:
        mu: Of the limiting Gaussian trade-off curve.
        slack: The probability of revealing everything, with which that curve is composed.
    """

    mu: Estimate
    slack: Estimate

    def epsilon(self, delta: float) -> Estimate:
        """An estimate of the least epsilon at this delta.

        Args:
            delta: At least 0 and below 1.
        """
        mu, slack = self.mu.value, self.slack.value
        if checks.below_one("delta", delta) < slack:
            return Estimate(math.inf)
        return Estimate(gaussian_epsilon(Bounds(mu, mu), (delta - slack) / (1 - slack)).upper)

    def delta(self, epsilon: float) -> Estimate:
        """An estimate of the least delta at this epsilon.

        Args:
            epsilon: A finite number of 0 or more.
        """
        mu, slack = self.mu.value, self.slack.value
        gaussian = gaussian_delta(Bounds(mu, mu), checks.nonnegative("epsilon", epsilon)).upper
        return Estimate(slack + (1 - slack) * gaussian)

    def tpr(self, fpr: float) -> Estimate:
        """An estimate of the true-positive rate of the best membership inference attack.

        Args:
            fpr: The false-positive rate, from 0 to 1.
        """
        fpr, mu, slack = checks.probability("fpr", fpr), self.mu.value, self.slack.value
        if fpr >= 1 - slack or mu == math.inf:
            return Estimate(1.0)
        return Estimate(slack + (1 - slack) * float(ndtr(mu + ndtri(fpr / (1 - slack)))))


def clt(composition: Mechanism | Curve) -> GaussianLimit:
    """The central limit of a composition, as its steps become many and each leaks little.

    Subsampled steps follow the asymptotic formulas for DP-SGD: that of Bu, Dong, Long and Su
    (2020), "Deep Learning with Gaussian Differential Privacy", for Poisson subsampling, and that of
    Dong, Roth and Su (2022), "Gaussian Differential Privacy", for fixed-size batches under replace.
    Levels of (epsilon, delta) follow the latter's Theorem 3.6, and all other steps their Theorem
    3.5.

    Args:
        composition: A mechanism or a trade-off curve.

    >>> import leakbound as lb
    >>> from leakbound import approx
    >>> run = lb.dpsgd(noise_multiplier=1, sample_rate=0.01, steps=1000)
    >>> print(approx.clt(run).epsilon(delta=1e-5))
    about 1.6177
    """
    facts: Facts = (
        curve_facts(composition)
        if isinstance(composition, Curve)
        else facts_of(require_mechanism("the argument", composition))
    )
    if facts.mu_squared == math.inf:
        return GaussianLimit(mu=Estimate(math.inf), slack=Estimate(0.0))
    mu_squared = deltas = kl = kappa2 = 0.0
    for pair, repeats in facts.product.factors:
        count, own = to_float(repeats), _mu_squared(pair)
        if own is not None:
            mu_squared += count * own
            deltas += count * pair.delta if isinstance(pair, ResponsePair) else 0
            continue
        mean, square = _moments(pair)
        kl, kappa2 = kl + count * mean, kappa2 + count * square
    mu = math.sqrt(mu_squared + (4 * kl * kl / kappa2 if kappa2 else 0))
    return GaussianLimit(mu=Estimate(mu), slack=Estimate(-math.expm1(-deltas)))


def _moments(pair: Pair) -> tuple[float, float]:
    """One step's kl and kappa2."""
    moments = functionals(pair, cells=2000)
    if moments.kappa2.upper < math.inf:
        return moments.kl.upper, moments.kappa2.upper
    if not isinstance(pair, PolygonPair) or pair.renyi_limit(1.0) == math.inf:
        raise BadArgument("no limit theorem covers a step whose loss has no finite variance")
    # The infinite loss only stands for the tail that the polygon cuts off.
    loss, log_q = pair.outcomes.loss[1, 0], pair.outcomes.log_q[1, 0]
    loss, q = loss[np.isfinite(loss)], np.exp(log_q[np.isfinite(loss)])
    return float(-q @ loss), float(q @ loss**2)


def _mu_squared(pair: Pair) -> float | None:
    """One step's part of mu squared, where a theorem gives it by itself."""
    match pair:
        case GaussianPair(shift=mu):
            return mu * mu
        case ResponsePair(epsilon=epsilon, categories=2):
            return epsilon * epsilon
        case RenyiPair(divergence=rho, order=None):
            return 2 * rho
        case SubsampledPair(base=base, rate=rate):
            return rate * rate * expm1(directed_renyi(Product(((base, 1),)), 2.0, 1e-4).upper)
        case MirroredPair(base=SubsampledPair(base=GaussianPair(shift=mu), rate=rate)):
            excess = exp(mu * mu) * ndtr(1.5 * mu) + 3 * ndtr(-0.5 * mu) - 2
            return 2 * rate * rate * max(float(excess), 0.0)
    return None
