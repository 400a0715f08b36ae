"""The exact sums of a regression, and their computation from records that are at hand.

Let z be a record with its features standardised, r its residual, and v the derivative of its mean.
A record adds w r z to the gradient and w v z z' to the Hessian. Its weight w is at most 1, and just
small enough to keep both within their bounds whatever the response is. So nothing is clipped that
depends on the response, and the gradient has mean 0 at the true coefficients. A unit
with n rows, which is more than `max_rows`, has their weights multiplied by `max_rows` / n.

Each term is divided by its bound and cut towards zero to integers, whose norm is then at most
`ONE`. That holds for any rows and any `NewtonScan`, and is all that the privacy guarantee needs.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise

import numpy as np
from scipy.special import log1p

from leakbound._data.columns import Column
from leakbound._numerics.rounding import Floats
from leakbound.posterior._samplers.exact_sums import Rationals, exact_products
from leakbound.release._regression.design import Range, RegressionDesign
from leakbound.release._statistics.statistics import Statistic

ONE = 2**30
JUST_UNDER_ONE = ONE * (1 - 2**-40)
"""The margin is far more than the round-off in a norm of 400 terms."""
_NUMBERS_AT_ONCE = 2**21
ROWS = -1
"""In place of a column, the number of rows of a record's unit."""


@dataclass(frozen=True, kw_only=True)
class RegressionRows(Statistic):
    """The complete records that are kept. Its exact value is a `Scanner` of them."""

    design: RegressionDesign

    @property
    def step(self) -> Fraction:
        """All the sums together have a sensitivity of about 1, under add/remove neighbors."""
        return Fraction(1, 2**30)

    def columns(self) -> list[Column]:
        return self.scope.columns() + [field.column for field in self.design.fields]


@dataclass(frozen=True)
class Ruler:
    """`half` bins on each side of a centre. The outermost also hold all that is beyond them."""

    column: int
    """Its place among the design's fields, or `ROWS`."""
    centre: float
    width: float
    half: int
    per_octave: int = 0
    """If given, the bins are equal in the logarithm of 1 + distance / width."""

    @property
    def edges(self) -> Floats:
        steps = np.arange(-self.half, self.half + 1.0)
        if self.per_octave:
            steps = np.sign(steps) * (2 ** (np.abs(steps) / self.per_octave) - 1)
        return self.centre + self.width * steps


@dataclass(frozen=True, kw_only=True, eq=False)
class NewtonScan:
    """What a scan is told. All of it is made from public and noisy values."""

    design: RegressionDesign
    """With its ranges settled."""
    max_rows: int
    effects: Floats
    """The coefficient of each entry of a record."""
    centres: Floats
    scales: Floats
    """Of the features: z has (feature - centre) scale."""
    norm: int
    """1 for Laplace noise, and 2 for Gaussian."""
    gradient_bound: float
    """On the norm of w r z."""
    hessian_bound: float
    """On w v times the squared norm of z."""


class Scanner(ABC):
    """Each sum is in units of its bound, and no cell can make one fail."""

    @abstractmethod
    def histograms(self, rulers: Sequence[Ruler], rows: int) -> list[Rationals]:
        """A row counts for 1 over `rows`, or over its unit's rows if those are more."""

    @abstractmethod
    def derivatives(self, scan: NewtonScan) -> tuple[Rationals, Rationals]:
        """The gradient and the Hessian. A unit adds a norm of at most `max_rows` to each."""

    @abstractmethod
    def score_products(self, scan: NewtonScan) -> Rationals:
        """The sum of s s', where s is a privacy unit's gradient over `max_rows`."""


