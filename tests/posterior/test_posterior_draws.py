"""Each sampler against quadrature or known moments, and draws as releases."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import softmax

import leakbound as lb
from leakbound import posterior, release
from leakbound._core import progress
from leakbound.posterior._samplers import convex
from test_posterior_guarantees import REGRESSIONS, regression_grid

pytestmark = pytest.mark.usefixtures("seeded_noise")
EXAMPLES = Path(__file__).parents[2] / "examples"
COST, REPLACE = lb.ApproxDP(epsilon=1, delta=1e-6), lb.Neighbors.replace()


def draws(model, records, count):
    records = np.array(records, dtype=float).reshape(len(records), len(model._fields()))
    return np.array([list(one.values()) for one in model._draws(records, count)])


def assert_follows(drawn, grid, log_density):
    """Each coordinate, and their sum, against the quadrature's distribution function."""
    weights = softmax(log_density)
    for direction in ([1, 0.013], [0.017, 1], [0.7, 0.61]):
        order = np.argsort(places := direction @ grid)
        chances = np.interp(drawn @ direction, places[order], np.cumsum(weights[order]))
        assert stats.kstest(chances, "uniform").pvalue > 1e-4


def data_for(name):
    rng, responses = np.random.default_rng(0), REGRESSIONS[name][1]
    return [(rng.uniform(-1, 1), responses[min(at % 3, len(responses) - 1)]) for at in range(30)]


@pytest.mark.parametrize("name", REGRESSIONS)
@pytest.mark.parametrize("rows", [0, 30])
@pytest.mark.slow
def test_a_regression(name, rows):
    data = data_for(name)[:rows]
    grid, log_density = regression_grid(name, 0.5 if name == "ball" else 2.2, 201)
    assert_follows(draws(REGRESSIONS[name][0], data, 1500), grid, log_density(data))


@pytest.mark.parametrize("name", ["logistic", "huber"])
@pytest.mark.slow
def test_the_proximal_chain(name, monkeypatch):
    monkeypatch.setattr(convex, "_within", lambda *_: None)
    data, (grid, log_density) = data_for(name), regression_grid(name, 2.2, 201)
    model = replace(REGRESSIONS[name][0], total_variation=1e-3)
    assert_follows(draws(model, data, 500), grid, log_density(data))


@pytest.mark.slow
def test_logistic_regression_on_separable_data():
    x = np.linspace(-1, 1, 40)
    grid = np.stack(np.meshgrid(np.linspace(-5, 5, 201), np.linspace(0, 26, 261))).reshape(2, -1)
    u = grid[0] + x[:, None] * grid[1]
    log_density = (
        -np.logaddexp(0, -np.sign(x)[:, None] * u).sum(axis=0) - (grid**2).sum(axis=0) / 50
    )
    model = posterior.Logistic(column="y", features={"x": (-1, 1)}, prior_scale=5)
    assert_follows(draws(model, np.c_[x, x > 0], 1000), grid, log_density)


@pytest.mark.slow
def test_a_ball_that_the_data_press_against():
    data, (grid, log_density) = [(1, 1)] * 300, regression_grid("ball", 0.5, 801)
    assert_follows(draws(REGRESSIONS["ball"][0], data, 1000), grid, log_density(data))


@pytest.mark.parametrize(
    ("prior", "counts"),
    [(1, [0, 0, 0]), (0.01, [0, 2, 0]), (1, [0, 200, 3]), (0.5, [900, 1500, 0])],
)
@pytest.mark.slow
def test_a_truncated_dirichlet(prior, counts):
    model = posterior.Categorical(column="c", categories=3, floor=0.1, prior=prior, tempering=0.5)
    axis = 0.1 + 0.7 * ((np.arange(700) + 0.5) / 700) ** 2
    grid = np.stack(np.meshgrid(axis, axis)).reshape(2, -1)
    grid = grid[:, grid.sum(axis=0) < 0.9]
    logs = np.log([grid[0], 1 - grid.sum(axis=0), grid[1]])
    log_density = (prior + 0.5 * np.array(counts) - 1) @ logs + np.log(grid - 0.1).sum(axis=0) / 2
    drawn = draws(model, np.repeat(range(3), counts), 700)
    assert drawn.min() >= 0.1
    assert_follows(drawn[:, ::2], grid, log_density)


