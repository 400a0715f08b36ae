"""Posterior sampling as a mechanism, with its prior and tempering fitted to a budget share."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, NamedTuple

from leakbound._accounting.guarantee import DEFAULT_TOLERANCE
from leakbound._accounting.targets import limit_of
from leakbound._core.errors import BadArgument, BadValue
from leakbound._core.levels import ApproxDP, Level
from leakbound._core.neighbors import Neighbors
from leakbound._mechanisms.base import Mechanism
from leakbound._mechanisms.composition import compose
from leakbound._numerics.bounds import enclose
from leakbound._numerics.roots import bracket_crossing
from leakbound._numerics.rounding import log_ratio, up
from leakbound.posterior import _interface as models
from leakbound.posterior._mechanism import ModelDraws
from leakbound.posterior._models.base import Model, Parameters
from leakbound.release._measure.measurements import BudgetShare, Law, Measurement
from leakbound.release._measure.model_rows import RowChoice
from leakbound.release._statistics.chosen import ChosenBound
from leakbound.release._statistics.model_rows import Ranked, RankedRecords
from leakbound.release._statistics.statistics import ModelRecords

_NEGLIGIBLE = 4
"""Cutting this many units, for each parameter and over mu, moves a fit about as its noise does."""


@dataclass(frozen=True, eq=False)
class PosteriorMeasurement(Measurement):
    statistic: ModelRecords
    model: Model
    draws: int
    reach: int = 4
    tallied: Fraction = Fraction(0)
    """Both are for the tally of what a `max_rows` that is left out drops."""

    __eq__, __hash__ = object.__eq__, object.__hash__

    @property
    def leaks(self) -> bool:
        return self._chooses or not self.is_fixed

    @property
    def _chooses(self) -> bool:
        return isinstance(self.statistic, RankedRecords)

    @property
    def _rows(self) -> int:
        """The records that a unit is charged for. With no `max_rows`, its rows count as one."""
        return 1 if self._chooses else self.statistic.max_rows

    @property
    def _has_every_unit(self) -> bool:
        return self.statistic.scope.has_every_unit and not self._chooses

    @property
    def is_fixed(self) -> bool:
        return models.is_fixed(self.model)

    def for_cost(self, cost: Level, neighbors: Neighbors) -> Measurement:
        model = models.with_room_for_sampling(self.model, cost, self.draws)
        limit, mild = limit_of(cost), model if self.is_fixed else models.scaled(model, 1e-6)
        if limit.accounted(self._mechanism(mild, neighbors), DEFAULT_TOLERANCE).upper == math.inf:
            # No prior gives a pure epsilon, a rho or a mu to a model that has none.
            if limit.name == "divergence" or (isinstance(cost, ApproxDP) and cost.delta):
                way_out = (
                    "strengthen the prior, lower the tempering or give a cost with a larger delta"
                )
            else:
                way_out = "give the cost as an epsilon and a delta above 0"
            raise BadArgument(
                f"this model has no finite {limit.name} in the terms of the cost; {way_out}"
            )
        return replace(self, model=model)

    def require(self, exact: Any) -> None:
        models.require_size(self.model, len(exact[()]), self.statistic.complete)

    def law(self, share: BudgetShare) -> Law:
        choice = None
        # A fixed model is first priced by itself, with no share.
        if isinstance(self.statistic, RankedRecords) and share.amount:
            tallied = Fraction(1) if self.is_fixed else self.tallied
            choice = RowChoice(self.statistic.choices, share, self.reach, tallied)
            share = choice.rest
        strength = None if self.is_fixed else self._strength(share)
        model = self.model if strength is None else models.scaled(self.model, strength)
        law = model, self._mechanism(model, share.neighbors), self.draws, strength
        return ChoosingLaw(*law, choice) if choice else DrawLaw(*law)

    def _draws(self, model: Model, neighbors: Neighbors) -> ModelDraws:
        rows = self._rows if self.statistic.scope.unit else None
        return ModelDraws(model=model, neighbors=neighbors, draws=self.draws, max_rows=rows)

    def _mechanism(self, model: Model, neighbors: Neighbors) -> Mechanism:
        # A filter or a blank row can turn a replacement into a removal. And rows that count as one
        # record are known to do so only when they are added or removed.
        in_two = self._chooses or (not self._has_every_unit and models.needs_every_row(model))
        if self.statistic.scope.replace and in_two:
            return self._draws(model, Neighbors.add_remove(unit=neighbors.unit)).as_replace()
        return self._draws(model, neighbors)

    def _strength(self, share: BudgetShare) -> float:
        """At which exact draws cost the share: at most that epsilon, or about that mu squared."""
        scope, size = self.statistic.scope, self._rows
        most, is_pure = enclose(share.amount).lower, share.family == "laplace"
        is_direct = scope.replace and size == 1 and self._has_every_unit
        links = size * (2 if scope.replace and not is_direct else 1)

        def excess(place: float) -> float:
            model = models.scaled(self.model, math.exp(-place))
            product = models.exact_facts(model, is_direct, self.draws).product
            if is_pure:
                cost = links * product.pure_epsilon.upper
            else:
                # Twice the KL divergence stands for mu squared, which grows as a group's square.
                cost = 2 * links**2 * product.renyi_limit(1.001)
            return log_ratio(up(cost), most)

        def guarded(place: float) -> float:
            try:
                return excess(place)
            except BadValue:
                return math.inf

        found = bracket_crossing(guarded, start=0.0, step=1.0, absolute=1e-7, least=-13, most=25)[1]
        if found == math.inf:
            raise BadValue("cost", "cannot be met by this model")
        return math.exp(-found)


class DrawLaw(Law):
    distribution = "posterior"

    def __init__(
        self, model: Model, mechanism: Mechanism, draws: int, strength: float | None
    ) -> None:
        self.model, self.mechanism, self._draws = model, mechanism, draws
        self._strength = strength

    @property
    def noise_level(self) -> float:
        """A model's strength is about its Gaussian DP mu, so this is a noise multiplier."""
        assert self._strength is not None, "a fixed model takes no share of the budget"
        return 1 / self._strength

    def sampler(self, records: Any) -> Iterator[Parameters]:
        return models.sampler(self.model, records, self._draws)

    def draw(self, exact: Sequence[Any]) -> list[Any]:
        return list(self.sampler(exact[0]))


