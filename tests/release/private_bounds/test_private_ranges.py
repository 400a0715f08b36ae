"""Quantiles, variances, histograms and copies with no `clip`: their values, and their privacy."""

import gc
import json
import math
import random
import tracemalloc
from collections import Counter
from fractions import Fraction
from itertools import accumulate
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import leakbound as lb
from bounding import LAPLACE, read, read_for
from leakbound import release
from leakbound.release._measure import quantiles
from leakbound.release._measure.measurements import BudgetShare
from leakbound.release._measure.private_bounds import caps
from leakbound.release._measure.private_bounds.fences import fences
from leakbound.release._measure.private_bounds.noise import RealNoise
from leakbound.release._measure.private_bounds.ranges import index_of, weights_beyond
from leakbound.release._measure.private_bounds.ranks import round_measure, weighted_ranks
from leakbound.release._measure.private_bounds.zoom import GRIDS, crowding, refined
from leakbound.release._statistics.capped import WHOLE_CAP
from leakbound.release._statistics.quantization import Points
from leakbound.release._workload.answers import result_of

ROWS, PEOPLE = lb.Neighbors.add_remove(), lb.Neighbors.add_remove(unit="person")
RAND = Path(__file__).parents[3] / "examples" / "randhie.csv"
SLOW = pytest.mark.slow
SHAPES = {
    "normal": lambda rng, n: rng.normal(50, 10, n),
    "lognormal": lambda rng, n: rng.lognormal(0, 1, n),
    "pareto": lambda rng, n: 1e12 * (1 + rng.pareto(3, n)),
    "spike": lambda rng, n: rng.lognormal(3, 1, n) * (rng.random(n) < 0.3),
    "tiny": lambda rng, n: -1e-8 * rng.gamma(2, 1, n),
    "integers": lambda rng, n: rng.poisson(3, n) * 1.0,
    "seconds": lambda rng, n: 1_700_012_345.0 + rng.integers(3600, size=n),
    "longitude": lambda rng, n: rng.normal(-122.4194, 0.003, n),
    "far": lambda rng, n: 1e9 + rng.gamma(4, 1, n),
}


def shapes(quick):
    return [name if name == quick else pytest.param(name, marks=SLOW) for name in SHAPES]


def sample(shape, size):
    return SHAPES[shape](np.random.default_rng(0), size)


def runs(data, query, times, cost=LAPLACE, neighbors=ROWS):
    workload, exact = read(release.Table(data, neighbors=neighbors), [query], cost)
    results = (result_of(workload, "", workload.add_noise(exact, {})) for _ in range(times))
    return [next(iter(result.queries.values())).rows for result in results]


def grouped(**columns):
    cells = [(key, x) for key, own in columns.items() for x in own]
    return pd.DataFrame(cells, columns=["g", "x"])


@SLOW
@pytest.mark.parametrize("shape", shapes("seconds"))
def test_quantiles_are_near_the_data_whatever_its_scale(shape, seeded_noise):
    x = sample(shape, 4000)
    query = release.Quantiles(column="x", levels=[0.5, 0.99])
    found = np.array([[row.value for row in rows] for rows in runs({"x": x}, query, 4)], float)
    assert found[:, 0] == pytest.approx(np.median(x), abs=0.1 * x.std())
    highs = found[:, 1][~np.isnan(found[:, 1])]
    assert len(highs) >= 3
    assert np.quantile(x, 0.95) <= highs.min() <= highs.max() <= x.max() + np.ptp(x)


@pytest.mark.parametrize("sign", [1, pytest.param(-1, marks=SLOW)])
def test_a_level_with_few_values_beyond_it_stays_near_them(sign, seeded_noise):
    """The ten values beyond it are far outweighed by the empty points of the grid."""
    x = sign * np.random.default_rng(0).exponential(40, 1000).round()
    query = release.Quantiles(column="x", levels=[0.5 + sign * 0.49])
    found = [sign * row.value for (row,) in runs({"x": x}, query, 30)]
    assert np.median(found) == pytest.approx(np.quantile(sign * x, 0.99), rel=0.15)
    assert 100 < min(found) <= max(found) < 3 * abs(x).max()