class RecordsScanner(Scanner):
    def __init__(self, rows: RegressionRows, records: Floats, units: Floats | None) -> None:
        """A label is its place in its list, and `units` are whole numbers that ascend."""
        self._design, self._records, self._units = rows.design, records, units
        self._sizes = np.ones(len(records))
        if units is not None:
            self._sizes = np.bincount(units.astype(int))[units.astype(int)].astype(float)

    def histograms(self, rulers: Sequence[Ruler], rows: int) -> list[Rationals]:
        weights, found = (ONE // np.maximum(self._sizes, rows)).astype(np.int64), []
        for one in rulers:
            values = self._sizes if one.column == ROWS else self._records[:, one.column]
            places = (values - one.centre) / one.width
            if one.per_octave:
                # As in `moments`, this logarithm is a scalar loop.
                places = np.sign(places) * log1p(np.abs(places)) * (one.per_octave / math.log(2))
            bins = np.floor(places.clip(-one.half, one.half - 1)).astype(int) + one.half
            counts = np.zeros(2 * one.half, np.int64)
            np.add.at(counts, bins, weights)
            found.append(counts.astype(object) * Fraction(1, ONE))
        return found

    def derivatives(self, scan: NewtonScan) -> tuple[Rationals, Rationals]:
        size = self._design.entries
        gradient, hessian = np.zeros(size, object), np.zeros((size, size), object)
        for rows in self._chunks():
            z, for_gradient, for_hessian = self._terms(scan, rows)
            gradient += np.trunc(z * for_gradient).sum(axis=0).astype(np.int64).astype(object)
            hessian += exact_products(np.trunc(z * for_hessian) / ONE)
        return gradient * Fraction(1, ONE), hessian

    def score_products(self, scan: NewtonScan) -> Rationals:
        products = np.zeros((self._design.entries,) * 2, object)
        for rows in self._chunks():
            z, for_gradient, _ = self._terms(scan, rows)
            scores = np.trunc(z * for_gradient)
            if self._units is not None:
                firsts = np.flatnonzero(np.diff(self._units[rows], prepend=-1))
                scores = np.trunc(np.add.reduceat(scores, firsts) / scan.max_rows)
            products += exact_products(scores / ONE)
        return products

    def _chunks(self) -> Iterator[slice]:
        """Of whole units, and short enough for floats to add their integers exactly."""
        starts = np.arange(0, len(self._records), _NUMBERS_AT_ONCE // self._design.entries)
        if self._units is not None:
            starts = np.unique(self._units.searchsorted(self._units[starts]))
        return (slice(*ends) for ends in pairwise([*starts.tolist(), len(self._records)]))

    def _terms(self, scan: NewtonScan, rows: slice) -> tuple[Floats, Floats, Floats]:
        """z, and the factors that turn it into the integers of the gradient and the Hessian.

        A library's sum may round by a row's place in memory, so columns are added one by one.
        """
        design, records = scan.design, self._records[rows]
        count = len(records)
        z = np.zeros((count, design.entries), order="F")
        z[:, 0] = 1
        u, length = np.full(count, scan.effects[0]), np.full(count, 1.0 + len(design.factors))
        for at, (centre, scale) in enumerate(zip(scan.centres, scan.scales, strict=True)):
            feature = _scaled(records[:, at], design.bounds[at])
            own = z[:, 1 + at] = (feature - centre) * scale
            u += feature * scan.effects[1 + at]
            length += own * own if scan.norm == 2 else np.abs(own)
        for at, block in enumerate(design.blocks, len(design.features)):
            places = block.start + records[:, at].astype(int)
            z[np.arange(count), places] = 1
            u += scan.effects[places]
        length = np.sqrt(length) if scan.norm == 2 else length
        (middle, half), (mean, slope) = design.response_span, design.moments(u)
        reach = half + np.abs(mean - middle)
        residual = np.clip(
            _scaled(records[:, -1], design.clip) * half + middle - mean, -reach, reach
        )
        steep, curved = reach * length, slope * length * length
        weight = np.minimum(np.minimum(scan.gradient_bound / steep, scan.hessian_bound / curved), 1)
        weight *= np.minimum(scan.max_rows / self._sizes[rows], 1)
        for at, (low, high) in design.narrowed:
            weight *= (low <= records[:, at]) & (records[:, at] <= high)
        for_gradient = weight * residual / scan.gradient_bound * JUST_UNDER_ONE
        for_hessian = np.sqrt(weight * slope / scan.hessian_bound) * JUST_UNDER_ONE
        return z, for_gradient[:, None], for_hessian[:, None]


def _scaled(values: Floats, ends: Range) -> Floats:
    """To [-1, 1], in steps of 1 / ONE."""
    low, high = ends
    steps = (values - (low / 2 + high / 2)) / ((high - low) / (2 * ONE))
    return np.floor(np.clip(steps + 0.5, -ONE, ONE)) / ONE
