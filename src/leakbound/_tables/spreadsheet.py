"""Excel workbooks."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

from leakbound import _checks
from leakbound._errors import BadData, LeakboundError
from leakbound._progress import progress
from leakbound._tables.columns import (
    MOST_TITLE_ROWS,
    Column,
    Raw,
    Reading,
    find_columns,
    plain_text,
    rank_as_header,
)
from leakbound._tables.database import Database
from leakbound._tables.delimited import rewritten


def read_spreadsheet(
    database: Database, path: Path, columns: Sequence[Column], reading: Reading
) -> Raw:
    import openpyxl

    with path.open("rb") as file, progress("Reading the workbook"), warnings.catch_warnings():
        # Its warnings are about styles, or else quote a cell.
        warnings.simplefilter("ignore")
        try:
            with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
                return _read(database, _sheet(book, columns, reading), columns, reading)
        except (LeakboundError, OSError):
            raise
        except Exception:
            # A damaged workbook fails in the zip, XML or cell layer, each with errors of its own.
            raise BadData("is not an Excel workbook that can be read; save it as .xlsx") from None


def _sheet(book: Any, columns: Sequence[Column], reading: Reading) -> Any:
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    if reading.sheet is not None:
        return sheets[_checks.choice("sheet", reading.sheet, sheets)]
    ranks = {
        title: max(
            _ranks(list(islice(_rows(sheet, reading), MOST_TITLE_ROWS)), columns), default=()
        )
        for title, sheet in sheets.items()
    }
    best = [title for title, rank in ranks.items() if rank == max(ranks.values())]
    if len(best) > 1 and ranks[best[0]][:1] == (len({column.name for column in columns}),):
        raise BadData(f"has the columns in each of the sheets {best}; name one as `sheet`")
    return sheets[best[0]]


def _read(database: Database, sheet: Any, columns: Sequence[Column], reading: Reading) -> Raw:
    rows = _rows(sheet, reading)
    first = list(islice(rows, MOST_TITLE_ROWS))
    if not first:
        raise BadData("is empty; it needs a header that names its columns")
    ranks = _ranks(first, columns)
    at = ranks.index(max(ranks))
    positions = find_columns(first[at][1], columns)
    return rewritten(database, chain(first[at + 1 :], rows), positions, "\t")


def _ranks(rows: list[tuple[int, list[str]]], columns: Sequence[Column]) -> list[tuple[int, ...]]:
    return [
        rank_as_header(row, after, columns)
        for (_, row), (_, after) in zip_longest(rows, rows[1:], fillvalue=(0, []))
    ]


def _rows(sheet: Any, reading: Reading) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, with its number."""

    def text(value: object) -> str:
        if isinstance(value, float):
            return plain_text(value).replace(".", reading.decimal or ".")
        return "" if value is None else plain_text(value) if not isinstance(value, str) else value

    # Some programs record a wrong size for the sheet, which would cut it short.
    sheet.reset_dimensions()
    for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        row = [text(value) for value in values]
        if any(map(str.strip, row)):
            yield number, row
