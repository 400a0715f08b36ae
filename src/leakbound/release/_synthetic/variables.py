"""The columns of a synthetic copy as a plan describes them, and the codes that their cells get."""

import math
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import pairwise
from typing import Any

from leakbound._core import checks
from leakbound._core.errors import BadValue, located
from leakbound._data.columns import KEY_MARKS, Cell, Column, Scalar
from leakbound._data.grammar import EPOCH
from leakbound._data.values import as_list, bound_of, by_column, listed_column
from leakbound.release._statistics.scope import PRIVATE

MOST_COLUMNS, MOST_LEVELS = 150, 10_000
LARGEST_WHOLE = 2**53
DAYS = (date.min - EPOCH).days, (date.max - EPOCH).days
_TYPES = ("number", "integer", "float", "date")
_BINS = 20
_KEYS, _KEYS_IN_A_MARGINAL = 1000, 50
_EXAMPLE = '{sex = ["f", "m"], job = "private", age = {clip = [0, 100], bins = 20}}'


@dataclass(frozen=True, kw_only=True)
class Categories:
    """A cell's code is its place among the keys. One that is missing or unlisted has the last."""

    column: Column
    cells: tuple[Cell, ...] | None
    """The keys, or None until partition selection has found them."""
    labels: tuple[Scalar, ...] = ()
    most: int = 0
    """Of the keys that are selected."""
    is_text: bool = False
    """Whether selected keys stay text, even if they all read as numbers or dates."""
    missing: bool | None
    """Whether the copy has missing values, or None if the noisy counts are to say."""

    @property
    def is_settled(self) -> bool:
        return self.cells is not None

    @property
    def codes(self) -> int:
        """Their number, or a bound on it until the keys are known."""
        return 1 + (self.most if self.cells is None else len(self.cells))


@dataclass(frozen=True)
class Tail:
    """Of a skewed column, from the release that chose its range."""

    side: int
    """1 if it is at the top, or -1."""
    centre: float
    radius: float
    mean: float
    """Of the whole column, clipped to that radius about its median."""
    deviation: float
    """Of that mean's noise."""


@dataclass(frozen=True, kw_only=True)
class Numbers:
    """A cell's code is its bin, once it is clipped. The last two are for 0 and for a missing cell.

    Many columns are mostly 0, which a value drawn from within a bin would never be.
    """

    column: Column
    bins: int
    edges: tuple[float, ...] | None
    """None until a range has been chosen."""
    whole: bool | None
    """Whether the copy has whole numbers, or None if a noisy count is to say."""
    missing: bool | None
    is_chosen: bool = False
    tail: Tail | None = None

    @property
    def is_settled(self) -> bool:
        return self.edges is not None

    @property
    def codes(self) -> int:
        return self.bins + 2

    @property
    def has_zero(self) -> bool:
        assert self.edges
        return self.column.kind == "number" and self.edges[0] <= 0 <= self.edges[-1]

    @property
    def bin_of_zero(self) -> int:
        assert self.edges
        return bisect_right(self.edges[1:-1], 0)


Variable = Categories | Numbers


def read_variables(columns: object, in_marginals: set[str]) -> tuple[Variable, ...]:
    if not isinstance(columns, Mapping) or not 0 < len(columns) <= MOST_COLUMNS:
        wanted = f"a table of 1 to {MOST_COLUMNS} columns with what each holds, like {_EXAMPLE}"
        raise BadValue("columns", checks.complaint(wanted, columns))
    return tuple(
        _variable(name, given, name in in_marginals)
        for name, given in by_column("columns", columns, _EXAMPLE)
    )


def _variable(name: str, given: Any, is_in_a_marginal: bool) -> Variable:
    if isinstance(given, str) and given in (PRIVATE, *_TYPES):
        given = {"keys" if given == PRIVATE else "type": given}
    elif as_list(given) is not None:
        given = {"keys": given}
    elif not isinstance(given, Mapping):
        wanted = 'a list of categories, "private", a type such as "number" or "date", or a table'
        raise BadValue(f"columns.{name}", checks.complaint(wanted, given))
    with located(f"columns.{name}"):
        own = ["keys", "max_keys", "type"] if "keys" in given else ["type", "clip", "bins"]
        checks.known_keys(given, [*own, "missing"])
        if (missing := given.get("missing")) is not None:
            checks.instance("missing", missing, bool, "true or false")
        if "keys" in given:
            return _categories(name, given, missing, is_in_a_marginal)
        return _numbers(name, given, missing)


