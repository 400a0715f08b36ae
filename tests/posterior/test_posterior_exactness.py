"""What makes a draw exact: sums with no round-off, enclosures that hold, and valid envelopes."""

import math
import random
from dataclasses import replace
from fractions import Fraction

import mpmath as mp
import numpy as np
import pytest
from flint import arb
from scipy import stats

from leakbound import posterior
from leakbound._data.records import Sums
from leakbound._noise import lazy, uniform
from leakbound._noise.lazy import Precision, balls, nearest_floats, squared_norm, times
from leakbound.posterior._models import lipschitz
from leakbound.posterior._samplers import convex, proximal
from leakbound.posterior._samplers.envelope import (
    _least_singular_value,
    envelopes,
    tightest_envelope,
)
from leakbound.posterior._samplers.exact_sums import exact_products, exact_sum
from leakbound.posterior._samplers.losses import (
    CappedPoissonLoss,
    ClippedCountLoss,
    HuberLoss,
    SoftLoss,
)
from leakbound.posterior._samplers.normal import Normal
from leakbound.posterior._samplers.objective import Objective, Site
from test_posterior_draws import assert_follows, data_for, draws
from test_posterior_guarantees import REGRESSIONS, regression_grid

pytestmark = pytest.mark.usefixtures("seeded_noise")

CONVEX = ["logistic", "huber", "negative binomial", "capped Poisson"]


def huber(u, y, threshold, variance):
    size = abs(u - y)
    return (size**2 / 2 if size < threshold else threshold * (size - threshold / 2)) / variance


def clipped_count(u, y, size, most):
    z = u - mp.log(size)
    held = max(z, mp.log(y / most - 1)) if y > most else z
    return size * mp.log1p(mp.exp(z)) + y * mp.log1p(mp.exp(-held)) + most * (held - z)


# Each loss, its largest response, and its definition in mpmath.
LOSSES = {
    "logistic": (SoftLoss(), 1, lambda u, y: mp.log1p(mp.exp(u)) - y * u),
    "negative binomial": (
        SoftLoss(0.3, 1.0),
        1e9,
        lambda u, y: (y + 0.3) * mp.log1p(mp.exp(u) / 0.3) - y * u,
    ),
    "capped Poisson": (
        CappedPoissonLoss(10**9),
        1e9,
        lambda u, y: (mp.exp(u) if u < mp.log(10**9) else 10**9 * (1 + u - mp.log(10**9))) - y * u,
    ),
    "clipped count": (ClippedCountLoss(0.3, 2.0), 5, lambda u, y: clipped_count(u, y, 0.3, 2)),
    "large count": (ClippedCountLoss(5.0, 42.0), 1e9, lambda u, y: clipped_count(u, y, 5, 42)),
    "huber": (HuberLoss(0.7, 0.3), 3, lambda u, y: huber(u, y, mp.mpf(0.7), 0.3)),
    "nearly squared": (HuberLoss(1e30, 1e-20), 1e-9, lambda u, y: huber(u, y, mp.mpf(1e30), 1e-20)),
}


def seeded(monkeypatch, model, records, count=20):
    monkeypatch.setattr(uniform, "random_bytes", random.Random(0).randbytes)
    return draws(model, records, count)


def test_a_sum_has_no_round_off():
    rng = np.random.default_rng(0)
    values = rng.normal(size=500) * 10.0 ** rng.integers(-320, 30, 500)
    assert exact_sum(values) == sum(map(Fraction, values.tolist()))
    assert exact_sum(values[:0]) == 0


def test_products_have_no_round_off():
    rng = np.random.default_rng(0)
    rows = np.c_[np.ones(70_000), rng.uniform(-1, 1, 70_000), np.full(70_000, -1 + 2.0**-31)]
    whole = np.array([[int(one * 2**30) for one in row] for row in rows.tolist()], dtype=object)
    assert (exact_products(rows) * 2**60 == whole.T @ whole).all()


@pytest.mark.parametrize(
    "model",
    [
        posterior.GaussianMean(column="y", clip=(-1, 1), prior_scale=1),
        REGRESSIONS["linear"][0],
        replace(REGRESSIONS["ball"][0], feature_norm=1.1),
    ],
    ids=["mean", "linear", "ball"],
)
def test_the_order_of_the_records_changes_no_bit(model, monkeypatch):
    records = np.random.default_rng(0).uniform(-1, 1, (3000, len(model._fields())))
    first, second = (seeded(monkeypatch, model, one) for one in (records, records[::-1]))
    assert (first == second).all()


