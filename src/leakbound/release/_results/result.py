"""The result of a release, and its JSON form. Everything in it may be published."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from leakbound._core import checks
from leakbound._core.errors import BadArgument, BadValue
from leakbound._core.fields import Keys
from leakbound._core.files import FilePath, as_path, first_bytes, require_replaceable, write_text
from leakbound._core.levels import Level, level_from_keys
from leakbound._core.neighbors import Neighbors
from leakbound._core.notebook import fragment, paragraph
from leakbound._mechanisms.base import Mechanism
from leakbound._mechanisms.composition import compose
from leakbound._schema.mechanisms import read_entry, read_model
from leakbound.posterior._mechanism import model_keys
from leakbound.release._consistent.declarations import read_declarations
from leakbound.release._results.answer import Answer, Noise, Row, Status
from leakbound.release._results.consistency import consistent_answers
from leakbound.release._results.frames import Tabular, joined
from leakbound.release._results.notebook import answers_html, table_html
from leakbound.release._results.table import Columns, read_table, table_csv, table_keys, text_table
from leakbound.release._results.text import (
    answer_lines,
    as_csv,
    as_text,
    cost_text,
    is_dry_run,
    on_intervals,
    table_lines,
)
from leakbound.release._statistics.chosen import ChosenBound
from leakbound.release._synthetic.model import SyntheticModel

FORMAT = 1


@dataclass(frozen=True, kw_only=True)
class Result(Tabular):
    """The answers of a release. Anything made from them is post-processing, and costs nothing.

    `to_pandas`, `to_polars` and `to_arrow` give one frame, in which the queries are joined on their
    keys. If their keys differ, a first column `by` says which keys each row has. For a query in
    SQL they give its own rows, and `queries` has its aggregates before any HAVING or LIMIT.

    Attributes:
        name: The release's name in the ledger.
        status: "new", "stored" by an earlier run, or "dry_run", which has no rows.
        cost: The guarantee that all the queries meet together.
        neighbors: The neighboring relation and the privacy unit.
        queries: Each query's answer, by its name.
        share: The `Share` that was asked for, if one was.
        slack: The probability with which `cost` may fail to hold, where it has no delta of its own
            and a ledger paid for partition selection.
    """

    name: str
    status: Status
    cost: Level
    neighbors: Neighbors
    queries: Mapping[str, Answer]
    share: float | None = None
    slack: float = 0.0
    _entries: Mapping[str, Keys] = field(repr=False)
    """The mechanism of each query, as an accounting plan would hold it."""
    _table: Columns | None = field(default=None, repr=False)
    """The rows of a query in SQL."""
    _sources: tuple[Path | None, ...] = field(default=(), repr=False, compare=False)
    """The tables' files, which saving must not replace. They are never written anywhere."""
    _doubt: str = field(default="", repr=False, compare=False)
    """Why a stored result could not be checked against the data."""
    _on_pool: str = field(default="", repr=False, compare=False)
    """What to tell whoever made the release, if it opened the ledger's pool."""
    _noisy: Mapping[str, Answer] | None = field(default=None, repr=False, compare=False)
    """The answers as they were before `consistent`."""

    def __post_init__(self) -> None:
        named = {
            name: replace(answer, _name=name, _sources=self._sources)
            for name, answer in self.queries.items()
        }
        checks.store(self, queries=named)

    @property
    def mechanism(self) -> Mechanism:
        """The composition of the mechanisms that were really run, for `lb.account`."""
        return compose(*mechanisms_by_query(self).values())

    @property
    def table(self) -> dict[str, list[Any]]:
        """The columns of `to_pandas`, as plain lists by name."""
        return {name: list(column.cells) for name, column in self._columns().items()}

    def consistent(self, *, hierarchy: object = None, partial: Sequence[str] = ()) -> "Result":
        """The same result, with counts that are non-negative integers and add up across queries.

        It costs nothing. Only queries that count the same things are reconciled, and each answer's
        `consistent_with` names them. An interval is that of the noisy count, cut at 0 and widened
        to hold the new value. Counts near 0 are biased upward. The model is that of McKenna,
        Sheldon and Miklau (2019), "Graphical-model based estimation and inference for differential
        privacy".

        Args:
            hierarchy: The combinations of nested keys that can occur, as rows like
                `[{"state": "CA", "area": 1}, ...]`, a dict of columns or a data frame.
            partial: Columns whose keys leave rows out. Other keys are taken to be complete, unless
                the plan or the noisy counts show that they are not.

        Raises:
            ValueError: It has no counts, the tables are too large, or it is that of a query in SQL,
                which has ROLLUP for this. A dry run checks all that the plan shows.

        >>> import tempfile, leakbound as lb
        >>> from leakbound import release
        >>> table, cost = release.Table({"sex": ["f", "m"] * 500}), lb.PureDP(epsilon=1)
        >>> queries = [release.Count(name="all"), release.Count(name="sex", by={"sex": ["f", "m"]})]
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     ledger = lb.Ledger.create(f"{folder}/budget.db", budget=cost)
        ...     result = table.release(queries, cost=cost, ledger=ledger).consistent()
        >>> total, women, men = (row.value for one in result.queries.values() for row in one.rows)
        >>> women + men == total
        True
        """
        if self._table is not None:
            raise BadArgument(
                "the rows of a query in SQL are computed when it is released; group it by ROLLUP, "
                "CUBE or GROUPING SETS, whose counts are consistent already"
            )
        declared, noisy = read_declarations(hierarchy, partial), self._noisy or self.queries
        answers = consistent_answers(noisy, declared, self.status == "dry_run")
        return replace(self, queries=answers, _noisy=noisy)

    def save(self, path: FilePath) -> None:
        """Write the result to a file. For a page, use `lb.report(result).save(path)`.

        Args:
            path: A .csv or .json file. It must not be the table or a ledger, and a dry run replaces
                only another dry run.
        """
        file = as_path(path)
        if file.suffix.lower() not in (".csv", ".json"):
            raise BadValue("path", f"must end in .csv or .json, got {file}")
        is_csv = file.suffix.lower() == ".csv"
        require_safe_to_save(self, file)
        if not is_csv:
            write_text(file, result_json(self) + "\n")
        else:
            write_text(file, table_csv(rows) if (rows := rows_of(self)) else as_csv(self.queries))

    def __str__(self) -> str:
        if rows := rows_of(self):
            lines = table_lines(text_table(rows), self.queries)
        else:
            lines = answer_lines(self.queries, self.status)
        return as_text(lines, intervals_of(self), self._cost_text, self.neighbors, self._on_pool)

    def _repr_html_(self) -> str:
        rows, is_dry = rows_of(self), self.status == "dry_run"
        return fragment(
            table_html(rows, self.queries) if rows else answers_html(self.queries, is_dry),
            paragraph(f"Cost: {self._cost_text}. Neighbors: {self.neighbors}."),
            paragraph(self._doubt and f"Warning: {self._doubt}."),
            paragraph(self._on_pool),
            paragraph((text := intervals_of(self)) and f"Intervals: {text}"),
        )

    def _columns(self) -> Columns:
        return self._table or joined([answer._keyed_columns() for answer in self.queries.values()])

    @property
    def _cost_text(self) -> str:
        return cost_text(self.cost, self.status, self.share, self.slack)


