"""Upper bounds from a mechanism's dominating pairs, and lower bounds from its witnesses."""

import warnings
from collections.abc import Callable, Sequence
from functools import cached_property

from leakbound._core.errors import WideBoundsWarning
from leakbound._mechanisms.base import Mechanism
from leakbound._mechanisms.interface import alternative_facts, is_tight, witnesses_of
from leakbound._numerics.bounds import Bounds, is_within
from leakbound._privacy_loss.facts import Facts
from leakbound._privacy_loss.witnesses import Use

Measure = Callable[[Facts], Bounds]
"""Bounds a risk of the pairs that some facts name."""

CURVE: tuple[Use, ...] = ("curve",)
TEST: tuple[Use, ...] = ("test",)
DIVERGENCE: tuple[Use, ...] = ("divergence",)
LOW_ORDER: tuple[Use, ...] = ("part",)
"""A witness for divergences may state only those from order 1 on, so these need real pairs."""
PURE: tuple[Use, ...] = ("divergence", "curve")
"""The pure epsilon is both the last divergence and the slope at the end of the curve."""

_NEGLIGIBLE = 1e-280
"""Numbers this small are near the end of floating point, and are not worth a warning."""


class Leak:
    def __init__(self, mechanism: Mechanism, tolerance: float) -> None:
        self._mechanism, self._tolerance = mechanism, tolerance
        self.facts = alternative_facts(mechanism)
        self._found: dict[Use, list[Facts]] = {}

    def accounted(self, measure: Measure) -> Bounds:
        """Enclose the best upper bound that the facts give. No release need reach the lower end."""
        return _least([measure(facts) for facts in self.facts])

    def real(
        self, measure: Measure, uses: Sequence[Use], *, of_witness: Measure | None = None
    ) -> tuple[Bounds, bool]:
        """Bounds on the worst release that fits, and whether more effort could narrow them."""
        found = [measure(facts) for facts in self.facts]
        accounted, lower = _least(found), 0.0
        for witness in (witness for use in uses for witness in self._witnesses_for(use)):
            if witness in self.facts and not of_witness:
                lower = max(lower, found[self.facts.index(witness)].lower)
            else:
                lower = max(lower, (of_witness or measure)(witness).lower)
            if lower >= accounted.upper * (1 - self._tolerance):
                break
        # Where both are exact, rounding can leave a witness a hair above another route's bound.
        bounds = Bounds(min(lower, accounted.upper), accounted.upper)
        # The divergences of a pair that no release has are limited by its tail, not by effort.
        is_real = uses != DIVERGENCE or self.facts[found.index(accounted)] in self._witnesses_for(
            uses[0]
        )
        return bounds, is_real and self.is_unsettled(accounted)

    def is_unsettled(self, accounted: Bounds) -> bool:
        is_close = is_within(accounted, self._tolerance) or accounted.upper < _NEGLIGIBLE
        return not is_close and not self.is_known_by_divergences

    @cached_property
    def is_known_by_divergences(self) -> bool:
        """No amount of work closes the gap between such a part's curve and its divergences."""
        return any(facts.product.only_dominates for facts in self.facts)

    def _witnesses_for(self, use: Use) -> list[Facts]:
        if use not in self._found:
            mechanism = self._mechanism
            self._found[use] = self.facts if is_tight(mechanism) else witnesses_of(mechanism, use)
        return self._found[use]


def _least(found: Sequence[Bounds]) -> Bounds:
    return min(found, key=lambda one: (one.upper, -one.lower))


def warn_of_width(name: str, bounds: Bounds, tolerance: float, stacklevel: int) -> None:
    warnings.warn(
        f"{name} lies in {bounds}, which is wider than the tolerance {tolerance:g}; "
        "the upper bound is still safe to publish",
        WideBoundsWarning,
        stacklevel=stacklevel,
    )
