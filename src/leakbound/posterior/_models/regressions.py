"""Logistic, Huber and count regression."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np
from scipy.special import expit

from leakbound._core import checks
from leakbound._core.errors import BadValue
from leakbound._data.records import Field, labelled_field
from leakbound._data.values import settled
from leakbound._noise.real import uniforms
from leakbound._numerics.rounding import Floats
from leakbound.posterior._chain.problem import Narrowed
from leakbound.posterior._chain.survey import Survey
from leakbound.posterior._models.lipschitz import LipschitzRegression
from leakbound.posterior._models.response import RealResponse
from leakbound.posterior._samplers.losses import (
    CappedPoissonLoss,
    ClippedCountLoss,
    ConvexLoss,
    HuberLoss,
    SoftLoss,
)

_LEAST_THRESHOLD = 1e-4
"""Of the responses' range. A smaller one fits the same, and round-off would swamp its stages."""
_FEW_COUNTS = 4
"""A `max_count` up to this is not worth narrowing."""


def _between(places: Floats) -> Floats:
    """The shares of two ends, for places from 0 to 1."""
    shares: Floats = np.c_[1 - places, places]
    return shares


@dataclass(frozen=True, kw_only=True)
class Logistic(LipschitzRegression):
    """Bayesian logistic regression.

    Draws are Gaussian DP, by Gopi, Lee and Liu (2022), "Private Convex Optimization via
    Exponential Mechanism".

    Args:
        categories: The two labels of `column`. The probability of the second is modelled.
        features: Numeric columns and their public bounds, from which each is scaled to [-1, 1].
        factors: Categorical columns and their levels, each of which gets a coefficient.
        prior_scale: The standard deviation of the normal prior on the scaled coefficients.
        tempering: The power to which the likelihood is raised. With this or `prior_scale`, the
            result is one draw from that posterior, and calibration finds the other.
        mu: The Gaussian DP mu of chained draws, for one record added or removed. Calibration sets
            it if both `prior_scale` and `tempering` are left out.
        prior_mean: The prior's mean for some coefficients, named and scaled as in a draw's
            `parameters`. Chained draws start there.
        feature_norm: A bound on the L2 norm of a scaled record with its intercept. By default every
            record is within it; a longer one is given less weight. Chained draws find their own.
        total_variation: How far one draw may be from an exact one, which allows a faster sampler.
            Left out, draws are exact, unless calibration to a delta sets it. Chained draws are
            always exact.
        column: The column that is modelled. Only drawing needs it.
        expected_rows: Not needed, since chained draws count the records privately.

    >>> import leakbound as lb
    >>> model = lb.posterior.Logistic(prior_scale=0.25, feature_norm=1.0, tempering=1.0)
    >>> lb.account(model.mechanism(neighbors=lb.Neighbors.replace())).mu().upper
    0.5
    """

    _kind = "logistic_regression"

    categories: Sequence[Any] = (0, 1)

    def __post_init__(self) -> None:
        super().__post_init__()
        labelled_field("categories", "labels", settled(self.categories), most=2)
        checks.store(self, categories=tuple(settled(self.categories)))

    @property
    def _loss(self) -> ConvexLoss:
        return SoftLoss()

    @property
    def _slope(self) -> Fraction:
        return Fraction(1)

    @property
    def _curvature(self) -> float:
        return 1 / 4

    def _shares(self, y: Floats) -> Floats:
        return _between(y)

    def _null_fit(self, shares: Floats) -> tuple[float, float]:
        return math.log(shares[1] / shares[0]), float(shares[0] * shares[1])

    def _response_field(self) -> Field:
        return labelled_field("categories", self._needed("column"), self.categories, most=2)

    def _predict(self, parameters: Mapping[str, float], features: Floats) -> Floats:
        probabilities: Floats = expit(self._linear(parameters, features))
        return probabilities

    def _synthesize(self, parameters: Mapping[str, float], features: Floats) -> list[Any]:
        second = uniforms(len(features)) < self._predict(parameters, features)
        return [self.categories[at] for at in second.tolist()]


