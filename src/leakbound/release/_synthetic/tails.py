"""Give a skewed column back the tail that its privately chosen range cuts off.

Too few values lie out there to be counted, but they can hold much of the mean. How much is
measured, and also foretold by the values that pile up in the end level.
"""

import math
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from leakbound._numerics.rounding import Floats
from leakbound.release._synthetic.domain import Domain
from leakbound.release._synthetic.variables import LARGEST_WHOLE, Tail

_EDGES, _SHARES = np.array([0, 1, 3, 7]), np.array([9, 3, 1]) / 13
"""The tail's parts, in multiples of the first one's width."""
_MEAN = float(_SHARES @ (_EDGES[:-1] + _EDGES[1:]) / 2)
_MOST_MOVED = 0.8
"""Of the end level's values."""
_THIN = 0.25
"""The most of a column that the end level of a tail holds. One with more ends there."""
_SIGNIFICANT = 3
"""Standard deviations."""
_STEEPENING, _DOUBT = 0.5, 0.4
"""What a tail's index is taken to gain further out, and the relative error of that forecast."""


def with_tail(domain: Domain, counts: Floats, tail: Tail) -> Domain:
    """Stretch the end level until the copy, with these counts of each level, has the mean."""
    levels = [level for level in domain.levels if level is not None]
    counts, side = counts[: len(levels)], tail.side
    end = len(levels) - 1 if side > 0 else 0
    if domain.kind == "date" or not 0 < counts[end] < _THIN * counts.sum():
        return domain
    parts: list[list[list[Any]]] = list(domain.parts or [[] for _ in domain.levels])
    spread = [own or [[*level, 1]] for own, level in zip(parts, levels, strict=False)]
    means = np.array([sum((x + y) / 2 * z for x, y, z in own) for own in spread])
    measured = side * (tail.mean - counts @ means / counts.sum())
    lacking = _lacking(measured, levels[::side], counts[::side], tail)
    if lacking <= 0:
        return domain

    # From here on, distances are outward from the level's far end.
    (low, high), is_whole = levels[end], domain.kind == "integer"
    start, rise = high if side > 0 else low, lacking * counts.sum() / counts[end]
    within = side * (start - means[end])
    width = max((rise / _MOST_MOVED - within) / _MEAN, high - low, 1 if is_whole else 0)
    edges = np.ceil(width * _EDGES).astype(object) if is_whole else width * _EDGES
    if is_whole and abs(start) + edges[-1] >= LARGEST_WHOLE:
        return domain
    kind = int if is_whole else float
    far = [
        sorted(kind(start + side * x) for x in (near + is_whole, beyond))
        for near, beyond in pairwise(edges)
    ]
    moved = float(rise / (side * (_SHARES @ np.mean(far, axis=1) - means[end])))
    shares = [*(z * (1 - moved) for *_, z in spread[end]), *(moved * _SHARES).tolist()]
    found = zip([*(own[:2] for own in spread[end]), *far], shares, strict=True)
    parts[end] = sorted([*ends, round(share, 6)] for ends, share in found if share >= 1e-6)
    stretched = list(domain.levels)
    stretched[end] = [min(low, far[-1][0]), max(high, far[-1][1])]
    return replace(domain, levels=stretched, parts=parts)


def _lacking(measured: float, levels: list[Any], counts: Floats, tail: Tail) -> float:
    """What the tail adds to the mean. The levels run outward."""
    alone = measured if measured > _SIGNIFICANT * tail.deviation else 0.0
    if len(levels) < 5 or counts[-1] < 2 * counts[-4:-1].mean():
        return alone
    # A Pareto tail, whose index is how fast the values thin out in the last octave of the range.
    distances = tail.side * (np.mean(levels, axis=1) - tail.centre)
    if (start := distances[-1]) <= 0:
        return alone
    index = math.log2(counts[distances > start / 2].sum() / counts[-1])
    power = max(index - 1, 0) + _STEEPENING
    forecast = counts[-1] * start / power / counts.sum()
    unclipped = measured + forecast * min(start / tail.radius, 1) ** power
    doubt = _DOUBT * forecast
    # A column that is top-coded piles up too, and has no tail.
    if measured < min(tail.deviation, forecast / 4):
        return 0.0
    if unclipped - forecast > _SIGNIFICANT * math.hypot(doubt, tail.deviation):
        return float(unclipped)
    return float(forecast + (unclipped - forecast) / (1 + (tail.deviation / doubt) ** 2))
