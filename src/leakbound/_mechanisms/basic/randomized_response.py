"""Randomized response, over two or more categories."""

import math
from dataclasses import dataclass

import numpy as np

from leakbound._core import checks
from leakbound._core.errors import BadValue
from leakbound._core.levels import Amounts, pure_amounts
from leakbound._mechanisms.leaf import Leaf
from leakbound._numerics.rounding import SIDES, SLACK, TINY, outward
from leakbound._privacy_loss.facts import Facts
from leakbound._privacy_loss.group_privacy import Change
from leakbound._privacy_loss.pairs.finite import FinitePair, ResponsePair
from leakbound._privacy_loss.pairs.outcomes import Outcomes
from leakbound._privacy_loss.witnesses import Use


@dataclass(frozen=True, kw_only=True)
class RandomizedResponse(Leaf):
    """Randomized response (Warner, 1965), over two or more categories.

    Neighbors may change which category is true. If each person sends their own report, as in local
    DP, taking part is not hidden: use replace neighbors.

    Args:
        epsilon: The true category is reported exp(epsilon) times as often as each other.
        categories: The number of categories.
        uniform_blank: Under zero-out neighbors, whether a blank reports every category equally
            often, which leaks less than a change of category.
        neighbors: The neighboring relation and the privacy unit.

    >>> import math, leakbound as lb
    >>> coin = lb.RandomizedResponse(epsilon=math.log(3))
    >>> round(lb.account(coin.repeated(100)).epsilon(delta=1e-5).upper, 2)
    90.78
    """

    _kind = "randomized_response"

    epsilon: float
    categories: int = 2
    uniform_blank: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.store(
            self,
            epsilon=checks.nonnegative("epsilon", self.epsilon),
            categories=checks.whole("categories", self.categories, least=2),
        )
        checks.instance("uniform_blank", self.uniform_blank, bool, "true or false")
        if self.uniform_blank and self.neighbors.relation != "zero_out":
            raise BadValue("uniform_blank", "needs zero_out neighbors, which alone have a blank")

    def _facts(self) -> Facts:
        if self.epsilon == 0:
            return Facts()
        if self.uniform_blank:
            return Facts.of(_BlankPair(self.epsilon, self.categories))
        return Facts.of(ResponsePair(self.epsilon, categories=self.categories))

    def _witnesses(self, change: Change, use: Use) -> list[Facts]:
        # Each unit that changes has a report of its own.
        return [Facts.composed([(self._facts(), change.links)])]

    def _has_uniform_witnesses(self) -> bool:
        return True

    def _typed_amounts(self) -> Amounts:
        return pure_amounts(checks.as_typed(self.epsilon))

    def _assumptions(self) -> list[str]:
        own = ["Randomized response: neighbors change the true answer of one report at most."]
        if self.uniform_blank:
            own.append("A blank reports every category equally often.")
        return own


@dataclass(frozen=True)
class _BlankPair(FinitePair):
    """A report against a uniform one. The outcomes are any false category, and the true one."""

    epsilon: float
    categories: int

    def _outcomes(self) -> Outcomes:
        epsilon, size = self.epsilon, float(self.categories)
        lies = (size - 1) * math.exp(-epsilon)
        gain = math.log1p((size - 1) * -math.expm1(-epsilon) / (1 + lies))
        if epsilon < 700:
            fall, error = -math.log1p(math.expm1(epsilon) / size), TINY
        else:
            fall, error = gain - epsilon, 2 * SLACK * epsilon
        loss = outward(np.array([[[fall, gain]]] * 2)) + SIDES * np.array([error, TINY])
        log_q = outward(np.array([[[math.log1p(-1 / size), -math.log(size)]]] * 2))
        return Outcomes(log_p=outward(log_q + loss), log_q=log_q, loss=loss)
