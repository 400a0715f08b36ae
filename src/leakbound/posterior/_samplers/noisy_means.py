"""The means of numbers in [-1, 1], from their count and sums with exact Gaussian noise."""

import math
from fractions import Fraction

from leakbound._noise.lazy import ball, nearest_floats
from leakbound._noise.variates import normals
from leakbound._numerics.rounding import Floats


def _count_weight(columns: int) -> int:
    """The squared sensitivity that the count takes, beside 1 for each sum."""
    return math.isqrt(columns)


def mu_squared(mu: float, columns: int, replace: bool) -> Fraction:
    """A replacement leaves the count and moves each sum by 2, which is more than a removal does."""
    swap = Fraction(4 * columns, columns + _count_weight(columns)) if replace else 1
    return Fraction(mu) ** 2 * swap


def noisy_means(rows: int, totals: list[Fraction], centre: Floats, mu: float) -> Floats:
    """The posterior mean under a prior about `centre`. It is mu-GDP under add/remove."""
    weight = _count_weight(len(totals))
    variance = (len(totals) + weight) / Fraction(mu) ** 2
    count = max(float(rounded_normals([Fraction(rows)], variance / weight)[0]), 0)
    # The prior's variance is that of a mean anywhere within its bounds.
    prior = 3 * float(variance)
    pulls = count * rounded_normals(totals, variance) + prior * centre
    means: Floats = (pulls / (count * count + prior)).clip(-1, 1)
    return means


def rounded_normals(means: list[Fraction], variance: Fraction) -> Floats:
    noise = normals(len(means))
    return nearest_floats(lambda: noise() * ball(variance).sqrt() + [ball(one) for one in means])
