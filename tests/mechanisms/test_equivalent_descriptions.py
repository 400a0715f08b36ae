"""Two descriptions of one release get one bound, and none is combined into an understatement."""

import math

import numpy as np
import pytest
from scipy import stats

import leakbound as lb
from leakbound import posterior

REPLACE, ZERO_OUT = lb.Neighbors.replace(), lb.Neighbors.zero_out()
STEP = lb.Gaussian(sigma=1).poisson_sampled(0.01)
INEXACT = posterior.Logistic(prior_scale=0.2, features={"age": (0, 100)}, total_variation=1e-9)


def run(**keys):
    return lb.dpsgd(**{"noise_multiplier": 1, "sample_rate": 0.01, "steps": 100, **keys})


def truncated(size, **keys):
    shape = {"noise_multiplier": 1, "sample_rate": 0.01, "steps": 100, "dataset_size": 1000}
    return lb.TruncatedPoisson(max_batch_size=size, **shape, **keys)


def tuned(mechanism):
    return lb.RepeatAndSelect(mechanism, mean=3, shape=1)


FIXED = {"sampling": "fixed", "dataset_size": 1000}
FULL = {"noise_multiplier": 10, "neighbors": ZERO_OUT}
SAME = {
    "by parts": (STEP.repeated(100).group(8), run(group_size=8)),
    "by parts, replaced": (STEP.repeated(100).as_replace(), run(neighbors=REPLACE)),
    "declared": (
        lb.Declared(lb.GDP(mu=1)).poisson_sampled(0.01).group(2).group(2).repeated(100),
        run(group_size=4),
    ),
    "sampled twice": (
        run(sample_rate=0.1, steps=1).poisson_sampled(0.1).repeated(100).group(3),
        run(group_size=3),
    ),
    "zeroed group": (run().as_zero_out().group(4), run(group_size=4, neighbors=ZERO_OUT)),
    "replaced group": (run(group_size=8, neighbors=REPLACE), run(group_size=8).as_replace()),
    "group of replaced": (run().as_replace().group(8), run(group_size=8).as_replace()),
    "converted, then sampled": (
        lb.Gaussian(sigma=1).as_replace().poisson_sampled(0.01).repeated(100),
        run(neighbors=REPLACE),
    ),
    "people": (
        run(sampling="shuffle", neighbors=lb.Neighbors.replace(unit="person")).group(2),
        run(sampling="shuffle", neighbors=lb.Neighbors.add_remove(unit="person"))
        .as_replace()
        .group(2),
    ),
    "fixed": (run(**FIXED).as_replace(), run(**FIXED, neighbors=REPLACE)),
    "fixed group": (run(**FIXED).as_zero_out().group(3), run(**FIXED, group_size=3)),
    "nearly full batches": (
        run(sampling="fixed", sample_rate=0.8, **FULL),
        run(sample_rate=1, **FULL),
    ),
    "shuffled": (run(sampling="shuffle").as_replace(), run(sampling="shuffle", neighbors=REPLACE)),
    "truncated": (truncated(15).as_replace(), truncated(15, neighbors=REPLACE)),
    "never cut": (truncated(1000, neighbors=REPLACE).group(3), run(group_size=3).as_replace()),
    "inexact draws": (INEXACT.mechanism().group(3), INEXACT.mechanism(max_rows=3)),
    "in epochs": (lb.dpsgd(noise_multiplier=1, dataset_size=5000, batch_size=50, epochs=1), run()),
}


@pytest.mark.parametrize("name", SAME)
def test_they_get_the_same_bound(name):
    first, second = (lb.account(one).epsilon(1e-5).upper for one in SAME[name])
    assert first == pytest.approx(second, rel=1e-3)


@pytest.mark.slow
def test_a_group_of_a_selection_is_no_worse_than_a_selection_among_groups():
    one = lb.Laplace(scale=4)
    outside, inside = tuned(one).group(4), tuned(one.group(4))
    assert lb.account(outside).epsilon(1e-5).upper <= lb.account(inside).epsilon(1e-5).upper


def test_every_answer_and_charge_takes_the_better_bound(tmp_path):
    fixed, full = SAME["nearly full batches"]
    ours, theirs = lb.account(fixed), lb.account(full)
    assert ours.mu().upper == theirs.mu().upper == 1
    assert ours.renyi(3).upper == theirs.renyi(3).upper
    assert ours.tpr(0.01).upper == theirs.tpr(0.01).upper
    assert ours.curve(0.01) == pytest.approx(theirs.curve(0.01), rel=1e-5)
    ledger = lb.Ledger.create(tmp_path / "b.db", budget=lb.ZCDP(rho=1), neighbors=ZERO_OUT)
    assert ledger.charge(fixed, name="run").cost == lb.ZCDP(rho=0.5)


