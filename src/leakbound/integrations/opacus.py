"""A certified DP-SGD accountant for Opacus. Importing this module registers it as "leakbound".

>>> from opacus.accountants.utils import get_noise_multiplier
>>> import leakbound.integrations.opacus
>>> noise = get_noise_multiplier(
...     target_epsilon=3, target_delta=1e-5, sample_rate=0.004, steps=10_000, accountant="leakbound"
... )
>>> round(noise, 2)
0.86
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from leakbound._accounting.guarantee import DEFAULT_TOLERANCE, Guarantee, account
from leakbound._accounting.runs import Recorder
from leakbound._core import checks
from leakbound._core.errors import BadArgument, BadValue
from leakbound._core.extras import needing_extra
from leakbound._core.neighbors import Neighbors
from leakbound._mechanisms.base import Mechanism
from leakbound._mechanisms.composition import compose
from leakbound.integrations._opacus.chronology import Chronology
from leakbound.integrations._opacus.engine import step_hook
from leakbound.integrations._opacus.epsilon import FollowedHistory, upper_epsilon
from leakbound.integrations._opacus.ghost import observe_ghost_clipping
from leakbound.integrations._opacus.history import (
    Entry,
    Part,
    add,
    checked_history,
    named_mechanism,
    part_of,
    with_parts,
    write_parts,
)
from leakbound.integrations._opacus.sampling.batches import observe_loaders
from leakbound.integrations._opacus.sampling.loaders import NAME, keep_allocation
from leakbound.integrations._opacus.sampling.randomness import Randomness

with needing_extra("opacus"):
    from opacus.accountants import IAccountant, register_accountant

__all__ = ["Accountant"]

_SAME_HISTORY = (NAME, "prv", "rdp", "gdp")


@dataclass(frozen=True)
class _Answer:
    source: object
    """The very list that `history` was."""
    entries: list[Entry]
    parts: list[Part]
    delta: float
    epsilon: float
    is_last_float: bool
    """Whether the question before differed only in the last digits of its noise."""


class Accountant(IAccountant, Recorder):
    """Observes a DP-SGD run, and bounds its privacy loss for adding or removing one example.

    A step that it can neither see nor bound raises a `ValueError` before it is taken. `history`
    has Opacus's entries of (noise_multiplier, sample_rate, steps). Where the run was not Poisson
    sampling they leak no less than it did, and `to_mechanism` describes the run itself.
    """

    def __init__(self) -> None:
        observe_loaders()
        observe_ghost_clipping()
        keep_allocation()
        self.history: list[Entry] = []
        self.randomness = Randomness()
        self.chronology = Chronology(self.history)
        self._last: _Answer | None = None
        self._followed = FollowedHistory()

    def __getstate__(self) -> dict[str, Any]:
        # An entry of the history is pickled as a plain tuple, without its part. The digests of
        # the randomness stay behind, since they would confirm a guess at the seed or at a sample.
        return {"history": self.history, **self._own_keys()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Accountant.__init__(self)
        self._take_over(state)

    @classmethod
    def mechanism(cls) -> str:
        """The name under which Opacus knows this accountant. See also `to_mechanism`."""
        return NAME

    def __len__(self) -> int:
        return sum(part_of(entry).steps * entry[2] for entry in self._entries())

    def step(self, *, noise_multiplier: float, sample_rate: float) -> None:
        """Record a step that the caller states to be on a Poisson sample.

        Args:
            noise_multiplier: The noise standard deviation divided by the clipping norm.
            sample_rate: The probability with which each example joined the batch.
        """
        add(self.history, part_of((noise_multiplier, sample_rate, 1)))

    def get_optimizer_hook_fn(self, sample_rate: float) -> Callable[[Any], None]:
        """Start observing the run that `make_private` is setting up.

        Called from anywhere else, it gives a hook that takes `sample_rate` at its word.

        Args:
            sample_rate: The Poisson sampling probability that Opacus states for a step.

        Returns:
            The hook for `DPOptimizer.attach_step_hook`.
        """
        return step_hook(self, checks.probability("sample_rate", sample_rate))

    def state_dict(self, destination: Any = None) -> Any:
        """Opacus's keys, and `parts` and `in_order`, which say what the history stands for.

        Args:
            destination: A mapping to fill, in place of a new one.
        """
        state, entries = super().state_dict(destination), self._entries()
        state.update(history=[tuple(entry) for entry in entries], **self._own_keys())
        return state

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take over the history of this accountant or of a built-in one, in place of our own.

        Args:
            state_dict: The `state_dict()` of a "leakbound", "prv", "rdp" or "gdp" accountant.
        """
        if not isinstance(state_dict, Mapping) or not {"history", "mechanism"} <= {*state_dict}:
            raise BadValue(
                "state_dict", "must have a history and a mechanism; pass accountant.state_dict()"
            )
        checks.choice("the state's mechanism", state_dict["mechanism"], _SAME_HISTORY)
        self._take_over(state_dict)

    def get_epsilon(self, delta: float, *args: object, **kwargs: object) -> float:
        """A certified upper bound on epsilon for the steps so far.

        Args:
            delta: At least 0 and below 1.
            *args: Other accountants' arguments, which are ignored.
            **kwargs: Ignored likewise.
        """
        delta = checks.below_one("delta", delta)
        if (epsilon := self._followed.upper_epsilon(self.history, delta)) is not None:
            return epsilon
        entries, last = self._entries(), self._last
        parts = [part_of(entry) for entry in entries]
        if last and (last.entries, last.parts, last.delta) == (entries, parts, delta):
            if last.is_last_float and self.history is not last.source:
                raise _endless_search(last)
            return last.epsilon
        epsilon = upper_epsilon(self.to_mechanism(), delta)
        is_last_float = last is not None and _are_adjacent(last.entries, entries)
        self._last = _Answer(self.history, entries, parts, delta, epsilon, is_last_float)
        return epsilon

    def guarantee(self, *, tolerance: float = DEFAULT_TOLERANCE) -> Guarantee:
        """Every answer about the steps so far, with lower and upper bounds.

        Args:
            tolerance: The relative gap asked for between the bounds of each answer.
        """
        return account(self.to_mechanism(), tolerance=tolerance)

    def to_mechanism(self, *, unit: str = "row") -> Mechanism:
        """The steps so far, to compose, report or charge.

        Args:
            unit: The privacy unit that one example is. It is a name, and groups no examples.
        """
        neighbors, entries = Neighbors.add_remove(unit=unit), self._entries() or [(1.0, 0.0, 0)]
        return compose(*(named_mechanism(entry, neighbors) for entry in entries))

    def _in_order(self) -> Mechanism | None:
        return self.chronology.in_order(self.history)

    def _own_keys(self) -> dict[str, Any]:
        in_order = self.chronology.is_known(self.history)
        return {"parts": write_parts(self._entries()), "in_order": in_order}

    def _take_over(self, state: Mapping[str, Any]) -> None:
        self.history = with_parts(checked_history(state["history"]), state.get("parts"))
        in_order = state.get("in_order") is True or Chronology(None).is_known(self.history)
        self.chronology = Chronology(self.history if in_order else None)

    def _entries(self) -> list[Entry]:
        # Opacus assigns to `history` directly, so it is read afresh for every answer.
        return checked_history(self.history)


def _are_adjacent(before: Sequence[Entry], after: Sequence[Entry]) -> bool:
    if not len(before) == len(after) == 1 or before[0][1:] != after[0][1:]:
        return False
    return 0 < abs(before[0][0] - after[0][0]) <= 4 * math.ulp(after[0][0])


def _endless_search(last: _Answer) -> BadArgument:
    """Opacus bisects with no limit, and once it runs out of floats it asks the same for ever."""
    ((noise, _, steps),) = last.entries
    if noise < 1e-300:
        return BadArgument(
            f"no noise is needed for the target, since delta {last.delta:g} covers the probability "
            f"that a row is used at all in {steps} steps; lower target_delta, or train for longer"
        )
    return BadArgument(
        f"the search for noise cannot get closer to its target than epsilon {last.epsilon:.6g}; "
        "raise epsilon_tolerance, or use lb.calibrate"
    )


# Forced, so that reloading this module replaces the class instead of failing.
register_accountant(NAME, Accountant, force=True)
