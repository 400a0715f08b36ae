"""The records of an irregular CSV file, which is refused if their shapes leave a doubt."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from leakbound._core.errors import BadData
from leakbound._data.backends.duckdb.backend import DuckDBBackend, Unparsable
from leakbound._data.columns import Reading
from leakbound._data.files.delimited.copies import parse_by_cell, parse_by_line
from leakbound._data.files.delimited.parser import Header
from leakbound._data.files.text import LONGEST_ROW, TOO_LONG


def read_records(
    database: DuckDBBackend, path: Path, header: Header, reading: Reading, *, by_line: bool
) -> int:
    """Make the `records` that `copies` describes, and return how many cells precede the header's.

    How a row reads depends on that row alone. The others can only have it refused.
    """
    try:
        if by_line:
            parse_by_line(database, numbered_lines(path, after=header.line), header)
    except Unparsable:
        by_line = False
    if not by_line:
        parse_by_cell(database, numbered_lines(path, after=header.line), header)
    if not reading.multiline_cells:
        _require_no_swallowed_rows(database, path, header)
    if line := database.rows(f"SELECT min(line) FROM records WHERE bytes > {LONGEST_ROW}")[0][0]:
        raise BadData(f"line {line}: {TOO_LONG}")
    return _require_one_shape(database, header)


def numbered_lines(path: Path, *, after: int) -> Iterator[tuple[int, str]]:
    with path.open(encoding="utf-8-sig") as file:
        yield from islice(enumerate(file, 1), after, None)


def _require_no_swallowed_rows(database: DuckDBBackend, path: Path, header: Header) -> None:
    """Two stray quotes make a valid cell of everything between them."""
    several = database.rows("SELECT line, breaks, broken_at FROM records WHERE breaks > 0")
    if not several:
        return
    least = len(header.names) - 1
    is_row = [text.count(header.delimiter) >= least for _, text in numbered_lines(path, after=0)]
    for line, breaks, at in several:
        if sum(is_row[line - 1 : line + breaks]) > 1:
            raise BadData(
                f"{header.place(line, at)}: has a quote that is not closed until line "
                f"{line + breaks}, and may swallow whole rows; remove it, or set "
                "multiline_cells = true"
            )


def _require_one_shape(database: DuckDBBackend, header: Header) -> bool:
    """Returns whether each row starts with one of R's row names."""
    width, usual = len(header.names), None
    shapes = database.rows(
        f"""SELECT min(line), size, spills, regexp_full_match(a0, '[0-9]+'),
        {header.is_quoted} AND is_quoted AND size = {width + 1}
        FROM records GROUP BY ALL ORDER BY 1"""
    )
    for line, size, spills, is_numbered, may_have_name in shapes:
        # R numbers its rows, so "1" before an empty last cell could be a name or a value.
        if may_have_name and is_numbered and not spills:
            raise BadData(
                f"{header.place(line, width)}: the row has {size} cells and the header {width}, "
                "so it ends in a spare delimiter or starts with one of R's row names; add the name "
                f'"" to that end of the header, or list {size} names as `header` with '
                f"header_line = {header.line}"
            )
        if size < header.named or (spills and not may_have_name):
            raise _wrong_width(line, size, header)
        # An empty cell too many is a trailing delimiter only if every row has it.
        shape = (max(size, width), spills)
        usual = usual or (shape, line, size)
        if shape != usual[0]:
            raise _wrong_width(*((line, size) if size > width else usual[1:]), header)
    return any(spills for _, _, spills, *_ in shapes)


def _wrong_width(line: int, cells: int, header: Header) -> BadData:
    width = len(header.names)
    way_out = "complete the row, or remove it if it is a note"
    if cells > width:
        way_out = f"quote any cell that holds {header.delimiter!r}, or name every column"
    if header.is_read and not header.planned:
        way_out += f", or give `header_line` if line {header.line} is a title"
    place = header.place(line, min(cells, width))
    found = "1 cell" if cells == 1 else f"{cells} cells"
    return BadData(f"{place}: the row has {found} and the header {width}; {way_out}")
