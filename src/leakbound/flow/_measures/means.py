"""Kolmogorov-Nagumo means: the inverse of a function, of the average of that function."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from leakbound._core import checks
from leakbound._core.errors import BadValue
from leakbound._numerics.power_mean import log_power_mean, logs_of
from leakbound._numerics.rounding import Floats
from leakbound.flow._solvers.envelopes import PLAIN, Scale


class Average(ABC):
    @abstractmethod
    def _of(self, weights: Floats, values: Floats) -> Floats:
        """Along the last axis. A value of weight 0 is never seen."""

    def _of_faint(self, weights: Floats, shortfalls: Floats, values: Floats) -> Floats:
        """Where the logs of weights that underflowed are really less by their shortfalls."""
        scale = scale_of(self)
        if scale is None or scale == PLAIN or not shortfalls.any():
            return self._of(weights, values)
        self._of(weights, values)  # It refuses values that it cannot take.
        with np.errstate(divide="ignore"):
            return scale.out(faint_mean(weights, shortfalls, scale.into(values, 1), scale.rate), 1)


@dataclass(frozen=True)
class PowerMean(Average):
    """The power mean, which is the Kolmogorov-Nagumo mean of the function t^power.

    Args:
        power: 1 is the arithmetic mean, 0 the geometric, and infinity the maximum. Unless it is 1
            or infinite, the values must not be negative.
    """

    power: float

    def __post_init__(self) -> None:
        checks.store(self, power=checks.real("power", self.power, most=math.inf))

    def _of(self, weights: Floats, values: Floats) -> Floats:
        if self.power == 1:
            return _expected(weights, values)
        if math.isinf(self.power):
            return log_power_mean(weights, values, self.power)[0]
        if ((values < 0) & (weights > 0)).any():
            raise BadValue("mean", f"{self} cannot take negative values; use an ExponentialMean")
        return np.exp(log_power_mean(weights, logs_of(np.abs(values)), self.power)[0])


@dataclass(frozen=True)
class ExponentialMean(Average):
    """The Kolmogorov-Nagumo mean of the function exp(rate t).

    Args:
        rate: A negative rate is averse to risk, and 0 gives the arithmetic mean.
    """

    rate: float

    def __post_init__(self) -> None:
        checks.store(self, rate=checks.real("rate", self.rate, most=math.inf))

    def _of(self, weights: Floats, values: Floats) -> Floats:
        return log_power_mean(weights, values, self.rate)[0]


@dataclass(frozen=True, kw_only=True)
class Mean(Average):
    """The Kolmogorov-Nagumo mean of a function of your own.

    The function and its inverse are checked on the values that they meet. Functions that take
    arrays are faster.

    Args:
        function: It must be continuous and strictly monotone.
        inverse: Its inverse.
    """

    function: Callable[[Any], Any]
    inverse: Callable[[Any], Any]

    def __post_init__(self) -> None:
        require_callable("function", self.function)
        require_callable("inverse", self.inverse)

    def _of(self, weights: Floats, values: Floats) -> Floats:
        weights, values = np.broadcast_arrays(weights, values)
        met, places = np.unique(values[weights > 0], return_inverse=True)
        images = np.zeros(values.shape)
        images[weights > 0] = self._checked_images(met)[places]
        average = _expected(weights, images)
        # Rounding may step just outside the range of the function.
        average = np.clip(average, images[weights > 0].min(), images[weights > 0].max())
        return applied(self.inverse, average)

    def _checked_images(self, values: Floats) -> Floats:
        """Of values that are in rising order."""
        images = applied(self.function, values)
        if np.isnan(images).any():
            raise BadValue("function", f"has no value at {values[np.isnan(images)][0]:.10g}")
        with np.errstate(invalid="ignore"):
            steps = np.diff(images)[np.diff(values) > 1e-6 * np.abs(values).max()]
        if (steps > 0).any() and (steps < 0).any():
            raise BadValue("function", "must be strictly monotone, but it both rises and falls")
        back = applied(self.inverse, images)
        if not (right := np.isclose(back, values, rtol=1e-7, atol=1e-9)).all():
            at = int(np.argmin(right))
            raise BadValue(
                "inverse",
                f"must undo the function, but {values[at]:.10g} came back as {back[at]:.10g}",
            )
        return images


ARITHMETIC = PowerMean(1)
MAXIMUM = PowerMean(math.inf)


def is_arithmetic(mean: object) -> bool:
    return mean in (ARITHMETIC, ExponentialMean(0))


def scale_of(mean: Average) -> Scale | None:
    """A built-in mean in the form that bounds are worked out in."""
    if isinstance(mean, PowerMean):
        return PLAIN if mean.power == 1 else Scale(mean.power, math.isfinite(mean.power))
    return Scale(mean.rate, in_logs=False) if isinstance(mean, ExponentialMean) else None


def faint_mean(weights: Floats, shortfalls: Floats | float, levels: Floats, rate: float) -> Floats:
    """An exponential mean. What a weight lacks is made up for in its value."""
    if 1e-9 < abs(rate) < math.inf:
        levels = levels - shortfalls / rate
    return log_power_mean(weights, levels, rate)[0]


def require_mean(name: str, value: object) -> Average:
    wanted = "a PowerMean, an ExponentialMean or a Mean"
    return checks.instance(name, value, Average, wanted)  # type: ignore[type-abstract]


def require_callable(name: str, value: object) -> None:
    if not callable(value):
        raise BadValue(name, checks.complaint("a function", value))


def applied(function: Callable[[Any], Any], values: Floats) -> Floats:
    """A user's function of each value, with NaN where it has none."""

    def of_one(value: Any) -> float:
        try:
            result = function(value)
        except (ValueError, ArithmeticError):
            return math.nan
        return math.nan if isinstance(result, complex) else float(result)

    with np.errstate(all="ignore"):
        try:
            results = np.asarray(function(np.array(values)), dtype=float)
            if results.shape == np.shape(values):
                return results
        except (TypeError, ValueError, DeprecationWarning):
            pass
        return np.array([of_one(value) for value in np.ravel(values)]).reshape(np.shape(values))


def _expected(weights: Floats, values: Floats) -> Floats:
    total: Floats = (weights * np.where(weights > 0, values, 0.0)).sum(axis=-1)
    return total
