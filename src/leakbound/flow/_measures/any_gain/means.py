"""The built-in means in one spelling each, and their order."""

import math
from typing import TypeAlias

from leakbound._core.errors import BadValue
from leakbound.flow._measures.means import ARITHMETIC, ExponentialMean, PowerMean

BuiltIn: TypeAlias = PowerMean | ExponentialMean
MINIMUM = PowerMean(-math.inf)
_LEAST, _MOST = 1e-12, 1e12


def built_in(name: str, mean: object) -> BuiltIn:
    """An exponential mean that is also a power mean comes back as that."""
    if not isinstance(mean, BuiltIn):
        raise BadValue(
            name, "must be a PowerMean or an ExponentialMean, for a bound over all gains"
        )
    size = abs(parameter(mean))
    if 0 < size < _LEAST or _MOST < size < math.inf:
        raise BadValue(
            name, f"must have a size from {_LEAST:g} to {_MOST:g}, or else 0 or inf, got {mean}"
        )
    if isinstance(mean, ExponentialMean) and size in (0, math.inf):
        return PowerMean(mean.rate) if size else ARITHMETIC
    return mean


def parameter(mean: BuiltIn) -> float:
    return mean.power if isinstance(mean, PowerMean) else mean.rate


def is_at_least(first: BuiltIn, second: BuiltIn) -> bool:
    """Whether the first mean's function is convex in the second's, on values from 0 to 1.

    For the function f of either kind, f''/f' is (power - 1)/t + rate.
    """
    (power, rate), (other_power, other_rate) = (
        (mean.power, 0.0) if isinstance(mean, PowerMean) else (1.0, mean.rate)
        for mean in (first, second)
    )
    return power >= other_power and power + rate >= other_power + other_rate


def as_powers(mean: BuiltIn, outer_mean: BuiltIn) -> tuple[float, float] | None:
    """Two powers under whose means the ratio for any gain is the same, if there are any."""
    # Small gains make an exponential mean the ordinary one, and large gains an extreme.
    if isinstance(mean, PowerMean) and isinstance(outer_mean, ExponentialMean):
        return mean.power, math.inf if outer_mean.rate > 0 else 1.0
    if isinstance(mean, PowerMean) and isinstance(outer_mean, PowerMean):
        return mean.power, outer_mean.power
    if isinstance(mean, ExponentialMean) and mean.rate > 0:
        if isinstance(outer_mean, PowerMean):
            return 1.0, outer_mean.power
        if outer_mean.rate <= mean.rate:
            return 1.0, 1.0
    return None
