"""Recognise a power or exponential mean in a user's function, by running it on a symbol.

Only arithmetic and NumPy's elementary functions can be followed. Anything else, such as a
comparison, leaves the mean unrecognised.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from leakbound.flow._measures.means import Average, ExponentialMean, Mean, PowerMean

_FROM_MATH: dict[Any, Any] = {math.sqrt: np.sqrt, math.log: np.log, math.exp: np.exp}
_POWERS = {"sqrt": 0.5, "square": 2.0, "reciprocal": -1.0}
_BASES = {"log": 1.0, "log2": math.log(2), "log10": math.log(10)}


def recognised(mean: Average, least: float, most: float) -> Average:
    """The built-in mean that this one is on that range of values, or else itself."""
    if not isinstance(mean, Mean):
        return mean
    values, weights = np.linspace(least, most, 7), np.eye(7) / 2 + 1 / 14
    try:
        function = next((new for old, new in _FROM_MATH.items() if old is mean.function), None)
        term = (function or mean.function)(_Term("power", 1.0))
        known = ExponentialMean(term.rate) if term.kind == "exp" else PowerMean(term.rate)
        # This checks the inverse, and that the function does the same to numbers.
        found, expected = mean._of(weights, values), known._of(weights, values)
    except Exception:
        return mean
    return known if np.allclose(found, expected, rtol=1e-10, atol=1e-12) else mean


@dataclass(frozen=True, eq=False)
class _Term(NDArrayOperatorsMixin):
    """factor f(t) + offset, where f(t) is t^rate, log t or exp(rate t)."""

    kind: str
    rate: float
    factor: float = 1.0
    offset: float = 0.0

    def __bool__(self) -> bool:
        raise TypeError

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or options:
            return NotImplemented
        call: tuple[Any, ...] = (ufunc.__name__, *inputs)
        match call:
            case "negative", _:
                return self * -1
            case "subtract", first, second:
                return first + -second
            case "divide", first, second:
                return first * second**-1.0
            case "multiply", _Term() as first, _Term() as second if first is second:
                return self**2
            case ("add", _Term(), number) | ("add", number, _Term()):
                return replace(self, offset=self.offset + float(number))
            case ("multiply", _Term(), number) | ("multiply", number, _Term()):
                number = float(number)
                return replace(self, factor=self.factor * number, offset=self.offset * number)
            case "power", _Term(kind="power" | "exp", offset=0), number if float(number):
                return _Term(self.kind, self.rate * number, math.pow(self.factor, number))
            case "power", number, _Term():
                return np.exp(self * math.log(number))
            case name, _ if name in _POWERS:
                return self ** _POWERS[name]
            case "expm1", _:
                return np.exp(self) - 1
            case "exp", _Term(kind="power", rate=1):
                return _Term("exp", self.factor, math.exp(self.offset))
            case name, _Term(kind="power", offset=0) if name in _BASES:
                return _Term("log", 0.0, self.rate, math.log(self.factor)) / _BASES[name]
        return NotImplemented
