"""A private table's contingency table over some of its columns."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from typing import Any

from leakbound._core import checks
from leakbound._core.errors import BadData, BadValue
from leakbound._data.backends.base import Backend
from leakbound._data.columns import Column, Reading
from leakbound._data.files.sources import as_source
from leakbound._data.values import as_list

NOT_FOR_PUBLICATION = "This describes the private data exactly, with no noise: do not publish it."


def column_names(name: str, value: object) -> tuple[str, ...]:
    listed = [value] if isinstance(value, str) else as_list(value)
    if not listed:
        raise BadValue(name, checks.complaint("a column's name, or a list of them", value))
    names = tuple(checks.label(name, column) for column in listed)
    if len(set(names)) < len(names):
        raise BadValue(name, "names a column twice")
    return names


@contextmanager
def open_tallies(
    data: object, names: Sequence[str], reading: dict[str, Any], *, keeps_zeros: bool = False
) -> Iterator[Backend]:
    """A backend whose `tallies` has the columns as c0, c1 and so on, and the count of rows n."""
    from leakbound._data.source import open_table

    options = [field.name for field in fields(Reading) if field.init]
    checks.known_keys(reading, [key for key in options if key not in ("decimal", "unreadable")])
    columns = [
        Column(name, "id", usual_marks=frozenset(), keeps_zeros=keeps_zeros) for name in names
    ]
    with open_table(as_source("data", data), columns, Reading(**reading), tallied=True) as backend:
        cells = ", ".join(f"c{at}" for at in range(len(names)))
        backend.rows(
            f"CREATE TEMP TABLE tallies AS "
            f"SELECT {cells}, sum(copies)::BIGINT AS n FROM clean GROUP BY ALL"
        )
        if not backend.rows("SELECT 1 FROM tallies LIMIT 1"):
            raise BadData("has no rows below its header")
        yield backend
