"""A workload: queries compiled to measurements, calibrated jointly to one privacy budget."""

import copy
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property, partial
from typing import Any, Self

from leakbound._core import checks
from leakbound._core.errors import BadValue, located
from leakbound._core.levels import Level, amounts_of
from leakbound._core.neighbors import Neighbors
from leakbound._core.progress import progress
from leakbound._data.columns import Column, merged
from leakbound._mechanisms.base import Mechanism
from leakbound._mechanisms.composition import compose
from leakbound._mechanisms.interface import facts_of
from leakbound._numerics.bounds import enclose
from leakbound.posterior._models.base import Parameters
from leakbound.release._measure.budgeting import (
    Laws,
    calibrated_laws,
    noise_families,
)
from leakbound.release._measure.measurements import Family, Measurement
from leakbound.release._measure.partition_selection import (
    PartitionSelection,
    selections_delta,
    selections_part,
    unit_counts,
)
from leakbound.release._measure.posterior import DrawLaw
from leakbound.release._measure.private_bounds.centres import Scan
from leakbound.release._measure.private_bounds.noise import (
    AdaptiveLaw,
    AdaptiveMeasurement,
    Outcome,
)
from leakbound.release._measure.private_bounds.totals import (
    CapMeasurement,
    CappedTotal,
    CappedTotalLaw,
)
from leakbound.release._measure.synthesis import SynthesisLaw, SynthesisMeasurement
from leakbound.release._queries.base import Measured, Part, Query
from leakbound.release._regression.scan import RegressionRows
from leakbound.release._statistics.scope import Group, Scope
from leakbound.release._statistics.statistics import Bins, Exact, ModelRecords, Removed, Statistic
from leakbound.release._synthetic.statistic import Marginals
from leakbound.release._workload.size import require_storable
from leakbound.release._workload.synthetic import settled_variables

MOST_QUERIES = 500

Samplers = Mapping[Measurement, Iterator[Parameters]]


@dataclass(frozen=True)
class NoisyStatistics:
    """All that the mechanism outputs. Whatever is made from it is post-processing."""

    groups: Mapping[Scope, Sequence[Group]]
    measured: Mapping[Measurement, Measured]


