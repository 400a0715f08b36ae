"""The trade-off curve of f-DP: composition, subsampling, group privacy and conversions."""

import math
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np
from numpy.typing import ArrayLike

from leakbound._core import checks
from leakbound._core.errors import BadArgument, BadValue
from leakbound._core.fields import Keys
from leakbound._numerics.bounds import Bounds
from leakbound._numerics.estimate import Estimate
from leakbound._numerics.rounding import Floats
from leakbound._privacy_loss.curves.polygon import ONE, Enclosure, Polygon, fixed, floats
from leakbound._privacy_loss.derived.from_curves import GroupPair
from leakbound._privacy_loss.facts import Facts
from leakbound._privacy_loss.pairs.finite import FinitePair, GivenPolygon
from leakbound._privacy_loss.renyi import directed_renyi
from leakbound._privacy_loss.routes import CURVE_FLOOR, delta_bounds, epsilon_bounds
from leakbound.tradeoff._functionals import Functionals, f_divergence, functionals
from leakbound.tradeoff._plot import RATES, as_html, unit_square, with_legend

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TOLERANCE = 5e-4
_RATES_AT_ONCE = 128
_SYMMETRIZATIONS = {
    "hull": Polygon.symmetric_hull,
    "max": Polygon.symmetric_max,
    "profile": Polygon.symmetric_from_profile,
}


