"""Membership inference on the bits of a draw. It refutes floating-point samplers, and not ours."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from fractions import Fraction

import numpy as np
import pytest
from scipy.special import ndtr, ndtri

import leakbound as lb
import released_samplers as released
from leakbound import posterior, release
from leakbound._noise.real import normals, uniforms
from leakbound._schema.kinds import MODELS
from leakbound.posterior._chain import descent, whitening
from leakbound.posterior._chain.stage import StageSampler
from leakbound.posterior._samplers import convex
from leakbound.posterior._samplers.exact_sums import exact_products
from leakbound.posterior._samplers.noisy_sums import noisy_sums

pytestmark = pytest.mark.usefixtures("seeded_noise")


@dataclass
class Attack:
    """`is_member` guesses from each draw whether the table had the extra record."""

    model: posterior.Model
    without: np.ndarray
    member: np.ndarray
    is_member: Callable
    float_sampler: Callable
    runs: int
    neighbors: lb.Neighbors = field(default_factory=lb.Neighbors.add_remove)
    exact_step: Callable | None = None
    """The step that is audited, where the draw is only a function of its output."""

    def refutes(self, sample):
        found = [
            int(self.is_member(sample(self.model, records, self.runs)).sum())
            for records in (self.without, self.member)
        ]
        return lb.audit(
            self.model.mechanism(neighbors=self.neighbors),
            false_positives=found[0],
            negatives=self.runs,
            false_negatives=self.runs - found[1],
            positives=self.runs,
            confidence=0.999,
        ).refuted


def exact_sampler(model, records, count):
    return np.array([list(one.values()) for one in model._draws(records, count)])


def is_inverse_normal(values, scaled, deviation):
    """Whether each is `scaled` of plus or minus a normal quantile of 52 random bits."""
    near = np.floor(ndtr(np.stack([values, -values]) / deviation) * 2.0**52)[..., None]
    possible = scaled(ndtri((near + np.arange(-40, 41) + 0.5) * 2.0**-52))
    return (np.abs(possible) == np.abs(values)[:, None]).any(axis=(0, 2))


def is_not_the_remainder(drawn):
    return np.array([a != 1 - math.fsum([b, c]) for a, b, c in drawn.tolist()])


def exact_sum_of_categories():
    """The likeliest category was given exactly 1 minus the rest."""
    model = posterior.Categorical(column="x", categories=3).calibrated(lb.PureDP(epsilon=0.1))
    tied = np.arange(150.0)[:, None] % 3
    return Attack(model, tied, np.r_[tied, [[1]]], is_not_the_remainder, released.categorical, 300)


def low_bits_of_a_shape():
    """A gamma sampler's constant, shape - log 4, rounds another way just above a power of two."""
    model = posterior.Dirichlet(column="x", prior=[2.0**54, 2.0**120], tempering=4)

    def is_low(drawn):
        return (drawn[:, 0] * 2.0**66 - 1) * 2.0**27 < -1.7

    return Attack(model, np.empty((0, 1)), np.zeros((1, 1)), is_low, released.dirichlet, 8000)


def inverted_mean():
    """With a sum of zero, the draw was a deviation times one of 2^52 quantiles."""
    neighbors, zeros = lb.Neighbors.replace(), np.zeros((1000, 1))
    model = posterior.GaussianMean(column="x", clip=(-1, 1), min_rows=1000, prior_scale=10)
    model = model.calibrated(lb.ApproxDP(epsilon=0.1, delta=1e-9), neighbors=neighbors)
    variance, count = map(float, model._worth())
    deviation = math.sqrt(variance / (count + 1000))

    def is_impossible(drawn):
        return ~is_inverse_normal(drawn[:, 0], lambda z: deviation * z, deviation)

    member = np.r_[[[1.0]], zeros[1:]]
    return Attack(model, zeros, member, is_impossible, released.gaussian_mean, 2000, neighbors)


def empty_level(**form):
    """The coefficient of a level that nobody has was the prior's own invertible draw."""
    model = posterior.LinearRegression(
        column="y", clip=(0, 1), features={"x": (0, 1)}, factors={"f": ["a", "b", "rare"]}, **form
    ).calibrated(lb.ApproxDP(epsilon=0.5, delta=1e-6))
    rng, precision = np.random.default_rng(0), model.prior_scale**-2
    without = np.c_[rng.random(500), rng.integers(0, 2, 500), rng.random(500)]

    def is_impossible(drawn):
        return ~is_inverse_normal(
            drawn[:, -1], lambda z: np.sqrt(precision) * z / precision, model.prior_scale
        )

    member = np.r_[without, [[0.5, 2, 0.5]]]
    return Attack(model, without, member, is_impossible, released.linear, 500)


