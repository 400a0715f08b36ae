"""Multinomial regression, joint categories, several means, prior means, and noisy sums."""

import itertools
import json
import math
from dataclasses import replace
from fractions import Fraction

import mpmath as mp
import numpy as np
import pytest
from flint import arb
from scipy import stats
from scipy.special import logsumexp, softmax

import leakbound as lb
from leakbound import posterior, release
from leakbound._data.records import Sums
from leakbound._noise.lazy import Precision, balls, squared_norm, times
from leakbound._schema.mechanisms import read_model
from leakbound.posterior._mechanism import model_keys
from leakbound.posterior._samplers import convex, noisy_sums
from leakbound.posterior._samplers.envelope import envelopes
from leakbound.posterior._samplers.losses import SoftmaxLoss
from leakbound.posterior._samplers.objective import Objective, Site
from test_posterior_draws import assert_follows, data_for, draws
from test_posterior_guarantees import (
    REGRESSIONS,
    RELATIONS,
    check,
    delta,
    neighbors_of,
    of,
    regression_grid,
)

pytestmark = pytest.mark.usefixtures("seeded_noise")
COST = lb.ApproxDP(epsilon=1, delta=1e-6)
SOFTMAX = posterior.Multinomial(column="y", categories=3, features={}, prior_scale=0.4, tempering=1)
MEANS = posterior.MultivariateMean(columns={"a": (-1, 1), "b": (0, 20)})
JOINT = {"sex": ["f", "m"], "site": [1, 2, 3]}


def softmax_grid(points):
    grid = np.stack(np.meshgrid(*[np.linspace(-2.6, 2.6, points)] * 3)).reshape(3, -1)
    logs = grid - logsumexp(grid, axis=0)
    return grid, lambda data: np.bincount(data, minlength=3) @ logs - (grid**2).sum(axis=0) / 0.32


@pytest.mark.parametrize("relation", RELATIONS)
def test_the_guarantee_of_a_multinomial(relation):
    pairs = neighbors_of([[0], [0] * 20], range(3), relation)
    check(of(SOFTMAX, relation), softmax_grid(35)[1], pairs, epsilon=0.05)


@pytest.mark.parametrize("distance", [0, 1e-2])
@pytest.mark.slow
def test_a_multinomial_draw_matches_quadrature(distance, monkeypatch):
    monkeypatch.setattr(convex, "_within", lambda *_: None)
    data, (grid, log_density) = [0] * 7 + [1] * 2, softmax_grid(81)
    drawn = draws(replace(SOFTMAX, total_variation=distance), data, 400 if distance else 1000)
    for pair in ([0, 1], [2, 0]):
        assert_follows(drawn[:, pair], grid[pair], log_density(data))


def softmax_objective(rng, rows, scale=2.0):
    x, y = rng.uniform(-1, 1, (rows, 2)), 1.0 * rng.integers(0, 3, rows)
    return Objective(SoftmaxLoss(3), x, y, rng.uniform(0, 9, rows), scale, rng.normal(size=6))


@pytest.mark.parametrize("reach", [1e-9, 1, 20, 1e4])
def test_the_floats_of_a_softmax_enclose_high_precision(reach):
    rng = np.random.default_rng(0)
    for rows in (1, 1, 1, 40):
        objective, point = softmax_objective(rng, rows), rng.normal(size=6) * reach
        site = Site(objective, lambda point=point: balls(point) / 3)
        with mp.workprec(300), Precision(200):
            u = np.array([mp.mpf(one) / 3 for one in point]).reshape(3, 2) @ objective.x.T
            odds, chosen = np.vectorize(mp.exp)(u), np.arange(3)[:, None] == objective.y
            chances = odds / odds.sum(axis=0)
            fit = arb(-np.vectorize(mp.log)((chances * chosen).sum(axis=0)) @ objective.weights)
            assert site.rough_fit.contains(fit)
            assert objective.exact_fit(site.point()).overlaps(fit + arb(0, 1e-80))
            pull, error = site.pull()
            true = ((chances - chosen) * objective.weights) @ objective.x
            assert max(abs(true.ravel() - pull)) <= error
            pairs = [one * other for one, other in itertools.combinations(chances, 2)]
            assert (site.least_curvatures(0.0) <= np.array(pairs)).all()


