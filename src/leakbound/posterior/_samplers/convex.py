"""Draw from exp(-U), where U is a weighted sum of convex losses plus a normal prior's energy.

Rejection is exact, but its cost grows exponentially with the dimension. The proximal chain of
Chen, Chewi, Salim and Wibisono comes within any total variation in a number of steps known
beforehand. Nothing about which was used, or for how long, is returned.
"""

import math
from collections.abc import Iterator
from fractions import Fraction

import numpy as np
from flint import arb

from leakbound._core.progress import progress
from leakbound._noise.lazy import (
    Balls,
    Precision,
    Vector,
    ball,
    nearest_floats,
    norm_above,
    remembered,
    settle,
)
from leakbound._noise.variates import first_accepted, normals
from leakbound._numerics.rounding import Floats
from leakbound.posterior._samplers.effort import may_refuse, most_trials, require_finishing
from leakbound.posterior._samplers.envelope import ConeEnvelope, tightest_envelope
from leakbound.posterior._samplers.objective import Objective, Site, sum_error
from leakbound.posterior._samplers.proximal import proximal_draw

_TRIALS_IN_A_STEP = 4
"""About what a step of the chain costs."""


def draws_from(objective: Objective, draws: int, distance: float) -> Iterator[Floats]:
    """Each within this total variation. The call refuses a posterior that is out of reach."""
    with progress("Preparing the posterior"):
        mode = Site.at(objective, near_mode(objective))
        envelope, log_trials = tightest_envelope(objective, mode)
        chain = Chain(objective, mode, distance) if distance else None
    if chain and (_TRIALS_IN_A_STEP * chain.steps <= most_trials(draws) or not may_refuse()):
        return _drawn(envelope, log_trials, chain, draws)
    way_out = (
        "use fewer features, a smaller prior_scale or tempering, or a lower cost; or leave out "
        "both prior_scale and tempering, for chained draws"
    )
    if not distance:
        way_out = f"give a cost with a delta, which allows a quicker sampler, or {way_out}"
    require_finishing(
        envelope.trial, size=len(mode.floats), draws=draws, log_trials=log_trials, way_out=way_out
    )
    return _drawn(envelope, log_trials, None, draws)


def _drawn(
    envelope: ConeEnvelope, log_trials: float, chain: "Chain | None", draws: int
) -> Iterator[Floats]:
    """With no chain, rejection goes on for as long as it takes."""
    done = 0.0
    with progress("Drawing from the posterior", lambda: done / draws):
        drawn: list[Floats] = []
        for done in range(draws):
            # A few trials nearly always do, and cost less than the chain.
            point = _within(envelope, 50) if chain else first_accepted(envelope.trial)
            if chain and point is None:
                trials = _TRIALS_IN_A_STEP * chain.steps
                point = _within(envelope, trials) if log_trials < math.log(trials + 1) else None
            if chain and point is None:
                for share, point in chain.states():  # noqa: B007
                    done = len(drawn) + share
            assert point is not None
            drawn.append(nearest_floats(point))
    yield from drawn


def _within(envelope: ConeEnvelope, trials: int) -> Vector | None:
    return next(filter(None, (envelope.trial() for _ in range(trials))), None)


def near_mode(objective: Objective) -> Floats:
    """By Newton's method. The samplers allow for whatever gradient is left."""
    point = objective.centre
    energy = objective.energy(point)
    for _ in range(200):
        gradient = objective.gradient(point)
        _, root = objective.spectrum(
            objective.loss.curvature(objective.predict(point), objective.y)
        )
        step = root @ (gradient @ root)
        if (gain := step @ gradient) < 1e-4:
            return point - step if objective.energy(point - step) <= energy else point
        for size in 0.5 ** np.arange(100):
            if (lower := objective.energy(point - size * step)) <= energy - size * gain / 10:
                point, energy = point - size * step, lower
                break
        else:
            break
    return point


def proximal_steps(
    divergence: arb | float, distance: arb | float, stride: float, scale: float
) -> int:
    """Each step divides the KL divergence by (1 + stride / scale^2)^2. Then use Pinsker."""
    with Precision():
        shrink = 2 * (arb(stride) / scale / scale).log1p()
        steps = (arb(divergence) / 2 / distance / distance).log() / shrink
        mantissa, exponent = steps.upper().ceil().upper().man_exp()
    return max(int(mantissa) << int(exponent), 0)


class Chain:
    """Half of the distance is for mixing, and half for rounding the states.

    An exact state would depend lazily on every step before it. Each step begins by adding normal
    noise of variance `stride`, so moving the state by m first changes its law by a total variation
    below m / (2 sqrt(stride)).
    """

    def __init__(self, objective: Objective, mode: Site, distance: float) -> None:
        self._objective, self._mode, scale = objective, mode, objective.scale
        rows, size = len(objective.y), objective.size
        most = objective.loss.most_curvature(objective.y)
        trace = (objective.weights * most) @ np.einsum("ij,ij->i", objective.x, objective.x)
        stiffness = max(float(trace) * (1 + sum_error(rows + size)), 1e-6 / scale**2)
        self._stride = 2 / stiffness
        # No curvature of U exceeds the precision of the start, and none is below the prior's.
        self._first_variance = 1 / (Fraction(stiffness) + 1 / Fraction(scale) ** 2)
        with Precision():
            tilt = norm_above(mode.gradient()) * scale
            divergence = (size * (arb(stiffness) * scale * scale).log1p() + tilt * tilt) / 2
            self.steps = proximal_steps(divergence, arb(distance) / 2, self._stride, scale)
            self._tolerance = distance * (arb(self._stride) / size).sqrt() / max(self.steps, 1)

    def states(self) -> Iterator[tuple[float, Vector]]:
        """Each with the share of the steps that is done. Only the last may be used."""
        noise = normals(len(self._mode.floats))
        point: Vector = remembered(
            lambda: self._mode.point() + noise() * ball(self._first_variance).sqrt()
        )
        yield 0.0, point
        for step in range(1, self.steps + 1):
            point = self._step(self._rounded(point))
            yield step / self.steps, point

    def _rounded(self, point: Vector) -> Balls:
        def attempt() -> Balls | None:
            if all(one.rad() < self._tolerance for one in point()):
                return np.array([one.mid() for one in point()], dtype=object)
            return None

        return settle(attempt)

    def _step(self, state: Balls) -> Vector:
        stride, noise = Fraction(self._stride), normals(len(state))
        variance = 1 / (1 / stride + 1 / Fraction(self._objective.scale) ** 2)
        mean = self._objective.centre
        centre: Vector = remembered(
            lambda: (state + noise() * ball(stride).sqrt() - mean) * ball(variance / stride) + mean
        )
        return proximal_draw(self._objective, centre, variance, float(stride / (stride + variance)))
