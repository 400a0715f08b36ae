"""A regression's scans: of the records from DuckDB, or as SQL on an engine that only sums leave.

The SQL is that of `_regression/scan.py`, which says why a row's terms are bounded. Its length and
its number of columns grow in step with the coefficients, since a matrix is summed row by row.
"""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np
from sqlglot import exp

from leakbound._core.errors import BadData
from leakbound._data.backends.base import Backend
from leakbound._data.backends.dialect import Dialect
from leakbound._data.backends.expressions import (
    Node,
    clipped,
    grouped,
    integer,
    is_present,
    literal,
    select_from,
    when,
)
from leakbound._data.columns import Column
from leakbound._data.records import UNDECLARED, Field, require_valid
from leakbound.posterior._samplers.exact_sums import Rationals
from leakbound.release._compile.aggregation import AggregationPass
from leakbound.release._regression.design import Range
from leakbound.release._regression.scan import (
    JUST_UNDER_ONE,
    ONE,
    ROWS,
    NewtonScan,
    RecordsScanner,
    RegressionRows,
    Ruler,
    Scanner,
)
from leakbound.release._statistics.capped import LARGEST_VALUE
from leakbound.release._statistics.scope import Condition

_LEAST = 1e-100
"""A smaller number counts as 0, so that no quotient underflows."""


class RegressionPass:
    def __init__(
        self, rows: RegressionRows, columns: Sequence[Column], dialect: Dialect, salt: int
    ) -> None:
        self._rows, self._columns, self._dialect = rows, columns, dialect
        self._pass = AggregationPass(rows.scope, columns, dialect, salt)
        self._fields = {f"v{at}": field for at, field in enumerate(rows.design.fields)}

    def rehearse(self, backend: Backend) -> None:
        """Refuse an undeclared label, and whatever else would stop a scan after the charge."""
        if self._dialect.returns_records:
            test = self._pass.rows({"one": integer(1)}).args.get("where")
            where = test.this.sql(self._dialect.name) if test else "true"
            require_valid(backend, self._rows.design.fields, self._columns, where=where)
            return
        if labelled := [field for field in self._fields.values() if field.labels]:
            marks = {
                f"m{at}": when(exp.not_(self._is_valid(field)), integer(1))
                for at, field in enumerate(labelled)
            }
            counts: dict[str, Node] = {name: exp.Count(this=exp.column(name)) for name in marks}
            (found,) = backend.rows(grouped(self._pass.rows(marks), [], counts).sql(self._name))
            for field, times in zip(labelled, found, strict=True):
                if times:
                    raise BadData(f"column {field.column.name!r}: a cell {UNDECLARED}")
        # A plan alone would not show a lack of memory or a timeout, so each kind of scan is run.
        design, scanner = self._rows.design, self.run(backend)
        size = len(design.features)
        trial = NewtonScan(
            design=design.within([(-1.0, 1.0)] * size, (0.0, 1.0)),
            max_rows=1,
            effects=np.full(design.entries, 0.01),
            centres=np.full(size, 0.01),
            scales=np.full(size, 1.01),
            norm=2,
            gradient_bound=1.0,
            hessian_bound=1.0,
        )
        columns = (ROWS, *range(size), len(design.fields) - 1)
        scanner.histograms([Ruler(at, 0.0, 1.0, 64, per_octave=1) for at in columns], 1)
        scanner.derivatives(trial)
        scanner.score_products(trial)

    def run(self, backend: Backend) -> Scanner:
        records = self.records()
        if not self._dialect.returns_records:
            return SqlScanner(self._rows, records.sql(self._name), backend)
        if not self._rows.scope.unit:
            found = backend.arrays(records.sql(self._name))
            return RecordsScanner(self._rows, np.array(found, dtype=float).T, None)
        names = ", ".join(self._fields)
        *found, units = backend.arrays(
            f"SELECT {names}, dense_rank() OVER (ORDER BY unit) AS owner "
            f"FROM ({records.sql(self._name)}) AS t ORDER BY owner"
        )
        return RecordsScanner(self._rows, np.array(found, dtype=float).T, np.asarray(units))

    def records(self) -> exp.Select:
        """A number is within the bounds that are stated, and a label is its place in the list."""
        design, has_unit = self._rows.design, bool(self._rows.scope.unit)
        cells = {name: self._pass.cell(field.column) for name, field in self._fields.items()}
        # The labels were checked, but a table with no snapshot may have gained one since.
        rows = self._pass.rows(cells).where(*map(self._is_valid, self._fields.values()))
        if has_unit and self._rows.is_bounded:
            rows = self._pass.bounding.sampled_rows(rows, self._rows.max_rows, list(cells))
        ranges, encoded = iter([*design.stated_bounds, design.stated_clip]), {}
        for name, field in self._fields.items():
            cell = exp.column(name)
            if field.labels:
                ifs = [
                    exp.If(this=self._dialect.cell(label), true=integer(place))
                    for place, label in enumerate(field.labels)
                ]
                encoded[name] = exp.Case(this=cell, ifs=ifs)
                continue
            number = clipped(cell, next(ranges) or (-LARGEST_VALUE, LARGEST_VALUE))
            is_tiny = exp.func("ABS", number) < literal(_LEAST)
            encoded[name] = when(is_tiny, literal(0.0), number.copy())
        return self._dialect.computed_once(select_from(rows, ["unit"] * has_unit, encoded))

    @property
    def _name(self) -> str:
        return self._dialect.name

    def _is_valid(self, field: Field) -> Node:
        if not field.labels:
            return is_present(self._pass.cell(field.column))
        return self._pass.test(Condition(field.column, "one_of", field.labels))


