"""The mean of clipped numbers, with a normal likelihood and a normal prior."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Self

import numpy as np

from leakbound._core import checks
from leakbound._core.errors import BadValue
from leakbound._data.columns import Column
from leakbound._data.records import Field, SufficientStatistics, Sums
from leakbound._noise.lazy import ball, nearest_floats
from leakbound._noise.variates import normals
from leakbound._numerics.bounds import enclose, enclose_root
from leakbound._numerics.rounding import Floats
from leakbound._privacy_loss.facts import Facts
from leakbound._privacy_loss.group_privacy import Change
from leakbound._privacy_loss.witnesses import Use
from leakbound.posterior._models.base import Parameters
from leakbound.posterior._models.normal_prior import NormalMeanModel
from leakbound.posterior._models.response import RealResponse
from leakbound.posterior._normal_pairs import MeanPair, added_records
from leakbound.posterior._samplers.exact_sums import exact_sum
from leakbound.posterior._samplers.noisy_means import mu_squared, noisy_means


@dataclass(frozen=True, kw_only=True)
class GaussianMean(NormalMeanModel, RealResponse):
    """The mean of clipped numbers, with a normal likelihood and a normal prior.

    With a `prior_scale` or a `tempering`, this is one draw from the posterior. Under replace that
    is Gaussian DP. Under add/remove the posterior's width also changes, which leaves only Renyi DP.
    With neither, it is the posterior mean given a count and a sum with Gaussian noise, which is
    more accurate and is Gaussian DP (Dong, Roth and Su, 2022).

    Args:
        clip: The public bounds to which `column` is clipped.
        sigma: The standard deviation of the errors, by default a quarter of the clip's width.
        prior_scale: The prior's standard deviation.
        prior_mean: The prior's mean, by default the middle of the clip.
        min_rows: A PUBLIC lower bound on the number of records, which allows one draw far less
            noise. A smaller table is padded with records at the prior's mean.
        column: The column that is modelled. Only drawing needs it.
        tempering: The power to which the likelihood is raised. With this or `prior_scale`,
            calibration finds the other.
        mu: The Gaussian DP mu of the noisy sums, for one record added or removed. Calibration sets
            it if both `prior_scale` and `tempering` are left out.
        expected_rows: Not needed.

    >>> import leakbound as lb
    >>> model = lb.posterior.GaussianMean(column="age", clip=(0, 100), mu=1)
    >>> round(model.draw({"age": [30, 50] * 5000}).predict())
    40
    """

    _kind = "gaussian_mean"

    prior_mean: float | None = None
    min_rows: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.store(self, min_rows=checks.whole("min_rows", self.min_rows, most=10**15))
        if self.prior_mean is not None:
            checks.store(self, prior_mean=checks.real("prior_mean", self.prior_mean))
            if not self.clip[0] <= self.prior_mean <= self.clip[1]:
                raise BadValue("prior_mean", f"must lie within clip, got {self.prior_mean}")

    @property
    def _centre(self) -> float:
        return self._middle if self.prior_mean is None else self.prior_mean

    @property
    def _deviation(self) -> float:
        return self._sigma

    def _facts(self, replace: bool, draws: int) -> Facts:
        if self.mu is not None:
            return Facts(mu_squared=draws * mu_squared(self.mu, 1, replace))
        (variance, count), (low, high) = self._worth(), map(Fraction, self.clip)
        if replace:
            return Facts(mu_squared=draws * (high - low) ** 2 / variance / (count + self.min_rows))
        side, width = (enclose_root(one**2 / variance).upper for one in (self._side, high - low))
        return Facts(pairs=((MeanPair(enclose(count).lower, self.min_rows, side, width), draws),))

    @property
    def _side(self) -> Fraction:
        return max(abs(Fraction(end) - Fraction(self._centre)) for end in self.clip)

    def _witnesses(self, change: Change, draws: int, use: Use) -> list[Facts]:
        """The table has no records but those that change, which lie at an end of the clip."""
        if self.mu is not None:
            return []
        (variance, count), (low, high) = self._worth(), map(Fraction, self.clip)
        if change.replaced:
            rows, shift = max(self.min_rows, change.size), change.size * (high - low)
        elif self.min_rows:
            rows, shift = self.min_rows, min(change.size, self.min_rows) * self._side
        else:
            side = enclose_root(self._side**2 / variance).lower
            return [
                Facts.composed([(added_records(enclose(count).upper, change.size, side), draws)])
            ]
        return [Facts(mu_squared=draws * shift**2 / variance / (count + rows))]

    def _assumptions(self) -> list[str]:
        own = ["Gaussian mean: every value is clipped to the declared bounds."]
        if self.min_rows and not self._is_open:
            own.append(f"There are at least {self.min_rows:,} records, or padding.")
        return own

    def _scaled(self, strength: float) -> Self:
        if self._is_open:
            return replace(self, mu=strength)
        width, sigma, fewest = self._width, self._sigma, self.min_rows
        if self.prior_scale is not None:
            half = strength**2 * fewest / 2
            root = math.hypot(half, width * strength / self.prior_scale)
            return replace(self, tempering=(sigma / width) ** 2 * (half + root))
        # Where the records alone are enough, the prior may be as good as flat.
        if strength > 1e6:
            raise BadValue("prior_scale", "is as large as it need be")
        return replace(self, prior_scale=strength * sigma**2 / (self._power * width))

    def _fields(self) -> list[Field]:
        return [Field(Column(self._needed("column"), "number"))]

    def _sample(self, records: Floats, draws: int) -> Iterator[Parameters]:
        return self._drawn(len(records), exact_sum(self._clipped(records[:, 0])), draws)

    def _summary(self) -> SufficientStatistics:
        return SufficientStatistics(bounds=((self.clip[0], self.clip[1]),))

    def _sample_from_sums(self, sums: Sums, draws: int) -> Iterator[Parameters]:
        low, high = map(Fraction, self.clip)
        total = (sums.records * (low + high) + Fraction(sums.totals[0, 1]) * (high - low)) / 2
        return self._drawn(sums.records, total, draws)

    def _drawn(self, rows: int, total: Fraction, draws: int) -> Iterator[Parameters]:
        if self.mu is None:
            return self._from_posterior(rows, total, draws)
        return self._from_noisy_sums(rows, total, self.mu, draws)

    def _from_noisy_sums(
        self, rows: int, total: Fraction, mu: float, draws: int
    ) -> Iterator[Parameters]:
        low, high = map(Fraction, self.clip)
        scaled, half = (2 * total - rows * (low + high)) / (high - low), self._width / 2
        centre = np.array([(self._centre - self._middle) / half])
        for _ in range(draws):
            mean = self._middle + half * noisy_means(rows, [scaled], centre, mu)
            yield {"mean": float(self._clipped(mean)[0])}

    def _from_posterior(self, rows: int, total: Fraction, draws: int) -> Iterator[Parameters]:
        (variance, count), centre = self._worth(), Fraction(self._centre)
        count += max(rows, self.min_rows)
        mean, noise = centre + (total - rows * centre) / count, normals(draws)
        drawn = nearest_floats(lambda: noise() * ball(variance / count).sqrt() + ball(mean))
        yield from ({"mean": one} for one in drawn.tolist())

    def _predict(self, parameters: Mapping[str, float], features: Floats) -> float:
        return parameters["mean"]