def test_what_the_data_cannot_determine_has_no_value(publish, tmp_path):
    data = grouped(big=range(2000), small=range(8))
    by = {"g": ["big", "small", "empty"]}
    query = release.Quantiles(name="q", column="x", by=by, levels=[0.5, 1])
    result = publish(data, query)
    first, *others = result.queries["q"].rows
    assert first.value == pytest.approx(1000, abs=first.rank_error)
    assert {(row.value, row.caution) for row in others} == {(None, "too few units")}
    assert result.to_pandas().q.isna().tolist() == [False, *[True] * 5]
    result.save(tmp_path / "q.json")
    stored = json.loads((tmp_path / "q.json").read_text())["queries"]["q"]["rows"]
    assert [row["value"] for row in stored[1:]] == [None] * 5


@SLOW
def test_sql_neither_shows_nor_ranks_a_group_that_is_not_determined(tmp_path, seeded_noise):
    rng = np.random.default_rng(0)
    data = grouped(a=rng.integers(10, size=900), b=rng.integers(900, 999, 900), c=[5e6] * 5)
    database, cost = release.Database({"t": data}), lb.PureDP(epsilon=8)
    ledger = lb.Ledger.create(tmp_path / "b.db", budget=lb.PureDP(epsilon=16))
    query = "SELECT g, median(x) AS m, stddev(x) AS s FROM t WHERE g IN ('a', 'b', 'c') GROUP BY g"
    table = database.sql(f"{query} ORDER BY m DESC", cost=cost, ledger=ledger).table
    assert table["g"] == ["b", "a", "c"]
    assert (table["m"][2], table["s"][2]) == (None, None)
    assert table["s"][:2] == pytest.approx([28.6, 2.87], rel=0.2)
    assert table["s_caution"] == [None, None, "too few units"]
    kept = database.sql(f"{query} HAVING median(x) > 100", cost=cost, ledger=ledger).table
    assert kept["g"] == ["b"]


@SLOW
def test_each_group_is_resolved_where_it_lies_despite_a_sentinel(seeded_noise):
    rng = np.random.default_rng(0)
    places = {"a": -122.4194, "b": 139.6917}
    data = grouped(**{g: [*rng.normal(x, 1e-3, 3000), *[0] * 500] for g, x in places.items()})
    (rows,) = runs(data, release.Quantiles(column="x", by={"g": list(places)}), 1)
    assert [row.value for row in rows] == pytest.approx(data.groupby("g").x.median(), abs=1e-4)


def test_values_just_below_a_round_number_stay_there(publish):
    data = {"x": 1e9 + np.arange(-50, 50) / 10_000}
    query = release.Quantiles(name="q", column="x", levels=[0, 0.455, 1])
    rows = publish(data, query, cost=lb.PureDP(epsilon=1e4)).queries["q"].rows
    assert [row.value for row in rows] == pytest.approx(data["x"][[0, 45, 99]], abs=2e-4, rel=0)


@pytest.mark.parametrize("shape", shapes("integers"))
def test_a_variance_has_the_unclipped_truth_in_its_interval(shape, seeded_noise):
    x = sample(shape, 4000)
    rows = [row for (row,) in runs({"x": x}, release.Variance(column="x"), 8)]
    shown = [row for row in rows if row.value is not None]
    assert sum(row.low <= x.var() <= row.high for row in shown) >= max(len(shown) - 1, 6)
    assert 0.6 < np.median([row.value for row in shown]) / x.var() < 1.2


@SLOW
@pytest.mark.parametrize("usual", [0, pytest.param(7, marks=SLOW)])
def test_the_variance_of_a_rare_event_is_right_or_has_no_value(usual, seeded_noise):
    for events, least_shown in ((5, 0), (25, 0), (60, 0), (300, 9)):
        x = np.array([usual] * 5000 + [usual + 1] * events)
        rows = [row for (row,) in runs({"x": x}, release.Variance(column="x"), 10)]
        shown = [row for row in rows if row.value is not None]
        assert len(shown) >= least_shown
        assert all(row.low <= x.var() <= row.high for row in shown)
        assert all(row.value == pytest.approx(x.var(), rel=0.3) for row in shown if least_shown)


@SLOW
def test_a_variance_that_its_tail_decides_has_an_open_interval(seeded_noise):
    x = np.random.default_rng(0).pareto(1.2, 6000)
    rows = [row for (row,) in runs({"x": x}, release.Variance(column="x"), 10)]
    shown = [row for row in rows if row.value is not None]
    assert shown
    assert all(row.low <= x.var() <= row.high == math.inf for row in shown)