class ChosenRows(NamedTuple):
    bound: ChosenBound
    model: Model
    """As it was drawn from, for that many rows."""


class ChoosingLaw(DrawLaw):
    """Chooses `max_rows`, and draws from a model in which that many rows count as one record.

    So `mechanism`, which is that of one record for each unit, covers the draws whatever is chosen.
    """

    def __init__(
        self,
        model: Model,
        mechanism: Mechanism,
        draws: int,
        strength: float | None,
        choice: RowChoice,
    ) -> None:
        super().__init__(model, compose(choice.mechanism, mechanism), draws, strength)
        self._choice = choice

    @property
    def noise_level(self) -> float:
        return self._choice.tally.noise_level if self._strength is None else super().noise_level

    def sampler(self, records: Ranked) -> Iterator[Any]:
        """It yields the draws and then `ChosenRows`.

        A refusal that followed the choice would change the choice's law. So both extremes are tried
        now: the most weight on a record, and the most records.
        """
        choices, longest = self._choice.choices, max(records.units, default=1)
        models.shared_by(self.model, choices[-1])
        for most in {1, next((one for one in choices if one >= longest), choices[-1])}:
            models.sampler(models.shared_by(self.model, most), records.under(most), self._draws)
        return self._drawn(records)

    def _drawn(self, records: Ranked) -> Iterator[Any]:
        size = models.parameter_count(self.model)
        bound = self._choice.choose(records.units, _NEGLIGIBLE * size / (self._strength or 1))
        model = models.shared_by(self.model, most := int(bound.high))
        yield from models.drawn_regardless(model, records.under(most), self._draws)
        yield ChosenRows(bound, model)
