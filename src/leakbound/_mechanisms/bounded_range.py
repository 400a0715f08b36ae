"""Bounded range, which is what the exponential mechanism has."""

import math
from dataclasses import dataclass

from leakbound import _checks
from leakbound._levels import Amounts, pure_amounts
from leakbound._loss.bounded_pairs import LogisticPair
from leakbound._loss.facts import Facts
from leakbound._loss.finite_pair import ResponsePair
from leakbound._loss.pairs import Pair
from leakbound._mechanisms.base import Leaf
from leakbound._numerics.bounds import Bounds
from leakbound._numerics.rounding import SLACK, up


@dataclass(frozen=True, kw_only=True)
class BoundedRange(Leaf, kind="bounded_range"):
    """For any two neighbors, the loss stays within some interval of length `epsilon`.

    That is the exponential mechanism with weights exp(epsilon score / (2 sensitivity)). It is
    epsilon-DP, but composes like a release of about half that.

    >>> import leakbound as lb
    >>> choices = lb.BoundedRange(epsilon=0.1).repeated(100)
    >>> round(lb.account(choices).epsilon(delta=1e-6).upper, 1)
    2.4
    """

    epsilon: float

    def __post_init__(self) -> None:
        super().__post_init__()
        _checks.store(self, epsilon=_checks.nonnegative("epsilon", self.epsilon))

    def _facts(self) -> Facts:
        return Facts.of(_BoundedRangePair(self.epsilon)) if self.epsilon else Facts()

    def _typed_amounts(self) -> Amounts:
        return pure_amounts(_checks.as_typed(self.epsilon))

    def _assumptions(self) -> list[str]:
        return ["Bounded range: between neighbors, the loss varies by at most its epsilon."]


@dataclass(frozen=True)
class _BoundedRangePair(LogisticPair):
    """The logistic curve is the hull of every two-point pair of this range, but is none of them."""

    def witness(self) -> Pair:
        return ResponsePair(self.shift / 2)

    def rho_limit(self) -> float:
        return up(min(self.shift * self.shift / 8, self.shift))

    def renyi(self, order: float) -> Bounds:
        """The largest divergence of any two-point pair, which a smaller order cannot exceed."""
        tilt, width = max(order - 1, 1e-6), self.shift

        def log_gap(rate: float) -> float:
            return math.log(-math.expm1(-rate * width) / rate) if rate * width > 0 else math.nan

        logs = log_gap(tilt + 1), log_gap(tilt), log_gap(1)
        value = width + logs[0] - logs[1] + (logs[0] - logs[2]) / tilt
        error = SLACK * (width + (1 + sum(map(abs, logs))) * (1 + 1 / tilt))
        upper = min(up(order * self.rho_limit()), width)
        if math.isnan(value):
            return Bounds(0.0, upper)
        lower = (value - error) * order / (tilt + 1) if order - 1 < tilt else value - error
        return Bounds(max(lower, 0.0), min(value + error, upper))
