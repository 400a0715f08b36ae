"""Smooth sensitivity: against brute force, its guarantee on all neighbors, and its queries."""

import itertools
import math
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import leakbound as lb
from exact import workload_of
from leakbound import release
from leakbound.release._measure import smooth

REPLACE = lb.Neighbors.replace()
X = {"name": "q", "column": "x", "default": 0}
HUGE = lb.PureDP(epsilon=1e6)


def statistic(table, level=0.5, trim=None):
    if trim is not None:
        return stats.trim_mean(table, trim)
    return np.quantile(table, level, method="inverted_cdf")


def query_of(level=None, trim=None, **keys):
    if trim is not None:
        return release.TrimmedMean(trim=trim, **X, **keys)
    if level is None:
        return release.SmoothMedian(**X, **keys)
    return release.SmoothQuantiles(levels=[level], **X, **keys)


def law_of(query, size, epsilon=1):
    table = release.Table("unread", neighbors=REPLACE, dataset_size=size)
    (law,) = workload_of(table, [query], lb.PureDP(epsilon=epsilon)).laws.values()
    return law


def all_tables(points, size):
    """With the number of replacements between each two."""
    tables = list(itertools.combinations_with_replacement(points, size))
    counts = np.array([[table.count(point) for point in points] for table in tables])
    return tables, np.abs(counts[:, None] - counts).sum(axis=2) // 2


def degrees_of(law):
    return 1 if law.distribution.startswith("Cauchy") else 3


@pytest.mark.parametrize("size", [1, 2, 3, 4, 6])
@pytest.mark.parametrize(
    "kind", [{}, *({"level": q} for q in (0, 0.25, 0.8, 1)), *({"trim": t} for t in (0, 0.2, 0.4))]
)
def test_local_and_smooth_sensitivity_against_brute_force(size, kind):
    tables, distances = all_tables((0, 1, 3, 10), size)
    values = np.array([statistic(table, **kind) for table in tables])
    local = (np.abs(values[:, None] - values) * (distances == 1)).max(axis=1)
    found = [release.local_sensitivity(table, clip=(0, 10), **kind) for table in tables]
    assert found == pytest.approx(local)
    found = [release.smooth_sensitivity(table, clip=(0, 10), beta=0.7, **kind) for table in tables]
    assert found == pytest.approx((local * np.exp(-0.7 * distances)).max(axis=1))


@pytest.mark.parametrize("beta", [1e-9, 0.003, 0.05, 0.5, 1e9])
def test_the_quick_search_finds_the_best_of_all_pairs(beta):
    rng, size = np.random.default_rng(0), 200
    # In the last, many pairs tie.
    samples = rng.normal(size=size), rng.poisson(3, size), rng.standard_cauchy(size)
    for x in (*samples, np.exp(0.05 * np.arange(size)) * (np.arange(size) > 120)):
        clip = x.min() - 1, x.max() + 1
        ranked, ranks = np.r_[clip[0], np.sort(x), clip[1]], np.arange(size + 2)
        for kind, first, last in ({"level": 0.1}, 20, 20), ({}, 100, 100), ({"trim": 0.3}, 61, 140):
            steps = (first - ranks[: first + 1, None]) + (ranks[last:] - last) - 1
            sizes = (ranked[last:] - ranked[: first + 1, None]) * np.exp(-beta * steps.clip(0))
            found = release.smooth_sensitivity(x, clip=clip, beta=beta, **kind)
            assert found == pytest.approx(sizes.max() / (last - first + 1), rel=1e-12)


def test_no_values_and_no_width():
    for kind in ({}, {"level": 1}, {"trim": 0.1}):
        assert release.local_sensitivity([], clip=(0, 4), **kind) == 4
        assert release.smooth_sensitivity([], clip=(0, 4), beta=1, **kind) == 4
        assert release.smooth_sensitivity([1, 2], clip=(4, 4), beta=1, **kind) == 0


