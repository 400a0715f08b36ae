"""The supremum over gains under Kolmogorov-Nagumo means, against searches over gains and priors."""

import itertools
import math
import warnings

import mpmath as mp
import numpy as np
import pytest

import leakbound as lb
from channels import SURVEY, grid_of_priors, random_rows
from leakbound import flow
from leakbound.flow import AnyGain, ExponentialMean, PowerMean

INF = math.inf
MEANS = [
    *map(PowerMean, (-INF, -2, -0.5, 0, 0.5, 1, 3, INF)),
    *map(ExponentialMean, (-3, -1, 1, 4)),
]
PAIRS = list(itertools.product(MEANS, MEANS))
ERASURE = flow.Channel([[0.7, 0, 0.3], [0, 0.7, 0.3]])
Z = flow.Channel([[1, 0], [0.4, 0.6]])


def each_form(pairs, quick):
    """Every `quick`th case is in the quick tests."""
    cases = enumerate((*pair, additive) for additive in (False, True) for pair in pairs)
    return pytest.mark.parametrize(
        ("mean", "outer_mean", "additive"),
        [pytest.param(*case, marks=[pytest.mark.slow] if at % quick else []) for at, case in cases],
        ids=str,
    )


def capacity(channel, measure, **form):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", lb.WideBoundsWarning)
        return flow.capacity(channel, measure, **form)


def average(mean, weights, values):
    """As it is defined, for each row of values."""
    weights, values = weights[weights > 0], values[:, weights > 0]
    if isinstance(mean, ExponentialMean):
        return np.logaddexp.reduce(mean.rate * values + np.log(weights), axis=1) / mean.rate
    if math.isinf(mean.power):
        return values.max(axis=1) if mean.power > 0 else values.min(axis=1)
    if mean.power == 0:
        return np.exp(np.log(values) @ weights)
    return (values**mean.power @ weights) ** (1 / mean.power)


def best_gain(channel, prior, mean, outer_mean, additive, steps):
    """The gain matrix that leaks most, of those whose guesses are on a grid of shapes and levels.

    Each shape is stretched until its prior mean is the level, which bisection finds.
    """
    sizes = [1e-30, *np.geomspace(0.003, 1, steps)]
    shapes = np.stack(np.meshgrid(*[sizes] * len(prior)), -1).reshape(-1, len(prior))
    shapes = shapes[shapes.max(axis=1) == 1]
    levels = np.array([1e-4, *np.geomspace(0.02, 5, 150), 1e4])
    levels = np.linspace(0.01, 1, 30) ** 2 if additive else levels
    shapes, wanted = np.tile(shapes, (len(levels), 1)), np.repeat(levels, len(shapes))

    def stretched(logs):
        if not additive:
            return shapes * np.exp(logs)[:, None]
        shortfalls = shapes * np.exp(-logs / 4)[:, None]
        is_positive = isinstance(mean, PowerMean) and mean.power != 1
        return np.exp(-np.minimum(shortfalls, 100)) if is_positive else 1 - shortfalls

    logs = np.zeros(len(shapes))
    for step in 90 / 2.0 ** np.arange(1, 19):
        logs += np.where(average(mean, prior, stretched(logs)) < wanted, step, -step)
    guesses, joint = stretched(logs - step), channel.matrix.T * prior
    after = np.array([average(mean, row / row.sum(), guesses) for row in joint])
    after[:, average(mean, prior, guesses) > 1.001 * wanted] = 0
    after = after.reshape(len(joint), len(levels), -1)
    posterior = average(outer_mean, joint.sum(axis=1), np.maximum(after.max(axis=2), levels).T)
    best = int(np.argmax(posterior - levels if additive else posterior / levels))
    chosen = guesses.reshape(len(levels), -1, len(prior))[best, after[:, best].argmax(axis=1)]
    chosen = chosen[after[:, best].max(axis=1) > 0]
    return np.vstack([chosen, np.full(len(prior), levels[best])])


def against_gains(channel, prior, mean, outer_mean, additive, steps):
    means = {"mean": mean, "outer_mean": outer_mean}
    gain = flow.Gain(best_gain(channel, prior, mean, outer_mean, additive, steps), **means)
    return (
        flow.leakage(channel, prior, gain, additive=additive),
        flow.leakage(channel, prior, AnyGain(**means), additive=additive),
    )


