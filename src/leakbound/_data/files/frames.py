"""Tables in memory: dicts of columns, and those of pandas, Polars, Arrow and DuckDB."""

import re
import sys
from collections.abc import Mapping, Sequence, Set, Sized
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import duckdb
import numpy as np

from leakbound._core.errors import BadData
from leakbound._data.backends.duckdb.backend import DuckDBBackend, quoted_path
from leakbound._data.columns import DAYS, Column, Raw, Reading, cell_text
from leakbound._data.files.typed import NESTED, NOT_UTF8, aliased, pandas_index, refusing, typed_raw
from leakbound._data.header import find_columns
from leakbound._data.stored import Stored

_NATIVE = r"(?i)str|u?int\d|bool|datetime|.*\[pyarrow]"
"""DuckDB reads these types of pandas' as they are, and far quicker."""
_TYPES: dict[Stored, str] = {
    "integer": r"u?int(?!erval)",
    "boolean": "bool",
    "double": "float|double|decimal",
    "timestamp": "datetime|timestamp",
    "date": "date",
}
"""How the frames' own names for these start."""
_UNREADABLE = "cannot be computed, or has a column of a type that cannot be read"


def read_frame(
    database: DuckDBBackend, frame: Any, columns: Sequence[Column], reading: Reading
) -> Raw:
    if isinstance(frame, Mapping):
        lists = _aligned(list(frame.values()))
        chosen = [lists[at] for at in find_columns([str(name) for name in frame], columns)]
        return read_arrays(database, chosen, len(lists[0]), columns, reading)
    with refusing(_UNREADABLE):
        if isinstance(frame, duckdb.DuckDBPyRelation):
            source = _from_relation(database, frame, columns)
        else:
            if hasattr(type(frame), "iloc"):
                table = _from_pandas(frame, columns, reading)
            elif hasattr(type(frame), "collect_schema"):
                table = _from_polars(frame, columns)
            else:
                table = _from_arrow(frame, columns)
            source = database.named("frame") if columns else f"range({table})"
            if columns:
                database.connection.register(source, table)
    cells = [f"a{at}" for at in range(len(columns))]
    return typed_raw(database, aliased(source, len(cells) or 1), cells, columns)


def frame_header(frame: Any) -> list[tuple[str, Stored]]:
    """A list has no type of its own, and is read as text."""
    with refusing(_UNREADABLE):
        if isinstance(frame, Mapping):
            typed = [(name, getattr(cells, "dtype", "")) for name, cells in frame.items()]
        elif isinstance(frame, duckdb.DuckDBPyRelation):
            named = zip(frame.columns, map(str, frame.types), strict=True)
            return [(name, DuckDBBackend.dialect.stored(kind) or "text") for name, kind in named]
        elif hasattr(type(frame), "iloc"):
            typed = list(frame.dtypes.items())
            levels = (name for name in frame.index.names if name not in [None, *frame.columns])
            typed += [(name, frame.index.get_level_values(name).dtype) for name in levels]
        elif hasattr(type(frame), "collect_schema"):
            typed = list(frame.collect_schema().items())
        else:
            notes = (frame.schema.metadata or {}).get(b"pandas")
            typed = list(zip(frame.schema.names, frame.schema.types, strict=True))
            typed += [(name, "int") for name in pandas_index(notes, frame.schema.names, [])]
    return [(str(name), _stored(str(kind).lower())) for name, kind in typed]


def _stored(kind: str) -> Stored:
    return next((one for one, start in _TYPES.items() if re.match(start, kind)), "text")


def read_arrays(
    database: DuckDBBackend,
    lists: Sequence[Any],
    rows: int,
    columns: Sequence[Column],
    reading: Reading,
) -> Raw:
    """`lists` has the cells of each column."""
    arrays = {f"a{at}": _array(own, columns[at], reading) for at, own in enumerate(lists)}
    if not (arrays and rows):
        return typed_raw(database, f"range({rows})", ["NULL::VARCHAR"] * len(columns), columns)
    database.connection.register(name := database.named("frame"), arrays)
    return typed_raw(database, name, list(arrays), columns)


def _aligned(lists: list[Any]) -> list[Any]:
    """Columns that are dicts or pandas series are matched by their keys, as pandas does."""
    if lists and all(isinstance(own, Mapping) for own in lists):
        keys = dict.fromkeys(key for own in lists for key in own)
        return [[own.get(key) for key in keys] for own in lists]
    indexes = [own.index for own in lists if hasattr(own, "iloc")]
    if not all(index.equals(indexes[0]) for index in indexes):
        raise BadData("has series with different indexes; join them in a data frame")
    sizes = {len(own) for own in lists if _is_list(own)}
    if len(sizes) != 1 or any(isinstance(own, Mapping | Set) for own in lists):
        raise BadData("must have a list for each column, all of one length")
    size = sizes.pop()
    # A single value fills its column, as in a data frame.
    return [own if _is_list(own) else [own] * size for own in lists]


def _is_list(value: Any) -> bool:
    is_sized = isinstance(value, Sized) and getattr(value, "ndim", 1) > 0
    return is_sized and not isinstance(value, str | bytes)


