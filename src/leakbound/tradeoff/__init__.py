"""The algebra of trade-off curves, after Dong, Roth and Su's "Gaussian Differential Privacy".

A curve gives the least miss rate of any test between two distributions, at each false-positive
rate. A higher curve is more private.

>>> from leakbound import tradeoff
>>> f = tradeoff.gaussian(mu=1)
>>> round(f(0.05), 4)
0.7405
>>> round(f.power(4)(0.05), 4) == round(tradeoff.gaussian(mu=2)(0.05), 4)
True
"""

from leakbound.tradeoff._berry_esseen import BerryEsseen, berry_esseen
from leakbound.tradeoff._curve import Curve
from leakbound.tradeoff._families import approx_dp, gaussian, laplace, logistic
from leakbound.tradeoff._functionals import Functionals
from leakbound.tradeoff._given import (
    from_distributions,
    from_function,
    from_levels,
    from_points,
    is_valid,
    log_concave,
)

__all__ = [
    "BerryEsseen",
    "Curve",
    "Functionals",
    "approx_dp",
    "berry_esseen",
    "from_distributions",
    "from_function",
    "from_levels",
    "from_points",
    "gaussian",
    "is_valid",
    "laplace",
    "log_concave",
    "logistic",
]
