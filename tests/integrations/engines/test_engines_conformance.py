"""DuckDB, Spark and PostgreSQL read the same cells, and give the same exact aggregates."""

import math
import random
import sys
from datetime import UTC, date, datetime
from decimal import Decimal
from fractions import Fraction
from functools import cache, partial

import numpy as np
import pyarrow as pa
import pytest

import bounding
import leakbound as lb
import spellings
from exact import COST, aggregates, exact_statistics, hashes, opened, reference, workload_of
from leakbound import posterior, release
from leakbound._data.backends.spark.dialect import SparkDialect
from leakbound._data.columns import Column
from leakbound._plan.release_plan import QUERIES
from leakbound.release._compile.passes import Passes

REMOTE = ["spark", "postgres"]
ENGINES = ["duckdb", *REMOTE]
PEOPLE, ROWS = lb.Neighbors.add_remove(unit="person"), lb.Neighbors.replace()

LARGEST = sys.float_info.max
VALUES = [math.nan, None, math.inf, -math.inf, LARGEST, -LARGEST, 5e-324, -5e-324, 1e-200, -0.0]
VALUES += [3.0, 3.0, 0.1, -7.5, 2.5e-6, -2.5e-6, 3.5e-6, 9.9999995, 1e100]
CLIPS = [(0, 10), (-4, 10), (-9, -2), (5, 5), (0, 0), (-1e100, 1e100), (-1e-100, 1e-100)]
AWKWARD = ["it's", 'a"b', "back\\slash\\", "`tick`", "a.b", "100%s %(x)s", "${x}", "{chosen}"]
AWKWARD += ["${spark.master}", ":name ? $1", "\u00e9\u4e2d\U0001f600", "'); DROP TABLE t; --"]
AWKWARD += ["/* a\nb", "c0", "Case", "case"]
X, KEY, UNIT = 'x`"; -- ${y} %s', "the.key\\ :k {0} \u00e9", "select"


@pytest.fixture(scope="module")
def records():
    rng = random.Random(0)
    return [
        {
            UNIT: person,
            "site": rng.choice([1, 2, 3, 4, 9, None]),
            KEY: rng.choice([*AWKWARD, None]),
            X: rng.choice(VALUES),
            "age": rng.randrange(4),
        }
        for person in [*range(60), 2**63 - 1, None]
        for _ in range(rng.choice([1, 4, 40]))
    ]


def every_query(has_units):
    def bounds(groups):
        return {"max_groups": groups, "max_rows": 3} if has_units else {}

    queries = []

    def add(kind, scope, **own):
        queries.append(kind(name=str(len(queries)), **scope, **own))

    sites = {"by": {"site": [1, 2, 3, 4]}, **bounds(2)}
    private = {"by": {KEY: "private", "site": [1, 2]}, **bounds(3)}
    private["where"] = {"age": {"at_least": 1, "below": 3}, KEY: {"not": AWKWARD[:2]}}
    listed = {"by": {KEY: AWKWARD}, "where": {"site": {"missing": False}}, **bounds(99)}
    for scope in (bounds(None), sites, private, listed):
        add(release.Count, scope, bias_weight=int(has_units and scope is private))
        add(release.Distinct, scope, bias_weight=int(has_units and scope is sites))
        value = {"column": X, "default": None if "by" in scope else 2.0}
        for clip in CLIPS if scope is sites else CLIPS[1:2]:
            add(release.Sum, scope, clip=clip, bias_weight=int(scope is sites), **value)
            add(release.Mean, scope, clip=clip, **value)
            add(release.Variance, scope, clip=clip, **value)
            add(release.Quantiles, scope, clip=clip, **value)
        add(release.Histogram, scope, bins=[-math.inf, 0, 5e-324, 3, LARGEST], **value)
        add(release.Histogram, scope, bins=7, clip=(-4, 10), **value)
    add(release.Sum, sites, column=X, clip=(0, 1e100), bias_weight=1)
    add(release.Linear, sites, matrix=[[1, 1, 0, -1]])
    if not has_units:
        add(release.SmoothMedian, {}, column=X, clip=(0, 10), default=1)
        add(release.SmoothQuantiles, {}, column=X, clip=(-4, 10), levels=[0.1, 0.9], default=1)
        add(release.TrimmedMean, {}, column=X, clip=(0, 10), resolution=1e-8, default=1)
        add(release.TopK, sites, k=2)
        # These have their own references, in other files.
        assert {query._kind for query in queries} == set(QUERIES) - {
            "distinct_values",
            "regression",
            "synthetic",
        }
    return queries


