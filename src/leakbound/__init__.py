"""Certified bounds on what a release of private data can leak, and how little noise is enough."""

from leakbound._accounting.calibrate import calibrate
from leakbound._accounting.guarantee import Guarantee, account
from leakbound._errors import LeakboundError, NeighborMismatch, WideBoundsWarning
from leakbound._levels import ApproxDP
from leakbound._mechanisms.base import Mechanism, compose
from leakbound._mechanisms.dpsgd import dpsgd
from leakbound._mechanisms.gaussian import Gaussian
from leakbound._neighbors import Neighbors
from leakbound._numerics.bounds import Bounds

__all__ = [
    "ApproxDP",
    "Bounds",
    "Gaussian",
    "Guarantee",
    "LeakboundError",
    "Mechanism",
    "NeighborMismatch",
    "Neighbors",
    "WideBoundsWarning",
    "account",
    "calibrate",
    "compose",
    "dpsgd",
]
