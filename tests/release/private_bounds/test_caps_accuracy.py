"""With no bounds stated, a row is near the truth, or its interval says that it may not be."""

import csv
import json
import math
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import leakbound as lb
from bounding import GAUSSIAN, LAPLACE, read
from leakbound import release
from leakbound.release._measure.measurements import BudgetShare
from leakbound.release._measure.private_bounds import centres
from leakbound.release._measure.private_bounds.noise import CutMargin
from leakbound.release._queries.adaptive import ratio
from leakbound.release._workload.answers import result_of

PEOPLE, ROWS = lb.Neighbors.add_remove(unit="person"), lb.Neighbors.add_remove()
SLOW = pytest.mark.slow


def segments(*groups, spread=0.5):
    """Each is a number of people, and their usual value."""
    rng = np.random.default_rng(0)
    sizes = [size for size, _ in groups]
    x = np.repeat([value for _, value in groups], sizes) * rng.lognormal(0, spread, sum(sizes))
    return pd.DataFrame({"person": range(len(x)), "g": np.repeat(range(len(sizes)), sizes), "x": x})


def rows_of(data, queries, cost=LAPLACE, neighbors=PEOPLE, times=20):
    """The first query's values, low ends and high ends, by run and row."""
    workload, exact = read(release.Table(data, neighbors=neighbors), queries, cost)
    runs = (result_of(workload, "", workload.add_noise(exact, {})) for _ in range(times))
    found = [[(x.value, x.low, x.high) for x in one.queries["q"].rows] for one in runs]
    return np.array(found, dtype=float).transpose(2, 0, 1)


def sql(data, query, tmp_path, cost=GAUSSIAN, neighbors=PEOPLE, **more):
    ledger = lb.Ledger.create(tmp_path / "sql.db", budget=cost, neighbors=neighbors)
    database = release.Database({"t": data}, neighbors=neighbors)
    return database.sql(query, cost=cost, ledger=ledger, **more)


@pytest.mark.parametrize(
    ("kind", "sign", "neighbors"),
    [
        (release.Mean, 1, ROWS),
        (release.Sum, -1, PEOPLE),
        pytest.param(release.Mean, 1, PEOPLE, marks=SLOW),
    ],
)
def test_a_group_too_small_to_find_its_cap_is_open_on_the_side_that_was_cut(
    kind, sign, neighbors, seeded_noise
):
    data = segments((5000, 50 * sign), (25, 5000 * sign))
    truth = data.groupby("g").x.agg(kind.__name__.lower()).to_numpy()
    value, low, high = rows_of(
        data, [kind(name="q", column="x", by={"g": [0, 1]})], neighbors=neighbors
    )
    is_honest = np.isnan(value) | ((low <= truth) & (truth <= high))
    assert is_honest.mean(axis=0).min() >= 0.9
    assert np.median((high - low)[:, 0] / abs(truth[0])) < 0.4
    assert np.median(abs(value[:, 0] / truth[0] - 1)) < 0.02
    if kind is release.Sum:
        assert np.median(high[:, 1]) < 0


@pytest.mark.parametrize("factor", [100, pytest.param(1e7, marks=SLOW)])
def test_small_values_are_not_drowned_by_the_cap_of_large_ones(factor, seeded_noise):
    data = segments((3000, 5), (600, 5 * factor))
    truth = data.groupby("g").x.sum().to_numpy()
    value, low, high = rows_of(data, [release.Sum(name="q", column="x", by={"g": [0, 1]})])
    assert np.median(abs(value / truth - 1), axis=0).max() < 0.03
    assert ((low <= truth) & (truth <= high) & (high < math.inf)).mean() >= 0.9


@SLOW
def test_one_group_of_large_values_among_many_gets_its_own_cap(publish):
    """With so many groups, the common cap is below the largest 400 units."""
    data = segments((300, 5000), *[(30, 50)] * 100, spread=0.2)
    query = release.Sum(name="q", column="x", by={"g": range(200)})
    answer = publish(data, query).queries["q"]
    (bound,) = answer.bounds
    assert bound.high < 500 < 5000 < bound.own_caps[0]
    assert answer.rows[0].value == pytest.approx(data.x[:300].sum(), rel=0.2)
    assert "got another cap in its place" in " ".join(answer.notes)


def test_small_groups_follow_the_usual_level_down(seeded_noise):
    data = segments((300, 5000), *[(100, 50)] * 30)
    truth = data.groupby("g").x.mean().to_numpy()
    query = release.Mean(name="q", column="x", by={"g": range(31)})
    value, low, high = rows_of(data, [query], neighbors=ROWS, times=5)
    assert np.median(abs(value / truth - 1)) < 0.3
    assert ((low <= truth) & (truth <= high)).mean() > 0.93


