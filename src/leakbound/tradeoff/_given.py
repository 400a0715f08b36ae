"""Trade-off curves from distributions, points, a function, privacy levels or log-concave noise."""

import math
from collections.abc import Callable, Iterable
from fractions import Fraction
from typing import Protocol

import numpy as np

from leakbound._core import checks
from leakbound._core.errors import BadArgument, BadValue, NotATradeOff
from leakbound._core.levels import ApproxDP, PureDP
from leakbound._numerics.convex import lowest_between
from leakbound._numerics.rounding import Floats
from leakbound._privacy_loss.curves.polygon import ONE, Polygon, fixed
from leakbound._privacy_loss.pairs.tangents import level_lines
from leakbound.tradeoff._curve import Curve, curve_of

_ROUNDING = 1e-12
"""How far a user's own numbers may miss a law, or the truth, through rounding alone."""


class ContinuousDistribution(Protocol):
    """A continuous distribution, such as a frozen one of `scipy.stats`."""

    def cdf(self, x: Floats, /) -> Floats: ...
    def sf(self, x: Floats, /) -> Floats: ...
    def ppf(self, probability: Floats, /) -> Floats: ...
    def isf(self, probability: Floats, /) -> Floats: ...
    def logpdf(self, x: Floats, /) -> Floats: ...


