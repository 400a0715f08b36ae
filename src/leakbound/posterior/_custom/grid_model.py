"""Any likelihood and any prior, on a public grid of parameters."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, NoReturn, Self

import numpy as np

from leakbound._core import checks
from leakbound._core.errors import BadArgument, BadValue
from leakbound._data.columns import Column
from leakbound._data.records import Field, labelled_field
from leakbound._data.values import as_list, by_column
from leakbound._numerics.bounds import enclose
from leakbound._numerics.rounding import Floats
from leakbound._privacy_loss.facts import Facts
from leakbound._privacy_loss.group_privacy import Change
from leakbound._privacy_loss.witnesses import Use, bounded_range
from leakbound.posterior._custom.functions import digest_of, digested
from leakbound.posterior._custom.likelihood import STEPS, ClippedLikelihood
from leakbound.posterior._custom.points import ParameterGrid, drawn_points
from leakbound.posterior._custom.range_model import RangeModel
from leakbound.posterior._models.base import Fixed, Model, Parameters

_MOST_LEVELS = 10_000


@dataclass(frozen=True, kw_only=True)
class GridModel(RangeModel):
    """A model of your own: any log-likelihood and any prior, on a public grid of parameters.

    Each record's log-likelihood is clipped, so a draw has a bounded range, and a pure epsilon of
    the tempering times the clip's width, or twice that under replace. See Wang, Fienberg and Smola
    (2015), "Privacy for Free", and Zhou and Liu (2026), "On Inherent Privacy of Posterior
    Sampling". The draw is exact.

    Args:
        log_likelihood: A function of one record and one point of the grid, each a dict by name.
            It must depend on nothing else that is private. Where it raises or gives NaN, it counts
            as the lower end of `clip`. It is far quicker if the parameters may be NumPy arrays.
        clip: The public range (low, high) to which each of its values is clipped.
        grid: Each parameter's values, of which every combination is a point, or else a list of
            points. There may be a million points.
        prior: A function that gives a point's weight, or an array of the weights. By default they
            are equal.
        features: A record's numeric columns, and the public bounds to which they are clipped.
        factors: Its categorical columns, and their levels.
        tempering: The power to which the likelihood is raised. Left out, it is calibrated, or else
            1.
        column: Not allowed; list every column in `features` or `factors`.
        expected_rows: Not needed.

    >>> import math, leakbound as lb
    >>> model = lb.posterior.GridModel(
    ...     log_likelihood=lambda record, at: -math.log1p((record["x"] - at["centre"]) ** 2),
    ...     clip=(-4, 0), grid={"centre": range(11)}, features={"x": (-100, 100)},
    ... ).calibrated(lb.PureDP(epsilon=1))
    >>> model.draw({"x": [6.5, 7.0, 7.5, 90.0] * 500}).parameters
    {'centre': 7.0}
    """

    _kind = "grid_model"

    log_likelihood: Any
    clip: Sequence[float]
    grid: Any
    prior: Any = None
    features: Mapping[str, Sequence[float]] | None = None
    factors: Mapping[str, Sequence[Any]] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.column is not None:
            raise BadValue("column", "is not for this model; list it in features or factors")
        features = Fixed(
            (name, checks.wide_interval(f"features.{name}", bounds))
            for name, bounds in by_column("features", self.features, '{"age": (0, 100)}')
        )
        factors = Fixed(
            (name, tuple(as_list(levels) or ()))
            for name, levels in by_column("factors", self.factors, '{"site": [1, 2]}')
        )
        if not (features or factors) or features.keys() & factors.keys():
            raise BadValue("features", "and factors must name each of a record's columns once")
        clip = checks.wide_interval("clip", self.clip)
        checks.store(self, clip=clip, features=features or None, factors=factors or None)
        self._columns()
        checks.store(self, grid=digested(self.grid, None, _grid))
        if self.prior is not None:
            checks.store(self, prior=digested(self.prior, self.grid, self._log_prior))
        context = self.grid, clip, features, factors
        checks.store(self, log_likelihood=digested(self.log_likelihood, context, self._clipped))

    def _log_prior(self, prior: object) -> tuple[Floats, str]:
        logs = self.grid.needed("grid").log_prior(prior)
        return logs, digest_of(np.rint(logs * 2**12) + 0.0)

    def _clipped(self, function: object) -> tuple[ClippedLikelihood, str]:
        if not callable(function):
            wanted = "a Python function of a record and the parameters"
            raise BadValue("log_likelihood", checks.complaint(wanted, function))
        grid, features, factors = self.grid.needed("grid"), self.features, self.factors
        likelihood = ClippedLikelihood(function, grid, self.clip, features or {}, factors or {})
        return likelihood, likelihood.digest

    @property
    def _unit_weight(self) -> Fraction | None:
        """Ranges add up."""
        return Fraction(1)

    def _width(self, replace: bool) -> Fraction:
        one = Fraction(self._power) * (Fraction(self.clip[1]) - Fraction(self.clip[0]))
        return one * (1 + replace)

    def _witnesses(self, change: Change, draws: int, use: Use) -> list[Facts]:
        # Some function and prior with this clip attain the range.
        return bounded_range(enclose(self._width(False)).lower, change.links, use, draws)

    def _assumptions(self) -> list[str]:
        return [
            "Grid model: the log-likelihood is clipped for each record, depends on no other record "
            "and keeps no copy of one."
        ]

    def _scaled(self, strength: float) -> Self:
        return replace(self, tempering=strength / (self.clip[1] - self.clip[0]))

    def _columns(self) -> list[Field]:
        return [Field(Column(name, "number")) for name in self.features or ()] + [
            labelled_field(f"factors.{name}", name, levels, most=_MOST_LEVELS)
            for name, levels in (self.factors or {}).items()
        ]

    def _fields(self) -> list[Field]:
        for name in ("log_likelihood", "grid", "prior"):
            if given := getattr(self, name):
                given.needed(name)
        return self._columns()

    def _sample(self, records: Floats, draws: int) -> Iterator[Parameters]:
        grid, totals = self.grid.made, self.log_likelihood.made.totals(records)
        log_prior = self.prior.made if self.prior else np.zeros(len(grid))
        return map(grid.point, drawn_points(log_prior, totals, self._width(False) / STEPS, draws))

    def _labelled_like(self, given: Model) -> Self:
        """With the functions too, of which a result holds only digests."""
        assert isinstance(given, type(self))
        return replace(given, tempering=self.tempering)

    def _inputs(self) -> list[Field]:
        return []

    def _predict(self, parameters: Mapping[str, float], features: Floats) -> NoReturn:
        raise BadArgument("a grid model cannot predict; use the draw's parameters")

    def _made_up_features(self, rows: int) -> NoReturn:
        raise BadArgument("a grid model cannot make records; use the draw's parameters")

    def _synthesize(self, parameters: Mapping[str, float], features: Floats) -> NoReturn:
        self._made_up_features(len(features))


def _grid(given: object) -> tuple[ParameterGrid, str]:
    grid = ParameterGrid.of(given)
    return grid, digest_of(grid.names, grid.values)
