"""Renyi divergences of orders between 0 and 1, from the Hellinger integral.

The divergence is -log(H) / (1 - a), for H the sum of p^a q^(1 - a). That term is concave in the two
masses, so merging a cell raises it. By Hoeffding's lemma it does so by a factor of at most
exp(a (1 - a) w^2 / 8), if the cell's losses span w. A tiny divergence keeps its relative precision
through 1 - H, which is a sum of terms that are never negative.
"""

import math

import numpy as np

from leakbound._numerics.bounds import UNKNOWN, Bounds, around, intersect, is_within
from leakbound._numerics.rounding import SLACK, TINY, UNIT, Floats, down, nudged, up
from leakbound._privacy_loss.pairs.base import FULL_DEPTH, Pair, masses, subdivide
from leakbound._privacy_loss.pairs.finite import FinitePair
from leakbound._privacy_loss.pairs.gaussian import GaussianPair

_MOST_CELLS = 30_000


def low_order_renyi(pair: Pair, order: float, tolerance: float) -> Bounds:
    """Of P from Q, for 0 < order < 1."""
    if isinstance(pair, GaussianPair):
        value = order * pair.shift * pair.shift / 2
        return around(value, SLACK * value + TINY)
    # H is the same with the pair and the two exponents exchanged, and the smaller is precise.
    turned, power = (pair, order) if order <= 0.5 else (pair.reversed(), 1 - order)
    cuts = turned.fine_cuts() if isinstance(pair, FinitePair) else turned.landmarks(FULL_DEPTH)
    found = UNKNOWN
    with np.errstate(all="ignore"):
        for _ in range(6):
            bounds, gaps = _log_integral(turned, power, cuts)
            found, gaps = intersect(found, bounds), np.cbrt(gaps[1:-1])
            room = min(8 * len(cuts), _MOST_CELLS - len(cuts))
            if is_within(found, tolerance / 2) or room < 1 or not 0 < gaps.sum() < math.inf:
                break
            cuts = subdivide(cuts, np.ceil(gaps / gaps.sum() * room).clip(1).astype(int))
    # Either KL divergence bounds it, which helps where the release is known by its divergences.
    limit = up(pair.renyi_limit(1.0) * min(order / (1 - order), 1)) + TINY
    upper = min(up(found.upper / (1 - order)), limit)
    return Bounds(min(max(down(found.lower / (1 - order)), 0.0), upper), upper)


def _log_integral(pair: Pair, power: float, cuts: Floats) -> tuple[Bounds, Floats]:
    """Bounds on -log(H) for a power of at most 1/2, and each cell's share in their width."""
    cells = pair.cells([pair], cuts)
    forward, backward = pair.greatest_losses()
    (log_p, log_q), (p, q) = (
        (cells.log_p[:, 0], cells.log_q[:, 0]),
        (cells.p[:, 0], masses(cells.log_q)[:, 0]),
    )
    start = np.append(-backward.upper, cells.edges[0, 0])
    end = np.append(cells.edges[1, 0], forward.upper)
    low, high = np.fmax(cells.loss[0, 0], start), np.fmin(cells.loss[1, 0], end)
    merging = nudged(power * (1 - power) * (end - start) ** 2 / 8, 1)

    def mixed(first: Floats, second: Floats, side: int) -> Floats:
        return nudged(nudged(first, side) + nudged(second, side), side)

    most = mixed(power * log_p[1], (1 - power) * log_q[1], 1)
    least = np.fmax.reduce(
        [
            mixed(power * log_p[0], (1 - power) * log_q[0] - merging, -1),
            mixed(log_q[0], power * start, -1),
            mixed(log_p[0], (power - 1) * end, -1),
        ],
        initial=-np.inf,
    )
    direct = Bounds(max(-_log_sum(most, 1), 0.0), max(-_log_sum(least, -1), 0.0))

    def deficit(above: Floats, below: Floats, side: int) -> tuple[Floats, Floats]:
        """A cell's part of 1 - H, if its loss is the first and positive, or the second and not."""
        at, rise, fall = (side + 1) // 2, np.maximum(above, 0), np.minimum(below, 0)
        decay = np.exp((power - 1) * rise)
        of_p = power * -np.expm1(-rise), decay * -np.expm1(-power * rise)
        of_q = -np.expm1(power * fall), power * -np.expm1(fall)
        first, second = (
            mass[at] * np.maximum(gain - cost + side * (2 * SLACK * gain + TINY), 0)
            for mass, (gain, cost) in ((p, of_p), (q, of_q))
        )
        return first, second

    smallest = np.maximum(*deficit(low, high, -1))
    largest = np.fmin(
        np.maximum(*deficit(high, low, 1)) + np.exp(most) * -np.expm1(-merging),
        np.add(*deficit(end, start, 1)),
    )
    rounding = 2 * SLACK + len(p[0]) * UNIT
    lower, upper = float(smallest.sum()) * (1 - rounding), float(largest.sum()) * (1 + rounding)
    if upper < 0.5:
        precise = Bounds(max(down(-math.log1p(-lower)), 0.0), up(-math.log1p(-upper - TINY)))
        return intersect(direct, precise), np.maximum(largest - smallest, 0)
    return direct, np.fmax(np.exp(most - most.max()) - np.exp(least - most.max()), 0)


def _log_sum(logs: Floats, side: int) -> float:
    peak = float(logs.max())
    if peak == -math.inf:
        return peak
    found = peak + math.log(float(np.exp(logs - peak).sum()))
    return found + side * (SLACK * (20 + abs(peak)) + len(logs) * UNIT)
