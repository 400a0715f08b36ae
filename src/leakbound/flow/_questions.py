"""Leakage, pointwise leakage, vulnerability, capacity and maximal leakage of a channel."""

import math
import warnings
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, overload

from leakbound._core import checks
from leakbound._core.errors import BadValue, WideBoundsWarning
from leakbound._core.progress import progress
from leakbound._numerics.bounds import Bounds
from leakbound._numerics.estimate import Estimate
from leakbound.flow._channels.channel import Channel, prior_for, require_channel
from leakbound.flow._measures.base import (
    Capacity,
    LeakageForm,
    Measure,
    Posteriors,
    require_belief_measure,
    require_measure,
)
from leakbound.flow._measures.guessing import Bayes
from leakbound.flow._measures.orders import AlphaBeta
from leakbound.flow._outputs import output_leakages
from leakbound.flow._risk.samples import ChannelEstimate

DEFAULT_TOLERANCE = 1e-9
_BAYES = Bayes()


@dataclass(frozen=True, kw_only=True)
class Vulnerability:
    """Prior and posterior vulnerability, and the attack. For a loss these are uncertainties.

    Attributes:
        prior: Before the output is seen.
        posterior: After it, averaged over the outputs.
        worst_case: After the output that helps the attacker most.
        prior_guess: The best guess before the output.
        strategy: The best guess after each possible output.
    """

    prior: float
    posterior: float
    worst_case: float
    prior_guess: Any
    strategy: dict[Hashable, Any]


@overload
def leakage(
    channel: Channel,
    prior: object = ...,
    measure: Measure = ...,
    *,
    additive: bool = ...,
    worst_case: bool = ...,
) -> float: ...
@overload
def leakage(
    channel: ChannelEstimate,
    prior: object = ...,
    measure: Measure = ...,
    *,
    additive: bool = ...,
    worst_case: bool = ...,
) -> Estimate: ...
def leakage(
    channel: Channel | ChannelEstimate,
    prior: object = None,
    measure: Measure = _BAYES,
    *,
    additive: bool = False,
    worst_case: bool = False,
) -> float | Estimate:
    """The leakage of a channel: the log of posterior over prior vulnerability, in nats.

    See Alvim et al. (2020), "The Science of Quantitative Information Flow".

    Args:
        channel: A channel, or an estimate of one, whose default prior is that of its samples.
        prior: The attacker's prior over the secrets: a list, or a dict or series by label. By
            default it is uniform.
        measure: The leakage measure; by default `Bayes`.
        additive: Whether to give the additive leakage, a difference in the measure's own units, and
            not the log of a ratio.
        worst_case: Whether to take the worst output, and not the average over outputs.

    Returns:
        A float, or an `Estimate` for an estimated channel.

    >>> from leakbound import flow
    >>> survey = flow.Channel([[0.75, 0.25], [0.25, 0.75]])
    >>> round(flow.leakage(survey, prior=[0.9, 0.1], measure=flow.Shannon()), 6)
    0.048529
    """
    if isinstance(channel, ChannelEstimate):
        prior = channel.prior if prior is None else prior
        return Estimate(
            leakage(channel._channel, prior, measure, additive=additive, worst_case=worst_case)
        )
    form = LeakageForm(additive=additive, worst_case=worst_case)
    probabilities = prior_for(require_channel("channel", channel), prior)
    return require_measure(measure, channel)._leakage(channel.matrix, probabilities, form)


def pointwise_leakage(
    channel: Channel, prior: object = None, measure: Measure = _BAYES, *, additive: bool = False
) -> dict[Hashable, float]:
    """The leakage of each possible output. With `Sibson(order)` it is pointwise alpha-leakage.

    Args:
        channel: The channel.
        prior: The attacker's prior over the secrets: a list, or a dict or series by label. By
            default it is uniform.
        measure: The leakage measure; by default `Bayes`.
        additive: Whether to give the additive leakage, a difference in the measure's own units, and
            not the log of a ratio.

    Returns:
        The leakage by output. For `AnyGain` each output has its own worst gains, and for `LocalDP`
        it is the largest privacy loss there.
    """
    form = LeakageForm(additive=additive)
    found = output_leakages(require_channel("channel", channel), prior, measure, form.additive)
    values = {one.output: one.leakage for one in found if one.leakage is not None}
    if len(values) < len(found):
        raise BadValue(
            "measure",
            "has a value of 0 or less at this prior, and a ratio needs positive values; ask for "
            "the additive leakage",
        )
    return values


