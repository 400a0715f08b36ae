"""`lower` is a leak that some release really has, and no warning blames the gap on effort."""

import itertools
import math

import numpy as np
import pytest
from scipy import optimize, stats

import leakbound as lb
import oracles
from leakbound import flow, posterior, tradeoff

ADD_REMOVE, REPLACE = lb.Neighbors.add_remove(), lb.Neighbors.replace()
ZERO_OUT = lb.Neighbors.zero_out()
GRID = np.arange(-14, 14, 0.05)

pytestmark = pytest.mark.filterwarnings("error")


def both_ways(p, q, epsilon):
    return max(oracles.hockey_stick(p, q, epsilon), oracles.hockey_stick(q, p, epsilon))


def normal(mean, deviation=1.0, grid=GRID):
    return np.diff(stats.norm.cdf(grid, mean, deviation), prepend=0, append=1)


def shuffled(noise=1, **options):
    return lb.dpsgd(noise_multiplier=noise, sampling="shuffle", **options)


def two_batches(gradients, batch):
    """Every order of the rows. Those beyond two batches are dropped."""
    orders = set(itertools.permutations(gradients))
    sums = [(sum(order[:batch]), sum(order[batch : 2 * batch])) for order in orders]
    return sum(np.kron(normal(first), normal(second)) for first, second in sums) / len(sums)


@pytest.mark.parametrize(("rows", "drop_last"), [(3, False), (4, False), (5, True)])
@pytest.mark.parametrize(
    ("neighbors", "instead"), [(ADD_REMOVE, []), (REPLACE, [-1]), (ZERO_OUT, [0])]
)
@pytest.mark.slow
def test_a_shuffled_epoch_brackets_every_order_written_out(rows, drop_last, neighbors, instead):
    run = shuffled(
        dataset_size=rows, batch_size=2, epochs=1, drop_last=drop_last, neighbors=neighbors
    )
    tables = [[other] * (rows - 1) for other in (-1, 0)]
    pairs = [(two_batches([*rest, 1], 2), two_batches([*rest, *instead], 2)) for rest in tables]
    for epsilon in (0, 1, 3):
        bounds, real = lb.account(run).delta(epsilon), max(both_ways(*p, epsilon) for p in pairs)
        assert real / 50 < bounds.lower <= real * 1.001
        assert real <= bounds.upper


def test_a_short_last_batch_leaks_more_than_a_displaced_row_alone():
    # The row lands in one of nine full batches, which moves by 2 while the last one moves by -1.
    last = np.linspace(-40, 20, 12001)

    def accused(threshold, shift):
        cut = (threshold * math.sqrt(5) + last) / 2
        spared = stats.norm.logcdf(cut - 2 * shift) + 8 * stats.norm.logcdf(cut)
        return np.sum(stats.norm.pdf(last + shift) * -np.expm1(spared)) * (last[1] - last[0])

    proved = math.log((0.9 * accused(8.6, 2) - 1e-5) / accused(8.6, 0))
    plain, dropped = (
        lb.account(shuffled(0.5, sample_rate=0.1, steps=10, drop_last=flag)).epsilon(1e-5)
        for flag in (None, True)
    )
    assert dropped.upper < proved <= plain.upper


@pytest.mark.parametrize(
    ("neighbors", "lower", "upper"), [(ZERO_OUT, 9.36, 17.86), (REPLACE, 11.78, 46.22)]
)
def test_ten_shuffled_epochs_have_the_known_bracket(neighbors, lower, upper):
    bounds = lb.account(shuffled(sample_rate=0.01, epochs=10, neighbors=neighbors)).epsilon(1e-5)
    assert (bounds.lower, bounds.upper) == pytest.approx((lower, upper), abs=0.011)


