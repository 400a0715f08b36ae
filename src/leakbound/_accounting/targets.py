"""Turn a calibration target into one risk that must stay under one number."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from leakbound import _checks
from leakbound._errors import BadValue
from leakbound._levels import GDP, ZCDP, ApproxDP, AttackRisk, Level, PureDP, RenyiDP
from leakbound._loss.facts import Facts
from leakbound._loss.renyi import renyi_bounds
from leakbound._loss.routes import Attacks, delta_bounds, epsilon_bounds
from leakbound._numerics.bounds import Bounds, enclose

Target = Level | AttackRisk


@dataclass(frozen=True)
class Limit:
    name: str
    value: float
    measure: Callable[[Facts, float], Bounds]
    """Bounds the risk, given the facts and a tolerance."""
    advice: str = "loosen the target, or protect more in the other parameters"


def limit_of(target: Target) -> Limit:
    match target:
        case PureDP(epsilon=epsilon) | ApproxDP(epsilon=epsilon, delta=0):
            advice = "allow a delta above 0, which Gaussian noise always needs"
            return Limit("epsilon", epsilon, lambda facts, _: facts.product.pure_epsilon, advice)
        case ApproxDP(epsilon=0, delta=delta):
            return Limit("delta", delta, _advantage)
        case ApproxDP(epsilon=epsilon, delta=delta):
            return Limit("epsilon", epsilon, lambda facts, tol: epsilon_bounds(facts, delta, tol))
        case ZCDP(rho=rho):
            return Limit("rho", rho, lambda facts, _: Bounds(facts.rho_limit, facts.rho_limit))
        case GDP(mu=mu):
            return Limit("mu", mu, lambda facts, tol: Attacks(facts, tol).mu(0.0))
        case RenyiDP(order=order, divergence=most):
            return Limit("divergence", most, lambda f, tol: renyi_bounds(f.product, order, tol))
        case AttackRisk(advantage=float(advantage)):
            return Limit("advantage", advantage, _advantage)
        case AttackRisk(fpr=float(fpr), tpr=float(tpr)):
            return Limit("tpr", tpr, lambda facts, tol: Attacks(facts, tol).tpr(fpr))
    wanted = "a level, such as lb.ApproxDP(epsilon=3, delta=1e-5), or an lb.AttackRisk"
    raise BadValue("target", _checks.complaint(wanted, target))


def _advantage(facts: Facts, tolerance: float) -> Bounds:
    return delta_bounds(facts, 0.0, tolerance)


def just_within(cost: Level) -> Level:
    """The level whose floats are no more than the decimals that were typed."""
    keys: dict[str, Any] = {
        key: enclose(_checks.as_typed(value)).lower for key, value in vars(cost).items()
    }
    keys.pop("order", None)
    return replace(cost, **keys)