def test_a_mean_from_an_engines_sums_is_that_of_its_records(monkeypatch):
    model = posterior.GaussianMean(column="y", clip=(3, 11), prior_scale=1, prior_mean=4.1)
    scaled = np.random.default_rng(0).integers(-(2**30), 2**30, 999) / 2**30
    expected = seeded(monkeypatch, model, 7 + 4 * scaled, 1)
    monkeypatch.setattr(uniform, "random_bytes", random.Random(0).randbytes)
    sums = Sums(999, exact_products(np.c_[np.ones(999), scaled]))
    assert model._draws(sums, 1) == [{"mean": expected[0, 0]}]


@pytest.mark.parametrize("norm", [None, 0.3, 1.7, math.sqrt(11)])
def test_each_stored_record_is_exactly_within_its_bound(norm, monkeypatch):
    rng, seen = np.random.default_rng(0), []
    records = np.c_[rng.uniform(-0.1, 0.5, (200, 10)), rng.uniform(-1, 1, 200)]
    records[:2] = [[math.inf], [-1e308]]
    keys = {"column": "y", "clip": (0.1, 0.7), "prior_scale": 1, "tempering": 0.1}
    keys |= {"features": {f"x{at}": (0.1, 0.3) for at in range(10)}, "feature_norm": norm}
    model = posterior.Huber(**keys)
    monkeypatch.setattr(lipschitz, "draws_from", lambda objective, *_: seen.append(objective) or [])
    model._draws(records, 1)
    limit = Fraction(model._norm) ** 2
    for row, weight in zip(seen[0].x.tolist(), seen[0].weights.tolist(), strict=True):
        assert sum((Fraction(one) * Fraction(weight) / Fraction(0.1)) ** 2 for one in row) <= limit

    monkeypatch.setattr(
        posterior.LinearRegression, "_sample_from_sums", lambda _, sums, __: [sums.totals]
    )
    for record in records[:40]:
        (totals,) = posterior.LinearRegression(**keys, total_rows=9)._draws(record[None], 1)
        assert 0 < np.trace(totals[:-1, :-1]) <= limit
        assert totals[-1, -1] <= 1


def random_objective(name, rng, rows, size):
    loss, most, _ = LOSSES[name]
    y = rng.uniform(-1 if isinstance(loss, HuberLoss) else 0, 1, rows) * most
    return Objective(loss, rng.uniform(-1, 1, (rows, size)), y, rng.uniform(0, 3, rows), 2.0)


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("reach", [1e-9, 1, 20, 1e4])
def test_the_floats_enclose_high_precision(name, reach):
    rng, loss = np.random.default_rng(0), LOSSES[name][2]
    for rows in (1, 1, 1, 1, 1, 300):
        objective, point = random_objective(name, rng, rows, 3), rng.normal(size=3) * reach
        site = Site(objective, lambda point=point: balls(point) / 3)
        with mp.workprec(300), Precision(200):
            x, y = mp.matrix(objective.x.tolist()), list(map(mp.mpf, objective.y))
            u, step = x * (mp.matrix(point.tolist()) / 3), mp.mpf(2) ** -90
            below, at, above = (
                np.array([loss(a + away, b) for a, b in zip(u, y, strict=True)])
                for away in (-step, 0, step)
            )
            fit, exact = arb(at @ objective.weights), objective.exact_fit(site.point())
            assert site.rough_fit.contains(fit)
            assert exact.contains(fit)
            assert exact.rad() < site.rough_fit.rad() * 1e-30
            pull, error = site.pull()
            slopes = (above - below) / (2 * step) * objective.weights
            assert max(abs(slopes @ objective.x - pull)) <= error
            curvatures = (above - 2 * at + below) / step**2
            assert (curvatures <= objective.loss.most_curvature(objective.y) * (1 + 1e-9)).all()
            if not isinstance(objective.loss, ClippedCountLoss):
                assert (site.least_curvatures(0.0) <= curvatures + 1e-15).all()


