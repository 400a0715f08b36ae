"""Keep a quantile near the data, where few values lie beyond it and its grid has no end nearby.

A fence is a value some way in from the end, plus a multiple of its distance from one further in, as
in a box plot. A point's loss is how far those two must move apart, in rank, for the fence to reach
it. Neighbors move ranks, and so that loss, by no more than they move a quantile's own.
"""

import math
from bisect import bisect_right
from collections.abc import Mapping
from itertools import accumulate

from leakbound.release._measure.quantiles import Floors
from leakbound.release._statistics.quantization import Points

_FENCES = ((2, 3), (1, 30))
"""For each, what the loss is divided by, and that multiple. The near one lets an exponential tail
through, and the far one rules out the rest of the grid."""


def fences(counts: Mapping[int, int], grid: Points, loss: int, size: int, side: int) -> Floors:
    """Far points get this `loss`. `size` is about the whole weight, and must be public.

    `side` is 1 for the top, and -1 for the bottom.
    """
    floors: list[tuple[int, int, int]] = []
    for divisor, reach in _FENCES:
        outer = loss // divisor
        inner = max(min(2 * outer, size - outer), outer)
        floors += _fence(counts, grid, outer, inner, reach, side)
    return floors


def _fence(
    counts: Mapping[int, int], grid: Points, outer: int, inner: int, reach: int, side: int
) -> Floors:
    """Its two values start with these weights beyond them."""
    points = sorted(counts, reverse=side > 0)
    beyond = list(accumulate(counts[at] for at in points))
    near = beyond[: bisect_right(beyond, inner + outer)]
    moves = {0, *(outer - n + 1 for n in near), *(n - inner for n in near)}
    # The grid is symmetric, so the bottom is the top in a mirror.
    steps, start = [], 0
    for move in sorted(move for move in moves if 0 <= move < outer):
        first, second = bisect_right(beyond, outer - move), bisect_right(beyond, inner + move)
        limit = math.inf
        if second < len(points):
            high, low = (side * grid.point(points[at]) for at in (first, second))
            # In this form it is monotone in each of them, whatever the round-off.
            limit = max((1 + reach) * high - reach * low, high)
        steps.append((start, move))
        start = bisect_right(range(grid.size), limit, start, key=grid.point)
    steps.append((start, outer))
    ends = [start for start, _ in steps[1:]] + [grid.size]
    runs = [
        (start, end, loss) for (start, loss), end in zip(steps, ends, strict=True) if start < end
    ]
    return runs if side > 0 else [(grid.size - y, grid.size - x, loss) for x, y, loss in runs]
