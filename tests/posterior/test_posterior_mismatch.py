"""A chain reaches the non-private fit, however badly its declared constants suit the records."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit

from leakbound import posterior
from test_posterior_draws import draws

pytestmark = pytest.mark.usefixtures("seeded_noise")
ROWS, EPSILON_1 = 4000, 0.2367
"""The second is the mu of epsilon 1 at delta 1e-6."""


def softplus(u):
    return np.logaddexp(0, u)


# For each kind: the model, its responses, and the loss and slope that it minimises.
KINDS = {
    "logistic": (
        posterior.Logistic,
        lambda u, rng: 1.0 * (rng.logistic(size=ROWS) < u),
        lambda u, y: (softplus(u) - y * u, expit(u) - y),
    ),
    "squares": (
        posterior.Huber,
        lambda u, rng: u + rng.normal(size=ROWS),
        lambda u, y: ((u - y) ** 2 / 2, u - y),
    ),
    "median": (
        posterior.Huber,
        lambda u, rng: u + rng.exponential(size=ROWS),
        lambda u, y: (np.hypot(u - y, 1e-3), (u - y) / np.hypot(u - y, 1e-3)),
    ),
    "counts": (
        posterior.CountRegression,
        lambda u, rng: rng.poisson(np.exp(u) * rng.gamma(5, 1 / 5, ROWS)),
        lambda u, y: ((y + 5) * softplus(u - np.log(5)) - y * u, (y + 5) / (1 + 5 / np.exp(u)) - y),
    ),
    "poisson": (
        lambda **keys: posterior.CountRegression(**keys, family="capped_poisson"),
        lambda u, rng: rng.poisson(np.exp(u)),
        lambda u, y: (np.exp(u) - y * u, np.exp(u) - y),
    ),
    "overdispersed": (
        posterior.CountRegression,
        lambda u, rng: rng.poisson(np.exp(u) * rng.exponential(size=ROWS)),
        lambda u, y: (np.exp(u) - y * u, np.exp(u) - y),
    ),
}


def error(kind, mu, count, intercept=0, effect=1, middle=0, bounds=(-5, 5), **keys):
    """The root mean square distance from the non-private predictions, over the effect's size.

    It is the median over `count` draws.
    """
    (make, respond, loss), rng = KINDS[kind], np.random.default_rng(0)
    x = np.c_[np.ones(ROWS), rng.normal(size=(ROWS, 2)).clip(-4, 4)]
    true = np.array([intercept, 0.8 * effect, -0.6 * effect])
    y = respond(x @ true, rng)

    def mean_loss(b):
        value, slope = loss(x @ b, y)
        return value.mean(), slope @ x / ROWS

    best = x @ minimize(mean_loss, true, jac=True, options={"gtol": 1e-9}).x
    x[:, 1:] += middle
    model = make(column="y", features={"a": bounds, "b": bounds}, mu=mu, **keys)
    found = draws(model, np.c_[x[:, 1:], y], count)
    return np.median(np.sqrt(np.mean((found @ x.T - best) ** 2, axis=1))) / effect


# The kind, its keys, and the error that is allowed at epsilon 1.
CASES = {
    "tiny threshold": ("median", {"clip": (-9, 19), "threshold": 1e-12}, 0.1),
    "huge threshold": ("squares", {"clip": (-9, 9), "threshold": 1e12}, 0.1),
    "loose clip": ("squares", {"clip": (0, 1e9), "intercept": 500}, 0.1),
    "loose max_count": ("counts", {"max_count": 10**9, "intercept": 1}, 0.3),
    "loose cap": ("poisson", {"max_count": 10**9, "intercept": 1}, 0.3),
    "huge size": ("overdispersed", {"max_count": 10**4, "size": 1e30}, 0.5),
    "large counts": ("counts", {"max_count": 10**7, "intercept": 8}, 0.1),
    "far prior mean": ("logistic", {"prior_mean": {"a": -1e9, "intercept": 500}}, 0.1),
    "steep prior mean": ("logistic", {"prior_mean": {"a": 80, "b": -60}}, 0.1),
    "far prior count": ("counts", {"max_count": 99, "prior_mean": {"intercept": -99}}, 0.3),
    "strong effects": ("logistic", {"effect": 12}, 0.45),
    "strong counts": ("counts", {"max_count": 10**6, "effect": 2}, 0.3),
    "rare label": ("logistic", {"intercept": -5.5, "effect": 1.5}, 0.8),
    "loose features": ("logistic", {"bounds": (-1e9, 1e9), "middle": 2000}, 0.12),
    "all at once": (
        "median",
        {"clip": (-1e6, 1e6), "threshold": 1e-6, "bounds": (0, 1e5), "middle": 9}
        | {"prior_mean": {"b": 1e4}},
        0.1,
    ),
}
QUICK = ["loose max_count", "far prior mean", "all at once"]


@pytest.mark.parametrize(
    "name", [pytest.param(one, marks=[] if one in QUICK else pytest.mark.slow) for one in CASES]
)
def test_at_epsilon_1_a_chain_is_near_the_fit(name):
    kind, keys, most = CASES[name]
    assert error(kind, EPSILON_1, 3, **keys) < most


@pytest.mark.parametrize("name", CASES)
@pytest.mark.slow
def test_with_plenty_of_budget_a_chain_reaches_the_fit(name):
    kind, keys, _ = CASES[name]
    assert error(kind, 1000, 1, **keys) < 0.02


def test_a_feature_that_seems_constant_keeps_its_bounds():
    """Narrowing to the zeros would give the few other records a huge coefficient of pure noise."""
    rng = np.random.default_rng(0)
    model = posterior.Logistic(column="y", features={"x": (0, 1)}, mu=EPSILON_1)
    records = np.c_[np.arange(ROWS) < 5, rng.integers(0, 2, ROWS)]
    assert np.abs(draws(model, records, 3)).max() < 20
