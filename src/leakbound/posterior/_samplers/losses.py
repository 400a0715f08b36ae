"""Convex losses of a prediction u, for a response y: minus the log of a likelihood.

`exact` defines a loss. The methods on arrays are its floating-point forms, with bounded errors.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from itertools import combinations
from typing import Any, ClassVar, NamedTuple

import numpy as np
from flint import arb
from scipy.special import expit

from leakbound._numerics.rounding import SLACK, Floats, up

LOSS_ERROR = 32 * SLACK
"""The relative error allowed to a loss in floats, if exp, log and log1p are each within `SLACK`.

The worst case is the capped Poisson mean, which inherits the error of a logarithm of up to 21.
"""


class Sizes(NamedTuple):
    """Bounds over all |u| <= span, from which the errors of the floating-point forms follow.

    With e = LOSS_ERROR and reach = span + shift, the value is at most slope * reach in size and
    errs by e times that. The slope errs by e (slope + curvature * reach). The curvature and the
    room are within a factor of 1 + e of those at some point within e * reach of u. None of
    the three numbers may fall as the span grows.
    """

    slope: float
    """At least the slope's size, and the sizes of the terms that cancel in it."""
    curvature: float
    shift: float
    """At least the size of what is added to u."""


class ConvexLoss(ABC):
    """A loss that is convex in u, with a continuous slope.

    Chained draws use `exact`, `sizes`, `value`, `slope` and `most_curvature`. One draw under a
    stated prior also uses `curvature`, `decay` and `room`.
    """

    decay: ClassVar[float] = 1.0
    """Away from a kink, the log of the curvature changes no faster than this."""

    @property
    def outputs(self) -> int:
        """The number of predictions for a record. Several are the rows of an array."""
        return 1

    @property
    def contrasts(self) -> Floats:
        """The second derivative in u is the sum of these rows' squares, times `curvature`."""
        return np.ones((1, 1))

    @abstractmethod
    def exact(self, u: Any, y: arb) -> arb:
        """A ball around the loss, for every prediction in the ball or balls `u`."""

    @abstractmethod
    def sizes(self, span: float, largest_y: float) -> Sizes: ...

    @abstractmethod
    def value(self, u: Floats, y: Floats) -> Floats: ...

    @abstractmethod
    def slope(self, u: Floats, y: Floats) -> Floats: ...

    @abstractmethod
    def curvature(self, u: Floats, y: Floats) -> Floats: ...

    @abstractmethod
    def most_curvature(self, y: Floats) -> Floats: ...

    def room(self, u: Floats, y: Floats) -> Floats | None:
        """The distance to where the curvature jumps, if it ever does."""
        return None


def _soft(z: Floats) -> Floats:
    soft: Floats = np.maximum(z, 0) + np.log1p(np.exp(-np.abs(z)))
    return soft


@dataclass(frozen=True)
class SoftLoss(ConvexLoss):
    """(base + share y) log(1 + exp(u - offset)) - y u: logistic, or negative binomial."""

    base: float = 1.0
    share: float = 0.0

    def exact(self, u: arb, y: arb) -> arb:
        z = u - arb(self.base).log()
        return (self.base + self.share * y) * (z.max(0) + (-abs(z)).exp().log1p()) - y * u

    def sizes(self, span: float, largest_y: float) -> Sizes:
        trials = up(self.base + self.share * largest_y)
        return Sizes(up(trials + largest_y), trials / 4, abs(math.log(self.base)) + 1)

    def value(self, u: Floats, y: Floats) -> Floats:
        loss: Floats = (self.base + self.share * y) * _soft(u - math.log(self.base)) - y * u
        return loss

    def slope(self, u: Floats, y: Floats) -> Floats:
        slope: Floats = (self.base + self.share * y) * expit(u - math.log(self.base)) - y
        return slope

    def curvature(self, u: Floats, y: Floats) -> Floats:
        rare = np.exp(-np.abs(u - math.log(self.base)))
        curvature: Floats = (self.base + self.share * y) * rare / (1 + rare) ** 2
        return curvature

    def most_curvature(self, y: Floats) -> Floats:
        return (self.base + self.share * y) / 4


@dataclass(frozen=True)
class ClippedCountLoss(ConvexLoss):
    """The negative binomial's loss, in which a count pulls the prediction up by at most `most`.

    With z = u - log(size) it is size log(1 + exp(z)) + y log(1 + exp(-z)), and the second term is
    continued along its tangent below the knee where its slope is -most. That is at least 1.
    """

    size: float
    most: float

    def exact(self, u: arb, y: arb) -> arb:
        def soft(z: arb) -> arb:
            return z.max(0) + (-abs(z)).exp().log1p()

        z = u - arb(self.size).log()
        if not y > self.most:
            return self.size * soft(z) + y * soft(-z)
        knee = ((y - self.most) / self.most).log()
        return self.size * soft(z) + y * soft(-z.max(knee)) + self.most * (knee - z).max(0)

    def sizes(self, span: float, largest_y: float) -> Sizes:
        """No term cancels, and the second is below 3 most (|z| + log(y) + 2)."""
        shift = abs(math.log(self.size)) + math.log(max(largest_y, 1)) + 2
        return Sizes(up(self.size + 3 * self.most), up(self.size / 4 + self.most), shift)

    def value(self, u: Floats, y: Floats) -> Floats:
        z = u - math.log(self.size)
        with np.errstate(divide="ignore"):
            held = np.maximum(z, np.log(np.maximum(y - self.most, 0) / self.most))
        loss: Floats = self.size * _soft(z) + y * _soft(-held) + self.most * (held - z)
        return loss

    def slope(self, u: Floats, y: Floats) -> Floats:
        z = u - math.log(self.size)
        slope: Floats = self.size * expit(z) - np.minimum(y * expit(-z), self.most)
        return slope

    def curvature(self, u: Floats, y: Floats) -> Floats:
        raise NotImplementedError("only chained draws use this loss")

    def most_curvature(self, y: Floats) -> Floats:
        most: Floats = self.size / 4 + np.minimum(y / 4, self.most)
        return most


