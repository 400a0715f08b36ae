"""Private whitening: noisy second moments, and records that are certified to lie within a ball.

One record must change no other's stored floats, but a library may round a product by the row's
place in memory. So every matrix product here is exact, and the rest is done entry by entry.
"""

import math
from fractions import Fraction

import numpy as np

from leakbound._numerics.rounding import UNIT, Floats
from leakbound.posterior._chain.problem import Problem
from leakbound.posterior._chain.survey import noisy

_RECORD_BITS, _MOMENT_BITS = 24, 12
MOST_RECORDS = 2 ** (53 - 2 * _MOMENT_BITS)
"""Up to here, sums over records are exact."""
_BLOCK = 2**13
_LEAST_FLOOR = 1e-3
"""A round resolves no smaller eigenvalue, which the grid of the moments would blur."""
_MOST_ROUNDS, _ROUND_FLOOR = 3, 0.6
"""There are as many rounds as leave the noise in each below this eigenvalue."""
_SEEN, _BLIND_STRETCH = 1.2, 12
"""A direction whose last eigenvalue is below so many floors is stretched by at most this."""


def on_grid(x: Floats) -> Floats:
    """Round each row in place to the grid that `project` needs, which follows its largest entry."""
    largest = np.maximum(x.max(axis=1, initial=1), -x.min(axis=1, initial=-1))
    steps = np.ldexp(1.0, np.frexp(np.nextafter(largest, 0))[1] - _RECORD_BITS)[:, None]
    x /= steps
    np.rint(x, out=x)
    x *= steps
    return x


def project(x: Floats, transform: Floats, out: Floats) -> Floats:
    """Write x times about the transform to `out`, with no round-off, and return what was used.

    Each column is cut to so few bits that every partial sum of its products is a float.
    """
    sizes = np.frexp(np.abs(transform).sum(axis=0))[1]
    step = np.ldexp(1.0, sizes + _RECORD_BITS - 52)
    short: Floats = np.trunc(transform / step) * step
    np.matmul(short.T, x.T, out=out.T)
    return short


def norms_above(z: Floats) -> Floats:
    """At least each row's L2 norm, with room for eight more roundings. None is 0."""
    squares = np.full(len(z), 1e-290)
    for column in z.T:
        squares += column * column
    norms: Floats = np.sqrt(squares) * (1 + 2 * (z.shape[1] + 16) * UNIT)
    return norms


def totals(rows: Floats) -> Floats:
    """The exact sum of the rows, each first brought into the unit ball and onto a grid."""
    factors = 4.0**_MOMENT_BITS / np.maximum(norms_above(rows), 1)
    sums: Floats = np.trunc(rows * factors[:, None]).sum(axis=0) * 4.0**-_MOMENT_BITS
    return sums


def moments(z: Floats, radius: float) -> Floats:
    """The exact Gram matrix of the rows over the radius, each first brought into the unit ball."""
    factors = 2.0**_MOMENT_BITS / np.maximum(norms_above(z), radius)
    gram = np.zeros((z.shape[1], z.shape[1]))
    for start in range(0, len(z), _BLOCK):
        whole = np.trunc(z[start : start + _BLOCK] * factors[start : start + _BLOCK, None])
        gram += whole.T @ whole
    return gram * 4.0**-_MOMENT_BITS


def noisy_moments(gram: Floats, mu_squared: Fraction) -> Floats:
    """A record adds at most 1 in Frobenius norm, where each entry off the diagonal counts twice."""
    above, upper = np.triu_indices(len(gram), 1), np.zeros_like(gram)
    if len(gram) > 1:
        upper[above] = noisy(gram[above], 2 * mu_squared)
    return upper + upper.T + np.diag(noisy(np.diag(gram), mu_squared))


def whitening(
    problem: Problem, x: Floats, z: Floats, rows: float, mu_squared: Fraction
) -> tuple[Floats, float]:
    """A matrix that about whitens x, and about the root mean square of the rows that it gives.

    Those rows are written to `z`. Each round sees finer detail than the one before.
    """
    transform, radius, size = problem.basis, problem.radius, problem.basis.shape[1]
    # About the largest eigenvalue of the noise, over the squared radius, if there is one round.
    noise = math.sqrt(2 * size / mu_squared) / rows
    rounds = min(max(int((_ROUND_FLOOR / (noise * size)) ** 2), 1), _MOST_ROUNDS)
    for _ in range(rounds):
        transform = project(x, transform, z)
        mean = noisy_moments(moments(z, radius), mu_squared / rounds) * (radius**2 / rows)
        values, vectors = np.linalg.eigh(mean)
        floor = max(noise * math.sqrt(rounds) * radius**2, _LEAST_FLOOR)
        scales = np.maximum(values, floor)
        transform = transform @ vectors / np.sqrt(scales)
        radius = math.sqrt(min((values / floor).clip(0.1, 1).sum(), radius**2 / scales[0]))
    # Stretching adds only noise where no record was seen to vary, and for a rare level.
    if (unseen := values < _SEEN * floor).any():
        blind = transform[:, unseen]
        transform[:, unseen] = blind @ _limiting(blind, _BLIND_STRETCH)
    if problem.indicators:
        transform = transform @ _limiting(transform[-problem.indicators :], max(radius, 4))
    return project(x, transform, z), radius


def _limiting(matrix: Floats, most: float) -> Floats:
    """The factor on the right that brings the matrix's singular values down to `most`."""
    _, stretches, ways = np.linalg.svd(matrix, full_matrices=False)
    cuts = 1 - most / np.maximum(stretches, most)
    factor: Floats = np.eye(matrix.shape[1]) - (ways.T * cuts) @ ways
    return factor