def _categories(
    name: str, given: Mapping[str, Any], missing: bool | None, is_in_a_marginal: bool
) -> Categories:
    if (keys := given["keys"]) == PRIVATE:
        usual = _KEYS_IN_A_MARGINAL if is_in_a_marginal else _KEYS
        most = checks.whole("max_keys", given.get("max_keys", usual), least=1, most=MOST_LEVELS)
        column = Column(name, "text", usual_marks=KEY_MARKS)
        if is_text := "type" in given:
            checks.choice("type", given["type"], ("text",))
        return Categories(column=column, cells=None, most=most, is_text=is_text, missing=missing)
    for key in ("max_keys", "type"):
        if key in given:
            raise BadValue(key, f'is not for listed keys, only for those that are "{PRIVATE}"')
    values = as_list(keys) or []
    present = [value for value in values if value not in (None, {"missing": True})]
    if not 0 < len(present) <= MOST_LEVELS:
        wanted = f'a list of 1 to {MOST_LEVELS:,} categories, or "{PRIVATE}"'
        raise BadValue("keys", checks.complaint(wanted, keys))
    column, cells = listed_column("keys", name, present)
    if len(set(cells)) < len(cells):
        raise BadValue("keys", "lists a category twice; list each once")
    missing = True if len(present) < len(values) else missing
    return Categories(column=column, cells=cells, labels=tuple(present), missing=missing)


def _numbers(name: str, given: Mapping[str, Any], missing: bool | None) -> Numbers:
    kind, edges = given.get("type"), None
    if kind is not None:
        checks.choice("type", kind, _TYPES)
    if (listed := as_list(bins := given.get("bins", _BINS))) is not None:
        if "clip" in given:
            raise BadValue("clip", "is not for listed bins, whose ends are the clip; leave it out")
        kind, edges = _edges("bins", name, listed, kind)
        bins = len(edges) - 1
    bins = checks.whole("bins", bins, least=1, most=MOST_LEVELS)
    if "clip" in given:
        if len(ends := as_list(given["clip"]) or ()) != 2:
            raise BadValue("clip", checks.complaint("two ends, like [0, 100]", given["clip"]))
        kind, clip = _edges("clip", name, ends, kind)
        # Integers divide with one rounding, as fractions do, and many times faster.
        (a, b), (c, d) = (checks.as_typed(end).as_integer_ratio() for end in clip)
        low, high, whole_way = a * d, c * b, b * d * bins
        edges = tuple(
            dict.fromkeys((low * (bins - n) + high * n) / whole_way for n in range(bins + 1))
        )
        bins = len(edges) - 1
    if edges and kind == "integer" and not can_be_whole(edges):
        raise BadValue("type", "needs a clip that holds a whole number, and stays below 9e15")
    whole = None if kind in (None, "number") else kind != "float"
    column = Column(name, "date" if kind == "date" else "number")
    return Numbers(column=column, bins=bins, edges=edges, whole=whole, missing=missing)


def _edges(
    key: str, name: str, ends: Sequence[object], kind: str | None
) -> tuple[str | None, tuple[float, ...]]:
    """With the type, which dates imply."""
    read = [bound_of(key, name, end) for end in ends]
    edges, kinds = tuple(edge for _, edge in read), {column.kind for column, _ in read}
    if len(edges) < 2 or any(low >= high for low, high in pairwise(edges)):
        raise BadValue(key, checks.complaint("at least two values, each above the last", ends))
    if len(kinds) > 1 or (kind and (kind == "date") != ("date" in kinds)):
        raise BadValue(key, "must be all dates for a column of dates, and otherwise all numbers")
    return ("date" if "date" in kinds else kind), edges


def can_be_whole(edges: Sequence[float]) -> bool:
    return math.ceil(edges[0]) <= edges[-1] and max(-edges[0], edges[-1]) < LARGEST_WHOLE
