"""Random allocation, against direct quadrature, closed forms and reference values."""

import copy
import math
import pickle
from collections import Counter

import numpy as np
import pytest
from scipy import stats
from scipy.special import ndtr

import leakbound as lb
import oracles
from leakbound._privacy_loss.pairs.allocation.bracket import Resolution
from leakbound._privacy_loss.pairs.allocation.pair import AllocationPair

CASES = [one for one in oracles.load_cases("training") if one["quantity"] == "allocation_epsilon"]
REPLACE = lb.Neighbors.replace()


def run(noise, bins, sampling="allocation", **options):
    return lb.dpsgd(noise_multiplier=noise, sample_rate=1 / bins, sampling=sampling, **options)


def lognormals(mu, count, step=0.01):
    """Likelihood ratios on a grid of this many axes, and the grid's weights under Q."""
    z = np.arange(-9, 9 + mu, step)
    axes = np.meshgrid(*[z] * count, sparse=True)
    weights = math.prod(stats.norm.pdf(axis) * step for axis in axes)
    return [np.exp(mu * axis - mu * mu / 2) for axis in axes], weights


def deltas(mu, slope, offset, weights, epsilon):
    """Both directions for the ratio slope * Y + offset, with the lognormal Y in closed form."""

    def option(strike, side):
        above = -np.log(np.maximum((strike - offset) / slope, 1e-300)) / mu + mu / 2
        paid = slope * ndtr(side * above) - (strike - offset) * ndtr(side * (above - mu))
        return side * float(np.sum(weights * paid))

    return option(math.exp(epsilon), 1), math.exp(epsilon) * option(math.exp(-epsilon), -1)


def true_deltas(mu, bins, seen, epsilon):
    ratios, weights = lognormals(mu, seen - 1, step=0.02 if seen > 2 else 0.002)
    return deltas(mu, 1 / bins, (sum(ratios) + (bins - seen)) / bins, weights, epsilon)


def assert_encloses(bounds, truth, error=1e-6):
    assert bounds.lower <= truth * (1 + error)
    assert truth * (1 - error) <= bounds.upper


@pytest.mark.parametrize("case", CASES, ids=lambda case: str(case["low"]))
def test_reference_values(case):
    given = case["inputs"]
    mechanism = run(given["noise_multiplier"], given["bins"], epochs=given["epochs"])
    found = lb.account(mechanism).epsilon(given["delta"])
    assert found.lower <= case["high"]
    assert case["low"] <= found.upper <= found.lower * 1.001


@pytest.mark.parametrize(("bins", "seen"), [(2, 2), (3, 3), (3, 2), (40, 2)])
@pytest.mark.parametrize(("noise", "epsilon"), [(0.5, 2), (1, 0), (1, 0.3), (10, 0.01)])
def test_tiny_epochs_agree_with_quadrature(noise, epsilon, bins, seen):
    found = lb.account(run(noise, bins, steps=seen)).delta(epsilon)
    assert_encloses(found, max(true_deltas(1 / noise, bins, seen, epsilon)))
    assert found.upper <= found.lower * 1.001


@pytest.mark.parametrize("resolution", [Resolution(8, 1e-3), Resolution(11, 1e-5)], ids=str)
@pytest.mark.parametrize(("mu", "bins", "seen"), [(0.3, 3, 3), (1, 3, 3), (3, 2, 2), (1, 5, 3)])
@pytest.mark.slow
def test_each_direction_lies_between_the_pairs_however_coarse(mu, bins, seen, resolution):
    milder, leakier = AllocationPair(mu, bins, seen).between(resolution)
    for epsilon in (0, 0.2, 0.45, 1.5):
        for side, truth in enumerate(true_deltas(mu, bins, seen, epsilon)):
            low, high = (
                np.exp(one.log_p[end, 0]) @ -np.expm1(np.minimum(epsilon - one.loss[end, 0], 0))
                for end, pair in enumerate((milder, leakier))
                for one in [pair.outcomes.reversed() if side else pair.outcomes]
            )
            assert low <= truth * (1 + 1e-6) + 1e-15
            assert truth * (1 - 1e-6) - 1e-15 <= high


@pytest.mark.parametrize(("mu", "epsilon"), [(7.9, 50), (9, 70), (12, 100)])
def test_very_little_noise_agrees_with_quadrature(mu, epsilon):
    found = lb.account(run(1 / mu, 2, epochs=1)).epsilon(max(true_deltas(mu, 2, 2, epsilon)))
    assert_encloses(found, epsilon)
    assert found.upper <= found.lower * 1.001


