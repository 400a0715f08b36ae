"""Levels of privacy: a target, a budget or a cost."""

from dataclasses import dataclass

from leakbound import _checks


@dataclass(frozen=True, kw_only=True)
class ApproxDP:
    """(epsilon, delta)-differential privacy."""

    epsilon: float
    delta: float

    def __post_init__(self) -> None:
        _checks.store(
            self,
            epsilon=_checks.nonnegative("epsilon", self.epsilon),
            delta=_checks.below_one("delta", self.delta),
        )
