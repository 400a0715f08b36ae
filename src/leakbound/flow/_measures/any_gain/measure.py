"""The most leakage for any gain function."""

import math
from dataclasses import dataclass, replace

import numpy as np

from leakbound._core import checks
from leakbound._core.errors import BadValue
from leakbound._numerics.bounds import Bounds
from leakbound._numerics.rounding import Floats, up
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
    OverAttackers,
    rounding_of,
    searched,
)
from leakbound.flow._measures.closed_forms import (
    bayes_capacity,
    largest_distance,
    local_dp,
    unit_capacity,
    used_columns,
)
from leakbound.flow._measures.means import (
    ARITHMETIC,
    MAXIMUM,
    Average,
    is_arithmetic,
)
from leakbound.flow._solvers.relaxations import Span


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
