"""What is asked of a table, and how its header is matched."""

import codecs
import difflib
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from typing import Literal

from leakbound import _checks
from leakbound._errors import BadData, BadValue

Kind = Literal["number", "date", "text", "id"]
"""A date reads as its number of days since `EPOCH`. An id is only compared with its own kind."""

EPOCH = date(1970, 1, 1)
WHOLE_NUMBER = r"^([+-]?[0-9]+)[.,]0+$"
"""As text, 1.0 is 1: programs write it so once a column has a missing value."""

MOST_TITLE_ROWS = 50


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind


@dataclass(frozen=True, kw_only=True)
class Reading:
    """What a file cannot say about itself."""

    decimal: str | None = None
    missing: Sequence[str | float] = ()
    unreadable: str = "refuse"
    encoding: str | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise BadValue("decimal", _checks.complaint('"." or ","', self.decimal))
        _checks.choice("unreadable", self.unreadable, ("refuse", "missing"))
        if not isinstance(self.missing, list | tuple):
            raise BadValue(
                "missing", _checks.complaint('a list like ["refused", -99]', self.missing)
            )
        marks = tuple(
            _checks.label("missing", mark)
            if isinstance(mark, str)
            else _checks.real("missing", mark)
            for mark in self.missing
        )
        _checks.store(self, missing=marks)
        if self.sheet is not None:
            _checks.label("sheet", self.sheet)
        if self.encoding is not None:
            try:
                "".encode(codecs.lookup(_checks.label("encoding", self.encoding)).name)
            except LookupError:
                wanted = 'the name of an encoding, such as "cp1250"'
                raise BadValue("encoding", _checks.complaint(wanted, self.encoding)) from None


@dataclass(frozen=True, kw_only=True)
class Raw:
    """A relation with the cells of the columns asked for, as r0, r1 and so on."""

    sql: str
    types: Sequence[str]
    place: Callable[[int], str]
    """Where a row, counted from 0, is in the user's file."""
    delimiter: str = ""


def plain_text(value: object) -> str:
    """A value as it reads in a column of text."""
    if isinstance(value, datetime) and not (value.hour or value.minute or value.second):
        value = value.date()
    text = str(value).lower() if isinstance(value, bool) else str(value)
    return re.sub(WHOLE_NUMBER, r"\1", unicodedata.normalize("NFC", text).strip())


def _folded(name: str) -> str:
    visible = re.sub("[\ufeff\u200b]", "", unicodedata.normalize("NFKC", name))
    return " ".join(visible.replace("_", " ").casefold().split())


def find_columns(header: Sequence[str], columns: Iterable[Column]) -> list[int]:
    """The position of each column. Case and padding matter only where they tell two apart."""
    folded, positions = [_folded(name) for name in header], []
    for column in columns:
        exact = [at for at, name in enumerate(header) if name.strip() == column.name.strip()]
        found = exact or [at for at, name in enumerate(folded) if name == _folded(column.name)]
        if len(found) > 1:
            raise BadData(f"has {len(found)} columns named {column.name!r}; rename all but one")
        if not found:
            # With no header these would be someone's cells, so only a near miss is shown.
            near = difflib.get_close_matches(_folded(column.name), folded, n=1, cutoff=0.7)
            way_out = "; check its header"
            if near:
                way_out = f"; did you mean {header[folded.index(near[0])].strip()!r}?"
            raise BadData(f"has no column {column.name!r}{way_out}")
        positions.append(found[0])
    return positions


def rank_as_header(
    row: Sequence[str], following: Sequence[str], columns: Sequence[Column]
) -> tuple[int, ...]:
    """The first row of the highest rank is the header, and any above it are titles."""
    names = [_folded(cell) for cell in row if cell.strip()]
    if not names:
        return ()
    wanted = {_folded(column.name) for column in columns}
    found = len(wanted.intersection(names))
    if found > 1:
        return found, 1, 1
    # One name, or none, could as well be a title, which has one cell or fewer than the next row.
    filled = sum(bool(cell.strip()) for cell in following)
    near = any(difflib.get_close_matches(name, names, cutoff=0.7) for name in wanted)
    return found, near, len(names) > 1 and len(row) >= len(following) and 2 * len(names) > filled
