"""Random queries from the accepted grammar, and hostile shops with their neighbors."""

import math
from collections import Counter, defaultdict
from datetime import date, datetime, timedelta

import leakbound as lb
from bounding import as_totals
from exact import SALT, salted
from leakbound._data.cells import CLEAN
from leakbound.release._database import prepare_sql
from leakbound.release._statistics.capped import WHOLE_CAP, Capped, DistinctPairs
from leakbound.release._statistics.statistics import Bins

NUMBERS = [None, 0.0, -0.0, 0.1, 0.7, 1.0, 3.0, -2.5, 1e-320, 1e-200, 4e18, 1e59, -1e200, 1.7e308]
NUMBERS += [math.inf, -math.inf, math.nan]
DAYS = [None, date(1, 1, 1), date(9999, 12, 31), *(date(2026, m, 28) for m in (1, 2, 3))]
TEXTS = [None, "a", "b", "12", "1e999", "2026-02-30", "%_\\'", "x" * 300]
UNITS = (1, 2, 3, 2**53, 2**53 + 1)


def rows_of_unit(rng, unit, first_key, heavy=False):
    """Its key may be NULL, and its row of `customers` may be missing or repeated."""
    rows = defaultdict(list)
    for _ in range(rng.choice([0, 1, 1, 2])):
        rows["customers"].append((unit, rng.choice(TEXTS), rng.choice([None, 0, 30]), None))
    for key in range(first_key, first_key + (25 if heavy else rng.randint(1, 4))):
        day, key = rng.choice(DAYS), None if rng.random() < 0.2 else key
        paid = day and datetime(day.year, day.month, day.day) + timedelta(hours=rng.randrange(24))
        rows["orders"].append((key, unit, day, paid, rng.choice(NUMBERS), rng.choice(TEXTS)))
        for _ in range(rng.randint(0, 3) if key else 0):
            rows["items"].append((key, rng.choice([None, 1, 2, 3, 4]), rng.choice(NUMBERS)))
    return rows


def neighboring_shops(rng):
    """Without a heavy unit, with it, and with other rows of its in their place."""
    shared = {
        # A public key that repeats copies private rows.
        "products": [(1, "a", 0.1), (1, "b", 1e200), (2, None, None), (None, "b", 1.0)],
        "items": [(None, 1, 1.0), (999, 1, 3.0), (998, 2, 0.7), (701, 1, 1.0)],
        "orders": [(998, None, DAYS[3], None, 1.0, "a"), (None, None, None, None, 0.1, "b")],
        "customers": [(None, "a", 30, True)],
    }  # fmt: skip
    for place, unit in enumerate(UNITS[:-1], 1):
        for name, own in rows_of_unit(rng, unit, 100 * place).items():
            shared[name] += own
    shops = [shared]
    for _ in range(2):
        own = rows_of_unit(rng, UNITS[-1], 700, heavy=True)
        shops.append({x: rng.sample(y + own[x], len(y + own[x])) for x, y in shared.items()})
    return shops


