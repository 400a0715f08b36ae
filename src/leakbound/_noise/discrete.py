"""Exact draws from distributions on the integers, for any scale up to 2^42.

The Gaussian is drawn by rejection from the Laplace, as in Canonne, Kamath and Steinke's "The
Discrete Gaussian for Differential Privacy".
"""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from leakbound._noise import uniform
from leakbound._noise.uniform import (
    PREFIX_BITS,
    Flags,
    Integers,
    LazyUniform,
    by_rejection,
    exactly,
    exp_coins,
    fair_coins,
    integers_below,
    prefixes,
)
from leakbound._numerics.rounding import Floats


def discrete_laplace(scale: float, size: int) -> Integers:
    """z with a chance proportional to exp(-|z| / scale)."""

    def propose(pending: Integers) -> tuple[Integers, Flags]:
        sizes, negative = _geometric(scale, len(pending)), fair_coins(len(pending))
        # Zero would otherwise come up with either sign.
        return np.where(negative, -sizes, sizes), ~(negative & (sizes == 0))

    return by_rejection(size, propose)


def discrete_gaussian(sigma: float, size: int) -> Integers:
    """z with a chance proportional to exp(-z^2 / (2 sigma^2))."""

    def propose(pending: Integers) -> tuple[Integers, Flags]:
        values = discrete_laplace(sigma, len(pending))
        return values, exp_coins(
            gaussian_exponents(values, sigma),
            lambda at: exactly((abs(int(values[at])) / Fraction(sigma) - 1) ** 2 / 2),
        )

    return by_rejection(size, propose)


def gaussian_exponents(values: Integers, sigma: float) -> Floats:
    """How far the log of the Gaussian's density lies below a tangent Laplace density."""
    exponents: Floats = (np.abs(values).astype(float) / sigma - 1) ** 2 / 2
    return exponents


def choose(losses: Sequence[int], rate: Fraction) -> int:
    """An index, with a chance proportional to exp(-rate loss): the exponential mechanism."""
    least = min(losses)
    exponents = np.array([loss - least for loss in losses], dtype=float) * float(rate)

    def propose(pending: Integers) -> tuple[Integers, Flags]:
        # Proposals are made many at a time, and the first that is kept counts.
        indices = integers_below(len(losses), len(losses))
        kept = exp_coins(
            exponents[indices], lambda at: exactly((losses[indices[at]] - least) * rate)
        )
        return indices[[kept.argmax()]], kept[[kept.argmax()]]

    return int(by_rejection(1, propose)[0])


def _geometric(scale: float, size: int) -> Integers:
    """k >= 0 with a chance proportional to exp(-k / scale).

    Its quotient and remainder by a block are independent. The quotient has few likely values, so
    a short uniform number decides it, and the remainder is nearly uniform.
    """
    block = 1 << max(math.frexp(scale)[1] - 4, 0)
    quotients = _by_inversion(scale / block, size)
    if block == 1:
        return quotients

    def propose(pending: Integers) -> tuple[Integers, Flags]:
        values = integers_below(block, len(pending))
        return values, exp_coins(
            values / scale, lambda at: exactly(int(values[at]) / Fraction(scale))
        )

    if quotients.max(initial=0) >= 2**62 // block:
        quotients = quotients.astype(object)
    values: Integers = quotients * block + by_rejection(size, propose)
    return values


def _by_inversion(scale: float, size: int) -> Integers:
    """floor(-scale log U), for a uniform U."""
    drawn = prefixes(size)
    with np.errstate(divide="ignore", under="ignore"):
        least = np.floor(np.log((drawn + 1) / 2**PREFIX_BITS) * -scale * (1 - uniform.MARGIN))
        most = np.floor(np.log(drawn / 2**PREFIX_BITS) * -scale * (1 + uniform.MARGIN))
    values: Integers = least.astype(np.int64)
    for index in np.flatnonzero(least != most).tolist():
        number = LazyUniform(int(drawn[index]), PREFIX_BITS)
        while number.is_below_exp(exactly((int(values[index]) + 1) / Fraction(scale))):
            values[index] += 1
    return values