class Workload:
    """Everything about a release that is known before the data are read.

    A ledger's pool gives a `slack` beside a cost that has no delta. The noise then meets the cost,
    and partition selection fails with probability at most the slack.
    """

    def __init__(
        self,
        queries: Sequence[Query],
        cost: Level,
        neighbors: Neighbors,
        unit: Column | None,
        dataset_size: int | None,
        slack: Fraction = Fraction(0),
    ) -> None:
        self.slack, self._selections_delta = slack, selections_delta(cost, slack)
        self.queries, self.cost, self.neighbors = _checked(queries), cost, neighbors
        self.rows: dict[str, Statistic] = {}
        self.parts: dict[str, list[Part]] = {}
        self.biases: dict[str, list[Part]] = {}
        self.weights: dict[Measurement, Fraction] = defaultdict(Fraction)
        in_scope: dict[Scope, list[Fraction]] = defaultdict(list)
        for query in self.queries:
            with located(f"query {query.name!r}"):
                rows = query._rows(unit, neighbors.relation == "replace", dataset_size)
            self.rows[query.name] = rows
            if rows.scope.is_private:
                in_scope[rows.scope].append(checks.as_typed(query.weight))
        self._selecting = {scope: selections_part(scope, own) for scope, own in in_scope.items()}
        for query in self.queries:
            with located(f"query {query.name!r}"):
                self._add(query, self.rows[query.name])
        # A sum that a mean shares with another query must stay a plain sum.
        every = (part.measurement for own in self.parts.values() for part in own)
        plain: dict[Measurement, Measurement] = {one: one for one in every if not _may_centre(one)}
        self.weights = {plain.get(one, one): weight for one, weight in self.weights.items()}
        scopes = (one.statistic.scope for one in self.weights)
        private = {scope: None for scope in scopes if scope.is_private}
        self.selections = {
            scope: PartitionSelection(scope, enclose(self._selections_delta / len(private)).lower)
            for scope in private
        }

    def _add(self, query: Query, rows: Statistic) -> None:
        self.parts[query.name] = [
            replace(part, measurement=part.measurement.for_cost(self.cost, self.neighbors))
            for part in query._parts(rows)
        ]
        # What chooses a bound also tallies what it cuts, and a bias_weight adds to that.
        tallies = any(
            isinstance(part.measurement, CapMeasurement) for part in self.parts[query.name]
        )
        self.biases[query.name] = [] if tallies else query._bias_parts(rows)
        bias_weight = checks.as_typed(query.bias_weight)
        weight = checks.as_typed(query.weight)
        selects = any(one.measurement.statistic.scope.is_private for one in self.parts[query.name])
        if selects and not self._selections_delta:
            key = "by" if query.by else "columns"
            raise BadValue(key, "needs partition selection, and so a cost with a delta above 0")
        if rows.scope.is_private:
            selecting = weight * self._selecting[rows.scope]
            self.weights[unit_counts(rows.scope)] += selecting
            weight -= selecting
        for parts, whole in (
            (self.parts[query.name], weight + bias_weight if tallies else weight),
            (self.biases[query.name], bias_weight),
        ):
            for part in parts:
                self.weights[part.measurement] += whole * part.share * part.measurement.leaks

    @property
    def statistics(self) -> list[Statistic]:
        """What to read. The norm of a capped statistic follows the noise family, and so `laws`."""
        return list(dict.fromkeys(one for own in self.weights for one in self._read_by(own)))

    def _read_by(self, measurement: Measurement) -> Sequence[Statistic]:
        law = self.laws[measurement] if isinstance(measurement, AdaptiveMeasurement) else None
        return law.statistics if isinstance(law, AdaptiveLaw) else [measurement.statistic]

    def reads_again(self, *, is_remote: bool) -> bool:
        """Whether some scans, which were rehearsed, follow the charge because they need noise.

        A synthetic copy's may wait for its domains or its bound, and a regression's steps are
        scans where the records stay in an engine. A mean's values may be read about a centre.
        """
        return any(map(_may_centre, self.weights)) or any(
            (isinstance(one, Marginals) and not one.is_settled)
            or (isinstance(one, RegressionRows) and is_remote)
            for one in self.statistics
        )

    @cached_property
    def columns(self) -> list[Column]:
        return merged(column for one in self.weights for column in one.statistic.columns())

    @cached_property
    def laws(self) -> Laws:
        return self.calibrated(self.cost, noise_families(self.cost))

    def calibrated(self, cost: Level, families: Sequence[Family]) -> Laws:
        """The laws that meet this cost, under the best of these noise families."""
        selections = [one.mechanism(self.neighbors) for one in self.selections.values()]
        extra = [] if self.slack else selections
        with progress("Calibrating"):
            return calibrated_laws(self.weights, cost, families, extra, self.neighbors)

    @property
    def delta_used(self) -> Fraction:
        """The part of the cost's delta, or of the slack, that the release needs and is charged."""
        selecting = self._selections_delta if self.selections else Fraction(0)
        noise = facts_of(compose(*(law.mechanism for law in self.laws.values())))
        # An inexact sampler needs a delta even where the epsilons add up.
        if self.laws.adds_up and noise.product.pure_epsilon.upper < math.inf:
            return selecting
        return amounts_of(self.cost).get("delta", selecting)

    def with_laws(self, laws: Laws) -> Self:
        """The same queries and declared cost, with other noise."""
        other = copy.copy(self)
        other.laws = laws
        return other

    def all_parts(self, name: str) -> list[Part]:
        """A query's measurements, with those of its partition selection and its bias."""
        selection = self.selections.get(self.rows[name].scope)
        own = self.parts[name] + self.biases[name]
        if not selection or any(part.measurement == selection.counts for part in own):
            return own
        return [Part("units for each key", selection.counts), *own]

    @property
    def mechanism(self) -> Mechanism:
        return compose(*self.mechanisms().values())

    def mechanisms(self) -> dict[str, Mechanism]:
        """By query. What several queries share is a part of its own, named after them all."""
        users: dict[Measurement, dict[str, None]] = {}
        for name in self.parts:
            for part in self.all_parts(name):
                users.setdefault(part.measurement, {})[name] = None
        selections = {one.counts: one for one in self.selections.values()}
        parts: dict[str, list[Mechanism]] = {}
        for one, names in users.items():
            name = ", ".join(names) + (" (shared)" if len(names) > 1 else "")
            parts.setdefault(name, []).append(self.laws[one].mechanism)
            if one in selections:
                parts[name].append(selections[one].mechanism(self.neighbors))
        return {name: compose(*own) for name, own in parts.items()}

    def require(self, exact: Exact) -> None:
        """Refuse the data if any of these statistics contradicts what the plan declares."""
        for measurement in self.weights:
            if measurement.statistic in exact:
                measurement.require(exact[measurement.statistic])

    def require_aggregates_only(self) -> None:
        for name, parts in self.parts.items():
            for part in parts:
                if isinstance(records := part.measurement.statistic, ModelRecords):
                    with located(f"query {name!r}"):
                        records.require_summary()

    def require_storable(self) -> None:
        require_storable((query, self.rows[query.name].scope) for query in self.queries)

    def samplers(self, exact: Exact) -> Samplers:
        """Get each model ready, or refuse one that would never finish. Nothing is drawn yet."""
        samplers = {}
        for name, (part, *_) in self.parts.items():
            if isinstance(law := self.laws[part.measurement], DrawLaw):
                with located(f"query {name!r}"):
                    samplers[part.measurement] = law.sampler(exact[part.measurement.statistic][()])
        return samplers

    def add_noise(
        self, exact: Exact, samplers: Samplers, scan: Scan | None = None
    ) -> NoisyStatistics:
        """Run the mechanism. Each call is a release of its own, and needs its own charge."""
        groups = {rows.scope: rows.scope.public_groups() for rows in self.rows.values()}
        drawn: dict[Measurement, list[Any]] = {one: list(own) for one, own in samplers.items()}
        for scope, selection in self.selections.items():
            counts = selection.counts
            selected = selection.select(self.laws[counts], exact)
            groups[scope], drawn[counts] = list(selected), list(selected.values())
        # A count comes before the sums that its cap scales, as it does in its query's parts.
        outcomes: dict[Measurement, Outcome] = {}
        for measurement, law in self.laws.items():
            if measurement not in drawn and isinstance(law, AdaptiveLaw):
                run = partial(law.run, scan=scan) if isinstance(law, CappedTotalLaw) else law.run
                outcomes[measurement] = run(exact, groups[law.statistic.scope], outcomes)
                drawn[measurement] = []
            elif measurement not in drawn and not isinstance(law, SynthesisLaw):
                statistic = measurement.statistic
                own = [()] if isinstance(statistic, Removed) else groups[statistic.scope]
                empty: Any = {} if isinstance(statistic, Bins) else 0
                # A statistic is hashed with all its keys, so it is looked up once.
                found = exact[statistic]
                drawn[measurement] = law.draw([found.get(group, empty) for group in own])
        measured = {
            one: Measured(one.statistic, self.laws[one], drawn[one], outcomes.get(one))
            for one in drawn
        }
        for one, law in self.laws.items():
            if isinstance(one, SynthesisMeasurement) and isinstance(law, SynthesisLaw):
                made = law.run(exact[one.statistic][()], settled_variables(one, groups, measured))
                measured[one] = Measured(one.statistic, law, [made])
        return NoisyStatistics(groups, measured)


def _may_centre(measurement: Measurement) -> bool:
    return isinstance(measurement, CappedTotal) and measurement.may_centre


def _checked(queries: Sequence[Query]) -> list[Query]:
    if not isinstance(queries, list | tuple) or not 0 < len(queries) <= MOST_QUERIES:
        raise BadValue(
            "queries", checks.complaint(f"a list of 1 to {MOST_QUERIES} queries", queries)
        )
    names = set()
    for query in queries:
        if not isinstance(query, Query):
            raise BadValue("each query", checks.complaint("like release.Count(name=...)", query))
        if query.name in names:
            raise BadValue("name", f"{query.name!r} is taken; give each query its own")
        names.add(query.name)
    return list(queries)
