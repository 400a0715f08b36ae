"""Quantiles by the exponential mechanism."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from leakbound._core import checks
from leakbound._mechanisms.basic.bounded_range import BoundedRange
from leakbound._noise.discrete import choose
from leakbound._noise.selection import choose_in_runs
from leakbound._noise.uniform import integers_below
from leakbound._numerics.bounds import enclose, enclose_root
from leakbound.release._measure.measurements import SIGNIFICANCE, BudgetShare, Law, Measurement
from leakbound.release._statistics.sensitivity import SensitivityBound
from leakbound.release._statistics.statistics import Bins

_MOST_LISTED = 10**5


@dataclass(frozen=True)
class QuantileMeasurement(Measurement):
    statistic: Bins
    levels: tuple[float, ...]

    @property
    def leaks(self) -> bool:
        return True

    def law(self, share: BudgetShare) -> Law:
        bins, scope = self.statistic, self.statistic.scope
        return ExponentialMechanism(
            bins.bins.size,
            self.levels,
            share,
            rows=bins.max_rows,
            groups=int(min(scope.reach * (2 if scope.replace else 1), scope.size)),
            both_ways=scope.replace,
        )


Floors = Sequence[tuple[int, int, int]]
"""Each is a start, a stop, and the least loss of the points between them."""


def range_of_each(share: BudgetShare, choices: int) -> float:
    """An epsilon-bounded-range mechanism is zCDP with rho = epsilon^2 / 8."""
    each = share.amount / choices
    return (enclose(each) if share.family == "laplace" else enclose_root(4 * each)).lower


class ExponentialMechanism(Law):
    """For each level a point of the grid: the fewer rows from it to the truth, the likelier."""

    distribution = "exponential mechanism"

    def __init__(
        self,
        size: int,
        levels: Sequence[float],
        share: BudgetShare,
        *,
        rows: int,
        groups: int = 1,
        both_ways: bool = False,
        depth: int = 0,
        measure: Callable[[Any], Any] | None = None,
    ) -> None:
        """Neighbors differ in so many `groups`, each of which gains or loses `rows`, or both.

        Counts that were refined to some `depth` can move a rank by as many rows again for each.
        `measure` gives the base measure below each index, which is at least 1 for each point.
        """
        self._measure, self._is_uniform = measure or (lambda indices: indices), measure is None
        self.mass = int(self._measure(np.array([size]))[0])
        self._size, self._levels = size, [checks.as_typed(level) for level in levels]
        epsilon = range_of_each(share, groups * len(levels))
        self._rates = [
            Fraction(epsilon) / (2 * rows * (depth + (1 if both_ways else max(level, 1 - level))))
            for level in self._levels
        ]
        self.mechanism = BoundedRange(epsilon=epsilon, neighbors=share.neighbors).repeated(
            groups * len(levels)
        )
        self.sensitivity = SensitivityBound(groups, rows)
        self.scale = enclose(1 / min(self._rates)).upper if epsilon else math.inf

    def draw(self, exact: Sequence[Any]) -> list[Any]:
        if not self._is_uniform:
            # The shortcuts below know no base measure, so they would give an empty group away.
            return [sorted(self._choose_in_runs(counts)) for counts in exact]
        # In an empty group every point has the same loss, and many public keys have no rows.
        shape = sum(not counts for counts in exact), len(self._levels)
        anywhere = iter(integers_below(self._size, math.prod(shape)).reshape(shape).tolist())
        return [sorted(self._choose(counts) if counts else next(anywhere)) for counts in exact]

    def _choose(self, counts: Mapping[int, int]) -> list[int]:
        if self._size > _MOST_LISTED or max(counts.values()) > _MOST_LISTED**2:
            return self._choose_in_runs(counts)
        sizes = np.zeros(self._size + 1, np.int64)
        sizes[[at + 1 for at in counts]] = list(counts.values())
        below = sizes.cumsum()
        if int(below[-1]) * max(level.denominator for level in self._levels) >= 2**62:
            below = below.astype(object)
        chosen = []
        for level, rate in zip(self._levels, self._rates, strict=True):
            gaps = below * level.denominator - below[-1] * level.numerator
            losses = np.maximum(np.maximum(gaps[:-1], -gaps[1:]), 0)
            chosen.append(choose(losses.tolist(), rate / level.denominator))
        return chosen

    def _choose_in_runs(self, counts: Mapping[int, int]) -> list[int]:
        return self.choose_levels(counts, dict.fromkeys(range(len(self._levels)), ()))

    def choose_levels(self, counts: Mapping[int, int], floors: Mapping[int, Floors]) -> list[int]:
        """The same draw with no list of the points, since those between two values tie.

        It is for the levels at these places. Each may have a floor under its loss, which neighbors
        move by no more than the weight below or above a point.
        """
        ends = {end for own in floors.values() for one in own for end in one[:2]}
        points = sorted({*counts, *ends} - {self._size})
        starts = [0, *(start for at in points for start in (at, at + 1))]
        masses = self._measure(np.array([*starts, self._size])).tolist()
        lengths = [end - start for start, end in pairwise(masses)]
        below = [0, *accumulate(counts.get(at, 0) for at in points)]
        chosen = []
        for at, floor in floors.items():
            top, bottom = self._levels[at].as_integer_ratio()
            gaps = [count * bottom - below[-1] * top for count in below]
            losses = [0] * len(starts)
            losses[::2] = map(abs, gaps)
            losses[1::2] = [max(before, -after, 0) for before, after in pairwise(gaps)]
            for start, end, least in floor:
                if scaled := least * max(top, bottom - top):
                    runs = slice(bisect_left(starts, start), bisect_left(starts, end))
                    losses[runs] = [max(loss, scaled) for loss in losses[runs]]
            run, place = choose_in_runs(lengths, losses, self._rates[at] / bottom)
            chosen.append(self._point_at(masses[run] + place, starts[run], lengths[run]))
        return chosen

    def _point_at(self, mass: int, start: int, most: int) -> int:
        """The last that has at most this base measure below it, of so many from the start."""
        points = range(start, min(start + most, self._size))
        return points[bisect_right(points, mass, key=lambda at: self._measure(np.int64(at))) - 1]

    def scale_at(self, at: int) -> float:
        """Of the level at this place, in rows."""
        return self._rates[at].denominator / self._rates[at].numerator

    def error(self, significance: float = SIGNIFICANCE) -> float:
        """In rows. It holds for all levels at once, and so still after they are sorted."""
        return (self.scale or 0) * math.log(self.mass * len(self._levels) / significance)
