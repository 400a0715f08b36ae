"""The aggregator with correlated noise: what it adds, whom it lets in, and what it states."""

import copy
import math
import pickle
from collections import defaultdict
from dataclasses import replace
from fractions import Fraction
from itertools import pairwise

import numpy as np
import pytest
from scipy import linalg, stats

import leakbound as lb
from leakbound import correlated, release

pytestmark = pytest.mark.usefixtures("seeded_noise")
ZERO_OUT, LIKE = lb.Neighbors.zero_out(), np.zeros(1)
ROOT = correlated.square_root(steps=24, bands=3)
BLT = correlated.blt(steps=24, decays=[0.9, 0.4], scales=[0.2, 0.3])
SEPARATED = {"strategy": BLT, "min_separation": 4, "neighbors": ZERO_OUT}


def aggregator_of(**changes):
    settings = {"noise_multiplier": 2, "max_norm": 1, "sample_rate": 0.2, "dataset_size": 50}
    return release.Aggregator(**{**settings, "strategy": ROOT, **changes})


def matrix(strategy):
    column = np.pad(strategy.coefficients, (0, strategy.steps - strategy.bands))
    return np.tril(linalg.toeplitz(column))


def turns(aggregator, units_at):
    """The steps that each unit joined."""
    found = defaultdict(list)
    for number in range(aggregator.steps):
        step = aggregator.sample(units_at(number), like=LIKE)
        for unit in step.units:
            found[unit].append(number)
        step.release()
    return found


def take(aggregator, *units):
    return aggregator.take(units, like=LIKE).release()


@pytest.mark.parametrize(
    "strategy",
    [
        BLT,
        correlated.from_coefficients([0.25, 0.1, -0.05], steps=24),
        correlated.inverse_square_root(steps=24, bands=3),
    ],
    ids=repr,
)
def test_a_release_is_the_clipped_mean_plus_the_noise_of_the_strategy(strategy):
    aggregator = aggregator_of(**SEPARATED | {"strategy": strategy}, max_norm=3, steps=6)
    size, noise = 4000, []
    update = np.eye(1, size)[0]
    for number in range(6):
        step = aggregator.take(range(500 * number, 500 * number + 500), like=update)
        step.add_batch(step.units, np.tile(7 * update, (500, 1)))
        noise.append(step.release() * 10 - 500 * 3 * update)
    white = matrix(strategy)[:6, :6] @ noise / (2 * 3)
    assert np.abs(white).max() < 6
    assert white @ white.T / size == pytest.approx(np.eye(6), abs=0.1)
    assert stats.kstest(white.ravel(), "norm").pvalue > 1e-4


def test_cyclic_poisson_draws_what_is_accounted():
    aggregator = aggregator_of()
    found = turns(aggregator, lambda _: range(3000))
    assert all(len({step % 3 for step in steps}) == 1 for steps in found.values())
    counts = np.bincount([len(found[unit]) for unit in range(3000)], minlength=9)
    assert stats.chisquare(counts, 3000 * stats.binom.pmf(range(9), 8, 0.6)).pvalue > 1e-4
    # A unit's group says nothing of its neighbor's, so a removal moves no other unit.
    pairs = [(found[unit], found[unit + 1]) for unit in range(0, 3000, 2)]
    cells = [one[0] % 3 * 3 + other[0] % 3 for one, other in pairs if one and other]
    assert stats.chisquare(np.bincount(cells, minlength=9)).pvalue > 1e-4
    stated = correlated.CorrelatedNoise(noise_multiplier=2, strategy=ROOT, sample_rate=0.2)
    assert aggregator.mechanism == aggregator.planned == stated


def test_a_unit_keeps_its_group_however_the_ids_come():
    forms = [range(60), list(range(70))[::-1], np.arange(30.0, 90), range(5, 99), ["a", 7, (1, 2)]]
    found = turns(aggregator_of(sample_rate=1 / 3), lambda number: forms[number % 5])
    assert len(found) == 101
    assert all(len({step % 3 for step in steps}) == 1 for steps in found.values())


@pytest.mark.parametrize("rate", [0.25, 0.22, 0.1])
def test_sampling_keeps_the_separation_and_the_rate(rate):
    aggregator = aggregator_of(strategy=BLT, min_separation=4, sample_rate=rate)
    found = turns(aggregator, lambda _: range(4000))
    assert min(late - early for steps in found.values() for early, late in pairwise(steps)) >= 4
    sizes = np.bincount(np.concatenate(list(found.values())))
    assert sizes == pytest.approx([4000 * rate] * 24, abs=5 * np.sqrt(4000 * rate))
    mu = lb.account(aggregator.mechanism).mu().upper
    assert mu == pytest.approx(BLT.sensitivity(participations=6, min_separation=4) / 2)


def test_sampling_leaves_out_whoever_was_taken_too_lately_or_too_often():
    aggregator = aggregator_of(**SEPARATED, participations=2, sample_rate=0.25, steps=8)
    take(aggregator, *range(100))
    joined = []
    for _ in range(7):
        joined.append((step := aggregator.sample(range(100), like=LIKE)).units)
        step.release()
    assert joined[:3] == [[], [], []]
    assert sorted(unit for units in joined for unit in units) == list(range(100))