def test_a_lowered_cap_does_not_lose_a_few_large_units_among_the_small(seeded_noise):
    data = segments(*[(1500, 1), (40, 1000)] * 4, spread=0.2).assign(g=lambda rows: rows.g // 2)
    truth = data.groupby("g").x.sum().to_numpy()
    query = release.Sum(name="q", column="x", by={"g": range(4)})
    value, low, high = rows_of(data, [query], times=80)
    assert np.median(abs(value / truth - 1)) < 0.2
    assert ((low <= truth) & (truth <= high)).mean() > 0.9


@SLOW
def test_a_few_people_with_many_rows_leave_their_counts_open(seeded_noise):
    person = np.r_[np.arange(3000), np.repeat(np.arange(3000, 3015), 200)]
    data, by = pd.DataFrame({"person": person, "g": (person >= 3000) * 1}), {"g": [0, 1]}
    for query in (
        release.Count(name="q", by=by),
        release.Linear(name="q", by=by, matrix=[[1, 0], [0, 1]]),
    ):
        _, low, high = rows_of(data, [query], times=10)
        assert ((low <= 3000) & (high >= 3000)).mean() >= 0.9
        assert np.median(high, axis=0).tolist() == [pytest.approx(3000, rel=0.03), math.inf]


@SLOW
def test_a_count_of_units_loses_at_most_those_over_the_cap(seeded_noise):
    data = segments((3000, 1), (10, 1))
    _, low, high = rows_of(data, [release.Distinct(name="q", by={"g": range(50)})], times=5)
    assert np.median(low[:, 1]) <= 10 <= np.median(high[:, 1]) < 400


@SLOW
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("tail", ["lognormal", "pareto"])
def test_intervals_cover_totals_that_have_no_cap(tail, sign, seeded_noise):
    """Those of the noise alone cover fewer than half of these."""
    rng, covered = np.random.default_rng(1), []
    for _ in range(12):
        x = sign * (rng.lognormal(0, 1.75, 8000) if tail == "lognormal" else rng.pareto(1.7, 8000))
        _, low, high = rows_of({"x": x}, [release.Sum(name="q", column="x")], LAPLACE, ROWS, 10)
        covered.append((low <= x.sum()) & (x.sum() <= high))
        assert np.median(high - low) < 0.4 * abs(x.sum())
    assert np.mean(covered) > 0.88


@pytest.mark.parametrize(
    ("centre", "spread", "neighbors"),
    [
        (2005, 9, ROWS),
        pytest.param(-1.7e9, 1e5, PEOPLE, marks=SLOW),
        pytest.param(293.15, 0, lb.Neighbors.replace(), marks=SLOW),
    ],
)
def test_the_error_of_a_mean_follows_the_spread_of_its_values(centre, spread, neighbors, publish):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"person": rng.integers(12_000, size=20_000), "g": [0, 1] * 10_000})
    data["x"] = rng.normal(centre, spread, len(data))
    query = release.Mean(name="q", column="x", by={"g": [0, 1]})
    answer = publish(data, query, neighbors=neighbors).queries["q"]
    for row, truth in zip(answer.rows, data.groupby("g").x.mean(), strict=True):
        assert row.low <= truth <= row.high < row.low + spread + 1e-5 * abs(centre)
    assert answer.bounds[-1].centre == pytest.approx(centre, rel=1e-3)


@SLOW
def test_values_that_are_spread_out_or_also_summed_get_no_centre(publish):
    mean, total = (kind(name=kind.__name__, column="x") for kind in (release.Mean, release.Sum))
    assert publish(segments((3000, 9), spread=1), mean).queries["Mean"].bounds[0].centre is None
    answers = publish({"x": [2000] * 3000}, mean, total).queries
    assert answers["Sum"].rows[0].value == pytest.approx(6e6, rel=0.01)
    assert answers["Mean"].rows[0].value == pytest.approx(2000, rel=0.04)


@pytest.mark.parametrize(("spread", "is_centred"), [(0.15, False), (1e-5, True)])
def test_with_little_noise_only_very_close_values_get_a_centre(spread, is_centred, publish):
    data = pd.concat([segments((2000, 2000), spread=spread)] * 3)
    query = release.Mean(name="q", column="x")
    answer = publish(data, query, cost=lb.PureDP(epsilon=40), neighbors=PEOPLE).queries["q"]
    assert (answer.bounds[-1].centre is not None) == is_centred
    assert answer.rows[0].value == pytest.approx(data.x.mean(), rel=spread / 10)


def test_sql_centres_a_mean_and_shows_an_open_end(tmp_path, seeded_noise):
    data = segments((6000, 2000), (20, 1e6), spread=0.003)
    query = "SELECT g, avg(x) AS m, -sum(2 * x) AS s FROM t GROUP BY g"
    result = sql(data, query, tmp_path, lb.PureDP(epsilon=2), keys={"g": [0, 1]})
    table = result.table
    assert table["m_low"][0] < data.x[:6000].mean() < table["m_high"][0] < table["m_low"][0] + 20
    assert (table["m"][1], table["m_caution"]) == (None, [None, "too few units"])
    assert table["s_low"][1] == -math.inf
    assert table["s_high"][1] < 0
    assert " or less" in str(result)


