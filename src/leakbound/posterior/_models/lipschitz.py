"""The regularized exponential mechanism: a convex Lipschitz loss makes a draw Gaussian DP.

By Gopi, Lee and Liu, "Private Convex Optimization via Exponential Mechanism": mu is the tempering
times the loss's Lipschitz constant times the prior's scale, and twice that under replace. That
holds for any prior mean, so such draws can be chained.
"""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, Self

import numpy as np

from leakbound._core import checks
from leakbound._numerics.rounding import Floats
from leakbound._privacy_loss.facts import Facts
from leakbound.posterior._chain.draws import chained_draws
from leakbound.posterior._chain.problem import Narrowed, Problem
from leakbound.posterior._chain.survey import Survey
from leakbound.posterior._models.base import Parameters, room_for_sampling
from leakbound.posterior._models.features import RegressionModel
from leakbound.posterior._samplers.convex import draws_from
from leakbound.posterior._samplers.losses import ConvexLoss
from leakbound.posterior._samplers.objective import Objective


def lipschitz_facts(model: RegressionModel, slope: Fraction, replace: bool, draws: int) -> Facts:
    """`slope` bounds the loss's derivative in the prediction."""
    mu = slope * math.prod(map(Fraction, (model._power, model._norm, model._needed("prior_scale"))))
    return Facts(mu_squared=draws * (mu * (1 + replace)) ** 2)


def lipschitz_scales(model: RegressionModel, strength: float, slope: float) -> dict[str, Any]:
    """The prior's scale or the tempering, whichever is left out, whose mu is the strength."""
    product = strength / (slope * model._norm)
    if model.prior_scale is not None:
        return {"tempering": product / model.prior_scale}
    return {"prior_scale": product / model._power}


@dataclass(frozen=True, kw_only=True)
class LipschitzRegression(RegressionModel):
    """One draw if the prior's scale or the tempering is given, and otherwise chained draws.

    A subclass gives `_loss`, `_slope` and `_curvature`. It makes the chain more accurate if it also
    gives `_unit`, `_narrowed`, or `_shares` with `_null_fit`.
    """

    total_variation: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.total_variation is not None:
            distance = checks.below_one("total_variation", self.total_variation)
            checks.store(self, total_variation=distance)

    @property
    @abstractmethod
    def _loss(self) -> ConvexLoss: ...

    @property
    @abstractmethod
    def _slope(self) -> Fraction:
        """At least the size of the loss's slope, for every response. The guarantee rests on it."""

    @property
    @abstractmethod
    def _curvature(self) -> float:
        """A public bound on the loss's second derivative."""

    @property
    def _unit(self) -> float:
        """A typical change of a prediction that matters: 1 for log-odds."""
        return float(self._slope) / self._curvature / 4

    def _shares(self, y: Floats) -> Floats:
        """For each response, numbers that are not negative and sum to 1."""
        return np.ones((len(y), 1))

    def _null_fit(self, shares: Floats) -> tuple[Floats | float, float]:
        """About the best constant prediction and the curvature there, from noisy mean shares."""
        return 0.0, min(self._curvature, float(self._slope) / self._unit / 4)

    def _narrowed(self, y: Floats, survey: Survey) -> Narrowed:
        """A loss that needs less noise, if its declared bounds are far wider than the responses."""
        return Narrowed(self._problem(), y)

    @property
    def _replace_needs_every_row(self) -> bool:
        return False

    @property
    def _unit_weight(self) -> Fraction | None:
        """Lipschitz constants add up."""
        return Fraction(1)

    def _response(self, values: Floats) -> Floats:
        return values

    def _facts(self, replace: bool, draws: int) -> Facts:
        if self.mu is not None:
            return Facts(mu_squared=draws * (Fraction(self.mu) * (1 + replace)) ** 2)
        return lipschitz_facts(self, self._slope, replace, draws)

    def _distance(self) -> float:
        return 0.0 if self._is_open else self.total_variation or 0.0

    def _scaled(self, strength: float) -> Self:
        if self._is_open:
            return replace(self, mu=strength)
        return replace(self, **lipschitz_scales(self, strength, float(self._slope)))

    def _with_room_for_sampling(self, cost: object, draws: int) -> Self:
        if self.total_variation is not None or self._is_open:
            return self
        return replace(self, total_variation=room_for_sampling(cost, draws))

    def _sample(self, records: Floats, draws: int) -> Iterator[Parameters]:
        x, y = self._design(records[:, :-1]), self._response(records[:, -1]) - self._offset
        if self.mu is not None:
            drawn = chained_draws(self._problem(), x, y, self.mu, draws)
        else:
            weights, scale = self._power * self._shrinkage(x), self._needed("prior_scale")
            objective = Objective(self._loss, x, y, weights, scale, self._prior_centre().ravel())
            drawn = draws_from(objective, draws, self._distance())
        return map(self._named, drawn)

    def _problem(self) -> Problem:
        centre = self._within_basis(self._prior_centre())
        intercepts = self._parameter_names()[:: centre.shape[1]]
        centre[[name not in (self.prior_mean or {}) for name in intercepts], 0] = math.nan
        levels = sum(1 - 1 / len(own) for own in (self.factors or {}).values())
        return Problem(
            loss=self._loss,
            slope=self._slope,
            curvature=self._curvature,
            unit=self._unit,
            basis=self._basis(),
            numbers=len(self.features or ()),
            indicators=sum(map(len, (self.factors or {}).values())),
            radius=math.sqrt(1 + len(self.features or ()) + levels),
            prior=centre if self.prior_mean else None,
            shares=self._shares,
            null_fit=self._null_fit,
            narrowed=self._narrowed,
        )
