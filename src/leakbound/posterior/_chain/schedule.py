"""A stage's tempering and prior, and how long the chain runs, from public and noisy values alone.

A stage is an implicit gradient step with noise, so the chain follows the gradient flow of the mean
loss for some time. Too short a time underfits, and too long a one fits the noise.
"""

import math
from dataclasses import dataclass
from fractions import Fraction

from leakbound._numerics.bounds import enclose_root
from leakbound.posterior._chain.problem import Problem

_SIGNAL = 0.7
"""The variance that the predictions are taken to have, in the problem's units."""
_LONG, _LONGEST = 75, 500
"""The time in relaxation times of a whitened coefficient: as a rule, and with next to no noise."""
_LOG_TRIALS = 1.0
"""A stage takes about exp of this many trials if every loss has its largest curvature."""
_MOST_WEIGHT = 1e8
"""Of all records together. Noise is negligible by then, and floats still decide the trials."""


@dataclass(frozen=True)
class Stage:
    tempering: float
    scale: float
    """The standard deviation of its prior."""
    step: float
    """It moves from the prior's centre by this times the mean loss's gradient, and by noise."""


@dataclass(frozen=True, kw_only=True)
class Schedule:
    problem: Problem
    rows: float
    radius: float
    """At least each record's weight times its norm."""
    trace: float
    """A bound on the records' weighted sum of squared norms."""
    curvature: float
    """A typical one."""

    def time(self, mu_squared: Fraction) -> float:
        """For which to follow the flow at this cost, unless it is seen to need longer."""
        signal = _SIGNAL * self.problem.unit**2
        # Of signal to noise in a whitened coefficient. Stopping then acts as the best ridge.
        ratio = signal * (self.curvature / self._noise(mu_squared)) ** 2
        return min(ratio, max(math.sqrt(ratio), _LONG), _LONGEST) / self.curvature

    def longest(self, mu_squared: Fraction, travelled: float) -> float:
        """Beyond this time, noise would carry the chain further than the records have.

        That is so where the loss is flat, or else where it has its typical curvature.
        """
        noise = self._noise(mu_squared)
        return min(travelled / noise, self.curvature * (travelled / 2 / noise) ** 2)

    def is_blurred(self, mu_squared: Fraction, stages: int, stride: float) -> bool:
        """Whether the limit on the weights, and not the cost, leaves noise that would show in the
        fit. More stages then mean less of it."""
        stage = self.stage(mu_squared / stages, stride)
        noise = stage.scale / stage.step * math.sqrt(self.problem.basis.shape[1] / stages)
        return noise > max(1.5 * self._noise(mu_squared), self.curvature * self.problem.unit / 500)

    def _noise(self, mu_squared: Fraction) -> float:
        """The norm of the noise on the mean gradient, over stages that cost this much together."""
        each = float(self.problem.slope) * self.radius / self.rows
        return each * math.sqrt(self.problem.basis.shape[1] / mu_squared)

    def stage(self, mu_squared: Fraction, stride: float) -> Stage:
        """One that is mu-GDP, with a step of at most `stride`."""
        problem, rows, unit = self.problem, self.rows, self.problem.unit
        # A step is the prior's variance times the tempering times the rows.
        step = min(2 * _LOG_TRIALS / (problem.curvature * (self.trace / rows + 4)), stride)
        allowed = mu_squared / (problem.slope * Fraction(self.radius)) ** 2
        steepest = max(float(problem.slope), problem.curvature * unit / 1e4)
        heaviest = _MOST_WEIGHT / (rows * unit * steepest)
        tempering = min(max(min(float(allowed) * rows / step, heaviest), 1e-90), 1e90)
        # This line alone gives the guarantee: a stage's mu is tempering * slope * radius * scale.
        widest = enclose_root(allowed / Fraction(tempering) ** 2).lower
        scale = min(widest, math.sqrt(step / rows / tempering))
        return Stage(tempering, scale, scale**2 * tempering * rows)
