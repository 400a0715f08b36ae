"""The samplers against their own formulas. Their bits come from a seeded stream here alone."""

import math
from collections import Counter
from fractions import Fraction

import mpmath as mp
import numpy as np
import pytest
from flint import arb, ctx
from scipy import stats

import leakbound as lb
from leakbound import _kernel, release
from leakbound._mechanisms.basic.discrete_gaussian import discrete_gaussian_pair
from leakbound._mechanisms.basic.discrete_laplace import discrete_laplace_pair
from leakbound._noise import uniform
from leakbound._noise.continuous import rounded_normal, with_noise
from leakbound._noise.discrete import choose, discrete_gaussian, discrete_laplace
from leakbound._noise.rejection import draw
from leakbound._noise.student import rounded_student

pytestmark = pytest.mark.usefixtures("seeded_noise")


@pytest.fixture(params=_kernel.BUILDS)
def build(request, monkeypatch):
    monkeypatch.setattr(_kernel, "noise", _kernel.load("noise", request.param))


@pytest.fixture(params=["floats", "exact"])
def draws(request, monkeypatch, build):
    """With a margin of 1 no float decides that a coin is heads, so the exact path is tested."""
    if request.param == "exact":
        monkeypatch.setattr(uniform, "MARGIN", 1.0)
    return 200_000 if request.param == "floats" else 1200


def assert_fits(drawn, outcomes, probabilities):
    """Chi-square, with the rare outcomes and any others pooled."""
    counts = Counter(np.asarray(drawn).tolist())
    seen = np.array([counts[outcome] for outcome in outcomes])
    expected = np.asarray(probabilities) * len(drawn)
    common = expected >= 8
    seen, expected = seen[common], expected[common]
    if (rest := len(drawn) - expected.sum()) > 1e-3:
        seen, expected = np.append(seen, len(drawn) - seen.sum()), np.append(expected, rest)
    assert stats.chi2.sf(((seen - expected) ** 2 / expected).sum(), len(seen) - 1) > 1e-4


@pytest.mark.parametrize("scale", [0.3, 2.5, 37.3])
def test_discrete_laplace(scale, draws):
    z = np.arange(-400, 401)
    assert_fits(discrete_laplace(scale, draws), z, stats.dlaplace.pmf(z, 1 / scale))


@pytest.mark.parametrize("sigma", [0.4, 3.0, 21.7])
def test_discrete_gaussian(sigma, draws):
    z = np.arange(-200, 201)
    weights = np.exp(-((z / sigma) ** 2) / 2)
    assert_fits(discrete_gaussian(sigma, draws), z, weights / weights.sum())


@pytest.mark.parametrize(
    ("sampler", "law"), [(discrete_laplace, "laplace"), (discrete_gaussian, "norm")]
)
def test_the_largest_scale_has_the_right_shape_and_uniform_low_bits(sampler, law, build):
    drawn = sampler(2.0**40, 100_000)
    assert stats.kstest(drawn / 2.0**40, law).pvalue > 1e-4
    assert_fits(drawn % 64, range(64), [1 / 64] * 64)


def test_a_tiny_scale_gives_zero():
    assert not discrete_laplace(1e-300, 100).any()
    assert not discrete_gaussian(1e-300, 100).any()


@pytest.mark.parametrize("shape", ["laplace", "gaussian"])
def test_the_density_slopes_within_a_strip_of_the_envelope(shape, build):
    """Strips are 4 wide here. Under the envelope itself, the remainders would be uniform."""
    z = np.arange(-8000, 8001)
    weights = np.exp(-np.abs(z / 256) if shape == "laplace" else -((z / 256) ** 2) / 2)
    drawn, probabilities = draw(shape, 256.0, 2_000_000), weights / weights.sum()
    assert_fits(drawn[:300_000], z, probabilities)
    expected = np.bincount(np.abs(z) % 4, probabilities) * len(drawn)
    assert stats.chisquare(np.bincount(np.abs(drawn) % 4), expected).pvalue > 1e-4


