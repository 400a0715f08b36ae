"""Chained draws: each stage against quadrature, the guarantee, and what users get."""

import itertools
import math
import random
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from scipy.integrate import cumulative_trapezoid
from scipy.optimize import minimize
from scipy.special import expit, logsumexp

import leakbound as lb
from leakbound import posterior, release
from leakbound._core import progress
from leakbound._noise import uniform
from leakbound.posterior._chain import descent, draws as chain, survey, whitening
from leakbound.posterior._chain.schedule import Schedule
from leakbound.posterior._chain.stage import StageSampler
from leakbound.posterior._samplers.losses import ClippedCountLoss, SoftmaxLoss
from leakbound.posterior._samplers.objective import Objective, Site
from test_posterior_draws import assert_follows, data_for, draws
from test_posterior_exactness import CONVEX
from test_posterior_guarantees import REGRESSIONS, RELATIONS, check, neighbors_of, of

pytestmark = pytest.mark.usefixtures("seeded_noise")
COST = lb.ApproxDP(epsilon=1, delta=1e-6)
GRID = np.stack(np.meshgrid(*[np.linspace(-2.5, 2.5, 201)] * 2)).reshape(2, -1)


def chained(name, **keys):
    return replace(REGRESSIONS[name][0], prior_scale=None, tempering=None, **keys)


def clipped_loss(u, y):
    """The integral of the negative binomial's slope, of size 1, with the count's pull at most 3."""
    axis = np.linspace(-60, 60, 120_001)
    slope = expit(axis) - np.minimum(y * expit(-axis), 3)
    return np.interp(u, axis, cumulative_trapezoid(slope, axis, initial=0))


def table(rows, size, intercept=0.0, spread=1.0):
    """Features about a point off the middle of their bounds, and log-odds of deviation 1.5."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-spread, spread, (rows, size))
    slopes = rng.normal(size=size)
    u = intercept + 1.5 * (x @ slopes) / (x @ slopes).std()
    keys = {"column": "y", "features": {f"x{at}": (-1, 1) for at in range(size)}}
    return keys, x + (1 - spread) / 2, u, rng


@pytest.mark.parametrize("name", [*CONVEX, "softmax", "clipped"])
@pytest.mark.slow
def test_a_stage_matches_quadrature(name):
    """The centre is far from the mode, and moves between draws as it does in a chain."""
    centre, weights = np.array([0.7, -0.5]), np.linspace(0.2, 1, 30)
    x, y = np.array(data_for(name if name in CONVEX else "logistic")).T
    if name == "softmax":
        objective, u = Objective(SoftmaxLoss(2), x[:, None], y, weights, 0.4), GRID[..., None] * x
        losses = logsumexp(u, axis=0) - np.where(y, u[1], u[0])
    elif name == "clipped":
        y = 9 * y
        objective = Objective(ClippedCountLoss(1, 3), np.c_[x * 0 + 1, x], y, weights / 2, 0.4)
        u = GRID[0, :, None] + GRID[1, :, None] * x
        losses = np.where(y, clipped_loss(u, 9), clipped_loss(u, 0))
    else:
        model, _, loss = REGRESSIONS[name]
        objective = Objective(model._loss, np.c_[x * 0 + 1, x], y, weights / 2, 0.4)
        losses = loss(GRID[0, :, None] + GRID[1, :, None] * x, y)
    sampler = StageSampler(objective)
    drawn = np.array([sampler.draw(one) for one in [centre, -centre] * 700])
    for own, mean in ((drawn[::2], centre), (drawn[1::2], -centre)):
        prior = ((GRID.T - mean) ** 2).sum(axis=1) / (2 * 0.4**2)
        assert_follows(own, GRID, -prior - losses @ objective.weights)


@pytest.mark.parametrize("relation", RELATIONS)
@pytest.mark.parametrize("name", [*CONVEX, "clipped"])
def test_two_stages_keep_their_guarantee_by_quadrature(name, relation):
    """The joint law of both states, which shows more than their mean. Huber's attains the bound."""
    own = "negative binomial" if name == "clipped" else name
    model, (_, responses, loss) = chained(own, features={}, mu=0.3), REGRESSIONS[own]
    problem, budget = model._problem(), survey.Budget(Fraction(0.3) ** 2)
    if name == "clipped":
        problem = replace(problem, slope=Fraction(3), curvature=3.25)
        responses, loss = [0, 1, 1e6], clipped_loss
    plan = Schedule(problem=problem, rows=10, radius=1, trace=10, curvature=problem.curvature)
    one, other = (plan.stage(budget.take(share), math.inf) for share in (Fraction(1, 3), 1))
    axis = np.linspace(-15, 15, 601) * one.scale

    def log_density(data):
        fit = sum((loss(axis, y) for y in data), 0 * axis)
        first = -one.tempering * fit - axis**2 / (2 * one.scale**2)
        # The guarantee must hold wherever the next centre is put.
        second = -other.tempering * fit - (axis - 1.5 * axis[:, None]) ** 2 / (2 * other.scale**2)
        return (first[:, None] + second - logsumexp(second, axis=1, keepdims=True)).ravel()

    pairs = neighbors_of([[], [responses[1]] * 3], [responses[0], responses[-1]], relation)
    check(of(model, relation), log_density, pairs, ["renyi"] if name == "huber" else [])


