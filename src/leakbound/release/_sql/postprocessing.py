"""All that follows the noisy aggregates, such as ratios, HAVING, ORDER BY and LIMIT.

It runs in a DuckDB session of its own, which holds only released values and public tables.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date, datetime
from typing import Any

import numpy as np

from leakbound._core.errors import BadArgument
from leakbound._data.backends.duckdb.backend import DuckDBBackend
from leakbound._data.columns import MEASURES, Reading
from leakbound._data.several import Request
from leakbound.release._results.answer import Answer, Row
from leakbound.release._results.frames import FrameColumn, column_of
from leakbound.release._sql.analysis.names import Named
from leakbound.release._sql.catalog import Catalog
from leakbound.release._sql.cautions import Cautions, Origins, origins_of
from leakbound.release._sql.emit.writer import Wanted, Writer
from leakbound.release._sql.intervals import field_of, interval, is_summed_over
from leakbound.release._sql.measurement import Aggregation
from leakbound.release._sql.relations import (
    Estimand,
    Ordering,
    Relation,
    Scan,
    Select,
    cells_of,
    definition,
)
from leakbound.release._sql.size import MOST_ROWS, TOO_MANY, JoinSizes
from leakbound.release._sql.terms import TAME, UNKNOWN_ORDER, Term, Type
from leakbound.release._sql.values import as_python, completed, read_as, typed_labels
from leakbound.release._statistics.scope import Group, Scope

_TEXTS = ("text", "prose", "id")
_SUFFIXES = ("", "_low", "_high", "_rank_error", "_caution")
_KINDS: dict[Type, type] = {"boolean": bool, "date": date, "moment": datetime, "number": float}


class PostProcessing:
    def __init__(self, result: Named, catalog: Catalog) -> None:
        select = result.relation
        assert isinstance(select, Select)
        assert all(x.privacy == "public" for x in select.walk() if isinstance(x, Scan))
        self._columns: list[tuple[str, str, Term]] = []
        self._origins: dict[str, Origins] = {}
        self._totals: dict[str, Term] = {}
        taken: set[str] = set()
        for name, term in result.columns:
            if term.type == "ordinal":
                raise BadArgument(f"the column {name!r} {UNKNOWN_ORDER}")
            while {name + suffix for suffix in _SUFFIXES} & taken:
                name += "_"
            for suffix, own in _with_uncertainty(term):
                taken.add(name + suffix)
                self._columns.append((name, suffix, own))
            if term.is_noisy:
                taken.add(f"{name}_caution")
                self._origins[name] = origins_of(term)
            elif summed := is_summed_over(term):
                self._totals[name] = summed
        # Rows that the query does not order come in the order of their keys.
        select.order += [
            Ordering(definition(term)[1]) for _, term in result.columns if not term.is_noisy
        ]
        writer = Writer(DuckDBBackend.dialect, catalog)
        wanted = [(term, _shown_as(term)) for _, _, term in self._columns]
        codes = [code for own in self._origins.values() for code in own.codes]
        codes += self._totals.values()
        self._sql, places = writer.ordered(select, [*wanted, *((x, x.type) for x in codes)])
        self._places = places[: len(wanted)]
        self._code_places = dict(zip(codes, places[len(wanted) :], strict=True))
        self._noisy, self.requests = writer.noisy, writer.scans.requests()
        self._select, self._tables = select, writer.scans.tables

    def prepare(
        self,
        database: DuckDBBackend,
        public: Sequence[list[tuple[Any, ...]]],
        aggregations: Sequence[Aggregation],
    ) -> None:
        """`public` has the rows of each request. The SQL is tried, so that it cannot fail later."""
        self._lengths = dict(zip(self._tables, map(len, public), strict=True))
        fewest = [sum(map(_fewest_groups, own.measured)) for own in aggregations]
        if self._sizes(aggregations, fewest).is_too_large:
            raise BadArgument(TOO_MANY)
        for request, rows in zip(self.requests, public, strict=True):
            _create(database, request.relation, _public_columns(request, rows), len(rows))
        for name, wanted in self._noisy.values():
            _create(database, name, {own: (type, []) for (_, type), own in wanted.items()}, 0)
        database.rows(self._sql)

    def table(
        self,
        database: DuckDBBackend,
        aggregations: Sequence[Aggregation],
        answers: Mapping[str, Answer],
        groups: Mapping[Scope, Sequence[Group]],
        stacked: Mapping[int, tuple[Sequence[Group], Mapping[Estimand, Sequence[Row]]]],
    ) -> dict[str, FrameColumn] | None:
        """`stacked` has, by its place, the rows of each aggregation that has grouping sets.

        It is None if the selected keys or the noisy values make the joins too large.
        """
        lengths = []
        released = [
            stacked.get(place)
            or (groups[own.scope], {one: rows_of(one, own, answers) for one in own.queries})
            for place, own in enumerate(aggregations)
        ]
        pairs = list(zip(aggregations, released, strict=True))
        cautions = Cautions(
            {
                (own.noisy, one): rows.get(one, ())
                for own, (_, rows) in pairs
                for one in own.noisy.measures
            }
        )
        for own, (every, rows) in pairs:
            name, wanted = self._noisy[own.noisy]
            kept = [at for at, x in enumerate(every) if own.levels or is_shown(own, x, rows, at)]
            columns = {
                column: (read[1], _cells(own, read, every, rows, kept, cautions))
                for read, column in wanted.items()
            }
            _create(database, name, columns, len(kept))
            lengths.append(len(kept))
        sizes = self._sizes(aggregations, lengths)
        beyond = f"SELECT 1 FROM ({self._sql}) LIMIT 1 OFFSET {MOST_ROWS}"
        if sizes.is_too_large or (sizes.most > MOST_ROWS and database.rows(beyond)):
            return None
        found = database.rows(self._sql, "Post-processing")
        table: dict[str, FrameColumn] = {}
        last = {name: suffix for name, suffix, _ in self._columns}
        for (name, suffix, term), at in zip(self._columns, self._places, strict=True):
            origins = self._origins.get(name, Origins())
            places = [self._code_places[code] for code in origins.codes]
            codes = [[row[x] for x in places] for row in found] if places else [[]] * len(found)
            # COALESCE or CASE would take a value that is withheld for that of an empty group.
            cells = [
                None if cautions.withholds(origins, own) else row[at]
                for row, own in zip(found, codes, strict=True)
            ]
            if suffix in ("_low", "_high"):
                table[name + suffix] = _end(cells, table[name], suffix)
            else:
                table[name + suffix] = _column(cells, term)
            if name in self._totals:
                place = self._code_places[self._totals[name]]
                table[name] = replace(table[name], totals=tuple(bool(x[place]) for x in found))
            if suffix == last[name] and name in self._origins:
                texts = [cautions.in_row(origins, own) for own in codes]
                if any(texts):
                    table[f"{name}_caution"] = FrameColumn(str, texts)
        return table

    def _sizes(self, aggregations: Sequence[Aggregation], lengths: Sequence[int]) -> JoinSizes:
        scans = (x for x in self._select.walk() if isinstance(x, Scan))
        leaves: dict[Relation, float] = {x: self._lengths[x.table] for x in scans}
        leaves |= {own.noisy: rows for own, rows in zip(aggregations, lengths, strict=True)}
        keys: dict[tuple[Relation, int], float] = {
            (own.noisy, at): len(key.cells)
            for own in aggregations
            for at, key in enumerate(own.partitions.keys)
            if key.cells
        }
        return JoinSizes(self._select, leaves, keys)


def _fewest_groups(own: Aggregation) -> int:
    """Those that the plan shows. How many are selected privately is known after the charge."""
    keys, allowed = own.partitions.keys, own.partitions.allowed
    if own.scope.is_private:
        return 1
    alone = (key for at, key in enumerate(keys) if not any(at in places for places in allowed))
    return math.prod([*map(len, allowed.values()), *(len(key.cells or ()) for key in alone)])


def _with_uncertainty(term: Term) -> Iterator[tuple[str, Term]]:
    select, inner = definition(term)
    yield "", term
    if ends := interval(inner):
        yield from zip(("_low", "_high"), map(select.add, ends), strict=True)
    elif ranks := field_of(term, "rank_error"):
        yield "_rank_error", ranks


def _shown_as(term: Term) -> Type:
    is_text = term.type in ("cell", "null") and term.is_raw
    return "text" if is_text or term.stored == "integer" else term.type


def rows_of(measure: Estimand, own: Aggregation, answers: Mapping[str, Answer]) -> Sequence[Row]:
    """One for each group."""
    rows = answers[own.queries[measure].name].rows
    if measure.function == "quantile":
        return [row for row in rows if row.keys["quantile"] == measure.level]
    return rows


def is_shown(
    own: Aggregation, group: Group, rows: Mapping[Estimand, Sequence[Row]], at: int
) -> bool:
    keys = own.partitions.keys
    if not own.partitions.has(group):
        return False
    if own.scope.is_private or all(
        keys[x].value(group[x]) is not None for x in own.partitions.unlisted_nulls
    ):
        return True
    totals = [
        row[at] for one, row in rows.items() if one.function in ("count", "units", "values", "sum")
    ]
    return not totals or any(map(_is_clear_of_zero, totals))


def _is_clear_of_zero(row: Row) -> bool:
    """Noise alone reaches twice its 95% error once in 400 times at most."""
    if row.value is None or row.low is None or row.high is None:
        return False
    return abs(row.value) > 2 * min(row.high - row.value, row.value - row.low)


def _cells(
    own: Aggregation,
    wanted: Wanted,
    groups: Sequence[Group],
    rows: Mapping[Estimand, Sequence[Row]],
    kept: Sequence[int],
    cautions: Cautions,
) -> list[Any]:
    output = own.noisy.outputs[wanted[0]]
    if output.op == "estimate":
        measure, name = output.value
        if name == "caution":
            return [cautions.code(rows[measure][at]) for at in kept]
        cells = [getattr(rows[measure][at], name) for at in kept]
        least, most = 2.0 ** TAME[0], 2.0 ** TAME[1]
        return [x and (None if abs(x) >= most else x if abs(x) >= least else 0) for x in cells]
    if output.op == "grouping":
        # Such a group ends in its set.
        sets: list[Any] = [groups[at][-1] for at in kept]
        return [sum((x not in one) << n for n, x in enumerate(output.value[::-1])) for one in sets]
    key = own.partitions.keys[output.value]
    cells = [groups[at][output.value] for at in kept]
    reading = next((table.reading for table, _ in cells_of(key.term)), Reading())
    if wanted[1] not in _TEXTS:
        reading = completed(reading, set(cells))
    read = {cell: read_as(key.value(cell), key.type, wanted[1], reading) for cell in set(cells)}
    return [read[cell] for cell in cells]


def _public_columns(
    request: Request, rows: list[tuple[Any, ...]]
) -> dict[str, tuple[Type, list[Any]]]:
    return {
        f"c{at}": ("number" if column.kind in MEASURES else "text", [row[at] for row in rows])
        for at, column in enumerate(request.columns)
    }


def _create(
    database: DuckDBBackend, name: str, columns: Mapping[str, tuple[Type, list[Any]]], size: int
) -> None:
    arrays, listed = {"place": np.arange(size)}, ["place"]
    for column, (type, cells) in columns.items():
        if type in _TEXTS:
            arrays[column] = np.array(["" if x is None else str(x) for x in cells], dtype=object)
            listed.append(f"nullif(CAST({column} AS VARCHAR), '') AS {column}")
        else:
            arrays[column] = np.array(cells, dtype=float)
            number = f"CASE WHEN isfinite({column}) THEN {column} END"
            listed.append(f"{number}{' <> 0' if type == 'boolean' else ''} AS {column}")
    database.connection.register("released", arrays)
    database.rows(
        f"CREATE OR REPLACE TEMP TABLE {name} AS SELECT {', '.join(listed)} FROM released"
    )


def _column(cells: list[Any], term: Term) -> FrameColumn:
    type = _shown_as(term)
    if type == "text":
        return column_of(typed_labels(cells) if term.is_raw else cells)
    if type == "number" and term.is_noisy and not term.is_whole:
        return FrameColumn(float, cells)
    values: list[Any] = [as_python(cell, type) for cell in cells]
    if any(isinstance(value, datetime) for value in values):
        values = [
            x and (x if isinstance(x, datetime) else datetime(*x.timetuple()[:3])) for x in values
        ]
    return column_of(values, int if term.is_whole else _KINDS.get(type, float))


def _end(cells: list[Any], values: FrameColumn, suffix: str) -> FrameColumn:
    infinite = math.inf if suffix == "_high" else -math.inf
    ends = [
        None if value is None else infinite if end is None else end
        for end, value in zip(cells, values.cells, strict=True)
    ]
    if values.kind is int:
        return column_of(
            [x if x is None or math.isinf(x) else as_python(x, "number") for x in ends], int
        )
    return FrameColumn(float, ends)
