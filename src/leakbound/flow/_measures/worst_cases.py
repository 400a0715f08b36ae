"""Worst-case measures: leakage over all gain functions, lift, and local differential privacy."""

import math
from abc import abstractmethod
from copy import copy
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from leakbound._core import checks
from leakbound._core.errors import BadValue
from leakbound._numerics.bounds import Bounds
from leakbound._numerics.power_mean import logs_of
from leakbound._numerics.rounding import SLACK, Floats, up
from leakbound.flow._channels.channel import Channel
from leakbound.flow._channels.labelled import Labelled, as_labelled, matching
from leakbound.flow._measures.any_gain.capacity import level_capacity
from leakbound.flow._measures.any_gain.levels import LevelSearch
from leakbound.flow._measures.any_gain.means import BuiltIn, as_powers, built_in
from leakbound.flow._measures.any_gain.powers import (
    log_factors,
    log_lifts,
    power_capacity,
    power_leakage,
)
from leakbound.flow._measures.base import (
    AVERAGE,
    Capacity,
    LeakageForm,
    Measure,
    rounding_of,
    searched,
    uniform_on,
)
from leakbound.flow._measures.closed_forms import (
    bayes_capacity,
    largest_distance,
    local_dp,
    pairwise_divergences,
    unit_capacity,
    used_columns,
)
from leakbound.flow._measures.means import (
    ARITHMETIC,
    MAXIMUM,
    Average,
    is_arithmetic,
)
from leakbound.flow._measures.soft.base import SoftMeasure
from leakbound.flow._measures.soft.best_guess import tilted
from leakbound.flow._solvers.relaxations import Span


class OverAttackers(Measure):
    """A worst case over attackers, which has no vulnerability."""

    @abstractmethod
    def _pointwise(self, matrix: Floats, prior: Floats, form: LeakageForm) -> Floats:
        """The worst case for each possible output by itself."""


