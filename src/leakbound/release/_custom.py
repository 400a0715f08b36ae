"""Building blocks for custom statistics: clipping, sensitivity, and additive noise."""

import math
import sys
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtri

from leakbound._accounting.calibrate import calibrate
from leakbound._accounting.targets import just_within
from leakbound._core import checks
from leakbound._core.errors import BadValue
from leakbound._core.levels import Level
from leakbound._core.neighbors import DEFAULT_NEIGHBORS, Neighbors, require_neighbors
from leakbound._mechanisms.base import Mechanism
from leakbound._mechanisms.basic.gaussian import Gaussian
from leakbound._mechanisms.basic.laplace import Laplace
from leakbound._noise.continuous import with_noise
from leakbound._noise.rejection import Shape
from leakbound._numerics.bounds import enclose, enclose_root
from leakbound._numerics.rounding import UNIT, Floats
from leakbound.release._measure.linear.sensitivity import column_spread
from leakbound.release._measure.linear.weights import read_matrix
from leakbound.release._measure.measurements import SIGNIFICANCE
from leakbound.release._measure.smooth_sensitivity import OrderStatistics, Ranks, checked_trim


def private_numbers(name: str, values: ArrayLike) -> Floats:
    """A new array of them. An error about them never shows one."""
    try:
        numbers = np.asarray(values)
        if numbers.dtype.kind in "biufO":
            # A warning about the cast would depend on the values.
            with np.errstate(all="ignore"):
                floats = _as_floats(numbers)
            if isinstance(values, np.ma.MaskedArray):
                floats[np.ma.getmaskarray(values)] = np.nan
            return floats
    except (TypeError, ValueError, OverflowError):
        pass
    raise BadValue(name, "must be a number or an array of numbers")


def _as_floats(numbers: NDArray[Any]) -> Floats:
    """An error for a missing or a huge value would show that someone has one."""
    with suppress(TypeError, OverflowError):
        return numbers.astype(float)
    missing = getattr(sys.modules.get("pandas"), "NA", None)

    def one(value: Any) -> float:
        try:
            return math.nan if value is None or value is missing else float(value)
        except OverflowError:
            return math.inf if value > 0 else -math.inf

    return np.array([one(value) for value in numbers.ravel()]).reshape(numbers.shape)


def clip_norm(vectors: ArrayLike, *, max_norm: float, norm: int = 2) -> Floats:
    """Clip each vector, along the last axis, to an L1 or L2 norm of at most `max_norm`.

    That holds for the exact norm of the floats returned. Their exact sum has sensitivity `max_norm`
    under add/remove neighbors, and twice that under replace. A sum in floats can move further;
    `Aggregator` adds them exactly.

    Args:
        vectors: An array of numbers. A vector with a NaN or an infinity becomes zero.
        max_norm: The clipping norm.
        norm: 1 or 2.

    Returns:
        A new array of the same shape.

    >>> from leakbound import release
    >>> release.clip_norm([[3, 4], [0.3, 0.4]], max_norm=1).round(9).tolist()
    [[0.6, 0.8], [0.3, 0.4]]
    """
    max_norm, norm = moderate("max_norm", max_norm), checks.whole("norm", norm, least=1, most=2)
    numbers = np.atleast_1d(private_numbers("vectors", vectors))
    inside = max_norm * (1 - 4 * (numbers.shape[-1] + 4) * UNIT)
    with np.errstate(all="ignore"):
        powers = np.abs(numbers)
        peak = powers.max(axis=-1, keepdims=True, initial=0.0)
        # Dividing by the peak first keeps the squares from overflowing.
        shape = numbers / peak
        (np.square if norm == 2 else np.abs)(shape, out=powers)
        # A running sum has one order, so no vector's round-off depends on the others beside it.
        total = np.cumsum(powers, axis=-1, out=powers)[..., -1:]
        size = np.sqrt(total) if norm == 2 else total
        np.multiply(shape, inside / size, out=numbers, where=size * peak > inside)
    numbers[~np.isfinite(peak[..., 0])] = 0.0
    return numbers


@dataclass(frozen=True, kw_only=True)
class Sensitivity:
    """Upper bounds on the global sensitivity of a statistic.

    Attributes:
        l1: In the L1 norm, for Laplace noise.
        l2: In the L2 norm, for Gaussian noise.
    """

    l1: float
    l2: float


