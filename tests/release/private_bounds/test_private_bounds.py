"""Releases that leave their bounds out: their accuracy, their cost, and what they say."""

import math
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import leakbound as lb
from bounding import GAUSSIAN, LAPLACE, read, unbounded_queries
from exact import workload_of
from leakbound import release
from leakbound._data.backends.duckdb.dialect import DuckDBDialect
from leakbound.release._compile.passes import Passes
from leakbound.release._measure.measurements import BudgetShare
from leakbound.release._measure.quantiles import ExponentialMechanism
from leakbound.release._workload.answers import result_of

PEOPLE, ROWS = lb.Neighbors.add_remove(unit="person"), lb.Neighbors.add_remove()
BY = {"g": [0, 1]}
SLOW = pytest.mark.slow


def purchases(people=3000, shift=0.0, scale=1.0):
    rng = np.random.default_rng(0)
    ids = np.repeat(np.arange(people), rng.geometric(0.4, people))
    x = shift + scale * rng.gamma(4, 1, len(ids))
    return pd.DataFrame({"person": ids, "g": rng.integers(2, size=len(ids)), "x": x})


def runs(data, queries, cost, neighbors, times):
    workload, exact = read(release.Table(data, neighbors=neighbors), queries, cost)
    return [result_of(workload, "", workload.add_noise(exact, {})).queries for _ in range(times)]


@pytest.mark.parametrize(
    ("shift", "scale", "neighbors"),
    [
        (1e9, 1, ROWS),
        (0, -1e-6, PEOPLE),
        pytest.param(0, 1e12, PEOPLE, marks=SLOW),
        pytest.param(-1e12, 30, PEOPLE, marks=SLOW),
        pytest.param(-2, 1, lb.Neighbors.replace(unit="person"), marks=SLOW),
        pytest.param(1e6 - 4, 1, lb.Neighbors.replace(), marks=SLOW),
    ],
    ids=str,
)
def test_values_of_any_scale_and_sign(shift, scale, neighbors, publish):
    data, own = purchases(shift=shift, scale=scale), {"column": "x", "by": BY}
    kinds = {"sum": release.Sum, "mean": release.Mean, "var": release.Variance}
    queries = [kind(name=name, **own) for name, kind in kinds.items()]
    queries.append(release.Quantiles(name="median", **own))
    result = publish(data, *queries, cost=lb.PureDP(epsilon=100), neighbors=neighbors)
    for name, answer in result.queries.items():
        values, truth = [row.value for row in answer.rows], data.groupby("g").x.agg(name).tolist()
        assert values == pytest.approx(truth, rel=0.25 if name == "var" else 0.03), name
        assert not answer.may_be_empty


@SLOW
@pytest.mark.parametrize("cost", [LAPLACE, lb.ZCDP(rho=0.1)], ids=str)
def test_intervals_cover_the_truth_where_the_cap_cuts_little(cost, seeded_noise):
    data = purchases(30_000)
    groups = data.groupby("g")
    queries = [
        release.Count(name="size", by=BY),
        release.Mean(name="mean", column="x", by=BY),
        release.Sum(name="sum", column="x", clip=(0, 99), by=BY, max_groups=2),
    ]
    found = runs(data, queries, cost, PEOPLE, 40)
    for name in ("size", "mean", "sum"):
        truth = groups.x.agg(name).tolist()
        pairs = [pair for one in found for pair in zip(one[name].rows, truth, strict=True)]
        assert np.mean([row.low <= true <= row.high for row, true in pairs]) > 0.88
        assert np.median([(row.high - row.low) / true for row, true in pairs]) < 0.25


def test_the_cap_on_a_means_count_scales_its_sum_alike():
    sizes = np.minimum(np.random.default_rng(0).zipf(1.7, 300), 3000)
    data = pd.DataFrame({"person": np.repeat(np.arange(300), sizes), "x": 40.0})
    table = release.Table(data, neighbors=PEOPLE)
    counts, sums = read(table, [release.Mean(name="q", column="x")], LAPLACE)[1].values()
    count, total = 4 * counts[()].by_group(8)[()], 1024 * sums[()].by_group(40, count_cap=8)[()]
    assert 0.84 * np.minimum(sizes, 4).sum() < float(count) <= np.minimum(sizes, 4).sum()
    assert total / count == pytest.approx(40)


