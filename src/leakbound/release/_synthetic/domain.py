"""The levels of one column of a synthetic copy, and the values that they stand for."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from leakbound._data.columns import Scalar
from leakbound._data.grammar import EPOCH, plain_text, read_date
from leakbound._numerics.rounding import Floats
from leakbound.release._graphical.tables import Integers
from leakbound.release._synthetic.variables import DAYS, Categories, Numbers, Variable, can_be_whole

DROPPED = -1
"""In place of a level, for a code that the copy does not have."""


@dataclass(frozen=True)
class Domain:
    """JSON holds it as it is."""

    name: str
    kind: Literal["category", "integer", "float", "date"]
    levels: list[Any]
    """Categories, all of one type, or else each level's least and greatest value. Dates are in
    days. A last level of None is for missing values."""
    parts: list[list[list[Any]]] | None = None
    """For each level of numbers, the least value, the greatest and the share of each of its parts.
    A level with no parts is spread evenly."""
    fill: list[float] | None = None
    """Each other level's share of the missing values, if the plan rules those out."""

    @property
    def type(self) -> type:
        if self.kind == "category":
            return str if self.levels[0] is None else type(self.levels[0])
        return {"integer": int, "float": float, "date": date}[self.kind]

    @property
    def labels(self) -> list[str | None]:
        return [None if level is None else self._label(level) for level in self.levels]

    def _label(self, level: Any) -> str:
        if self.kind == "category":
            return plain_text(level)
        ends = (EPOCH + timedelta(end) if self.kind == "date" else end for end in level)
        return " to ".join(dict.fromkeys(map(plain_text, ends)))

    def values(self, levels: Integers, generator: np.random.Generator) -> list[Any]:
        """A value for each, uniform within a part of its level."""
        if self.fill:
            others = generator.choice(len(self.fill), len(levels), p=self.fill)
            levels = np.where(levels == len(self.levels) - 1, others, levels)
        if self.kind == "category":
            return list(np.array(self.levels, dtype=object)[levels])
        ends, limits = self._all_parts
        chosen = np.searchsorted(
            limits, levels + generator.random(len(levels)) * (1 - 1e-9), "right"
        )
        low, high = ends[:, chosen]
        if self.kind == "float":
            place = generator.random(len(levels))
            drawn = np.clip(low * (1 - place) + high * place, low, high)
        else:
            drawn = generator.integers(low, high, endpoint=True)
        values = (drawn + np.datetime64(EPOCH) if self.kind == "date" else drawn).astype(object)
        if self.levels[-1] is None:
            values[levels == len(self.levels) - 1] = None
        return list(values)

    @cached_property
    def _all_parts(self) -> tuple[Any, Floats]:
        """Their ends, and where each stops on a line on which level n runs from n to n + 1."""
        ends, limits = [], []
        for at, level in enumerate(self.levels):
            parts = (self.parts and self.parts[at]) or [[*(level or (0, 0)), 1]]
            shares = np.cumsum([share for _, _, share in parts])
            ends += [part[:2] for part in parts]
            limits += (at + shares / shares[-1]).tolist()
        return np.array(ends).T, np.array(limits)


def domain_of(variable: Variable, noisy: Floats, threshold: float) -> tuple[Domain, Integers]:
    """With the level of each code. What may not exist gets one if its noisy count is high enough.

    Noise alone would otherwise put missing values into a column that has none. Those that the plan
    rules out stay in the model, or the columns would disagree on the number of rows.
    """
    evidence = (noisy / threshold).tolist()
    if isinstance(variable, Categories):
        domain = _of_categories(variable)
        places = list(range(len(domain.levels)))
    else:
        domain, places = _of_numbers(variable, evidence)
    if evidence[-1] >= 1 and variable.missing is False and domain.levels:
        counts = np.maximum(by_level(noisy, [np.array([*places, DROPPED])]), 1e-9)
        domain = replace(domain, fill=(counts / counts.sum()).tolist())
    if evidence[-1] >= 1 or variable.missing or not domain.levels:
        places.append(len(domain.levels))
        domain.levels.append(None)
    else:
        places.append(DROPPED)
    return domain, np.array(places, dtype=np.int64)


def _of_categories(variable: Categories) -> Domain:
    labels: list[Any] = list(variable.labels)
    name, types = variable.column.name, set(map(type, labels))
    if types == {date}:
        return Domain(name, "date", [[(day - EPOCH).days] * 2 for day in labels])
    if len(types) > 1 or any(type(label) is int and abs(label) >= 2**63 for label in labels):
        labels = list(map(float if types == {int, float} else plain_text, labels))
    return Domain(name, "category", labels)


