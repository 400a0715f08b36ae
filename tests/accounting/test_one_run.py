"""One-run audits: the published tests, and how often they refute what is true."""

import math
from functools import cache

import numpy as np
import pytest
from scipy import stats

import leakbound as lb
from leakbound import tradeoff
from oracles import load_cases

CASES = {case["quantity"]: case for case in load_cases("training")}
SCORE = {"canaries": 100_000, "guesses": 1510, "correct": 1439}
FLAGS = "--canaries 100000 --guesses 1510 --correct 1439"


def test_the_reference_values():
    found = lb.audit(lb.GDP(mu=1), **SCORE)
    epsilon, mu = CASES["one_run_audit_epsilon"], CASES["one_run_audit_mu"]
    assert epsilon["inputs"] == {**SCORE, "delta": 1e-5, "significance": 0.05}
    assert epsilon["low"] <= found.epsilon_at_least(1e-5) <= epsilon["high"]
    assert mu["low"] <= found.mu_at_least <= mu["high"]


def test_the_verdict_turns_at_the_lower_bound():
    for factor, refuted in ((0.999, True), (1.001, False)):
        epsilon, mu = 2.67585 * factor, 0.78386 * factor
        assert lb.audit(lb.ApproxDP(epsilon=epsilon, delta=1e-5), **SCORE).refuted == refuted
        assert lb.audit(lb.Gaussian(sigma=1 / mu), **SCORE).refuted == refuted
        # This one is not known to be Gaussian, and so goes by its polygon.
        nearly = lb.compose(lb.Gaussian(sigma=1 / mu / factor**9), lb.Laplace(scale=1e4))
        assert lb.audit(nearly, **SCORE).refuted == refuted
    assert lb.audit(tradeoff.approx_dp(2.75, 1e-5), **SCORE).refuted
    assert not lb.audit(lb.Gaussian(sigma=0), **SCORE).refuted


@pytest.mark.parametrize(("guesses", "correct"), [(10, 10), (300, 200), (10**8, 6 * 10**7)])
def test_a_pure_epsilon_is_a_binomial_confidence_bound(guesses, correct):
    score = {"canaries": 10**9, "guesses": guesses, "correct": correct}
    least = lb.audit(lb.GDP(mu=1), **score, confidence=0.9, thresholds=5).epsilon_at_least(0)
    tail = stats.binom.sf(correct - 1, guesses, 1 / (1 + math.exp(-least)))
    assert 0.0199 < tail <= 0.02


@pytest.mark.parametrize("correct", [0, 1, 50])
def test_blind_guesses_show_nothing(correct):
    found = lb.audit(lb.PureDP(epsilon=0), canaries=100, guesses=100, correct=correct)
    assert (found.refuted, found.mu_at_least, found.epsilon_at_least(1e-6)) == (False, 0, 0)


def share_refuted(claim, scores, coins, guesses):
    surest = np.argsort(-np.abs(scores), axis=1)[:, :guesses]
    correct = np.take_along_axis(scores * coins > 0, surest, axis=1).sum(axis=1)

    @cache
    def refuted(count):
        score = {"canaries": coins.shape[1], "guesses": guesses, "correct": count}
        return lb.audit(claim, **score, confidence=0.8).refuted

    return np.mean([refuted(count) for count in correct.tolist()])


@pytest.mark.slow
@pytest.mark.parametrize("guesses", [40, 400])
def test_a_true_claim_is_refuted_no_more_often_than_the_significance(guesses):
    rng = np.random.default_rng(0)
    coins = rng.choice([-1, 1], (1500, 400))
    normal = coins * 0.75 + rng.normal(size=coins.shape)
    assert share_refuted(lb.GDP(mu=1.5), normal, coins, guesses) <= 0.2
    assert share_refuted(lb.GDP(mu=0.6), normal, coins, guesses) > 0.8
    # Randomized response is the worst case, and so comes close. Three deviations are allowed.
    answers = coins * np.where(rng.random(coins.shape) < 1 / (1 + math.exp(-1)), 1, -1)
    for claim in (lb.PureDP(epsilon=1), tradeoff.approx_dp(1), lb.RandomizedResponse(epsilon=1)):
        assert 0.05 < share_refuted(claim, answers, coins, guesses) <= 0.23
    # In one run of fifty every coin is shown, which a delta must allow for.
    shown = np.where(rng.random((1500, 1)) < 0.02, coins, answers)
    for claim in (lb.ApproxDP(epsilon=1, delta=0.02), tradeoff.approx_dp(1, 0.02)):
        assert share_refuted(claim, shown, coins, guesses) <= 0.2


def test_the_command(cli):
    assert cli(f"audit --epsilon 2 --delta 1e-5 {FLAGS}").code == 1
    found = cli(f"audit --epsilon 3 --delta 1e-5 {FLAGS} --json")
    assert found.json["epsilon_at_least"] == pytest.approx(2.67585, rel=1e-5)
    passed = cli(f"audit --mu 1 {FLAGS}")
    assert passed.code == 0
    assert "1,439 of its 1,510 guesses" in passed.out
    assert "mu at least 0.7838" in passed.out


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--canaries 9 --guesses 5", ["--correct is missing"]),
        ("--canaries 9 --guesses 10 --correct 1", ["--guesses", "1 to 9"]),
        ("--canaries 9 --guesses 5 --correct 6", ["--correct", "0 to 5"]),
        ("--canaries 1e12 --guesses 1e9 --correct 6", ["--guesses", "100000000"]),
        (f"{FLAGS} --negatives 5", ["--negatives", "many runs"]),
    ],
)
def test_bad_counts(cli, flags, words):
    cli(f"audit --mu 1 {flags}").assert_refused(*words)
