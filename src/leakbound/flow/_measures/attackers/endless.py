"""Priors at which a ratio is infinite, as a value of 0 or less meets a positive one."""

import math
from collections.abc import Iterator

import numpy as np

from leakbound._numerics.rounding import Floats
from leakbound.flow._measures.attackers.strategies import possible_strategies, worths
from leakbound.flow._measures.attackers.values import Values
from leakbound.flow._measures.base import Capacity, LeakageForm
from leakbound.flow._solvers.small_games import best_mixes

_MOST_SECRETS, _TRIED = 12, 12


def endless(known: Values, menu: Floats, form: LeakageForm) -> Capacity | None:
    """For a ratio of gains or losses. None if no such prior is found."""
    measure, matrix = known.measure, known.matrix
    if known.least > 0 or known.secrets > _MOST_SECRETS:
        return None

    def ends(prior: Floats) -> tuple[float, ...]:
        """The ratio's denominator and numerator, and their errors."""
        values = measure._before(prior), measure._after(matrix, prior, form.worst_case)
        return *values[:: known.side], *measure._errors(matrix, prior, form, *values)[:: known.side]

    for prior in _supports(known, menu) if known.has_jumps else _near_zero(known, menu):
        bottom, top, bottom_error, top_error = ends(prior)
        if top <= top_error or (bottom + bottom_error > 0 and not _is_barren(known, menu, prior)):
            continue
        # The prior that is returned has a leakage, which a negative value does not.
        for sure in np.eye(known.secrets) if bottom < 0 else ():
            low, high = prior, sure
            for _ in range(60 if ends(sure)[0] > 0 else 0):
                middle = (low + high) / 2
                low, high = (low, middle) if ends(middle)[0] > 0 else (middle, high)
            if 0 < 1e6 * ends(high)[0] < ends(high)[1]:
                return Capacity(math.inf, math.inf, high)
        return Capacity(math.inf, math.inf, prior)
    return None


def _is_barren(known: Values, menu: Floats, prior: Floats) -> bool:
    """Whether no guess has a positive gain, even where round-off could hide one of 0."""
    is_unpaid = menu[:, prior > 0] <= 0
    if known.side < 0:
        return False
    if known.has_jumps and known.inner.rate <= 0:
        return bool(is_unpaid.any(axis=1).all())
    highest = known.widened(known.inner.mean(prior, menu), 1)
    return bool((is_unpaid.all(axis=1) | (highest < 0)).all())


def _supports(known: Values, menu: Floats) -> Iterator[Floats]:
    """Whether a value is 0 then depends only on which secrets are possible."""
    if known.secrets <= 8:
        sets = np.arange(1, 2**known.secrets)[:, None] >> np.arange(known.secrets) & 1
        yield from sets / sets.sum(axis=1, keepdims=True)
    else:
        yield np.full(known.secrets, 1 / known.secrets)


def _near_zero(known: Values, menu: Floats) -> Iterator[Floats]:
    """For each strategy a game finds where it does best, while no guess does better than 0."""
    if known.least == 0:
        return
    worth = worths(known, menu, 0.0)
    limits = -worth[(worth > 0).any(axis=1)]
    if not len(limits) or not np.isfinite(worth).all():
        return
    earned = (known.matrix.T[:, None] * worth).reshape(-1, known.secrets)
    if (strategies := possible_strategies(known, menu)) is not None:
        earned = np.vstack([earned, np.einsum("xy,syx->sx", known.matrix, worth[strategies])])
    steep = np.broadcast_to(1e4 * limits, (len(earned), *limits.shape))
    priors = best_mixes(-np.concatenate([earned[:, None], steep], axis=1))[1]
    # A gain must be 0 or less before the output, and a loss above 0.
    deepest = best_mixes(-limits[None])[1]
    priors = np.unique((1 - 1e-7) * priors + 1e-7 * deepest, axis=0)
    priors = priors[(priors @ limits.T > 0).all(axis=1)]
    afters = [known.measure._after(known.matrix, prior, False) for prior in priors[:300]]
    worst = [known.measure._after(known.matrix, prior, True) for prior in priors[:300]]
    for values in (afters, worst):
        yield from priors[np.argsort(-known.side * np.array(values))[:_TRIED]]
