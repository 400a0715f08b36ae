"""Draw from exp(-U), where U is a weighted sum of convex losses plus |b|^2 / (2 scale^2).

Rejection is exact, but its cost grows exponentially with the dimension. The proximal chain of
Chen, Chewi, Salim and Wibisono comes within any total variation in a number of steps known
beforehand. Nothing about which was used, or for how long, is returned.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from leakbound._noise.real import exponentials, normals
from leakbound._numerics.roots import bracket_crossing
from leakbound._numerics.rounding import Floats
from leakbound._progress import progress
from leakbound.posterior._losses import Loss

_CELLS_AT_ONCE = 400_000


@dataclass(frozen=True)
class Objective:
    loss: Loss
    x: Floats
    y: Floats
    weights: Floats
    scale: float

    def fit(self, b: Floats) -> Floats:
        """The losses alone, for one vector or for each row of several."""
        fit: Floats = self.loss.value(b @ self.x.T, self.y) @ self.weights
        return fit

    def pull(self, b: Floats) -> Floats:
        """The gradient of the losses alone."""
        pull: Floats = (self.weights * self.loss.slope(self.x @ b, self.y)) @ self.x
        return pull

    def energy(self, b: Floats) -> Floats:
        energy: Floats = self.fit(b) + (b * b).sum(axis=-1) / (2 * self.scale**2)
        return energy

    def gradient(self, b: Floats) -> Floats:
        return self.pull(b) + b / self.scale**2

    def hessian(self, curvatures: Floats) -> Floats:
        rooted = self.x * np.sqrt(self.weights * curvatures)[:, None]
        return rooted.T @ rooted + np.eye(self.x.shape[1]) / self.scale**2

    def spectrum(self, curvatures: Floats) -> tuple[Floats, Floats]:
        """The Hessian's eigenvalues, and its inverse square root applied from the right."""
        values, vectors = np.linalg.eigh(self.hessian(curvatures))
        values = np.maximum(values, 1 / self.scale**2)
        return values, vectors / np.sqrt(values)


def draws_from(objective: Objective, draws: int, distance: float) -> list[Floats]:
    """Each within this total variation. With none, rejection goes on for as long as it takes."""
    done = 0.0
    hint = "" if distance else " (if this is slow, allow a total_variation, and a delta for it)"
    with progress(f"Drawing from the posterior{hint}", lambda: done / draws):
        mode = _near_mode(objective)
        envelope = min(_envelopes(objective, mode), key=lambda one: one.log_volume)
        chain = cache(lambda: _Chain(objective, mode, distance))
        drawn: list[Floats] = []
        for done in range(draws):
            # A few trials nearly always do, and cost less than preparing the chain.
            point = envelope.draw(50 if distance else math.inf)
            if point is None and envelope.log_trials < math.log1p(4 * chain().steps):
                point = envelope.draw(4 * chain().steps)
            if point is None:
                for share, point in chain().states():  # noqa: B007
                    done = len(drawn) + share
            assert point is not None
            drawn.append(point)
    return drawn


def _near_mode(objective: Objective) -> Floats:
    """By Newton's method. The samplers allow for whatever gradient is left."""
    point = np.zeros(objective.x.shape[1])
    energy = objective.energy(point)
    for _ in range(200):
        gradient = objective.gradient(point)
        _, root = objective.spectrum(objective.loss.curvature(objective.x @ point, objective.y))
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


