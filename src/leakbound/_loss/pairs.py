"""What the engine needs to know about a pair of distributions (P, Q).

The loss of an outcome is log(P/Q). A pair lays its outcomes on an axis of its own choice, along
which the loss never falls, and describes the cells between any cuts of that axis. The engine
never asks where a given loss lies, so no pair has to invert its loss function.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Self

import numpy as np

from leakbound._numerics.bounds import Bounds
from leakbound._numerics.rounding import SIDES, SLACK, TINY, Floats


@dataclass(frozen=True, kw_only=True)
class Cells:
    """A partition of the outcomes of several pairs, as interval arrays: (2, pair, position).

    Cuts make one more cell than there are cuts, since the outer cells run to the ends of the axis.
    """

    log_p: Floats
    log_q: Floats
    loss: Floats
    """log(p/q) of each cell taken as a whole. Anything will do for an empty cell."""
    edges: Floats
    """For each cut, a loss that no outcome before it exceeds and none after it falls below."""

    @cached_property
    def p(self) -> Floats:
        return masses(self.log_p)


def masses(logs: Floats) -> Floats:
    """Enclose the exponentials of an interval array. Only a certain zero stays zero."""
    underflow = SIDES * TINY * (logs > -np.inf)
    enclosure: Floats = np.maximum(np.exp(logs) * (1 + SLACK * SIDES) + underflow, 0)
    return enclosure


class Pair(ABC):
    """An immutable, hashable pair of distributions.

    Pairs of one `family` are cut at the same places and evaluated together, which is what makes
    a schedule of many slightly different steps cheap.
    """

    def family(self) -> Hashable:
        """Equal only for pairs of one class whose losses differ by a few percent at most."""
        return self

    @abstractmethod
    def landmarks(self, depth: float) -> Floats:
        """Some dozens of rising cuts that show the shape of both distributions.

        They isolate any point mass, and leave about exp(-depth) or less in the outer cells.
        Only the width of the bounds depends on them, never their validity.
        """

    @classmethod
    @abstractmethod
    def cells(cls, pairs: Sequence[Self], cuts: Floats) -> Cells:
        """Describe the cells of these pairs of one family, with all round-off allowed for."""

    @abstractmethod
    def greatest_losses(self) -> tuple[Bounds, Bounds]:
        """The supremum of the loss, and that of the reversed pair."""

    def reversed(self) -> "Pair":
        """The pair (Q, P), or any other with the same distribution of loss."""
        return ReversedPair(self)

    def mu_limit(self) -> float:
        """A mu whose Gaussian pair leaks no less, if one is known without work."""
        return math.inf

    def exposure(self) -> Fraction:
        """A bound on the total variation that is known exactly, such as a sampling rate."""
        return Fraction(1)


Factors = Sequence[tuple[Pair, int]]
"""Pairs, each with the number of times that it is composed."""


@dataclass(frozen=True)
class ReversedPair(Pair):
    base: Pair

    def family(self) -> Hashable:
        return ReversedPair, self.base.family()

    def landmarks(self, depth: float) -> Floats:
        return -self.base.landmarks(depth)[::-1]

    @classmethod
    def cells(cls, pairs: Sequence[Self], cuts: Floats) -> Cells:
        base = pairs[0].base.cells([pair.base for pair in pairs], -cuts[::-1])
        return Cells(
            log_p=base.log_q[..., ::-1],
            log_q=base.log_p[..., ::-1],
            loss=-base.loss[::-1, :, ::-1],
            edges=-base.edges[::-1, :, ::-1],
        )

    def reversed(self) -> Pair:
        return self.base

    def greatest_losses(self) -> tuple[Bounds, Bounds]:
        forward, backward = self.base.greatest_losses()
        return backward, forward

    def mu_limit(self) -> float:
        return self.base.mu_limit()

    def exposure(self) -> Fraction:
        return self.base.exposure()
