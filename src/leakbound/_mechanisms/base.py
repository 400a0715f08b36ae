"""`Mechanism` and its combinators: repetition, subsampling, group privacy, other neighbors.

Its methods return the combinators, which are mechanisms themselves, so they share this module.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

from leakbound._core import checks
from leakbound._core.errors import BadArgument, NeighborMismatch
from leakbound._core.levels import Amounts
from leakbound._core.mistaken import way_to_mechanism
from leakbound._core.neighbors import Neighbors
from leakbound._mechanisms import sampling
from leakbound._mechanisms.statements import Statements, of_a_part, require_fresh_draws
from leakbound._privacy_loss.facts import Facts
from leakbound._privacy_loss.group_privacy import ONE_UNIT, Change
from leakbound._privacy_loss.witnesses import Use


class Mechanism(Statements):
    """An immutable description of a randomized release, for `account`, `calibrate` and a ledger.

    Subclassing is private to leakbound.

    Attributes:
        neighbors: The neighboring relation and the privacy unit.
    """

    neighbors: Neighbors

    def _at_any_size(self) -> "Mechanism":
        """A description that still holds when the number of units is not the one it assumes."""
        return self

    def _as_sampled(self) -> "tuple[Mechanism, float]":
        """The same release, as one that is made from a Poisson sample at some rate."""
        return self, 1.0

    def _for_add_remove(self) -> "Mechanism | None":
        """The same release under add/remove neighbors, if the description says what that is."""
        return None

    def repeated(self, count: int) -> "Mechanism":
        """Self-composition: this release, made several times. Each may depend on earlier results.

        Args:
            count: The number of releases.
        """
        return Repeated(mechanism=self, count=count)

    def poisson_sampled(self, sample_rate: float) -> "Mechanism":
        """Privacy amplification by Poisson subsampling: this release, made from a secret sample.

        Amplification applies only to a release that is private under add/remove neighbors, before
        or after `as_replace` or `as_zero_out`. Any other may show who was sampled, so it is
        accounted as if it used all the data.

        Args:
            sample_rate: The probability with which each unit joins the sample, independently.

        >>> import leakbound as lb
        >>> sampled = lb.Laplace(scale=1).poisson_sampled(0.1)
        >>> round(lb.account(sampled).epsilon(delta=0).upper, 4)  # log(1 + 0.1 (e - 1))
        0.1586
        """
        return PoissonSampled(mechanism=self, sample_rate=sample_rate)

    def sampled_without_replacement(self, sample_rate: float) -> "Mechanism":
        """Privacy amplification by subsampling: this release, from a secret sample of fixed size.

        The release must be private for replacing a unit by any other, and get the sample in a
        random order or ignore its order. A number of rows that it names is that of the sample.
        This is Theorem 4.2 of Dong, Roth and Su (2022), "Gaussian Differential Privacy".

        Args:
            sample_rate: The size of the uniform sample, divided by the number of units.

        Raises:
            NeighborMismatch: Its neighbors are not replace.

        >>> import leakbound as lb
        >>> whole = lb.Laplace(scale=1, neighbors=lb.Neighbors.replace()).repeated(2)
        >>> round(lb.account(whole.sampled_without_replacement(0.1)).epsilon(delta=0).upper, 4)
        0.494
        """
        return SampledWithoutReplacement(mechanism=self, sample_rate=sample_rate)

    def group(self, size: int) -> "Mechanism":
        """Group privacy: this release, accounted for several units that change together.

        Args:
            size: The most units that are added, removed or changed at once.
        """
        return Grouped(mechanism=self, size=size)

    def as_replace(self) -> "Mechanism":
        """This add/remove release, accounted for replacing a unit: a removal and an addition.

        Raises:
            NeighborMismatch: Its neighbors are not add/remove.
        """
        return AsReplace(mechanism=self)

    def as_zero_out(self) -> "Mechanism":
        """This add/remove release, accounted for zeroing out a unit, at no further cost.

        The release must treat a blank exactly as it treats an absent unit, as a noisy sum does.

        Raises:
            NeighborMismatch: Its neighbors are not add/remove.
        """
        return AsZeroOut(mechanism=self)


def require_mechanism(name: str, value: object) -> Mechanism:
    if isinstance(value, Mechanism):
        return value
    raise BadArgument(f"{name} {checks.complaint('a mechanism', value)}; {way_to_mechanism(value)}")


def _require_any_size(mechanism: Mechanism, action: str, way_out: str) -> None:
    if mechanism._is_for_one_size():
        raise BadArgument(
            f"cannot {action} a release whose bound holds for one dataset_size, since that "
            f"changes the number of rows; {way_out}"
        )


@dataclass(frozen=True, kw_only=True)
class Wrapper(Mechanism):
    """A mechanism that is made of one other, to which it hands down the change to the data."""

    mechanism: Mechanism

    @abstractmethod
    def _bounds(self, change: Change) -> list[Facts]: ...

    def _facts(self) -> Facts:
        return self._bounds(ONE_UNIT)[0]

    def _made_of(self) -> Sequence[Mechanism]:
        return (self.mechanism,)

    def _at_any_size(self) -> Mechanism:
        inner = self.mechanism._at_any_size()
        return self if inner is self.mechanism else replace(self, mechanism=inner)

    def _for_add_remove(self) -> Mechanism | None:
        inner = self.mechanism._for_add_remove()
        return inner and replace(self, mechanism=inner)


@dataclass(frozen=True, kw_only=True)
class Repeated(Wrapper):
    """Self-composition."""

    count: int

    def __post_init__(self) -> None:
        count = checks.whole("count", self.count)
        checks.store(self, count=count, neighbors=self.mechanism.neighbors)
        require_fresh_draws(self._draws() * min(count, 2))

    def _bounds(self, change: Change) -> list[Facts]:
        return [Facts.composed([(one, self.count)]) for one in self.mechanism._bounds(change)]

    def _witnesses(self, change: Change, use: Use) -> list[Facts]:
        found = self.mechanism._witnesses(change, use if self.count == 1 else of_a_part(use))
        return [Facts.composed([(one, self.count)]) for one in found]

    def _is_tight(self) -> bool:
        return self.mechanism._is_tight()

    def _is_generic(self) -> bool:
        return self.mechanism._is_generic()

    def _has_uniform_witnesses(self) -> bool:
        return self.mechanism._has_uniform_witnesses()

    def _as_sampled(self) -> tuple[Mechanism, float]:
        return self.mechanism._as_sampled() if self.count == 1 else (self, 1.0)

    def _typed_amounts(self) -> Amounts:
        return {name: self.count * one for name, one in self.mechanism._typed_amounts().items()}

    def _assumptions(self) -> list[str]:
        return self.mechanism._assumptions()

    def group(self, size: int) -> Mechanism:
        return self.mechanism.group(size).repeated(self.count)


@dataclass(frozen=True, kw_only=True)
class PoissonSampled(Wrapper):
    """Privacy amplification by Poisson subsampling."""

    sample_rate: float

    def __post_init__(self) -> None:
        sample_rate = checks.probability("sample_rate", self.sample_rate)
        checks.store(self, sample_rate=sample_rate, neighbors=self.mechanism.neighbors)
        _require_any_size(self.mechanism, "sample", "use its own sample_rate")
        if self.neighbors.relation == "add_remove":
            sampling.require_single_units(self.mechanism, "poisson_sampled")

    def _as_sampled(self) -> tuple[Mechanism, float]:
        """A sample of a sample is one sample, whose size is random."""
        inner, rate = self.mechanism._as_sampled()
        both = sampling.nested_rate(rate, self.sample_rate)
        return (inner._at_any_size() if both < 1 else inner), both

    def _is_widened(self) -> bool:
        return 0 < self.sample_rate < 1 and self._at_any_size() is not self

    def _amplified(self) -> Mechanism | None:
        """Sampling amplifies only under add/remove neighbors, so others must go by way of them."""
        if self.neighbors.relation == "add_remove" or not (same := self._for_add_remove()):
            return None
        return same.as_replace() if self.neighbors.relation == "replace" else same.as_zero_out()

    def _bounds(self, change: Change) -> list[Facts]:
        if amplified := self._amplified():
            return amplified._bounds(change)
        inner, rate = self._as_sampled()
        if rate == 1 or (rate > 0 and self.neighbors.relation != "add_remove"):
            return inner._bounds(change)
        return sampling.poisson_bounds(inner, rate, change)

    def _witnesses(self, change: Change, use: Use) -> list[Facts]:
        if amplified := self._amplified():
            return amplified._witnesses(change, use)
        inner, rate = self._as_sampled()
        if rate == 1:
            return inner._witnesses(change, use)
        if rate == 0 or self._at_any_size() is not self:
            return []
        if self.neighbors.relation == "add_remove":
            return sampling.secret_sample_witnesses(inner, rate, change, use)
        return sampling.shown_sample_witnesses(inner, rate)

    def _assumptions(self) -> list[str]:
        own = [
            "Each unit joins a sample independently of the others, and who joined stays secret."
            if self.neighbors.relation == "add_remove" or self._amplified()
            else "No amplification by subsampling is applied under these neighbors, since the "
            "release may show who was sampled."
        ]
        if self._is_widened():
            own.append(
                "The sample's size is unknown, so it is accounted as the worst: fixed-size batches "
                "and shuffled epochs may use every sampled row in every step."
            )
        return [*self.mechanism._assumptions(), *own]


@dataclass(frozen=True, kw_only=True)
class SampledWithoutReplacement(Wrapper):
    """Privacy amplification by a uniform sample of fixed size, under replace neighbors."""

    sample_rate: float

    def __post_init__(self) -> None:
        sample_rate = checks.probability("sample_rate", self.sample_rate)
        checks.store(self, sample_rate=sample_rate, neighbors=self.mechanism.neighbors)
        sampling.require_any_replacement(self.mechanism, self.neighbors)
        sampling.require_single_units(self.mechanism, "sampled_without_replacement")

    def _flattened(self) -> tuple[Mechanism, float]:
        """A sample of a sample is one sample."""
        if not isinstance(self.mechanism, SampledWithoutReplacement):
            return self.mechanism, self.sample_rate
        inner, rate = self.mechanism._flattened()
        return inner, sampling.nested_rate(rate, self.sample_rate)

    def _bounds(self, change: Change) -> list[Facts]:
        return sampling.fixed_size_bounds(*self._flattened(), change)

    def _witnesses(self, change: Change, use: Use) -> list[Facts]:
        return sampling.fixed_size_witnesses(*self._flattened(), change, use)

    def _has_uniform_witnesses(self) -> bool:
        return self.mechanism._has_uniform_witnesses()

    def _at_any_size(self) -> Mechanism:
        """Of fewer units, the sample may be all."""
        return self.mechanism._at_any_size() if self.sample_rate else self

    def _for_add_remove(self) -> None:
        return None

    def _assumptions(self) -> list[str]:
        return [*self.mechanism._assumptions(), *sampling.FIXED_SIZE_ASSUMPTIONS]


@dataclass(frozen=True, kw_only=True)
class Grouped(Wrapper):
    """Group privacy."""

    size: int

    def __post_init__(self) -> None:
        size = checks.whole("size", self.size, least=1, most=10**9)
        checks.store(self, size=size, neighbors=self.mechanism.neighbors)
        if size > 1 and self.neighbors.relation == "add_remove":
            way_out = "describe it for replace or zero_out neighbors"
            _require_any_size(self.mechanism, "add or remove a group in", way_out)

    def _bounds(self, change: Change) -> list[Facts]:
        return self.mechanism._bounds(change.times(self.size))

    def _witnesses(self, change: Change, use: Use) -> list[Facts]:
        return self.mechanism._witnesses(change.times(self.size), use)

    def _is_for_groups(self) -> bool:
        return self.size > 1 or self.mechanism._is_for_groups()

    def _for_add_remove(self) -> Mechanism | None:
        return self.mechanism._for_add_remove() if self.size == 1 else None

    def _assumptions(self) -> list[str]:
        return [*self.mechanism._assumptions(), f"Up to {self.size} units change together."]


@dataclass(frozen=True, kw_only=True)
class _Converted(Wrapper):
    """An add/remove release, accounted for other neighbors."""

    def _bounds(self, change: Change) -> list[Facts]:
        return self.mechanism._bounds(self._as_add_remove(change))

    def _witnesses(self, change: Change, use: Use) -> list[Facts]:
        return self.mechanism._witnesses(self._as_add_remove(change), use)

    def _as_add_remove(self, change: Change) -> Change:
        return replace(change, replaced=self.neighbors.relation == "replace")

    def _limits_replacement(self) -> bool:
        return False

    def _for_add_remove(self) -> Mechanism | None:
        return None if self._is_for_groups() else self.mechanism


@dataclass(frozen=True, kw_only=True)
class AsReplace(_Converted):
    def __post_init__(self) -> None:
        inner = self.mechanism.neighbors
        if inner.relation != "add_remove":
            raise NeighborMismatch(f"as_replace needs add/remove neighbors, not {inner}")
        checks.store(self, neighbors=Neighbors.replace(unit=inner.unit))

    def _assumptions(self) -> list[str]:
        own = "Replacing a unit is accounted as removing one and adding another."
        return [*self.mechanism._assumptions(), own]


@dataclass(frozen=True, kw_only=True)
class AsZeroOut(_Converted):
    def __post_init__(self) -> None:
        inner = self.mechanism.neighbors
        if inner.relation != "add_remove":
            raise NeighborMismatch(f"as_zero_out needs add/remove neighbors, not {inner}")
        _require_any_size(self.mechanism, "drop blanks from", "give it zero_out neighbors itself")
        checks.store(self, neighbors=Neighbors.zero_out(unit=inner.unit))

    def _typed_amounts(self) -> Amounts:
        return self.mechanism._typed_amounts()

    def _assumptions(self) -> list[str]:
        own = "The release treats a blank exactly as it treats an absent unit."
        return [*self.mechanism._assumptions(), own]
