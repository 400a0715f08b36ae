"""`leakbound release`: differentially private statistics of a table, charged to a ledger."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from leakbound._cli.options import AsJson, PlanPath, ReportPath, command, flag, given
from leakbound._cli.publishing import paying, require_outputs, say_what_is_left, show
from leakbound._cli.values import Files, OptionalFile, Switch, number, text
from leakbound._core.errors import BadArgument, BadValue, located
from leakbound._core.fields import Keys
from leakbound._core.levels import Cost, cost_from_keys
from leakbound._ledger.ledger import Ledger, require_ledger_neighbors
from leakbound._plan.document import read_document
from leakbound._plan.release_plan import ReleasePlan, read_release_plan
from leakbound._plan.sql_plan import has_sql, read_sql_plan
from leakbound.release._consistent.declarations import read_declarations
from leakbound.release._results.consistency import require_possible
from leakbound.release._results.result import Result
from leakbound.release._table import prepare
from leakbound.release._workload.counted import counted_in

app = command("release")


@app.default
def release(
    plan: PlanPath,
    /,
    *,
    ledger: OptionalFile = None,
    data: Annotated[str | None, text("FILE")] = None,
    engine: Annotated[str | None, text("URL")] = None,
    table: Annotated[str | None, text("NAME")] = None,
    share: Annotated[Any, number("A share of the ledger, in place of the plan's cost.")] = None,
    error: Annotated[Any, number("In place of a cost, the 95% error of each query.")] = None,
    consistent: Switch = False,
    dry_run: Switch = False,
    output: Files = None,
    report: ReportPath = None,
    as_json: AsJson = False,
) -> None:
    """Publish differentially private statistics of a table.

    The plan names the table, the privacy unit, the queries and their privacy cost,
    which is charged to the ledger. Running the same plan again shows the stored
    result, at no cost. Other data need a new name.

    For example:
      leakbound release examples/spending.toml --dry-run
      leakbound ledger init budget.db --epsilon 3 --delta 1e-5 --unit person
      leakbound release examples/spending.toml --ledger budget.db --output out.csv

    Args:
        ledger: The privacy budget that pays for the release. Required, except in a dry run.
        data: The table's file, in place of the plan's. Of several, one as NAME=FILE.
        engine: PostgreSQL or a Spark master, in place of the plan's.
        table: A table of the engine's, in place of the plan's.
        consistent: Make the counts non-negative integers that add up. It costs nothing.
        dry_run: Show the sensitivity and noise, but read no row and spend nothing.
        output: Also write the result as .csv or .json. May be repeated.
    """
    keys = given(share=share, error=error)
    cost = cost_from_keys(keys, flag) if keys else None
    if has_sql(document := read_document(plan)):
        if table is not None:
            raise BadValue("table", "is for a plan of one table; name it under [data.tables]")
        if consistent or document.get("consistent", False) is not False:
            raise BadValue("consistent", "is not for SQL; group by ROLLUP, CUBE or GROUPING SETS")
        name, query = read_sql_plan(plan, document, data, engine, cost)
        own = read_sql_plan(plan, document, None, engine, cost)[1].files if data else ()
        require_outputs(output, report, [plan, ledger, *query.files, *own])
        book = Ledger.open(ledger) if ledger else None
        result = query.dry_run(name, book) if dry_run else query.run(paying(book), name)
    else:
        loaded = read_release_plan(plan, data, engine, table)
        inputs = [plan, ledger, loaded.data if isinstance(loaded.data, Path) else None]
        if (output or report) and (data is not None or table is not None):
            inputs.append(_own_table(plan))
        require_outputs(output, report, inputs)
        book = Ledger.open(ledger) if ledger else None
        if consistent and loaded.consistent is None:
            loaded = replace(loaded, consistent={})
        result = _of_one_table(plan, loaded, cost or loaded.cost, book, dry_run)
        if loaded.consistent is not None and not dry_run:
            result = _made_consistent(result, loaded.consistent)
    show(result, output, report, as_json)
    say_what_is_left(book, ledger)


def _of_one_table(
    plan: Path, loaded: ReleasePlan, cost: Cost, book: Ledger | None, dry_run: bool
) -> Result:
    with located(str(plan)):
        prepared = prepare(loaded.table, loaded.queries, cost)
        if book:
            require_ledger_neighbors(book, prepared.workload.neighbors)
        if loaded.consistent is not None:
            with located("consistent"):
                declared = read_declarations(**loaded.consistent)
                require_possible(counted_in(prepared.workload), declared)
        if dry_run:
            return prepared.dry_run(loaded.name, book)
    if loaded.data is not None:
        return prepared.run(paying(book), loaded.name)
    if stored := prepared.stored(paying(book), loaded.name):
        return stored
    raise BadArgument(f"{plan}: data: path is missing; add it, or give --data")


def _made_consistent(result: Result, arguments: Keys) -> Result:
    """Keys that were selected privately can make the model too large only after the charge."""
    with located(f"{result.name!r} is stored, and can be shown for nothing without `consistent`"):
        return result.consistent(**arguments)


def _own_table(plan: Path) -> Path | None:
    """The file that the plan names, which is still a table when a flag takes its place."""
    path = read_document(plan).get("data", {}).get("path")
    if not isinstance(path, str) or "\0" in path:
        return None
    return plan.parent / os.path.expanduser(path)