@dataclass(frozen=True, kw_only=True)
class Huber(LipschitzRegression, RealResponse):
    """Robust linear regression with the Huber loss. It needs no bound on the number of rows.

    By default the prior is centred on the middle of the clip. Draws are Gaussian DP, by Gopi, Lee
    and Liu (2022), "Private Convex Optimization via Exponential Mechanism".

    Args:
        clip: The public bounds to which `column` is clipped.
        sigma: The standard deviation of the errors, by default a quarter of the clip's width.
        threshold: Errors count less beyond this size, by default `sigma`.
        features: Numeric columns and their public bounds, from which each is scaled to [-1, 1].
        factors: Categorical columns and their levels, each of which gets a coefficient.
        prior_scale: The standard deviation of the normal prior on the scaled coefficients.
        tempering: The power to which the likelihood is raised. With this or `prior_scale`, the
            result is one draw from that posterior, and calibration finds the other.
        mu: The Gaussian DP mu of chained draws, for one record added or removed. Calibration sets
            it if both `prior_scale` and `tempering` are left out.
        prior_mean: The prior's mean for some coefficients, named and scaled as in a draw's
            `parameters`. Chained draws start there.
        feature_norm: A bound on the L2 norm of a scaled record with its intercept. By default every
            record is within it; a longer one is given less weight. Chained draws find their own.
        total_variation: How far one draw may be from an exact one, which allows a faster sampler.
            Left out, draws are exact, unless calibration to a delta sets it. Chained draws are
            always exact.
        column: The column that is modelled. Only drawing needs it.
        expected_rows: Not needed, since chained draws count the records privately.
    """

    _kind = "huber_regression"

    threshold: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_scales("threshold")

    @property
    def _loss(self) -> HuberLoss:
        return HuberLoss(self.threshold or self._sigma, self._sigma**2)

    @property
    def _slope(self) -> Fraction:
        return Fraction(self._loss.threshold) / Fraction(self._loss.variance)

    @property
    def _curvature(self) -> float:
        return 1 / self._loss.variance

    @property
    def _unit(self) -> float:
        return self._width / 8

    def _shares(self, y: Floats) -> Floats:
        return _between((y / self._width + 0.5).clip(0, 1))

    def _null_fit(self, shares: Floats) -> tuple[float, float]:
        # Residuals may start out as wide as the clip allows, whatever sigma is.
        inside = math.erf(self._loss.threshold / (self._width / 4))
        return float(shares[1] - 0.5) * self._width, inside * self._curvature

    def _narrowed(self, y: Floats, survey: Survey) -> Narrowed:
        """A threshold beyond every residual only adds noise, and sigma does not move the fit."""
        half, threshold = self._width / 2, self._loss.threshold
        middle, own = (float(one[0]) * half for one in survey.windows(y[:, None] / half))
        reach = self._width
        if own < half or threshold > half:
            reach = survey.reach(np.abs(y - middle), own / 32, reach)
        # No clip may be narrower.
        half = max(min(own, reach), 1e-20)
        threshold = max(min(threshold, reach), 2 * half * _LEAST_THRESHOLD)
        model = replace(self, clip=(-half, half), sigma=None, threshold=threshold, prior_mean=None)
        # So far beyond the threshold, it matters only on which side a response is.
        return Narrowed(model._problem(), (y - middle).clip(-100 * reach, 100 * reach), middle)

    @property
    def _offset(self) -> float:
        return self._middle

    def _response(self, values: Floats) -> Floats:
        return self._clipped(values)

    def _predict(self, parameters: Mapping[str, float], features: Floats) -> Floats:
        return self._linear(parameters, features)


