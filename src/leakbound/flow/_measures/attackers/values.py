"""Bounds on an attacker's values and on their means, which allow for round-off."""

import math

import numpy as np

from leakbound._numerics.power_mean import logs_of
from leakbound._numerics.rounding import SLACK, TINY, Floats
from leakbound.flow._measures.attackers.attacker import Attacker
from leakbound.flow._measures.base import rounding_of
from leakbound.flow._measures.closed_forms import least_probability
from leakbound.flow._solvers.branch_and_bound import DRIFT
from leakbound.flow._solvers.envelopes import PLAIN, Scale, is_within


class Values:
    """Those of one attacker, channel and form of leakage."""

    def __init__(
        self, measure: Attacker, matrix: Floats, inner: Scale, outer: Scale, additive: bool
    ) -> None:
        self.measure, self.matrix, self.inner, self.outer = measure, matrix, inner, outer
        self.additive, self.side, self.secrets = additive, measure._sign, len(matrix)
        self.least, self.most = measure._range(len(matrix))
        self.is_worst_case = self.side * outer.rate == math.inf
        self.excess = self.side * rate_above(inner, outer)
        """Positive if the outer mean is the keener of the two."""
        self.is_milder = self.excess <= 0 or (
            math.isnan(self.excess)
            and is_within(outer, inner, np.array([self.least, self.most]), self.side)
        )
        self.has_jumps = math.isinf(inner.rate) or (inner.in_logs and inner.rate <= 0)
        """Whether one payoff, however unlikely, can make a value 0."""
        self._allow_for_round_off()

    def _allow_for_round_off(self) -> None:
        """From how far a relative error in its weights can move each mean."""
        self.error = rounding_of(self.matrix) + DRIFT
        size = max(abs(self.least), abs(self.most))
        spread = math.log(self.most) - math.log(self.least) if self.least > 0 else 1500
        self.relative, self.absolute, self.is_accurate = 32 * self.error, TINY * (1 + size), True
        is_faint = least_probability(self.matrix) < 1e-150
        for scale in (self.inner, self.outer):
            if scale.in_logs and math.isfinite(scale.rate):
                self.relative += 4 * self.error * min(1 / (abs(scale.rate) + 1e-9), spread + 8)
            elif math.isfinite(scale.rate) and (scale != PLAIN or self.least < 0):
                self.absolute += 16 * self.error * size
            if is_faint and math.isfinite(scale.rate):
                # Weights may underflow, which only a steep mean could notice.
                self.absolute += 1e-30 * size
                steepness = abs(scale.rate) * (spread if scale.in_logs else 2 * size)
                is_mild = steepness <= 200 or (scale.in_logs and scale.rate > 0)
                self.is_accurate &= is_mild and not (scale.in_logs and abs(scale.rate) > 8)
        self.resolution = 8 * (self.relative * (size if self.additive else 1))
        self.resolution += 8 * self.absolute / (1 if self.additive else size or 1)

    def widened(self, values: Floats, side: int) -> Floats:
        """Of the measure's own values."""
        moved = values + side * (self.relative * np.abs(values) + self.absolute)
        return np.maximum(moved, 0.0) if self.least >= 0 else moved

    def mean(self, scale: Scale, weights: Floats, values: Floats, side: int) -> Floats:
        """A bound on it, which is 0 if all the values are, as that of a ratio needs."""
        means = scale.mean(weights, values)
        if scale.in_logs:
            means = np.maximum(means + side * (self.relative * means + self.absolute), 0.0)
        else:
            sizes = np.abs(values)
            sizes = scale.mean(weights, sizes) if scale == PLAIN else sizes.max(axis=-1)
            means = means + side * (self.relative * sizes + self.absolute)
        if self.least > 0:
            return np.asarray(means)
        return np.where(((weights > 0) & (values != 0)).any(axis=-1), means, 0.0)

    def leakages(self, after: Floats, before: Floats) -> Floats:
        """The most that it can be at any mixture of the values along the last axis."""
        if self.additive:
            most: Floats = (self.side * (after - before)).max(axis=-1)
            return np.where(np.isnan(most), np.inf, most + SLACK * np.abs(most))
        top, bottom = (after, before)[:: self.side]
        top, bottom = np.broadcast_arrays(top, bottom)
        ratios = np.max(top / bottom, axis=-1, where=bottom > 0, initial=0.0) * (1 + SLACK)
        holds = ((bottom > 0) | (top <= ratios[..., None] * bottom * (1 + SLACK))).all(axis=-1)
        logs = logs_of(ratios + TINY)
        return np.where(holds & ~np.isnan(logs), logs + SLACK * np.abs(logs), np.inf)


def rate_above(inner: Scale, outer: Scale) -> float:
    """By how much the outer mean's power or rate is the higher. NaN unless they are of one kind."""
    if math.isinf(outer.rate):
        return outer.rate
    if inner.in_logs == outer.in_logs:
        return outer.rate - inner.rate
    if PLAIN in (inner, outer):
        return outer.rate - 1 if inner == PLAIN else 1 - inner.rate
    return math.nan


def shares_of(weights: Floats) -> Floats:
    """Divided by their sum along the last axis. However tiny, what is positive stays so."""
    totals = weights.sum(axis=-1, keepdims=True)
    return np.where(weights > 0, np.maximum(weights / totals, math.ulp(0.0)), 0.0)
