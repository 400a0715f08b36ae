"""The capacity for one gain or loss under the ordinary mean, by a linear program for each strategy.

A strategy is a guess for each output. `sign` is 1 for gains, and -1 for losses.
"""

import itertools
import math
from typing import Any

import numpy as np

from leakbound._numerics.power_mean import logs_of
from leakbound._numerics.rounding import TINY, Floats
from leakbound.flow._solvers.linear_program import as_distribution, solved

_MOST_STRATEGY_ENTRIES = 60_000


def by_strategies(
    matrix: Floats, payoffs: Floats, sign: int, additive: bool, error: float
) -> tuple[float, list[Floats]]:
    """An upper bound, if every strategy can be tried, and some good priors."""
    guesses, outputs = len(payoffs), matrix.shape[1]
    if outputs < 64 and guesses**outputs * payoffs.size <= _MOST_STRATEGY_ENTRIES:
        strategies = np.array(list(itertools.product(range(guesses), repeat=outputs)))
        priors, uppers = _best_priors(matrix, payoffs, sign, additive, error, strategies)
        return max(float(uppers.max()), 0.0), list(priors[np.argsort(-uppers)[:10]])
    if payoffs.size > _MOST_STRATEGY_ENTRIES:
        return math.inf, []
    # From a few priors: the best strategy for each, the best prior for that, and so on.
    starts = int(np.clip(_MOST_STRATEGY_ENTRIES // payoffs.size, 1, 12))
    priors = np.random.default_rng(0).dirichlet(np.ones(len(matrix)), starts)
    priors[0] = 1 / len(matrix)
    for _ in range(5):
        best = [((payoffs * (sign * prior)) @ matrix).argmax(axis=0) for prior in priors]
        priors = _best_priors(matrix, payoffs, sign, additive, error, np.unique(best, axis=0))[0]
    return math.inf, list(priors)


def _best_priors(
    matrix: Floats, payoffs: Floats, sign: int, additive: bool, error: float, strategies: Any
) -> tuple[Floats, Floats]:
    """For each strategy the prior under which it leaks most, and a bound on that leakage.

    The bound is from the dual: before the output, the attacker does at least as well as any mix of
    guesses, so it is enough to beat that mix at each single secret.
    """
    from scipy import sparse

    # A ratio is the same if a secret's gains are scaled, and its prior the other way.
    scales = np.abs(payoffs).max(axis=None if additive else 0, keepdims=True)
    scales[scales == 0] = 1
    scaled = payoffs / scales
    count, (guesses, secrets) = len(strategies), scaled.shape
    earned = np.einsum("xy,syx->sx", matrix, scaled[strategies])
    # One program holds a block for each strategy: a prior, and its value before the output.
    before = np.hstack([sign * scaled, np.full((guesses, 1), -sign)])
    total = np.append(np.ones(secrets), 0.0) if additive else np.eye(1, secrets + 1, secrets)[0]
    blocks = sparse.identity(count)
    is_useful: Any = scaled.any(axis=0) | additive | (sign < 0)
    result = solved(
        (sign * np.hstack([-earned, np.ones((count, 1))])).ravel(),
        A_ub=sparse.kron(blocks, before),
        b_ub=np.zeros(count * guesses),
        A_eq=sparse.kron(blocks, total[None]),
        b_eq=np.ones(count),
        bounds=([(0, None if useful else 0) for useful in is_useful] + [(None, None)]) * count,
    )
    priors = as_distribution(result.x.reshape(count, -1)[:, :-1] * (scales.min() / scales))
    duals = as_distribution(-result.ineqlin.marginals.reshape(count, -1))
    if additive:
        excess = (sign * (earned - duals @ scaled)).max(axis=1) + 2 * error
        return priors, excess * np.abs(payoffs).max()
    # The solver overlooks tiny entries, which a little of every guess makes up for.
    mixes = [duals, *((1 - share) * duals + share / guesses for share in (1e-13, 1e-11, 1e-9))]
    mixes.append(duals * (duals > 1e-9) / (duals * (duals > 1e-9)).sum(axis=1, keepdims=True))
    is_paid = payoffs > 0
    is_earned = np.einsum("xy,syx->sx", matrix > 0, is_paid[strategies])
    uppers = np.full(count, np.inf)
    for mix in mixes:
        top, bottom = (earned, mix @ scaled)[::sign]
        is_positive = is_earned if sign > 0 else (mix > 0) @ is_paid
        # Either may have lost something to underflow.
        with np.errstate(all="ignore"):
            ratios = np.where(is_positive, (top + TINY) / np.maximum(bottom - TINY, 0), 0.0)
        uppers = np.minimum(uppers, logs_of(ratios.max(axis=1)) + 2 * error)
    return priors, uppers
