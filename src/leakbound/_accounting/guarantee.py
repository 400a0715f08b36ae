"""The answers that can be had about a mechanism."""

import warnings

from leakbound import _checks
from leakbound._errors import WideBoundsWarning
from leakbound._loss.routes import delta_bounds, epsilon_bounds
from leakbound._mechanisms.base import Mechanism, require_mechanism
from leakbound._numerics.bounds import Bounds, is_within

DEFAULT_TOLERANCE = 1e-3


class Guarantee:
    """What `account` returns. Every answer is `Bounds` and grows with risk: publish `upper`."""

    def __init__(self, mechanism: Mechanism, tolerance: float) -> None:
        self._mechanism = require_mechanism("the argument", mechanism)
        self._tolerance = _checks.fraction("tolerance", tolerance)
        self._facts = mechanism._facts()

    def epsilon(self, delta: float) -> Bounds:
        """The least epsilon for which the release is (epsilon, delta)-DP."""
        delta = _checks.below_one("delta", delta)
        return self._checked("epsilon", epsilon_bounds(self._facts, delta, self._tolerance))

    def delta(self, epsilon: float) -> Bounds:
        """The least delta for which the release is (epsilon, delta)-DP."""
        epsilon = _checks.nonnegative("epsilon", epsilon)
        bounds = delta_bounds(self._facts, epsilon, self._tolerance)
        return bounds if bounds.upper < _NEGLIGIBLE else self._checked("delta", bounds)

    def _checked(self, name: str, bounds: Bounds) -> Bounds:
        warn_if_wide(name, bounds, self._tolerance, stacklevel=4)
        return bounds

    def __repr__(self) -> str:
        return f"Guarantee({self._mechanism!r})"


_NEGLIGIBLE = 1e-280
"""Probabilities this small are near the end of floating point, and are not worth a warning."""


def warn_if_wide(name: str, bounds: Bounds, tolerance: float, stacklevel: int) -> None:
    if not is_within(bounds, tolerance):
        warnings.warn(
            f"{name} lies in {bounds}, which is wider than the tolerance {tolerance:g}; "
            "the upper end is still safe to publish",
            WideBoundsWarning,
            stacklevel=stacklevel,
        )


def account(mechanism: Mechanism, *, tolerance: float = DEFAULT_TOLERANCE) -> Guarantee:
    """Certified bounds on what a mechanism can leak.

    `tolerance` is the relative width asked of each answer. Where it cannot be met within the work
    limit, the answer is wider, still valid, and comes with a `WideBoundsWarning`.

    >>> import leakbound as lb
    >>> run = lb.dpsgd(noise_multiplier=1.1, sample_rate=0.004, steps=10_000)
    >>> epsilon = lb.account(run).epsilon(delta=1e-5)
    >>> round(epsilon.lower, 2), round(epsilon.upper, 2)
    (1.84, 1.84)
    """
    return Guarantee(mechanism, tolerance)
