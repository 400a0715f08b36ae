"""Noise for a total that is known in multiples of a cap, and the laws that first choose the cap."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, Literal

from scipy.special import ndtri

from leakbound._core import checks
from leakbound._mechanisms.basic.gaussian import Gaussian
from leakbound._mechanisms.basic.laplace import Laplace
from leakbound._noise.continuous import fractions_with_noise
from leakbound._numerics.bounds import enclose, enclose_root
from leakbound._privacy_loss.pairs.integer import LARGEST_INTEGER_SCALE
from leakbound.release._measure.measurements import SIGNIFICANCE, BudgetShare, Law, Measurement
from leakbound.release._statistics.chosen import ChosenBound
from leakbound.release._statistics.scope import Group
from leakbound.release._statistics.statistics import Exact, Statistic

Verdict = Literal["within", "cut", "unseen"]
"""Whether most of a value's units are seen to be within its cap, many over it, or neither."""


def part_of(share: BudgetShare, fraction: Fraction) -> BudgetShare:
    return replace(share, amount=share.amount * fraction)


def epsilon_of(share: BudgetShare) -> float:
    """Of a pure step that costs this share. An epsilon-DP step is zCDP with rho = epsilon^2 / 2."""
    exact = enclose(share.amount) if share.family == "laplace" else enclose_root(share.amount)
    return exact.lower


class RealNoise(Law):
    """Laplace or Gaussian noise on exact fractions, of which only a fine cell is revealed."""

    scale: float

    def __init__(self, l1: Fraction | int, l2_squared: Fraction | int, share: BudgetShare) -> None:
        self.l1, self.l2 = enclose(Fraction(l1)).upper, enclose_root(Fraction(l2_squared)).upper
        self.is_laplace = share.family == "laplace"
        if self.is_laplace:
            self.distribution = "Laplace"
            self.scale = enclose(Fraction(self.l1) / share.amount).upper
            self.mechanism = Laplace(
                scale=self.scale, sensitivity=self.l1, neighbors=share.neighbors
            )
        else:
            self.distribution = "Gaussian"
            self.scale = enclose_root(l2_squared / share.amount).upper
            self.mechanism = Gaussian(
                sigma=self.scale, sensitivity=self.l2, neighbors=share.neighbors
            )
        checks.positive("scale", self.scale)
        checks.nonnegative("scale", self.scale / self.l2, most=LARGEST_INTEGER_SCALE)

    @classmethod
    def on_vectors(cls, share: BudgetShare, *, signed: bool, cells: float) -> "RealNoise":
        """For a sum over this many cells, to which a unit adds a vector of norm at most 1."""
        if share.neighbors.relation != "replace" or (cells == 1 and not signed):
            return cls(1, 1, share)
        # Two vectors with no negative entry are at most a right angle apart.
        return cls(2, 4 if signed else 2, share)

    @property
    def deviation(self) -> float:
        return self.scale * (math.sqrt(2) if self.is_laplace else 1)

    def draw(self, exact: Sequence[Any]) -> list[float]:
        return fractions_with_noise(exact, "laplace" if self.is_laplace else "gaussian", self.scale)

    def error(self, significance: float = SIGNIFICANCE) -> float:
        tail = -math.log(significance) if self.is_laplace else -float(ndtri(significance / 2))
        # A cell is at most 2^-30 of the scale.
        return self.scale * (tail + 1e-8)

    @property
    def noise_level(self) -> float:
        return self.error()


@dataclass(frozen=True)
class CutMargin:
    """An allowance for what a cap cut from one value, in the data's own units."""

    below: float = 0.0
    above: float = 0.0
    """How far on each side of the capped value the uncapped one may lie."""
    verdict: Verdict = "within"
    """Under any other, nothing bounds a side that has an allowance."""


@dataclass(frozen=True)
class Settled:
    """One noisy statistic after its bounds are chosen: `unit` times the output of `noise`."""

    label: str
    noise: Law
    unit: float
    values: Sequence[Any]
    """In the data's own units."""
    own_units: Sequence[float] = ()
    """For each value, if they differ."""
    losses: Sequence[CutMargin] = ()

    @property
    def units(self) -> Sequence[float]:
        return self.own_units or [self.unit] * len(self.values)

    def error(self, significance: float = SIGNIFICANCE) -> float:
        return self.unit * self.noise.error(significance)


@dataclass(frozen=True)
class Outcome:
    """All that an adaptive law outputs."""

    statistics: Sequence[Settled]
    bounds: Sequence[ChosenBound]
    cap: int = 0
    """The level of its cap."""
    edges: Sequence[float] = ()
    """Of the range or the bins that it chose."""
    caps: Sequence[int] = ()
    """The level of each cell's cap."""
    centre: float = 0.0
    """What it chose to take from each value before they were added up."""


class AdaptiveLaw(Law):
    """A composition of steps whose costs are fixed beforehand, whatever the earlier ones chose."""

    statistic: Statistic
    """What it reads. The norm in it follows the noise family."""
    noise: Law
    """Of its main step, in multiples of the cap."""

    @property
    def statistics(self) -> Sequence[Statistic]:
        return [self.statistic]

    @abstractmethod
    def run(
        self, exact: Exact, groups: Sequence[Group], earlier: Mapping[Measurement, Outcome]
    ) -> Outcome: ...

    def forecast(self, label: str) -> str:
        """What a dry run can say of the noise."""
        return (
            f"The 95% error of the {label} will be {self.noise.error():.3g} times the cap that is "
            "chosen."
        )

    def draw(self, exact: Sequence[Any]) -> list[Any]:
        raise TypeError("this law chooses its bounds first; call run")

    @property
    def noise_level(self) -> float:
        return self.noise.noise_level


@dataclass(frozen=True)
class AdaptiveMeasurement(Measurement):
    @property
    def leaks(self) -> bool:
        return True
