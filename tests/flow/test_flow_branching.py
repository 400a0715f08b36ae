"""Capacities with no convex form: against identities, a grid of priors, and simplex by simplex."""

import itertools
import math

import numpy as np
import pytest

import leakbound as lb
from channels import SURVEY, grid_of_priors, random_case, random_rows
from leakbound import flow
from leakbound.flow import ExponentialMean, PowerMean
from leakbound.flow._measures import base
from leakbound.flow._measures.recognition import recognised
from leakbound.flow._solvers import prior_search, worst_output
from leakbound.flow._solvers.linear_program import matrix_game
from leakbound.flow._solvers.small_games import best_mixes

pytestmark = pytest.mark.filterwarnings("ignore::leakbound.WideBoundsWarning")
FORMS = [{"additive": a, "worst_case": w} for a in (False, True) for w in (False, True)]


def near(value, error=1e-9):
    return pytest.approx(value, abs=error)


@pytest.mark.parametrize(
    "measure",
    [
        flow.SoftGuess(mean=PowerMean(0.5)),
        flow.SoftGuess(mean=flow.Mean(function=np.sqrt, inverse=np.square)),
        flow.InformationGain(mean=ExponentialMean(0.5)),
        flow.InformationGain(
            mean=flow.Mean(function=lambda t: np.exp(t / 2), inverse=lambda s: 2 * np.log(s))
        ),
        flow.AlphaBeta(alpha=2, beta=2),
    ],
)
def test_the_paper_s_constructions_have_the_capacity_that_it_proves(measure):
    found = flow.capacity(SURVEY, measure)
    assert found.lower <= math.log(5 / 4) <= found.upper <= found.lower + 1e-9
    if not isinstance(measure, flow.AlphaBeta):
        assert flow.maximal_leakage(SURVEY, measure).upper == near(math.log(5 / 4))


@pytest.mark.parametrize("order", [0.2, 0.5, 1, 2, 30, math.inf])
def test_soft_guesses_and_the_information_gain_have_the_renyi_capacity(order):
    channel, power = flow.Channel(random_rows(np.random.default_rng(0), 12, 9, 0.2)), 1 - 1 / order
    expected = flow.capacity(channel, flow.Sibson(order=order))
    for measure in (
        flow.SoftGuess(mean=PowerMean(power)),
        flow.InformationGain(mean=ExponentialMean(power)),
    ):
        found = flow.capacity(channel, measure)
        attained = flow.leakage(channel, found.prior, measure)
        assert (found.lower, found.upper, attained) == near([expected.upper] * 3)


@pytest.mark.parametrize(
    ("function", "inverse", "expected"),
    [
        (math.log, math.exp, PowerMean(0)),
        (lambda t: 3 - 2 * np.log2(t * t), lambda s: 2 ** ((3 - s) / 4), PowerMean(0)),
        (lambda t: 1 / t, lambda s: 1 / s, PowerMean(-1)),
        (lambda t: 2 * (t**0.25 - 1), lambda s: (s / 2 + 1) ** 4, PowerMean(0.25)),
        (lambda t: -np.expm1(-3 * t), lambda s: -np.log1p(-s) / 3, ExponentialMean(-3)),
        (lambda t: 2**t, np.log2, ExponentialMean(math.log(2))),
        (np.log1p, np.expm1, None),
        (lambda t: np.sqrt(t + 1), lambda s: s * s - 1, None),
        (lambda t: t if t < 5 else t * t - 20, lambda s: s, None),
        (np.sqrt, np.sqrt, None),
    ],
)
def test_a_mean_of_one_s_own_is_recognised_only_from_its_formula(function, inverse, expected):
    mean = flow.Mean(function=function, inverse=inverse)
    assert recognised(mean, 0.1, 1) == (expected or mean)


def any_measure(random, secrets):
    def mean(kinds=(PowerMean, ExponentialMean)):
        rates = [-math.inf, -20, -1, 0, 0.5, 1, 1, 2, 6, math.inf]
        return kinds[random.integers(len(kinds))](float(random.choice(rates)))

    table = random.random((random.choice([2, 4, 12]), secrets))
    table = [table, np.round(2 * table), 1 - np.eye(secrets)][random.integers(3)]
    means = {"mean": mean(), "outer_mean": mean() if random.random() < 0.7 else None}
    if isinstance(means["mean"], PowerMean) and means["mean"].power <= 0:
        table = table + 0.1
    choices = [
        flow.Gain(table, **means),
        flow.Loss(table, **means),
        flow.Loss(table, **means),
        flow.Gain(table - 0.2, mean=mean([ExponentialMean])),
        flow.SoftGuess(**means),
        flow.InformationGain(mean=ExponentialMean(random.uniform(-2, 1)), outer_mean=mean()),
        flow.Arimoto(order=random.choice([0.1, 0.5, 1, 1.4, 5])),
        flow.AlphaBeta(alpha=random.choice([1.2, 3, math.inf]), beta=random.choice([1.5, 30])),
        flow.Guessing(),
        flow.Bayes(tries=2),
    ]
    return choices[random.integers(len(choices))]