@pytest.fixture
def steps(monkeypatch):
    """What each step of a chain really used: the noise and its input, or a stage's objective."""
    seen, noise, draw = [], survey.with_noise, StageSampler.draw

    def noisy(values, shape, scale):
        seen.append((values.copy(), scale))
        return noise(values, shape, scale)

    def stage(sampler, centre):
        seen.append(sampler._objective)
        return draw(sampler, centre)

    monkeypatch.setattr(survey, "with_noise", noisy)
    monkeypatch.setattr(StageSampler, "draw", stage)
    return seen


@pytest.mark.parametrize(
    ("rows", "mu", "is_loose"), [(30, 0.1, False), (400, 6, False), (400, 3, True)]
)
@pytest.mark.parametrize("name", [*CONVEX, "softmax"])
def test_what_a_record_really_moves_adds_up_to_at_most_mu(
    name, rows, mu, is_loose, steps, monkeypatch
):
    """The second run lacks the first record, and is given the first run's noisy values."""
    keys, x, u, rng = table(rows, 3, spread=1e-4 if is_loose else 0.1)
    x[0], y = [math.inf, -1, 1], np.r_[1 if name in ("logistic", "softmax") else 1e9, u[1:] > 0]
    records = np.c_[x, np.r_[2, rng.integers(0, 2, rows - 1)], y]
    keys |= {"factors": {"f": [0, 1, 2]}, "mu": mu}
    if is_loose and name != "softmax":
        keys |= {"prior_mean": {"x0": 1e9}}
        keys |= {"logistic": {}, "huber": {"clip": (-1e6, 1e6)}}.get(name, {"max_count": 10**6})
    model = (
        posterior.Multinomial(**keys, categories=3) if name == "softmax" else chained(name, **keys)
    )
    outputs, spies = [], {(survey, "with_noise"): None, (StageSampler, "draw"): None}
    spies = {place: getattr(*place) for place in spies}
    for place, spy in spies.items():
        monkeypatch.setattr(*place, lambda *a, spy=spy: outputs.append(spy(*a)) or outputs[-1])
    model._draws(records, 1)
    count, replayed = len(steps), iter(outputs)
    monkeypatch.setattr(
        survey, "with_noise", lambda *a: (spies[survey, "with_noise"](*a), next(replayed))[1]
    )
    monkeypatch.setattr(
        StageSampler, "draw", lambda own, _: steps.append(own._objective) or next(replayed)
    )
    model._draws(records[1:], 1)
    assert len(steps) == 2 * count
    spent = Fraction(0)
    for ours, theirs in zip(steps[:count], steps[count:], strict=True):
        if isinstance(ours, tuple):
            assert ours[1] == theirs[1]
            spent += sum(Fraction(one) ** 2 for one in ours[0] - theirs[0]) / Fraction(ours[1]) ** 2
            continue
        assert ours.scale == theirs.scale
        assert (ours.x[1:] == theirs.x).all()
        assert (ours.weights[1:] == theirs.weights).all()
        assert (ours.loss, ours.y[1:].tolist()) == (theirs.loss, theirs.y.tolist())
        far = np.array([-1e12, 1e12])
        slope = 2**0.5 if name == "softmax" else np.abs(ours.loss.slope(far, ours.y[0])).max()
        factor = Fraction(slope) * Fraction(ours.weights[0]) * Fraction(ours.scale)
        spent += factor**2 * sum(Fraction(one) ** 2 for one in ours.x[0])
    assert spent <= Fraction(mu) ** 2
    # So long a record can get less than its full weight.
    assert float(spent) > (0.85 if mu == 6 else 0.1) * mu**2


def test_whitened_records_have_no_round_off():
    rng = np.random.default_rng(0)
    x = np.r_[np.ones((1, 60)), rng.uniform(-1, 1, (9, 60)) * np.geomspace(0.1, 1e11, 9)[:, None]]
    x = whitening.on_grid(np.asfortranarray(x))
    wanted, z = np.abs(rng.normal(size=(60, 4))) * [1e-9, 1, 3, 1e5], np.empty((10, 4), order="F")
    used = whitening.project(x, wanted, z)
    exact = np.vectorize(Fraction)
    assert (exact(z) == exact(x) @ exact(used)).all()
    assert (np.abs(used - wanted) <= 1e-6 * wanted.max(axis=0)).all()
    assert (exact(whitening.norms_above(z)) ** 2 > (exact(z) ** 2).sum(axis=1)).all()


