"""Find a grid that is fine enough for values which lie close together, far from 0.

One fine grid would bring back a cell for nearly every row. So the finer grids are counted modulo a
window, which spans 100 cells of the grid before, and they only say where a cell's values lie in it.
"""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence

from leakbound.release._measure.measurements import BudgetShare
from leakbound.release._measure.private_bounds.caps import Search
from leakbound.release._statistics.capped import WHOLE_CAP
from leakbound.release._statistics.quantization import Points

WINDOW = 10**5
GRIDS = (Points(), *(Points(digits=digits, window=WINDOW) for digits in (8, 11, 14)))
_PARTS = 1000
"""Of a cell, on the next grid."""

Counts = Mapping[int, int]
Scans = Sequence[Counts]
"""One group's counts on each grid."""


def links_of(share: BudgetShare) -> int:
    """A replacement is a removal and an addition."""
    return 2 if share.neighbors.relation == "replace" else 1


class Zoom:
    """A search for the grid from which on no cells are crowded with values that they round."""

    def __init__(self, share: BudgetShare) -> None:
        # A unit raises what is crowded and what is exact, which pull opposite ways.
        self._search = Search(share, 2 * links_of(share))
        self.mechanism = self._search.mechanism

    def depth(self, groups: Sequence[Scans], room: Callable[[int, int], int | None]) -> int:
        """`room` is the weight that a cell may hold, by group and depth. It must be public.

        It is None for a group that could not make use of the next grid.
        """
        totals = []
        for depth in range(len(GRIDS) - 1):
            rooms = [(scans, room(at, depth)) for at, scans in enumerate(groups)]
            if all(most is None for _, most in rooms):
                break
            totals.append(sum(crowding(x, depth, most) for x, most in rooms if most is not None))
        # Values that look exact on the next grid may still differ on a later one.
        most_from = (max(totals[depth:], default=0) for depth in range(len(totals) + 1))
        counts = [-(-total // WHOLE_CAP) for total in most_from]
        # A grid too many would triple the noise, so the threshold is higher than a cap's.
        return self._search.first(counts, 1.5 * self._search.least_threshold)


def crowding(scans: Scans, depth: int, room: int) -> int:
    """The weight for which cells have no room, less that which is on their own points."""
    grid, finer = GRIDS[depth], GRIDS[depth + 1]
    zero, finer_zero = grid.zero % (grid.window or grid.size), finer.zero % WINDOW
    over = sum(n - room for at, n in scans[depth].items() if n > room and at != zero)
    # A point's index on the next grid ends in 000 if it is negative, and in 002 if positive.
    exact = sum(n for at, n in scans[depth + 1].items() if at % _PARTS < 3 and at != finer_zero)
    return max(over - exact, 0)


def refined(scans: Scans, depth: int) -> Counts:
    """Counts on the whole grid of this depth. No value leaves its cell of the first grid.

    A cell is filled from its low end with the finer counts, which may include those of other cells.
    So more weight in any one scan raises each cumulative count, by at most that weight.
    """
    counts = scans[0]
    for own in range(depth):
        found, finer = scans[own + 1], dict[int, int]()
        places = sorted(found)
        # A cell may wrap around the end of the window.
        places += [at + WINDOW for at in places[:_PARTS]]
        for cell, left in counts.items():
            start = _first_part(cell, own)
            last = min(_first_part(cell + 1, own), GRIDS[own + 1].size) - 1
            base = start - start % WINDOW
            at = bisect_left(places, start - base)
            while left and at < len(places) and base + places[at] < last:
                finer[base + places[at]] = taken = min(found[places[at] % WINDOW], left)
                left, at = left - taken, at + 1
            if left:
                finer[last] = left
        counts = finer
    return counts


def _first_part(cell: int, depth: int) -> int:
    """The index of its point on the next grid."""
    away, zero = cell - GRIDS[depth].zero, GRIDS[depth + 1].zero
    parts = (abs(away) - 1) * _PARTS + 1 if away else 0
    return zero + parts if away > 0 else zero - parts


def around(scans: Scans, depth: int, middle: int) -> Counts:
    """One scan, by the index on its whole grid. A value beyond the window lands somewhere in it."""
    if not depth:
        return scans[0]
    start = middle - WINDOW // 2
    placed = ((start + (at - start) % WINDOW, n) for at, n in scans[depth].items())
    return {at: n for at, n in placed if 0 <= at < GRIDS[depth].size}
