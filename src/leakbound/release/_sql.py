"""Bound each unit and add up integers inside the engine, so that only aggregates come back.

Names from a plan never enter the SQL, and its values enter only as literals.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import Any

from sqlglot import exp

from leakbound._numerics.rounding import Floats
from leakbound._tables.cells import CLEAN
from leakbound._tables.columns import Column
from leakbound._tables.database import Database
from leakbound._tables.records import fetch_records, require_valid
from leakbound._tables.values import Cell
from leakbound.release._scope import Condition, Group, Scope
from leakbound.release._statistics import (
    Bins,
    Edges,
    Grid,
    Records,
    Removed,
    Statistic,
    Total,
    Value,
)

Exact = dict[Statistic, dict[Group, Any]]
"""For each group that has rows, an integer, or for bins a mapping from index to count."""

Node = Any
"""An expression of SQLGlot's, whose operators build larger ones."""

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
            cells[f"v{at}"] = self._value(statistic.value) if statistic.value else _whole(1)
            sums[f"n{at}"], kept[f"t{at}"] = exp.Count(this=cell), _least(count, _whole(most))
            if isinstance(statistic, Total):
                cells[f"v{at}"], whole = _steps(cells[f"v{at}"], statistic), exp.column(f"s{at}")
                sums[f"s{at}"] = _sum(cell)
                # Division cuts towards zero, which keeps the scaled sum within its bounds.
                scaled = exp.IntDiv(this=exp.paren(whole * most), expression=count)
                kept[f"t{at}"] = exp.cast(_if(count > most, scaled, whole), "BIGINT")
        rows = self._rows(cells)
        if not self._scope.unit:
            wanted = [
                f"{'s' if isinstance(s, Total) else 'n'}{at}" for at, s in enumerate(statistics)
            ]
            return _grouped(rows, self._keys, {name: sums[name] for name in wanted})
        pairs = _select(_grouped(rows, self._pair, sums), self._pair, kept)
        totals = {name: _sum(exp.column(name)) for name in kept}
        return _grouped(self._chosen_groups(pairs), self._keys, totals)

    def bins(self, statistics: Sequence[Bins]) -> exp.Select:
        value, most = statistics[0].value, statistics[0].max_rows
        assert value
        rows = self._rows({"v": self._value(value)}).where(_is_present(self._value(value)))
        if self._scope.unit:
            rows = self._chosen_rows(rows, most, ["v"])
        indices = {f"b{at}": _index(exp.column("v"), s.bins) for at, s in enumerate(statistics)}
        count = {"n": exp.Count(this=exp.Star())}
        return _grouped(_select(rows, self._keys, indices), [*self._keys, *indices], count)

    def removed(self, statistics: Sequence[Removed]) -> exp.Select:
        first = statistics[0]
        value = self._value(first.value) if first.value else _whole(1)
        amounts = {f"a{at}": exp.column(f"a{at}") for at in range(len(statistics))}
        distances = {
            name: _distance(value, statistic)
            for name, statistic in zip(amounts, statistics, strict=True)
            if statistic.clip
        }
        units = self._rows({"v": value, **distances})
        if self._scope.unit:
            rows: Node = _whole(1) if first.counts_groups else exp.Count(this=exp.column("v"))
            sums = {name: _sum(amounts[name]) for name in distances}
            pairs = self._ranked(
                _grouped(units, self._pair, {"n": rows, **sums}), ["unit"], self._keys
            )
            count, is_kept = exp.column("n"), exp.column("place") <= self._scope.max_groups
            dropped = count - _if(is_kept, _least(count, _whole(first.max_rows)), _whole(0))
            sums = {name: _sum(amounts[name] if name in distances else dropped) for name in amounts}
            units = _grouped(pairs, ["unit"], sums)
        capped = {
            name: _sum(_least(exp.func("COALESCE", amount, _whole(0)), _whole(statistic.cap)))
            for (name, amount), statistic in zip(amounts.items(), statistics, strict=True)
        }
        return _grouped(units, [], capped)

    def records(self, records: Records, database: Database) -> Floats:
        cells = {f"v{at}": self._cell(field.column) for at, field in enumerate(records.fields)}
        rows = self._rows(cells)
        where = rows.args["where"].this.sql(database.dialect) if rows.args.get("where") else "true"
        require_valid(
            database, records.fields, self._columns, where=where, complete=records.complete
        )
        rows = rows.where(*map(_is_present, cells.values()))
        if self._scope.unit:
            rows = self._chosen_rows(rows, records.max_rows, list(cells))
        return fetch_records(
            database, _select(rows, list(cells)).sql(database.dialect), records.fields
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
        rows = exp.select(*_aliased(named | cells)).from_(CLEAN)
        return rows.where(*map(self._test, conditions))

    def _chosen_groups(self, pairs: exp.Select) -> exp.Select:
        if self._scope.reach == self._scope.size:
            return pairs
        ranked = self._ranked(pairs, ["unit"], self._keys)
        return _select(ranked, ["*"]).where(exp.column("place") <= self._scope.max_groups)

    def _chosen_rows(self, rows: exp.Select, most: int, values: Sequence[str]) -> exp.Select:
        """Random choices are made by windows alone. In a subquery that a join or a test refers
        to, an engine may make them anew for each row, and keep more than the bound."""
        kept, is_kept = [*self._keys, *values], exp.column("place") <= most
        if self._scope.reach < self._scope.size:
            ranked = self._ranked(_select(rows, ["*"], {"lot": exp.Rand()}), self._pair, values)
            first = _window(exp.FirstValue(this=exp.column("lot")), self._pair, self._order(values))
            sampled = _select(ranked.select(exp.alias_(first, "group_draw")), ["*"]).where(is_kept)
            order = self._keys if self._fixed_order else ["group_draw", *self._keys]
            turn = _window(exp.DenseRank(), ["unit"], order)
            turns = _select(sampled, kept, {"turn": turn})
            return _select(turns, kept).where(exp.column("turn") <= self._scope.max_groups)
        # Most units are within the bound, and their rows need no sorting.
        heavy = _grouped(rows, self._pair, {}).having(exp.Count(this=exp.Star()) > most)
        among, outside = (
            _select(rows, ["t.*"]).join("heavy", using=tuple(self._pair), join_type=kind)
            for kind in ("semi", "anti")
        )
        sampled = _select(self._ranked(among, self._pair, values), kept).where(is_kept)
        both = _select(outside, kept).union(sampled, distinct=False)
        return _select(both, ["*"]).with_("heavy", heavy)

    def _ranked(self, rows: exp.Select, within: Sequence[str], fixed: Sequence[str]) -> exp.Select:
        """Number the rows of each part from 1. Row numbers, unlike ranks, have no ties."""
        place = _window(exp.RowNumber(), within, self._order(fixed))
        return _select(_select(rows, ["*"], {"draw": exp.Rand()}), ["*"], {"place": place})

    def _order(self, fixed: Sequence[str]) -> Sequence[str]:
        return fixed if self._fixed_order and fixed else ["draw"]

    def _cell(self, column: Column) -> Node:
        return exp.column(f"c{self._columns.index(column)}")

    def _value(self, value: Value) -> Node:
        cell = self._cell(value.column)
        return (
            cell if value.default is None else exp.func("COALESCE", cell, _literal(value.default))
        )

    def _test(self, condition: Condition) -> Node:
        cell, literals = self._cell(condition.column), list(map(_literal, condition.cells))
        if condition.test in _COMPARISONS:
            return _COMPARISONS[condition.test](this=cell, expression=literals[0])
        test = exp.In(this=cell, expressions=literals) if literals else _is_present(cell)
        return exp.not_(test) if condition.test in ("not", "missing") else test


def _select(
    source: exp.Query, names: Sequence[str], more: dict[str, Node] | None = None
) -> exp.Select:
    return exp.select(*names, *_aliased(more or {})).from_(source.subquery("t"))


def _grouped(source: exp.Select, keys: Sequence[str], aggregates: dict[str, Node]) -> exp.Select:
    return _select(source, keys, aggregates).group_by(*keys)


def _window(function: Node, within: Sequence[str], order: Sequence[str]) -> Node:
    return exp.Window(
        this=function,
        partition_by=[exp.column(name) for name in within],
        order=exp.Order(expressions=[exp.Ordered(this=exp.column(name)) for name in order]),
    )


def _aliased(nodes: dict[str, Node]) -> list[Node]:
    return [exp.alias_(node, name) for name, node in nodes.items()]


def _literal(cell: Cell | Fraction) -> Node:
    if isinstance(cell, str):
        return exp.Literal.string(cell)
    # Without the cast an engine may read a decimal, and round it another way.
    return exp.cast(exp.Literal.string(repr(float(cell)).replace("inf", "Infinity")), "DOUBLE")


def _whole(number: int) -> Node:
    return exp.convert(number)


def _is_present(cell: Node) -> Node:
    return exp.not_(cell.is_(exp.null()))


def _if(test: Node, then: Node, otherwise: Node = None) -> Node:
    case = exp.case().when(test, then)
    return case if otherwise is None else case.else_(otherwise)


def _least(first: Node, second: Node) -> Node:
    return _if(first > second, second, first)


def _clamped(number: Node, low: Node, high: Node) -> Node:
    """It turns a null into a bound, so the caller must keep nulls out."""
    return exp.func("LEAST", exp.func("GREATEST", number, low), high)


def _clipped(value: Node, clip: tuple[float, float] | None) -> Node:
    return _clamped(value, *map(_literal, clip)) if clip else value


def _sum(integers: Node) -> Node:
    """DuckDB adds 64-bit integers in 128 bits, which no table can overflow."""
    return exp.Sum(this=integers.copy())


def _rounded(number: Node, step: Fraction, least: int, most: int) -> Node:
    steps = exp.Floor(this=exp.paren(number) / _literal(step) + _literal(0.5))
    return exp.cast(_clamped(steps, _whole(least), _whole(most)), "BIGINT")


def _steps(value: Node, total: Total) -> Node:
    fixed = total.fixed
    centred = exp.paren(_clipped(value, fixed.clip) - _literal(fixed.centre))
    number = centred * centred - _literal(fixed.offset) if fixed.squared else centred
    return _if(_is_present(value), _rounded(number, fixed.step, fixed.least, fixed.most))


def _distance(value: Node, removed: Removed) -> Node:
    """How many steps clipping moves the value, rounded up."""
    moved = exp.func("ABS", value - _clipped(value, removed.clip))
    furthest = _literal(removed.cap * removed.distance_step)
    steps = exp.Ceil(this=_least(moved, furthest) / _literal(removed.distance_step))
    return _if(_is_present(value), exp.cast(steps, "BIGINT"))


def _index(value: Node, bins: Grid | Edges) -> Node:
    value = _clipped(value, bins.clip)
    if isinstance(bins, Grid):
        return _rounded(value - _literal(bins.clip[0]), bins.step, 0, bins.size - 1)

    def search(first: int, last: int) -> Node:
        middle = (first + last + 1) // 2
        if first == last:
            return _whole(first)
        is_lower = exp.LT(this=value.copy(), expression=_literal(bins.edges[middle]))
        branch = exp.If(this=is_lower, true=search(first, middle - 1))
        return exp.Case(ifs=[branch], default=search(middle, last))

    inside = value.between(_literal(bins.edges[0]), _literal(bins.edges[-1]))
    return _if(inside, search(0, bins.size - 1))
