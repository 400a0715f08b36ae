"""Where each stage's prior is centred, and when the burn-in ends. All of it is post-processing.

A stage's move away from its centre is a noisy gradient of the mean loss. It must be short for the
draw to be quick whatever the records are, but the next centre may lie any way beyond it. So the
centres follow accelerated gradient descent, at a stride that suits the curvature really met.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from leakbound._numerics.rounding import Floats
from leakbound.posterior._chain.schedule import Schedule, Stage
from leakbound.posterior._chain.survey import Budget

_MOST_LEGS = 12
_BURN_IN, _LAST = (12, 200, 8), (24, 400, 16)
"""A leg's fewest and most stages, and how many times as long as its momentum lasts it must be."""
LONGEST_LEG = _LAST[1]
MOST_STAGES = 1 + _MOST_LEGS * _BURN_IN[1] + LONGEST_LEG
"""Of the probe and all legs together. Most chains take under a seventh of them."""
_FIRST_LEG, _LATER_LEG, _PROBE = Fraction(1, 5), Fraction(1, 10), Fraction(1, 30)
"""The shares of what is left."""
_FIRST_STRIDE = 0.25
"""In relaxation times."""
_PLAUSIBLE, _FURTHEST = 5, 1000
"""Distances from the best constant fit, in the problem's units. Round-off grows with them."""
_FEW = 8
"""Records that are fewer than this many times a probe's noise cannot judge a guess."""

Draw = Callable[[Floats], Floats]
"""One stage, from its prior's centre."""


class _Leg(NamedTuple):
    states: Floats
    gradients: Floats
    noise: float
    """About the deviation of each entry of those."""
    end: Floats


@dataclass
class Descent:
    schedule: Schedule
    budget: Budget
    sampler: Callable[[Stage], Draw]
    null: Floats
    """The best constant fit."""
    stride: float = math.inf

    def start(self, guess: Floats) -> Floats:
        """The guess, unless the loss already rises half way to it from the best constant fit.

        A far guess needs the records' support instead, unless they are too few to give any, and
        even then is only headed for.
        """
        null, unit = self.null, self.schedule.problem.unit
        if not (distance := float(np.linalg.norm(guess - null))):
            return null
        way, far = (guess - null) / distance, _PLAUSIBLE * unit
        probe, spent = null + way * min(distance / 2, far), self.budget.take(_PROBE)
        stage = self.schedule.stage(spent, math.inf)
        # In deviations of its noise.
        rise = (probe - self.sampler(stage)(probe)) @ way / stage.scale
        if distance < far or self.schedule.rows * math.sqrt(spent) < _FEW:
            return null if rise > 2 else self._near(guess)
        return null if rise > -3 else null + way * min(distance, 2 * far)

    def fit(self, start: Floats) -> Floats:
        """Burn in, by ever longer legs for as long as the chain drifts, and average a last one."""
        point, time = start, self.schedule.time(self.budget.left)
        self.stride = min(_FIRST_STRIDE / self.schedule.curvature, time / _LAST[0] / 2)
        length = time / self.stride / 4
        last = 3 * length
        for number in range(_MOST_LEGS):
            stride = self.stride
            leg = self._leg(point, length, _LATER_LEG if number else _FIRST_LEG, _BURN_IN)
            point, travelled = leg.end, float(np.linalg.norm(leg.end - start))
            if not _drifts(leg, start):
                break
            growth = 2 if self.stride == stride else 1
            self.stride, length = self.stride * growth, length * 4 / growth
            for_leg, for_last = (
                self.schedule.longest(self.budget.left * share, travelled) / self.stride
                for share in (_LATER_LEG, Fraction(1))
            )
            last = max(last / growth, min(4 * length, for_last))
            if length > for_leg:
                break
        mean: Floats = self._leg(point, last, Fraction(1), _LAST).states.mean(axis=0)
        return mean

    def _leg(self, point: Floats, length: float, share: Fraction, shape: tuple[int, ...]) -> _Leg:
        """Stages that take this share between them, and go about `length` strides."""
        fewest, most, memories = shape
        stages = math.ceil(min(max(math.sqrt(memories * length), fewest), most))
        spent = self.budget.take(share)
        if share == 1 and self.schedule.is_blurred(spent, stages, self.stride):
            stages = most
            self.stride *= min(length / stages, 1)
        momentum = 1 - 1 / max(min(length / stages, stages / memories), 1)
        stage = self.schedule.stage(spent / stages, self.stride)
        draw, noise = self.sampler(stage), stage.scale / stage.step
        states, gradients = np.zeros((2, stages, len(point)))
        move: Floats = np.zeros(len(point))
        for at in range(stages):
            centre = point + momentum * move
            states[at] = draw(centre)
            gradients[at] = gradient = (centre - states[at]) / stage.step
            if at:
                # The secant's curvature, less what noise can add (Malitsky and Mishchenko, 2020).
                change = _beyond_noise(gradient - gradients[at - 1], noise * math.sqrt(2))
                apart = float(np.linalg.norm(states[at] - states[at - 1]))
                if self.stride * change > apart > 0:
                    self.stride = max(apart / change, self.stride / 8) / 2
                    centre = point
            if share < 1 and gradient @ move > 4 * noise * np.linalg.norm(move):
                # Momentum is carrying it uphill (O'Donoghue and Candes, 2015).
                point = centre
            moved = self._near(centre - self.stride * gradient)
            point, move = moved, moved - point
        return _Leg(states, gradients, noise, point)

    def _near(self, point: Floats) -> Floats:
        """Noise could carry the chain over a flat loss, to where round-off rejects every trial."""
        away, most = point - self.null, _FURTHEST * self.schedule.problem.unit
        length = float(np.linalg.norm(away))
        return point if length <= most else self.null + away * (most / length)


def _beyond_noise(vector: Floats, noise: float) -> float:
    """About a lower bound on its norm before normal noise was added to each entry."""
    size = len(vector)
    added = noise**2 * (size + 4 * math.sqrt(2 * size) + 8)
    return math.sqrt(max(float(vector @ vector) - added, 0))


def _drifts(leg: _Leg, start: Floats) -> bool:
    """Whether its second half had a mean gradient, onward from the start or in any direction."""
    half = len(leg.states) // 2
    mean, way = leg.gradients[half:].mean(axis=0), leg.states[half - 1] - start
    noise = leg.noise / math.sqrt(len(leg.states) - half)
    return bool(-mean @ way > 2 * noise * np.linalg.norm(way)) or _beyond_noise(mean, noise) > 0
