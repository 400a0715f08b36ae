"""Two normal distributions of unit variance, `mu` apart."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Self

import numpy as np
from scipy.special import log_ndtr

from leakbound._loss.pairs import Cells, Pair
from leakbound._numerics.bounds import INFINITE, Bounds
from leakbound._numerics.rounding import SIDES, SLACK, SPECIAL, TINY, Floats, outward, up

_LANDMARK_SPACING = 0.25
_MANY_CUTS = 600
"""With more cuts than this, differences of tails lose enough digits to be worth a second way."""


@dataclass(frozen=True)
class GaussianPair(Pair):
    """P = N(mu/2, 1) and Q = N(-mu/2, 1) for a finite mu > 0, so that the loss at x is mu x."""

    mu: float

    def family(self) -> Hashable:
        # Shared cuts must straddle the centres of every member, which lie mu/2 from zero.
        return GaussianPair, round(100 * math.log(self.mu)), round(4 * min(self.mu, 1e300))

    def landmarks(self, depth: float) -> Floats:
        centre = self.mu / 2
        reach = math.sqrt(2 * depth) + 4 * math.ulp(centre)
        start = max(centre - reach, 0.0)
        count = min(math.ceil((centre + reach - start) / _LANDMARK_SPACING), 400)
        half = np.linspace(start, centre + reach, count + 1)
        return np.unique(np.concatenate([-half, half]))

    @classmethod
    def cells(cls, pairs: Sequence[Self], cuts: Floats) -> Cells:
        mu = np.array([[pair.mu] for pair in pairs])
        axis = np.concatenate([[-np.inf], cuts, [np.inf]])
        both = _log_normal_masses(np.concatenate([axis - mu / 2, axis + mu / 2]))
        log_p, log_q = both[:, : len(pairs)], both[:, len(pairs) :]
        edges = mu * axis * (1 + SLACK * SIDES * np.sign(axis)) + SIDES * TINY
        # Where a mass has underflowed, only the edges say anything about the cell's loss.
        loss = outward(log_p - log_q[::-1])
        loss[~(np.abs(loss) < 1e299)] = np.nan
        np.fmax(loss[0], edges[0, :, :-1], out=loss[0])
        np.fmin(loss[1], edges[1, :, 1:], out=loss[1])
        if len(cuts) > _MANY_CUTS:
            for wide, narrow in zip((log_p, log_q, loss), _narrow_cells(mu, cuts), strict=True):
                np.fmax(wide[0, :, 1:-1], narrow[0], out=wide[0, :, 1:-1])
                np.fmin(wide[1, :, 1:-1], narrow[1], out=wide[1, :, 1:-1])
        return Cells(log_p=log_p, log_q=log_q, loss=loss, edges=edges[..., 1:-1])

    def greatest_losses(self) -> tuple[Bounds, Bounds]:
        return INFINITE, INFINITE

    def reversed(self) -> Pair:
        return self

    def mu_limit(self) -> float:
        return self.mu

    def exposure(self) -> Fraction:
        return Fraction(min(up(math.erf(self.mu / math.sqrt(8))), 1.0))


def _log_normal_masses(points: Floats) -> Floats:
    """Enclose the log of the standard normal mass between neighboring points of each row."""
    tails = log_ndtr(-np.abs(points))
    before, after = tails[:, :-1], tails[:, 1:]
    # A cell is a larger tail less a smaller one, or everything less both if it holds the centre.
    central = (points[:, :-1] < 0) & (points[:, 1:] > 0)
    whole = np.where(central, 0.0, np.maximum(before, after))
    removed = np.minimum(before, after)
    removed[central] = np.logaddexp(before[central], after[central])
    whole = whole * (1 - SPECIAL * SIDES)
    removed = removed * (1 + SPECIAL * SIDES) - SPECIAL * SIDES * central
    remaining = np.fmax(-np.expm1(removed - whole), 0)
    logs = outward(whole + np.log(remaining * (1 + SLACK * SIDES)))
    # A log that overflowed stands for a mass that is tiny, not zero.
    np.fmax(logs[1], -1e300, out=logs[1])
    return logs


def _narrow_cells(mu: Floats, cuts: Floats) -> tuple[Floats, Floats, Floats]:
    """Enclose log p, log q and the loss of the inner cells by Taylor series; NaN for wide ones.

    A cell of width w around m has mass w phi(m) (1 + He2(m) w^2/24 + He4(m) w^4/1920 + r), with
    Hermite polynomials He. Since |He6(x)| <= (|x| + 1.6)^6, |r| <= (w (|m| + 2))^6 / 300000.
    """
    width, middle = np.diff(cuts), cuts[:-1] / 2 + cuts[1:] / 2
    place = np.stack([middle - mu / 2, middle + mu / 2])
    place_error = SLACK * (np.abs(middle) + mu)
    size = width * (np.abs(place) + place_error + 2)
    square = place**2
    correction = np.log1p(
        width**2 / 24 * (square - 1 + width**2 / 80 * (square * (square - 6) + 3))
    )
    error = np.where(size < 0.1, size**6 / 250_000 + size**2 * (SLACK + place_error), np.nan)
    logs = np.log(width / math.sqrt(2 * math.pi)) - square / 2
    log_error = error + SLACK * (1 + np.abs(logs)) + (np.abs(place) + place_error) * place_error
    log_p, log_q = logs + correction
    loss = mu * middle + (correction[0] - correction[1])
    loss_error = error[0] + error[1] + SLACK * mu * (np.abs(middle) + width) + TINY
    return log_p + SIDES * log_error[0], log_q + SIDES * log_error[1], loss + SIDES * loss_error
