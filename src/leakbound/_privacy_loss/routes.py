"""Epsilon, delta and attack rates from the facts, by the best accounting method that applies.

The routes are a closed form, the tangents of a single pair, the general engine, the sum of the
parts' levels, and Renyi divergences. Each gives valid bounds, so they are intersected.
"""

import math
from collections.abc import Callable
from functools import cache, reduce

import numpy as np

from leakbound._numerics.bounds import ZERO, Bounds, intersect, is_within, larger
from leakbound._privacy_loss.composition import Product
from leakbound._privacy_loss.curves.gaussian_fit import fit_mu
from leakbound._privacy_loss.curves.gaussian_profile import (
    gaussian_delta,
    gaussian_epsilon,
    subsampled_gaussian_epsilon,
)
from leakbound._privacy_loss.curves.polygon import Enclosure
from leakbound._privacy_loss.facts import Facts
from leakbound._privacy_loss.joint_tests import joint_tests
from leakbound._privacy_loss.pairs.base import Pair
from leakbound._privacy_loss.pairs.tangents import near_delta, near_epsilon
from leakbound._privacy_loss.pld.questions import DeltaAt, EpsilonAt, Question
from leakbound._privacy_loss.pld.refinement import has_allocation, refined_answer
from leakbound._privacy_loss.renyi import delta_by_renyi, epsilon_by_renyi

CURVE_FLOOR = 1e-15
"""The smallest delta that the curve of a composition resolves, unless a question needs less."""


def epsilon_bounds(facts: Facts, delta: float, tolerance: float) -> Bounds:
    if facts.is_gaussian:
        return gaussian_epsilon(facts.gaussian_mu, delta)
    if delta == 0:
        return facts.product.pure_epsilon
    if _is_dpsgd(facts, delta):
        # No other route could improve on close bounds, and trying them would take a third longer.
        bounds = EpsilonAt(delta).answer(facts.pairs, tolerance, both_ways=True)
        if bounds.upper < math.inf and is_within(bounds, tolerance):
            return bounds
    return _with_renyi(
        facts.product,
        lambda product: _epsilon_of_pairs(product, delta, tolerance),
        lambda product: epsilon_by_renyi(product, delta),
        usual_loss=1.03,
        tolerance=tolerance,
    )


def _is_dpsgd(facts: Facts, delta: float) -> bool:
    """Several subsampled Gaussian steps and nothing else, at rates that delta does not cover."""
    if facts.mu_squared or facts.rho or (len(facts.pairs) == 1 and facts.pairs[0][1] == 1):
        return False
    return all(
        (step := pair.as_subsampled_gaussian()) and step[1] > delta for pair, _ in facts.pairs
    )


def delta_bounds(facts: Facts, epsilon: float, tolerance: float) -> Bounds:
    if facts.is_gaussian:
        return gaussian_delta(facts.gaussian_mu, epsilon)
    return _with_renyi(
        facts.product,
        lambda product: _delta_of_pairs(product, epsilon, tolerance),
        lambda product: delta_by_renyi(product, epsilon),
        usual_loss=1.5,
        tolerance=tolerance,
    )


def _with_renyi(
    product: Product,
    of_pairs: Callable[[Product], Bounds],
    by_renyi: Callable[[Product], float],
    usual_loss: float,
    tolerance: float,
) -> Bounds:
    """`usual_loss` is a factor that converting from divergences nearly always costs."""
    bounds = of_pairs(product)
    if bounds.upper < 1e-295:
        # Seconds of quadrature could only confirm that the answer has underflowed.
        return bounds
    if not product.only_dominates:
        is_close = bounds.upper <= usual_loss * bounds.lower or is_within(bounds, tolerance)
        if not all(pair.is_attained() for pair, _ in product.factors):
            # These pairs are no witness, so the lower end only has to track the better bound.
            upper = min(bounds.upper, by_renyi(product))
            return Bounds(min(bounds.lower, upper), upper)
        # An infinite answer may come of a polygon's cut tail.
        return (
            bounds if is_close and bounds.upper < math.inf else at_most(bounds, by_renyi(product))
        )
    attained = cache(lambda: of_pairs(product.milder).lower)
    needs_quadrature = any(pair.renyi(1.0) is None for pair, _ in product.factors)
    if needs_quadrature and bounds.upper <= max(usual_loss, 1 + tolerance) * attained():
        return bounds
    upper = by_renyi(product)
    return at_most(bounds if bounds.lower <= upper else Bounds(attained(), math.inf), upper)


