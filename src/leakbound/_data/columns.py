"""The columns that a release needs of a table, and the options for reading them."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Literal

import numpy as np

from leakbound._core import checks
from leakbound._core.errors import BadValue
from leakbound._core.files import require_encoding
from leakbound._data.grammar import (
    EPOCH,
    MISSING_TEXTS,
    NUMERAL,
    folded,
    plain_text,
    read_date,
)

Kind = Literal["number", "date", "moment", "ordinal", "text", "prose", "id"]
"""A date reads as its number of days since `EPOCH`, and a moment has its time as a fraction.

An ordinal is a number, or else a moment. Prose is text just as it is written, for a
search. An id is only compared with its own kind.
"""
DAYS = ("date", "moment")
MEASURES = ("number", *DAYS, "ordinal")
"""The kinds that read as floats."""
Cell = str | float
"""A value as the reader gives it."""
Scalar = str | int | float | bool | date
"""A value as a plan writes it."""
Marks = Sequence[str | float]

MOST_TITLE_ROWS = 50
KEY_MARKS = frozenset(MISSING_TEXTS) - {"None"}
"""Unlike the other marks, None is a common answer to a question."""
ANY_MARKS = frozenset([*MISSING_TEXTS, ".", "n/a", "NaT"])
"""For a column of which the plan asks only what is missing."""


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind
    has_keys: bool = False
    meaning: str = "text"
    """One of `grammar.MEANINGS`."""
    missing_group: Cell | None = None
    """The key that a missing cell reads as, if it is a group of its own."""
    listed: Mapping[Cell, Scalar] = field(default_factory=dict, compare=False)
    """The keys that it is compared with, each as the plan wrote it."""
    is_lenient: bool = field(default=False, repr=False)
    """Whether a cell of another kind is just missing, as it is under a cast."""
    keeps_zeros: bool = field(default=False, repr=False)
    """Whether the texts 250 and 250.0 stay apart, as two codes."""
    spared: frozenset[str] = field(default=frozenset(), compare=False)
    """Texts that the plan takes for keys in a column of this name, and so never for missing."""
    usual_marks: frozenset[str] = field(default=frozenset(MISSING_TEXTS), compare=False)
    """The texts that are missing with no need to declare them."""


def merged(columns: Iterable[Column]) -> list[Column]:
    """Each once, knowing all that a plan lists for it."""
    listed: dict[Column, dict[Cell, Scalar]] = defaultdict(dict)
    spared: dict[str, set[str]] = defaultdict(set)
    usual: dict[str, frozenset[str]] = {}
    for column in {id(one): one for one in columns}.values():
        marks = ANY_MARKS if column.kind in MEASURES else column.usual_marks
        usual[column.name] = marks & usual.get(column.name, marks)
        listed[column].update(column.listed)
        spared[column.name].update(column.spared)
    return [
        replace(one, listed=keys, spared=frozenset(spared[one.name]), usual_marks=usual[one.name])
        for one, keys in listed.items()
    ]


@dataclass(frozen=True, kw_only=True)
class Reading:
    """What a file cannot say about itself."""

    decimal: str | None = None
    missing: Marks | Mapping[str, Marks] = ()
    unreadable: str = "refuse"
    encoding: str | None = None
    sheet: str | None = None
    header_line: int | None = None
    multiline_cells: bool = False
    header: bool | Sequence[str] = True
    date_order: str | None = None

    def __post_init__(self) -> None:
        checks.instance("multiline_cells", self.multiline_cells, bool, "true or false")
        if self.header_line is not None:
            line = checks.whole("header_line", self.header_line, least=1, most=MOST_TITLE_ROWS)
            checks.store(self, header_line=line)
        if not isinstance(self.header, bool):
            if not isinstance(self.header, list | tuple) or not self.header:
                wanted = "true, false, or a list of the columns' names"
                raise BadValue("header", checks.complaint(wanted, self.header))
            checks.store(self, header=tuple(checks.label("header", name) for name in self.header))
        if self.date_order is not None:
            checks.choice("date_order", self.date_order, ("dmy", "mdy"))
        if self.decimal not in (None, ".", ","):
            raise BadValue("decimal", checks.complaint('"." or ","', self.decimal))
        checks.choice("unreadable", self.unreadable, ("refuse", "missing"))
        if isinstance(self.missing, Mapping):
            names = (checks.label("a column of missing", name) for name in self.missing)
            checks.store(self, missing={name: _marks(self.missing[name]) for name in names})
        else:
            checks.store(self, missing=_marks(self.missing))
        if self.sheet is not None:
            checks.label("sheet", self.sheet)
        require_encoding(self.encoding)

    def marks(self, column: Column) -> Marks:
        """Those declared for the column. One that is for every column yields to a listed key."""
        if isinstance(self.missing, Mapping):
            return self._own_marks(column) or ()
        is_measured = column.kind in MEASURES and not column.has_keys
        return [x for x in self.missing if is_measured or plain_text(x) not in column.spared]

    def _own_marks(self, column: Column) -> Marks | None:
        return self.missing.get(column.name) if isinstance(self.missing, Mapping) else None

    def fitted(self, columns: Sequence[Column]) -> "tuple[list[Column], Reading]":
        """With `missing` under the plan's spelling of each name, unless the plan has it as written.

        Any other column that it names is added, so that a misspelt one is refused.
        """
        if not isinstance(self.missing, Mapping):
            return list(columns), self
        names = {column.name for column in columns}
        loose = {folded(name): marks for name, marks in self.missing.items() if name not in names}
        marks = {name: loose[folded(name)] for name in names if folded(name) in loose}
        others = [name for name in self.missing if folded(name) not in set(map(folded, names))]
        added = [Column(name, "id") for name in others]
        return [*columns, *added], replace(self, missing={**marks, **self.missing})

    def missing_texts(self, column: Column) -> list[str]:
        if column.kind in MEASURES:
            return [mark.strip() for mark in self.marks(column) if isinstance(mark, str)]
        is_off = self._own_marks(column) == ()
        usual = [] if is_off else sorted(column.usual_marks - column.spared)
        return [*map(plain_text, self.marks(column)), *usual]

    def missing_numbers(self, column: Column) -> list[float]:
        if column.kind in DAYS:
            days = (read_date(str(mark)) for mark in self.marks(column))
            return [float((day - EPOCH).days) for day in days if day]
        return [float(x) + 0.0 for x in self.marks(column) if re.fullmatch(NUMERAL, str(x))]


def _marks(marks: object) -> Marks:
    if not isinstance(marks, list | tuple):
        wanted = 'a list like ["refused", -99], or a table of such lists by column'
        raise BadValue("missing", checks.complaint(wanted, marks))
    return tuple(
        checks.label("missing", mark) if isinstance(mark, str) else checks.real("missing", mark)
        for mark in marks
    )


@dataclass(frozen=True, kw_only=True)
class Raw:
    """A relation with the cells of the columns asked for, as r0, r1 and so on."""

    sql: str
    types: Sequence[str]
    place: Callable[[int], str]
    """Where a row, counted from 0, is in the user's file."""
    delimiter: str = ""
    misfit: str = "false"
    """A test for a row that is not as wide as the header."""
    is_slow: bool = False
    """Whether each scan parses a file again."""


def cell_text(value: object, reading: "Reading") -> str:
    """A Python value as a file would hold it. Missing ones are blank."""
    if isinstance(value, float | np.floating):
        return "" if value != value else plain_text(value).replace(".", reading.decimal or ".")
    return "" if value is None else plain_text(value)
