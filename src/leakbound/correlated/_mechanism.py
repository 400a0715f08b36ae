"""A training run with correlated noise, unamplified or under cyclic Poisson sampling."""

import math
from dataclasses import dataclass
from fractions import Fraction

from leakbound._core import checks
from leakbound._core.errors import BadValue
from leakbound._core.fields import Keys
from leakbound._mechanisms.leaf import Leaf
from leakbound._mechanisms.training.dpsgd import rows_of_a_unit
from leakbound._mechanisms.training.participation import Participation
from leakbound._numerics.bounds import Bounds, enclose
from leakbound._privacy_loss.facts import Facts
from leakbound._privacy_loss.group_privacy import (
    MOST_COMPONENTS,
    ONE_UNIT,
    Change,
    poisson_sampled,
)
from leakbound._privacy_loss.witnesses import Use
from leakbound.correlated._families import require_strategy
from leakbound.correlated._strategy import Strategy, squared_sensitivity


@dataclass(frozen=True, kw_only=True)
class CorrelatedNoise(Leaf):
    """The matrix mechanism for a training run: clipped sums, with the noise C^-1 z of a strategy.

    Under limits on participation it is one Gaussian release, even if each step depends on the
    earlier ones (Denisov et al. 2022, "Improved Differential Privacy for SGD via Optimal Private
    Linear Operators on Adaptive Streams").

    With a `sample_rate` it is amplified by cyclic Poisson sampling instead: the units fall into
    `bands` groups, and step i samples from group i mod `bands` alone, at `bands` times that rate
    (Choquette-Choo et al. 2023, "(Amplified) Banded Matrix Factorization"). Sampling from all the
    units at every step does not have this bound. Under add/remove neighbors, each unit's group
    must be drawn independently.

    Args:
        noise_multiplier: The standard deviation of z divided by the clipping norm.
        strategy: The matrix C.
        steps: The number of steps, if the run stops before the end of the strategy.
        participations: The most steps to which one unit contributes. With a `min_separation` it is
            by default as many as fit. A run needs one of these two, or a `sample_rate`.
        min_separation: The least j - i between two steps i < j of one unit.
        fixed_epochs: Whether j - i is always a multiple of `min_separation`.
        independent_schedules: Whether no unit's presence affects the steps that another takes part
            in. Add/remove neighbors need this, and batches cut from a list of rows break it.
        sample_rate: For cyclic Poisson sampling, the expected share of all the units in a step.
        neighbors: The neighboring relation and the privacy unit.

    >>> import leakbound as lb
    >>> from leakbound import correlated
    >>> strategy = correlated.banded(steps=2048, bands=16)
    >>> run = correlated.CorrelatedNoise(
    ...     noise_multiplier=2 * strategy.sensitivity(), strategy=strategy, sample_rate=512 / 65_536
    ... )
    >>> round(lb.account(run).epsilon(delta=1e-6).upper, 2)
    3.86
    """

    _kind = "correlated_noise"

    noise_multiplier: float
    strategy: Strategy
    steps: int | None = None
    participations: int | None = None
    min_separation: int | None = None
    fixed_epochs: bool = False
    independent_schedules: bool = False
    sample_rate: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        noise = checks.nonnegative("noise_multiplier", self.noise_multiplier)
        checks.store(self, noise_multiplier=noise, strategy=require_strategy(self.strategy))
        if self.steps is not None:
            steps = checks.whole("steps", self.steps, most=self.strategy.steps)
            checks.store(self, steps=None if steps == self.strategy.steps else steps)
        checks.instance("independent_schedules", self.independent_schedules, bool, "true or false")
        limits = limits_of(self)
        checks.store(
            self,
            participations=self.participations and limits.count,
            min_separation=self.min_separation and limits.separation,
        )
        if self.sample_rate is not None:
            self._check_sampling()
        elif self.participations is None and self.min_separation is None:
            # A strategy does not keep the limits that it was optimized for, and to assume a single
            # participation would understate every run of several epochs.
            raise BadValue(
                "participations",
                "is missing; give the most steps that one unit joins, which is 1 for a single "
                "epoch, or a min_separation, or a sample_rate for cyclic Poisson sampling",
            )
        elif self.neighbors.relation == "add_remove" and not self.independent_schedules:
            raise BadValue(
                "neighbors",
                "must be zero_out or replace, since a removal can move other units to other steps; "
                "if each unit's steps are chosen apart from all others', set independent_schedules",
            )

    def _check_sampling(self) -> None:
        checks.store(self, sample_rate=checks.probability("sample_rate", self.sample_rate))
        if self.participations or self.min_separation:
            raise BadValue(
                "sample_rate",
                "is for cyclic Poisson sampling, which sets the participation itself; give it "
                "without participations and min_separation, or give those alone",
            )
        rate_in_group(self)

    @property
    def rms_error(self) -> float:
        """The root mean squared error of a prefix sum in each coordinate, in clipping norms."""
        variance = float(self.strategy._variances[: self._length].mean()) if self._length else 0.0
        return self.noise_multiplier and self.noise_multiplier * math.sqrt(variance)

    @property
    def _length(self) -> int:
        return self.strategy.steps if self.steps is None else self.steps

    def _squares(self, steps: int) -> Bounds:
        """Under cyclic Poisson sampling, that of a single participation."""
        return squared_sensitivity(self.strategy, steps, limits_of(self))

    def _gaussian(self, squares: float) -> Facts:
        if not (squares and self.noise_multiplier):
            return Facts.gaussian(sensitivity=squares, sigma=self.noise_multiplier)
        return Facts(mu_squared=Fraction(squares) / Fraction(self.noise_multiplier) ** 2)

    def _in_rows(self, change: Change) -> Change:
        return Change(change.size, change.replaced or self.neighbors.relation == "replace")

    def _facts(self) -> Facts:
        return self._bounds(ONE_UNIT)[0]

    def _bounds(self, change: Change) -> list[Facts]:
        change, whole = self._in_rows(change), self._gaussian(self._squares(self._length).upper)
        if self.sample_rate is None:
            return [change.chained(whole)]
        rate, turns = rate_in_group(self), -(-self._length // self.strategy.bands)
        turn = poisson_sampled(whole, rate, Change(1, change.replaced))
        one = Facts.composed([(turn, turns)])
        if change.size == 1 or not one.pairs:
            return [one.group(change.size)]
        if self.strategy.bands == 1:
            return [Facts.composed([(poisson_sampled(whole, rate, change), turns)])]
        # The turns of units in different groups overlap, so only whole runs can be chained.
        unsampled = Facts.composed([(change.chained(whole), turns)])
        return [Facts.of(one.as_one_pair()).group(change.size), unsampled]

    def _witnesses(self, change: Change, use: Use) -> list[Facts]:
        change = self._in_rows(change)
        if self.sample_rate is None:
            return [change.chained(self._gaussian(self._squares(self._length).lower))]
        # The units that change are all in the first group, whose last turn may be cut short.
        change = Change(min(change.size, MOST_COMPONENTS), change.replaced)
        bands, rate = self.strategy.bands, rate_in_group(self)
        turns, rest = divmod(self._length, bands)
        full, last = (
            poisson_sampled(self._gaussian(self._squares(steps).lower), rate, change)
            for steps in (bands, rest)
        )
        return [Facts.composed([(full, turns), (last, 1)])]

    def _entry(self) -> Keys:
        return {**super()._entry(), "strategy": self.strategy._entry()}

    def _assumptions(self) -> list[str]:
        assumptions = [
            "Correlated noise: each unit's contribution to a step is clipped, and the strategy's "
            "noise is added to their sum.",
            "The noise of earlier steps stays secret, and is neither reset nor used twice.",
            *rows_of_a_unit(self.neighbors, 1),
        ]
        if self.sample_rate is None:
            assumptions.append(f"Each unit contributes to {limits_of(self)}.")
        else:
            assumptions += [
                f"Batches are cyclic Poisson: each unit is in one of {self.strategy.bands:,} "
                "groups, which take turns, and joins each turn of its group independently.",
                "Which units were in which batch stays secret.",
            ]
        if self.neighbors.relation == "add_remove":
            assumptions.append(
                "No unit's presence affects the steps that another takes part in."
                if self.sample_rate is None
                else "Each unit's group is drawn independently, and in the same way for all."
            )
        return [*assumptions, "Which steps a unit may take part in does not depend on the data."]


def limits_of(run: CorrelatedNoise) -> Participation:
    steps = run.strategy.steps
    return Participation.checked(steps, run.participations, run.min_separation, run.fixed_epochs)


def rate_in_group(run: CorrelatedNoise) -> float:
    """Under cyclic Poisson sampling: the float that is both accounted and drawn."""
    bands = run.strategy.bands
    rate = enclose(Fraction(run.sample_rate or 0) * bands).upper
    # A float such as 1 / 10 stands for a ratio, which rounding moved a little.
    if rate > 1 + 1e-15:
        raise BadValue(
            "sample_rate",
            f"of {run.sample_rate:g} cannot be reached by cyclic Poisson sampling, where each of "
            f"{bands:,} bands has a group of its own; use a banded strategy with at most "
            f"{math.floor(bands / rate * (1 + 1e-15)):,}, or give min_separation instead",
        )
    return min(rate, 1.0)
