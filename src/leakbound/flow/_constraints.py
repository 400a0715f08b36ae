"""A leakage limit as linear constraints on a channel's entries, for mechanism design."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import singledispatch
from typing import Any

import numpy as np
from scipy import sparse

from leakbound._core.errors import BadValue
from leakbound._numerics.rounding import TINY, Floats
from leakbound.flow._measures.any_gain.measure import AnyGain
from leakbound.flow._measures.base import AVERAGE, Measure, rounding_of
from leakbound.flow._measures.closed_forms import log_error, used_columns
from leakbound.flow._measures.gains import Gain
from leakbound.flow._measures.guessing import Bayes
from leakbound.flow._measures.worst_cases import Lift, LocalDP

_LARGEST_LOG = math.log(1e9)
"""A solver cannot keep to a larger ratio. It is left out, and met afterwards by mixing."""


@dataclass(frozen=True, kw_only=True)
class LeakageConstraints:
    """`each` (column, t) <= 0 for every column and its own t in [0, 1], and sum t <= `total`."""

    each: Any
    total: float = math.inf
    most_leakage: Callable[[Floats], float]
    """An upper bound for a finished matrix."""


@singledispatch
def constraints_for(measure: Measure, prior: Floats, limit: float) -> LeakageConstraints:
    raise BadValue(
        "measure",
        "must give a linear limit: LocalDP of order infinity, AnyGain, Lift, Bayes with one try, "
        "or a Gain of 0 or more, each with the ordinary mean",
    )


def _refuse(measure: Measure, prior: Floats, limit: float) -> LeakageConstraints:
    return constraints_for.dispatch(Measure)(measure, prior, limit)


def _most_capacity(measure: Measure) -> Callable[[Floats], float]:
    return lambda matrix: measure._capacity(matrix, AVERAGE, 1e-9).upper


def _under(rows: Any) -> Any:
    """Each of these sums over a column is at most its t."""
    return sparse.hstack([sparse.coo_matrix(rows), -np.ones((rows.shape[0], 1))])


@constraints_for.register
def _local_dp(measure: LocalDP, prior: Floats, limit: float) -> LeakageConstraints:
    count = len(prior)
    if measure._order < math.inf:
        return _refuse(measure, prior, limit)
    if not measure._metric:
        below = _under(sparse.identity(count))
        ratio = math.exp(min(limit, _LARGEST_LOG))
        above = sparse.hstack([-ratio * sparse.identity(count), np.ones((count, 1))])
        each = sparse.vstack([below, above] if limit <= _LARGEST_LOG else [below])
        return LeakageConstraints(each=each, most_leakage=_most_capacity(measure))
    distances = measure._distances(count) + np.diag(np.full(count, np.inf))
    # A pair that has a secret on the way between them follows from the two shorter pairs.
    # A pair that is infinitely far apart fails both tests, even at a limit of 0, and so is free.
    with np.errstate(invalid="ignore", over="ignore"):
        detours = np.array([(row[:, None] + distances).min(axis=0) for row in distances])
        first, second = np.nonzero(
            (distances < detours * (1 - 1e-14)) & (limit * distances <= _LARGEST_LOG)
        )
    picks = sparse.identity(count + 1, format="csr")
    ratios = np.exp(limit * distances[first, second])
    return LeakageConstraints(
        each=picks[first] - picks[second].multiply(ratios[:, None]),
        most_leakage=_most_capacity(measure),
    )


@constraints_for.register
def _any_gain(measure: AnyGain, prior: Floats, limit: float) -> LeakageConstraints:
    if measure.span or not measure._is_linear:
        return _refuse(measure, prior, limit)
    total = math.exp(min(limit, math.log(len(prior)) + 1))
    return LeakageConstraints(
        each=_under(sparse.identity(len(prior))), total=total, most_leakage=_most_capacity(measure)
    )


@constraints_for.register
def _lift(measure: Lift, prior: Floats, limit: float) -> LeakageConstraints:
    possible = sparse.identity(len(prior), format="csr")[prior > 0]
    mean = np.append(-math.exp(min(limit, _LARGEST_LOG)) * prior, 1.0)
    each = sparse.vstack([_under(possible), *([mean[None]] if limit <= _LARGEST_LOG else [])])
    return LeakageConstraints(
        each=each,
        most_leakage=lambda matrix: (
            measure._leakage(matrix, prior, AVERAGE) + 2 * log_error(matrix * prior[:, None])
        ),
    )


@constraints_for.register
def _bayes(measure: Bayes, prior: Floats, limit: float) -> LeakageConstraints:
    return (
        _gain(Gain(np.eye(len(prior))), prior, limit)
        if measure.tries == 1
        else _refuse(measure, prior, limit)
    )


@constraints_for.register
def _gain(measure: Gain, prior: Floats, limit: float) -> LeakageConstraints:
    if not measure._is_linear or measure.matrix.min() < 0:
        return _refuse(measure, prior, limit)
    if not (before := measure._before(prior)) > 0:
        raise BadValue("measure", "gains nothing at this prior, so there is no ratio to limit")
    # In these units, all that one output can give the attacker is at most 1.
    scaled = measure.matrix * prior / before
    total = math.exp(min(limit, math.log(len(prior)) + 1))

    def most_leakage(matrix: Floats) -> float:
        # If no output changes the best guess, the leakage is 0 with no round-off.
        if _has_one_best_guess(measure.matrix, prior, used_columns(matrix)):
            return 0.0
        return measure._leakage(matrix, prior, AVERAGE) + 2 * rounding_of(matrix)

    return LeakageConstraints(each=_under(scaled), total=total, most_leakage=most_leakage)


def _has_one_best_guess(gains: Floats, prior: Floats, matrix: Floats) -> bool:
    """Whether one guess is among the best after every output. Near ties are settled exactly."""
    scores = (gains * prior) @ matrix
    most = scores * (1 + 2 * rounding_of(matrix)) + TINY * (1 + gains.max())
    exact: Any = np.frompyfunc(Fraction, 1, 1)
    rivals = np.flatnonzero((most >= scores.max(axis=0)).all(axis=1))
    if not len(rivals):
        return False
    entries = exact(matrix)
    joint = entries * (exact(prior) / entries.sum(axis=1))[:, None]
    for column, doubtful in zip(joint.T, (most >= scores.max(axis=0)).T, strict=True):
        if doubtful.sum() > 1:
            earned = exact(gains[doubtful]) @ column
            rivals = np.intersect1d(rivals, np.flatnonzero(doubtful)[earned == earned.max()])
    return bool(len(rivals))
