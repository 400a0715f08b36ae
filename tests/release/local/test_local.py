"""Local DP: the chances of each report, the guarantee, and the estimates."""

import itertools
import math

import numpy as np
import pytest
from scipy import stats

import leakbound as lb
from leakbound import release
from leakbound.release._local.frequencies import estimate_counts

pytestmark = pytest.mark.usefixtures("seeded_noise")
PROTOCOLS = [release.LocalResponse, release.LocalUnary]


def test_reports_have_the_stated_chances():
    reports = release.LocalResponse(epsilon=1, categories=list("abc")).randomize(["b"] * 50_000)
    chances = np.array([1, math.e, 1]) / (math.e + 2)
    assert stats.chisquare([reports.count(one) for one in "abc"], 50_000 * chances).pvalue > 1e-3
    bits = release.LocalUnary(epsilon=1, categories=list("ab")).randomize(["b"] * 50_000)
    chances = np.array([math.e, 1, math.e, 1]) / (2 * math.e + 2)
    assert stats.chisquare(np.bincount(bits @ [1, 2]), 50_000 * chances).pvalue > 1e-3


@pytest.mark.parametrize("epsilon", [0.1, 1, 3])
def test_the_mechanism_of_unary_encoding_covers_its_true_pair(epsilon):
    protocol, q = (
        release.LocalUnary(epsilon=epsilon, categories=range(5)),
        1 / (math.exp(epsilon) + 1),
    )
    first, second = (
        np.array(
            [
                math.prod(p if bit else 1 - p for p, bit in zip(chances * 2, bits, strict=True))
                for bits in itertools.product((0, 1), repeat=4)
            ]
        )
        for chances in ([0.5, q], [q, 0.5])
    )
    twice = lb.account(protocol.mechanism.repeated(2))
    for at in (0, epsilon, 1.5 * epsilon):
        true = np.maximum(first - math.exp(at) * second, 0).sum()
        assert true <= twice.delta(at).upper <= 1.4 * true


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.slow
def test_estimates_are_unbiased_and_cover(protocol):
    survey, truth = protocol(epsilon=4, categories=range(400)), np.arange(400) % 5 * 40
    rows = survey.estimate(survey.randomize(np.repeat(range(400), truth)))
    assert np.polyfit(truth, [row.value for row in rows], 1)[0] == pytest.approx(1, abs=0.15)
    assert (
        0.93
        < np.mean([row.low <= true <= row.high for row, true in zip(rows, truth, strict=True)])
        < 0.995
    )


@pytest.mark.parametrize(("hit", "false_hit"), [(0.75, 0.25), (0.5, 0.01), (0.99, 0.005)])
def test_the_exact_coverage_of_every_true_count(hit, false_hit):
    low, _, high = map(np.array, estimate_counts(np.arange(41), 40, hit, false_hit))
    for true in range(41):
        members, others = (
            stats.binom.pmf(range(n + 1), n, p) for n, p in ((true, hit), (40 - true, false_hit))
        )
        assert np.convolve(members, others)[(low <= true) & (true <= high)].sum() >= 0.95


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_bad_input(protocol):
    for keys in (
        {"epsilon": 0},
        {"categories": "ab"},
        {"categories": [1, 1]},
        {"neighbors": lb.Neighbors.add_remove()},
    ):
        with pytest.raises(ValueError, match=f"{next(iter(keys))} must be"):
            protocol(**{"epsilon": 1, "categories": [1, 2], **keys})
    survey = protocol(epsilon=1, categories=[1, 2])
    with pytest.raises(
        ValueError, match=r"^values\[1\] is not among the categories; add one for it$"
    ):
        survey.randomize([1, "s3cret"])
    with pytest.raises(ValueError, match="reports"):
        survey.estimate([[1, 7]])
    assert [row.value for row in survey.estimate(survey.randomize([]))] == [0, 0]