@dataclass(frozen=True, kw_only=True)
class AnyGain(OverAttackers):
    """The most g-leakage for any gain function, under Kolmogorov-Nagumo means if they are given.

    For multiplicative leakage gains are 0 or more. For additive leakage they are at most 1, with a
    vulnerability of 0 or more. See Alvim et al. (2020), "The Science of Quantitative Information
    Flow", and Definition 7 of Zarrabian and Sadeghi (2024). Under a mean it can be above maximal
    leakage, and even infinite.

    Args:
        span: For additive leakage under the ordinary mean, whether each guess's gains instead
            differ by at most 1.
        mean: The `PowerMean` or `ExponentialMean` over the secrets; by default the expectation.
        outer_mean: The one over the outputs; by default the same as `mean`.

    >>> from leakbound import flow
    >>> survey = flow.Channel([[0.75, 0.25], [0.25, 0.75]])
    >>> [round(flow.leakage(survey, measure=flow.AnyGain(mean=flow.PowerMean(power))), 4)
    ...  for power in (1, 0.5, 0, -1)]
    [0.4055, 0.8109, inf, 0.6931]
    """

    span: bool = False
    mean: Average = ARITHMETIC
    outer_mean: Average | None = None

    def __post_init__(self) -> None:
        checks.instance("span", self.span, bool, "true or false")
        checks.store(self, outer_mean=self._means(AVERAGE)[1], mean=built_in("mean", self.mean))
        if self.span and not self._is_linear:
            raise BadValue("span", "is only for the ordinary mean; leave out it or the means")

    @property
    def _is_linear(self) -> bool:
        return is_arithmetic(self.mean) and is_arithmetic(self.outer_mean)

    def _means(self, form: LeakageForm) -> tuple[BuiltIn, BuiltIn]:
        mean = built_in("mean", self.mean)
        outer_mean = mean if self.outer_mean is None else built_in("outer_mean", self.outer_mean)
        return mean, MAXIMUM if form.worst_case else outer_mean

    def _problem(self, form: LeakageForm) -> LevelSearch | tuple[float, float]:
        """A search over the prior vulnerability, or two powers whose means leak just as much."""
        mean, outer_mean = self._means(form)
        if form.additive:
            return LevelSearch(mean, outer_mean, additive=True)
        return as_powers(mean, outer_mean) or LevelSearch(mean, outer_mean, additive=False)

    def _leakage(self, matrix: Floats, prior: Floats, form: LeakageForm) -> float:
        self._require(form)
        if self.span:
            return float(prior @ np.abs(matrix - prior @ matrix).sum(axis=1) / 2)
        if self._is_linear and not form.worst_case:
            possible = matrix[prior > 0]
            if form.additive:
                return max(1 - float(possible.min(axis=0).sum()), 0.0)
            return max(math.log(possible.max(axis=0).sum()), 0.0)
        if isinstance(problem := self._problem(form), tuple):
            return power_leakage(matrix, prior, *problem)
        outer, lifts = log_lifts(matrix, prior)
        return problem.leakage(outer, prior[prior > 0], lifts)

    def _pointwise(self, matrix: Floats, prior: Floats, form: LeakageForm) -> Floats:
        self._require(form)
        lifts, possible = log_lifts(matrix, prior)[1], prior[prior > 0]
        values: Floats
        if self.span:
            values = np.abs(np.exp(lifts + np.log(possible)) - possible).sum(axis=1) / 2
        elif form.additive and is_arithmetic(self.mean):
            values = 1 - np.exp(lifts.min(axis=1))
        elif isinstance(problem := self._problem(replace(form, worst_case=True)), tuple):
            values = log_factors(lifts, problem[0])
        else:
            values = np.array([problem.leakage(np.ones(1), possible, row[None]) for row in lifts])
        return values

    def _capacity(self, matrix: Floats, form: LeakageForm, tolerance: float) -> Capacity:
        self._require(form)
        if self.span:
            return self._span_capacity(matrix, form, tolerance)
        if self._is_linear and not form.worst_case:
            return (unit_capacity if form.additive else bayes_capacity)(matrix)
        if isinstance(problem := self._problem(form), tuple):
            return power_capacity(used_columns(matrix), *problem, tolerance)
        if problem.outer_mean == MAXIMUM and not form.additive:
            return local_dp(matrix)
        return level_capacity(problem, used_columns(matrix), tolerance)

    def _span_capacity(self, matrix: Floats, form: LeakageForm, tolerance: float) -> Capacity:
        distance, bounds = largest_distance(matrix), Span(matrix, rounding_of(matrix))
        return searched(
            lambda prior: self._leakage(matrix, prior, form) - rounding_of(matrix),
            matrix,
            min(up(distance.upper * (1 - 1 / len(matrix))), bounds.ceiling()),
            [distance.prior],
            evaluations=int(np.clip(2e8 / matrix.size, 20, 4000)),
            bounds=[bounds],
            tolerance=tolerance,
        )

    def _maximal(self, matrix: Floats, tolerance: float) -> Bounds:
        return self._capacity(matrix, AVERAGE, tolerance)

    def _require(self, form: LeakageForm) -> None:
        if self.span and not form.additive:
            raise BadValue("span", "limits the gains of an additive leakage; ask for that one")
        if self.span and form.worst_case:
            raise BadValue("worst_case", "does not go with span; ask for one of the two")


@dataclass(frozen=True)
class Lift(SoftMeasure):
    """The log of the largest factor by which an output raises a secret's probability.

    It is the worst-case leakage for any gain function, and its capacity is local DP's epsilon.
    """

    _in_nats = True

    def _best(self, beliefs: Floats, prior: Floats) -> tuple[Floats, Floats]:
        return tilted(beliefs, prior, math.inf)

    def _outer_mean(self) -> Average:
        return MAXIMUM

    def _capacity(self, matrix: Floats, form: LeakageForm, tolerance: float) -> Capacity:
        return local_dp(matrix)

    def _maximal(self, matrix: Floats, tolerance: float) -> Bounds:
        return local_dp(matrix)


