"""Statistics whose contribution bound is chosen after the table is read, from one scan.

A privacy unit's totals in its cells are a vector. Its norm is rounded up to 2^(k/4), and k is its
*level*. The engine adds up the vectors of each level, as integers in parts of that level's norm.
The total under any cap of the same grid then follows, with no second scan.
"""

import math
from abc import ABC, abstractmethod
from bisect import insort
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cache
from typing import Literal

from leakbound._data.columns import Column
from leakbound.release._statistics.quantization import Edges, Grid, Points
from leakbound.release._statistics.scope import UNBOUNDED, Group
from leakbound.release._statistics.statistics import Statistic

LEVELS_IN_OCTAVE = 4
PARTS = 2**52
"""No unit's vector of integers has a larger norm."""
WHOLE_CAP = PARTS * 2**60
"""The integer that stands for the cap in a capped total."""
WHOLE_UNIT = 2**20
"""The weight that a unit spreads evenly over its cells, each part rounded down."""
LARGEST_VALUE = 2.0**62
"""A value with no `clip` is still clamped to this size, so that sums of integers can hold it."""
LEVEL_SLACK = 1e-12
"""It keeps a norm that is on the grid at its own level, whatever a logarithm's round-off is."""

Norm = Literal[1, 2]
Cell = tuple[Group, int | None]
"""A group and a bin."""
Place = tuple[int, int]
"""A unit's level, and that of its `counted_by`."""


def norm_at(level: int) -> float:
    return float(2 ** (level / LEVELS_IN_OCTAVE))


def level_of(norm: float) -> int:
    return math.ceil(math.log2(norm) * LEVELS_IN_OCTAVE - LEVEL_SLACK)