@pytest.mark.parametrize("neighbors", [PEOPLE, ROWS], ids=["people", "rows"])
@pytest.mark.parametrize("engine", ENGINES)
def test_every_aggregate_is_the_references(engine, neighbors, records, stored):
    own = {"unit_column": UNIT} if neighbors is PEOPLE else {"dataset_size": len(records)}
    place = stored(engine, pa.Table.from_pylist(records))
    found = aggregates(
        queries=every_query(neighbors is PEOPLE), neighbors=neighbors, **place, **own
    )
    clean = [{name: None if x != x else x for name, x in row.items()} for row in records]
    lots = cache(lambda scope: hashes(release.Table(**place), scope, 40))
    for statistic, numbers in found.items():
        assert numbers == reference(clean, statistic, lots(statistic.scope)), statistic
    assert sum(map(bool, found.values())) > 50


@pytest.mark.parametrize("engine", ENGINES)
def test_smooth_sensitivity_with_no_clip(engine, stored, tmp_path):
    place = stored(engine, pa.table({"x": [-3.5, None, 2.0, 7.25, 40.0, 90.0, 1e3]}))
    shared = {"column": "x", "default": 1}
    queries = release.TrimmedMean(trim=0.3, **shared), release.SmoothMedian(**shared)
    table = release.Table(**place, neighbors=ROWS, dataset_size=7)
    cost = lb.PureDP(epsilon=1e6)
    ledger = lb.Ledger.create(tmp_path / "smooth.db", budget=cost, neighbors=ROWS)
    result = table.release(queries, cost=cost, ledger=ledger)
    assert [one.rows[0].value for one in result.queries.values()] == pytest.approx(
        [49.25 / 3, 7.25], abs=0.3
    )


@pytest.mark.parametrize("engine", ENGINES)
def test_sums_are_exact_beyond_64_bits(engine, stored):
    # With a declared size, the steps follow the clip's width and not its distance from 0.
    rows, query = 100_001, release.Sum(name="s", column="x", clip=(1e7 - 1, 1e7), default=1e7)
    place = stored(engine, pa.table({"x": np.full(rows, 1e7 - 1e-7)}))
    (found,) = aggregates(queries=[query], neighbors=ROWS, dataset_size=rows, **place).values()
    # A float of this size is exact to a fiftieth of a step.
    assert abs(found[(), None] - rows * (10**14 - 1)) < rows / 50
    assert found[(), None] > 2**63


@pytest.mark.parametrize("law", bounding.LAWS)
@pytest.mark.parametrize("engine", REMOTE)
def test_a_law_of_bounding(engine, law, stored):
    law(partial(stored, engine))


def test_spark_chooses_alike_when_it_repeats_work(spark):
    """A task that runs again gets the same query, but its rows in another order."""
    rows = spark.range(6000).selectExpr("id % 200 AS person", "id % 7 AS site", "id % 3 AS x")
    shared = {"by": {"site": range(7)}, "max_groups": 2, "max_rows": 2}
    queries = [
        release.Count(name="n", **shared),
        release.Histogram(name="h", column="x", bins=[0, 1, 2, 3], **shared),
    ]
    workload = workload_of(release.Table(rows, neighbors=PEOPLE), queries, COST)

    def run(passes, frame):
        with opened(release.Table(frame), workload.columns) as engine:
            return passes.run(engine)

    first, second = (
        Passes(workload.statistics, workload.columns, SparkDialect()) for _ in range(2)
    )
    shuffled = rows.repartition(3).sortWithinPartitions("x", rows.site.desc())
    assert run(first, rows) == run(first, shuffled) != run(second, rows)


