"""A sample of fixed size, against every neighboring pair of tiny data sets."""

import math
from itertools import permutations, product

import numpy as np
import pytest
from scipy import stats

import leakbound as lb
from every_mechanism import EVERY_MECHANISM
from leakbound import approx, flow, tradeoff
from leakbound._mechanisms.parallel import Parallel
from leakbound._privacy_loss.composition import Product
from leakbound._privacy_loss.pairs.gaussian import GaussianPair
from leakbound._privacy_loss.pairs.subsampled import SubsampledPair
from leakbound._privacy_loss.pairs.without_replacement import MirroredPolygon
from leakbound._privacy_loss.renyi import directed_renyi

REPLACE = lb.Neighbors.replace()
EPSILONS = (0, 0.2, 1)


def outputs(table, rows):
    """Of a release that reads `table` at a random ordered sample, for each data set."""
    values, size = len(table), table.ndim - 1
    return {
        data: np.mean([table[sample] for sample in permutations(data, size)], axis=0)
        for data in product(range(values), repeat=rows)
    }


def neighbors_in(laws, most=1):
    pairs = [
        (laws[a], laws[b])
        for a, b in permutations(laws, 2)
        if sum(x != y for x, y in zip(a, b, strict=True)) <= most
    ]
    return np.array(pairs).swapaxes(0, 1)


def worst_delta(p, q, epsilon):
    return (p - math.exp(epsilon) * q).clip(0).sum(axis=-1).max()


def declared(table):
    """The release on a whole sample, by the best lines that hold for all its neighbors."""
    p, q = neighbors_in({sample: table[sample] for sample in np.ndindex(table.shape[:-1])})
    levels = [
        lb.ApproxDP(epsilon=epsilon, delta=worst_delta(p, q, epsilon) + 1e-12)
        for epsilon in np.linspace(0, 4, 41)
    ]
    return lb.Declared(tradeoff.from_levels(levels), neighbors=REPLACE)


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 6))]
)
def test_no_tiny_release_leaks_more(seed):
    rng = np.random.default_rng(seed)
    first, second = rng.dirichlet(np.full(3, 4), (2, 2, 2))
    one, other, laws = declared(first), declared(second), outputs(first, rows=5)
    both = (first[..., :, None] * second[..., None, :]).reshape(2, 2, 9)
    sampled = one.sampled_without_replacement(0.4)
    for mechanism, pairs in (
        (sampled, neighbors_in(laws)),
        (sampled.group(2), neighbors_in(laws, most=2)),
        (lb.compose(one, other).sampled_without_replacement(0.4), neighbors_in(outputs(both, 5))),
    ):
        guarantee = lb.account(mechanism)
        for epsilon in EPSILONS:
            assert worst_delta(*pairs, epsilon) <= guarantee.delta(epsilon).upper + 1e-15
        p, q = pairs
        assert np.log((p * p / q).sum(axis=-1)).max() <= guarantee.renyi(2).upper
        assert -2 * np.log(np.sqrt(p * q).sum(axis=-1)).max() <= guarantee.renyi(0.5).upper

    # After each first output, the second release may take whichever neighbors are the worst.
    (p, q), twice = neighbors_in(laws), lb.account(sampled.repeated(2))
    for epsilon in EPSILONS:
        gains = p[:, :, None, None] * p - math.exp(epsilon) * q[:, :, None, None] * q
        adaptive = gains.clip(0).sum(axis=-1).max(axis=-1).sum(axis=-1).max()
        assert adaptive <= twice.delta(epsilon).upper + 1e-15


RESPONSE = np.array([[4, 1, 1], [1, 4, 1], [1, 1, 4]]) / 6
CHANNEL = np.array([[0.7, 0.2, 0.1], [0.2, 0.5, 0.3], [0.1, 0.1, 0.8]])
REPORT = lb.RandomizedResponse(epsilon=math.log(4), categories=3, neighbors=REPLACE)


@pytest.mark.parametrize(
    ("mechanism", "table"),
    [
        (REPORT, RESPONSE),
        (REPORT.repeated(2), np.einsum("xa,xb->xab", RESPONSE, RESPONSE).reshape(3, 9)),
        (flow.Channel(CHANNEL).mechanism(neighbors=REPLACE), CHANNEL),
        (lb.Gaussian(sigma=0, neighbors=REPLACE), np.eye(3)),
    ],
)
def test_both_bounds_are_those_of_reporting_on_one_of_four(mechanism, table):
    guarantee = lb.account(mechanism.sampled_without_replacement(0.25))
    pairs = neighbors_in(outputs(table, rows=4))
    for epsilon in EPSILONS:
        found, real = guarantee.delta(epsilon), worst_delta(*pairs, epsilon)
        assert (found.lower, found.upper) == pytest.approx((real, real), abs=1e-9)


def test_a_level_is_amplified_as_the_classical_theorem_says():
    level = lb.Declared(lb.ApproxDP(epsilon=3, delta=0.125), neighbors=REPLACE)
    found = lb.account(level.sampled_without_replacement(0.25)).epsilon(0.125 * 0.25)
    assert (found.lower, found.upper) == pytest.approx([math.log1p(0.25 * math.expm1(3))] * 2)


def test_gaussian_steps_are_dpsgd_with_fixed_batches():
    step = lb.Gaussian(sigma=2, sensitivity=2, neighbors=REPLACE)
    run = lb.dpsgd(
        noise_multiplier=2, sample_rate=0.125, steps=50, sampling="fixed", neighbors=REPLACE
    )
    halved = step.sampled_without_replacement(0.25).sampled_without_replacement(0.5)
    for one in (step.sampled_without_replacement(0.125), halved):
        assert lb.account(one.repeated(50)).epsilon(1e-5) == lb.account(run).epsilon(1e-5)


