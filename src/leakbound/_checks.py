"""Argument checks. Each returns a plain Python number, whatever kind of number it was given."""

import math
from decimal import Decimal
from numbers import Real
from typing import SupportsInt, TypeVar, cast

from leakbound._errors import BadValue, NotWhole

T = TypeVar("T")


def _as_float(value: object) -> float:
    """NaN stands for anything that is not a number, so that every range check refuses it."""
    if getattr(value, "ndim", None) == 0 and hasattr(value, "item"):
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, Real | Decimal):
        return math.nan
    try:
        return float(value) + 0.0  # adding zero turns -0.0 into 0.0
    except (OverflowError, ValueError):
        return math.nan


def _complaint(wanted: str, value: object) -> str:
    shown = str(value) if isinstance(value, Real | Decimal) else repr(value)
    shown = " ".join(shown.split())
    return f"must be {wanted}, got {shown if len(shown) <= 60 else shown[:57] + '...'}"


def nonnegative(name: str, value: object) -> float:
    number = _as_float(value)
    if not 0 <= number < math.inf:
        raise BadValue(name, _complaint("a finite number of 0 or more", value))
    return number


def probability(name: str, value: object) -> float:
    number = _as_float(value)
    if not 0 <= number <= 1:
        raise BadValue(name, _complaint("a probability from 0 to 1", value))
    return number


def below_one(name: str, value: object) -> float:
    number = _as_float(value)
    if not 0 <= number < 1:
        raise BadValue(name, _complaint("at least 0 and below 1, such as 1e-5", value))
    return number


def fraction(name: str, value: object) -> float:
    number = _as_float(value)
    if not 0 < number < 1:
        raise BadValue(name, _complaint("above 0 and below 1, such as 1e-3", value))
    return number


def whole(name: str, value: object, *, least: int = 0) -> int:
    number = _as_float(value)
    problem = _complaint(f"a whole number of {least} or more", value)
    if not least <= number < math.inf:
        raise BadValue(name, problem)
    count = int(cast(SupportsInt, value))
    if count != value:
        raise NotWhole(name, problem)
    return count


def instance(name: str, value: object, kind: type[T], wanted: str) -> T:
    if not isinstance(value, kind):
        raise BadValue(name, _complaint(wanted, value))
    return value


def store(frozen: object, **checked: object) -> None:
    """Put checked values back into a frozen dataclass, from its `__post_init__`."""
    for name, value in checked.items():
        object.__setattr__(frozen, name, value)
