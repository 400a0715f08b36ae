"""The capacity for a table of gains or losses."""

import math
from abc import abstractmethod
from contextlib import suppress
from copy import copy

import numpy as np

from leakbound._numerics.bounds import Bounds
from leakbound._numerics.power_mean import logs_of
from leakbound._numerics.rounding import SLACK, Floats, up
from leakbound.flow._channels.labelled import Labelled
from leakbound.flow._measures.attackers.attacker import Attacker
from leakbound.flow._measures.attackers.narrowing import narrowed, scales_of
from leakbound.flow._measures.base import AVERAGE, Capacity, LeakageForm, rounding_of, uniform_on
from leakbound.flow._measures.closed_forms import (
    bayes_capacity,
    largest_distance,
    local_dp,
    used_columns,
)
from leakbound.flow._measures.means import (
    Average,
    Mean,
    applied,
    is_arithmetic,
    scale_of,
)
from leakbound.flow._solvers.envelopes import PLAIN, Scale
from leakbound.flow._solvers.linear_program import Unsolved
from leakbound.flow._solvers.strategies import by_strategies

_MOST_FACES, _LEAST_SHARE = 32, 1e-280
_STEEPEST = 600
"""The log of the most by which the mean's function may multiply a secret's share, on a face."""


class TableAttacker(Attacker):
    """Its guesses are the rows of a matrix."""

    _table: Labelled
    _mean: Average
    _outer: Average

    @property
    @abstractmethod
    def matrix(self) -> Floats: ...

    @property
    def _is_linear(self) -> bool:
        return is_arithmetic(self._mean) and is_arithmetic(self._outer)

    def _outer_mean(self) -> Average:
        return self._outer

    def _inner_mean(self) -> Average:
        return self._mean

    def _menu(self, secrets: int) -> Floats:
        return self.matrix

    def _range(self, secrets: int) -> tuple[float, float]:
        return float(self.matrix.min()), float(self.matrix.max())

    def _capacity(self, matrix: Floats, form: LeakageForm, tolerance: float) -> Capacity:
        if (by_faces := self._by_faces(matrix, form, tolerance)) is not None:
            return by_faces
        upper = self._ceiling(matrix, form)
        starts: list[Floats] = []
        has_programs = self._is_linear and not form.worst_case
        if has_programs and (form.additive or self.matrix.min() >= 0):
            # With no answer from the solver, the ceiling and the search still hold.
            with suppress(Unsolved):
                proved, starts = by_strategies(
                    used_columns(matrix),
                    self.matrix,
                    self._sign,
                    form.additive,
                    rounding_of(matrix) + rounding_of(self.matrix),
                )
                upper = min(upper, proved)
        return narrowed(
            self, matrix, form, tolerance, min(upper, self._by_means(matrix, form)), *starts
        )

    def _by_faces(self, matrix: Floats, form: LeakageForm, tolerance: float) -> Capacity | None:
        """At a power of 0 or less, one payoff of 0 at a possible secret makes a guess worth 0.

        So each set of secrets has its own guesses, before and after each output, with no such jump.
        """
        inner, is_paid = scale_of(self._mean), self.matrix > 0
        has_jumps = inner and inner.in_logs and inner.rate <= 0 and self.matrix.min() == 0
        if not (inner and has_jumps) or self._is_interior:
            return None
        # A loss of 0 before the output leaves nothing to leak.
        sets = np.atleast_2d(is_paid.all(axis=0))
        if self._sign > 0:
            kinds = np.unique(used_columns(matrix).T == 0, axis=0)
            # A face's edge is bounded with tiny shares for its zeros, which must not be felt.
            logs = np.log(self.matrix[is_paid])
            steepness = -inner.rate * np.ptp(logs) if len(logs) else 0.0
            if len(kinds) > _MOST_FACES or steepness > _STEEPEST:
                return None
            sets = np.vstack([is_paid, *(is_paid | ruled_out for ruled_out in kinds)])
            if self._counts_rare_outputs(form):
                sets = np.vstack([sets, kinds])
        faces: set[frozenset[int]] = set()
        for row in sets:
            paid = frozenset(np.flatnonzero(row).tolist())
            faces |= {paid, *(paid & face for face in faces)}
            if len(faces) > _MOST_FACES:
                return None
        upper, priors = 0.0, []
        for face in sorted(sorted(face) for face in faces if face):
            if capacity := self._inside(face, matrix, form, tolerance):
                edge, inside = np.zeros((2, len(matrix)))
                edge[face], inside[face] = capacity.prior, np.maximum(capacity.prior, _LEAST_SHARE)
                if capacity.lower == math.inf:
                    return Capacity(math.inf, math.inf, inside)
                upper = max(upper, capacity.upper)
                priors += [inside, edge, uniform_on(face[0], len(matrix))]
        if not priors:
            return self._searched(matrix, form, 0.0)
        # The face's own guesses are not those at its edge, so its lower bound may not hold there.
        lowers = [self._least_leakage(matrix, prior, form) for prior in priors]
        best = int(np.argmax(lowers))
        return Capacity(max(lowers[best], 0.0), max(lowers[best], upper), priors[best])

    def _inside(
        self, face: list[int], matrix: Floats, form: LeakageForm, tolerance: float
    ) -> Capacity | None:
        """Over priors that leave just these secrets possible. None if the posterior value is 0."""
        part, kept, rows = copy(self), self.matrix[:, face], used_columns(matrix[face])
        is_useful = ~((kept == 0) @ (rows > 0))
        earns = is_useful.any(axis=0)
        if not earns.any() or (self._one_zero_decides(form) and not earns.all()):
            return None
        part._table = Labelled(kept[is_useful.any(axis=1)])
        part._is_interior = not part.matrix.all() or self._counts_rare_outputs(form)
        if not form.additive and not part.matrix.all(axis=1).any():
            return Capacity(math.inf, math.inf, uniform_on(slice(None), len(face)))
        return part._capacity(rows, form, tolerance)

    def _one_zero_decides(self, form: LeakageForm) -> bool:
        """Whether the posterior value is 0 as soon as that of one output is."""
        outer = scales_of(self, form)[1]
        if outer is None and isinstance(self._outer, Mean):
            return bool(np.isinf(applied(self._outer.function, np.zeros(1))).all())
        return outer is not None and (outer.rate <= 0 if outer.in_logs else outer.rate == -math.inf)

    def _counts_rare_outputs(self, form: LeakageForm) -> bool:
        """Whether it is the least gain of any output. A face then has its own outputs too."""
        outer = scales_of(self, form)[1]
        return self._sign > 0 and outer is not None and outer.rate == -math.inf

    def _least_leakage(self, matrix: Floats, prior: Floats, form: LeakageForm) -> float:
        prior = np.maximum(prior, _LEAST_SHARE) if self._is_interior else prior
        return super()._least_leakage(matrix, prior, form)

    def _by_means(self, matrix: Floats, form: LeakageForm) -> float:
        """A bound from the capacity for all gains or losses, which the mean's function gives."""
        inner, outer = scale_of(self._mean), scale_of(self._outer)
        if inner is None or math.isinf(inner.rate) or (self.matrix.min() < 0 and not form.additive):
            return math.inf
        if inner == PLAIN and not form.additive:
            inner = Scale(1.0, in_logs=True)
        if outer == PLAIN and not form.additive:
            outer = Scale(1.0, in_logs=True)
        if inner.in_logs == form.additive or not inner.rate:
            return math.inf
        most = local_dp(matrix).upper
        is_milder = (
            outer
            and outer.in_logs == inner.in_logs
            and self._sign * outer.rate <= self._sign * inner.rate
        )
        if is_milder and not form.worst_case:
            is_gain = self._sign * inner.rate > 0
            most = bayes_capacity(matrix).upper if is_gain else most_loss_ratio(matrix, form)
        return up(most / abs(inner.rate))

    def _maximal(self, matrix: Floats, tolerance: float) -> Bounds:
        # A function of the secret sees a mixture of the rows, whose ceiling is no higher.
        return Bounds(
            self._capacity(matrix, AVERAGE, tolerance).lower, self._ceiling(matrix, AVERAGE)
        )

    def _ceiling(self, matrix: Floats, form: LeakageForm) -> float:
        least, most = float(self.matrix.min()), float(self.matrix.max())
        is_linear = is_arithmetic(self._mean) and (form.worst_case or self._is_linear)
        if form.additive:
            span = float(np.ptp(self.matrix, axis=1).max())
            share = largest_distance(matrix).upper if self._is_linear and not form.worst_case else 1
            return up(span * share if is_linear else most - least)
        if least < 0:
            return math.inf
        ceiling = up(math.log(most / least) + SLACK) if least else math.inf
        if not is_linear:
            return ceiling
        if self._sign < 0:
            return min(ceiling, most_loss_ratio(matrix, form))
        return min(ceiling, (local_dp if form.worst_case else bayes_capacity)(matrix).upper)


def most_loss_ratio(matrix: Floats, form: LeakageForm) -> float:
    """For any losses >= 0. A share of the channel says nothing, and leaves the prior loss."""
    if form.worst_case:
        return local_dp(matrix).upper
    return up(rounding_of(matrix) - float(logs_of(np.array(matrix.min(axis=0).sum()))))
