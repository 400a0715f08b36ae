"""Grouping sets. Each is measured as a level of its own, and then the levels are made to add up."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from leakbound._core.errors import BadArgument
from leakbound.release._consistent.counts import Counted, NoisyCounts
from leakbound.release._consistent.declarations import Declarations
from leakbound.release._consistent.reconcile import Reconciled, agreeing_sums, whole_counts
from leakbound.release._results.answer import Answer, Row
from leakbound.release._results.consistency import (
    INCOMPLETE,
    ON_INTERVALS,
    has_values,
    noisy_counts,
    with_values,
)
from leakbound.release._sql.measurement import Aggregation
from leakbound.release._sql.postprocessing import is_shown, rows_of
from leakbound.release._sql.relations import Estimand
from leakbound.release._statistics.scope import Group, Scope
from leakbound.release._statistics.statistics import Statistic

_ADDS_UP = "The subtotals were adjusted to add up."
_ON_SUMS = "Each interval is that of the noisy sum, widened to hold the new value."
_APART = "The subtotals are estimated apart, and need not add up."
_TOO_LARGE = "The grouping sets have too many combinations of keys to be made to add up."

Stacked = tuple[list[Group], dict[Estimand, list[Row]]]
"""The groups of every set, each followed by that set, and each aggregate's row for them."""


def reconciled(
    aggregations: Sequence[Aggregation],
    answers: Mapping[str, Answer],
    groups: Mapping[Scope, Sequence[Group]],
) -> tuple[dict[str, Answer], dict[int, Stacked]]:
    """The answers, and by its place the rows of each aggregation that has sets."""
    found, stacked = dict(answers), {}
    for place, own in enumerate(aggregations):
        if own.levels:
            kept = _kept(own, answers, groups)
            for measure in own.noisy.measures:
                found |= _agreed(own, measure, answers, groups, kept)
            stacked[place] = _stacked(own, found, groups, kept)
    return found, stacked


def _kept(
    own: Aggregation, answers: Mapping[str, Answer], groups: Mapping[Scope, Sequence[Group]]
) -> dict[Scope, list[int]]:
    """The groups that are shown. A NULL that nobody listed is shown in every set, or in none."""
    seen, kept = set[int](), {}

    def nulls(level: Aggregation, places: Sequence[int], group: Group) -> set[int]:
        keys = level.partitions.keys
        return {
            places[x] for x in level.partitions.unlisted_nulls if keys[x].value(group[x]) is None
        }

    for places, level in own.levels.items():
        rows = {one: rows_of(one, level, answers) for one in level.queries}
        for at, group in enumerate(groups[level.scope]):
            if (found := nulls(level, places, group)) and is_shown(level, group, rows, at):
                seen |= found
    for places, level in own.levels.items():
        kept[level.scope] = [
            at
            for at, group in enumerate(groups[level.scope])
            if level.partitions.has(group) and nulls(level, places, group) <= seen
        ]
    return kept


def _agreed(
    own: Aggregation,
    measure: Estimand,
    answers: Mapping[str, Answer],
    groups: Mapping[Scope, Sequence[Group]],
    kept: Mapping[Scope, list[int]],
) -> dict[str, Answer]:
    levels = {x.queries[measure].name: x.scope for x in own.levels.values() if kept[x.scope]}
    if measure.function not in ("count", "units", "values", "sum"):
        return {}
    tables = {}
    for name, scope in levels.items():
        if not has_values(answers[name]):
            continue
        # Every level has the same rows, whatever conditions stand for its missing keys.
        counted = Counted("rows", Statistic(replace(scope, conditions=()), 1))
        table, shown = noisy_counts(answers[name], counted, groups[scope]), kept[scope]
        own_groups = [table.groups[at] for at in shown]
        tables[name] = replace(
            table, groups=own_groups, values=table.values[shown], variance=table.variance[shown]
        )
        if not (scope.is_private or own.partitions.allowed):
            # These keys are complete, so a shortfall can only be what the bounds cut.
            tables[name] = replace(tables[name], cut=math.inf)
    is_single = measure.function == "units" and all(x.reach == 1 for x in levels.values())
    is_sum = measure.function == "sum"
    note = _ADDS_UP if is_sum or is_single or measure.function == "count" else _APART
    try:
        fits = _fitted(tables, is_sum, is_joint=note == _ADDS_UP)
    except BadArgument:
        # The release is paid for by now, so it is shown as it is.
        return {x: replace(answers[x], notes=(*answers[x].notes, _TOO_LARGE)) for x in tables}
    found = {}
    for name, fit in fits.items():
        values = np.zeros(len(answers[name].rows), dtype=float if is_sum else int)
        values[kept[levels[name]]] = fit.values
        notes = [note, *[INCOMPLETE] * fit.is_incomplete, _ON_SUMS if is_sum else ON_INTERVALS]
        names = list(tables) if note == _ADDS_UP else []
        found[name] = with_values(answers[name], values.tolist(), names, notes)
    return found


def _fitted(
    tables: Mapping[str, NoisyCounts], is_sum: bool, *, is_joint: bool
) -> dict[str, Reconciled]:
    found: dict[str, Reconciled] = {}
    for names in [list(tables)] if is_joint and tables else [[name] for name in tables]:
        own = [tables[name] for name in names]
        fits = agreeing_sums(own) if is_sum else whole_counts(own, Declarations())
        found |= dict(zip(names, fits, strict=True))
    return found


def _stacked(
    own: Aggregation,
    answers: Mapping[str, Answer],
    groups: Mapping[Scope, Sequence[Group]],
    kept: Mapping[Scope, list[int]],
) -> Stacked:
    every: list[Group] = []
    rows: dict[Estimand, list[Row]] = defaultdict(list)
    nulls = {at: key.column.missing_group for at, key in enumerate(own.partitions.keys)}
    for places in own.noisy.sets:
        level = own.levels[places]
        for at in kept[level.scope]:
            cells = nulls | dict(zip(places, groups[level.scope][at], strict=True))
            every.append((*cells.values(), places))  # type: ignore[arg-type]
        for measure in level.queries:
            found = rows_of(measure, level, answers)
            rows[measure] += [found[at] for at in kept[level.scope]]
    return every, rows
