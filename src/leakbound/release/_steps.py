"""The steps of a release: look up, check, aggregate, charge, add noise, store and show.

`_compile` is imported only where a table is read, which spares a dry run SQLGlot's start-up time.
"""

import json
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial

from leakbound._core import checks
from leakbound._core.errors import BadData, BadValue
from leakbound._core.fields import Keys, given_keys
from leakbound._core.levels import ApproxDP, Cost, Level, PureDP, Share
from leakbound._core.neighbors import Neighbors
from leakbound._data.backends.base import Backend
from leakbound._data.columns import Column, Reading
from leakbound._data.locations import Location
from leakbound._ledger.balance import as_float
from leakbound._ledger.booking import Booking, StoredResult, plan_digest
from leakbound._ledger.costs import PoolChanged
from leakbound._ledger.fingerprint import Fingerprint
from leakbound._ledger.ledger import Ledger, balance_of, require_ledger_neighbors
from leakbound._ledger.statement import opening_in_words
from leakbound.release._queries.base import Query
from leakbound.release._results.answer import Status
from leakbound.release._results.result import Result, read_result, result_keys
from leakbound.release._statistics.statistics import Exact, Statistic
from leakbound.release._workload.answers import result_of
from leakbound.release._workload.counted import counted_in
from leakbound.release._workload.names import named, source_of
from leakbound.release._workload.pricing import outline, priced, unpriced
from leakbound.release._workload.recounts import size_checks, sizes_seen
from leakbound.release._workload.workload import NoisyStatistics, Workload

NO_DATA = "the data are not at hand, so they were not compared with those that it came from"
_NO_FINGERPRINT = (
    "it was stored with no fingerprint of its data, so it may be from others; "
    "new data need a new name"
)


@dataclass(frozen=True)
class PrivateData:
    """A table's place, how it is read, and what is declared about its privacy units."""

    location: Location
    reading: Reading
    neighbors: Neighbors
    unit: Column | None
    """The column that identifies the privacy unit, or None if each row is one."""
    size: int | None
    """The public number of privacy units."""


def checked_cost(cost: object) -> Cost:
    if not isinstance(cost, Cost):
        wanted = "a level, such as lb.ApproxDP(epsilon=1, delta=1e-6), a Share or an Accuracy"
        raise BadValue("cost", checks.complaint(wanted, cost))
    return cost


def checked_ledger(ledger: object) -> Ledger:
    return checks.instance("ledger", ledger, Ledger, "like lb.Ledger.open('budget.db')")