def leakage_or_none(channel, prior, measure, form):
    try:
        return flow.leakage(channel, prior, measure, **form)
    except lb.LeakboundError:
        return -math.inf


@pytest.mark.parametrize(
    "seed", [*range(10), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(10, 80))]
)
def test_no_prior_in_a_simplex_leaks_more_than_its_bound(seed, monkeypatch):
    random, channel, prior = random_case(seed, most=4)
    count, measure, form = len(prior), any_measure(random, len(prior)), FORMS[seed // 2 % 4]
    if seed % 3 == 2:
        channel = flow.Channel(0.2 * channel.matrix + 0.8 / channel.matrix.shape[1])
    asked = {}

    def noted(certain, matrix, upper, starts, *, bounds, **_):
        with np.errstate(all="ignore"):
            asked.update(bounds=list(bounds))
        return base.Capacity(0, max(upper, 0), prior)

    monkeypatch.setattr(base, "searched", noted)
    upper = flow.capacity(channel, measure, **form).upper
    sizes = np.geomspace(1, 1e-3, 8)[:, None, None]
    centres = random.dirichlet(np.ones(count), (8, 1))
    centres[1::3] = np.eye(count)[0]
    vertices = sizes * np.eye(count) + (1 - sizes) * centres
    for bounds in asked.get("bounds") or [None]:
        uppers, prior_at = np.full(8, upper), bounds.prior_at if bounds else lambda point: point
        if bounds:
            parts, cells = (
                np.arange(bounds.parts).repeat(8),
                np.tile(vertices, (bounds.parts, 1, 1)),
            )
            with np.errstate(all="ignore"):
                rows = bounds.at(np.vstack(cells), parts.repeat(count))[1]
                found = bounds.bound(cells, rows.reshape(len(cells), count, -1), parts, 0.1)[0]
            uppers = np.fmin(uppers, found.reshape(-1, 8).max(axis=0))
        for corners, most in zip(vertices, uppers, strict=True):
            for weights in random.dirichlet(np.full(count, 0.5), 4):
                assert leakage_or_none(channel, prior_at(weights @ corners), measure, form) <= most


def brute_force(matrix, priors, value, outer, sign, additive, worst_case):
    """The definitions as they are printed, for a function of beliefs and an outer power."""
    joint = priors[:, None] * matrix.T
    chances = joint.sum(axis=2)
    before, after = value(priors), value(joint / chances[..., None])
    after = (
        sign * (sign * after).max(axis=1)
        if worst_case
        else (chances * after**outer).sum(axis=1) ** (1 / outer)
    )
    return (sign * (after - before if additive else np.log(after / before))).max()


def written_out(count):
    table = np.random.default_rng(count).random((4, count))
    distances = np.abs(np.arange(count)[:, None] - np.arange(count))

    def renyi(order):
        return lambda d: (d**order).sum(axis=-1) ** (1 / (order - 1))

    return [
        (flow.Bayes(tries=2), lambda d: np.sort(d)[..., -2:].sum(axis=-1), 1, 1),
        (flow.Guessing(), lambda d: np.sort(d) @ np.arange(count, 0, -1), 1, -1),
        (flow.AlphaBeta(alpha=2, beta=3), renyi(2), 1.5, 1),
        (flow.Arimoto(order=0.5), renyi(0.5), -1, 1),
        (flow.Gain(table, mean=PowerMean(0.5)), lambda d: (d @ table.T**0.5).max(-1) ** 2, 0.5, 1),
        (
            flow.Gain(table, mean=ExponentialMean(-2), outer_mean=PowerMean(-1)),
            lambda d: np.log(d @ np.exp(-2 * table.T)).min(axis=-1) / -2,
            -1,
            1,
        ),
        (
            flow.Loss(distances, mean=PowerMean(2), outer_mean=PowerMean(1)),
            lambda d: np.sqrt(d @ distances**2).min(axis=-1),
            1,
            -1,
        ),
    ]


@pytest.mark.parametrize(
    ("count", "which", "form"),
    [
        pytest.param(
            count, which, form, marks=[pytest.mark.slow] * (count > 3 or form > 0 or which % 2 == 0)
        )
        for count, which, form in itertools.product((3, 5), range(7), range(4))
        if (which + form) % (count - 1) == (count == 3)
    ],
)
def test_a_capacity_is_within_one_percent_and_agrees_with_a_grid(count, which, form):
    matrix, form = random_rows(np.random.default_rng(which), count, count, skew=1), FORMS[form]
    measure, *formula = written_out(count)[which]
    priors = grid_of_priors(count, 120 if count == 3 else 20) * (1 - count * 1e-9) + 1e-9
    best, channel = brute_force(matrix, priors, *formula, **form), flow.Channel(matrix)
    found = flow.capacity(channel, measure, tolerance=1e-5, **form)
    assert best <= found.upper <= 1.01 * found.lower <= 1.1 * best
    assert flow.leakage(channel, found.prior, measure, **form) == near(found.lower, 1e-8)


@pytest.mark.parametrize("order", [0.05, 0.5, 1, 1 + 1e-9, 2, 40])
@pytest.mark.parametrize("zeros", [0, 0.3])
def test_the_most_that_an_output_lowers_an_entropy(order, zeros, monkeypatch):
    random, measure = np.random.default_rng(5), flow.Arimoto(order=order)
    channel = flow.Channel(random_rows(random, 7, 3, zeros))
    monkeypatch.setattr(worst_output, "_MOST_ENTRIES", 4000)
    upper, prior = worst_output.entropy_fall(channel.matrix, order, 1e-15)
    assert flow.leakage(channel, prior, measure, worst_case=True) >= 0.995 * upper
    for size in np.geomspace(1e-2, 3, 12):
        moved = (prior + 1e-9 * random.random(7)) * np.exp(size * random.normal(size=7))
        assert flow.leakage(channel, moved / moved.sum(), measure, worst_case=True) <= upper


@pytest.mark.parametrize("order", [0.1, 1, 2, 500])
def test_the_worst_case_divergence_is_the_best_of_a_fine_grid(order):
    matrix, order = np.array([[0.7, 0.3], [0.4, 0.6], [0.1, 0.9]]), order + 1e-7 * (order == 1)
    priors = grid_of_priors(3, 400)[:, None]
    lifts = matrix.T / (priors * matrix.T).sum(axis=2, keepdims=True)
    best = (
        np.logaddexp.reduce(np.log(priors + 1e-300) + order * np.log(lifts), 2) / (order - 1)
    ).max()
    found = flow.capacity(flow.Channel(matrix), flow.Sibson(order=order), worst_case=True)
    assert best - 1e-8 <= found.lower <= found.upper <= min(best + 0.02, found.lower + 1e-9)
    assert flow.leakage(
        flow.Channel(matrix), found.prior, flow.Sibson(order=order), worst_case=True
    ) == near(found.lower)


@pytest.mark.parametrize("measure", [flow.Guessing(), flow.Bayes(tries=3)], ids=repr)
@pytest.mark.parametrize("additive", [False, True])
def test_too_many_sets_to_list_still_give_bounds(measure, additive, monkeypatch):
    channel = flow.Channel(random_rows(np.random.default_rng(0), 9, 6))
    exact = flow.capacity(channel, measure, additive=additive)
    assert flow.leakage(channel, exact.prior, measure, additive=additive) == near(exact.upper)
    monkeypatch.setattr(prior_search, "_MOST_SUBSET_ENTRIES", 0)
    found = flow.capacity(channel, measure, additive=additive)
    assert (
        0.9 * exact.lower <= found.lower <= exact.upper <= found.upper + 1e-9 <= 1.7 * exact.upper
    )


@pytest.mark.parametrize("kind", [flow.Gain, flow.Loss])
def test_a_payoff_of_zero_under_a_geometric_mean_leaves_the_bounds_tight(kind):
    channel = flow.Channel(random_rows(np.random.default_rng(1), 3, 3, skew=1))
    measure = kind([[2, 1, 0], [1, 2.5, 0], [1.3, 1.3, 1]], mean=PowerMean(0))
    found = flow.capacity(channel, measure, additive=True, tolerance=1e-4)
    best = max(flow.leakage(channel, one, measure, additive=True) for one in grid_of_priors(3, 12))
    assert 0 < best <= found.upper <= found.lower + 1e-4
    assert flow.leakage(channel, found.prior, measure, additive=True) == near(found.lower)


def test_infinite_capacities_are_known_to_be():
    telling = flow.Channel([[1, 0], [0.5, 0.5]])
    for channel, measure, worst_case in (
        (SURVEY, flow.InformationGain(mean=ExponentialMean(2)), False),
        (telling, flow.InformationGain(mean=PowerMean(1), outer_mean=ExponentialMean(2)), False),
        (telling, flow.Loss(1 - np.eye(2), mean=ExponentialMean(1)), True),
        (flow.Channel(np.eye(2)), flow.Loss(1 - np.eye(2)), False),
    ):
        found = flow.capacity(channel, measure, worst_case=worst_case)
        assert found.lower == math.inf
        assert flow.leakage(channel, found.prior, measure, worst_case=worst_case) > 100


def test_small_games_have_the_values_of_their_linear_programs():
    payoffs = np.random.default_rng(0).normal(size=(8, 7, 5)).round(1)
    for payoff, rows, columns in zip(payoffs, *best_mixes(payoffs), strict=True):
        value = (matrix_game(-payoff)[0] @ payoff).min()
        assert [(rows @ payoff).min(), (payoff @ columns).max()] == near([value, value])