@pytest.mark.parametrize("epsilon", [0.2, 3, 200])
@pytest.mark.parametrize("kind", [{}, {"level": 0.8}, {"trim": 0}, {"trim": 0.3}])
def test_no_two_neighbors_exceed_epsilon(epsilon, kind, monkeypatch):
    """From the centre and the scale that the sampler is given on every table."""
    law = law_of(query_of(**kind, clip=(0, 1000), resolution=1), 7, epsilon)
    tables, distances = all_tables((0, 1, 300, 1000), 7)
    scales, kept = [], 7 - 2 * int(7 * kind["trim"]) if "trim" in kind else 1
    monkeypatch.setattr(smooth, "rounded_student", lambda s, _: scales.append(float(s())) or 0)
    centres = np.array([float(law.draw([Counter(table)])[0][0]) for table in tables])
    assert centres == pytest.approx([statistic(table, **kind) for table in tables])
    scales, outputs = np.array(scales) / kept, np.sinh(np.linspace(-12, 12, 241))
    own, other = (index[:, None] for index in np.nonzero(distances == 1))
    density, at = stats.t(degrees_of(law)).logpdf, centres[own] + scales[own] * outputs
    losses = density(outputs) - density((at - centres[other]) / scales[other])
    worst = np.abs(losses + np.log(scales[other] / scales[own])).max()
    assert worst <= lb.account(law.mechanism).epsilon(delta=0).upper <= epsilon
    assert epsilon > 3 or worst > 0.45 * epsilon


@pytest.mark.parametrize(
    ("kind", "beta", "factor", "degrees"), [({}, 1 / 2, 2, 1), ({"trim": 0.3}, 1 / 6, 2.3096, 3)]
)
@pytest.mark.slow
def test_the_noise_has_its_law(kind, beta, factor, degrees, seeded_noise):
    x = np.array([300, 480, 495, 500, 500, 503, 520, 700, 900] * 9)
    law = law_of(query_of(**kind, clip=(0, 1000), resolution=0.05), 81)
    drawn = [float(law.draw([Counter((20 * x).tolist())])[0][0]) / 20 for _ in range(400)]
    scale = factor * release.smooth_sensitivity(x, clip=(0, 1000), beta=beta, **kind)
    assert stats.kstest(drawn, stats.t(degrees, statistic(x, **kind), scale).cdf).pvalue > 1e-3


@pytest.mark.parametrize("clip", [(0, 1), None])
def test_levels_and_the_range_share_the_cost(clip):
    law = law_of(release.SmoothQuantiles(levels=[0.1, 0.5, 0.9], clip=clip, **X), 10**4, 0.6)
    assert lb.account(law.mechanism).epsilon(delta=0).upper == pytest.approx(0.6, rel=1e-12)
    noise, search = (law, 0) if clip else (law.noise, sum(1 / scale for scale in law._scales))
    degrees, tally = degrees_of(noise), 0 if clip else 1 / law._tally.scale
    each = degrees * noise.beta + (degrees + 1) / (2 * math.sqrt(degrees)) / noise.factor
    assert 0.5999 < 3 * each + search + tally <= 0.6 + 1e-15


@pytest.mark.parametrize("bounds", [{"clip": (-50, 950)}, {}, {"resolution": 0.5}])
def test_at_a_huge_cost_the_answers_are_exact(bounds, publish):
    x, levels = np.random.default_rng(0).integers(-40, 900, 101) / 2, [0.07, 0.5, 0.9]
    shared = {"column": "x", "default": 0, **bounds}
    queries = (
        release.SmoothQuantiles(name="q", levels=levels, **shared),
        release.SmoothMedian(name="median", **shared),
        release.TrimmedMean(name="mean", trim=0.25, **shared),
    )
    result = publish({"x": x}, *queries, cost=HUGE, neighbors=REPLACE, dataset_size=101)
    rows = [row for answer in result.queries.values() for row in answer.rows]
    truth = [*statistic(x, levels), np.median(x), statistic(x, trim=0.25)]
    assert [row.value for row in rows] == pytest.approx(truth, abs=0.01)
    assert [row.keys.get("quantile") for row in rows] == [*levels, None, None]
    assert {(row.low, row.rank_error, row.caution) for row in rows} == {(None, None, None)}
    assert {answer.noise[0].scale for answer in result.queries.values()} == {None}