class PreparedRelease:
    """A workload for one table, ready to be run."""

    def __init__(self, data: PrivateData, queries: Sequence[Query], cost: Cost) -> None:
        self._data, self._queries, self._cost = data, named(queries), checked_cost(cost)
        self.workload = outline(self._build, cost)
        """What is measured. Its noise may wait on the ledger, as that of a share does."""
        if not data.location.returns_records:
            self.workload.require_aggregates_only()

    def run(self, ledger: Ledger, name: str | None) -> Result:
        return self.run_booked(self._booking(ledger, name))

    def run_booked(self, booking: Booking) -> Result:
        """Whatever could refuse the release comes before the charge, and all noise after it."""
        while True:
            # Nothing was charged or drawn, and each repeat follows a charge by another process.
            with suppress(PoolChanged):
                return self._run(booking)

    def _run(self, booking: Booking) -> Result:
        # Look up.
        if stored := booking.stored():
            return self._again(booking, stored)

        # Check.
        self.workload.require_storable()
        price = priced(self._build, self._cost, self.workload, *booking.standing())
        workload = price.workload
        booking.require_room(price.bill)

        with ExitStack() as table:
            # Aggregate.
            backend = table.enter_context(self._opened())
            exact, fingerprint = self._aggregate(workload, backend), self._fingerprint(backend)
            if not workload.reads_again(is_remote=not backend.dialect.returns_records):
                table.close()
            samplers = workload.samplers(exact)

            # Charge.
            opened = booking.charge(price.bill, workload.mechanism)

            # Add noise.
            noisy = workload.add_noise(exact, samplers, partial(self._scanned_again, backend))
            result = self._result(workload, booking.name, noisy)

        # Store. If another process was first, its result is the one that was paid for.
        text = json.dumps(result_keys(result), allow_nan=False)
        if stored := booking.store(text, fingerprint):
            return self._again(booking, stored, fingerprint)

        # Show.
        on_pool = opening_in_words(opened) if opened else ""
        return replace(self._shown(json.loads(text), "new"), _on_pool=on_pool)

    def dry_run(self, name: str | None, ledger: Ledger | None = None) -> Result:
        if ledger is None:
            workload = unpriced(self._build, self._cost, self.workload)
        elif isinstance(self._cost, PureDP | ApproxDP):
            workload = self.workload
        else:
            workload = priced(self._build, self._cost, self.workload, balance_of(ledger)).workload
        return self._with_plan(self._result(workload, name or "", None))

    def stored(self, ledger: Ledger, name: str | None) -> Result | None:
        """For a plan that names no data."""
        stored = self._booking(ledger, name).stored()
        return self._shown(stored.result, "stored", NO_DATA) if stored else None

    def _build(self, level: Level, slack: Fraction) -> Workload:
        data = self._data
        return Workload(self._queries, level, data.neighbors, data.unit, data.size, slack)

    def _result(self, workload: Workload, name: str, noisy: NoisyStatistics | None) -> Result:
        cost = workload.cost
        slack = as_float(workload.delta_used, "upper") if workload.slack else 0.0
        if slack and isinstance(cost, PureDP):
            cost, slack = ApproxDP(epsilon=cost.epsilon, delta=slack), 0.0
        share = self._cost.share if isinstance(self._cost, Share) else None
        return replace(result_of(workload, name, noisy), cost=cost, share=share, slack=slack)

    def _booking(self, ledger: Ledger, name: str | None) -> Booking:
        data = self._data
        require_ledger_neighbors(ledger, data.neighbors)
        # The data's place is no part of the plan: a file may move.
        plan = {
            "cost": vars(self._cost),
            "data": {
                "unit_column": data.unit and data.unit.name,
                "dataset_size": data.size,
                **given_keys(data.reading),
            },
            "queries": [query._keys() for query in self.workload.queries],
        }
        if name is None:
            # So a cell that is run again pays nothing. A name is published, so no row may enter it.
            source = source_of(data.location, ledger)
            name = f"{self.workload.queries[0].name[:40]} {plan_digest(plan, source)}"
        return Booking(ledger, name, plan)

    def _opened(self) -> AbstractContextManager[Backend]:
        return self._data.location.open(self.workload.columns, self._data.reading)

    def _aggregate(self, workload: Workload, backend: Backend) -> Exact:
        """The exact statistics, unless the data contradict what the plan declares."""
        from leakbound.release._compile.passes import Passes, count_units

        size, dialect = self._data.size, backend.dialect
        # Where each scan may see other rows, each must have the declared number of units.
        recounts = [] if dialect.has_repeatable_reads else size_checks(workload.statistics)
        passes = Passes(dict.fromkeys([*workload.statistics, *recounts]), workload.columns, dialect)
        if size is not None and count_units(backend, self._data.unit, workload.columns) != size:
            raise self._wrong_size()
        workload.require(passes.rehearse(backend))
        exact = passes.run(backend)
        if not dialect.has_repeatable_reads and sizes_seen(workload.statistics, exact) - {size}:
            raise self._wrong_size()
        workload.require(exact)
        return exact

    def _scanned_again(self, backend: Backend, statistics: Sequence[Statistic]) -> Exact:
        from leakbound.release._compile.passes import Passes

        return Passes(statistics, self.workload.columns, backend.dialect).run(backend)

    def _wrong_size(self) -> BadData:
        return BadData(
            f"does not have the {self._data.size:,} units that dataset_size declares; a blank row, "
            "or one with no id, does not count"
        )

    def _fingerprint(self, backend: Backend) -> Fingerprint:
        from leakbound.release._compile.fingerprint import fingerprint_of

        return fingerprint_of(backend, self.workload.columns)

    def _fingerprint_if_present(self) -> Fingerprint | None:
        data = self._data
        with data.location.open_if_present(self.workload.columns, data.reading) as backend:
            return self._fingerprint(backend) if backend else None

    def _again(
        self, booking: Booking, stored: StoredResult, fingerprint: Fingerprint | None = None
    ) -> Result:
        """The stored result, unless the data at hand are not those that it came from."""
        if stored.fingerprint is None:
            return self._shown(stored.result, "stored", _NO_FINGERPRINT)
        if (fingerprint := fingerprint or self._fingerprint_if_present()) is None:
            return self._shown(stored.result, "stored", NO_DATA)
        booking.require_same_data(stored, fingerprint)
        return self._shown(stored.result, "stored")

    def _shown(self, keys: Keys, status: Status, doubt: str = "") -> Result:
        result = read_result(keys, status)
        queries = self.workload.queries
        answers = {one.name: one._restored(result.queries[one.name]) for one in queries}
        return self._with_plan(replace(result, queries=answers, _doubt=doubt))

    def _with_plan(self, result: Result) -> Result:
        """With what the plan knows and a stored result does not: its file, and its keys' types."""
        answers, counted = {}, counted_in(self.workload)
        for name, answer in result.queries.items():
            keys = self.workload.rows[name].scope.keys
            listed = {key.column.name: list(key.column.listed.values()) for key in keys}
            answers[name] = replace(answer, _listed=listed, _counted=counted[name])
        return replace(result, queries=answers, _sources=(self._data.location.file,))
