"""Answers as one table of typed columns, and any such table as a pandas, Polars or Arrow frame."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

from leakbound._core.extras import needing_extra
from leakbound._core.notebook import MOST_ROWS, fragment, rows_left_out, shortened, table
from leakbound._core.terminal import aligned

_TYPES: dict[type, tuple[str, str, str]] = {
    bool: ("boolean", "Boolean", "bool"),
    int: ("Int64", "Int64", "int64"),
    float: ("float64", "Float64", "float64"),
    str: ("string", "String", "string"),
    date: ("datetime64[s]", "Date", "date32"),
    datetime: ("datetime64[us]", "Datetime", "timestamp[us]"),
}
"""Their names in pandas, Polars and Arrow."""


@dataclass(frozen=True)
class FrameColumn:
    kind: type
    cells: Sequence[Any]
    """Each is of that kind, or None."""
    totals: Sequence[bool] = ()
    """For a key under grouping sets, whether each row adds up all its values."""


def column_of(cells: Sequence[Any], if_empty: type = str) -> FrameColumn:
    """Of the one type that holds them all: numbers widen to floats, and any other mix to text."""
    kinds = {type(cell) for cell in cells if cell is not None} or {if_empty}
    if kinds == {int} and not all(abs(cell or 0) < 2**63 for cell in cells):
        kinds = {if_empty if if_empty is str else float}
    elif len(kinds) == 1 and kinds <= _TYPES.keys():
        return FrameColumn(kinds.pop(), cells)
    kind = float if kinds <= {int, float} else str
    return FrameColumn(kind, [None if cell is None else kind(cell) for cell in cells])


class Tabular(ABC):
    """Gives frames, and a display in a notebook, to whatever can lay itself out in columns."""

    @abstractmethod
    def _columns(self) -> Mapping[str, FrameColumn]: ...

    def to_pandas(self) -> Any:
        """As a pandas data frame: the keys, then each value with its `_low` and `_high`."""
        with needing_extra("pandas"):
            import pandas as pd

        def series(column: FrameColumn) -> Any:
            # NumPy's own types are the usual ones, but cannot hold a missing cell.
            is_plain = column.kind in (bool, int) and None not in column.cells
            return pd.Series(
                column.cells, dtype=column.kind if is_plain else _TYPES[column.kind][0]
            )

        return pd.DataFrame({name: series(column) for name, column in self._columns().items()})

    def to_polars(self) -> Any:
        """As a Polars data frame, with the columns of `to_pandas`."""
        with needing_extra("polars"):
            import polars as pl

        return pl.DataFrame(
            {
                name: pl.Series(column.cells, dtype=getattr(pl, _TYPES[column.kind][1]))
                for name, column in self._columns().items()
            }
        )

    def to_arrow(self) -> Any:
        """As an Arrow table, with the columns of `to_pandas`."""
        with needing_extra("arrow"):
            import pyarrow as pa

        return pa.table(
            {
                name: pa.array(column.cells, type=pa.type_for_alias(_TYPES[column.kind][2]))
                for name, column in self._columns().items()
            }
        )

    def _repr_html_(self) -> str:
        header, rows, count = self._first_rows()
        return fragment(table(header, rows, labels=0), rows_left_out(count))

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        """IPython saves this beside the HTML, and would otherwise save a `repr` of every row."""
        header, rows, count = self._first_rows()
        printer.text("\n".join([*aligned([header, *rows], labels=0), f"[{count:,} rows]"]))

    def _first_rows(self) -> tuple[list[str], list[list[str]], int]:
        columns = self._columns()
        shown = [map(_cell_text, column.cells[:MOST_ROWS]) for column in columns.values()]
        count = max((len(column.cells) for column in columns.values()), default=0)
        return list(columns), [list(row) for row in zip(*shown, strict=True)], count


def _cell_text(cell: object) -> str:
    if cell is None:
        return ""
    return f"{cell:.10g}" if isinstance(cell, float) else shortened(str(cell))


@dataclass(frozen=True)
class KeyedColumns:
    """One query's rows, as the columns of its keys and of its values."""

    keys: Mapping[str, FrameColumn]
    values: Mapping[str, FrameColumn]

    def __len__(self) -> int:
        return len(next(iter(self.values.values())).cells)


def joined(tables: Sequence[KeyedColumns]) -> dict[str, FrameColumn]:
    """A full outer join of those that have the same keys, in the order that rows first appear.

    Those with other keys get rows of their own, as SQL's grouping sets do. A first column, `by`,
    then names each row's keys, which tells a key that a row lacks from the group of missing values.
    """
    names = list(dict.fromkeys(name for part in tables for name in part.keys))
    stacked = {name: _stacked(tables, name) for name in names}
    places: dict[object, int] = {}
    sources: list[int] = []
    groupings, rows_of, start = [], [], 0
    for part in tables:
        own = tuple(name for name in names if name in part.keys)
        seen: Counter[object] = Counter()
        rows = []
        for at in range(start, start := start + len(part)):
            # Labels can repeat within a query, and each of those rows is kept.
            seen[key := (own, *(stacked[name].cells[at] for name in own))] += 1
            if (place := places.setdefault((key, seen[key]), len(places))) == len(sources):
                sources.append(at)
                groupings.append(own)
            rows.append(place)
        rows_of.append(rows)

    values = []
    for part, rows in zip(tables, rows_of, strict=True):
        for name, column in part.values.items():
            cells: list[Any] = [None] * len(sources)
            for place, cell in zip(rows, column.cells, strict=True):
                cells[place] = cell
            values.append((name, FrameColumn(column.kind, cells)))
    keys = [
        (name, FrameColumn(column.kind, [column.cells[at] for at in sources]))
        for name, column in stacked.items()
    ]
    by = []
    if len({frozenset(part.keys) for part in tables}) > 1:
        by.append(("by", FrameColumn(str, [", ".join(own) for own in groupings])))
    taken: set[str] = set()
    values, keys, by = (_renamed(some, taken) for some in (values, keys, by))
    return dict(by + keys + values)


def _stacked(tables: Sequence[KeyedColumns], name: str) -> FrameColumn:
    cells: list[Any] = []
    for part in tables:
        cells += part.keys[name].cells if name in part.keys else [None] * len(part)
    return column_of(cells, next(part.keys[name].kind for part in tables if name in part.keys))


def _renamed(
    columns: Iterable[tuple[str, FrameColumn]], taken: set[str]
) -> list[tuple[str, FrameColumn]]:
    """A name that is taken gets an underscore, so that no column is lost."""
    found = []
    for name, column in columns:
        while name in taken:
            name += "_"
        taken.add(name)
        found.append((name, column))
    return found
