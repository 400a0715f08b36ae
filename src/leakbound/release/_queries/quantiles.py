"""Quantiles by the exponential mechanism."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from leakbound._core import checks
from leakbound._core.errors import BadValue
from leakbound.release._measure.private_bounds.ranks import CappedQuantiles, UnclippedQuantiles
from leakbound.release._measure.quantiles import QuantileMeasurement
from leakbound.release._queries.base import ClippedQuery, Labels, Measured, Part
from leakbound.release._results.answer import Row
from leakbound.release._statistics.capped import Capped
from leakbound.release._statistics.chosen import TOO_FEW, TOO_LARGE
from leakbound.release._statistics.quantization import Grid, Points, decimal_step
from leakbound.release._statistics.statistics import Bins, Statistic

_USUAL_STEPS, _MOST_STEPS = 2000, 20_000
_MOST_LEVELS = 200
_LEAST_LEVEL = 1e-100
"""Ranks are scaled by a level's denominator, and must still fit in floats."""
_IF_EMPTY = (
    "With few values or none, a quantile is a random point of its range. Only a count or mean with "
    "the same by and where can show that there are enough."
)
_IF_FEW = (
    "A level has no value if too few values lie in its group, or beyond it. State a clip, or raise "
    "the cost."
)


@dataclass(frozen=True, kw_only=True)
class _GridQuery(ClippedQuery):
    resolution: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.resolution is not None:
            checks.store(self, resolution=checks.positive("resolution", self.resolution))
            if not self.clip and not 1e-100 <= (self.resolution or 1) <= 1e80:
                raise BadValue("resolution", "must be from 1e-100 to 1e80")
            if self.clip and self._grid().size > _MOST_STEPS + 1:
                raise BadValue("resolution", f"must divide clip into at most {_MOST_STEPS:,} steps")

    def _grid(self) -> Grid | Points:
        clip, step = self._clip(), checks.as_typed(self.resolution) if self.resolution else None
        if not clip:
            return Points(step)
        low, high = map(checks.as_typed, clip)
        return Grid(clip, step or decimal_step(high - low, _USUAL_STEPS, (1, 2, 5)))

    def _notes(self) -> list[str]:
        grid = self._grid()
        if (step := grid.step) is None:
            return [
                "Values are rounded down to 5 significant digits, or to as many as 14 where enough "
                "of them lie close together, within \u00b11e19."
            ]
        if self.clip:
            return [f"Values are rounded to steps of {float(step):g}."]
        end = grid.point(grid.size - 1)
        return [f"Values are rounded down to steps of {float(step):g}, within \u00b1{end:.3g}."]


@dataclass(frozen=True, kw_only=True)
class Quantiles(_GridQuery, kind="quantiles"):
    """Differentially private quantiles, by the exponential mechanism on a grid.

    See McSherry and Talwar (2007), "Mechanism Design via Differential Privacy".

    Args:
        column: The column of numbers.
        clip: The public range (low, high) to which values are clipped. Without it, a level that
            a group has too few values to determine has no value.
        default: What stands in for a missing value, which is otherwise dropped.
        levels: The probabilities of the quantiles; by default the median's.
        resolution: The spacing of the grid to which values are rounded. By default a round number
            that cuts `clip` into at most 2,000 steps, or with no `clip` as many significant digits
            as the values need, from 5 to 14.
        name: Its name in the result.
        where: A filter on the rows, as in `Query`.
        by: For each column to group by, its public keys or "private".
        max_groups: The most groups that one privacy unit keeps.
        max_rows: The most rows that it keeps in each group.
        weight: Its share of the release's cost.
        bias_weight: A further share, for measuring what the bounds removed.
        bias_reach: How many times its bound a unit's loss counts there.
    """

    levels: Sequence[float] = (0.5,)

    def __post_init__(self) -> None:
        super().__post_init__()
        levels = tuple(sorted(set(checks.each("levels", self.levels, checks.probability))))
        if not 0 < len(levels) <= _MOST_LEVELS:
            raise BadValue("levels", f"must list 1 to {_MOST_LEVELS} levels, such as [0.25, 0.5]")
        if any(0 < level < _LEAST_LEVEL for level in levels):
            raise BadValue("levels", f"has one below {_LEAST_LEVEL}; use 0 for the minimum")
        checks.store(self, levels=levels)
        self._require_free_key("quantile")

    @property
    def _rows_in_a_group(self) -> int:
        return len(self.levels)

    def _parts(self, rows: Statistic) -> list[Part]:
        grid, levels = self._grid(), tuple(self.levels)
        if rows.is_bounded and self.clip:
            return [Part("rank", QuantileMeasurement(Bins(**vars(rows), bins=grid), levels))]
        capped = Capped(**vars(rows), bins=grid)
        return [Part("rank", CappedQuantiles(capped, levels=levels, **self._tally()))]

    def _answer(self, groups: Sequence[Labels], measured: Sequence[Measured]) -> Iterator[Row]:
        grid, (own,) = self._grid(), measured
        values = own.outcome.statistics[-1].values if own.outcome else own.values
        error = own.outcome.statistics[-1].error() if own.outcome else own.law.error()
        if isinstance(own.outcome, UnclippedQuantiles):
            grid, error = own.outcome.grid, own.outcome.rank_error
        for keys, chosen in zip(groups, values, strict=True):
            for level, index in zip(self.levels, chosen, strict=True):
                # Whatever lies beyond the grid is counted at its end.
                is_cut = not self.clip and index in (0, grid.size - 1)
                caution = TOO_FEW if index is None else TOO_LARGE if is_cut else None
                yield Row(
                    keys={**keys, "quantile": level},
                    value=None if caution else grid.point(index),
                    rank_error=math.ceil(error),
                    caution=caution,
                )

    def _notes(self) -> list[str]:
        rounded = "The rank error counts rows by their rounded values."
        return [*super()._notes(), rounded, _IF_EMPTY if self.clip else _IF_FEW]
