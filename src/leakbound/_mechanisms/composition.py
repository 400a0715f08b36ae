"""Adaptive composition of different mechanisms on the same data."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import product
from math import prod

from leakbound._core import checks
from leakbound._core.errors import BadArgument
from leakbound._core.levels import Amounts
from leakbound._core.neighbors import DEFAULT_NEIGHBORS, require_same
from leakbound._core.schedules import FEWEST_STEPS, few_lines
from leakbound._mechanisms.base import Mechanism, require_mechanism
from leakbound._mechanisms.statements import of_a_part, require_fresh_draws
from leakbound._privacy_loss.facts import Facts
from leakbound._privacy_loss.group_privacy import ONE_UNIT, Change
from leakbound._privacy_loss.witnesses import Use

_MOST_COMBINATIONS = 8


@dataclass(frozen=True, kw_only=True)
class Composition(Mechanism):
    parts: tuple[Mechanism, ...]

    def __post_init__(self) -> None:
        neighbors = self.parts[0].neighbors if self.parts else DEFAULT_NEIGHBORS
        for part in self.parts:
            require_same(neighbors, part.neighbors)
        checks.store(self, neighbors=neighbors)
        require_fresh_draws(self._draws())

    def __repr__(self) -> str:
        if len(self.parts) < FEWEST_STEPS:
            return f"Composition(parts={self.parts!r})"
        return f"Composition(parts=<{'; '.join(few_lines([*map(repr, self.parts)]))}>)"

    def _facts(self) -> Facts:
        return Facts.composed((part._facts(), 1) for part in self.parts)

    def _bounds(self, change: Change) -> list[Facts]:
        if change is ONE_UNIT and self._is_tight():
            return [self._facts()]
        return _combinations([part._bounds(change) for part in self.parts])

    def _witnesses(self, change: Change, use: Use) -> list[Facts]:
        found = [part._witnesses(change, of_a_part(use)) for part in self.parts]
        return _combinations([options for options in found if options])

    def _is_tight(self) -> bool:
        return all(part._is_tight() for part in self.parts)

    def _is_generic(self) -> bool:
        return all(part._is_generic() for part in self.parts)

    def _has_uniform_witnesses(self) -> bool:
        return all(part._has_uniform_witnesses() for part in self.parts)

    def _at_any_size(self) -> Mechanism:
        parts = tuple(part._at_any_size() for part in self.parts)
        return self if parts == self.parts else Composition(parts=parts)

    def _for_add_remove(self) -> Mechanism | None:
        parts = tuple(same for part in self.parts if (same := part._for_add_remove()))
        return Composition(parts=parts) if len(parts) == len(self.parts) else None

    def _typed_amounts(self) -> Amounts:
        parts = [part._typed_amounts() for part in self.parts]
        return {
            name: sum((part[name] for part in parts), Fraction(0))
            for name in (parts[0] if parts else ())
            if all(name in part for part in parts)
        }

    def _made_of(self) -> Sequence[Mechanism]:
        return self.parts

    def _assumptions(self) -> list[str]:
        return [assumption for part in self.parts for assumption in part._assumptions()]

    def group(self, size: int) -> Mechanism:
        return compose(*(part.group(size) for part in self.parts))


def _combinations(parts: Sequence[Sequence[Facts]]) -> list[Facts]:
    """Compose one option of each part: in every way if they are few, else the n-th of each."""
    if prod(map(len, parts)) <= _MOST_COMBINATIONS:
        choices = list(product(*parts))
    else:
        most = max(map(len, parts))
        choices = [tuple(part[min(n, len(part) - 1)] for part in parts) for n in range(most)]
    return [Facts.composed((facts, 1) for facts in choice) for choice in choices]


def compose(*mechanisms: Mechanism) -> Mechanism:
    """Composition: all these releases from the same data. Each may depend on the earlier results.

    Args:
        *mechanisms: The releases. Their parameters must be fixed in advance; to choose them as
            results come in, charge them to a `Ledger`.

    Raises:
        NeighborMismatch: They differ in their neighboring relation or privacy unit.

    >>> import leakbound as lb
    >>> both = lb.compose(lb.Gaussian(sigma=3), lb.Gaussian(sigma=4))
    >>> print(lb.account(both).epsilon(delta=1e-5))
    [1.627, 1.6271]
    """
    parts: list[Mechanism] = []
    for mechanism in mechanisms:
        if isinstance(mechanism, list | tuple):
            raise BadArgument("compose takes the mechanisms one by one: write compose(*parts)")
        require_mechanism("each part", mechanism)
        # Flattening keeps a composition that is grown in a loop from nesting without limit.
        parts.extend(mechanism.parts if isinstance(mechanism, Composition) else [mechanism])
    return parts[0] if len(parts) == 1 else Composition(parts=tuple(parts))
