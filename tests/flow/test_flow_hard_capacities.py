"""Capacities of channels that leak little, of payoffs of 0 or less, and under two means."""

import math

import numpy as np
import pytest

import leakbound as lb
from channels import SURVEY, grid_of_priors, random_rows
from leakbound import flow
from leakbound.flow import AnyGain, ExponentialMean, Gain, Loss, PowerMean
from leakbound.flow._measures.any_gain.branching import LevelCells
from leakbound.flow._measures.any_gain.levels import LevelSearch
from leakbound.flow._measures.any_gain.powers import log_lifts
from leakbound.flow._measures.means import scale_of
from leakbound.flow._solvers import branch_and_bound
from leakbound.flow._solvers.tilted import Tilted

pytestmark = pytest.mark.filterwarnings("ignore::leakbound.WideBoundsWarning")
INF = math.inf
TABLE = np.random.default_rng(3).random((5, 5))
GAPPED = flow.Channel([[0.6, 0.4, 0], [0.1, 0.5, 0.4], [0, 0.3, 0.7]])
NEAR = flow.Channel(0.1 * random_rows(np.random.default_rng(0), 5, 5, skew=1) + 0.18)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.fixture(autouse=True)
def stop_when_narrow(monkeypatch):
    monkeypatch.setattr(branch_and_bound, "_SHORT", 300)


def check(channel, measure, steps=3, **form):
    """It is within 1%, attained, and above a grid and the neighbors of its prior."""
    found, count = flow.capacity(channel, measure, **form), len(channel.matrix)
    assert 0 < found.lower <= found.upper <= 1.01 * found.lower < INF
    assert flow.leakage(channel, found.prior, measure, **form) >= found.lower
    moved = found.prior * np.exp(0.02 * np.random.default_rng(0).normal(size=(6, count)))
    for prior in [*grid_of_priors(count, steps), *moved]:
        try:
            assert flow.leakage(channel, prior / prior.sum(), measure, **form) <= found.upper
        except lb.LeakboundError:
            continue
    return found


@pytest.mark.parametrize(
    ("measure", "additive"),
    [
        (Gain(TABLE), True),
        slow(flow.AlphaBeta(alpha=1.5, beta=10), False),
        slow(Gain(TABLE, mean=ExponentialMean(-3), outer_mean=PowerMean(-2)), False),
        slow(Loss(1 - np.eye(5), mean=PowerMean(2)), True),
        slow(flow.Arimoto(order=10), True),
        slow(flow.SoftGuess(mean=ExponentialMean(1)), True),
        slow(flow.SoftGuess(mean=PowerMean(0), outer_mean=ExponentialMean(1)), False),
    ],
)
def test_a_channel_that_leaks_little(measure, additive):
    check(NEAR, measure, additive=additive)


@pytest.mark.parametrize("additive", [False, True])
@pytest.mark.parametrize("power", [-3, -1e-8, 0, 0.5, 0.9])
@pytest.mark.parametrize("outer", [PowerMean(-2), PowerMean(4), ExponentialMean(-3)], ids=str)
def test_no_prior_in_a_simplex_beats_the_tilted_bound(power, outer, additive):
    random, measure = (
        np.random.default_rng(0),
        flow.SoftGuess(mean=PowerMean(power), outer_mean=outer),
    )
    sizes = np.geomspace(0.5, 1e-3, 4)[:, None, None]
    cells = sizes * np.eye(5) + (1 - sizes) * random.dirichlet(np.ones(5), (4, 1))
    with np.errstate(all="ignore"):
        bounds = Tilted(NEAR.matrix, 1 / (1 - power), scale_of(outer), additive, 2e-14)
        rows = bounds.at(np.vstack(cells), None)[1].reshape(4, 5, 1)
        uppers = bounds.bound(cells, rows, None, 0)[0]
    for corners, upper in zip(cells, uppers, strict=True):
        points = [corners[0], *random.dirichlet(np.ones(5), 3) @ corners]
        leaks = [
            flow.leakage(NEAR, bounds.prior_at(at), measure, additive=additive) for at in points
        ]
        assert max(leaks) <= upper
    assert upper <= 1.05 * max(*leaks, 0) + 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("additive", [False, True])
def test_gains_of_zero_under_a_negative_power_where_outputs_rule_secrets_out(additive):
    gains = [[2, 1.5, 0], [0, 1.5, 2], [1, 1, 1]]
    check(GAPPED, Gain(gains, mean=PowerMean(-1)), steps=6, additive=additive)


