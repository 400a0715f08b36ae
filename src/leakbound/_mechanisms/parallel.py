"""Parallel composition of mechanisms on disjoint subsets of the data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from leakbound._core import checks
from leakbound._core.errors import BadValue
from leakbound._core.neighbors import require_same
from leakbound._mechanisms.base import Mechanism
from leakbound._privacy_loss.derived.worst_case import WorstCasePair
from leakbound._privacy_loss.facts import Facts
from leakbound._privacy_loss.group_privacy import ONE_UNIT, Change
from leakbound._privacy_loss.witnesses import Use


@dataclass(frozen=True, kw_only=True)
class Parallel(Mechanism):
    """Each unit is in at most one part, which may be another each time that this is repeated."""

    parts: tuple[Mechanism, ...]

    def __post_init__(self) -> None:
        if not self.parts:
            raise BadValue("parts", "must have at least one mechanism")
        for part in self.parts:
            require_same(self.parts[0].neighbors, part.neighbors)
        checks.store(self, neighbors=self.parts[0].neighbors)

    def _facts(self) -> Facts:
        options = list(dict.fromkeys(part._facts() for part in self.parts))
        # Of two Gaussians one dominates the other, and so it is with two levels of zCDP.
        mu_squared = max((one.mu_squared for one in options if one.is_gaussian), default=0)
        rho = max((one.rho for one in options if one == Facts(rho=one.rho)), default=0)
        if mu_squared == math.inf:
            return Facts(mu_squared=math.inf)
        options = [one for one in options if not one.is_gaussian and one != Facts(rho=one.rho)]
        options += [Facts(rho=rho)] if rho else []
        options += [Facts(mu_squared=mu_squared)] if mu_squared > 2 * rho else []
        if len(options) < 2:
            return options[0] if options else Facts()
        return Facts.of(WorstCasePair(tuple(one.product for one in options)))

    def _witnesses(self, change: Change, use: Use) -> list[Facts]:
        # A group may be spread over the parts, but it can also be all in one.
        found = (one for part in self.parts for one in part._witnesses(change, use))
        return list(dict.fromkeys(found))

    def _bounds(self, change: Change) -> list[Facts]:
        link = self if change == ONE_UNIT else self._at_any_size()
        return [change.chained(link._facts())]

    def _at_any_size(self) -> Mechanism:
        parts = tuple(part._at_any_size() for part in self.parts)
        return self if parts == self.parts else replace(self, parts=parts)

    def _draws(self) -> list[int]:
        """A unit is in one part, so the parts may share a draw."""
        return list(set(super()._draws()))

    def _made_of(self) -> Sequence[Mechanism]:
        return self.parts

    def _limits_replacement(self) -> bool:
        return True

    def _assumptions(self) -> list[str]:
        own = ["Parallel composition: each unit is in at most one part, whatever the others hold."]
        if self.neighbors.relation != "add_remove":
            own.append("A unit that is replaced or blanked stays in its part.")
        return [*(text for part in self.parts for text in part._assumptions()), *own]
