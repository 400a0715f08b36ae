"""A posterior model's input: its records from DuckDB, or sufficient statistics from an engine.

Before it is summed, a record is rounded to one that is still within the model's bounds. So the
draw is from the exact posterior of valid records, and the model's guarantee holds as it is.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cached_property, reduce
from itertools import combinations_with_replacement, product
from operator import add
from typing import Any

import numpy as np
from sqlglot import exp

from leakbound._core.errors import BadData
from leakbound._data.backends.base import Backend
from leakbound._data.backends.dialect import Dialect
from leakbound._data.backends.expressions import (
    Node,
    clipped,
    grouped,
    integer,
    is_present,
    lesser,
    literal,
    select_from,
    when,
)
from leakbound._data.columns import Column
from leakbound._data.records import (
    INCOMPLETE,
    UNDECLARED,
    Field,
    SufficientStatistics,
    Sums,
    fetch_records,
    require_valid,
)
from leakbound._numerics.rounding import Floats
from leakbound.release._compile.aggregation import AggregationPass
from leakbound.release._compile.arithmetic import rounded, toward_zero
from leakbound.release._statistics.model_rows import Ranked, RankedRecords
from leakbound.release._statistics.scope import Condition
from leakbound.release._statistics.statistics import ModelRecords

_ONE = 2**30
"""The integer that stands for 1. A product of two fits in 64 bits."""


class ModelPass(ABC):
    def __init__(
        self, records: ModelRecords, columns: Sequence[Column], dialect: Dialect, salt: int
    ) -> None:
        self._records, self._columns, self._dialect = records, columns, dialect
        self._pass = AggregationPass(records.scope, columns, dialect, salt)
        self._fields = {f"v{at}": field for at, field in enumerate(records.fields)}
        self._cells = {name: self._pass.cell(field.column) for name, field in self._fields.items()}

    def run(self, backend: Backend) -> Floats | Sums | Ranked:
        under = self._read(backend)
        if not isinstance(self._records, RankedRecords):
            return under(self._records.max_rows)
        sizes = grouped(self._complete_rows(), ["unit"], {"records": exp.Count(this=exp.Star())})
        units = grouped(sizes, ["records"], {"units": exp.Count(this=exp.Star())})
        found = backend.rows(units.sql(self._dialect.name), "Counting each unit's rows")
        return Ranked(dict(found), under, len(under(self._records.max_rows)))

    @abstractmethod
    def _read(self, backend: Backend) -> Callable[[int], Floats | Sums]:
        """What is kept under a `max_rows`: the stated one, or any of the choices."""

    def rehearse(self, backend: Backend) -> Sums | None:
        """Refuse invalid records before anything is added up, if `run` does not do so itself."""
        return None

    def _valid(self) -> list[Node]:
        return [is_present(cell) for cell in self._cells.values()]

    def _complete_rows(self) -> exp.Select:
        return self._pass.rows(self._cells).where(*self._valid())

    @property
    def _bands(self) -> list[str]:
        """If `max_rows` is to be chosen, the column with the least choice that keeps a row."""
        return ["band"] if isinstance(self._records, RankedRecords) else []

    def _kept(self) -> exp.Select:
        rows, records, names = self._complete_rows(), self._records, list(self._cells)
        if isinstance(records, RankedRecords):
            band, place = exp.Case(), exp.column("place")
            for most in records.choices:
                band = band.when(place <= most, integer(most), copy=False)
            placed = self._pass.bounding.with_places(rows, names)
            return select_from(placed, names, {"band": band}).where(place <= records.max_rows)
        if records.scope.unit:
            return self._pass.bounding.kept_rows(rows, records.max_rows, names)
        return rows


class RecordsPass(ModelPass):
    """Fetches the records that contribution bounding keeps."""

    def _read(self, backend: Backend) -> Callable[[int], Floats]:
        records, rows = self._records, self._pass.rows(self._cells)
        where = (
            rows.args["where"].this.sql(self._dialect.name) if rows.args.get("where") else "true"
        )
        require_valid(
            backend, records.fields, self._columns, where=where, complete=records.complete
        )
        sql = select_from(self._kept(), [*self._cells, *self._bands]).sql(self._dialect.name)
        bands = [Field(Column(name, "number")) for name in self._bands]
        found = fetch_records(backend, sql, [*records.fields, *bands])
        return lambda most: found[found[:, -1] <= most, :-1] if bands else found


class SumsPass(ModelPass):
    """Computes sufficient statistics, for an engine that only aggregates may leave."""

    def _read(self, backend: Backend) -> Callable[[int], Sums]:
        found = backend.rows(self._sums, "Adding up for a model")
        if not self._bands:
            return lambda _: self._added(found)
        return lambda most: self._added([own for band, *own in found if band <= most])

    def _added(self, found: Sequence[Sequence[Any]]) -> Sums:
        if not self._summary.bounds:
            counts: Counter[tuple[Any, ...]] = Counter()
            for *cells, count in found:
                counts[tuple(cells)] += count
            labels = product(*(field.labels or () for field in self._records.fields))
            totals = np.array([counts[label] for label in labels], dtype=float)
            return Sums(counts.total(), totals)
        size = len(self._entries())
        count, *products = (
            sum(int(row[at] or 0) for row in found) for at in range(1 + size * (size + 1) // 2)
        )
        # A rounded sum could move by more than one record's bound.
        upper = np.zeros((size, size), dtype=object)
        upper[np.triu_indices(size)] = [Fraction(total, _ONE**2) for total in products]
        return Sums(count, upper + np.triu(upper, 1).T)

    def rehearse(self, backend: Backend) -> Sums:
        """Refuse what `require_valid` would, and count the records that will be kept."""
        backend.rehearse(self._sums)
        faults: list[tuple[Column, str, Node]] = []
        for field, is_valid in zip(self._records.fields, self._valid(), strict=True):
            if field.labels:
                faults.append((field.column, UNDECLARED, exp.not_(is_valid)))
            if self._records.complete:
                is_missing = self._pass.test(Condition(field.column, "missing"))
                faults.append((field.column, INCOMPLETE, is_missing))
        tests = [exp.and_(*self._valid()), *(test for _, _, test in faults)]
        marks = {f"m{at}": when(test, integer(1)) for at, test in enumerate(tests)}
        rows = self._pass.rows(marks)
        counts: dict[str, Node] = {name: exp.Count(this=exp.column(name)) for name in marks}
        if self._records.scope.unit:
            rows = grouped(rows, ["unit"], counts)
            most = integer(self._records.max_rows)
            counts = {name: self._dialect.summed(lesser(exp.column(name), most)) for name in marks}
        count, *found = backend.rows(grouped(rows, [], counts).sql(self._dialect.name))[0]
        for (column, fault, _), times in zip(faults, found, strict=True):
            if times:
                raise BadData(f"column {column.name!r}: a cell {fault}")
        return Sums(int(count or 0), np.empty(0))

    def _valid(self) -> list[Node]:
        return [
            self._pass.test(
                Condition(field.column, "one_of" if field.labels else "present", field.labels or ())
            )
            for field in self._records.fields
        ]

    @property
    def _summary(self) -> SufficientStatistics:
        assert self._records.summary
        return self._records.summary

    @cached_property
    def _sums(self) -> str:
        # A label was checked before, but a table with no snapshot may have gained one since.
        rows, sums = self._kept(), {"n": exp.Count(this=exp.Star())}
        if not self._summary.bounds:
            return grouped(rows, [*self._bands, *self._fields], sums).sql(self._dialect.name)
        entries = self._entries()
        rows = self._dialect.computed_once(select_from(rows, self._bands, entries))
        # No vector is longer than this, its last entry aside.
        if self._summary.norm**2 < len(self._fields):
            rows = self._shrunk(rows, list(entries))
        for first, second in combinations_with_replacement(entries, 2):
            sums[first + second] = self._dialect.summed(exp.column(first) * exp.column(second))
        return grouped(rows, self._bands, sums).sql(self._dialect.name)

    def _entries(self) -> dict[str, Node]:
        one, bounds = exp.cast(integer(_ONE), "BIGINT"), iter(self._summary.bounds)
        entries: list[Node] = [one]
        for name, field in self._fields.items():
            cell = exp.column(name)
            if field.labels:
                labels = map(self._dialect.cell, field.labels)
                entries += [when(cell.eq(label), one, integer(0)) for label in labels]
                continue
            low, high = next(bounds)
            centred = clipped(cell, (low, high)) - literal(low / 2 + high / 2)
            step = Fraction(high - low) / (2 * _ONE)
            entries.append(rounded(self._dialect, centred, step, -_ONE, _ONE))
        return {f"e{at}": entry for at, entry in enumerate(entries)}

    def _shrunk(self, rows: exp.Select, names: Sequence[str]) -> exp.Select:
        """Entries are cut towards zero, and the margin is far more than the round-off."""
        floats: dict[str, Node] = {name: exp.cast(exp.column(name), "DOUBLE") for name in names}
        length = exp.Sqrt(this=reduce(add, (floats[name] * floats[name] for name in names[:-1])))
        longest = literal(self._summary.norm * _ONE * (1 - 2**-40))
        weight = {"weight": exp.func("LEAST", longest / length, literal(1))}
        weighed = self._dialect.computed_once(select_from(rows, ["*"], weight))
        shrunk = {}
        for name, entry in floats.items():
            shrunk[name] = toward_zero(entry * exp.column("weight"))
        return self._dialect.computed_once(select_from(weighed, self._bands, shrunk))