def test_a_steep_mean_is_not_bounded_as_if_every_secret_stayed_possible(monkeypatch):
    monkeypatch.setattr(branch_and_bound, "_LONG", 300)
    channel = flow.Channel([[1, 0, 0], [0, 1, 0], [0.3, 0.3, 0.4]])
    gains = [[1, 0.2, 1e-5], [0.2, 1, 1e-5], [0, 0, 1e-5]]
    gain = Gain(gains, mean=PowerMean(-120), outer_mean=PowerMean(1))
    # Even odds on the first two secrets.
    leak = 1 - 0.2 * 2 ** (1 / 120)
    assert flow.capacity(channel, gain, additive=True).upper >= leak


def test_the_least_output_counts_however_rare_its_secret():
    channel = flow.Channel([[0.9, 0.1, 0], [0.1, 0.9, 0], [0.4, 0.4, 0.2]])
    gains = [[1, 0.1, 0.01], [0.1, 1, 0.01], [1, 1, 0]]
    # Without the last secret all is gained already, and with it an output leaves only 0.01.
    found = flow.capacity(channel, Gain(gains, mean=PowerMean(-1), outer_mean=PowerMean(-INF)))
    assert 0 == found.lower <= found.upper < 1e-6


@pytest.mark.parametrize(
    ("measure", "worst_case"),
    [
        (Gain([[1, 0.2, 0.02], [0.2, 1, 0.02], [0, 0.01, 0.01]], mean=PowerMean(-120)), False),
        (Loss([[1, 2, 0], [2, 1, 1]], mean=PowerMean(0), outer_mean=PowerMean(INF)), False),
        (Loss([[1, 4, 9], [4, 1, 9], [9, 9, 0]], mean=PowerMean(-1)), True),
    ],
)
def test_the_prior_on_a_face_attains_the_lower_bound(measure, worst_case, monkeypatch):
    monkeypatch.setattr(branch_and_bound, "_LONG", 300)
    found = flow.capacity(GAPPED, measure, worst_case=worst_case)
    assert flow.leakage(GAPPED, found.prior, measure, worst_case=worst_case) >= found.lower > 0


@pytest.mark.slow
def test_one_value_of_zero_decides_a_mean_of_your_own_that_is_unbounded_there():
    outer = flow.Mean(function=lambda t: t - 1 / t, inverse=lambda u: np.exp(np.arcsinh(u / 2)))
    gain = Gain([[1, 1, 0], [0, 1, 1]], mean=PowerMean(0), outer_mean=outer)
    assert flow.capacity(GAPPED, gain).lower == 0


@pytest.mark.slow
def test_a_denominator_that_jumps_over_zero_is_no_witness():
    losses = [[-1, 1, 1], [1, -1, 1], [1, 1, 1e-4]]
    loss = Loss(losses, mean=PowerMean(INF))
    # The most that is lost after an output is -1 or 1e-4, and before it at most 1.
    assert flow.capacity(flow.Channel(np.eye(3)), loss).lower <= math.log(1e4)


def test_losses_of_zero():
    check(GAPPED, Loss([[1, 2, 0], [2, 1, 1]], mean=PowerMean(0)), steps=6, additive=True)
    dense = flow.Channel(random_rows(np.random.default_rng(1), 3, 4, skew=1))
    check(dense, Loss(1 - np.eye(3), mean=ExponentialMean(2), outer_mean=PowerMean(0)), steps=6)
    # The most that can be lost stays 1 until the secret is certain.
    assert flow.capacity(GAPPED, Loss(1 - np.eye(3), mean=PowerMean(INF))).upper < 1e-9


@pytest.mark.parametrize("rate", [-INF, slow(-3)])
def test_the_information_gain_at_a_low_order(rate):
    check(GAPPED, flow.InformationGain(mean=ExponentialMean(rate), outer_mean=PowerMean(3)))


