"""Regression tables: their values, intervals, predictions, plans, refusals and stored results."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

import leakbound as lb
from exact import workload_of
from leakbound import release
from leakbound.release._regression.fit import NewtonLaw
from leakbound.release._regression.scan import RecordsScanner

FAMILIES = ["linear", "logistic", "count"]
TRUTH = np.array([0.3, 0.8, -0.06, 0.4, -0.3])
COLUMNS = {"features": {"a": (-1, 1), "b": (0, 10)}, "factors": {"site": [0, 1, 2]}}
CLIPS = {"linear": (-4, 14), "logistic": None, "count": (0, 20)}
MEANS = {"linear": lambda u: u, "logistic": expit, "count": np.exp}
PEOPLE, COST = lb.Neighbors.add_remove(unit="person"), lb.ApproxDP(epsilon=1, delta=1e-6)


def query(family="linear", **keys):
    usual = {"name": "fit", "column": "y", "clip": CLIPS.get(family), **COLUMNS}
    return release.Regression(family=family, **usual | keys)


def design(data):
    site = np.asarray(data["site"])
    return np.c_[np.ones(len(site)), data["a"], data["b"], site == 1, site == 2]


def simulated(family, rows, rng, each=1):
    """The errors are skewed, of unequal variance, and shared by a person's rows."""
    person = np.arange(rows) // each
    data = {"person": person, "a": rng.uniform(-1, 1, rows)[person], "b": rng.uniform(0, 10, rows)}
    data["site"] = rng.integers(0, 3, rows)[person]
    mean = MEANS[family](design(data) @ TRUTH)
    if family == "linear":
        return data | {"y": mean + (rng.exponential(size=rows)[person] - 1) * (1 + data["a"] / 3)}
    if family == "logistic":
        return data | {"y": (rng.random(rows)[person] < mean).astype(int)}
    return data | {"y": rng.poisson(mean * rng.gamma(8, 1 / 8, rows)[person])}


def plain_fit(family, data):
    """By Newton's method, with cluster-robust standard errors."""
    x, beta = design(data), np.zeros(5)
    y = np.clip(data["y"], *CLIPS[family] or (0, 1))
    for _ in range(30):
        mean = MEANS[family](x @ beta)
        slope = {"linear": np.ones(len(y)), "logistic": mean * (1 - mean), "count": mean}[family]
        inverse = np.linalg.inv(x.T * slope @ x)
        beta += inverse @ x.T @ (y - mean)
    scores = np.array([np.bincount(data["person"], column * (y - mean)) for column in x.T])
    return beta, np.linalg.norm(inverse @ scores, axis=1)


def table_of(answer):
    return np.array([(row.low, row.value, row.high) for row in answer.rows]).T


@pytest.mark.parametrize(
    "each", [pytest.param(1, marks=pytest.mark.slow), 3], ids=["rows", "people"]
)
@pytest.mark.parametrize("family", FAMILIES)
def test_with_next_to_no_noise_it_is_the_usual_table(family, each, publish):
    data = simulated(family, 3000, np.random.default_rng(0), each)
    neighbors, fit = (PEOPLE, query(family, max_rows=3)) if each > 1 else (None, query(family))
    answer = publish(data, fit, cost=lb.ZCDP(rho=5e6), neighbors=neighbors).queries["fit"]
    (beta, errors), (low, value, high) = plain_fit(family, data), table_of(answer)
    names = [row.keys["coefficient"] for row in answer.rows]
    assert names == ["intercept", "a", "b", "site=1", "site=2"]
    assert "Reference levels: site=0." in answer.notes
    assert np.abs((value - beta) / errors).max() < 0.02
    assert (high - low) / 2 == pytest.approx(1.96 * errors, rel=0.02)
    assert answer.predict(data) == pytest.approx(MEANS[family](design(data) @ value))


def coverage(family, cost, *, rows, repeats, each=1, b=(0, 10)):
    """Of each coefficient. It skips the table and the ledger, which take most of the time."""
    rng, found = np.random.default_rng(0), []
    table = release.Table("t.csv", neighbors=PEOPLE if each > 1 else lb.Neighbors.add_remove())
    fit = query(family, max_rows=each, features={"a": (-1, 1), "b": b})
    workload = workload_of(table, [fit], cost)
    (statistic,), (law,) = workload.statistics, workload.laws.values()

    for _ in range(repeats):
        data = simulated(family, rows, rng, each)
        y = np.clip(data["y"], *CLIPS[family] or (0, 1))
        records = np.c_[data["a"], data["b"], data["site"], y]
        scanner = RecordsScanner(statistic, records, data["person"] if each > 1 else None)
        found.append(law.draw([scanner])[0].coefficients)
    low, _, high = np.array(found).T
    return np.mean((low.T <= TRUTH) & (high.T >= TRUTH), axis=0), np.isfinite(high).mean()


