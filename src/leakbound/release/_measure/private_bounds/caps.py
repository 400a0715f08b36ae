"""Choose a cap on each privacy unit's whole contribution, by the sparse vector technique."""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import accumulate

from leakbound._core import checks
from leakbound._core.levels import PureDP
from leakbound._mechanisms.basic.declared import Declared
from leakbound._mechanisms.composition import compose
from leakbound._noise.selection import first_below
from leakbound._numerics.bounds import enclose
from leakbound._privacy_loss.pairs.integer import LARGEST_INTEGER_SCALE
from leakbound.release._measure.measurements import BudgetShare
from leakbound.release._measure.private_bounds.noise import RealNoise, epsilon_of, part_of
from leakbound.release._measure.private_bounds.tails import (
    NEAR,
    SAFETY,
    CapTail,
    pareto_excess,
    pareto_index,
    steepening_index,
)
from leakbound.release._statistics.capped import LEVELS_IN_OCTAVE, Capped, Norm, level_of, norm_at
from leakbound.release._statistics.chosen import ChosenBound
from leakbound.release._statistics.scope import UNBOUNDED
from leakbound.release._statistics.statistics import MOST_ROWS, Statistic

_SUM_LEVELS = range(-44 * LEVELS_IN_OCTAVE, 80 * LEVELS_IN_OCTAVE + 1)
_ON_THRESHOLD = Fraction(3, 5)
"""The threshold's part of the search's epsilon. Its noise is what makes a search overshoot."""
_LEAST_THRESHOLD = 8
"""Over epsilon. Only about one search in 100 has more noise than that on its threshold."""
_TAIL_INDEX = 3
"""Of the Pareto tail that the headroom is made for."""
_LIGHT_INDEX = 5.5
"""A tail that falls at least so fast gets half of that headroom."""
_PARTS = {
    (True, False): (Fraction(1, 5), Fraction(1, 20)),
    (True, True): (Fraction(3, 10), Fraction(1, 9)),
    (False, False): (Fraction(1, 8), Fraction(1, 32)),
    (False, True): (Fraction(1, 4), Fraction(1, 12)),
}
"""Those of the search and the tally, by whether the noise is Laplace and the total single."""


class Search:
    """The sparse vector technique, for counts that neighbors all move one way by at most 1."""

    def __init__(self, share: BudgetShare, links: int = 1) -> None:
        """With 2 `links`, a replacement may move the counts both ways, and is two such steps."""
        epsilon = checks.positive("epsilon", epsilon_of(share))
        self.mechanism = Declared(PureDP(epsilon=epsilon), neighbors=share.neighbors)
        own = Fraction(epsilon) / links
        first, second = (
            checks.nonnegative("scale", enclose(1 / (own * part)).upper, most=LARGEST_INTEGER_SCALE)
            for part in (_ON_THRESHOLD, 1 - _ON_THRESHOLD)
        )
        self.scales = first, second
        self.least_threshold = float(_LEAST_THRESHOLD / own)

    def first(self, counts: Sequence[int], threshold: float = 0) -> int:
        return first_below(counts, math.floor(max(threshold, self.least_threshold)), self.scales)