@pytest.mark.parametrize(
    ("channel", "measure"),
    [
        (SURVEY, Gain([[1, -2], [-2, 1]])),
        (SURVEY, Gain([[1, -2], [0, 0]], mean=ExponentialMean(1))),
        (SURVEY, Loss([[1, 0], [3, -1]])),
        (GAPPED, Gain([[1, 1, 0], [0, 1, 1]], mean=PowerMean(0), outer_mean=PowerMean(1))),
        (GAPPED, Gain([[1, 1, 0], [0, 1, 1]], mean=PowerMean(-INF), outer_mean=PowerMean(1))),
        (GAPPED, Loss([[0, 0, 1], [1, 0, 0]], outer_mean=PowerMean(0))),
    ],
)
def test_a_ratio_whose_denominator_reaches_zero_is_infinite(channel, measure):
    found = flow.capacity(channel, measure)
    assert found.lower == INF
    assert flow.leakage(channel, found.prior, measure) > 15


def test_one_guess_with_negative_gains_leaks_nothing():
    assert flow.capacity(SURVEY, Gain([[1, -1]], mean=ExponentialMean(2))).upper < 1e-9


def test_a_guess_that_is_never_best_is_dropped_where_outputs_rule_secrets_out():
    loss = Loss([[0.4, 0.4, -0.1], [0.5, 0.5, 0.5]], mean=ExponentialMean(1))
    assert flow.capacity(GAPPED, loss).upper < 1e-9


@pytest.mark.slow
def test_any_gain_bounds_a_gain_on_a_large_channel():
    channel = flow.Channel(0.2 * random_rows(np.random.default_rng(0), 45, 4) + 0.2)
    gain = Gain(
        np.random.default_rng(1).random((3, 45)), mean=PowerMean(0.5), outer_mean=PowerMean(1)
    )
    peaks = channel.matrix.max(axis=0)
    most = np.log((peaks**2 / channel.matrix).sum(axis=1).max())
    assert flow.capacity(channel, gain).upper <= most + 1e-9


@pytest.mark.parametrize("order", [1e-5, 1e-3, 4e-3, 0.02])
def test_a_small_order_s_prior_attains_the_lower_bound(order):
    channel, measure = (
        flow.Channel([[1, 0, 0], [0.3, 0.7, 0], [0.1, 0.1, 0.8]]),
        flow.Arimoto(order=order),
    )
    found = flow.capacity(channel, measure)
    assert flow.leakage(channel, found.prior, measure) >= found.lower - 1e-12
    assert found.upper >= flow.capacity(channel, flow.Sibson(order=order)).lower


TWO_MEANS = [
    (ExponentialMean(-1), PowerMean(1), False),
    (PowerMean(3), PowerMean(-INF), True),
    (ExponentialMean(-1), ExponentialMean(0.5), False),
    (ExponentialMean(-1), PowerMean(0), False),
    (ExponentialMean(2), PowerMean(-2), True),
    (PowerMean(0.5), ExponentialMean(2), True),
    (PowerMean(1), PowerMean(0), True),
    (PowerMean(-1), ExponentialMean(-3), True),
]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mean", "outer", "additive"), [TWO_MEANS[0], *(slow(*one) for one in TWO_MEANS[1:])], ids=str
)
def test_any_gain_under_two_means(mean, outer, additive):
    channel = flow.Channel(random_rows(np.random.default_rng(2), 4, 4, skew=1))
    check(channel, AnyGain(mean=mean, outer_mean=outer), steps=1, additive=additive)


@pytest.mark.parametrize(("mean", "outer", "additive"), TWO_MEANS, ids=str)
def test_no_prior_and_level_in_a_cell_beats_its_bound(mean, outer, additive):
    random, search = np.random.default_rng(0), LevelSearch(mean, outer, additive)
    matrix = random_rows(random, 3, 4, zeros=0.3 * additive)
    sizes, parts = np.geomspace(1, 1e-3, 12)[:, None, None], np.repeat([9, 70, 380, 6000], 3)
    cells = sizes * np.eye(3) + (1 - sizes) * random.dirichlet(np.ones(3), (12, 1))
    with np.errstate(all="ignore"):
        bounds = LevelCells(
            matrix, scale_of(mean), scale_of(outer), None if additive else (1e-3, 9)
        )
        uppers = bounds.bound(cells, cells @ matrix, parts, 0.1)[0]
    levels = bounds._levels(parts, [0, 0.3, 0.6, 1])
    for corners, upper, tried in zip(cells, uppers, levels, strict=True):
        for prior in random.dirichlet(np.full(3, 0.5), 4) @ corners:
            chances, lifts = log_lifts(matrix, prior)
            leak = search.best_of(chances, search.reach(prior, lifts), tried)[0]
            assert leak <= upper
    assert upper <= leak + 0.01
