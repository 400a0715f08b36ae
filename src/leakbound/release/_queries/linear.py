"""Linear queries of the counts or sums in the cells of a table."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from leakbound._core import checks
from leakbound._core.errors import BadValue
from leakbound._core.fields import Keys
from leakbound._data.columns import Column
from leakbound._data.values import as_list
from leakbound.release._graphical.tables import Columns, Integers
from leakbound.release._measure.capped_linear import CappedLinear, LinearErrors
from leakbound.release._measure.linear.strategies import STRATEGIES
from leakbound.release._measure.linear.weights import (
    Weights,
    marginal_rows,
    marginal_weights,
    read_weights,
)
from leakbound.release._measure.matrix_mechanism import LinearLaw, LinearMeasurement
from leakbound.release._measure.private_bounds.noise import CutMargin
from leakbound.release._queries.adaptive import widened
from leakbound.release._queries.base import Labels, Measured, Part, Query
from leakbound.release._results.answer import Row
from leakbound.release._statistics.capped import Capped
from leakbound.release._statistics.quantization import FixedPointEncoding
from leakbound.release._statistics.scope import read_keys
from leakbound.release._statistics.statistics import Statistic, Total, Value


@dataclass(frozen=True, kw_only=True)
class Linear(Query, kind="linear"):
    """Linear queries of the counts or sums in the cells of `by`, by the matrix mechanism.

    The answers are unbiased. There may be 1,000,000 cells, as many queries, and 5,000,000 weights
    other than 0. See Li, Hay, Rastogi, Miklau and McGregor (2010), "Optimizing Linear Counting
    Queries under Differential Privacy".

    Args:
        matrix: The workload: a row for each query, with a weight for each cell. It may be a SciPy
            sparse matrix, or its entries as lists of `rows`, `cells` and `weights`, from 0.
        marginals: In place of a matrix, lists of columns of `by`. Each combination of their keys is
            a query, and an empty list is the total.
        strategy: What is measured with noise: "cells", "tree", "queries" or a matrix. By default it
            is whichever of the three has the least error.
        labels: A name for each row of the matrix.
        column: A column of numbers, whose sums are weighed in place of the counts.
        clip: The public range (low, high) to which its values are clipped. Without it, each privacy
            unit's sums are scaled down to a cap that is chosen privately.
        default: What stands in for a missing value, which is otherwise dropped.
        name: Its name in the result.
        where: A filter on the rows, as in `Query`.
        by: The public keys of the cells. The last column varies fastest.
        max_groups: The most groups that one privacy unit keeps.
        max_rows: The most rows that it keeps in each group.
        weight: Its share of the release's cost.
        bias_weight: A further share, for measuring what the bounds removed.
        bias_reach: How many times its bound a unit's loss counts there.

    >>> import leakbound as lb
    >>> from leakbound import release
    >>> by = {"area": range(500), "sex": ["f", "m"], "age": range(20)}
    >>> tables = release.Linear(name="tables", by=by, marginals=[["area"], ["sex", "age"]])
    >>> planned = release.Table("people.csv").dry_run([tables], cost=lb.PureDP(epsilon=1))
    >>> planned.queries["tables"].noise[0].l1
    2.0
    """

    matrix: Any = None
    marginals: Sequence[Sequence[str]] | None = None
    strategy: Any = None
    labels: Sequence[str] | None = None
    column: str | None = None
    clip: Sequence[float] | None = None
    default: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        keys, combinations = read_keys(self.by)
        if not keys or any(key.cells is None for key in keys):
            raise BadValue("by", "must list the public keys of the cells that the matrix weighs")
        cells = len(combinations or ()) or math.prod(len(key.cells or ()) for key in keys)
        if (self.matrix is None) == (self.marginals is None):
            raise BadValue("matrix", "or else marginals is needed; give one of them")
        if self.matrix is None:
            self._require_free_key("marginal")
            checks.store(self, marginals=_read_marginals(self.marginals, self._names))
        else:
            checks.store(self, matrix=read_weights("matrix", self.matrix, cells))
        if isinstance(self.strategy, str):
            checks.choice("strategy", self.strategy, STRATEGIES)
        elif self.strategy is not None:
            checks.store(self, strategy=read_weights("strategy", self.strategy, cells))
        self._check_labels(self._size)
        self._check_values()

    def _check_labels(self, size: int) -> None:
        if self.labels is None:
            return
        if self.marginals:
            raise BadValue("labels", "are for a matrix, since marginals have keys; leave them out")
        if not isinstance(self.labels, list | tuple) or len(self.labels) != size:
            wanted = f"a list of {size} names, one for each row of the matrix"
            raise BadValue("labels", checks.complaint(wanted, self.labels))
        checks.store(self, labels=tuple(checks.label("labels", name) for name in self.labels))

    def _check_values(self) -> None:
        if self.column is not None:
            checks.label("column", self.column)
        for name, check in (("clip", checks.interval), ("default", checks.real)):
            if (given := getattr(self, name)) is not None:
                if self.column is None:
                    raise BadValue(name, "is for sums; name their column, or leave it out")
                checks.store(self, **{name: check(name, given)})

    @cached_property
    def _names(self) -> list[str]:
        return list(self.by[0] if isinstance(self.by, Sequence) else self.by or ())

    @property
    def _size(self) -> int:
        """The number of its answers."""
        return int(self._weights.matrix.shape[0])

    @cached_property
    def _weights(self) -> Weights:
        if self.marginals:
            return marginal_weights(*self._summed())
        return self.matrix if isinstance(self.matrix, Weights) else Weights(np.array(self.matrix))

    def _summed(self) -> tuple[Integers, list[Columns]]:
        """Each cell's keys by their places in the lists, and each marginal's columns."""
        keys, combinations = read_keys(self.by)
        places = [{cell: at for at, cell in enumerate(key.cells or ())} for key in keys]
        if combinations:
            codes = np.array([[x[one[at]] for one in combinations] for at, x in enumerate(places)])
        else:
            sizes = list(map(len, places))
            strides = [math.prod(sizes[at + 1 :]) for at in range(len(sizes))]
            cells = np.arange(math.prod(sizes))
            codes = np.array([cells // x % size for x, size in zip(strides, sizes, strict=True)])
        return codes, [tuple(map(self._names.index, own)) for own in self.marginals or ()]

    def _value(self) -> Value | None:
        return Value(Column(self.column, "number"), self.default) if self.column else None

    def _clip(self) -> tuple[float, float] | None:
        return (self.clip[0], self.clip[1]) if self.clip else None

    def _parts(self, rows: Statistic) -> list[Part]:
        matrix, strategy, clip = self._weights, self.strategy, self._clip()
        strategy = Weights(np.array(strategy)) if isinstance(strategy, tuple) else strategy
        if not rows.is_bounded or (self.column and not clip):
            cells = Capped(**vars(rows), sums=bool(self.column), clip=clip)
            capped = CappedLinear(cells, matrix=matrix, strategy=strategy, **self._tally())
            return [Part("strategy", capped)]
        if not clip:
            return [Part("strategy", LinearMeasurement(rows, matrix, strategy))]
        most_rows = rows.scope.reach * rows.max_rows
        fixed = FixedPointEncoding.of(clip, unit_rows=most_rows, has_every_row=False)
        sums, ends = Total(**vars(rows), fixed=fixed), (fixed.least, fixed.most)
        return [Part("strategy", LinearMeasurement(sums, matrix, strategy, ends))]

    def _answer(self, groups: Sequence[Labels], measured: Sequence[Measured]) -> Iterator[Row]:
        law, values, unit = measured[0].law, measured[0].values, 1.0
        losses: Sequence[CutMargin] = [CutMargin()] * len(values)
        if outcome := measured[0].outcome:
            (settled,) = outcome.statistics
            law, values, unit = settled.noise, settled.values, settled.unit
            losses = settled.losses
        assert isinstance(law, LinearLaw | LinearErrors)
        errors = (error * unit for error in law.errors)
        for keys, value, error, loss in zip(
            self._row_keys(groups), values, errors, losses, strict=True
        ):
            low, _, high = widened((value - error, value, value + error), loss)
            yield Row(keys=keys, value=value, low=low, high=high)

    def _row_keys(self, groups: Sequence[Labels]) -> Iterator[Labels]:
        if not self.marginals:
            yield from ({"query": name} for name in self.labels or range(1, self._size + 1))
            return
        for names, (cells, _) in zip(self.marginals, marginal_rows(*self._summed()), strict=True):
            label = ", ".join(names) or "total"
            yield from ({"marginal": label, **{x: groups[at][x] for x in names}} for at in cells)

    def _keys(self) -> Keys:
        keys = super()._keys()
        return keys | {name: own.digest for name, own in keys.items() if isinstance(own, Weights)}


def _read_marginals(given: object, names: Sequence[str]) -> tuple[tuple[str, ...], ...]:
    """Each with its columns in the order of `by`."""
    listed = [as_list(own) for own in as_list(given) or ()]
    if not 0 < len(listed) <= 500 or None in listed:
        wanted = 'a list of 1 to 500 lists of columns, like [["sex"], ["sex", "age"]]'
        raise BadValue("marginals", checks.complaint(wanted, given))
    for name in (name for own in listed for name in own or ()):
        if checks.label("marginals", name) not in names:
            way_out = checks.suggestion(name, names) or "; list its keys there"
            raise BadValue("marginals", f"has {name!r}, which is not in by{way_out}")
    marginals = tuple(tuple(name for name in names if name in (own or ())) for own in listed)
    if len(set(marginals)) < len(marginals):
        raise BadValue("marginals", "lists one twice; list each once")
    return marginals
