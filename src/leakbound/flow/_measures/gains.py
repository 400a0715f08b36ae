"""g-leakage: gain and loss functions as matrices, under generalized means."""

from collections.abc import Hashable, Iterable
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np

from leakbound._core.errors import located
from leakbound._core.files import FilePath, as_path
from leakbound._numerics.rounding import SLACK, TINY, Floats
from leakbound.flow._channels.channel import Channel
from leakbound.flow._channels.labelled import Labels, as_labelled, matching
from leakbound.flow._channels.matrix_file import read_matrix
from leakbound.flow._measures.attackers.tables import TableAttacker
from leakbound.flow._measures.base import LeakageForm, Posteriors, rounding_of
from leakbound.flow._measures.closed_forms import (
    least_probability,
)
from leakbound.flow._measures.means import (
    ARITHMETIC,
    Average,
    is_arithmetic,
    require_mean,
    scale_of,
)
from leakbound.flow._measures.recognition import recognised
from leakbound.flow._solvers.envelopes import PLAIN


class Payoff(TableAttacker):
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
        means = "" if self._is_linear else f", mean={self._mean}, outer_mean={self._outer}"
        return f"<{type(self).__name__} of {guesses} guesses and {secrets} secrets{means}>"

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

    def _payoffs(self, beliefs: Floats) -> Floats:
        best: Floats = self.matrix[self._scores(beliefs).argmax(axis=1)]
        return best

    def _errors(
        self, matrix: Floats, prior: Floats, form: LeakageForm, before: float, after: float
    ) -> tuple[float, float]:
        if after == 0 and self._sign < 0:
            # A loss of 0 is exact where some guess loses nothing at any secret that is left.
            is_free = ~((self.matrix != 0) @ ((matrix > 0) & (prior > 0)[:, None])).all(axis=0)
            is_free = is_free[(prior > 0) @ (matrix > 0)]
            is_zero = is_free.any() if self._one_zero_decides(form) else is_free.all()
            if self.matrix.min() == 0 and is_zero:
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
