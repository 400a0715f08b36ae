"""A result as text tables and CSV."""

import csv
import io
import math
import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Context, Decimal
from operator import attrgetter

from leakbound._core.files import as_cell
from leakbound._core.levels import Level, level_text
from leakbound._core.neighbors import Neighbors
from leakbound._core.terminal import aligned, printable
from leakbound._ledger.statement import rounded_text
from leakbound._numerics.bounds import text_up
from leakbound.posterior._interface import prior_key
from leakbound.posterior._mechanism import model_keys
from leakbound.release._results.answer import CAPPED, Answer, Row, Status, key_names

_WIDTH = 88
_EXACT = Context(prec=400)
_NUMBERS = ("value", "low", "high", "rank_error")
_ON_INTERVALS = (
    "Each is for one value, at 95%, and covers the added noise and rounding: not sampling error, "
    "nor the bias from stated contribution bounds and clipping, which can be far larger."
)
NO_KEYS = "No key reached the threshold."
_STATUSES = {
    "new": "charged and stored in the ledger",
    "stored": "the stored result of an earlier run: nothing more was charged",
    "dry_run": "a dry run: no row was read and nothing was charged",
}


@dataclass(frozen=True)
class TextTable:
    """A table whose first `labels` columns are text, and the others numbers."""

    header: list[str]
    rows: list[list[str]]
    labels: int

    def lines(self) -> list[str]:
        return aligned([self.header, *self.rows], self.labels)


def tables_of(answer: Answer, with_noise: bool) -> list[TextTable]:
    tables = [_values(answer.rows)] if answer.rows else []
    if answer.removed:
        tables.append(_removed(answer.removed))
    noise = [
        [
            noise.statistic,
            noise.distribution,
            *(
                "secret" if size is None else text_up(size, 4)
                for size in (noise.l1, noise.l2, noise.scale, noise.error)
            ),
        ]
        for noise in answer.noise
    ]
    header = ["statistic", "noise", "L1", "L2", "scale", "95% error"]
    if answer.model and with_noise:
        keys = model_keys(answer.model)
        names = (prior_key(answer.model), "tempering", "mu", "total_variation")
        settings = [
            [name, f"{keys[name]:.5g}" if isinstance(keys[name], float) else str(keys[name])]
            for name in names
            if name in keys
        ]
        tables.append(TextTable(["setting", "value"], settings, 1))
    if with_noise and noise:
        tables.append(TextTable(header, noise, 2))
    return tables


def _values(rows: Sequence[Row]) -> TextTable:
    names = key_names(rows)
    bounds = [] if all(row.low is None for row in rows) else ["low", "high"]
    if any(row.rank_error is not None for row in rows):
        bounds.append("rank error")
    cells = TextTable(
        [*names, "value", *bounds],
        [[*(key_text(row.keys.get(x, "")) for x in names), *number_texts(row)] for row in rows],
        len(names),
    )
    for line in cells.rows:
        line += [""] * (len(cells.header) - len(line))
    if any(row.caution for row in rows):
        cells.header.append("caution")
        for line, row in zip(cells.rows, rows, strict=True):
            line.append(row.caution or "")
    return cells


def _removed(rows: Sequence[Row]) -> TextTable:
    """A capped amount has no upper end, even where an earlier version stored one."""
    lines = []
    for row in rows:
        if (measure := row.keys["measure"]) in CAPPED:
            lines.append([f"{measure} (capped)", *number_texts(replace(row, high=math.inf))])
        else:
            lines.append([str(measure), *number_texts(row)])
    return TextTable(["measure", "value", "low", "high"], lines, 1)


def key_text(key: object) -> str:
    if key is None:
        return "(missing)"
    return str(key).lower() if isinstance(key, bool) else str(key)


def number_texts(row: Row) -> list[str]:
    """With no more digits than the interval gives a meaning to, and its ends rounded outward."""
    if row.value is None:
        return ["unknown"]
    if row.low is None or row.high is None or row.low == row.high:
        ends = [] if row.low is None else [row.value] * 2
        ranks = [] if row.rank_error is None else [f"\u00b1{row.rank_error:,} rows"]
        digits = 15 if ends or ranks else 6
        return [*(f"{number:,.{digits}g}" for number in (row.value, *ends)), *ranks]
    if (row.low, row.high) == (-math.inf, math.inf):
        return [_roughly(row.value), "unknown", "unknown"]
    # The mirror image of the other end only decides how many digits are shown.
    if row.low == -math.inf:
        value, _, most = number_texts(replace(row, low=2 * row.value - row.high))
        return [value, "unknown", most]
    if row.high == math.inf:
        return [*number_texts(replace(row, high=2 * row.value - row.low))[:2], "unknown"]
    if all(isinstance(number, int) for number in (row.value, row.low, row.high)):
        return [f"{row.value:,}", f"{row.low:,}", f"{row.high:,}"]
    width = abs(row.high - row.low)
    decimals = 0 if isinstance(row.value, int) else 2 - math.floor(math.log10(width))
    place = Decimal(1).scaleb(-max(decimals, 0) if decimals > -12 else -decimals)
    return [
        format(
            Decimal(repr(number)).quantize(place, way, _EXACT) + 0,
            ",f" if abs(decimals) < 12 else "g",
        )
        for number, way in (
            (row.value, ROUND_HALF_EVEN),
            (row.low, ROUND_FLOOR),
            (row.high, ROUND_CEILING),
        )
    ]


