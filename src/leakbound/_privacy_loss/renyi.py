"""Renyi DP: the divergences of any pair, and their conversion to (epsilon, delta).

With t = order - 1, the divergence is log(1 + t S)/t for S = E_Q psi(L), where
psi(l) = e^l (e^(t l) - 1)/t - (e^l - 1). Since psi is convex in e^l and never negative, merging a
cell lowers S, splitting it raises S, and a tiny divergence keeps its relative precision.
"""

import math
from collections.abc import Callable

import numpy as np

from leakbound._numerics.bounds import ZERO, Bounds, is_within, larger, total
from leakbound._numerics.roots import golden_minimum
from leakbound._numerics.rounding import SLACK, UNIT, Floats, down, exp, log, nudged, up
from leakbound._privacy_loss.composition import Product
from leakbound._privacy_loss.hellinger import low_order_renyi
from leakbound._privacy_loss.pairs.base import Pair, subdivide

_MOST_CELLS = 30_000
_MOST_QUADRATURES = 6
"""With more pairs than this that have no closed form, a search over orders uses their limits."""
_STEPS = np.array([0.25, 1.0, 4.0, 16.0])
_TANGENT_LOSSES = np.geomspace(2, 600, 24)


def renyi_bounds(product: Product, order: float, tolerance: float) -> Bounds:
    """The divergence in the worse direction."""
    worst = ZERO
    for direction in product.directions:
        worst = larger(worst, directed_renyi(direction, order, tolerance))
    return worst


def directed_renyi(product: Product, order: float, tolerance: float) -> Bounds:
    if order == math.inf:
        return product.greatest_losses[0]
    if order < 1:
        return total((low_order_renyi(pair, order, tolerance), n) for pair, n in product.factors)
    return total(
        (pair.renyi(order) or _by_quadrature(pair, order, tolerance), count)
        for pair, count in product.factors
    )


def _limit(pair: Pair, order: float) -> float:
    return min(up(order * pair.rho_limit()), pair.greatest_losses()[0].upper)


def _by_quadrature(pair: Pair, order: float, tolerance: float) -> Bounds:
    tilt, steep = order - 1, max(order - 1, 1)
    # By Cauchy-Schwarz, the last cell adds at most the root of its mass times this moment.
    log_moment = up(2 * steep * _limit(pair, up(2 * steep + 1)))
    cuts = pair.landmarks(min(log_moment, 1e12) + 200 if log_moment < math.inf else 700)
    with np.errstate(all="ignore"):
        for _ in range(6):
            low, high = _log_terms(pair, cuts, tilt, log_moment)
            bounds = Bounds(_divergence(low, tilt, -1), _divergence(high, tilt, 1))
            peak = low.max() if low.max() > -np.inf else high.max()
            gaps = np.cbrt(np.minimum(np.exp(high - peak) - np.exp(low - peak), 1))[1:-1]
            if is_within(bounds, tolerance / 100) or not 0 < gaps.sum() < math.inf:
                break
            pieces = gaps / gaps.sum() * min(8 * len(cuts), _MOST_CELLS - len(cuts))
            cuts = subdivide(cuts, np.ceil(pieces).clip(1).astype(int))
    # A polygon with a cut tail has an infinite divergence that the release itself does not have.
    limit = min(_limit(pair, order), pair.renyi_limit(order))
    if limit < bounds.upper == math.inf:
        with np.errstate(all="ignore"):
            limit = min(limit, _with_own_tail(pair, tilt, log_moment))
    return Bounds(bounds.lower if bounds.lower <= limit else 0.0, min(bounds.upper, limit))


def _with_own_tail(pair: Pair, tilt: float, log_moment: float) -> float:
    """The release's divergence, from the pair up to some loss c and from a higher order beyond it.

    Let psi go on along its tangent from c. That is still convex, so the pair bounds its mean, and
    at a positive loss l it is at most e^l (1 + t) c e^(t c). What it leaves out of psi is at most
    e^((1 + t) l + s (l - c)) / s, for any s > 0.
    """
    cuts = pair.fine_cuts()
    cells, (_, high) = pair.cells([pair], cuts), _log_terms(pair, cuts, tilt, log_moment)
    is_positive = np.append(False, cells.edges[0, 0] >= 0)
    kept = high > -np.inf
    high, log_p = high[kept], nudged(np.where(is_positive, cells.log_p[1, 0], np.inf)[kept], 1)
    orders = [up(1 + tilt + step) for step in _STEPS.tolist()]
    moments = np.array([up((order - 1) * pair.renyi_limit(order)) for order in orders])

    def at(loss: float) -> float:
        slope = up(math.log1p(tilt) + math.log(loss) + tilt * loss)
        beyond = nudged(moments - nudged(_STEPS * loss + np.log(_STEPS), -1), 1).min()
        terms = np.append(np.minimum(high, nudged(log_p + slope, 1)), beyond)
        return _divergence(terms, tilt, 1)

    return min(map(at, _TANGENT_LOSSES.tolist()))