@dataclass(frozen=True)
class CappedPoissonLoss(ConvexLoss):
    """exp(u) - y u, continued along its tangent once the mean reaches the cap."""

    cap: float

    def exact(self, u: arb, y: arb) -> arb:
        knee = arb(self.cap).log()
        return u.min(knee).exp() * (1 + (u - knee).max(0)) - y * u

    def sizes(self, span: float, largest_y: float) -> Sizes:
        return Sizes(up(self.cap + largest_y), self.cap, math.log(self.cap) + 1)

    def value(self, u: Floats, y: Floats) -> Floats:
        beyond = np.maximum(u - math.log(self.cap), 0)
        loss: Floats = self._mean(u) * (1 + beyond) - y * u
        return loss

    def slope(self, u: Floats, y: Floats) -> Floats:
        return self._mean(u) - y

    def curvature(self, u: Floats, y: Floats) -> Floats:
        return self._mean(u) * (u < math.log(self.cap))

    def most_curvature(self, y: Floats) -> Floats:
        return np.full(len(y), self.cap)

    def room(self, u: Floats, y: Floats) -> Floats:
        room: Floats = np.abs(u - math.log(self.cap))
        return room

    def _mean(self, u: Floats) -> Floats:
        return np.exp(np.minimum(u, math.log(self.cap)))


@dataclass(frozen=True)
class HuberLoss(ConvexLoss):
    """(y - u)^2 / (2 variance), continued along its tangents beyond the threshold."""

    decay: ClassVar[float] = 0.0
    threshold: float
    variance: float

    def exact(self, u: arb, y: arb) -> arb:
        inner = (u - y).max(-self.threshold).min(self.threshold)
        return inner * (u - y - inner / 2) / self.variance

    def sizes(self, span: float, largest_y: float) -> Sizes:
        slope = min(self.threshold, span + largest_y) / self.variance
        return Sizes(up(slope), up(1 / self.variance), largest_y)

    def value(self, u: Floats, y: Floats) -> Floats:
        inner = (u - y).clip(-self.threshold, self.threshold)
        loss: Floats = inner * (u - y - inner / 2) / self.variance
        return loss

    def slope(self, u: Floats, y: Floats) -> Floats:
        slope: Floats = (u - y).clip(-self.threshold, self.threshold) / self.variance
        return slope

    def curvature(self, u: Floats, y: Floats) -> Floats:
        curvature: Floats = (np.abs(u - y) < self.threshold) / self.variance
        return curvature

    def most_curvature(self, y: Floats) -> Floats:
        return np.full(len(y), 1 / self.variance)

    def room(self, u: Floats, y: Floats) -> Floats:
        room: Floats = np.abs(np.abs(u - y) - self.threshold)
        return room


@dataclass(frozen=True)
class SoftmaxLoss(ConvexLoss):
    """log(sum of exp(u)) - u[y], for at most 100 classes.

    Along a direction its curvature is a variance under the softmax, whose log changes no faster
    than the largest difference of two outputs.
    """

    classes: int

    @property
    def outputs(self) -> int:
        return self.classes

    @property
    def contrasts(self) -> Floats:
        return np.array([one - other for one, other in combinations(np.eye(self.classes), 2)])

    def exact(self, u: Any, y: arb) -> arb:
        top = max(one.mid() for one in u)
        loss: arb = sum(((one - top).exp() for one in u), arb(0)).log() + top - u[int(float(y))]
        return loss

    def sizes(self, span: float, largest_y: float) -> Sizes:
        """For errors that are measured by the largest among the outputs."""
        return Sizes(2.0, 0.5, math.log(self.classes) + 1)

    def value(self, u: Floats, y: Floats) -> Floats:
        below = u - u.max(axis=0)
        loss: Floats = np.log(np.exp(below).sum(axis=0)) - below[y.astype(int), np.arange(len(y))]
        return loss

    def slope(self, u: Floats, y: Floats) -> Floats:
        slope: Floats = self._chances(u) - (np.arange(self.classes)[:, None] == y)
        return slope

    def curvature(self, u: Floats, y: Floats) -> Floats:
        return np.array([one * other for one, other in combinations(self._chances(u), 2)])

    def most_curvature(self, y: Floats) -> Floats:
        """This bounds the trace too."""
        return np.full(len(y), up(1 - 1 / self.classes))

    def _chances(self, u: Floats) -> Floats:
        odds = np.exp(u - u.max(axis=0))
        chances: Floats = odds / odds.sum(axis=0)
        return chances
