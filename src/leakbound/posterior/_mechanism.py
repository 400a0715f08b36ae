"""Posterior sampling as a mechanism: what some draws from a Bayesian model leak."""

import json
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from leakbound._core import checks
from leakbound._core.errors import BadValue
from leakbound._core.fields import Keys, given_keys
from leakbound._mechanisms.base import Mechanism
from leakbound._mechanisms.leaf import Leaf
from leakbound._privacy_loss.derived.from_curves import NearbyPair
from leakbound._privacy_loss.facts import Facts
from leakbound._privacy_loss.group_privacy import ONE_UNIT, Change
from leakbound._privacy_loss.witnesses import Use

DRAW_KEYS = ("draws", "max_rows")
MOST_DRAWS = 10_000


@dataclass(frozen=True, kw_only=True)
class AccountedModel(ABC):
    """What a model states about the privacy of its draws."""

    _kind: ClassVar[str]
    """Its name in plans and ledgers, where its fields are its keys."""

    @abstractmethod
    def _facts(self, replace: bool, draws: int) -> Facts:
        """For exact draws, when one record is replaced, or else added or removed."""

    def _witnesses(self, change: Change, draws: int, use: Use) -> list[Facts]:
        """What exact draws really leak on some data, when these records change."""
        return []

    def _at_any_size(self) -> Self:
        """A model whose facts under replace hold however few the records are."""
        return self

    @abstractmethod
    def _assumptions(self) -> list[str]: ...

    def _distance(self) -> float:
        """The total variation within which each draw is of an exact one, on every data set."""
        return 0.0


@dataclass(frozen=True, kw_only=True)
class ModelDraws(Leaf):
    model: AccountedModel
    draws: int = 1
    max_rows: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.neighbors.relation == "zero_out":
            raise BadValue("neighbors", "must be add_remove or replace for a model")
        checks.store(self, draws=checks.whole("draws", self.draws, least=1, most=MOST_DRAWS))
        if self.max_rows is not None:
            checks.store(self, max_rows=checks.whole("max_rows", self.max_rows, least=1, most=1000))
        elif self.neighbors.unit != "row":
            unit = self.neighbors.unit
            raise BadValue("max_rows", f"is missing; say how many rows one {unit} may have")
        self.exact_facts()

    def exact_facts(self) -> Facts:
        is_replace, size = self.neighbors.relation == "replace", self.max_rows or 1
        if size == 1:
            return self.model._facts(is_replace, self.draws)
        # The new unit may have more rows than the old one, or fewer.
        group = self.model._facts(False, self.draws).group(size)
        return group.replaced() if is_replace else group

    def _facts(self) -> Facts:
        return self._bounds(ONE_UNIT)[0]

    def _bounds(self, change: Change) -> list[Facts]:
        # The distance holds on every data set, so it counts at the two ends of a chain alone.
        exact, distance = change.chained(self.exact_facts()), self.model._distance()
        return [
            Facts.of(NearbyPair(exact.as_one_pair(), distance, self.draws)) if distance else exact
        ]

    def _witnesses(self, change: Change, use: Use) -> list[Facts]:
        replaced = change.replaced or self.neighbors.relation == "replace"
        records = Change(change.size * (self.max_rows or 1), replaced)
        return self.model._witnesses(records, self.draws, use)

    def _at_any_size(self) -> Mechanism:
        model = self.model._at_any_size() if self.neighbors.relation == "replace" else self.model
        return self if model is self.model else replace(self, model=model)

    def _entry(self) -> Keys:
        own = {key: value for key, value in given_keys(self).items() if key in DRAW_KEYS}
        return {**model_keys(self.model), **own}

    def _is_for_groups(self) -> bool:
        return (self.max_rows or 1) > 1 and self.neighbors.unit == "row"

    def _assumptions(self) -> list[str]:
        assumptions = [
            *self.model._assumptions(),
            "Posterior draws: the model, its bounds and its prior were not chosen from the data.",
        ]
        if distance := self.model._distance():
            assumptions.append(f"Each draw is within a total variation of {distance:.3g} of exact.")
        if (most := self.max_rows or 1) > 1:
            assumptions.append(
                f"The model is given at most {most} records for each {self.neighbors.unit}; "
                "a release from a table drops any others."
            )
        elif self.neighbors.unit != "row":
            assumptions.append(
                f"Each {self.neighbors.unit} counts for at most 1 record in the model; a release "
                "from a table drops other rows, or weights them to count as one together."
            )
        return assumptions


def model_keys(model: AccountedModel) -> Keys:
    """Its table in a plan or a result."""
    return {"kind": model._kind, **json.loads(json.dumps(given_keys(model), default=str))}