def test_bounded_range_is_below_the_best_adaptive_choice_of_two_point_pairs():
    width, count, fine = 0.5, 4, 200
    rises = np.linspace(0, width, fine + 1)
    high = np.expm1(rises - width) / math.expm1(-width)
    places = np.arange(-2 * count * fine, 2 * count * fine + 1)
    deltas = np.maximum(-np.expm1(places * width / fine), 0)
    for _ in range(count):
        options = [
            high[n] * np.roll(deltas, n) + (1 - high[n]) * np.roll(deltas, n - fine)
            for n in range(fine + 1)
        ]
        deltas = np.max(options, axis=0)
    guarantee = lb.account(lb.BoundedRange(epsilon=width).repeated(count))
    for place in (0, fine, 2 * fine, 3 * fine):
        bounds, real = guarantee.delta(place * width / fine), deltas[places == place].item()
        assert real / 4 < bounds.lower <= real * 1.0001 <= bounds.upper * 1.0001
    assert guarantee.epsilon(0) == lb.Bounds(2, 2)


def test_one_bounded_range_release_attains_its_curve():
    bounds = lb.account(lb.BoundedRange(epsilon=0.8)).epsilon(1e-3)
    assert bounds.lower == pytest.approx(bounds.upper, rel=1e-6)


@pytest.mark.parametrize("delta", [0.1, 1e-3, 1e-8])
@pytest.mark.slow
def test_a_selection_is_between_one_run_and_all_of_them(delta):
    runs = np.arange(1, 80)

    def excess(epsilon):
        deltas = [float(oracles.gaussian_delta(0.3 * math.sqrt(run), epsilon)) for run in runs]
        return stats.geom.pmf(runs, 0.5) @ deltas - delta

    run = lb.Gaussian(sigma=1 / 0.3)
    lower = lb.account(lb.RepeatAndSelect(run, mean=2, shape=1)).epsilon(delta).lower
    assert lb.account(run).epsilon(delta).lower <= lower <= optimize.brentq(excess, 0, 30)


@pytest.mark.parametrize("replaced", [False, True])
@pytest.mark.slow
def test_a_sampled_group_has_the_lower_bound_of_a_noisy_count(replaced):
    grid = np.arange(-25, 25, 0.01)
    chances = stats.binom.pmf(range(4), 3, 0.2)
    counts = [np.diff(stats.laplace.cdf(grid, n, 2), prepend=0, append=1) for n in range(-3, 4)]
    p, q = chances @ counts[3:], (chances @ counts[3::-1] if replaced else counts[3])
    group = lb.Laplace(scale=2).poisson_sampled(0.2).group(3)
    for epsilon in (0, 0.1, 0.3):
        bounds = lb.account(group.as_replace() if replaced else group).delta(epsilon)
        assert bounds.lower == pytest.approx(both_ways(p, q, epsilon), rel=2e-3)


def test_a_repeated_channel_is_below_its_worst_rows_chosen_adaptively():
    rows = np.array([[0.5, 0.49, 0.01], [0.2, 0.7, 0.1], [0.7, 0.2, 0.1]])

    def worst(epsilon, left):
        if not left:
            return max(-math.expm1(epsilon), 0)
        return max(
            sum(a * worst(epsilon - math.log(a / b), left - 1) for a, b in zip(p, q, strict=True))
            for p, q in itertools.permutations(rows, 2)
        )

    for count, epsilon in itertools.product((1, 3), (0, 1, 2)):
        bounds = lb.account(flow.Channel(rows).mechanism().repeated(count)).delta(epsilon)
        real = worst(epsilon, count)
        assert real * (0.999 if count == 1 else 0.6) <= bounds.lower <= real * (1 + 1e-9)


@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize("neighbors", [ADD_REMOVE, REPLACE, ZERO_OUT])
@pytest.mark.parametrize("batch", [2, 4])
def test_a_fixed_batch_brackets_every_table(neighbors, size, batch):
    def released(rows):
        batches = list(itertools.combinations(rows, min(batch, len(rows))))
        return sum(normal(sum(one), 1.5) for one in batches) / len(batches)

    values = {"add_remove": [[]], "zero_out": [[0]], "replace": [[-1], [0]]}[neighbors.relation]
    pairs = [
        (released([*rest, *[1] * size]), released([*rest, *instead * size]))
        for rest in itertools.combinations_with_replacement([-1, 0, 1], 4 - size)
        for instead in values
    ]
    run = lb.dpsgd(
        noise_multiplier=1.5,
        dataset_size=4,
        batch_size=batch,
        steps=1,
        sampling="fixed",
        neighbors=neighbors,
    )
    for epsilon in (0, 1):
        bounds = lb.account(run.group(size)).delta(epsilon)
        real = max(both_ways(*pair, epsilon) for pair in pairs)
        assert real / 5 < bounds.lower <= real * 1.001
        assert real <= bounds.upper * (1 + 1e-9)