@pytest.mark.parametrize("scale", [0.3, 30.0])
def test_the_envelope_of_a_softmax_is_never_under_the_density(scale):
    rng = np.random.default_rng(0)
    objective = softmax_objective(rng, 30, scale)
    mode = Site.at(objective, convex.near_mode(objective))
    (envelope,) = envelopes(objective, mode)

    def energy(point):
        prior = squared_norm(point - objective.centre) / scale / scale / 2
        return objective.exact_fit(point) + prior

    with Precision():
        least = energy(mode.point())
        for step in map(balls, rng.normal(size=(80, 6)) * np.geomspace(0.1, 99, 80)[:, None]):
            rise = energy(mode.point() + times(envelope.root, step)) - least
            assert rise > envelope.base + envelope.steepness * squared_norm(step).sqrt()


@pytest.mark.slow
def test_a_chained_multinomial_predicts_and_synthesizes(publish):
    rng, labels = np.random.default_rng(0), ["bus", "car", "foot"]
    age, town = rng.uniform(20, 80, 6000), rng.integers(0, 2, 6000)
    u = np.c_[town - 1.0, (age - 50) / 20, 0 * age]
    data = {"age": age, "town": town}
    data["way"] = np.array(labels)[(u + rng.gumbel(size=u.shape)).argmax(axis=1)]
    model = posterior.Multinomial(
        column="way", categories=labels, features={"age": (20, 80)}, factors={"town": [0, 1]}
    )
    answer = publish(data, release.Posterior(name="q", model=model), cost=lb.GDP(mu=1)).queries["q"]
    (draw,) = answer.draws
    assert draw.predict(data) == pytest.approx(softmax(u, axis=1), abs=0.06)
    assert draw.parameters["car: age"] - draw.parameters["foot: age"] == pytest.approx(
        0.05, abs=0.01
    )
    made = draw.synthesize(data)["way"]
    shares = [made.count(label) / 6000 for label in labels]
    assert shares == pytest.approx(softmax(u, axis=1).mean(axis=0), abs=0.03)


@pytest.mark.parametrize("kind", [posterior.Categorical, posterior.Dirichlet])
def test_categories_over_several_columns(kind, publish):
    data = {"sex": ["m"] * 3000 + ["f"] * 1000 + [None], "site": [1] * 3000 + [3] * 1001}
    result = publish(data, release.Posterior(name="q", model=kind(columns=JOINT)), cost=COST)
    (draw,) = result.queries["q"].draws
    expected = dict.fromkeys(itertools.product(*JOINT.values()), 0) | {
        ("m", 1): 0.75,
        ("f", 3): 0.25,
    }
    assert draw.predict() == pytest.approx(expected, abs=0.05)
    assert draw.parameters["sex=m, site=1"] == draw.predict()["m", 1]
    made = draw.synthesize(2000)
    assert list(zip(*made.values(), strict=True)).count(("f", 3)) == pytest.approx(500, abs=120)
    alone = replace(draw.model, columns=None, column="x", categories=6)
    assert of(draw.model).epsilon(1e-6) == of(alone).epsilon(1e-6)


def test_columns_in_another_order_are_another_plan(tmp_path):
    """The stored probabilities would otherwise be given to other combinations."""
    ledger = lb.Ledger.create(tmp_path / "b.db", budget=lb.ApproxDP(epsilon=3, delta=1e-5))
    table = release.Table({"a": [0] * 2000, "b": [1] * 2000})

    def run(order, name=None):
        model = posterior.Categorical(columns=dict.fromkeys(order, (0, 1)))
        query = release.Posterior(name="q", model=model)
        result = table.release([query], cost=lb.PureDP(epsilon=1), ledger=ledger, name=name)
        chances = result.queries["q"].draws[0].predict()
        return result.name, max(chances, key=chances.get)

    name, commonest = run("ab")
    assert (commonest, run("ab"), run("ba")[1]) == ((0, 1), (name, (0, 1)), (1, 0))
    with pytest.raises(ValueError, match="another plan"):
        run("ba", name)


