"""Renyi divergences of normal posteriors, whose variance a record changes too.

A posterior that is worth N records gains one more, which lies z standard deviations of a record
from its mean. Callers give N rounded down and z rounded up, which are the unfavourable sides.
"""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from scipy.special import ndtr

from leakbound._numerics.bounds import Bounds
from leakbound._numerics.rounding import SLACK, Floats, down, up
from leakbound._privacy_loss.facts import Facts
from leakbound._privacy_loss.pairs.from_renyi import RenyiCurvePair
from leakbound._privacy_loss.witnesses import from_tests

_LEAST_TILT = 1e-9
_MOST_BLOCKS = 1000


def on_removal(order: float, count: Floats | float, z: Floats | float, size: int = 1) -> Floats:
    """At least the divergence of the smaller data set's posterior from the larger one's.

    It is the worse direction. It falls with the count, and rises with z. Each of `size`
    coordinates narrows alike, and z is then an L2 distance.
    """
    tilt = max(order - 1, _LEAST_TILT)
    room = np.asarray(count * (1 - SLACK) - tilt * (1 + SLACK))
    with np.errstate(all="ignore"):
        shift = (tilt + 1) / 2 * (z / room) * (z * (count / (count + 1)))
        wider, narrower = np.log1p(tilt / room) / (2 * tilt), np.log1p(1 / np.asarray(count)) / 2
        value = (shift + size * wider) * (1 + SLACK) - size * narrower * (1 - SLACK)
    return np.where((room > 0) & ~np.isnan(value), value, np.inf)


def on_addition(order: float, count: float, z: float) -> float:
    """At least the divergence in the other direction."""
    tilt = max(order - 1, _LEAST_TILT)
    shift = (tilt + 1) / 2 * (z / (count + tilt + 1)) * (z * (count / (count + 1)))
    wider = math.log1p(tilt / (count + 1)) / (2 * tilt)
    return up(shift + math.log1p(1 / count) / 2) - down(wider)


def added_records(count: float, records: int, z: float) -> Facts:
    """A witness for records that all lie at z, from thresholds on the draw."""
    narrowing = math.sqrt(1 + records / count)
    shift = min(records * z / math.sqrt(count + records) * (1 - SLACK), 100.0)
    # The cuts are in standard deviations of the wider posterior, and away from the records.
    cuts = np.linspace(-8, 36, 1500)
    with np.errstate(under="ignore"):
        wide, narrow = ndtr(-cuts), ndtr(-(cuts * narrowing + shift))
    return from_tests(narrow + 1e-280, wide, error=1e-10).reversed()


def weight_of_a_unit(count: Fraction) -> Fraction:
    """The factor on the tempering at which `MeanPair` also covers fractions of records.

    The prior is then worth one record more. So a base of between k and k + 1 records has a larger
    count and a smaller z than one of k + 1 had. Adding a fraction of a record leaks less than a
    whole one, as the posteriors are an exponential family in that fraction.
    """
    return count / (count + 1)


def _close(upper: float) -> Bounds:
    """The formulas err upward only, by far less than this."""
    return Bounds(upper * (1 - 1e-6), upper)


@dataclass(frozen=True)
class MeanPair(RenyiCurvePair):
    """A record is added to `fewest` or more. The prior is worth `count` records.

    The clip is `width` standard deviations of a record wide, and reaches `side` of them from the
    prior's mean. With `size` coordinates, those are L2 distances.
    """

    count: float
    fewest: int
    side: float
    width: float
    size: int = 1

    def highest_order(self) -> float:
        return self.count + self.fewest + 1

    def least_mu(self) -> float:
        return self.side / math.sqrt(self.count + self.fewest + 1)

    def renyi(self, order: float) -> Bounds:
        def bound(least: Floats, most: Floats) -> Floats:
            """Over all numbers of records from least to most."""
            z = (self.side + (self.width - self.side) / (1 + self.count / most)) * (1 + SLACK)
            return on_removal(order, self.count + least, z, self.size)

        # With fewer records, one that stands at the prior's mean is replaced.
        best = up(order * self.side**2 / 2 / (self.count + self.fewest)) if self.fewest else 0.0
        reach = 1e9 * (self.count + self.fewest + 1)
        ends = self.fewest + np.unique(np.append(np.geomspace(1, reach, 200).round(), 0))
        low, high = ends, np.append(np.maximum(ends[1:] - 1, ends[:-1]), np.inf)
        worst = 0.0
        with np.errstate(all="ignore"):
            # The worst number of records need not be the least, so blocks of them are divided
            # until none can be much worse than a number that was seen.
            for remaining in range(12, -1, -1):
                best, uppers = max(best, float(bound(low, low).max())), bound(low, high)
                divide = (uppers > best * (1 + 1e-7)) & (high < np.inf)
                divide &= remaining > 0 and divide.sum() <= _MOST_BLOCKS
                worst = float(uppers.max(where=~divide, initial=max(worst, best)))
                if not divide.any():
                    break
                starts = np.floor(np.linspace(low[divide], high[divide] + 1, 9))
                low, high = starts[:-1].ravel(), np.maximum(starts[1:] - 1, starts[:-1]).ravel()
        return Bounds(_close(best).lower, worst)


@dataclass(frozen=True)
class RegressionPair(RenyiCurvePair):
    """Linear regression, where one record changes only the law of its own prediction."""

    count: float
    z: float
    replace: bool

    def highest_order(self) -> float:
        return (self.count + 1) / (2 if self.replace else 1)

    def least_mu(self) -> float:
        return self.z / math.sqrt(self.count + 1)

    def renyi(self, order: float) -> Bounds:
        if not self.replace:
            return _close(float(on_removal(order, self.count, self.z)))
        # By Hoelder's inequality, through the records that the two data sets share.
        other = up(2 * order - 1)
        added = other * self.z * self.z / (2 * (self.count + other)) + on_addition(
            other, self.count, 0
        )
        removed = float(on_removal(2 * order, self.count, self.z))
        return _close(up(2 * order / (2 * order - 1) * added + removed))