def low_digits(model, response, float_sampler=released.envelope, runs=2000):
    """The draw was the mode plus a step, so one near zero lacked its last digits."""
    model, member = model.calibrated(lb.GDP(mu=0.5)), np.array([[response]], dtype=float)
    mode = convex.near_mode(released.objective_of(model, member))[0]

    def is_possible(drawn):
        return mode + (drawn[:, 0] - mode) == drawn[:, 0]

    return Attack(model, member[:0], member, is_possible, float_sampler, runs)


def joint_categories():
    """As for one column. The first cell is the likeliest once it has the extra record."""
    model = posterior.Categorical(columns={"a": [0, 1], "b": [0, 1]})
    tied = np.array([(0, 1), (0, 0), (1, 0), (1, 1)] * 40 + [(0, 1)], dtype=float)

    def float_sampler(model, records, count):
        return released.categorical(model, records @ [[2], [1]], count)

    def is_remainder(drawn):
        return np.array([first == 1 - math.fsum(rest) for first, *rest in drawn.tolist()])

    member = np.r_[tied, [[0, 0]]]
    model = model.calibrated(lb.PureDP(epsilon=0.1))
    return Attack(model, tied, member, is_remainder, float_sampler, 300)


def inverted_means(**scales):
    """With sums of zero, the noise would be a deviation times one of 2^52 quantiles."""
    model = posterior.MultivariateMean(columns=dict.fromkeys("ab", (-1, 1)), **scales)
    zeros, neighbors = np.zeros((99, 2)), lb.Neighbors.replace()
    variance, count = map(float, model._worth())
    deviation = math.sqrt(variance / (count + 99))

    def float_sampler(model, records, runs):
        return records.sum(axis=0) / (count + 99) + deviation * normals(runs, 2)

    def is_impossible(drawn):
        return ~is_inverse_normal(drawn[:, 0], lambda z: deviation * z, deviation)

    member = np.r_[[[1.0, 1.0]], zeros[1:]]
    return Attack(model, zeros, member, is_impossible, float_sampler, 1500, neighbors)


def inverted_sum(model, deviation, exact_step):
    """The same for the first noisy sum of a table with no records, or with one."""

    def float_sampler(model, records, runs):
        return len(records) + deviation * normals(runs, 1)

    def is_impossible(drawn):
        return ~is_inverse_normal(drawn[:, 0], lambda z: deviation * z, deviation)

    def step(model, records, runs):
        return np.array([exact_step(records)[:1] for _ in range(runs)])

    member = np.ones((1, 1))
    return Attack(model, member[:0], member, is_impossible, float_sampler, 1500, exact_step=step)


def float_stage(model, records, count):
    """The mode plus a step, accepted by the losses' height above their tangent."""
    objective, drawn = released.objective_of(model, records), []
    mode = convex.near_mode(objective)
    while len(drawn) < count:
        step = normals(len(mode))
        point = mode + objective.scale * step
        height = objective.energy(point) - objective.energy(mode) - step @ step / 2
        if -np.log(uniforms(1)[0]) > height:
            drawn.append(point)
    return np.array(drawn)


def exact_stage(model, records, count):
    sampler = StageSampler(released.objective_of(model, records))
    return np.array([sampler.draw(np.zeros(1)) for _ in range(count)])


INTERCEPT = {"column": "y", "features": {}, "tempering": 1}
ATTACKS = {
    "categorical": exact_sum_of_categories,
    "dirichlet": low_bits_of_a_shape,
    "gaussian mean": inverted_mean,
    "linear": lambda: empty_level(total_rows=1000, tempering=0.01),
    "linear in a ball": lambda: empty_level(coefficient_norm=5, tempering=0.01),
    "logistic": lambda: low_digits(posterior.Logistic(**INTERCEPT), 1),
    "huber": lambda: low_digits(posterior.Huber(**INTERCEPT, clip=(-1, 1)), 1),
    "negative binomial": lambda: low_digits(posterior.CountRegression(**INTERCEPT, max_count=9), 9),
    "capped Poisson": lambda: low_digits(
        posterior.CountRegression(**INTERCEPT, max_count=9, family="capped_poisson"), 9
    ),
    "multinomial": lambda: low_digits(
        posterior.Multinomial(**INTERCEPT, categories=2), 0, float_stage
    ),
    "joint categories": joint_categories,
    "several means": lambda: inverted_means(prior_scale=1, tempering=0.001, min_rows=99),
    "a chain's stage": lambda: replace(
        low_digits(posterior.Logistic(**INTERCEPT), 1, float_stage), exact_step=exact_stage
    ),
    "a chain's moments": lambda: inverted_sum(
        posterior.Logistic(mu=0.125),
        8.0,
        lambda x: whitening.noisy_moments(whitening.moments(x, 1.0), Fraction(1, 64))[0],
    ),
    "a regression's noisy sums": lambda: inverted_sum(
        posterior.LinearRegression(clip=(0, 1), mu=0.125),
        math.sqrt(64 / 0.51),
        lambda x: noisy_sums(exact_products(np.c_[x, x]), Fraction(1), Fraction(1, 8)).pulls,
    ),
}