def rows_of(result: Result) -> Columns | None:
    """Those of a query in SQL, if it was run."""
    return None if result.status == "dry_run" else result._table


def intervals_of(result: Result) -> str:
    """What its intervals cover. It is empty if it has none."""
    return on_intervals(result.queries, is_sql=result._table is not None)


def why_unverified(result: Result) -> str:
    """Why a stored result was not compared with the data. It is empty if it was."""
    return result._doubt


def on_pool(result: Result) -> str:
    """That this run opened the ledger's pool, and what that means. It is empty if it did not."""
    return result._on_pool


def require_safe_to_save(result: Result, file: Path) -> None:
    """Refuse to overwrite the table, or a real result with a dry run."""
    require_replaceable(file, *result._sources)
    if result.status == "dry_run" and not is_dry_run(first_bytes(file, 10**5)):
        raise BadArgument(
            f"{file} exists, and a dry run replaces only another dry run; choose another name"
        )


def result_json(result: Result) -> str:
    return json.dumps(result_keys(result), indent=2, allow_nan=False)


def mechanisms_by_query(result: Result) -> dict[str, Mechanism]:
    return {name: read_entry(entry, result.neighbors) for name, entry in result._entries.items()}


def result_keys(result: Result) -> Keys:
    return {
        "format": FORMAT,
        "name": result.name,
        "status": result.status,
        "cost": vars(result.cost),
        **{key: value for key in ("share", "slack") if (value := getattr(result, key))},
        "neighbors": vars(result.neighbors),
        "queries": {
            name: {
                **{key: value for key, value in vars(answer).items() if _is_stored(key, value)},
                "rows": [_row_keys(row) for row in answer.rows],
                "removed": [_row_keys(row) for row in answer.removed],
                "noise": [asdict(noise) for noise in answer.noise],
                "bounds": [asdict(bound) for bound in answer.bounds],
                "model": answer.model and model_keys(answer.model),
                "synthetic": answer.synthetic and answer.synthetic.keys(),
            }
            for name, answer in result.queries.items()
        },
        **({"table": table_keys(result._table)} if result._table else {}),
        "mechanisms": result._entries,
    }


def read_result(keys: Keys, status: Status) -> Result:
    def answer(own: Keys) -> Answer:
        return Answer(
            kind=own["kind"],
            rows=tuple(map(_read_row, own["rows"])),
            removed=tuple(map(_read_row, own["removed"])),
            noise=tuple(Noise(**noise) for noise in own["noise"]),
            key_threshold=own["key_threshold"],
            notes=tuple(own["notes"]),
            model=own["model"] and read_model(own["model"]),
            synthetic=SyntheticModel.read(own["synthetic"]) if own.get("synthetic") else None,
            may_be_empty=own.get("may_be_empty"),
            bounds=tuple(ChosenBound(**bound) for bound in own.get("bounds", ())),
            consistent_with=tuple(own["consistent_with"]) if "consistent_with" in own else None,
        )

    return Result(
        name=keys["name"],
        status=status,
        cost=level_from_keys(keys["cost"]),
        share=keys.get("share"),
        slack=keys.get("slack", 0.0),
        neighbors=Neighbors(**keys["neighbors"]),
        queries={name: answer(own) for name, own in keys["queries"].items()},
        _entries=keys["mechanisms"],
        _table=read_table(keys["table"]) if "table" in keys else None,
    )


def _read_row(keys: Keys) -> Row:
    ends: Keys = {end: float(keys[end]) for end in ("low", "high") if isinstance(keys[end], str)}
    return Row(**keys | ends)


def _is_stored(key: str, value: object) -> bool:
    return not key.startswith("_") and (key, value) != ("consistent_with", None)


def _row_keys(row: Row) -> Keys:
    keys: Keys = {"keys": row.keys, "value": row.value, "low": row.low, "high": row.high}
    if row.high == math.inf:
        keys["high"] = "inf"
    if row.low == -math.inf:
        keys["low"] = "-inf"
    if row.rank_error is not None:
        keys["rank_error"] = row.rank_error
    if row.caution:
        keys["caution"] = row.caution
    return keys
