"""What a cap may have cut from each value, so that its interval is about the total with no cap.

A noisy tally is the only use of the data here. The allowances are estimates, and no privacy
guarantee rests on them.
"""

import math
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from leakbound._numerics.rounding import Floats
from leakbound.release._measure.measurements import BudgetShare
from leakbound.release._measure.private_bounds.noise import CutMargin, RealNoise, Verdict, part_of
from leakbound.release._measure.private_bounds.tails import NEAR, CapTail
from leakbound.release._statistics.capped import PARTS, Capped, norm_at
from leakbound.release._statistics.chosen import ChosenBound
from leakbound.release._statistics.scope import UNBOUNDED

Units = Sequence[tuple[int, int, int]]
"""Those of one cell, as `LevelTotals.in_cell` gives them."""


@dataclass(frozen=True)
class CellCap:
    level: int
    excess: float = 0.0
    """A generous estimate of what it cuts from this cell, in caps."""
    verdict: Verdict = "within"

    def loss(self, signs: Set[int], most: float = math.inf) -> CutMargin:
        """A cap moves a unit towards 0, so the truth lies on the side of each of these signs."""
        excess, verdict = min(self.excess * norm_at(self.level), most), self.verdict
        if verdict != "within" and most < math.inf:
            excess, verdict = most, "within"
        return CutMargin(excess if -1 in signs else 0.0, excess if 1 in signs else 0.0, verdict)


class CellTally:
    """In each cell, how much is from units that are far under its cap, near it, and over it."""

    def __init__(self, share: BudgetShare) -> None:
        self.part = Fraction(1, 9) if share.family == "laplace" else Fraction(1, 16)
        self.noise = RealNoise.on_vectors(part_of(share, self.part), signed=False, cells=3)

    def draw(self, cells: Sequence[Units], caps: Sequence[int]) -> Floats:
        exact = [size for both in zip(cells, caps, strict=True) for size in sizes(*both)]
        return np.reshape(self.noise.draw(exact), (-1, 3))


def sizes(units: Iterable[tuple[int, int, int]], cap: int) -> list[Fraction]:
    """Over all cells, a unit adds a vector of norm at most 1."""
    found = [0, 0, 0]
    for level, size, _ in units:
        found[(level > cap - NEAR) + (level > cap)] += size
    return [Fraction(size, PARTS) for size in found]


def judged(cap: int, tally: Sequence[float], deviation: float, tail: CapTail) -> CellCap:
    """The tail's excess is shared out by the units that are near the cap or over it."""
    under, near, over = tally
    excess = tail.excess * min((max(near + over, 0) + deviation) / tail.near, 1)
    if over > 3 * deviation:
        excess = max(excess, 2 * over)
        if 4 * over > under + near:
            return CellCap(cap, excess, "cut")
    # The second holds only with so little noise that a single unit over the cap would show.
    is_within = under + near - over > 4 * deviation or abs(over) + 6 * deviation < 0.1
    return CellCap(cap, excess, "within" if is_within else "unseen")


def judged_as_one(cap: int, tail: CapTail) -> CellCap:
    """For a value that all the units over the cap may belong to."""
    return CellCap(cap, max(tail.excess, tail.seen), "cut" if tail.is_far else "within")


def signs_of(statistic: Capped) -> set[int]:
    """Those that a unit's total can have."""
    if not statistic.sums or statistic.squared:
        return {1}
    low, high = statistic.clip or (-math.inf, math.inf)
    return {1} if low >= statistic.centre else {-1} if high <= statistic.centre else {1, -1}


def signs_seen(signs: Set[int], value: float, error: float, tail: CapTail) -> Set[int]:
    """Those of a value that is clear of its noise, and of the largest units."""
    if len(signs) == 1 or abs(value) <= error:
        return signs
    return {1 if value > 0 else -1, *tail.signs}


def most_lost(statistic: Capped, bounds: Sequence[ChosenBound]) -> float:
    """By one cell, where the plan bounds what each of the units over the cap adds to it."""
    if statistic.max_rows == UNBOUNDED or (statistic.sums and not statistic.clip):
        return math.inf
    return sum(x.cut + x.cut_error for x in bounds) * statistic.max_rows * statistic.largest
