"""Each mechanism against its own distributions, written out by hand."""

import math

import mpmath as mp
import numpy as np
import pytest
from scipy import stats
from scipy.optimize import minimize_scalar

import leakbound as lb
import oracles
from leakbound import approx, tradeoff
from leakbound._mechanisms.basic.discrete_gaussian import _DiscreteGaussianPair

REPLACE, ZERO_OUT = lb.Neighbors.replace(), lb.Neighbors.zero_out()
GRID = np.arange(-14, 22, 0.002)


def run(noise=1.0, rate=0.01, steps=1000, **options):
    return lb.dpsgd(noise_multiplier=noise, sample_rate=rate, steps=steps, **options)


def shifted(weight, shift, reach):
    outcomes = np.arange(-reach, reach + 1)
    return tuple(w / w.sum() for w in (weight(outcomes - shift), weight(outcomes)))


def normal_mixture(means, weights):
    density = sum(w * stats.norm.pdf(GRID - m) for m, w in zip(means, weights, strict=True))
    return density / density.sum()


def assert_matches(mechanism, p, q, error=1e-12, orders=(1, 2, 5.5)):
    guarantee = lb.account(mechanism)
    checks = [
        (guarantee.delta(e), max(oracles.hockey_stick(p, q, e), oracles.hockey_stick(q, p, e)))
        for e in (0, 0.2, 1)
    ] + [(guarantee.renyi(a), max(oracles.renyi(p, q, a), oracles.renyi(q, p, a))) for a in orders]
    for bounds, truth in checks:
        assert bounds.lower <= truth * (1 + error) + 1e-15
        assert bounds.upper >= truth * (1 - error) - 1e-15
        assert bounds.upper <= truth * 1.001 + 1e-15


@pytest.mark.parametrize(("sigma", "shift"), [(0.4, 1), (2.5, 1), (3, 4), (299, 100), (301, 250)])
def test_discrete_gaussian(sigma, shift):
    p, q = shifted(lambda k: np.exp(-((k / sigma) ** 2) / 2), shift, int(25 * sigma))
    mechanism = lb.DiscreteGaussian(sigma=sigma, sensitivity=shift)
    assert_matches(mechanism, p, q, error=1e-9, orders=(1, 2) if sigma > 1 else (1,))
    if sigma < 5:
        assert_matches(mechanism.repeated(2), *oracles.product([(p, q)] * 2), orders=())


@pytest.mark.parametrize("sigma", [0.3, 7.7, 300.5, 2000.0])
def test_discrete_gaussian_tails_enclose_high_precision(sigma):
    starts = np.unique(np.ceil(sigma * np.array([1e-9, 0.5, 3, 12, 36.9, 37.1, 50])))
    with np.errstate(all="ignore"):
        low, high = _DiscreteGaussianPair(sigma, 1).log_tails(starts[None])[:, 0]

    def log_tail(start):
        terms = np.arange(int(14 * sigma) + 9, dtype=np.longdouble)
        rest = np.exp(-terms * (terms + 2 * start) / (2 * np.longdouble(sigma) ** 2)).sum()
        return mp.log(float(rest)) - (mp.mpf(start) / sigma) ** 2 / 2

    total = mp.log(1 + 2 * mp.exp(log_tail(1)))
    for start, least, most in zip(starts, low, high, strict=True):
        assert least <= log_tail(start) - total <= most
    assert (high - low)[starts < 13 * sigma].max() < 1e-7


@pytest.mark.parametrize(("scale", "shift"), [(0.5, 1), (3, 2), (3, 5), (400, 333)])
def test_discrete_laplace(scale, shift):
    p, q = shifted(lambda k: np.exp(-np.abs(k) / scale), shift, int(45 * scale) + shift)
    mechanism = lb.DiscreteLaplace(scale=scale, sensitivity=shift)
    assert_matches(mechanism, p, q)
    if scale < 5:
        assert_matches(mechanism.repeated(2), *oracles.product([(p, q)] * 2), error=1e-10)