def _array(cells: Any, column: Column, reading: Reading) -> Any:
    """Plain numbers, or else text. DuckDB would guess the type of objects from some of them."""
    stored = getattr(cells, "dtype", None)
    is_plain = isinstance(stored, np.dtype) and np.ndim(cells) == 1 and not np.ma.is_masked(cells)
    if getattr(stored, "kind", "") == "f" and column.kind in ("text", "id"):
        # One missing value makes pandas hold integers as floats, which changes the long ones.
        sizes = abs(cells)
        if ((sizes >= np.float64(2**53)) & (sizes < np.inf)).any():
            raise BadData(
                f"column {column.name!r}: holds keys or ids as floats, which have lost digits; "
                'read it as text, or with dtype "Int64"'
            )
    if is_plain and cells.dtype.kind in "biuf" and cells.dtype.char not in "eg":
        return np.ascontiguousarray(cells, cells.dtype.newbyteorder("="))
    if column.kind not in ("number", "ordinal"):
        # Only a number is read back by its decimal mark. As a key, a float keeps its point.
        reading = replace(reading, decimal=None)
    cells = cells.to_pylist() if hasattr(cells, "to_pylist") else cells
    return np.array([_text(cell, column, reading) for cell in cells], dtype=object)


def _text(cell: Any, column: Column, reading: Reading) -> str:
    if isinstance(cell, str) and column.keeps_zeros:
        return cell.encode(errors="replace").decode()
    if isinstance(cell, str | int | float):
        return cell_text(cell, reading)
    kind = type(cell).__name__
    if kind in ("NAType", "NaTType", "MaskedConstant"):
        return ""
    if kind == "datetime64":
        cell = cell.astype("datetime64[us]").item()
    elif kind == "Decimal":
        cell = f"{cell:f}".replace(".", reading.decimal or ".")
    elif kind == "Period" and column.kind in DAYS:
        cell = cell.start_time
    elif isinstance(cell, bytes):
        try:
            cell = cell.decode(errors="backslashreplace" if column.kind == "id" else "strict")
        except UnicodeError:
            raise BadData(f"column {column.name!r}: {NOT_UTF8}") from None
    elif isinstance(cell, list | dict | np.ndarray):
        raise BadData(f"column {column.name!r}: {NESTED}")
    return cell_text(cell, reading)


def _from_pandas(frame: Any, columns: Sequence[Column], reading: Reading) -> Any:
    """The chosen columns in order, or if there is none the number of rows. So too below."""
    names = [str(name) for name in frame.columns]
    levels = [name for name in frame.index.names if name is not None and str(name) not in names]
    pandas, chosen = sys.modules["pandas"], {}
    for index, at in enumerate(find_columns([*names, *map(str, levels)], columns)):
        if at < len(names):
            cells = frame.iloc[:, at].reset_index(drop=True)
        else:
            cells = pandas.Series(frame.index.get_level_values(levels[at - len(names)]))
        if cells.dtype.kind == "f" and hasattr(cells.dtype, "numpy_dtype"):
            cells = cells.to_numpy(cells.dtype.numpy_dtype, na_value=np.nan)
        if not re.match(_NATIVE, str(cells.dtype)):
            cells = _array(cells, columns[index], reading)
            cells = pandas.Series(cells, dtype=cells.dtype)
        chosen[f"a{index}"] = cells
    return pandas.DataFrame(chosen, copy=False) if columns else len(frame)


def _from_polars(frame: Any, columns: Sequence[Column]) -> Any:
    polars, frame = sys.modules["polars"], frame.lazy()
    if not columns:
        return frame.select(polars.len()).collect().item()
    positions = find_columns(frame.collect_schema().names(), columns)
    frame = frame.select(polars.nth(at).alias(f"a{index}") for index, at in enumerate(positions))
    # DuckDB does not take Polars' form of a column that has no type.
    return _stream(frame.cast({polars.Null: polars.String}).collect())


def _from_arrow(table: Any, columns: Sequence[Column]) -> Any:
    notes = (table.schema.metadata or {}).get(b"pandas")
    for name, ids in pandas_index(notes, table.schema.names, columns).items():
        if len(ids) == len(table):
            ordered = np.arange(ids.start, ids.stop, ids.step)
            table = table.append_column(name, sys.modules["pyarrow"].array(ordered))
    chosen = table.select(find_columns(table.schema.names, columns))
    names = [f"a{at}" for at in range(len(columns))]
    return _stream(chosen.rename_columns(names)) if columns else len(table)


def _stream(frame: Any) -> object:
    """Shows a frame by Arrow's interface alone, which needs no further library."""
    stream = frame.__arrow_c_stream__
    return SimpleNamespace(
        __arrow_c_stream__=lambda requested_schema=None: stream(requested_schema)
    )


def _from_relation(database: DuckDBBackend, relation: Any, columns: Sequence[Column]) -> str:
    """It belongs to another connection, and is run only once since its rows may vary."""
    # Parquet would hold the widest integers as floats.
    cells = [
        f"#{at + 1}{'::VARCHAR' if 'HUGEINT' in str(relation.types[at]) else ''} AS a{index}"
        for index, at in enumerate(find_columns(relation.columns, columns))
    ]
    path = database.scratch / "relation.parquet"
    relation.project(", ".join(cells) or "0").write_parquet(str(path))
    return f"read_parquet({quoted_path(path, database.scratch)}, hive_partitioning = false)"
