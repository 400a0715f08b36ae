"""Many small matrix games at once, by the simplex method. Any answer is a pair of valid mixes."""

import numpy as np

from leakbound._numerics.rounding import Floats


def best_mixes(payoffs: Floats) -> tuple[Floats, Floats]:
    """For each matrix, the mix of rows whose least column is greatest, and the opposing mix."""
    games, height, width = payoffs.shape
    payoffs = np.ascontiguousarray(payoffs.transpose(1, 2, 0))
    least = payoffs.min(axis=(0, 1))
    span = payoffs.max(axis=(0, 1)) - least
    # With payoffs from 1 to 2, it is the program: maximise sum y, where payoffs @ y <= 1.
    table = np.ones((height + 1, width + 1, games))
    table[:-1, :-1] += (payoffs - least) / np.where(span > 0, span, 1.0)
    table[-1, :-1], table[-1, -1] = -1, 0
    names = np.tile(np.arange(height + width)[:, None], games)
    basic, free, each = names[:height], names[height:], np.arange(games)
    for _ in range(2 * width + 2):
        column = table[-1, :-1].argmin(axis=0)
        entries = table[:, column, each]
        ratios = np.where(entries[:-1] > 1e-12, table[:-1, -1] / entries[:-1], np.inf)
        row = ratios.argmin(axis=0)
        moves = (entries[-1] < -1e-13) & (ratios[row, each] < np.inf)
        if not moves.any():
            break
        at, row, column = each[moves], row[moves], column[moves]
        pivots = entries[row, at]
        scaled = np.zeros((width + 1, games))
        scaled[:, at] = table[row, :, at].T / pivots
        table -= entries[:, None] * scaled
        table[row, :, at] = scaled[:, at].T
        table[:, column, at] = -entries[:, at] / pivots
        table[row, column, at] = 1 / pivots
        basic[row, at], free[column, at] = free[column, at], basic[row, at]
    prices, amounts = np.zeros((2, height + width, games))
    prices[free, each], amounts[basic, each] = table[-1, :-1], table[:-1, -1]
    return _mixes(prices[:height].T), _mixes(amounts[height:].T)


def _mixes(weights: Floats) -> Floats:
    weights = np.where((weights > 0) & (weights < 1e100), weights, 0.0)
    weights[:, 0] += ~weights.any(axis=1)
    mixes: Floats = weights / weights.sum(axis=1, keepdims=True)
    return mixes