def test_a_scalar_shift_covers_discrete_laplace_vectors():
    pairs = [shifted(lambda k: np.exp(-np.abs(k) / 2), shift, 90) for shift in (1, 2)]
    guarantee = lb.account(lb.DiscreteLaplace(scale=2, sensitivity=3))
    for epsilon in np.linspace(0, 1.4, 8):
        split = oracles.hockey_stick(*oracles.product(pairs), epsilon)
        assert split <= guarantee.delta(epsilon).upper + 1e-15


@pytest.mark.parametrize("scale", [0.4, 2])
def test_laplace_and_its_sampling(scale):
    p, q = shifted(lambda k: np.exp(-np.abs(k) / (2000 * scale)), 2000, int(60_000 * scale))
    assert_matches(lb.Laplace(scale=scale), p, q, error=1e-5)
    assert_matches(lb.Laplace(scale=scale).poisson_sampled(0.3), 0.7 * q + 0.3 * p, q, error=1e-5)


@pytest.mark.parametrize(("categories", "count"), [(2, 1), (2, 9), (5, 1), (3, 10)])
def test_randomized_response(categories, count):
    p = np.append(math.exp(0.7), np.ones(categories - 1)) / (math.exp(0.7) + categories - 1)
    mechanism = lb.RandomizedResponse(epsilon=0.7, categories=categories).repeated(count)
    assert_matches(mechanism, *oracles.product([(p, np.roll(p, 1))] * count))


def test_one_randomized_response_repeated_a_hundred_times():
    p, q = (stats.binom.pmf(np.arange(101), 100, truth) for truth in (0.75, 0.25))
    bounds = lb.account(lb.RandomizedResponse(epsilon=math.log(3)).repeated(100)).epsilon(1e-5)
    assert oracles.hockey_stick(p, q, bounds.upper + 1e-9) < 1e-5
    assert oracles.hockey_stick(p, q, bounds.upper - 1e-8) > 1e-5


@pytest.mark.parametrize("width", [0.01, 1, 6])
def test_bounded_range_covers_and_attains_every_two_point_pair(width):
    def pair(top):
        p = math.expm1(top - width) / math.expm1(-width)
        return np.array([p, 1 - p]), np.array([p * math.exp(-top), 1 - p * math.exp(-top)])

    def worst(measure):
        options = {"bounds": (0, width), "options": {"xatol": 1e-9 * width}}
        return -minimize_scalar(lambda top: -measure(*pair(top)), **options).fun

    mechanism = lb.BoundedRange(epsilon=width)
    for order in (1, 2, 30):
        truth = worst(lambda p, q, order=order: oracles.renyi(p, q, order))
        assert truth * (1 - 1e-9) <= lb.account(mechanism).renyi(order).upper <= truth * 1.001
    truth = worst(lambda p, q: p[0] - math.exp(width / 5) * q[0])
    assert lb.account(mechanism).delta(width / 5).upper == pytest.approx(truth, rel=1e-7)
    ten = lb.account(mechanism.repeated(10)).delta(width).upper
    for top in np.linspace(0.05, 0.95, 7) * width:
        assert oracles.hockey_stick(*oracles.product([pair(top)] * 10), width) <= ten


@pytest.mark.parametrize(
    ("mechanism", "p", "q"),
    [
        (
            lb.GaussianMixture(sigma=2, sensitivities=[3, 0, 1], probabilities=[0.1, 0.6, 0.3]),
            ([0, 0.5, 1.5], [0.6, 0.3, 0.1]),
            ([0], [1]),
        ),
        (
            lb.GaussianMixture(sigma=1, sensitivities=[0.5, 1], probabilities=[0.5, 0.5]),
            ([0.5, 1], [0.5, 0.5]),
            ([0], [1]),
        ),
        (run(1, 0.2, 1, neighbors=ZERO_OUT), ([0, 1], [0.8, 0.2]), ([0], [1])),
        (run(1, 0.2, 1, neighbors=REPLACE), ([0, 1], [0.8, 0.2]), ([0, -1], [0.8, 0.2])),
        (run(2, 0.2, 1, sampling="fixed"), ([0, 1], [0.8, 0.2]), ([0], [1])),
        (run(2, 0.2, 1, group_size=2), ([0, 0.5, 1], [0.64, 0.32, 0.04]), ([0], [1])),
        (
            run(4, 0.2, 1, group_size=3, sampling="fixed", dataset_size=10),
            ([0, 0.5, 1], stats.hypergeom.pmf([0, 1, 2], 10, 3, 2)),
            ([0], [1]),
        ),
    ],
)
def test_gaussian_mixtures_and_single_steps(mechanism, p, q):
    assert_matches(mechanism, normal_mixture(*p), normal_mixture(*q), error=1e-5)


