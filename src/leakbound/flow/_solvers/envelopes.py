"""Bounds on one power or exponential mean by another, which hold for all weights at once.

They are exact to second order in the range of the values, and allow for their own round-off. A
`side` of 1 asks for an upper bound, and -1 for a lower one. Values run along the last axis.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from leakbound._numerics.power_mean import log_power_mean
from leakbound._numerics.rounding import SLACK, Floats

_FLAT = 1e-100


@dataclass(frozen=True)
class Scale:
    """The exponential mean of this rate. Taken of the values' logarithms, it is a power mean."""

    rate: float
    in_logs: bool

    def mean(self, weights: Floats, values: Floats) -> Floats:
        if self == PLAIN:
            total: Floats = np.einsum("...i,...i", weights, values)
            return total
        return self.out(log_power_mean(weights, self.into(values, 1), self.rate)[0], 1)

    def into(self, values: Floats, side: int) -> Floats:
        return side * (np.log(np.maximum(values, 0.0)) if self.in_logs else values)

    def out(self, levels: Floats, side: int) -> Floats:
        return np.exp(side * levels) if self.in_logs else side * levels


PLAIN = Scale(0.0, in_logs=False)
"""The arithmetic mean."""


def bent(gaps: Floats, rate: Any) -> Floats:
    """(exp(rate gap) - 1) / rate: the function whose average gives the mean, with slope 1 at 0."""
    curved: Floats = np.where(np.abs(rate) > _FLAT, np.expm1(rate * gaps) / rate, gaps)
    return curved


def unbent(heights: Floats, rate: Any) -> Floats:
    """At least the inverse of `bent`, if the heights have a few roundings. Infinite beyond it."""
    heights = heights * (1 + SLACK * np.sign(heights))
    return np.where(np.abs(rate) > _FLAT, np.log1p(np.maximum(rate * heights, -1)) / rate, heights)


def nonnegative(values: Floats, side: int) -> Floats:
    """Values that a power mean can take, and that still bound a number which is not negative."""
    is_negative = values < 0
    return np.where(is_negative if side > 0 else is_negative.any(-1, keepdims=True), 0.0, values)


def is_within(first: Scale, second: Scale, ends: Floats, side: int) -> bool:
    """Whether the second mean bounds the first, on all values between these two."""
    if (first.in_logs or second.in_logs) and ends.min() < 0:
        return False
    return bool(side * _rate_in(second.in_logs, first, ends, side) <= side * second.rate)


def converted(values: Floats, weights: Floats, source: Scale, target: Scale, side: int) -> Floats:
    """Values whose target mean bounds the source mean of these, and is nearest at these weights.

    A value of weight 0 must have weight 0 wherever the bound is used.
    """
    if source == target:
        return values
    if source.in_logs or target.in_logs:
        values = nonnegative(values, side)
    seen = weights > 0
    extreme = side * np.max(side * values, axis=-1, where=seen, initial=-np.inf, keepdims=True)
    values = np.where(seen, values, np.where(np.isinf(extreme), 1.0, extreme))
    in_logs = source.in_logs if target == PLAIN else target.in_logs
    scale = Scale(0.0, in_logs)
    first = side * _rate_in(in_logs, source, values, side)
    second = side * _rate_in(in_logs, target, values, side)
    if np.all(first <= second):
        return values
    levels = scale.into(values, side)
    top = levels.max(axis=-1, keepdims=True)
    centre = source.mean(weights, values)[..., None]
    # Touching at 0 keeps a value of 0, which the bound on a ratio needs.
    if not in_logs:
        centre = np.where((values == 0).any(axis=-1, keepdims=True), 0.0, centre)
    # So near the top, every height is one that the target's function takes.
    touch = np.fmax(scale.into(centre, side), top - 0.5 / np.maximum(abs(first), abs(second)))
    gaps = np.where(first * (levels - touch) > 50, np.divide(50, first), levels - touch)
    moved = _raised(touch, unbent(bent(gaps, first), second), scale, levels)
    is_found = (
        np.isfinite(first) & np.isfinite(touch) & (moved < np.inf).all(axis=-1, keepdims=True)
    )
    bounds = np.where(is_found, scale.out(moved, side), extreme)
    return np.where(first <= second, values, bounds)


def reweighted(values: Floats, factors: Floats, scale: Scale, side: int, error: float) -> Floats:
    """Two rows of values, whose means each bound that of these at weights times the factors.

    They are McCormick's envelopes of a ratio. The factors have this relative error, and the rows
    run along the last axis but one.
    """
    rate, seen = side * scale.rate, factors > 0
    levels = scale.into(values, side)
    top = np.max(levels, axis=-1, where=seen, initial=-np.inf, keepdims=True)
    levels = np.where(seen, levels, top)
    shares = factors / factors.max(axis=-1, keepdims=True) * (1 - error)
    if rate >= 0:
        first = _raised(top, unbent(shares * bent(_gap(levels, top), rate), rate), scale, levels)
    else:
        heights = (1 - shares) * bent(_gap(top, levels), rate)
        first = _raised(levels, unbent(heights, rate), scale, top)
    first = np.fmin(first, _raised(top, np.zeros(1), scale, top))
    excess = factors / factors.min(axis=-1, keepdims=True) * (1 + error) - 1
    bottom = levels.min(axis=-1, keepdims=True)
    shifts = unbent(-excess * bent(_gap(bottom, levels), rate), rate)
    second = _raised(levels, shifts, scale, bottom)
    second = np.where(
        (shifts < 50 / max(abs(rate), 1e-9)).all(axis=-1, keepdims=True), second, first
    )
    return scale.out(np.stack([first, second], axis=-2), side)


def _gap(levels: Floats, others: Floats) -> Floats:
    return np.where(levels == others, 0.0, levels - others)


def _raised(levels: Floats, shifts: Floats, scale: Scale, others: Floats) -> Floats:
    """Their sum, with the round-off of a formula that took these levels and the others."""
    sizes = np.abs(levels) + np.abs(shifts) + np.where(np.isinf(others), 0.0, np.abs(others))
    total = levels + shifts
    return np.where(np.isinf(total), total, total + 4 * SLACK * (sizes + scale.in_logs))


def _rate_in(in_logs: bool, scale: Scale, values: Floats, side: int) -> Any:
    """The rate of a mean of the wanted kind that bounds this one over the range of the values.

    One mean is above another wherever its function has the larger f''/f'.
    """
    if scale.in_logs == in_logs:
        return scale.rate
    if scale == PLAIN:
        return 1.0
    sizes = np.abs(values)
    rates = 1 + scale.rate * sizes if in_logs else (scale.rate - 1) / sizes
    rates = side * np.max(side * rates, axis=-1, keepdims=True)
    return rates + side * SLACK * (np.abs(rates) + in_logs)
