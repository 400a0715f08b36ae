"""Priors at which a ratio is infinite, as a value of 0 or less meets a positive one."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from leakbound._numerics.rounding import Floats
from leakbound.flow._measures.attackers.strategies import possible_strategies, worths
from leakbound.flow._measures.attackers.values import Values
from leakbound.flow._measures.base import Capacity, LeakageForm
from leakbound.flow._solvers.branch_and_bound import FEW_SECRETS, MOST_SECRETS
from leakbound.flow._solvers.small_games import best_mixes

_TRIED, _MOST_GAME_ENTRIES = 12, 2_000_000


def endless(known: Values, menu: Floats, form: LeakageForm) -> Capacity | None:
    """For a ratio of gains or losses. None if no such prior is found."""
    measure, matrix = known.measure, known.matrix
    if known.least > 0 or known.secrets > MOST_SECRETS:
        return None

    def ends(prior: Floats) -> tuple[float, ...]:
        """The ratio's denominator and numerator, and their errors."""
        values = measure._before(prior), measure._after(matrix, prior, form.worst_case)
        return *values[:: known.side], *measure._errors(matrix, prior, form, *values)[:: known.side]

    by_supports = known.has_jumps or (known.least == 0 and known.side < 0)
    for prior in _supports(known.secrets) if by_supports else _near_zero(known, menu):
        bottom, top, bottom_error, top_error = ends(prior)
        is_crossed = bottom + bottom_error <= 0 or _is_barren(known, menu, prior)
        if is_crossed and top > top_error:
            witness = _just_above(ends, prior) if bottom < 0 else prior
            return None if witness is None else Capacity(math.inf, math.inf, witness)
    return None


def _just_above(ends: Callable[[Floats], tuple[float, ...]], prior: Floats) -> Floats | None:
    """A prior whose denominator is barely positive, since a negative one has no leakage."""
    others = np.random.default_rng(0).dirichlet(np.full(len(prior), 0.3), 100)
    positive = (one for one in [*np.eye(len(prior)), *others] if min(ends(one)[:2]) > 0)
    for other in itertools.islice(positive, _TRIED):
        low, high = prior, other
        for _ in range(45):
            middle = (low + high) / 2
            low, high = (low, middle) if ends(middle)[0] > 0 else (middle, high)
        bottom, top, bottom_error, top_error = ends(high)
        # Where a secret becomes possible, the denominator may jump over 0.
        is_continuous = np.array_equal(low > 0, high > 0)
        if is_continuous and top > 1000 * (bottom + bottom_error + top_error):
            return np.asarray(high)
    return None


def _supports(secrets: int) -> Iterator[Floats]:
    """Whether a value is 0 then depends only on which secrets are possible."""
    sets: Any = np.ones((1, secrets))
    if secrets <= FEW_SECRETS:
        sets = np.arange(2**secrets - 1, 0, -1)[:, None] >> np.arange(secrets) & 1
    yield from sets / sets.sum(axis=1, keepdims=True)


def _near_zero(known: Values, menu: Floats) -> Iterator[Floats]:
    """For each strategy a game finds where it does best, while no guess does better than 0."""
    if known.least == 0 or known.matrix.shape[1] * menu.size > _MOST_GAME_ENTRIES:
        return
    worth = worths(known, menu, 0.0)
    limits = -worth[(worth > 0).any(axis=1)]
    if not len(limits) or not np.isfinite(worth).all():
        return
    earned = (known.matrix.T[:, None] * worth).reshape(-1, known.secrets)
    if (strategies := possible_strategies(known, menu)) is not None:
        earned = np.vstack([earned, np.einsum("xy,syx->sx", known.matrix, worth[strategies])])
    if len(earned) * limits.size > _MOST_GAME_ENTRIES:
        return
    steep = np.broadcast_to(1e4 * limits, (len(earned), *limits.shape))
    priors = best_mixes(-np.concatenate([earned[:, None], steep], axis=1))[1]
    # A gain must be 0 or less before the output, and a loss above 0.
    deepest = best_mixes(-limits[None])[1]
    priors = np.unique((1 - 1e-7) * priors + 1e-7 * deepest, axis=0)
    priors = priors[(priors @ limits.T > 0).all(axis=1)]
    priors = priors[np.random.default_rng(0).permutation(len(priors))[:300]]
    afters = [known.measure._after(known.matrix, one, known.is_worst_case) for one in priors]
    yield from priors[np.argsort(-known.side * np.array(afters))[:_TRIED]]


def _is_barren(known: Values, menu: Floats, prior: Floats) -> bool:
    """Whether no guess has a positive gain, even where round-off could hide one of 0."""
    if known.side < 0:
        return False
    is_unpaid = menu[:, prior > 0] <= 0
    if known.has_jumps and known.inner.rate <= 0:
        return bool(is_unpaid.any(axis=1).all())
    highest = known.widened(known.inner.mean(prior, menu), 1)
    return bool((is_unpaid.all(axis=1) | (highest < 0)).all())