def test_the_same_bins_are_one_epoch_with_less_noise():
    shape = {"noise_multiplier": 1.1, "dataset_size": 60_000, "batch_size": 256, "epochs": 60}
    fresh, same = (
        lb.account(lb.dpsgd(**shape, sampling=name)).epsilon(1e-5)
        for name in ("allocation", "fixed_allocation")
    )
    assert (round(fresh.upper, 3), round(same.upper, 1)) == (2.335, 48.6)
    four = lb.account(run(2, 3, "fixed_allocation", epochs=4)).delta(1)
    assert_encloses(four, max(true_deltas(1, 3, 3, 1)))


def test_a_started_epoch_of_the_same_bins_counts_whole():
    def epsilon(steps):
        return lb.account(run(2, 10, "fixed_allocation", steps=steps)).epsilon(1e-5)

    assert epsilon(21) == lb.Bounds(epsilon(20).lower, epsilon(30).upper)


def test_epsilon_rises_with_every_step():
    found = [lb.account(run(1, 4, steps=steps)).epsilon(1e-5) for steps in range(10)]
    assert found[0].upper == 0
    assert all(found[at].upper < found[at + 1].lower for at in range(9))


@pytest.mark.parametrize(("noise", "epsilon"), [(0.7, 2), (3, 0.3)])
def test_two_of_three_steps_agree_with_quadrature(noise, epsilon):
    (one, two), weights = lognormals(1 / noise, 2, step=0.02)
    truth = max(deltas(1 / noise, (one + two) / 3, one * two / 3, weights, epsilon))
    chosen = lb.RandomAllocation(noise_multiplier=noise, steps=3, participations=2)
    assert_encloses(lb.account(chosen).delta(epsilon), truth)


@pytest.mark.parametrize(("steps", "chosen"), [(7, 7), (10, 3), (1000, 1), (1000, 7), (10**5, 1)])
@pytest.mark.parametrize("noise", [0.6, 2, 20])
def test_the_divergence_of_order_2_counts_shared_steps(noise, steps, chosen):
    shared = np.arange(chosen + 1)
    excess = stats.hypergeom.pmf(shared, steps, chosen, chosen) @ np.expm1(shared / noise**2)
    mechanism = lb.RandomAllocation(noise_multiplier=noise, steps=steps, participations=chosen)
    found = lb.account(mechanism).renyi(2)
    assert_encloses(found, math.log1p(excess), error=1e-9)
    assert chosen > 1 or found.upper <= 1.002 * math.log1p(excess)


@pytest.mark.parametrize("order", [1.001, 1.5, 3.5, 8])
@pytest.mark.parametrize(("mu", "bins"), [(0.2, 2), (0.9, 2), (0.9, 30)])
def test_the_limit_on_divergences_holds_in_both_directions(mu, bins, order):
    z = np.arange(-16, 18, 0.05)
    weights, ratios = stats.norm.pdf(z) * 0.05, np.exp(mu * z - mu * mu / 2)
    mean = (ratios[:, None] + ratios + bins - 2) / bins
    truth = max(math.log(weights @ mean**power @ weights) for power in (order, 1 - order))
    limit = AllocationPair(mu, bins, 2).renyi_limit(order) * (order - 1)
    assert truth <= limit <= truth * (1.01 if order < 4 else 3)


@pytest.mark.parametrize("order", [1, 1.00001, 1.001, 1.5, 3.5, 8])
@pytest.mark.parametrize(("mu", "bins"), [(0.01, 2), (0.2, 2), (0.9, 2), (0.9, 30)])
def test_each_direction_has_its_own_divergence(mu, bins, order):
    z = np.arange(-16, 18, 0.1)
    weights, ratios = stats.norm.pdf(z) * 0.1, np.exp(mu * z - mu * mu / 2)
    loss, pair = np.log((ratios[:, None] + ratios + bins - 2) / bins), AllocationPair(mu, bins, 2)
    for found, sign in ((pair.renyi(order), 1), (pair.reversed().renyi(order), -1)):
        density, tilt = np.exp(loss) if sign > 0 else 1, order - 1
        if tilt:
            truth = math.log1p(weights @ (density * np.expm1(sign * tilt * loss)) @ weights) / tilt
        else:
            truth = weights @ (density * sign * loss) @ weights
        assert 0.99 * truth <= found.lower <= truth <= found.upper