def test_a_mean_that_could_be_anything_has_no_value(seeded_noise):
    data = grouped(a=np.random.default_rng(0).normal(0, 1, 9000), b=[1.0] * 3)
    query = release.Mean(column="x", by={"g": ["a", "b"]})
    for many, few in runs(data, query, 5):
        assert many.value == pytest.approx(0, abs=0.1)
        assert (few.value, few.caution) == (None, "too few units")


@SLOW
def test_each_group_has_the_variance_of_its_own_values(seeded_noise):
    rng = np.random.default_rng(0)
    data = grouped(a=rng.normal(0, 1, 9000), b=rng.normal(5e4, 300, 900), c=rng.normal(1e7, 9, 20))
    (rows,) = runs(data, release.Variance(column="x", by={"g": ["a", "b", "c"]}), 1)
    assert [row.value for row in rows[:2]] == pytest.approx([1, 300**2], rel=0.3)
    assert (rows[2].value, rows[2].caution) == (None, "too few units")


def test_a_bin_counts_only_the_values_that_its_label_says(seeded_noise):
    data = grouped(a=np.random.default_rng(0).integers(100, size=3000), b=[5000] * 18)
    query, flagged = release.Histogram(column="x", bins=4, by={"g": ["a", "b"]}), 0
    for rows in runs(data, query, 8):
        for row in rows:
            low, high = map(float, row.keys["x"][1:-1].split(","))
            is_in = data.x.between(low, high, "both" if row.keys["x"][-1] == "]" else "left")
            assert row.value == pytest.approx((is_in & (data.g == row.keys["g"])).sum(), abs=15)
        flagged += [row.caution for row in rows] == [None] * 4 + ["values out of range"] * 4
    assert flagged >= 5


@SLOW
def test_a_copy_keeps_the_mean_of_a_skewed_amount(publish):
    query = release.Synthetic(name="q", columns={"spending": "number", "female": [0, 1]})
    cost = lb.ApproxDP(epsilon=3, delta=1e-6)
    answers = [publish(RAND, query, cost=cost, neighbors=PEOPLE).queries["q"] for _ in range(3)]
    means = [np.mean(answer.synthesize(50_000)["spending"]) for answer in answers]
    assert np.median(means) == pytest.approx(pd.read_csv(RAND).spending.mean(), rel=0.1)
    answers[0].synthetic.require_whole()


@SLOW
@pytest.mark.parametrize("sign", [1, -1])
def test_a_copy_has_a_tail_only_where_its_column_has_one(sign, publish):
    rng = np.random.default_rng(0)
    data = {"x": sign * rng.lognormal(3, 1.3, 20_000).round(), "flag": rng.random(20_000) < 0.1}
    data["flag"] = data["flag"] * sign
    query = release.Synthetic(name="q", columns={"x": "number", "flag": "number"})
    answer = publish(data, query, cost=lb.PureDP(epsilon=2)).queries["q"]
    rows = answer.synthesize(100_000)
    assert np.mean(rows["x"]) == pytest.approx(data["x"].mean(), rel=0.08)
    assert set(rows["flag"]) == {0, sign}
    answer.synthetic.require_whole()


@SLOW
def test_little_is_kept_for_each_value_on_the_finer_grids():
    """Nearly each has a cell of its own on all four."""
    table, query = release.Table({"x": sample("lognormal", 5000)}), release.Quantiles(column="x")
    workload, _ = read(table, [query], LAPLACE)
    tracemalloc.start()
    try:
        exact = read_for(workload, table)
        gc.collect()
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept / 5000 < 250 * len(exact)


# Privacy, by brute force.

VALUES = [0, 1.5, 1.50001, 1.5000123, 1.5010123, 1.50001234567, -1.5, -1.49999993, 7e18, 1e19]


def scans_of(values):
    """Of a value, its point is the last that is not above it."""
    indices = (
        [index_of(grid, math.nextafter(x, math.inf)) - (x < 1e19) for x in values] for grid in GRIDS
    )
    return [
        Counter(at % (grid.window or grid.size) for at in own)
        for grid, own in zip(GRIDS, indices, strict=True)
    ]


def test_refining_gives_the_values_where_no_two_cells_share_a_place():
    values = [0, 1.50001, 1.5000123, 1.50001234567, 1.5007654, -2.7182818284, -2.7182999]
    found = refined(scans_of(values), 3)
    assert sorted(GRIDS[3].point(at) for at in Counter(found).elements()) == sorted(values)