def test_a_record_at_a_kink_is_given_no_curvature():
    y = np.array([0.3, np.nextafter(0.3, 0), 0.2])
    objective = Objective(HuberLoss(0.3, 1.0), np.ones((3, 1)), y, np.ones(3), 1.0)
    site = Site.at(objective, np.zeros(1))
    assert site.least_curvatures(0.0) == pytest.approx([0, 0, 1])
    assert not site.least_curvatures(0.1).any()


@pytest.mark.parametrize("name", CONVEX)
@pytest.mark.parametrize(("scale", "miss"), [(5.0, 0), (5.0, 0.05), (1e7, 0)])
def test_the_envelope_is_never_under_the_density(name, scale, miss):
    """The last column repeats the first, so that only the prior curves one direction."""
    model, data, rng = REGRESSIONS[name][0], np.array(data_for(name)), np.random.default_rng(0)
    x = model._design(data[:, :1])[:, [0, 1, 0]]
    objective = Objective(model._loss, x, data[:, 1], np.full(30, 20.0), scale)
    mode, slack = Site.at(objective, convex.near_mode(objective) + miss), []

    def energy(point):
        return objective.exact_fit(point) + squared_norm(point) / scale / scale / 2

    for envelope in envelopes(objective, mode):
        with Precision():
            least = energy(mode.point())
            for step in map(balls, rng.normal(size=(80, 3)) * np.geomspace(0.1, 99, 80)[:, None]):
                rise = energy(mode.point() + times(envelope.root, step)) - least
                slack.append(rise - envelope.base - envelope.steepness * squared_norm(step).sqrt())
    assert all(one > 0 for one in slack)
    assert miss or min(map(float, slack)) < 1


@pytest.mark.parametrize("strength", [0.1, 10])
@pytest.mark.parametrize("width", [1e-20, 1e-9, 1e9, 1e20])
def test_the_trials_that_a_draw_needs_do_not_depend_on_the_units(width, strength):
    rng = np.random.default_rng(0)
    x = np.c_[np.ones(5000), rng.uniform(-1, 1, (5000, 4))]
    y = 0.2 * x[:, 1] + rng.normal(0, 0.1, 5000)

    def log_trials(unit):
        features = dict.fromkeys("abcd", (-1, 1))
        model = posterior.Huber(column="y", clip=(0, unit), features=features, tempering=strength)
        model = model._scaled(strength)
        weights = np.full(len(y), model.tempering)
        objective = Objective(model._loss, x, y * unit, weights, model.prior_scale)
        mode = Site.at(objective, convex.near_mode(objective))
        return tightest_envelope(objective, mode)[1]

    assert log_trials(width) == pytest.approx(log_trials(1), abs=1e-3)
    assert log_trials(width) < math.log(10)


@pytest.mark.parametrize("size", [1, 4])
def test_a_least_singular_value_is_bounded_from_below(size):
    rng = np.random.default_rng(0)
    for noise in (0, 1e-9, 0.01, 1):
        columns = np.linalg.qr(rng.normal(size=(9, size)))[0] + noise * rng.normal(size=(9, size))
        columns *= 10.0 ** rng.integers(-9, 9, size)
        with mp.workprec(300):
            true = min(mp.svd_r(mp.matrix(columns.tolist()), compute_uv=False))
        found = _least_singular_value(columns.T @ columns, 9)
        assert true * (1 - 20 * noise - 1e-12) <= found <= true


@pytest.mark.parametrize("name", CONVEX)
@pytest.mark.parametrize("by_chain", [False, True])
def test_balls_alone_give_the_same_bits_as_floats(name, by_chain, monkeypatch):
    model, calls = replace(REGRESSIONS[name][0], total_variation=1e-3 * by_chain), []
    exact_fit = Objective.exact_fit
    monkeypatch.setattr(convex, "_within", lambda *_: None)
    monkeypatch.setattr(Objective, "exact_fit", lambda *args: calls.append(1) or exact_fit(*args))
    fast = seeded(monkeypatch, model, data_for(name), 10)
    assert not calls
    monkeypatch.setattr("leakbound.posterior._samplers.objective._LARGEST_SPAN", 0)
    assert (seeded(monkeypatch, model, data_for(name), 10) == fast).all()
    assert len(calls) > 10


