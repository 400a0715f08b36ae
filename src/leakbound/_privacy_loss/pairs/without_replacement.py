"""Privacy amplification by subsampling without replacement, as one symmetric pair."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Self

import numpy as np

from leakbound._numerics.bounds import Bounds, larger
from leakbound._numerics.rounding import SIDES, SLACK, Floats, outward, up
from leakbound._privacy_loss.curves.polygon import Polygon
from leakbound._privacy_loss.pairs.base import Cells, Pair
from leakbound._privacy_loss.pairs.finite import PolygonPair
from leakbound._privacy_loss.pairs.shift import ShiftPair, cell_losses
from leakbound._privacy_loss.pairs.subsampled import SubsampledPair
from leakbound._privacy_loss.pairs.tangents import enclose_pair

_NEXT_TO_ZERO = 1e-300


@dataclass(frozen=True)
class MirroredPair(Pair):
    """The positive losses of a sampled `ShiftPair`, their mirror image, and the rest at loss 0.

    Its curve is the convex hull of the base's curve and its inverse. The point mass lies at 0 on
    the axis, where the base's loss changes sign.
    """

    base: SubsampledPair

    def family(self) -> Hashable:
        return MirroredPair, self.base.family()

    def landmarks(self, depth: float) -> Floats:
        cuts = self.base.landmarks(depth)
        half = np.append(_NEXT_TO_ZERO, cuts[cuts > _NEXT_TO_ZERO])
        return np.concatenate([-half[::-1], half])

    @classmethod
    def cells(cls, pairs: Sequence[Self], cuts: Floats) -> Cells:
        bases = [pair.base for pair in pairs]
        right = SubsampledPair.cells(bases, np.append(0.0, cuts[cuts > 0]))
        left = SubsampledPair.cells(bases, np.append(0.0, -cuts[cuts <= 0][::-1]))
        # On each side, cell 0 is the base's negative half and cell 1 joins the point mass.
        edges = np.concatenate([-left.edges[::-1, :, :0:-1], right.edges[..., 1:]], axis=-1)
        whole = SubsampledPair.cells(bases, np.zeros(1))
        middle = whole.p[..., :1] - np.exp(whole.log_q[::-1, :, 1:]) + 2 * SLACK * SIDES

        def central(first: Floats, second: Floats) -> Floats:
            total = np.maximum(middle, 0) + np.exp(first[..., 1:2]) + np.exp(second[..., 1:2])
            return outward(np.log(np.maximum(total + 2 * SLACK * SIDES, 0)))

        log_p, log_q = central(right.log_p, left.log_q), central(right.log_q, left.log_p)
        least = -left.edges[1, :, 1:2] if (cuts <= 0).any() else np.array(-np.inf)
        greatest = right.edges[1, :, 1:2] if (cuts > 0).any() else np.array(np.inf)
        loss = cell_losses(log_p, log_q, least, greatest)

        def joined(mirror: Floats, centre: Floats, own: Floats) -> Floats:
            return np.concatenate([mirror[..., :1:-1], centre, own[..., 2:]], axis=-1)

        return Cells(
            log_p=joined(left.log_q, log_p, right.log_p),
            log_q=joined(left.log_p, log_q, right.log_q),
            loss=joined(-left.loss[::-1], loss, right.loss),
            edges=edges,
        )

    def cuts_near(self, losses: Floats, side: int) -> Floats:
        left = self.base.cuts_near(-losses[losses < 0], -side)
        return np.concatenate([-left, self.base.cuts_near(losses[losses > 0], side)])

    def greatest_losses(self) -> tuple[Bounds, Bounds]:
        greatest, _ = self.base.greatest_losses()
        return greatest, greatest

    def reversed(self) -> Pair:
        return self

    def total_variation_bound(self) -> Fraction:
        return self.base.total_variation_bound()

    def mu_limit(self) -> float:
        return self.base.mu_limit()

    def tail_mu(self) -> float:
        return self.base.tail_mu()


@dataclass(frozen=True)
class MirroredPolygon(PolygonPair):
    """The same for any other sampled pair, by way of its curve."""

    base: SubsampledPair

    def _polygon(self) -> Polygon:
        whole = enclose_pair(self.base.base).safe.symmetric_hull()
        return whole.mixed_with_perfect(self.base.rate).symmetric_hull()

    def reversed(self) -> Pair:
        return self

    def greatest_losses(self) -> tuple[Bounds, Bounds]:
        other_way = SubsampledPair(self.base.base.reversed(), self.base.rate)
        greatest = larger(self.base.greatest_losses()[0], other_way.greatest_losses()[0])
        return greatest, greatest

    def level(self) -> tuple[float, Fraction]:
        return self.base.level()

    def total_variation_bound(self) -> Fraction:
        return self.base.total_variation_bound()

    def mu_limit(self) -> float:
        return min(self.base.base.mu_limit(), super().mu_limit())

    def rho_limit(self) -> float:
        return min(self.base.base.rho_limit(), super().rho_limit())

    def renyi_limit(self, order: float) -> float:
        """A sample without the unit is the same on both sides, so convexity applies here too.

        At high orders Minkowski's inequality is better. The likelihood ratio's excess over 1 has at
        most the moments of the rate times that of two pairs of neighboring samples, together.
        """
        convex = self.base.renyi_limit(order)
        if order == 1:
            return convex
        log_norm = up((math.log(2) + (order - 1) * self.base.base.renyi_limit(order)) / order)
        log_excess = up(log_norm + up(math.log(self.base.rate)))
        return min(convex, up(float(np.logaddexp(0, log_excess)) * order / (order - 1)))

    def is_attained(self) -> bool:
        return self.base.is_attained()


def without_replacement(whole: Pair, rate: float) -> Pair:
    """Theorem 4.2 of Dong, Roth and Su, for a pair that holds in some order; 0 < rate < 1."""
    sampled = SubsampledPair(whole, rate)
    is_smooth = isinstance(whole, ShiftPair) and whole.shift <= 1e150
    return MirroredPair(sampled) if is_smooth else MirroredPolygon(sampled)