@pytest.mark.slow
@pytest.mark.parametrize("epsilon", [0.5, 3])
def test_a_replaced_row_and_a_group_are_covered(epsilon):
    z = np.arange(-8, 10, 0.02)

    def density(*centres):
        cell = [np.outer(stats.norm.pdf(z - a), stats.norm.pdf(z - b)) for a, b in centres]
        return sum(cell) / len(cell) * 0.02**2

    def delta(p, q):
        return max(np.maximum(a - math.exp(epsilon) * b, 0).sum() for a, b in ((p, q), (q, p)))

    replaced = delta(density((1, 0), (0, 1)), density((-1, 0), (0, -1)))
    assert_encloses(
        lb.account(run(1, 2, epochs=1, neighbors=REPLACE)).delta(epsilon), replaced, 1e-3
    )
    two_rows = delta(density((2, 0), (1, 1), (1, 1), (0, 2)), density((0, 0)))
    assert_encloses(lb.account(run(1, 2, epochs=1, group_size=2)).delta(epsilon), two_rows, 1e-3)


@pytest.mark.slow
def test_a_group_in_chosen_steps_is_not_taken_to_share_one_partition():
    chosen = lb.RandomAllocation(noise_multiplier=1.5, steps=40, participations=4)
    found = lb.account(chosen.group(3)).epsilon(1e-5).upper
    in_epochs = lb.account(run(1.5, 10, epochs=4, group_size=3)).epsilon(1e-5).upper
    known = lb.account(lb.Gaussian(sigma=1.5, sensitivity=3).repeated(4)).epsilon(1e-5).upper
    assert in_epochs < found < known


@pytest.mark.slow
def test_a_smaller_tolerance_is_met():
    found = lb.account(run(1, 2, epochs=1), tolerance=2e-6).epsilon(1e-5)
    assert found.lower <= 3.6973855
    assert 3.6973845 <= found.upper <= found.lower * (1 + 2.1e-6)


def test_calibration_needs_about_the_noise_of_poisson_sampling():
    target = lb.ApproxDP(epsilon=3, delta=1e-5)
    allocated, poisson = (
        lb.calibrate(lambda z, name=name: run(z, 235, name, epochs=60), target)
        for name in ("allocation", "poisson")
    )
    assert 0.97 * poisson < allocated < poisson


@pytest.mark.parametrize(
    ("noise", "bins"), [(1e-9, 5), (0.01, 10**6), (1e6, 3), (1e300, 3), (1, 10**12), (3, 1)]
)
@pytest.mark.filterwarnings("ignore::leakbound.WideBoundsWarning")
def test_far_outside_the_usual_range_it_lies_between_two_gaussians(noise, bins):
    found = lb.account(run(noise, bins, epochs=2)).epsilon(1e-9)
    total, known = (
        lb.account(lb.Gaussian(sigma=sigma).repeated(2)).epsilon(1e-9)
        for sigma in (noise * math.sqrt(bins), noise)
    )
    assert total.lower * (1 - 1e-9) <= found.lower <= found.upper <= known.upper * (1 + 1e-9)


def test_with_no_noise_a_row_shows_once_its_bin_is_released():
    assert lb.account(run(0, 10, steps=3)).delta(50).upper == pytest.approx(0.3)
    assert lb.account(run(0, 10, epochs=1)).epsilon(0.9).lower == math.inf


@pytest.mark.slow
def test_the_tolerance_is_met_over_the_whole_range():
    random = np.random.default_rng(16)
    for _ in range(300):
        noise, bins, epochs, delta = np.exp(
            random.uniform(np.log([0.3, 2, 1, 1e-12]), np.log([20, 1e5, 300, 1e-5]))
        )
        name = random.choice(["allocation", "fixed_allocation"], p=[0.8, 0.2])
        epochs = round(min(epochs, (20 * noise) ** 2))
        found = lb.account(run(noise, round(bins), str(name), epochs=epochs)).epsilon(delta)
        assert found.lower >= found.upper * 0.999, (noise, bins, epochs, delta, name)


def test_a_few_of_very_many_batches_cost_no_whole_epoch():
    # The row is in a batch that is seen with probability 1e-6.
    found = lb.account(run(1, 10**9, steps=1000))
    assert found.epsilon(1e-5).upper < 1e-5
    assert 0 < found.delta(0).upper < 1e-5


