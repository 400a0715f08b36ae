"""Whole releases: their cost, their intervals, an audit, and the faults of other tools."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import leakbound as lb
from leakbound import release
from leakbound._accounting.guarantee import guarantee_facts
from leakbound.release._measure import measurements

PEOPLE, REPLACE = lb.Neighbors.add_remove(unit="person"), lb.Neighbors.replace()
APPROXIMATE = lb.ApproxDP(epsilon=1, delta=1e-6)
HUGE = lb.PureDP(epsilon=1e9)
GROUPS = 1000
BY = {"by": {"g": range(GROUPS)}}
X = {"column": "x", "clip": (0, 10)}


def values(result, name="q"):
    return np.array([row.value for row in result.queries[name].rows])


def coverage(rows, truth):
    return np.mean(
        [
            row.low <= true <= row.high
            for row, true in zip(rows, np.resize(truth, len(rows)), strict=True)
        ]
    )


def mixed_queries(**bounds):
    by = {"by": {"g": range(20)}, "max_groups": 9, "max_rows": 2} | bounds
    return [
        release.Count(name="count", weight=2, **by),
        release.Variance(name="variance", **X, **by, bias_weight=0.5),
        release.Histogram(name="histogram", **X, bins=4, **by),
        release.Quantiles(name="quantiles", **X, levels=[0.1, 0.5], **by),
        release.Linear(name="linear", matrix=np.tri(20), **by),
    ]


@pytest.mark.parametrize(
    ("cost", "measure"),
    [
        (lb.PureDP(epsilon=0.3), lambda guarantee: guarantee.epsilon(0)),
        (lb.ApproxDP(epsilon=0.3, delta=1e-7), lambda guarantee: guarantee.epsilon(1e-7)),
        (lb.GDP(mu=0.3), lambda guarantee: guarantee.mu()),
        (lb.RenyiDP(order=6, divergence=0.3), lambda guarantee: guarantee.renyi(6)),
        (lb.ZCDP(rho=0.3), lambda guarantee: lb.Bounds(0, guarantee_facts(guarantee).rho_limit)),
    ],
)
@pytest.mark.filterwarnings("ignore::leakbound.WideBoundsWarning")
def test_a_plan_spends_its_cost_and_no_more(cost, measure):
    result = release.Table("unread", neighbors=PEOPLE).dry_run(mixed_queries(), cost=cost)
    assert 0.2995 < measure(lb.account(result.mechanism)).upper <= 0.3 * (1 + 1e-15)


def test_weights_share_epsilon_or_rho_and_the_better_noise_is_used():
    def noises(max_groups):
        shared = {"by": {"g": range(99)}, "max_groups": max_groups, "max_rows": 1}
        queries = [release.Count(name=str(w), weight=w, where={"w": w}, **shared) for w in (1, 4)]
        result = release.Table("unread", neighbors=PEOPLE).dry_run(queries, cost=APPROXIMATE)
        return [answer.noise[0] for answer in result.queries.values()]

    light, heavy = noises(1)
    assert (light.distribution, light.scale, heavy.scale) == ("discrete Laplace", 5, 1.25)
    light, heavy = noises(64)
    assert (light.distribution, light.scale) == (
        "discrete Gaussian",
        pytest.approx(2 * heavy.scale),
    )
    # Converting from zCDP would need 4.53.
    assert light.scale / math.sqrt(5 * 64) == pytest.approx(4.2247, rel=1e-3)


def test_the_count_of_the_benchmark_plan_is_within_120():
    by = {"by": {"region": range(50)}, "max_groups": 2, "max_rows": 5}
    amount = {"column": "amount", "clip": (0, 200)}
    queries = [
        release.Count(name="count", **by),
        release.Sum(name="sum", **amount, **by),
        release.Histogram(name="histogram", **amount, bins=20, max_rows=10),
        release.Quantiles(name="median", **amount, max_rows=10),
    ]
    result = release.Table("unread", neighbors=PEOPLE).dry_run(queries, cost=APPROXIMATE)
    assert result.queries["count"].noise[0].error <= 120


@pytest.mark.parametrize("cost", [lb.PureDP(epsilon=6), lb.ZCDP(rho=0.5), lb.GDP(mu=1)], ids=repr)
@pytest.mark.slow
def test_intervals_cover_as_claimed(cost, publish):
    x = np.random.default_rng(0).integers(-2, 13, size=200)
    table = pd.DataFrame({"g": np.repeat(range(GROUPS), len(x)), "x": np.tile(x, GROUPS)})
    result = publish(
        table,
        release.Count(name="count", weight=0.05, **BY),
        release.Sum(name="sum", **X, **BY),
        release.Mean(name="mean", **X, **BY),
        release.Variance(name="variance", **X, **BY),
        release.Histogram(name="histogram", **X, bins=2, weight=0.05, **BY),
        release.Quantiles(name="quantiles", **X, resolution=1, levels=[0.3], **BY),
        cost=cost,
    )
    x, rows = x.clip(0, 10), {name: answer.rows for name, answer in result.queries.items()}
    for name, truth in (("count", 200), ("sum", x.sum()), ("histogram", [sum(x < 5), sum(x >= 5)])):
        assert 0.93 < coverage(rows[name], truth) < 0.975
    for name, truth in (("mean", x.mean()), ("variance", x.var())):
        assert coverage(rows[name], truth) > 0.95
        assert values(result, name).mean() == pytest.approx(truth, rel=0.01)
        assert (
            np.median([row.high - row.low for row in rows[name]]) < 14 * values(result, name).std()
        )
    misses = [max(sum(x < row.value) - 60, 60 - sum(x <= row.value)) for row in rows["quantiles"]]
    assert np.mean(np.array(misses) <= rows["quantiles"][0].rank_error) > 0.95


@pytest.mark.parametrize("cost", [lb.PureDP(epsilon=1), lb.GDP(mu=0.1)], ids=repr)
@pytest.mark.slow
def test_linear_queries_cover_as_claimed(cost, publish):
    table = pd.DataFrame({"g": np.repeat(range(600), 3)})
    # Disjoint queries of one, two and three cells have independent errors.
    matrix = np.kron(np.eye(100), [[2, 0, 0, 0, 0, 0], [0, 1, -1, 0, 0, 0], [0, 0, 0, 1, 1, 0.5]])
    query = release.Linear(name="q", by={"g": range(600)}, matrix=matrix, strategy="cells")
    rows = [row for _ in range(3) for row in publish(table, query, cost=cost).queries["q"].rows]
    assert 0.93 < coverage(rows, [6, 0, 7.5]) < 0.975


def test_the_best_strategy_is_chosen_and_one_that_is_not_enough_is_refused():
    def error(matrix, strategy=None):
        query = release.Linear(name="q", by={"g": range(256)}, matrix=matrix, strategy=strategy)
        return (
            release.Table("unread").dry_run([query], cost=APPROXIMATE).queries["q"].noise[0].error
        )

    prefixes, total = np.tri(256), np.ones((1, 256))
    assert error(prefixes) == error(prefixes, "tree") < 0.7 * error(prefixes, "cells")
    assert error(total) == pytest.approx(math.log(20), rel=2e-3)
    with pytest.raises(ValueError, match="strategy cannot answer every query"):
        error(prefixes, total)


AUDITED = {
    "count": release.Count(name="q", max_groups=1, max_rows=3, by={"g": range(4000)}),
    "sum": release.Sum(name="q", **X, max_groups=1, max_rows=3, by={"g": range(4000)}),
}


@pytest.mark.parametrize(("kind", "threshold"), [("count", 3), ("sum", 30)])
@pytest.mark.parametrize("share_of_noise", [1, 0.6])
@pytest.mark.slow
def test_an_audit_refutes_only_a_release_with_too_little_noise(
    kind, threshold, share_of_noise, publish, monkeypatch
):
    """Each group is one trial, and every other one has a heavy user with huge values."""
    sampler = measurements.discrete_laplace
    monkeypatch.setattr(
        measurements, "discrete_laplace", lambda scale, n: sampler(scale * share_of_noise, n)
    )
    heavy = np.repeat(range(0, 4000, 2), 9)
    table = pd.DataFrame(
        {"person": heavy, "g": heavy, "x": np.resize([math.inf, 1e308, math.nan], len(heavy))}
    )
    accused = values(publish(table, AUDITED[kind], neighbors=PEOPLE)) >= threshold
    found = lb.audit(
        lb.PureDP(epsilon=1),
        false_positives=accused[1::2].sum(),
        negatives=2000,
        false_negatives=(~accused[::2]).sum(),
        positives=2000,
    )
    assert found.refuted == (share_of_noise < 1)
    assert found.epsilon_at_least(0) > 0.7


def test_a_quantile_follows_the_exponential_mechanism(publish):
    x = [0, 0, 1, 3, 3, 3]
    table = pd.DataFrame({"g": np.repeat(range(2000), 6), "x": x * 2000})
    query = release.Quantiles(
        name="q", column="x", clip=(0, 4), resolution=1, levels=[0.25], by={"g": range(2000)}
    )
    seen = np.bincount(values(publish(table, query)).astype(int), minlength=5)
    weights = np.exp(-np.array([0, 0.5, 1.5, 1.5, 4.5]) / (2 * 0.75))
    assert stats.chisquare(seen, 2000 * weights / weights.sum()).pvalue > 1e-3


@pytest.mark.parametrize("x", [[7] * 1000, [7] * 800 + list(range(200)), [0] * 800 + [9] * 200])
def test_a_median_with_ties(x, publish):
    shared = {"column": "x", "clip": (0, 200), "default": 0}
    queries = release.Quantiles(name="q", **shared), release.SmoothMedian(name="smooth", **shared)
    result = publish(pd.DataFrame({"x": x}), *queries, neighbors=REPLACE, dataset_size=1000)
    assert [*values(result), *values(result, "smooth")] == [np.median(x)] * 2
    (row,), (noise,) = result.queries["smooth"].rows, result.queries["smooth"].noise
    assert {row.low, row.high, row.rank_error, noise.scale, noise.error} == {None}


CLIPPED = [release.Sum, release.Mean, release.Variance, release.Quantiles]


@pytest.mark.parametrize("kind", CLIPPED)
def test_nan_neither_passes_a_clamp_nor_silences_the_noise(kind, publish):
    clean = pd.DataFrame({"g": 0, "x": [0.0, 4.0, 10.0]})
    dirty = pd.DataFrame({"g": 0, "x": [-math.inf, 4.0, 1e308, math.nan, None, -math.nan]})
    query = kind(name="q", **X)
    exact = [values(publish(table, query, cost=HUGE))[0] for table in (clean, dirty)]
    assert exact[0] == pytest.approx(exact[1], abs=1e-5)
    only_nan = pd.DataFrame({"g": range(99), "x": math.nan})
    noisy = values(publish(only_nan, kind(name="q", **X, by={"g": range(99)})))
    assert np.isfinite(noisy).all()
    assert len(set(noisy)) > 5


@pytest.mark.parametrize(("kind", "truth"), list(zip(CLIPPED, (15, 5, 0, 5), strict=True)))
@pytest.mark.parametrize("bound", [0, 5])
def test_equal_bounds(kind, truth, bound, publish):
    table, query = pd.DataFrame({"x": [1, 5, 9]}), kind(name="q", column="x", clip=(bound, bound))
    assert values(publish(table, query, cost=HUGE)) == [truth * bound / 5]
    # The sum still counts the rows, and so needs noise.
    (row,) = publish(table, query).queries["q"].rows
    assert (row.low != row.high) == (kind is release.Sum and bound == 5)


@pytest.mark.parametrize(
    "clip", [(), (1,), (2, 1), (0, math.inf), (math.nan, 1), (0, 1e200), "01", (0, 1, 2), 5]
)
def test_bad_bounds_are_refused(clip):
    for kind in [*CLIPPED, release.SmoothMedian, lambda **keys: release.Histogram(bins=3, **keys)]:
        with pytest.raises(ValueError, match="clip"):
            kind(name="q", column="x", clip=clip)


@pytest.mark.parametrize(
    ("neighbors", "keys", "words"),
    [
        (REPLACE, {"by": [{"g": 1}, {"h": 1}]}, "combinations of the same columns"),
        (REPLACE, {"by": [{"g": 1, "h": 2}, {"h": 2, "g": 1.0}]}, "a combination twice"),
        (REPLACE, {"max_rows": 2}, "each row is a unit"),
        (REPLACE, {"by": {"g": "private"}}, "partition selection, and so a cost with a delta"),
        (REPLACE, {"by": {"g": [1, 1.0]}}, "lists a key twice"),
        (REPLACE, {"by": {"g": []}}, "public keys"),
        (REPLACE, {"by": ["g"]}, "a table by column"),
        (REPLACE, {"by": {"g": [math.nan]}}, "text, a number or a date"),
        (REPLACE, {"where": "1 = 1"}, "a table by column"),
        (REPLACE, {"where": {"g": {"at_lest": 1}}}, "did you mean 'at_least'"),
        (REPLACE, {"where": {"g": {"below": "old"}}}, "a number or a date"),
        (REPLACE, {"weight": 0}, "weight must be"),
        (REPLACE, {"bias_weight": 1}, "nothing to measure"),
        (PEOPLE, {"max_rows": 10**6, "max_groups": 2}, "at most 1,000,000"),
    ],
)
def test_a_bad_query_is_refused(neighbors, keys, words):
    with pytest.raises(ValueError, match=words):
        release.Table("unread", neighbors=neighbors).dry_run(
            [release.Count(name="q", **keys)], cost=HUGE
        )


def test_a_sum_beyond_64_bits_is_exact(publish):
    table = pd.DataFrame({"person": [1] * 30_000 + list(range(2, 5002)), "x": 2**63 - 1})
    query = release.Sum(name="q", column="x", clip=(0, 9e18), max_rows=1000)
    assert values(publish(table, query, cost=lb.PureDP(epsilon=1e12), neighbors=PEOPLE)) == [
        6000 * 9e18
    ]


@pytest.mark.parametrize("max_groups", [1, 3, 40])
@pytest.mark.parametrize(("epsilon", "delta"), [(1, 2e-6), (0.3, 1e-9), (7, 1e-3)])
def test_the_key_threshold_is_never_rounded_down(max_groups, epsilon, delta):
    query = release.Distinct(name="q", by={"g": "private"}, max_groups=max_groups)
    result = release.Table("unread", neighbors=PEOPLE).dry_run(
        [query], cost=lb.ApproxDP(epsilon=epsilon, delta=delta)
    )
    (noise,), threshold = result.queries["q"].noise, result.queries["q"].key_threshold
    z = np.arange(-20_000, 20_001)
    weights = np.exp(
        -np.abs(z / noise.scale)
        if "Laplace" in noise.distribution
        else -((z / noise.scale) ** 2) / 2
    )
    slips = [
        max_groups * weights[1 + z >= at].sum() / weights.sum() for at in (threshold, threshold - 1)
    ]
    assert slips[0] <= delta / 2 < slips[1]
    assert lb.account(result.mechanism).epsilon(delta).upper <= epsilon * (1 + 1e-15)
    assert threshold == 15 or (max_groups, epsilon) != (1, 1)


def test_private_keys_hide_rare_ones_and_public_keys_are_all_shown(publish):
    jobs = (
        ["nurse"] * 300
        + ["10"] * 200
        + ["9"] * 200
        + [None] * 200
        + [f"rare {n}" for n in range(300)]
    )
    table = pd.DataFrame(
        {"person": [*range(1200), *[0] * 99], "job": jobs + ["one heavy user"] * 99}
    )
    shared = {"max_groups": 2, "max_rows": 99}
    result = publish(
        table,
        release.Count(name="private", by={"job": "private"}, **shared),
        release.Distinct(name="people", by={"job": "private"}, **shared),
        release.Count(name="public", by={"job": ["pilot", "nurse"]}, **shared),
        cost=lb.ApproxDP(epsilon=3, delta=1e-6),
        neighbors=PEOPLE,
    )
    keys = [[row.keys["job"] for row in answer.rows] for answer in result.queries.values()]
    assert keys == [[9, 10, "nurse"], [9, 10, "nurse"], ["pilot", "nurse"]]
    assert values(result, "people") == pytest.approx([200, 200, 300], abs=20)


def test_filters(publish):
    table = pd.DataFrame(
        {
            "age": [10, 18, 40, 65, None],
            "sex": ["F", "M", "F", None, "F"],
            "day": pd.to_datetime(["2026-01-01", "2026-02-01", "2026-03-01", None, "2025-01-01"]),
            "paid": [True, False, True, True, True],
        }
    )
    filters = [
        ({"age": {"at_least": 18, "below": 65}}, 2),
        ({"age": {"above": 18, "at_most": 65}}, 2),
        ({"age": [10, 65.0], "sex": "F"}, 1),
        ({"sex": {"not": "F"}}, 1),
        ({"age": {"missing": True}}, 1),
        ({"sex": {"missing": False}, "paid": True}, 3),
        ({"day": {"at_least": "2026-02-01"}}, 2),
        ({"day": pd.Timestamp("2026-01-01").date()}, 1),
        ({"sex": "F' OR '1' = '1"}, 0),
    ]
    queries = [release.Count(name=str(at), where=where) for at, (where, _) in enumerate(filters)]
    result = publish(table, *queries, cost=HUGE)
    assert [answer.rows[0].value for answer in result.queries.values()] == [n for _, n in filters]


def test_an_empty_table_and_a_public_size(publish):
    empty = pd.DataFrame({"person": [], "g": [], "x": []})
    result = publish(empty, *mixed_queries(), cost=HUGE, neighbors=PEOPLE)
    assert not values(result, "count").any()
    assert {(row.low, row.high) for row in result.queries["variance"].rows} == {(0, 25)}
    (row,) = (
        publish(
            pd.DataFrame({"x": range(7)}),
            release.Count(name="q"),
            neighbors=REPLACE,
            dataset_size=7,
        )
        .queries["q"]
        .rows
    )
    assert (row.low, row.value, row.high) == (7, 7, 7)


def test_what_the_bounds_removed_is_measured(publish):
    table = pd.DataFrame(
        {"person": np.repeat(range(3000), [1, 2, 6] * 1000), "x": [4, 12, 4] * 3000}
    )
    query = release.Sum(name="q", **X, max_rows=2, bias_weight=0.5)
    removed = publish(table, query, neighbors=PEOPLE).queries["q"].removed
    assert coverage(removed, [1000, 4000, 2000, 6000]) >= 0.75
    assert [row.value - row.low for row in removed] == pytest.approx([90, 180, 90, 1797], abs=1)


def test_a_record_with_every_cell_missing_cannot_show_under_replace(publish, tmp_path):
    pd.DataFrame({"x": [100.5] * 9 + [None]}).to_csv(path := tmp_path / "t.csv", index=False)
    queries = [
        release.Count(name="n"),
        release.Sum(name="q", column="x", clip=(100, 101), default=100),
    ]
    result = publish(path, *queries, neighbors=REPLACE)
    assert [answer.noise[0].l1 for answer in result.queries.values()] == [1, 101]
    with pytest.raises(ValueError, match="10 units that dataset_size declares"):
        publish(path, *queries, neighbors=REPLACE, dataset_size=10)
    with pytest.raises(ValueError, match="dataset_size"):
        publish(path, release.SmoothMedian(name="q", **X, default=0), neighbors=REPLACE)


def test_a_sum_far_from_zero_is_rounded_finely_enough_for_its_noise(publish):
    query = release.Sum(name="q", column="x", clip=(1e6, 1e6 + 10), default=1e6)
    result = publish(
        {"x": np.full(10_000, 1e6 + 0.4)}, query, neighbors=REPLACE, dataset_size=10_000
    )
    assert values(result) == pytest.approx([1e10 + 4000], abs=100)


def test_a_quantile_level_too_small_to_draw_is_refused_before_any_charge():
    with pytest.raises(lb.LeakboundError, match="use 0 for the minimum"):
        release.Quantiles(name="q", column="v", clip=(0, 10), levels=[1e-306])