def _log_terms(pair: Pair, cuts: Floats, tilt: float, log_moment: float) -> tuple[Floats, Floats]:
    """Lower and upper bounds on the log of each cell's part of S."""
    cells = pair.cells([pair], cuts)
    forward, backward = pair.greatest_losses()
    (p_low, p_high), (q_low, q_high) = cells.log_p[:, 0], cells.log_q[:, 0]
    loss_low, loss_high = cells.loss[:, 0]
    low = q_low + _log_psi(np.clip(0, loss_low, loss_high), tilt, -1)
    low[(loss_low == np.inf) & (p_low > -np.inf)] = np.inf

    start = np.append(-backward.upper, cells.edges[0, 0])
    end = np.append(cells.edges[1, 0], forward.upper)
    start, end = np.minimum(start, loss_low), np.maximum(end, loss_high)
    log_width = np.log(-np.expm1(start - end))
    upper_share = loss_high - end + np.log(-np.expm1(start - loss_high)) - log_width
    lower_share = np.log(-np.expm1(loss_low - end)) - log_width
    error = SLACK * (1 + 2 * np.abs(log_width))
    at_start, at_end = _log_psi(start, tilt, 1), _log_psi(end, tilt, 1)
    chord = np.logaddexp(
        np.fmin(nudged(upper_share, 1) + error, 0) + at_end,
        np.fmin(nudged(lower_share, 1) + error, 0) + at_start,
    )
    high = nudged(q_high, 1) + nudged(np.fmin(chord, np.maximum(at_start, at_end)), 1)
    high = np.where(np.isnan(high), np.inf, high)
    if loss_low[-1] < np.inf == end[-1]:
        high[-1] = np.logaddexp(q_high[-1], (p_high[-1] + log_moment) / 2) + 1
    high[low == np.inf] = np.inf
    high[(p_high == -np.inf) & (q_high == -np.inf)] = -np.inf
    return np.fmax(low + SLACK * np.fmax(q_low, -1e300), -np.inf), high


def _log_psi(loss: Floats, tilt: float, side: int) -> Floats:
    """log psi, rounded up for side 1 and down for side -1."""
    growth = np.expm1(tilt * loss) / tilt if tilt else loss
    # For a positive loss the factor e^l is kept out, so that nothing overflows before it must.
    first = np.where(loss > 0, growth, np.where(loss > -np.inf, growth * np.exp(loss), 0))
    second = np.sign(loss) * np.expm1(-np.abs(loss))
    error = SLACK * (
        np.abs(first) * (1 + tilt * np.clip(loss, 0, 700 / max(tilt, 1e-300))) + np.abs(second)
    )
    inner = np.log(np.maximum(first + second + side * error, 0))
    huge = tilt * loss > 600
    inner = np.where(huge, nudged(tilt * loss, side) - log(tilt) + side * 1e-12, inner)
    return nudged(np.where(loss == np.inf, np.inf, nudged(inner, side) + np.maximum(loss, 0)), side)


def _divergence(log_terms: Floats, tilt: float, side: int) -> float:
    peak = float(log_terms.max())
    if math.isinf(peak):
        return max(peak, 0.0)
    log_sum = peak + math.log(float(np.exp(log_terms - peak).sum()))
    log_sum += side * (SLACK * (20 + abs(peak) + abs(log(tilt or 1))) + len(log_terms) * UNIT)
    value = float(np.logaddexp(0, log_sum + math.log(tilt))) / tilt if tilt else exp(log_sum)
    return up(value) + 1e-300 if side > 0 else max(down(value), 0.0)


def _log_chernoff_constant(tilt: float) -> float:
    """The log of the least C with (1 - exp(-x))+ <= C exp(tilt x) for every x."""
    return -tilt * math.log1p(1 / tilt) - math.log1p(tilt)


def epsilon_by_renyi(product: Product, delta: float) -> float:
    """An upper bound on epsilon, at the best order that a search finds."""

    def bound(tilt: float, divergence: float) -> float:
        return up(divergence + up(up(_log_chernoff_constant(tilt)) - down(log(delta))) / tilt)

    return max(_least_over_orders(product, bound), 0.0)


def delta_by_renyi(product: Product, epsilon: float) -> float:
    def log_bound(tilt: float, divergence: float) -> float:
        return up(up(tilt * (divergence - epsilon)) + up(_log_chernoff_constant(tilt)))

    return min(up(exp(_least_over_orders(product, log_bound))), 1.0)


def _least_over_orders(product: Product, bound: Callable[[float, float], float]) -> float:
    """Golden-section search on the log of order - 1. Every order gives a valid bound."""
    unknown = Product(tuple(f for f in product.factors if f[0].renyi(1.0) is None))
    known = Product(tuple(f for f in product.factors if f[0].renyi(1.0)))
    few = len(unknown.factors) <= _MOST_QUADRATURES
    highest = min(1e9, *(pair.highest_order() for pair, _ in product.factors))
    if not highest > 1:
        return math.inf
    # A limit is far above a sampled pair's divergence, and would lead the search astray.
    sampled = few and any(pair.total_variation_bound() < 1 for pair, _ in unknown.factors)

    def at_order(order: float, precisely: bool) -> float:
        if precisely:
            return bound(order - 1, renyi_bounds(product, order, 1e-2).upper)
        rest = unknown.renyi_limit(order) if few else order * unknown.rho_limit
        return bound(order - 1, up(renyi_bounds(known, order, 1e-2).upper + rest))

    def at(place: float, precisely: bool = sampled) -> float:
        return at_order(min(1 + math.exp(place), highest), precisely)

    right = math.log(highest - 1)
    left = max(min(right - 1, -14.0), -35.0)
    inner, value = golden_minimum(at, left, right, steps=15 if sampled else 40)
    value = at(inner, precisely=True) if few and unknown.factors and not sampled else value
    return min(value, at_order(highest, few)) if highest < 1e9 else value
