"""What a mechanism states about itself: dominating pairs, a Gaussian mu and a zCDP rho."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Self

from leakbound._numerics.bounds import Bounds, enclose, enclose_ratio, enclose_root
from leakbound._privacy_loss.composition import Product
from leakbound._privacy_loss.derived.from_curves import GroupPair, ProductPair, ReplacedPair
from leakbound._privacy_loss.pairs.base import Pair
from leakbound._privacy_loss.pairs.finite import REVEALING, ResponsePair
from leakbound._privacy_loss.pairs.from_renyi import RenyiPair
from leakbound._privacy_loss.pairs.gaussian import GaussianPair
from leakbound._privacy_loss.pairs.integer import IntegerPair
from leakbound._privacy_loss.pairs.subsampled import SubsampledPair
from leakbound._privacy_loss.pairs.without_replacement import without_replacement

_LARGEST_EXACT_BITS = 4096


@dataclass(frozen=True, kw_only=True)
class Facts:
    """The release leaks no more than a Gaussian pair, a zCDP part and some other pairs, composed.

    In each pair, P is the side that has the unit. Two given data sets fix that side for the whole
    release, so the worse of the two directions is taken once, at the end. Under replace neighbors
    no side is special, and each pair must hold in both orders.
    """

    mu_squared: Fraction | float = 0
    """Of the Gaussian pair: exact, or infinite if the release reveals everything."""
    rho: Fraction | int = 0
    pairs: tuple[tuple[Pair, int], ...] = ()

    @classmethod
    def gaussian(cls, *, sensitivity: float, sigma: float) -> Self:
        if sensitivity == 0:
            return cls()
        if sigma == 0:
            return cls(mu_squared=math.inf)
        return cls(mu_squared=(Fraction(sensitivity) / Fraction(sigma)) ** 2)

    @classmethod
    def subsampled_gaussian(cls, *, sigma: float, rate: float, steps: int) -> "Facts":
        """At sensitivity 1. A long schedule builds thousands, so the usual case goes straight."""
        if 1e-300 < sigma < math.inf and 0 < rate < 1 and steps:
            numerator, denominator = sigma.as_integer_ratio()
            whole = GaussianPair(enclose_ratio(denominator, numerator).upper)
            return cls(pairs=((SubsampledPair(whole, rate), steps),))
        step = cls.gaussian(sensitivity=1, sigma=sigma).poisson_sampled(rate)
        return cls.composed([(step, steps)])

    @classmethod
    def shifted(cls, noise: Callable[[float], Pair], *, sensitivity: float, scale: float) -> Self:
        """Noise of this scale, whose pair is built from the shift in units of the scale."""
        if sensitivity == 0:
            return cls()
        # The quotient is inexact, and only a larger shift is safe to claim.
        shift = enclose(Fraction(sensitivity) / Fraction(scale)).upper if scale else math.inf
        return cls.of(noise(shift)) if shift < math.inf else cls(mu_squared=math.inf)

    @classmethod
    def integer(cls, pair: IntegerPair) -> Self:
        if pair.shift == 0:
            return cls()
        return cls.of(pair) if pair.shift < 1e100 * pair.scale else cls(mu_squared=math.inf)

    @classmethod
    def approx_dp(cls, epsilon: float, delta: float) -> Self:
        return cls.of(ResponsePair(epsilon, delta)) if epsilon or delta else cls()

    @classmethod
    def of(cls, pair: Pair) -> Self:
        return cls(pairs=((pair, 1),))

    @classmethod
    def composed(cls, parts: Iterable[tuple["Facts", int]]) -> Self:
        mu_squared: Fraction | int = 0
        rho: Fraction | int = 0
        counts: dict[Pair, int] = {}
        for facts, repeats in parts:
            if repeats == 0:
                continue
            if facts.mu_squared == math.inf:
                return cls(mu_squared=math.inf)
            if facts.mu_squared:
                mu_squared = _shortened(mu_squared + Fraction(facts.mu_squared) * repeats)
            if facts.rho:
                rho += facts.rho * repeats
            for pair, count in facts.pairs:
                counts[pair] = counts.get(pair, 0) + count * repeats
        return cls(mu_squared=mu_squared, rho=rho, pairs=tuple(counts.items()))

    def poisson_sampled(self, rate: float) -> "Facts":
        if rate == 0 or not self.product.factors:
            return Facts()
        if rate == 1:
            return self
        return Facts.of(SubsampledPair(self.as_one_pair(), rate))

    def sampled_without_replacement(self, rate: float) -> "Facts":
        """Under replace neighbors, on a uniform sample of this share of the units."""
        if rate in (0, 1) or not self.product.factors:
            return self if rate else Facts()
        return Facts.of(without_replacement(self.as_one_pair(), rate))

    def as_one_pair(self) -> Pair:
        return self.product.single or ProductPair(self.product)

    def group(self, size: int) -> "Facts":
        """Each step is private for groups, and those guarantees compose."""
        if size == 1:
            return self
        return self.stretched(size, lambda pair: pair.group(size) or GroupPair(pair, size))

    def replaced(self) -> "Facts":
        """From add/remove to replace neighbors: one removal, then one addition."""
        return self.stretched(2, lambda pair: pair.group(2) or ReplacedPair(pair))

    def reversed(self) -> "Facts":
        pairs = tuple((pair.reversed(), count) for pair, count in self.pairs)
        return Facts(mu_squared=self.mu_squared, rho=self.rho, pairs=pairs)

    def stretched(self, size: int, stretch: Callable[[Pair], Pair]) -> "Facts":
        """Along a chain of this many links, given what becomes of each pair."""
        if self.mu_squared == math.inf:
            return self
        stretched = [(Facts.of(stretch(pair)), count) for pair, count in self.pairs]
        return Facts.composed(
            [(Facts(mu_squared=self.mu_squared, rho=self.rho), size**2), *stretched]
        )

    @property
    def is_gaussian(self) -> bool:
        return not self.pairs and not self.rho

    @cached_property
    def rho_limit(self) -> float:
        """A rho for which zCDP holds, and the least float that does for Gaussians and levels."""
        others = Product(self.pairs).rho_limit
        if math.inf in (others, self.mu_squared):
            return math.inf
        return enclose(Fraction(self.mu_squared) / 2 + self.rho + Fraction(others)).upper

    @cached_property
    def gaussian_mu(self) -> Bounds:
        return enclose_root(self.mu_squared)

    @cached_property
    def product(self) -> Product:
        if not (self.mu_squared or self.rho):
            return Product(self.pairs)
        mu, rho = self.gaussian_mu.upper, enclose(self.rho).upper
        if math.inf in (mu, rho):
            return Product(((REVEALING, 1),))
        gaussian = [(GaussianPair(mu), 1)] if mu else []
        concentrated = [(RenyiPair(rho), 1)] if rho else []
        return Product((*self.pairs, *gaussian, *concentrated))


def _shortened(value: Fraction) -> Fraction:
    """Round up far below float precision, so that a long sum's digits cannot pile up."""
    if value.denominator.bit_length() <= _LARGEST_EXACT_BITS:
        return value
    scale = Fraction(2) ** (200 + value.denominator.bit_length() - value.numerator.bit_length())
    return math.ceil(value * scale) / scale