@pytest.mark.parametrize("depth", [1, 2, 3])
def test_more_in_one_scan_raises_each_rank_by_at_most_as_much(depth):
    """The scans need not even be of the same rows."""
    rng, grid, each = random.Random(depth), GRIDS[depth], [scans_of([x]) for x in VALUES]
    for _ in range(150):
        before = [sum((x[at] for x in rng.choices(each, k=6)), Counter()) for at in range(4)]
        changed = rng.randrange(depth + 1)
        after = [
            own + rng.choice(each)[at] if at == changed else own for at, own in enumerate(before)
        ]
        first, second = refined(before, depth), refined(after, depth)
        points = sorted({*first, *second})
        moves = list(accumulate(second.get(at, 0) - first.get(at, 0) for at in points))
        assert set(moves) <= {0, 1}
        assert moves[-1] == (changed == 0)
        assert changed or moves == sorted(moves)
        radii = [1e-9, 1e-6, 1e-4, 1, 2, 1e19]
        beyond = [np.sum(weights_beyond(x, grid, 1.50001, radii), 0) for x in (first, second)]
        assert set(beyond[1] - beyond[0]) <= ({-1, 0, 1} if changed else {0, 1})
        for at in range(3):
            allowed = {0, 1} if changed == at else {-1, 0} if changed == at + 1 else {0}
            assert crowding(after, at, 1) - crowding(before, at, 1) in allowed


def test_the_base_measure_counts_trailing_zeros():
    grid = Points()
    for middle in (20_000, grid.zero, index_of(grid, -3), index_of(grid, 1e3), grid.size - 20_000):
        indices = np.arange(middle - 20_000, middle + 20_001)
        weights = np.diff(round_measure(grid, indices))
        for at in (*range(0, 40_000, 1000), *range(19_890, 20_110), 39_999):
            digits = f"{abs(grid.point(middle - 20_000 + at)):.4e}"[2:6]
            assert weights[at] == 5 ** (4 - len(digits.rstrip("0")))
    assert round_measure(grid, np.array([0])) == 0


@pytest.mark.parametrize(("level", "depth"), [(0.9, 0), (0.25, 0), (1, 1), (0.02, 1)])
def test_a_fenced_quantile_has_the_range_that_it_is_charged(level, depth, monkeypatch):
    """The whole distribution is read from what the sampler is given, on both neighbors."""
    grid, rng, given, choose = GRIDS[depth], random.Random(0), [], quantiles.choose_in_runs
    law = weighted_ranks(grid, [level], BudgetShare("laplace", Fraction(1), ROWS), depth)
    monkeypatch.setattr(quantiles, "choose_in_runs", lambda *own: given.append(own) or choose(*own))
    each = [scans_of([x]) for x in (-90, 0, 1, 1.5000123, 1.50003, 1.5010123, 2, 3, 40, 1e6)]
    widest = 0
    for size in [0, 1, 3, 6, 9, 14, 20] * 4:
        before = [sum((x[at] for x in rng.choices(each, k=size)), Counter()) for at in range(2)]
        given.clear()
        for scans in (before, [own + rng.choice(each)[at] for at, own in enumerate(before)]):
            counts = {at: n * WHOLE_CAP for at, n in refined(scans, depth).items()}
            side = 1 if level > 0.5 else -1
            law.choose_levels(
                counts, {0: fences(counts, grid, 6 * WHOLE_CAP, 99 * WHOLE_CAP, side)}
            )
        starts = [np.cumsum([0, *lengths[:-1]]) for lengths, _, _ in given]
        places = [x for x in np.union1d(*starts) if x < law.mass]
        first, second = (
            [losses[at - 1] * rate for at in np.searchsorted(own, places, "right")]
            for own, (_, losses, rate) in zip(starts, given, strict=True)
        )
        moves = [y - x for x, y in zip(first, second, strict=True)]
        widest = max(widest, max(moves) - min(moves))
    assert 0.4 < widest <= 1


def test_a_draw_follows_the_base_measure_and_the_floors(seeded_noise):
    weights = np.array([1, 5, 1, 1, 25, 1])
    below = np.cumsum([0, *weights])
    share = BudgetShare("laplace", Fraction(1), ROWS)
    law = quantiles.ExponentialMechanism(6, [0.5], share, rows=1, measure=below.__getitem__)
    drawn = [law.choose_levels({2: 2}, {0: [(4, 6, 6)]})[0] for _ in range(1500)]
    expected = weights * np.exp(-np.array([1, 1, 0, 1, 3, 3]))
    assert stats.chisquare(np.bincount(drawn), 1500 * expected / expected.sum()).pvalue > 1e-3