def test_the_result_says_what_was_chosen_and_cut(publish):
    data = pd.DataFrame({"person": [*range(5000), *[-1] * 999, *[-2] * 2]})
    query = release.Count(name="q", bias_weight=1000, bias_reach=10)
    answer = publish(data, query, cost=lb.PureDP(epsilon=500), neighbors=PEOPLE).queries["q"]
    (bound,), (noise,) = answer.bounds, answer.noise
    over = [rows - bound.high for rows in (2, 999) if rows > bound.high]
    assert (bound.kind, bound.reliable, bound.cut) == ("L1 cap", True, len(over))
    counted = sum(min(excess, 10 * bound.high) for excess in over)
    assert bound.excess == pytest.approx(counted, abs=1)
    assert noise.l1 == bound.high < 10
    assert (
        f"one person adds to the rows is {bound.high:.4g}. It scaled down about 1 "
        in answer.notes[1]
    )
    assert answer.rows[0].high == math.inf


@pytest.mark.parametrize("size", [0, 12])
def test_too_few_units_give_no_values(size, publish):
    data, own = purchases(size), {"column": "x"}
    queries = [release.Sum(name="s", **own), release.Mean(name="m", **own)]
    queries += [release.Variance(name="v", **own), release.Histogram(name="h", bins=3, **own)]
    result = publish(data, *queries, neighbors=PEOPLE)
    for answer in result.queries.values():
        assert {(row.value, row.low, row.high, row.caution) for row in answer.rows} == {
            (None, None, None, "too few units")
        }
    assert "State the bounds, or raise the cost" in " ".join(str(result).split())


@pytest.mark.parametrize(
    "cost",
    [
        lb.PureDP(epsilon=0.7),
        lb.ZCDP(rho=0.02),
        pytest.param(lb.GDP(mu=0.5), marks=SLOW),
        pytest.param(lb.RenyiDP(order=8, divergence=0.5), marks=SLOW),
        pytest.param(GAUSSIAN, marks=SLOW),
    ],
    ids=str,
)
def test_the_choice_is_within_the_stated_cost(cost, publish):
    data = purchases(50).assign(label="a")
    queries = [
        *unbounded_queries([{"by": BY}])[1 :: 1 if cost is GAUSSIAN else 3],
        release.Linear(name="linear", by=BY, matrix=[[1, 1]]),
        release.TopK(name="top", by=BY, k=1),
    ]
    guarantee = lb.account(publish(data, *queries, cost=cost, neighbors=PEOPLE).mechanism)
    match cost:
        case lb.PureDP() | lb.ApproxDP():
            ratio = guarantee.epsilon(delta=getattr(cost, "delta", 0)).upper / cost.epsilon
        case lb.ZCDP():
            ratio = guarantee.renyi(order=1.01).upper / (1.01 * cost.rho)
        case lb.GDP():
            ratio = guarantee.mu().upper / cost.mu
        case lb.RenyiDP():
            ratio = guarantee.renyi(order=cost.order).upper / cost.divergence
    assert 0.9 < ratio <= 1 + 1e-12


def test_values_past_the_limit_give_no_intervals(publish):
    queries = [kind(name=kind.__name__, column="x") for kind in (release.Sum, release.Variance)]
    for answer in publish({"x": [-1e30] * 2000}, *queries).queries.values():
        assert (answer.rows[0].high, answer.rows[0].caution) == (None, "values too large")


@pytest.mark.parametrize(("value", "resolution"), [(1.7e18, 1000), (-1e9, 1e-6), (1e30, None)])
def test_a_quantile_past_the_end_of_its_grid_says_so(value, resolution, publish):
    queries = [release.Quantiles(name="q", column="x", resolution=resolution), release.Count()]
    (row,) = publish({"x": [value] * 2000}, *queries).queries["q"].rows
    assert (row.value, row.caution) == (None, "values too large")


@pytest.mark.parametrize("usual", [0, 7])
def test_a_range_that_misses_the_only_spread_gives_no_interval(usual):
    """The true variance is 0.001, and that of the values in the range is 0."""
    data = {"x": [usual] * 5000 + [usual + 1] * 5}
    queries = [release.Variance(name="v", column="x")]
    rows = [one["v"].rows[0] for one in runs(data, queries, LAPLACE, ROWS, 7)]
    # A search can overshoot, or stop too soon.
    assert sum((row.high, row.caution) == (None, "values too alike") for row in rows) >= 4


def test_a_quantile_with_too_few_values_beyond_it_says_so(publish):
    """With no clip, the points past the largest value outweigh a few ranks."""
    levels = {"column": "x", "levels": [0, 0.001, 0.5, 0.999]}
    queries = [
        release.Quantiles(name="free", **levels),
        release.Quantiles(name="clipped", clip=(0, 5000), **levels),
        release.Count(),
    ]
    answers = publish({"x": range(5000)}, *queries, cost=LAPLACE).queries
    doubt = "too few units"
    assert [row.caution for row in answers["free"].rows] == [doubt, doubt, None, doubt]
    assert [row.caution for row in answers["clipped"].rows] == [None] * 4


