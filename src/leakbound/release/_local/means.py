"""Local differential privacy for bounded numbers and vectors, and the estimate of their mean."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betainc, ndtri, roots_legendre

from leakbound._core import checks
from leakbound._core.errors import BadValue
from leakbound._core.levels import PureDP
from leakbound._mechanisms.base import Mechanism
from leakbound._mechanisms.basic.declared import Declared
from leakbound._noise.real import normals, uniforms
from leakbound._noise.uniform import integers_below
from leakbound._numerics.rounding import Floats
from leakbound.release._custom import clip_norm, moderate, private_numbers
from leakbound.release._local.protocol import OUTCOMES, LocalProtocol, coins
from leakbound.release._local.windows import Hybrid, honest_outcomes
from leakbound.release._measure.measurements import SIGNIFICANCE
from leakbound.release._results.answer import Row

_MOST_DIMENSIONS = 10**6
_AXES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)
"""A report takes time in proportion to its axes, and more than these gain little."""
_DOUBT = 0.002
"""The part of the significance that goes to bounding the variance from the reports."""


@dataclass(frozen=True)
class _Spread:
    """Of one coordinate of a report, for an input from -1 to 1."""

    reach: float
    least_variance: float
    most_variance: float

    def errors(self, reports: Floats) -> Floats:
        """For the mean of each column, a 95% error that holds for any inputs and any number."""
        size, furthest = len(reports), self.reach + 1
        # A sum of squares is seldom far below its mean (Maurer, 2003), which bounds the variance.
        slack = self.reach**2 * -math.log(_DOUBT) / 2
        squares = (np.sqrt((reports**2).sum(axis=0) + slack) + math.sqrt(slack)) ** 2
        variance, rest = np.minimum(squares, size * self.most_variance), SIGNIFICANCE - _DOUBT
        # Bernstein's inequality, and that of Berry and Esseen with the constant of Shevtsova.
        rarity = math.log(2 / rest)
        skew = furthest * rarity / 3
        errors: Floats = skew + np.sqrt(skew**2 + 2 * rarity * variance)
        deviation = math.sqrt(size * max(self.least_variance, 0))
        if deviation and (tail := rest / 2 - 0.56 * furthest / deviation) > 0:
            errors = np.minimum(errors, -ndtri(tail) * np.sqrt(variance))
        return errors / size


@dataclass(frozen=True, kw_only=True)
class _MeanProtocol(LocalProtocol):
    @property
    def mechanism(self) -> Mechanism:
        return Declared(PureDP(epsilon=self.epsilon), neighbors=self.neighbors)

    @property
    @abstractmethod
    def _ends(self) -> Floats:
        """The lower and upper bound of a number, or a row of them for each coordinate."""

    @property
    @abstractmethod
    def _spread(self) -> _Spread: ...

    @abstractmethod
    def _randomize(self, values: Floats) -> Floats:
        """For each row an unbiased report, on the scale on which the bounds are -1 and 1."""

    def randomize(self, values: ArrayLike) -> Floats:
        """Apply the local randomizer to each person's value independently.

        Args:
            values: A number for each person, or for vectors a row. Whatever is out of range or
                missing is moved into the bounds, with no error and under the same guarantee.

        Returns:
            An array of the same shape. A report's expected value is that person's own.
        """
        reports = self._scaled_back(self._randomize(self._read("values", values)))
        return reports.reshape(-1, *self._ends.shape[:-1])

    def estimate(self, reports: ArrayLike) -> tuple[Row, ...]:
        """Estimate the mean of these people's values, as clipped. This is post-processing.

        Args:
            reports: One for each person, from `randomize`.

        Returns:
            One row, or for vectors one for each `coordinate`, with an unbiased mean and a 95%
            confidence interval.
        """
        numbers, spread = self._read("reports", reports), self._spread
        if not len(numbers):
            raise BadValue("reports", "is empty; a mean needs at least one")
        # The margin lets through reports that were sent with single precision.
        least, most = self._scaled_back(np.array([[-spread.reach], [spread.reach]]))
        margin = 1e-6 * np.maximum(-least, most)
        is_possible = ((least - margin <= numbers) & (numbers <= most + margin)).all(axis=1)
        if not is_possible.all():
            raise BadValue(
                f"reports[{is_possible.argmin()}]",
                "cannot have come from randomize with these settings; leave it out",
            )
        (low, high), means = self._ends.T, numbers.mean(axis=0)
        errors = spread.errors(self._scaled(numbers)) * (high - low) / 2
        lows = np.minimum((means - errors).clip(low, high), means)
        highs = np.maximum((means + errors).clip(low, high), means)
        spans = np.column_stack([lows, means, highs]).tolist()
        return tuple(
            Row(keys={"coordinate": at} if self._ends.ndim > 1 else {}, value=mean, low=a, high=b)
            for at, (a, mean, b) in enumerate(spans)
        )

    def _read(self, name: str, values: ArrayLike) -> Floats:
        numbers, shape = private_numbers(name, values), self._ends.shape[:-1]
        if numbers.shape != (0,) and (not numbers.ndim or numbers.shape[1:] != shape):
            each = f"a row of {shape[0]:,} numbers" if shape else "one number"
            raise BadValue(name, f"must be a list with {each} for each person")
        return numbers.reshape(-1, math.prod(shape))

    def _scaled(self, values: Floats) -> Floats:
        low, high = self._ends.T
        # A warning would depend on the values.
        with np.errstate(all="ignore"):
            scaled: Floats = np.nan_to_num((values - (low + high) / 2) / ((high - low) / 2))
        return scaled.clip(-self._spread.reach, self._spread.reach)

    def _scaled_back(self, values: Floats) -> Floats:
        low, high = self._ends.T
        scaled: Floats = (low + high) / 2 + values * ((high - low) / 2)
        return scaled


@dataclass(frozen=True, kw_only=True)
class LocalMean(_MeanProtocol):
    """Local DP for a bounded number, or for several with bounds of their own.

    It is the hybrid mechanism, on a finite grid and with the window that has the least variance. Of
    several numbers, a report tells of a random few. See Wang, Xiao, Yang, Zhao, Hui, Shin, Shin and
    Yu (2019), "Collecting and Analyzing Multidimensional Data with Local Differential Privacy".

    Args:
        epsilon: The local DP guarantee of one report, with all its numbers.
        clip: The public range (low, high), or a list with one for each number. A value outside it
            is clipped, and NaN or None counts as its middle.
        neighbors: Replace neighbors, with the privacy unit: a report hides an answer, not taking
            part.

    >>> from leakbound import release
    >>> survey = release.LocalMean(epsilon=2, clip=(0, 100))
    >>> (row,) = survey.estimate(survey.randomize([20, 60] * 5000))
    >>> round(row.value, -1)
    40.0
    """

    clip: Sequence[Any]

    def __post_init__(self) -> None:
        super().__post_init__()
        given = self.clip.tolist() if isinstance(self.clip, np.ndarray) else self.clip
        if isinstance(given, list | tuple) and any(isinstance(one, list | tuple) for one in given):
            clip = tuple(checks.interval(f"clip[{at}]", one) for at, one in enumerate(given))
            checks.store(self, clip=clip)
        else:
            checks.store(self, clip=checks.interval("clip", given))

    @cached_property
    def _ends(self) -> Floats:
        return np.array(self.clip)

    @cached_property
    def _sampled(self) -> tuple[int, Hybrid]:
        """How many coordinates a report tells of, and the randomizer of each."""
        size = self._ends.size // 2
        # The best count gives each an epsilon of 2 to 3.
        counts = {min(max(round(self.epsilon / each), 1), size) for each in (2, 2.25, 2.5, 2.75, 3)}
        options = [(count, Hybrid.of(self._odds(count))) for count in sorted(counts)]
        return min(options, key=lambda option: (option[1].variance(1) + 1) / option[0])

    @cached_property
    def _spread(self) -> _Spread:
        count, hybrid = self._sampled
        boost = self._ends.size // 2 / count
        # The variance is linear in the input's square.
        ends = [boost * (hybrid.variance(square) + square) - square for square in (0, 1)]
        return _Spread(boost * hybrid.reach, min(ends) - boost * 2**-40, max(ends))

    def _randomize(self, values: Floats) -> Floats:
        (count, hybrid), reports = self._sampled, np.zeros(values.shape)
        # The coordinates are chosen without a look at the values, so they need not be secret.
        chosen = uniforms(*values.shape).argpartition(count - 1, axis=1)[:, :count]
        inputs = np.take_along_axis(self._scaled(values), chosen, axis=1).clip(-1, 1)
        told = hybrid.randomize(inputs.ravel()).reshape(inputs.shape)
        np.put_along_axis(reports, chosen, told * (values.shape[1] / count), axis=1)
        return reports


@dataclass(frozen=True, kw_only=True)
class LocalVectorMean(_MeanProtocol):
    """Local DP for a vector of bounded L2 norm, such as a gradient or an embedding.

    A report is one of a few random directions: by randomized response, the one nearest to the
    vector. With two opposite ones, as for a small epsilon, it is the mechanism of Duchi, Jordan and
    Wainwright (2018), "Minimax Optimal Procedures for Locally Private Estimation".

    Args:
        epsilon: The local DP guarantee of one report.
        max_norm: The L2 norm to which a longer vector is scaled down. One with a NaN or an infinity
            counts as zero.
        dimensions: The number of coordinates, up to a million.
        neighbors: Replace neighbors, with the privacy unit: a report hides an answer, not taking
            part.

    >>> from leakbound import release
    >>> survey = release.LocalVectorMean(epsilon=3, max_norm=5, dimensions=2)
    >>> [round(row.value) for row in survey.estimate(survey.randomize([[3, -4]] * 5000))]
    [3, -4]
    """

    max_norm: float
    dimensions: int

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.store(
            self,
            max_norm=moderate("max_norm", self.max_norm),
            dimensions=checks.whole("dimensions", self.dimensions, least=1, most=_MOST_DIMENSIONS),
        )

    @cached_property
    def _ends(self) -> Floats:
        return np.tile([-self.max_norm, self.max_norm], (self.dimensions, 1))

    @cached_property
    def _choice(self) -> tuple[int, int]:
        """The number of axes, each with two directions, and how often the nearest is reported."""
        options = [(axes, honest_outcomes(self._odds(), Fraction(1, 2 * axes))) for axes in _AXES]
        return max(options, key=lambda own: own[1] * _best_cosine(own[0], self.dimensions)[0])

    @cached_property
    def _spread(self) -> _Spread:
        (axes, honest), size = self._choice, self.dimensions
        (cosine, square), own = _best_cosine(axes, size), honest / OUTCOMES
        length, along = 1 / (own * cosine), own * square + (1 - own) / size
        across = (1 - along) / (size - 1) if size > 1 else along
        return _Spread(length, min(length**2 * across, length**2 * along - 1), length**2 * along)

    def _randomize(self, values: Floats) -> Floats:
        (axes, honest), people = self._choice, len(values)
        with np.errstate(all="ignore"):
            inputs = clip_norm(values, max_norm=self.max_norm) / self.max_norm
            # A short vector is a mix of the two unit vectors on its line.
            norms = np.linalg.norm(inputs, axis=1)
            inputs[norms == 0, 0] = 1
            inputs[2 * uniforms(people) > 1 + norms] *= -1
            is_honest, strays = coins(honest, people), integers_below(2 * axes, people)
            reports, best = np.zeros(values.shape), np.full(people, -np.inf)
            # The axes do not depend on the values. Given them, a report is randomized response over
            # their directions, whatever the round-off in finding the nearest.
            for at in range(axes):
                axis = normals(*values.shape)
                axis /= np.linalg.norm(axis, axis=1, keepdims=True)
                cosines = np.einsum("ij,ij->i", axis, inputs)
                is_taken = np.where(is_honest, np.abs(cosines) > best, strays // 2 == at)
                axis[np.where(is_honest, cosines < 0, strays % 2 == 1)] *= -1
                reports[is_taken], best = axis[is_taken], np.maximum(best, np.abs(cosines))
        return reports * self._spread.reach


def _best_cosine(axes: int, dimensions: int) -> tuple[float, float]:
    """The mean and mean square of the cosine between a vector and the nearest of random axes."""
    if dimensions == 1:
        return 1.0, 1.0
    # In the angle the integrand is smooth, and beyond this one it is below 1e-20.
    end, (nodes, weights) = min(math.pi / 2, 12 / math.sqrt(dimensions)), roots_legendre(200)
    angles = (nodes + 1) * end / 2
    beyond = 1 - betainc(0.5, (dimensions - 1) / 2, np.sin(angles) ** 2) ** axes
    masses = beyond * np.cos(angles) * weights * end / 2
    return float(masses.sum()), float(2 * masses @ np.sin(angles))
