"""Whole records as numbers, for a model that cannot work from sums."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from leakbound import _checks
from leakbound._errors import BadData, BadValue
from leakbound._numerics.rounding import Floats
from leakbound._tables.columns import Column
from leakbound._tables.values import Cell, as_cells, as_list

if TYPE_CHECKING:
    from leakbound._tables.database import Database


@dataclass(frozen=True)
class Field:
    """A column of numbers, or of labels that read as their place in this list."""

    column: Column
    labels: tuple[Cell, ...] | None = None


def labelled_field(name: str, column: str, labels: object, *, most: int) -> Field:
    """`name` is that of the argument that lists the labels."""
    listed = as_list(labels) or []
    kind, cells = as_cells(name, listed)
    if not 2 <= len(set(cells)) == len(cells) <= most:
        wanted = f"a list of {'2' if most == 2 else f'2 to {most:,}'} different labels"
        raise BadValue(name, _checks.complaint(wanted, labels))
    return Field(Column(column, kind), cells)


def require_valid(
    database: "Database",
    fields: Sequence[Field],
    columns: Sequence[Column],
    *,
    where: str = "true",
    complete: bool = False,
) -> None:
    """Refuse a label that was not declared, and if `complete` a missing value, in these rows."""
    from leakbound._tables.database import quoted

    for field in fields:
        cell, faults = f"c{columns.index(field.column)}", {}
        if field.labels:
            listed = (quoted(x) if isinstance(x, str) else f"'{x!r}'::DOUBLE" for x in field.labels)
            faults[f"{cell} NOT IN ({', '.join(listed)})"] = (
                "has a label outside the declared categories; declare it, or filter it out"
            )
        if complete:
            faults[f"{cell} IS NULL"] = (
                "is missing, but under replace neighbors every record must count; fill it in, or "
                "leave such rows out with `where`, which costs a little more"
            )
        for test, fault in faults.items():
            if place := database.first_place(f"({where}) AND {test}"):
                raise BadData(f"{place}, column {field.column.name!r}: {fault}")


def fetch_records(database: "Database", sql: str, fields: Sequence[Field]) -> Floats:
    """A row for each of the query's, whose columns are the fields. A missing cell is NaN."""
    found = database.arrays(sql)
    records = np.empty((len(found[0]), len(fields)), order="F")
    for at, (field, cells) in enumerate(zip(fields, found, strict=True)):
        if field.labels is None:
            records[:, at] = np.ma.filled(cells, np.nan)
            continue
        present = ~np.ma.getmaskarray(cells)
        seen, which = np.unique(np.ma.getdata(cells)[present], return_inverse=True)
        places = {label: place for place, label in enumerate(field.labels)}
        records[:, at] = np.nan
        records[present, at] = np.array([places[label] for label in seen.tolist()], float)[which]
    return records