def test_a_record_moves_the_moments_and_the_totals_by_at_most_one():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(9000, 3)) * 10.0 ** rng.uniform(-3, 9, (9000, 1))
    rows[:3] = np.eye(3) * 0.7
    for add_up in (lambda z: whitening.moments(z, 0.7), whitening.totals):
        assert (add_up(rows) == add_up(rows[::-1])).all()
        for at in range(12):
            moved = add_up(rows) - add_up(np.delete(rows, at, axis=0))
            assert (moved == add_up(rows[[at]])).all()
            assert sum(Fraction(one) ** 2 for one in moved.ravel()) <= 1


def test_the_noise_on_the_moments_has_its_variance():
    drawn = whitening.noisy_moments(np.zeros((400, 400)), Fraction(1, 4))
    assert (drawn == drawn.T).all()
    assert np.diag(drawn).var() == pytest.approx(4, rel=0.2)
    assert drawn[np.triu_indices(400, 1)].var() == pytest.approx(2, rel=0.02)


def excess_loss(model, x, u, rng):
    """Over the non-private fit, on the same records."""
    y, design = 1.0 * (rng.logistic(size=len(u)) < u), np.c_[u * 0 + 1, x]

    def loss(b):
        return np.mean(np.logaddexp(0, design @ b) - y * (design @ b))

    found = np.median([loss(one) for one in draws(model, np.c_[x, y], 3 if len(u) < 1000 else 1)])
    return found - minimize(loss, np.zeros(design.shape[1])).fun


@pytest.mark.parametrize(
    ("rows", "size", "intercept", "spread", "most"),
    [
        (4000, 6, 0, 1, 0.002),
        (500, 3, 1, 1, 0.03),
        (10_000, 5, -5, 1, 0.002),
        (10_000, 4, 0, 0.1, 0.003),
        pytest.param(20_000, 40, -1, 1, 0.003, marks=pytest.mark.slow),
    ],
    ids=["plain", "small", "rare label", "loose bounds", "wide"],
)
def test_a_chain_is_near_the_non_private_fit(rows, size, intercept, spread, most):
    keys, *data = table(rows, size, intercept, spread)
    assert excess_loss(posterior.Logistic(**keys).calibrated(COST), *data) < most


def test_empty_levels_and_repeated_columns_get_modest_coefficients():
    keys, x, u, rng = table(5000, 1)
    keys["features"]["again"] = (-1, 1)
    model = posterior.Logistic(**keys, factors={"f": [0, 1, 2]}, mu=5)
    records = np.c_[x, x, np.arange(5000) % 2, rng.logistic(size=5000) < u]
    assert np.abs(draws(model, records, 2)).max() < 20


@pytest.mark.parametrize("mu", [1e-30, 1, 1e30])
@pytest.mark.parametrize(
    "records",
    [[], [(1, 1)] * 300, [(0, 0)] * 300 + [(1, 1)], [(-1e-3, 0), (1e-3, 1)] * 150],
    ids=["empty", "all alike", "one outlier", "separable"],
)
@pytest.mark.slow
def test_awkward_records_take_few_trials(records, mu, steps, monkeypatch):
    trials, test = [], Site.rises_less
    monkeypatch.setattr(Site, "rises_less", lambda *given: trials.append(1) or test(*given))
    assert np.isfinite(draws(chained("logistic", mu=mu), records, 1)).all()
    assert len(trials) < 8 * len(steps)


@pytest.mark.parametrize("size", [1e-30, 1e30])
@pytest.mark.slow
def test_a_chain_over_a_flat_loss_stays_where_its_trials_can_pass(size, steps, monkeypatch):
    trials, test = itertools.count(), Site.rises_less

    def counted(*given):
        assert next(trials) < 8 * len(steps) + 50
        return test(*given)

    monkeypatch.setattr(Site, "rises_less", counted)
    keys = {"column": "y", "features": {"x": (-1, 1)}, "factors": {"f": [0, 1, 2]}}
    model = posterior.CountRegression(**keys, max_count=5, size=size, mu=1e30)
    assert np.abs(draws(model, [[-1, 0, 0], [1, 1, 1], [1, 0, 5]] * 200, 1)).max() < 1e5


@pytest.mark.slow
def test_the_limit_on_a_job_counts_every_stage_of_a_chain_that_never_settles(steps, monkeypatch):
    monkeypatch.setattr(descent, "_drifts", lambda *_: True)
    monkeypatch.setattr(Schedule, "longest", lambda *_: math.inf)
    model, records = chained("logistic", mu=100, prior_mean={"intercept": 1}), data_for("logistic")
    draws(model, records, 1)
    stages = sum(isinstance(one, Objective) for one in steps)
    assert 0.7 * descent.MOST_STAGES < stages <= descent.MOST_STAGES
    # Each stage is counted as at least 1e5.
    monkeypatch.setattr(chain, "_MOST_WORK", stages * 10**5)
    with pytest.raises(lb.LeakboundError, match="too long"):
        draws(model, records, 1)


