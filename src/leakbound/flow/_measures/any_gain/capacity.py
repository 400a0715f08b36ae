"""The supremum over priors as well, where the leakage for any gain depends on the level.

See "Any gain under a mean" in docs/flow-method.md.
"""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from leakbound._numerics.power_mean import logs_of
from leakbound._numerics.rounding import Floats, up
from leakbound.flow._measures.any_gain.branching import LevelCells
from leakbound.flow._measures.any_gain.levels import LevelBounds, LevelSearch
from leakbound.flow._measures.any_gain.means import MINIMUM, is_at_least, parameter
from leakbound.flow._measures.any_gain.powers import log_lifts, near, possible, power_capacity
from leakbound.flow._measures.any_gain.reach import OneSecret, Reach
from leakbound.flow._measures.base import Capacity, rounding_of, uniform_on
from leakbound.flow._measures.closed_forms import least_probability, local_dp
from leakbound.flow._measures.means import MAXIMUM, ExponentialMean, scale_of
from leakbound.flow._solvers.branch_and_bound import FEW_SECRETS, branch_and_bound
from leakbound.flow._solvers.envelopes import Scale
from leakbound.flow._solvers.linear_program import Unsolved, as_distribution, solved
from leakbound.flow._solvers.prior_search import best_prior

_MOST_PROGRAM_ENTRIES, _MOST_PROGRAMS = 2500, 30
_MOST_BRANCHED_ENTRIES = 200
_SURE = np.ones(1)


def level_capacity(levels: LevelSearch, matrix: Floats, tolerance: float) -> Capacity:
    """`matrix` has no column of zeros."""
    best = uniform_on(slice(None), len(matrix))
    lower = _at_prior(levels, matrix, best).lower
    if lower == math.inf:
        return Capacity(lower, lower, best)
    if not (levels.additive or levels.has_thresholds or matrix.all()):
        return Capacity(math.inf, math.inf, near(matrix, int(matrix.min(axis=1).argmin())))
    upper, starts = _by_rows(levels, matrix)
    if (excess := _excess_over_one_mean(levels)) < math.inf:
        one_mean, prior = _under_one_mean(levels, matrix, tolerance)
        upper, starts = min(upper, up(one_mean + excess)), [*starts, prior]

    def attained(prior: Floats) -> tuple[float, Floats]:
        prior = possible(matrix, prior)
        return _at_prior(levels, matrix, prior).lower, prior

    lower, best = max([(lower, best), *map(attained, starts)], key=lambda tried: tried[0])
    if lower < upper - tolerance:
        _, prior = best_prior(
            lambda prior: levels.best_of(*_outputs(levels, matrix, possible(matrix, prior)))[0],
            matrix,
            [best, *starts],
            evaluations=int(np.clip(2e7 / (matrix.size + 100) / matrix.shape[1], 8, 600)),
            enough=upper - tolerance,
        )
        lower, best = max((lower, best), attained(prior), key=lambda tried: tried[0])
    if len(matrix) <= FEW_SECRETS and upper > max(1.002 * lower, lower + tolerance):
        return _branched(levels, matrix, Capacity(lower, upper, best), tolerance)
    return Capacity(lower, upper, best)


def _branched(levels: LevelSearch, matrix: Floats, known: Capacity, tolerance: float) -> Capacity:
    inner, outer = scale_of(levels.mean), scale_of(levels.outer_mean)
    if not (inner and outer) or math.isinf(inner.rate) or outer.rate == math.inf:
        return known
    if least_probability(matrix) < 1e-100 or matrix.size > _MOST_BRANCHED_ENTRIES:
        return known
    span, outside = None, 0.0
    if not levels.additive:
        if inner.rate > 0 or not matrix.all():
            return known
        outer = outer if outer.in_logs else Scale(outer.rate / -inner.rate, in_logs=False)
        inner = Scale(-1.0, in_logs=False)
        span, outside = _span(matrix, outer, known.lower, tolerance)
    with np.errstate(all="ignore"):
        cells = LevelCells(matrix, inner, outer, span)
    lower, upper, prior = branch_and_bound(
        [cells],
        lambda prior: _at_prior(levels, matrix, possible(matrix, prior)).lower,
        (known.lower, known.upper, known.prior),
        max(tolerance, 1e-4 * known.lower),
    )
    return Capacity(lower, min(max(upper, outside), known.upper), possible(matrix, prior))


