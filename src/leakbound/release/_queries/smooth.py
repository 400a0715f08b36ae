"""Queries by smooth sensitivity: the median, any quantiles, and the trimmed mean."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

from leakbound._core import checks
from leakbound._core.errors import BadArgument, BadValue
from leakbound._data.columns import Column
from leakbound.release._measure.smooth import (
    MOST_STEPS,
    RangedSmoothMeasurement,
    SmoothMeasurement,
    radii_of,
)
from leakbound.release._measure.smooth_sensitivity import Ranks, checked_trim
from leakbound.release._queries.base import ClippedQuery, Labels, Measured, Part
from leakbound.release._results.answer import Row
from leakbound.release._statistics.chosen import TOO_LARGE
from leakbound.release._statistics.quantization import Grid, Points, decimal_step
from leakbound.release._statistics.statistics import Bins, Statistic

_MOST_LEVELS = 200


@dataclass(frozen=True, kw_only=True)
class _SmoothQuery(ClippedQuery):
    _has_intervals: ClassVar[bool] = False
    _label: ClassVar[str]
    _is_mean: ClassVar[bool] = False

    resolution: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.resolution is None:
            return
        checks.store(self, resolution=(step := checks.positive("resolution", self.resolution)))
        if self.clip and self._grid().size > MOST_STEPS + 1:
            raise BadValue("resolution", f"must divide clip into at most {MOST_STEPS:,} steps")
        if not self.clip and not 1e-100 <= step <= 1e80:
            raise BadValue("resolution", "must be from 1e-100 to 1e80")

    @abstractmethod
    def _ranks(self, size: int) -> list[Ranks]:
        """For each row of the result, the ranks whose mean it is."""

    def _row_keys(self) -> list[Labels]:
        return [{}]

    def _grid(self) -> Grid | Points:
        step = checks.as_typed(self.resolution) if self.resolution else None
        if not (clip := self._clip()):
            return Points(step)
        # Ties lower a quantile's sensitivity, while a mean only loses by rounding.
        width = checks.as_typed(clip[1]) - checks.as_typed(clip[0])
        return Grid(clip, step or decimal_step(width, 10**6 if self._is_mean else 2000, (1, 2, 5)))

    def _rows(self, unit: Column | None, replace: bool, dataset_size: int | None) -> Statistic:
        rows = super()._rows(unit, replace, dataset_size)
        return rows if self.max_rows else Statistic(rows.scope, 1, rows.value)

    def _parts(self, rows: Statistic) -> list[Part]:
        if not rows.scope.has_every_unit or self.default is None or rows.max_rows > 1:
            raise BadArgument(
                "smooth sensitivity needs replace neighbors with a dataset_size, a default, one "
                "row for each unit, and no where or by; otherwise use "
                f'kind = "{"mean" if self._is_mean else "quantiles"}"'
            )
        kind = SmoothMeasurement if self.clip else RangedSmoothMeasurement
        ranks = tuple(self._ranks(rows.scope.dataset_size or 0))
        return [
            Part(self._label, kind(Bins(**vars(rows), bins=self._grid()), ranks, self._is_mean))
        ]

    def _answer(self, groups: Sequence[Labels], measured: Sequence[Measured]) -> Iterator[Row]:
        grid, (own,), caution, is_known = self._grid(), measured, None, True
        if isinstance(grid, Grid):
            low, high = map(checks.as_typed, grid.clip)
            values = [float(min(low + max(at, 0) * grid.step, high)) for at in own.values[0]]
        else:
            assert own.outcome
            values = list(own.outcome.statistics[0].values)
            (bound,) = own.outcome.bounds
            if bound.high == float(radii_of(grid)[-1]):
                caution = TOO_LARGE
            is_known = bound.reliable and not caution
        for keys, value in zip(self._row_keys(), values, strict=True):
            yield Row(keys=keys, value=value if is_known else None, caution=caution)

    def _notes(self) -> list[str]:
        step = self._grid().step
        grid = f"steps of {float(step):g}" if step else f"{Points.digits} significant digits"
        return [
            f"Values are rounded {'to' if self.clip else 'down to'} {grid}.",
            "It has no interval: the noise depends on the data, so one would leak.",
        ]


@dataclass(frozen=True, kw_only=True)
class SmoothQuantiles(_SmoothQuery, kind="smooth_quantiles"):
    """Quantiles, with heavy-tailed noise that is scaled by their smooth sensitivity.

    The noise shrinks where the data crowd around a quantile. There is no confidence interval, since
    its width would leak. The table needs replace neighbors and a `dataset_size`, and each privacy
    unit gives one value. See Nissim, Raskhodnikova and Smith (2007), "Smooth Sensitivity and
    Sampling in Private Data Analysis".

    Args:
        column: The column of numbers.
        levels: The probabilities of the quantiles, which share the cost. Of n values, that at
            level q is the ceil(q n)-th smallest, or for 0 the least.
        clip: The public range (low, high) to which values are clipped. By default one is chosen
            privately, for a quarter of the cost.
        default: What stands in for a missing value. It is required.
        resolution: The spacing of the grid to which values are rounded. By default a round number
            that cuts `clip` into at most 2,000 steps, or with no `clip` five significant digits.
        name: Its name in the result.
        where: Not allowed.
        by: Not allowed.
        max_groups: Not needed.
        max_rows: Not needed. A privacy unit with several rows keeps one, at random.
        weight: Its share of the release's cost.
        bias_weight: A further share, for measuring what the stated bounds removed.
        bias_reach: How many times its bound a unit's loss counts there.

    >>> import leakbound as lb
    >>> from leakbound import release
    >>> table = release.Table("pay.csv", neighbors=lb.Neighbors.replace(), dataset_size=5000)
    >>> query = release.SmoothQuantiles(column="pay", levels=[0.25, 0.75], default=0)
    >>> table.dry_run([query], cost=lb.PureDP(epsilon=1)).status
    'dry_run'
    """

    _label: ClassVar[str] = "quantiles"

    levels: Sequence[float] = (0.5,)

    def __post_init__(self) -> None:
        super().__post_init__()
        levels = set(checks.each("levels", self.levels, checks.probability))
        if not 0 < len(levels) <= _MOST_LEVELS:
            raise BadValue("levels", f"must list 1 to {_MOST_LEVELS} levels, such as [0.25, 0.5]")
        checks.store(self, levels=tuple(sorted(levels)))

    @property
    def _rows_in_a_group(self) -> int:
        return len(self.levels)

    def _ranks(self, size: int) -> list[Ranks]:
        return [Ranks.of_quantile(level, size) for level in self.levels]

    def _row_keys(self) -> list[Labels]:
        return [{"quantile": level} for level in self.levels]


@dataclass(frozen=True, kw_only=True)
class SmoothMedian(_SmoothQuery, kind="smooth_median"):
    """The lower median by smooth sensitivity: `SmoothQuantiles` at the level 0.5, with no key.

    Args:
        column: The column of numbers.
        clip: The public range to which values are clipped. By default one is chosen privately.
        default: What stands in for a missing value. It is required.
        resolution: The spacing of the grid to which values are rounded, as in `SmoothQuantiles`.
        name: Its name in the result.
        where: Not allowed.
        by: Not allowed.
        max_groups: Not needed.
        max_rows: Not needed. A privacy unit with several rows keeps one, at random.
        weight: Its share of the release's cost.
        bias_weight: A further share, for measuring what the stated bounds removed.
        bias_reach: How many times its bound a unit's loss counts there.
    """

    _label: ClassVar[str] = "median"

    def _ranks(self, size: int) -> list[Ranks]:
        return [Ranks.of_quantile(0.5, size)]


@dataclass(frozen=True, kw_only=True)
class TrimmedMean(_SmoothQuery, kind="trimmed_mean"):
    """The mean without the lowest and highest values, with noise from its smooth sensitivity.

    The noise follows the spread of the values that are kept, and not the width of `clip`. It is
    Student's t with 3 degrees of freedom. The table is as for `SmoothQuantiles`, and there is no
    confidence interval. See Bun and Steinke (2019), "Average-Case Averages: Private Algorithms for
    Smooth Sensitivity and Mean Estimation".

    Args:
        column: The column of numbers.
        trim: The share that is left out at each end, below 0.5. Of n values it is floor(trim n).
        clip: The public range to which values are clipped. By default one is chosen privately.
        default: What stands in for a missing value. It is required.
        resolution: The spacing of the grid to which values are rounded. By default a round number
            that cuts `clip` into at most a million steps, or with no `clip` five significant
            digits.
        name: Its name in the result.
        where: Not allowed.
        by: Not allowed.
        max_groups: Not needed.
        max_rows: Not needed. A privacy unit with several rows keeps one, at random.
        weight: Its share of the release's cost.
        bias_weight: A further share, for measuring what the stated bounds removed.
        bias_reach: How many times its bound a unit's loss counts there.

    >>> import leakbound as lb
    >>> from leakbound import release
    >>> table = release.Table("pay.csv", neighbors=lb.Neighbors.replace(), dataset_size=5000)
    >>> query = release.TrimmedMean(name="pay", column="pay", trim=0.05, default=0)
    >>> table.dry_run([query], cost=lb.PureDP(epsilon=1)).queries["pay"].noise[0].distribution
    "Student's t, scaled by smooth sensitivity"
    """

    _label: ClassVar[str] = "trimmed mean"
    _is_mean: ClassVar[bool] = True

    trim: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.store(self, trim=checked_trim(self.trim))

    def _ranks(self, size: int) -> list[Ranks]:
        return [Ranks.of_trimmed(self.trim, size)]
