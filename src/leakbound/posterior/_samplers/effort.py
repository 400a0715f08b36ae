"""Refuse, before anything is charged, a rejection sampler that would practically never finish.

A draw cannot give up part-way, since that would change its law. So the sampler is tried first, on
random numbers of its own, and whatever it accepts then is thrown away.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from leakbound._core.errors import BadData
from leakbound._core.progress import progress

_MOST_TRIALS, _ALWAYS_ALLOWED = 2 * 10**6, 2000
"""For all the draws of a query together, and for each of them however many they are."""
_PROBED_NUMBERS = 200_000
"""An estimate can be too low, so a probe goes on until it has proposed this many numbers."""
_IS_CHARGED = ContextVar("is_charged", default=False)


@contextmanager
def past_refusing() -> Iterator[None]:
    """For a sampler that is made after the charge, once others like it have passed."""
    token = _IS_CHARGED.set(True)
    try:
        yield
    finally:
        _IS_CHARGED.reset(token)


def may_refuse() -> bool:
    return not _IS_CHARGED.get()


def most_trials(draws: int) -> int:
    """For each draw."""
    return max(_MOST_TRIALS // draws, _ALWAYS_ALLOWED)


def require_finishing(
    trial: Callable[[], object], *, size: int, draws: int, way_out: str, log_trials: float = 0.0
) -> None:
    """A trial proposes `size` numbers. `log_trials` estimates how many trials a draw takes."""
    if not may_refuse():
        return
    most = most_trials(draws)
    if log_trials <= math.log(most):
        wanted = max(20 * math.exp(log_trials), _PROBED_NUMBERS / size, _ALWAYS_ALLOWED)
        probes = int(min(wanted, 10 * most))
    else:
        # An estimate can also be too high, which a few trials show at little cost.
        probes = 100
    with progress("Checking that the draw will finish"):
        if all(trial() is None for _ in range(probes)):
            raise BadData(f"an exact draw would take too many trials on these data; {way_out}")