def test_more_parameters_than_a_ledger_stores_are_refused_before_the_charge(publish, tmp_path):
    model = posterior.Dirichlet(columns=dict.fromkeys("ab", range(30)), prior=1e9, tempering=1)
    with pytest.raises(ValueError, match="9,000,000 rows"):
        publish(
            {"a": [0], "b": [0]}, release.Posterior(name="q", model=model, draws=10_000), cost=COST
        )
    assert lb.Ledger.open(tmp_path / "0.db").charges == ()


def test_several_means_have_their_posterior():
    model = replace(MEANS, sigma=2, prior_scale=1, prior_mean={"b": 15}, min_rows=4)
    drawn = draws(model, [(math.inf, 0), (0.5, 0), (-0.5, -9)], 1500)
    for own, mean, half in ((drawn[:, 0], 1 / 8, 1), (drawn[:, 1], 5 * 15 / 8, 10)):
        assert stats.kstest(own, stats.norm(mean, half * 2 / math.sqrt(8)).cdf).pvalue > 1e-4
    assert abs(np.corrcoef(drawn.T)[0, 1]) < 0.1


@pytest.mark.parametrize("relation", RELATIONS)
@pytest.mark.parametrize("fewest", [0, 3])
def test_the_guarantee_of_several_means(relation, fewest):
    model = replace(MEANS, sigma=2, prior_scale=0.5, prior_mean={"a": 0.5}, min_rows=fewest)
    grid = np.stack(np.meshgrid(*[np.linspace(-4.5, 4.5, 181)] * 2)).reshape(2, -1).T

    def log_density(data):
        padded = data + [(0.5, 0)] * (16 + max(fewest - len(data), 0))
        return -len(padded) * ((grid - np.mean(padded, axis=0)) ** 2).sum(axis=1) / 8

    others = [[(1, 1)] * rows for rows in (0, 2, 3, 40)]
    pairs = neighbors_of(others, [(1, 1), (-1, -1)], relation)
    check(of(model, relation), log_density, pairs, epsilon=0.05)
    leaks = [delta(*map(log_density, pair), 0.05) for pair in pairs]
    assert 0 < of(model, relation).delta(0.05).lower <= max(leaks) * 1.005


def squared_mus(outputs, records, scales):
    """Of the worst record that is added, and of the worst that is replaced."""
    moved = np.array([outputs(record) for record in records]) / scales
    return (moved**2).sum(axis=1).max(), ((moved[:, None] - moved) ** 2).sum(axis=2).max()


@pytest.mark.parametrize(
    "model",
    [
        replace(MEANS, columns=dict.fromkeys("abcde", (0, 1)), mu=0.7),
        posterior.GaussianMean(column="y", clip=(2, 7), prior_mean=3, min_rows=9, mu=0.7),
    ],
    ids=["five", "one"],
)
def test_the_noise_on_means_is_just_enough(model, monkeypatch):
    seen, columns = [], model._parameter_count()
    monkeypatch.setattr(
        "leakbound.posterior._samplers.noisy_means.rounded_normals",
        lambda means, variance: (
            seen.extend(m / variance**0.5 for m in means) or np.ones(len(means))
        ),
    )

    def outputs(record):
        seen.clear()
        draws(model, [record], 1)
        return list(seen)

    found = squared_mus(outputs, itertools.product((-9, 9), repeat=columns), 1)
    assert found == pytest.approx([of(model, one).mu().upper ** 2 for one in RELATIONS])


@pytest.mark.parametrize("guess", [20, 200_000])
def test_a_mean_has_the_error_of_noisy_sums_whatever_rows_are_expected(guess):
    model = posterior.GaussianMean(column="y", clip=(10, 20), expected_rows=guess)
    found = draws(model.calibrated(lb.GDP(mu=0.25)), [[11.0]] * 2000, 200)
    # The sum and the count each have half of mu squared, and the mean is 0.8 half widths out.
    deviation = 5 * math.sqrt(2 * (1 + 0.8**2)) / (0.25 * 2000)
    assert np.sqrt(np.mean((found - 11) ** 2)) == pytest.approx(deviation, rel=0.15)


