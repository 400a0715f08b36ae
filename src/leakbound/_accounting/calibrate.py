"""Noise calibration: search for the parameter at which a mechanism just meets a target."""

import inspect
import math
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from leakbound._accounting.guarantee import DEFAULT_TOLERANCE
from leakbound._accounting.leak import Leak, warn_of_width
from leakbound._accounting.targets import RiskLimit, Target, limit_of
from leakbound._core import checks
from leakbound._core.errors import BadArgument, BadValue, NotWhole, Unreachable, WideBoundsWarning
from leakbound._mechanisms.base import Mechanism, require_mechanism
from leakbound._mechanisms.interface import facts_of
from leakbound._numerics.bounds import Bounds, is_within, text_down, text_up
from leakbound._numerics.roots import bracket_crossing
from leakbound._numerics.rounding import log_ratio

_REACH = math.log(1e30)
"""The search covers positive values whose logarithm is at most this far from 0."""
_ANY_VALUE = (0.0, math.inf)
_GROWTH = 4
"""Whole numbers grow by at most this factor, since a mechanism may be as large as its count."""


def calibrate(
    build: Callable[[Any], Mechanism],
    target: Target,
    *,
    integer: bool | None = None,
    bounds: tuple[float, float] = _ANY_VALUE,
    tolerance: float = DEFAULT_TOLERANCE,
) -> float:
    """Noise calibration: the least protective value at which a mechanism meets a privacy target.

    That is the least noise, the most steps or the highest sample rate. The risk must move one way
    as the value grows, and the search finds out which.

    Args:
        build: A function from the parameter to the mechanism.
        target: A privacy level, such as `lb.ApproxDP`, or an `lb.AttackRisk`.
        integer: Whether the parameter is a whole number, so that `build` gets only ints. By
            default it is one if leakbound refuses a fraction for it, as it does for `steps`.
        bounds: The least and the greatest value, both included. `build` is never called outside
            them. The search also keeps to values that leakbound accepts, from 1e-30 to 1e30.
            It tries whole numbers in rising order, each at most 4 times the last, until one is past
            the answer. Other values may be far past it.
        tolerance: The relative accuracy of the accounting, as in `account`.

    Returns:
        A value whose upper bound, as `account` gives it at this tolerance, meets the target. If
        every value does, the riskier end of the range. It is an int for a whole number.

    Raises:
        LeakboundError: No value meets the target, or all do and the range has no riskier end.

    >>> import leakbound as lb
    >>> noise = lb.calibrate(
    ...     lambda z: lb.dpsgd(noise_multiplier=z, sample_rate=0.004, steps=10_000),
    ...     target=lb.ApproxDP(epsilon=3, delta=1e-5),
    ... )
    >>> round(noise, 2)
    0.86
    >>> lb.calibrate(
    ...     lambda n: lb.compose(*[lb.Laplace(scale=8)] * n),
    ...     target=lb.PureDP(epsilon=1), integer=True, bounds=(1, 100),
    ... )
    8
    """
    return calibrate_to_digits(build, target, tolerance, 17, integer=integer, bounds=bounds)


def calibrate_to_digits(
    build: Callable[[Any], Mechanism],
    target: Target,
    tolerance: float,
    digits: int,
    *,
    integer: bool | None = None,
    bounds: tuple[float, float] = _ANY_VALUE,
) -> float:
    """As `calibrate`, but prefer a value that a person can copy, having this many digits."""
    try:
        inspect.signature(build).bind(1.0)
    except TypeError:
        raise BadValue(
            "build",
            "must be a function from the parameter to a mechanism, such as "
            "lambda z: lb.dpsgd(noise_multiplier=z, ...)",
        ) from None
    tolerance = checks.fraction("tolerance", tolerance)
    if integer is not None:
        checks.instance("integer", integer, bool, "True, False or None")
    searching = partial(_Calibration, build, limit_of(target), tolerance, _checked_range(bounds))
    try:
        value = (search := searching(whole=bool(integer))).solve(digits)
    except NotWhole:
        if integer is not None:
            raise
        value = (search := searching(whole=True)).solve(digits)
    leak, risk = Leak(build(value), tolerance), search.risk(value)
    if leak.is_unsettled(risk):
        reached = search.limit.real(build(value), tolerance)
        warn_of_width(search.limit.name, reached, tolerance, stacklevel=4)
    elif (
        is_within(risk, tolerance)
        and not leak.is_known_by_divergences
        and search.may_be_wasteful(value)
    ):
        warnings.warn(
            f"{value:.6g} meets the target, but the risk depends on it so little that it may be "
            f"more than {tolerance:g} of itself from the limit; a smaller tolerance gets closer",
            WideBoundsWarning,
            stacklevel=3,
        )
    return value


