"""Linear regression with normal errors, whose posterior is normal too."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Self

import numpy as np

from leakbound._core import checks
from leakbound._core.errors import BadArgument, BadData
from leakbound._core.progress import progress
from leakbound._data.records import SufficientStatistics, Sums
from leakbound._noise.lazy import nearest_floats
from leakbound._numerics.bounds import enclose, enclose_root
from leakbound._numerics.rounding import Floats, down, up
from leakbound._privacy_loss.facts import Facts
from leakbound.posterior._models.base import Parameters
from leakbound.posterior._models.features import RegressionModel
from leakbound.posterior._models.lipschitz import lipschitz_facts, lipschitz_scales
from leakbound.posterior._models.response import RealResponse
from leakbound.posterior._normal_pairs import RegressionPair
from leakbound.posterior._samplers.effort import require_finishing
from leakbound.posterior._samplers.exact_sums import exact_products
from leakbound.posterior._samplers.noisy_sums import SWAP, noisy_sums, shrunk_fit
from leakbound.posterior._samplers.normal import Normal


@dataclass(frozen=True, kw_only=True)
class LinearRegression(RegressionModel, RealResponse):
    """Bayesian linear regression with normal errors.

    With a `prior_scale` or a `tempering`, this is one draw from the posterior. Its leak grows with
    the number of records, so give one of `total_rows` and `coefficient_norm`. With neither, it is
    the posterior mean given sums with Gaussian noise, which is more accurate and is Gaussian DP
    (Dong, Roth and Su, 2022).

    Args:
        clip: The public bounds to which `column` is clipped.
        sigma: The standard deviation of the errors, by default a quarter of the clip's width.
            A fit to noisy sums estimates it, and uses this only to synthesize.
        total_rows: A PUBLIC upper bound on the number of records, which gives one draw Renyi DP.
        coefficient_norm: The radius of a ball around the prior's mean that confines the scaled
            coefficients, which gives one draw Gaussian DP.
        features: Numeric columns and their public bounds, from which each is scaled to [-1, 1].
        factors: Categorical columns and their levels, each of which gets a coefficient.
        prior_scale: The standard deviation of the normal prior on the scaled coefficients.
        tempering: The power to which the likelihood is raised. With this or `prior_scale`,
            calibration finds the other.
        mu: The Gaussian DP mu of the noisy sums, for one record added or removed. Calibration sets
            it if both `prior_scale` and `tempering` are left out.
        prior_mean: The prior's mean for some coefficients, named and scaled as in a draw's
            `parameters`. By default every prediction is the middle of the clip.
        feature_norm: A bound on the L2 norm of a scaled record with its intercept. By default every
            record is within it; a longer one is given less weight.
        column: The column that is modelled. Only drawing needs it.
        expected_rows: Not needed.

    >>> import leakbound as lb
    >>> model = lb.posterior.LinearRegression(column="y", clip=(0, 9), features={"x": (0, 2)}, mu=1)
    >>> draw = model.draw({"x": [0, 1, 2] * 5000, "y": [1, 4, 7] * 5000})
    >>> {name: round(value) for name, value in draw.parameters.items()}
    {'intercept': 1, 'x': 3}
    """

    _kind = "linear_regression"

    total_rows: int | None = None
    coefficient_norm: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_scales("coefficient_norm")
        stated = (self.total_rows is not None) + (self.coefficient_norm is not None)
        if stated == 2 or not (stated or self._is_open):
            raise BadArgument(
                "linear regression with a prior_scale or tempering has no guarantee for a table of "
                "any size: give one of a public total_rows and a coefficient_norm, or leave both "
                "scales out, or use Huber"
            )
        if self.total_rows is not None:
            checks.store(
                self, total_rows=checks.whole("total_rows", self.total_rows, least=1, most=10**15)
            )

    @property
    def _offset(self) -> float:
        return self._middle

    @property
    def _norm(self) -> float:
        # Below the intercept's 1, all weights fall alike: the sums lose more than their noise does.
        return max(super()._norm, 1.0) if self._is_open else super()._norm

    @property
    def _reach(self) -> Fraction:
        """The furthest that a response can be from its prediction under the prior's mean."""
        sizes = np.abs(self._prior_centre()[0])
        levels = [sizes[own].max() for own in self._factor_columns()]
        moved = sum(map(Fraction, [*sizes[: 1 + len(self.features or ())], *levels]))
        return moved + max(abs(Fraction(end) - Fraction(self._middle)) for end in self.clip)

    @property
    def _slope(self) -> Fraction:
        largest = Fraction(self._norm) * Fraction(self.coefficient_norm or 0)
        return (self._reach + largest) / Fraction(self._sigma) ** 2

    @property
    def _replace_needs_every_row(self) -> bool:
        return self.total_rows is not None and not self._is_open

    @property
    def _unit_weight(self) -> Fraction | None:
        """Lipschitz constants add up, but the Renyi bound is for a change in one direction."""
        return Fraction(1) if self.total_rows is None else None

    def _facts(self, replace: bool, draws: int) -> Facts:
        if self.mu is not None:
            return Facts(mu_squared=draws * (Fraction(self.mu) * (SWAP if replace else 1)) ** 2)
        if self.total_rows is None:
            return lipschitz_facts(self, self._slope, replace, draws)
        variance = Fraction(self._sigma) ** 2 / Fraction(self._power)
        count = variance / (Fraction(self._needed("prior_scale")) * Fraction(self._norm)) ** 2
        # The other records can carry the prediction this many half widths from the middle.
        carried = enclose_root((self.total_rows - 1) / count).upper / 2
        z = up(enclose_root(self._reach**2 / variance).upper * (1 + carried))
        return Facts(pairs=((RegressionPair(enclose(count).lower, z, replace), draws),))

    def _assumptions(self) -> list[str]:
        own = super()._assumptions()
        return own + (
            [f"There are at most {self.total_rows:,} records."]
            if self._replace_needs_every_row
            else []
        )

    def _scaled(self, strength: float) -> Self:
        reach, sigma, norm = float(self._reach), self._sigma, self._norm
        if self._is_open:
            return replace(self, mu=strength)
        if self.total_rows is None:
            return replace(self, **lipschitz_scales(self, strength, float(self._slope)))
        if self.prior_scale is not None:
            return replace(self, tempering=strength * sigma**2 / (reach * norm * self.prior_scale))
        return replace(self, prior_scale=strength * sigma**2 / (reach * norm * self._power))

    def _require_size(self, rows: int, replace: bool) -> None:
        if rows > (self.total_rows or rows):
            raise BadData("has more records than total_rows declares; raise it, or use Huber")

    def _sample(self, records: Floats, draws: int) -> Iterator[Parameters]:
        x = self._design(records[:, :-1])
        y = (self._clipped(records[:, -1]) - self._middle) / (self._width / 2)
        rows = np.c_[x, y.clip(-1, 1)] * self._shrinkage(x)[:, None]
        return self._sample_from_sums(Sums(len(rows), exact_products(rows)), draws)

    def _summary(self) -> SufficientStatistics:
        bounds = [*(self.features or {}).values(), self.clip]
        # An engine compares the norm's square in floats.
        norm = down(self._norm if self.feature_norm else math.inf)
        return SufficientStatistics(tuple((low, high) for low, high in bounds), norm)

    def _sample_from_sums(self, sums: Sums, draws: int) -> Iterator[Parameters]:
        if self.mu is not None:
            return self._fitted_to_noisy(sums, self.mu, draws)
        low, high = map(Fraction, self.clip)
        weight = Fraction(self._power) / Fraction(self._sigma) ** 2
        ridge = 1 / Fraction(self._needed("prior_scale")) ** 2
        with progress("Preparing the posterior"):
            products = np.array([[Fraction(one) * weight for one in row] for row in sums.totals])
            pulls = products[-1, :-1] * ((high - low) / 2)
            if self.prior_mean:
                pulls = pulls - products[:-1, :-1] @ [*map(Fraction, self._prior_centre()[0])]
            normal = Normal(products[:-1, :-1], pulls, ridge, self.coefficient_norm)
        if self.coefficient_norm is not None:
            require_finishing(
                normal.trial,
                size=len(pulls),
                draws=draws,
                log_trials=normal.log_trials,
                way_out="raise coefficient_norm, lower the tempering or the cost, or use Huber",
            )
        return self._drawn(normal, draws)

    def _fitted_to_noisy(self, sums: Sums, mu: float, draws: int) -> Iterator[Parameters]:
        half, centre = self._width / 2, self._prior_centre()[0]
        terms = 1 + len(self.features or ()) + len(self.factors or ())
        squared_norm = min(Fraction(self._norm) ** 2, Fraction(terms))
        drawn: list[Parameters] = []
        with progress("Drawing from the posterior", lambda: len(drawn) / draws):
            for _ in range(draws):
                noisy = noisy_sums(sums.totals, squared_norm, Fraction(mu))
                away = half * shrunk_fit(noisy, self._basis(), self._one(), centre / half)
                if (length := float(np.linalg.norm(away))) > (self.coefficient_norm or math.inf):
                    away *= (self.coefficient_norm or 0) / length
                drawn.append(self._named(centre + away))
        yield from drawn

    def _one(self) -> Floats:
        """A factor's levels add up to the intercept's 1, so each factor measures it again."""
        one = np.eye(len(self._names()))[0]
        for levels in self._factor_columns():
            one[levels] = 1 / len(one[levels])
        shortest: Floats = one / (one @ one)
        return shortest

    def _drawn(self, normal: Normal, draws: int) -> Iterator[Parameters]:
        with progress("Drawing from the posterior"):
            drawn = [nearest_floats(normal.draw()) for _ in range(draws)]
        centre = self._prior_centre()[0]
        yield from (self._named(one + centre) for one in drawn)

    def _predict(self, parameters: Mapping[str, float], features: Floats) -> Floats:
        return self._linear(parameters, features)
