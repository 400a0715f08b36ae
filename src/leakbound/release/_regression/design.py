"""A generalized linear model: its family, its columns, and the names and scales of coefficients."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit, logit

from leakbound._data.records import Field
from leakbound._numerics.rounding import Floats

FAMILIES = ("linear", "logistic", "count")
INTERCEPT = "intercept"
MOST_COUNT = 1e9
_FURTHEST = 30.0
"""Of a linear predictor. Within it nothing overflows or underflows, on which PostgreSQL fails."""

Range = tuple[float, float]


@dataclass(frozen=True)
class RegressionDesign:
    """A record has a 1, its features scaled to [-1, 1], and a 0 or 1 for each level of a factor.

    Coefficients are on that scale, and the first level of each factor has none. A linear model's
    response is scaled likewise.
    """

    family: str
    features: tuple[Field, ...]
    stated_bounds: tuple[Range | None, ...]
    factors: tuple[Field, ...]
    response: Field
    stated_clip: Range | None
    names: tuple[str, ...]
    bounds: tuple[Range, ...] = ()
    clip: Range = (0.0, 1.0)
    """These two give the scales, once `within` has settled them."""

    def within(self, bounds: Sequence[Range], clip: Range) -> "RegressionDesign":
        return replace(self, bounds=tuple(bounds), clip=clip)

    @property
    def narrowed(self) -> list[tuple[int, Range]]:
        """The features whose bounds were not stated so. A record beyond one is left out.

        Clipping would bias the fit, and a choice of records by their features does not.
        """
        return [(at, own) for at, own in enumerate(self.bounds) if own != self.stated_bounds[at]]

    @property
    def fields(self) -> tuple[Field, ...]:
        return (*self.features, *self.factors, self.response)

    @property
    def numeric(self) -> slice:
        """The places of the features, in a record and among the coefficients."""
        return slice(1, 1 + len(self.features))

    @cached_property
    def blocks(self) -> list[slice]:
        """The places of each factor's levels in a record."""
        ends = np.cumsum([self.numeric.stop, *(len(one.labels or ()) for one in self.factors)])
        return list(map(slice, ends[:-1].tolist(), ends[1:].tolist()))

    @property
    def entries(self) -> int:
        """Of a record."""
        return len(self.names) + len(self.factors)

    @cached_property
    def free(self) -> list[int]:
        """The places in a record that have a coefficient."""
        references = {block.start for block in self.blocks}
        return [at for at in range(self.entries) if at not in references]

    def by_entry(self, coefficients: Floats) -> Floats:
        """With a 0 for each reference level."""
        spread = np.zeros(self.entries)
        spread[self.free] = coefficients
        return spread

    # The family.

    @property
    def response_span(self) -> tuple[float, float]:
        """The middle and the half width of the response's range, on the model's scale."""
        low, high = (-1.0, 1.0) if self.family == "linear" else self.clip
        return low / 2 + high / 2, (high - low) / 2

    @property
    def predictor_range(self) -> tuple[float, float]:
        return -_FURTHEST, math.log(self.clip[1]) + 1 if self.family == "count" else _FURTHEST

    def moments(self, predictors: Any) -> tuple[Floats, Floats]:
        """The mean of the response, and its derivative in the predictor.

        SciPy's `expit` is a scalar loop, so a record's bits do not depend on its place.
        """
        u = np.clip(predictors, *self.predictor_range)
        if self.family == "linear":
            return u, np.ones_like(u)
        if self.family == "logistic":
            return (mean := expit(u)), mean * expit(-u)
        return (mean := expit(u) / expit(-u)), mean

    def predictor(self, mean: float, error: float) -> float:
        """That gives this noisy mean, which is first kept its error away from an infinite one."""
        middle, half = self.response_span
        margin = 0.0 if self.family == "linear" else min(max(error, 1e-9), half)
        mean = min(max(mean, middle - half + margin), middle + half - margin)
        if self.family == "linear":
            return mean
        return float(logit(mean)) if self.family == "logistic" else math.log(mean)

    # The columns' own scale.

    def unscaling(self) -> tuple[Floats, Floats]:
        """The matrix and the offset that put coefficients on the columns' own scale."""
        lows, highs = np.array(self.bounds).reshape(-1, 2).T
        matrix, offset = np.eye(len(self.names)), np.zeros(len(self.names))
        matrix[self.numeric, self.numeric] = np.diag(2 / (highs - lows))
        matrix[0, self.numeric] = -(lows + highs) / (highs - lows)
        if self.family == "linear":
            matrix *= (self.clip[1] - self.clip[0]) / 2
            offset[0] = self.clip[0] / 2 + self.clip[1] / 2
        return matrix, offset

    def predictions(self, coefficients: Floats, records: Floats) -> Floats:
        """On the columns' own scale. A record with a missing value gets NaN."""
        effects, size = self.by_entry(coefficients), len(self.features)
        lows, highs = np.array(self.bounds).reshape(-1, 2).T
        u: Floats = effects[0] + records[:, :size].clip(lows, highs) @ effects[self.numeric]
        for block, levels in zip(self.blocks, records.T[size:], strict=True):
            own = np.append(effects[block], math.nan)
            u += own[np.nan_to_num(levels, nan=-1).astype(int)]
        if self.family == "count":
            return np.exp(np.minimum(u, math.log(self.clip[1])))
        return expit(u) if self.family == "logistic" else u
