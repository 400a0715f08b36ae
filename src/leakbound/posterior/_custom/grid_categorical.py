"""Categories under any prior on finitely many vectors of probabilities."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from leakbound._core import checks
from leakbound._core.errors import BadValue
from leakbound._data.grammar import plain_text
from leakbound._data.records import Field, SufficientStatistics, Sums, labelled_field
from leakbound._data.values import as_list
from leakbound._noise.real import uniforms
from leakbound._numerics.bounds import enclose
from leakbound._numerics.rounding import Floats
from leakbound._privacy_loss.facts import Facts
from leakbound._privacy_loss.group_privacy import Change
from leakbound._privacy_loss.witnesses import Use, bounded_range
from leakbound.posterior._custom.points import drawn_points, log_weights
from leakbound.posterior._custom.range_model import RangeModel
from leakbound.posterior._models.base import Parameters

_STEPS = 2**40
"""In a unit of the log of a probability. The draw and its guarantee use the same rounded logs."""
_MOST_CATEGORIES, _MOST_PROBABILITIES = 100, 10**5


class _CheckedPoints(tuple[tuple[float, ...], ...]):
    """Calibration copies a model many times, and need not check these again."""


@dataclass(frozen=True, kw_only=True)
class GridCategorical(RangeModel):
    """Categories whose probabilities are one of the points of a public grid, under any prior.

    A draw is exact, and has a bounded range that is computed from the grid itself. See Zhou and
    Liu (2026), "On Inherent Privacy of Posterior Sampling".

    Args:
        grid: The points. Each lists the probability of every category, all above 0.
        prior: A weight for each point. By default they are equal.
        categories: The labels, by default 0, 1 and so on.
        column: The column that is modelled. Only drawing needs it.
        tempering: The power to which the likelihood is raised. Left out, it is calibrated, or else
            1.
        expected_rows: Not needed.

    >>> import leakbound as lb
    >>> coin = lb.posterior.GridCategorical(column="heads", grid=[[0.75, 0.25], [0.25, 0.75]])
    >>> round(lb.account(coin.mechanism()).epsilon(delta=0).upper, 4)  # log 3
    1.0986
    >>> coin.draw({"heads": [1] * 100}).parameters
    {'0': 0.25, '1': 0.75}
    """

    _kind = "grid_categorical"

    grid: Sequence[Sequence[float]]
    prior: Sequence[float] | None = None
    categories: Sequence[Any] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.grid, _CheckedPoints):
            checks.store(self, grid=_checked(self.grid))
        if self.prior is not None:
            log_weights(self.prior, (len(self.grid),))
            checks.store(self, prior=tuple(map(float, self.prior)))
        if self.categories is not None:
            checks.store(self, categories=tuple(as_list(self.categories) or ()))
        labelled_field("categories", "labels", self._labels, most=_MOST_CATEGORIES)
        if len(self._labels) != len(self.grid[0]):
            raise BadValue("categories", f"must be {len(self.grid[0])} labels, as in the grid")

    @property
    def _labels(self) -> Sequence[Any]:
        return range(len(self.grid[0])) if self.categories is None else self.categories

    @property
    def _unit_weight(self) -> Fraction | None:
        """Ranges add up."""
        return Fraction(1)

    def _width(self, replace: bool) -> Fraction:
        return Fraction(self._power) * _widths(self.grid)[replace] / _STEPS

    def _witnesses(self, change: Change, draws: int, use: Use) -> list[Facts]:
        # Some prior on two of the points attains the range.
        return bounded_range(enclose(self._width(change.replaced)).lower, change.size, use, draws)

    def _assumptions(self) -> list[str]:
        return ["Grid categorical: the prior gives no weight to probabilities outside its grid."]

    def _scaled(self, strength: float) -> Self:
        return replace(self, tempering=strength * _STEPS / (_widths(self.grid)[0] or _STEPS))

    def _fields(self) -> list[Field]:
        column = self._needed("column")
        return [labelled_field("categories", column, self._labels, most=_MOST_CATEGORIES)]

    def _summary(self) -> SufficientStatistics:
        return SufficientStatistics()

    def _sample(self, records: Floats, draws: int) -> Iterator[Parameters]:
        seen = np.bincount(records[:, 0].astype(int), minlength=len(self._labels))
        return self._sample_from_sums(Sums(len(records), seen.astype(float)), draws)

    def _sample_from_sums(self, sums: Sums, draws: int) -> Iterator[Parameters]:
        counts = np.array([int(count) for count in sums.totals], dtype=object)
        totals, size = (_logs(self.grid).astype(object) @ counts).tolist(), len(self.grid)
        log_prior = log_weights(self.prior or np.ones(size), (size,))
        names = [plain_text(label) for label in self._labels]
        chosen = drawn_points(log_prior, totals, Fraction(self._power) / _STEPS, draws)
        return (dict(zip(names, self.grid[at], strict=True)) for at in chosen)

    def _predict(self, parameters: Mapping[str, float], features: Floats) -> dict[Any, float]:
        return dict(zip(self._labels, parameters.values(), strict=True))

    def _synthesize(self, parameters: Mapping[str, float], features: Floats) -> list[Any]:
        places = np.cumsum(list(parameters.values()))[:-1].searchsorted(uniforms(len(features)))
        return [self._labels[at] for at in places.tolist()]


def _checked(grid: object) -> _CheckedPoints:
    rows = [as_list(point) or [] for point in as_list(grid) or [[]]]
    if len(sizes := set(map(len, rows))) > 1 or min(sizes) < 2:
        wanted = "a list of points of one length, like [[0.25, 0.75], [0.5, 0.5]]"
        raise BadValue("grid", checks.complaint(wanted, grid))
    if len(rows) * min(sizes) > _MOST_PROBABILITIES:
        raise BadValue("grid", f"must hold at most {_MOST_PROBABILITIES:,} probabilities")
    points = _CheckedPoints(checks.distribution(f"grid[{at}]", row) for at, row in enumerate(rows))
    if not all(map(all, points)):
        raise BadValue("grid", "must have no probability of 0, which one record would rule out")
    return points


def _logs(grid: Sequence[Sequence[float]]) -> NDArray[np.int64]:
    logs: NDArray[np.int64] = np.rint(np.log(grid) * _STEPS).astype(np.int64)
    return logs


@lru_cache(maxsize=4)
def _widths(grid: _CheckedPoints) -> tuple[int, int]:
    """The widest range of the log-likelihood ratio, in steps, under add/remove and replace."""
    logs = _logs(grid)
    one = int(np.ptp(logs, axis=0).max())
    swapped = max(int(np.ptp(logs - own[:, None], axis=0).max()) for own in logs.T)
    # A record may also be replaced by one that is dropped.
    return one, max(one, swapped)
