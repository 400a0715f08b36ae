"""The dominating pair (P, Q), as the accounting engine sees it.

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
from scipy.special import erfinv, ndtri_exp

from leakbound._numerics.bounds import Bounds
from leakbound._numerics.rounding import QUANTILE, SIDES, SLACK, TINY, Floats, up
from leakbound._privacy_loss.curves.polygon import Polygon

FULL_DEPTH = 720.0
"""Probabilities below exp(-FULL_DEPTH) are beyond floating point."""
MARGIN = 16 * SLACK
"""A relative step that clears the round-off in a loss."""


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
        """The pair (Q, P). A symmetric pair returns itself."""
        return ReversedPair(self)

    # The rest are shortcuts. Each default is valid, and a pair that knows better overrides it.

    def as_subsampled_gaussian(self) -> tuple[float, float, int] | None:
        """Its mu, its rate, and -1 if it is reversed. The kernel then needs nothing else."""
        return None

    def fine_cuts(self) -> Floats:
        """Cuts that resolve the whole trade-off curve."""
        cuts = self.landmarks(FULL_DEPTH)
        with np.errstate(all="ignore"):
            cells = self.cells([self], cuts)
        rarity = -np.maximum(cells.log_p[1, 0, 1:-1], cells.log_q[1, 0, 1:-1])
        pieces = np.select([rarity < 8, rarity < 20, rarity < 50], [48, 16, 4], 1)
        return subdivide(cuts, np.ceil(pieces * min(2500 / pieces.sum(), 4)).astype(int))

    def cuts_near(self, losses: Floats, side: int) -> Floats:
        """Cuts just after these losses for side 1, or just before them. Any cuts are valid."""
        return self.fine_cuts()

    def threshold_tests(self) -> Floats | None:
        """If the curve has no corners, an interval array with a column for each of `fine_cuts`.

        Its rows are the loss at the cut, P before and after it, and Q before and after it.
        """
        return None

    def polygon(self) -> Polygon | None:
        """The trade-off curve, if it is known exactly."""
        return None

    def level(self) -> tuple[float, Fraction]:
        """An (epsilon, delta) that holds both ways, with delta exact and as small as can be."""
        return max(bounds.upper for bounds in self.greatest_losses()), Fraction(0)

    def total_variation_bound(self) -> Fraction:
        """A bound on the total variation that is known exactly, such as a sampling rate."""
        return Fraction(1)

    def mu_limit(self) -> float:
        """A mu whose Gaussian pair leaks no less."""
        epsilon = max(bounds.upper for bounds in self.greatest_losses())
        return mu_through_centre(math.tanh(epsilon / 2), -float(np.logaddexp(0, epsilon)))

    def tail_mu(self) -> float:
        """A mu that the far tail needs, so that nothing smaller can hold with no slack."""
        return 0.0

    def rho_limit(self) -> float:
        """A rho for which zCDP holds."""
        epsilon, mu = max(bounds.upper for bounds in self.greatest_losses()), self.mu_limit()
        return up(min(mu * mu / 2, epsilon * math.tanh(epsilon / 2)))

    def loss_norm(self) -> float:
        """At least the sixth root of the finite losses' sixth moment, under P and under Q."""
        return math.inf

    def renyi(self, order: float) -> Bounds | None:
        """The release's Renyi divergence of P from Q at a finite order >= 1, in closed form."""
        return None

    def reverse_renyi(self, order: float) -> Bounds | None:
        """That of Q from P, for a pair that is not symmetric."""
        return None

    def highest_order(self) -> float:
        """The order beyond which `renyi` is infinite."""
        return math.inf

    def milder(self) -> "Pair":
        """A milder pair with no larger divergences, if the release's are below this pair's.

        The Renyi divergences may then give a better bound than the pair does.
        """
        return self

    def renyi_limit(self, order: float) -> float:
        """At least the release's divergence in either direction, at a finite order >= 1."""
        forward = self.renyi(order)
        if forward and (
            backward := forward if self.reversed() is self else self.reverse_renyi(order)
        ):
            return max(forward.upper, backward.upper)
        return min(up(order * self.rho_limit()), max(end.upper for end in self.greatest_losses()))

    def is_attained(self) -> bool:
        """Whether the shortcuts hold for the pair itself, and not only for the release."""
        return self.milder() is self

    def group(self, size: int) -> "Pair | None":
        """The pair for a group of this many units, in closed form."""
        return None


def mu_through_centre(advantage: float, log_error_rate: float) -> float:
    """At least the mu whose curve meets the diagonal at the error rate (1 - advantage) / 2."""
    if advantage < 0.5:
        return up(math.sqrt(8) * float(erfinv(advantage)) * (1 + QUANTILE))
    return -2 * float(ndtri_exp(log_error_rate)) * (1 + QUANTILE)


def subdivide(cuts: Floats, pieces: np.ndarray) -> Floats:
    """Divide each inner cell into its number of equal pieces."""
    marks = np.concatenate([[0], np.cumsum(pieces)])
    return np.unique(np.interp(np.arange(marks[-1] + 1), marks, cuts))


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

    def as_subsampled_gaussian(self) -> tuple[float, float, int] | None:
        base = self.base.as_subsampled_gaussian()
        return base and (base[0], base[1], -base[2])

    def fine_cuts(self) -> Floats:
        return -self.base.fine_cuts()[::-1]

    def polygon(self) -> Polygon | None:
        polygon = self.base.polygon()
        return polygon and polygon.inverse()

    def level(self) -> tuple[float, Fraction]:
        return self.base.level()

    def total_variation_bound(self) -> Fraction:
        return self.base.total_variation_bound()

    def mu_limit(self) -> float:
        return self.base.mu_limit()

    def rho_limit(self) -> float:
        return self.base.rho_limit()

    def loss_norm(self) -> float:
        return self.base.loss_norm()

    def renyi_limit(self, order: float) -> float:
        return self.base.renyi_limit(order)

    def is_attained(self) -> bool:
        return self.base.is_attained()

    def renyi(self, order: float) -> Bounds | None:
        return self.base.reverse_renyi(order)

    def highest_order(self) -> float:
        return self.base.highest_order()
