"""A model's `max_rows`, when it is left out and so chosen privately."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import logsumexp

import leakbound as lb
from leakbound import posterior, release
from leakbound.posterior import _interface as models
from leakbound.posterior._samplers import effort
from leakbound.release._compile import passes
from leakbound.release._measure import model_rows
from test_posterior_guarantees import REGRESSIONS, check, of, regression_grid

pytestmark = pytest.mark.usefixtures("seeded_noise")
PEOPLE, COST = lb.Neighbors.add_remove(unit="person"), lb.ApproxDP(epsilon=3, delta=1e-6)
# A third of the people have four rows of 1, and the others one of 0. Ten more have 30 rows.
SIZES = np.r_[np.tile([1, 1, 4], 1000), [30] * 10]
DATA = {"person": np.repeat(np.arange(len(SIZES)), SIZES), "y": 1 * (np.repeat(SIZES, SIZES) > 1)}
Y = {"column": "y"}
SHARED = {
    "mean": posterior.GaussianMean(**Y, clip=(0, 1)),
    "stated prior": posterior.GaussianMean(**Y, clip=(0, 1), prior_scale=0.1),
    "means": posterior.MultivariateMean(columns={"y": (0, 1)}),
    "categorical": posterior.Categorical(**Y, categories=2),
    "linear": posterior.LinearRegression(**Y, features={}, clip=(0, 1), feature_norm=1),
    "chain": posterior.Logistic(**Y, features={}),
    "one draw": posterior.Logistic(**Y, features={}, prior_scale=1),
    "grid": posterior.GridCategorical(
        **Y, categories=[0, 1], grid=[[1 - at / 30, at / 30] for at in range(1, 30)]
    ),
}
SINGLE = {
    "dirichlet": posterior.Dirichlet(**Y, categories=2),
    "tempering": posterior.Categorical(**Y, categories=2, tempering=1),
    "fixed": posterior.Logistic(**Y, features={}, prior_scale=0.3, tempering=1),
    "mu": posterior.Logistic(**Y, features={}, mu=0.3),
    "min_rows": posterior.GaussianMean(**Y, clip=(0, 1), min_rows=100, prior_scale=1),
}


def mostly_slow(names, *quick):
    return [pytest.param(one, marks=[] if one in quick else pytest.mark.slow) for one in names]


def mean_of(answer):
    found = answer.draws[0].predict({"y": [0]})
    return list(found.values())[-1] if isinstance(found, dict) else float(np.ravel(found)[0])


@pytest.mark.parametrize("name", mostly_slow(SHARED, "chain", "categorical"))
def test_most_units_keep_all_their_rows(name, publish):
    query = release.Posterior(name="q", model=SHARED[name])
    result = publish(DATA, query, cost=COST, neighbors=PEOPLE)
    answer = result.queries["q"]
    (bound,) = answer.bounds
    assert (bound.kind, bound.high) == ("max_rows", 4)
    assert bound.cut == pytest.approx(10, abs=2 * bound.cut_error)
    assert bound.excess == pytest.approx(160, abs=2 * bound.excess_error)
    assert "Each person kept at most 4 rows" in answer.notes[0]
    assert mean_of(answer) == pytest.approx(2 / 3, abs=0.07)
    assert name != "stated prior" or answer.model.prior_scale == 0.1
    assert 2.9 < lb.account(result.mechanism).epsilon(1e-6).upper <= 3


@pytest.mark.parametrize("name", mostly_slow(SINGLE, "mu"))
def test_a_model_that_cannot_be_weighted_gets_one_row_of_each_unit(name, publish):
    asked = 0.03 if models.is_fixed(SINGLE[name]) else 0
    query = release.Posterior(name="q", model=SINGLE[name], bias_weight=asked)
    answer = publish(DATA, query, cost=COST, neighbors=PEOPLE).queries["q"]
    (bound,) = answer.bounds
    assert (bound.high, bound.cut) == (1, pytest.approx(1010, abs=2 * bound.cut_error))
    assert mean_of(answer) == pytest.approx(1 / 3, abs=0.05)
    stated = {key: value for key, value in vars(SINGLE[name]).items() if value is not None}
    assert stated.items() <= vars(answer.model).items()


@pytest.mark.parametrize(
    "relation", ["add_remove", pytest.param("replace", marks=pytest.mark.slow)]
)
def test_models_of_a_fixed_cost_may_take_all_of_it(relation, publish):
    neighbors, cost = getattr(lb.Neighbors, relation)(unit="person"), lb.PureDP(epsilon=4)
    shape = {"neighbors": neighbors, "max_rows": 1}
    model = SHARED["categorical"].calibrated(lb.PureDP(epsilon=2), **shape)
    queries = [release.Posterior(name=name, model=model) for name in "pq"]
    answer = publish(DATA, *queries, cost=cost, neighbors=neighbors).queries["q"]
    assert (answer.bounds, mean_of(answer)) == ((), pytest.approx(1 / 3, abs=0.08))
    assert "one random row" in answer.notes[0]


@pytest.mark.parametrize(
    ("name", "cost", "way_out"),
    [
        ("mean", lb.PureDP(epsilon=1), "a delta above 0$"),
        ("stated prior", lb.ZCDP(rho=1), "a delta above 0$"),
        ("beta", lb.RenyiDP(order=9, divergence=1), "strengthen the prior"),
    ],
)
def test_a_cost_of_the_wrong_kind_names_a_way_out_that_works(name, cost, way_out):
    model = SHARED.get(name, posterior.Dirichlet(**Y, prior=[2, 2], tempering=1))
    with pytest.raises(lb.LeakboundError, match=way_out):
        release.Table(DATA).dry_run([release.Posterior(name="q", model=model)], cost=cost)


@pytest.mark.parametrize("name", mostly_slow(["mean", "categorical", "linear"], "linear"))
def test_sums_give_what_records_do(name, publish, monkeypatch):
    monkeypatch.setattr(passes, "RecordsPass", passes.SumsPass)
    query = release.Posterior(name="q", model=SHARED[name])
    answer = publish(DATA, query, cost=COST, neighbors=PEOPLE).queries["q"]
    assert (answer.bounds[0].high, mean_of(answer)) == (4, pytest.approx(2 / 3, abs=0.05))


@pytest.mark.parametrize(
    ("cost", "name"), [(lb.PureDP(epsilon=3), "categorical"), (lb.GDP(mu=1), "linear")], ids=repr
)
@pytest.mark.parametrize("relation", ["add_remove", "replace"])
@pytest.mark.slow
def test_the_charge_comes_first_and_covers_any_choice(cost, name, relation, tmp_path, monkeypatch):
    neighbors = getattr(lb.Neighbors, relation)(unit="person")
    table = release.Table(DATA, neighbors=neighbors)
    queries = [release.Posterior(name="q", model=SHARED[name], bias_weight=0.1)]
    dry = table.dry_run(queries, cost=cost)

    def leak(answer, most):
        found = lb.account(answer.model.mechanism(neighbors=PEOPLE, max_rows=most))
        return found.mu().upper if name == "linear" else found.epsilon(0).upper

    for at, most in ((0, 1), (6, 7), (-1, 1000)):
        ledger = lb.Ledger.create(tmp_path / f"{at}.db", budget=cost, neighbors=neighbors)
        monkeypatch.setattr(
            model_rows.Search, "first", lambda *_, at=at, own=ledger: own.charges[0] and at
        )
        first, again = (table.release(queries, cost=cost, ledger=ledger, name="r") for _ in "12")
        answer = first.queries["q"]
        assert (answer.bounds[0].high, first.mechanism) == (most, dry.mechanism)
        assert leak(answer, most) == pytest.approx(leak(dry.queries["q"], 1), rel=1e-6)
        assert (again.status, again.queries["q"]) == ("stored", answer)


def test_rows_that_share_a_mean_keep_its_guarantee():
    """Against the closed form, over tables whose weight is not a whole number of records."""
    model = posterior.GaussianMean(clip=(0, 1), sigma=1, prior_scale=0.4, tempering=1)
    shared, most = models.shared_by(model, 3), of(model).renyi(4).upper

    def law(zeros, ones):
        precision = 1 / 0.4**2 + shared.tempering * (zeros + ones)
        return shared.tempering * (ones - zeros) / 2 / precision, 1 / precision

    def renyi(first, second):
        mixed = 4 * second[1] - 3 * first[1]
        spread = math.log(mixed * first[1] ** 3 / second[1] ** 4) / 6
        return 2 * (first[0] - second[0]) ** 2 / mixed - spread

    worst = max(
        renyi(*pair)
        for base, zeros, ones in itertools.product(range(60), range(4), range(4))
        if zeros + ones <= 3
        for pair in itertools.permutations([law(base, 0), law(base + zeros, ones)])
    )
    assert 0.6 * most < worst <= most


@pytest.mark.parametrize("name", ["logistic", "huber", "ball"])
def test_rows_that_share_a_regression_keep_its_guarantee(name):
    (model, responses, _), (_, log_density) = REGRESSIONS[name], regression_grid(name)
    weight, prior = models.shared_by(model, 3).tempering / model.tempering, log_density([])
    is_possible = np.isfinite(prior)

    def weighted(data):
        own = np.where(is_possible, weight * log_density(data) + (1 - weight) * prior, -np.inf)
        return own - logsumexp(own)

    pairs = [([], [(1, y)] * 3) for y in responses]
    check(of(model), weighted, pairs + [pair[::-1] for pair in pairs], epsilon=0.05)


def test_a_refusal_comes_before_the_charge_and_never_after(publish, tmp_path, monkeypatch):
    model = replace(SHARED["categorical"], floor=0.49)
    query, cost = release.Posterior(name="q", model=model), lb.PureDP(epsilon=3)
    monkeypatch.setattr(effort, "most_trials", lambda _: 1e-9)
    monkeypatch.setattr(effort, "all", lambda _: True, raising=False)
    with pytest.raises(lb.LeakboundError, match="too many trials"):
        publish(DATA, query, cost=cost, neighbors=PEOPLE)
    assert lb.Ledger.open(tmp_path / "0.db").charges == ()
    monkeypatch.setattr(models, "sampler", lambda *_: None)
    assert publish(DATA, query, cost=cost, neighbors=PEOPLE).queries["q"].draws
