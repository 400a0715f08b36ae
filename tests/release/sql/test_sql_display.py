"""What a reader sees of subtotals, open intervals and values that are withheld."""

import json
import math

import numpy as np
import pytest

import leakbound as lb
from leakbound import release
from leakbound.release._results.answer import Row
from leakbound.release._results.result import read_result, result_json
from leakbound.release._results.text import number_texts
from sql_cases.shop import CUSTOMERS

COST = lb.PureDP(epsilon=4)
KEYS = {"shop": ["large", "small"]}


@pytest.fixture(scope="module")
def database():
    x = np.random.default_rng(0).integers(50, 60, 3003)
    sales = {"customer": range(3003), "shop": ["large"] * 3000 + ["small"] * 3, "x": x}
    return release.Database({"sales": sales}, neighbors=CUSTOMERS)


def test_a_subtotal_is_not_shown_as_a_missing_key(ask):
    sales = {"customer": range(4), "shop": ["a", "a", "a", None]}
    query = """SELECT place, n FROM (
        SELECT shop AS place, count(*) AS n FROM sales GROUP BY ROLLUP (shop)) ORDER BY n"""
    database = release.Database({"sales": sales}, neighbors=CUSTOMERS)
    result = ask(database, query, keys={"shop": ["a", None]}, max_rows=1, max_groups=1)
    assert result.table["place"] == [None, "a", None]
    for one in (result, read_result(json.loads(result_json(result)), "stored")):
        lines = [line.split()[:2] for line in str(one).splitlines()[1:4]]
        assert lines == [["(missing)", "1"], ["a", "3"], ["(all)", "4"]]
    assert "n, n in all" not in str(result)


def test_a_withheld_value_is_unknown_in_its_own_row_even_under_coalesce(database, ask):
    query = "SELECT shop, median(x) AS m, coalesce(median(x), 0) AS c FROM sales GROUP BY shop"
    result = ask(database, query, COST, keys=KEYS)
    assert result.table["c"] == result.table["m"] == [pytest.approx(54.5, abs=1), None]
    small = str(result).splitlines()[2].split()
    assert " ".join(small) == "small unknown too few units unknown too few units"


def test_one_open_interval_leaves_the_shares_of_the_others_bounded(database, ask):
    query = """SELECT shop, count(*) AS n, count(*) / sum(count(*)) OVER () AS part,
        count(*) * count(*) AS square FROM sales GROUP BY shop"""
    found = ask(database, query, COST, keys=KEYS).table
    assert found["n_high"][1] == math.inf
    assert found["part_low"][0] == 0
    assert found["part_high"][0] == pytest.approx(found["n_high"][0] / sum(found["n_low"]))
    assert found["square_low"][0] == found["n_low"][0] ** 2


def test_a_deviation_does_not_need_the_count_behind_bessels_correction(ask, seeded_noise):
    x = np.random.default_rng(0).normal(0, 1, 150)
    database = release.Database({"sales": {"customer": range(150), "x": x}}, neighbors=CUSTOMERS)
    query = "SELECT stddev(x) AS s, stddev_pop(x) AS p FROM sales"
    result = ask(database, query, lb.PureDP(epsilon=2), clip={"x": (-3, 3)})
    assert result.queries["values in s"].rows[0].value is None
    assert result.table["s"] == [pytest.approx(result.table["p"][0])]
    assert result.table["s_low"][0] < x.std() < result.table["s_high"][0]


@pytest.mark.parametrize(
    "value",
    [
        "stddev(x)",
        "round(100 * stddev(x) / avg(x), 1)",
        "stddev(x) / sqrt(count(*))",
        "avg(x) + 1.96 * stddev(x) / sqrt(count(*))",
        "100 * (sum(x) / count(*)) / (sum(x * x) / count(DISTINCT customer))",
    ],
)
def test_usual_expressions_have_an_interval(value, database):
    assert "v_low" in database.dry_run(f"SELECT {value} AS v FROM sales", cost=COST).table


@pytest.mark.parametrize(
    ("numbers", "texts"),
    [
        ((30710, 30409, 34669.0), ["30,710", "30,409", "34,669"]),
        ((3923.48, -math.inf, math.inf), ["3,923", "unknown", "unknown"]),
        ((105.856, -math.inf, math.inf), ["106", "unknown", "unknown"]),
    ],
)
def test_digits_are_those_that_mean_something(numbers, texts):
    value, low, high = numbers
    assert number_texts(Row(keys={}, value=value, low=low, high=high)) == texts


def test_a_negative_factor_swaps_the_ends(database, ask):
    query = """SELECT shop, count(*) AS n, if(shop = 'large', -2, 3) * count(*) AS v
        FROM sales GROUP BY shop"""
    found = ask(database, query, COST, keys=KEYS).table
    assert found["v_low"] == [-2 * found["n_high"][0], 3 * found["n_low"][1]]
    assert found["v_high"] == [-2 * found["n_low"][0], math.inf]
