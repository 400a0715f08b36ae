"""Moments of the privacy loss, for the central limit theorems, and f-divergences."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from leakbound._core.errors import BadValue
from leakbound._numerics.bounds import INFINITE, UNKNOWN, ZERO, Bounds, around, intersect
from leakbound._numerics.estimate import Estimate
from leakbound._numerics.rounding import SLACK, TINY, UNIT, Floats, exp
from leakbound._privacy_loss.composition import Product
from leakbound._privacy_loss.pairs.base import Cells, Pair, masses, subdivide
from leakbound._privacy_loss.pairs.bounded_loss import LaplacePair
from leakbound._privacy_loss.pairs.finite import FinitePair, GivenPolygon
from leakbound._privacy_loss.pairs.gaussian import GaussianPair
from leakbound._privacy_loss.renyi import directed_renyi

_CELLS = 30_000


@dataclass(frozen=True, kw_only=True)
class Functionals:
    """Moments under P of the privacy loss l = log(Q/P), the log of the curve's steepness.

    The names are those of Dong, Roth and Su (2022), "Gaussian Differential Privacy".

    Attributes:
        kl: The mean of -l.
        kappa2: The mean of l^2.
        kappa3: The mean of |l|^3.
        kappa3_bar: The mean of |l + kl|^3.
    """

    kl: Bounds
    kappa2: Bounds
    kappa3: Bounds
    kappa3_bar: Bounds


def functionals(pair: Pair, cells: int = _CELLS) -> Functionals:
    """`pair` has the alternative first, so the means are under its second distribution."""
    if isinstance(pair, GaussianPair):
        return _of_gaussian(pair.shift)
    if polygon := pair.polygon():
        # A derived pair's shortcuts describe the release, and these moments must be the polygon's.
        pair = GivenPolygon(polygon)
    kl = directed_renyi(Product(((pair.reversed(), 1),)), 1.0, 1e-7 if cells == _CELLS else 1e-3)
    if kl.upper == math.inf:
        unbounded = INFINITE if kl.lower == math.inf else UNKNOWN
        return Functionals(kl=kl, kappa2=unbounded, kappa3=unbounded, kappa3_bar=unbounded)
    with np.errstate(all="ignore"):
        partition = pair.cells([pair], _even_cuts(pair, cells))
        return Functionals(
            kl=kl,
            kappa2=intersect(_absolute_moment(pair, partition, 2, ZERO), _known_kappa2(pair)),
            kappa3=_absolute_moment(pair, partition, 3, ZERO),
            kappa3_bar=_absolute_moment(pair, partition, 3, kl),
        )


def _known_kappa2(pair: Pair) -> Bounds:
    if not isinstance(pair, LaplacePair):
        return UNKNOWN
    shift = pair.shift
    terms = shift * shift, -4 * shift, -(2 * shift + 4) * math.expm1(-shift)
    return around(sum(terms), SLACK * sum(map(abs, terms)))


def _of_gaussian(mu: float) -> Functionals:
    half, cube = mu / 2, mu * mu * mu
    density = math.exp(-half * half / 2) / math.sqrt(2 * math.pi)
    third = (
        half * (half * half + 3) * math.erf(half / math.sqrt(2)) + 2 * (half * half + 2) * density
    )
    kl, kappa2, kappa3, kappa3_bar = (
        around(value, 2 * SLACK * value + TINY)
        for value in (
            mu * half,
            mu * mu * (1 + half * half),
            cube * third,
            cube * math.sqrt(8 / math.pi),
        )
    )
    return Functionals(kl=kl, kappa2=kappa2, kappa3=kappa3, kappa3_bar=kappa3_bar)


def _even_cuts(pair: Pair, count: int) -> Floats:
    """Cuts that spread the error of a moment about evenly over this many cells."""
    if isinstance(pair, FinitePair):
        return pair.fine_cuts()
    cuts = pair.landmarks(300)
    cells = pair.cells([pair], cuts)
    edges = cells.edges[1, 0]
    demand = np.exp(cells.log_q[1, 0, 1:-1]) * np.diff(edges) ** 2 * (1 + edges[1:] ** 2)
    demand = np.cbrt(np.nan_to_num(demand, posinf=0))
    return subdivide(cuts, np.ceil(count * demand / (demand.sum() or 1)).clip(1).astype(int))


def _absolute_moment(pair: Pair, cells: Cells, power: int, offset: Bounds) -> Bounds:
    """The mean of |l + offset|^power, from each cell's value at its own mean of r = e^l.

    By Taylor's theorem in r, that errs by at most half the variance of r times the largest
    |h'' - h'| / r^2 on the cell, for h(l) = |l + offset|^power.
    """
    (q_low, q_high), (loss_low, loss_high) = masses(cells.log_q)[:, 0], cells.loss[:, 0]
    forward, backward = pair.greatest_losses()
    start = np.minimum(np.append(-backward.upper, cells.edges[0, 0]), loss_low)
    end = np.maximum(np.append(cells.edges[1, 0], forward.upper), loss_high)

    def sizes(low: Floats, high: Floats) -> tuple[Floats, Floats]:
        ends = np.abs([low + offset.lower, high + offset.upper])
        straddles = (low + offset.lower < 0) & (high + offset.upper > 0)
        return np.where(straddles, 0, ends.min(axis=0)), ends.max(axis=0)

    (least, most), (nearest, furthest) = sizes(loss_low, loss_high), sizes(start, end)
    variance = np.expm1(loss_high - start) * (np.expm1(end - start) - np.expm1(loss_low - start))
    variance += SLACK * np.expm1(end - start) ** 2
    bend = variance / 2 * power * (power - 1 + furthest) * furthest ** (power - 2)
    low = q_low * np.fmax(least**power * (1 - SLACK) - bend * (1 + SLACK), nearest**power)
    high = q_high * np.fmin(most**power + bend, furthest**power)

    # An unbounded outer cell is covered by Cauchy-Schwarz. P(loss > x) is at most e^-x, and under
    # zCDP, P(loss < -rho - x) is at most exp(-x^2 / (4 rho)).
    rho = pair.rho_limit()
    sixth_norm = 3 + offset.upper + min(rho + 3 * math.sqrt(rho), backward.upper, pair.loss_norm())
    high = np.where(q_high > 0, np.fmin(high, np.sqrt(q_high) * np.power(sixth_norm, power)), 0)
    rounding = SLACK + len(low) * UNIT
    return Bounds(float(np.nansum(low)) * (1 - rounding), float(high.sum()) * (1 + rounding))


def f_divergence(
    pair: FinitePair, function: Callable[[float], float], slope_at_infinity: float | None
) -> Estimate:
    outcomes = pair.outcomes
    total = 0.0
    for log_q, log_p, loss in zip(
        *(logs[1, 0].tolist() for logs in (outcomes.log_p, outcomes.log_q, outcomes.loss)),
        strict=True,
    ):
        if max(log_p, log_q) < -200:
            continue
        if loss > -700:
            total += exp(log_q) * function(exp(-loss))
        elif slope_at_infinity is None:
            raise BadValue("slope_at_infinity", "is needed, since P has outcomes that Q lacks")
        else:
            total += exp(log_p) * slope_at_infinity
    return Estimate(float(total))
