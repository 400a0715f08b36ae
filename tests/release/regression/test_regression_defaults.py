"""Strong effects, separable labels, loose bounds and no bounds, against the ordinary fit."""

import math
import re

import numpy as np
import pytest
from scipy.stats import norm

import leakbound as lb
from exact import workload_of
from leakbound import release
from leakbound.release._regression.fit import Fitted, NewtonLaw
from leakbound.release._regression.histogram import filled
from leakbound.release._regression.scan import RecordsScanner
from regression_sums.designs import DESIGNS, Design

pytestmark = pytest.mark.usefixtures("seeded_noise")

QUIET, USUAL = lb.ZCDP(rho=5e8), lb.GDP(mu=0.2367)
"""The second is epsilon 1 at delta 1e-6."""
PEOPLE = lb.Neighbors.add_remove(unit="person")
SEPARATED = {
    "logistic, log-odds of -9": [4],
    "logistic, a reference at -9": [0, 3, 4],
    "logistic, a rare indicator": [1],
    "count, rare events": [4],
}
"""The coefficients that have no finite fit in the first sample."""
QUICK = ("logistic, a slope of 25", "count, large effects")


@pytest.mark.parametrize("stated", [True, False])
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name in QUICK else pytest.mark.slow)
        for name in DESIGNS
        if name not in SEPARATED
    ],
)
def test_with_next_to_no_noise_it_is_the_ordinary_fit(name, stated):
    design = DESIGNS[name]
    data = design.data(np.random.default_rng(0))
    (low, value, high), _ = design.fitter(QUIET, stated)(data)
    beta, errors = design.plain_fit(data)
    assert np.abs((value - beta) / errors).max() < 0.03
    # A coefficient that rests on few units or events has a wider interval than Wald's.
    ratios = (high - low) / 2 / (1.96 * errors)
    assert (ratios.min() > 0.98, np.median(ratios) < 1.05, ratios.max() < 1.5) == (True,) * 3


@pytest.mark.parametrize("name", SEPARATED)
def test_only_what_is_separated_is_left_open(name):
    design = DESIGNS[name]
    (low, _, high), _ = design.fitter(QUIET)(design.data(np.random.default_rng(0)))
    is_open = high - low == math.inf
    # The intercept is an extrapolation along each feature, so it may be lost with one.
    is_open[0] &= not is_open[1]
    assert np.flatnonzero(is_open).tolist() == SEPARATED[name]


@pytest.mark.parametrize("cost", [USUAL, lb.GDP(mu=3), QUIET], ids=str)
def test_features_that_separate_the_labels_have_no_upper_end(cost):
    design = Design("logistic", 1000, (0, 1e9, 1e9, 0, 0))
    (_, _, high), _ = design.fitter(cost)(design.data(np.random.default_rng(0)))
    assert high[1:3].tolist() == [math.inf] * 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "mu", "stated"),
    [
        ("logistic, log-odds of -9", 0.2367, True),
        ("logistic, a slope of 25", 0.2367, False),
        ("logistic, a rare indicator", 1.53, True),
        ("count, rare events", 1.53, True),
        ("linear, people", 1.53, False),
    ],
)
def test_the_intervals_cover_in_hard_designs(name, mu, stated):
    low, _, high = DESIGNS[name].simulated(lb.GDP(mu=mu), 60, stated)
    covered = (low <= DESIGNS[name].truth) & (high >= DESIGNS[name].truth)
    # Of 60 intervals at 95%, more than 7 miss once in 100 times.
    assert (covered.mean() >= 0.93, (~covered).sum(axis=0).max() <= 7) == (True, True)


@pytest.mark.parametrize("bounds", [(0, 1e6), (-1e15, 1e15), None])
def test_loose_bounds_and_none_cost_little(bounds, publish):
    rng = np.random.default_rng(0)
    age = rng.uniform(18, 90, 5000)
    data = {"age": age, "y": age / 10 + rng.normal(size=5000)}
    tight, loose = (
        release.Regression(name=name, column="y", clip=(-2, 13), features={"age": own})
        for name, own in (("tight", (18, 90)), ("loose", bounds))
    )
    answers = publish(data, tight, loose, cost=lb.GDP(mu=0.33)).queries
    best, found = (answers[name].rows[1] for name in ("tight", "loose"))
    assert found.value == pytest.approx(0.1, abs=0.01)
    assert found.high - found.low < 1.5 * (best.high - best.low)


@pytest.mark.slow
@pytest.mark.parametrize(("centre", "scale"), [(0, 1e-9), (-2020, 3), (1.7e9, 1e4), (0, 1e12)])
def test_columns_of_any_scale_need_no_bounds(centre, scale, publish):
    x, error = np.random.default_rng(0).normal(size=(2, 5000))
    data = {"x": centre + scale * x, "y": centre + scale * (2 * x + error)}
    fit = release.Regression(name="fit", column="y", features=["x"])
    answer = publish(data, fit, cost=USUAL).queries["fit"]
    slope = answer.rows[1]
    assert 1.5 < slope.low < slope.high < 2.5
    for bound, (name, values) in zip(answer.bounds, data.items(), strict=True):
        outside = np.sum((values < bound.low) | (values > bound.high))
        assert (bound.statistic, bound.reliable, outside < 50) == (name, True, True)
        assert abs(bound.cut - outside) <= 1.5 * bound.cut_error