def _span(
    matrix: Floats, outer: Scale, lower: float, tolerance: float
) -> tuple[tuple[float, float], float]:
    """The levels to search for a ratio under the rate -1, and a bound on the leakage at others.

    At a low level v an output reaches at most L v / (1 - L v), and at any v + log(1 / l).
    """
    odds = local_dp(matrix).upper
    power = outer.rate if outer.in_logs or math.isinf(outer.rate) else 1.0
    steepness = 1.0 if outer.in_logs else 1 + max(outer.rate, 0.0)
    limit = power_capacity(matrix, 1.0, power, tolerance).upper
    room = min(max(lower - limit, 0.001 * limit), 0.5)
    low = room / 2 / steepness / math.exp(odds)
    high = float(np.clip(odds / math.expm1(lower + 1e-9), 1, 600))
    return (low, high), up(max(limit + room, math.log1p(odds / high))) + 1e-12


def _at_prior(levels: LevelSearch, matrix: Floats, prior: Floats) -> LevelBounds:
    return levels.bounds(*_outputs(levels, matrix, prior), len(matrix))


def _outputs(levels: LevelSearch, matrix: Floats, prior: Floats) -> tuple[Floats, Reach]:
    outer, lifts = log_lifts(matrix, prior)
    return outer, levels.reach(prior[prior > 0], lifts)


def _by_rows(levels: LevelSearch, matrix: Floats) -> tuple[float, list[Floats]]:
    """An upper bound from the outputs of one row at a time, and priors that may come close."""
    logs, count = logs_of(matrix), len(matrix)
    least, most = logs.min(axis=0), logs.max(axis=0)
    ends, others = (least, most) if levels.additive else (most, least)
    if levels.outer_mean == MAXIMUM:
        column = int(np.argmax(most - least))
        found = levels.bounds(_SURE, OneSecret((ends - others)[[column]]), count)
        high, low = int(logs[:, column].argmax()), int(logs[:, column].argmin())
        if not levels.has_thresholds:
            return found.upper, [near(matrix, high)]
        depth, prior = levels.depths(np.array(found.level)), np.zeros(count)
        prior[high] += np.exp(-depth)
        prior[low] -= np.expm1(-depth)
        return found.upper, [prior]
    # Then the leakage is convex in the prior. Otherwise no output moves any odds by more than the
    # ratio of its column's ends.
    is_convex = not levels.has_thresholds and (
        not levels.additive or is_at_least(levels.outer_mean, levels.mean)
    )
    uppers = [
        levels.bounds(
            row[seen], OneSecret(ends[seen] - (own if is_convex else others)[seen]), count
        ).upper
        for row, own, seen in zip(matrix, logs, matrix > 0, strict=True)
    ]
    return max(uppers), [near(matrix, int(np.argmax(uppers)))]


def _excess_over_one_mean(levels: LevelSearch) -> float:
    """At most what the outer mean adds to the leakage, against using the mean itself."""
    mean, outer_mean = levels.mean, levels.outer_mean
    if levels.additive or outer_mean == MINIMUM:
        return 0.0 if is_at_least(mean, outer_mean) else math.inf
    if isinstance(outer_mean, ExponentialMean) and max(parameter(mean), outer_mean.rate) < 0:
        return max(math.log(parameter(mean) / outer_mean.rate), 0.0)
    return math.inf


