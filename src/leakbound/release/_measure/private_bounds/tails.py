"""Continue a tail beyond a cap, from noisy counts of the units under it. It is post-processing."""

import math
from dataclasses import dataclass

from leakbound.release._statistics.capped import LEVELS_IN_OCTAVE, norm_at

NEAR = 3 * LEVELS_IN_OCTAVE
"""The levels under a cap whose units show what its tail is like."""
_LEAST_INDEX, SAFETY = 1.5, 1.5
"""The heaviest Pareto tail that an interval allows for, and a factor on its expected excess."""


@dataclass(frozen=True)
class CapTail:
    """What is known of the units around a cap, from the search and the tally alone."""

    excess: float = 0.0
    """A generous estimate of how far they are over it in all, in caps."""
    near: float = 1.0
    """About how many are over it or `NEAR` it."""
    signs: frozenset[int] = frozenset()
    """Those that they are seen to have."""
    seen: float = 0.0
    """The like of `excess` as the tally has it, if that is clear of its noise."""
    is_far: bool = False
    """Whether many are seen to be further over it than the tally reaches."""


def pareto_index(over: float, near: float, levels: int) -> float:
    """From the units over one level, and over another that is this many lower.

    Too few lie beyond a cap to be measured, so their tail is continued from under it.
    """
    return max(math.log(max(near / over, 1)) / math.log(norm_at(levels)), _LEAST_INDEX)


def steepening_index(over: float, first: float, second: float, levels: int) -> float:
    """From the units over a level, over an octave lower, and over so many `levels` lower still.

    A light tail falls ever faster, and its index is taken to gain half as much again as it did.
    """
    first = max(first, over)
    index = math.log2(first / over)
    before = math.log2(max(second / first, 1)) * LEVELS_IN_OCTAVE / levels
    return index + max(index - before, 0) / 2


def pareto_excess(over: float, index: float, headroom: int) -> float:
    """In caps, where this many units are over a level that is `headroom` under the cap."""
    return float(SAFETY * over * norm_at(-headroom) ** index / (index - 1))
