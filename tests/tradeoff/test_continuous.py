"""Curves of two continuous distributions, against closed forms, fine bins and quadrature."""

import math
from decimal import Decimal
from fractions import Fraction
from itertools import pairwise

import mpmath as mp
import numpy as np
import pytest
from scipy import stats

import leakbound as lb
from leakbound import approx, tradeoff
from leakbound.tradeoff._curve import curve_facts
from oracles import hockey_stick

WIDER = tradeoff.from_distributions(stats.norm(0, 1), stats.norm(0, 2))
PAIRS = {
    "normals": (stats.norm(1, 2), stats.norm(0, 1.5)),
    "laplaces": (stats.laplace(0, 1), stats.laplace(loc=1, scale=2)),
    "normal and laplace": (stats.norm(0.3), stats.laplace()),
    "moved exponential": (stats.expon(), stats.expon(0.5)),
    "exponential and laplace": (stats.expon(), stats.laplace(1)),
    "exponential and normal": (stats.expon(-1, 2), stats.norm()),
    "uniforms": (stats.uniform(), stats.uniform(0.1, 1.3)),
    "uniform and normal": (stats.uniform(-1, 3), stats.norm()),
    "gammas": (stats.gamma(2, loc=5), stats.gamma(a=3, loc=5, scale=0.7)),
    "chi-squared and exponential": (stats.chi2(3), stats.expon()),
    "betas": (stats.beta(2, 3, 1, 4), stats.beta(4, 5, 1, 4)),
    "beta and uniform": (stats.beta(0.9, 2), stats.uniform()),
    "lognormals": (stats.lognorm(0.5), stats.lognorm(0.4, scale=1.2)),
    "moved logistic": (stats.logistic(3, 2), stats.logistic(1, 2)),
}
QUICK = ("laplaces", "uniforms")
for_each_pair = pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[] if name in QUICK else pytest.mark.slow) for name in PAIRS]
)


def holds(bounds, value, width):
    return bounds.lower <= value <= bounds.upper and bounds.lower >= bounds.upper * (1 - width)