def _checked_range(bounds: object) -> tuple[float, float]:
    ends = checks.each("bounds", bounds, lambda name, end: checks.at_least(name, end, 0))
    if len(ends) != 2 or ends[0] > ends[1]:
        wanted = "a least and a greatest value, such as (1, 1000)"
        raise BadValue("bounds", checks.complaint(wanted, bounds))
    return ends[0], ends[1]


class _Calibration:
    """Works on the logarithm of the value, and remembers every risk that it has computed."""

    def __init__(
        self,
        build: Callable[[Any], Mechanism],
        limit: RiskLimit,
        tolerance: float,
        bounds: tuple[float, float],
        *,
        whole: bool,
    ) -> None:
        self.limit = limit
        self._build = build
        self._tolerance = tolerance
        self._risks: dict[float, Bounds] = {}
        self._toward_safety = 0
        self._whole, self._bounds = whole, bounds
        least, most = max(bounds[0], math.exp(-_REACH)), min(bounds[1], math.exp(_REACH))
        if whole and least <= most:
            least, most = math.ceil(least), math.floor(most)
        if least > most:
            wanted = "around a whole number from 1" if whole else "around a number from 1e-30"
            raise BadValue("bounds", checks.complaint(f"{wanted} to 1e30", bounds))
        self._least, self._most = least, most

    def risk(self, value: float) -> Bounds:
        if value not in self._risks:
            mechanism = require_mechanism("what build returns", self._build(value))
            self._risks[value] = self.limit.accounted(mechanism, self._tolerance)
        return self._risks[value]

    def solve(self, digits: int) -> float:
        direction = self._find_direction()
        if direction is None:
            return self._when_every_value_passes()
        risky, safe = direction
        toward_safety = self._toward_safety = 1 if safe > risky else -1
        if self._whole:
            risky, safe = self._climb()[::toward_safety]
        start, step = self._first_guess(risky, safe)
        failing, passing = bracket_crossing(
            lambda place: self._excess(self._value_at(toward_safety * place)),
            start=toward_safety * start,
            step=step,
            absolute=self._precision(),
            least=-_REACH,
            most=_REACH,
        )
        if passing == math.inf:
            raise self._unreachable()
        best = self._value_at(toward_safety * passing)
        if self._whole and failing > -math.inf:
            return self._last_whole_number(int(best), int(self._value_at(toward_safety * failing)))
        # Where the risk jumps at whole numbers, as with epochs, the search stops just short of one.
        whole = float(round(best))
        is_near = 0 < (best - whole) * toward_safety <= 2 * self._precision() * best
        if is_near and not self._whole and not self._refusal(whole) and self._excess(whole) <= 0:
            return whole
        short = float((text_up if toward_safety > 0 else text_down)(best, digits))
        return best if self._whole or self._refusal(short) or self._excess(short) > 0 else short

    def may_be_wasteful(self, value: float) -> bool:
        """Whether a value that is riskier by the tolerance is not known to miss the target."""
        if self._whole or not self._toward_safety:
            return False
        riskier = value * (1 + self._tolerance) ** -self._toward_safety
        if not self._least < riskier < self._most or self._refusal(riskier):
            return False
        return self.risk(riskier).lower <= self.limit.value and self.risk(riskier) != self.risk(
            value
        )

    def _excess(self, value: float) -> float:
        return log_ratio(self.risk(value).upper, self.limit.value)

    def _precision(self) -> float:
        """The search need not be sharper than the bounds are, which for a closed form is very."""
        risks = [risk for risk in self._risks.values() if 0 < risk.upper < math.inf]
        exact = bool(risks) and all(is_within(risk, 1e-10) for risk in risks)
        return 1e-12 if exact else self._tolerance / 10

    def _refusal(self, value: float) -> BadValue | None:
        """Why this value is out of the parameter's range, if it is."""
        if not self._bounds[0] <= value <= self._bounds[1]:
            return BadValue("the value", "is outside the bounds")
        try:
            self._build(value)
        except BadValue as error:
            if isinstance(error, NotWhole) and not self._whole:
                raise
            return error
        return None

    def _value_at(self, place: float) -> float:
        """The value with this logarithm, or else the nearest one that `build` accepts."""
        value = self._rounded(min(max(math.exp(place), self._least), self._most))
        if not self._risks or not self._refusal(value):
            return value
        accepted = min(self._risks, key=lambda known: abs(math.log(known / value)))
        while (middle := self._rounded((accepted + value) / 2)) not in (accepted, value):
            accepted, value = (accepted, middle) if self._refusal(middle) else (middle, value)
        self._least, self._most = (
            (self._least, accepted) if value > accepted else (accepted, self._most)
        )
        return accepted

    def _rounded(self, value: float) -> float:
        return round(value) if self._whole else value

    def _probes(self) -> Iterator[float]:
        """Accepted values, ever further from 1 on both sides."""
        stride = math.log(_GROWTH)
        rising = [stride * count for count in range(math.ceil(_REACH / stride))]
        for distance in (*(rising if self._whole else (0, 0.7, 2, 5, 10, 20, 40)), _REACH):
            for place in (distance, -distance):
                value = self._value_at(place)
                if self._risks or not self._refusal(value):
                    yield value

    def _find_direction(self) -> tuple[float, float] | None:
        """Two values, of which the first is the riskier; or None if all values pass."""
        for value in self._probes():
            self.risk(value)
            risky = max(self._risks, key=lambda known: self._risks[known].lower)
            safe = min(self._risks, key=lambda known: self._risks[known].upper)
            if self._risks[risky].lower > self._risks[safe].upper:
                return risky, safe
        if not self._risks:
            raise self._refusal(self._value_at(0.0)) or BadArgument("build accepts no value")
        ends = min(self._risks), max(self._risks)
        risky, safe = sorted(ends, key=self._excess, reverse=True)
        if self._excess(safe) > 0:
            raise self._unreachable()
        return (risky, safe) if self._excess(risky) > 0 else None

    def _climb(self) -> list[float]:
        """The two largest whole numbers tried, on rising to the first that is past the answer."""
        top, rises_to_safety = max(self._risks), self._toward_safety > 0
        while (self._excess(top) > 0) == rises_to_safety and top < self._most:
            top = self._value_at(math.log(_GROWTH * top))
        self._most = top
        return sorted(self._risks)[-2:]

    def _when_every_value_passes(self) -> float:
        """The riskier end of the range, by a measure that tells apart even tiny leaks."""
        least, most = min(self._risks), max(self._risks)
        low, high = (
            facts_of(self._build(value)).product.total_variation_bound for value in (least, most)
        )
        if most < math.exp(_REACH) / 2 and high >= low:
            return most
        if high <= low and self._whole and self._bounds[0] > 0:
            return least
        if high <= low and not self._whole:
            return 0.0 if not self._refusal(0.0) and self._excess(0.0) <= 0 else least
        raise BadArgument(
            f"every value from {least:g} to {most:g} meets the target, so there is no limit to "
            "find; tighten the target, or calibrate another parameter"
        )

    def _first_guess(self, risky: float, safe: float) -> tuple[float, float]:
        """Where a power law through two probes meets the target, and how far off that may be."""
        span = math.log(safe / risky)
        share = self._excess(risky) / (self._excess(risky) - self._excess(safe) or math.nan)
        if not math.isfinite(share) or share == 0:
            return math.log(risky if self._excess(risky) <= 0 else safe), abs(span)
        guess = math.log(risky) + span * min(max(share, -1.0), 6.0)
        slope = (self._excess(risky) - self._excess(safe)) / abs(span)
        miss = abs(self._excess(self._value_at(guess))) / slope
        return guess, min(max(miss, self._tolerance / 10), 1.0)

    def _last_whole_number(self, passing: int, failing: int) -> int:
        while abs(passing - failing) > max(1, passing >> 40):
            middle = (passing + failing) // 2
            passing, failing = (passing, middle) if self._excess(middle) > 0 else (middle, failing)
        return passing

    def _unreachable(self) -> Unreachable:
        best = min(risk.upper for risk in self._risks.values())
        certain = all(risk.lower > self.limit.value for risk in self._risks.values())
        return Unreachable(
            f"the target cannot be {'met' if certain else 'certified at this tolerance'}: "
            f"from {min(self._risks):g} to {max(self._risks):g}, the least {self.limit.name} "
            f"is {text_up(best)}",
            self.limit.advice,
        )
