"""The DuckDB backend: bounded in memory, offline, and quiet about the data."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import duckdb

from leakbound._core.errors import BadData, LeakboundError
from leakbound._core.progress import progress
from leakbound._data.backends.base import Backend
from leakbound._data.backends.duckdb.dialect import DuckDBDialect
from leakbound._data.cells import CLEAN, CellReader, layered
from leakbound._data.columns import Column, Raw, Reading
from leakbound._data.grammar import TIDY
from leakbound._data.scratch import scratch_folder

MEMORY_LIMIT = "2.5GB"
"""Beyond it, work spills to the scratch folder."""
NUMBERED = "numbered"
"""`CLEAN`, with the place of each row as `row`."""
_FIRST_ROWS = 2000
"""A shortcut is tried on these before the whole table."""
_SESSION = """
    SET python_enable_replacements = false;
    SET enable_progress_bar = true; SET enable_progress_bar_print = false;
    -- Both follow the machine's locale, and in a Thai one the year 2026 is 2569.
    SET TimeZone = 'UTC'; SET Calendar = 'gregorian';
    -- Each view and query of a Parquet file would parse its footer anew.
    SET parquet_metadata_cache = true;
    -- This rewrite of a window is slower for our many small parts, and cannot spill.
    SET disabled_optimizers = 'top_n_window_elimination'
