"""Translate an event, and those nested in it, or refuse the innermost one at fault."""

import math
from collections.abc import Callable, Collection
from fractions import Fraction

from leakbound._core import checks
from leakbound._core.errors import BadArgument, BadValue
from leakbound._core.extras import needing_extra
from leakbound._core.neighbors import RELATIONS, Neighbors
from leakbound._mechanisms.base import Mechanism
from leakbound._mechanisms.composition import compose
from leakbound._mechanisms.interface import facts_of
from leakbound._mechanisms.parallel import Parallel
from leakbound._mechanisms.training.dpsgd import dpsgd
from leakbound._mechanisms.training.random_allocation import RandomAllocation
from leakbound._mechanisms.training.repeat_and_select import RepeatAndSelect
from leakbound._numerics.bounds import enclose, enclose_root
from leakbound.integrations._events import leaves
from leakbound.integrations._events.leaves import MOST_NOISE, Event

with needing_extra("dp-accounting"):
    import dp_accounting
    from dp_accounting import dp_event

RELATION_OF = {
    dp_accounting.NeighboringRelation.ADD_OR_REMOVE_ONE: "add_remove",
    dp_accounting.NeighboringRelation.REPLACE_ONE: "replace",
    dp_accounting.NeighboringRelation.REPLACE_SPECIAL: "zero_out",
}
_ONE_SIDED = ("add_remove", "zero_out")


class RefusedEvent(BadArgument):
    """Keeps the innermost event at fault, which dp-accounting's own error shows."""

    def __init__(self, event: Event, problem: str) -> None:
        super().__init__(event, problem)
        self.event = event
        self.problem = problem

    def __str__(self) -> str:
        return f"{type(self.event).__name__}: {self.problem}"


class BadEvent(RefusedEvent):
    """An event of a kind that is taken, with an argument that makes no sense."""


def is_revealing(mechanism: Mechanism) -> bool:
    """Whether it has a part with no privacy at all."""
    return facts_of(mechanism).mu_squared == math.inf


def translate(event: Event, neighbors: Neighbors) -> Mechanism:
    kind = next((kind for kind in type(event).__mro__ if kind in _EVENTS), None)
    if kind is None:
        raise RefusedEvent(
            event,
            "leakbound has no bound for this kind of event; describe the release with "
            "leakbound's own mechanisms, or with lb.Declared",
        )
    build, relations = _EVENTS[kind]
    _require_relation(event, neighbors, relations)
    try:
        return build(event, neighbors)
    except BadValue as error:
        raise BadEvent(event, str(error)) from None


def _require_relation(event: Event, neighbors: Neighbors, relations: Collection[str]) -> None:
    if neighbors.relation not in relations:
        names = {ours: f"{theirs.name} ({ours})" for theirs, ours in RELATION_OF.items()}
        wanted = " or ".join(names[relation] for relation in relations)
        raise RefusedEvent(event, f"it needs {wanted} neighbors, not {names[neighbors.relation]}")


def _composed(event: Event, neighbors: Neighbors) -> Mechanism:
    parts = [translate(part, neighbors) for part in event.events]
    return compose(*parts) if parts else leaves.nothing(event, neighbors)


def _self_composed(event: Event, neighbors: Neighbors) -> Mechanism:
    return translate(event.event, neighbors).repeated(event.count)


def _parallel(event: Event, neighbors: Neighbors) -> Mechanism:
    parts = tuple(dict.fromkeys(translate(part, neighbors) for part in event.events))
    if len(parts) < 2:
        return parts[0] if parts else leaves.nothing(event, neighbors)
    return Parallel(parts=parts)


def _other_than_gaussians(event: Event) -> list[Event]:
    if isinstance(event, dp_event.ComposedDpEvent):
        return [other for part in event.events for other in _other_than_gaussians(part)]
    if isinstance(event, dp_event.SelfComposedDpEvent):
        return _other_than_gaussians(event.event)
    return [] if isinstance(event, dp_event.GaussianDpEvent) else [event]


def _joint_noise(event: Event, wanted: str) -> float:
    """Gaussian events on one sample are one Gaussian event, with this multiplier or more."""
    if others := _other_than_gaussians(event):
        raise RefusedEvent(others[0], f"what is sampled must be {wanted}")
    mu_squared = facts_of(translate(event, Neighbors.add_remove())).mu_squared
    if mu_squared == math.inf:
        return 0.0
    return min(enclose_root(1 / mu_squared).lower, MOST_NOISE) if mu_squared else math.inf


