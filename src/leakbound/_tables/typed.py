"""Tables whose columns have types of their own: Parquet files and data frames."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import duckdb

from leakbound._errors import BadData
from leakbound._tables.columns import Column, Raw, find_columns
from leakbound._tables.database import Database, quoted_path


def read_parquet(database: Database, path: Path, columns: Sequence[Column]) -> Raw:
    source = f"read_parquet({quoted_path(path)}, hive_partitioning = false)"
    header = [row[0] for row in database.rows(f"DESCRIBE SELECT * FROM {source}")]
    return _raw(database, source, len(header), find_columns(header, columns), columns)


def read_frame(database: Database, frame: Any, columns: Sequence[Column]) -> Raw:
    is_pandas = hasattr(frame, "iloc")
    if is_pandas and any(name is not None for name in frame.index.names):
        frame = frame.reset_index(drop=set(frame.index.names) <= set(frame.columns))
    header = frame.column_names if hasattr(frame, "column_names") else frame.columns
    positions = find_columns([str(name) for name in header], columns)
    if not positions:
        source, width = f"range({len(frame)})", 1
    else:
        chosen = sorted(set(positions))
        positions, source, width = [chosen.index(at) for at in positions], "frame", len(chosen)
        if is_pandas:
            table = _with_fixed_types(frame.iloc[:, chosen])
        else:
            table = _Stream(frame.select([header[at] for at in chosen]))
        try:
            database.connection.register(source, table)
        except duckdb.Error:
            raise BadData("has a column of a type that cannot be read") from None
    return _raw(database, source, width, positions, columns)


class _Stream:
    """Shows a frame by Arrow's interface alone, which needs no further library."""

    def __init__(self, frame: Any) -> None:
        self._frame = frame

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._frame.__arrow_c_stream__(requested_schema)


def _with_fixed_types(frame: Any) -> Any:
    """DuckDB would guess the type of a column of objects from some of its cells."""
    frame = frame.set_axis([f"a{at}" for at in range(frame.shape[1])], axis=1)
    loose = [name for name, kind in frame.dtypes.items() if str(kind) in ("object", "category")]
    return frame.assign(
        **{
            name: frame[name]
            .astype(object)
            .map(str)
            .astype(object)
            .where(frame[name].notna(), None)
            for name in loose
        }
    )


def _raw(
    database: Database, source: str, width: int, positions: Sequence[int], columns: Sequence[Column]
) -> Raw:
    chosen = "".join(f"a{at} AS r{index}, " for index, at in enumerate(positions))
    aliases = ", ".join(f"a{at}" for at in range(width))
    sql = f"SELECT {chosen}false AS blank, false AS odd FROM {source} AS source({aliases})"
    types = [row[1] for row in database.rows(f"DESCRIBE {sql}")][: len(columns)]
    for column, stored in zip(columns, types, strict=True):
        if stored.endswith("]") or stored.startswith(("STRUCT", "MAP", "UNION")):
            raise BadData(f"column {column.name!r}: holds lists or records; flatten it")
    return Raw(sql=sql, types=types, place=lambda row: f"row {row + 1}")