MOMENTS = [
    datetime(2026, 3, 8),
    datetime(2026, 11, 1, 8, 30),
    datetime(2026, 11, 1, 9, 30),
    datetime(1969, 12, 31, 23, 59, 59, 500_000),
    datetime(1, 1, 1, 0, 0, 0, 1),
    datetime(9999, 12, 31),
]
FLOATS = [math.nan, math.inf, -math.inf, -0.0, 1.0, -99.0, 0.1, -2.7, 1e-4, 1.5e-5, 1e7, 123456.7]
FLOATS += [1e11, 1e15, 1e16, 2.5e20]
NUMERALS = ["1", " 2 ", "+3", "-.5", "5.", "1E3", "1_000", "007", "1e999", "-1e999", "1e-999"]
NUMERALS += ["1e99999999999", "0e99999", "1e-00000000002", "4.9e-324", "2e-324", "9" * 400]
NUMERALS += ["1.7976931348623158e308", "1.7976931348623159e308", "inf", "-Infinity", "NaN"]
NUMERALS += ["TRUE", "false", "\u22124", "1 234 567", "1'234", "1,234.5", "1.234,5", "1,5", "1,234"]
NUMERALS += ["1.234", "12,34,567", "-99", "NA", "\\N", "", "refused", "1d", "0x10", "1e", "1,2,3"]
DAYS = ["2026-12-31", " 2024-02-29T10:00", "2023-02-29", "2026-13-01", "2026-00-10", "2026-01-00"]
DAYS += ["2026-01-99", "0000-01-01", "1582-10-10", "9999-12-31", "2026-1-1", "today", "n/a"]
WORDS = [*AWKWARD, " a\u00a0", "\u3000a\t", "e\u0301", "\u00e9", "\u212b", "\u1100\u1161", "1.0"]
WORDS += ["-7,00", "1.50", "07", "7", "1.0\u0085", "a\x0b", "", " ", "NA", "null", "na", "refused"]
CELLS = {
    "long": pa.array([0, 1, -99, 2**53 + 1, 2**63 - 1, -(2**63)]),
    "short": pa.array([7, -32768], pa.int16()),
    "flag": pa.array([True, False]),
    "double": pa.array([*FLOATS, LARGEST, 5e-324, 0.1 + 0.2, 1e15 + 0.5, 2.0**53 + 2, 2e23]),
    "single": pa.array([*FLOATS, 3.4028234e38, 1e-45, 16777218.0, 1 / 3], pa.float32()),
    "money": pa.array(map(Decimal, ["1.00", "1.50", "-0.10", "0", "-99"]), pa.decimal128(9, 2)),
    "share": pa.array(map(Decimal, ["0.50", "-0.07", "0"]), pa.decimal128(2, 2)),
    "wide": pa.array(map(Decimal, ["1e-10", "0", "1.1", "1e27"]), pa.decimal128(38, 10)),
    "day": pa.array([date(2026, 12, 31), date(1, 1, 1), date(1582, 10, 10), date(9999, 12, 31)]),
    "naive": pa.array(MOMENTS),
    "zoned": pa.array([moment.replace(tzinfo=UTC) for moment in MOMENTS]),
    "numeral": pa.array(NUMERALS),
    "dated": pa.array([*DAYS, *spellings.DATES, *spellings.NOT_DATES]),
    "answer": pa.array(["yes", "N", "TRUE", "1", "0", "t"]),
    **{
        f"written {at}": pa.array([text, *spellings.NOT_NUMBERS[at::9]])
        for at, text in enumerate(spellings.NUMBERS)
        if at % 2
    },
    "word": pa.array(WORDS),
}
TIMES = ["day", "naive", "zoned", "dated"]
EVERY_READING = [
    *(Column(name, "text") for name in CELLS if not name.startswith("written")),
    *(Column(name, "id") for name in ("long", "double", "word")),
    *(Column(name, "number") for name in CELLS if name not in [*TIMES[1:], "word"]),
    *(Column(name, "date") for name in [*TIMES, "long"]),
    *(Column(name, "text", meaning="boolean") for name in ("answer", "flag", "short")),
    *(Column(name, "text", meaning="number") for name in ("numeral", "money", "flag")),
    Column("zoned", "text", meaning="date", missing_group=""),
    Column("double", "number", missing_group=math.inf),
]
UNUSUAL_SPARK = {
    "spark.sql.ansi.enabled": "false",
    "spark.sql.caseSensitive": "true",
    "spark.sql.parser.escapedStringLiterals": "true",
    "spark.sql.timestampType": "TIMESTAMP_NTZ",
    "spark.sql.session.timeZone": "Pacific/Kiritimati",
}


def read(place, columns, **reading):
    """The clean cells of each column, in the order of the column `n`."""
    columns = [Column("n", "number"), *columns]
    with opened(release.Table(**place, **reading), columns) as database:
        names = ", ".join(f"c{at}" for at in range(len(columns)))
        rows = sorted(database.rows(f"SELECT {names} FROM clean"))
    return dict(zip(columns[1:], list(zip(*rows, strict=True))[1:], strict=True))


def numbered(**cells):
    size = max(map(len, cells.values())) + 1
    padded = {
        name: pa.concat_arrays([own := pa.array(given), pa.nulls(size - len(own), own.type)])
        for name, given in cells.items()
    }
    return pa.table({"n": range(size), **padded})


