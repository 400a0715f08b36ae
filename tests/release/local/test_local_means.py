"""Local DP for numbers and vectors: exact likelihood ratios, variances and intervals."""

import math
from fractions import Fraction

import mpmath as mp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import leakbound as lb
from leakbound import release
from leakbound.release._local import means
from leakbound.release._local.protocol import OUTCOMES
from leakbound.release._local.windows import Window

pytestmark = pytest.mark.usefixtures("seeded_noise")


def number(epsilon, size=None):
    return release.LocalMean(epsilon=epsilon, clip=[(-1, 1)] * size if size else (-1, 1))


def ball(epsilon, size):
    return release.LocalVectorMean(epsilon=epsilon, max_norm=1, dimensions=size)


def loss(honest, own, everything):
    """The log of the largest likelihood ratio, from the probabilities as fractions."""
    stray = Fraction(OUTCOMES - honest, OUTCOMES * everything)
    ratio = (Fraction(honest, OUTCOMES * own) + stray) / stray
    return mp.log(mp.mpf(ratio.numerator) / ratio.denominator)


@pytest.mark.parametrize("epsilon", [1e-6, 0.1, 0.7, 1, 3.3, 8, 20, 700])
@pytest.mark.parametrize("size", [1, 2, 50])
def test_the_likelihood_ratio_is_exactly_within_epsilon(epsilon, size):
    (count, hybrid), (axes, honest) = number(epsilon, size)._sampled, ball(epsilon, size)._choice
    with mp.workdps(60):
        windows = hybrid.piecewise, hybrid.binary
        losses = [count * loss(own.honest, own.width, own.cells) for own in windows]
        for found in (*losses, loss(honest, 1, 2 * axes)):
            assert min(epsilon, 20) * (1 - 1e-9) <= found <= min(epsilon, mp.mpf(str(epsilon)))


def test_a_window_has_the_stated_probabilities_and_moments():
    window = Window.of(Fraction(3), steps=4, width=2)
    values = window.value(np.arange(6))
    chances = np.array([1, 3, 3, 1, 1, 1]) / 10
    reports = window.randomize(np.full(30_000, -0.5))
    assert stats.chisquare((reports[:, None] == values).sum(axis=0), 30_000 * chances).pvalue > 1e-3
    assert [chances @ values, chances @ values**2] == pytest.approx(
        [-0.5, window.second_moment(0.25)]
    )


def test_given_its_axes_a_vectors_report_is_randomized_response(monkeypatch):
    survey, axes = ball(2.5, 3), iter(np.eye(3))
    assert survey._choice[0] == 2
    monkeypatch.setattr(means, "normals", lambda size, _: np.tile(next(axes), (size, 1)))
    reports = np.sign(survey.randomize([[0.6, -0.8, 0]] * 20_000)) @ [1, 2, 0]
    chances = np.array([math.exp(2.5), 1, 1, 1]) / (math.exp(2.5) + 3)
    seen = [(reports == at).sum() for at in (-2, -1, 1, 2)]
    assert stats.chisquare(seen, 20_000 * chances).pvalue > 1e-3


@pytest.mark.parametrize("epsilon", [0.3, 0.6, 0.7, 1, 2, 4, 8])
def test_the_variance_is_at_most_that_of_the_hybrid_mechanism(epsilon):
    """The worst case of Wang et al. (2019)."""
    root, binary = math.exp(epsilon / 2), 1 / math.tanh(epsilon / 2) ** 2
    hybrid = (root + 3) / (3 * root * (root - 1)) + binary / root
    found = number(epsilon)._spread.most_variance
    assert found == pytest.approx(binary) if epsilon < 0.61 else found < hybrid


@pytest.mark.parametrize("size", [1, 2, 3, 10, 10**6])
def test_at_a_small_epsilon_a_vectors_report_has_the_published_length(size):
    """Duchi, Jordan and Wainwright (2018)."""
    length = mp.sqrt(mp.pi) * mp.gamma((size + 1) / 2) / mp.gamma(size / 2) / math.tanh(0.25)
    assert ball(0.5, size)._spread.reach == pytest.approx(float(length), rel=1e-9)


def test_the_nearest_of_many_axes():
    # In three dimensions a cosine is uniform.
    assert means._best_cosine(64, 3) == pytest.approx((64 / 65, 64 / 66), rel=1e-12)


@pytest.mark.parametrize(
    ("survey", "value"),
    [
        *((number(epsilon), x) for epsilon in (0.4, 2) for x in (-1, 0, 0.4)),
        (number(5, 4), [1, -1, 0, 0.5]),
        *((ball(epsilon, 3), x) for epsilon in (1, 4) for x in ([0, -1, 0], [0.3, 0, -0.4])),
        (ball(1, 1), [0.5]),
    ],
)
def test_reports_are_unbiased_with_the_stated_variance(survey, value):
    reports, spread = survey.randomize([value] * 20_000), survey._spread
    assert np.abs(reports).max() <= spread.reach * (1 + 1e-12)
    assert np.abs(reports.mean(axis=0) - value).max() < 4 * math.sqrt(spread.most_variance / 20_000)
    variances = reports.var(axis=0)
    assert np.all(0.94 * spread.least_variance <= variances)
    assert np.all(variances <= 1.06 * spread.most_variance)


