"""A result's answers as a short piece of HTML, for a notebook."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import islice

from leakbound._core.notebook import MOST_ROWS, heading, paragraph, rows_left_out, table
from leakbound.release._results.answer import LIKE_EMPTY, Answer
from leakbound.release._results.table import Columns, text_table
from leakbound.release._results.text import NO_KEYS, joint_notes, tables_of

_MOST_QUERIES = 10


def table_html(columns: Columns, answers: Mapping[str, Answer]) -> str:
    first, count = text_table(columns, MOST_ROWS), len(next(iter(columns.values())).cells)
    notes = joint_notes(answers)
    warnings = "".join(paragraph(note) for note in notes if note.endswith(LIKE_EMPTY))
    listed = "".join(paragraph(note) for note in notes if not note.endswith(LIKE_EMPTY))
    return (
        '<div style="overflow-x: auto; white-space: nowrap">'
        f"{table(first.header, first.rows, first.labels)}</div>{rows_left_out(count)}{warnings}"
        f"<details><summary><small>Notes on bounds and bias</small></summary>{listed}</details>"
    )


def answers_html(answers: Mapping[str, Answer], is_dry_run: bool) -> str:
    parts = []
    for name, answer in islice(answers.items(), _MOST_QUERIES):
        parts.append(heading(f"{name} ({answer.kind})"))
        if not answer.rows and not is_dry_run:
            parts.append(paragraph(NO_KEYS))
        # Only the rows that are shown are formatted, however many there are.
        tables = tables_of(replace(answer, rows=answer.rows[:MOST_ROWS]), with_noise=is_dry_run)
        for at, one in enumerate(tables):
            parts.append(table(one.header, one.rows, one.labels))
            parts.append("" if at else rows_left_out(len(answer.rows)))
        parts.append(paragraph(" ".join(answer.notes)))
    if len(answers) > _MOST_QUERIES:
        parts.append(paragraph(f"The first {_MOST_QUERIES} of {len(answers)} queries."))
    return "".join(parts)