@pytest.mark.parametrize("name", ATTACKS)
@pytest.mark.slow
def test_an_audit_of_the_bits_refutes_only_the_float_sampler(name):
    attack = ATTACKS[name]()
    assert attack.refutes(attack.float_sampler)
    assert not attack.refutes(attack.exact_step or exact_sampler)


FITS = [
    posterior.Logistic(column="y", features={}, mu=0.5),
    posterior.Multinomial(column="y", features={}, categories=2, mu=0.5),
    posterior.LinearRegression(column="y", features={}, clip=(0, 1), mu=0.5),
    posterior.MultivariateMean(columns={"y": (0, 1)}, mu=0.5),
    posterior.LossRegression(
        loss=lambda u, y: abs(u - y), column="y", clip=(0, 1), features={}, mu=0.5
    ),
]
ON_A_GRID = [
    posterior.GridCategorical(column="y", grid=[[0.99, 0.01], [0.01, 0.99]], tempering=0.05),
    posterior.GridModel(
        log_likelihood=lambda record, at: -5 * abs(record["y"] - at["centre"]),
        clip=(-5, 0),
        grid={"centre": [0, 1]},
        features={"y": (0, 1)},
        tempering=0.05,
    ),
]


@pytest.mark.parametrize("model", FITS, ids=lambda model: model._kind)
@pytest.mark.slow
def test_an_audit_of_a_whole_fit_refutes_only_one_that_spends_too_much(model, monkeypatch):
    monkeypatch.setattr(descent, "_BURN_IN", (2, 2, 8))
    monkeypatch.setattr(descent, "_LAST", (2, 2, 16))
    middle = 0 if isinstance(model, posterior.Logistic | posterior.Multinomial) else 0.5

    def is_high(drawn):
        return drawn[:, -1] > middle

    def is_even(drawn):
        return np.frexp(drawn[:, -1])[0] * 2.0**52 % 1 == 0

    def spendthrift(model, records, count):
        return exact_sampler(replace(model, mu=9), records, count)

    member = np.ones((1, 1))
    attack = Attack(model, member * 0, member, is_high, spendthrift, 250, lb.Neighbors.replace())
    assert attack.refutes(spendthrift)
    assert not attack.refutes(exact_sampler)
    assert not Attack(model, member[:0], member, is_even, spendthrift, 250).refutes(exact_sampler)


@pytest.mark.parametrize("model", ON_A_GRID, ids=lambda model: model._kind)
@pytest.mark.slow
def test_an_audit_of_a_draw_from_a_grid_refutes_only_one_that_spends_too_much(model):
    def spendthrift(model, records, count):
        return exact_sampler(replace(model, tempering=1), records, count)

    def is_high(drawn):
        return drawn[:, -1] > 0.5

    member = np.ones((1, 1))
    attack = Attack(model, member * 0, member, is_high, spendthrift, 1000, lb.Neighbors.replace())
    assert attack.refutes(spendthrift)
    assert not attack.refutes(exact_sampler)


@pytest.mark.slow
def test_every_model_is_audited():
    models = [*(make().model for make in ATTACKS.values()), *FITS, *ON_A_GRID]
    assert {model._kind for model in models} == {
        kind for kind, model in MODELS.items() if issubclass(model, posterior.Model)
    }


@pytest.mark.slow
def test_an_audit_of_the_proximal_sampler_refutes_only_the_float_sampler(monkeypatch):
    """The last step added two floats, and how often they cancelled depended on the records."""
    monkeypatch.setattr(convex, "_within", lambda *_: None)
    model = posterior.Huber(
        **INTERCEPT, clip=(-1, 1), threshold=0.01, prior_scale=0.5, total_variation=1e-4
    )

    def is_even(drawn):
        return np.frexp(drawn[:, 0])[0] * 2.0**52 % 1 == 0

    attack = Attack(model, np.empty((0, 1)), np.ones((1, 1)), is_even, released.chain, 700)
    assert attack.refutes(released.chain)
    assert not attack.refutes(exact_sampler)


def test_one_release_of_many_draws_does_not_show_the_commonest_category(publish):
    cost, tied = lb.PureDP(epsilon=0.1), ["a", "b", "c"] * 50
    model = posterior.Categorical(column="x", categories=["a", "b", "c"])
    query, found = release.Posterior(name="q", model=model, draws=200), []
    for rows in (tied, [*tied, "b"]):
        draws = publish({"x": rows}, query, cost=cost).queries["q"].draws
        drawn = np.array([list(draw.parameters.values()) for draw in draws])
        found.append(int(is_not_the_remainder(drawn).sum()))
    assert min(found) > 20
    assert not lb.audit(
        cost,
        false_positives=found[0],
        negatives=200,
        false_negatives=200 - found[1],
        positives=200,
        confidence=0.999,
    ).refuted