@pytest.mark.slow
@pytest.mark.parametrize("name", ["logistic", "ball"])
def test_a_regression_that_is_refined_at_every_decision(name, monkeypatch):
    monkeypatch.setattr(lazy, "FIRST_PRECISION", 8)
    data, (grid, log_density) = data_for(name), regression_grid(name, 2.2, 401)
    assert_follows(draws(REGRESSIONS[name][0], data, 600), grid, log_density(data))


@pytest.mark.slow
def test_a_wrong_gradient_does_not_bias_a_proximal_draw(monkeypatch):
    objective = Objective(SoftLoss(), np.ones((4, 1)), np.ones(4), np.ones(4), 1.0)
    pull = Site.pull
    monkeypatch.setattr(Site, "pull", lambda site: (pull(site)[0] + 1, 1.0))
    monkeypatch.setattr(proximal, "_SLACK", Fraction(1, 2))
    drawn = [
        nearest_floats(
            proximal.proximal_draw(objective, lambda: balls(np.ones(1)), Fraction(1, 2), 0.5)
        )[0]
        for _ in range(1500)
    ]
    grid = np.linspace(-5, 7, 20_001)
    masses = np.cumsum(np.exp(-4 * np.logaddexp(0, -grid) - (grid - 1) ** 2))
    assert stats.kstest(np.interp(drawn, grid, masses / masses[-1]), "uniform").pvalue > 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("distance", [1e-3, 1e-300])
def test_the_chain_keeps_to_its_distance(distance):
    """With a squared loss the chain is normal, so its divergence has a closed form."""
    objective = Objective(HuberLoss(1e9, 1.0), np.ones((8, 1)), np.ones(8), np.ones(8), 0.5)
    chain = convex.Chain(objective, Site.at(objective, np.array([5.0])), distance)
    with mp.workprec(4000):
        stride, total = mp.mpf(chain._stride), 8 + 4
        mean, variance = mp.mpf(5), mp.mpf(chain._first_variance.numerator)
        variance /= chain._first_variance.denominator
        for _ in range(chain.steps):
            left = 1 / (total + 1 / stride)
            mean = left * (8 + mean / stride)
            variance = left + (left / stride) ** 2 * (variance + stride)
        ratio = variance * total
        divergence = (ratio - 1 - mp.log(ratio) + total * (mean - mp.mpf(8) / total) ** 2) / 2
        assert mp.sqrt(divergence / 2) <= distance / 2
    *_, (_, point) = chain.states()
    state = chain._rounded(point)
    with Precision(4000):
        moved = abs(state[0] - point()[0])
        assert moved / (2 * arb(chain._stride).sqrt()) * chain.steps < distance / 2


def test_a_rough_whitening_does_not_bias_a_normal_draw(monkeypatch):
    monkeypatch.setattr("leakbound.posterior._samplers.normal._SLACK", Fraction(1))
    data, (grid, log_density) = data_for("linear"), regression_grid("linear", 2.2, 201)
    assert_follows(draws(REGRESSIONS["linear"][0], data, 1000), grid, log_density(data))


def test_a_normal_draw_of_any_condition_number():
    """The data fix the sum of two coefficients 1e45 times better than the prior their gap."""
    big = Fraction(10**60)
    normal = Normal(np.full((2, 2), big), np.full(2, 3 * big), Fraction(1, 10**30), None)

    def standardised(point):
        return lambda: [(point().sum() - 3) * 10**30, (point()[0] - point()[1]) / (2**0.5 * 1e15)]

    drawn = np.array([nearest_floats(standardised(normal.draw())) for _ in range(500)])
    assert min(stats.kstest(drawn, "norm").pvalue) > 1e-4


@pytest.mark.parametrize("name", REGRESSIONS)
@pytest.mark.parametrize("records", [[], [(5e-324, 0)], [(math.inf, 1), (-1e308, 0)] * 9])
def test_no_table_makes_a_sampler_fail_or_warn(name, records):
    with np.errstate(all="raise"):
        assert np.isfinite(draws(REGRESSIONS[name][0], records, 2)).all()


def test_shapes_far_too_small_for_floats_still_give_a_corner():
    model = posterior.Dirichlet(column="c", prior=[1e-300, 3e-300])
    drawn = draws(model, [], 200)
    assert set(map(tuple, drawn.tolist())) == {(0, 1), (1, 0)}
    assert stats.binomtest(int(drawn[:, 0].sum()), 200, 0.25).pvalue > 1e-4