@pytest.mark.parametrize("sigma", [0.3, 4.2])
def test_rounded_normal(sigma, draws):
    z = np.arange(-40, 41)
    probabilities = stats.norm.cdf(z + 0.5, scale=sigma) - stats.norm.cdf(z - 0.5, scale=sigma)
    assert_fits(rounded_normal(sigma, draws // 2), z, probabilities)


@pytest.mark.parametrize(("shape", "law"), [("laplace", stats.laplace), ("gaussian", stats.norm)])
def test_the_exact_path_follows_the_place_within_a_cell(shape, law, build):
    """Cells as coarse as these need the exact path for most proposals."""
    z = np.arange(-30, 31)
    drawn = draw(shape, 1.5, 1000, lambda _: Fraction(-3, 4))
    assert_fits(drawn, z, law.cdf(z + 1, -0.75, 1.5) - law.cdf(z, -0.75, 1.5))


@pytest.mark.parametrize(("shape", "law"), [("laplace", "laplace"), ("gaussian", "norm")])
def test_real_noise_lands_on_a_grid_that_does_not_depend_on_the_value(shape, law):
    noisy = with_noise(np.full(50_000, math.pi), shape, 3.0)
    assert stats.kstest((noisy - math.pi) / 3, law).pvalue > 1e-4
    assert ((noisy * 2**30) % 2 == 1).all()


def test_the_exponential_mechanism(draws):
    losses, weights = [5, 3, 3, 10**30, 4], np.exp(-0.7 * np.array([2, 0, 0, np.inf, 1]))
    drawn = [choose(losses, Fraction(7, 10)) for _ in range(min(draws // 2, 3000))]
    assert_fits(drawn, range(5), weights / weights.sum())


@pytest.mark.parametrize("degrees", [1, 3])
def test_students_t(degrees):
    def scale():
        # The first precision settles few draws.
        return arb(2.5, 2.0 ** (127 - ctx.prec))

    z, law = np.arange(-50, 51), stats.t(degrees, scale=2.5)
    drawn = [rounded_student(scale, degrees) for _ in range(2000)]
    assert_fits(drawn, z, law.cdf(z + 0.5) - law.cdf(z - 0.5))


@pytest.mark.parametrize(
    "g", [Fraction(0), Fraction(1, 3), Fraction(10**7, 7), Fraction(1, 10**40)]
)
def test_exponentials_are_enclosed(g):
    low, high = uniform.exp_between(g, g, digits=30)
    with mp.workdps(80):
        true = mp.exp(-mp.mpf(g.numerator) / g.denominator)
        assert mp.mpf(str(low)) < true < mp.mpf(str(high)) < mp.mpf(str(low)) * (1 + mp.mpf(1e-20))


@pytest.mark.parametrize("scale", [0.2, 10, 333.3])
@pytest.mark.parametrize("probability", [0.025, 1e-6, 1e-30])
def test_a_tail_starts_no_sooner_than_it_should(scale, probability):
    z = np.arange(1, 100 * math.ceil(scale))
    for pair, weights in (
        (discrete_laplace_pair(lb.DiscreteLaplace(scale=scale)), np.exp(-z / scale)),
        (discrete_gaussian_pair(lb.DiscreteGaussian(sigma=scale)), np.exp(-((z / scale) ** 2) / 2)),
    ):
        tails = np.cumsum(weights[::-1])[::-1] / (1 + 2 * weights.sum())
        assert pair.tail_start(probability) == z[np.argmax(tails <= probability)]


def test_noise_for_a_statistic_of_ones_own():
    gaussian = release.GaussianNoise(sensitivity=3, target=lb.ApproxDP(epsilon=10, delta=1e-6))
    mu = 3 / gaussian.mechanism.sigma
    delta = stats.norm.cdf(mu / 2 - 10 / mu) - math.exp(10) * stats.norm.cdf(-mu / 2 - 10 / mu)
    assert 0.999999e-6 < delta <= 1e-6
    laplace = release.LaplaceNoise(sensitivity=3, epsilon=0.7)
    assert lb.account(laplace.mechanism).epsilon(0).upper == pytest.approx(0.7, rel=1e-15)
    for noise in (gaussian, laplace):
        errors = noise.add(np.ones((200, 200), dtype=int)) - 1
        assert (np.abs(errors) <= noise.error).mean() == pytest.approx(0.95, abs=0.005)
        assert isinstance(noise.add(1e308), float)


@pytest.mark.parametrize("value", [math.nan, [1, math.inf], [None], "secret", [[1], [1, 2]]])
def test_nan_does_not_silence_the_noise(value):
    with pytest.raises(ValueError, match="values must be") as caught:
        release.LaplaceNoise(sensitivity=1, epsilon=1).add(value)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("bad", [0, -1, math.nan, math.inf, None, "1"])
def test_noise_needs_finite_positive_parameters(bad):
    for make in (
        lambda: release.LaplaceNoise(sensitivity=bad, epsilon=1),
        lambda: release.LaplaceNoise(sensitivity=1, epsilon=bad),
        lambda: release.GaussianNoise(sensitivity=bad, target=lb.GDP(mu=1)),
        lambda: release.GaussianNoise(sensitivity=1, target=bad),
        lambda: release.clip_norm([1.0], max_norm=bad),
    ):
        with pytest.raises(lb.LeakboundError, match="must be"):
            make()
