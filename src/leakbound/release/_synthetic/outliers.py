"""Find the values that lie far outside a column's privately chosen range.

The search for a range leaves out some hundreds of values. In a rare flag, or an amount that is
nearly always 0, those are all that matters. So the finer histogram has cells out there too.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from leakbound._numerics.rounding import Floats
from leakbound.release._synthetic.domain import Domain, spans_of
from leakbound.release._synthetic.variables import DAYS, Numbers

_NEAR = 4
"""In widths of the range. Nearer values are clipped, or are left to a tail."""
_DISTANCES = [first * 10.0**power for power in range(-6, 13) for first in (1, 2, 5)]
_WIDEST = 6
"""The most cells of a cluster, which are two powers of ten."""
_SURE, _LIKELY = 5, 3.2
"""Standard deviations. The second is for values that are known to lie outside the range."""
_USUAL = 1e-2, 1e6
"""The distances at which a likely cluster is believed."""


@dataclass(frozen=True)
class FineCounts:
    """The noisy finer histogram of a column whose range was chosen."""

    inside: Floats
    """By code of the divided column, without what lies outside its range."""
    clipped: Floats
    """The same, with what lies near it."""
    far: dict[int, list[tuple[list[Any], float]]]
    """Below (-1) and above (1), each far cell's least and greatest value, and its count."""


@dataclass(frozen=True)
class Cluster:
    side: int
    parts: list[tuple[list[Any], float]]
    """In rising order, each one's least and greatest value, and its count."""


def with_outer_cells(fine: Numbers) -> Numbers:
    """With a near cell on each side, and then far ones. No row bears on where they are."""
    assert fine.edges
    low, high = fine.edges[0], fine.edges[-1]
    width = high - low
    least, most = low - _NEAR * width, high + _NEAR * width
    centre = round(low / 2 + high / 2, max(-math.floor(math.log10(width)), 0))
    if width < 1:
        # The next whole number is then far, however near it is.
        least, most = max(least, math.ceil(low) - 1 + 1e-9), min(most, math.floor(high) + 1)
        centre = math.ceil(low) if math.ceil(low) <= high else centre
    above = math.nextafter(high, math.inf)
    least, most = (
        min(least, math.nextafter(low, -math.inf)),
        max(most, math.nextafter(above, 1e308)),
    )
    # Amounts end at 0.
    points = sorted({0.0, *(centre + sign * x for x in _DISTANCES for sign in (1, -1))})
    if fine.column.kind == "date":
        points = [x for x in points if DAYS[0] <= x <= DAYS[1]]
    edges = (
        *(x for x in points if x < least),
        *(least, *fine.edges[:-1], above, most),
        *(x for x in points if x > most),
    )
    return replace(fine, edges=edges, bins=len(edges) - 1)


def fine_counts(fine: Numbers, noisy: Floats, whole: bool) -> FineCounts:
    """`noisy` has a count for each code of `with_outer_cells(fine)`."""
    wide = with_outer_cells(fine)
    assert fine.edges
    assert wide.edges
    counts, start = noisy.copy(), wide.edges.index(fine.edges[0])
    stop, spans = start + fine.bins, spans_of(wide, whole)
    cells = list(zip(spans, counts.tolist(), strict=False))
    far = {-1: cells[: start - 1], 1: cells[stop + 1 :]}
    if wide.has_zero and not fine.has_zero:
        at = wide.bin_of_zero
        if start - 1 <= at <= stop:
            counts[at] += counts[-2]
        else:
            side = 1 if at > stop else -1
            far[side] = sorted([*far[side], ([0, 0] if whole else [0.0, 0.0], counts[-2])])
    inside = np.append(counts[start:stop], counts[-2:])
    clipped = inside.copy()
    for end, code, near in ((0, 0, start - 1), (-1, fine.bins - 1, stop)):
        clipped[-2 if fine.has_zero and fine.edges[end] == 0 else code] += counts[near]
    far = {side: [x for x in own if x[0][0] <= x[0][1]] for side, own in far.items()}
    return FineCounts(inside, clipped, far)


def clusters_of(
    variable: Numbers, fine: FineCounts, deviation: float, noisy: Floats, threshold: float
) -> Iterator[Cluster]:
    """`noisy` has each code's own count, and `threshold` is the least that noise cannot explain."""
    assert variable.edges
    is_point = variable.edges[-1] - variable.edges[0] < 1
    is_point &= bool(noisy[:-1].max() > 0.8 * noisy[:-1].sum())
    for side, end, code in ((-1, 0, 0), (1, -1, variable.bins - 1)):
        # Beyond an end at 0, values were counted as 0.
        if noisy[code] < threshold or (variable.has_zero and variable.edges[end] == 0):
            continue
        cells = fine.far[side]
        runs = [cells[at : at + n] for at in range(len(cells)) for n in range(1, _WIDEST + 1)]
        found = []
        for run in runs:
            nearest, furthest = sorted(abs(x - variable.edges[end]) for x in _ends(run))
            is_likely = is_point and _USUAL[0] <= nearest <= furthest <= _USUAL[1]
            is_likely &= sum(count for _, count in run) > noisy[code] / 2
            if _strength(run) > deviation * (_LIKELY if is_likely else _SURE):
                found.append(run)
        if best := max(found, key=_strength, default=None):
            # Noise in the furthest cell would otherwise set the mean.
            least = min(deviation, max(count for _, count in best) / 2)
            total = sum(count for _, count in best)
            kept = [(span, count - least) for span, count in best if count > least]
            scale = total / sum(count for _, count in kept)
            yield Cluster(side, [(span, count * scale) for span, count in kept])


def _ends(run: list[tuple[list[Any], float]]) -> tuple[float, float]:
    return run[0][0][0], run[-1][0][1]


def _strength(run: list[tuple[list[Any], float]]) -> float:
    return sum(count for _, count in run) / math.sqrt(len(run))


def reaching(variable: Numbers, cluster: Cluster) -> Numbers:
    """Its end bin, in which the cluster was counted, is widened to hold it."""
    assert variable.edges
    edges = list(variable.edges)
    if cluster.side > 0:
        edges[-1] = float(cluster.parts[-1][0][1])
    else:
        edges[0] = float(cluster.parts[0][0][0])
    return replace(variable, edges=tuple(edges), tail=None)


def with_cluster(
    domain: Domain, chosen: Numbers, cluster: Cluster, noisy: Floats, deviation: float
) -> Domain:
    """The end level's values are placed. `noisy` has the counts of the codes of `chosen`."""
    code = chosen.bins - 1 if cluster.side > 0 else 0
    (first, _), _ = cluster.parts[0]
    found = list(cluster.parts)
    rest = noisy[code] - sum(count for _, count in found)
    low, high = spans_of(chosen, domain.kind != "float")[code]
    if low <= high and rest > 3 * deviation * math.sqrt(len(found) + 1):
        found.append(([low, high], float(rest)))
    total = sum(count for _, count in found)
    parts: list[list[list[Any]]] = list(domain.parts or [[] for _ in domain.levels])
    holding = [at for at, x in enumerate(domain.levels) if x and x[0] <= first <= x[1]]
    for at in holding[-1:] if cluster.side > 0 else holding[:1]:
        parts[at] = sorted([*span, max(round(n / total, 6), 1e-6)] for span, n in found)
    return replace(domain, parts=parts)