@pytest.mark.parametrize("marked", [False, True], ids=["plain", "marked"])
@pytest.mark.parametrize("engine", REMOTE)
def test_cells_read_as_in_a_file(engine, marked, stored, request):
    reading = {"unreadable": "missing", "decimal": "," if marked else "."}
    reading["missing"] = ["refused", -99, "9999-12-31", "it's"] if marked else []
    reading["date_order"] = "mdy" if marked else None
    table = numbered(**CELLS)
    expected = read(stored("duckdb", table), EVERY_READING, **reading)
    if engine == "spark" and marked:
        conf = request.getfixturevalue("spark").conf
        for key, value in UNUSUAL_SPARK.items():
            request.addfinalizer(partial(conf.set, key, conf.get(key)))
            conf.set(key, value)
    found = read(stored(engine, table), EVERY_READING, **reading)
    for column in EVERY_READING:
        assert found[column] == expected[column], column


@pytest.mark.parametrize("engine", ENGINES)
def test_text_in_doubt_is_refused_alike(engine, stored):
    table = numbered(
        bad=["1", "s3cret"],
        doubt=["3,141"],
        sure=["3,141", "2,5", "NA"],
        day=["3/4/2026"],
        mixed=["$1", "1 €"],
    )
    place = stored(engine, table)
    for name, kind, words in (
        ("bad", "number", "is not a number"),
        ("bad", "date", "is not a date"),
        ("day", "date", "date_order"),
        ("mixed", "number", "another currency"),
        ("doubt", "number", "comma could mark decimals or thousands"),
    ):
        with pytest.raises(ValueError, match=f"column '{name}': .*{words}") as caught:
            read(place, [Column(name, kind)])
        assert "s3cret" not in str(caught.value)
    assert [*read(place, [Column("SURE", "number")]).values()] == [(3.141, 2.5, None, None)]


def test_postgres_types_of_its_own(postgres):
    postgres.run(
        "CREATE EXTENSION citext; CREATE TYPE mood AS ENUM ('sad', 'ok'); "
        "CREATE DOMAIN share AS float4; CREATE COLLATION folded "
        "(provider = icu, locale = 'und-u-ks-level2', deterministic = false)"
    )
    uuid = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
    cases = {
        "citext": (["Ab", "aB"], "text", ["Ab", "aB"]),
        "text COLLATE folded": (["Ab", "aB"], "text", ["Ab", "aB"]),
        "char(5)": (["a"], "text", ["a"]),
        "mood": (["ok"], "text", ["ok"]),
        "uuid": ([uuid.upper()], "id", [uuid]),
        "share": (["0.1"], "number", [0.1]),
        "numeric": (
            ["NaN", "-Infinity", "-1e400", "1e-400", "3e-324"],
            "number",
            [None, -math.inf, -math.inf, 0, 5e-324],
        ),
        "decimal": (["NaN", "-Infinity", "2.000"], "text", [None, "-inf", "2"]),
        "date": (["infinity", "5874897-12-31", "1970-01-03"], "date", [None, None, 2]),
        "timestamptz": (["-infinity", "294276-12-31 23:59:59Z"], "date", [None, None]),
        "text": (["1" + " 000" * 5000, "0." + "1" * 20_000], "number", [None, None]),
    }
    table = numbered(**{name: cells for name, (cells, _, _) in cases.items()})
    place = {"engine": postgres.url, "table": postgres.store(table, zip(cases, cases, strict=True))}
    columns = [Column(name, kind) for name, (_, kind, _) in cases.items()]
    for column, cells in read(place, columns, unreadable="missing").items():
        expected = cases[column.name][2]
        assert list(cells[: len(expected)]) == expected, column
    for name in ("citext", "text COLLATE folded"):
        assert_case_matters({"data": None, **place}, name)


def test_spark_types_of_its_own(spark):
    frame = spark.sql(
        "SELECT id AS n, collate(if(id = 0, 'Ab', 'aB'), 'UNICODE_CI') AS folded, NULL AS void, "
        "concat('1', repeat(' 000', 50000)) AS long, CAST(X'61ff' AS STRING) AS broken, "
        "timestamp_micros(9223372036854775807 - id) AS late FROM range(2)"
    )
    kinds = {"void": "number", "long": "number", "late": "date", "broken": "text"}
    columns = [Column(*pair) for pair in kinds.items()]
    found = read({"data": frame}, columns, unreadable="missing")
    assert [cells[0] for cells in found.values()] == [None, None, None, "a\ufffd"]
    assert_case_matters({"data": frame}, "folded")