def test_fixed_batches_are_stated_to_serve_one_run():
    assert "serve no other run" in " ".join(run(1, 10, "fixed_allocation", steps=2)._assumptions())
    assert "serve no other run" not in " ".join(run(1, 10, steps=2)._assumptions())


def test_more_participations_than_steps_are_refused():
    with pytest.raises(ValueError, match="participations must be at most the 3 steps, got 4"):
        lb.RandomAllocation(noise_multiplier=1, steps=3, participations=4)


def bins_of(sampler):
    batches = list(sampler)
    assert len(batches) == len(sampler)
    assert sorted(row for batch in batches for row in batch) == list(range(sampler.dataset_size))
    found = {row: at for at, batch in enumerate(batches) for row in batch}
    return tuple(found[row] for row in range(sampler.dataset_size))


def test_the_sampler_draws_every_allocation_equally_often_and_afresh():
    sampler = lb.AllocationSampler(dataset_size=2, batches=3)
    counts = Counter((bins_of(sampler), bins_of(sampler)) for _ in range(2000))
    assert len(counts) == 81
    assert stats.chisquare(list(counts.values())).pvalue > 1e-9


def test_a_fixed_sampler_and_its_copies_keep_their_batches():
    options = {"dataset_size": 100, "batch_size": 30, "sampling": "fixed_allocation"}
    sampler = lb.AllocationSampler(**options)
    assert bins_of(copy.deepcopy(sampler)) == bins_of(sampler) == bins_of(sampler)
    assert bins_of(sampler) != bins_of(lb.AllocationSampler(**options))


@pytest.mark.parametrize("sampling", ["allocation", "fixed_allocation"])
@pytest.mark.parametrize(("rows", "batch_size"), [(1000, 100), (1001, 100), (49, 1), (5, 5)])
def test_the_sampler_is_described_by_the_same_arguments(rows, batch_size, sampling):
    shape = {"dataset_size": rows, "batch_size": batch_size, "sampling": sampling}
    sampler = lb.AllocationSampler(**shape)
    described = lb.dpsgd(noise_multiplier=2, epochs=3, **shape)
    own = sampler.mechanism(noise_multiplier=2, epochs=3)
    assert described.step_count == own.step_count == 3 * len(sampler)
    assert lb.account(own).epsilon(1e-5) == lb.account(described).epsilon(1e-5)
    assert rows / len(sampler) <= batch_size


def test_a_second_run_on_the_same_fixed_batches_is_refused(tmp_path):
    def new(sampling="fixed_allocation"):
        return lb.AllocationSampler(dataset_size=1000, batch_size=100, sampling=sampling)

    def epoch(sampler, noise=4):
        return sampler.mechanism(noise_multiplier=noise, epochs=1)

    sampler, other = new(), lb.Laplace(scale=100)
    run, later = epoch(sampler), epoch(pickle.loads(pickle.dumps(sampler)), 5)
    # What the refusal is for: composed as if fresh, 20 epochs seem to leak less than they do.
    real = lb.account(sampler.mechanism(noise_multiplier=4, epochs=20)).epsilon(1e-5)
    assert lb.account(epoch(new("allocation")).repeated(20)).epsilon(1e-5).upper < real.lower
    lb.Ledger.create(tmp_path / "a.db", budget=lb.ApproxDP(epsilon=9, delta=1e-4)).charge(
        run, delta=1e-6
    )
    ledger = lb.Ledger.open(tmp_path / "a.db")
    for misuse in (
        lambda: run.repeated(20),
        lambda: lb.compose(other, run).group(2).repeated(2),
        lambda: lb.compose(run.poisson_sampled(0.5), other, later),
        lambda: lb.RepeatAndSelect(run, mean=3, shape=1),
        lambda: ledger.charge(lb.compose(other, later), delta=1e-6),
    ):
        with pytest.raises(ValueError, match="same fixed batches do not compose"):
            misuse()
    ledger.charge(lb.compose(epoch(new()), epoch(new()).repeated(1)), delta=1e-6)
    assert len(ledger.charges) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "batch_size or else batches must be given"),
        ({"batch_size": 2, "batches": 5}, "and not both"),
        ({"batches": 0}, "batches must be"),
        ({"batch_size": 2, "sampling": "shuffle"}, "sampling must be"),
    ],
)
def test_a_sampler_with_bad_arguments_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        lb.AllocationSampler(dataset_size=10, **options)