@pytest.mark.parametrize("unit", [1e-15, 1e15])
def test_the_units_of_the_response_do_not_matter(unit):
    keys, x, u, _ = table(2000, 1)
    model = posterior.Huber(**keys, clip=(-5 * unit, 9 * unit), mu=2)
    (found,) = draws(model, np.c_[x, u * unit], 1) / unit
    assert found == pytest.approx([0, (u / x[:, 0]).mean()], abs=0.05)


def test_expected_rows_changes_no_bit(monkeypatch):
    found = []
    for guess in (10, 10**9):
        monkeypatch.setattr(uniform, "random_bytes", random.Random(0).randbytes)
        model = chained("logistic", expected_rows=guess).calibrated(COST)
        found.append(draws(model, data_for("logistic"), 1).tolist())
    assert found[0] == found[1]


@pytest.mark.parametrize(
    "cost", [COST, lb.GDP(mu=0.3), lb.ZCDP(rho=0.05), lb.RenyiDP(order=8, divergence=0.4)], ids=repr
)
@pytest.mark.slow
def test_every_budget_that_gaussian_dp_meets(cost, publish):
    keys, x, u, _ = table(6000, 1)
    data = {"x0": x[:, 0], "y": 1 * (u > 0), "person": np.arange(6000) // 2}
    whole = posterior.Logistic(**keys).calibrated(cost).mu
    for relation, count, most in (("add_remove", 2, 2), ("replace", 1, 1), ("replace", 1, 2)):
        neighbors = getattr(lb.Neighbors, relation)(unit="person")
        query = release.Posterior(
            name="q", model=posterior.Logistic(**keys), draws=count, max_rows=most
        )
        result = publish(data, query, cost=cost, neighbors=neighbors)
        answer, links = result.queries["q"], most * (1 + (relation == "replace"))
        assert answer.model.mu * links * math.sqrt(count) == pytest.approx(whole, rel=2e-3)
        right = [np.mean(one.predict(data).round() == data["y"]) for one in answer.draws]
        assert (len(right), min(right) > 0.9) == (count, True)


def test_a_share_of_a_ledgers_pool(tmp_path):
    keys, x, u, _ = table(3000, 1)
    ledger = lb.Ledger.create(tmp_path / "b.db", budget=lb.ApproxDP(epsilon=3, delta=1e-6))
    source = release.Table({"x0": x[:, 0], "y": 1 * (u > 0)})
    query = release.Posterior(name="q", model=posterior.Logistic(**keys))
    first, again = (
        source.release([query], cost=lb.Share(1 / 4), ledger=ledger, name="fit") for _ in range(2)
    )
    (draw,) = first.queries["q"].draws
    assert (again.status, again.queries["q"].draws) == ("stored", (draw,))
    assert lb.account(first.mechanism.repeated(4)).epsilon(1e-6).upper <= 3
    assert draw.model.mu > 0.28
    assert np.mean(draw.predict({"x0": x[:, 0]}).round() == (u > 0)) > 0.95


@pytest.mark.slow
def test_too_long_a_job_is_refused_before_the_charge(publish, tmp_path):
    keys, x, u, _ = table(5000, 200)
    data = dict(zip(keys["features"], x.T, strict=True)) | {"y": 1 * (u > 0)}
    query = release.Posterior(name="q", model=posterior.Logistic(**keys), draws=10_000)
    with pytest.raises(lb.LeakboundError, match="fewer draws"):
        publish(data, query, cost=lb.GDP(mu=1000))
    assert lb.Ledger.open(tmp_path / "0.db").charges == ()


def test_progress_is_shown(monkeypatch):
    shares, draw = [], StageSampler.draw

    def watched(task, done):
        monkeypatch.setattr(StageSampler, "draw", lambda *a: shares.append(done()) or draw(*a))
        return progress.progress(task, done)

    monkeypatch.setattr(chain, "progress", watched)
    draws(chained("logistic", mu=1), [], 2)
    assert shares == sorted(set(shares))
    assert (shares[0], shares[-1]) == pytest.approx((0, 1), abs=0.03)


@pytest.mark.slow
def test_mu_excludes_the_other_scales():
    with pytest.raises(ValueError, match="mu takes the place of prior_scale"):
        posterior.Logistic(mu=1, prior_scale=1)
    with pytest.raises(ValueError, match="leave out mu"):
        posterior.Logistic(mu=1).calibrated(COST)
    assert posterior.Logistic(feature_norm=1, tempering=1).calibrated(COST).mu is None