def test_queries_of_one_scope_share_a_scan_and_their_counts():
    own = {"by": BY, "default": 0}
    queries = [release.Mean(name=name, column=name, **own) for name in "abc"]
    queries += [release.Count(name="n", by=BY), release.Sum(name="s", column="a", **own)]
    workload = workload_of(release.Table("unread", neighbors=PEOPLE), queries, LAPLACE)
    scans = []

    class Recorder:
        def rows(self, sql, task):
            scans.append(sql.count("FROM clean"))
            return []

    Passes(workload.statistics, workload.columns, DuckDBDialect()).run(Recorder())
    assert (len(workload.laws), scans) == (5, [1])


def test_a_dry_run_gives_the_error_in_caps():
    table = release.Table("unread", neighbors=PEOPLE)
    answer = table.dry_run([release.Sum(name="q", column="x")], cost=LAPLACE).queries["q"]
    assert (answer.bounds, answer.noise[0].error) == ((), None)
    assert f"will be {math.log(20) / (1 - 3 / 10 - 1 / 9):.3g} times the cap" in answer.notes[-1]


def test_a_histogram_chooses_round_edges(publish):
    data = {"x": np.random.default_rng(0).integers(18, 90, 5000)}
    query = release.Histogram(name="q", column="x", bins=10)
    answer = publish(data, query, cost=lb.PureDP(epsilon=1e4)).queries["q"]
    counts, _ = np.histogram(data["x"], range(10, 111, 10))
    assert [row.keys["x"] for row in answer.rows[:2]] == ["[10, 20)", "[20, 30)"]
    assert [row.value for row in answer.rows] == counts.tolist()


def test_quantiles_with_no_clip_are_exact_on_their_grid(publish):
    queries = [
        release.Quantiles(name="digits", column="x"),
        release.Quantiles(name="steps", column="far", resolution=0.01),
    ]
    data = {"x": [-0.29] * 900 + [1e30] * 99, "far": [1e9 + 0.29] * 999}
    answers = publish(data, *queries).queries.values()
    assert [answer.rows[0].value for answer in answers] == [-0.29, 1e9 + 0.29]


def test_a_long_grid_is_drawn_from_as_a_short_one_is(seeded_noise):
    law = ExponentialMechanism(9, [0.3], BudgetShare("laplace", Fraction(1), ROWS), rows=1)
    counts = {0: 1, 3: 2, 4: 1, 7: 3}
    drawn = [[draw(counts)[0] for _ in range(1500)] for draw in (law._choose, law._choose_in_runs)]
    assert stats.chi2_contingency([np.bincount(own) for own in drawn]).pvalue > 1e-4


@pytest.mark.parametrize("cost", [GAUSSIAN, lb.ApproxDP(epsilon=30, delta=0.2)], ids=str)
def test_keys_of_one_unit_pass_with_at_most_the_delta(cost):
    by = {"g": "private"}
    queries = [release.Count(name="n", by=by), release.Sum(name="s", column="x", by=by)]
    workload = workload_of(release.Table("unread", neighbors=PEOPLE), queries, cost)
    (selection,) = workload.selections.values()
    law = workload.laws[selection.counts]
    noise = (stats.laplace if law.noise.is_laplace else stats.norm)(scale=law.noise.scale)
    keys = np.arange(1, 101)

    def passing(threshold):
        return (keys * noise.sf(threshold - keys ** (-1 / law.statistic.norm))).max()

    threshold = selection.threshold(law)
    assert passing(threshold) <= cost.delta / 2 < passing(threshold - 1)


def test_private_keys_need_no_bound_on_groups(publish):
    common = [(person, f"page {person % 7 + at}") for person in range(4000) for at in range(3)]
    data = pd.DataFrame([*common, *((0, f"own {n}") for n in range(500))], columns=["person", "g"])
    query = release.Distinct(name="q", by={"g": "private"})
    rows = publish(data, query, cost=GAUSSIAN, neighbors=PEOPLE).queries["q"].rows
    truth = data[: len(common)].groupby("g").size().to_dict()
    assert {row.keys["g"]: row.value for row in rows} == pytest.approx(truth, abs=150)


