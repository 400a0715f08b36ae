"""SQL for statistics whose cap is chosen later: one scan, and totals by the level of each unit.

A unit's totals, its level and its integers are functions of its own rows, whatever their order:
only integers are ever added up. Logarithms and powers choose the level, but the integers' norm
does not rest on them. It follows from a few correctly rounded operations, and a margin.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

from sqlglot import exp

from leakbound._data.backends.dialect import Dialect, call
from leakbound._data.backends.expressions import (
    Node,
    clipped,
    grouped,
    integer,
    is_present,
    lesser,
    literal,
    over,
    select_from,
    when,
)
from leakbound._data.cells import CLEAN
from leakbound._data.columns import Column
from leakbound.release._compile.aggregation import AggregationPass
from leakbound.release._compile.arithmetic import bin_index, toward_zero
from leakbound.release._compile.levels import UnitLevels
from leakbound.release._statistics.capped import (
    LARGEST_VALUE,
    LEVELS_IN_OCTAVE,
    PARTS,
    WHOLE_UNIT,
    Capped,
    GridCounts,
    LevelTotals,
    LevelUnits,
    level_of,
)
from leakbound.release._statistics.quantization import Grid, Points
from leakbound.release._statistics.scope import UNBOUNDED

MOST_IN_A_PASS = 32
"""Each statistic picks its columns from all the others', so a pass grows as their square."""
_MOST_COUNTED = 2**31
"""Of one unit's rows in one cell, so that the square fits in 64 bits."""
_LIMB = 2**62


