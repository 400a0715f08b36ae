"""One query of a database: analyzed against its tables' headers, and then run as any release is."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from sqlglot import exp

from leakbound._core import checks
from leakbound._core.errors import BadArgument, BadData, BadValue, LeakboundError
from leakbound._core.fields import Keys, given_keys
from leakbound._core.levels import ApproxDP, Cost, PureDP
from leakbound._core.neighbors import Neighbors
from leakbound._data.backends.base import Backend
from leakbound._data.backends.duckdb.backend import open_beside
from leakbound._data.cells import CLEAN
from leakbound._data.several import Request, load_all, open_engine_of, schema_of
from leakbound._data.stored import TableSchema
from leakbound._data.values import MOST_CELLS, settled
from leakbound._ledger.booking import Booking, plan_digest
from leakbound._ledger.fingerprint import Fingerprint
from leakbound._ledger.ledger import Ledger, require_ledger_neighbors
from leakbound.release._compile.single_scan import fingerprint_alone, in_one_scan
from leakbound.release._results.result import Result, read_result
from leakbound.release._sql.analysis.names import Named
from leakbound.release._sql.analysis.queries import analyze
from leakbound.release._sql.catalog import Catalog, DeclaredTable
from leakbound.release._sql.emit.writer import Writer
from leakbound.release._sql.measurement import (
    Aggregation,
    StatedBounds,
    aggregations_of,
    clean_sql,
    queries_of,
)
from leakbound.release._sql.partitions import GivenKeys, is_named, partitions_of
from leakbound.release._sql.postprocessing import PostProcessing
from leakbound.release._sql.relations import Noisy, Select, Source
from leakbound.release._sql.size import TOO_MANY
from leakbound.release._sql.subtotals import reconciled
from leakbound.release._sql.syntax import Node, written
from leakbound.release._sql.terms import Term, TooComplex, Type, apply, number
from leakbound.release._statistics.statistics import Exact
from leakbound.release._steps import NO_DATA, PreparedRelease, PrivateData
from leakbound.release._workload.names import source_of
from leakbound.release._workload.workload import NoisyStatistics, Workload


@dataclass(frozen=True, kw_only=True)
class PreparedQuery:
    tree: Node
    tables: dict[str, DeclaredTable]
    neighbors: Neighbors
    cost: Cost
    keys: GivenKeys
    bounds: StatedBounds

    def run(self, ledger: Ledger, name: str | None) -> Result:
        booking = self.booking(ledger, name)
        stored = booking.stored()
        try:
            with self._opened() as release:
                return release.run_booked(booking)
        except LeakboundError as error:
            if not (stored and any(table.location.is_absent(error) for table in self._named())):
                raise
        return replace(read_result(stored.result, "stored"), _doubt=NO_DATA, _sources=self.files)

    def dry_run(self, name: str | None, ledger: Ledger | None = None) -> Result:
        if ledger is not None:
            require_ledger_neighbors(ledger, self.neighbors)
        with self._opened() as release:
            return release.dry_run(name, ledger)

    @property
    def files(self) -> tuple[Path, ...]:
        return tuple(filter(None, (table.location.file for table in self.tables.values())))

    def booking(self, ledger: Ledger, name: str | None) -> Booking:
        """It needs no table, so a stored result outlasts them, and a file may move."""
        require_ledger_neighbors(ledger, self.neighbors)
        tables = sorted(self._named(), key=lambda table: table.name)
        plan: Keys = {
            "cost": vars(self.cost),
            "data": {
                f"table {table.name}": {
                    "public": table.is_public,
                    "link": [table.link, *table.target],
                    **given_keys(table.reading),
                }
                for table in tables
            },
            "sql": written(self.tree),
            "keys": settled(sorted(self.keys.items(), key=lambda item: item[0]), for_json=True),
            **settled(vars(self.bounds)),
        }
        if name is None:
            source = ", ".join(source_of(table.location, ledger) for table in tables)
            name = f"sql {plan_digest(plan, source)}"
        return Booking(ledger, name, plan)

    def _named(self) -> list[DeclaredTable]:
        """The tables that the query may read, and their ancestors."""
        catalog = Catalog(self.tables, self.neighbors.unit, lambda _: TableSchema([]))
        names = (".".join(x.name for x in node.parts) for node in self.tree.find_all(exp.Table))
        found = [table for name in names if (table := catalog.find(name))]
        for table in found:
            found += filter(None, [catalog.parent(table)])
        return list(dict.fromkeys(found))

    @contextmanager
    def _opened(self) -> Iterator["_Release"]:
        mentioned = {node.name for node in self.tree.find_all(exp.Identifier)}
        with ExitStack() as stack:

            @cache
            def engine() -> Backend:
                """A query that is refused on its face starts none."""
                first = next(iter(self.tables.values()))
                return stack.enter_context(open_engine_of(first.location))

            @cache
            def schema(table: DeclaredTable) -> TableSchema:
                hints = mentioned if table.link is None else [table.link]
                return schema_of(engine(), table.location, table.reading, hints)

            catalog = Catalog(self.tables, self.neighbors.unit, schema)
            try:
                result = analyze(self.tree, catalog)
                release = _Release(self, result, catalog, engine(), stack)
            except RecursionError:
                raise TooComplex("the query is nested too deeply; simplify it") from None
            yield release


class _Release(PreparedRelease):
    """Until it is run, it reads only headers and public tables."""

    def __init__(
        self,
        query: PreparedQuery,
        result: Named,
        catalog: Catalog,
        backend: Backend,
        stack: ExitStack,
    ) -> None:
        self._query, self._catalog, self._backend = query, catalog, backend
        found = [one for one in result.relation.walk() if isinstance(one, Noisy)]
        _require_known(query.keys, found)
        partitions = {noisy: partitions_of(noisy, query.keys, self._fetch) for noisy in found}
        self._aggregations = aggregations_of(partitions, query.neighbors, query.bounds)
        _require_delta(self._aggregations, query.cost)
        self._after = PostProcessing(result, catalog)
        self._public = [self._whole(request) for request in self._after.requests]
        self._local = stack.enter_context(open_beside(backend))
        self._after.prepare(self._local, self._public, self._aggregations)
        first = next(iter(query.tables.values()))
        unit = self._aggregations[0].scope.unit
        data = PrivateData(first.location, first.reading, query.neighbors, unit, None)
        super().__init__(data, queries_of(self._aggregations), query.cost)
        writer = Writer(backend.dialect, catalog)
        self._clean = clean_sql(self._aggregations, self.workload.columns, writer, backend.dialect)
        selects = (x for own in found for x in own.rows.walk() if isinstance(x, Select))
        self._lookups = [_repeats(x, writer) for own in selects for x in own.sources if x.unique_on]
        self._keys = list(writer.scans.keys())
        self._requests = writer.scans.requests()

    def _fetch(self, select: Select, columns: Sequence[tuple[Term, Type]]) -> list[tuple[Any, ...]]:
        assert select.privacy == "public"
        writer = Writer(self._backend.dialect, self._catalog)
        return self._public_rows(writer.query(columns, select), writer.scans.requests())

    def _whole(self, request: Request) -> list[tuple[Any, ...]]:
        return self._public_rows(f"SELECT * FROM {request.relation}", [request])

    def _public_rows(self, sql: str, requests: Sequence[Request]) -> list[tuple[Any, ...]]:
        load_all(self._backend, requests)
        if len(rows := self._backend.rows(f"{sql} LIMIT {MOST_CELLS + 1}")) > MOST_CELLS:
            raise BadArgument(
                f"a public table gives more than {MOST_CELLS:,} keys or rows to the result; filter "
                'it, or have the key selected privately with keys={name: "private"}'
            )
        return rows

    @contextmanager
    def _opened(self) -> Iterator[Backend]:
        load_all(self._backend, self._requests)
        for relation, cell, fault in self._keys:
            if self._backend.has_repeats(relation, cell):
                raise BadData(fault)
        if any(self._backend.rows(sql, "Checking keys") for sql in self._lookups):
            raise BadData(
                "each row is a privacy unit, and a join would copy it, since a public table has "
                "two rows with the same key; remove the repeats, or name a unit"
            )
        self._backend.define(CLEAN, self._clean)
        self._scanned: Fingerprint | None = None
        yield self._backend

    def _aggregate(self, workload: Workload, backend: Backend) -> Exact:
        """The joins are made once, if the engine can hold what they give."""
        if found := in_one_scan(backend, workload.statistics, workload.columns):
            exact, self._scanned = found
            workload.require(exact)
            return exact
        backend.hold(CLEAN, self._clean)
        return super()._aggregate(workload, backend)

    def _fingerprint(self, backend: Backend) -> Fingerprint:
        """Of the rows that are aggregated, and of all that public tables add to the result."""
        scopes = [own.scope for own in self._aggregations]
        rows = self._scanned or fingerprint_alone(backend, scopes, self.workload.columns)
        keys = [key.cells for own in self._aggregations for key in own.partitions.keys]
        public = repr([keys, *(sorted(map(repr, own)) for own in self._public)])
        return replace(
            rows, summary=f"{rows.summary} {hashlib.sha256(public.encode()).hexdigest()}"
        )

    def _fingerprint_if_present(self) -> Fingerprint | None:
        with self._opened() as backend:
            return self._fingerprint(backend)

    def _result(self, workload: Workload, name: str, noisy: NoisyStatistics | None) -> Result:
        result = super()._result(workload, name, noisy)
        groups = noisy.groups if noisy else {own.scope: [] for own in workload.rows.values()}
        answers, stacked = reconciled(self._aggregations, result.queries, groups)
        table = self._after.table(self._local, self._aggregations, answers, groups, stacked)
        if table is None:
            # The release is paid for by now, so its aggregates are kept.
            note = f"The aggregates are shown in place of the query's rows, since {TOO_MANY}."
            answers = {own: replace(x, notes=(note, *x.notes)) for own, x in answers.items()}
        elif not noisy:
            table = {own: replace(column, cells=[]) for own, column in table.items()}
        return replace(result, queries=answers, _table=table)

    def _with_plan(self, result: Result) -> Result:
        return replace(result, _sources=self._query.files)


def _repeats(source: Source, writer: Writer) -> str:
    rows = Select.over(source.relation)
    keys = [rows.add(apply("same", key.type, key)) for key in source.unique_on]
    groups = Select(sources=[Source(rows)], group=keys)
    count = groups.add(apply("aggregate", "number", number(1), value=("count", None)))
    counted = writer.query([(count, "number"), *((groups.add(x), x.type) for x in keys)], groups)
    tests = ["x0 > 1", *(f"x{at} IS NOT NULL" for at in range(1, len(keys) + 1))]
    return f"SELECT 1 FROM ({counted}) AS counted WHERE {' AND '.join(tests)} LIMIT 1"


def _require_delta(aggregations: Sequence[Aggregation], cost: Cost) -> None:
    """Any other cost leaves the delta to the ledger."""
    keys = (key for own in aggregations for key in own.partitions.keys)
    private = [key.column.name for key in keys if key.cells is None]
    if private and (isinstance(cost, PureDP) or (isinstance(cost, ApproxDP) and not cost.delta)):
        raise BadArgument(
            f"the keys of {private[0]!r} are not listed, so they are selected privately, which "
            "needs a cost with a delta above 0; give one, or list them in `keys` or in WHERE"
        )


def _require_known(keys: GivenKeys, found: Sequence[Noisy]) -> None:
    for names in keys:
        if not any(
            all(any(is_named(own, at, name) for at in range(len(own.keys))) for name in names)
            for own in found
        ):
            known = [name for own in found for names in own.key_names for name in names if name]
            way_out = checks.suggestion(names[0], known) or "; name it by its alias in the query"
            raise BadValue("keys", f"has {', '.join(names)!r}, which is not in GROUP BY{way_out}")