def assert_case_matters(place, name):
    query = release.Count(name="n", by={name: ["Ab", "aB", "AB"]}, max_groups=1, max_rows=1)
    (found,) = aggregates(queries=[query], neighbors=PEOPLE, unit_column=name, **place).values()
    assert found == {(("Ab",), None): 1, (("aB",), None): 1}


@pytest.mark.parametrize("engine", REMOTE)
def test_a_models_sums_are_those_of_its_records(engine, records, stored):
    linear = {"column": X, "clip": (-4, 10), "coefficient_norm": 9, "features": {"age": (-1, 2)}}
    linear["factors"] = {"site": [1, 2, 3, 4, 9]}
    models = [
        posterior.Dirichlet(column=KEY, categories=AWKWARD),
        posterior.GaussianMean(column=X, clip=(-5, 5), prior_mean=1),
        posterior.LinearRegression(**linear),
        posterior.LinearRegression(**linear, feature_norm=1.5),
        posterior.LinearRegression(**linear, feature_norm=1.2, tempering=1, prior_mean={"age": 1}),
        posterior.Dirichlet(columns={KEY: AWKWARD, "site": [1, 2, 3, 4, 9]}),
        posterior.MultivariateMean(columns={X: (-5, 5), "age": (-1, 2)}),
    ]
    queries = [release.Posterior(name=str(at), model=m, max_rows=3) for at, m in enumerate(models)]
    # Each engine has its own hash, so a unit over its bound has rows that are all alike.
    rows = [
        row | {UNIT: at // 3 if at < 300 else at}
        for at, row in enumerate(records[:330])
        for _ in range(1 if at < 300 else 7)
    ]
    found = []
    for place in (stored(name, pa.Table.from_pylist(rows)) for name in ("duckdb", engine)):
        table = release.Table(**place, neighbors=PEOPLE, unit_column=UNIT)
        workload = workload_of(table, queries, COST)
        with opened(table, workload.columns) as database:
            exact = exact_statistics(database, workload.statistics, workload.columns)
        found.append([exact[statistic][()] for statistic in workload.statistics])

    for model, whole, sums in zip(models, *found, strict=True):
        assert len(sums) == len(whole) > 100
        model, draws = model._scaled(1.0), []
        for sample, given in ((model._sample, whole), (model._sample_from_sums, sums)):
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr("leakbound._noise.uniform.random_bytes", random.Random(0).randbytes)
                draws.append(next(sample(given, 1)))
        if isinstance(model, posterior.LinearRegression):
            x = model._design(whole[:, :-1])
            vectors = (
                np.c_[x, (model._clipped(whole[:, -1]) - 3) / 7] * model._shrinkage(x)[:, None]
            )
            assert {type(total) for total in sums.totals.flat} == {Fraction}
            assert sums.totals.astype(float) == pytest.approx(vectors.T @ vectors, abs=1e-6)
            assert np.trace(sums.totals[:-1, :-1]) <= len(sums) * model._norm**2
        assert draws[1] == pytest.approx(draws[0], abs=1e-5)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_key_that_can_never_match_is_refused_alike(engine, stored):
    place = stored(engine, pa.table({"age": [18, 64], "code": ["18", "64"]}))
    for column in ("age", "code"):
        with pytest.raises(ValueError, match=r"never equals? '18-64'"):
            aggregates(
                queries=[release.Count(name="n", by={column: ["18-64"]})], neighbors=ROWS, **place
            )


@pytest.mark.parametrize("through_view", [False, True])
def test_row_security_that_hides_every_row_is_refused(through_view, postgres):
    table, run = postgres.store(pa.table({"x": [1, 2, 3]})), postgres.connection.execute
    role, name = f"reader_{table}", f"view_{table}" if through_view else table
    run(f"CREATE ROLE {role} LOGIN PASSWORD '{postgres.password}'")
    run(f"CREATE VIEW view_{table} AS SELECT * FROM {table}")
    run(f"ALTER VIEW view_{table} OWNER TO {role}")
    run(f"GRANT SELECT ON {table} TO {role}")
    run(f"ALTER TABLE {table} ENABLE ROW LEVEL SECURITY")
    place = {"data": None, "engine": postgres.url.replace("curator", role), "table": name}
    with pytest.raises(ValueError, match="row-level security"):
        read(place, [])
    run(f"CREATE POLICY everyone ON {table} FOR SELECT USING (true)")
    (found,) = aggregates(queries=[release.Count(name="n")], neighbors=ROWS, **place).values()
    assert found == {((), None): 3}