class LocalDP(OverAttackers):
    """Local differential privacy: the largest Renyi divergence between two possible secrets' rows.

    With a metric it is the metric privacy of Chatzikokolakis, Andres, Bordenabe and Palamidessi
    (2013), "Broadening the Scope of Differential Privacy Using Metrics".

    Args:
        order: The Renyi order. The default, infinity, gives the epsilon of local DP.
        metric: A matrix of distances between the secrets, for the least epsilon per unit of
            distance. Two secrets that are infinitely far apart may be told apart freely.
    """

    def __init__(self, *, order: float = math.inf, metric: object = None) -> None:
        self._order = checks.at_least("order", order, 0)
        self._metric: Labelled | None = None
        if metric is not None:
            self._metric = table = as_labelled(
                "metric", metric, finite=False, rows=None, columns=None
            )
            table.require("metric", ~np.isnan(table.values), "each entry must be a number")
            if len(table.values) != table.values.shape[1]:
                raise BadValue("metric", "must be square, with a row and a column for each secret")
            if table.rows:
                size = len(table.rows)
                order_of = matching("metric", table.columns, size, table.rows, size, "its rows")
                self._metric = table = replace(
                    table, values=table.values[:, order_of], columns=table.rows
                )
            apart = (table.values > 0) | np.eye(len(table.values), dtype=bool)
            table.require("metric", apart, "two secrets must be a positive distance apart")

    def __repr__(self) -> str:
        return f"LocalDP(order={self._order}{', metric=...' if self._metric else ''})"

    def _for(self, channel: Channel) -> Self:
        if not (table := self._metric):
            return self
        count = len(channel.matrix)
        order = matching(
            "metric", table.columns, len(table.values), channel._table.rows, count, "the secrets"
        )
        matched = copy(self)
        matched._metric = Labelled(table.values[np.ix_(order, order)])
        return matched

    def _distances(self, count: int) -> Floats:
        """With 1 on the diagonal, so that they can divide."""
        return np.where(
            np.eye(count, dtype=bool), 1.0, self._metric.values if self._metric else 1.0
        )

    def _leakage(self, matrix: Floats, prior: Floats, form: LeakageForm) -> float:
        _require_ratio(form)
        possible = prior > 0
        found = self._largest(matrix[possible], possible)
        return (found.lower + found.upper) / 2 if found.lower else 0.0

    def _pointwise(self, matrix: Floats, prior: Floats, form: LeakageForm) -> Floats:
        """The largest privacy loss at each output. The order only says how those are averaged."""
        _require_ratio(form)
        possible = prior > 0
        logs = logs_of(used_columns(matrix[possible]))
        losses: Floats = np.ptp(logs, axis=0)
        if self._metric:
            losses[:] = 0
            distances = self._distances(len(prior))[possible][:, possible]
            with np.errstate(invalid="ignore"):
                for row, apart in zip(logs, distances, strict=True):
                    losses = np.fmax(losses, np.fmax.reduce((row - logs) / apart[:, None]))
        return losses

    def _capacity(self, matrix: Floats, form: LeakageForm, tolerance: float) -> Capacity:
        _require_ratio(form)
        return self._largest(matrix, np.full(len(matrix), True))

    def _maximal(self, matrix: Floats, tolerance: float) -> Bounds:
        if self._metric:
            return super()._maximal(matrix, tolerance)
        # Divergences are quasi-convex, so no two mixtures of rows are further apart than two rows.
        return self._capacity(matrix, AVERAGE, tolerance)

    def _largest(self, matrix: Floats, rows: np.ndarray) -> Capacity:
        """`matrix` has just these rows of the channel."""
        if self._order == math.inf and not self._metric:
            found = local_dp(matrix)
            return replace(found, prior=uniform_on(found.prior > 0, len(matrix)))
        distances = self._distances(len(rows))[rows][:, rows]
        values, error = pairwise_divergences(matrix, self._order)
        # Equal rows have no round-off, which lets a design meet a limit of 0.
        firsts: dict[bytes, int] = {}
        kinds = np.array([firsts.setdefault(row.tobytes(), at) for at, row in enumerate(matrix)])
        counts = (kinds[:, None] != kinds) & (distances < math.inf)
        distances = np.where(counts, distances, 1.0)
        lowers = np.where(counts, values - error, 0.0) / distances * (1 - SLACK)
        uppers = np.where(counts, values + error, 0.0) / distances
        pair = list(np.unravel_index(lowers.argmax(), lowers.shape))
        lower = max(float(lowers.max()), 0.0)
        upper = up(float(uppers.max())) if counts.any() else 0.0
        return Capacity(lower, upper, uniform_on(pair, len(matrix)))


def _require_ratio(form: LeakageForm) -> None:
    if form.additive:
        raise BadValue("additive", "has no meaning for local DP, which is a ratio")
