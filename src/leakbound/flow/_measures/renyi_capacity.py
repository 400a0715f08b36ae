"""The Renyi capacity, max_P I(P) = min_q max_x D(C[x] || q), with a witness for each side.

Sibson's information at any P is a lower bound, and the largest divergence from any q an upper one.
"""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.special import exprel

from leakbound._numerics.power_mean import log_power_mean, logs_of
from leakbound._numerics.rounding import SLACK, Floats
from leakbound.flow._measures.base import Capacity, bounded, capped, rounding_of, uniform_on
from leakbound.flow._measures.closed_forms import (
    bayes_capacity,
    divergences,
    least_probability,
    log_error,
    used_columns,
)
from leakbound.flow._solvers.linear_program import as_distribution, matrix_game
from leakbound.flow._solvers.power_sum import PowerSum, optimum_by_rows
from leakbound.flow._solvers.prior_search import best_subset

_LEAST_LOG = -750.0
_NEAR_ZERO = 1e-3
_LEAST_HELD, _CUTS = -700.0, np.linspace(0, 1, 9)


def power_of(order: float) -> float:
    """(order - 1) / order, with its limits."""
    return -math.inf if order == 0 else 1.0 if order == math.inf else (order - 1) / order


def renyi_capacity(matrix: Floats, order: float, tolerance: float) -> Capacity:
    ceiling = bayes_capacity(matrix)
    if order == math.inf:
        return ceiling
    if order == 0:
        matrix = (matrix > 0) / (matrix > 0).sum(axis=1, keepdims=True)
    problem = _Problem(used_columns(matrix), order)
    witnesses = []
    if order >= 1e-9:
        excess = lambda probabilities: problem.excess(probabilities) - tolerance / 2  # noqa: E731
        probabilities = optimum_by_rows(
            len(matrix), problem.restricted, excess, tolerance * order / 4
        )
        witnesses.append(problem.certified(probabilities, problem.best_q(probabilities)))
    if order < _NEAR_ZERO and not any(w.upper - w.lower <= tolerance for w in witnesses):
        probabilities, q = matrix_game((problem.matrix > 0).astype(float))
        witnesses.append(problem.certified(probabilities, logs_of(q)))
    best = max(witnesses, key=lambda witness: witness.lower)
    return capped(best, min(witness.upper for witness in (ceiling, *witnesses)))


