"""Keep a quantile near the data, where few values lie beyond it and its grid has no end nearby.

A fence is a value some way in from the end, plus a multiple of its distance from one further in, as
in a box plot. A point's loss is how far those two must move apart, in rank, for the fence to reach
it. Neighbors move ranks, and so that loss, by no more than they move a quantile's own.
"""

import math
from bisect import bisect_right
from collections.abc import Mapping
from itertools import accumulate

from leakbound.release._statistics.quantization import Points

_REACH = 4
"""Enough for a Pareto tail of index 1 to lose little, while a bounded one is overshot by little."""


def fence(
    counts: Mapping[int, int], grid: Points, outer: int, inner: int, side: int
) -> list[tuple[int, int]]:
    """The loss from each of these indices on, in rising order from 0. The most is `outer`.

    The two values start with these weights beyond them. `side` is 1 for the top, -1 for the bottom.
    """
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
            limit = max((1 + _REACH) * high - _REACH * low, high)
        steps.append((start, move))
        start = bisect_right(range(grid.size), limit, start, key=grid.point)
    steps.append((start, outer))
    ends = [start for start, _ in steps[1:]] + [grid.size]
    runs = [(start, end, loss) for (start, loss), end in zip(steps, ends, strict=True) if start < end]
    if side > 0:
        return [(start, loss) for start, _, loss in runs]
    return [(grid.size - end, loss) for _, end, loss in reversed(runs)]
