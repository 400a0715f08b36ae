"""Renyi divergences of orders between 0 and 1."""

import math

import mpmath as mp
import numpy as np
import pytest

import leakbound as lb
from every_mechanism import EVERY_MECHANISM
from leakbound import tradeoff

ORDERS = (1e-9, 0.2, 0.5, 0.8, 1 - 1e-9)


@pytest.fixture(autouse=True)
def high_precision():
    with mp.workdps(60):
        yield


def divergence(p, q, order):
    a, totals = mp.mpf(order), mp.fsum(p) ** order * mp.fsum(q) ** (1 - mp.mpf(order))
    terms = (mp.mpf(one) ** a * mp.mpf(other) ** (1 - a) for one, other in zip(p, q, strict=True))
    return mp.log(mp.fsum(terms) / totals) / (a - 1)


def holds(bounds, value, width):
    return bounds.lower <= value <= bounds.upper and bounds.lower >= bounds.upper * (1 - width)


@pytest.mark.parametrize("seed", range(12))
def test_finite_pairs_with_and_without_zeros(seed):
    rng = np.random.default_rng(seed)
    p, q = rng.dirichlet(np.full(5, 0.05 if seed % 3 else 3), 2)
    p[: seed % 2], q[5 - seed % 4 :] = 0, 0
    p, q = (p / p.sum()).tolist(), (q / q.sum()).tolist()
    curve = tradeoff.from_distributions(p, q)
    for order in ORDERS:
        assert holds(curve.renyi(order), divergence(p, q, order), 1e-8)
        assert holds(curve.inverse().power(7).renyi(order), 7 * divergence(q, p, order), 1e-8)


@pytest.mark.parametrize("shift", [1e-5, 1, 300])
@pytest.mark.parametrize("order", [0.01, 0.5, 0.9])
def test_laplace_and_gaussian_noise_have_their_closed_forms(shift, order):
    a, t = mp.mpf(order), mp.mpf(shift)
    if order == 0.5:
        integral = mp.exp(-t / 2) * (1 + t / 2)
    else:
        integral = (a * mp.exp((a - 1) * t) + (a - 1) * mp.exp(-a * t)) / (2 * a - 1)
    width = 1e-6 if shift == 1 else 1e-4
    assert holds(tradeoff.laplace(shift).renyi(order), mp.log(integral) / (a - 1), width)
    assert holds(tradeoff.gaussian(shift).renyi(order), a * t * t / 2, 1e-13)


@pytest.mark.parametrize("order", [0.1, 0.8])
def test_a_guarantee_takes_the_worse_direction(order):
    x = np.arange(-20, 20, 1 / 16)
    without = np.exp(-x * x / 2)
    with_it = 0.9 * without + 0.1 * np.exp(-((x - 1) ** 2) / 2)
    worse = max(divergence(without, with_it, order), divergence(with_it, without, order))
    run = lb.dpsgd(noise_multiplier=1, sample_rate=0.1, steps=30)
    assert holds(lb.account(run).renyi(order), 30 * worse, 1e-3)


def test_a_delta_costs_a_finite_amount_and_no_noise_an_infinite_one():
    level = lb.account(lb.Declared(lb.ApproxDP(epsilon=0, delta=0.25)))
    assert holds(level.renyi(0.5), -2 * mp.log(0.75), 1e-9)
    assert lb.account(lb.Gaussian(sigma=0)).renyi(0.5).lower == math.inf
    assert lb.account(lb.compose()).renyi(0.5).upper == 0


def test_the_lower_bound_of_a_bounded_range_is_one_that_two_outcomes_have():
    found, e = lb.account(lb.BoundedRange(epsilon=2)).renyi(0.5), math.exp(2)
    pairs = (([w, 1], [w * e, 1]) for w in np.geomspace(1 / e, 1, 41))
    most = max(divergence(p, q, 0.5) for p, q in pairs)
    assert 0.99 * most <= found.lower <= most * (1 + 1e-9) <= found.upper


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:the Renyi divergence lies in")
@pytest.mark.parametrize("name", EVERY_MECHANISM)
def test_it_lies_between_the_advantage_and_the_kl_divergence(name):
    guarantee = lb.account(EVERY_MECHANISM[name])
    found, advantage = guarantee.renyi(0.5), guarantee.advantage()
    # These are the inequalities between the Hellinger distance and the total variation.
    assert -math.log1p(-(advantage.lower**2)) <= found.upper < math.inf
    assert found.lower <= min(-2 * math.log1p(-advantage.upper), guarantee.renyi(1).upper)


@pytest.mark.parametrize("order", [0, -1, math.nan, "1"])
def test_the_order_must_be_above_zero(order):
    for asked in (tradeoff.gaussian(1), lb.account(lb.Gaussian(sigma=1))):
        with pytest.raises(lb.LeakboundError, match="order must be a number"):
            asked.renyi(order)