def from_distributions(
    p: Iterable[float] | ContinuousDistribution, q: Iterable[float] | ContinuousDistribution
) -> Curve:
    """The curve of two distributions, by the Neyman-Pearson lemma.

    Both are lists of probabilities of the same outcomes, or both are frozen distributions of
    `scipy.stats`, in families whose likelihood ratio has a known shape:

    - any two of `norm`, `laplace`, `expon` and `uniform`;
    - two of `gamma`, `chi2` and `expon`, or two of `lognorm`, with the same `loc`;
    - two of `beta` and `uniform`, on the same interval;
    - two of `logistic`, with the same `scale`.

    Args:
        p: The distribution under the null hypothesis, which gives the false positives.
        q: The distribution under the alternative.

    Raises:
        LeakboundError: They are of other families. No values of a density bound it in between.

    >>> from scipy import stats
    >>> from leakbound import tradeoff
    >>> tradeoff.from_distributions([0.75, 0.25], [0.25, 0.75])(0.25)
    0.25
    >>> round(tradeoff.from_distributions(stats.norm(0, 1), stats.norm(0, 2))(0.05), 4)
    0.6729
    """
    if hasattr(p, "cdf") or hasattr(q, "cdf"):
        # It loads scipy.stats and FLINT, which are slow to start.
        from leakbound.tradeoff._continuous import continuous_curve

        return continuous_curve(p, q)
    null, alternative = (
        [fixed(mass) for mass in checks.distribution(name, masses)]
        for name, masses in (("p", p), ("q", q))
    )
    if len(null) != len(alternative):
        raise BadValue("q", f"must be as long as p, got {len(alternative)} and {len(null)}")
    null_total, alternative_total = sum(null), sum(alternative)
    fpr, miss = 0, alternative_total
    points = []
    for alarm, hit in sorted(
        zip(null, alternative, strict=True),
        key=lambda masses: Fraction(masses[0], sum(masses) or 1),
    ):
        fpr, miss = fpr + alarm, miss - hit
        points.append((fpr * ONE // null_total, miss * ONE // alternative_total))
    return curve_of(Polygon.hull(points))


def from_points(fpr: Iterable[float], fnr: Iterable[float]) -> Curve:
    """The curve that is straight between these points.

    For samples of a curve that bends between them, use `from_function`: chords lie above it.

    Args:
        fpr: False-positive rates, rising from 0 to 1.
        fnr: The false-negative rate at each.

    Raises:
        LeakboundError: The points are not those of a trade-off function.
    """
    rates, misses = (
        checks.each(name, values, checks.probability)
        for name, values in (("fpr", fpr), ("fnr", fnr))
    )
    if len(rates) != len(misses):
        raise BadValue("fnr", f"must be as long as fpr, got {len(misses)} and {len(rates)}")
    if len(rates) < 2 or (rates[0], rates[-1]) != (0, 1) or min(np.diff(rates)) <= 0:
        raise BadValue("fpr", "must rise from 0 to 1, with no value twice")
    _require_trade_off(np.array(rates), np.array(misses))
    polygon = Polygon.hull(zip(map(fixed, rates), map(fixed, misses), strict=True))
    return curve_of(polygon, {"family": "points", "fpr": list(rates), "fnr": list(misses)})


def from_function(function: Callable[[float], float]) -> Curve:
    """A curve just under a trade-off function that is accurate to 1e-12.

    Args:
        function: From a false-positive rate to the least false-negative rate.

    Raises:
        LeakboundError: At one of some thousands of rates, the function is seen not to be convex,
            continuous, non-increasing and from 0 to 1 - fpr.
    """
    if not callable(function):
        raise BadValue(
            "function", checks.complaint("a function of the false-positive rate", function)
        )
    ends = np.geomspace(1e-9, 0.02, 300)
    rates = np.unique(np.concatenate([np.linspace(0, 1, 1501), ends, 1 - ends]).round(13))
    misses = np.array([function(rate) for rate in rates.tolist()], dtype=float)
    _require_trade_off(rates, misses)
    # A convex function can jump only at an end: at 0, by more than all its later fall allows.
    if misses[0] - function(1e-300) > 1e-6 + 1e4 * (misses[1] - misses[2]):
        raise NotATradeOff("not a trade-off function: it is not continuous at fpr 0")
    low = misses - _ROUNDING
    between, heights = lowest_between(rates, low, misses + _ROUNDING)
    xs, ys = np.append(rates, between).tolist(), np.append(low, heights).clip(0, 1).tolist()
    return curve_of(Polygon.hull(zip(map(fixed, xs), map(fixed, ys), strict=True)))


def is_valid(function: Callable[[float], float]) -> bool:
    """Whether a function passes the checks of `from_function`.

    Args:
        function: From a false-positive rate to the least false-negative rate.

    >>> from leakbound import tradeoff
    >>> tradeoff.is_valid(lambda fpr: (1 - fpr) ** 2), tradeoff.is_valid(lambda fpr: 1 - fpr**2)
    (True, False)
    """
    try:
        from_function(function)
    except NotATradeOff:
        return False
    return True


def _require_trade_off(rates: Floats, misses: Floats) -> None:
    spans = (rates[1:-1] - rates[:-2]) / (rates[2:] - rates[:-2])
    chords = misses[:-2] + spans * (misses[2:] - misses[:-2])
    for fails, at, fault in (
        (~(misses >= -_ROUNDING), rates, "it is negative or not a number"),
        (misses > 1 - rates + _ROUNDING, rates, "it is above 1 - fpr, which guessing achieves"),
        (np.diff(misses) > _ROUNDING, rates[1:], "it rises"),
        (misses[1:-1] > chords + _ROUNDING, rates[1:-1], "it is not convex"),
    ):
        if fails.any():
            raise NotATradeOff(f"not a trade-off function: {fault} at fpr {at[fails.argmax()]:g}")


def from_levels(levels: Iterable[ApproxDP | PureDP]) -> Curve:
    """The curve that follows from meeting all of several (epsilon, delta) levels.

    Args:
        levels: Each an `lb.ApproxDP` or an `lb.PureDP`.
    """
    wanted = "a list of lb.ApproxDP or lb.PureDP"
    lines = []
    for level in levels if isinstance(levels, Iterable) else [levels]:
        if not isinstance(level, ApproxDP | PureDP):
            raise BadValue("levels", checks.complaint(wanted, level))
        lines += level_lines(level.epsilon, level.delta if isinstance(level, ApproxDP) else 0.0)
    return curve_of(Polygon.symmetric_envelope(lines))


def log_concave(noise: ContinuousDistribution, shift: float) -> Curve:
    """The curve of additive noise with a log-concave density, against the same noise shifted up.

    Args:
        noise: A continuous distribution, such as `scipy.stats.norm()`. Its functions are trusted to
            1e-12 of their values.
        shift: The sensitivity.

    Raises:
        LeakboundError: The likelihood ratio is seen to fall, as Cauchy's does.
    """
    shift = checks.nonnegative("shift", shift)
    if not all(hasattr(noise, name) for name in ("cdf", "sf", "ppf", "isf", "logpdf")):
        raise BadValue("noise", checks.complaint("like scipy.stats.norm()", noise))
    tails = np.concatenate([np.geomspace(1e-30, 1e-3, 200), np.linspace(1e-3, 0.5, 400)])
    with np.errstate(all="ignore"):
        quantiles = np.concatenate([noise.ppf(tails), noise.isf(tails)])
        x = np.unique(np.concatenate([quantiles, quantiles + shift]))
        null, alternative = noise.logpdf(x), noise.logpdf(x - shift)
        keep = np.isfinite(x) & (np.abs(alternative - null) < 690)
        x, loss = x[keep], (alternative - null)[keep]
        errors = _ROUNDING * (1 + np.abs(null) + np.abs(alternative))[keep]
        rates, misses = noise.sf(x), noise.cdf(x - shift)
    if (np.diff(loss) < -1e3 * (errors[1:] + errors[:-1])).any():
        raise BadArgument(
            "the noise is not log-concave, so a threshold is not the best test; "
            "derive its curve and use from_function"
        )
    lines = []
    for ratio, rate, miss, error in zip(np.exp(loss), rates, misses, errors, strict=True):
        n, d = float(ratio * (1 + error)).as_integer_ratio()
        height = float((miss + ratio * rate) * (1 - 3 * error))
        if math.isfinite(height):
            lines.append((n, d, d * fixed(height)))
    return curve_of(Polygon.envelope(lines))
