"""Privacy amplification by subsampling: the bounds and witnesses of a sampled release."""

from fractions import Fraction

from leakbound._core.errors import BadArgument, NeighborMismatch
from leakbound._core.neighbors import Neighbors
from leakbound._mechanisms.statements import Statements
from leakbound._numerics.bounds import enclose
from leakbound._privacy_loss import witnesses
from leakbound._privacy_loss.facts import Facts
from leakbound._privacy_loss.group_privacy import ONE_UNIT, Change, is_mixture, poisson_sampled
from leakbound._privacy_loss.pairs.finite import FinitePair
from leakbound._privacy_loss.pairs.shift import ShiftPair
from leakbound._privacy_loss.witnesses import Use

FIXED_SIZE_ASSUMPTIONS = (
    "Each sample is a fresh uniform draw of a fixed number of units, and stays secret.",
    "The release gets the sample in a random order or ignores its order, and any number of rows "
    "that it names is that of the sample.",
)


def nested_rate(first: float, second: float) -> float:
    return enclose(Fraction(first) * Fraction(second)).upper


def require_single_units(inner: Statements, method: str) -> None:
    if inner._is_for_groups():
        raise BadArgument(
            "cannot sample a release that is accounted for a group, whose units would be "
            f"sampled one by one; call {method} first, and then group"
        )


def require_any_replacement(inner: Statements, neighbors: Neighbors) -> None:
    """A unit that joins a sample of fixed size takes the place of another, which may be any."""
    if neighbors.relation != "replace":
        way_out = "give the release replace neighbors, with its sensitivity for those"
        if neighbors.relation == "add_remove":
            way_out += ", call as_replace first, or use poisson_sampled"
        raise NeighborMismatch(
            f"sampled_without_replacement needs replace neighbors, not {neighbors}; {way_out}"
        )
    if inner._limits_replacement():
        raise BadArgument(
            "cannot sample a parallel composition without replacement, since a unit may take the "
            "place of one in another part; sample each part by itself"
        )


def poisson_bounds(inner: Statements, rate: float, change: Change) -> list[Facts]:
    """Under add/remove neighbors."""
    found = inner._bounds(ONE_UNIT)
    is_exact = all(
        one.product.single if change == ONE_UNIT else is_mixture(one, change) for one in found
    )
    # A polygon's cut tail, or a chain, can cost more than sampling saves.
    unsampled = [] if is_exact or rate == 0 else inner._bounds(change)
    return [*(poisson_sampled(one, rate, change) for one in found), *unsampled]


def fixed_size_bounds(inner: Statements, rate: float, change: Change) -> list[Facts]:
    """Under replace neighbors. Every data set along a chain has the same size, and so rate."""
    if rate in (0, 1):
        return inner._bounds(change) if rate else [Facts()]
    found = inner._bounds(ONE_UNIT)
    # Any other pair becomes a polygon, whose cut tail hides the pair's own divergences.
    is_exact = change == ONE_UNIT and all(
        isinstance(one.product.single, ShiftPair | FinitePair) for one in found
    )
    unsampled = [] if is_exact else inner._bounds(change)
    return [*(change.chained(one.sampled_without_replacement(rate)) for one in found), *unsampled]


def fixed_size_witnesses(inner: Statements, rate: float, change: Change, use: Use) -> list[Facts]:
    """If all the others are alike, it makes no difference whom the unit pushes out."""
    if rate == 1:
        return inner._witnesses(change, use)
    if rate == 0 or not inner._has_uniform_witnesses():
        return []
    return secret_sample_witnesses(inner, rate, ONE_UNIT, use)


def secret_sample_witnesses(
    inner: Statements, rate: float, change: Change, use: Use
) -> list[Facts]:
    def of(one: Facts) -> Facts:
        is_one_pair = [count for _, count in one.product.factors] == [1]
        if change == ONE_UNIT or not (is_one_pair and inner._is_generic()):
            # Any other units that change can be ones that the release ignores.
            return witnesses.sampled(one, rate)
        if is_mixture(one, change):
            return poisson_sampled(one, rate, change)
        return witnesses.sampled_chain(one, rate, change)

    is_alone = use != "divergence" and change == ONE_UNIT
    found = inner._witnesses(ONE_UNIT, use if is_alone else "part")
    return [of(one) for one in witnesses.affordable(found)]


def shown_sample_witnesses(inner: Statements, rate: float) -> list[Facts]:
    found = inner._witnesses(ONE_UNIT, "part") if inner._is_generic() else []
    return [witnesses.shown_sample(one, rate) for one in witnesses.affordable(found)]
