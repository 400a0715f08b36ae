"""The smooth sensitivity of a mean of consecutive order statistics: a quantile or a trimmed mean.

See Nissim, Raskhodnikova and Smith (2007), and Bun and Steinke (2019).
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from leakbound._core import checks
from leakbound._core.errors import BadValue
from leakbound._noise.uniform import Integers
from leakbound._numerics.rounding import Floats

Gap = tuple[float, int]
"""(width, steps): after `steps` replacements, one more can move a sum of ranks by `width`."""
_Side = tuple[Floats, Integers]
"""The different values from some rank outward, and how many ranks away each is."""


@dataclass(frozen=True)
class Ranks:
    """The values from the `first` smallest to the `last`, counted from 1."""

    first: int
    last: int

    @classmethod
    def of_quantile(cls, level: float, size: int) -> Self:
        rank = max(math.ceil(checks.as_typed(level) * size), 1)
        return cls(rank, rank)

    @classmethod
    def of_trimmed(cls, trim: float, size: int) -> Self:
        cut = math.floor(checks.as_typed(trim) * size)
        return cls(cut + 1, max(size - cut, 1))

    @property
    def count(self) -> int:
        return self.last - self.first + 1

    def margin(self, size: int) -> int:
        """The number of values beyond them, on the side that has fewer."""
        return max(min(self.first - 1, size - self.last), 0)


def checked_trim(value: object) -> float:
    if not 0 <= (trim := checks.real("trim", value)) < 0.5:
        raise BadValue("trim", checks.complaint("at least 0 and below 0.5, such as 0.1", value))
    return trim


class OrderStatistics:
    """Rising points with their counts. The ends of `clip` stand at all ranks beyond them."""

    def __init__(self, points: ArrayLike, counts: ArrayLike, clip: tuple[float, float]) -> None:
        self._values = np.concatenate([clip[:1], np.asarray(points, dtype=float), clip[1:]])
        sizes = np.concatenate([[1], np.asarray(counts, dtype=np.int64), [1]])
        self._lasts = sizes.cumsum() - 1
        self._firsts = self._lasts - sizes + 1

    def whole_total(self, ranks: Ranks) -> int:
        """The exact sum at these ranks, for points that are whole numbers."""
        own = slice(self._place(ranks.first), self._place(ranks.last) + 1)
        ends = np.minimum(self._lasts[own], ranks.last), np.maximum(self._firsts[own], ranks.first)
        terms = zip(self._values[own].tolist(), (ends[0] - ends[1] + 1).tolist(), strict=True)
        return sum(int(value) * count for value, count in terms)

    def local_gap(self, ranks: Ranks) -> float:
        """The local sensitivity of the sum at these ranks."""
        return max(float(above[0][0] - below[0][0]) for below, above in self._sides(ranks))

    def leading_gaps(self, ranks: Ranks, beta: float) -> list[Gap]:
        """The smooth sensitivity of the sum is the largest width exp(-beta steps) among these.

        Floats only rule gaps out, by a margin far beyond their round-off.
        """
        best, near = -math.inf, list[tuple[float, Gap]]()
        for (lows, downs), (highs, ups) in self._sides(ranks):
            # The further out the low end, the nearer its best high end. So one low end splits the
            # high ends between those on either side of it, and the search takes n log n.
            blocks = [(0, len(lows), 0, len(highs))]
            while blocks:
                start, stop, left, right = blocks.pop()
                if start == stop or not (widest := highs[right - 1] - lows[stop - 1]):
                    continue
                if math.log(widest) - beta * int(downs[start] + ups[left]) < _just_under(best):
                    continue
                at = (start + stop) // 2
                widths, steps = highs[left:right] - lows[at], ups[left:right] + downs[at]
                with np.errstate(divide="ignore", over="ignore"):
                    scores = np.log(widths) - beta * steps
                top = float(scores.max())
                best, tied = max(best, top), np.flatnonzero(scores >= _just_under(top)).tolist()
                if top > -math.inf and top >= _just_under(best):
                    near += [(scores[k], (float(widths[k]), int(steps[k]))) for k in tied]
                blocks += [(at + 1, stop, left, left + tied[-1] + 1)]
                blocks += [(start, at, left + tied[0], right)]
        return [gap for score, gap in near if score >= _just_under(best)]

    def _sides(self, ranks: Ranks) -> Iterator[tuple[_Side, _Side]]:
        """A replacement swaps the value at one end of the ranks for that just past the other."""
        for low, high in ((ranks.first - 1, ranks.last), (ranks.first, ranks.last + 1)):
            down, up = slice(self._place(low), None, -1), slice(self._place(high), None)
            yield (
                (self._values[down], np.maximum(low - self._lasts[down], 0)),
                (self._values[up], np.maximum(self._firsts[up] - high, 0)),
            )

    def _place(self, rank: int) -> int:
        return min(int(self._lasts.searchsorted(rank)), len(self._lasts) - 1)


def _just_under(score: float) -> float:
    return score - 1e-9 * (1 + abs(score))
