"""Multiplicative leakage for any gain under power means, which is in closed form at a prior.

See "Any gain under a mean" in docs/flow-method.md.
"""

import math
from contextlib import suppress

import numpy as np

from leakbound._numerics.power_mean import log_power_mean, logs_of
from leakbound._numerics.rounding import SLACK, Floats
from leakbound.flow._channels.channel import posteriors
from leakbound.flow._measures.base import Capacity, uniform_on
from leakbound.flow._measures.closed_forms import least_probability, local_dp, log_error
from leakbound.flow._solvers.linear_program import Unsolved, matrix_game
from leakbound.flow._solvers.power_sum import PowerSum

_MOST_SOLVED_ROWS = 1000


def log_lifts(matrix: Floats, prior: Floats) -> tuple[Floats, Floats]:
    """The probability of each possible output, and its log lift of each possible secret."""
    columns, outer, _ = posteriors(matrix, prior)
    entries = matrix[prior > 0][:, columns].T
    logs = logs_of(entries)
    # In logarithms, since an output's probability may be too small to be precise.
    lifts = logs - log_power_mean(prior[prior > 0], logs, 1)[0][:, None]
    lifts[(entries == entries[:, :1]).all(axis=1)] = 0
    return outer, lifts


def log_factors(lifts: Floats, power: float) -> Floats:
    """For each output, the log of the most that it multiplies a power mean of gains by."""
    if power == 0:
        return np.where(lifts.any(axis=1), np.inf, 0.0)
    if power == -math.inf:
        return np.where(np.isinf(lifts).any(axis=1), np.inf, 0.0)
    factors: Floats = (lifts.max(axis=1) if power > 0 else lifts.min(axis=1)) / power
    return np.maximum(factors, 0.0)


def power_leakage(matrix: Floats, prior: Floats, power: float, outer_power: float) -> float:
    return _with_error(matrix, prior, power, outer_power)[0]


def power_capacity(matrix: Floats, power: float, outer_power: float, tolerance: float) -> Capacity:
    """`matrix` has no column of zeros."""
    if power == 0 or math.isinf(power):
        return _all_or_nothing(matrix, power, outer_power)
    if outer_power == math.inf:
        found, scale = local_dp(matrix), 1 / abs(power)
        # Under a negative power it is a fall in a secret's probability that pays.
        column = np.argmax(logs_of(matrix.max(axis=0)) - logs_of(matrix.min(axis=0)))
        prior = found.prior if power > 0 else near(matrix, int(matrix[:, column].argmax()))
        return Capacity(found.lower * scale * (1 - SLACK), found.upper * scale * (1 + SLACK), prior)
    # The leakage is log M(p; ends / p) / power for the outputs' distribution p, in this power:
    relative = outer_power / power
    ends = matrix.max(axis=0) if power > 0 else matrix.min(axis=0)
    if outer_power == power or not ends.any():
        upper, prior = float(logs_of(ends.sum())) / power, uniform_on(slice(None), len(matrix))
    elif outer_power > power:
        upper, prior = _at_a_row(matrix, ends, power, relative)
    else:
        upper, prior = _between_rows(matrix, ends, power, relative, tolerance)
    if upper == math.inf:
        return Capacity(math.inf, math.inf, prior)
    value, error = _with_error(matrix, prior, power, outer_power)
    return Capacity(max(value - error, 0.0), upper + 4 * log_error(matrix) / abs(power), prior)


def near(matrix: Floats, row: int) -> Floats:
    """A prior that leaves every secret possible, with this row's outputs to round-off."""
    return possible(matrix, uniform_on(row, len(matrix)))


def possible(matrix: Floats, prior: Floats) -> Floats:
    """However unlikely a secret is, a gain can make up for that, but not for its absence."""
    return np.maximum(prior, max(1e-18 * least_probability(matrix) / len(matrix), 1e-300))


def _with_error(
    matrix: Floats, prior: Floats, power: float, outer_power: float
) -> tuple[float, float]:
    outer, lifts = log_lifts(matrix, prior)
    value, error = log_power_mean(outer, log_factors(lifts, power), outer_power)
    in_lifts = 4 * (log_error(matrix) - SLACK * math.log(outer.min()))
    return max(float(value), 0.0), float(error) + (in_lifts / abs(power) if power else 0.0)


def _all_or_nothing(matrix: Floats, power: float, outer_power: float) -> Capacity:
    """Each output leaks 0 or without end, so the best row is the one with least of the first."""
    is_safe = log_factors(log_lifts(matrix, near(matrix, 0))[1], power) == 0
    prior = near(matrix, int(matrix[:, is_safe].sum(axis=1).argmin()))
    value, error = _with_error(matrix, prior, power, outer_power)
    # Equal entries are equal probabilities only if their rows have exactly one sum.
    if power == 0 and any(math.fsum([*row, *-matrix[0]]) for row in matrix):
        return Capacity(max(value - error, 0.0), math.inf, prior)
    return Capacity(max(value - error, 0.0), value + error, prior)


def _at_a_row(matrix: Floats, ends: Floats, power: float, relative: float) -> tuple[float, Floats]:
    """It is a Renyi divergence of p from the ends, which is quasi-convex in p."""
    if power > 0 and not matrix.all():
        return math.inf, near(matrix, int(matrix.min(axis=1).argmin()))
    with np.errstate(invalid="ignore"):
        values, errors = log_power_mean(matrix, logs_of(ends) - logs_of(matrix), relative)
    uppers = values / power + errors / abs(power)
    return float(uppers.max()), near(matrix, int(uppers.argmax()))


def _between_rows(
    matrix: Floats, ends: Floats, power: float, relative: float, tolerance: float
) -> tuple[float, Floats]:
    """It is a concave problem in p, so that any dual point bounds it."""
    upper, prior = math.log(ends.sum()) / power, uniform_on(slice(None), len(matrix))
    used = ends > 0
    if len(matrix) > _MOST_SOLVED_ROWS:
        return upper, prior
    if math.isinf(relative):
        with suppress(Unsolved, ValueError), np.errstate(over="ignore"):
            ratios = matrix[:, used] / ends[used]
            prior, dual = matrix_game(math.copysign(1, power) * ratios)
            upper = min(upper, float((-logs_of(ratios @ dual) / power).max()))
        return upper, possible(matrix, prior)
    peaks = matrix[:, used].max(axis=0)
    problem = PowerSum(
        matrix[:, used] / peaks,
        relative * np.log(ends[used]) + (1 - relative) * np.log(peaks),
        1 - relative,
        np.zeros(len(matrix)) if abs(relative) < 0.1 else None,
    )
    with np.errstate(all="ignore"):
        prior = possible(matrix, problem.optimum(tolerance * abs(power) / (8 + 8 * abs(relative))))
    outer = prior @ matrix
    if outer.min() > 1e-290:
        # Hoelder's inequality, which is tight at the best prior.
        means, errors = log_power_mean(
            np.vstack([outer, matrix]), logs_of(ends) - np.log(outer), relative
        )
        error = (errors.max() + log_error(matrix) + log_error(outer[None])) * (
            1 + 2 * abs(relative)
        )
        tangents = (means[0] + (1 - relative) * (means[1:] - means[0])) / power
        upper = min(upper, float(tangents.max() + error / abs(power)))
    return upper, prior