@each_form(PAIRS, quick=13)
def test_the_best_gain_on_a_grid_comes_close_and_no_further(mean, outer_mean, additive):
    skewed = flow.Channel([[0.6, 0.3, 0.1], [0.2, 0.25, 0.55]])
    for channel in (skewed, Z):
        found, most = against_gains(channel, np.array([0.3, 0.7]), mean, outer_mean, additive, 8)
        assert found <= most + 1e-9
        assert found > (2.5 if most == INF else 0.93 * most - 0.005)


@each_form(PAIRS[::5], quick=10)
def test_three_secrets_against_a_grid_of_gains(mean, outer_mean, additive):
    channel = flow.Channel([[0.7, 0.2, 0.1], [0.3, 0.4, 0.3], [0.05, 0.35, 0.6]])
    found, most = against_gains(channel, np.array([0.2, 0.5, 0.3]), mean, outer_mean, additive, 5)
    assert found <= most + 1e-9
    assert found > (5 if most == INF else 0.9 * most - 0.005)


@each_form(PAIRS[::5], quick=29)
def test_no_prior_on_a_grid_beats_the_capacity(mean, outer_mean, additive):
    measure = AnyGain(mean=mean, outer_mean=outer_mean)
    for channel in (flow.Channel(random_rows(np.random.default_rng(1), 3, 3, skew=1)), Z):
        found = capacity(channel, measure, additive=additive)
        priors = grid_of_priors(len(channel.matrix), 4) * 0.999 + 0.001 / len(channel.matrix)
        most = max(flow.leakage(channel, prior, measure, additive=additive) for prior in priors)
        assert most <= found.upper + 1e-9
        assert found.lower >= 0.99 * most - 1e-9
        attained = flow.leakage(channel, found.prior, measure, additive=additive)
        assert attained >= (found.lower if found.lower < INF else 5)


@pytest.mark.parametrize(
    ("mean", "outer_mean", "additive"),
    [
        *((mean, None, additive) for mean in MEANS[1::3] for additive in (False, True)),
        (ExponentialMean(-1), None, False),
        (PowerMean(0.5), PowerMean(0), False),
        (PowerMean(0.5), PowerMean(-2), False),
        (PowerMean(-1), PowerMean(-3), False),
        (PowerMean(2), PowerMean(-INF), False),
        (ExponentialMean(1), ExponentialMean(4), False),
        (PowerMean(-1), PowerMean(2), True),
        (PowerMean(0.5), PowerMean(INF), True),
    ],
    ids=str,
)
def test_the_capacities_that_the_guide_calls_tight(mean, outer_mean, additive):
    channel = flow.Channel(random_rows(np.random.default_rng(2), 5, 5))
    found = capacity(channel, AnyGain(mean=mean, outer_mean=outer_mean), additive=additive)
    assert found.upper <= found.lower + 1e-9


@pytest.mark.parametrize(
    ("channel", "mean", "outer_mean", "family"),
    [
        (SURVEY, PowerMean(0), None, lambda t: [[t, 1 / t], [1 / t, t]]),
        (SURVEY, PowerMean(0), PowerMean(-2), lambda t: [[t, 1 / t], [1 / t, t]]),
        (Z, PowerMean(-1), PowerMean(0), lambda t: [[1, 1], [0.5, t]]),
        (Z, PowerMean(-INF), PowerMean(1), lambda t: [[1, t]]),
        (Z, ExponentialMean(-1), PowerMean(1), lambda t: [[1, 1], [1, t]]),
        (ERASURE, PowerMean(-1), ExponentialMean(-1), lambda t: np.array([[1, t], [t, 1]]) / t),
    ],
)
def test_gains_whose_leakage_has_no_end(channel, mean, outer_mean, family):
    means = {"mean": mean, "outer_mean": outer_mean}
    leaks = [flow.leakage(channel, None, flow.Gain(family(t), **means)) for t in (1e5, 1e10, 1e15)]
    assert min(np.diff(leaks)) > 3
    assert flow.leakage(channel, None, AnyGain(**means)) == INF
    assert flow.capacity(channel, AnyGain(**means)).lower == INF


@pytest.mark.parametrize(
    ("mean", "outer_mean"),
    [(PowerMean(1), PowerMean(2)), (ExponentialMean(1), ExponentialMean(2))],
)
def test_priors_whose_leakage_has_no_end(mean, outer_mean):
    means = {"mean": mean, "outer_mean": outer_mean}
    leaks = []
    for rare in (1e-4, 1e-8, 1e-12):
        stake = 1 / rare if isinstance(mean, PowerMean) else -math.log(rare) / 2
        gain = flow.Gain([[0, stake]], **means)
        leaks.append(flow.leakage(Z, [1 - rare, rare], gain))
        assert leaks[-1] <= flow.leakage(Z, [1 - rare, rare], AnyGain(**means)) < INF
    assert min(np.diff(leaks)) > 3
    assert flow.capacity(Z, AnyGain(**means)).lower == INF


