"""Split a release's privacy budget among its measurements, and calibrate their noise."""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from fractions import Fraction

from leakbound._accounting.calibrate import calibrate
from leakbound._accounting.guarantee import DEFAULT_TOLERANCE, ignoring_width
from leakbound._accounting.targets import just_within, limit_of
from leakbound._core.errors import BadArgument, BadValue, Unreachable
from leakbound._core.levels import GDP, ApproxDP, Level, PureDP, amounts_of
from leakbound._core.neighbors import Neighbors
from leakbound._mechanisms.base import Mechanism
from leakbound._mechanisms.composition import compose
from leakbound._numerics.bounds import enclose_root, text_up
from leakbound.release._measure.measurements import BudgetShare, Family, Law, Measurement

_LEAST_GAIN = 1.01
"""A smaller gain in epsilon is not worth the cost's delta."""


class Laws(dict[Measurement, Law]):
    """The noise on each measurement."""

    adds_up = False
    """Whether their epsilons add up to at most the cost's, with no help from its delta."""


def calibrated_laws(
    weights: Mapping[Measurement, Fraction],
    cost: Level,
    families: Iterable[Family],
    extra: list[Mechanism],
    neighbors: Neighbors,
) -> Laws:
    """Laws that, with the extra mechanisms, are certified to meet the cost as it was typed.

    Of the noise families that can meet it, that with the least `log_mean_noise` is used.
    """
    whole = sum(weight for measurement, weight in weights.items() if measurement.leaks)

    fixed = [
        one.law(BudgetShare("laplace", Fraction(0), neighbors)).mechanism
        for one in weights
        if one.is_fixed
    ]
    if fixed:
        limit = limit_of(just_within(cost))
        least = limit.accounted(compose(*fixed, *extra), DEFAULT_TOLERANCE).upper
        if least > limit.value:
            raise BadArgument(
                f"the models as given reach {limit.name} {text_up(least)}, which is over the cost; "
                "raise it, or leave out their tempering so that it is calibrated"
            )

    def laws(family: Family, amount: Fraction) -> Laws:
        return Laws(
            (one, one.law(BudgetShare(family, amount * weight / (whole or 1), neighbors)))
            for one, weight in weights.items()
        )

    def guessed(family: Family, factor: float = 1) -> Laws:
        amount = Fraction(_first_guess(cost, family)) * Fraction(factor)
        return laws(family, amount if family == "laplace" else amount**2)

    def whole_release(found: Laws) -> Mechanism:
        return compose(*(law.mechanism for law in found.values()), *extra)

    def is_over(found: Laws) -> bool:
        """Whether a quick, rough account already shows that they miss the cost."""
        limit = limit_of(just_within(cost))
        return limit.accounted(whole_release(found), 0.05).lower > limit.value

    def fitted(family: Family) -> Laws:
        def factor() -> float:
            return calibrate(lambda x: whole_release(guessed(family, x)), just_within(cost))

        if family != "laplace" or not isinstance(cost, PureDP | ApproxDP) or fixed:
            return guessed(family, factor())
        # The epsilons add up exactly, and the accountant seldom gains on that with a delta.
        may_gain = amounts_of(cost).get("delta") and not is_over(guessed(family, _LEAST_GAIN))
        if may_gain and (gain := factor()) > _LEAST_GAIN:
            return guessed(family, gain)
        exact = laws(family, amounts_of(cost)["epsilon"])
        exact.adds_up = True
        return exact

    def noise(found: Laws) -> float:
        return log_mean_noise(found, weights)

    def is_beaten(family: Family, best: Laws) -> bool:
        """Whether it is over the cost while still the noisier, which spares its calibration."""
        factor = 0.99 * math.exp(min(noise_at_guess[family] - noise(best), 1))
        with suppress(BadValue):
            return noise(probe := guessed(family, factor)) > noise(best) and is_over(probe)
        return False

    if not whole:
        free = laws("laplace", Fraction(1))
        free.adds_up = not fixed
        return free
    noise_at_guess = dict.fromkeys(families, math.inf)
    options: list[Laws] = []
    for family in noise_at_guess if len(noise_at_guess) > 1 else ():
        with suppress(BadValue):
            noise_at_guess[family] = noise(guessed(family))
    for family in sorted(noise_at_guess, key=noise_at_guess.__getitem__):
        with suppress(BadValue, Unreachable), ignoring_width():
            if not any(is_beaten(family, best) for best in options):
                options.append(fitted(family))
    if not options:
        raise BadArgument(
            "the cost is too small for these queries; raise it, or lower their bounds"
        )
    return min(options, key=noise)


def log_mean_noise(laws: Laws, weights: Mapping[Measurement, Fraction]) -> float:
    """The log of the noise levels' weighted geometric mean. The family with the least is used.

    That mean ranks the families alike whatever the unit of each measurement is.
    """
    whole = sum(weights.values())
    return sum(
        float(weight / whole) * math.log(laws[one].noise_level)
        for one, weight in weights.items()
        if weight
    )


def noise_families(cost: Level) -> list[Family]:
    """Those that have a guarantee of this kind."""
    if not next(iter(amounts_of(cost).values())):
        return []
    if isinstance(cost, PureDP) or (isinstance(cost, ApproxDP) and not cost.delta):
        return ["laplace"]
    # Discrete Gaussian noise has no certified mu.
    return ["laplace", "gaussian" if isinstance(cost, GDP) else "discrete_gaussian"]


def _first_guess(cost: Level, family: Family) -> float:
    """About the total epsilon under Laplace noise, or the total mu under Gaussian."""
    if isinstance(cost, ApproxDP) and family != "laplace":
        rarity = -math.log(cost.delta)
        return (
            1.25
            * math.sqrt(2)
            * cost.epsilon
            / (math.sqrt(rarity + cost.epsilon) + math.sqrt(rarity))
        )
    if isinstance(cost, PureDP | ApproxDP):
        return cost.epsilon
    return enclose_root(next(iter(amounts_of(cost).values()))).upper
