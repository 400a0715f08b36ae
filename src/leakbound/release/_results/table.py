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
        {
            "name": name,
            "type": column.kind.__name__,
            "values": list(map(plain, column.cells)),
            **({"totals": list(column.totals)} if column.totals else {}),
        }
        for name, column in columns.items()
    ]


def read_table(listed: list[Keys]) -> Columns:
    columns = {}
    for keys in listed:
        read = getattr(kind := _KINDS[keys["type"]], "fromisoformat", kind)
        cells = [x if x is None else read(x) for x in keys["values"]]
        columns[keys["name"]] = FrameColumn(kind, cells, tuple(keys.get("totals", ())))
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
        values, own = columns[name].cells[:most], columns.get(f"{name}_caution")
        cautions = own.cells[:most] if own else [None] * len(values)
        # A value that is withheld is not the NULL of SQL.
        blanks = ["unknown" if caution else key_text(None) for caution in cautions]
        if names[:2] == [f"{name}_low", f"{name}_high"]:
            ends = (columns[names.pop(0)].cells[:most] for _ in "lh")
            texts = [_with_interval(*row) for row in zip(values, *ends, blanks, strict=True)]
            yield name, [value for value, _ in texts], True
            yield "95% interval", [interval for _, interval in texts], True
        else:
            if columns[name].totals:
                blanks = ["(all)" if x else key_text(None) for x in columns[name].totals[:most]]
            is_ranked = names[:1] == [f"{name}_rank_error"]
            plain = [y if x is None else _plain(x) for x, y in zip(values, blanks, strict=True)]
            yield name, plain, is_ranked
            if is_ranked:
                ranks = zip(values, columns[names.pop(0)].cells, strict=False)
                texts_only = ["" if None in row else f"\u00b1{row[1]:,.0f} rows" for row in ranks]
                yield "rank error", texts_only, True
        if own and names[:1] == [f"{name}_caution"]:
            del names[0]
            yield "caution", [caution or "" for caution in cautions], False


def _plain(cell: object) -> str:
    return f"{cell:.10g}" if isinstance(cell, float) else key_text(cell)


def _with_interval(value: Any, low: Any, high: Any, blank: str) -> tuple[str, str]:
    if value is None:
        return blank, ""
    if low is None or high is None:
        return _plain(value), ""
    shown, *ends = number_texts(Row(keys={}, value=value, low=low, high=high))
    if math.isinf(low) and math.isinf(high):
        return shown, "unbounded"
    if math.isinf(low) or math.isinf(high):
        return shown, f"{ends[1]} or less" if math.isinf(low) else f"{ends[0]} or more"
    return shown, " to ".join(ends)
