"""g-leakage: gain and loss functions as matrices, under generalized means."""

import math
from collections.abc import Hashable, Iterable
from contextlib import suppress
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np

from leakbound._core.errors import located
from leakbound._core.files import FilePath, as_path
from leakbound._numerics.bounds import Bounds
from leakbound._numerics.power_mean import logs_of
from leakbound._numerics.rounding import SLACK, TINY, Floats, up
from leakbound.flow._channels.channel import Channel
from leakbound.flow._channels.labelled import Labelled, Labels, as_labelled, matching
from leakbound.flow._channels.matrix_file import read_matrix
from leakbound.flow._measures.attackers import Attacker
from leakbound.flow._measures.base import AVERAGE, Capacity, LeakageForm, Posteriors, rounding_of
from leakbound.flow._measures.closed_forms import (
    bayes_capacity,
    largest_distance,
    least_probability,
    local_dp,
    used_columns,
)
from leakbound.flow._measures.means import (
    ARITHMETIC,
    Average,
    is_arithmetic,
    require_mean,
    scale_of,
)
from leakbound.flow._measures.recognition import recognised
from leakbound.flow._solvers.envelopes import PLAIN, Scale
from leakbound.flow._solvers.linear_program import Unsolved
from leakbound.flow._solvers.strategies import by_strategies

_MOST_FACES = 32


