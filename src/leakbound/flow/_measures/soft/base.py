"""What the measures with soft guesses share."""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

from leakbound._core import checks
from leakbound._numerics.rounding import Floats
from leakbound.flow._channels.labelled import Labels
from leakbound.flow._measures.base import (
    BeliefMeasure,
    LeakageForm,
    Posteriors,
)
from leakbound.flow._measures.means import (
    Average,
    Mean,
    require_mean,
    scale_of,
)
from leakbound.flow._measures.recognition import recognised
from leakbound.flow._solvers.envelopes import PLAIN


class SoftMeasure(BeliefMeasure):
    @abstractmethod
    def _best(self, beliefs: Floats, prior: Floats) -> tuple[Floats, Floats]:
        """For each belief, its value and the guess that earns it."""

    def _values(self, beliefs: Floats, prior: Floats) -> Floats:
        return self._best(beliefs, prior)[0]

    def _guesses(self, beliefs: Floats, prior: Floats, secrets: Labels) -> list[Any]:
        return _by_secret(self._best(beliefs, prior)[1], secrets)


class TiltedMeasure(SoftMeasure):
    """At a small order, a belief counts even if it is too small for a float."""

    @abstractmethod
    def _best(
        self, beliefs: Floats, prior: Floats, shortfalls: Floats | float = 0.0
    ) -> tuple[Floats, Floats]: ...

    def _best_after(self, seen: Posteriors, prior: Floats) -> tuple[Floats, Floats]:
        return self._best(seen.inners, prior, 0.0 if seen.shortfalls is None else seen.shortfalls)

    def _values_after(self, seen: Posteriors, prior: Floats) -> Floats:
        return self._best_after(seen, prior)[0]

    def _guesses_after(self, seen: Posteriors, prior: Floats, secrets: Labels) -> list[Any]:
        return _by_secret(self._best_after(seen, prior)[1], secrets)


@dataclass(frozen=True, kw_only=True)
class WithMeans(TiltedMeasure):
    mean: Average
    outer_mean: Average | None = None

    def __post_init__(self) -> None:
        require_mean("mean", self.mean)
        checks.store(self, outer_mean=require_mean("outer_mean", self._outer_mean()))

    def _outer_mean(self) -> Average:
        return self.mean if self.outer_mean is None else self.outer_mean

    def _recognised(self) -> Self:
        # The information gain is negative at some secrets, though its best mean never is.
        least, most = (-3.0, 3.0) if self._in_nats else (0.01, 1.0)
        outer = recognised(self._outer_mean(), 0.01, most)
        return replace(self, mean=recognised(self.mean, least, most), outer_mean=outer)

    def _value_error(self, matrix: Floats, prior: Floats, form: LeakageForm) -> float:
        return super()._value_error(matrix, prior, form) + 1e-9 * isinstance(self.mean, Mean)

    def _evaluations(self, matrix: Floats) -> int:
        return 20 if isinstance(self.mean, Mean) else super()._evaluations(matrix)


def power_in(mean: Average) -> float:
    """NaN unless it is a power mean."""
    scale = scale_of(mean)
    if scale and (scale.in_logs or math.isinf(scale.rate)):
        return scale.rate
    return 1.0 if scale == PLAIN else math.nan


def rate_in(mean: Average) -> float:
    """NaN unless it is an exponential mean."""
    scale = scale_of(mean)
    return scale.rate if scale and not scale.in_logs else math.nan


def _by_secret(guesses: Floats, secrets: Labels) -> list[Any]:
    return [dict(zip(secrets, row, strict=True)) for row in guesses.tolist()]