@pytest.mark.slow
@pytest.mark.usefixtures("seeded_noise")
@pytest.mark.parametrize("epsilon", [0.5, 2, 8])
@pytest.mark.parametrize("family", FAMILIES)
def test_the_intervals_cover(family, epsilon):
    cost = lb.ApproxDP(epsilon=epsilon, delta=1e-6)
    covered, finite = coverage(family, cost, rows=5000, repeats=60)
    assert 0.93 <= covered.mean() <= (0.995 if epsilon == 8 else 1)
    # At the least epsilon, the noise on a level's total count may be as large as the count.
    assert covered.min() >= 0.87
    assert finite >= (0.3 if (family, epsilon) == ("count", 0.5) else 0.9)


@pytest.mark.slow
@pytest.mark.usefixtures("seeded_noise")
@pytest.mark.parametrize(
    ("cost", "keys"),
    [
        (lb.PureDP(epsilon=1), {}),
        (lb.GDP(mu=1.5), {"each": 3}),
        (lb.GDP(mu=0.12), {"b": (-3000, 7000)}),
        (lb.GDP(mu=1.5), {"b": (-3000, 7000)}),
    ],
    ids=["laplace", "people", "a hidden feature", "wide bounds"],
)
def test_they_cover_in_harder_cases(cost, keys):
    covered, _ = coverage("linear", cost, rows=3000, repeats=100, **keys)
    assert (covered.mean() >= 0.93, covered.min() >= 0.88) == (True, True)


@pytest.mark.slow
@pytest.mark.usefixtures("seeded_noise")
@pytest.mark.parametrize(("mu", "apart", "rare"), [(2, 0.17, 0.3), (0.7, 0.5, 0.004)])
def test_they_cover_large_effects_of_collinear_features_and_of_a_rare_reference(mu, apart, rare):
    rng, truth, covered = np.random.default_rng(0), np.array([-4, 5, -5, 6, 7]), []
    fit = query(clip=(-8, 8), features=dict.fromkeys("ab", (-4, 4)))
    workload = workload_of(release.Table("t.csv"), [fit], lb.GDP(mu=mu))
    (statistic,), (law,) = workload.statistics, workload.laws.values()
    for _ in range(100):
        a, site = rng.uniform(-2, 2, 5000), rng.choice(3, 5000, p=[rare, 0.5, 0.5 - rare])
        b = a + apart * rng.uniform(-1, 1, 5000)
        y = design({"a": a, "b": b, "site": site}) @ truth + rng.uniform(-1, 1, 5000)
        records = np.c_[a, b, site, y.clip(-8, 8)]
        low, _, high = np.array(
            law.draw([RecordsScanner(statistic, records, None)])[0].coefficients
        ).T
        covered.append((low <= truth) & (truth <= high))
    assert np.mean(covered, axis=0).min() >= 0.92


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_wide_bounds_and_strong_effects_do_little_harm(family, publish):
    rng = np.random.default_rng(0)
    data = {"a": rng.normal(50, 3, 20_000), "site": rng.choice(2, 20_000, p=[0.9, 0.1])}
    mean = MEANS[family](-11 + 0.2 * data["a"] + 2 * data["site"])
    draw = {"linear": rng.normal, "logistic": lambda p: rng.binomial(1, p), "count": rng.poisson}
    fit = query(family, features={"a": (0, 1000)}, factors={"site": [0, 1]})
    answer = publish(data | {"y": draw[family](mean)}, fit, cost=lb.ZCDP(rho=2)).queries["fit"]
    assert table_of(answer)[1] == pytest.approx([-11, 0.2, 2], rel=0.08)


