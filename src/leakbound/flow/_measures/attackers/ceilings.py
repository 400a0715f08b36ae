"""Upper bounds on an attacker's capacity that need no search."""

import math
from contextlib import suppress
from typing import Any

import numpy as np

from leakbound._core.errors import BadValue
from leakbound._numerics.rounding import Floats
from leakbound.flow._measures.any_gain.means import as_powers, built_in
from leakbound.flow._measures.any_gain.powers import power_capacity
from leakbound.flow._measures.attackers.attacker import Attacker
from leakbound.flow._measures.attackers.values import Values, shares_of
from leakbound.flow._measures.base import LeakageForm, rounding_of
from leakbound.flow._measures.closed_forms import bayes_capacity
from leakbound.flow._measures.means import MAXIMUM
from leakbound.flow._solvers.branch_and_bound import MOST_SECRETS
from leakbound.flow._solvers.envelopes import bent

_MOST_SUPPORT_ENTRIES = 2**21


def by_shared_part(known: Values) -> float:
    """A bound from the share of the channel that is the same for all secrets.

    That share leaves the prior value, and the rest gives at most the best that there is.
    """
    if math.isinf(known.inner.rate) or (known.least <= 0 and not known.additive):
        return math.inf
    lows, side = known.matrix.min(axis=0), known.side
    shares = [(float((lows / known.matrix.max(axis=0)).min()), known.inner)]
    keener = known.outer if known.excess > 0 else known.inner
    if known.excess < math.inf and not (keener.in_logs and known.least < 0):
        shares.append((float(lows.sum()), keener))
    spacing = np.linspace if known.additive else np.geomspace
    grid = spacing(known.least, known.most, 4001)[::side]
    pairs = np.column_stack([grid[1:], np.full(len(grid) - 1, grid[-1])])
    bounds = []
    for share, scale in shares:
        share *= 1 - known.error
        after = known.mean(scale, np.array([share, 1 - share]), pairs, side)
        bounds.append(float(known.leakages(after, grid[:-1])))
    return min(bounds)


def by_any_gain(measure: Attacker, matrix: Floats, form: LeakageForm, tolerance: float) -> float:
    """The capacity for all gains of 0 or more, where it is that of two power means."""
    with suppress(BadValue):
        outer_mean = MAXIMUM if form.worst_case else built_in("mean", measure._outer_mean())
        if powers := as_powers(built_in("mean", measure._inner_mean()), outer_mean):
            return power_capacity(matrix, *powers, tolerance).upper + rounding_of(matrix)
    return math.inf


def by_ordinary_mean(known: Values) -> float:
    """An exponential mean of gains is the ordinary one to within its chord's slope."""
    inner, outer = known.inner, known.outer
    if known.additive or known.side < 0 or known.least < 0 or inner.in_logs or not known.most:
        return math.inf
    if outer.in_logs and outer.rate > 1:
        return math.inf
    rates = np.array([inner.rate, 0.0 if outer.in_logs else max(outer.rate, 0.0)])
    factors = np.abs(np.log(bent(np.ones(2), rates * known.most))).sum()
    bound = (bayes_capacity(known.matrix).upper + factors) * (1 + known.error) + known.error
    return float(bound) if np.isfinite(bound) else math.inf


def by_supports(known: Values) -> tuple[float, list[Floats]]:
    """Under an infinite inner mean, values depend on supports alone, and so can be listed."""
    count, matrix = known.secrets, known.matrix
    if count > MOST_SECRETS or 2**count * matrix.size > _MOST_SUPPORT_ENTRIES:
        return math.inf, []
    sets = (np.arange(1, 2**count)[:, None] >> np.arange(count) & 1).astype(float)
    met = shares_of(sets[:, None] * (matrix.T > 0))
    possible: Any = met.any(axis=2)
    beliefs = np.where(possible[..., None], met, 1 / count).reshape(-1, count)
    values = known.measure._values(beliefs, sets[-1]).reshape(possible.shape)
    before = known.measure._values(shares_of(sets), sets[-1])
    # The outer mean is monotone in a linear function of the prior, so a corner is best.
    weights = possible[:, None] * (1.0 if math.isinf(known.outer.rate) else matrix)
    after = known.mean(known.outer, shares_of(weights), values[:, None], known.side)
    if known.outer.in_logs and known.outer.rate <= 0:
        # However rare its output, a value of 0 makes such a mean 0.
        after = after * ~(possible & (values == 0)).any(axis=1, keepdims=True)
    before = np.where(before, known.widened(before, -known.side), 0.0)[:, None, None]
    uppers = np.where(sets > 0, known.leakages(after[..., None], before), -np.inf)
    best = np.argsort(-uppers, axis=None)[:20]
    priors = [np.maximum(np.eye(count)[at % count], 1e-300 * sets[at // count]) for at in best]
    return float(uppers.max()), priors