def binned(p, q, count=4000):
    """A post-processing, which leaks a little less."""
    shares, tails = np.linspace(0, 1, count), np.geomspace(1e-12, 1e-2, count // 10)
    edges = np.unique(
        [*(x for d in (p, q) for x in (*d.ppf(shares), *d.ppf(tails), *d.isf(tails)))]
    )
    return [
        np.where(edges[1:] < d.median(), np.diff(d.cdf(edges)), -np.diff(d.sf(edges))).clip(0)
        for d in (p, q)
    ]


@pytest.mark.slow
@mp.workdps(40)
def test_a_wider_normal_is_best_found_by_its_distance_from_the_centre():
    for fpr in (1e-30, 1e-6, 0.05, 0.5, 0.999):
        cut = mp.findroot(lambda x, at=fpr: mp.log(2 * mp.ncdf(-x) / at), stats.norm.isf(fpr / 2))
        miss = 1 - 2 * mp.ncdf(-cut / 2)
        assert miss - 1e-10 <= WIDER(fpr) <= miss
    assert 1 - 1e-15 <= WIDER(0) <= 1
    for epsilon in (0, 1, 50):
        cut = mp.sqrt((epsilon + mp.log(2)) * 8 / 3)
        delta = 2 * mp.ncdf(-cut / 2) - mp.exp(epsilon) * 2 * mp.ncdf(-cut)
        assert holds(WIDER.delta(epsilon), delta, 1e-6)
    assert holds(WIDER.kl(), mp.log(2) - mp.mpf(3) / 8, 1e-14)
    assert holds(WIDER.inverse().kl(), 1.5 - mp.log(2), 1e-14)
    for order in (0.2, 0.9, 1.25, 40):
        a = mp.mpf(order)
        assert holds(WIDER.renyi(order), mp.log(2) + mp.log(4 / (1 + 3 * a)) / (2 * a - 2), 1e-6)
    assert WIDER.inverse().renyi(1.34).lower == math.inf


@pytest.mark.parametrize("count", [2, 50])
def test_its_powers_are_tests_of_a_chi_squared_sum(count):
    epsilon, law = 3, stats.chi2(count)
    cut = (epsilon + count * math.log(2)) * 8 / 3
    back = max(count * math.log(2) - epsilon, 0) * 8 / 3
    delta = max(
        law.sf(cut / 4) - math.exp(epsilon) * law.sf(cut),
        law.cdf(back) - math.exp(epsilon) * law.cdf(back / 4),
    )
    assert holds(WIDER.power(count).delta(epsilon), delta, 1e-3)


@for_each_pair
def test_it_lies_just_under_the_curve_of_fine_bins(name):
    curve, (p, q) = tradeoff.from_distributions(*PAIRS[name]), binned(*PAIRS[name])
    order, fprs = np.argsort(-q / (p + 1e-300)), np.array([1e-3, 0.05, 0.4, 0.9])
    misses = 1 - np.interp(fprs, np.append(0, p[order].cumsum()), np.append(0, q[order].cumsum()))
    assert (np.abs(misses - curve(fprs) - 1e-5) <= 1e-5 + 1e-12).all()
    delta = max(hockey_stick(p, q, 0.5), hockey_stick(q, p, 0.5))
    assert delta - 1e-12 <= curve.delta(0.5).upper <= delta + 1e-5
    p, q = (np.outer(side, side).ravel() for side in binned(*PAIRS[name], count=200))
    twice, delta = curve.power(2).delta(1), max(hockey_stick(p, q, 1), hockey_stick(q, p, 1))
    assert delta - 1e-12 <= twice.upper <= delta + 1e-3
    assert twice.lower >= (0.98 if name == "exponential and normal" else 0.998) * twice.upper


@for_each_pair
def test_its_divergences_are_the_integrals(name):
    curve = tradeoff.from_distributions(*PAIRS[name])
    for (p, q), own in ((PAIRS[name], curve), (PAIRS[name][::-1], curve.inverse())):
        start, end = p.ppf(1e-22), p.isf(1e-22)
        marks = np.unique(np.clip([start, end, p.median(), q.median(), *q.support()], start, end))
        # These nodes crowd towards each end, where a density may be singular.
        t = np.linspace(-3, 3, 601)
        shares = (1 + np.tanh(np.pi / 2 * np.sinh(t))) / 2
        slopes = np.pi / 4 * np.cosh(t) / np.cosh(np.pi / 2 * np.sinh(t)) ** 2 * (t[1] - t[0])
        x = np.concatenate([a + (b - a) * shares for a, b in pairwise(marks)])
        weights = np.concatenate([(b - a) * slopes for a, b in pairwise(marks)]) * p.pdf(x)
        loss = p.logpdf(x) - q.logpdf(x)
        expected = {
            order: math.log(weights @ np.exp((order - 1) * loss)) / (order - 1)
            for order in (0.7, 1.05)
        }
        for order, value in (expected | {1: weights @ loss}).items():
            found = own.renyi(order)
            if order > 1 and found.lower == math.inf:
                # A lighter tail on the other side makes the integral diverge, however far out.
                assert value == math.inf or q.dist.name == "norm"
            else:
                assert (found.lower, found.upper) == pytest.approx((value, value), rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("p", "q"),
    [
        (stats.gamma(5), stats.gamma(5.1)),
        (stats.beta(2, 3), stats.uniform()),
        (stats.laplace(), stats.norm()),
        (stats.norm(0, 1.05), stats.norm()),
    ],
)
def test_a_loss_that_is_unbounded_below_has_its_moments_and_its_limit(p, q):
    curve = tradeoff.from_distributions(p, q)
    ends = {"lb": p.ppf(1e-18), "ub": p.isf(1e-18), "points": [p.median()]}
    kl, second, sixth = (
        p.expect(lambda x, n=n: (p.logpdf(x) - q.logpdf(x)) ** n, **ends) for n in (1, 2, 6)
    )
    assert sixth ** (1 / 6) <= curve_facts(curve).product.single.loss_norm()
    assert holds(curve.functionals().kappa2, second, 1e-2)
    mu = approx.clt(curve.power(100)).mu.value
    assert mu == pytest.approx(20 * kl / math.sqrt(second), rel=0.02)


def test_a_shift_gets_the_curve_of_its_family():
    made = tradeoff.from_distributions
    assert made(stats.norm(7, 4), stats.norm(5, 4)) == tradeoff.gaussian(0.5)
    assert made(stats.laplace(), stats.laplace(2)) == tradeoff.laplace(2)
    assert made(stats.t(3), stats.t(df=3)) == tradeoff.gaussian(0)
    assert made(stats.lognorm(2), stats.lognorm(2, scale=math.e))(0.1) == pytest.approx(
        tradeoff.gaussian(0.5)(0.1), abs=1e-12
    )
    moved = made(stats.uniform(0, 4), stats.uniform(1, 4))
    assert moved([0, 0.3, 0.8]) == pytest.approx([0.75, 0.45, 0], abs=1e-12)
    assert made(stats.norm(2.0**50, 8), stats.norm(2.0**50, 16)) == WIDER


@pytest.mark.parametrize("kind", [int, np.int64, Fraction, Decimal])
def test_locations_that_round_to_one_float_stay_apart(kind):
    near, far = kind(2**60), kind(2**60 + 3)
    made = tradeoff.from_distributions
    assert made(stats.norm(near, 1), stats.norm(far, 1)) == tradeoff.gaussian(3)
    assert made(stats.uniform(near, 2), stats.uniform(far, 2))(0.05) == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("p", "q", "distance"),
    [
        (stats.norm(), stats.norm(0, 1 + 1e-6), 1e-6 * 2 * stats.norm.pdf(1)),
        (stats.norm(), stats.norm(0, 1e40), 1),
        (stats.norm(), stats.norm(1e6, 2), 1),
        (stats.uniform(), stats.expon(5), 1),
        (stats.uniform(), stats.uniform(0, 1e-30), 1),
        (stats.gamma(1e5), stats.gamma(1e5 - 1), stats.gamma(1e5).pdf(1e5 - 1)),
        (stats.gamma(1), stats.expon(), 0),
    ],
)
def test_extreme_parameters_get_close_bounds(p, q, distance):
    curve = tradeoff.from_distributions(p, q)
    found = curve.total_variation()
    assert (found.lower, found.upper) == pytest.approx((distance, distance), rel=1e-3, abs=1e-12)
    assert curve.power(3).total_variation().upper >= found.lower
    assert curve.renyi(0.5).lower <= curve.kl().upper
    assert curve.epsilon(1e-6).upper >= curve.epsilon(1e-3).lower