@pytest.mark.parametrize("size", [1, 3])
def test_a_gaussian_mean_has_the_lower_bound_of_an_empty_table(size):
    model = posterior.GaussianMean(clip=(-1, 1), sigma=1, prior_scale=0.5)
    p, q = normal(size / (4 + size), (4 + size) ** -0.5, GRID / 4), normal(0, 0.5, GRID / 4)
    for epsilon in (0, 1):
        lower = lb.account(model.mechanism(max_rows=size)).delta(epsilon).lower
        assert lower == pytest.approx(both_ways(p, q, epsilon), rel=2e-3)


def test_a_dirichlet_group_has_the_lower_bound_of_two_betas():
    grid = np.linspace(0, 1, 5001)
    p, q = (np.diff(stats.beta.cdf(grid, *counts)) for counts in ((12, 20), (10, 22)))
    draw = posterior.Dirichlet(prior=[10, 20]).mechanism(neighbors=REPLACE, max_rows=2)
    assert lb.account(draw).delta(1).lower == pytest.approx(both_ways(p, q, 1), rel=1e-3)


@pytest.mark.parametrize("delta", [1e-30, 1e-60, 1e-100, 1e-250])
@pytest.mark.parametrize("kind", [lb.DiscreteLaplace, lb.Laplace])
def test_a_tiny_delta_leaves_the_pure_epsilon(kind, delta):
    scale = 304.58981249307107
    bounds = lb.account(kind(scale=scale).repeated(4)).epsilon(delta)
    assert 4 / scale * (1 - 1e-3) <= bounds.lower <= 4 / scale <= bounds.upper


def test_a_tiny_delta_is_no_worse_than_by_renyi_divergences():
    guarantee = lb.account(lb.dpsgd(noise_multiplier=3, sample_rate=1e-4, steps=10**9))
    with pytest.warns(lb.WideBoundsWarning):
        epsilon = guarantee.epsilon(1e-300)
    assert epsilon.upper <= guarantee.renyi(32).upper - math.log(1e-300) / 31


def test_the_lower_rate_of_an_attack_is_that_of_one_direction():
    p, q = (normal(0) + normal(5)) / 2, normal(0)
    real = max(1 - oracles.least_miss(*pair, 1 / 3) for pair in ((p, q), (q, p)))
    bounds = lb.account(lb.Gaussian(sigma=0.2).poisson_sampled(0.5)).tpr(1 / 3)
    assert bounds.lower == pytest.approx(real, rel=1e-3)
    assert bounds.upper > 1.2 * real


@pytest.mark.slow
def test_a_tiny_delta_is_not_lost_in_the_tail_of_a_polygon():
    both = lb.compose(lb.Laplace(scale=0.5), lb.DiscreteGaussian(sigma=1)).poisson_sampled(0.3)
    assert lb.account(both).epsilon(1e-60).upper < 22.3
    curve = tradeoff.gaussian(mu=2).subsampled(sample_rate=0.3)
    group = lb.account(lb.compose(lb.Declared(curve), lb.Laplace(scale=2)).group(3))
    assert group.epsilon(1e-60).lower >= 76


@pytest.mark.parametrize(
    ("noise", "truth"),
    [(lb.DiscreteLaplace(scale=1e-160), 1e160), (lb.DiscreteGaussian(sigma=1e-120), 5e239)],
)
def test_noise_too_slight_to_account_for_has_a_finite_lower_bound(noise, truth):
    bounds = lb.account(noise).epsilon(1e-200)
    assert 1e98 < bounds.lower <= truth <= bounds.upper
