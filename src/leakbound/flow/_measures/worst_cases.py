"""Worst-case measures: lift, and local differential privacy."""

import math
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
from leakbound.flow._measures.base import (
    AVERAGE,
    Capacity,
    LeakageForm,
    OverAttackers,
    uniform_on,
)
from leakbound.flow._measures.closed_forms import (
    local_dp,
    pairwise_divergences,
    used_columns,
)
from leakbound.flow._measures.means import (
    MAXIMUM,
    Average,
)
from leakbound.flow._measures.soft.base import SoftMeasure
from leakbound.flow._measures.soft.best_guess import tilted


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