"""


Shortcuts = dict[int, list[tuple[str, str]]]


class Unparsable(BadData):
    """DuckDB could not read its input. Its own message is dropped, since it quotes the data."""


class DuckDBBackend(Backend):
    dialect = DuckDBDialect()
    can_hold = True

    def __init__(self, connection: duckdb.DuckDBPyConnection, scratch: Path) -> None:
        self.connection = connection
        self.scratch, self._temporary = scratch, scratch.parent
        self.is_tallied = False
        self._kept = 0

    def named(self, relation: str) -> str:
        """The name of one of this table's own relations, among those of the other tables."""
        return f"{relation}_{self._kept}"

    def define(self, name: str, select: str) -> None:
        self._create(f"VIEW {name}", select)

    def hold(self, name: str, select: str) -> None:
        self._create(f"TABLE {name}_held", select)
        self.define(name, f"FROM {name}_held")

    def has_repeats(self, relation: str, cell: str) -> bool:
        # Keys are most often stored in order, which is far quicker to check.
        steps = (
            f"SELECT {cell} AS k, lag({cell}) OVER () AS before FROM {relation} WHERE k IS NOT NULL"
        )
        is_unordered = self.rows(f"SELECT 1 FROM ({steps}) WHERE k <= before LIMIT 1")
        return bool(is_unordered) and super().has_repeats(relation, cell)

    def keep(self, name: str) -> None:
        self.define(name, self._clean)
        self._kept += 1
        # The readers name their files alike for every table.
        self.scratch = Path(tempfile.mkdtemp(dir=self.scratch))

    def are_integers(self, at: int) -> bool:
        ((_, kind, *_),) = self.rows(f"DESCRIBE SELECT c{at} FROM {CLEAN}")
        # The widest unsigned ones would be compared with signed ones as floats.
        return self.dialect.stored(kind) == "integer" and kind != "UHUGEINT"

    def load(self, raw: Raw, columns: Sequence[Column], reading: Reading) -> None:
        """Make `loaded`, with a row for each raw one in order, and from it `CLEAN`."""
        self._place, self._delimiter = raw.place, raw.delimiter
        self._types = [self.dialect.stored(name) or "text" for name in raw.types]
        source, kept = raw.sql, f"blank, {raw.misfit} AS misfit"
        if self.is_tallied:
            self._create(
                "TABLE written", f"SELECT *, count(*) AS copies FROM ({source}) GROUP BY ALL"
            )
            source, kept = "FROM written", f"{kept}, copies"
        shortcuts = {
            at: _shortcuts(f"r{at}", column, raw.delimiter, reading)
            for at, column in enumerate(columns)
            if self._types[at] == "text" and raw.types[at] == "VARCHAR"
        }
        is_slow = bool(raw.delimiter) or raw.is_slow
        is_copied = is_slow or not self._are_plain(source, columns, shortcuts, reading)
        self._load(source, kept, shortcuts, is_copied=is_copied)
        steps, joins, loaded = [], "", self.named("loaded")
        for at, (column, stored) in enumerate(zip(columns, self._types, strict=True)):
            own = CellReader(at, column, stored, reading, self.dialect).steps(raw.delimiter)
            if stored != "text" or column.kind == "prose":
                steps.append(own)
            elif not shortcuts.get(at):
                # Texts repeat, and the grammar is slow, so each is read once.
                texts = layered(f"SELECT DISTINCT r{at} FROM {loaded}", [own], self.dialect)
                name = self.named(f"texts{at}")
                self._create(f"TABLE {name}", f"SELECT r{at} AS t{at}, c{at}, f{at} FROM ({texts})")
                joins += f" LEFT JOIN {name} ON r{at} IS NOT DISTINCT FROM t{at}"
        # A join loses the order of the rows, and numbering them is slow, so there are two views.
        numbered = f"(SELECT *, row_number() OVER () - 1 AS row FROM {loaded})"
        self._clean, in_order = (
            layered(f"SELECT * FROM {rows}{joins} WHERE NOT blank", steps, self.dialect)
            for rows in (loaded, numbered)
        )
        self.define(CLEAN, self._clean)
        self.define(NUMBERED, in_order)

    def _are_plain(
        self, source: str, columns: Sequence[Column], shortcuts: Shortcuts, reading: Reading
    ) -> bool:
        """Whether the table needs no copy, as each text is one of a few that read as they are."""
        own = [at for at in shortcuts if columns[at].kind != "prose"]
        if not all(columns[at].kind == "text" and shortcuts[at] for at in own):
            return False
        for rows in (f"(FROM ({source}) LIMIT {_FIRST_ROWS})", f"({source})"):
            for at in own:
                cell, unusual = shortcuts[at][0]
                ((count, differs),) = self.rows(
                    f"""SELECT count(*), bool_or({unusual} OR {cell} IS DISTINCT FROM r{at})
                    FROM (SELECT DISTINCT r{at} FROM {rows})"""
                )
                if differs or count > _FIRST_ROWS / 2:
                    return False
        shortcuts.update({at: [(f"r{at}", "false")] for at in own})
        return True

    def _load(self, source: str, kept: str, shortcuts: Shortcuts, *, is_copied: bool) -> None:
        """Leave each column the first of its shortcuts that suits all its cells."""

        def select() -> str:
            cells = [kept]
            for at, stored in enumerate(self._types):
                if own := shortcuts.get(at):
                    cells.append(f"{own[0][0]} AS c{at}, 0 AS f{at}, {own[0][1]} AS unusual{at}")
                else:
                    cast = {"text": "::VARCHAR", "timestamp": "::TIMESTAMP"}.get(stored, "")
                    cells.append(f"r{at}{cast} AS r{at}")
            return f"SELECT {', '.join(cells)} FROM ({source})"

        def drop_failed(relation: str) -> bool:
            tried = [at for at, own in shortcuts.items() if own and own[0][1] != "false"]
            tests = ", ".join(f"bool_or(unusual{at})" for at in tried)
            failures = self.rows(f"SELECT {tests} FROM {relation}")[0] if tried else ()
            for at, failed in zip(tried, failures, strict=True):
                del shortcuts[at][: bool(failed)]
            return any(failures)

        while drop_failed(f"({select()} LIMIT {_FIRST_ROWS})"):
            pass
        kind = "TABLE" if is_copied else "VIEW"
        loaded = self.named("loaded")
        self._create(f"{kind} {loaded}", select())
        while drop_failed(loaded):
            self._create(f"{kind} {loaded}", select())

    def _create(self, relation: str, select: str) -> None:
        self.rows(f"CREATE OR REPLACE TEMP {relation} AS {select}")

    def rows(self, sql: str, task: str = "Reading the table") -> list[tuple[Any, ...]]:
        with self._running(task):
            return self.connection.execute(sql).fetchall()

    def arrays(self, sql: str) -> list[Any]:
        """A NumPy array for each column, masked where it is null."""
        with self._running("Reading the records"):
            return list(self.connection.execute(sql).fetchnumpy().values())

    def first_place(self, test: str) -> str | None:
        if not self.rows(f"SELECT 1 FROM {CLEAN} WHERE {test} LIMIT 1"):
            return None
        return self._place(self.rows(f"SELECT min(row) FROM {NUMBERED} WHERE {test}")[0][0])

    @contextmanager
    def _running(self, task: str) -> Iterator[None]:
        try:
            with progress(task, lambda: self.connection.query_progress() / 100):
                yield
        except duckdb.Error as error:
            if isinstance(error, duckdb.OutOfMemoryException) or "No space left" in str(error):
                raise LeakboundError(
                    f"ran out of memory, or of space in {self._temporary}; "
                    "point TMPDIR at a larger disk"
                ) from None
            if isinstance(error, duckdb.InterruptException):
                raise KeyboardInterrupt from None
            raise Unparsable(
                f"is damaged, or of a kind that cannot be read ({type(error).__name__})"
            ) from None
        except RuntimeError as error:
            if "interrupted" in str(error):
                raise KeyboardInterrupt from None
            raise


