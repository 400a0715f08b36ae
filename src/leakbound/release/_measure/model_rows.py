"""Choose how many rows each privacy unit gives a model, and tally what that drops."""

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction

from leakbound._mechanisms.composition import compose
from leakbound.release._measure.measurements import BudgetShare
from leakbound.release._measure.private_bounds.caps import Search
from leakbound.release._measure.private_bounds.noise import RealNoise, part_of
from leakbound.release._statistics.chosen import ChosenBound

_SEARCH, _TALLY = Fraction(8, 100), Fraction(3, 100)


class RowChoice:
    """The sparse vector technique up the choices, and a noisy tally of the units over the result.

    Whichever way a unit is added, removed or replaced, the numbers of units over each choice all
    move one way, by at most 1.
    """

    def __init__(
        self, choices: Sequence[int], share: BudgetShare, reach: int, tallied: Fraction
    ) -> None:
        """`tallied` is a further part of the share for the tally. The model gets the `rest`."""
        self.choices, self._reach = choices, reach
        searching = (1 - tallied) * _SEARCH if len(choices) > 1 else Fraction(0)
        tallying = tallied + (1 - tallied) * _TALLY
        self._search = Search(part_of(share, searching)) if searching else None
        self.tally = RealNoise.on_vectors(part_of(share, tallying), signed=False, cells=2)
        self.rest = part_of(share, 1 - searching - tallying)
        self.mechanism = compose(*(one.mechanism for one in (self._search, self.tally) if one))

    def choose(self, units: Mapping[int, int], negligible: float) -> ChosenBound:
        """About the least choice that leaves no more than `negligible` units over it."""
        most = self.choices[0]
        if self._search:
            over = [sum(n for rows, n in units.items() if rows > one) for one in self.choices]
            # At twice the least threshold, one search in 10,000 runs past the heaviest unit.
            threshold = max(negligible, 2 * self._search.least_threshold)
            most = self.choices[self._search.first(over, threshold)]
        # Each unit that is over has a weight of 1, which it splits by how far over it is.
        furthest, cut = self._reach * most, {rows: n for rows, n in units.items() if rows > most}
        far = Fraction(sum(n * min(rows - most, furthest) for rows, n in cut.items()), furthest)
        close, distant = self.tally.draw([sum(cut.values()) - far, far])
        return ChosenBound(
            statistic="rows",
            kind="max_rows",
            high=most,
            cut=max(round(close + distant), 0),
            cut_error=math.ceil(self.tally.error() * math.sqrt(2)),
            excess=max(distant, 0) * furthest,
            excess_error=self.tally.error() * furthest,
            reliable=True,
        )
