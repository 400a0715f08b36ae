"""The leakage of each output of a channel, for any measure."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from leakbound._core.errors import BadValue
from leakbound.flow._channels.channel import Channel, prior_for
from leakbound.flow._measures.base import (
    BeliefMeasure,
    LeakageForm,
    Measure,
    OverAttackers,
    Posteriors,
    require_belief_measure,
    require_measure,
)


@dataclass(frozen=True)
class OutputLeakage:
    output: Hashable
    probability: float
    leakage: float | None
    """None where a ratio has a negative value in it, as it may even if the average has none."""


def output_leakages(
    channel: Channel, prior: object, measure: Measure, additive: bool
) -> list[OutputLeakage]:
    """For the outputs that can occur, in the channel's order."""
    probabilities, matched = prior_for(channel, prior), require_measure(measure, channel)
    seen = Posteriors.of(channel.matrix, probabilities)
    values: Sequence[float | None]
    if isinstance(matched, OverAttackers):
        form = LeakageForm(additive=additive)
        values = matched._pointwise(channel.matrix, probabilities, form).tolist()
    else:
        matched = require_belief_measure(measure, channel)
        before, afters = matched._before(probabilities), matched._values_after(seen, probabilities)
        values = [_change(matched, before, after, additive) for after in afters.tolist()]
    outputs = channel.outputs
    return [
        OutputLeakage(outputs[at], probability, value)
        for at, probability, value in zip(seen.columns, seen.outer.tolist(), values, strict=True)
    ]


def leakiest_first(outputs: Sequence[OutputLeakage]) -> list[int]:
    """Their positions. Of two that leak alike, the likelier comes first."""
    ranks = [
        (math.inf if one.leakage is None else -float(f"{one.leakage:.12g}"), -one.probability)
        for one in outputs
    ]
    return sorted(range(len(outputs)), key=ranks.__getitem__)


def is_logarithm(measure: Measure, additive: bool) -> bool:
    """Whether a leakage is in nats, and not in the units of a gain or a loss."""
    return not additive or (isinstance(measure, BeliefMeasure) and measure._in_nats)


def _change(measure: BeliefMeasure, before: float, after: float, additive: bool) -> float | None:
    try:
        return measure._change(before, after, additive)
    except BadValue:
        return None