class Payoff(Attacker):
    def __init__(
        self,
        matrix: object,
        *,
        mean: Average = ARITHMETIC,
        outer_mean: Average | None = None,
        guesses: Iterable[Hashable] | None = None,
        secrets: Iterable[Hashable] | None = None,
    ) -> None:
        self._table = as_labelled("matrix", matrix, guesses=guesses, secrets=secrets)
        self._table.values.flags.writeable = False
        self._mean = require_mean("mean", mean)
        self._outer = mean if outer_mean is None else require_mean("outer_mean", outer_mean)

    @classmethod
    def load(
        cls,
        path: FilePath,
        *,
        mean: Average = ARITHMETIC,
        outer_mean: Average | None = None,
        labels: str | None = None,
        decimal: str | None = None,
        encoding: str | None = None,
    ) -> Self:
        """Read the matrix from a file.

        Args:
            path: A CSV, TSV or xlsx file, with a row for each guess.
            mean: The mean over the secrets; by default the expectation.
            outer_mean: The mean over the outputs; by default the same as `mean`.
            labels: Which labels the file has, if that is in doubt: "none", "rows", "columns" or
                "both".
            decimal: The decimal mark, "." or ",", if that is in doubt.
            encoding: The encoding of a text file that is not UTF-8.
        """
        file = as_path(path)
        table = read_matrix(file, "payoffs", labels=labels, decimal=decimal, encoding=encoding)
        with located(str(file)):
            return cls(table, mean=mean, outer_mean=outer_mean)

    @property
    def matrix(self) -> Floats:
        """A row for each guess, and a column for each secret. It is read-only."""
        return self._table.values

    def __repr__(self) -> str:
        guesses, secrets = self.matrix.shape
        return f"<{type(self).__name__} of {guesses} guesses and {secrets} secrets>"

    @property
    def _is_linear(self) -> bool:
        return is_arithmetic(self._mean) and is_arithmetic(self._outer)

    def _for(self, channel: Channel) -> Self:
        count, name = len(channel.matrix), type(self).__name__.lower()
        size, of = self.matrix.shape[1], "the secrets; a row is a guess, and a column a secret"
        order = matching(name, self._table.columns, size, channel._table.rows, count, of)
        if order == list(range(count)):
            return self
        matched = copy(self)
        matched._table = replace(
            self._table, values=self.matrix[:, order], columns=channel._table.rows
        )
        return matched

    def _recognised(self) -> Self:
        known, ends = copy(self), (float(self.matrix.min()), float(self.matrix.max()))
        known._mean, known._outer = recognised(self._mean, *ends), recognised(self._outer, *ends)
        return known

    def _outer_mean(self) -> Average:
        return self._outer

    def _inner_mean(self) -> Average:
        return self._mean

    def _menu(self) -> Floats:
        return self.matrix

    def _payoffs(self, beliefs: Floats) -> Floats:
        best: Floats = self.matrix[self._scores(beliefs).argmax(axis=1)]
        return best

    def _range(self, secrets: int) -> tuple[float, float]:
        return float(self.matrix.min()), float(self.matrix.max())

    def _errors(
        self, matrix: Floats, prior: Floats, form: LeakageForm, before: float, after: float
    ) -> tuple[float, float]:
        if after == 0 and self._sign < 0:
            # A loss of 0 is exact where some guess loses nothing at any secret that is left.
            is_free = ~((self.matrix != 0) @ ((matrix > 0) & (prior > 0)[:, None])).all(axis=0)
            is_free = is_free[(prior > 0) @ (matrix > 0)]
            if self.matrix.min() == 0 and (is_free.any() if form.worst_case else is_free.all()):
                return self._errors(matrix, prior, form, before, before or 1.0)[0], 0.0
        scales = scale_of(self._mean), PLAIN if form.worst_case else scale_of(self._outer)
        powers = [1 if one == PLAIN else one.rate if one and one.in_logs else 0 for one in scales]
        if self.matrix.min() < 0 or min(map(abs, powers)) < 0.25:
            return super()._errors(matrix, prior, form, before, after)
        # Nothing cancels in a power mean, so a small value is precise, and one of 0 may be exact.
        least = min(least_probability(one) for one in (matrix, prior, self.matrix))
        floor = 0.0 if least > 1e-12 else 1e-300 ** (1 / max(*map(abs, powers), 1))
        floor *= 1 + float(self.matrix.max())
        error = 16 * rounding_of(matrix) + 2000 * SLACK * (not self._is_linear)
        ceiling = self._value_error(matrix, prior, form)
        return min(error * before + floor, ceiling), min(error * after + floor, ceiling)

    def _value_error(self, matrix: Floats, prior: Floats, form: LeakageForm) -> float:
        sizes = np.abs(self.matrix).max(axis=0)
        is_average = self._is_linear and not form.worst_case
        return rounding_of(matrix) * float(prior @ sizes if is_average else 8 * sizes.max()) + TINY

    def _evaluations(self, matrix: Floats) -> int:
        return max(super()._evaluations(matrix) // (1 + len(self.matrix) // 10), 20)

    def _scores(self, beliefs: Floats, shortfalls: Floats | None = None) -> Floats:
        """For each belief and guess, with the sign that makes more better."""
        if is_arithmetic(self._mean):
            return self._sign * (beliefs @ self.matrix.T)
        if shortfalls is None:
            return self._sign * np.array([self._mean._of(beliefs, row) for row in self.matrix]).T
        means = [self._mean._of_faint(beliefs, shortfalls, row) for row in self.matrix]
        return self._sign * np.array(means).T

    def _values(self, beliefs: Floats, prior: Floats, shortfalls: Floats | None = None) -> Floats:
        best: Floats = self._sign * self._scores(beliefs, shortfalls).max(axis=1)
        return best

    def _guesses(
        self, beliefs: Floats, prior: Floats, secrets: Labels, shortfalls: Floats | None = None
    ) -> list[Any]:
        labels = self._table.rows or range(len(self.matrix))
        return [labels[at] for at in self._scores(beliefs, shortfalls).argmax(axis=1)]

    def _values_after(self, seen: Posteriors, prior: Floats) -> Floats:
        return self._values(seen.inners, prior, seen.shortfalls)

    def _guesses_after(self, seen: Posteriors, prior: Floats, secrets: Labels) -> list[Any]:
        return self._guesses(seen.inners, prior, secrets, seen.shortfalls)

    def _after(self, matrix: Floats, prior: Floats, worst_case: bool) -> float:
        if worst_case or not self._is_linear:
            return super()._after(matrix, prior, worst_case)
        return self._sign * float(self._joint_scores(matrix, prior).max(axis=0).sum())

    def _joint_scores(self, matrix: Floats, prior: Floats) -> Floats:
        scores: Floats = (self.matrix * (self._sign * prior)) @ matrix
        return scores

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
        return self._narrowed(
            matrix, form, tolerance, min(upper, self._by_means(matrix, form)), *starts
        )

    def _by_faces(self, matrix: Floats, form: LeakageForm, tolerance: float) -> Capacity | None:
        """At a power of 0 or less, one payoff of 0 at a possible secret makes a guess worth 0.

        If no output rules a secret out, each set of secrets has its own guesses, with no such jump.
        """
        inner, is_paid = scale_of(self._mean), self.matrix > 0
        has_jumps = inner and inner.in_logs and inner.rate <= 0 and self.matrix.min() == 0
        if not has_jumps or not used_columns(matrix).all():
            return None
        faces: set[frozenset[int]] = set()
        for row in is_paid if self._sign > 0 else [is_paid.all(axis=0)]:
            paid = frozenset(np.flatnonzero(row).tolist())
            faces |= {paid, *(paid & face for face in faces)}
            if len(faces) > _MOST_FACES:
                return None
        found = []
        for face in sorted(sorted(face) for face in faces if face):
            part, kept = copy(self), self.matrix[:, face]
            part._table = Labelled(kept[kept.all(axis=1)])
            capacity, prior = part._capacity(matrix[face], form, tolerance), np.zeros(len(matrix))
            prior[face] = np.maximum(capacity.prior, 1e-100)
            found.append(replace(capacity, prior=prior))
        if not found:
            return self._searched(matrix, form, 0.0)
        best = max(found, key=lambda capacity: capacity.lower)
        return replace(best, upper=max(capacity.upper for capacity in found))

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


class Gain(Payoff):
    """g-leakage: the attacker makes the guess whose mean gain is largest.

    See Alvim, Chatzikokolakis, Palamidessi and Smith (2012), "Measuring Information Leakage Using
    Generalized Gain Functions".

    Args:
        matrix: The gain function, as `matrix[guess, secret]`.
        mean: The mean over the secrets that ranks the guesses; by default the expectation.
        outer_mean: The mean over the outputs; by default the same as `mean`.
        guesses: The labels of the rows.
        secrets: The labels of the columns.

    >>> from leakbound import flow
    >>> near = flow.Gain([[1, 0.5, 0], [0.5, 1, 0.5], [0, 0.5, 1]])
    >>> round(flow.leakage(flow.geometric(epsilon=2, categories=3), measure=near), 4)
    0.3168
    """


class Loss(Payoff):
    """Leakage for a loss function. Its value is an uncertainty, which the output lowers.

    Args:
        matrix: The loss function, as `matrix[guess, secret]`.
        mean: The mean over the secrets that ranks the guesses; by default the expectation.
        outer_mean: The mean over the outputs; by default the same as `mean`.
        guesses: The labels of the rows.
        secrets: The labels of the columns.
    """

    _sign = -1


def secrets_of(payoff: Payoff) -> Labels | None:
    """The labels of its columns, if it has any."""
    return payoff._table.columns


def most_loss_ratio(matrix: Floats, form: LeakageForm) -> float:
    """For any losses >= 0. A share of the channel says nothing, and leaves the prior loss."""
    if form.worst_case:
        return local_dp(matrix).upper
    return up(rounding_of(matrix) - float(logs_of(np.array(matrix.min(axis=0).sum()))))
