"""The Renyi divergences of two densities, by closed-form integrals in ball arithmetic."""

import math
from fractions import Fraction

from flint import arb

from leakbound._numerics.bounds import INFINITE, UNKNOWN, Bounds
from leakbound._privacy_loss.pairs.densities.laws import Density, Formula, Place, Terms, ball
from leakbound._privacy_loss.pairs.densities.stretches import floats_around, shared_formulas


def density_renyi(p: Density, q: Density, order: float) -> Bounds:
    """Of P from Q, at a finite order of 1 or more."""
    total, tilt = arb(0), Fraction(order) - 1
    for start, end, first, second in shared_formulas(p, q):
        if not first:
            continue
        if not second:
            return INFINITE
        own = Formula(start, end, first.constant, first.terms)
        constant, loss = first.constant - second.constant, first.terms.plus(-1, second.terms)
        if tilt:
            part = _integral(
                Formula(
                    start, end, own.constant + ball(tilt) * constant, own.terms.plus(tilt, loss)
                )
            )
        else:
            part = _mean(own, constant, loss)
        if part is None:
            return INFINITE
        total += part
    divergence = total.log() / ball(tilt) if tilt else total
    if not divergence.is_finite():
        return UNKNOWN
    found = floats_around(divergence)
    return Bounds(max(found.lower, 0.0), found.upper)


def _mean(density: Formula, constant: arb, loss: Terms) -> arb:
    """The integral of the loss against one formula of a density."""
    start, end, height, own = density
    if loss.log or loss.log_rest or own.log or own.log_rest:
        a, b = ball(own.log + 1), ball(own.log_rest + 1)
        if end == math.inf:
            rate = ball(-own.linear)
            return (
                constant
                + ball(loss.linear) * a / rate
                + ball(loss.log) * (a.digamma() - rate.log())
            )
        logs = ball(loss.log) * a.digamma() + ball(loss.log_rest) * b.digamma()
        return constant + logs - ball(loss.log + loss.log_rest) * (a + b).digamma()

    def across(power: int) -> arb:
        """The change in x^power times the density, from the start to the end."""
        low, high = (
            arb(0)
            if isinstance(x, float)
            else ball(x**power) * (height + ball(own.linear * x + own.square * x * x)).exp()
            for x in (start, end)
        )
        return high - low

    # The moments follow from integration by parts.
    mass = height.exp() * _of_quadratic(start, end, own.linear, own.square)
    if own.square:
        first = (across(0) - ball(own.linear) * mass) / ball(2 * own.square)
        second = (across(1) - mass - ball(own.linear) * first) / ball(2 * own.square)
    elif own.linear:
        first = (across(1) - mass) / ball(own.linear)
        second = (across(2) - 2 * first) / ball(own.linear)
    else:
        first, second = across(2) / 2, across(3) / 3
    return constant * mass + ball(loss.linear) * first + ball(loss.square) * second


def _integral(formula: Formula) -> arb | None:
    """Of the exponential of the formula, or None if that diverges."""
    start, end, constant, terms = formula
    a, b = terms.log + 1, terms.log_rest + 1
    if terms.log or terms.log_rest:
        # Such a formula is the whole support of two betas, or of two gammas.
        if a <= 0 or b <= 0 or (end == math.inf and terms.linear >= 0):
            return None
        if end == math.inf:
            return (constant + ball(a).lgamma() - ball(a) * ball(-terms.linear).log()).exp()
        return (constant + ball(a).lgamma() + ball(b).lgamma() - ball(a + b).lgamma()).exp()
    for place, sign in ((start, -1), (end, 1)):
        if isinstance(place, float) and (terms.square or sign * terms.linear) >= 0:
            return None
    return constant.exp() * _of_quadratic(start, end, terms.linear, terms.square)


def _of_quadratic(start: Place, end: Place, linear: Fraction, square: Fraction) -> arb:
    if not square:
        if not linear:
            return ball(Fraction(end - start))
        low, high = (
            arb(0) if isinstance(place, float) else ball(linear * place).exp()
            for place in (start, end)
        )
        return (high - low) / ball(linear)
    centre, root = -linear / (2 * square), ball(abs(square)).sqrt()
    height = ball(-square * centre**2).exp() * arb.pi().sqrt() / (2 * root)
    # The tail that is the smaller keeps its precision.
    sign = -1 if end < centre else 1

    def antiderivative(place: Place) -> arb:
        if isinstance(place, float):
            return arb(0 if sign * place > 0 else -2 * sign)
        z = root * ball(place - centre)
        return z.erfi() if square > 0 else -sign * (sign * z).erfc()

    return height * (antiderivative(end) - antiderivative(start))