class Curve:
    """f-DP's curve: the least false-negative rate under Q at each false-positive rate under P.

    Make one with the functions of `leakbound.tradeoff`, and call it with a false-positive rate.
    Every operation errs on the safe side: what it returns is never above the true curve.
    """

    def __init__(self, facts: Facts, source: Mapping[str, object] | None = None) -> None:
        # The engine's pairs have the alternative first, so they are this curve's (Q, P).
        self._facts = facts
        self._source = source

    @overload
    def __call__(self, fpr: float) -> float: ...
    @overload
    def __call__(self, fpr: ArrayLike) -> Floats: ...
    def __call__(self, fpr: ArrayLike) -> Floats | float:
        """The least false-negative rate of any test.

        Args:
            fpr: A false-positive rate, or an array of them.
        """
        given = np.asarray(fpr, dtype=object)
        rates = [checks.probability("fpr", rate) for rate in given.ravel()]
        misses = [
            miss
            for at in range(0, len(rates), _RATES_AT_ONCE)
            for miss in self._misses(rates[at : at + _RATES_AT_ONCE])
        ]
        return np.reshape(misses, given.shape) if given.ndim else misses[0]

    def _misses(self, rates: list[float]) -> list[float]:
        product = self._facts.product
        curve = product.enclosure_near(np.array(rates)) or self._enclosure
        never_certain = 0 in rates and product.rho_limit < math.inf
        return [
            1.0 if rate == 0 and never_certain else floats(curve.safe.miss(fixed(rate))).lower
            for rate in rates
        ]

    @cached_property
    def _enclosure(self) -> Enclosure:
        return self._facts.product.enclosure(floor=CURVE_FLOOR, tolerance=_TOLERANCE)

    def inverse(self) -> "Curve":
        """The curve with the two distributions swapped."""
        return self if self._facts.product.symmetric else Curve(self._facts.reversed())

    def symmetrized(self, how: Literal["hull", "max", "profile"]) -> "Curve":
        """A symmetric curve that follows from this one.

        Args:
            how: How this one is known to hold. "hull": in one order of each two neighbors, and so
                its inverse in the other. "max": in both orders. "profile": only through (epsilon,
                delta) at each epsilon >= 0, in both orders.
        """
        symmetrize = _SYMMETRIZATIONS[checks.choice("how", how, _SYMMETRIZATIONS)]
        if self._facts.product.symmetric:
            return self
        return curve_of(symmetrize(self._enclosure.safe))

    def tensor(self, other: "Curve") -> "Curve":
        """Composition: the curve of two releases, even if the second depends on the first.

        Args:
            other: The curve of the second release.
        """
        return Curve(Facts.composed([(self._facts, 1), (require_curve("other", other)._facts, 1)]))

    def power(self, count: int) -> "Curve":
        """Self-composition: the curve of several such releases.

        Args:
            count: The number of releases.
        """
        return Curve(Facts.composed([(self._facts, checks.whole("count", count))]))

    def subsampled(self, sample_rate: float) -> "Curve":
        """Privacy amplification by subsampling without replacement, under replace neighbors.

        An asymmetric curve is taken to hold in only one order of each two neighbors, as in
        `Declared`. If it holds in both, call `symmetrized("max")` first.

        Args:
            sample_rate: The share of the rows in the uniform sample of fixed size.
        """
        rate = checks.probability("sample_rate", sample_rate)
        return Curve(self.symmetrized("hull")._facts.sampled_without_replacement(rate))

    def group(self, size: int) -> "Curve":
        """Group privacy: the curve for several units that change at once.

        Args:
            size: The number of units.
        """
        size = checks.whole("size", size, least=1, most=10**9)
        if size == 1 or self._facts.is_gaussian:
            return Curve(self._facts.group(size))
        pair = self._facts.as_one_pair()
        return Curve(Facts.of(pair.group(size) or GroupPair(pair, size)))

    def delta(self, epsilon: float) -> Bounds:
        """The least delta at this epsilon, for the worse of the curve and its inverse.

        Args:
            epsilon: A finite number of 0 or more.
        """
        return delta_bounds(self._facts, checks.nonnegative("epsilon", epsilon), _TOLERANCE)

    def epsilon(self, delta: float) -> Bounds:
        """The least epsilon at this delta, for the worse of the curve and its inverse.

        Args:
            delta: At least 0 and below 1.
        """
        return epsilon_bounds(self._facts, checks.below_one("delta", delta), _TOLERANCE)

    def dominates(self, other: "Curve", *, tolerance: float = 1e-9) -> bool | None:
        """Whether this curve is at least as private as the other; None if that is undecided.

        By Blackwell's theorem, this pair is then a post-processing of the other, and leaks no more.

        Args:
            other: The curve to compare with.
            tolerance: How far below the other this curve may be.
        """
        slack = fixed(checks.below_one("tolerance", tolerance))
        if require_curve("other", other)._facts == self._facts:
            return True
        mine, theirs = self._enclosure, other._enclosure
        # The difference of two polygons is largest at a vertex of the one that is subtracted.
        if all(theirs.optimistic.miss(a) <= b + slack for a, b in mine.safe.vertices):
            return True
        if any(theirs.safe.miss(a) > b + slack for a, b in mine.optimistic.vertices):
            return False
        return None

    def total_variation(self) -> Bounds:
        """The total variation distance between P and Q."""
        return self.delta(0)

    def kl(self) -> Bounds:
        """The Kullback-Leibler divergence of P from Q."""
        return self.renyi(1)

    def renyi(self, order: float) -> Bounds:
        """The Renyi divergence of P from Q.

        Args:
            order: Above 0, up to infinity.
        """
        return directed_renyi(self._facts.product.reversed, require_order(order), 1e-7)

    def f_divergence(
        self, function: Callable[[float], float], *, slope_at_infinity: float | None = None
    ) -> Estimate:
        """An f-divergence: the mean under Q of `function`(P/Q).

        Nothing is known of the function's accuracy, so this is an estimate.

        Args:
            function: A convex function with function(1) = 0.
            slope_at_infinity: The limit of function(t)/t. It is needed only if P has outcomes that
                Q lacks.
        """
        if not callable(function):
            raise BadValue("function", checks.complaint("a function of one number", function))
        pair = self._facts.product.single
        if not isinstance(pair, FinitePair):
            pair = GivenPolygon(self._enclosure.optimistic)
        return f_divergence(pair, function, slope_at_infinity)

    def functionals(self) -> Functionals:
        """The moments of the privacy loss that the central limit theorems are stated in."""
        if not self._facts.product.single:
            raise BadArgument("the functionals belong to one step; ask each curve before composing")
        return functionals(self._facts.product.single)

    def plot(self, ax: "Axes | None" = None, **style: Any) -> "Axes":
        """Draw the curve with Matplotlib. Curves that are drawn on the same axes are overlaid.

        Args:
            ax: The axes, by default pyplot's current ones.
            **style: As for `Axes.plot`, such as `color`, or a `label` for the legend.

        Returns:
            The axes.

        >>> from matplotlib.figure import Figure
        >>> from leakbound import tradeoff
        >>> ax = tradeoff.gaussian(mu=1).plot(Figure().add_subplot(), label="Gaussian")
        >>> tradeoff.laplace(shift=1).plot(ax, label="Laplace", linestyle="--") is ax
        True
        """
        ax, curve = unit_square(ax), self._enclosure.safe
        # A chord across a corner would pass above the curve, so some vertices are drawn too.
        corners = [a / ONE for a, _ in curve.vertices[:: len(curve.vertices) // 500 + 1]]
        rates = np.union1d(RATES, corners)
        ax.plot(rates, [curve.miss(fixed(rate)) / ONE for rate in rates.tolist()], **style)
        return with_legend(ax)

    def _repr_html_(self) -> str:
        return as_html(self.plot, repr(self).strip("<>"))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Curve) and self._facts == other._facts

    def __hash__(self) -> int:
        return hash(self._facts)

    def __repr__(self) -> str:
        arguments = dict(self._source or {})
        family = arguments.pop("family", "points")
        if family == "points":
            return "<trade-off curve>"
        return f"tradeoff.{family}({', '.join(f'{k}={v!r}' for k, v in arguments.items())})"


def curve_of(polygon: Polygon, source: Mapping[str, object] | None = None) -> Curve:
    return Curve(Facts.of(GivenPolygon(polygon)), source)


def require_curve(name: str, value: object) -> Curve:
    return checks.instance(name, value, Curve, "a curve, such as tradeoff.gaussian(mu=1)")


def require_order(value: object) -> float:
    if not (order := checks.real("order", value, most=math.inf)) > 0:
        raise BadValue("order", checks.complaint("a number above 0", value))
    return order


def curve_facts(curve: Curve) -> Facts:
    """The dominating pairs behind a curve, for the layers above."""
    return curve._facts


def curve_keys(curve: Curve) -> Keys:
    """Its table in a plan: a family and its arguments, or else points on the safe side."""
    if curve._source:
        return dict(curve._source)
    # Each vertex is rounded down to floats, which can only lower the curve.
    rounded = Polygon.hull(
        (fixed(floats(a).lower), fixed(floats(b).lower)) for a, b in curve._enclosure.safe.vertices
    )
    points = {floats(a).lower: floats(b).lower for a, b in rounded.vertices} | {1.0: 0.0}
    return {"family": "points", "fpr": list(points), "fnr": list(points.values())}
