"""What every local DP protocol has: an epsilon, a mechanism, and exact coins."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from fractions import Fraction

from leakbound._core import checks
from leakbound._core.errors import BadValue
from leakbound._core.neighbors import Neighbors
from leakbound._mechanisms.base import Mechanism
from leakbound._mechanisms.basic.shuffled_reports import ShuffledReports
from leakbound._noise.uniform import Flags, exp_between, integers_below

OUTCOMES = 2**62
"""Every probability is a whole number of these, rounded towards more noise."""


def coins(outcomes: int, size: int) -> Flags:
    return integers_below(OUTCOMES, size) < outcomes


@dataclass(frozen=True, kw_only=True)
class LocalProtocol(ABC):
    epsilon: float
    neighbors: Neighbors = Neighbors.replace()  # noqa: RUF009

    def __post_init__(self) -> None:
        epsilon = checks.positive("epsilon", self.epsilon)
        if not 1e-6 <= epsilon <= 700:
            raise BadValue("epsilon", checks.complaint("a number from 1e-6 to 700", self.epsilon))
        checks.instance("neighbors", self.neighbors, Neighbors, "like lb.Neighbors.replace()")
        if self.neighbors.relation != "replace":
            raise BadValue(
                "neighbors", "must be replace: a report hides an answer, not taking part"
            )
        checks.store(self, epsilon=epsilon)

    @property
    @abstractmethod
    def mechanism(self) -> Mechanism:
        """What one report of each person leaks. Further reports of theirs compose."""

    def shuffled(self, *, reports: int) -> Mechanism:
        """Amplification by shuffling: what is leaked if the reports come in a secret random order.

        It holds against whoever sees only the shuffled reports, or what `estimate` makes of them.

        Args:
            reports: The least number of honest reports that are shuffled together.
        """
        return ShuffledReports(
            epsilon=self.epsilon,
            reports=reports,
            categories=self._responses,
            neighbors=self.neighbors,
        )

    @property
    def _responses(self) -> int | None:
        """The number of categories, if a report is plain randomized response."""
        return None

    def _odds(self, parts: int = 1) -> Fraction:
        """Just under exp(epsilon / parts), for the float and for the decimal."""
        epsilon = min(Fraction(self.epsilon), checks.as_typed(self.epsilon)) / parts
        return 1 / Fraction(exp_between(epsilon, epsilon, digits=40)[1])