class _Problem:
    def __init__(self, matrix: Floats, order: float) -> None:
        self.matrix, self.logs, self.order = matrix, logs_of(matrix), order
        self._log_error = log_error(matrix)

    def restricted(self, rows: np.ndarray) -> PowerSum:
        matrix = used_columns(self.matrix[rows])
        logs = logs_of(matrix)
        peaks = logs.max(axis=0)
        gaps, offsets = logs - peaks, None
        if abs(self.order - 1) < 0.1:
            finite = np.where(gaps > -np.inf, gaps, 0.0)
            bent = finite * exprel((self.order - 1) * finite) if self.order != 1 else finite
            offsets = self.order * (matrix * bent).sum(axis=1)
        return PowerSum(np.exp(self.order * gaps), peaks, 1 / self.order, offsets)

    def best_q(self, probabilities: Floats) -> Floats:
        rows = probabilities > 0
        return log_power_mean(probabilities[rows], self.logs[rows].T, self.order)[0]

    def excess(self, probabilities: Floats) -> Floats:
        """By how much each row's divergence is over the information at these probabilities."""
        if self.order == 1:
            plain = self._negentropies - self.matrix @ logs_of(probabilities @ self.matrix + 1e-300)
            return plain - float(probabilities @ plain)
        if self._powers is not None:
            sums = probabilities @ self._powers + 1e-300
            slopes = self._powers @ sums ** (1 / self.order - 1)
            return logs_of(slopes / (probabilities @ slopes)) / (self.order - 1)
        found = self._divergences(self.best_q(probabilities))[0]
        return found - log_power_mean(probabilities, found, self.order - 1)[0]

    @cached_property
    def _negentropies(self) -> Floats:
        found: Floats = np.einsum("xy,xy->x", self.matrix, np.maximum(self.logs, _LEAST_LOG))
        return found

    @cached_property
    def _powers(self) -> Floats | None:
        """The entries to the power of the order, if plain products of them lose no accuracy."""
        smallest = least_probability(self.matrix)
        if self.order > 0.2 and abs(self.order - 1) > 0.1 and smallest**self.order > 1e-100:
            powers: Floats = np.exp(self.order * self.logs)
            return powers
        return None

    def certified(self, probabilities: Floats, log_q: Floats) -> Capacity:
        found, errors = self._divergences(log_q)
        upper = float((found + errors).max())
        return Capacity(min(self.least_information(probabilities), upper), upper, probabilities)

    def _divergences(self, log_q: Floats) -> tuple[Floats, Floats]:
        log_q = np.maximum(log_q - log_q.max(), _LEAST_LOG)
        log_q -= math.log(np.exp(log_q).sum())
        found, errors = divergences(self.matrix, self.logs, log_q, self.order)
        return found, errors + self._log_error - SLACK * log_q.min()

    def least_information(self, probabilities: Floats) -> float:
        """Sibson's, as a mean over the outputs of each posterior's divergence from the prior."""
        # Leaving out what could underflow only gives the information at a prior next to this one.
        rows = probabilities > 1e-100
        matrix, prior = (
            used_columns(self.matrix[rows]),
            probabilities[rows] / probabilities[rows].sum(),
        )
        peaks = matrix.max(axis=0)
        ratios = (matrix / peaks).T
        sums = ratios @ prior
        lifts = ratios / sums[:, None]
        # A weight that underflowed to 0 would drop a term that matters at a small order.
        weights = np.maximum(lifts * prior, (lifts > 0) * math.ulp(0.0))
        pointwise, errors = log_power_mean(weights, logs_of(lifts), self.order - 1)
        value, error = log_power_mean(sums * peaks, pointwise - 2 * errors, power_of(self.order))
        allowance = self._log_error + rounding_of(self.matrix) * np.ptp(pointwise)
        return max(float(value - 2 * error - allowance), 0.0)


def arimoto_capacity(matrix: Floats, order: float, tolerance: float) -> Capacity:
    if order == 0:
        return _support_capacity(matrix, tolerance)
    found = renyi_capacity(matrix, order, tolerance)
    if order == math.inf:
        return found
    # Arimoto's information at a prior is Sibson's at that prior to the power of the order.
    gaps = logs_of(found.prior / found.prior.max())
    with np.errstate(over="ignore"):
        logs = gaps / order
    if found.prior[logs < _LEAST_HELD].sum() < tolerance / 1000:
        return replace(found, prior=as_distribution(np.exp(logs)))
    # No floats hold that prior. Each entry that is too small is raised, or else dropped.
    problem, tried = _Problem(used_columns(matrix), order), []
    for least in np.quantile(
        np.append(gaps[logs < _LEAST_HELD].clip(-99), 0), _CUTS, method="higher"
    ):
        is_kept = (logs >= _LEAST_HELD) | (gaps >= least)
        prior = as_distribution(np.exp(np.maximum(logs, _LEAST_HELD)) * is_kept)
        tilt = as_distribution(np.exp(order * logs_of(prior)))
        tried.append(
            Capacity(min(problem.least_information(tilt), found.upper), found.upper, prior)
        )
    return max(tried, key=lambda capacity: capacity.lower)


def _support_capacity(matrix: Floats, tolerance: float) -> Capacity:
    """At order 0 only the set of possible secrets matters, and finding the best is NP-hard."""
    value, rows, is_exact = best_subset(
        (matrix > 0).astype(float), np.add, lambda left, sizes: np.log(sizes / left.max(axis=-1))
    )
    found = bounded(value, rounding_of(matrix), uniform_on(rows, len(matrix)))
    return (
        found
        if is_exact
        else replace(found, upper=max(renyi_capacity(matrix, 0, tolerance).upper, found.lower))
    )