def matrix_sensitivity(
    matrix: ArrayLike, *, neighbors: Neighbors = DEFAULT_NEIGHBORS
) -> Sensitivity:
    """The sensitivity of a matrix times a histogram in which each privacy unit is in one cell.

    Args:
        matrix: A row for each linear query, and a column for each cell. Under replace, add a column
            of zeros if a unit can be outside all the cells.
        neighbors: The neighboring relation and the privacy unit.

    Returns:
        The L1 and L2 sensitivities, rounded up.

    >>> from leakbound import release
    >>> release.matrix_sensitivity([[1, 1], [3, 0], [0, 1]]).l1
    4.0
    """
    require_neighbors(neighbors)
    entries = np.array(read_matrix("matrix", matrix))
    peak = float(np.abs(entries).max())
    is_exact = peak < 2**19 and bool((entries == entries.round()).all())
    unit = 1.0 if is_exact else math.ldexp(1, math.frexp(peak)[1])
    l1, l2_squared = column_spread(entries / unit, neighbors.relation == "replace")
    margin, underflow = (1, 0) if is_exact else (1 + 4 * (len(entries) + 4) * UNIT, 1e-300)
    return Sensitivity(
        l1=l1 * margin * unit, l2=enclose_root(l2_squared * margin + underflow).upper * unit
    )


def smooth_sensitivity(
    values: ArrayLike,
    *,
    clip: tuple[float, float],
    beta: float,
    level: float | None = None,
    trim: float | None = None,
) -> float:
    """The beta-smooth sensitivity of a quantile or a trimmed mean, when one value is replaced.

    It depends on the data: never publish it. `SmoothQuantiles` and `TrimmedMean` make releases with
    it. See Nissim, Raskhodnikova and Smith (2007), "Smooth Sensitivity and Sampling in Private Data
    Analysis", and Bun and Steinke (2019), "Average-Case Averages".

    Args:
        values: The private numbers, with no NaN.
        clip: The public range (low, high) to which values are clipped.
        beta: The smoothness: the result changes by a factor of at most exp(beta) between
            neighboring data sets.
        level: The quantile's probability. By default it is the lower median.
        trim: In its place, the share of values that a trimmed mean leaves out at each end.

    >>> from leakbound import release
    >>> round(release.smooth_sensitivity([1, 4, 5, 7, 9], clip=(0, 10), beta=0.5, trim=0.2), 9)
    2.0
    """
    beta, (ordered, ranks) = checks.positive("beta", beta), _ordered(values, clip, level, trim)
    sizes = (width * math.exp(-beta * steps) for width, steps in ordered.leading_gaps(ranks, beta))
    return max(sizes, default=0.0) / ranks.count


def local_sensitivity(
    values: ArrayLike,
    *,
    clip: tuple[float, float],
    level: float | None = None,
    trim: float | None = None,
) -> float:
    """The local sensitivity of a quantile or a trimmed mean: how far one replacement can move it.

    It leaks, even as the scale of noise: never publish it or use it so.

    Args:
        values: The private numbers, with no NaN.
        clip: The public range (low, high) to which values are clipped.
        level: The quantile's probability. By default it is the lower median.
        trim: In its place, the share of values that a trimmed mean leaves out at each end.

    >>> from leakbound import release
    >>> release.local_sensitivity([1, 4, 5, 7, 9], clip=(0, 10))
    2.0
    """
    ordered, ranks = _ordered(values, clip, level, trim)
    return ordered.local_gap(ranks) / ranks.count


def _ordered(
    values: ArrayLike, clip: tuple[float, float], level: float | None, trim: float | None
) -> tuple[OrderStatistics, Ranks]:
    clip, numbers = checks.interval("clip", clip), private_numbers("values", values).ravel()
    if np.isnan(numbers).any():
        raise BadValue("values", "must have no NaN; put a default in its place")
    if trim is None:
        level = 0.5 if level is None else checks.probability("level", level)
        ranks = Ranks.of_quantile(level, len(numbers))
    elif level is None:
        ranks = Ranks.of_trimmed(checked_trim(trim), len(numbers))
    else:
        raise BadValue("trim", "is for a trimmed mean, and level for a quantile; give only one")
    return OrderStatistics(*np.unique(numbers.clip(*clip), return_counts=True), clip), ranks


