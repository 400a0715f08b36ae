"""Branch and bound with a part for each strategy, which is a guess for every output.

The posterior value has a kink wherever an output's best guess changes, and the vertices of a
simplex bound it badly there. With the strategy fixed it has none. That matters most for a channel
that leaks little, as it leaks only near the kinks.
"""

import math
from typing import Any

import numpy as np

from leakbound._numerics.rounding import SLACK, TINY, Floats
from leakbound.flow._measures.attackers.comparison import Comparison
from leakbound.flow._measures.attackers.values import Values
from leakbound.flow._solvers.envelopes import bent
from leakbound.flow._solvers.small_games import best_mixes

_MOST_GAME_ENTRIES, _MOST_STRATEGIES = 8_000_000, 10_000


class ByStrategy(Comparison):
    """For the worst output, a strategy is one output and its guess."""

    def __init__(self, known: Values, menu: Floats, strategies: Any) -> None:
        super().__init__(known.measure, known.matrix, known.inner, known.outer, known.additive)
        self.listed, self.strategies, self.parts = menu, strategies, len(strategies)
        if self.is_worst_case:
            self.outputs = np.arange(self.parts) // len(menu)
        # One guess for all outputs leaks only through an outer mean that is keener than the inner.
        self.is_silent = (strategies == strategies[:, :1]).all(axis=1) & self.is_milder
        self.crossed = None
        if self.common != self.inner:
            self.crossed = _Crossed(
                known.measure, known.matrix, known.inner, known.outer, known.additive
            )
            self.crossed.common, self.cost = self.inner, 1.5 * self.cost
        self.changes, self.columns = _changes(known, menu), self.matrix.T

    def _values_at(self, beliefs: Floats, parts: Any) -> Floats:
        values = self.inner.mean(beliefs[:, :-1], self.listed[self.strategies[parts]])
        return np.column_stack([values, self.measure._values(beliefs[:, -1], beliefs[0, -1])])

    def bound(
        self, vertices: Floats, rows: Floats, parts: Any, target: float
    ) -> tuple[Floats, Floats]:
        is_open = ~self.is_silent[parts]
        if self.changes is not None:
            # Where another guess is better at every vertex, the strategy is not the attacker's.
            columns = (
                self.columns if self.outputs is None else self.columns[self.outputs[parts], None]
            )
            changes = self.changes[self.strategies[parts]] * columns[..., None, :]
            gains = changes.reshape(len(parts), -1, self.secrets) @ vertices.transpose(0, 2, 1)
            # A vertex at which the output is impossible has no say.
            is_seen = np.sign(columns) @ np.sign(vertices).transpose(0, 2, 1) > 0
            is_better = (gains > TINY) | ~is_seen.repeat(len(self.listed), axis=1)
            is_open &= ~is_better.all(axis=2).any(axis=1)
        uppers, weights = (
            np.full(len(parts), self.resolution / 8),
            np.full(vertices.shape[:2], 1 / self.secrets),
        )
        uppers[is_open] = np.inf
        for bound in (self.crossed and self.crossed.bound, super().bound):
            if bound and is_open.any():
                cells, table = (np.asfortranarray(one[is_open]) for one in (vertices, rows))
                found, weights[is_open] = bound(cells, table, parts[is_open], target)
                uppers[is_open] = np.fmin(uppers[is_open], found)
                is_open &= uppers > target
        return uppers, weights


class _Crossed(Comparison):
    """A ratio by a difference of exponential means, or a difference by a ratio of power means.

    No mean is converted, and so the excess is in proportion to the leakage.
    """

    def _scores(self, after: Floats, before: Floats, target: float) -> Floats:
        side, target = self.side, min(max(target, 0.0), 600)
        goal = before + side * target if self.additive else before * math.exp(side * target)
        gaps = self.inner.into(goal, side) - self.inner.into(after, side)
        size = 10 * (1 if self.additive else self.most - self.least)
        return np.clip(np.nan_to_num(bent(gaps, side * self.inner.rate)), -size, size)

    def _between(self, after: Floats, before: Floats) -> Floats:
        top, bottom = (after, before)[:: self.side]
        excess = np.maximum(top - bottom, 0.0)
        if self.additive:
            most = (excess / bottom).max(axis=-1) * bottom.max(axis=-1)
        else:
            most = np.log1p(excess.max(axis=-1) / bottom.min(axis=-1))
        return np.where((bottom > 0).all(axis=-1), most * (1 + SLACK), np.inf)


def by_strategy(known: Comparison) -> ByStrategy | None:
    """None unless the guesses are listed, and few strategies are ever best."""
    if (menu := known.measure._menu(known.secrets)) is None:
        return None
    menu = np.unique(menu, axis=0)
    if known.is_worst_case:
        strategies = np.tile(np.arange(len(menu)), known.parts)[:, None]
    elif (strategies := possible_strategies(known, menu)) is None:
        return None
    return ByStrategy(known, menu, strategies) if len(strategies) <= _MOST_STRATEGIES else None


def worths(known: Values, menu: Floats, origin: float) -> Floats:
    """The inner mean's function of each payoff, with more better, and 0 at this level."""
    return known.side * bent(known.inner.into(menu, 1) - origin, known.inner.rate)


def _changes(known: Values, menu: Floats) -> Floats | None:
    """From each guess to each other, what is surely gained at each secret."""
    levels = known.inner.into(menu, 1)
    worth = worths(known, menu, levels.max() if known.inner.rate > 0 else levels.min())
    if not np.isfinite(worth).all() or len(menu) * menu.size > _MOST_GAME_ENTRIES:
        return None
    changes: Floats = worth - worth[:, None] - 1e-9 * np.abs(worth).max()
    return changes


def possible_strategies(known: Values, menu: Floats) -> Any:
    """All that are best at some prior, and perhaps more. None if they are too many to find.

    They grow by an output at a time. One is dropped if a mix of changes gains at every secret.
    """
    if (gains := _changes(known, menu)) is None:
        return None
    strategies, columns = (
        np.zeros((1, 0), dtype=int),
        known.matrix.T / known.matrix.max(axis=0)[:, None],
    )
    for seen in range(1, len(columns) + 1):
        is_beaten: Any = (gains[..., columns[seen - 1] > 0] > TINY).all(axis=2)
        guesses = np.flatnonzero(~is_beaten.any(axis=1))
        count = len(strategies) * len(guesses)
        if count * seen * menu.size > _MOST_GAME_ENTRIES:
            return None
        strategies = np.column_stack(
            [strategies.repeat(len(guesses), 0), np.resize(guesses, count)]
        )
        changes = (gains[strategies] * columns[:seen, None]).reshape(count, -1, known.secrets)
        mixes = best_mixes(changes)[0]
        strategies = strategies[~(np.einsum("sr,srx->sx", mixes, changes) > TINY).all(axis=1)]
    return strategies
