"""Two densities as a pair, whose axis is the loss itself.

The outcomes before a cut are an interval of each stretch on which the loss is monotone. Its end is
enclosed by places at which the loss is certainly on one side, so the search needs no trust.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Self

import numpy as np
from scipy.special import ndtr

from leakbound._noise.lazy import Precision
from leakbound._numerics.bounds import ZERO, Bounds, larger
from leakbound._numerics.rounding import SIDES, SLACK, Floats, outward
from leakbound._privacy_loss.pairs.base import FULL_DEPTH, Cells, Pair
from leakbound._privacy_loss.pairs.densities.divergence import density_renyi
from leakbound._privacy_loss.pairs.densities.laws import Density
from leakbound._privacy_loss.pairs.densities.stretches import Stretch, furthest_where, stretches_of
from leakbound._privacy_loss.pairs.shift import cells_between

_BITS = 1024
"""Enough for the cancellation between laws whose scales are 1e50 apart."""
_SCORES = np.append(np.linspace(0, 8, 17), np.geomspace(9, 35, 10))


@dataclass(frozen=True)
class DensityPair(Pair):
    """Any two of the normal, Laplace, exponential and uniform laws; or two gammas, or two betas."""

    p: Density
    q: Density

    @cached_property
    def _stretches(self) -> list[Stretch]:
        with Precision(_BITS):
            return stretches_of(self.p, self.q)

    @cached_property
    def _atoms(self) -> list[Bounds]:
        atoms = (one.least for one in self._stretches if one.is_atom)
        return [atom for atom in atoms if math.isfinite(atom.lower)]

    @cached_property
    def _quantiles(self) -> Floats:
        """For each side of each law, a row of the places that have the tails of `_SCORES`."""
        tails, far = ndtr(-_SCORES), np.full(len(_SCORES), 1e150)

        def of(law: Density, above: bool) -> Floats:
            start = far if above else -far
            return furthest_where(lambda x: law.tails(x, 1)[above] <= tails, start, -start)

        with np.errstate(all="ignore"):
            return np.array([of(law, above) for law in (self.p, self.q) for above in (False, True)])

    def landmarks(self, depth: float) -> Floats:
        places = self._quantiles[:, : _SCORES.searchsorted(math.sqrt(2 * depth)) + 1].ravel()
        cuts = [np.zeros(1)]
        for one in self._stretches:
            first, last = one.inside
            ends = [np.nextafter(one.least.lower, -np.inf), one.greatest.upper]
            if one.is_atom and math.isinf(one.least.lower):
                ends = [math.copysign(FULL_DEPTH, one.least.lower)]
            with np.errstate(all="ignore"):
                inner = one.loss(places[(first <= places) & (places <= last)])[0]
            cuts += [np.array(ends), inner[: 0 if one.is_atom else None]]
        found = np.unique(np.concatenate(cuts))
        return found[np.abs(found) < 1e300]

    @classmethod
    def cells(cls, pairs: Sequence[Self], cuts: Floats) -> Cells:
        (pair,) = pairs
        losses = cuts.clip(-1e300, 1e300)
        for atom in pair._atoms:
            # A cut that is too close to a point mass to tell its side moves to one side.
            losses = np.where((atom.lower <= losses) & (losses < atom.upper), atom.upper, losses)
        with np.errstate(all="ignore"):
            p, q = np.sum([pair._masses(one, losses) for one in pair._stretches], axis=0)
            log_p, log_q = (
                outward(np.log((mass[:, None] * (1 + SLACK * SIDES)).clip(0, 1))) for mass in (p, q)
            )
            edges = np.concatenate([[-np.inf], losses, [np.inf]])
            least = min(one.least.lower for one in pair._stretches)
            greatest = max(one.greatest.upper for one in pair._stretches)
            cells = cells_between(log_p, log_q, edges.clip(least, greatest) + 0 * SIDES)
        cells.loss[:, 0, (q[1] == 0) & (p[0] > 0)] = np.inf
        cells.loss[:, 0, (p[1] == 0) & (q[0] > 0)] = -np.inf
        return cells

    def _masses(self, stretch: Stretch, losses: Floats) -> Floats:
        """For P and for Q, enclose the mass that each cell has within this stretch."""
        step = 1 if stretch.rises else -1
        left, right = (
            np.concatenate([[start], places[::step], [end]])
            for start, places, end in zip(
                stretch.outer[0], stretch.places(losses), stretch.outer[1], strict=True
            )
        )
        before, after = np.append(-np.inf, losses), np.append(losses, np.inf)
        is_empty = (after < stretch.least.lower) | (before == after)
        is_empty[1:] |= losses >= stretch.greatest.upper
        found = np.zeros((2, 2, len(losses) + 1))
        for mass, law, lacking in zip(found, (self.p, self.q), (-np.inf, np.inf), strict=True):
            if stretch.is_atom and stretch.least.lower == lacking:
                continue
            (below_low, above_high), (below_high, above_low) = (
                law.tails(left, -1),
                law.tails(right, 1),
            )
            mass[0] = np.maximum(below_low[1:] - below_high[:-1], above_low[:-1] - above_high[1:])
            mass[1] = np.minimum(below_high[1:] - below_low[:-1], above_high[:-1] - above_low[1:])
        return np.where(is_empty, 0, found[..., ::step].clip(0))

    def greatest_losses(self) -> tuple[Bounds, Bounds]:
        forward = (one.greatest for one in self._stretches)
        backward = (Bounds(-one.least.upper, -one.least.lower) for one in self._stretches)
        return reduce(larger, forward, ZERO), reduce(larger, backward, ZERO)

    def loss_norm(self) -> float:
        """By Minkowski's inequality, term by term. The factor covers the round-off."""
        norms = np.maximum(self.p.norms(), self.q.norms())
        return 2 * sum(
            abs(one.constant) + float(np.abs(np.array(one.terms, dtype=float)) @ norms)
            for one in self._stretches
        )

    def renyi(self, order: float) -> Bounds:
        with Precision(_BITS):
            return density_renyi(self.p, self.q, order)

    def reverse_renyi(self, order: float) -> Bounds:
        with Precision(_BITS):
            return density_renyi(self.q, self.p, order)
