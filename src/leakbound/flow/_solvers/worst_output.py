"""The most that one output can lower a Renyi entropy, as a search along one line for each column.

Let u be a column over its output's probability. A fall of L needs a prior with
sum prior (u - 1) = 0, at which sum prior^order (u^order - exp((order - 1) L)) has the sign of
order - 1. Of the secrets with u above 1 the top one alone serves best, and Holder's inequality
settles the rest. So the top's u is all that is left to search. See docs/flow-method.md.
"""

import math

import numpy as np

from leakbound._numerics.rounding import Floats
from leakbound.flow._solvers.envelopes import bent, unbent

LEAST_ORDER, MOST_ORDER = 0.01, 40.0
_MOST_ENTRIES = 30_000
_PIECES = np.linspace(0, 1, 5)


def entropy_fall(matrix: Floats, order: float, error: float) -> tuple[float, Floats]:
    """An upper bound, and a prior that comes near it. The entries have this relative error."""
    count = len(matrix)
    ratios = (matrix / matrix.max(axis=0)).T * (1 - error)
    lines = ratios
    if matrix.size > _MOST_ENTRIES / 4:
        # Lower entries only leak more, so this one column stands for them all.
        lines = np.sort(ratios, axis=1).min(axis=0, keepdims=True)
    columns = np.arange(len(lines))
    starts, ends = np.ones(len(lines)), np.full(len(lines), count + 1.0)
    uppers, settled = np.full(len(lines), math.log(count) + 1e-9), 0.0
    lower, best = 0.0, (0, 1.5)
    with np.errstate(all="ignore"):
        for _ in range(24):
            cuts = starts[:, None] * (1 - _PIECES) + ends[:, None] * _PIECES
            starts, ends, columns = cuts[:, :-1].ravel(), cuts[:, 1:].ravel(), columns.repeat(4)
            uppers = _falls(lines[columns], starts, ends, order, lower, uppers.repeat(4), 7)
            top = np.argsort(-uppers)[:16]
            middles = (starts[top] + ends[top]) / 2
            found = _falls(lines[columns[top]], middles, middles, order, 0.0, uppers[top], 36)
            if found.max() > lower:
                lower, best = found.max(), (columns[top[found.argmax()]], middles[found.argmax()])
            is_open = uppers > lower + 1e-10 + (uppers.max() - lower) / 100
            settled = max(settled, uppers.max(where=~is_open, initial=0.0))
            starts, ends, columns, uppers = (
                one[is_open] for one in (starts, ends, columns, uppers)
            )
            if not 0 < 4 * len(uppers) * count <= _MOST_ENTRIES:
                break
        column = ratios[best[0] if lines is ratios else ratios.sum(axis=1).argmin()]
        lifts = best[1] * column
        prior = np.where(lifts < 1, np.exp(-_worth(lifts, order, lower)) / (1 - lifts), 0.0)
        prior = np.nan_to_num(prior, posinf=0.0)
        prior[column.argmax()] += prior @ (1 - lifts) / max(best[1] - 1, 1e-12) + 1e-300
    return float(uppers.max(initial=settled)) + 1e-12 * count, prior / prior.sum()


def _falls(
    lines: Floats,
    starts: Floats,
    ends: Floats,
    order: float,
    least: float,
    most: Floats,
    steps: int,
) -> Floats:
    """By bisection, a fall that is out of reach while the top's u is within each interval."""
    low, lifts = np.minimum(least, most), starts[:, None] * lines
    for _ in range(steps):
        falls = (low + most) / 2
        # `_worth` rises with u up to exp(fall), and then sinks.
        top = _worth(np.minimum(ends, np.exp(falls)), order, falls)
        rest = np.where(lifts < 1, np.exp(top[:, None] - _worth(lifts, order, falls[:, None])), 0.0)
        is_out = (rest.sum(axis=1) < 1 - 1e-12) | (top == -np.inf)
        low, most = np.where(is_out, low, falls), np.where(is_out, falls, most)
    return most


def _worth(lifts: Floats, order: float, falls: Floats | float) -> Floats:
    """log (|u^order - exp((order - 1) fall)| / |u - 1|^order), over order - 1."""
    tilt = order - 1
    powers = np.where(lifts > 0, lifts * bent(np.log(lifts), tilt), 0.0)
    heights = (powers - bent(np.asarray(falls), tilt)) / (lifts - 1)
    return unbent(heights, tilt) - np.log(np.abs(lifts - 1))
