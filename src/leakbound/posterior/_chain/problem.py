"""What a model tells the chain. All of it is public, and only `slope` bears on privacy."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from leakbound._numerics.rounding import Floats
from leakbound.posterior._chain.survey import Survey
from leakbound.posterior._samplers.losses import ConvexLoss


@dataclass(frozen=True, kw_only=True)
class Problem:
    """Minimise the sum of a convex loss of x b over records (x, y), where x is in [-1, 1]."""

    loss: ConvexLoss
    slope: Fraction
    """At least the L2 norm of the loss's gradient in the prediction, for every response."""
    curvature: float
    """At least the trace of its second derivative. This is what bounds a stage's trials."""
    unit: float
    """A typical change of a prediction that matters."""
    basis: Floats
    """Orthonormal columns that span the coefficients which are sought."""
    numbers: int
    """So many entries of x, after the intercept's 1, are numeric features."""
    indicators: int
    """The last so many entries of x say whether a record has some level of a factor."""
    radius: float
    """About the largest L2 norm of a record in that basis. A longer one counts for less."""
    prior: Floats | None
    """A guess within the basis, with a row for each output. An intercept may be NaN, for none."""
    shares: Callable[[Floats], Floats]
    """For each response by itself, numbers that are not negative and sum to 1."""
    null_fit: Callable[[Floats], tuple[Floats | float, float]]
    """From the noisy mean shares: the best constant prediction, and the curvature there."""
    narrowed: Callable[[Floats, Survey], "Narrowed"]
    """From the responses, which it may look at only through the survey."""


class Narrowed(NamedTuple):
    """A problem with about the same solution, whose constants suit the responses."""

    problem: Problem
    y: Floats
    """Each is a function of that record's response."""
    shift: float = 0.0
    """What was taken off the responses, and so off the intercept."""
