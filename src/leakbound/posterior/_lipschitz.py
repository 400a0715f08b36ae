"""Regressions whose loss is convex with a bounded slope, which makes a draw Gaussian DP.

By Gopi, Lee and Liu, "Private Convex Optimization via Exponential Mechanism": mu is the tempering
times the loss's Lipschitz constant times the prior's scale, and twice that under replace.
"""

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import expit

from leakbound import _checks
from leakbound._errors import BadValue
from leakbound._loss.facts import Facts
from leakbound._model import Parameters, room_for_sampling
from leakbound._noise.real import normals, uniforms
from leakbound._numerics.rounding import Floats
from leakbound._tables.records import Field, labelled_field
from leakbound._tables.values import settled
from leakbound.posterior._convex import Objective, draws_from
from leakbound.posterior._features import Regression
from leakbound.posterior._losses import CappedPoissonLoss, HuberLoss, Loss, SoftLoss


def lipschitz_facts(model: Regression, slope: Fraction, replace: bool, draws: int) -> Facts:
    """`slope` bounds the loss's derivative in the prediction."""
    mu = slope * math.prod(map(Fraction, (model._power, model._norm, model._needed("prior_scale"))))
    return Facts(mu_squared=draws * (mu * (1 + replace)) ** 2)


def lipschitz_scales(
    model: Regression, strength: float, slope: float, information: float
) -> dict[str, Any]:
    """The prior's scale and the tempering whose mu under add/remove is the strength.

    `information` is a typical curvature over the squared size of a typical prediction. The split
    minimises noise plus shrinkage, with a constant that suits logistic regression.
    """
    product = strength / (slope * model._norm)
    if model.prior_scale is not None:
        return {"tempering": product / model.prior_scale}
    cube = model.expected_rows * (strength / slope) ** 4 * information / (12.5 * model._size)
    tempering = model.tempering or cube ** (1 / 3)
    return {"tempering": tempering, "prior_scale": product / tempering}


@dataclass(frozen=True, kw_only=True)
class _LipschitzRegression(Regression):
    _replace_needs_every_row: ClassVar[bool] = False

    total_variation: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.total_variation is not None:
            distance = _checks.below_one("total_variation", self.total_variation)
            _checks.store(self, total_variation=distance)

    @property
    @abstractmethod
    def _loss(self) -> Loss: ...

    @property
    @abstractmethod
    def _slope(self) -> Fraction: ...

    @property
    @abstractmethod
    def _information(self) -> float: ...

    @property
    def _offset(self) -> float:
        """What is taken off the response, so that the prior's centre is a sensible one."""
        return 0.0

    def _response(self, values: Floats) -> Floats:
        return values

    def _facts(self, replace: bool, draws: int) -> Facts:
        return lipschitz_facts(self, self._slope, replace, draws)

    def _distance(self) -> float:
        return self.total_variation or 0.0

    def _assumptions(self) -> list[str]:
        return ["Regression: features and responses are clipped to their declared bounds."]

    def _scaled(self, strength: float) -> Self:
        return replace(
            self, **lipschitz_scales(self, strength, float(self._slope), self._information)
        )

    def _with_room_for_sampling(self, cost: object, draws: int) -> Self:
        if self.total_variation is not None:
            return self
        return replace(self, total_variation=room_for_sampling(cost, draws))

    def _sample(self, records: Floats, draws: int) -> Iterator[Parameters]:
        x, y = self._design(records[:, :-1]), self._response(records[:, -1]) - self._offset
        weights = self._power * self._shrinkage(x)
        objective = Objective(self._loss, x, y, weights, self._needed("prior_scale"))
        return (
            self._named(b, self._offset) for b in draws_from(objective, draws, self._distance())
        )