@pytest.mark.parametrize(
    ("survey", "value"), [(number(1), 0.2), (number(4, 3), [0.9, 0, 0]), (ball(4, 3), [0.9, 0, 0])]
)
@pytest.mark.parametrize("size", [5, 200])
@pytest.mark.slow
def test_intervals_cover(survey, value, size):
    batches = np.split(survey.randomize([value] * (size * 150)), 150)
    rows = [survey.estimate(batch)[0] for batch in batches]
    assert np.mean([row.low <= np.ravel(value)[0] <= row.high for row in rows]) >= 0.95


def test_with_many_reports_an_interval_is_nearly_the_normal_one():
    survey = release.LocalMean(epsilon=1, clip=(100, 300))
    reports = survey.randomize(np.linspace(100, 200, 200_000))
    (row,) = survey.estimate(reports.astype(np.float32))
    assert row.low < 150 < row.high
    assert 1.96 < (row.high - row.value) / stats.sem(reports) < 2.1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("survey", "dirty", "clean"),
    [
        (number(2), [math.nan, None, math.inf, -1e308, 7], [0, 0, 1, -1, 1]),
        (number(9, 2), [[math.nan, 1e308], [-math.inf, 0.5]], [[0, 1], [-1, 0.5]]),
        (ball(3, 2), [[math.nan, 1], [math.inf, 0], [3e300, 4e300]], [[0, 0], [0, 0], [0.6, 0.8]]),
    ],
)
def test_bad_values_report_as_their_stand_ins_do(survey, dirty, clean, monkeypatch):
    reports = []
    for values in (dirty, clean):
        bits = np.random.default_rng(0).bytes
        monkeypatch.setattr("leakbound._noise.uniform.random_bytes", bits)
        reports.append(survey.randomize(values * 50).tobytes())
    assert reports[0] == reports[1]


@pytest.mark.parametrize(
    ("given", "means"),
    [
        ([[10**400, -(10**400)]], [100, 0]),
        ([[pd.NA, 20]], [50, 20]),
        (pd.DataFrame({"a": pd.array([None], dtype="Int64"), "b": [20.0]}), [50, 20]),
        (np.ma.array([[90, 20]], mask=[[True, False]]), [50, 20]),
    ],
)
def test_no_missing_or_huge_value_is_shown_by_an_error(given, means):
    survey = release.LocalMean(epsilon=700, clip=[(0, 100)] * 2)
    assert survey.randomize(given)[0] == pytest.approx(means, abs=0.01)


def test_each_coordinate_has_its_own_bounds():
    survey = release.LocalMean(epsilon=6, clip=np.array([[0, 100], [5, 5], [-2, -1]]))
    rows = survey.estimate(survey.randomize([[30, 9, -1.25]] * 5000))
    assert [row.keys for row in rows] == [{"coordinate": at} for at in range(3)]
    assert all(row.low <= x <= row.high for row, x in zip(rows, (30, 5, -1.25), strict=True))
    assert survey.randomize([]).shape == ball(1, 3).randomize([]).shape == (0, 3)


@pytest.mark.parametrize("make", [number, lambda epsilon: ball(epsilon, 9)])
def test_the_mechanism_composes_calibrates_is_charged_and_shuffled(make, tmp_path):
    budget = lb.PureDP(epsilon=0.3)
    epsilon = lb.calibrate(lambda epsilon: make(epsilon).mechanism.repeated(3), budget)
    assert epsilon == pytest.approx(0.1, rel=1e-3)
    ledger = lb.Ledger.create(tmp_path / "l.db", budget=budget, neighbors=lb.Neighbors.replace())
    for name in "abc":
        ledger.charge(make(0.1).mechanism, name=name)
    with pytest.raises(lb.BudgetExceeded):
        ledger.charge(make(0.1).mechanism, name="d")
    assert make(2).shuffled(reports=1000) == lb.ShuffledReports(epsilon=2, reports=1000)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: number(0), "epsilon"),
        (lambda: release.LocalMean(epsilon=1, clip=[(0, 1), (2, 1)]), r"clip\[1\]"),
        (lambda: release.LocalMean(epsilon=1, clip=None), "clip"),
        (lambda: ball(1, 0), "dimensions"),
        (lambda: number(1).randomize(0.5), "one number for each person"),
        (lambda: number(1).randomize(["secret"]), "must be a number or an array of numbers$"),
        (lambda: ball(1, 3).randomize([1, 2, 3]), "a row of 3 numbers"),
        (lambda: number(1).estimate([]), "at least one"),
        (lambda: number(1).estimate([0, 99]), r"reports\[1\] cannot have come"),
        (lambda: ball(1, 1).estimate([[math.nan]]), r"reports\[0\] cannot have come"),
    ],
)
def test_refusals(call, words):
    with pytest.raises(ValueError, match=words):
        call()