@pytest.mark.parametrize("neighbors", [lb.Neighbors.add_remove(), REPLACE, ZERO_OUT])
@pytest.mark.parametrize("sampling", ["fixed", "shuffle"])
def test_batches_from_a_sample_use_each_row_more_often(sampling, neighbors):
    # A sample of 10 rows or fewer is the whole batch, in each of the steps.
    keys = {"sampling": sampling, "dataset_size": 1000, "neighbors": neighbors}
    sampled = run(noise_multiplier=10, **keys).poisson_sampled(0.002)
    seen = 0.002 * stats.binom.cdf(9, 999, 0.002) * math.erf(1 / math.sqrt(8))
    assert lb.account(sampled).advantage().upper >= seen
    assert "sample's size is unknown" in sampled._assumptions()[-1]


@pytest.mark.parametrize("size", [{}, {"dataset_size": 20}])
@pytest.mark.parametrize(
    "grouped",
    [
        lambda step: step.as_zero_out().group(3),
        lambda step: lb.RepeatAndSelect(step, mean=1, shape=0).group(3),
    ],
)
def test_a_group_is_as_likely_in_a_fixed_batch_as_it_really_is(grouped, size):
    step = run(noise_multiplier=0.05, sample_rate=0.2, steps=1, sampling="fixed", **size)
    exposed = 1 - math.comb(17, 4) / math.comb(20, 4)
    assert lb.account(grouped(step)).advantage().upper >= exposed - 1e-9


def test_a_person_may_be_replaced_by_one_with_fewer_rows():
    people = lb.Neighbors.replace(unit="person")
    epoch = run(sampling="shuffle", group_size=3, neighbors=people)
    # Three rows give way to one: their batch moves by 6, and the last batch loses two rows.
    assert lb.account(epoch).mu().upper >= math.hypot(6, 2)


def test_a_sample_may_have_fewer_records_than_the_table():
    sampled, small = (
        posterior.Dirichlet(prior=[4, 4], min_rows=rows).mechanism(neighbors=REPLACE)
        for rows in (1000, 0)
    )
    assert lb.account(sampled.poisson_sampled(0.001)).renyi(2).upper == (
        lb.account(small).renyi(2).upper
    )


@pytest.mark.parametrize("shape", [0, 0.5, 4, math.inf])
@pytest.mark.parametrize("one", [lb.Laplace(scale=1), lb.Gaussian(sigma=3)])
@pytest.mark.slow
def test_the_renyi_bounds_of_a_selection_rise_with_the_order(one, shape):
    guarantee = lb.account(lb.RepeatAndSelect(one, mean=1000, shape=shape))
    orders = [*sorted([1, 2, 5, 10, *np.geomspace(1.001, 500, 150)]), math.inf]
    uppers = np.array([guarantee.renyi(order).upper for order in orders])
    assert (uppers[:-1] <= uppers[1:] * (1 + 1e-9)).all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "mechanism",
    [
        lb.Declared(lb.RenyiDP(order=4, divergence=0.3)).group(2),
        lb.Declared(lb.ZCDP(rho=0.01)).poisson_sampled(0.01).as_replace(),
        run(noise_multiplier=2, sample_rate=0.6, steps=2).poisson_sampled(0.01).group(3),
        posterior.GaussianMean(clip=(0, 1), prior_scale=0.5, min_rows=30).mechanism(max_rows=2),
        tuned(lb.Gaussian(sigma=3)).group(2),
    ],
)
def test_the_renyi_bounds_of_a_chain_rise_with_the_order(mechanism):
    guarantee = lb.account(mechanism)
    uppers = np.array([guarantee.renyi(order).upper for order in (1, 1.01, 1.2, 1.5, 2, 6)])
    assert (uppers[:-1] <= uppers[1:] * (1 + 1e-9)).all()


@pytest.mark.parametrize("whole", [run(), run().as_replace(), run().as_zero_out()])
def test_sampling_never_raises_a_bound(whole):
    plain, sampled = lb.account(whole), lb.account(whole.poisson_sampled(0.99))
    assert sampled.renyi(8).upper <= plain.renyi(8).upper
    for delta in (1e-5, 1e-50):
        assert sampled.epsilon(delta).upper <= plain.epsilon(delta).upper


@pytest.mark.parametrize("neighbors", [REPLACE, ZERO_OUT])
def test_a_run_that_may_show_its_number_of_rows_gains_nothing_from_a_sample(neighbors):
    step = run(sample_rate=1, steps=1, neighbors=neighbors)
    sampled = lb.account(step.poisson_sampled(0.01).repeated(1000))
    # The sum of gradients of -1, plus the size of the sample, moves by 2 when the unit is in it.
    assert sampled.epsilon(1e-5).upper >= 10.27


def test_the_most_epochs_are_a_whole_number():
    def epochs(count):
        return run(noise_multiplier=8, sampling="shuffle", steps=None, epochs=count)

    assert lb.calibrate(epochs, lb.ApproxDP(epsilon=3, delta=1e-5)) == 6
