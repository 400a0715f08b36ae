"""Accounting plans: named mechanisms on the same data, in one TOML or JSON file."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType
from typing import Annotated, Any, Self

from leakbound._core import checks
from leakbound._core.errors import BadArgument, BadValue, located
from leakbound._core.fields import Keys
from leakbound._core.files import FilePath, as_path, write_text
from leakbound._core.neighbors import DEFAULT_NEIGHBORS, neighbors_from_keys, require_same
from leakbound._core.schedules import few_lines, schedule_text, schedules_in
from leakbound._mechanisms.base import Mechanism, require_mechanism
from leakbound._mechanisms.composition import compose
from leakbound._mechanisms.entries import describe, write_entry
from leakbound._plan.document import FORMAT, MOST_BYTES, is_json, parse_document, read_document
from leakbound._schema.base import NeighborKeys, Tables, checked, refuse_misspelling
from leakbound._schema.mechanisms import read_entry

MOST_MECHANISMS = 10_000


def _text(name: str, value: object) -> str:
    return checks.instance(name, value, str, "text")


class PlanKeys(NeighborKeys):
    """The top of an accounting plan."""

    format: Any
    name: Annotated[str, checked(_text)] = ""
    delta: Annotated[float | None, checked(checks.below_one)] = None
    mechanism: Tables


@dataclass(frozen=True, kw_only=True)
class Plan:
    """An accounting plan: named mechanisms on the same data, which can be saved and loaded.

    Args:
        parts: The mechanisms by name, all with the same neighbors.
        name: The title of its report.
        delta: The delta at which its epsilon is to be stated.

    >>> import leakbound as lb
    >>> plan = lb.Plan(parts={"counts": lb.Laplace(scale=4), "sums": lb.Laplace(scale=2)})
    >>> lb.account(plan.mechanism).epsilon(delta=0).upper
    0.75
    """

    parts: Mapping[str, Mechanism]
    name: str = ""
    delta: float | None = None

    def __post_init__(self) -> None:
        _text("name", self.name)
        if self.delta is not None:
            checks.store(self, delta=checks.below_one("delta", self.delta))
        if not isinstance(self.parts, Mapping) or not self.parts:
            raise BadValue(
                "parts", checks.complaint("a dict of at least one mechanism", self.parts)
            )
        first = require_mechanism("each part", next(iter(self.parts.values())))
        for name, part in self.parts.items():
            with located(f"mechanism {checks.label('name', name)!r}"):
                require_same(first.neighbors, require_mechanism("it", part).neighbors)
        checks.store(self, parts=MappingProxyType(dict(self.parts)))

    def __repr__(self) -> str:
        parts = ", ".join(few_lines([f"{name!r}: {part!r}" for name, part in self.parts.items()]))
        return f"Plan(parts={{{parts}}}, name={self.name!r}, delta={self.delta!r})"

    @property
    def mechanism(self) -> Mechanism:
        """The composition of all the parts."""
        return compose(*self.parts.values())

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read a plan.

        Args:
            path: A TOML or JSON file in UTF-8.

        Raises:
            LeakboundError: The file is no valid plan. The message names the entry and the key.
        """
        file = PlanFile(as_path(path))
        return cls(parts={name: file.part(name) for name in file.entries}, **file.heading)

    def save(self, path: FilePath) -> None:
        """Write the plan. A file that already holds it is left as it is, with its comments.

        Args:
            path: It gets JSON if its name ends in .json, and otherwise TOML.
        """
        import tomli_w

        file, document = as_path(path), self._document()
        with suppress(BadArgument, OSError):
            if file.is_file() and self.load(file)._document() == document:
                return
        text = json.dumps(document, indent=2) + "\n" if is_json(file) else tomli_w.dumps(document)
        # As it will be written, since a plan that `load` refuses must not replace one that opens.
        raw = text.encode(errors="backslashreplace")
        if len(raw) > MOST_BYTES:
            raise BadArgument(f"{file}: would be larger than the limit of {MOST_BYTES // 10**6} MB")
        tables = parse_document(raw.decode(), file)["mechanism"]
        with located(str(file)):
            _require_count(tables)
        write_text(file, text)

    def _document(self) -> Keys:
        neighbors = self.mechanism.neighbors
        return {
            "format": FORMAT,
            **({"name": self.name} if self.name else {}),
            **({} if self.delta is None else {"delta": self.delta}),
            "neighbors": neighbors.relation,
            "unit": neighbors.unit,
            "mechanism": [{"name": name, **write_entry(part)} for name, part in self.parts.items()],
        }


@dataclass(frozen=True, kw_only=True)
class ShownPart:
    """One part of a plan, or all those of a schedule."""

    name: str
    description: str
    mechanism: Mechanism
    count: int


def shown_parts(plan: Plan) -> list[ShownPart]:
    names, parts = list(plan.parts), list(plan.parts.values())
    texts = [describe(write_entry(part)) for part in parts]
    return [
        ShownPart(
            name=" to ".join(dict.fromkeys([names[places[0]], names[places[-1]]])),
            description=schedule_text([texts[place] for place in places]),
            mechanism=compose(*(parts[place] for place in places)),
            count=len(places),
        )
        for places in schedules_in(texts, names)
    ]


class PlanFile:
    """A plan whose entries are not built yet, so that one of their keys can be left open."""

    def __init__(self, path: Path) -> None:
        self._path = path
        document = read_document(path)
        with located(str(path)):
            if "query" in document:
                raise BadValue(
                    "query", "belongs in a plan for `leakbound release`, not in this one"
                )
            plan = PlanKeys.read(document)
            self._neighbors = neighbors_from_keys(document, DEFAULT_NEIGHBORS)
            self.heading: Keys = {"name": plan.name, "delta": plan.delta}
            _require_count(plan.mechanism)
            self.entries: dict[str, Keys] = {}
            for number, table in enumerate(plan.mechanism, 1):
                with located(f"mechanism {number}"):
                    name = checks.label("name", table.get("name", f"mechanism {number}"))
                    if name in self.entries:
                        raise BadValue("name", f"{name!r} is taken; give each mechanism its own")
                self.entries[name] = {key: value for key, value in table.items() if key != "name"}

    def part(self, name: str, changes: Keys | None = None) -> Mechanism:
        with located(f"{self._path}: mechanism {name!r}"):
            entry = self.entries[name] | (changes or {})
            refuse_misspelling(entry, "name")
            mechanism = read_entry(entry, self._neighbors)
            require_same(self._neighbors, mechanism.neighbors)
        return mechanism

    def with_open_key(self, address: str) -> Callable[[Any], Mechanism]:
        """The whole plan, as a function of the key at an address such as training.steps."""
        name, _, key = address.rpartition(".")
        if name not in self.entries:
            example = f"{next(iter(self.entries))}.{key}"
            way_out = checks.suggestion(name or key, self.entries) or f", such as {example!r}"
            raise BadValue("solve", f"must be NAME.KEY for a mechanism of {self._path}{way_out}")
        others = [self.part(other) for other in self.entries if other != name]
        return lambda value: compose(self.part(name, {key: value}), *others)


def _require_count(tables: Sequence[Keys]) -> None:
    if not 0 < (count := sum(map(_count_entries, tables))) <= MOST_MECHANISMS:
        raise BadValue("mechanism", f"must have 1 to {MOST_MECHANISMS} entries, got {count}")


def _count_entries(table: object) -> int:
    parts = table.get("parts") if isinstance(table, dict) else None
    return 1 + (sum(map(_count_entries, parts)) if isinstance(parts, list) else 0)