def _epsilon_of_pairs(product: Product, delta: float, tolerance: float) -> Bounds:
    is_rare = all(pair.total_variation_bound() <= delta for pair, _ in product.factors)
    if is_rare and product.total_variation_bound <= delta:
        return ZERO
    if step := product.single and product.single.as_subsampled_gaussian():
        return subsampled_gaussian_epsilon(step[0], step[1], delta)
    bounds = _numerically(
        product, EpsilonAt(delta), lambda pair: near_delta(pair, delta).epsilon(delta), tolerance
    )
    is_close = bounds.upper < math.inf and is_within(bounds, tolerance)
    has_level = (pair.level()[0] < math.inf for pair, _ in product.factors)
    if is_close and not product.single and not all(has_level):
        return bounds
    if (
        bounds.lower == 0 < bounds.upper < 1
        and _delta_of_pairs(product, 0, tolerance).upper <= delta
    ):
        return ZERO
    level_epsilon, level_delta = product.level
    bounds = at_most(bounds, level_epsilon if level_delta <= delta else math.inf)
    return at_most(bounds, gaussian_epsilon(Bounds(0.0, product.mu_limits.upper), delta).upper)


def _delta_of_pairs(product: Product, epsilon: float, tolerance: float) -> Bounds:
    if product.pure_epsilon.upper <= epsilon:
        return ZERO
    bounds = _numerically(
        product,
        DeltaAt(epsilon),
        lambda pair: near_epsilon(pair, epsilon).delta(epsilon),
        tolerance,
    )
    level_epsilon, level_delta = product.level
    unsampled = gaussian_delta(Bounds(0.0, product.mu_limits.upper), epsilon).upper
    return at_most(
        bounds,
        min(
            level_delta if level_epsilon <= epsilon else 1, unsampled, product.total_variation_bound
        ),
    )


def _numerically(
    product: Product, question: Question, of_pair: Callable[[Pair], Bounds], tolerance: float
) -> Bounds:
    if has_allocation(product.factors):
        return refined_answer(product.factors, question, tolerance)
    bounds = question.unknown
    if pair := product.single:
        bounds = reduce(larger, map(of_pair, {pair, pair.reversed()}))
        if is_within(bounds, tolerance):
            return bounds
    found = question.answer(product.factors, tolerance, both_ways=not product.symmetric)
    bounds = intersect(bounds, found)
    if is_within(bounds, tolerance):
        return bounds
    # The engine's lower bound fades just under a greatest loss, where one plain test is the best.
    tests = (question.proved_by(*joint_tests(one.factors)) for one in product.directions)
    return Bounds(min(max(bounds.lower, *tests), bounds.upper), bounds.upper)


def at_most(bounds: Bounds, upper: float) -> Bounds:
    """Add an upper bound on the release itself, which its dominating pair need not meet."""
    return Bounds(bounds.lower if bounds.lower <= upper else 0.0, min(bounds.upper, upper))


class Attacks:
    """Questions about the symmetric curve, which share it once it is computed."""

    def __init__(self, facts: Facts, tolerance: float) -> None:
        self._facts, self._tolerance = facts, tolerance
        self._curves: dict[tuple[float, bool], Enclosure] = {}
        self._mus: dict[float, Bounds] = {}

    def curve(self, floor: float = CURVE_FLOOR, *, both_ways: bool = True) -> Enclosure:
        product = self._facts.product
        floor = CURVE_FLOOR if floor >= CURVE_FLOOR or product.single else max(floor, 1e-290)
        if (floor, both_ways) not in self._curves:
            self._curves[floor, both_ways] = product.enclosure(
                floor=floor, tolerance=self._tolerance, both_ways=both_ways
            )
        return self._curves[floor, both_ways]

    def tpr(self, fpr: float) -> Bounds:
        product = self._facts.product
        if fpr == 0 and product.rho_limit < math.inf:
            return ZERO
        if product.symmetric and (curve := product.enclosure_near(np.array([fpr]))):
            return curve.tpr(fpr)
        return self.curve(fpr * self._tolerance / 10 or CURVE_FLOOR).tpr(fpr)

    def one_way_tpr(self, fpr: float) -> Bounds:
        """Of the better direction by itself, which can fall short of the hull of the two."""
        if self._facts.product.symmetric:
            return self.tpr(fpr)
        curve = self.curve(fpr * self._tolerance / 10 or CURVE_FLOOR, both_ways=False)
        back = Enclosure(curve.safe.inverse(), curve.optimistic.inverse())
        return larger(curve.tpr(fpr), back.tpr(fpr))

    def mu(self, slack: float) -> Bounds:
        if slack not in self._mus:
            self._mus[slack] = self._least_mu(slack)
        return self._mus[slack]

    def _least_mu(self, slack: float) -> Bounds:
        limits = self._facts.product.mu_limits
        if self._facts.is_gaussian and (slack == 0 or limits.upper in (0, math.inf)):
            return self._facts.gaussian_mu
        if slack == 0 and is_within(limits, 1e-9):
            return limits
        floor = slack / 1e4 or CURVE_FLOOR
        fitted = fit_mu(self.curve(floor), slack)
        # Where mu is set by a corner of the curve, it can be a little wider than the curve is.
        if is_within(fitted, 5 * self._tolerance) and not is_within(fitted, self._tolerance):
            finer = Attacks(self._facts, self._tolerance / 8).curve(floor)
            fitted = intersect(fitted, fit_mu(finer, slack))
        lower = fitted.lower if slack else max(fitted.lower, limits.lower)
        return at_most(Bounds(lower, max(lower, fitted.upper)), limits.upper)