@pytest.mark.parametrize(
    ("prior", "floor"), [([2, 9, 0.7, 5], 0.06), ([3, 4, 2, 3], 0.03), ([0.3, 0.1, 0.2, 0.4], 0.01)]
)
@pytest.mark.slow
def test_a_truncated_dirichlet_against_discarding_whole_draws(prior, floor):
    whole = np.random.default_rng(0).dirichlet(prior, 300_000)
    drawn = draws(posterior.Categorical(column="c", prior=prior, floor=floor), [], 800)
    assert drawn.min() >= floor
    assert drawn.sum(axis=1) == pytest.approx(1, abs=1e-15)
    assert stats.ks_2samp(drawn, whole[whole.min(axis=1) >= floor]).pvalue.min() > 1e-4


def test_conjugate_models():
    model = posterior.Dirichlet(column="c", prior=[0.05, 2, 3], tempering=0.5)
    drawn = draws(model, [1] * 10, 2000)
    for at, shape in enumerate((0.05, 7, 3)):
        assert stats.kstest(drawn[:, at], stats.beta(shape, 10.05 - shape).cdf).pvalue > 1e-4
    model = posterior.GaussianMean(
        column="x", clip=(0, 10), sigma=2, prior_scale=1, prior_mean=4, min_rows=4
    )
    law = stats.norm((4 * 4 + 10 + 0 + 7 + 4) / 8, 2 / math.sqrt(8))
    assert stats.kstest(draws(model, [math.inf, -5, 7], 2000)[:, 0], law.cdf).pvalue > 1e-4


@pytest.mark.slow
def test_a_long_record_is_given_less_weight():
    model = replace(REGRESSIONS["huber"][0], feature_norm=0.5)
    shift = 0.5 * 0.4**2 * 0.6 / 0.64 * 0.5 / math.sqrt(2)
    assert draws(model, [(1e308, 9)] * 10, 2000).mean(axis=0) == pytest.approx(
        [10 * shift] * 2, abs=0.03
    )


@pytest.fixture(scope="module")
def people():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"age": rng.uniform(20, 80, 20_000), "town": rng.choice(["a", "b"], 20_000)}
    )
    table["u"] = 0.03 * (table.age - 50) + 0.5 * (table.town == "b")
    return table.assign(
        ill=np.where(rng.logistic(size=len(table)) < table.u, "yes", "no"),
        pay=500 + 100 * table.u + rng.normal(0, 20, len(table)),
        visits=rng.poisson(np.exp(table.u)),
    )


COLUMNS = {"features": {"age": (20, 80)}, "factors": {"town": ["a", "b"]}}


@pytest.mark.parametrize(
    ("model", "scale", "mean"),
    [
        (
            posterior.Logistic(column="ill", categories=["no", "yes"], **COLUMNS),
            1,
            lambda u: 1 / (1 + np.exp(-u)),
        ),
        (posterior.CountRegression(column="visits", max_count=12, **COLUMNS), 1, np.exp),
        (
            posterior.CountRegression(
                column="visits", max_count=12, family="capped_poisson", **COLUMNS
            ),
            1,
            np.exp,
        ),
        (posterior.Huber(column="pay", clip=(300, 800), **COLUMNS), 100, lambda u: 500 + 100 * u),
        (
            posterior.LinearRegression(
                column="pay", clip=(300, 800), coefficient_norm=200, **COLUMNS
            ),
            100,
            lambda u: 500 + 100 * u,
        ),
    ],
    ids=lambda value: getattr(value, "_kind", ""),
)
@pytest.mark.slow
def test_a_draw_is_usable_on_the_columns_own_scale(model, scale, mean, people, publish):
    (draw,) = (
        publish(people, release.Posterior(name="q", model=model), cost=lb.GDP(mu=4))
        .queries["q"]
        .draws
    )
    found = draw.parameters
    assert (found["age"], found["town=b"] - found["town=a"]) == pytest.approx(
        (0.03 * scale, 0.5 * scale), rel=0.25
    )
    assert draw.predict(people) == pytest.approx(mean(people.u).to_numpy(), rel=0.25)
    assert np.isnan(draw.predict({"age": [None, 1], "town": ["a", None]})).all()
    made = pd.DataFrame(draw.synthesize(5000))
    made[model.column] = (
        made[model.column] == "yes" if model.column == "ill" else made[model.column]
    )
    assert made[model.column].mean() == pytest.approx(mean(people.u).mean(), rel=0.07)
    assert pd.DataFrame(draw.synthesize(people[:3])).town.tolist() == people.town[:3].tolist()


