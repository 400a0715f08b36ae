"""Answer a question from the facts, by the best of the routes that apply."""

from leakbound._loss.engine import answer
from leakbound._loss.facts import Facts
from leakbound._loss.gaussian_profile import gaussian_delta, gaussian_epsilon
from leakbound._loss.questions import DeltaAt, EpsilonAt
from leakbound._numerics.bounds import ZERO, Bounds, intersect, is_within


def epsilon_bounds(facts: Facts, delta: float, tolerance: float) -> Bounds:
    if not facts.pairs:
        return gaussian_epsilon(facts.gaussian_mu, delta)
    if delta == 0:
        return facts.pure_epsilon
    if facts.exposure <= delta:
        return ZERO
    bounds = answer(EpsilonAt(delta), facts.directions, tolerance)
    if is_within(bounds, tolerance):
        return bounds
    if (
        bounds.lower == 0
        and bounds.upper < 1
        and delta_bounds(facts, 0.0, tolerance).upper <= delta
    ):
        return ZERO
    unsampled = gaussian_epsilon(Bounds(0.0, facts.mu_limit), delta)
    return intersect(bounds, Bounds(0.0, min(unsampled.upper, facts.pure_epsilon.upper)))


def delta_bounds(facts: Facts, epsilon: float, tolerance: float) -> Bounds:
    if not facts.pairs:
        return gaussian_delta(facts.gaussian_mu, epsilon)
    if facts.pure_epsilon.upper <= epsilon:
        return ZERO
    bounds = answer(DeltaAt(epsilon), facts.directions, tolerance)
    unsampled = gaussian_delta(Bounds(0.0, facts.mu_limit), epsilon)
    return intersect(bounds, Bounds(0.0, min(unsampled.upper, facts.exposure)))