class Grammar:
    """Each relation has the columns u (the id), x and y (numbers), s (text) and d (a date)."""

    def __init__(self, rng):
        self.rng = rng

    def pick(self, *forms, depth=0):
        class Parts(dict):
            def __missing__(_, kind):
                return getattr(self, kind)(depth - 1)

        return self.rng.choice(forms).format_map(Parts())

    def number(self, depth):
        if depth <= 0:
            return self.pick("x", "y", "x", "y", "0", "0.1", "1e300", "-3")
        return self.pick(
            "({number} + {number})", "({number} - {number})", "({number} * {number})",
            "({number} / {number})", "({number} % {number})", "power({number}, {number})",
            "exp({number})", "ln({number})", "sqrt({number})", "round({number}, 2)",
            "sign({number})",
            "CAST({number} AS BIGINT)", "CAST({text} AS DOUBLE)", "coalesce({number}, {number})",
            "greatest({number}, {number})", "CASE WHEN {test} THEN {number} ELSE {number} END",
            "length({text})", "year({day})", "({day} - {day})", "ceil({number})", "isodow({day})",
            depth=depth,
        )  # fmt: skip

    def text(self, depth):
        if depth <= 0:
            return "s"
        return self.pick(
            "({text} || 'b')", "substr({text}, 2)", "replace({text}, 'x', 'ab')", "upper({text})",
            "CAST(round({number}) % 1000 AS TEXT)", "coalesce({text}, 'a')", depth=depth,
        )  # fmt: skip

    def day(self, depth):
        if depth <= 0:
            return "d"
        return self.pick(
            "date_trunc('week', {day})", "date_trunc('year', {day})",
            "({day} + INTERVAL '1 month')",
            "CAST({day} + ({number} + 0) AS DATE)", "CAST(trim({text}) AS DATE)",
            depth=depth,
        )  # fmt: skip

    def test(self, depth):
        return self.pick(
            "{number} > {number}", "{number} IS NULL", "{text} IN ('a', 'b')", "{text} LIKE '%2%'",
            "{day} < DATE '2026-02-28'", "({number} <> 0 OR {text} = 'a')", "{number} + 1 <= 2",
            depth=max(depth, 1),
        )  # fmt: skip

    def rows(self, depth):
        if depth <= 0:
            return self.pick(
                "SELECT customer AS u, total AS x, order_id AS y, note AS s, day AS d FROM orders",
                "SELECT customer AS u, quantity AS x, price AS y, category AS s, day AS d FROM "
                "items JOIN orders USING (order_id) LEFT JOIN products USING (product)",
                "SELECT id AS u, total AS x, age AS y, region AS s, CAST(paid AS DATE) AS d "
                "FROM customers LEFT JOIN orders ON id = customer AND total <> 0",
                "SELECT a.customer AS u, a.total AS x, b.total AS y, b.note AS s, a.day AS d "
                "FROM orders a, orders b WHERE a.order_id = b.order_id",
                "SELECT customer AS u, q AS x, n AS y, note AS s, day AS d FROM orders LEFT JOIN "
                "(SELECT order_id, sum(quantity) AS q, count(*) AS n FROM items GROUP BY 1) "
                "USING (order_id)",
                "SELECT customer AS u, total AS x, n AS y, note AS s, day AS d FROM orders "
                "JOIN (SELECT customer, n FROM (SELECT customer, count(*) OVER "
                "(PARTITION BY order_id) AS n FROM orders)) USING (customer)",
                "SELECT customer AS u, total AS x, 1 AS y, note AS s, day AS d FROM orders o WHERE "
                "order_id NOT IN (SELECT order_id FROM orders WHERE total > 0.5) OR NOT EXISTS "
                "(SELECT 1 FROM items WHERE order_id = o.order_id)",
            )
        return self.pick(
            "SELECT u, {x} AS x, y, {s} AS s, {d} AS d FROM ({rows}) WHERE {where}",
            "SELECT u, sum({x}) AS x, {reduced} AS y, s, min(d) AS d FROM ({rows}) GROUP BY u, s",
            "SELECT DISTINCT u, x, 1 AS y, s, d FROM ({rows})",
            "SELECT * FROM ({rows}) UNION ALL SELECT * FROM ({rows})",
            "SELECT u, a.x, b.y, b.s, a.d FROM ({rows}) a {join} ({first}) b USING (u)",
            "SELECT u, x, {window} AS y, s, d FROM ({rows})",
            "SELECT * FROM ({rows}) QUALIFY row_number() OVER (PARTITION BY u ORDER BY s) <= 2",
            "SELECT * FROM ({rows}) a WHERE u IN (SELECT u FROM ({first}) WHERE {where})",
            "SELECT u, x, (SELECT max(x) FROM ({first}) b WHERE b.u = a.u) AS y, s, d "
            "FROM ({rows}) a",
            depth=depth,
        )

    def first(self, _):
        return self.rows(0)

    def x(self, _):
        return self.number(2)

    def s(self, _):
        return self.text(1)

    def d(self, _):
        return self.day(1)

    def where(self, _):
        return self.test(2)

    def join(self, _):
        return self.pick("JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN")

    def reduced(self, _):
        return self.pick("count(*)", "avg(y)", "count(DISTINCT d)", "stddev(x)", "median(x)")

    def window(self, _):
        return (
            self.pick("row_number()", "lag(x)", "sum(x)", "rank()")
            + " OVER (PARTITION BY u ORDER BY d)"
        )

    def query(self):
        """With the clips that its aggregates need if every bound is to be stated."""
        key = self.pick("{s}", "{where}", "date_trunc('month', d)", "sign(y)", "1 + 1")
        ranged = self.pick("avg({x})", "var_pop({x})", "median({x})")
        counted = self.pick("count(*)", "count(DISTINCT u)", "count(DISTINCT {x})", "count({x})")
        shown = f"{key} AS k, {counted} AS n, sum(x + {self.x(0)}) AS total, {ranged} AS other"
        query = f"SELECT {shown} FROM ({self.rows(self.rng.randint(1, 3))}) GROUP BY 1"
        return query, {"total": (-2, 5), "other": (0, 4)}


def measured(database, query, **bounds):
    """The rows that are aggregated, by unit, and each exact statistic."""
    prepared = prepare_sql(database, query, lb.ApproxDP(epsilon=1, delta=1e-6), **bounds)
    with prepared._opened() as release, release._opened() as backend, salted(SALT):
        columns = release.workload.columns
        unit, rows = columns.index(release._data.unit), defaultdict(Counter)
        for row in backend.rows(f"SELECT * FROM {CLEAN}"):
            rows[int(row[unit])][row[:unit] + row[unit + 1 :]] += 1
        return rows, release._aggregate(release.workload, backend)


def assert_within_sensitivity(first, second, replace=False):
    assert list(first) == list(second)
    for statistic in first:
        for one, other, l1, l2_squared in _compared(
            statistic, first[statistic], second[statistic], replace
        ):
            moves = [abs(one.get(cell, 0) - other.get(cell, 0)) for cell in {*one, *other}]
            assert sum(moves) <= l1, statistic
            assert sum(move**2 for move in moves) <= l2_squared, statistic


def _compared(statistic, first, second, replace):
    times = 1 + replace
    if isinstance(statistic, Capped):
        most, totals = times * WHOLE_CAP, (as_totals(first[()]), as_totals(second[()]))
        for cap in (-8, 0, 9, 300):
            l1 = most if statistic.norm == 1 else math.inf
            yield *(own.under(cap, 4) for own in totals), l1, most**2
    elif isinstance(statistic, DistinctPairs) and not statistic.is_bounded:
        for most in (1, 3):
            yield first[()].under(most), second[()].under(most), times * most, (times * most) ** 2
    else:
        if isinstance(statistic, Bins):
            first, second = (
                {(group, at): n for group, own in found.items() for at, n in own.items()}
                for found in (first, second)
            )
        yield first, second, statistic.sensitivity().l1, statistic.sensitivity().l2_squared
