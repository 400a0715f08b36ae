"""The stretches of the line on which the loss of two densities is monotone, or constant."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import pairwise

import numpy as np
from flint import arb
from numpy.typing import NDArray

from leakbound._numerics.bounds import Bounds, enclose
from leakbound._numerics.rounding import SLACK, Floats
from leakbound._privacy_loss.pairs.densities.laws import Density, Formula, Place, Terms, ball

_SHAPES: list[Callable[[Floats], Floats]] = [np.positive, np.square, np.log, lambda x: np.log1p(-x)]
"""The functions that `Terms` are the coefficients of."""
_FURTHEST = 1e150
_UNDERFLOW = 1e-170
"""What a subnormal coefficient can lose at the furthest place."""


def shared_formulas(
    p: Density, q: Density
) -> Iterator[tuple[Place, Place, Formula | None, Formula | None]]:
    """The intervals on which each density has one formula, or is 0."""
    formulas = p.formulas(), q.formulas()
    ends = {end for own in formulas for formula in own for end in (formula.start, formula.end)}
    for start, end in pairwise(sorted(ends)):
        first, second = (
            next((one for one in own if one.start <= start and end <= one.end), None)
            for own in formulas
        )
        if first or second:
            yield start, end, first, second


def floats_around(value: arb) -> Bounds:
    """Each conversion is within one step of the end that it stands for."""
    low, high = float(value.lower()), float(value.upper())
    return Bounds(math.nextafter(low, -math.inf), math.nextafter(high, math.inf))


def _enclosed(place: Place) -> Bounds:
    return Bounds(place, place) if isinstance(place, float) else enclose(place)


@dataclass(frozen=True)
class Stretch:
    start: Place
    end: Place
    least: Bounds
    """The infimum of the loss, which is infinite where only one distribution has mass."""
    greatest: Bounds
    rises: bool = True
    constant: float = 0.0
    terms: Terms = Terms()  # noqa: RUF009

    @property
    def is_atom(self) -> bool:
        return not any(self.terms)

    @cached_property
    def outer(self) -> Floats:
        """A row for the start and one for the end, with the floats on either side."""
        ends = map(_enclosed, (self.start, self.end))
        return np.array([[end.lower, end.upper] for end in ends])

    @cached_property
    def inside(self) -> tuple[float, float]:
        """The first and the last float in it, short of any whose square would overflow."""
        (_, start), (end, _) = self.outer.tolist()
        return max(start, -_FURTHEST), min(end, _FURTHEST)

    @cached_property
    def _coefficients(self) -> list[tuple[float, Callable[[Floats], Floats]]]:
        return [(float(one), shape) for one, shape in zip(self.terms, _SHAPES, strict=True) if one]

    def loss(self, x: Floats) -> tuple[Floats, Floats]:
        """The loss at each place, and its error."""
        loss, size = np.full(x.shape, self.constant), np.full(x.shape, abs(self.constant))
        for coefficient, shape in self._coefficients:
            term = coefficient * shape(x)
            loss, size = loss + term, size + np.abs(term)
        return loss, SLACK * size + _UNDERFLOW

    def places(self, losses: Floats) -> tuple[Floats, Floats]:
        """Enclose the place that parts the outcomes with at most each loss from the others."""
        start, end = (Bounds(*row) for row in self.outer.tolist())
        left, right = np.full(len(losses), start.lower), np.full(len(losses), end.upper)
        is_all, is_none = losses >= self.greatest.upper, losses < self.least.lower
        within = ~(is_all | is_none)
        if within.any() and not self.is_atom:
            sign, wanted = (1 if self.rises else -1), losses[within]
            sides = np.array([[1.0], [-1.0]])

            def is_certain(x: Floats) -> NDArray[np.bool_]:
                loss, error = self.loss(x)
                certain: NDArray[np.bool_] = sides * sign * (wanted - loss) > error
                return certain

            ends = np.repeat(np.array(self.inside)[:, None], len(wanted), axis=1)
            found = furthest_where(is_certain, ends, ends[::-1])
            is_found = is_certain(found) & (ends[0] <= ends[1])
            left[within], right[within] = np.where(is_found, found, [[start.lower], [end.upper]])
        at_end, at_start = (is_all, is_none) if self.rises else (is_none, is_all)
        left[at_end], right[at_start] = end.lower, start.upper
        return left, right


def furthest_where(
    holds: Callable[[Floats], NDArray[np.bool_]], near: Floats, far: Floats
) -> Floats:
    """By bisection of the floats, a place towards `far` at which it holds, or else `near`."""

    def flipped(bits: NDArray[np.int64]) -> NDArray[np.int64]:
        # This turns a float's bits into its rank among the floats, and back.
        return bits ^ ((bits >> 63) & np.int64(2**63 - 1))

    good, bad = (flipped(np.array(one, dtype=np.float64).view(np.int64)) for one in (near, far))
    for _ in range(64):
        middle = (good >> 1) + (bad >> 1) + (good & bad & 1)
        passes = holds(flipped(middle).view(np.float64))
        good, bad = np.where(passes, middle, good), np.where(passes, bad, middle)
    return flipped(good).view(np.float64)


def stretches_of(p: Density, q: Density) -> list[Stretch]:
    found = []
    for start, end, first, second in shared_formulas(p, q):
        if not (first and second):
            loss = math.inf if first else -math.inf
            found.append(Stretch(start, end, Bounds(loss, loss), Bounds(loss, loss)))
            continue
        terms = first.terms.plus(-1, second.terms)
        turn = _turning_point(terms)
        ends = [start, turn, end] if turn is not None and start < turn < end else [start, end]
        constant = first.constant - second.constant
        found += [_monotone(*both, constant, terms) for both in pairwise(ends)]
    return found


def _turning_point(terms: Terms) -> Fraction | None:
    """No two laws that may be paired have other terms together, so there is one at most."""
    if terms.square:
        return -terms.linear / (2 * terms.square)
    if terms.linear:
        return -terms.log / terms.linear if terms.log else None
    both = terms.log + terms.log_rest
    return terms.log / both if both else None


def _monotone(start: Place, end: Place, constant: arb, terms: Terms) -> Stretch:
    finite = [place for place in (start, end) if isinstance(place, Fraction)] or [Fraction(0)]
    x = (finite[0] + finite[-1]) / 2 + (end == math.inf) - (start == -math.inf)
    slope = terms.linear + 2 * terms.square * x
    slope += (terms.log and terms.log / x) - (terms.log_rest and terms.log_rest / (1 - x))

    def limit(place: Place, unbounded: float) -> Bounds:
        if not any(terms):
            return floats_around(constant)
        if (
            isinstance(place, float)
            or (terms.log and place == 0)
            or (terms.log_rest and place == 1)
        ):
            return Bounds(unbounded, unbounded)
        value = constant + ball(terms.linear * place + terms.square * place**2)
        for coefficient, argument in ((terms.log, place), (terms.log_rest, 1 - place)):
            value += ball(coefficient) * ball(argument).log() if coefficient else 0
        return floats_around(value)

    low, high = (start, end) if slope >= 0 else (end, start)
    least, greatest = limit(low, -math.inf), limit(high, math.inf)
    return Stretch(start, end, least, greatest, slope >= 0, float(constant), terms)