@pytest.mark.parametrize("rows", [1000, pytest.param(10**6, marks=pytest.mark.slow)])
@pytest.mark.parametrize("shares", [(0.4, 0.6), (0.998, 0.002)])
def test_a_wrong_expected_rows_costs_a_categorical_little(shares, rows):
    def error(guess):
        model = posterior.Categorical(column="y", categories=2, expected_rows=guess)
        found = model._scaled(1.0)._draws(Sums(rows, np.rint(np.array(shares) * rows)), 100)
        return np.mean([abs(one["1"] - shares[1]) for one in found])

    assert max(error(rows // 100), error(rows * 100)) < 1.6 * error(rows)


def test_the_noise_on_a_regressions_sums_is_just_enough():
    """Records of norm 2 at every angle, with responses from end to end."""
    model, upper = posterior.LinearRegression(clip=(0, 1), mu=0.7), np.triu_indices(2)

    def released(record):
        products = np.vectorize(Fraction)(np.outer(record, record))
        sums = noisy_sums.noisy_sums(products, Fraction(4), Fraction(0.7))
        return np.r_[sums.gram[upper], sums.pulls, sums.squares]

    noise = np.array([released(np.zeros(3)) for _ in range(1500)])
    scales = np.sqrt([16 / 0.47, 8 / 0.47, 16 / 0.47, 4 / 0.51, 4 / 0.51, 1 / 0.02]) / 0.7
    assert noise.std(axis=0) == pytest.approx(scales, rel=0.07)
    assert released(np.array([2e3, 1e3, 3e3])) == pytest.approx(
        [4e6, 2e6, 1e6, 6e6, 3e6, 9e6], abs=50
    )
    turns = np.linspace(0, 2 * math.pi, 73)
    records = itertools.product(2 * np.c_[np.cos(turns), np.sin(turns)], (-1, -0.9, 0, 0.5, 1))
    found = squared_mus(
        lambda r: np.r_[np.outer(r[0], r[0])[upper], r[0] * r[1], r[1] ** 2], records, scales
    )
    for real, relation in zip(found, RELATIONS, strict=True):
        assert 0.99 < real / of(model, relation).mu().upper ** 2 < 1 + 1e-12


def test_several_means_in_a_release(publish):
    data = {"a": [0.9, 0.7, None] * 3000, "b": [2, 4, 20] * 3000}
    result = publish(data, release.Posterior(name="q", model=MEANS), cost=lb.ZCDP(rho=0.1))
    (draw,) = result.queries["q"].draws
    assert draw.predict() == pytest.approx({"a": 0.8, "b": 3}, rel=0.01)
    made = draw.synthesize(999)
    assert (np.median(made["a"]), np.median(made["b"])) == pytest.approx((0.8, 3), rel=0.2)


@pytest.mark.parametrize("signal", [0, 1])
@pytest.mark.parametrize("form", [{}, {"total_rows": 10**6}, {"coefficient_norm": 500}])
def test_linear_regression_by_default_fits_the_signal_and_not_the_noise(form, signal):
    rng = np.random.default_rng(0)
    x, level = rng.normal(0, 0.3, (8000, 3)), rng.integers(0, 20, 8000)
    mean = 30 + signal * (20 * x[:, 0] + 5 * (level % 2))
    keys = {"features": dict.fromkeys("abc", (-1, 1)), "factors": {"f": range(25)}}
    model = posterior.LinearRegression(column="y", clip=(0, 100), **keys, **form).calibrated(COST)
    records = np.c_[x, level, mean + rng.normal(0, 8, 8000)]
    for one in model._draws(records, 5):
        error = np.mean((model._predict(one, records[:, :-1]) - mean) ** 2)
        assert error < 0.1 + 0.15 * mean.var()


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"clip": (-1e5, 1e5), "mu": 1e12},
        {"prior_mean": {"intercept": 0}},
        {"prior_mean": {"x": -90}},
        {"feature_norm": 1e-3},
        {"features": {"x": (-1e4, 1e4)}, "mu": 1e12},
    ],
    ids=["weak slope", "loose clip", "far intercept", "far slope", "small norm", "loose feature"],
)
def test_linear_regression_with_little_noise_is_least_squares(keys):
    rng = np.random.default_rng(0)
    x = rng.uniform(0.3, 1, 300)
    y = 80 + 4 * x + rng.normal(0, 0.2, 300)
    keys = {"column": "y", "features": {"x": (-1, 1)}, "clip": (0, 100), "mu": 1e4} | keys
    (found,) = draws(posterior.LinearRegression(**keys), np.c_[x, y], 1)
    assert found == pytest.approx(np.polyfit(x, y, 1)[::-1], abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("mu", [0.01, 0.03])
def test_linear_regression_under_heavy_noise_does_no_worse_than_its_own_mean(mu, monkeypatch):
    """Two features barely vary, as capital gains do, so a slope on them is mostly noise."""
    rng, rows = np.random.default_rng(0), 30_000
    x = np.c_[np.ones(rows), rng.normal(0, 0.35, (rows, 2)), (rng.random((rows, 2)) < 0.01) - 1.0]
    z = np.c_[x, -0.2 + 0.12 * x[:, 1] + rng.normal(0, 0.25, rows)]
    exact, gains = z.T @ z, []
    for _ in range(500):
        scales, noise = np.array([5.2, 3.1, 7.1]) / mu, rng.normal(size=(6, 6))
        gram = exact[:-1, :-1] + scales[0] * (noise + noise.T)[:-1, :-1] / math.sqrt(2)
        pulls, squares = exact[-1, :-1] + scales[1] * noise[-1, :-1], exact[-1, -1]
        sums, errors = noisy_sums.NoisySums(gram, pulls, squares, *scales), []
        for evidence in (4, math.inf):
            monkeypatch.setattr(noisy_sums, "_EVIDENCE", evidence)
            fit = np.r_[noisy_sums.shrunk_fit(sums, np.eye(5), np.eye(5)[0], np.zeros(5)), -1]
            errors.append(fit @ exact @ fit)
        gains.append(1 - errors[0] / errors[1])
    assert min(gains) > -1e-3
    assert max(gains) > 0.01 or mu < 0.03


def test_linear_regression_measures_the_mean_again_by_each_factor():
    """Three factors of two levels cut the noise's variance to 1 / 2.5 of the intercept's alone."""
    model = posterior.LinearRegression(
        column="y", features={}, factors=dict.fromkeys("abc", (0, 1)), clip=(-1, 1), mu=1
    )
    records = np.c_[np.random.default_rng(0).integers(0, 2, (1000, 3)), np.zeros(1000)]
    assert draws(model, records, 150)[:, 0].var() == pytest.approx(4 / 0.51 / 2.5 / 1e6, rel=0.35)


@pytest.mark.parametrize(("rows", "spread"), [(300, 50), (12, 20)])
def test_linear_regression_with_little_noise_does_not_fit_sampling_error(rows, spread):
    rng, features = np.random.default_rng(0), dict.fromkeys("abcdefghijklmno", (-1, 1))
    model = posterior.LinearRegression(column="y", features=features, clip=(0, 100), mu=1e4)
    records = np.c_[rng.uniform(-1, 1, (rows, 15)), 50 + spread * rng.choice([-1, 1], rows)]
    assert not draws(model, records, 1)[0, 1:].any()


@pytest.mark.parametrize("name", ["logistic", "huber", "ball", "linear", "proximal"])
@pytest.mark.slow
def test_a_draw_under_a_prior_mean_matches_quadrature(name, monkeypatch):
    monkeypatch.setattr(convex, "_within", lambda *_: None)
    keys, name = ({"total_variation": 1e-2}, "logistic") if name == "proximal" else ({}, name)
    (model, _, loss), centre = REGRESSIONS[name], np.array([[0.8], [-0.6]])
    model = replace(model, prior_mean={"intercept": 0.8, "x": -0.6}, **keys)
    away, prior = regression_grid(name, 0.5 if name == "ball" else 2.2, 201)
    grid, data = away + centre, data_for(name)[:12]
    fit = sum(loss(grid[0] + x * grid[1], y) for x, y in data)
    assert_follows(draws(model, data, 500), grid, prior([]) - 0.5 * fit)


@pytest.mark.parametrize("relation", RELATIONS)
@pytest.mark.parametrize("name", ["ball", "linear"])
def test_a_prior_mean_widens_the_guarantee_of_linear_regression(name, relation):
    model, responses, _ = REGRESSIONS[name]
    model, (_, log_density) = (
        replace(model, prior_mean={"intercept": 3, "x": 4}),
        regression_grid(name),
    )
    records = [(x, y - 3 - 4 * x) for x, y in itertools.product((-1, 1), responses)]
    pairs = neighbors_of([[], records[-1:] * 9], records, relation)
    check(of(model, relation), log_density, pairs, epsilon=0.05)
    with pytest.raises(AssertionError):
        check(of(REGRESSIONS[name][0], relation), log_density, pairs, epsilon=0.05)


@pytest.mark.parametrize("scales", [{"prior_scale": 1e-9}, {"mu": 1e6}])
@pytest.mark.parametrize("kind", [posterior.Huber, posterior.LinearRegression])
def test_a_prior_mean_is_on_the_columns_own_scale(kind, scales):
    """With no records a stated prior decides, and with records that agree so do the others."""
    mean = {"intercept": 120, "age": 2, "town=a": 30, "town=b": -30}
    keys = {"features": {"age": (20, 80)}, "factors": {"town": ["a", "b"]}, **scales}
    keys |= {"total_rows": 9999} if kind is posterior.LinearRegression else {}
    model = kind(column="y", clip=(100, 400), prior_mean=mean, **keys)
    records = [(age, at, 150 + 2 * age - 60 * at) for age in (20, 80) for at in (0, 1)]
    (found,) = draws(model, records * 200 * ("mu" in scales), 1)
    assert found == pytest.approx(list(mean.values()), rel=0.01)


def test_a_chain_with_little_to_go_on_stays_at_its_prior_mean():
    keys = {"column": "y", "features": {"x": (0, 10)}, "mu": 0.05}
    model = posterior.Logistic(**keys, prior_mean={"intercept": -20, "x": 4})
    assert draws(model, [], 5).mean(axis=0) == pytest.approx([-20, 4], rel=0.2)


@pytest.mark.parametrize(
    "model",
    [
        replace(SOFTMAX, categories=["a", "b"], prior_mean={"b: intercept": 1}),
        replace(MEANS, prior_mean={"b": 3}, mu=1),
        posterior.Dirichlet(columns=JOINT, prior=[1, 2, 3, 4, 5, 6]),
    ],
    ids=["multinomial", "means", "joint"],
)
def test_a_model_is_stored_whole(model):
    again = read_model(json.loads(json.dumps(model_keys(model))))
    assert (again, hash(again)) == (model, hash(model))


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: replace(SOFTMAX, categories=["a", "a"]), "categories must be a list of 2 to 100"),
        (lambda: replace(SOFTMAX, categories=99, factors={"f": range(99)}), "at most 5,000"),
        (lambda: replace(SOFTMAX, prior_mean={"1: intercep": 1}), "did you mean '1: intercept'"),
        (lambda: replace(SOFTMAX, prior_mean=[1, 2, 3]), "prior_mean must be a table"),
        (lambda: replace(SOFTMAX, prior_mean={"1: intercept": math.nan}), "prior_mean.1"),
        (lambda: replace(MEANS, columns={}), "columns must have 1 to 500"),
        (lambda: replace(MEANS, columns=["a"]), "columns must be"),
        (lambda: replace(MEANS, column="a"), "give `columns`"),
        (lambda: replace(MEANS, prior_mean={"c": 1}), "not in columns"),
        (lambda: replace(MEANS, prior_mean={"a": 2}), "within its bounds"),
        (lambda: posterior.Categorical(columns=JOINT, column="sex"), "takes the place"),
        (lambda: posterior.Categorical(columns={"a": [1]}), "columns.a must be a list"),
        (lambda: posterior.Categorical(columns=dict.fromkeys("abc", range(99))), "10,000"),
        (lambda: posterior.Dirichlet(columns=JOINT, prior=[1, 2]), "each of the 6"),
        (
            lambda: draws(replace(SOFTMAX, categories=99, factors={"f": range(9)}), [], 1),
            "too long",
        ),
    ],
)
def test_a_bad_model_is_refused(make, words):
    with pytest.raises(ValueError, match=words):
        make()
