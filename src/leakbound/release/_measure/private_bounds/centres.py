"""A private centre for a mean's values, where they lie close together far from 0.

The first scan shows whether they do. Only then is the table read again: twice to close in on the
centre, as in Biswas et al. (2020), "CoinPress", and once for the sums about it.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from leakbound.release._measure.measurements import BudgetShare
from leakbound.release._measure.private_bounds.cell_caps import FIT, LevelChoice
from leakbound.release._measure.private_bounds.noise import RealNoise, Settled, part_of
from leakbound.release._statistics.capped import (
    LEVELS_IN_OCTAVE,
    WHOLE_CAP,
    Capped,
    LevelTotals,
    level_of,
    norm_at,
)
from leakbound.release._statistics.statistics import Exact, Statistic

Scan = Callable[[Sequence[Statistic]], Exact]
"""Reads the table again."""

_LEFT = Fraction(13, 20)
"""Of the answer's part of the cost, once the rounds have had theirs."""
_ROUNDS, _IN_A_DRAW = 2, Fraction(1, 12)
_WIDE, _NARROW = 6, 2
"""Of a window, in levels. Rounding spreads even equal values over two."""
_PRECISE = 0.005
"""A count's relative error, below which only very close values gain enough for three more scans."""
_WINDOWS = [
    (sign, top)
    for sign in (1, -1)
    for top in range(-28 * LEVELS_IN_OCTAVE, 61 * LEVELS_IN_OCTAVE + 1)
]
_PRIOR = [
    *(16 if sign > 0 and 0 <= top <= 44 * LEVELS_IN_OCTAVE else 1 for sign, top in _WINDOWS),
    2**16,
]
"""Most such values are from 1 to 1e13. The last choice is to have no centre."""
_ENOUGH = 36
"""Over epsilon. So many units outweigh that last choice by 2,000 to 1, in any window."""


class CentreChoice:
    def __init__(self, share: BudgetShare) -> None:
        """It takes what it needs of the share, and leaves the `rest`."""
        part = Fraction(1, 10) if share.family == "laplace" else Fraction(1, 32)
        self.choice = LevelChoice(part_of(share, part), _ENOUGH)
        self.rest = part_of(share, 1 - part)

    def window(self, levels: LevelTotals, count: Settled | None) -> tuple[float, float] | None:
        """A range that has nearly every unit's mean, if there is one of so few levels.

        `count` is that of the values, if it has been released.
        """
        is_precise = count and count.error() * len(count.values) ** 0.5 < _PRECISE * sum(
            count.values
        )
        width = _NARROW if is_precise else _WIDE
        at = self.choice.draw(_PRIOR, self.losses(levels, width))
        if at == len(_WINDOWS):
            return None
        sign, top = _WINDOWS[at]
        low, high = sorted(sign * norm_at(level) for level in (top - width - 1, top + 1))
        return low, high

    def losses(self, levels: LevelTotals, width: int = _WIDE) -> list[int]:
        weights: Counter[tuple[int, int]] = Counter()
        for own in levels.sizes.values():
            for (level, of_count), total, weight in own:
                weights[1 if total > 0 else -1, level - of_count] += weight
        signs, tops = np.array(_WINDOWS).T[:, :, None]
        own_signs, means = np.array(list(weights), dtype=np.int64).reshape(-1, 2).T
        is_in = (signs == own_signs) & (tops - width < means) & (means <= tops)
        sizes = np.array(list(weights.values()), dtype=np.int64)
        return [*self.choice.losses(~is_in, is_in * FIT, sizes), 0]


def pooled(sums: Capped, window: tuple[float, float], scan: Scan) -> list[Fraction]:
    """Over all cells, the units' weights, and those times their means' offsets in the window.

    A unit adds at most 1 to each in size. The offsets are in `norm_at(level_of(half its width))`.
    """
    counts = Capped(sums.scope, 1, sums.value)
    centre = window[0] / 2 + window[1] / 2
    offsets = replace(sums, max_rows=1, norm=1, clip=window, centre=centre, counted_by=counts)
    exact = scan([counts, offsets])
    return [
        Fraction(sum(exact[one][()].under(cap).values()), WHOLE_CAP)
        for one, cap in ((counts, 0), (offsets, level_of(offsets.largest)))
    ]


class Rounds:
    def __init__(self, share: BudgetShare) -> None:
        """All their noise is made ready here, since a refusal must come before the charge."""
        own = part_of(share, _IN_A_DRAW)
        self.noises = [RealNoise.on_vectors(own, signed=x, cells=1) for x in (False, True)]
        """On a round's count and on its sum."""
        self.answer = RealNoise.on_vectors(part_of(share, _LEFT), signed=True, cells=math.inf)

    def centre_in(self, window: tuple[float, float], sums: Capped, scan: Scan) -> float:
        """Each takes the mean of the values as clipped to the interval of the last one's."""
        noises, size = self.noises, max(map(abs, window))
        for _ in range(_ROUNDS):
            low, high = window
            centre = low / 2 + high / 2
            half = max(high - centre, centre - low)
            exact = pooled(sums, window, scan)
            (count,), (total,) = (noise.draw([x]) for noise, x in zip(noises, exact, strict=True))
            step = norm_at(level_of(half)) / max(count, 1)
            centre = min(max(centre + step * total, low), high)
            half = min(max(2 * step * noises[1].error(), size * 2**-24), half)
            window = centre - half, centre + half
        # Values that all equal their centre would leave no units from which to choose a cap.
        return centre + size * 2**-30
