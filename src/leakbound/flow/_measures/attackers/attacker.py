"""What the bounds on a capacity need to know of an attacker."""

from abc import abstractmethod

from leakbound._numerics.rounding import Floats
from leakbound.flow._measures.base import BeliefMeasure
from leakbound.flow._measures.means import ARITHMETIC, Average


class Attacker(BeliefMeasure):
    """Its value is the best inner mean of a guess's payoffs, which do not depend on the prior."""

    _is_interior = False
    """Whether every secret stays possible, so that a prior with zeros stands for a limit."""

    def _inner_mean(self) -> Average:
        return ARITHMETIC

    @abstractmethod
    def _payoffs(self, beliefs: Floats) -> Floats:
        """For each belief, what its best guess earns at each secret."""

    @abstractmethod
    def _range(self, secrets: int) -> tuple[float, float]:
        """The least and greatest that a value can be."""

    def _menu(self, secrets: int) -> Floats | None:
        """The payoffs of every guess, if they are listed."""
        return None
