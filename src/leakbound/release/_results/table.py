"""The rows of a query in SQL, as JSON, CSV and text. Each value is followed by its uncertainty."""

import csv
import io
import math
from collections.abc import Iterator, Mapping
from datetime import date, datetime
from typing import Any

from leakbound._core.fields import Keys
from leakbound._core.files import as_cell
from leakbound.release._results.answer import Row
from leakbound.release._results.frames import FrameColumn
from leakbound.release._results.text import TextTable, inert, key_text, number_texts

Columns = Mapping[str, FrameColumn]

_KINDS: dict[str, Any] = {kind.__name__: kind for kind in (bool, int, float, str, date, datetime)}


def table_keys(columns: Columns) -> list[Keys]:
    def plain(cell: Any) -> Any:
        is_infinite = isinstance(cell, float) and math.isinf(cell)
        return str(cell) if is_infinite or isinstance(cell, date) else cell

    return [
        {"name": name, "type": column.kind.__name__, "values": list(map(plain, column.cells))}
        for name, column in columns.items()
    ]


def read_table(listed: list[Keys]) -> Columns:
    columns = {}
    for keys in listed:
        read = getattr(kind := _KINDS[keys["type"]], "fromisoformat", kind)
        columns[keys["name"]] = FrameColumn(
            kind, [x if x is None else read(x) for x in keys["values"]]
        )
    return columns


def table_csv(columns: Columns) -> str:
    file = io.StringIO()
    writer = csv.writer(file, lineterminator="\r\n")
    writer.writerow(map(as_cell, columns))
    writer.writerows(zip(*(map(inert, column.cells) for column in columns.values()), strict=True))
    return file.getvalue()


def text_table(columns: Columns, most: int | None = None) -> TextTable:
    """A value has no more digits than its interval gives a meaning to."""
    found = list(_text_columns(columns, most))
    rows = [list(row) for row in zip(*(cells for _, cells, _ in found), strict=True)]
    labels = next((at for at, (*_, is_measured) in enumerate(found) if is_measured), len(found))
    return TextTable([name for name, *_ in found], rows, labels)


def _text_columns(columns: Columns, most: int | None) -> Iterator[tuple[str, list[str], bool]]:
    names = list(columns)
    while names:
        name = names.pop(0)
        values = columns[name].cells[:most]
        if names[:2] == [f"{name}_low", f"{name}_high"]:
            ends = (columns[names.pop(0)].cells[:most] for _ in "lh")
            texts = [_with_interval(*row) for row in zip(values, *ends, strict=True)]
            yield name, [value for value, _ in texts], True
            yield "95% interval", [interval for _, interval in texts], True
        else:
            is_float = columns[name].kind is float
            texts_only = [
                f"{x:.10g}" if is_float and x is not None else key_text(x) for x in values
            ]
            if name.endswith("_caution") and name.removesuffix("_caution") in columns:
                texts_only = ["" if x is None else key_text(x) for x in values]
            yield name, texts_only, names[:1] == [f"{name}_rank_error"]


def _with_interval(value: Any, low: Any, high: Any) -> tuple[str, str]:
    if value is None:
        return key_text(None), ""
    if math.isinf(low) and math.isinf(high):
        return f"{value:,.6g}" if isinstance(value, float) else f"{value:,}", "unbounded"
    shown, *ends = number_texts(Row(keys={}, value=value, low=low, high=high))
    if math.isinf(low) or math.isinf(high):
        return shown, f"{ends[1]} or less" if math.isinf(low) else f"{ends[0]} or more"
    return shown, " to ".join(ends)