class _RealNoise:
    _shape: ClassVar[Shape]
    _scale: float
    mechanism: Mechanism
    """What one call of `add` leaks. Charge it before the call."""

    @property
    def error(self) -> float:
        """The half-width of a 95% confidence interval for each number."""
        in_scales = (
            -math.log(SIGNIFICANCE) if self._shape == "laplace" else -float(ndtri(SIGNIFICANCE / 2))
        )
        return in_scales * self._scale * (1 + 1e-8)

    def add(self, values: ArrayLike) -> Floats | float:
        """Run the mechanism once. Charge `mechanism` first.

        Args:
            values: A finite number, or an array of them.

        Returns:
            The same with noise, on a grid about a billionth of the noise's scale.
        """
        numbers = private_numbers("values", values)
        if not np.isfinite(numbers).all():
            raise BadValue(
                "values", "must be finite, since noise cannot hide NaN or infinity; clip first"
            )
        noisy = with_noise(numbers.ravel(), self._shape, self._scale).reshape(numbers.shape)
        return noisy if numbers.ndim else float(noisy)


@dataclass(frozen=True, kw_only=True)
class LaplaceNoise(_RealNoise):
    """The Laplace mechanism, sampled exactly, so that it is epsilon-DP for the floats released.

    See Dwork, McSherry, Nissim and Smith (2006), "Calibrating Noise to Sensitivity in Private Data
    Analysis".

    Args:
        sensitivity: The statistic's L1 sensitivity under `neighbors`, round-off included.
        epsilon: The pure DP guarantee of one call of `add`.
        neighbors: The neighboring relation and the privacy unit.

    >>> from leakbound import release
    >>> noise = release.LaplaceNoise(sensitivity=2, epsilon=0.5)
    >>> noise.mechanism.scale, noise.add([10.0, 20.0]).shape
    (4.0, (2,))
    """

    _shape: ClassVar[Shape] = "laplace"
    sensitivity: float
    epsilon: float
    neighbors: Neighbors = DEFAULT_NEIGHBORS

    def __post_init__(self) -> None:
        size, epsilon = moderate("sensitivity", self.sensitivity), moderate("epsilon", self.epsilon)
        # The epsilon holds both for the floats and for the decimals that they are written as.
        least = max(Fraction(size), checks.as_typed(size)) / checks.as_typed(epsilon)
        scale = enclose(least).upper
        scale = scale if checks.as_typed(scale) >= least else math.nextafter(scale, math.inf)
        mechanism = Laplace(scale=scale, sensitivity=size, neighbors=self.neighbors)
        checks.store(self, sensitivity=size, epsilon=epsilon, _scale=scale, mechanism=mechanism)


@dataclass(frozen=True, kw_only=True)
class GaussianNoise(_RealNoise):
    """The Gaussian mechanism, sampled exactly, with the least noise that meets `target`.

    For an (epsilon, delta) target that is the calibration of Balle and Wang (2018), "Improving the
    Gaussian Mechanism for Differential Privacy".

    Args:
        sensitivity: The statistic's L2 sensitivity under `neighbors`, round-off included.
        target: The guarantee of one call of `add`, such as `ApproxDP` or `ZCDP`.
        neighbors: The neighboring relation and the privacy unit.

    >>> import leakbound as lb
    >>> from leakbound import release
    >>> noise = release.GaussianNoise(sensitivity=1, target=lb.ApproxDP(epsilon=1, delta=1e-6))
    >>> round(noise.mechanism.sigma, 4)
    4.2247
    """

    _shape: ClassVar[Shape] = "gaussian"
    sensitivity: float
    target: Level
    neighbors: Neighbors = DEFAULT_NEIGHBORS

    def __post_init__(self) -> None:
        size = moderate("sensitivity", self.sensitivity)

        def build(multiplier: float) -> Gaussian:
            return Gaussian(sigma=multiplier * size, sensitivity=size, neighbors=self.neighbors)

        target = just_within(self.target) if isinstance(self.target, Level) else self.target
        mechanism = build(calibrate(build, target))
        checks.store(self, sensitivity=size, _scale=mechanism.sigma, mechanism=mechanism)


def moderate(name: str, value: object, digits: int = 100) -> float:
    """A positive number that is far from overflow and underflow."""
    if not float(f"1e-{digits}") <= (size := checks.positive(name, value)) <= float(f"1e{digits}"):
        raise BadValue(name, checks.complaint(f"a number from 1e-{digits} to 1e{digits}", value))
    return size
