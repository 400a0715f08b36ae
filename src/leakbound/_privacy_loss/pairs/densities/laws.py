"""Families of distributions: their log densities, with exact coefficients, and their tails."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from flint import arb, fmpq
from scipy.special import betainc, betaincc, gammainc, gammaincc, log_ndtr

from leakbound._numerics.rounding import INCOMPLETE, SLACK, SPECIAL, Floats, nudged

Place = Fraction | float
"""Exact, or infinite."""

_UNDERFLOW = 1e-280
_LEAST_ARGUMENT = 1e-300


def ball(value: Fraction) -> arb:
    return arb(fmpq(value.numerator, value.denominator))


class Terms(NamedTuple):
    """The coefficients of x, x^2, log(x) and log(1 - x)."""

    linear: Fraction = Fraction(0)
    square: Fraction = Fraction(0)
    log: Fraction = Fraction(0)
    log_rest: Fraction = Fraction(0)

    def plus(self, times: Fraction | int, other: "Terms") -> "Terms":
        return Terms(*(own + times * its for own, its in zip(self, other, strict=True)))


class Formula(NamedTuple):
    """From `start` to `end`, the log of a density is the constant plus the terms."""

    start: Place
    end: Place
    constant: arb
    terms: Terms


@dataclass(frozen=True)
class Density(ABC):
    """A standard distribution, stretched by `scale` and moved to `loc`."""

    loc: Fraction
    scale: Fraction

    @abstractmethod
    def formulas(self) -> list[Formula]:
        """They cover its support. The constants have the precision that is in force."""

    @abstractmethod
    def _tails(self, z: Floats) -> tuple[Floats, Floats]:
        """The standard distribution's probabilities below and above each place."""

    def norms(self) -> Floats:
        """At least the sixth-moment norm of each of the `Terms` that its pairs can have.

        No standard form without a shape has a twelfth moment above 12!, which is under 6^12. An
        exponential or a uniform one also meets logarithms, as a gamma or a beta of shape 1.
        """
        size, log = abs(float(self.loc)) + 6 * float(self.scale), self._log_norm(1)
        return np.array([size, size**2, log, log])

    def _log_norm(self, shape: Fraction | int) -> float:
        """Of log(scale G), for G a standard gamma, which is below e^-x at most 1.2 e^(-shape x) of
        the time."""
        return abs(math.log(self.scale)) + float(shape + 6 + 4 / shape)

    def _error(self, tail: Floats) -> Floats | float:
        """Relative, for the exponential of a logarithm that has a relative error of its own."""
        error: Floats = SPECIAL * (2 - np.log(np.maximum(tail, _UNDERFLOW)))
        return error

    def tails(self, places: Floats, side: int) -> tuple[Floats, Floats]:
        """At least the probability below each place and at most that above, or for side -1 the
        reverse."""
        loc = float(self.loc)
        error = SLACK * abs(loc) + _LEAST_ARGUMENT
        z = nudged((places - loc + side * error) / float(self.scale), side)
        # SciPy is not trusted with subnormal arguments.
        below, above = self._tails(z + side * _LEAST_ARGUMENT)
        return (
            (below + side * (self._error(below) * below + _UNDERFLOW)).clip(0, 1),
            (above - side * (self._error(above) * above + _UNDERFLOW)).clip(0, 1),
        )


class NormalDensity(Density):
    def formulas(self) -> list[Formula]:
        variance = self.scale**2
        constant = -ball(self.loc**2 / variance) / 2 - (2 * arb.pi() * ball(variance)).log() / 2
        terms = Terms(linear=self.loc / variance, square=-1 / (2 * variance))
        return [Formula(-np.inf, np.inf, constant, terms)]

    def _tails(self, z: Floats) -> tuple[Floats, Floats]:
        return np.exp(log_ndtr(z)), np.exp(log_ndtr(-z))


class LaplaceDensity(Density):
    def formulas(self) -> list[Formula]:
        height, centre = -ball(2 * self.scale).log(), ball(self.loc / self.scale)
        return [
            Formula(-np.inf, self.loc, height - centre, Terms(linear=1 / self.scale)),
            Formula(self.loc, np.inf, height + centre, Terms(linear=-1 / self.scale)),
        ]

    def _tails(self, z: Floats) -> tuple[Floats, Floats]:
        far = np.exp(-np.abs(z)) / 2
        return np.where(z < 0, far, 1 - far), np.where(z < 0, 1 - far, far)


class ExponentialDensity(Density):
    def formulas(self) -> list[Formula]:
        constant = ball(self.loc / self.scale) - ball(self.scale).log()
        return [Formula(self.loc, np.inf, constant, Terms(linear=-1 / self.scale))]

    def _tails(self, z: Floats) -> tuple[Floats, Floats]:
        return -np.expm1(-z.clip(0)), np.exp(-z.clip(0))


class UniformDensity(Density):
    def formulas(self) -> list[Formula]:
        return [Formula(self.loc, self.loc + self.scale, -ball(self.scale).log(), Terms())]

    def _tails(self, z: Floats) -> tuple[Floats, Floats]:
        return z.clip(0, 1), 1 - z.clip(0, 1)


@dataclass(frozen=True)
class GammaDensity(Density):
    """Its `loc` must be 0 before it is asked for its formulas."""

    shape: Fraction

    def formulas(self) -> list[Formula]:
        shape = ball(self.shape)
        constant = -shape.lgamma() - shape * ball(self.scale).log()
        terms = Terms(linear=-1 / self.scale, log=self.shape - 1)
        return [Formula(Fraction(0), np.inf, constant, terms)]

    def norms(self) -> Floats:
        return np.array([float(self.scale * (self.shape + 6)), 0, self._log_norm(self.shape), 0])

    def _tails(self, z: Floats) -> tuple[Floats, Floats]:
        return gammainc(float(self.shape), z.clip(0)), gammaincc(float(self.shape), z.clip(0))

    def _error(self, tail: Floats) -> float:
        return INCOMPLETE


@dataclass(frozen=True)
class BetaDensity(Density):
    """It must lie on [0, 1] before it is asked for its formulas."""

    a: Fraction
    b: Fraction

    def formulas(self) -> list[Formula]:
        constant = ball(self.a + self.b).lgamma() - ball(self.a).lgamma() - ball(self.b).lgamma()
        terms = Terms(log=self.a - 1, log_rest=self.b - 1)
        return [Formula(Fraction(0), Fraction(1), constant, terms)]

    def norms(self) -> Floats:
        """It and its rest are each a ratio of two gammas."""
        both = self._log_norm(self.a + self.b)
        return np.array([0, 0, self._log_norm(self.a) + both, self._log_norm(self.b) + both])

    def _tails(self, z: Floats) -> tuple[Floats, Floats]:
        arguments = float(self.a), float(self.b), z.clip(0, 1)
        return betainc(*arguments), betaincc(*arguments)

    def _error(self, tail: Floats) -> float:
        return INCOMPLETE
