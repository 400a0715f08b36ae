"""A cap of its own for each cell that the common one would cut, or drown in its noise.

A privacy unit spreads a weight of 1 over its cells, so all the cells together cost what one would.
The argument is in docs/release-method.md, under "A cap for each group".
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache
from itertools import chain

import numpy as np

from leakbound._core import checks
from leakbound._mechanisms.basic.bounded_range import BoundedRange
from leakbound._noise import uniform
from leakbound._noise.selection import choose_in_runs
from leakbound._noise.uniform import Integers
from leakbound.release._measure.measurements import BudgetShare
from leakbound.release._measure.private_bounds.losses import CellCap, CellTally, Units, judged
from leakbound.release._measure.private_bounds.noise import RealNoise, epsilon_of, part_of
from leakbound.release._measure.private_bounds.tails import (
    NEAR,
    CapTail,
    pareto_excess,
    pareto_index,
)
from leakbound.release._statistics.capped import (
    LEVELS_IN_OCTAVE,
    WHOLE_CAP,
    WHOLE_UNIT,
    Cell,
    LevelTotals,
    level_of,
    norm_at,
)

Counted = Sequence[tuple[Cell, int]]
"""Cells, each with the level of the cap on its count."""

_FURTHEST = 32 * LEVELS_IN_OCTAVE
_PRIOR = {
    **dict.fromkeys(range(-_FURTHEST, 1 - NEAR, LEVELS_IN_OCTAVE), 2**14),
    **{move: 2 ** (15 - move // LEVELS_IN_OCTAVE) for move in range(4, 24, 2)},
    **dict.fromkeys(range(24, _FURTHEST + 1, LEVELS_IN_OCTAVE), 2**10),
}
"""By the move from the common level. Staying has what these leave of the whole, which is 97%."""
_WHOLE_PRIOR = 2**24
_FAR_DOWN = 5 * LEVELS_IN_OCTAVE
FIT = 12
"""A unit fits a level by this much up to an octave under it, and by 1 less for each level more."""
_ENOUGH = 24
"""Over epsilon. More units than that do not speak for a level, so they buy it no more cuts."""


class LevelChoice:
    """The exponential mechanism on the weight that a level leaves out, less that which fits it."""

    def __init__(self, share: BudgetShare, enough: int | None = _ENOUGH) -> None:
        # A range of epsilon is zCDP with rho = epsilon^2 / 8.
        epsilon = checks.positive("epsilon", epsilon_of(share))
        epsilon *= 1 if share.family == "laplace" else 2
        self.mechanism = BoundedRange(epsilon=epsilon, neighbors=share.neighbors)
        self.epsilon = Fraction(epsilon) / (2 if share.neighbors.relation == "replace" else 1)
        # A unit can raise one level's loss by its weight, and lower another's by as much.
        self.rate = self.epsilon / (2 * FIT * WHOLE_UNIT)
        most = math.ceil(enough * FIT * WHOLE_UNIT / self.epsilon) if enough else 2**62
        self._enough = min(most, 2**62)

    def losses(self, is_out: Integers, fit: Integers, weights: Integers) -> list[int]:
        """The matrices have a row for each level, and a column for each weight."""
        found: list[int] = (
            is_out @ weights * FIT - np.minimum(fit @ weights, self._enough)
        ).tolist()
        return found

    def of_levels(self, units: Units, levels: Integers) -> list[int]:
        """The loss of each level as a cap."""
        own, weights = np.array([(x, n) for x, _, n in units], dtype=np.int64).reshape(-1, 2).T
        under = levels[:, None] - own
        fit = np.where(under < 0, 0, np.clip(LEVELS_IN_OCTAVE + FIT - under, 0, FIT))
        return self.losses(under < 0, fit, weights)

    def draw(self, prior: Sequence[int], losses: Sequence[int]) -> int:
        return choose_in_runs(prior, losses, self.rate)[0]


_level_choice = lru_cache(maxsize=64)(LevelChoice)


class CellCaps:
    def __init__(self, levels: range, share: BudgetShare) -> None:
        """It takes what it needs of the share, and leaves the `rest`."""
        self._levels, self._tally = levels, CellTally(share)
        part = self._tally.part
        pooled = part / (4 if share.family == "laplace" else 8)
        self.choice = _level_choice(part_of(share, part))
        self.usual = _level_choice(part_of(share, pooled), enough=None)
        self.rest = part_of(share, 1 - 2 * part - pooled)
        self.mechanisms = [self.usual.mechanism, self.choice.mechanism, self._tally.noise.mechanism]

    def measure(
        self, totals: LevelTotals, cells: Counted, common: int, tail: CapTail, noise: RealNoise
    ) -> tuple[list[CellCap], list[float]]:
        """Each cell's cap, and its noisy total in multiples of that."""
        units = [list(totals.in_cell(*both)) for both in cells]
        found, deviation = self._drawn(units, common), self._tally.noise.deviation
        tallies = self._tally.draw(units, found).tolist()
        shared = [
            _at_common(level, tally, deviation, common, tail)
            for level, tally in zip(found, tallies, strict=True)
        ]
        caps = [
            (level != common and self._own(level, tally, common, noise.deviation)) or cap
            for level, tally, cap in zip(found, tallies, shared, strict=True)
        ]
        levels = [cap.level for cap in caps]
        noisy = noise.draw(split_totals(totals, cells, levels, common))
        lowered = [at for at, level in enumerate(levels) if level < common]
        for at, large in _seen(dict(zip(lowered, noisy[len(cells) :], strict=True)), noise).items():
            # Among its many small units are a few large ones, which only the common cap can hold.
            caps[at], noisy[at] = shared[at], noisy[at] * norm_at(levels[at] - common) + large
        top = self._levels[-1]
        return [CellCap(top) if cap.level == top else cap for cap in caps], noisy[: len(cells)]

    def _drawn(self, cells: Sequence[Units], common: int) -> list[int]:
        weights = {common + x: weight for x, weight in _PRIOR.items() if common + x in self._levels}
        weights[common] = 0
        if (usual := self._usual(cells, common)) is not None:
            weights[usual] = _WHOLE_PRIOR * 2 // 3
        weights[common] = _WHOLE_PRIOR - sum(weights.values())
        levels, prior = np.array(list(weights)), list(weights.values())
        # Most of a long list of keys have no units, and so the prior as it is.
        lots = np.frombuffer(uniform.random_bytes(4 * len(cells)), np.uint32) % _WHOLE_PRIOR
        places = np.searchsorted(np.cumsum(prior), lots, side="right").tolist()
        return [
            int(levels[self.choice.draw(prior, self.choice.of_levels(own, levels)) if own else at])
            for own, at in zip(cells, places, strict=True)
        ]

    def _usual(self, cells: Sequence[Units], common: int) -> int | None:
        """The level that most units fit, if it is far down. No small cell could find it alone."""
        levels = np.arange(common, max(common - _FURTHEST, self._levels[0]) - 1, -2)
        weights: Counter[int] = Counter()
        for level, _, weight in chain.from_iterable(cells):
            weights[level] += weight
        losses = self.usual.of_levels([(level, 0, n) for level, n in weights.items()], levels)
        at = self.usual.draw([1] * len(levels) + [2**9], [*losses, 0])
        return int(levels[at]) if at < len(levels) and levels[at] <= common - _FAR_DOWN else None

    def _own(self, level: int, tally: Sequence[float], common: int, noise: float) -> CellCap | None:
        """With the headroom that suits the cell's tail, unless noise alone may have raised it."""
        (_, near, seen), deviation = tally, self._tally.noise.deviation
        if level > common and near < 2 * deviation:
            return None
        over = max(seen, 0) + deviation
        index = pareto_index(over, near + over, NEAR)
        most = common if level < common else min(level + LEVELS_IN_OCTAVE, self._levels[-1])
        cap = min(level + level_of(max(over / noise, 1) ** (1 / index)), most)
        found = judged(cap, tally, deviation, CapTail())
        if level < common and found.verdict == "cut":
            return None
        return replace(found, excess=pareto_excess(over, index, cap - level))