def test_closed_forms():
    def leak(mean, outer_mean=None, channel=SURVEY, **form):
        return flow.leakage(channel, None, AnyGain(mean=mean, outer_mean=outer_mean), **form)

    assert leak(PowerMean(0.5)) == pytest.approx(math.log(2.25))
    assert leak(PowerMean(-2)) == pytest.approx(math.log(2) / 2)
    assert leak(ExponentialMean(3)) == pytest.approx(math.log(1.5))
    assert leak(ExponentialMean(-3)) == pytest.approx(math.log(2), abs=1e-9)
    assert leak(PowerMean(0), additive=True) == pytest.approx(1 / 4, abs=1e-9)
    assert leak(PowerMean(1), additive=True, worst_case=True) == pytest.approx(1 / 2, abs=1e-9)
    assert leak(ExponentialMean(3), additive=True) == pytest.approx(math.log(1.5) / 3, abs=1e-9)
    assert leak(PowerMean(0), PowerMean(-1), ERASURE) == pytest.approx(-math.log(0.3))
    found = flow.capacity(ERASURE, AnyGain(mean=PowerMean(0), outer_mean=PowerMean(-1)))
    assert found.lower <= -math.log(0.3) <= found.upper < found.lower + 1e-9


@pytest.mark.parametrize("tiny", [1e-5, 1e-30, 1e-200])
def test_a_tiny_entry_keeps_its_digits(tiny):
    """The best guess earns 0 at one secret and without end at the other."""
    channel = flow.Channel([[1 - tiny, tiny], [tiny, 1 - tiny]])
    measure, true = AnyGain(mean=ExponentialMean(-1)), float(mp.log(-mp.log(tiny, 2)))
    assert true <= flow.leakage(channel, None, measure) <= true + 1e-9


@pytest.mark.slow
def test_extremes_keep_a_useful_upper_bound():
    nearly = flow.Channel([[1, 0, 1e-100], [0, 1, 1e-100]])
    found = capacity(nearly, AnyGain(mean=ExponentialMean(-1)))
    assert math.log(100 / math.log10(2)) <= found.upper < 7
    assert (
        1
        <= flow.leakage(
            Z, [1, 1e-200], AnyGain(mean=PowerMean(0.5)), additive=True, worst_case=True
        )
        < 1 + 1e-9
    )


@pytest.mark.parametrize("additive", [False, True])
@pytest.mark.parametrize("mean", MEANS[::2], ids=str)
def test_equal_rows_leak_nothing(mean, additive):
    silent, measure = flow.Channel([[0.1, 0.9, 0]] * 3), AnyGain(mean=mean)
    assert flow.leakage(silent, [0.2, 0.8, 0], measure, additive=additive) == 0
    assert flow.capacity(silent, measure, additive=additive).upper < 1e-9


@pytest.mark.parametrize("additive", [False, True])
@pytest.mark.parametrize("mean", MEANS[1::2], ids=str)
def test_the_worst_case_is_that_of_the_worst_output(mean, additive):
    channel, prior = flow.Channel([[0.6, 0.3, 0.1], [0.2, 0.25, 0.55]]), [0.3, 0.7]
    each = flow.pointwise_leakage(channel, prior, AnyGain(mean=mean), additive=additive)
    worst = flow.leakage(channel, prior, AnyGain(mean=mean), additive=additive, worst_case=True)
    assert max(each.values()) == pytest.approx(worst, abs=1e-9)


def test_what_has_no_bound_is_refused():
    wide = flow.Channel(random_rows(np.random.default_rng(0), 2, 2000))
    for call, words in [
        (lambda: AnyGain(mean=flow.Mean(function=np.sqrt, inverse=np.square)), "PowerMean"),
        (lambda: AnyGain(outer_mean=PowerMean(1e-20)), "outer_mean must have a size"),
        (lambda: AnyGain(mean=PowerMean(2), span=True), "ordinary mean"),
        (lambda: flow.leakage(wide, None, AnyGain(mean=ExponentialMean(-1))), "5,000,000"),
        (lambda: flow.design(flow.Loss(np.eye(2)), None, AnyGain(mean=MEANS[1]), limit=1), "mean"),
    ]:
        with pytest.raises(lb.LeakboundError, match=words):
            call()
