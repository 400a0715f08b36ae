"""The interface of a leakage measure, and prior and posterior vulnerability."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from leakbound._core import checks
from leakbound._core.errors import BadValue
from leakbound._numerics.bounds import Bounds
from leakbound._numerics.power_mean import logs_of
from leakbound._numerics.rounding import TINY, UNIT, Floats
from leakbound.flow._channels.channel import Channel, posteriors
from leakbound.flow._channels.labelled import Labels
from leakbound.flow._measures.means import ARITHMETIC, Average
from leakbound.flow._solvers.branch_and_bound import FEW_SECRETS, Relaxation, branch_and_bound
from leakbound.flow._solvers.prior_search import best_prior


@dataclass(frozen=True)
class Capacity(Bounds):
    """Bounds on a channel's capacity, the most that it leaks under any prior.

    Attributes:
        lower: A leakage that `prior` attains. An infinite one may only be approached there.
        upper: A leakage that no prior exceeds.
        prior: The witness of the lower bound.
    """

    prior: Floats = field(compare=False)


@dataclass(frozen=True, kw_only=True)
class LeakageForm:
    """Multiplicative or additive leakage, on average or for the worst output."""

    additive: bool = False
    worst_case: bool = False

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            checks.instance(name, value, bool, "true or false")


AVERAGE, WORST_CASE = LeakageForm(), LeakageForm(worst_case=True)


def bounded(value: float, error: float, prior: Floats) -> Capacity:
    """A capacity in closed form."""
    return Capacity(max(float(value - error), 0.0), max(float(value + error), 0.0), prior)


def rounding_of(matrix: Floats) -> float:
    """The relative error of a sum over a channel's secrets and outputs, as its rows miss 1."""
    return 8 * UNIT * (sum(matrix.shape) + 8)


def uniform_on(rows: Any, count: int) -> Floats:
    prior = np.zeros(count)
    prior[rows] = 1
    prior /= prior.sum()
    return prior


@dataclass(frozen=True)
class Posteriors:
    """The possible outputs, with by how much the logs of those that underflowed are too high."""

    columns: Any
    outer: Floats
    inners: Floats
    outer_shortfalls: Floats
    shortfalls: Floats | None

    @classmethod
    def of(cls, matrix: Floats, prior: Floats) -> "Posteriors":
        columns, outer, inners = posteriors(matrix, prior)
        faint = (inners < TINY) & (inners > 0)
        if not faint.any() and outer.min() >= TINY:
            return cls(columns, outer, inners, np.zeros(len(outer)), None)
        joint = logs_of(matrix.T[columns]) + logs_of(prior)
        totals = np.logaddexp.reduce(joint, axis=1)
        with np.errstate(invalid="ignore"):
            shortfalls = np.where(faint, logs_of(inners) - joint + totals[:, None], 0.0)
        missing = np.where(outer < TINY, np.log(outer) - totals, 0.0)
        return cls(columns, outer, inners, missing, shortfalls)


class Measure(ABC):
    """The base of every leakage measure. For your own, use `Gain`, `Loss` or `Custom`."""

    def _for(self, channel: Channel) -> "Measure":
        """With whatever it says about each secret in the channel's order."""
        return self

    def _recognised(self) -> "Measure":
        """With built-in means in place of the user's own, where they are the same."""
        return self

    @abstractmethod
    def _leakage(self, matrix: Floats, prior: Floats, form: LeakageForm) -> float: ...

    @abstractmethod
    def _capacity(self, matrix: Floats, form: LeakageForm, tolerance: float) -> Capacity: ...

    def _maximal(self, matrix: Floats, tolerance: float) -> Bounds:
        """The most leakage about any randomized function of the secret, under any prior."""
        return Bounds(self._capacity(matrix, AVERAGE, tolerance).lower, math.inf)


class OverAttackers(Measure):
    """A worst case over attackers, which has no vulnerability."""

    @abstractmethod
    def _pointwise(self, matrix: Floats, prior: Floats, form: LeakageForm) -> Floats:
        """The worst case for each possible output by itself."""