@pytest.mark.parametrize("counts", [{}, {2: 1}])
def test_a_group_with_no_values_follows_the_base_measure_too(counts, seeded_noise):
    weights = np.array([1, 5, 1, 1, 25, 1])
    below, share = np.cumsum([0, *weights]), BudgetShare("laplace", Fraction(1, 10**6), ROWS)
    law = quantiles.ExponentialMechanism(6, [0.5], share, rows=1, measure=below.__getitem__)
    drawn = np.bincount(np.ravel(law.draw([counts] * 300)), minlength=6)
    assert stats.chisquare(drawn, 300 * weights / weights.sum()).pvalue > 1e-3


@SLOW
def test_the_range_of_a_histogram_does_not_tell_no_value_from_one(seeded_noise):
    """Its middle is the median that was drawn, and round numbers are favored."""
    query, rounds = release.Histogram(name="q", column="x", bins=1), []
    for values in ([math.nan], [math.nan, 5.0]):
        workload, exact = read(release.Table({"x": values}), [query], lb.PureDP(epsilon=0.1))
        results = (result_of(workload, "", workload.add_noise(exact, {})) for _ in range(200))
        bounds = (result.queries["q"].bounds[-1] for result in results)
        rounds.append(sum(f"{abs(x.low + x.high) / 2:.3e}"[3:5] == "00" for x in bounds))
    assert min(rounds) > 0.4 * max(rounds) > 0


@SLOW
@pytest.mark.parametrize("relation", ["add_remove", pytest.param("replace", marks=SLOW)])
@pytest.mark.parametrize(
    "query",
    [
        release.Quantiles(column="x", by={"g": ["a", "b"]}, levels=[0.5, 0.99]),
        release.Variance(column="x", by={"g": ["a", "b"]}),
        pytest.param(release.Histogram(column="x", bins=3, by={"g": ["a", "b"]}), marks=SLOW),
    ],
    ids=lambda query: query._kind,
)
def test_the_steps_that_are_run_add_up_to_the_cost(query, relation, monkeypatch, seeded_noise):
    """Each is priced from what its sampler is given on two neighbors, with the same outputs."""
    neighbors, epsilon = lb.Neighbors(relation=relation, unit="person"), 40
    rows = [(n, "ab"[n % 2], 1e6 + n % 50 + 0.5) for n in range(600)]
    old, new = [(-1, "a", 1e6), (-1, "b", 1e6)], [(-1, "a", 1e6 + 99.5), (-1, "b", 1e6 + 25.5)]
    logs = [[], []]

    def logged(name, function):
        def call(*given):
            log, at = logs[side], len(logs[side])
            log.append((name, given, logs[0][at][2] if side else function(*given)))
            return log[-1][2]

        return call

    monkeypatch.setattr(RealNoise, "draw", logged("noise", RealNoise.draw))
    monkeypatch.setattr(caps, "first_below", logged("search", caps.first_below))
    law = quantiles.ExponentialMechanism
    point_at, choose = law._point_at, quantiles.choose_in_runs
    monkeypatch.setattr(
        quantiles, "choose_in_runs", lambda *own: runs_given.append(own) or choose(*own)
    )
    monkeypatch.setattr(law, "_point_at", logged("rank", point_at))
    ranks = [[], []]
    for side, extra in enumerate((old if relation == "replace" else [], new)):
        runs_given = ranks[side]
        data = pd.DataFrame(rows + extra, columns=["person", "g", "x"])
        runs(data, query, 1, lb.PureDP(epsilon=epsilon), neighbors)

    spent = 0
    for (name, first, _), (_, second, _) in zip(*logs, strict=True):
        if name == "noise":
            spent += (
                sum(abs(x - y) for x, y in zip(first[1], second[1], strict=True)) / first[0].scale
            )
        elif name == "search":
            moves = np.subtract(second[0], first[0])
            spent += (max(moves.max(), 0) - min(moves.min(), 0)) * sum(1 / x for x in first[2])
    for pair in zip(*ranks, strict=True):
        starts = [np.cumsum([0, *lengths[:-1]]) for lengths, _, _ in pair]
        places = [x for x in np.union1d(*starts) if x < sum(pair[0][0])]
        first, second = (
            np.array([losses[at - 1] * rate for at in np.searchsorted(own, places, "right")])
            for own, (_, losses, rate) in zip(starts, pair, strict=True)
        )
        spent += (second - first).max() - (second - first).min()
    assert 0.1 * epsilon < spent <= epsilon