def _under_one_mean(levels: LevelSearch, matrix: Floats, tolerance: float) -> tuple[float, Floats]:
    """With one mean for both, the outputs act as one, whose ROC curve is their average.

    The highest such curve over priors is concave, and each linear program gives a line above it.
    """
    levels, count = replace(levels, outer_mean=levels.mean), sum(matrix.shape)
    prior, floor = uniform_on(slice(None), len(matrix)), matrix.min(axis=0).sum()
    if not levels.has_thresholds:
        return levels.bounds(_SURE, OneSecret(logs_of(floor[None])), count).upper, prior
    lines = [_line(matrix, matrix.max(axis=0)), _line(matrix, matrix.min(axis=0))]
    lower, upper = -math.inf, math.inf
    if floor and not levels.additive:
        # The first two lines alone, for a floor that is lost in the round-off of a curve.
        upper = math.log1p(2 * lines[0][1] * (1 - math.log(floor)))
    with suppress(Unsolved):
        for _ in range(_MOST_PROGRAMS):
            curve = _under_lines(np.array(lines), rounding_of(matrix))
            found = levels.bounds(_SURE, levels.reach(*curve), count)
            upper = min(upper, found.upper)
            if matrix.size > _MOST_PROGRAM_ENTRIES or upper <= lower + tolerance:
                break
            depth = float(levels.depths(np.array(found.level)))
            size = math.exp(-depth) if levels.additive else -math.expm1(-depth)
            thresholds, tried = _best_tests(matrix, size)
            tried = possible(matrix, tried)
            if (value := _at_prior(levels, matrix, tried).lower) > lower:
                lower, prior = value, tried
            if (line := _line(matrix, thresholds)) in lines:
                break
            lines.append(line)
    return upper, prior


def _line(matrix: Floats, thresholds: Floats) -> tuple[float, float]:
    """The height at 0 and the slope of a line above the average ROC curve under every prior."""
    return float(np.maximum(matrix - thresholds, 0).sum(axis=1).max()), float(thresholds.sum())


def _best_tests(matrix: Floats, size: float) -> tuple[Floats, Floats]:
    """The thresholds whose line is lowest at this size of test, and the prior that meets it."""
    from scipy import sparse

    rows, columns = matrix.shape
    # The unknowns: the thresholds, each entry's excess over its own, and the largest row of those.
    excesses = [sparse.kron(np.ones((rows, 1)), sparse.eye(columns)), sparse.eye(matrix.size), None]
    totals = [None, -sparse.kron(sparse.eye(rows), np.ones((1, columns))), np.ones((rows, 1))]
    result = solved(
        np.concatenate([np.full(columns, size), np.zeros(matrix.size), [1.0]]),
        A_ub=-sparse.bmat([excesses, totals]),
        b_ub=np.append(-matrix.ravel(), np.zeros(rows)),
    )
    return np.maximum(result.x[:columns], 0), as_distribution(-result.ineqlin.marginals[-rows:])


def _under_lines(lines: Floats, rounding: float) -> tuple[Floats, Floats]:
    """The prior and log lifts of one output whose ROC curve is nowhere under all of the lines.

    Each of its segments has both ends above one line. The first line passes through (0, 0), and
    the second through (1, 1).
    """
    (heights, slopes), at = lines.T, 0
    sizes, powers = [0.0], [0.0]
    while len(flatter := np.flatnonzero(slopes < slopes[at])):
        crossings = (heights[flatter] - heights[at]) / (slopes[at] - slopes[flatter])
        size = max(float(crossings.min()), sizes[-1] * (1 + 1e-11), 1e-300)
        if size >= 1:
            break
        meeting = flatter[crossings <= size * (1 + 1e-11)]
        pair = [at, at := int(meeting[slopes[meeting].argmin()])]
        sizes.append(size)
        powers.append(float((heights[pair] + slopes[pair] * size).max()) * (1 + 2 * rounding))
    if len(sizes) == 1:
        # The rows are equal but for round-off.
        sizes, powers = [0.0, 0.5], [0.0, slopes[0] / 2 * (1 + 2 * rounding)]
    powers[-1] = max(powers[-1], (heights[1] + slopes[1] * sizes[-1]) * (1 + 2 * rounding))
    before = np.diff([*sizes, 1.0])
    after = np.diff(np.minimum(np.maximum.accumulate([*powers, 1.0]), 1.0))
    return before, (logs_of(after) - np.log(before))[None]