@pytest.mark.slow
def test_it_is_declared_saved_and_charged_like_any_curve(tmp_path):
    release, epsilon = lb.Declared(WIDER), WIDER.epsilon(1e-6)
    plan = tmp_path / "plan.toml"
    lb.Plan(parts={"wider": release}, delta=1e-6).save(plan)
    ledger = lb.Ledger.create(tmp_path / "b.db", budget=lb.ApproxDP(epsilon=100, delta=1e-6))
    ledger.charge(release, name="wider", delta=1e-6)
    loaded = lb.account(lb.Plan.load(plan).parts["wider"]).epsilon(1e-6).upper
    for stated in (loaded, ledger.spent.epsilon):
        assert epsilon.lower <= stated <= epsilon.upper * 1.001


class Impostor(stats.rv_continuous):
    def _pdf(self, x):
        return np.exp(-np.abs(x)) / 2


@pytest.mark.parametrize(
    ("p", "q", "message"),
    [
        (stats.cauchy(), stats.cauchy(1), "these cauchy and cauchy: the curve is certified for"),
        (stats.norm(), stats.gamma(2), "these norm and gamma"),
        (stats.gamma(2), stats.gamma(2, loc=1), "with one loc"),
        (stats.beta(2, 2), stats.uniform(0, 2), "on one interval"),
        (stats.logistic(), stats.logistic(0, 2), "with one scale"),
        (stats.lognorm(1), stats.lognorm(1, loc=1), "with one loc"),
        (stats.norm(), Impostor(name="norm")(), "q is not of a family of SciPy's own"),
        (stats.binom(3, 0.5), stats.binom(3, 0.4), r"p is discrete; .* p\.pmf"),
        (stats.norm, stats.norm(), "p must be a frozen distribution"),
        (stats.norm(), [0.5, 0.5], "q must be a frozen distribution"),
        (stats.norm(0, -1), stats.norm(), "p's scale must be a finite number above 0"),
        (stats.norm(), stats.norm(math.nan), "q's loc must be a finite number"),
        (stats.norm([0, 1]), stats.norm(), "p's loc must be a finite number"),
        (stats.gamma(1e6), stats.gamma(2), "p's a must be from 0.001 to 100000"),
        (stats.norm(), stats.norm(0, 1e60), "differ by more than"),
    ],
)
def test_what_cannot_be_certified_is_refused(p, q, message):
    with pytest.raises(lb.LeakboundError, match=message):
        tradeoff.from_distributions(p, q)