def _shortcuts(
    cell: str, column: Column, delimiter: str, reading: Reading
) -> list[tuple[str, str]]:
    """Cheap ways to read a column of text, each with a test for a cell that needs the grammar."""
    if reading.marks(column) or column.meaning != "text" or column.missing_group is not None:
        return []
    whole, number = (f"TRY_CAST({cell} AS {kind})" for kind in ("BIGINT", "DOUBLE"))
    present = f"NOT {DuckDBBackend.dialect.among(cell, ['', *reading.missing_texts(column)])}"
    if (
        column.kind in ("number", "ordinal")
        and (reading.decimal or ("," if delimiter == ";" else ".")) == "."
    ):
        unusual = f"CASE WHEN {number} IS NULL THEN {cell} NOT IN ('', 'NA') END"
        return [(f"nullif({number} + 0, 'nan'::DOUBLE)", unusual)]
    tidy = (
        f"CASE WHEN {present} THEN {cell} END",
        f"{present} AND NOT regexp_full_match({cell}, {quoted(TIDY)})",
    )
    as_integer = (whole, f"CASE WHEN {whole}::VARCHAR IS DISTINCT FROM {cell} THEN {present} END")
    return {"id": [as_integer, tidy], "text": [tidy]}.get(column.kind, [])


@contextmanager
def open_database() -> Iterator[DuckDBBackend]:
    """Its scratch folder may hold private rows: only this user can read it, and it is removed."""
    with scratch_folder() as folder:
        settings: dict[str, Any] = {
            "memory_limit": MEMORY_LIMIT,
            "temp_directory": str(Path(folder, "spill")),
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
        }
        if not duckdb.__version__.startswith("1."):
            # Each thread reserves address space, which `ulimit -v` counts. Local files need one.
            settings["async_threads"] = 1
        with closing(duckdb.connect(config=settings)) as connection:
            connection.execute(_SESSION)
            yield DuckDBBackend(connection, Path(folder))


@contextmanager
def open_beside(backend: Backend) -> Iterator[DuckDBBackend]:
    """A session that has none of the relations that this one made.

    Those are temporary, and so belong to one connection. A second connection opens in a
    tenth of the time that a second database takes.
    """
    if isinstance(backend, DuckDBBackend):
        with closing(backend.connection.cursor()) as connection:
            connection.execute(_SESSION)
            yield DuckDBBackend(connection, backend.scratch)
    else:
        with open_database() as database:
            yield database


def quoted(text: str) -> str:
    """A string literal."""
    return DuckDBBackend.dialect.literal(text)


def quoted_path(path: Path, scratch: Path) -> str:
    """A literal for exactly this local file, which DuckDB would otherwise take as a pattern."""
    path = path.absolute()
    # In a pattern a backslash divides folders, and nothing escapes it.
    if "\\" in path.as_posix():
        link = Path(tempfile.mkdtemp(dir=scratch), "link")
        link.symlink_to(path)
        path = link
    return quoted(re.sub(r"[*?\[]", r"[\g<0>]", str(path)))
