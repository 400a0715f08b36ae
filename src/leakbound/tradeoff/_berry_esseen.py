"""The Berry-Esseen theorem for f-DP: how close a composition must be to a Gaussian curve."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, overload

import numpy as np
from numpy.typing import ArrayLike

from leakbound._core import checks
from leakbound._core.errors import BadArgument
from leakbound._numerics.bounds import Bounds, total
from leakbound._numerics.rounding import Floats, down, nudged, up
from leakbound.tradeoff._curve import Curve, require_curve
from leakbound.tradeoff._families import gaussian
from leakbound.tradeoff._functionals import functionals
from leakbound.tradeoff._plot import RATES, as_html, unit_square, with_legend

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BERRY_ESSEEN_CONSTANT = 0.56


class _Band(NamedTuple):
    lower: Floats
    upper: Floats


@dataclass(frozen=True, kw_only=True)
class BerryEsseen:
    """A composition lies within `gamma`, sideways and upward, of the Gaussian curve of `mu`.

    That Gaussian curve by itself is no guarantee, and no delta below gamma follows from this. Call
    it with a false-positive rate for bounds on the composition's curve.

    Attributes:
        mu: Of the Gaussian curve.
        gamma: The theorem's error term.
    """

    mu: Bounds
    gamma: Bounds

    @overload
    def __call__(self, fpr: float) -> Bounds: ...
    @overload
    def __call__(self, fpr: ArrayLike) -> _Band: ...
    def __call__(self, fpr: ArrayLike) -> Bounds | _Band:
        """Bounds on the least false-negative rate. Here `lower` is the safe side.

        Args:
            fpr: A false-positive rate. For an array of them, `lower` and `upper` are arrays.
        """
        given, gamma = np.asarray(fpr, dtype=object), self.gamma.upper
        rates = np.array([checks.probability("fpr", rate) for rate in given.ravel()])
        shifted = gaussian(self.mu.upper)(nudged(rates + gamma, 1).clip(0, 1))
        lower, upper = nudged(shifted - gamma, -1).clip(0), nudged(1 - rates, 1).clip(0, 1)
        covered = (gamma < rates) & (rates <= 1 - gamma)
        shifted = gaussian(self.mu.lower)(nudged(rates[covered] - gamma, -1).clip(0))
        # The Gaussian curve is computed from below, to far better than this margin.
        upper[covered] = np.minimum(shifted + gamma + 1e-9, upper[covered])
        if given.ndim:
            return _Band(lower.reshape(given.shape), upper.reshape(given.shape))
        return Bounds(float(lower[0]), float(upper[0]))

    def plot(self, ax: "Axes | None" = None, **style: Any) -> "Axes":
        """Shade the band with Matplotlib, as `Curve.plot` draws a curve.

        Args:
            ax: The axes, by default pyplot's current ones.
            **style: As for `Axes.fill_between`, such as `color`, or a `label` for the legend.

        Returns:
            The axes.
        """
        ax = unit_square(ax)
        ax.fill_between(RATES, *self(RATES), **{"alpha": 0.2, **style})
        return with_legend(ax)

    def _repr_html_(self) -> str:
        return as_html(self.plot, f"Berry-Esseen band: mu {self.mu}, gamma {self.gamma}")


def berry_esseen(*parts: Curve | tuple[Curve, int]) -> BerryEsseen:
    """The Berry-Esseen bounds for a composition of symmetric curves.

    This is Theorem 3.4 of Dong, Roth and Su (2022), "Gaussian Differential Privacy".

    Args:
        *parts: The curves, each alone or as (curve, count).

    Raises:
        LeakboundError: A curve is not symmetric or has no finite third moment, or gamma is not
            below 1/2.

    >>> from leakbound import tradeoff
    >>> print(tradeoff.berry_esseen((tradeoff.approx_dp(epsilon=0.1), 100)).gamma)
    [0.056209, 0.05621]
    """
    means, variances, thirds = [], [], []
    for part in parts:
        curve, count = part if isinstance(part, tuple) and len(part) == 2 else (part, 1)
        facts = require_curve("each part", curve)._facts
        for pair, repeats in facts.product.factors if checks.whole("count", count) else ():
            if pair.reversed() is not pair:
                raise BadArgument('the theorem needs symmetric curves; use symmetrized("hull")')
            moments, times = functionals(pair), repeats * int(count)
            kl, second = moments.kl, moments.kappa2
            if math.inf in (kl.upper, moments.kappa3_bar.upper):
                raise BadArgument(
                    "the theorem needs a finite third moment, which a curve with delta > 0 lacks"
                )
            least = max(down(second.lower - up(kl.upper * kl.upper)), 0.0)
            means.append((kl, times))
            variances.append((Bounds(least, up(second.upper - down(kl.lower * kl.lower))), times))
            thirds.append((moments.kappa3_bar, times))
    mean, variance, third = total(means), total(variances), total(thirds)
    if not 0 < variance.lower <= variance.upper < 1e200:
        raise BadArgument("the theorem needs a loss that varies; give a curve that leaks something")
    low, high = math.sqrt(variance.lower), math.sqrt(variance.upper)
    gamma = Bounds(
        down(_BERRY_ESSEEN_CONSTANT * third.lower / high / variance.upper),
        up(_BERRY_ESSEEN_CONSTANT * third.upper / low / variance.lower),
    )
    if not gamma.upper < 0.5:
        raise BadArgument(
            f"the theorem needs gamma below 1/2, and it is {gamma}; use tensor or power instead"
        )
    return BerryEsseen(
        mu=Bounds(down(2 * mean.lower / high), up(2 * mean.upper / low)), gamma=gamma
    )
