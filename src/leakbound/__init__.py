"""Certified bounds on what a release of private data can leak, and how little noise is enough."""

from leakbound import approx, tradeoff
from leakbound._accounting.audit import Audit, audit
from leakbound._accounting.calibrate import calibrate
from leakbound._accounting.guarantee import Guarantee, account
from leakbound._errors import BudgetExceeded, LeakboundError, NeighborMismatch, WideBoundsWarning
from leakbound._ledger.ledger import Charge, Ledger
from leakbound._levels import GDP, ZCDP, ApproxDP, AttackRisk, PureDP, RenyiDP
from leakbound._mechanisms.base import Mechanism, compose
from leakbound._mechanisms.bounded_range import BoundedRange
from leakbound._mechanisms.declared import Declared
from leakbound._mechanisms.discrete_gaussian import DiscreteGaussian
from leakbound._mechanisms.discrete_laplace import DiscreteLaplace
from leakbound._mechanisms.dpsgd import dpsgd
from leakbound._mechanisms.gaussian import Gaussian
from leakbound._mechanisms.gaussian_mixture import GaussianMixture
from leakbound._mechanisms.laplace import Laplace
from leakbound._mechanisms.randomized_response import RandomizedResponse
from leakbound._neighbors import Neighbors
from leakbound._numerics.bounds import Bounds
from leakbound._numerics.estimate import Estimate
from leakbound._plan.plan import Plan
from leakbound._report.report import Report, report

__all__ = [
    "GDP",
    "ZCDP",
    "ApproxDP",
    "AttackRisk",
    "Audit",
    "BoundedRange",
    "Bounds",
    "BudgetExceeded",
    "Charge",
    "Declared",
    "DiscreteGaussian",
    "DiscreteLaplace",
    "Estimate",
    "Gaussian",
    "GaussianMixture",
    "Guarantee",
    "Laplace",
    "LeakboundError",
    "Ledger",
    "Mechanism",
    "NeighborMismatch",
    "Neighbors",
    "Plan",
    "PureDP",
    "RandomizedResponse",
    "RenyiDP",
    "Report",
    "WideBoundsWarning",
    "account",
    "approx",
    "audit",
    "calibrate",
    "compose",
    "dpsgd",
    "report",
    "tradeoff",
]