def vulnerability(
    channel: Channel, prior: object = None, measure: Measure = _BAYES
) -> Vulnerability:
    """The prior and posterior vulnerability of the secret, and the attacker's optimal strategy.

    Args:
        channel: The channel.
        prior: The attacker's prior over the secrets: a list, or a dict or series by label. By
            default it is uniform.
        measure: The leakage measure; by default `Bayes`.

    >>> from leakbound import flow
    >>> found = flow.vulnerability(flow.Channel([[0.75, 0.25], [0.25, 0.75]]))
    >>> found.prior, found.posterior, found.strategy
    (0.5, 0.75, {0: 0, 1: 1})
    """
    probabilities = prior_for(require_channel("channel", channel), prior)
    matched, outputs = require_belief_measure(measure, channel), channel.outputs
    seen = Posteriors.of(channel.matrix, probabilities)
    guesses = matched._guesses_after(seen, probabilities, channel.secrets)
    return Vulnerability(
        prior=matched._before(probabilities),
        posterior=matched._after(channel.matrix, probabilities, worst_case=False),
        worst_case=matched._after(channel.matrix, probabilities, worst_case=True),
        prior_guess=matched._guesses(probabilities[None], probabilities, channel.secrets)[0],
        strategy={outputs[at]: guess for at, guess in zip(seen.columns, guesses, strict=True)},
    )


def capacity(
    channel: Channel,
    measure: Measure = _BAYES,
    *,
    additive: bool = False,
    worst_case: bool = False,
    tolerance: float = DEFAULT_TOLERANCE,
) -> Capacity:
    """The channel's capacity: the supremum of `leakage` over all priors.

    Capacities with no closed form are narrowed by branch and bound, within a fixed amount of work.
    If the bounds are then further apart than the tolerance, they still hold, and there is a
    `WideBoundsWarning`.

    Args:
        channel: The channel.
        measure: The leakage measure; by default `Bayes`.
        additive: Whether to give the additive leakage, a difference in the measure's own units, and
            not the log of a ratio.
        worst_case: Whether to take the worst output, and not the average over outputs.
        tolerance: The absolute gap between the lower and upper bounds to aim for.

    Returns:
        Lower and upper bounds, and a prior that attains the lower one.

    >>> from leakbound import flow
    >>> print(flow.capacity(flow.Channel([[0.75, 0.25], [0.25, 0.75]]), flow.Shannon()))
    [0.13081, 0.13082]
    """
    form, matrix = (
        LeakageForm(additive=additive, worst_case=worst_case),
        require_channel("channel", channel).matrix,
    )
    matched, tolerance = require_measure(measure, channel), checks.positive("tolerance", tolerance)
    with progress("Bounding the capacity"):
        found = matched._recognised()._capacity(matrix, form, tolerance)
    warn_if_wide("capacity", found, tolerance)
    return found


def maximal_leakage(
    channel: Channel,
    measure: Measure | None = None,
    *,
    alpha: float | None = None,
    beta: float | None = None,
    tolerance: float = DEFAULT_TOLERANCE,
) -> Bounds:
    """Maximal leakage: the most about any randomized function of the secret, under any prior.

    By default it is that of Issa, Wagner and Kamath (2020), "An Operational Approach to Information
    Leakage". With `alpha` and `beta` it is the maximal (alpha, beta)-leakage of Gilani, Kurri,
    Kosut and Sankar. For beta above 1 that is more than the `capacity` of `AlphaBeta`.

    Args:
        channel: The channel.
        measure: A measure, in place of alpha and beta. For one of your own the lower bound is its
            capacity's, and the upper one may be infinite.
        alpha: From 1 to infinity, which is the default.
        beta: From 1, which is the default, to infinity.
        tolerance: The absolute gap between the lower and upper bounds to aim for.

    Returns:
        Lower and upper bounds, in nats.
    """
    matrix, tolerance = (
        require_channel("channel", channel).matrix,
        checks.positive("tolerance", tolerance),
    )
    if measure is None:
        measure = AlphaBeta(
            alpha=math.inf if alpha is None else alpha, beta=1 if beta is None else beta
        )
    elif alpha is not None or beta is not None:
        raise BadValue("measure", "conflicts with alpha and beta; give one or the other")
    with progress("Bounding the maximal leakage"):
        found = require_measure(measure, channel)._recognised()._maximal(matrix, tolerance)
    warn_if_wide("maximal leakage", found, tolerance)
    return Bounds(found.lower, found.upper)


def warn_if_wide(name: str, bounds: Bounds, tolerance: float) -> None:
    if bounds.upper > bounds.lower + tolerance:
        warnings.warn(
            f"the {name} lies in {bounds}, which holds but is wider than {tolerance:g}",
            WideBoundsWarning,
            stacklevel=3,
        )