class _Envelope:
    """exp(-U) lies under a cone in the distance r from the mode, measured by the Hessian H.

    Along any ray, no prediction moves by more than rho r. So the curvature keeps at least the
    share exp(-decay rho r) of its value, until a prediction may have moved by `margin`; rows
    that are closer than that to a kink are given none. The prior's share never decays. Integrating
    twice gives a convex bound on U, and the cone is its tangent.
    """

    def __init__(
        self, objective: Objective, mode: Floats, curvatures: Floats, margin: float
    ) -> None:
        self._objective, self._mode, self._energy = objective, mode, objective.energy(mode)
        values, self._root = objective.spectrum(curvatures)
        whitened = objective.x @ self._root
        squares = np.einsum("ij,ij->i", whitened, whitened)
        self.rho = math.sqrt(squares.max(where=curvatures > 0, initial=1e-200))
        self.log_deviations = -float(np.log(values).sum()) / 2
        prior = min(1 / objective.scale**2 / float(values[-1]), 1.0)
        tilt = float(np.linalg.norm(objective.gradient(mode) @ self._root))
        rate, size = objective.loss.decay * self.rho, len(mode)

        def bound(r: float) -> tuple[float, float]:
            inner = min(r, margin / self.rho)
            if rate * inner < 1e-4:
                once, twice = inner * (1 - rate * inner / 2), inner**2 * (0.5 - rate * inner / 6)
            else:
                once = -math.expm1(-rate * inner) / rate
                twice = (inner - once) / rate
            value = prior * r * r / 2 + (1 - prior) * (twice + once * (r - inner)) - tilt * r
            return value, prior * r + (1 - prior) * once - tilt

        touch = bracket_crossing(
            lambda r: size - r * bound(r)[1], start=size**0.5, step=1.0, relative=1e-6
        )[1]
        value, self._steepness = bound(touch)
        self._base = value - self._steepness * touch
        self.log_volume = self.log_deviations - self._base - size * math.log(self._steepness)
        self.log_trials = 0.0

    def draw(self, most_trials: float) -> Floats | None:
        size, rows = len(self._mode), len(self._objective.y)
        tried, batch = 0, 1
        while tried < most_trials:
            radii = exponentials(batch, size).sum(axis=1) / self._steepness
            ways = normals(batch, size)
            points = (
                self._mode + (ways * (radii / np.linalg.norm(ways, axis=1))[:, None]) @ self._root.T
            )
            gaps = (
                self._objective.energy(points) - self._energy - self._base - self._steepness * radii
            )
            if (kept := exponentials(batch) > gaps).any():
                point: Floats = points[kept.argmax()]
                return point
            tried, batch = tried + batch, min(2 * batch, _CELLS_AT_ONCE // (rows + size) + 1)
        return None


def _envelopes(objective: Objective, mode: Floats) -> Iterator[_Envelope]:
    """Valid ones for a few margins, each with about the log of the trials that it needs."""
    u, size = objective.x @ mode, len(mode)
    curvatures, room = objective.loss.curvature(u, objective.y), objective.loss.room(u, objective.y)
    whole = _Envelope(objective, mode, curvatures, math.inf)
    margins = [] if room is None else whole.rho * (math.sqrt(size) + 1) * np.array([0.3, 1, 2])
    cone = math.lgamma(size) - math.lgamma(size / 2) - (size / 2 - 1) * math.log(2)
    for envelope in [
        _Envelope(objective, mode, curvatures * (room > margin), margin) for margin in margins
    ] or [whole]:
        envelope.log_trials = envelope.log_volume + cone - whole.log_deviations
        yield envelope


def proximal_steps(divergence: float, distance: float, stride: float, scale: float) -> int:
    """Each step divides the KL divergence by (1 + stride / scale^2)^2. Then use Pinsker."""
    shrink = 2 * math.log1p(stride / scale**2)
    return max(math.ceil((math.log(divergence / 2) - 2 * math.log(distance)) / shrink), 0)


class _Chain:
    def __init__(self, objective: Objective, mode: Floats, distance: float) -> None:
        self._objective, self._mode, scale = objective, mode, objective.scale
        most = objective.loss.most_curvature(objective.y)
        values, self._root = objective.spectrum(most)
        gradient = objective.gradient(mode)
        # The start is at most this far from the target in KL divergence; the 1 covers round-off.
        divergence = float(np.log(values * scale**2).sum() + scale**2 * gradient @ gradient) / 2 + 1
        stiffness = float((objective.weights * most) @ (objective.x**2).sum(axis=1))
        self._stride = 2 / max(stiffness, 1e-6 / scale**2)
        self.steps = proximal_steps(divergence, distance, self._stride, scale)

    def states(self) -> Iterator[tuple[float, Floats]]:
        """Each with the share of the steps that is done. Only the last may be used."""
        objective, stride, size = self._objective, self._stride, len(self._mode)
        variance = 1 / (1 / stride + 1 / objective.scale**2)
        point = self._mode + self._root @ normals(size)
        yield 0.0, point
        for step in range(1, self.steps + 1):
            aim = (point + math.sqrt(stride) * normals(size)) / stride
            anchor = variance * aim - objective.pull(variance * aim) / (1 / variance + 1 / stride)
            fit, pull = objective.fit(anchor), objective.pull(anchor)
            while True:
                point = variance * (aim - pull) + math.sqrt(variance) * normals(size)
                if exponentials() > objective.fit(point) - fit - pull @ (point - anchor):
                    break
            yield step / self.steps, point
