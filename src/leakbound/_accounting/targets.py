"""Turn a calibration target into one risk that must stay under one number."""

from collections.abc import Callable
from dataclasses import dataclass

from leakbound._errors import BadValue
from leakbound._levels import ApproxDP
from leakbound._loss.facts import Facts
from leakbound._loss.routes import delta_bounds, epsilon_bounds
from leakbound._numerics.bounds import Bounds

Target = ApproxDP


@dataclass(frozen=True)
class Limit:
    name: str
    value: float
    measure: Callable[[Facts, float], Bounds]
    """Bounds the risk, given the facts and a tolerance."""
    advice: str = "loosen the target, or protect more in the other parameters"


def limit_of(target: Target) -> Limit:
    match target:
        case ApproxDP(epsilon=epsilon, delta=0):
            return Limit(
                "epsilon",
                epsilon,
                lambda facts, _: facts.pure_epsilon,
                "allow a delta above 0, which Gaussian noise always needs, or a larger epsilon",
            )
        case ApproxDP(epsilon=0, delta=delta):
            return Limit("delta", delta, lambda facts, tol: delta_bounds(facts, 0.0, tol))
        case ApproxDP(epsilon=epsilon, delta=delta):
            return Limit("epsilon", epsilon, lambda facts, tol: epsilon_bounds(facts, delta, tol))
    raise BadValue("target", f"must be like lb.ApproxDP(epsilon=3, delta=1e-5), got {target!r}")
