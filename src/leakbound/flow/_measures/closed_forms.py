"""Capacities in closed form, and Renyi divergences between a channel's rows."""

import math
from decimal import MAX_EMAX, MIN_EMIN, Context, Decimal, localcontext

import numpy as np

from leakbound._numerics.power_mean import log_power_mean, logs_of
from leakbound._numerics.rounding import SLACK, Floats, up
from leakbound.flow._measures.base import Capacity, bounded, rounding_of, uniform_on


def bayes_capacity(matrix: Floats, tries: int = 1) -> Capacity:
    """log sum_y max_x C[x, y]: the most multiplicative leakage for any prior and gains >= 0.

    For several tries, it takes the mean of that many of each column's largest entries.
    """
    peaks = matrix.max(axis=0) if tries == 1 else np.partition(matrix, -tries, axis=0)[-tries:]
    value = math.log(peaks.sum() / tries)
    return bounded(value, rounding_of(matrix) + SLACK * abs(value), _uniform(matrix))


def worst_case_bayes_capacity(matrix: Floats) -> Capacity:
    """The best prior is uniform on a column's largest entry and some of its smallest."""
    matrix = used_columns(matrix)
    order = np.argsort(matrix, axis=0)
    ranked = np.take_along_axis(matrix, order, axis=0)
    others = np.vstack([np.zeros(matrix.shape[1]), ranked[:-1].cumsum(axis=0)])
    ratios = np.arange(1, len(matrix) + 1)[:, None] * ranked[-1] / (ranked[-1] + others)
    size, column = np.unravel_index(ratios.argmax(), ratios.shape)
    prior = np.zeros(len(matrix))
    prior[[*order[:size, column], order[-1, column]]] = 1 / (size + 1)
    return bounded(math.log(ratios.max()), log_error(matrix), prior)


def unit_capacity(matrix: Floats) -> Capacity:
    """1 - sum_y min_x C[x, y]: the most additive leakage for any prior and gains <= 1."""
    found = bounded(1 - float(matrix.min(axis=0).sum()), rounding_of(matrix), _uniform(matrix))
    return Capacity(found.lower, min(found.upper, 1.0), found.prior)


def local_dp(matrix: Floats) -> Capacity:
    """The largest log ratio within a column, with a prior whose lift is that to rounding."""
    highest, lowest = matrix.max(axis=0), matrix.min(axis=0)
    with np.errstate(invalid="ignore"):
        ratios = np.where(highest > 0, logs_of(highest) - logs_of(lowest), 0.0)
    column = int(ratios.argmax())
    prior = uniform_on(matrix[:, column].argmin(), len(matrix))
    prior[matrix[:, column].argmax()] += 1e-300
    return bounded(ratios[column], log_error(matrix), prior)


def worst_case_divergence(matrix: Floats, order: float) -> Capacity:
    """The largest Renyi divergence of a posterior from its prior.

    It is for a prior on the two ends of the column with the largest ratio. With those scaled to 1
    and that ratio, the mean of their powers lies on a chord, and the best point has a closed form.
    """
    lift = local_dp(matrix)
    if order > 1e14 or lift.upper == math.inf or not lift.lower:
        return lift
    with localcontext(Context(prec=200, Emax=MAX_EMAX, Emin=MIN_EMIN)):
        # It rises with the order and the ratio, and no round-off counts in so many digits.
        alpha = Decimal(order) + Decimal("1e-30")
        ends = []
        for log_ratio in map(Decimal, (lift.upper, lift.lower)):
            span = log_ratio.exp() - 1
            slope = ((alpha * log_ratio).exp() - 1) / span
            powers = (slope - 1) / (alpha - 1)
            mean = alpha * powers / slope
            ends.append(float((powers.ln() - alpha * mean.ln()) / (alpha - 1)))
        high, low = float((mean - 1) / span), float((span + 1 - mean) / span)
    prior = np.where(lift.prior > 0.5, low, high * (lift.prior > 0))
    return Capacity(max(ends[1] - SLACK * (1 + ends[1]), 0.0), up(ends[0]), prior)


def row_distances(matrix: Floats) -> Floats:
    """The total variation between each two rows."""
    from scipy.spatial.distance import cdist

    distances: Floats = cdist(matrix, matrix, "cityblock") / 2
    return distances


def largest_distance(matrix: Floats) -> Capacity:
    """The largest total variation between two rows, with the uniform prior on those two."""
    distances = row_distances(matrix)
    pair = list(np.unravel_index(distances.argmax(), distances.shape))
    return bounded(distances.max(), rounding_of(matrix), uniform_on(pair, len(matrix)))


def used_columns(matrix: Floats) -> Floats:
    """Without the outputs that never occur. It is the same array if there are none."""
    used = matrix.any(axis=0)
    return matrix if used.all() else matrix.compress(used, axis=1)


def least_probability(matrix: Floats) -> float:
    """The least entry above 0."""
    return float(np.min(matrix, where=matrix > 0, initial=1.0))


def log_error(matrix: Floats) -> float:
    """At least the error in the logarithm of a ratio of two entries."""
    return rounding_of(matrix) - SLACK * math.log(least_probability(matrix))


def divergences(rows: Floats, logs: Floats, log_q: Floats, order: float) -> tuple[Floats, Floats]:
    """The Renyi divergence of each row from q, and its error but for that of the logarithms."""
    with np.errstate(invalid="ignore"):
        return log_power_mean(rows, logs - log_q, order - 1)


def pairwise_divergences(matrix: Floats, order: float) -> tuple[Floats, float]:
    """The divergence of each row from each other one, and a bound on the error of all."""
    logs, tilt, error = logs_of(matrix), order - 1, log_error(matrix)
    smallest = least_probability(matrix)
    if abs(tilt) > 0.1 and -math.log(smallest) * (abs(tilt) + order) < 600:
        # Nothing can overflow or vanish, so one product of matrices serves.
        inverse = np.power(matrix, -tilt, where=matrix > 0, out=np.zeros_like(matrix))
        values = logs_of(np.where(matrix > 0, matrix**order, 0.0) @ inverse.T) / tilt
        if tilt > 0:
            values[(matrix > 0).astype(float) @ (matrix == 0).T > 0] = np.inf
        error *= 2 + 2 / abs(tilt)
    elif order == math.inf:
        with np.errstate(invalid="ignore"):
            values = np.array([np.fmax.reduce(row - logs, axis=1) for row in logs])
    else:
        found = [divergences(row, logs[at], logs, order) for at, row in enumerate(matrix)]
        values = np.array([value for value, _ in found])
        error += max(float(errors.max()) for _, errors in found)
    np.fill_diagonal(values, 0.0)
    return np.maximum(values, 0.0), error


def _uniform(matrix: Floats) -> Floats:
    return np.full(len(matrix), 1 / len(matrix))
