"""Randomized response."""

from dataclasses import dataclass

from leakbound import _checks
from leakbound._levels import Amounts, pure_amounts
from leakbound._loss.facts import Facts
from leakbound._loss.finite_pair import ResponsePair
from leakbound._mechanisms.base import Leaf


@dataclass(frozen=True, kw_only=True)
class RandomizedResponse(Leaf, kind="randomized_response"):
    """Report one of some categories, the true one exp(epsilon) times as often as each other.

    Neighbors may change which category is true. If each person sends their own report, taking
    part is not hidden: use replace neighbors.

    >>> import math, leakbound as lb
    >>> coin = lb.RandomizedResponse(epsilon=math.log(3))
    >>> round(lb.account(coin.repeated(100)).epsilon(delta=1e-5).upper, 2)
    90.78
    """

    epsilon: float
    categories: int = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        _checks.store(
            self,
            epsilon=_checks.nonnegative("epsilon", self.epsilon),
            categories=_checks.whole("categories", self.categories, least=2),
        )

    def _facts(self) -> Facts:
        if self.epsilon == 0:
            return Facts()
        return Facts.of(ResponsePair(self.epsilon, categories=self.categories))

    def _typed_amounts(self) -> Amounts:
        return pure_amounts(_checks.as_typed(self.epsilon))

    def _assumptions(self) -> list[str]:
        return ["Randomized response: neighbors change the true answer of one report at most."]
