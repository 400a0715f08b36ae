"""A value that may be far off says so in the table, and so in frames, files and text."""

import pyarrow as pa
import pytest

import leakbound as lb
from leakbound import release
from leakbound.release._measure.private_bounds.noise import CutMargin
from leakbound.release._queries.adaptive import ratio
from sql_cases.shop import CUSTOMERS

COST = lb.PureDP(epsilon=1)


def sales(units):
    columns = {"customer": range(units), "x": [50.0 + n % 9 for n in range(units)]}
    table = pa.table({**{k: list(v) for k, v in columns.items()}, "shop": ["a"] * units})
    return release.Database({"sales": table}, neighbors=CUSTOMERS)


def test_too_few_units_reach_every_column_that_is_made_from_the_value(ask, tmp_path):
    query = """SELECT s, 2 * s + 1 AS t, sum(s) OVER () AS u, s > 0 AS v, 1 AS one
        FROM (SELECT sum(x) AS s FROM sales)"""
    result = ask(sales(5), query, COST)
    cautions = {name: cells for name, cells in result.table.items() if "caution" in name}
    assert cautions == {f"{name}_caution": ["too few units"] for name in "stuv"}
    assert list(result.to_pandas())[:4] == ["s", "s_low", "s_high", "s_caution"]
    result.save(tmp_path / "out.csv")
    for text in (str(result), result._repr_html_(), (tmp_path / "out.csv").read_text()):
        assert text.count("too few units") == 4
        assert "bias_weight" not in text


def test_a_quantile_has_the_caution_of_its_own_row(ask):
    query = """SELECT shop, count(*) AS n, median(x) AS m, round(median(x)) AS r FROM sales
        GROUP BY shop ORDER BY shop DESC"""
    bounds = {"clip": {"x": (0, 100)}, "max_rows": 1, "max_groups": 1}
    result = ask(sales(500), query, COST, keys={"shop": ["a", "b"]}, **bounds)
    assert result.table["m_caution"] == result.table["r_caution"] == ["may be empty", None]
    assert "n_caution" not in result.table
    assert "(missing)" not in str(result)


@pytest.mark.parametrize("count", [-300, 0, 2])
def test_a_count_that_is_lost_in_its_noise_does_not_blow_up_a_mean(count):
    """Values of about 10, so that the sum's noise is 10 times the count's."""
    counted, summed = (count - 1000, count, count + 1000), (-5000, 5000, 15000)
    assert ratio(counted, summed, CutMargin()) == (-float("inf"), 10, float("inf"))
