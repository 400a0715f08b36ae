"""Noisy stochastic gradient descent."""

from dataclasses import dataclass

from leakbound import _checks
from leakbound._loss.facts import Facts
from leakbound._mechanisms.base import Leaf, Mechanism


@dataclass(frozen=True, kw_only=True)
class DPSGD(Leaf):
    noise_multiplier: float
    sample_rate: float
    steps: int

    def __post_init__(self) -> None:
        super().__post_init__()
        _checks.store(
            self,
            noise_multiplier=_checks.nonnegative("noise_multiplier", self.noise_multiplier),
            sample_rate=_checks.probability("sample_rate", self.sample_rate),
            steps=_checks.whole("steps", self.steps),
        )

    def _facts(self) -> Facts:
        step = Facts.gaussian(sensitivity=1, sigma=self.noise_multiplier)
        return Facts.composed([(step.poisson_sampled(self.sample_rate), self.steps)])


def dpsgd(*, noise_multiplier: float, sample_rate: float, steps: int) -> Mechanism:
    """A DP-SGD run, for adding or removing one row.

    At each step every row joins the batch with probability `sample_rate`, its gradient is clipped
    to a norm C, and normal noise of deviation `noise_multiplier` times C is added to the sum.

    >>> import leakbound as lb
    >>> run = lb.dpsgd(noise_multiplier=1.0, sample_rate=0.01, steps=1000)
    >>> round(lb.account(run).epsilon(delta=1e-5).upper, 2)
    1.83
    """
    return DPSGD(noise_multiplier=noise_multiplier, sample_rate=sample_rate, steps=steps)
