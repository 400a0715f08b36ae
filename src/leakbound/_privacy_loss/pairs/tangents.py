"""The trade-off curve of one pair, to nearly full precision and with no composition.

Each cut is a threshold test. Its error rates are a point that an attacker achieves, and the
likelihood ratio at the cut is the slope of a tangent there that no attacker beats.
"""

import math
from collections.abc import Callable
from itertools import accumulate

import numpy as np

from leakbound._numerics.bounds import enclose
from leakbound._numerics.rounding import SIDES, SLACK, Floats, exp, up
from leakbound._privacy_loss.curves.polygon import (
    ONE,
    Enclosure,
    Line,
    Polygon,
    fixed,
    level_line,
    mirrored,
)
from leakbound._privacy_loss.pairs.base import FULL_DEPTH, Cells, Pair, masses

_ZOOM_FACTOR = 2**21
_CUTS_AT_ONCE = 512
_STEEPEST_LOSS = 709.0


def enclose_pair(pair: Pair, cuts: Floats | None = None) -> Enclosure:
    """Valid everywhere, and tight near the cuts; with none given, tight everywhere."""
    if polygon := pair.polygon():
        return Enclosure(polygon, polygon)
    with np.errstate(all="ignore"):
        cells = pair.cells([pair], pair.fine_cuts() if cuts is None else cuts)
        misses, alarms = _before_each_cut(cells.p), _before_each_cut(masses(cells.log_q))
        ratios = (np.exp(cells.edges) * (1 + SLACK * SIDES))[:, 0].T.tolist()
    epsilon, delta = pair.level()
    lines, points = level_lines(epsilon, enclose(delta).upper), []
    lines += [mirrored(line) for line in lines]
    for (miss_low, miss_high), (spared_low, spared_high), (low, high) in zip(
        misses, alarms, ratios, strict=True
    ):
        points.append((ONE - spared_low, miss_high))
        if not 1e-300 < low <= high < math.inf:
            continue
        # The slope is known only within an interval. The line takes one end, and gives up what
        # the other end could cost between the point and the nearer side of the square.
        (n_low, d_low), (n_high, d_high) = low.as_integer_ratio(), high.as_integer_ratio()
        if spared_high < ONE // 2:
            offset = miss_low + (-n_high * spared_high) // d_high
            lines.append((n_low, d_low, d_low * offset + n_low * ONE))
        else:
            offset = miss_low + n_low * (ONE - spared_high) // d_low
            lines.append((n_high, d_high, d_high * offset))
    return Enclosure(Polygon.envelope(lines), Polygon.hull(points))


def level_lines(epsilon: float, delta: float) -> list[Line]:
    """The steep line of (epsilon, delta)-DP, unless epsilon is too large for one."""
    ratio = up(exp(epsilon)) if epsilon else 1.0
    return [level_line(ratio, delta)] if ratio < math.inf else []


def _before_each_cut(mass: Floats) -> list[tuple[int, int]]:
    """Enclose the mass before each cut, by the sum on whichever side knows it better."""
    low, high = (
        list(accumulate(fixed(value) for value in row))
        for row in np.minimum(mass[:, 0], 1).tolist()
    )
    return [
        (max(least, ONE - (high[-1] - most)), min(most, ONE - (low[-1] - least)))
        for least, most in zip(low[:-1], high[:-1], strict=True)
    ]


def near_fprs(pair: Pair, fprs: Floats) -> Enclosure:
    def log_odds(cells: Cells) -> Floats:
        odds = _log_sums(cells.log_q) - _log_sums(cells.log_q[..., ::-1])[::-1]
        # No float is the slope of a steeper tangent, so a smaller rate makes do with this one.
        return np.where(cells.edges[1, 0] > _STEEPEST_LOSS, np.inf, odds)

    with np.errstate(divide="ignore"):
        return _near(pair, log_odds, np.log1p(-fprs) - np.log(fprs))


def near_epsilon(pair: Pair, epsilon: float) -> Enclosure:
    return _near(pair, lambda cells: cells.edges[1, 0], np.array([epsilon]))


def near_delta(pair: Pair, delta: float) -> Enclosure:
    def negated_delta(cells: Cells) -> Floats:
        log_p, log_q = (_log_sums(logs[..., ::-1])[::-1] for logs in (cells.log_p, cells.log_q))
        alarms: Floats = np.exp(np.fmin(cells.edges[1, 0] + log_q, log_p))
        return alarms - np.exp(log_p)

    return _near(pair, negated_delta, np.array([-delta]))


def _log_sums(logs: Floats) -> Floats:
    sums: Floats = np.logaddexp.accumulate(logs[1, 0, :-1])
    return sums


def _near(pair: Pair, rising: Callable[[Cells], Floats], targets: Floats) -> Enclosure:
    """Close in on where a quantity that rises along the axis reaches each target."""
    if pair.polygon():
        return enclose_pair(pair)
    pieces = min(max(_CUTS_AT_ONCE // len(targets), 8), 128)
    cuts = pair.landmarks(FULL_DEPTH)
    with np.errstate(all="ignore"):
        for remaining in range(math.ceil(math.log(_ZOOM_FACTOR, pieces)), -1, -1):
            values = np.fmax.accumulate(np.fmax(rising(pair.cells([pair], cuts)), -np.inf))
            after = np.clip(values.searchsorted(targets), 1, len(cuts) - 1)
            cuts = np.unique(
                np.linspace(cuts[after - 1], cuts[after], pieces + 1 if remaining else 2)
            )
            if len(cuts) < 2:
                break
    return enclose_pair(pair, cuts)
