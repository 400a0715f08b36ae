"""The grammar of cells as SQL, by which every engine reads each cell by itself."""

import math
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING

from leakbound._data import grammar
from leakbound._data.columns import DAYS, MEASURES, Column, Reading
from leakbound._data.forms import CURRENCY_FORMS, Form
from leakbound._data.grammar import Rules
from leakbound._data.stored import NUMBERS, TIMES, Stored

if TYPE_CHECKING:  # A dialect loads SQLGlot, which can wait until a table is opened.
    from leakbound._data.backends.dialect import Dialect

CLEAN = "clean"
"""The relation with the columns as c0, c1 and so on. A missing cell is null, and none is NaN."""

SECONDS_IN_A_DAY = 86400
_LONGEST = 1000
"""Of a number or date. Longer text could exhaust Java's stack, or the digits of PostgreSQL."""


def layered(raw: str, steps: Iterable[Sequence[str]], dialect: "Dialect") -> str:
    """A query with each column's steps, any of which may refer to those before it."""
    for layer in zip_longest(*steps):
        raw = f"SELECT *, {', '.join(filter(None, layer))} FROM ({raw} {dialect.fence}) AS cells"
    return f"{raw} {dialect.fence}"


def is_parsed(column: Column, stored: Stored) -> bool:
    """Whether a cell of the column can be unreadable."""
    return column.kind in DAYS or (column.kind in MEASURES and stored not in NUMBERS)