@dataclass(frozen=True, kw_only=True)
class CountRegression(LipschitzRegression):
    """Log-linear regression for the mean of counts.

    Draws are Gaussian DP, by Gopi, Lee and Liu (2022), "Private Convex Optimization via
    Exponential Mechanism".

    Args:
        max_count: The public bound to which counts are clipped.
        family: "negative_binomial", or "capped_poisson", which is Poisson's wherever the mean is at
            most `max_count`.
        size: Of the negative binomial, whose variance is mean + mean^2 / size.
        features: Numeric columns and their public bounds, from which each is scaled to [-1, 1].
        factors: Categorical columns and their levels, each of which gets a coefficient.
        prior_scale: The standard deviation of the normal prior on the scaled coefficients.
        tempering: The power to which the likelihood is raised. With this or `prior_scale`, the
            result is one draw from that posterior, and calibration finds the other.
        mu: The Gaussian DP mu of chained draws, for one record added or removed. Calibration sets
            it if both `prior_scale` and `tempering` are left out.
        prior_mean: The prior's mean for some coefficients, named and scaled as in a draw's
            `parameters`. Chained draws start there.
        feature_norm: A bound on the L2 norm of a scaled record with its intercept. By default every
            record is within it; a longer one is given less weight. Chained draws find their own.
        total_variation: How far one draw may be from an exact one, which allows a faster sampler.
            Left out, draws are exact, unless calibration to a delta sets it. Chained draws are
            always exact.
        column: The column that is modelled. Only drawing needs it.
        expected_rows: Not needed, since chained draws count the records privately.
    """

    _kind = "count_regression"

    max_count: int
    family: str = "negative_binomial"
    size: float = 5.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.family == "poisson":
            raise BadValue(
                "family",
                "cannot be plain poisson, whose draw has no privacy guarantee even for bounded "
                'counts; use "negative_binomial" or "capped_poisson"',
            )
        checks.choice("family", self.family, ("negative_binomial", "capped_poisson"))
        checks.store(self, size=checks.positive("size", self.size))
        self._check_scales("size")
        checks.store(self, max_count=checks.whole("max_count", self.max_count, least=1, most=10**9))

    @property
    def _is_poisson(self) -> bool:
        return self.family == "capped_poisson"

    @property
    def _loss(self) -> ConvexLoss:
        return CappedPoissonLoss(self.max_count) if self._is_poisson else SoftLoss(self.size, 1.0)

    @property
    def _slope(self) -> Fraction:
        return Fraction(self.max_count if self._is_poisson else max(self.size, self.max_count))

    @property
    def _curvature(self) -> float:
        return self.max_count if self._is_poisson else (self.size + self.max_count) / 4

    @property
    def _unit(self) -> float:
        return 1 / 2

    def _shares(self, y: Floats) -> Floats:
        return _between(np.minimum(y / self.max_count, 1))

    def _null_fit(self, shares: Floats) -> tuple[float, float]:
        mean = float(shares[1]) * self.max_count
        return math.log(mean), mean if self._is_poisson else mean * self.size / (mean + self.size)

    def _narrowed(self, y: Floats, survey: Survey) -> Narrowed:
        most = self.max_count
        if most > _FEW_COUNTS:
            most = math.ceil(survey.reach(y, 1, most))
        model = replace(self, max_count=most)
        if self._is_poisson:
            return Narrowed(model._problem(), model._response(y))
        # A size far above the counts bounds the slope, and changes next to nothing else. It must
        # grow more slowly than the noise falls, or more budget would bring the fit no nearer.
        noise = survey.precision * math.sqrt(len(self._names()))
        size = min(self.size, most * min(max(1e-3 / noise, 1) ** 0.25, 10))
        # A count near its mean pulls by about `size`, however large both are. Only one that is
        # many times its mean pulls by more than this, which grows as the noise allows.
        pull = min(most, (size + 2) * min(max(1e-3 / noise, 6), 100))
        problem = replace(
            replace(model, size=size)._problem(),
            loss=ClippedCountLoss(size, pull),
            slope=Fraction(max(size, pull)),
            curvature=size / 4 + min(self.max_count / 4, pull),
        )
        return Narrowed(problem, y)

    def _response(self, values: Floats) -> Floats:
        return values.clip(0, self.max_count)

    def _predict(self, parameters: Mapping[str, float], features: Floats) -> Floats:
        return np.exp(np.minimum(self._linear(parameters, features), math.log(self.max_count)))

    def _synthesize(self, parameters: Mapping[str, float], features: Floats) -> list[Any]:
        # These draws come after the release, so any generator will do.
        rng, means = np.random.default_rng(), self._predict(parameters, features)
        if not self._is_poisson:
            means = means * rng.gamma(self.size, 1 / self.size, len(means))
        counts: list[Any] = np.minimum(
            rng.poisson(np.minimum(means, 1e15)), self.max_count
        ).tolist()
        return counts