class CappingPass:
    """One query for capped statistics of one scope, which have no bins or else the same ones."""

    def __init__(
        self, statistics: Sequence[Capped], columns: Sequence[Column], dialect: Dialect, salt: int
    ) -> None:
        self._wanted, self._dialect, self._salt = statistics, dialect, salt
        self._scope, self._bins = statistics[0].scope, statistics[0].bins
        counts = (one.counted_by for one in statistics if one.counted_by)
        self._all = list(dict.fromkeys(map(_vector, [*statistics, *counts])))
        self._value_names = {x.value: f"v{at}" for at, x in enumerate(self._all) if x.value}
        self._pass = AggregationPass(self._scope, columns, dialect, salt)
        self._keys = [f"k{at}" for at in range(len(self._scope.keys))]
        self._cell = [*self._keys, "bin"] if self._bins else self._keys
        self._is_spread = bool(self._scope.unit and self._cell)
        self._levels = UnitLevels(self._all, dialect, is_spread=self._is_spread)

    def select(self) -> exp.Select:
        return self._by_level(self._as_integers(self._levels.added_to(self._totals())))

    def in_two_steps(self, name: str, more: dict[str, Node]) -> tuple[exp.Select, exp.Select]:
        """A query for each unit's sums in each group, and the rest, which reads them by this name.

        The first leaves no row out, so `more` aggregates can be of the whole table. The scope must
        have a unit and no conditions, and the statistics no bins.
        """
        assert self._scope.unit
        assert not self._scope.conditions
        assert not self._bins
        numbers, sums, totals = self._of_units()
        pair = [self._scope.unit, *(key.column for key in self._scope.keys)]
        rows = select_from(exp.select("*").from_(CLEAN), ["*"], self._values())
        first = grouped(
            select_from(rows, ["*"], numbers), [self._pass.cell(x).name for x in pair], sums | more
        )
        kept = self._kept(self._pass.rows(totals, name))
        return first, self._by_level(self._as_integers(self._levels.added_to(kept)))

    def read(self, rows: Sequence[tuple[Any, ...]]) -> Iterator[tuple[Capped, LevelUnits]]:
        kind = GridCounts if isinstance(self._bins, Grid | Points) else LevelTotals
        found, width = [kind() for _ in self._wanted], len(self._keys)
        for row in rows:
            number, level, of_count, _, total, units, weight = row[-7:]
            levels, place = found[number], (level, of_count)
            levels.units[place] += units
            # A cell to which nothing is added must look like one that has no rows.
            if total:
                at = row[width] if self._bins else None
                levels.add((tuple(row[:width]), at), place, int(total), int(weight))
        return zip(self._wanted, found, strict=True)

    def _totals(self) -> exp.Select:
        """A row for each unit and cell, with each statistic's total as a float `s`."""
        if self._bins:
            return self._binned_totals()
        rows = self._once(self._pass.rows(self._values() or {"v": integer(1)}))
        if not self._scope.unit:
            own = {f"s{at}": self._number(one) for at, one in enumerate(self._all)}
            return self._once(select_from(rows, self._keys, own))
        numbers, sums, totals = self._of_units()
        rows, pair = self._once(select_from(rows, ["*"], numbers)), ["unit", *self._keys]
        return self._kept(self._once(select_from(grouped(rows, pair, sums), pair, totals)))

    def _values(self) -> dict[str, Node]:
        return {name: self._pass.value(value) for value, name in self._value_names.items()}

    def _of_units(self) -> tuple[dict[str, Node], dict[str, Node], dict[str, Node]]:
        """What each row adds, the sums of that in a unit's cell, and the totals made of those."""
        # Statistics that differ only in their bounds share their sums.
        numbers: dict[Node, str] = {}
        sums: dict[str, Node] = {}
        totals = {}
        for at, one in enumerate(self._all):
            value = self._value_names[one.value] if one.value else ""
            count = exp.column(f"n{value}")
            if not one.sums or one.max_rows != UNBOUNDED:
                sums[count.name] = exp.Count(this=exp.column(value) if value else exp.Star())
            total = _double(lesser(count, _big(min(one.max_rows, _MOST_COUNTED))))
            if one.sums:
                name = numbers.setdefault(self._number(one), f"x{len(numbers)}")
                total = self._exact_sum(name, sums)
                if one.max_rows != UNBOUNDED:
                    kept = literal(one.max_rows) / _double(
                        call("GREATEST", count, _big(one.max_rows))
                    )
                    total = exp.paren(total) * exp.paren(kept)
            totals[f"s{at}"] = exp.func("COALESCE", total, literal(0))
        return {name: number for number, name in numbers.items()}, sums, totals

    def _number(self, one: Capped) -> Node:
        """What a row adds, scaled by `_octaves`. It is null where the value is missing."""
        assert one.value
        value: Node = exp.column(self._value_names[one.value])
        if not one.sums:
            return when(is_present(value), literal(1))
        if not one.clip:
            value = exp.paren(value - literal(one.centre)) if one.centre else value
            end = literal(LARGEST_VALUE) * exp.func("SIGN", value.copy())
            return when(exp.func("ABS", value.copy()) > literal(LARGEST_VALUE), end, value)
        number = exp.paren(clipped(value.copy(), one.clip) - literal(one.centre))
        if one.squared:
            number = exp.paren(self._dialect.square(number))
        return when(is_present(value), self._dialect.quotient(number, Fraction(2) ** _octaves(one)))

    def _exact_sum(self, name: str, sums: dict[str, Node]) -> Node:
        """A sum of floats depends on their order, so the whole parts and the rest are integers."""
        number = exp.column(name)
        whole = exp.cast(number, "BIGINT")
        rest = exp.cast(exp.paren(number - _double(whole)) * literal(_LIMB), "BIGINT")
        sums[f"w{name}"], sums[f"r{name}"] = map(self._dialect.summed, (whole, rest))
        return _double(exp.column(f"w{name}")) + _double(exp.column(f"r{name}")) / literal(_LIMB)

    def _binned_totals(self) -> exp.Select:
        first = self._all[0]
        assert first.value
        assert self._bins
        value, unit = self._pass.value(first.value), ["unit"] if self._scope.unit else []
        rows = self._pass.rows({"v": value}).where(is_present(value))
        if unit and first.max_rows != UNBOUNDED:
            rows = self._pass.bounding.sampled_rows(rows, first.max_rows, ["v"])
        index = {"bin": bin_index(self._dialect, exp.column("v"), self._bins)}
        rows = self._once(select_from(self._once(rows), [*unit, *self._keys], index))
        rows = select_from(rows, ["*"]).where(is_present(exp.column("bin")))
        names = [f"s{at}" for at in range(len(self._all))]
        if not unit:
            return select_from(rows, self._cell, {name: literal(1) for name in names})
        count = lesser(exp.Count(this=exp.Star()), _big(_MOST_COUNTED))
        counts = {name: _double(count) for name in names}
        return self._kept(grouped(rows, ["unit", *self._cell], counts))

    def _kept(self, totals: exp.Select) -> exp.Select:
        """Apply the bounds on groups, and number each unit's cells from 1 as `turn`."""
        if not self._is_spread:
            return totals
        names = ["unit", *self._cell]
        totals = self._pass.bounding.kept_groups(totals)
        order, own = self._cell, {f"s{at}": exp.column(f"s{at}") for at in range(len(self._all))}
        if any(one.most_groups != UNBOUNDED for one in self._all):
            lot = {"lot": self._dialect.salted_hash(self._salt, self._keys)}
            totals, order = select_from(totals, [*names, *own], lot), ["lot", *order]
        totals = select_from(
            totals, [*names, *own], {"turn": over(exp.RowNumber(), ["unit"], order)}
        )
        for at, one in enumerate(self._all):
            if one.most_groups != UNBOUNDED:
                is_kept = exp.column("turn") <= one.most_groups
                own[f"s{at}"] = when(is_kept, own[f"s{at}"], literal(0))
        return select_from(totals, [*names, "turn"], own)

    def _as_integers(self, levelled: exp.Select) -> exp.Select:
        """`a` is the unit's total in parts of its level's norm."""
        wanted = dict.fromkeys(self._all.index(_vector(one)) for one in self._wanted)
        parts = {
            f"u{at}": exp.column(f"s{at}") / exp.column(f"b{at}") * literal(PARTS) for at in wanted
        }
        whole = {f"a{at}": toward_zero(exp.column(f"u{at}")) for at in wanted}
        levels = (f"l{at}" for at in range(len(self._all)))
        names = [*self._cell, *(["turn", "weight"] if self._is_spread else []), *levels]
        in_parts = self._once(select_from(levelled, names, parts))
        return self._once(select_from(in_parts, names, whole))

    def _by_level(self, integers: exp.Select) -> exp.Select:
        """Each statistic has its own levels, so it gets its own copy of each row."""

        def picked(columns: list[Node]) -> Node:
            branches = [exp.If(this=integer(at), true=x) for at, x in enumerate(columns)]
            return exp.Case(this=exp.column("statistic"), ifs=branches)

        def column(name: str, one: Capped) -> Node:
            return exp.column(f"{name}{self._all.index(_vector(one))}")

        def level(one: Capped | None) -> Node:
            if one is None:
                return integer(0)
            return column("l", one) + integer(LEVELS_IN_OCTAVE * _octaves(one))

        numbers = range(len(self._wanted))
        own = {
            "own_level": picked([level(one) for one in self._wanted]),
            "count_level": picked([level(one.counted_by) for one in self._wanted]),
            "a": picked([column("a", one) for one in self._wanted]),
            "is_first": when(exp.column("turn").eq(1), integer(1))
            if self._is_spread
            else integer(1),
            "weight": exp.column("weight") if self._is_spread else integer(WHOLE_UNIT),
        }
        copies = exp.values([(at,) for at in numbers], alias="copies", columns=["statistic"])
        rows = select_from(integers, [*self._cell, "statistic"], own).join(
            copies, join_type="cross", copy=False
        )
        rows = select_from(rows, ["*"], {"side": exp.func("SIGN", exp.column("a"))})
        sums = {
            "total": self._dialect.summed(exp.column("a")),
            "units": exp.Count(this=exp.column("is_first")),
            "weights": exp.Sum(this=exp.column("weight")),
        }
        by = [*self._cell, "statistic", "own_level", "count_level", "side"]
        return grouped(rows, by, sums).having(is_present(exp.column("own_level")), copy=False)

    def _once(self, select: exp.Select) -> exp.Select:
        return self._dialect.computed_once(select)


def _vector(one: Capped) -> Capped:
    """A sum and the sum of a mean may have the same totals, norm and integers in each unit."""
    return replace(one, counted_by=None)


def _octaves(one: Capped) -> int:
    """Values with a stated clip are scaled by a power of two, so that the largest is about 1."""
    return level_of(one.largest) // LEVELS_IN_OCTAVE if one.clip else 0


def _double(number: Node) -> Node:
    return exp.cast(number, "DOUBLE")


def _big(number: int) -> Node:
    return exp.cast(integer(number), "BIGINT")