@pytest.mark.parametrize(
    ("options", "epsilon"),
    [
        ({}, 1.83),
        ({"neighbors": REPLACE}, 2.84),
        ({"sampling": "fixed"}, 13.36),
        ({"sampling": "fixed", "neighbors": REPLACE}, 14.82),
        ({"group_size": 4}, 8.90),
    ],
)
def test_reference_epsilons_of_each_sampler(options, epsilon):
    bounds = lb.account(run(**options)).epsilon(1e-5)
    assert round(bounds.upper, 2) == epsilon
    # No release is known that switches sides as freely as the bound for fixed batches allows.
    assert round(bounds.lower, 2) == min(epsilon, 13.36)


def test_fixed_batches_under_replace_cover_an_attacker_who_switches_sides():
    two_steps = run(1, 0.2, 2, sampling="fixed", neighbors=REPLACE)
    assert lb.account(two_steps).delta(0.5).upper >= 0.1590


@pytest.mark.parametrize(
    ("rate", "steps", "options", "mu"),
    [
        (0.01, 900, {}, 3 * math.sqrt(5)),
        (0.01, 900, {"drop_last": True}, 6),
        (0.4, 3, {"neighbors": ZERO_OUT}, math.sqrt(2)),
        (0.4, 3, {"neighbors": ZERO_OUT, "drop_last": False}, 1),
        (0.01, 901, {"neighbors": REPLACE}, 2 * math.sqrt(10)),
        (1 / 49, 49 * 4, {"neighbors": ZERO_OUT}, 2),
        (0.4, 8, {"group_size": 3, "drop_last": True}, 12),
    ],
)
def test_shuffled_epochs_earn_no_credit_for_sampling(rate, steps, options, mu):
    shuffled = run(1, rate, steps, sampling="shuffle", **options)
    assert lb.account(shuffled).mu().upper == pytest.approx(mu, rel=1e-15)


@pytest.mark.parametrize("sampling", ["poisson", "fixed"])
@pytest.mark.parametrize("neighbors", [lb.Neighbors.add_remove(), REPLACE, ZERO_OUT])
def test_without_noise_only_being_sampled_leaks(sampling, neighbors):
    guarantee = lb.account(run(0, 0.5, 2, sampling=sampling, neighbors=neighbors))
    assert (guarantee.epsilon(0.75).upper, guarantee.epsilon(0.74).lower) == (0, math.inf)


def test_converting_to_replace_finds_the_direct_pair():
    converted = lb.account(run().as_replace()).epsilon(1e-5)
    direct = lb.account(run(neighbors=REPLACE)).epsilon(1e-5)
    assert direct.lower <= converted.upper <= direct.upper * 1.001
    assert lb.account(lb.Gaussian(sigma=4).as_replace()).mu().upper == 0.5
    with pytest.raises(lb.NeighborMismatch):
        run(neighbors=REPLACE).as_replace()


@pytest.mark.parametrize("seed", range(6))
def test_sampling_a_whole_composition_shares_one_sample(seed):
    p, q = oracles.random_pair(np.random.default_rng(seed), zeros=False)
    hull = tradeoff.from_distributions(p, q).symmetrized("hull")
    fprs, misses = np.array(hull._enclosure.safe.vertices, dtype=object).T / 2**1100
    step = (-np.diff(misses).astype(float), np.diff(fprs).astype(float))
    p, q = oracles.product([step] * 3)
    assert_matches(lb.Declared(hull).repeated(3).poisson_sampled(0.25), 0.75 * q + 0.25 * p, q)