class CellReader:
    """From the stored cell r0 to the clean c0, and the `Form` f0 that it shows."""

    def __init__(
        self, at: int, column: Column, stored: Stored, reading: Reading, dialect: "Dialect"
    ) -> None:
        self._at, self._column, self._stored = at, column, stored
        self._reading, self._sql = reading, dialect
        self._cell, self._marks = f"r{at}", reading.missing_texts(column)
        self._steps: list[str] = []

    def steps(self, delimiter: str = "") -> list[str]:
        column, form = self._column, "0"
        if column.kind in ("text", "id"):
            value = self._key()
        elif column.kind == "prose":
            value = self._prose()
        elif not is_parsed(column, self._stored):
            value = self._stored_number()
            # Such a decimal is never NaN or -0.0.
            is_plain = self._stored == "decimal" and self._sql.has_plain_decimals
            if not is_plain or self._reading.missing_numbers(column):
                value = self._present(value)
        elif column.kind != "number" and self._stored in TIMES and not self._marks:
            date = self._step(f"CAST({self._naive()} AS DATE)")
            usual = f"{date} BETWEEN DATE '0001-01-01' AND DATE '9999-12-31'"
            value = self._sql.double(self._sql.days(date))
            if column.kind != "date" and self._stored != "date":
                value = f"{value} + {self._sql.seconds(self._naive())} / {SECONDS_IN_A_DAY}"
            value = f"CASE WHEN {usual} THEN {value} END"
            form = _shown(f"NOT {usual}", Form.UNREADABLE)
        else:
            value, form = self._parsed(delimiter)
        if column.is_lenient and column.kind == "ordinal":
            # It is only sorted by, and as text too, so no doubt about it matters.
            form = "0"
        if (group := column.missing_group) is not None:
            value = self._step(value)
            key = self._sql.literal(group) if isinstance(group, str) else self._sql.number(group)
            value = f"CASE WHEN {value} IS NULL THEN {key} WHEN {value} <> {key} THEN {value} END"
        return [*self._steps, f"{value} AS c{self._at}, {form} AS f{self._at}"]

    def _step(self, sql: str) -> str:
        name = f"s{self._at}_{len(self._steps)}"
        self._steps.append(f"{sql} AS {name}")
        return name

    def _key(self) -> str:
        sql, column, stored = self._sql, self._column, self._stored
        if column.kind == "id" and stored == "integer" and not self._reading.marks(column):
            return self._cell
        text = self._step(self._text())
        if stored in ("timestamp", "instant"):
            text = self._step(sql.replaced(text, " 00:00:00$"))
        elif stored in ("text", "single", "double", "decimal"):
            whole = [] if column.keeps_zeros and stored == "text" else grammar.WHOLE
            tidied = self._rewritten(sql.composed(sql.trimmed(text)), whole)
            text = self._step(f"""CASE WHEN {text} IS NULL OR {sql.matches(text, grammar.TIDY)}
                THEN {text} ELSE {tidied} END""")
        rules = grammar.MEANINGS[column.meaning]
        if column.meaning == "number" and self._reading.decimal == ",":
            rules = [("^(-?[0-9]+),([0-9]+)$", r"\1.\2"), *grammar.WHOLE, *rules]
        meant = self._rewritten(text, rules)
        return f"CASE WHEN NOT {sql.among(text, ['', *self._marks])} THEN {meant} END"

    def _prose(self) -> str:
        text = self._step(self._text())
        # Few texts are short enough to be a mark, and DuckDB would make a join of a list.
        is_mark = " OR ".join(f"{text} = {self._sql.literal(x)}" for x in ["", *self._marks])
        longest = max(map(len, ["", *self._marks]))
        return (
            f"CASE WHEN length({text}) > {longest} THEN {text} WHEN NOT ({is_mark}) THEN {text} END"
        )

    def _text(self) -> str:
        sql, cell, stored = self._sql, self._cell, self._stored
        if stored in ("single", "double"):
            whole = 2**24 if stored == "single" else 10**16
            return f"""CASE WHEN {cell} = {sql.number(math.nan)} THEN NULL
                WHEN {cell} = {sql.number(math.inf)} THEN {sql.literal("inf")}
                WHEN {cell} = {sql.number(-math.inf)} THEN {sql.literal("-inf")}
                WHEN CASE WHEN abs({cell}) < {whole} THEN floor({cell}) = {cell} END
                THEN {sql.text(f"CAST({cell} AS BIGINT)")} ELSE {sql.repr_text(cell, stored)} END"""
        if stored == "decimal":
            rules = [("Infinity", "inf"), ("^[.]", "0."), ("^-[.]", "-0.")]
            return f"nullif({self._rewritten(sql.text(cell), rules)}, {sql.literal('NaN')})"
        return sql.text(self._naive())

    def _naive(self) -> str:
        return self._sql.in_utc(self._cell) if self._stored == "instant" else self._cell

    def _stored_number(self) -> str:
        sql, cell = self._sql, self._cell
        if self._stored == "decimal":
            return sql.from_decimal(cell)
        if self._stored == "single":
            # As a double, the single-precision 0.1 would no longer be the 0.1 of a plan.
            return f"""CASE WHEN abs({cell}) < {sql.number(math.inf)}
                THEN {sql.double(sql.float_text(cell, "single"))} ELSE {sql.double(cell)} END"""
        return sql.double(f"CAST({cell} AS INTEGER)" if self._stored == "boolean" else cell)

    def _present(self, number: str) -> str:
        # Adding zero turns -0.0 into 0.0, which Spark tells apart in some tests and not in others.
        number = self._step(f"{number} + {self._sql.number(0.0)}")
        marks = map(self._sql.number, [math.nan, *self._reading.missing_numbers(self._column)])
        return f"CASE WHEN {' AND '.join(f'{number} <> {x}' for x in marks)} THEN {number} END"

    def _parsed(self, delimiter: str) -> tuple[str, str]:
        text = self._step(self._sql.trimmed(self._text()))
        short = self._step(f"CASE WHEN length({text}) <= {_LONGEST} THEN lower({text}) END")
        value, form = self._measure(short, delimiter)
        marked = self._sql.among(text, self._marks)
        form = f"""CASE WHEN {text} IS NULL OR {marked} THEN 0 WHEN {value} IS NOT NULL THEN {form}
            WHEN {self._sql.among(short, grammar.MISSING)} THEN 0 ELSE {Form.UNREADABLE:d} END"""
        value = f"CASE WHEN NOT {marked} THEN {value} END"
        return self._present(value), form

    def _measure(self, text: str, delimiter: str) -> tuple[str, str]:
        if self._column.kind == "number":
            return self._number(text, delimiter)
        day, form = self._date(text)
        if self._column.kind == "date":
            return day, form
        moment = self._step(f"{day} + {self._seconds(text)} / {SECONDS_IN_A_DAY}")
        if self._column.kind == "moment":
            return moment, form
        number, own = self._number(text, delimiter)
        if self._column.is_lenient:
            # Among codes that are sorted, N and Y are letters like the others.
            is_word = self._sql.among(text, grammar.TRUE + grammar.FALSE)
            number = f"CASE WHEN NOT {is_word} THEN {number} END"
        form = f"CASE WHEN {number} IS NULL THEN {form} ELSE {own} END"
        return self._step(f"coalesce({number}, {moment})"), form

    def _seconds(self, text: str) -> str:
        """Since midnight, as written: like the date, it takes no account of a zone."""
        sql = self._sql
        hour, minute, second = (
            sql.double(sql.replaced(text, f"^{grammar.CLOCK}$", rf"0\{group}"))
            for group in (1, 2, 3)
        )
        has_clock = self._step(sql.matches(text, grammar.CLOCK))
        hour = self._step(f"CASE WHEN {has_clock} THEN {hour} END")
        is_am, is_pm = (sql.matches(text, f".*[0-9] ?{half}[.]?m.*") for half in "ap")
        hour = f"""CASE WHEN {hour} < 12 AND {is_pm} THEN {hour} + 12
            WHEN {hour} = 12 AND {is_am} THEN 0 ELSE {hour} END"""
        seconds = self._step(
            f"CASE WHEN {has_clock} THEN ({hour}) * 3600 + {minute} * 60 + {second} ELSE 0 END"
        )
        return f"(CASE WHEN {seconds} < {SECONDS_IN_A_DAY} THEN {seconds} ELSE 0 END)"

    def _date(self, text: str) -> tuple[str, str]:
        sql = self._sql
        text = self._unless(grammar.ISO_DATE, text, grammar.YEAR_FIRST)

        def days(order: str) -> str:
            day = self._unless(grammar.ISO_DATE, text, grammar.IN_ORDER[order])
            found = sql.double(sql.parsed_days(day))
            return self._step(f"CASE WHEN {sql.matches(day, grammar.ISO_DATE)} THEN {found} END")

        if self._reading.date_order:
            return days(self._reading.date_order), "0"
        dmy, mdy = days("dmy"), days("mdy")
        # Where points are used the day comes first, so only a contrary cell says anything.
        form = f"""CASE WHEN {dmy} IS NULL THEN {Form.MONTH_FIRST:d}
            WHEN {mdy} IS NULL THEN {Form.DAY_FIRST:d} WHEN {dmy} = {mdy} THEN 0
            WHEN {self._has(text, ".")} THEN {Form.EITHER_ORDER | Form.DAY_FIRST:d}
            ELSE {Form.EITHER_ORDER:d} END"""
        return f"coalesce({dmy}, {mdy})", form

    def _number(self, short: str, delimiter: str) -> tuple[str, str]:
        sql, decimal = self._sql, self._reading.decimal
        text = self._unless("[-0-9.,]*", short, grammar.BARE)
        by_point = self._step(f"""CASE WHEN {sql.among(text, grammar.TRUE)} THEN {sql.number(1.0)}
            WHEN {sql.among(text, grammar.FALSE)} THEN {sql.number(0.0)}
            ELSE {sql.or_own_cast(self._cell, self._double(text, "."))} END""")
        forms = [
            _shown(sql.among(text, grammar.TRUE[1:] + grammar.FALSE[1:]), Form.WORD),
            _shown(f"{by_point} <> 0 AND {by_point} <> 1", Form.QUANTITY),
        ]
        for signs, form in zip(grammar.CURRENCIES, CURRENCY_FORMS, strict=True):
            has_sign = sql.matches(short, f".*(?:{signs}).*")
            forms.append(_shown(f"CASE WHEN {text} <> {short} THEN {has_sign} END", form))
        if decimal == ".":
            return by_point, " + ".join(forms)
        has_point, has_comma = self._has(text, "."), self._has(text, ",")
        is_marked = self._step(f"{has_point} OR {has_comma}")
        by_comma = self._step(f"CASE WHEN {is_marked} THEN {self._double(text, ',')} END")
        if decimal == ",":
            value = f"CASE WHEN {is_marked} THEN {by_comma} ELSE {by_point} END"
            return self._step(value), " + ".join(forms)
        first = "" if delimiter == "," else f"CASE WHEN {has_comma} THEN {by_comma} END, "
        forms.append(f"""CASE WHEN NOT {is_marked} THEN 0
            WHEN {by_comma} IS NULL THEN {Form.POINT:d} WHEN {by_point} IS NULL THEN {Form.COMMA:d}
            WHEN {has_point} THEN {Form.EITHER_POINT:d} ELSE {Form.EITHER_COMMA:d} END""")
        return self._step(f"coalesce({first}{by_point}, {by_comma})"), " + ".join(forms)

    def _double(self, text: str, mark: str) -> str:
        """Each engine's own cast takes other texts for numbers, so the pattern decides."""
        sql, ungrouped = self._sql, self._rewritten(text, grammar.UNGROUP[mark])
        is_grouped = sql.matches(text, grammar.GROUPED[mark])
        plain = f"CASE WHEN {is_grouped} THEN {ungrouped} ELSE {text} END"
        text = self._step(self._rewritten(plain, grammar.TO_POINT[mark]))
        sign = f"CASE WHEN {self._has(text, '-')} THEN -1 ELSE 1 END"
        return f"""CASE WHEN {sql.matches(text, grammar.NUMBER)}
            THEN {sql.parsed(f"replace({text}, {sql.literal('_')}, {sql.literal('')})")}
            WHEN {sql.matches(text, grammar.INFINITY)} THEN {sql.number(math.inf)} * {sign}
            WHEN {sql.matches(text, "[+-]?nan")} THEN {sql.number(math.nan)} END"""

    def _unless(self, usual: str, text: str, rules: Rules) -> str:
        """Most cells need none of the rules."""
        is_usual, other = self._sql.matches(text, usual), self._rewritten(text, rules)
        return self._step(f"CASE WHEN {is_usual} THEN {text} ELSE {other} END")

    def _rewritten(self, text: str, rules: Rules) -> str:
        for pattern, by in rules:
            text = self._sql.replaced(text, pattern, by)
        return text

    def _has(self, text: str, mark: str) -> str:
        return f"position({self._sql.literal(mark)} IN {text}) > 0"


def _shown(test: str, form: Form) -> str:
    return f"CASE WHEN {test} THEN {form:d} ELSE 0 END"