def test_models_without_features_predict_and_synthesize(people):
    towns = (
        posterior.Dirichlet(column="town", categories=["b", "a", "c"]).calibrated(COST).draw(people)
    )
    assert towns.predict() == pytest.approx({"a": 0.5, "b": 0.5, "c": 0}, abs=0.02)
    assert towns.synthesize(1000)["town"].count("a") == pytest.approx(500, abs=60)
    age = posterior.GaussianMean(column="age", clip=(0, 120)).calibrated(COST).draw(people)
    assert (age.predict(), np.mean(age.synthesize(4000)["age"])) == pytest.approx((50, 50), abs=3)


@pytest.mark.slow
def test_a_unit_is_bounded_and_a_filter_is_paid_for(publish):
    table = {"person": [0] * 5000 + list(range(1, 501)), "x": [1] * 5000 + [0] * 500}
    model = posterior.Dirichlet(column="x", categories=2, prior=50, tempering=1)
    result = publish(
        table,
        release.Posterior(name="q", model=model, max_rows=2),
        cost=lb.ApproxDP(epsilon=3, delta=1e-6),
        neighbors=lb.Neighbors.add_remove(unit="person"),
    )
    assert result.queries["q"].draws[0].parameters["1"] == pytest.approx(52 / 602, abs=0.04)
    assert (
        lb.account(result.mechanism).advantage().upper
        > 1.9 * lb.account(model.mechanism()).advantage().upper
    )

    def prior(size, **keys):
        query = release.Posterior(
            name="q", model=posterior.Dirichlet(column="x", categories=2), **keys
        )
        return (
            release.Table("unread", neighbors=REPLACE, dataset_size=size)
            .dry_run([query], cost=COST)
            .queries["q"]
            .model.prior
        )

    assert prior(None) == prior(9, where={"x": 1}) > 1.3 * prior(9)


def test_a_given_model_costs_what_it_costs_and_the_others_share_the_rest():
    model = posterior.Logistic(
        column="y", features={"x": (0, 1)}, feature_norm=1, prior_scale=0.3, tempering=1
    )
    queries = [release.Posterior(name="fit", model=model), release.Count(name="n")]
    result = release.Table("unread").dry_run(queries, cost=lb.GDP(mu=0.5))
    assert lb.account(result.mechanism).mu().upper == pytest.approx(0.5, rel=1e-3)
    with pytest.raises(ValueError, match="over the cost"):
        release.Table("unread").dry_run(queries, cost=lb.GDP(mu=0.29))
    with pytest.raises(ValueError, match="a delta above 0"):
        release.Table("unread").dry_run(queries, cost=lb.PureDP(epsilon=9))
    floored = posterior.Categorical(column="y", categories=2, floor=0.4, tempering=1)
    result = release.Table("unread").dry_run(
        [release.Posterior(name="a", model=floored), queries[1]], cost=lb.PureDP(epsilon=1)
    )
    assert 0.999 < lb.account(result.mechanism).epsilon(0).upper <= 1


@pytest.fixture
def plan(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    cli("ledger init b.db --epsilon 3 --delta 1e-5 --unit person")
    text = (
        (EXAMPLES / "visits.toml")
        .read_text()
        .replace("randhie.csv", (EXAMPLES / "randhie.csv").as_posix())
    )
    return lambda old="", new="": Path("plan.toml").write_text(text.replace(old, new))


@pytest.mark.slow
def test_a_plan_releases_the_draw_and_no_diagnostics(plan, cli):
    plan()
    result = cli("release plan.toml --ledger b.db --json --report r.html").json
    answer = result["queries"]["visits"]
    assert [row["keys"]["parameter"] for row in answer["rows"]][:2] == ["intercept", "coinsurance"]
    # Apart from the draws, all of it is known before the data are read.
    dry = cli("release plan.toml --dry-run --json --data none.csv").json
    for own in result["queries"].values():
        own["rows"] = []
    assert result == dry | {"status": "new"}
    assert "Renyi curve" in Path("r.html").read_text("utf-8")
    assert cli("release plan.toml --ledger b.db --json").json["status"] == "stored"


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("max_count = 10", "", "max_count is missing"),
        ("max_count = 10", 'max_count = 10\nfamily = "poisson"', "negative_binomial"),
        ("max_count = 10", "max_count = 10\nprior_scale = 0", "prior_scale must be"),
        ("max_count = 10", "max_count = 10\ntempering = -1", "tempering must be"),
        ("[0, 100]", "[100, 100]", "features.coinsurance must be"),
        ("features =", "featurs =", "did you mean 'features'"),
        ("[1, 2, 3, 4, 5, 6]", "[1, 2, 3, 4, 5]", "column 'site': has a label outside"),
        ('"dirichlet"', '"categorical"\nfloor = 0.17', "floor must be below 1/6"),
        (
            '"count_regression"\nmax_count = 10',
            '"linear_regression"\nclip = [0, 9]\ntempering = 1',
            "use Huber",
        ),
    ],
)
def test_a_bad_model_costs_nothing(old, new, words, plan, cli):
    plan(old, new)
    cli("release plan.toml --ledger b.db").assert_refused(words)
    assert lb.Ledger.open("b.db").charges == ()


