"""Private selection of the best of a random number of runs, as in hyperparameter tuning."""

import math
from dataclasses import dataclass, field

from leakbound._core import checks
from leakbound._core.errors import BadValue
from leakbound._mechanisms.base import Mechanism, Wrapper, require_mechanism
from leakbound._mechanisms.statements import require_fresh_draws
from leakbound._privacy_loss.derived.selected import (
    SELECTION_ERROR,
    SelectedPair,
    probability_in_any_run,
)
from leakbound._privacy_loss.facts import Facts
from leakbound._privacy_loss.group_privacy import ONE_UNIT, Change
from leakbound._privacy_loss.witnesses import Use, affordable, best_tests, from_tests

_MOST_RUNS = 1e12


@dataclass(frozen=True, kw_only=True)
class RepeatAndSelect(Wrapper):
    """Private selection: run a mechanism a secret, random number of times, and publish the best.

    The runs are independent. Each may draw its own hyperparameters at random. From Papernot and
    Steinke (2022), "Hyperparameter Tuning with Renyi Differential Privacy".

    Args:
        mechanism: One run, together with its score.
        mean: The expected number of runs, from 1 to 1e12.
        shape: If infinite, the number of runs is Poisson, and may be 0. Otherwise it is truncated
            negative binomial: k >= 1 with probability proportional to x^k Gamma(k + shape) / k!,
            for the x that gives the mean. That is geometric for shape 1, and logarithmic for shape
            0.

    >>> import leakbound as lb
    >>> tuning = lb.RepeatAndSelect(lb.Declared(lb.PureDP(epsilon=1)), mean=100, shape=0)
    >>> round(lb.account(tuning).epsilon(delta=0).upper, 1)
    2.0
    """

    mechanism: Mechanism = field(kw_only=False)
    mean: float
    shape: float

    def __post_init__(self) -> None:
        neighbors = require_mechanism("what is repeated", self.mechanism).neighbors
        mean = checks.at_least("mean", self.mean, 1)
        if mean > _MOST_RUNS:
            raise BadValue("mean", checks.complaint(f"from 1 to {_MOST_RUNS:g}", self.mean))
        shape = checks.at_least("shape", self.shape, 0)
        checks.store(self, mean=mean, shape=shape, neighbors=neighbors)
        if not self._is_one_run:
            require_fresh_draws(self._draws() * 2)

    @property
    def _is_one_run(self) -> bool:
        return self.mean == 1 and self.shape < math.inf

    def _bounds(self, change: Change) -> list[Facts]:
        bounds = [self._selected(run) for run in self.mechanism._bounds(change)]
        is_any_size = self._at_any_size() is self and not self._is_for_one_size()
        if change != ONE_UNIT and is_any_size:
            bounds.append(change.chained(self._facts()))
        return bounds

    def _selected(self, run: Facts) -> Facts:
        if self._is_one_run or not run.product.factors or run.mu_squared == math.inf:
            return run
        return Facts.of(SelectedPair(run.product, self.mean, self.shape))

    def _witnesses(self, change: Change, use: Use) -> list[Facts]:
        if self._is_one_run:
            return self.mechanism._witnesses(change, use)
        runs = self.mechanism._witnesses(change, "part")
        ranked = [self._ranked_by_loss(run) for run in affordable(runs)]
        # If every run has the same score, the result is that of one run.
        return [*ranked, *(runs if self.shape < math.inf else [])]

    def _ranked_by_loss(self, run: Facts) -> Facts:
        """The best run then passes a threshold test exactly when some run does."""
        fprs, tprs = (
            probability_in_any_run(rates, self.mean, self.shape) for rates in best_tests(run)
        )
        return from_tests(fprs, tprs, error=SELECTION_ERROR)

    def _assumptions(self) -> list[str]:
        return [
            *self.mechanism._assumptions(),
            "Selection: the number of runs is drawn as described, and stays secret.",
            "Runs are independent, each is ranked by its own result, and only the best is shown.",
        ]
