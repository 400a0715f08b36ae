"""What a noisy histogram shows of a column, if it has a bin for each doubling of the distance."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from leakbound._noise.uniform import Flags
from leakbound._numerics.rounding import Floats
from leakbound.release._regression.design import Range

_NEXT_TO, FIRST, _ALONE = 1e-2, 2e-6, 1e-9
"""The probability that noise passes for values: beside a bin that has some, in the fullest bins,
and anywhere else."""


@dataclass(frozen=True, eq=False)
class Seen:
    """The bins in which a column's values were seen."""

    lows: Floats
    highs: Floats
    counts: Floats
    is_point: bool

    @property
    def span(self) -> Range:
        return float(self.lows[0]), float(self.highs[-1])

    def quantile(self, level: float) -> float:
        totals = np.cumsum(self.counts)
        at = totals.searchsorted(totals[-1] * level)
        above = (totals[at] - totals[-1] * level) / self.counts[at]
        return float(self.highs[at] - above * (self.highs[at] - self.lows[at]))

    def moments(self) -> tuple[float, float, float]:
        """The mean, the standard deviation, and the reach.

        That is how much further out the values are that make up the variance.
        """
        places, parts = np.linspace(self.lows, self.highs, 9)[1::2], self.counts / self.counts.sum()
        mean = float(places.mean(axis=0) @ parts)
        second, third = ((np.abs(places - mean) ** power @ parts).mean() for power in (2, 3))
        return mean, math.sqrt(second), math.sqrt(max((third / second) ** 2 - second, 0))


def filled(
    scores: Floats, tail: Callable[[float], float], *, has_point: bool, has_bounds: bool
) -> Flags:
    """Which bins hold values, from their counts in standard deviations of the noise.

    With `has_point` the two first bins stand for one point. Noise that passed for values near it
    would give a range of next to no width, and so a coefficient of any size.
    """
    half = len(scores) // 2
    sides = np.array([scores[:half][::-1], scores[half:]])
    is_seen = sides > tail(_ALONE)
    # The fullest bins may show only together: two in a row, on one side or on both.
    pairs = sides[:, 1:-1] + sides[:, 2:]
    pooled = np.max([*sides[:, 1:-1], *pairs / 2**0.5, pairs.sum(axis=0) / 2], axis=0)
    # Stated bounds serve a column that is nearly all one point, so a faint sign is not followed.
    is_served = has_point and has_bounds and is_seen[:, 0].any()
    if pooled.max() > tail(_ALONE if is_served else FIRST):
        best = slice(pooled.argmax() + 1, pooled.argmax() + 3)
        is_seen[:, best] |= sides[:, best] > 1.5
    while True:
        is_spread = is_seen[0] | is_seen[1]
        is_spread[0] &= not has_point
        is_near = np.convolve(is_spread, [1, 1, 1], "same") > 0
        if not (more := is_near & (sides > tail(_NEXT_TO)) & ~is_seen).any():
            return np.concatenate([is_seen[0, ::-1], is_seen[1]])
        is_seen |= more
