"""A result's counts as non-negative integers that add up: which are compared, and what is said."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from leakbound._core import checks
from leakbound._core.errors import BadArgument, BadValue
from leakbound._data.columns import Cell
from leakbound.release._consistent.atoms import converted, reading_of, token_of
from leakbound.release._consistent.counts import Counted, NoisyCounts
from leakbound.release._consistent.declarations import Declarations
from leakbound.release._consistent.reconcile import Reconciled, laid_out, whole_counts
from leakbound.release._results.answer import Answer, Row
from leakbound.release._statistics.scope import Group, Key

ON_INTERVALS = (
    "Each interval is that of the noisy count, cut at 0 and widened to hold the new value, so it "
    "still covers at 95% or more. Counts near 0 are biased upward."
)
INCOMPLETE = (
    "Its keys or bounds leave some rows out, so it adds up to less than tables that have them."
)
_ASSUMED = "That takes the bounds on each unit to keep the same rows in all of them."
_CONTRADICTED = (
    "Some counts moved further than noise explains, so check the hierarchy, and list in `partial` "
    "any column whose keys leave rows out."
)
_LEFT_OUT = "It has no counts to make consistent."
_MISS = 1e-5
"""About the probability that noise alone is taken for a disagreement."""
_MOST_NAMES, _MOST_REFITS = 5, 12


def require_possible(counted: Mapping[str, Counted | None], declared: Declarations) -> None:
    """Refuse, from the plan alone, what `consistent_answers` would. Selected keys are not known."""
    _require_known(declared, list(filter(None, counted.values())))
    public = {name: own for name, own in counted.items() if own and not own.rows.scope.is_private}
    for names in _grouped({name: _family(name, own) for name, own in public.items()}):
        tables = []
        for own in (public[name] for name in names):
            groups = own.rows.scope.public_groups()
            zeros = np.zeros(len(groups) * (own.binning.size if own.binning else 1))
            tables.append(
                NoisyCounts(
                    counted=own, groups=groups, values=zeros, variance=zeros + 1, is_laplace=False
                )
            )
        laid_out(tables, declared)


def consistent_answers(
    answers: Mapping[str, Answer], declared: Declarations, is_dry_run: bool
) -> dict[str, Answer]:
    """A dry run has no counts, and is only checked."""
    counted = {name: one._counted for name, one in answers.items() if one._counted}
    if is_dry_run:
        require_possible(counted, declared)
        return dict(answers)
    _require_known(declared, list(counted.values()))
    tables, families = {}, {}
    for name, own in counted.items():
        if has_values(answer := answers[name]):
            tables[name] = noisy_counts(answer, own, _groups(answer, own))
            families[name] = _family(name, own)
    waiting = _grouped(families)
    found, everyone = dict(answers), list(tables)
    for name in (name for name in counted if name not in tables and answers[name].rows):
        found[name] = replace(answers[name], notes=(*answers[name].notes, _LEFT_OUT))
    while waiting:
        names = waiting.pop()
        family = [tables[name] for name in names]
        fits = whole_counts(family, declared)
        is_off = _any_is_off(family, fits)
        apart = _grouped({name: _bounding(counted[name]) for name in names})
        if is_off and len(apart) > 1:
            # The bounds kept different rows, as the counts show.
            waiting += apart
            continue
        if is_off and (nearer := _with_rows_left_out(family, declared)):
            fits, is_off = nearer, False
        for name, fit in zip(names, fits, strict=True):
            notes = [
                *_on_family(name, names, everyone, counted[name]),
                *[_ASSUMED] * (len(apart) > 1),
                *[_CONTRADICTED] * is_off,
                *[INCOMPLETE] * (fit.is_incomplete and len(names) > 1),
                ON_INTERVALS,
            ]
            found[name] = with_values(answers[name], fit.values.astype(int).tolist(), names, notes)
    return found


def has_values(answer: Answer) -> bool:
    return bool(answer.rows) and all(row.value is not None for row in answer.rows)


def noisy_counts(answer: Answer, counted: Counted, groups: Sequence[Group]) -> NoisyCounts:
    own = [noise for noise in answer.noise if noise.statistic != "units for each key"]
    noise = (own or answer.noise)[0]
    scale, is_laplace = noise.scale or 0.0, "Laplace" in noise.distribution
    values = np.array([row.value for row in answer.rows], dtype=float)
    variance = np.full(len(values), scale**2 * (2.0 if is_laplace else 1.0))
    for bound in (bound for bound in answer.bounds if bound.own_caps):
        variance *= (np.array(bound.own_caps) / bound.high) ** 2
    # Counts under a cap are fractions that were rounded.
    variance += bool(answer.bounds) / 12
    return NoisyCounts(
        counted=counted,
        groups=groups,
        values=values,
        variance=variance,
        is_laplace=is_laplace,
        cut=_most_cut(answer),
        is_signed=answer.kind == "sum",
    )


def _most_cut(answer: Answer) -> float:
    """About the most that chosen caps took from all its values.

    What a cap cut is measured with so much noise that, by itself, it would excuse keys that leave
    out a third of the rows. The intervals allow for it too, by reaching further on one side.
    """
    measured = sum(max(x.excess or 0, 0) + (x.excess_error or 0) for x in answer.bounds)
    allowed = 0.0
    for row in answer.rows if measured else ():
        if row.value is None or row.low is None or row.high is None:
            return measured
        near, far = sorted((row.value - row.low, row.high - row.value))
        # An open end is a small group's, which is taken to have lost as much as it may have kept.
        allowed += far - near if math.isfinite(far) else abs(row.value) + near
    return min(measured, allowed)


def with_values(
    answer: Answer, values: Sequence[float], names: Sequence[str], notes: Sequence[str]
) -> Answer:
    def moved(row: Row, value: float) -> Row:
        if row.low is None or row.high is None:
            return replace(row, value=value)
        low = min(row.low, value) if answer.kind == "sum" else max(min(row.low, value), 0)
        return replace(row, value=value, low=low, high=max(row.high, value))

    return replace(
        answer,
        rows=tuple(map(moved, answer.rows, values)),
        consistent_with=tuple(name for name in names if name != answer._name),
        notes=(*answer.notes, *notes),
    )


def _groups(answer: Answer, counted: Counted) -> Sequence[Group]:
    scope = counted.rows.scope
    if not scope.is_private:
        return scope.public_groups()
    rows = answer.rows[:: counted.binning.size if counted.binning else 1]
    return list(zip(*(_cells(key, rows) for key in scope.keys), strict=True))


def _cells(key: Key, rows: Sequence[Row]) -> list[Cell]:
    labels = [row.keys[key.column.name] for row in rows]
    if key.cells is None:
        return list(map(str, labels))
    cells = {key.label(cell): cell for cell in key.cells}
    return [cells[label] for label in labels]


def _grouped(keys: Mapping[str, Hashable]) -> list[list[str]]:
    found = defaultdict(list)
    for name, key in keys.items():
        found[key].append(name)
    return list(found.values())


def _family(name: str, counted: Counted) -> Hashable:
    """It is the same for queries that count the same things."""
    scope = counted.rows.scope
    if counted.things == "values":
        return name
    if not scope.unit:
        return None
    if not counted.is_additive:
        return counted
    # The bounds apply after the filter, so under another they keep other rows.
    return counted.kept, frozenset(scope.conditions)


def _bounding(counted: Counted) -> Hashable:
    """It is the same for queries in which a unit surely keeps as many rows in each group."""
    return counted.rows.scope.unit and (counted.rows.scope, counted.rows.max_rows)


def _with_rows_left_out(
    family: Sequence[NoisyCounts], declared: Declarations
) -> list[Reconciled] | None:
    """A fit that noise explains, if taking some more columns as `partial` gives one.

    No two tables need show that keys leave rows out, where several together do.
    """

    def fitted(columns: Sequence[str]) -> list[Reconciled] | None:
        try:
            fits = whole_counts(family, replace(declared, partial=[*declared.partial, *columns]))
        except BadArgument:
            return None
        return None if _any_is_off(family, fits) else fits

    names = {column.name: None for one in family for column in one.counted.rows.columns()}
    needed = [name for name in names if name not in declared.partial]
    if not (needed and (best := fitted(needed))):
        return None
    for name in needed[:_MOST_REFITS]:
        if (fewer := [other for other in needed if other != name]) and (fits := fitted(fewer)):
            needed, best = fewer, fits
    return best


def _any_is_off(family: Sequence[NoisyCounts], fits: Sequence[Reconciled]) -> bool:
    cut = max(table.cut for table in family)
    return any(_is_off(*both, cut) for both in zip(family, fits, strict=True))


def _is_off(table: NoisyCounts, fit: Reconciled, cut: float) -> bool:
    """Whether a count, or their total, moved further than noise, caps and rounding explain."""
    moves = fit.values - table.values
    rarity = math.log(len(moves) / _MISS)
    deviations = rarity / math.sqrt(2) if table.is_laplace else math.sqrt(2 * rarity)
    reach = deviations * np.sqrt(table.variance) + 1
    cut += 3
    return bool(
        (np.abs(moves) > reach + cut).any() or abs(moves.sum()) > np.linalg.norm(reach) + cut
    )


def _on_family(
    name: str, family: Sequence[str], everyone: Sequence[str], counted: Counted
) -> Iterator[str]:
    if others := [one for one in family if one != name]:
        yield f"These counts were made non-negative, and consistent with {_listed(others)}."
    else:
        yield "These counts were made non-negative."
    if rest := [one for one in everyone if one not in family]:
        if not counted.is_additive:
            reason = f"distinct {counted.things} do not add up across groups"
        elif counted.rows.scope.unit:
            reason = "those count other things, or keep other rows of each unit"
        else:
            reason = "those count other things"
        yield f"They were not reconciled with {_listed(rest)}, since {reason}."


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(map(repr, names[:_MOST_NAMES])) + more


def _require_known(declared: Declarations, counted: Sequence[Counted]) -> None:
    """A misspelt column or key would otherwise leave tables that do not add up."""
    if not counted:
        raise BadArgument(
            "only counts, histograms and distinct counts are made consistent, and this release has "
            "none; leave it out, or for sums that add up use ROLLUP in SQL"
        )
    known = list({column.name: None for one in counted for column in one.rows.columns()})
    for name in declared.partial:
        if name not in known:
            way_out = checks.suggestion(name, known) or "; leave it out"
            raise BadValue("partial", f"has {name!r}, which no count is grouped by{way_out}")
    keys = list({key: None for one in counted for key in one.rows.scope.keys})
    for hierarchy in declared.hierarchies:
        used = [name for name in hierarchy if name in known]
        if len(used) < 2:
            name = next(name for name in hierarchy if name not in known)
            way_out = checks.suggestion(name, known) or "; name the columns as the queries do"
            raise BadValue("hierarchy", f"has {name!r}, which no count uses{way_out}")
        for key in (key for key in keys if key.column.name in used):
            name = key.column.name
            tokens = {None, *(converted(hierarchy[name], reading_of(key.column)) or ())}
            lacking = [x for x in key.cells or () if token_of(key.column, x) not in tokens]
            # A state may have no areas, but an area must have a state.
            if lacking and (name != used[0] or len(lacking) == len(key.cells or ())):
                raise BadValue(
                    f"hierarchy.{name}",
                    f"lacks the key {key.label(lacking[0])!r}, which a query lists; add its row",
                )