def test_a_rarely_sampled_run_leaks_nothing_beyond_delta():
    assert lb.account(run().poisson_sampled(1e-6)).epsilon(1e-5) == lb.Bounds(0, 0)


def test_a_declared_product_of_curves_is_not_a_composition_of_steps():
    curve = tradeoff.laplace(0.3).power(4)
    group = lb.account(lb.Declared(curve).group(2)).tpr(0.05).upper
    assert group == pytest.approx(1 - curve(1 - curve(0.05)), rel=1e-3)


@pytest.mark.parametrize(("order", "divergence"), [(2, 1), (1.1, 0.01), (32, 0.3)])
def test_the_curve_of_renyi_dp_is_the_best_possible(order, divergence):
    def allowed(w, a):
        both = (
            oracles.renyi([w, 1 - w], [a, 1 - a], order),
            oracles.renyi([a, 1 - a], [w, 1 - w], order),
        )
        return max(both) <= divergence

    guarantee = lb.account(lb.Declared(lb.RenyiDP(order=order, divergence=divergence)))
    for fpr in (1e-12, 1e-4, 0.05, 0.4, 0.9):
        tpr = guarantee.tpr(fpr).upper
        assert not allowed(tpr * (1 + 1e-12), fpr)
        assert allowed(max(tpr * 0.999, fpr), fpr)


@pytest.mark.parametrize("rho", [1e-6, 0.02, 0.5, 8])
def test_the_curve_of_zcdp_is_the_best_possible(rho):
    def excess(w, a):
        orders = 1 + np.geomspace(1e-4, 1e5, 1500)
        pairs = ([w, 1 - w], [a, 1 - a]), ([a, 1 - a], [w, 1 - w])
        logs = [np.log(pair) for pair in np.array(pairs)]
        moments = [np.logaddexp(*(p[:, None] + (orders - 1) * (p - q)[:, None])) for p, q in logs]
        return (np.maximum(*moments) / (orders * (orders - 1) * rho)).max()

    guarantee = lb.account(lb.Declared(lb.ZCDP(rho=rho)))
    for fpr in (1e-12, 1e-4, 0.05, 0.4):
        tpr = guarantee.tpr(fpr).upper
        assert excess(tpr, fpr) > 1 - 1e-4
        assert excess(fpr + (tpr - fpr) * 0.998, fpr) <= 1


def test_one_zcdp_part_does_not_push_a_plan_onto_renyi_accounting():
    with_zcdp = lb.compose(run(), lb.Declared(lb.ZCDP(rho=0.001)))
    with_gaussian = lb.compose(run(), lb.Declared(lb.GDP(mu=math.sqrt(0.002))))
    least = lb.account(with_gaussian).epsilon(1e-5).lower
    assert least <= lb.account(with_zcdp).epsilon(1e-5).upper <= 1.005 * least


def test_renyi_parts_alone_add_their_divergences():
    part = lb.Declared(lb.RenyiDP(order=10, divergence=0.01))
    whole = lb.Declared(lb.RenyiDP(order=10, divergence=1))
    summed, single = (lb.account(m).epsilon(1e-9).upper for m in (part.repeated(100), whole))
    assert summed <= single * 1.0001


@pytest.mark.parametrize(
    ("slack", "mu"), [(1e-5, 0.449), (1e-10, 0.516), (1e-12, 0.551), (0, 31.6)]
)
def test_reference_mu(slack, mu):
    assert lb.account(run()).mu(slack=slack).upper == pytest.approx(mu, rel=1.5e-3)


def test_reference_regret():
    assert lb.account(run()).regret(slack=1e-10).upper == pytest.approx(0.021, abs=5e-4)


@pytest.mark.parametrize(("rate", "noise", "order"), [(1e-6, 5, 2), (0.01, 1, 12), (0.3, 0.5, 200)])
def test_renyi_divergence_of_dpsgd_at_whole_orders(rate, noise, order):
    moment = mp.fsum(
        mp.binomial(order, k) * mp.mpf(rate) ** k * (1 - mp.mpf(rate)) ** (order - k)
        * mp.exp(mp.mpf(k * (k - 1)) / (2 * noise**2))
        for k in range(order + 1)
    )  # fmt: skip
    bounds = lb.account(run(noise, rate, 7)).renyi(order)
    assert bounds.lower <= 7 * mp.log(moment) / (order - 1) <= bounds.upper


