"""The trade-off curve of two frozen distributions of SciPy, from their families and parameters."""

from collections.abc import Callable
from dataclasses import replace
from decimal import Context, Decimal
from fractions import Fraction
from typing import Any

import numpy as np
from scipy import stats

from leakbound._core import checks
from leakbound._core.errors import BadArgument, BadValue
from leakbound._numerics.bounds import enclose
from leakbound._privacy_loss.facts import Facts
from leakbound._privacy_loss.pairs.densities.laws import (
    BetaDensity,
    Density,
    ExponentialDensity,
    GammaDensity,
    LaplaceDensity,
    NormalDensity,
    UniformDensity,
)
from leakbound._privacy_loss.pairs.densities.pair import DensityPair
from leakbound._privacy_loss.pairs.gamma import LARGEST_SHAPE
from leakbound.tradeoff import _families
from leakbound.tradeoff._curve import Curve

_Parameters = dict[str, Fraction]

_LAWS: dict[str, Callable[..., Density]] = {
    "norm": NormalDensity,
    "laplace": LaplaceDensity,
    "expon": ExponentialDensity,
    "uniform": UniformDensity,
    "gamma": lambda loc, scale, a: GammaDensity(loc, scale, a),
    "chi2": lambda loc, scale, df: GammaDensity(loc, 2 * scale, df / 2),
    "beta": BetaDensity,
}
_SHIFTS = {"norm": _families.gaussian, "laplace": _families.laplace, "logistic": _families.logistic}
_KNOWN = (
    "the curve is certified for any two of norm, laplace, expon and uniform; for two of gamma, "
    "chi2 and expon, or two of lognorm, with one loc; for two of beta and uniform on one interval; "
    "and for two of logistic with one scale. For other noise against its shift, use log_concave, "
    "and for a curve that you have derived, from_function"
)
_LEAST_SHAPE, _MOST_APART = 1e-3, 1e50


def continuous_curve(p: object, q: object) -> Curve:
    (first, null), (second, alternative) = _read("p", p), _read("q", q)
    if (first, null) == (second, alternative):
        return Curve(Facts())
    if first == second == "lognorm" and null["loc"] == alternative["loc"]:
        # A test can as well look at the logarithm. Its error here is far below any allowance.
        ratio, precise = alternative["scale"] / null["scale"], Context(prec=80)
        mean = precise.ln(precise.divide(Decimal(ratio.numerator), Decimal(ratio.denominator)))
        first = second = "norm"
        null = {"loc": Fraction(0), "scale": null["s"]}
        alternative = {"loc": Fraction(mean), "scale": alternative["s"]}
    if first == second in _SHIFTS and null["scale"] == alternative["scale"]:
        shift = abs(alternative["loc"] - null["loc"]) / null["scale"]
        _require_comparable(shift)
        return _SHIFTS[first](enclose(shift).upper)
    if first in _LAWS and second in _LAWS:
        laws = _standardized(_LAWS[first](**null), _LAWS[second](**alternative))
        if _may_be_paired(*laws) and _may_be_paired(*laws[::-1]):
            return Curve(Facts.of(DensityPair(laws[1], laws[0])))
    raise BadArgument(f"cannot bound the best test between these {first} and {second}: {_KNOWN}")


def _read(name: str, frozen: Any) -> tuple[str, _Parameters]:
    if isinstance(getattr(frozen, "dist", None), stats.rv_discrete):
        raise BadValue(name, f"is discrete; give its probabilities, as {name}.pmf(outcomes)")
    if not isinstance(getattr(frozen, "dist", None), stats.rv_continuous):
        wanted = "a frozen distribution such as scipy.stats.norm(0, 1), like the other one"
        raise BadValue(name, checks.complaint(wanted, frozen))
    family = frozen.dist
    original: Any = getattr(stats, family.name, None)
    # A subclass may take the name of a family and have another density.
    if type(family) is not original.__class__:
        raise BadValue(name, f"is not of a family of SciPy's own: {_KNOWN}")
    keys = [*(family.shapes or "").replace(",", " ").split(), "loc", "scale"]
    given = {"loc": 0, "scale": 1} | dict(zip(keys, frozen.args, strict=False)) | frozen.kwds
    is_known = family.name in (*_LAWS, "lognorm")
    found = {}
    for key, value in given.items():
        is_positive = key == "scale" or (is_known and key != "loc")
        found[key] = (checks.positive if is_positive else checks.real)(f"{name}'s {key}", value)
        if is_known and key in ("a", "b", "df") and not _LEAST_SHAPE <= value <= LARGEST_SHAPE:
            wanted = f"from {_LEAST_SHAPE:g} to {LARGEST_SHAPE:g}"
            raise BadValue(f"{name}'s {key}", checks.complaint(wanted, value))
    return family.name, {key: _exact(given[key], rounded) for key, rounded in found.items()}


def _exact(value: object, rounded: float) -> Fraction:
    """Two locations that round to one float, as large integers do, can be many scales apart."""
    number: Any = np.asarray(value).item()
    is_ratio = hasattr(number, "as_integer_ratio")
    return Fraction(*number.as_integer_ratio()) if is_ratio else Fraction(rounded)


def _standardized(*laws: Density) -> list[Density]:
    """In the units of the narrower one, where floats resolve both. No test is changed by that."""
    unit = min(laws, key=lambda law: law.scale)
    moved = [
        replace(law, loc=(law.loc - unit.loc) / unit.scale, scale=law.scale / unit.scale)
        for law in laws
    ]
    _require_comparable(*(abs(number) for law in moved for number in (law.loc, law.scale)))
    return moved


def _require_comparable(*ratios: Fraction) -> None:
    if max(ratios) > _MOST_APART:
        raise BadArgument(
            f"p and q differ by more than {_MOST_APART:g} times the smaller scale, so a test all "
            "but always tells them apart; tradeoff.approx_dp(0, 1) is the curve that says so"
        )


def _may_be_paired(law: Density, other: Density) -> bool:
    if isinstance(law, GammaDensity):
        return isinstance(other, GammaDensity | ExponentialDensity) and law.loc == other.loc
    if isinstance(law, BetaDensity):
        is_aligned = (law.loc, law.scale) == (other.loc, other.scale)
        return isinstance(other, BetaDensity | UniformDensity) and is_aligned
    return True