@cache
def _weight(levels_below_cap: int) -> int:
    return int(norm_at(-max(levels_below_cap, 0)) * (WHOLE_CAP // PARTS))


@dataclass(frozen=True, kw_only=True)
class Capped(Statistic):
    """In each cell, a unit's rows or the sum of their values, after the bounds that are stated."""

    norm: Norm = 1
    sums: bool = False
    """Whether values are added up, and not counted."""
    clip: tuple[float, float] | None = None
    centre: float = 0.0
    squared: bool = False
    bins: Grid | Edges | Points | None = None
    """If given, a cell is a bin of a group."""
    most_groups: int = UNBOUNDED
    """A bound of its own, which does not keep it from sharing its scope's scan."""
    counted_by: "Capped | None" = None
    """The count whose cap scales a unit down first, as for the sum of a mean."""

    @property
    def largest(self) -> float:
        """Under a stated `clip`, the most that a row adds, or 1 if that is nothing."""
        furthest = max(abs(end - self.centre) for end in self.clip or (0,)) or 1.0
        return furthest**2 if self.squared else furthest

    @property
    def cells(self) -> float:
        """The most that one unit can be in."""
        if not self.scope.unit:
            return 1
        bins = min(self.bins.size, self.max_rows) if self.bins else 1
        groups = math.inf if self.scope.reach == UNBOUNDED else self.scope.reach
        return min(groups, self.most_groups) * bins


@dataclass
class LevelUnits(ABC):
    """The exact value of a `Capped`."""

    units: Counter[Place] = field(default_factory=Counter)

    @abstractmethod
    def add(self, cell: Cell, place: Place, total: int, weight: int) -> None: ...

    def units_by_level(self, count_cap: int = 0) -> Counter[int]:
        found: Counter[int] = Counter()
        for place, units in self.units.items():
            found[_level(place, count_cap)] += units
        return found


@dataclass
class LevelTotals(LevelUnits):
    """For cells that are groups, or bins with edges."""

    totals: dict[Cell, dict[Place, int]] = field(default_factory=lambda: defaultdict(dict))
    sizes: dict[Cell, list[tuple[Place, int, int]]] = field(
        default_factory=lambda: defaultdict(list)
    )
    """For each place and sign apart: the total, and the weight of the units that add to it."""

    def add(self, cell: Cell, place: Place, total: int, weight: int) -> None:
        self.totals[cell][place] = self.totals[cell].get(place, 0) + total
        insort(self.sizes[cell], (place, total, weight))

    def negative_by_level(self, count_cap: int = 0) -> dict[int, Fraction]:
        """The part of those units' weight that is in cells from which they subtract."""
        found: Counter[int] = Counter()
        for own in self.sizes.values():
            for place, total, weight in own:
                if total < 0:
                    found[_level(place, count_cap)] += weight
        return {level: Fraction(weight, WHOLE_UNIT) for level, weight in found.items()}

    def in_cell(self, cell: Cell, count_cap: int = 0) -> Iterator[tuple[int, int, int]]:
        """Levels, each with a size in `PARTS` of its norm, and a weight."""
        for place, total, weight in self.sizes.get(cell, ()):
            yield _level(place, count_cap), abs(total), weight

    def total(self, cell: Cell, cap: int, count_cap: int = 0, over: float = -math.inf) -> int:
        """A cap only scales down what a unit adds here, so each cell may have its own.

        It is of the units whose level is `over` this one.
        """
        own = ((_level(at, count_cap), total) for at, total in self.totals.get(cell, {}).items())
        return sum(total * _weight(cap - level) for level, total in own if level > over)

    def under(self, cap: int, count_cap: int = 0) -> dict[Cell, int]:
        """The totals, to which each unit adds a vector whose norm is at most `WHOLE_CAP`."""
        return {cell: self.total(cell, cap, count_cap) for cell in self.totals}

    def by_group(self, cap: int, count_cap: int = 0) -> dict[Group, Fraction]:
        """In multiples of the cap, where there are no bins."""
        totals = self.under(cap, count_cap).items()
        return {group: Fraction(total, WHOLE_CAP) for (group, _), total in totals}


@dataclass
class GridCounts(LevelUnits):
    """For the points of a grid. Nearly every row may have its own, so little is kept of each."""

    counts: dict[tuple[Group, Place], dict[int, int]] = field(
        default_factory=lambda: defaultdict(dict)
    )
    """By the index of the point."""

    def add(self, cell: Cell, place: Place, total: int, weight: int) -> None:
        group, at = cell
        assert at is not None
        own = self.counts[group, place]
        own[at] = own.get(at, 0) + total

    def by_bin(self, cap: int) -> Mapping[Group, dict[int, int]]:
        """The counts, to which each unit adds at most `WHOLE_CAP` in all."""
        found: dict[Group, dict[int, int]] = defaultdict(dict)
        for (group, (level, _)), counts in self.counts.items():
            own, weight = found[group], _weight(cap - level)
            # Most points have equal counts, which can share one large integer.
            scaled = {total: total * weight for total in set(counts.values())}
            for at, total in counts.items():
                own[at] = own[at] + scaled[total] if at in own else scaled[total]
        return found


def _level(place: Place, count_cap: int) -> int:
    own, of_count = place
    return own - max(of_count - count_cap, 0)


@dataclass(frozen=True, kw_only=True)
class DistinctPairs(Statistic):
    """The distinct values in each group. A unit keeps its first (group, value) pairs by a hash.

    With every bound stated, its exact value is a count for each group, and otherwise `FirstRanks`.
    """

    column: Column

    @property
    def has_every_row(self) -> bool:
        """Even a public number of rows has a private number of values."""
        return False

    def columns(self) -> list[Column]:
        return [*self.scope.columns(), self.column]


@dataclass
class FirstRanks:
    units: Counter[int] = field(default_factory=Counter)
    """By the level of their number of pairs."""
    values: dict[Group, Counter[int]] = field(default_factory=lambda: defaultdict(Counter))
    """By the earliest place that any unit gives them among its pairs."""

    def under(self, most_pairs: int) -> dict[Group, int]:
        return {
            group: sum(count for rank, count in own.items() if rank <= most_pairs)
            for group, own in self.values.items()
        }
