"""Any two distributions on finitely many outcomes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from leakbound._loss.pairs import Cells, Pair
from leakbound._numerics.bounds import Bounds
from leakbound._numerics.rounding import SIDES, SLACK, TINY, UNIT, Floats, outward

_MOST_LANDMARKS = 100


@dataclass(frozen=True)
class FinitePair(Pair):
    """The probabilities of each outcome, each within a few roundings of the truth.

    On the axis, the outcome with the k-th smallest loss lies at k.
    """

    p: tuple[float, ...]
    q: tuple[float, ...]

    @cached_property
    def _by_loss(self) -> tuple[Floats, Floats]:
        masses = np.array([self.p, self.q])
        masses = masses[:, masses.any(axis=0)]
        with np.errstate(divide="ignore"):
            loss = np.log(masses[0]) - np.log(masses[1])
        masses = masses[:, np.argsort(loss)]
        # Rounding may have misordered near ties, so the enclosures are made to rise.
        low, high = _log_ratio(masses[0], masses[1], SLACK)
        low = np.minimum.accumulate(low[:, ::-1], axis=1)[:, ::-1]
        return masses, np.stack([low, np.maximum.accumulate(high, axis=1)])

    def landmarks(self, depth: float) -> Floats:
        masses, _ = self._by_loss
        count = masses.shape[1]
        spread = np.linspace(0, count - 1, min(count, _MOST_LANDMARKS)).round()
        heaviest = np.argsort(masses.max(axis=0))[-_MOST_LANDMARKS:]
        isolated = np.union1d(spread, heaviest)
        return np.union1d(isolated - 0.25, isolated + 0.25)

    @classmethod
    def cells(cls, pairs: Sequence[Self], cuts: Floats) -> Cells:
        (pair,) = pairs
        masses, losses = pair._by_loss
        count = masses.shape[1]
        cell_of = np.searchsorted(cuts, np.arange(count))
        p, q = (np.bincount(cell_of, mass, len(cuts) + 1).astype(float) for mass in masses)
        error = SLACK + UNIT * np.bincount(cell_of, minlength=len(cuts) + 1)
        nearest = np.clip(cuts.round(), 0, count - 1).astype(int)
        return Cells(
            log_p=outward(np.log(p * (1 + SIDES * error))),
            log_q=outward(np.log(q * (1 + SIDES * error))),
            loss=np.where(p + q > 0, _log_ratio(p, q, error), 0.0),
            edges=losses[..., nearest],
        )

    def greatest_losses(self) -> tuple[Bounds, Bounds]:
        low, high = self._by_loss[1][:, 0].tolist()
        return Bounds(max(low[-1], 0.0), high[-1]), Bounds(max(-high[0], 0.0), -low[0])


def _log_ratio(p: Floats, q: Floats, error: Floats | float) -> Floats:
    """Enclose log(p/q) for masses with this relative error. A zero is exact."""
    with np.errstate(divide="ignore", invalid="ignore"):
        log_p, log_q = np.log(p), np.log(q)
        margin = 3 * error + SLACK * (np.abs(log_p) + np.abs(log_q)) + TINY
        enclosure: Floats = log_p - log_q + SIDES * np.where(np.isfinite(margin), margin, 0)
    return enclosure


REVEALING = FinitePair(p=(1.0, 0.0), q=(0.0, 1.0))
"""A release with no noise at all: the outcome says which data set it came from."""