@pytest.mark.parametrize("unit", [1e-9, -1, 1e12])
def test_a_range_is_chosen_for_values_of_any_size(unit, publish):
    x = unit * np.random.default_rng(0).lognormal(0, 0.5, 2000)
    x[:3] = math.inf, -1e300, 1e18
    queries = release.TrimmedMean(**X), release.SmoothMedian(**X | {"name": "median"})
    result = publish({"x": x}, *queries, neighbors=REPLACE, dataset_size=2000)
    truths = statistic(x, trim=0.1), statistic(x)
    for answer, truth in zip(result.queries.values(), truths, strict=True):
        (row,), (bound,) = answer.rows, answer.bounds
        assert (row.value, row.caution) == (pytest.approx(truth, rel=0.08), None)
        assert (bound.kind, bound.reliable, bound.low) == ("range", True, -bound.high)
        assert 5 <= bound.high / abs(unit) <= 100


@pytest.mark.parametrize(
    ("x", "kind", "caution"),
    [
        (np.arange(20), {}, "too few units"),
        (np.arange(1000), {"level": 1}, "too few units"),
        (np.zeros(1000), {"trim": 0.1}, "values too alike"),
        (np.full(1000, 1e30), {}, "values too large"),
        (np.full(1000, 1e15), {"resolution": 1}, "values too large"),
    ],
)
def test_an_answer_that_its_range_may_have_spoilt_says_so(x, kind, caution, publish):
    result = publish({"x": x}, query_of(**kind), neighbors=REPLACE, dataset_size=len(x))
    (row,) = result.queries["q"].rows
    assert row.caution == caution
    assert row.value == (pytest.approx(0, abs=1e-12) if "alike" in caution else None)


@pytest.mark.slow
def test_a_plan_with_no_bounds_keeps_one_row_of_each_person_and_is_stored(cli, tmp_path):
    people = np.arange(3000).repeat([900] * 5 + [1] * 2995)
    pd.DataFrame({"person": people, "x": people}).to_csv(tmp_path / "t.csv", index=False)
    (tmp_path / "plan.toml").write_text(
        'format = 1\n[data]\npath = "t.csv"\nunit = "person"\nneighbors = "replace"\n'
        "dataset_size = 3000\n[cost]\nepsilon = 50\n"
        '[[query]]\nkind = "trimmed_mean"\ncolumn = "x"\ndefault = 0\ntrim = 0.2\n'
        '[[query]]\nkind = "smooth_quantiles"\ncolumn = "x"\ndefault = 0\nlevels = [0.25]\n'
    )
    people = lb.Neighbors.replace(unit="person")
    lb.Ledger.create(tmp_path / "l.db", budget=lb.PureDP(epsilon=50), neighbors=people)
    for name in ("new", "stored"):
        files = f"--ledger {tmp_path}/l.db --output {tmp_path}/{name}.csv"
        outcome = cli(f"release {tmp_path}/plan.toml {files} --report {tmp_path}/{name}.html")
        assert outcome.code == 0, outcome.err
    new, stored = (pd.read_csv(tmp_path / f"{name}.csv") for name in ("new", "stored"))
    assert new["value"].tolist() == stored["value"].tolist() == pytest.approx([1500, 750], abs=9)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: query_of(trim=0.5), "trim must be at least 0 and below 0.5"),
        (lambda: query_of(level=1.5), "levels"),
        (lambda: release.SmoothQuantiles(levels=[], **X), "levels must list"),
        (lambda: query_of(clip=(0, 1), resolution=1e-10), "resolution"),
        (lambda: law_of(query_of(trim=0.1, where={"x": 1}), 9), "no where or by"),
        (lambda: law_of(query_of(), None), "dataset_size"),
        (lambda: release.local_sensitivity([1], clip=(0, 1), level=0.5, trim=0), "only one"),
    ],
)
def test_refusals(make, words):
    with pytest.raises(ValueError, match=words):
        make()
