"""The upper bound on epsilon alone, sharp enough for Opacus's search and quick enough to log."""

import math
import operator
from numbers import Real

from leakbound._accounting.guarantee import DEFAULT_TOLERANCE
from leakbound._accounting.running import FEWEST_PARTS, RunningEpsilon
from leakbound._accounting.targets import limit_of
from leakbound._core.levels import ApproxDP
from leakbound._core.neighbors import DEFAULT_NEIGHBORS
from leakbound._mechanisms.base import Mechanism
from leakbound._mechanisms.statements import require_fresh_draws
from leakbound.integrations._opacus.history import (
    AllocatedPass,
    Entry,
    checked_history,
    draws_in,
    entry_of,
    part_of,
)

_WIDEST = 0.005
"""Opacus searches until epsilon is within 0.01 of its target, so ours must not jump by as much."""
_FINEST_TOLERANCE = 1e-5
_FEWEST_EPOCHS = 4
"""An allocated epoch is far more work than a Poisson step, so fewer are worth following."""


def upper_epsilon(mechanism: Mechanism, delta: float) -> float:
    # Any positive epsilon selects the same measure, and the limit's value is not read.
    limit = limit_of(ApproxDP(epsilon=1, delta=delta))
    bounds = limit.accounted(mechanism, DEFAULT_TOLERANCE)
    if not _WIDEST < bounds.upper - bounds.lower < math.inf:
        return bounds.upper
    finer = min(max(_WIDEST / bounds.upper, _FINEST_TOLERANCE), DEFAULT_TOLERANCE)
    return min(bounds.upper, limit.accounted(mechanism, finer).upper)


class FollowedHistory:
    """Accounts only for what a long history has gained since it was last asked about."""

    def __init__(self) -> None:
        self._state: tuple[RunningEpsilon, list[Entry], list[int]] | None = None

    def upper_epsilon(self, history: object, delta: float) -> float | None:
        """None if the history must be accounted whole."""
        if not isinstance(history, list) or len(history) < _FEWEST_EPOCHS:
            return None
        entries, unfinished = _without_last_epoch(history)
        if not unfinished and len(entries) < FEWEST_PARTS:
            return None
        # While the state is out, an interruption or another thread finds none, and starts anew.
        state, self._state = self._state, None
        if state and (gained := _gained(state[1], entries)):
            running, _, draws = state
        else:
            running, gained, draws = RunningEpsilon(), checked_history(entries), []
        draws += draws_in(gained)
        require_fresh_draws(draws + (draws_in(history[-1:]) if unfinished else []))
        for entry in gained:
            running.add(part_of(entry).mechanism(entry[2], DEFAULT_NEIGHBORS))
        epsilon = running.upper(delta, unfinished)
        # Anyone may edit the history, and a list or an array in it could change unseen.
        if all(map(_is_immutable, entries[-len(gained) :])):
            self._state = running, entries, draws
        return epsilon


def _without_last_epoch(history: list[Entry]) -> tuple[list[Entry], Mechanism | None]:
    """Each step of an allocated epoch replaces its part, which therefore cannot be kept."""
    *entries, last = history
    (checked,) = checked_history([last])
    part, count = part_of(checked), checked[2]
    if not isinstance(part, AllocatedPass) or not count:
        return [*entries, last], None
    equal = [entry_of(part, count - 1)] if count > 1 else []
    return entries + equal, part.mechanism(1, DEFAULT_NEIGHBORS)


def _is_immutable(entry: object) -> bool:
    return isinstance(entry, tuple) and all(isinstance(number, Real) for number in entry)


def _gained(seen: list[Entry], history: list[Entry]) -> list[Entry] | None:
    """The steps that were added at the end, or None if anything else has changed."""
    if len(seen) > len(history) or not all(map(operator.is_, seen[:-1], history)):
        return None
    before, last, *new = checked_history([seen[-1], *history[len(seen) - 1 :]])
    if part_of(last) != part_of(before) or last[2] < before[2]:
        return None
    return [entry_of(part_of(last), last[2] - before[2]), *new]