def test_an_open_end_is_stored_and_shown(publish, tmp_path):
    query = release.Sum(name="q", column="x", by={"g": [0, 1]})
    result = publish(segments((3000, -50), (25, -5000)), query)
    row = result.queries["q"].rows[1]
    assert row.low == -math.inf < row.value < row.high < 0
    result.save(tmp_path / "r.json")
    assert json.loads((tmp_path / "r.json").read_text())["queries"]["q"]["rows"][1]["low"] == "-inf"
    assert str(result).count("unknown") == 1


def test_too_few_units_give_no_number_in_a_frame_or_a_file(publish, tmp_path):
    queries = [release.Sum(name="s", column="x"), release.Count(name="n", by={"g": [0, 1]})]
    result = publish(segments((10, 5000)), *queries, neighbors=PEOPLE).consistent()
    assert result.to_pandas()[["s", "s_low", "n", "n_high"]].isna().all(axis=None)
    for name in ("r.csv", "r.json"):
        result.save(tmp_path / name)
    rows = csv.DictReader((tmp_path / "r.csv").read_text().splitlines())
    assert {row["value"] for row in rows} == {""}
    assert json.loads((tmp_path / "r.json").read_text())["queries"]["s"]["rows"][0]["value"] is None
    assert "unknown" in str(result)
    assert "unknown" in result._repr_html_()


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT coalesce(sum(x), 0) AS v FROM t", [None]),
        ("SELECT sum(x) / count(*) AS v FROM t GROUP BY ROLLUP ((g > 0)) ORDER BY v", [None] * 3),
        pytest.param("SELECT avg(x) AS v FROM t HAVING sum(x) < 100", [], marks=SLOW),
    ],
)
def test_too_few_units_give_null_in_sql(query, expected, tmp_path, seeded_noise):
    assert sql(segments((10, 5000)), query, tmp_path, LAPLACE).table["v"] == expected


@SLOW
def test_an_empty_total_is_0_where_the_noise_would_show_one_unit(publish):
    query = release.Sum(name="q", column="x", where={"g": 7})
    result = publish(segments((10, 50)), query, cost=lb.PureDP(epsilon=1e4))
    assert result.queries["q"].rows[0].value == pytest.approx(0)


def test_a_sum_needs_little_over_100_units(seeded_noise):
    data = segments((120, 50))
    value, _, _ = rows_of(data, [release.Sum(name="q", column="x")], times=40)
    assert (abs(value / data.x.sum() - 1) < 0.3).mean() > 0.85


@pytest.mark.parametrize(("count", "part"), [(1, 1 / 3), (3, 1 / 7)])
def test_selection_takes_half_of_what_one_query_keeps(count, part):
    queries = [release.Sum(column=name, by={"g": "private"}) for name in "abc"[:count]]
    workload = read(
        release.Table({"person": [1], **dict.fromkeys("abcg", (1,))}, neighbors=PEOPLE),
        queries,
        GAUSSIAN,
    )[0]
    (selection,) = workload.selections.values()
    assert workload.weights[selection.counts] / sum(workload.weights.values()) == pytest.approx(
        part
    )
    assert selection.threshold(workload.laws[selection.counts]) < 45 * count**0.5


@pytest.mark.parametrize(("noise", "error"), [("laplace", math.log(20)), ("normal", 1.96)])
@pytest.mark.parametrize("mean", [0, -0.5, 1, 30])
def test_the_interval_of_a_ratio_covers_it_19_times_in_20(mean, noise, error):
    counts, sums = getattr(np.random.default_rng(0), noise)([20, 20 * mean], 1, (4000, 2)).T
    spans = (
        ratio((n - error, n, n + error), (x - error, x, x + error), CutMargin())
        for n, x in zip(counts.tolist(), sums.tolist(), strict=True)
    )
    assert 0.94 < np.mean([low <= mean <= high for low, _, high in spans]) < 0.965


def test_a_light_tail_gets_less_headroom_and_next_to_no_allowance(seeded_noise):
    """The noise alone makes the interval 10 caps wide, and with full headroom a cap is 4."""
    x = np.random.default_rng(0).uniform(0, 2, 2000)
    _, low, high = rows_of({"x": x}, [release.Sum(name="q", column="x")], LAPLACE, ROWS, 40)
    assert np.median(high - low) < 38
    assert ((low <= x.sum()) & (x.sum() <= high)).mean() > 0.85


@pytest.mark.parametrize("usual", [-122.4, 0.003])
def test_close_values_nearly_always_get_a_centre_wherever_they_lie(usual):
    table = release.Table({"x": [usual] * 2000})
    workload, exact = read(table, [release.Mean(column="x")], LAPLACE)
    choice = centres.CentreChoice(BudgetShare("laplace", Fraction(1), ROWS))
    losses = np.array(choice.losses(exact[workload.statistics[-1]][()]), dtype=float)
    assert softmax(np.log(centres._PRIOR) - float(choice.choice.rate) * losses)[-1] < 1e-3
