"""Release plans: a table, a privacy cost and queries, in one TOML or JSON file."""

import os
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from leakbound import release
from leakbound._core import checks
from leakbound._core.errors import BadValue, located
from leakbound._core.fields import Keys
from leakbound._core.levels import Cost, cost_from_keys
from leakbound._core.neighbors import DEFAULT_NEIGHBORS, neighbors_from_keys
from leakbound._data.backends.remote import (
    POSTGRES_PASSWORD,
    engine_kind,
    is_url,
    require_no_password,
)
from leakbound._plan.document import read_document
from leakbound._schema.base import (
    LevelKeys,
    NeighborKeys,
    Schema,
    Table,
    Tables,
    checked,
    read_tag,
    schema_of,
)
from leakbound._schema.kinds import MODELS

QUERIES: dict[str, type[release.Query]] = {
    "count": release.Count,
    "distinct": release.Distinct,
    "distinct_values": release.DistinctValues,
    "top_k": release.TopK,
    "histogram": release.Histogram,
    "linear": release.Linear,
    "sum": release.Sum,
    "mean": release.Mean,
    "variance": release.Variance,
    "quantiles": release.Quantiles,
    "regression": release.Regression,
    "smooth_median": release.SmoothMedian,
    "smooth_quantiles": release.SmoothQuantiles,
    "synthetic": release.Synthetic,
    "trimmed_mean": release.TrimmedMean,
}
"""Every kind of query that a plan can name, besides the models. A new one gets a line here."""


class ReleaseKeys(Schema):
    """The top of a release plan."""

    format: Any
    name: Annotated[str | None, checked(checks.label)] = None
    data: Table = Field(default={}, description="a table, headed [data]")
    cost: Table = Field(description="a table, headed [cost]")
    query: Tables
    consistent: Any = False


class ConsistentKeys(Schema):
    """The table `consistent`, which has the arguments of `Result.consistent`."""

    hierarchy: Any = None
    partial: Any = None


class CostKeys(LevelKeys):
    """The table `cost`: a level, a share of the ledger, or the error that the answers may have."""

    share: Any = None
    error: Any = None


class DataKeys(NeighborKeys):
    """The table `data`. The keys after `path` are arguments of `release.Table`."""

    path: Any = None
    engine: Any = None
    table: Any = None
    unit_column: Any = None
    dataset_size: Any = None
    decimal: Any = None
    missing: Any = None
    unreadable: Any = None
    encoding: Any = None
    sheet: Any = None
    header_line: Any = None
    multiline_cells: Any = None
    header: Any = None
    date_order: Any = None


class _QueryKeys(Schema):
    kind: str


@dataclass(frozen=True, kw_only=True)
class ReleasePlan:
    name: str | None
    data: Path | str | None
    """The table's file or folder, or else its URL or its name in an engine."""
    table: release.Table
    cost: Cost
    queries: list[release.Query]
    consistent: Keys | None
    """The arguments of `Result.consistent`, if the plan asks for it."""


def read_release_plan(
    path: Path, data: str | None = None, engine: str | None = None, table: str | None = None
) -> ReleasePlan:
    """`data` or `table` takes the place of the plan's path or table, and `engine` of its engine."""
    if engine is not None:
        engine_kind(engine)
    if data is not None and table is not None:
        raise BadValue("table", "and --data conflict; give only one of them")
    document = read_document(path)
    with located(str(path)):
        if "mechanism" in document:
            raise BadValue(
                "mechanism", "belongs in a plan for `leakbound account`, not in this one"
            )
        plan = ReleaseKeys.read(document)
        source = plan.data
        with located("data"):
            require_no_passwords(source)
            keys = DataKeys.read(source).given(without=["path", *NeighborKeys.model_fields])
            if engine is not None:
                keys["engine"] = engine
            if data is not None or table is not None:
                keys["table"], file = table, None if data is None else as_file(data, Path())
            else:
                file = as_file(source["path"], path.parent) if "path" in source else None
            private = release.Table(
                # A plan for a local file may leave its path out, and still have a dry run.
                "" if file is None and keys.get("engine") is None else file,
                neighbors=neighbors_from_keys(source, DEFAULT_NEIGHBORS),
                **keys,
            )
        with located("cost"):
            cost = cost_from_keys(CostKeys.read(plan.cost).given())
        queries = []
        for number, entry in enumerate(plan.query, 1):
            name = entry.get("name")
            with located(f"query {name[:80]!r}" if isinstance(name, str) else f"query {number}"):
                queries.append(_read_query(entry))
        consistent = _read_consistent(plan.consistent)
    place = file or keys.get("table")
    return ReleasePlan(
        name=plan.name, data=place, table=private, cost=cost, queries=queries, consistent=consistent
    )


def _read_consistent(given: object) -> Keys | None:
    if isinstance(given, dict):
        with located("consistent"):
            return ConsistentKeys.read(given).given()
    return {} if checks.instance("consistent", given, bool, "true, false or a table") else None


def require_no_passwords(source: Keys) -> None:
    """Even where a flag takes the place of the URL, since plans are passed around."""
    if "password" in source:
        raise BadValue("password", f"must not be in a plan; {POSTGRES_PASSWORD}")
    if "engine" in source:
        engine_kind(source["engine"])
    if is_url(source.get("path")):
        require_no_password("path", source["path"])


def as_file(given: object, folder: Path) -> Path | str:
    text = checks.label("path", given)
    return text if is_url(text) else folder / os.path.expanduser(text)


def _read_query(entry: Keys) -> release.Query:
    kind = read_tag(entry, "kind", [*QUERIES, "sql", *MODELS])
    if kind in QUERIES:
        schema = schema_of(_QueryKeys, QUERIES[kind])
        return QUERIES[kind](**schema.read(entry).given(without=["kind"]))
    # A model's arguments and those of its query stand side by side.
    schema = schema_of(_QueryKeys, release.Posterior, MODELS[kind], without=("model",))
    keys = schema.read(entry).given(without=["kind"])
    own = {field.name: keys.pop(field.name) for field in fields(MODELS[kind]) if field.name in keys}
    return release.Posterior(model=MODELS[kind](**own), **keys)