def _roughly(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:,.3g}"


def cost_text(cost: Level, status: Status, share: float | None = None, slack: float = 0.0) -> str:
    text = level_text(cost) if share is None else rounded_text(cost, text_up)
    if slack:
        text += f", except with probability {text_up(slack, 3)}"
    if share is not None:
        text = f"a share of {100 * share:.4g}% ({text})"
    return f"{text}; {_STATUSES[status]}"


def on_intervals(answers: Mapping[str, Answer], *, is_sql: bool) -> str:
    # A regression's own note says what its intervals cover.
    shown = [one for one in answers.values() if one.kind != "regression"]
    if all(noise.error is None for one in shown for noise in one.noise):
        return ""
    if is_sql or all(one.kind == "synthetic" for one in shown):
        return _ON_INTERVALS
    return f"{_ON_INTERVALS} A bias_weight measures that."


def answer_lines(answers: Mapping[str, Answer], status: Status) -> list[str]:
    lines = []
    for name, answer in answers.items():
        lines += [printable(f"{name} ({answer.kind})"), ""]
        if not answer.rows and status != "dry_run":
            lines += [f"  {NO_KEYS}", ""]
        for table in tables_of(answer, with_noise=status == "dry_run"):
            lines += [*(f"  {line}" for line in table.lines()), ""]
        if notes := textwrap.wrap(printable(" ".join(answer.notes)), _WIDTH - 2):
            lines += [*(f"  {line}" for line in notes), ""]
    return lines


def joint_notes(answers: Mapping[str, Answer]) -> list[str]:
    """Each note once, after the names of its columns unless it is for all of them.

    A column's subtotals go by its name where it has the note too.
    """
    parts: dict[str, list[str]] = {}
    users: dict[str, list[str]] = {}
    for name, answer in answers.items():
        # The count behind Bessel's correction hardly bears on any value.
        if name.startswith("values in ") and name.removeprefix("values in ") in answers:
            continue
        column = _column_of(name, answers)
        parts.setdefault(column, []).append(name)
        for note in (*answer.notes, *([] if answer.rows else [NO_KEYS])):
            users.setdefault(note, []).append(name)
    found = []
    for note, names in users.items():
        listed = [
            name
            for column, own in parts.items()
            for name in ([column] if column in names else [x for x in own if x in names])
        ]
        found.append(note if listed == list(parts) else f"{', '.join(listed)}: {note}")
    return found


def _column_of(name: str, answers: Mapping[str, Answer]) -> str:
    """The aggregate of which this is a subtotal, or else the name itself."""
    own = (x for x in answers if name == f"{x} in all" or name.startswith(f"{x} by "))
    return next(own, name)


def table_lines(table: TextTable, answers: Mapping[str, Answer]) -> list[str]:
    notes = (
        textwrap.wrap(printable(note), _WIDTH, subsequent_indent="  ")
        for note in joint_notes(answers)
    )
    return [*table.lines(), "", *(line for note in notes for line in note), ""]


def as_text(lines: list[str], intervals: str, cost: str, neighbors: Neighbors, pool: str) -> str:
    facts = [
        ["Cost", cost],
        ["Neighbors", str(neighbors)],
        *(
            ["" if at else label, line]
            for label, text in (("Pool", pool), ("Intervals", intervals))
            for at, line in enumerate(textwrap.wrap(text, _WIDTH - 11))
        ),
    ]
    return "\n".join(lines + aligned(facts, 2))


def as_csv(answers: Mapping[str, Answer]) -> str:
    """One row for each value, with a column for each key that any query has."""
    rows = [(name, row) for name, own in answers.items() for row in (*own.rows, *own.removed)]
    numbers = [*_NUMBERS, "caution"] if any(row.caution for _, row in rows) else _NUMBERS
    keys = list(dict.fromkeys(key for _, row in rows for key in row.keys))
    file = io.StringIO()
    writer = csv.writer(file, lineterminator="\r\n", quoting=csv.QUOTE_MINIMAL)
    taken = {"name", *numbers}
    writer.writerow(
        ["name", *(inert(f"{key} (key)" if key in taken else key) for key in keys), *numbers]
    )
    names, numbers_of = {name: as_cell(name) for name in answers}, attrgetter(*numbers)
    writer.writerows(
        [names[name], *map(inert, map(row.keys.get, keys)), *numbers_of(row)] for name, row in rows
    )
    return file.getvalue()


def is_dry_run(start: bytes) -> bool:
    """Whether a file that starts so is empty, or is a dry run in CSV, JSON or a page."""
    return bool(
        start in (b"", ",".join(["name", *_NUMBERS]).encode() + b"\r\n")
        or re.search(rb'^  "status": "dry_run",\r?$', start, flags=re.MULTILINE)
        or re.search(rf'<p class="faint">Cost: [^<]*{_STATUSES["dry_run"]}'.encode(), start)
    )


def inert(cell: object) -> object:
    if isinstance(cell, bool):
        return key_text(cell)
    return as_cell(cell) if isinstance(cell, str) else cell