@pytest.mark.slow
def test_what_the_data_cannot_tell_has_no_ends_and_is_stored_so(tmp_path, seeded_noise):
    data = simulated("linear", 5000, np.random.default_rng(0))
    ledger = lb.Ledger.create(tmp_path / "b.db", budget=COST)
    fit = query(factors={"site": [0, 1, 2, 9]})
    first, again = (
        release.Table(data).release([fit], cost=COST, ledger=ledger, name="a") for _ in range(2)
    )
    assert (again.status, again.queries, len(ledger.charges)) == ("stored", first.queries, 1)
    *known, empty = again.queries["fit"].rows
    assert (empty.low, empty.high, empty.caution) == (-math.inf, math.inf, "not determined")
    assert all(math.isfinite(row.high) and not row.caution for row in known)
    assert list(again.queries["fit"].predict(data)) == list(first.queries["fit"].predict(data))
    assert "unknown  unknown  not determined" in str(again)
    assert "not sampling error" not in str(again)
    again.save(tmp_path / "a.json")
    saved = json.loads((tmp_path / "a.json").read_text(), parse_constant=pytest.fail)
    assert saved["queries"]["fit"]["rows"][-1]["low"] == "-inf"
    lb.report(again).save(tmp_path / "a.html")
    assert "site=9" in (tmp_path / "a.html").read_text("utf-8")
    assert lb.account(again.mechanism).epsilon(delta=1e-6).upper == pytest.approx(1, abs=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("cost", [lb.PureDP(epsilon=0.01), lb.ZCDP(rho=1e6)], ids=str)
@pytest.mark.parametrize("family", FAMILIES)
def test_no_data_can_stop_a_fit(family, cost, publish):
    separated = {"a": [-1, 1] * 20, "b": [5] * 40, "site": [0] * 40, "y": [0, 1] * 20}
    free = query(family, name="free", features=["a", "b"], clip=None)
    fits = query(family), free, replace(free, name="none", where={"b": 6})
    for name, answer in publish(separated, *fits, cost=cost).queries.items():
        if name != "fit" and answer.rows[0].value is None:
            assert {row.caution for row in answer.rows} == {"too few units"}
            continue
        low, value, high = table_of(answer)
        assert (np.isfinite(value) & (low <= value) & (value <= high)).all()
        assert high[-1] == math.inf


def test_predictions_clip_features_and_pass_on_what_is_missing(publish):
    data = simulated("linear", 500, np.random.default_rng(0))
    result = publish(data, query(), query(name="mean", features=None, factors=None))
    answer, mean = result.queries.values()
    found = answer.predict({"a": [1, 99, None, 0], "b": [2] * 4, "site": [1, 1, 1, None]})
    assert (found[0], np.isnan(found).tolist()) == (found[1], [False, False, True, True])
    assert mean.predict().tolist() == [mean.rows[0].value]
    with pytest.raises(ValueError, match="outside the declared"):
        answer.predict({"a": [1], "b": [1], "site": [7]})
    with pytest.raises(ValueError, match="only a released Regression"):
        publish(data, release.Count(name="n")).queries["n"].predict(data)


def test_a_refusal_comes_before_the_charge_and_a_killed_run_is_completed(tmp_path, monkeypatch):
    data = simulated("linear", 500, np.random.default_rng(0))
    ledger = lb.Ledger.create(tmp_path / "b.db", budget=COST)

    def run(fit):
        return release.Table(data).release([fit], cost=COST, ledger=ledger, name="a")

    with pytest.raises(ValueError, match="column 'site': has a label outside"):
        run(query(factors={"site": [0, 1]}))
    assert not ledger.charges
    with monkeypatch.context() as patched:
        patched.setattr(NewtonLaw, "draw", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            run(query())
    assert [charge.pending for charge in ledger.charges] == [True]
    assert (run(query()).status, [one.pending for one in ledger.charges]) == ("new", [False])
    with pytest.raises(ValueError, match="another plan"):
        run(query(factors={"site": [1, 0, 2]}))


def test_a_filter_leaves_out_a_label_that_is_not_declared(publish):
    fit = query(factors={"site": [0, 1]}, where={"site": [0, 1]})
    result = publish(simulated("linear", 60, np.random.default_rng(0)), fit)
    assert result.queries["fit"].rows[-1].keys == {"coefficient": "site=1"}


def test_a_plan_gives_a_table(saved, cli):
    saved("x,ill\n" + "0,no\n0,no\n0,yes\n1,yes\n1,yes\n1,no\n" * 2000, "t.csv")
    keys = {"family": "logistic", "column": "ill", "categories": ["no", "yes"]}
    entry = {"kind": "regression", "name": "fit", "factors": {"x": [0, 1]}, **keys}
    plan = {"format": 1, "name": "a", "data": {"path": "t.csv"}, "cost": {"rho": 1000}}
    saved(json.dumps(plan | {"query": [entry]}), "plan.json")
    lb.Ledger.create("b.db", budget=lb.ZCDP(rho=1000))
    rows = cli("release plan.json --ledger b.db --json").json["queries"]["fit"]["rows"]
    assert [row["value"] for row in rows] == pytest.approx([-math.log(2), math.log(4)], abs=0.01)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"family": "poisson"}, "family must be one of linear, logistic, count"),
        ({"family": "count", "clip": (-1, 5)}, "from 0 or more"),
        ({"family": "logistic", "clip": (0, 5)}, "not for a logistic model"),
        ({"family": "logistic", "categories": [1, 2, 3]}, "2 different labels"),
        ({"categories": [0, 1]}, 'for the family "logistic"'),
        ({"by": {"site": [1]}}, "by is not for a model"),
        ({"features": {"y": (0, 1)}}, "must differ"),
        ({"features": {"intercept": (0, 1)}}, "must differ"),
        ({"features": {"a": (1, 1)}}, "features.a must be"),
        ({"features": "a"}, "features must be a table"),
        ({"features": ["a", "a"]}, "has a column twice"),
        ({"features": [1]}, "a column of features must be"),
        ({"features": {"a": "auto"}}, "features.a must be"),
        ({"factors": {"site": 3}}, "factors.site must be"),
        ({"factors": {"site": range(399)}}, "fewer than 400"),
    ],
)
def test_bad_arguments_are_refused(keys, message):
    with pytest.raises(ValueError, match=message):
        query(**keys)