def test_the_answer_says_what_was_chosen_and_is_stored_so(tmp_path):
    design, cost = DESIGNS["linear, people"], lb.GDP(mu=2)
    data, ledger = design.data(np.random.default_rng(0)), tmp_path / "b.db"
    ledger = lb.Ledger.create(ledger, budget=cost, neighbors=PEOPLE)
    fit = release.Regression(name="fit", column="y", features={"a": "private", "b": (-1, 1)})
    table = release.Table(data, neighbors=PEOPLE)
    first, again = (table.release([fit], cost=cost, ledger=ledger).queries["fit"] for _ in range(2))
    assert (again, list(again.predict(data))) == (first, list(first.predict(data)))
    cap, a, y = first.bounds
    sizes = np.bincount(data["person"])
    assert (cap.statistic, a.statistic, y.statistic) == ("rows", "a", "y")
    assert abs(cap.cut - np.sum(sizes > cap.high)) <= 1.5 * cap.cut_error
    assert (
        abs(cap.excess - (sizes - cap.high).clip(0, 4 * cap.high).sum()) <= 1.5 * cap.excess_error
    )
    assert f"The range chosen for y is [{y.low:g}, {y.high:g}]" in " ".join(first.notes)
    assert "left out of the fit: too few to tell from the noise" in first.notes[0]
    far, edge = first.predict({"a": [1e9, a.high], "b": [0, 0]})
    assert far == edge


@pytest.mark.slow
@pytest.mark.parametrize(
    ("y", "caution"),
    [
        (np.arange(20.0), "too few units"),
        (np.r_[np.zeros(3000), 1e6], "too few units"),
        (np.geomspace(1e18, 1e30, 3000), "values too large"),
    ],
    ids=["few rows", "one value", "huge"],
)
def test_a_response_whose_range_is_not_found_gives_no_values(y, caution, publish, tmp_path):
    result = publish({"y": y}, release.Regression(name="fit", column="y"), cost=USUAL)
    (row,) = result.queries["fit"].rows
    assert (row.low, row.value, row.high, row.caution) == (None, None, None, caution)
    with pytest.raises(ValueError, match=r"no coefficients to predict with.*State the bounds"):
        result.queries["fit"].predict()
    lb.report(result).save(tmp_path / "a.html")
    assert caution in str(result)


def test_a_count_that_is_never_above_zero_stops_no_fit(publish):
    fit = release.Regression(name="fit", column="y", family="count")
    (row,) = publish({"y": [-0.5] * 2000}, fit, cost=USUAL).queries["fit"].rows
    assert (row.value, row.caution) == (None, "too few units")


def test_a_dry_run_shows_no_error_that_could_pass_for_a_coefficients():
    fit = release.Regression(name="fit", column="y")
    (noise,) = release.Table("t.csv").dry_run([fit], cost=USUAL).queries["fit"].noise
    assert (noise.distribution, noise.scale, noise.error) == ("rounded Gaussian", None, None)


@pytest.mark.parametrize(
    ("place", "score", "has_bounds", "is_seen"),
    [(1, 3, False, False), (1, 3, True, False), (9, 5, True, False), (9, 5, False, True)],
)
def test_noise_beside_a_point_is_not_taken_for_values(place, score, has_bounds, is_seen):
    """A column of nearly all zeros would get a range of 1e-16, and a coefficient of 1e19."""
    scores = np.zeros(40)
    scores[20], scores[20 + place] = 500, score
    found = filled(scores, norm.isf, has_point=True, has_bounds=has_bounds)
    assert np.flatnonzero(found).tolist() == [20, 20 + place][: 1 + is_seen]


@pytest.mark.slow
def test_a_slope_that_was_still_growing_leaves_no_false_end():
    design = DESIGNS["logistic, a slope of 25"]
    low, _, high = design.simulated(lb.PureDP(epsilon=2), 100)
    assert ((low > design.truth) | (high < design.truth)).sum(axis=0).max() <= 5


@pytest.mark.slow
def test_many_rare_levels_do_not_swamp_a_features_interval():
    rng, cost, halves = np.random.default_rng(0), USUAL, []
    fit = release.Regression(
        name="fit", column="y", clip=(-6, 6), features={"x": (-1, 1)}, factors={"s": range(40)}
    )
    workload = workload_of(release.Table("t.csv"), [fit], cost)
    (rows,), (law,), sizes = workload.statistics, workload.laws.values(), np.arange(1, 41) ** -2.0
    x, site = rng.uniform(-1, 1, 3000), rng.choice(40, 3000, p=sizes / sizes.sum())
    records = np.c_[x, site, (x + rng.normal(size=40)[site] + rng.normal(size=3000)).clip(-6, 6)]
    for _ in range(10):
        low, _, high = law.draw([RecordsScanner(rows, records, None)])[0].coefficients[1]
        assert low < 1 < high
        halves.append((high - low) / 2)
    # Dividing by curvatures that are all noise makes it 0.36.
    assert np.median(halves) < 0.3


@pytest.mark.slow
@pytest.mark.parametrize("ends", [(-math.inf, 2.0), (0.5, math.inf)])
def test_an_interval_with_one_end_is_stored_and_shown(ends, publish, monkeypatch, tmp_path):
    fitted = Fitted([(ends[0], 1.0, ends[1])], [])
    monkeypatch.setattr(NewtonLaw, "draw", lambda *_: [fitted])
    result = publish({"y": [0, 1]}, release.Regression(name="fit", column="y", family="logistic"))
    (row,) = result.queries["fit"].rows
    assert (row.low, row.high, row.caution) == (*ends, "not determined")
    shown = " ".join(str(result).split())
    assert re.search(r"1\S* unknown 2" if ends[1] == 2 else r"1\S* 0.5\S* unknown", shown)
    assert "report only an end that is known" in shown
    for name in ("a.json", "a.csv"):
        result.save(tmp_path / name)
    lb.report(result).save(tmp_path / "a.html")
    assert "not determined" in result._repr_html_()