class SqlScanner(Scanner):
    """Each query reads the table once, so it is private whatever rows the others saw."""

    def __init__(self, rows: RegressionRows, records: str, backend: Backend) -> None:
        self._design, self._is_bounded = rows.design, rows.is_bounded
        self._unit = ["unit"] if rows.scope.unit else []
        self._records, self._backend, self._dialect = records, backend, backend.dialect
        self._places = range(rows.design.entries)

    def histograms(self, rulers: Sequence[Ruler], rows: int) -> list[Rationals]:
        number, places = self._number, []
        for one in rulers:
            value = "n" if one.column == ROWS else self._dialect.double(f"v{one.column}")
            place = f"({value} - {number(one.centre)}) / {number(one.width)}"
            if one.per_octave:
                factor = number(one.per_octave / math.log(2))
                place = f"SIGN({place}) * LN({number(1)} + ABS({place})) * {factor}"
            places.append(_floor(place, number(-one.half), number(one.half - 1)))
        weight = f"CAST(FLOOR({number(ONE)} / GREATEST(n, {number(rows)})) AS BIGINT) AS part"
        named = [f"{place} AS b{at}" for at, place in enumerate(places)]
        binned = self._layer(self._with_sizes(), [weight, *named])
        repeated = _repeated(binned, [f"b{at}" for at in range(len(places))])
        total = self._dialect.summed(exp.column("part")).sql(self._dialect.name)
        sql = f"SELECT place, entry, {total} FROM ({repeated}) AS t GROUP BY place, entry"
        found = [np.zeros(2 * one.half, object) for one in rulers]
        for at, own, count in self._backend.rows(sql, "Adding up for a regression"):
            found[at][own + rulers[at].half] = Fraction(int(count), ONE)
        return found

    def derivatives(self, scan: NewtonScan) -> tuple[Rationals, Rationals]:
        both = [*self._integers("g", "for_gradient"), *self._integers("e", "for_hessian")]
        sums = self._products(self._layer(self._terms(scan), both), with_gradient=True)
        return sums[-1] * Fraction(1, ONE), sums[:-1] * Fraction(1, ONE**2)

    def score_products(self, scan: NewtonScan) -> Rationals:
        scores = self._layer(self._terms(scan), [*self._unit, *self._integers("e", "for_gradient")])
        if self._unit:
            dialect, most = self._dialect, integer(scan.max_rows)
            shares = (
                dialect.divided(dialect.summed(exp.column(f"e{at}")), most).sql(dialect.name)
                for at in self._places
            )
            listed = ", ".join(f"CAST({sql} AS BIGINT) AS e{at}" for at, sql in enumerate(shares))
            scores = f"SELECT {listed} FROM ({scores}) AS t GROUP BY unit {dialect.fence}"
        products: Rationals = self._products(scores, with_gradient=False) * Fraction(1, ONE**2)
        return products

    def _terms(self, scan: NewtonScan) -> str:
        """Constants and scaled cells are 0 or above 1e-13 in size, so no product underflows."""
        design, size, number = scan.design, len(scan.design.features), self._number

        def scaled(at: int) -> str:
            return f"{self._dialect.double(f'v{at}')} / {number(ONE)}"

        levels = [f"v{at}" for at in range(size, size + len(design.factors))]
        z = [
            f"({scaled(at)} - {number(centre)}) * {number(scale)} AS z{at + 1}"
            for at, (centre, scale) in enumerate(zip(scan.centres, scan.scales, strict=True))
        ]
        effects = [f"{scaled(at)} * {number(scan.effects[at + 1])}" for at in range(size)]
        for name, block in zip(levels, design.blocks, strict=True):
            effects.append(_chosen(name, list(map(number, scan.effects[block]))))
        total, (least, most) = _joined([number(scan.effects[0]), *effects]), design.predictor_range
        middle, half = map(number, design.response_span)
        first = [
            f"LEAST(GREATEST({total}, {number(least)}), {number(most)}) AS u",
            f"{scaled(size + len(levels))} * {half} + {middle} AS y",
        ]
        sql = self._layer(self._in_steps(scan, levels), [*self._unit, "part", *levels, *z, *first])

        one, names = number(1), [f"z{at + 1}" for at in range(size)]
        sizes = [f"{name} * {name}" if scan.norm == 2 else f"ABS({name})" for name in names]
        length = _joined([number(1 + len(levels)), *sizes])
        mean, slope = {
            "linear": ("u", one),
            "logistic": (f"{one} / ({one} + EXP(-u))", f"{one} / ({number(2)} + EXP(u) + EXP(-u))"),
            "count": ("EXP(u)", "EXP(u)"),
        }[design.family]
        steep, curved = number(scan.gradient_bound), number(scan.hessian_bound)
        whole = number(JUST_UNDER_ONE)
        for more in (
            [f"{mean} AS mean", f"{slope} AS slope"],
            [f"{f'SQRT({length})' if scan.norm == 2 else length} AS span"],
            [f"{half} + ABS(mean - {middle}) AS reach"],
            [f"LEAST({steep} / (reach * span), {curved} / (slope * span * span), {one}) AS fit"],
            ["fit * part AS w"],
            [
                f"w * LEAST(GREATEST(y - mean, -reach), reach) / {steep} * {whole} AS for_gradient",
                f"SQRT(w * slope / {curved}) * {whole} AS for_hessian",
            ],
        ):
            sql = self._layer(sql, ["*", *more])
        return sql

    def _in_steps(self, scan: NewtonScan, levels: Sequence[str]) -> str:
        """The records that are kept, in steps of a half width over ONE, and their weights."""
        design, number = scan.design, self._number

        def steps(at: int, ends: Range) -> str:
            low, high = ends
            centred = f"{self._dialect.double(f'v{at}')} - {number(low / 2 + high / 2)}"
            own = f"({centred}) / {number((high - low) / (2 * ONE))} + {number(0.5)}"
            return f"{_floor(own, number(-ONE), number(ONE))} AS v{at}"

        ranges = [*enumerate(design.bounds), (len(design.fields) - 1, design.clip)]
        source, part = self._records, number(1)
        if not self._is_bounded:
            source, part = self._with_sizes(), f"LEAST({number(scan.max_rows)} / n, {part})"
        if tests := [
            f"v{at} BETWEEN {number(low)} AND {number(high)}" for at, (low, high) in design.narrowed
        ]:
            source = f"SELECT * FROM ({source}) AS t WHERE {_joined(tests, 'AND')}"
        columns = [*self._unit, *levels, f"{part} AS part", *(steps(*one) for one in ranges)]
        return self._layer(source, columns)

    def _with_sizes(self) -> str:
        """With the number of each unit's rows, from the same reading of the table."""
        size = "COUNT(*) OVER (PARTITION BY unit)" if self._unit else "1"
        return self._layer(self._records, ["*", f"{self._dialect.double(size)} AS n"])

    def _number(self, value: float) -> str:
        return self._dialect.number(float(value))

    def _integers(self, name: str, factor: str) -> list[str]:
        """z times the factor, cut towards zero."""

        def cut(value: str) -> str:
            return (
                f"CAST(CASE WHEN {value} < 0 THEN CEIL({value}) ELSE FLOOR({value}) END AS BIGINT)"
            )

        size = len(self._design.features)
        entries = [cut(factor), *(cut(f"z{at + 1} * {factor}") for at in range(size))]
        for at, block in enumerate(self._design.blocks, size):
            entries += [
                f"CASE WHEN v{at} = {level} THEN {cut(factor)} ELSE 0 END"
                for level in range(block.stop - block.start)
            ]
        return [f"{entry} AS {name}{at}" for at, entry in enumerate(entries)]

    def _products(self, vectors: str, with_gradient: bool) -> Rationals:
        """The sum of e e', and after it as one more row the sum of g.

        Each vector is repeated for each of its entries that is not 0, and grouped by that place.
        """
        size, dialect = len(self._places), self._dialect
        entries = [f"e{at}" for at in self._places] + ["1"] * with_gradient
        repeated = _repeated(vectors, entries)
        gradient = [
            f"WHEN place = {size} THEN g{at}" if with_gradient else "" for at in range(size)
        ]
        terms = (
            f"CASE WHEN place <= {at} THEN entry * e{at} {gradient[at]} END" for at in self._places
        )
        sums = ", ".join(dialect.summed(exp.Var(this=term)).sql(dialect.name) for term in terms)
        sql = f"SELECT place, {sums} FROM ({repeated}) AS t WHERE entry <> 0 GROUP BY place"
        found = np.zeros((len(entries), size), object)
        for place, *totals in self._backend.rows(sql, "Adding up for a regression"):
            found[place] = [int(total or 0) for total in totals]
        found[:size] += np.triu(found[:size], 1).T
        return found

    def _layer(self, source: str, columns: Sequence[str]) -> str:
        return f"SELECT {', '.join(columns)} FROM ({source}) AS t {self._dialect.fence}"


def _floor(number: str, least: str, most: str) -> str:
    return f"CAST(FLOOR(LEAST(GREATEST({number}, {least}), {most})) AS BIGINT)"


def _repeated(rows: str, entries: Sequence[str]) -> str:
    """Each row once for each of these, as its `place` and its `entry`."""
    places = ", ".join(f"({at})" for at in range(len(entries)))
    return (
        f"SELECT t.*, place, {_chosen('place', entries)} AS entry FROM ({rows}) AS t "
        f"CROSS JOIN (VALUES {places}) AS places(place)"
    )


def _joined(terms: Sequence[str], operator: str = "+") -> str:
    """As a balanced tree, since an engine recurses on a long chain."""
    if not (half := len(terms) // 2):
        return terms[0]
    return f"({_joined(terms[:half], operator)} {operator} {_joined(terms[half:], operator)})"


def _chosen(index: str, options: Sequence[str], first: int = 0) -> str:
    """By binary search."""
    if not (half := len(options) // 2):
        return options[0]
    lower, upper = (
        _chosen(index, options[:half], first),
        _chosen(index, options[half:], first + half),
    )
    return f"CASE WHEN {index} < {first + half} THEN {lower} ELSE {upper} END"
