"""Noisy histograms that find where the records lie within bounds that may be far too wide."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from leakbound._noise.continuous import with_noise
from leakbound._numerics.bounds import enclose_root
from leakbound._numerics.rounding import Floats

_BINS, _RUNS, _MOST_ROUNDS = 64, (2, 4, 8, 16), 9
"""A round narrows a window to a run of its bins, so all of them by up to about 1e11."""
_ROUND = Fraction(1, 100), Fraction(4, 100)
"""The least and the most that a round takes of what is left."""
_REACH = Fraction(3, 100)
_SEEN = 3.5
"""A number of records is told from none if it is this many deviations of its noise."""
_HEADROOM = 1.5


def noisy(exact: Floats, mu_squared: Fraction) -> Floats:
    """The Gaussian mechanism, on values that one record moves by at most 1 in L2."""
    scale = enclose_root(1 / mu_squared).upper
    return with_noise(exact.ravel(), "gaussian", scale).reshape(exact.shape)


@dataclass
class Budget:
    """The mu squared that is left.

    What a step takes may follow the outputs of those before: Gaussian DP composes fully adaptively
    (Smith and Thakurta, 2022), and the parts never add up to more than the whole.
    """

    left: Fraction

    def take(self, share: Fraction) -> Fraction:
        assert 0 < share <= 1
        taken = self.left * share
        self.left -= taken
        return taken


@dataclass(frozen=True)
class Survey:
    budget: Budget
    rows: float
    """Their noisy number."""

    @property
    def precision(self) -> float:
        """About the noise on a mean of numbers within 1, if all that is left were spent on it."""
        return 1 / (self.rows * math.sqrt(self.budget.left))

    def windows(self, columns: Floats) -> tuple[Floats, Floats]:
        """For each column in [-1, 1], the middle and half width of a range with nearly all of it.

        A column that is never seen to vary keeps [-1, 1]: its few other values may be anywhere.
        """
        size = columns.shape[1]
        found, tried = np.tile([0.0, 1.0], (size, 1)), np.tile([0.0, 1.0], (size, 1))
        before, active = found.copy(), list(range(size))
        for _ in range(_MOST_ROUNDS):
            wanted = Fraction(len(active) * (40 * self.precision) ** 2)
            share = min(max(wanted, _ROUND[0]), _ROUND[1])
            if not active or wanted > 6 * share:
                break
            # A record is in one bin of each column.
            each = self.budget.take(share) / len(active)
            noise, counts = 1 / math.sqrt(each), [_binned(columns[:, k], *tried[k]) for k in active]
            for at, own in zip(list(active), noisy(np.array(counts), each), strict=True):
                outside = own[-1]
                if outside > max(_SEEN * noise, self.rows / 50):
                    found[at] = before[at]
                elif run := _shortest_run(own[:-1], self.rows - outside, noise, self.rows):
                    before[at], (middle, half) = tried[at], tried[at]
                    tried[at] = middle + half * run[0], half * run[1]
                    continue
                else:
                    found[at] = tried[at]
                active.remove(at)
        return found[:, 0], found[:, 1]

    def reach(self, sizes: Floats, least: float, most: float) -> float:
        """A bound, up to `most`, that too few of these sizes exceed to be seen in the noise."""
        edges = least * 2 ** (np.arange(max(math.ceil(2 * math.log2(most / least)), 1)) / 2)
        spent = self.budget.take(_REACH)
        exact = np.bincount(edges.searchsorted(sizes), minlength=len(edges) + 1)
        counts = noisy(exact.astype(float), spent) * math.sqrt(spent)
        if not (seen := np.flatnonzero(counts > _SEEN + 1)).size:
            return most
        # A tail may be too thin to show in any one bin, and still be missed from the total.
        missing = self.rows * math.sqrt(spent) - counts.cumsum()
        last = int(seen[-1])
        while last < len(edges) and (
            counts[last + 1 : last + 3].max() > 1.5 or missing[last] > _SEEN * math.sqrt(last + 4)
        ):
            last += 1
        return min(float(edges[last]) * _HEADROOM, most) if last < len(edges) else most


def _binned(column: Floats, middle: float, half: float) -> Floats:
    """The count in each bin of the window, and last of those outside it."""
    places = (column - middle) / half
    bins = np.minimum((places.clip(-1, 1) + 1) * (_BINS / 2), _BINS - 1).astype(int)
    bins[np.abs(places) > 1] = _BINS
    return np.bincount(bins, minlength=_BINS + 1).astype(float)


def _shortest_run(
    counts: Floats, inside: float, noise: float, rows: float
) -> tuple[float, float] | None:
    """The middle and half width, within [-1, 1], of a few bins that lack no records to speak of."""
    for length in _RUNS:
        sums = sliding_window_view(counts, length).sum(axis=1)
        unseen = _SEEN * noise * math.sqrt(length + 2)
        if length > _RUNS[0] and unseen > rows / 2:
            break
        if inside - sums.max() <= max(unseen, rows / 1000):
            return (2 * int(sums.argmax()) + length) / _BINS - 1, (length + 1) / _BINS
    return None