@dataclass(frozen=True, kw_only=True)
class Logistic(_LipschitzRegression, kind="logistic_regression"):
    """The chance of the second of two `categories`, by default of 1 against 0.

    >>> import leakbound as lb
    >>> model = lb.posterior.Logistic(prior_scale=0.25, feature_norm=1.0, tempering=1.0)
    >>> lb.account(model.mechanism(neighbors=lb.Neighbors.replace())).mu().upper
    0.5
    """

    categories: Sequence[Any] = (0, 1)

    def __post_init__(self) -> None:
        super().__post_init__()
        labelled_field("categories", "labels", settled(self.categories), most=2)
        _checks.store(self, categories=tuple(settled(self.categories)))

    @property
    def _loss(self) -> Loss:
        return SoftLoss()

    @property
    def _slope(self) -> Fraction:
        return Fraction(1)

    @property
    def _information(self) -> float:
        return 1 / 4

    def _response_field(self) -> Field:
        return labelled_field("categories", self._needed("column"), self.categories, most=2)

    def _predict(self, parameters: Mapping[str, float], features: Floats) -> Floats:
        chances: Floats = expit(self._linear(parameters, features))
        return chances

    def _synthesize(self, parameters: Mapping[str, float], features: Floats) -> list[Any]:
        second = uniforms(len(features)) < self._predict(parameters, features)
        return [self.categories[at] for at in second.tolist()]


@dataclass(frozen=True, kw_only=True)
class Huber(_LipschitzRegression, kind="huber_regression"):
    """Linear regression with errors of deviation `sigma`, which count less beyond `threshold`.

    The response is clipped to `clip`, whose middle the prior is centred on. By default `sigma` is
    a quarter of its width, and `threshold` is `sigma`. It needs no bound on the number of rows.
    """

    clip: Sequence[float]
    sigma: float | None = None
    threshold: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_scales("sigma", "threshold")
        _checks.store(self, clip=_checks.wide_interval("clip", self.clip))

    @property
    def _sigma(self) -> float:
        return self.sigma or (self.clip[1] - self.clip[0]) / 4

    @property
    def _loss(self) -> HuberLoss:
        return HuberLoss(self.threshold or self._sigma, self._sigma**2)

    @property
    def _slope(self) -> Fraction:
        return Fraction(self._loss.threshold) / Fraction(self._loss.variance)

    @property
    def _information(self) -> float:
        inside = math.erf(self._loss.threshold / self._sigma / math.sqrt(2))
        return inside / (self._sigma * (self.clip[1] - self.clip[0]) / 5) ** 2

    @property
    def _offset(self) -> float:
        return self.clip[0] / 2 + self.clip[1] / 2

    def _response(self, values: Floats) -> Floats:
        return values.clip(self.clip[0], self.clip[1])

    def _predict(self, parameters: Mapping[str, float], features: Floats) -> Floats:
        return self._linear(parameters, features)

    def _synthesize(self, parameters: Mapping[str, float], features: Floats) -> list[Any]:
        return with_errors(self._linear(parameters, features), self._sigma, self.clip)


def with_errors(means: Floats, sigma: float, clip: Sequence[float]) -> list[Any]:
    values: list[Any] = (means + sigma * normals(len(means))).clip(clip[0], clip[1]).tolist()
    return values


@dataclass(frozen=True, kw_only=True)
class CountRegression(_LipschitzRegression, kind="count_regression"):
    """The log of the mean of counts, which are clipped to at most `max_count`.

    The `family` is "negative_binomial", whose variance is mean + mean^2 / `size`, or
    "capped_poisson", which is Poisson's wherever the mean is at most `max_count`.
    """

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
        _checks.choice("family", self.family, ("negative_binomial", "capped_poisson"))
        _checks.store(self, size=_checks.positive("size", self.size))
        self._check_scales("size")
        _checks.store(
            self, max_count=_checks.whole("max_count", self.max_count, least=1, most=10**9)
        )

    @property
    def _is_poisson(self) -> bool:
        return self.family == "capped_poisson"

    @property
    def _loss(self) -> Loss:
        return CappedPoissonLoss(self.max_count) if self._is_poisson else SoftLoss(self.size, 1.0)

    @property
    def _slope(self) -> Fraction:
        return Fraction(self.max_count if self._is_poisson else max(self.size, self.max_count))

    @property
    def _information(self) -> float:
        mean = self.max_count / 4
        return mean if self._is_poisson else mean * self.size / (mean + self.size)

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