def test_keys_listed_as_combinations(publish):
    data = {"person": [1] * 4, "a": [1, 1, 2, 2], "b": ["x", "y", "x", None]}
    by = [{"a": 2, "b": None}, {"b": "x", "a": 1}, {"a": 3, "b": "y"}]
    # The two groups that are not listed take none of the unit's places.
    query = release.Count(name="q", by=by, max_groups=2, max_rows=1)
    rows = publish(data, query, cost=lb.PureDP(epsilon=1e6), neighbors=PEOPLE).queries["q"].rows
    assert [(row.keys, row.value) for row in rows] == list(zip(by, (1, 1, 0), strict=True))


@pytest.mark.parametrize("relation", ["add_remove", "replace"])
def test_the_top_k_follow_the_exponential_mechanism(relation, seeded_noise):
    data = {"person": [1, 1, 1, 1, 2, 2, 3], "g": ["a", "a", "b", "c", "a", "c", "a"]}
    query = release.TopK(name="q", by={"g": ["a", "b", "c", "d"]}, k=2)
    found = runs(data, [query], LAPLACE, lb.Neighbors(relation=relation, unit="person"), 600)
    counts = {"a": 3, "b": 1, "c": 2, "d": 0}
    weights = {g: math.exp(n / (4 if relation == "replace" else 2)) for g, n in counts.items()}
    whole, drawn = sum(weights.values()), [tuple(r.keys["g"] for r in x["q"].rows) for x in found]
    pairs = [(a, b) for a in weights for b in weights if a != b]
    expected = [600 * weights[a] / whole * weights[b] / (whole - weights[a]) for a, b in pairs]
    assert stats.chisquare(list(map(drawn.count, pairs)), expected).pvalue > 1e-4
    assert [row.value for row in found[0]["q"].rows] == [1, 2]


def test_distinct_values(publish):
    data = purchases(2000).assign(item=lambda rows: (rows.x * 100).astype(int))
    query = release.DistinctValues(name="q", column="item", by=BY)
    rows = publish(data, query, cost=lb.PureDP(epsilon=20), neighbors=PEOPLE).queries["q"].rows
    assert [row.value for row in rows] == pytest.approx(data.groupby("g").item.nunique(), abs=8)
    # The number of rows is public here, but that of their values is not.
    table = release.Table("unread", neighbors=lb.Neighbors.replace(), dataset_size=5)
    planned = table.dry_run([release.DistinctValues(name="q", column="item")], cost=LAPLACE)
    assert planned.queries["q"].noise[0].l1 == 1


def test_linear_queries_of_capped_counts(publish):
    data, query = purchases(), release.Linear(name="q", by=BY, matrix=[[1, 1], [1, -1]])
    first, second = data.groupby("g").size()
    rows = publish(data, query, cost=lb.PureDP(epsilon=20), neighbors=PEOPLE).queries["q"].rows
    assert [row.value for row in rows] == pytest.approx([first + second, first - second], abs=12)


def test_a_pool_pays_for_private_keys_with_no_bounds(tmp_path, seeded_noise):
    ledger = lb.Ledger.create(tmp_path / "b.db", budget=GAUSSIAN, neighbors=PEOPLE)
    table, query = release.Table(purchases(), neighbors=PEOPLE), release.Count(by={"g": "private"})
    result = table.release([query], cost=lb.ZCDP(rho=0.01), ledger=ledger)
    assert result.to_pandas()["g"].tolist() == [0, 1]
    assert lb.account(result.mechanism).epsilon(delta=1e-6).upper < 1


def test_what_still_needs_its_bounds():
    with pytest.raises(ValueError, match="by is missing"):
        release.TopK(name="q", k=3)


@SLOW
def test_a_plan_with_no_bounds_is_stored_and_shown_again(tmp_path, monkeypatch, cli, seeded_noise):
    monkeypatch.chdir(tmp_path)
    purchases().assign(h="a").to_csv("t.csv", index=False)
    (tmp_path / "p.toml").write_text(
        """format = 1
        name = "a"
        data = { path = "t.csv", unit = "person" }
        cost = { epsilon = 3 }
        query = [
            { name = "s", kind = "sum", column = "x", by = [{ g = 0, h = "a" }] },
            { name = "t", kind = "top_k", k = 1, by = { g = [0, 7] } },
            { name = "d", kind = "distinct_values", column = "x" },
        ]"""
    )
    cli("ledger init b.db --epsilon 3 --unit person")
    first, again = (cli("release p.toml --ledger b.db --json --report r.html").json for _ in "12")
    assert (again["status"], again["queries"]) == ("stored", first["queries"])
    assert first["queries"]["s"]["bounds"][0]["kind"] == "L1 cap"
    assert first["queries"]["t"]["rows"][0]["keys"] == {"g": 0}
