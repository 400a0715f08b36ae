"""Local randomizers of one number from -1 to 1, with finitely many outputs and exact coins."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Self

import numpy as np

from leakbound._noise.real import uniforms
from leakbound._noise.uniform import Integers, integers_below
from leakbound._numerics.rounding import Floats
from leakbound.release._local.protocol import OUTCOMES, coins

_STEPS = 2**20
_WIDTHS = sorted({round(2 ** (eighth / 8)) for eighth in range(8 * 20 + 1)})


def honest_outcomes(odds: Fraction, share: Fraction) -> int:
    """How often a report may come from the input's own `share` of the outputs, and not from all.

    With that probability p, an output there is 1 + p / ((1 - p) share) times as likely as
    it can otherwise be, and this is at most the odds.
    """
    lean = (odds - 1) * share
    return math.floor(OUTCOMES * lean / (1 + lean))


@dataclass(frozen=True)
class Window:
    """The input goes to a place from 0 to `steps`, and favours the `width` cells from there on.

    One step and one cell are the mechanism of Duchi, Jordan and Wainwright. Many are the piecewise
    mechanism of Wang et al., on a grid.
    """

    steps: int
    width: int
    honest: int

    @classmethod
    def of(cls, odds: Fraction, steps: int, width: int) -> Self:
        return cls(steps, width, honest_outcomes(odds, Fraction(width, steps + width)))

    @property
    def cells(self) -> int:
        return self.steps + self.width

    def randomize(self, inputs: Floats) -> Floats:
        # Every place is covered by the guarantee, so this rounding need not be exact.
        spots = np.floor((inputs + 1) / 2 * self.steps + uniforms(len(inputs)))
        places, size = spots.clip(0, self.steps).astype(np.int64), len(inputs)
        own = places + integers_below(self.width, size)
        return self.value(np.where(coins(self.honest, size), own, integers_below(self.cells, size)))

    def value(self, cells: Integers) -> Floats:
        """The unbiased estimate from each cell."""
        return (2.0 * cells - (self.cells - 1)) / (self.steps * self.honest / OUTCOMES)

    @property
    def reach(self) -> float:
        return float(self.value(np.array(self.cells - 1)))

    def second_moment(self, square: float) -> float:
        """Of a report, given that of its place on the scale of -1 to 1."""
        own, stray = self.honest / OUTCOMES, (OUTCOMES - self.honest) / OUTCOMES
        spread = own * (self.width**2 - 1) + stray * (self.cells**2 - 1)
        return (own * square + spread / (3 * self.steps**2)) / own**2


@dataclass(frozen=True)
class Hybrid:
    """The piecewise mechanism so many `outcomes` of the time, and otherwise that with two outputs.

    The first is best near 0 and the second near the ends.
    """

    piecewise: Window
    binary: Window
    outcomes: int

    @classmethod
    def of(cls, odds: Fraction) -> Self:
        """With the least worst-case variance. Each mix tried has the same at every input."""
        binary = Window.of(odds, 1, 1)
        windows = [Window.of(odds, _STEPS, width) for width in _WIDTHS]
        mixes = [cls(window, binary, window.honest) for window in windows if window.honest]
        return min([cls(binary, binary, 0), *mixes], key=lambda mix: mix.variance(0))

    def randomize(self, inputs: Floats) -> Floats:
        is_piecewise, reports = coins(self.outcomes, len(inputs)), np.empty(len(inputs))
        for window, own in ((self.piecewise, is_piecewise), (self.binary, ~is_piecewise)):
            reports[own] = window.randomize(inputs[own])
        return reports

    @property
    def reach(self) -> float:
        return max(self.piecewise.reach, self.binary.reach)

    def variance(self, square: float) -> float:
        """At an input with this square. It is too high by at most 2^-40, for the rounding."""
        share = self.outcomes / OUTCOMES
        piecewise = self.piecewise.second_moment(square + _STEPS**-2)
        return share * piecewise + (1 - share) * self.binary.second_moment(1) - square
