"""What a mechanism states about itself, for the accountant and for the combinators around it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from leakbound._core.errors import BadArgument
from leakbound._core.levels import Amounts
from leakbound._privacy_loss.facts import Facts
from leakbound._privacy_loss.group_privacy import Change
from leakbound._privacy_loss.witnesses import Use

SHARED_DRAW = (
    "runs on the same fixed batches do not compose; count all their passes in the epochs of one "
    "sampler.mechanism(...), or give each run a sampler of its own"
)


class Statements(ABC):
    """The private half of `Mechanism`. Each default is safe for a leaf that says no more."""

    @abstractmethod
    def _facts(self) -> Facts:
        """Dominating pairs for one privacy unit, rounded to the side that leaks more."""

    @abstractmethod
    def _assumptions(self) -> list[str]:
        """What must be true of the real release for the facts to hold, in plain words."""

    def _bounds(self, change: Change) -> list[Facts]:
        """Facts that each hold for this change to the data. The best of them gives `upper`.

        By default they follow from group privacy, which needs `_facts` to hold at any size.
        """
        return [change.chained(self._facts())]

    def _witnesses(self, change: Change, use: Use) -> list[Facts]:
        """Pairs that some release fitting the description attains. The worst gives `lower`."""
        return []

    def _is_tight(self) -> bool:
        """Whether it has just one bound for one unit, which is also its witness for any use."""
        return False

    def _is_generic(self) -> bool:
        """Whether it fits any statistic of the data whose neighbors have a witness's pairs."""
        return False

    def _has_uniform_witnesses(self) -> bool:
        """Whether each witness for one unit can be had with all units alike on one side.

        Any sample that misses the unit then looks like that side.
        """
        return self._is_generic()

    def _typed_amounts(self) -> Amounts:
        """Costs that follow exactly from the typed numbers, so that ten of 0.1 make just 1."""
        return {}

    def _made_of(self) -> Sequence["Statements"]:
        """The mechanisms directly inside it."""
        return ()

    def _is_for_groups(self) -> bool:
        """Whether some part of it is accounted for several units at once."""
        return any(part._is_for_groups() for part in self._made_of())

    def _is_for_one_size(self) -> bool:
        """Whether the bound of some part holds only for the number of units that it names."""
        return any(part._is_for_one_size() for part in self._made_of())

    def _limits_replacement(self) -> bool:
        """Whether some part covers only some of the units that could take a unit's place."""
        return any(part._limits_replacement() for part in self._made_of())

    def _draws(self) -> list[int]:
        """The secret draws, by name, that its bound takes to serve no other release."""
        return [draw for part in self._made_of() for draw in part._draws()]


def sole_use(draw: int) -> str:
    """A ledger finds an earlier use of the draw by this very text."""
    return f"No other run uses the fixed batches named {draw:016x}."


def require_fresh_draws(draws: Sequence[int]) -> None:
    if len(set(draws)) < len(draws):
        raise BadArgument(SHARED_DRAW)


def of_a_part(use: Use) -> Use:
    """What a witness of one part of a composition must be good for."""
    return use if use == "divergence" else "part"
