"""The base of the mechanisms that are not made of others."""

from dataclasses import dataclass
from typing import ClassVar

from leakbound._core.fields import Keys, given_keys
from leakbound._core.neighbors import DEFAULT_NEIGHBORS, Neighbors, require_neighbors
from leakbound._mechanisms.base import Mechanism
from leakbound._privacy_loss import witnesses
from leakbound._privacy_loss.facts import Facts
from leakbound._privacy_loss.group_privacy import Change
from leakbound._privacy_loss.witnesses import Use


@dataclass(frozen=True, kw_only=True)
class Leaf(Mechanism):
    """A mechanism that is not made of others, and so names its own neighbors.

    Its fields are its keys in a plan.
    """

    _kind: ClassVar[str]
    """Its name in plans and ledgers."""
    _generic: ClassVar[bool] = False
    """Whether its dominating pair is attained, and any statistic with that pair fits it."""
    neighbors: Neighbors = DEFAULT_NEIGHBORS

    def __post_init__(self) -> None:
        require_neighbors(self.neighbors)

    def _is_generic(self) -> bool:
        return self._generic

    def _draws(self) -> list[int]:
        return []

    def _witness(self) -> Facts:
        """For one unit of a generic leaf."""
        return self._facts()

    def _witnesses(self, change: Change, use: Use) -> list[Facts]:
        return [witnesses.chained(self._witness(), change.links)] if self._generic else []

    def _entry(self) -> Keys:
        """Its table in a plan. The table around that names the neighbors."""
        given = {key: value for key, value in given_keys(self).items() if key != "neighbors"}
        return {"kind": self._kind, **given}