def _poisson(event: Event, neighbors: Neighbors) -> Mechanism:
    inner = event.event
    rate = checks.probability("sampling_probability", event.sampling_probability)
    if neighbors.relation == "replace" and not isinstance(inner, dp_event.GaussianDpEvent):
        raise RefusedEvent(inner, "under REPLACE_ONE, what is sampled must be one GaussianDpEvent")
    if isinstance(inner, dp_event.LaplaceDpEvent):
        # The event is a noisy sum, to which a blank adds what an absent record does.
        whole = translate(inner, Neighbors.add_remove(unit=neighbors.unit))
        sampled = whole.poisson_sampled(rate)
        return leaves.settled(rate, leaves.noise_of(inner), neighbors) or (
            sampled.as_zero_out() if neighbors.relation == "zero_out" else sampled
        )
    if neighbors.relation == "add_remove" and _other_than_gaussians(inner):
        return _any_sampled(event, neighbors, lambda whole: whole.poisson_sampled(rate))
    wanted = "one LaplaceDpEvent or made of GaussianDpEvents alone, under REPLACE_SPECIAL"
    noise = _joint_noise(inner, wanted)
    return leaves.settled(rate, noise, neighbors) or dpsgd(
        noise_multiplier=noise, sample_rate=rate, steps=1, neighbors=neighbors
    )


def _any_sampled(
    event: Event, neighbors: Neighbors, sampled: Callable[[Mechanism], Mechanism]
) -> Mechanism:
    whole = translate(event.event, neighbors)
    try:
        return whole if is_revealing(whole) else sampled(whole)
    except BadArgument as error:
        raise RefusedEvent(event, str(error)) from None


def _require_size(event: Event, rows: int) -> None:
    """An event inside a sample that named all the rows would be amplified twice over."""
    for name in ("source_dataset_size", "dataset_size"):
        if hasattr(event, name):
            if getattr(event, name) != rows:
                raise RefusedEvent(event, f"its {name} must be the sample_size around it, {rows}")
            return
    for inner in getattr(event, "events", [event.event] if hasattr(event, "event") else []):
        _require_size(inner, rows)


def _without_replacement(event: Event, neighbors: Neighbors) -> Mechanism:
    rows = checks.whole("source_dataset_size", event.source_dataset_size, least=1)
    batch = checks.whole("sample_size", event.sample_size, most=rows)
    rate = enclose(Fraction(batch, rows)).upper
    if _other_than_gaussians(event.event):
        _require_size(event.event, batch)
        return _any_sampled(event, neighbors, lambda whole: whole.sampled_without_replacement(rate))
    noise = _joint_noise(event.event, "made of GaussianDpEvents alone")
    return leaves.settled(rate, noise, neighbors) or dpsgd(
        noise_multiplier=noise, sample_rate=rate, steps=1, sampling="fixed", neighbors=neighbors
    )


def _allocation(event: Event, neighbors: Neighbors) -> Mechanism:
    steps = checks.whole("num_steps", event.num_steps, least=1)
    chosen = checks.whole("num_selected", event.num_selected, most=steps)
    noise = _joint_noise(event.event, "made of GaussianDpEvents alone")
    return leaves.settled(chosen, noise, neighbors) or RandomAllocation(
        noise_multiplier=noise, steps=steps, participations=chosen, neighbors=neighbors
    )


def _selection(event: Event, neighbors: Neighbors) -> Mechanism:
    return RepeatAndSelect(translate(event.event, neighbors), mean=event.mean, shape=event.shape)


_EVENTS: dict[type, tuple[Callable[[Event, Neighbors], Mechanism], Collection[str]]] = {
    dp_event.NoOpDpEvent: (leaves.nothing, RELATIONS),
    dp_event.NonPrivateDpEvent: (leaves.everything, RELATIONS),
    dp_event.ComposedDpEvent: (_composed, RELATIONS),
    dp_event.SelfComposedDpEvent: (_self_composed, RELATIONS),
    dp_event.GaussianDpEvent: (leaves.gaussian, RELATIONS),
    dp_event.LaplaceDpEvent: (leaves.laplace, RELATIONS),
    dp_event.DiscreteLaplaceDpEvent: (leaves.discrete_laplace, _ONE_SIDED),
    dp_event.MixtureOfGaussiansDpEvent: (leaves.gaussian_mixture, _ONE_SIDED),
    dp_event.RandomizedResponseDpEvent: (leaves.response, ("replace", "zero_out")),
    dp_event.ZCDpEvent: (leaves.concentrated, RELATIONS),
    dp_event.PoissonSampledDpEvent: (_poisson, RELATIONS),
    dp_event.SampledWithoutReplacementDpEvent: (_without_replacement, ("replace",)),
    dp_event.TruncatedSubsampledGaussianDpEvent: (leaves.truncated, RELATIONS),
    dp_event.SingleEpochTreeAggregationDpEvent: (leaves.tree, ("zero_out",)),
    dp_event.RepeatAndSelectDpEvent: (_selection, RELATIONS),
}
"""Each event, with the relations under which either of dp-accounting's accountants takes it."""

_EVENTS |= {
    getattr(dp_event, name): meaning
    for name, meaning in {
        "DiscreteGaussianDpEvent": (leaves.discrete_gaussian, RELATIONS),
        "EpsilonDeltaDpEvent": (leaves.approximate, RELATIONS),
        "ExponentialMechanismDpEvent": (leaves.exponential, RELATIONS),
        "ParallelComposedDpEvent": (_parallel, RELATIONS),
        "PermuteAndFlipDpEvent": (leaves.permute_and_flip, RELATIONS),
        "RandomAllocationDpEvent": (_allocation, _ONE_SIDED),
    }.items()
    # These are new in 0.7.
    if hasattr(dp_event, name)
}
