"""Exact Cauchy noise, for a scale that is known only by ever closer bounds."""

import math
from collections.abc import Callable
from fractions import Fraction
from itertools import count, product

from leakbound._noise.uniform import LazyUniform


def rounded_cauchy(scale: Callable[[int], tuple[Fraction, Fraction]]) -> int:
    """The nearest integer to scale times a Cauchy draw. `scale(digits)` encloses the scale.

    The draw is the slope of a uniform point in a half disc.
    """
    across, along = _point_in_quarter_disc()
    for digits in count(30, 20):
        runs, rises, scales = across.refined(), along.refined(), scale(digits)
        if runs[0] > 0:
            cells = {
                math.floor(size * rise / run + Fraction(1, 2))
                for size, rise, run in product(scales, rises, runs)
            }
            if len(cells) == 1:
                break
    return cells.pop() * (1 if LazyUniform().refined()[0] < Fraction(1, 2) else -1)


def _point_in_quarter_disc() -> tuple[LazyUniform, LazyUniform]:
    across, along = LazyUniform(), LazyUniform()
    while True:
        nearest, furthest = (
            x * x + y * y for x, y in zip(across.refined(), along.refined(), strict=True)
        )
        if furthest <= 1:
            return across, along
        if nearest >= 1:
            across, along = LazyUniform(), LazyUniform()