def test_data_that_contradict_a_model_are_refused_without_quoting_them():
    towns = posterior.Dirichlet(column="x", categories=["a", "b"], prior=9, min_rows=3)
    linear = REGRESSIONS["linear"][0]
    for model, data, neighbors, words in (
        (towns, {"x": ["a", "s3cret"]}, REPLACE, "row 2, column 'x': has a label outside"),
        (towns, {"x": ["a", None, "b"]}, REPLACE, "row 2, column 'x': is missing"),
        (towns, {"x": ["a", "b"]}, REPLACE, "fewer records than min_rows"),
        (towns, "table.csv", REPLACE, "blank rows"),
        (linear, {"x": [0] * 32, "y": [0] * 32}, REPLACE, "more records than total_rows"),
        (
            replace(linear, features=None, feature_norm=1),
            {"y": [0]},
            REPLACE,
            "features is missing",
        ),
    ):
        with pytest.raises(ValueError, match=words) as caught:
            model.draw(data, neighbors=neighbors)
        assert "s3cret" not in str(caught.value)


def test_an_empty_table_gives_a_draw_from_the_prior(publish, tmp_path):
    (path := tmp_path / "empty.csv").write_text("x,y\n")
    query = release.Posterior(name="q", model=REGRESSIONS["logistic"][0], draws=400)
    drawn = [row.value for row in publish(path, query, cost=lb.GDP(mu=9)).queries["q"].rows]
    assert stats.kstest(drawn, stats.norm(0, 0.4).cdf).pvalue > 1e-3


def test_small_shapes_above_a_low_floor():
    model = posterior.Categorical(column="c", categories=2, floor=1e-12, prior=[0.05, 0.5])
    law = stats.beta(0.05, 0.5)
    low, high = law.cdf([1e-12, 1 - 1e-12])
    chances = (law.cdf(draws(model, [], 1000)[:, 0]) - low) / (high - low)
    assert stats.kstest(chances, "uniform").pvalue > 1e-4


@pytest.mark.parametrize(
    "model",
    [
        posterior.Dirichlet(column="y", categories=2, prior=1),
        posterior.Logistic(column="y", features={}),
        posterior.Logistic(column="y", features={}, tempering=1),
    ],
)
@pytest.mark.slow
def test_a_large_cost_is_spent_in_full(model, publish):
    cost = lb.ApproxDP(epsilon=30, delta=1e-5)
    result = publish({"y": [0, 1] * 500}, release.Posterior(name="q", model=model), cost=cost)
    assert lb.account(result.mechanism).epsilon(0.99e-5).upper == pytest.approx(30, rel=2e-3)
    predicted = result.queries["q"].draws[0].predict()
    assert predicted[0] == pytest.approx(0.5, abs=0.1)


@pytest.mark.slow
def test_fifty_coefficients_show_progress(monkeypatch, capsys):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    table = pd.DataFrame(np.random.default_rng(0).uniform(-1, 1, (1000, 49))).add_prefix("x")
    model = posterior.Logistic(column="y", features=dict.fromkeys(table, (-1, 1)), tempering=0.7)
    draw = model.calibrated(lb.ApproxDP(epsilon=6, delta=1e-6)).draw(table.assign(y=table.x0 > 0))
    assert max(draw.parameters, key=draw.parameters.get) == "x0"
    assert "Drawing from the posterior" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("neighbors", "keys", "size"),
    [
        (REPLACE, {}, 9),
        (REPLACE, {"where": {"x": 1}}, None),
        (lb.Neighbors.replace(unit="person"), {"max_rows": 3}, 9),
        (lb.Neighbors.add_remove(unit="person"), {"max_rows": 3}, None),
    ],
)
def test_a_pure_cost_is_met_by_adding_up_its_shares(neighbors, keys, size):
    model = posterior.Categorical(column="y", categories=3)
    queries = [
        release.Posterior(name="q", model=model, draws=2, **keys),
        release.Count(name="n", **keys),
    ]
    table = release.Table("unread", neighbors=neighbors, dataset_size=size)
    result = table.dry_run(queries, cost=lb.PureDP(epsilon=0.7))
    assert 0.6999 < lb.account(result.mechanism).epsilon(0).upper <= 0.7