def split_totals(
    totals: LevelTotals, cells: Counted, caps: Sequence[int], common: int
) -> list[Fraction]:
    """Each cell's total, and then for each lowered cap that of the units over it, in common caps.

    A unit's part in the second is taken from its part in the first, so it adds no more in all.
    """
    first, second = [], []
    for (cell, count_cap), cap in zip(cells, caps, strict=True):
        first.append(totals.total(cell, cap, count_cap))
        if cap < common:
            second.append(totals.total(cell, common, count_cap, over=cap))
            first[-1] -= second[-1]
    return [Fraction(total, WHOLE_CAP) for total in (*first, *second)]


def _seen(totals: Mapping[int, float], noise: RealNoise) -> Mapping[int, float]:
    """Those that are clear of their noise, or all if the others are so together."""
    error = noise.error(2e-3)
    faint = [total for total in totals.values() if abs(total) <= error]
    if abs(sum(faint)) > max(error, 3.5 * noise.deviation * math.sqrt(len(faint))):
        return totals
    return {at: total for at, total in totals.items() if abs(total) > error}


def _at_common(
    level: int, tally: Sequence[float], deviation: float, common: int, tail: CapTail
) -> CellCap:
    """What a tally at this level says of the common cap."""
    if level == common:
        return judged(common, tally, deviation, tail)
    under, near, over = tally
    if level < common:
        is_within = under + near > max(over, 4 * deviation)
    else:
        is_within = level <= common + NEAR + LEVELS_IN_OCTAVE and under > over + 4 * deviation
    found = judged(common, (under, near + over, 0), deviation, tail)
    return replace(found, verdict="within" if is_within else "unseen")
