"""Bound each unit and add up integers inside the engine, so that only aggregates come back.

Names from a plan never enter the SQL, and its values enter only as literals.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from sqlglot import exp

from leakbound._numerics.rounding import Floats
from leakbound._tables.cells import CLEAN
from leakbound._tables.columns import Column
from leakbound._tables.database import Database
from leakbound._tables.records import fetch_records, require_valid
from leakbound.release._expressions import (
    Node,
    aliased,
    bin_index,
    distance_clipped,
    grouped,
    in_steps,
    integer,
    is_present,
    lesser,
    literal,
    over,
    select_from,
    summed,
    when,
)
from leakbound.release._scope import Condition, Group, Scope
from leakbound.release._statistics import (
    Bins,
    Records,
    Removed,
    Statistic,
    Total,
    Value,
)

Exact = dict[Statistic, dict[Group, Any]]
"""For each group that has rows, an integer, or for bins a mapping from index to count."""

_COMPARISONS = {"at_least": exp.GTE, "above": exp.GT, "at_most": exp.LTE, "below": exp.LT}


def exact_statistics(
    database: Database,
    statistics: Iterable[Statistic],
    columns: Sequence[Column],
    *,
    fixed_order: bool = False,
) -> Exact:
    """With `fixed_order`, a unit keeps its first groups and its least values, not random ones."""
    passes: dict[tuple[Any, ...], list[Any]] = defaultdict(list)
    exact: Exact = {}
    for statistic in statistics:
        rows = statistic.scope, statistic.max_rows, statistic.value
        if isinstance(statistic, Records):
            exact[statistic] = {
                (): _Pass(statistic.scope, columns, fixed_order).records(statistic, database)
            }
        elif isinstance(statistic, Removed):
            passes[_Pass.removed, *rows, statistic.counts_groups].append(statistic)
        elif isinstance(statistic, Bins):
            passes[_Pass.bins, *rows].append(statistic)
        else:
            passes[_Pass.totals, statistic.scope].append(statistic)

    for number, ((build, scope, *_), shared) in enumerate(passes.items(), 1):
        query = build(_Pass(scope, columns, fixed_order), shared).sql(database.dialect)
        found = database.rows(query, f"Adding up, pass {number} of {len(passes)}")
        width = 0 if build is _Pass.removed else len(scope.keys)
        for at, statistic in enumerate(shared, width):
            if not isinstance(statistic, Bins):
                exact[statistic] = {row[:width]: int(row[at] or 0) for row in found}
                continue
            counts = exact[statistic] = defaultdict(lambda: defaultdict(int))
            for row in found:
                if row[at] is not None:
                    counts[row[:width]][int(row[at])] += int(row[-1])
    return exact


def count_units(database: Database, unit: Column | None, columns: Sequence[Column]) -> int:
    units = (
        exp.Distinct(expressions=[exp.column(f"c{columns.index(unit)}")]) if unit else exp.Star()
    )
    return int(
        database.rows(exp.select(exp.Count(this=units)).from_(CLEAN).sql(database.dialect))[0][0]
    )


class _Pass:
    """One query, which serves all the statistics that bound their rows alike."""

    def __init__(self, scope: Scope, columns: Sequence[Column], fixed_order: bool) -> None:
        self._scope, self._columns, self._fixed_order = scope, columns, fixed_order
        self._keys = [f"k{at}" for at in range(len(scope.keys))]
        self._pair = ["unit", *self._keys]

    def totals(self, statistics: Sequence[Statistic]) -> exp.Select:
        cells, sums, kept = {}, {}, {}
        for at, statistic in enumerate(statistics):
            cell, count, most = exp.column(f"v{at}"), exp.column(f"n{at}"), statistic.max_rows
            cells[f"v{at}"] = self._value(statistic.value) if statistic.value else integer(1)
            sums[f"n{at}"], kept[f"t{at}"] = exp.Count(this=cell), lesser(count, integer(most))
            if isinstance(statistic, Total):
                cells[f"v{at}"], whole = in_steps(cells[f"v{at}"], statistic), exp.column(f"s{at}")
                sums[f"s{at}"] = summed(cell)
                # Division cuts towards zero, which keeps the scaled sum within its bounds.
                scaled = exp.IntDiv(this=exp.paren(whole * most), expression=count)
                kept[f"t{at}"] = exp.cast(when(count > most, scaled, whole), "BIGINT")
        rows = self._rows(cells)
        if not self._scope.unit:
            wanted = [
                f"{'s' if isinstance(s, Total) else 'n'}{at}" for at, s in enumerate(statistics)
            ]
            return grouped(rows, self._keys, {name: sums[name] for name in wanted})
        pairs = select_from(grouped(rows, self._pair, sums), self._pair, kept)
        totals = {name: summed(exp.column(name)) for name in kept}
        return grouped(self._chosen_groups(pairs), self._keys, totals)

    def bins(self, statistics: Sequence[Bins]) -> exp.Select:
        value, most = statistics[0].value, statistics[0].max_rows
        assert value
        rows = self._rows({"v": self._value(value)}).where(is_present(self._value(value)))
        if self._scope.unit:
            rows = self._chosen_rows(rows, most, ["v"])
        indices = {f"b{at}": bin_index(exp.column("v"), s.bins) for at, s in enumerate(statistics)}
        count = {"n": exp.Count(this=exp.Star())}
        return grouped(select_from(rows, self._keys, indices), [*self._keys, *indices], count)

    def removed(self, statistics: Sequence[Removed]) -> exp.Select:
        first = statistics[0]
        value = self._value(first.value) if first.value else integer(1)
        amounts = {f"a{at}": exp.column(f"a{at}") for at in range(len(statistics))}
        distances = {
            name: distance_clipped(value, statistic)
            for name, statistic in zip(amounts, statistics, strict=True)
            if statistic.clip
        }
        units = self._rows({"v": value, **distances})
        if self._scope.unit:
            rows: Node = integer(1) if first.counts_groups else exp.Count(this=exp.column("v"))
            sums = {name: summed(amounts[name]) for name in distances}
            pairs = self._ranked(
                grouped(units, self._pair, {"n": rows, **sums}), ["unit"], self._keys
            )
            count, is_kept = exp.column("n"), exp.column("place") <= self._scope.max_groups
            dropped = count - when(is_kept, lesser(count, integer(first.max_rows)), integer(0))
            sums = {
                name: summed(amounts[name] if name in distances else dropped) for name in amounts
            }
            units = grouped(pairs, ["unit"], sums)
        capped = {
            name: summed(lesser(exp.func("COALESCE", amount, integer(0)), integer(statistic.cap)))
            for (name, amount), statistic in zip(amounts.items(), statistics, strict=True)
        }
        return grouped(units, [], capped)

    def records(self, records: Records, database: Database) -> Floats:
        cells = {f"v{at}": self._cell(field.column) for at, field in enumerate(records.fields)}
        rows = self._rows(cells)
        where = rows.args["where"].this.sql(database.dialect) if rows.args.get("where") else "true"
        require_valid(
            database, records.fields, self._columns, where=where, complete=records.complete
        )
        rows = rows.where(*map(is_present, cells.values()))
        if self._scope.unit:
            rows = self._chosen_rows(rows, records.max_rows, list(cells))
        return fetch_records(
            database, select_from(rows, list(cells)).sql(database.dialect), records.fields
        )

    def _rows(self, cells: dict[str, Node]) -> exp.Select:
        """The rows that pass the filter and have a unit and a key."""
        scope = self._scope
        named = {
            name: self._cell(key.column) for name, key in zip(self._keys, scope.keys, strict=True)
        }
        conditions = [
            *scope.conditions,
            *(
                Condition(key.column, "one_of" if key.cells else "present", key.cells or ())
                for key in scope.keys
            ),
        ]
        if scope.unit:
            named["unit"] = self._cell(scope.unit)
            conditions.append(Condition(scope.unit, "present"))
        rows = exp.select(*aliased(named | cells)).from_(CLEAN)
        return rows.where(*map(self._test, conditions))

    def _chosen_groups(self, pairs: exp.Select) -> exp.Select:
        if self._scope.reach == self._scope.size:
            return pairs
        ranked = self._ranked(pairs, ["unit"], self._keys)
        return select_from(ranked, ["*"]).where(exp.column("place") <= self._scope.max_groups)

    def _chosen_rows(self, rows: exp.Select, most: int, values: Sequence[str]) -> exp.Select:
        """Random choices are made by windows alone. In a subquery that a join or a test refers
        to, an engine may make them anew for each row, and keep more than the bound."""
        kept, is_kept = [*self._keys, *values], exp.column("place") <= most
        if self._scope.reach < self._scope.size:
            ranked = self._ranked(select_from(rows, ["*"], {"lot": exp.Rand()}), self._pair, values)
            first = over(exp.FirstValue(this=exp.column("lot")), self._pair, self._order(values))
            sampled = select_from(ranked.select(exp.alias_(first, "group_draw")), ["*"]).where(
                is_kept
            )
            order = self._keys if self._fixed_order else ["group_draw", *self._keys]
            turn = over(exp.DenseRank(), ["unit"], order)
            turns = select_from(sampled, kept, {"turn": turn})
            return select_from(turns, kept).where(exp.column("turn") <= self._scope.max_groups)
        # Most units are within the bound, and their rows need no sorting.
        heavy = grouped(rows, self._pair, {}).having(exp.Count(this=exp.Star()) > most)
        among, outside = (
            select_from(rows, ["t.*"]).join("heavy", using=tuple(self._pair), join_type=kind)
            for kind in ("semi", "anti")
        )
        sampled = select_from(self._ranked(among, self._pair, values), kept).where(is_kept)
        both = select_from(outside, kept).union(sampled, distinct=False)
        return select_from(both, ["*"]).with_("heavy", heavy)

    def _ranked(self, rows: exp.Select, within: Sequence[str], fixed: Sequence[str]) -> exp.Select:
        """Number the rows of each part from 1. Row numbers, unlike ranks, have no ties."""
        place = over(exp.RowNumber(), within, self._order(fixed))
        return select_from(select_from(rows, ["*"], {"draw": exp.Rand()}), ["*"], {"place": place})

    def _order(self, fixed: Sequence[str]) -> Sequence[str]:
        return fixed if self._fixed_order and fixed else ["draw"]

    def _cell(self, column: Column) -> Node:
        return exp.column(f"c{self._columns.index(column)}")

    def _value(self, value: Value) -> Node:
        cell = self._cell(value.column)
        return cell if value.default is None else exp.func("COALESCE", cell, literal(value.default))

    def _test(self, condition: Condition) -> Node:
        cell, literals = self._cell(condition.column), list(map(literal, condition.cells))
        if condition.test in _COMPARISONS:
            return _COMPARISONS[condition.test](this=cell, expression=literals[0])
        test = exp.In(this=cell, expressions=literals) if literals else is_present(cell)
        return exp.not_(test) if condition.test in ("not", "missing") else test