@pytest.mark.parametrize(("rate", "noise", "steps", "limit"), [(0.001, 0.6, 10**4, 1.505)])
def test_the_central_limit_can_understate(rate, noise, steps, limit):
    estimate = approx.clt(run(noise, rate, steps)).epsilon(delta=1e-5)
    assert estimate.value == pytest.approx(limit, abs=1e-3)
    assert lb.account(run(noise, rate, steps)).epsilon(1e-5).lower > 1.6 * estimate.value
    assert not hasattr(estimate, "upper")


@pytest.mark.parametrize(
    "step", [lb.Laplace(scale=100), lb.Declared(lb.ApproxDP(epsilon=0.01, delta=1e-6))]
)
def test_the_central_limit_of_many_small_steps(step):
    limit, exact = approx.clt(step.repeated(10**4)), lb.account(step.repeated(10**4))
    assert limit.tpr(0.1).value == pytest.approx(exact.tpr(0.1).upper, rel=2e-3)
    assert limit.delta(1).value == pytest.approx(exact.delta(1).upper, rel=3e-3)


def test_an_estimate_is_refused_where_a_guarantee_is_needed():
    limit = approx.clt(run())
    for misuse in (
        lambda: lb.compose(run(), limit),
        lambda: lb.account(limit),
        lambda: lb.Declared(limit),
        lambda: lb.GDP(mu=limit.mu),
        lambda: lb.calibrate(lambda z: approx.clt(run(z)), lb.GDP(mu=1)),
        lambda: lb.calibrate(run, limit),
        lambda: lb.report(limit, delta=1e-5),
    ):
        with pytest.raises(lb.LeakboundError, match="an estimate, which may understate"):
            misuse()


@pytest.mark.parametrize(
    ("parts", "delta"),
    [((run(), run(1, 1)), 0.1), ((run(), run(0.5, 1, 10**8)), 1e-12)],
)
def test_mixes_of_very_different_sizes_are_tight(parts, delta):
    bounds = lb.account(lb.compose(*parts)).epsilon(delta)
    assert bounds.lower >= 0.999 * bounds.upper >= 0.999 * lb.account(parts[1]).epsilon(delta).lower


def test_a_first_guess_far_beyond_the_answer_is_recovered_from():
    chances = [0.9992, 8e-4 - 2.5e-7 - 4e-11, 2.5e-7, 4e-11]
    rare = lb.GaussianMixture(sigma=2.2, sensitivities=[0, 2, 4, 6], probabilities=chances)
    rest = lb.compose(lb.Gaussian(sigma=2.35), lb.Laplace(scale=90).repeated(6))
    bounds = lb.account(lb.compose(rare.repeated(950).poisson_sampled(0.13), rest)).epsilon(1e-7)
    assert bounds.lower >= 0.999 * bounds.upper >= 0.999 * lb.account(rest).epsilon(1e-7).lower


def test_a_delta_next_to_one_is_tight():
    mix = lb.compose(lb.Gaussian(sigma=1 / 44), lb.DiscreteLaplace(scale=10).repeated(140))
    assert lb.account(mix).delta(1.6).lower > 0.999


def test_a_mu_that_a_corner_decides_is_tight():
    bounds = lb.account(lb.compose(lb.DiscreteLaplace(scale=93), lb.Laplace(scale=1.6))).mu(1e-10)
    assert bounds.lower >= 0.999 * bounds.upper


def test_a_part_with_no_finite_loss_still_gets_an_answer():
    huge = lb.Declared(lb.RenyiDP(order=2, divergence=1e300)).repeated(3)
    assert 3e300 <= lb.account(lb.compose(huge, lb.Laplace(scale=1))).epsilon(1e-5).upper < 4e300


