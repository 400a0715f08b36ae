"""The most vulnerability that each output can reach, from a given prior vulnerability.

That prior vulnerability is the *level*. In the scale of the mean's function the problem is that of
Neyman and Pearson. See "Any gain under a mean" in docs/flow-method.md.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from leakbound._numerics.power_mean import logs_of
from leakbound._numerics.rounding import Floats


class Reach(ABC):
    """A rising function for each output, of a *depth* from 0 to infinity.

    A depth is minus the log of a probability: before the output as the argument, and after it as
    the value.
    """

    @abstractmethod
    def at(self, depths: Floats) -> Floats:
        """A row for each depth, and a column for each output."""

    @property
    @abstractmethod
    def log_slopes(self) -> Floats:
        """At depth 0."""

    @property
    def knots(self) -> Floats:
        """The depths between which each function has one formula."""
        return np.empty(0)


@dataclass(frozen=True)
class OneSecret(Reach):
    """If the gain's function is unbounded, all is staked on one secret, which has these lifts."""

    lifts: Floats
    """As logarithms."""

    def at(self, depths: Floats) -> Floats:
        grown = depths + logs_of(-np.expm1(-depths))
        reached: Floats = np.logaddexp(0.0, self.lifts + grown[:, None])
        return reached

    @property
    def log_slopes(self) -> Floats:
        return self.lifts


class Thresholds(Reach):
    """If it is bounded, secrets are given up in the order of their lifts, the last one in part."""

    def __init__(self, prior: Floats, lifts: Floats, *, highest_first: bool) -> None:
        order = np.argsort(-lifts if highest_first else lifts, axis=1)
        self._lifts, before = np.take_along_axis(lifts, order, axis=1), prior[order]
        after = np.log(before) + self._lifts
        self._gone = _earlier(np.exp(after).cumsum(axis=1))
        self._kept = _earlier(np.logaddexp.accumulate(after[:, ::-1], axis=1), -np.inf)[:, ::-1]
        starts = _depth(
            _earlier(before.cumsum(axis=1)), np.log(before[:, ::-1].cumsum(axis=1)[:, ::-1])
        )
        self._starts = np.maximum.accumulate(starts, axis=1)
        self._ends = _earlier(self._starts[:, ::-1], np.inf)[:, ::-1]

    def at(self, depths: Floats) -> Floats:
        pieces = [np.searchsorted(starts, depths, side="right") - 1 for starts in self._starts]
        at, depths = (np.arange(len(pieces)), np.transpose(pieces)), depths[:, None]
        lifts, starts = self._lifts[at], self._starts[at]
        gone = self._gone[at] + np.exp(lifts - starts + logs_of(-np.expm1(starts - depths)))
        rest = lifts - depths + logs_of(-np.expm1(depths - self._ends[at]))
        return _depth(gone, np.logaddexp(self._kept[at], rest))

    @property
    def log_slopes(self) -> Floats:
        return self._lifts[:, 0]

    @property
    def knots(self) -> Floats:
        return self._starts[:, 1:].ravel()


def _depth(gone: Floats, log_kept: Floats) -> Floats:
    """Each of the two keeps its digits where the other loses them."""
    return np.where(gone < 0.5, -np.log1p(-np.minimum(gone, 0.5)), -log_kept)


def _earlier(sums: Floats, first: float = 0.0) -> Floats:
    return np.column_stack([np.full(len(sums), first), sums[:, :-1]])