def test_given_units_are_refused_too_soon_or_too_often_and_nothing_changes():
    aggregator = aggregator_of(**SEPARATED, participations=2, sample_rate=0.05)
    for number in range(12):
        if number in (0, 4):
            take(aggregator, "secret")
            continue
        with pytest.raises(lb.LeakboundError, match="too soon or too often") as refusal:
            take(aggregator, number, "secret")
        assert "secret" not in str(refusal.value)
        assert aggregator.steps_taken == number
        take(aggregator, number)


def test_a_budget_gives_the_noise_or_the_steps():
    budget = lb.GDP(mu=1)
    quiet = aggregator_of(**SEPARATED, noise_multiplier=None, budget=budget)
    assert quiet.steps == 24
    assert quiet.noise_multiplier == pytest.approx(BLT.sensitivity(min_separation=4), rel=1e-4)
    short = aggregator_of(**SEPARATED, budget=budget)
    worst = np.square(matrix(BLT)[:, ::4].sum(axis=1)).cumsum()
    assert short.steps == np.sum(worst <= 4) > 4
    for number in range(short.steps):
        take(short, number)
    with pytest.raises(lb.BudgetExceeded):
        take(short, "last")


def test_a_restart_cannot_reuse_the_noise():
    step = (aggregator := aggregator_of()).sample(range(9), like=LIKE)
    for thing in (aggregator, step):
        for save in (pickle.dumps, copy.copy, copy.deepcopy):
            with pytest.raises(lb.LeakboundError, match=r"reuse its correlated noise.*new run"):
                save(thing)


def test_the_model_keeps_its_layers():
    (aggregator := aggregator_of()).sample(range(9), like={"a": LIKE}).release()
    with pytest.raises(lb.LeakboundError, match="must keep the layers of the first step"):
        aggregator.sample(range(9), like={"b": LIKE})
    assert aggregator.sample(range(9), like={"a": LIKE}).release().keys() == {"a"}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({}, "needs a random sample"),
        ({"strategy": None}, "needs a random sample"),
        ({"min_separation": 4}, "zero_out or replace for take"),
    ],
)
def test_units_cannot_be_given_where_the_guarantee_forbids_it(changes, message):
    with pytest.raises(lb.LeakboundError, match=message):
        take(aggregator_of(**changes), 1)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"min_separation": 6}, "min_separation of 6 cannot be reached.*used up in 5 steps"),
        ({"min_separation": 5, "participations": 6}, "min_separation of 5 cannot be reached"),
        ({"participations": 2}, "used up before the end.*24 steps need 5"),
        ({"strategy": BLT}, "cannot be reached by cyclic Poisson.*give min_separation"),
        ({"strategy": None, "min_separation": 2}, "give a strategy too"),
        ({"strategy": "banded"}, "must be a strategy"),
        ({"strategy": correlated.from_coefficients([1, 9], steps=24)}, "round-off cannot be"),
        ({"steps": 25}, "steps must be a whole number from 1 to 24"),
        ({"clip_quantile": 0.5}, "clip_quantile cannot go with a strategy"),
        ({"noise": "client", "neighbors": ZERO_OUT}, "cannot go with client-side noise"),
    ],
)
def test_a_run_that_cannot_keep_its_word_is_refused_when_it_is_made(changes, message):
    with pytest.raises(lb.LeakboundError, match=message):
        aggregator_of(**changes)


def test_a_long_run_of_many_epochs_is_not_refused_for_its_round_off():
    strategy = correlated.blt(
        steps=100_000, decays=[0.99999, 0.999, 0.97, 0.7], scales=[0.004, 0.03, 0.12, 0.3]
    )
    long = aggregator_of(
        strategy=strategy, min_separation=100, sample_rate=0.01, noise_multiplier=1000
    )
    noise = long.sample([], like=np.zeros(20_000)).release() * 0.5
    assert noise.std() == pytest.approx(1000, rel=0.03)


@pytest.mark.parametrize(
    "limits",
    [{}, {"min_separation": 4}, {"participations": 5}, {"participations": 2, "steps": 9}],
    ids=str,
)
def test_the_round_off_is_paid_for_wherever_the_run_stops(limits):
    # Its columns have a norm close to 1, so little slack could hide an error.
    aggregator = aggregator_of(strategy=correlated.from_coefficients([1, 0.1], steps=24), **limits)
    size = 10_000
    for steps in range(1, aggregator.steps + 1):
        aggregator.sample([], like=np.zeros(size)).release()
        stream = aggregator._correlation._started[1]
        error = Fraction(stream._recurrence.error * stream._limit)
        run = aggregator.mechanism
        if not limits:
            run = replace(run, sample_rate=None, participations=1, neighbors=ZERO_OUT)
            steps = min(steps, 2)
        stated = Fraction(lb.account(run).mu().upper)
        shift = stated * 2**31 * 2**stream._bits + 2 * error * Fraction(math.sqrt(steps * size))
        assert shift / Fraction(stream._sigma) <= stated


@pytest.mark.parametrize(
    "limits",
    [{"sample_rate": 0.6, "min_separation": 2}, {"sample_rate": 0.4, "participations": 8}],
    ids=str,
)
def test_the_mean_keeps_its_scale_where_the_limits_thin_the_sample(limits):
    aggregator = aggregator_of(strategy=BLT, noise_multiplier=1e-6, dataset_size=600, **limits)
    means = []
    for _ in range(24):
        step = aggregator.sample(range(600), like=LIKE)
        step.add_batch(step.units, np.full((len(step.units), 1), 0.5))
        means.append(step.release())
    assert np.mean(means) == pytest.approx(0.5, abs=1e-4)
