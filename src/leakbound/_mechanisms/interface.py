"""What the other packages may ask of a mechanism.

A subclass states these through underscored methods, which keeps them out of the users' API.
"""

from leakbound._core.levels import Amounts
from leakbound._mechanisms.base import Mechanism
from leakbound._mechanisms.leaf import Leaf
from leakbound._mechanisms.statements import sole_use
from leakbound._privacy_loss.facts import Facts
from leakbound._privacy_loss.group_privacy import ONE_UNIT
from leakbound._privacy_loss.witnesses import Use


def facts_of(mechanism: Mechanism) -> Facts:
    """Dominating pairs for one privacy unit."""
    return mechanism._facts()


def alternative_facts(mechanism: Mechanism) -> list[Facts]:
    """Analyses that each hold for one privacy unit. The best of them gives the upper bound."""
    return mechanism._bounds(ONE_UNIT)


def witnesses_of(mechanism: Mechanism, use: Use) -> list[Facts]:
    """Pairs that some release fitting the description attains. They give the lower bound."""
    return mechanism._witnesses(ONE_UNIT, use)


def is_tight(mechanism: Mechanism) -> bool:
    """Whether its one analysis is attained, and so is its own witness."""
    return mechanism._is_tight()


def assumptions_of(mechanism: Mechanism) -> list[str]:
    """What must be true of the real release, in sentences, each once."""
    return list(dict.fromkeys(mechanism._assumptions()))


def draws_of(mechanism: Mechanism) -> list[str]:
    """Those of its assumptions that no other charge may have, since each names a secret draw."""
    return [*map(sole_use, mechanism._draws())]


def typed_cost(mechanism: Mechanism) -> Amounts:
    """The costs that follow exactly from the decimals that were typed."""
    return mechanism._typed_amounts()


def kind_of(leaf: type[Leaf]) -> str:
    """Its name in plans and ledgers."""
    return leaf._kind