class CapChoice:
    """A search up the levels, and then a noisy tally of the units that its cap scales down."""

    def __init__(
        self,
        levels: range,
        share: BudgetShare,
        reach: int,
        tallied: Fraction,
        *,
        is_single: bool = False,
    ) -> None:
        """It takes what it needs of the share, and leaves the `rest`. One level needs nothing.

        `tallied` is the part of the share that a `bias_weight` adds for the tally. A single total
        has so little noise beside what is cut that more goes to the choice.
        """
        self.levels, self.rest, self.mechanisms, self._reach = levels, share, [], reach
        if len(levels) == 1:
            return
        searching, tallying = (
            (1 - tallied) * part for part in _PARTS[share.family == "laplace", is_single]
        )
        tallying += tallied
        self._search = Search(part_of(share, searching))
        self._tally = RealNoise.on_vectors(part_of(share, tallying), signed=False, cells=3)
        self.rest = part_of(share, 1 - searching - tallying)
        self.mechanisms = [compose(self._search.mechanism, self._tally.mechanism)]

    def choose(
        self, units: Mapping[int, int], noise: float, label: str, norm: Norm
    ) -> tuple[int, list[ChosenBound]]:
        """From the number of units at each level.

        `noise` is the norm of all the noise that a cap of 1 calls for. Raising the cap pays for as
        long as more units than that are over it.
        """
        if len(self.levels) == 1:
            return self.levels[0], []
        _, cap = self._searched(units, noise)
        within = sum(count for level, count in units.items() if level <= cap)
        *kept, close, distant = self._tally.draw([Fraction(within), *self._over(units, cap)])
        return cap, [self._bound(cap, kept, [close], distant, label, norm)]

    def choose_with_tail(
        self,
        units: Mapping[int, int],
        negative: Mapping[int, Fraction] | None,
        noise: float,
        label: str,
        norm: Norm,
        top: int | None = None,
    ) -> tuple[int, list[ChosenBound], CapTail]:
        """The same, with the units near the cap tallied apart, by sign if they can be `negative`.

        `top` is the highest level that the released keys allow.
        """
        if len(self.levels) == 1:
            return self.levels[0], [], CapTail()
        found, cap = self._searched(units, noise, top)
        *kept, upper, close, distant = self._tally.draw(self.tally(units, negative, found, cap))
        if cap == self.levels[-1]:
            return cap, [self._bound(cap, kept, [close], distant, label, norm)], CapTail()
        (_, second, *signed), cut, deviation = kept, [close], self._tally.deviation
        # The search stops with about this many units over its level.
        over = max(noise, self._search.least_threshold) + self._search.scales[1]
        near = max(sum(kept[1:]) + upper + close + distant, over)
        index = pareto_index(over, near, NEAR - cap + found)
        # Any hint of units over the cap speaks against a light tail.
        if close + distant < deviation / 2:
            first = sum(signed) + over * norm_at(found - _halfway(found, cap)) ** _TAIL_INDEX
            levels = NEAR - LEVELS_IN_OCTAVE - cap + found
            index = max(index, steepening_index(over, first - deviation, first + second, levels))
            is_light = index >= _LIGHT_INDEX and upper + close + distant < 2 * deviation
            if is_light and _halfway(found, cap) < cap:
                cap, cut = _halfway(found, cap), [upper, close]
        bound = self._bound(cap, kept, cut, distant, label, norm)
        error = self._tally.error(1e-2)
        # Only with a `bias_weight` is the tally precise enough to say less.
        most = 2 * SAFETY * (max(distant, 0) + error) * self._reach
        excess = min(pareto_excess(over, index, cap - found), most)
        least = min(error, max(*signed, 2 * deviation) / 2)
        signs = frozenset(sign for sign, n in zip((1, -1), signed, strict=False) if n > least)
        seen = SAFETY * distant * self._reach if distant > error else 0.0
        return cap, [bound], CapTail(excess, near, signs, seen, is_far=distant > max(error, close))

    def tally(
        self,
        units: Mapping[int, int],
        negative: Mapping[int, Fraction] | None,
        found: int,
        cap: int,
    ) -> list[Fraction]:
        """Each unit has a weight of 1 in all: in one of four bands under the cap, or over it.

        The third band starts an octave under the level that was `found`, and is split by sign.
        """
        ends = cap - NEAR, found - LEVELS_IN_OCTAVE, _halfway(found, cap), cap
        bands = [Fraction(0)] * (len(ends) + 1)
        for level, count in units.items():
            bands[bisect_left(ends, level)] += count
        under, second, first, upper, _ = bands
        signed = [first]
        if negative is not None:
            part = Fraction(sum(n for level, n in negative.items() if ends[1] < level <= ends[2]))
            signed = [first - part, part]
        return [under, second, *signed, upper, *self._over(units, cap)]

    def _searched(
        self, units: Mapping[int, int], noise: float, top: int | None = None
    ) -> tuple[int, int]:
        """The level at which the search stops, and the cap."""
        levels = self.levels
        over = sum(count for level, count in units.items() if level > levels[0])
        counts = accumulate((-units.get(level, 0) for level in levels[1:]), initial=over)
        found = levels[self._search.first(list(counts), noise)]
        # A search cannot see as few units as it would be best to cut, so the cap is set higher.
        unseen = max(self._search.least_threshold / noise, 1)
        headroom = min(round(LEVELS_IN_OCTAVE * math.log2(unseen) / _TAIL_INDEX), LEVELS_IN_OCTAVE)
        # A tail that the plan bounds is shorter.
        top = top if top is not None and found <= top else levels[-1]
        return found, found + min(headroom, (top - found) // 2)

    def _over(self, units: Mapping[int, int], cap: int) -> tuple[Fraction, Fraction]:
        """A unit that is over the cap splits its weight by how far it is."""
        close = distant = Fraction(0)
        for level, count in units.items():
            if level > cap:
                part = Fraction(min((norm_at(level - cap) - 1) / self._reach, 1))
                close, distant = close + count * (1 - part), distant + count * part
        return close, distant

    def _bound(
        self,
        cap: int,
        kept: Sequence[float],
        close: Sequence[float],
        distant: float,
        label: str,
        norm: Norm,
    ) -> ChosenBound:
        error, most = self._tally.error(), self._reach * norm_at(cap)
        cut = sum(close) + distant
        is_within = is_mostly_within(sum(kept), cut, self._tally, len(kept))
        # With so little noise that no unit can be over the cap, even an empty total is right.
        is_uncut = abs(cut) + 3 * error < 1
        return ChosenBound(
            statistic=label,
            kind=f"L{norm} cap",
            high=norm_at(cap),
            cut=max(round(cut), 0),
            cut_error=math.ceil(error * math.sqrt(len(close) + 1)),
            excess=max(distant, 0) * most,
            excess_error=error * most,
            reliable=cap == self.levels[-1] or is_within or is_uncut,
        )


def _halfway(found: int, cap: int) -> int:
    return (found + cap + 1) // 2


def is_mostly_within(within: float, outside: float, noise: RealNoise, terms: int = 1) -> bool:
    """A search with too few units stops at once, and leaves none within its bound.

    `within` is a sum of this many noisy terms, which is nearer to normal than one is.
    """
    return within > max(outside, noise.error(1e-2), 2.8 * noise.deviation * math.sqrt(terms))


def count_levels(rows: Statistic, cells: float, norm: Norm) -> range:
    """From one row, up to the most that the stated bounds allow."""
    most = min(rows.max_rows * cells ** (1 / norm), MOST_ROWS**2)
    return range(level_of(most) + 1)


def levels_of(statistic: Capped, groups: int = UNBOUNDED) -> range:
    """The caps that may be chosen. They follow from the plan alone, and any number of `groups`."""
    statistic = replace(statistic, most_groups=min(statistic.most_groups, max(groups, 1)))
    if statistic.sums and statistic.clip:
        one_row = level_of(statistic.largest)
        rows = count_levels(statistic, statistic.cells, statistic.norm)
        return range(one_row - 24 * LEVELS_IN_OCTAVE, one_row + rows.stop)
    if statistic.sums:
        return _SUM_LEVELS
    if not statistic.bins:
        return count_levels(statistic, statistic.cells, statistic.norm)
    levels = count_levels(statistic, replace(statistic, bins=None).cells, statistic.norm)
    return levels[-1:] if statistic.is_bounded else levels
