"""The accountant's history: what each part of a run was, in the form that Opacus reads.

Opacus knows only entries of (noise_multiplier, sample_rate, steps) under Poisson sampling. Any
other part is written as Poisson steps that leak no less, so a history is safe in whichever
accountant reads it. The entry also carries what really happened, which is what we account for.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from fractions import Fraction
from functools import partial
from typing import Any, ClassVar, Self

from leakbound._core import checks
from leakbound._core.errors import BadValue, located
from leakbound._core.neighbors import Neighbors
from leakbound._mechanisms.base import Mechanism
from leakbound._mechanisms.basic.gaussian import Gaussian
from leakbound._mechanisms.training.allocation_sampler import on_fixed_batches
from leakbound._mechanisms.training.dpsgd import dpsgd
from leakbound._numerics.bounds import enclose, enclose_root

SWAP = 2
"""In a batch of fixed size an added row pushes another out, which doubles the change."""


@dataclass(frozen=True, kw_only=True)
class PoissonSample:
    """The sum of so many independent Poisson batches, which `steps` steps have used.

    If there are several steps, `noise` is that of one step that leaks as much as all of them.
    """

    kind: ClassVar[str] = "poisson"
    noise: float
    rate: float
    batches: int = 1
    steps: int = 1

    def as_poisson(self) -> tuple[float, float]:
        if self.batches == 1:
            return self.noise, self.rate
        # A row that is in any of the batches can be in all of them.
        return _divided(self.noise, self.batches), min(_as_drawn(self.rate) * self.batches, 1.0)

    def mechanism(self, count: int, neighbors: Neighbors) -> Mechanism:
        # Group privacy: a row that k batches can draw moves the sum as a group of k rows does.
        return dpsgd(
            noise_multiplier=self.noise,
            sample_rate=_as_drawn(self.rate),
            steps=count,
            group_size=self.batches,
            neighbors=neighbors,
        )


@dataclass(frozen=True, kw_only=True)
class ShuffledPass:
    """A pass that trained on `batches` of its `length`, at the least noise that any of them had."""

    kind: ClassVar[str] = "shuffle"
    noise: float
    length: int
    drop_last: bool
    batches: int
    steps: int

    def as_poisson(self) -> tuple[float, float]:
        # The row that is pushed out lands in the last batch, unless that is dropped.
        squares = SWAP**2 + (not self.drop_last)
        return enclose_root(Fraction(self.noise) ** 2 / squares).lower, 1.0

    def mechanism(self, count: int, neighbors: Neighbors) -> Mechanism:
        is_whole = self.batches == self.length
        run = dpsgd(
            noise_multiplier=self.noise,
            sample_rate=1 / self.length,
            steps=self.batches * count if is_whole else self.batches,
            sampling="shuffle",
            drop_last=self.drop_last or None,
            neighbors=neighbors,
        )
        return run if is_whole or count == 1 else run.repeated(count)


@dataclass(frozen=True, kw_only=True)
class AllocatedPass:
    """One draw of random allocation, of whose `bins` each of `seen` was in up to `uses` steps."""

    kind: ClassVar[str] = "allocation"
    noise: float
    bins: int
    seen: int
    uses: int = 1
    steps: int
    draw: int = 0
    """Names the bins of a fixed allocation, so that a resumed run adds to the same part."""

    def as_poisson(self) -> tuple[float, float]:
        return enclose_root(Fraction(self.noise) ** 2 / self.uses).lower, 1.0

    def mechanism(self, count: int, neighbors: Neighbors) -> Mechanism:
        run = partial(dpsgd, sample_rate=1 / self.bins, sampling="allocation", neighbors=neighbors)
        if self.seen < self.bins:
            once = run(noise_multiplier=self.as_poisson()[0], steps=self.seen)
        elif self.uses > 1:
            steps = self.bins * self.uses
            once = run(noise_multiplier=self.noise, steps=steps, sampling="fixed_allocation")
        else:
            return run(noise_multiplier=self.noise, steps=self.bins * count)
        return once if count == 1 else once.repeated(count)


@dataclass(frozen=True, kw_only=True)
class FixedOrderStep:
    """A step on rows in a fixed order, where an added row moves all later ones."""

    kind: ClassVar[str] = "fixed_order"
    steps: ClassVar[int] = 1
    noise: float

    def as_poisson(self) -> tuple[float, float]:
        return _divided(self.noise, SWAP), 1.0

    def mechanism(self, count: int, neighbors: Neighbors) -> Mechanism:
        return Gaussian(sigma=self.noise, sensitivity=SWAP, neighbors=neighbors).repeated(count)


Part = PoissonSample | AllocatedPass | ShuffledPass | FixedOrderStep
Entry = tuple[float, float, int]

_KINDS: dict[str, type[Part]] = {
    kind.kind: kind for kind in (PoissonSample, AllocatedPass, ShuffledPass, FixedOrderStep)
}


class _Described(tuple[float, float, int]):
    """An entry that knows its part, and so keeps it however the list is copied or rearranged."""

    part: Part

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[type, tuple[object]]:
        # `torch.load` opens only plain types by default.
        return tuple, (tuple(self),)


def entry_of(part: Part, count: int) -> Entry:
    entry = _Described((*part.as_poisson(), count))
    entry.part = part
    return entry


def part_of(entry: Entry) -> Part:
    """An entry that we did not write means what it says to Opacus."""
    if isinstance(entry, _Described):
        return entry.part
    noise, rate, _ = checked_entry(entry)
    if rate <= 1:
        return PoissonSample(noise=noise, rate=rate)
    # A rate past 1 comes of summing more than an epoch of fixed batches, begun at any point.
    return FixedOrderStep(noise=_divided(noise, math.ceil(rate) + 1))


def named_mechanism(entry: Entry, neighbors: Neighbors) -> Mechanism:
    """For use outside the run, where another run may have had the same fixed batches."""
    part, count = part_of(entry), entry[2]
    if isinstance(part, AllocatedPass) and part.draw and count:
        once = on_fixed_batches(part.mechanism(1, neighbors), part.draw)
        return once if count == 1 else once.repeated(count)
    return part.mechanism(count, neighbors)


def draws_in(entries: Sequence[Entry]) -> list[int]:
    """The names of their fixed batches. One that an entry repeats is there twice."""
    return [
        part.draw
        for entry in entries
        if isinstance(part := part_of(entry), AllocatedPass) and part.draw
        for _ in range(min(entry[2], 2))
    ]


def add(history: list[Entry], part: Part) -> None:
    if history and part_of(history[-1]) == part:
        history[-1] = entry_of(part, history[-1][2] + 1)
    else:
        history.append(entry_of(part, 1))


def remove(history: list[Entry], part: Part) -> None:
    """Take out a part that has grown, so that it can be added as it now is."""
    for place in reversed(range(len(history))):
        if (count := history[place][2]) and part_of(history[place]) == part:
            history[place : place + 1] = [entry_of(part, count - 1)] if count > 1 else []
            return


def checked_history(history: object) -> list[Entry]:
    if not isinstance(history, list | tuple):
        raise BadValue("history", checks.complaint("a list", history))
    with located("history"):
        return [one if isinstance(one, _Described) else checked_entry(one) for one in history]


def checked_entry(entry: object) -> Entry:
    if not isinstance(entry, Sequence) or len(entry) != 3:
        wanted = "(noise_multiplier, sample_rate, steps)"
        raise BadValue("each entry", checks.complaint(wanted, entry))
    return (
        checks.nonnegative("noise_multiplier", entry[0]),
        checks.nonnegative("sample_rate", entry[1]),
        checks.whole("steps", entry[2]),
    )


def write_parts(history: Sequence[Entry]) -> list[dict[str, Any]]:
    return [{"kind": part.kind, **asdict(part)} for part in map(part_of, history)]


def with_parts(history: list[Entry], stored: object) -> list[Entry]:
    """The entries, each with its stored part unless it has been edited since."""
    if not isinstance(stored, list) or len(stored) != len(history):
        return history
    with located("parts"):
        parts = [_read_part(keys) for keys in stored]
    return [
        entry_of(part, entry[2]) if part.as_poisson() == entry[:2] else entry
        for entry, part in zip(history, parts, strict=True)
    ]


def _read_part(keys: object) -> Part:
    if not isinstance(keys, Mapping):
        raise BadValue("each part", checks.complaint("a dict", keys))
    kind = _KINDS[checks.choice("kind", keys.get("kind"), _KINDS)]
    values: dict[str, Any] = {}
    for field in fields(kind):
        name, value = field.name, keys.get(field.name)
        if field.type is int:
            values[name] = checks.whole(name, value, least=0 if name in ("steps", "draw") else 1)
        elif field.type is bool:
            values[name] = checks.instance(name, value, bool, "true or false")
        else:
            values[name] = checks.nonnegative(name, value)
    return kind(**values)


def _as_drawn(rate: float) -> float:
    """Opacus compares the rate with 24 random bits, which at a rate of 1e-6 adds 1.3% to it."""
    return math.ceil(rate * 2**24) / 2**24


def _divided(noise: float, sensitivity: int) -> float:
    return enclose(Fraction(noise) / sensitivity).lower