class BeliefMeasure(Measure):
    """A vulnerability or uncertainty: a function of the posterior, averaged over the outputs."""

    _sign: ClassVar[int] = 1
    """-1 for an uncertainty, which the attacker wants low."""
    _in_nats: ClassVar[bool] = False
    """Whether the values are logarithms already, so that every leakage is a difference."""

    @abstractmethod
    def _values(self, beliefs: Floats, prior: Floats) -> Floats:
        """Of each row."""

    @abstractmethod
    def _guesses(self, beliefs: Floats, prior: Floats, secrets: Labels) -> list[Any]:
        """The attacker's best for each row."""

    def _values_after(self, seen: Posteriors, prior: Floats) -> Floats:
        """Of each output. A measure that can tell how small a faint belief is overrides this."""
        return self._values(seen.inners, prior)

    def _guesses_after(self, seen: Posteriors, prior: Floats, secrets: Labels) -> list[Any]:
        return self._guesses(seen.inners, prior, secrets)

    def _outer_mean(self) -> Average:
        return ARITHMETIC

    def _value_error(self, matrix: Floats, prior: Floats, form: LeakageForm) -> float:
        """At least the round-off in a prior or posterior value."""
        return 8 * rounding_of(matrix)

    def _errors(
        self, matrix: Floats, prior: Floats, form: LeakageForm, before: float, after: float
    ) -> tuple[float, float]:
        """At least the round-off in each of these two values."""
        error = self._value_error(matrix, prior, form)
        return error, error

    def _evaluations(self, matrix: Floats) -> int:
        """How many priors a search may try."""
        return int(np.clip(5e7 / matrix.size, 20, 1500))

    def _before(self, prior: Floats) -> float:
        return float(self._values(prior[None], prior)[0])

    def _after(self, matrix: Floats, prior: Floats, worst_case: bool) -> float:
        seen = Posteriors.of(matrix, prior)
        values = self._values_after(seen, prior)
        if worst_case:
            return float(self._sign * np.max(self._sign * values))
        return float(self._outer_mean()._of_faint(seen.outer, seen.outer_shortfalls, values))

    def _leakage(self, matrix: Floats, prior: Floats, form: LeakageForm) -> float:
        after = self._after(matrix, prior, form.worst_case)
        return self._change(self._before(prior), after, form.additive)

    def _change(self, before: float, after: float, additive: bool) -> float:
        if additive or self._in_nats:
            change = self._sign * (after - before)
        elif min(before, after) >= 0 and (before or (after and self._sign > 0)):
            change = self._sign * float(logs_of(np.array(after)) - logs_of(np.array(before)))
        else:
            raise BadValue(
                "measure",
                f"goes from {before:.6g} to {after:.6g} at this prior, and a ratio needs positive "
                "values; ask for the additive leakage",
            )
        # Only a measure that breaks the axioms is really negative.
        return 0.0 if -1e-14 < change <= 0 else change

    def _least_leakage(self, matrix: Floats, prior: Floats, form: LeakageForm) -> float:
        """A leakage that is certain, whatever the round-off."""
        before, after = self._before(prior), self._after(matrix, prior, form.worst_case)
        first, second = self._errors(matrix, prior, form, before, after)
        least = before + self._sign * first, after - self._sign * second
        if form.additive or self._in_nats:
            return self._change(*least, form.additive)
        if before <= 0 or after < 0:
            return -math.inf
        if least[0] > 0 and least[1] >= 0:
            return self._change(*least, False)
        # Round-off hides the ratio, so nothing is claimed for it.
        return min(self._change(before, after, False), 0.0)

    def _searched(
        self,
        matrix: Floats,
        form: LeakageForm,
        upper: float,
        *starts: Floats,
        bounds: Iterable[Relaxation] = (),
        tolerance: float = 1e-9,
    ) -> Capacity:
        """From a search over priors under an upper bound that is known, and branch and bound."""
        found = searched(
            lambda prior: self._least_leakage(matrix, prior, form),
            matrix,
            upper,
            starts,
            evaluations=self._evaluations(matrix),
            bounds=bounds,
            tolerance=tolerance,
        )
        if found.lower == -math.inf:
            raise BadValue(
                "measure",
                "has no prior, of those tried, at which it is positive before the output and not "
                "negative after it, as a ratio needs; ask for the additive capacity",
            )
        return found

    def _capacity(self, matrix: Floats, form: LeakageForm, tolerance: float) -> Capacity:
        return self._searched(matrix, form, math.inf)


def searched(
    certain: Callable[[Floats], float],
    matrix: Floats,
    upper: float,
    starts: Sequence[Floats],
    *,
    evaluations: int,
    bounds: Iterable[Relaxation],
    tolerance: float,
) -> Capacity:
    """`certain` gives the leakage that a prior has for sure."""
    if bounds and len(matrix) <= FEW_SECRETS:
        evaluations = min(evaluations, 4 * len(starts) + 80)
    enough = upper - min(tolerance, 1e-9) / 2
    lower, prior = best_prior(certain, matrix, starts, evaluations=evaluations, enough=enough)
    # A prior that is sure of the secret leaks nothing, if it has a leakage at all.
    for sure in np.eye(min(len(matrix), 20), len(matrix)) if lower < -1e-9 else ():
        if (found := certain(sure)) > lower:
            lower, prior = found, sure
    if bounds:
        lower, upper, prior = branch_and_bound(bounds, certain, (lower, upper, prior), tolerance)
    lower = 0.0 if -1e-9 < lower < 0 else lower
    return Capacity(lower, max(upper, lower), prior)


def is_uncertainty(measure: BeliefMeasure) -> bool:
    """Whether the attacker wants its values low. Otherwise they are vulnerabilities."""
    return measure._sign < 0


def is_in_nats(measure: BeliefMeasure) -> bool:
    return measure._in_nats


def capped(capacity: Capacity, upper: float) -> Capacity:
    return replace(capacity, upper=max(min(capacity.upper, upper), capacity.lower))


def require_measure(measure: object, channel: Channel) -> Measure:
    wanted = "a measure, such as flow.Bayes() or flow.Arimoto(order=2)"
    return checks.instance("measure", measure, Measure, wanted)._for(channel)  # type: ignore[type-abstract]


def require_belief_measure(measure: object, channel: Channel) -> BeliefMeasure:
    matched = require_measure(measure, channel)
    if not isinstance(matched, BeliefMeasure):
        raise BadValue(
            "measure",
            f"{type(measure).__name__} is a worst case over attackers, with no vulnerability",
        )
    return matched
