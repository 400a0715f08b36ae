"""The mean of several clipped numbers at once."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, Self

import numpy as np

from leakbound._core import checks
from leakbound._core.errors import BadValue
from leakbound._data.columns import Column
from leakbound._data.records import Field, SufficientStatistics, Sums
from leakbound._data.values import by_column
from leakbound._noise import real
from leakbound._numerics.bounds import enclose, enclose_root
from leakbound._numerics.rounding import Floats
from leakbound._privacy_loss.facts import Facts
from leakbound._privacy_loss.group_privacy import Change
from leakbound._privacy_loss.witnesses import Use
from leakbound.posterior._models.base import Fixed, Parameters
from leakbound.posterior._models.normal_prior import NormalMeanModel
from leakbound.posterior._normal_pairs import MeanPair, added_records
from leakbound.posterior._samplers.exact_sums import exact_totals
from leakbound.posterior._samplers.noisy_means import mu_squared, noisy_means, rounded_normals

_MOST_COLUMNS = 500


@dataclass(frozen=True, kw_only=True)
class MultivariateMean(NormalMeanModel):
    """The means of several columns, with independent normal errors and a normal prior.

    Each column is clipped and scaled to [-1, 1], and `sigma` and `prior_scale` are on that scale.
    With a `prior_scale` or a `tempering`, this is one draw from the posterior, with the guarantee
    of `GaussianMean`. With neither, it is the posterior mean given a count and sums with Gaussian
    noise, which is more accurate and is Gaussian DP (Dong, Roth and Su, 2022).

    Args:
        columns: The columns and their public bounds.
        sigma: The standard deviation of the errors, by default a quarter of the bounds' width.
        prior_scale: The prior's standard deviation.
        prior_mean: The prior's mean for some columns, on their own scale. By default the middle of
            the bounds.
        min_rows: A PUBLIC lower bound on the number of records, which allows one draw far less
            noise. A smaller table is padded with records at the prior's mean.
        tempering: The power to which the likelihood is raised.
        mu: The Gaussian DP mu of the noisy sums, for one record added or removed. Calibration sets
            it if both `prior_scale` and `tempering` are left out.
        column: Not allowed; use `columns`.
        expected_rows: Not needed.

    >>> import leakbound as lb
    >>> model = lb.posterior.MultivariateMean(columns={"age": (0, 100), "hours": (0, 60)}, mu=1)
    >>> draw = model.draw({"age": [30, 50] * 5000, "hours": [10, 30] * 5000})
    >>> {name: round(mean) for name, mean in draw.predict().items()}
    {'age': 40, 'hours': 20}
    """

    _kind = "multivariate_mean"

    columns: Mapping[str, Sequence[float]]
    sigma: float = 0.5
    prior_mean: Mapping[str, float] | None = None
    min_rows: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.column is not None:
            raise BadValue("column", "is not for this model; give `columns` and their bounds")
        columns = {
            name: checks.wide_interval(f"columns.{name}", bounds)
            for name, bounds in by_column("columns", self.columns, "{age = [0, 100]}")
        }
        if not 0 < len(columns) <= _MOST_COLUMNS:
            raise BadValue("columns", f"must have 1 to {_MOST_COLUMNS} columns and their bounds")
        means = {
            name: checks.real(f"prior_mean.{name}", mean)
            for name, mean in by_column("prior_mean", self.prior_mean, "{age = 40}")
        }
        for name, mean in means.items():
            if name not in columns:
                hint = checks.suggestion(name, columns)
                raise BadValue("prior_mean", f"has {name!r}, which is not in columns{hint}")
            if not columns[name][0] <= mean <= columns[name][1]:
                raise BadValue(f"prior_mean.{name}", f"must lie within its bounds, got {mean}")
        checks.store(
            self,
            columns=Fixed(columns),
            prior_mean=Fixed(means) or None,
            sigma=checks.positive("sigma", self.sigma),
            min_rows=checks.whole("min_rows", self.min_rows, most=10**15),
        )
        self._check_scales("sigma")

    def _scaling(self) -> tuple[Floats, Floats]:
        low, high = np.array(list(self.columns.values())).T
        return low / 2 + high / 2, (high - low) / 2

    def _centre(self) -> Floats:
        """The prior's mean, scaled."""
        (middles, halves), given = self._scaling(), self.prior_mean or {}
        means = [given.get(*pair) for pair in zip(self.columns, middles, strict=True)]
        centre: Floats = ((np.array(means) - middles) / halves).clip(-1, 1)
        return centre

    @property
    def _deviation(self) -> float:
        return self.sigma

    def _facts(self, replace: bool, draws: int) -> Facts:
        size = len(self.columns)
        if self.mu is not None:
            return Facts(mu_squared=draws * mu_squared(self.mu, size, replace))
        variance, count = self._worth()
        if replace:
            return Facts(mu_squared=draws * 4 * size / variance / (count + self.min_rows))
        side, width = (enclose_root(one / variance).upper for one in (self._corner, 4 * size))
        pair = MeanPair(enclose(count).lower, self.min_rows, side, width, size)
        return Facts(pairs=((pair, draws),))

    @property
    def _corner(self) -> Fraction:
        """The squared distance from the prior's mean to the furthest corner of the bounds."""
        return sum(((1 + abs(Fraction(one))) ** 2 for one in self._centre().tolist()), Fraction(0))

    def _witnesses(self, change: Change, draws: int, use: Use) -> list[Facts]:
        """The table has no records but those that change, which lie at a corner of the bounds."""
        if self.mu is not None:
            return []
        variance, count = self._worth()
        if change.replaced:
            rows, square = max(self.min_rows, change.size), change.size**2 * 4 * len(self.columns)
            return [Facts(mu_squared=draws * square / variance / (count + rows))]
        if self.min_rows:
            moved = min(change.size, self.min_rows) ** 2 * self._corner
            return [Facts(mu_squared=draws * moved / variance / (count + self.min_rows))]
        side = enclose_root(self._corner / variance).lower
        return [Facts.composed([(added_records(enclose(count).upper, change.size, side), draws)])]

    def _assumptions(self) -> list[str]:
        own = ["Multivariate mean: every value is clipped to its declared bounds."]
        if self.min_rows and not self._is_open:
            own.append(f"There are at least {self.min_rows:,} records, or padding.")
        return own

    def _scaled(self, strength: float) -> Self:
        if self._is_open:
            return replace(self, mu=strength)
        width = 2 * math.sqrt(len(self.columns))
        if self.prior_scale is not None:
            half = strength**2 * self.min_rows / 2
            root = math.hypot(half, width * strength / self.prior_scale)
            return replace(self, tempering=(self.sigma / width) ** 2 * (half + root))
        # Where the records alone are enough, the prior may be as good as flat.
        if strength > 1e6:
            raise BadValue("prior_scale", "is as large as it need be")
        return replace(self, prior_scale=strength * self.sigma**2 / (self._power * width))

    def _fields(self) -> list[Field]:
        return [Field(Column(name, "number")) for name in self.columns]

    def _parameter_count(self) -> int:
        return len(self.columns)

    def _inputs(self) -> list[Field]:
        return []

    def _summary(self) -> SufficientStatistics:
        return SufficientStatistics(tuple((low, high) for low, high in self.columns.values()))

    def _sample(self, records: Floats, draws: int) -> Iterator[Parameters]:
        middles, halves = self._scaling()
        totals = exact_totals(((records - middles) / halves).clip(-1, 1))
        return self._drawn(len(records), totals, draws)

    def _sample_from_sums(self, sums: Sums, draws: int) -> Iterator[Parameters]:
        return self._drawn(sums.records, [Fraction(one) for one in sums.totals[0, 1:]], draws)

    def _drawn(self, rows: int, totals: list[Fraction], draws: int) -> Iterator[Parameters]:
        middles, halves = self._scaling()
        for _ in range(draws):
            if self.mu is None:
                scaled = self._from_posterior(rows, totals)
            else:
                scaled = noisy_means(rows, totals, self._centre(), self.mu)
            yield dict(zip(self.columns, (middles + halves * scaled).tolist(), strict=True))

    def _from_posterior(self, rows: int, totals: list[Fraction]) -> Floats:
        variance, count = self._worth()
        count += max(rows, self.min_rows)
        pairs = zip(map(Fraction, self._centre().tolist()), totals, strict=True)
        means = [centre + (total - rows * centre) / count for centre, total in pairs]
        return rounded_normals(means, variance / count)

    def _predict(self, parameters: Mapping[str, float], features: Floats) -> dict[str, float]:
        return dict(parameters)

    def _synthesize(self, parameters: Mapping[str, float], features: Floats) -> list[Any]:
        means, (low, high) = (
            [parameters[name] for name in self.columns],
            np.array(list(self.columns.values())).T,
        )
        errors = self.sigma * (high - low) / 2 * real.normals(len(features), len(means))
        columns: list[Any] = (means + errors).clip(low, high).T.tolist()
        return columns

    def _synthetic_columns(
        self, parameters: Mapping[str, float], features: Floats
    ) -> dict[str, list[Any]]:
        return dict(zip(self.columns, self._synthesize(parameters, features), strict=True))