def spans_of(variable: Numbers, whole: bool) -> list[list[Any]]:
    """Each bin's least and greatest value. The least is the greater where it holds none."""
    assert variable.edges
    spans: list[list[Any]] = [list(ends) for ends in pairwise(variable.edges)]
    if whole:
        spans = [[math.ceil(low), math.ceil(high) - 1] for low, high in spans]
        spans[-1][1] = math.floor(variable.edges[-1])
    if variable.column.kind == "date":
        spans = [[max(low, DAYS[0]), min(high, DAYS[1])] for low, high in spans]
    return spans


def _of_numbers(variable: Numbers, evidence: Sequence[float]) -> tuple[Domain, list[int]]:
    assert variable.edges
    edges, is_date = variable.edges, variable.column.kind == "date"
    whole = is_date or bool(variable.whole and can_be_whole(edges))
    spans = spans_of(variable, whole)
    kept = _occupied(variable, evidence) if variable.is_chosen else range(variable.bins)
    levels, places = [], []
    for at, (low, high) in enumerate(spans):
        if low <= high and at in kept:
            levels.append([low, high])
        # A bin that is left out joins the one before it, or else the first.
        places.append(max(len(levels) - 1, 0))
    if not levels:
        # None of those bins holds a whole number.
        nearest = spans[kept[0]][0]
        levels = [[min(max(nearest, DAYS[0]), DAYS[1]) if is_date else nearest] * 2]
    zero = DROPPED
    if variable.has_zero:
        zero = places[variable.bin_of_zero]
        if evidence[-2] >= 1 and levels[zero] != [0, 0]:
            low, high = levels[zero]
            if whole:
                levels[zero] = [low + (low == 0), high - (high == 0)]
            levels.insert(zero, [0, 0] if whole else [0.0, 0.0])
            places = [place + (place >= zero) for place in places]
    kind: Any = "date" if is_date else "integer" if whole else "float"
    return Domain(variable.column.name, kind, levels), [*places, zero]


def _occupied(variable: Numbers, evidence: Sequence[float]) -> range:
    """A range that is chosen overshoots, and often reaches below 0 for a column that never does."""
    zero = variable.bin_of_zero if variable.has_zero else 0
    seen = [at for at in range(variable.bins) if evidence[at] >= (1 if at < zero else 0.5)]
    if variable.has_zero and evidence[-2] >= 1:
        seen.append(zero)
    # One bin in sixty has weak evidence from noise alone, so a lone one far out is not believed.
    strong = {at for at in seen if evidence[at] >= 1 or at == zero}
    seen = sorted(set(seen))
    while strong and seen[-1] not in strong and seen[-1] - seen[-2] > 2:
        seen.pop()
    return range(min(seen), max(seen) + 1) if seen else range(zero, variable.bins)


def labels_of(texts: Sequence[str]) -> tuple[Scalar, ...]:
    """Selected keys as the numbers, dates or booleans that they all are, or else as text."""
    whole = "-?(0|[1-9][0-9]{0,14})"
    if all(re.fullmatch(whole, text) for text in texts):
        return tuple(map(int, texts))
    if all(re.fullmatch(rf"{whole}(\.[0-9]+)?", text) for text in texts):
        # 1.1 beside 1.10 is a label.
        numbers = tuple(map(float, texts))
        return numbers if len(set(numbers)) == len(numbers) else tuple(texts)
    if sorted(text.lower() for text in texts) in (["false"], ["true"], ["false", "true"]):
        return tuple(text.lower() == "true" for text in texts)
    if all(re.fullmatch(r"\d{4}-\d\d-\d\d", text) and read_date(text) for text in texts):
        return tuple(read_date(text) or text for text in texts)
    return tuple(texts)


def by_level(counts: Any, places: Sequence[Integers]) -> Any:
    """Add up a flat table of codes, given the level of each code in each of its columns."""
    table = counts.reshape([len(own) for own in places])
    for axis, own in enumerate(places):
        # A dropped code lands on a last, spare level.
        summed = np.zeros((own.max() + 2, *np.delete(table.shape, axis)), dtype=table.dtype)
        np.add.at(summed, own, np.moveaxis(table, axis, 0))
        table = np.moveaxis(summed[:-1], 0, axis)
    return table.ravel()
