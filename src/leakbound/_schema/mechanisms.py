"""Deserialize a mechanism from an entry of a plan or of a stored result."""

import math
from typing import Any

from pydantic import Field

from leakbound._core.errors import BadArgument, BadValue, located
from leakbound._core.fields import Keys
from leakbound._core.levels import level_from_keys
from leakbound._core.neighbors import Neighbors, neighbors_from_keys
from leakbound._mechanisms.base import Mechanism
from leakbound._mechanisms.basic.declared import Declared, RenyiCurve
from leakbound._mechanisms.composition import compose
from leakbound._mechanisms.entries import COMBINATORS
from leakbound._mechanisms.parallel import Parallel
from leakbound._mechanisms.training.repeat_and_select import RepeatAndSelect
from leakbound._schema.base import Flag, LevelKeys, NeighborKeys, Table, Tables, read_tag, schema_of
from leakbound._schema.curves import read_curve
from leakbound._schema.kinds import LEAVES, MODELS
from leakbound.posterior import Model
from leakbound.posterior._mechanism import DRAW_KEYS


class Entry(NeighborKeys):
    """The keys that every entry may have. Those after `kind` call the method of that name."""

    kind: str
    poisson_sampled: Any = None
    sampled_without_replacement: Any = None
    repeated: Any = None
    group: Any = None
    as_replace: Flag = False
    as_zero_out: Flag = False


class _DeclaredEntry(LevelKeys, Entry):
    curve: Table = Field(default={}, description='like {family = "gaussian", mu = 1}')
    orders: Any = None
    divergences: Any = None


class _DrawsEntry(Entry):
    draws: Any = None
    max_rows: Any = None


class _ComposeEntry(Entry):
    parts: Tables


class _SelectionEntry(_ComposeEntry):
    mean: Any
    shape: Any


_WRITTEN_OUT: dict[str, type[Entry]] = {
    "declared": _DeclaredEntry,
    "compose": _ComposeEntry,
    "parallel": _ComposeEntry,
    "repeat_and_select": _SelectionEntry,
}
"""The kinds whose keys are not simply the fields of a dataclass."""

KINDS = list(dict.fromkeys([*LEAVES, *MODELS, *_WRITTEN_OUT]))


def entry_schema(kind: str) -> type[Entry]:
    if kind in _WRITTEN_OUT:
        return _WRITTEN_OUT[kind]
    if kind in MODELS:
        return schema_of(_DrawsEntry, MODELS[kind])
    return schema_of(Entry, LEAVES[kind])


def read_entry(table: Keys, neighbors: Neighbors) -> Mechanism:
    """`neighbors` are those of the table around this one."""
    entry = entry_schema(read_tag(table, "kind", KINDS)).read(table)
    if entry.as_replace or entry.as_zero_out:
        neighbors = Neighbors.add_remove(unit=neighbors.unit)
    mechanism = _build(entry, neighbors_from_keys(table, neighbors))
    for key, (_, argument) in COMBINATORS.items():
        if argument and key in table:
            try:
                mechanism = getattr(mechanism, key)(table[key])
            except BadValue as error:
                name = key if error.name == argument else error.name
                raise type(error)(name, error.problem) from None
        elif table.get(key):
            mechanism = getattr(mechanism, key)()
    return mechanism


def read_model(table: Keys) -> Model:
    """From a table that `model_keys` wrote."""
    return MODELS[table["kind"]](**{key: value for key, value in table.items() if key != "kind"})


def _build(entry: Entry, neighbors: Neighbors) -> Mechanism:
    keys = entry.given(without=Entry.model_fields)
    match entry:
        case _SelectionEntry(parts=parts, mean=mean, shape=shape):
            shape = math.inf if shape == "inf" else shape
            return RepeatAndSelect(compose(*_parts(parts, neighbors)), mean=mean, shape=shape)
        case _ComposeEntry(kind="parallel", parts=parts):
            return Parallel(parts=tuple(_parts(parts, neighbors)))
        case _ComposeEntry(parts=parts):
            return compose(*_parts(parts, neighbors))
        case _DrawsEntry():
            draws = {key: keys.pop(key) for key in DRAW_KEYS if key in keys}
            return MODELS[entry.kind](**keys).mechanism(neighbors=neighbors, **draws)
        case _DeclaredEntry():
            return _declared(keys, neighbors)
    return LEAVES[entry.kind](**keys, neighbors=neighbors)


def _parts(tables: list[Keys], neighbors: Neighbors) -> list[Mechanism]:
    parts = []
    for number, table in enumerate(tables, 1):
        with located(f"part {number}"):
            parts.append(read_entry(table, neighbors))
    return parts


def _declared(keys: Keys, neighbors: Neighbors) -> Mechanism:
    if "orders" in keys or "divergences" in keys:
        if keys.keys() != {"orders", "divergences"}:
            raise BadArgument("a Renyi curve needs orders and divergences, and no other level")
        return Declared(RenyiCurve(**keys), neighbors=neighbors)
    if "curve" not in keys:
        return Declared(level_from_keys(keys), neighbors=neighbors)
    if len(keys) > 1:
        raise BadValue("curve", "conflicts with a level; give one or the other")
    with located("curve"):
        return Declared(read_curve(keys["curve"]), neighbors=neighbors)
