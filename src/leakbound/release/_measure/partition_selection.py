"""Partition selection: release a group's key only if its noisy count of units passes a threshold.

A key that both neighboring data sets have is protected by the noise on its count. A key of the
differing unit alone has a count of at most 1, and the threshold lets any of those pass with
probability at most `delta`. So the selection is the counts' mechanism composed with (0, delta)-DP.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from leakbound._core.levels import ApproxDP, Level, amounts_of
from leakbound._core.neighbors import Neighbors
from leakbound._mechanisms.base import Mechanism
from leakbound._mechanisms.basic.declared import Declared
from leakbound._numerics.bounds import enclose
from leakbound.release._measure.measurements import AdditiveNoise, BudgetShare, Law, Measurement
from leakbound.release._measure.private_bounds.noise import (
    AdaptiveLaw,
    AdaptiveMeasurement,
    Outcome,
    RealNoise,
    Settled,
)
from leakbound.release._measure.private_bounds.totals import spread, with_norm
from leakbound.release._statistics.capped import Capped
from leakbound.release._statistics.scope import UNBOUNDED, Group, Scope
from leakbound.release._statistics.statistics import Exact, Statistic

_MOST_KEYS = 100
"""That a unit keeps where there is no `max_groups`. The threshold grows only as its logarithm."""


@dataclass(frozen=True)
class _UnitWeights(AdaptiveMeasurement):
    """A unit spreads a weight of norm 1 over its keys, so one with few gives each of them more.

    From Gopi et al. (2020), "Differentially Private Set Union".
    """

    statistic: Capped

    def law(self, share: BudgetShare) -> Law:
        return _WeightsLaw(with_norm(self.statistic, share), share)


class _WeightsLaw(AdaptiveLaw):
    statistic: Capped
    noise: RealNoise

    def __init__(self, statistic: Capped, share: BudgetShare) -> None:
        self.statistic = statistic
        self.noise = RealNoise.on_vectors(share, signed=False, cells=math.inf)
        self.distribution, self.mechanism = self.noise.distribution, self.noise.mechanism

    @property
    def noise_level(self) -> float:
        # A threshold lies far out in the tail, where the families differ most.
        return self.noise.error(1e-8) * spread(self.statistic)

    def threshold(self, delta: float) -> int:
        """A unit that is alone in t keys gives each at most t^(-1/norm), and each may pass."""
        return math.ceil(
            max(
                math.pow(keys, -1 / self.statistic.norm) + self.noise.error(2 * delta / keys)
                for keys in range(1, _MOST_KEYS + 1)
            )
            * (1 + 1e-9)
        )

    def run(
        self, exact: Exact, groups: Sequence[Group], earlier: Mapping[Measurement, Outcome]
    ) -> Outcome:
        weights = exact[self.statistic][()].by_group(0)
        noisy = self.noise.draw([weights[group] for group in groups])
        return Outcome([Settled("units for each key", self.noise, 1.0, noisy)], [])


def unit_counts(scope: Scope) -> Measurement:
    """The number of privacy units in each group, or their weight if their groups have no bound."""
    if scope.max_groups == UNBOUNDED:
        return _UnitWeights(Capped(scope, 1, most_groups=_MOST_KEYS))
    return Measurement(Statistic(scope, 1))


def selections_part(scope: Scope, weights: Sequence[Fraction]) -> Fraction:
    """Of the weight of each query of this scope, given all of those.

    With no `max_groups` it comes to half of what the weightiest one keeps. A key that is too small
    to pass then has values that would be mostly noise.
    """
    if scope.max_groups != UNBOUNDED:
        return Fraction(1, 2)
    return max(weights) / (max(weights) + 2 * sum(weights))


def selections_delta(cost: Level, slack: Fraction) -> Fraction:
    """What all selections share: a pool's slack, or else half of the cost's delta."""
    return slack or amounts_of(cost).get("delta", Fraction(0)) / 2


@dataclass(frozen=True)
class PartitionSelection:
    scope: Scope
    delta: float

    @property
    def counts(self) -> Measurement:
        return unit_counts(self.scope)

    def mechanism(self, neighbors: Neighbors) -> Mechanism:
        """What it leaks beyond the noisy counts."""
        return Declared(ApproxDP(epsilon=0, delta=self.delta), neighbors=neighbors)

    def threshold(self, law: Law) -> int:
        """The least noisy count that is selected, by a union bound over one unit's groups."""
        if isinstance(law, _WeightsLaw):
            return law.threshold(self.delta)
        assert isinstance(law, AdditiveNoise)
        return law.tail_start(enclose(Fraction(self.delta) / self.scope.max_groups).lower) + 1

    def select(self, law: Law, exact: Exact) -> dict[Group, Any]:
        """The selected groups and their noisy counts, in the order of their keys."""
        if isinstance(law, _WeightsLaw):
            groups = [group for group, _ in exact[law.statistic][()].totals]
            drawn = law.run(exact, groups, {}).statistics[0].values
        else:
            counts = exact[self.counts.statistic]
            groups, drawn = list(counts), law.draw(list(counts.values()))
        noisy = dict(zip(groups, drawn, strict=True))
        threshold = self.threshold(law)
        selected = [group for group, count in noisy.items() if count >= threshold]
        # The engine's order could show something of the keys that are withheld.
        return {group: noisy[group] for group in sorted(selected, key=self.scope.order)}
