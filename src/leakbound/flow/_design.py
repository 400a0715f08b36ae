"""Optimal mechanism design: the channel of least expected loss under a leakage limit."""

import math
import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from leakbound._core import checks
from leakbound._core.errors import BadValue, WideBoundsWarning
from leakbound._numerics.bounds import Bounds
from leakbound._numerics.rounding import Floats
from leakbound.flow._channels.channel import Channel, prior_for
from leakbound.flow._channels.labelled import Labelled
from leakbound.flow._measures.base import Measure, require_measure, rounding_of
from leakbound.flow._measures.gains import Loss
from leakbound.flow._measures.worst_cases import LocalDP
from leakbound.flow._solvers.linear_program import as_distribution, solved

if TYPE_CHECKING:
    from leakbound.flow._constraints import LeakageConstraints

_LOCAL_DP = LocalDP()
_MOST_ENTRIES = 5 * 10**6
_GRID, _FINE = 2.0**40, 1e-7


@dataclass(frozen=True, kw_only=True)
class Design:
    """An optimal mechanism, with certified bounds on its leakage and its expected loss.

    Attributes:
        channel: The mechanism.
        leakage: An upper bound on its leakage, worked out again from its matrix. It is at most the
            limit.
        loss: No channel within the limit has an expected loss below `lower`, and this one's is at
            most `upper`.
    """

    channel: Channel
    leakage: float
    loss: Bounds


def design(
    loss: Loss, prior: object = None, measure: Measure = _LOCAL_DP, *, limit: float
) -> Design:
    """The channel of least expected loss within a leakage limit, by linear programming.

    Args:
        loss: The loss of each output, taken as a guess, for each secret.
        prior: The distribution of the secret. By default it is uniform.
        measure: What is limited: `LocalDP` (the default, with or without a metric) or `AnyGain` for
            every prior, or `Bayes`, a `Gain` or `Lift` at this prior.
        limit: The most leakage, in nats.

    >>> import math
    >>> from leakbound import flow
    >>> best = flow.design(flow.Loss([[0, 1], [1, 0]]), limit=math.log(3))
    >>> best.channel.matrix.round(9).tolist()
    [[0.75, 0.25], [0.25, 0.75]]
    """
    from leakbound.flow._constraints import constraints_for

    table = checks.instance(
        "loss", loss, Loss, "like flow.Loss(matrix), with a row for each output"
    )._table
    if not loss._is_linear:
        raise BadValue("loss", "must have the ordinary mean for a design")
    limit = checks.nonnegative("limit", limit)
    silent = Channel(Labelled(np.ones((table.values.shape[1], 1)), table.columns))
    probabilities = prior_for(silent, prior)
    matched = require_measure(measure, silent)
    constraints = constraints_for(matched, probabilities, limit)
    costs = table.values.T * probabilities[:, None]
    matrix, least = _optimum(costs, constraints)
    matrix, leakage = _within(matrix, costs, constraints, limit)
    if 0 < limit < _FINE:
        # The solver cannot keep to so small a limit, and mixing cannot break a tie of two guesses.
        strict = _optimum(costs, constraints_for(matched, probabilities, 0.0))[0]
        other = _within(strict, costs, constraints, limit)
        matrix, leakage = min((matrix, leakage), other, key=lambda one: (costs * one[0]).sum())
    error = rounding_of(costs) * float(np.abs(costs).max(axis=1).sum())
    most = float((costs * matrix).sum()) + error
    if most - least > 1e-6 * np.abs(table.values).max():
        warnings.warn(
            f"this design is within the limit, but may lose {most - least:.3g} more than the best",
            WideBoundsWarning,
            stacklevel=2,
        )
    return Design(
        channel=Channel(Labelled(matrix, table.columns, table.rows)),
        leakage=leakage,
        loss=Bounds(max(least, float(table.values.min())), max(most, float(table.values.min()))),
    )


def _optimum(costs: Floats, limit: "LeakageConstraints") -> tuple[Floats, float]:
    """The solver's matrix, and a lower bound from its multipliers that holds whatever they are."""
    from scipy import sparse

    (secrets, outputs), scale = costs.shape, float(np.abs(costs).max()) or 1.0
    if limit.each.nnz * outputs > _MOST_ENTRIES:
        raise BadValue(
            "loss",
            f"is too large for a design, at {outputs} by {secrets}: its linear program would have "
            f"{limit.each.nnz * outputs:,} entries, and the limit is {_MOST_ENTRIES:,}",
        )
    # The variables run column by column, each followed by its t.
    cost = np.hstack([costs.T / scale, np.zeros((outputs, 1))]).ravel()
    total = np.tile(np.eye(1, secrets + 1, secrets), outputs)
    rows = sparse.vstack([sparse.kron(sparse.identity(outputs), limit.each), total]).tocsr()
    ends = np.append(np.zeros(rows.shape[0] - 1), min(limit.total, outputs))
    result = solved(
        cost,
        A_ub=rows,
        b_ub=ends,
        A_eq=sparse.kron(np.ones((1, outputs)), sparse.eye(secrets, secrets + 1)),
        b_eq=np.ones(secrets),
    )
    prices = np.maximum(-result.ineqlin.marginals, 0.0)
    error = rounding_of(limit.each) + 64 * rounding_of(costs)
    reduced = cost + rows.T @ prices - error * (np.abs(cost) + abs(rows).T @ prices)
    reduced = reduced.reshape(outputs, -1)
    parts = [
        *reduced[:, :-1].min(axis=0),
        *np.minimum(reduced[:, -1], 0),
        -prices @ ends * (1 + error),
    ]
    return as_distribution(result.x.reshape(outputs, -1)[:, :-1].T), math.fsum(parts) * scale


def _within(
    matrix: Floats, costs: Floats, constraints: "LeakageConstraints", limit: float
) -> tuple[Floats, float]:
    """Mix in as little of a silent channel as brings the solver's answer truly within the limit."""
    matrix = as_distribution(matrix * (matrix.max(axis=0) > 1e-11))
    used = matrix.any(axis=0)
    # At a limit of 0 two guesses may have to tie, which the solver's round-off would spoil.
    rounded = np.round(matrix * _GRID) / _GRID
    rounded[np.arange(len(matrix)), rounded.argmax(axis=1)] += 1 - rounded.sum(axis=1)
    for share in (0.0, *(2.0**power for power in range(-52, 0))):
        for start in (matrix, rounded) if limit < _FINE else (matrix,):
            mixed = (1 - share) * start + share * used / used.sum()
            if (leakage := constraints.most_leakage(mixed)) <= limit:
                return mixed, max(leakage, 0.0)
    constant = np.zeros(costs.shape)
    constant[:, costs.sum(axis=0).argmin()] = 1
    return constant, 0.0