@pytest.mark.parametrize(
    "grouped",
    [
        lb.Gaussian(sigma=1).group(4),
        run(group_size=4).repeated(2),
        lb.compose(lb.Laplace(scale=1), lb.Laplace(scale=2).group(2).group(1)),
    ],
)
def test_a_group_is_not_sampled_as_if_it_were_one_unit(grouped):
    with pytest.raises(ValueError, match="poisson_sampled first, and then group"):
        grouped.poisson_sampled(0.1)


@pytest.mark.parametrize("epochs", [1, 2, 60, 235, 1000])
@pytest.mark.parametrize(("flag", "squared"), [("", 5), ("--no-drop-last", 5), ("--drop-last", 4)])
def test_shuffled_epochs_count_as_they_are_given(cli, epochs, flag, squared):
    flags = f"--dataset-size 60000 --batch-size 256 --epochs {epochs} --sampling shuffle {flag}"
    found = cli(f"dpsgd --noise-multiplier 40 {flags} --delta 1e-5 --json").json
    gaussian = lb.account(lb.Gaussian(sigma=40).repeated(squared * epochs))
    assert found["epsilon"]["upper"] == gaussian.epsilon(1e-5).upper
    assert found["steps"] == epochs * (234 if flag == "--drop-last" else 235)


def test_the_curve_of_a_guarantee_keeps_nothing_that_only_the_release_knows():
    curve, logistic = lb.account(lb.BoundedRange(epsilon=0.1)).curve, tradeoff.logistic(shift=0.1)
    assert curve.kl().upper >= logistic.kl().lower
    ours, theirs = (lb.account(lb.Declared(f).repeated(1000)) for f in (curve, logistic))
    assert ours.epsilon(1e-6).upper >= theirs.epsilon(1e-6).lower


def test_pure_epsilons_add_up_over_a_group_or_a_replacement():
    adding, removing = math.log1p(0.1 * math.expm1(1)), -math.log1p(0.1 * math.expm1(-1))
    sampled = lb.Laplace(scale=1).poisson_sampled(0.1)
    for mechanism, epsilon in (
        (sampled.as_replace(), adding + removing),
        (sampled.group(500), 500 * adding),
        (lb.Declared(lb.PureDP(epsilon=1)).group(800), 800),
    ):
        assert lb.account(mechanism).epsilon(0).upper == pytest.approx(epsilon, rel=1e-12)


@pytest.mark.filterwarnings("ignore::leakbound.WideBoundsWarning")
def test_sampling_lowers_a_declared_divergence():
    sampled = lb.Declared(lb.RenyiDP(order=8, divergence=1)).poisson_sampled(0.1)
    witness = lb.Gaussian(sigma=2).poisson_sampled(0.1)
    upper = lb.account(sampled).renyi(2).upper
    assert lb.account(witness).renyi(2).lower < upper <= math.log1p(0.1 * math.expm1(1)) + 1e-12


def test_a_steep_curve_is_not_taken_for_a_jump():
    assert tradeoff.is_valid(lambda fpr: stats.norm.cdf(stats.norm.isf(fpr) - 10))


@pytest.mark.parametrize(("count", "delta"), [(2, 1e-9), (3, 1e-12), (8, 1e-15)])
def test_laplace_is_tight_just_under_its_greatest_loss(count, delta):
    # Each release has its greatest loss of 1/2 with chance 1/2, which alone gives this much.
    least = count / 2 + math.log1p(-delta * 2**count)
    found = lb.account(lb.Laplace(scale=2).repeated(count)).epsilon(delta=delta)
    assert 0.999 * least <= found.lower <= count / 2
    assert least <= found.upper


@pytest.mark.filterwarnings("ignore::leakbound.WideBoundsWarning")
@pytest.mark.parametrize("kind", [lb.Laplace, lb.Logistic])
def test_a_shift_near_the_largest_float_is_accounted(kind):
    guarantee = lb.account(kind(scale=1, sensitivity=1e308))
    assert guarantee.epsilon(1e-5).upper == pytest.approx(1e308)
    assert guarantee.tpr(0.01).upper == 1
