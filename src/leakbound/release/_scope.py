"""Which rows a query looks at, and how they are grouped."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from itertools import islice, product
from typing import Any

import numpy as np

from leakbound import _checks
from leakbound._errors import BadValue
from leakbound._keys import located, require_keys
from leakbound._tables.columns import EPOCH, Column, Kind, plain_text

Scalar = str | int | float | bool | date
Cell = str | float
"""A value as the reader gives it."""
Group = tuple[Cell, ...]

PRIVATE = "private"
MOST_CELLS = 1_000_000
_COMPARISONS = ("at_least", "above", "at_most", "below")


@dataclass(frozen=True)
class Condition:
    column: Column
    test: str
    """One of the comparisons, or "one_of", "not", "missing" or "present"."""
    cells: tuple[Cell, ...] = ()


@dataclass(frozen=True)
class Key:
    column: Column
    cells: tuple[Cell, ...] | None
    """The public keys, or None if they are selected privately."""
    shown: Mapping[Cell, Scalar] = field(default_factory=dict, compare=False)

    def label(self, cell: Cell) -> Scalar:
        """The key as the plan wrote it. A private one is a number if it reads as a whole one."""
        if self.cells is not None:
            return self.shown[cell]
        return int(cell) if re.fullmatch("0|-?[1-9][0-9]{0,14}", str(cell)) else cell


@dataclass(frozen=True, kw_only=True)
class Scope:
    conditions: tuple[Condition, ...]
    keys: tuple[Key, ...]
    max_groups: int
    unit: Column | None
    """None if each row is a unit."""
    replace: bool

    @property
    def is_private(self) -> bool:
        return any(key.cells is None for key in self.keys)

    @property
    def size(self) -> float:
        """The number of groups that there can be."""
        return math.prod(math.inf if key.cells is None else len(key.cells) for key in self.keys)

    @property
    def reach(self) -> int:
        """The number of groups that one unit can be in."""
        return int(min(self.max_groups, self.size))

    def public_groups(self) -> list[Group]:
        return list(product(*(key.cells or () for key in self.keys)))

    def labels(self, group: Group) -> dict[str, Scalar]:
        return {key.column.name: key.label(at) for key, at in zip(self.keys, group, strict=True)}

    def order(self, group: Group) -> list[tuple[bool, Any]]:
        """Sorts groups by key, with numbers before text."""
        return [(isinstance(label, str), label) for label in self.labels(group).values()]

    def columns(self) -> list[Column]:
        used = [test.column for test in self.conditions] + [key.column for key in self.keys]
        return [self.unit, *used] if self.unit else used


def read_keys(by: object) -> tuple[Key, ...]:
    keys = []
    for name, listed in _by_column("by", by, '{site = [1, 2, 3], job = "private"}'):
        if isinstance(listed, str) and listed == PRIVATE:
            keys.append(Key(Column(name, "text"), None))
            continue
        if not (values := _listed(listed)):
            wanted = f'a list of its public keys, or "{PRIVATE}"'
            raise BadValue(f"by.{name}", _checks.complaint(wanted, listed))
        kind, cells = _as_cells(f"by.{name}", values)
        if len(set(cells)) < len(cells):
            raise BadValue(f"by.{name}", "lists a key twice; list each once")
        shown = [value.isoformat() if isinstance(value, date) else value for value in values]
        keys.append(Key(Column(name, kind), cells, dict(zip(cells, shown, strict=True))))
    if math.prod(len(key.cells or [0]) for key in keys) > MOST_CELLS:
        raise BadValue("by", f"makes more than {MOST_CELLS:,} groups; list fewer keys")
    return tuple(keys)


def read_conditions(where: object) -> tuple[Condition, ...]:
    conditions = []
    for name, tests in _by_column("where", where, "{age = {at_least = 18}, site = [1, 2]}"):
        with located(f"where.{name}"):
            if not isinstance(tests, Mapping):
                tests = {"one_of": tests}
            require_keys(tests, ["one_of", "not", *_COMPARISONS, "missing"])
            if not tests:
                raise BadValue("the condition", "is empty; give one, or leave the column out")
            conditions += [_condition(name, test, value) for test, value in tests.items()]
    return tuple(conditions)


def _condition(name: str, test: str, value: object) -> Condition:
    if test == "missing":
        wanted = _checks.instance(test, value, bool, "true or false")
        return Condition(Column(name, "id"), "missing" if wanted else "present")
    values = _listed(value)
    if values == [] or (values and test in _COMPARISONS):
        raise BadValue(
            test, _checks.complaint("a value" if values else "at least one value", value)
        )
    kind, cells = _as_cells(test, values or [_plain(value)], exact=test not in _COMPARISONS)
    if kind == "text" and test in _COMPARISONS:
        raise BadValue(test, _checks.complaint("a number or a date", value))
    return Condition(Column(name, kind), test, cells)


def _by_column(name: str, value: object, example: str) -> Iterable[tuple[str, object]]:
    if value is None:
        return []
    if not isinstance(value, Mapping):
        raise BadValue(name, _checks.complaint(f"a table by column, like {example}", value))
    return [(_checks.label(f"a column of {name}", column), item) for column, item in value.items()]


def _listed(value: object) -> list[Any] | None:
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        return None
    values = [_plain(item) for item in islice(value, MOST_CELLS + 1)]
    # A set has no order of its own, and the plan must read the same in every process.
    return sorted(values, key=str) if isinstance(value, set | frozenset) else values


def _plain(value: object) -> object:
    return value.item() if isinstance(value, np.generic) else value


def _as_cells(
    name: str, values: Sequence[object], exact: bool = True
) -> tuple[Kind, tuple[Cell, ...]]:
    """Values that are all numbers, or all dates, match as such. Any others match as text."""
    if len(values) > MOST_CELLS:
        raise BadValue(name, f"must list at most {MOST_CELLS:,} values")
    for value in values:
        if isinstance(value, datetime) or not isinstance(value, Scalar) or value != value:
            raise BadValue(name, _checks.complaint("text, a number or a date", value))
        if isinstance(value, str):
            _checks.label(name, value)
        elif not isinstance(value, date | bool):
            _checks.real(name, value)
    days = [_as_date(value) for value in values]
    if all(days) and not (exact and any(isinstance(value, str) for value in values)):
        return "date", tuple((day - EPOCH) / timedelta(days=1) for day in days if day)
    # Beyond this size, two whole numbers could be one float.
    most = 2**53 if exact else math.inf
    numbers = [value for value in values if isinstance(value, int | float) and abs(value) < most]
    if len(numbers) == len(values):
        return "number", tuple(float(number) for number in numbers)
    return "text", tuple(map(plain_text, values))


def _as_date(value: object) -> date | None:
    if isinstance(value, str) and re.fullmatch(r"\d{4}-\d\d-\d\d", value):
        with suppress(ValueError):
            return date.fromisoformat(value)
    return value if isinstance(value, date) else None


def settled(value: Any, *, for_json: bool = False) -> Any:
    """A copy made of dicts, lists and plain values, which later changes cannot reach."""
    if isinstance(value, Mapping):
        return {key: settled(item, for_json=for_json) for key, item in value.items()}
    if (values := _listed(value)) is not None:
        return [settled(item, for_json=for_json) for item in values]
    return value.isoformat() if for_json and isinstance(value, date) else _plain(value)
