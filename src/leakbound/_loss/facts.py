"""What a mechanism states about itself. The engines see nothing else."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Self

from leakbound._loss.finite_pair import REVEALING
from leakbound._loss.gaussian_pair import GaussianPair
from leakbound._loss.pairs import Factors, Pair
from leakbound._loss.sampled_pair import SampledPair
from leakbound._numerics.bounds import ZERO, Bounds, enclose, enclose_root, larger, total
from leakbound._numerics.rounding import SLACK, expm1, to_float, up

_LARGEST_EXACT_BITS = 4096


@dataclass(frozen=True, kw_only=True)
class Facts:
    """The release leaks no more than one Gaussian pair composed with some other pairs.

    In each pair, P is the side that has the unit. Two given data sets fix that side for the
    whole release, so the worse of the two directions is taken once, at the end.
    """

    mu_squared: Fraction | float = Fraction(0)
    """Of the Gaussian pair: exact, or infinite."""
    pairs: tuple[tuple[Pair, int], ...] = ()

    @classmethod
    def gaussian(cls, *, sensitivity: float, sigma: float) -> Self:
        if sensitivity == 0:
            return cls()
        if sigma == 0:
            return cls(mu_squared=math.inf)
        return cls(mu_squared=(Fraction(sensitivity) / Fraction(sigma)) ** 2)

    @classmethod
    def of(cls, pair: Pair) -> Self:
        return cls(pairs=((pair, 1),))

    @classmethod
    def composed(cls, parts: Iterable[tuple["Facts", int]]) -> Self:
        mu_squared: Fraction | float = Fraction(0)
        counts: Counter[Pair] = Counter()
        for facts, repeats in parts:
            if repeats == 0:
                continue
            if facts.mu_squared == math.inf:
                return cls(mu_squared=math.inf)
            if facts.mu_squared:
                mu_squared = _shortened(Fraction(mu_squared + facts.mu_squared * repeats))
            for pair, count in facts.pairs:
                counts[pair] += count * repeats
        return cls(mu_squared=mu_squared, pairs=tuple(counts.items()))

    def poisson_sampled(self, rate: float) -> "Facts":
        if rate == 0 or not self.factors:
            return Facts()
        if rate == 1 or [count for _, count in self.factors] != [1]:
            return self
        return Facts.of(SampledPair(self.factors[0][0], rate))

    @cached_property
    def gaussian_mu(self) -> Bounds:
        return enclose_root(self.mu_squared)

    @cached_property
    def factors(self) -> Factors:
        mu = self.gaussian_mu.upper
        if mu == 0:
            return self.pairs
        return (*self.pairs, (GaussianPair(mu) if mu < math.inf else REVEALING, 1))

    @cached_property
    def directions(self) -> list[Factors]:
        backward = [(pair.reversed(), count) for pair, count in self.factors]
        return [self.factors] if dict(backward) == dict(self.factors) else [self.factors, backward]

    @cached_property
    def mu_limit(self) -> float:
        """A mu that is valid for the whole, though it ignores any sampling."""
        limits = [pair.mu_limit() * math.sqrt(to_float(count)) for pair, count in self.factors]
        return up(math.hypot(*limits))

    @cached_property
    def pure_epsilon(self) -> Bounds:
        worst = ZERO
        for direction in (0, 1):
            terms = ((pair.greatest_losses()[direction], count) for pair, count in self.factors)
            worst = larger(worst, total(terms))
        return worst

    @cached_property
    def exposure(self) -> float:
        """At least the chance that the unit is ever used, and so at least delta at epsilon 0."""
        chances = [(pair.exposure(), count) for pair, count in self.factors]
        if any(chance == 1 for chance, _ in chances):
            return 1.0
        bits = sum(count * chance.denominator.bit_length() for chance, count in chances)
        if bits <= _LARGEST_EXACT_BITS:
            return enclose(1 - math.prod((1 - chance) ** count for chance, count in chances)).upper
        log_never = math.fsum(
            to_float(count) * math.log1p(-enclose(chance).upper) for chance, count in chances
        )
        return min(up(-expm1(log_never * (1 + SLACK))), 1.0)


def _shortened(value: Fraction) -> Fraction:
    """Round up far below float precision, so that a long sum's digits cannot pile up."""
    if value.denominator.bit_length() <= _LARGEST_EXACT_BITS:
        return value
    scale = Fraction(2) ** (200 + value.denominator.bit_length() - value.numerator.bit_length())
    return math.ceil(value * scale) / scale