def sampled_gaussian_renyi(mu, rate, order):
    """Of the pair that has the positive losses of the sampled Gaussian, and their mirror image."""
    x, step = np.linspace(mu / 2, (order + 1) * mu + 12, 20_001, retstep=True)
    loss = np.log1p(rate * np.expm1(mu * x - mu * mu / 2))
    log_p, tilt = stats.norm.logpdf(x) + loss, order - 1
    if order == 1:
        return np.exp(log_p) @ (loss * -np.expm1(-loss)) * step
    terms = np.exp(log_p + tilt * loss) * np.expm1(-tilt * loss) * np.expm1(-order * loss)
    return math.log1p(terms.sum() * step) / tilt


@pytest.mark.parametrize(("mu", "rate"), [(1, 0.01), (0.2, 0.6), (2, 1e-4)])
def test_a_cut_tail_costs_the_divergences_little(mu, rate):
    pair = MirroredPolygon(SubsampledPair(GaussianPair(mu), rate))
    for order in (1, 1.5, 8):
        exact = sampled_gaussian_renyi(mu, rate, order)
        found = directed_renyi(Product(((pair, 1),)), order, 1e-3).upper
        assert exact * (1 - 1e-6) <= min(found, pair.renyi_limit(order))
        assert found <= 1.02 * exact


@pytest.mark.parametrize(
    "whole",
    [
        lb.Declared(lb.ZCDP(rho=0.5), neighbors=REPLACE),
        lb.compose(lb.Gaussian(sigma=1, neighbors=REPLACE), lb.Laplace(scale=1, neighbors=REPLACE)),
    ],
)
def test_what_has_no_smooth_curve_is_amplified_in_its_divergences_and_its_limit(whole):
    sampled = whole.sampled_without_replacement(0.01)
    for order in (1, 2, 8):
        found = lb.account(sampled).renyi(order)
        assert sampled_gaussian_renyi(1, 0.01, order) <= found.upper <= 6 * found.lower
    # In the limit the KL divergence is half of mu squared.
    kl = lb.account(sampled.repeated(1000)).renyi(1).upper
    assert approx.clt(sampled.repeated(1000)).mu.value == pytest.approx((2 * kl) ** 0.5, rel=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("steps", [1, 100])
def test_sampling_never_raises_a_divergence(steps):
    whole = lb.dpsgd(noise_multiplier=1, sample_rate=0.01, steps=steps, neighbors=REPLACE)
    sampled = lb.account(whole.sampled_without_replacement(0.5))
    for order in (2, 8, 100):
        assert sampled.renyi(order).upper <= lb.account(whole).renyi(order).upper


def test_the_ends_of_the_rate():
    whole = lb.Laplace(scale=1, neighbors=REPLACE).repeated(3)
    assert lb.account(whole.sampled_without_replacement(0).group(2)).epsilon(0).upper == 0
    found = lb.account(whole.sampled_without_replacement(1)).epsilon(1e-3)
    assert found == lb.account(whole).epsilon(1e-3)


def test_inside_a_sample_of_unknown_size_it_is_not_amplified():
    sampled = lb.Laplace(scale=2).as_replace().sampled_without_replacement(0.01)
    assert lb.account(sampled.poisson_sampled(0.5)).epsilon(0).upper == pytest.approx(1)


def test_a_plan_samples_before_it_repeats(tmp_path):
    (tmp_path / "plan.toml").write_text(
        'format = 1\nneighbors = "replace"\n[[mechanism]]\nname = "a"\nkind = "laplace"\n'
        "scale = 1\nrepeated = 3\nsampled_without_replacement = 0.1\n"
    )
    (part,) = lb.Plan.load(tmp_path / "plan.toml").parts.values()
    assert lb.account(part).epsilon(0).upper == pytest.approx(3 * math.log1p(0.1 * (math.e - 1)))


def test_what_the_theorem_does_not_cover_is_refused():
    noise = lb.Laplace(scale=1, neighbors=REPLACE)
    parallel = lb.compose(noise, Parallel(parts=(noise, noise)).repeated(2))
    for mechanism, rate, message in (
        (lb.Laplace(scale=1), 0.1, "needs replace neighbors.*as_replace first"),
        (lb.Laplace(scale=1).as_zero_out(), 0.1, "needs replace neighbors"),
        (noise.group(2), 0.1, "call sampled_without_replacement first"),
        (parallel, 0.1, "place of one in another part"),
        (noise, 1.5, "sample_rate must be"),
    ):
        with pytest.raises(lb.LeakboundError, match=message):
            mechanism.sampled_without_replacement(rate)
    across = Parallel(parts=(lb.Laplace(scale=1), lb.Laplace(scale=2))).as_replace()
    found = lb.account(across.sampled_without_replacement(0.5)).epsilon(0).upper
    assert found == pytest.approx(math.log1p(0.5 * math.expm1(2)))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [name for name, one in EVERY_MECHANISM.items() if one.neighbors == REPLACE]
)
def test_every_profile_is_amplified_by_the_theorem(name):
    whole = EVERY_MECHANISM[name]
    epsilon = lb.account(whole).epsilon(1e-6).upper
    found = lb.account(whole.sampled_without_replacement(0.1)).epsilon(1e-7).upper
    # The curve of a release that is known by its divergences says a little less than they do.
    close = 0.1 if name == "beta" else 0.01
    assert found == pytest.approx(math.log1p(0.1 * math.expm1(epsilon)), rel=close)
