import math

import mpmath as mp
import numpy as np
import pytest
from scipy import stats

import leakbound as lb

COUNTS = "--false-positives 50 --negatives 1000 --false-negatives 700 --positives 1000"


def audit(claim, false_positives, false_negatives, runs=1000, **options):
    errors = {"false_positives": false_positives, "false_negatives": false_negatives}
    return lb.audit(claim, **errors, negatives=runs, positives=runs, **options)


@pytest.mark.slow
def test_a_true_claim_is_rarely_refuted_and_a_false_one_usually():
    rng, error = np.random.default_rng(0), stats.norm.sf(0.5)
    runs = rng.binomial(1000, error, (100, 2))
    assert sum(audit(lb.Gaussian(sigma=1), *errors).refuted for errors in runs) <= 5
    assert sum(audit(lb.GDP(mu=0.7), *errors).refuted for errors in runs[:20]) >= 19


def test_the_rates_are_clopper_pearson_bounds():
    found = audit(lb.GDP(mu=1), 50, 700, confidence=0.9, thresholds=5)
    assert stats.binom.cdf(50, 1000, found.fpr_at_most) == pytest.approx(0.01)
    assert stats.binom.cdf(700, 1000, found.fnr_at_most) == pytest.approx(0.01)


def binomial_tail(count, trials, rate):
    """P(X <= count) to 25 digits: a sum over the shorter side, or else the beta integral."""
    with mp.workdps(60):
        p, rest = mp.mpf(rate), trials - count

        def mass(k):
            return mp.binomial(trials, k) * p**k * (1 - p) ** (trials - k)

        if count < 50:
            return mp.fsum(map(mass, range(count + 1)))
        if rest < 50:
            return 1 - mp.fsum(map(mass, range(count + 1, trials + 1)))
        spread = mp.sqrt(mp.mpf(count) * rest / trials) / trials
        ends = sorted({min(p + spread * far, 1) for far in (0, 1, 3, 8, 20, 60)})
        shape = mp.quad(
            lambda x: (x / p) ** count * ((1 - x) / (1 - p)) ** (rest - 1),
            ends,
            method="gauss-legendre",
            maxdegree=4,
        )
        return mass(count) * rest / (1 - p) * shape


@pytest.mark.parametrize("runs", [1, 7, 150, 10**4, 10**9, 2 * 10**9, 10**12])
@pytest.mark.parametrize(("confidence", "thresholds"), [(1e-9, 1), (0.95, 1), (1 - 1e-15, 10**6)])
@pytest.mark.slow
def test_a_rate_is_a_tight_bound_for_any_number_of_runs(runs, confidence, thresholds):
    risk = (1 - mp.mpf(confidence)) / (2 * thresholds)
    for errors in {0, 1, 3, 5, 12, 30, 99, 100, 999, runs // 3, runs - 7, runs - 1}:
        if 0 <= errors < runs:
            options = {"confidence": confidence, "thresholds": thresholds}
            rate = audit(lb.GDP(mu=1), errors, 0, runs, **options).fpr_at_most
            assert binomial_tail(errors, runs, rate) <= risk, errors
            assert binomial_tail(errors, runs, rate * (1 - 1e-10)) > risk, errors


def test_the_extremes_of_an_attack():
    assert audit(lb.GDP(mu=1), 0, 0).epsilon_at_least(0) == pytest.approx(5.60, abs=0.005)
    useless = audit(lb.PureDP(epsilon=0), 1000, 1000)
    assert (useless.refuted, useless.mu_at_least, useless.epsilon_at_least(0)) == (False, 0, 0)


def test_the_command_exits_with_one_on_a_refutation(cli):
    least = cli(f"audit --epsilon 2 --delta 1e-5 {COUNTS} --json").json["epsilon_at_least"]
    assert cli(f"audit --epsilon {least * 1.001} --delta 1e-5 {COUNTS}").code == 0
    refuted = cli(f"audit --epsilon {least * 0.999} --delta 1e-5 {COUNTS}")
    assert refuted.code == 1
    assert "REFUTED" in refuted.out


def test_a_plan_can_be_the_claim(cli, tmp_path):
    lb.Plan(parts={"count": lb.Laplace(scale=1)}).save(tmp_path / "plan.toml")
    assert cli(f"audit {tmp_path}/plan.toml {COUNTS}").code == 1


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (f"audit {COUNTS}", ["give one claim"]),
        (f"audit --mu 1 {COUNTS.replace('700', '1001')}", ["--false-negatives", "0 to 1000"]),
        (f"audit --mu 1 {COUNTS} --confidence 95", ["--confidence"]),
        ("audit --mu 1", ["--false-positives"]),
        ("convert", ["give one level"]),
        ("convert --rho 1", ["--delta or --epsilon"]),
        ("convert --rho 1 --mu 1 --delta 1e-5", ["--rho and --mu"]),
        ("convert --divergence 1 --order 1 --delta 1e-5", ["--order must be above 1"]),
        ("convert --rho -1 --delta 1e-5", ["--rho"]),
    ],
)
def test_bad_flags(cli, line, words):
    cli(line).assert_refused(*words)


@pytest.mark.parametrize(
    ("flags", "key", "value"),
    [
        ("--rho 0.5 --delta 1e-5", "epsilon", 4.728386984943314),
        ("--mu 1 --delta 1e-5", "epsilon", 4.3771780956812245),
        ("--mu 1 --epsilon 1", "delta", 0.12693673750664394),
        ("--epsilon 1", "mu", 1.2320353853449009),
        ("--epsilon 1 --order 2", "divergence", 0.7353256640555192),
        ("--epsilon 1", "advantage", math.tanh(0.5)),
    ],
)
def test_convert(cli, flags, key, value):
    assert cli(f"convert {flags} --json").json[key]["upper"] == pytest.approx(value, rel=1e-8)


def test_one_renyi_order_gets_the_optimal_conversion(cli):
    result = cli("convert --order 2 --divergence 1 --delta 1e-3 --json").json
    assert round(result["epsilon"]["upper"], 2) == 6.07


def test_the_largest_levels_that_imply_epsilon_and_delta(cli):
    stronger = cli("convert --epsilon 1 --delta 1e-6 --json").json["implied_by"]
    assert stronger == pytest.approx({"mu": 1 / 4.2247, "rho": 0.024356}, rel=3e-4)


@pytest.mark.parametrize("runs", [10**4, 10**10])
def test_the_highest_error_rate_has_the_stated_tail(runs):
    counts = {"false_positives": 999, "negatives": runs, "false_negatives": 0, "positives": 1}
    rate = mp.mpf(lb.audit(lb.PureDP(epsilon=1), **counts).fpr_at_most)
    with mp.workdps(40):
        tail = sum(mp.binomial(runs, k) * rate**k * (1 - rate) ** (runs - k) for k in range(1000))
    assert 0.024999 < tail <= 0.025


@pytest.mark.parametrize("counts", [COUNTS, "--canaries 100 --guesses 100 --correct 100"])
def test_the_empirical_epsilon_is_at_the_delta_given_whatever_the_claim(cli, tmp_path, counts):
    lb.Plan(parts={"count": lb.Laplace(scale=0.1)}, delta=0.1).save(tmp_path / "plan.toml")
    claims = ["--epsilon 9", "--mu 5", f"{tmp_path}/plan.toml", ""]
    outcomes = [cli(f"audit {claim} --delta 1e-3 {counts} --json") for claim in claims]
    assert len({(one.json["epsilon_at_least"], one.json["delta"]) for one in outcomes}) == 1
    assert outcomes[-1].code == 0
    assert "refuted" not in outcomes[-1].json
    assert "claim" not in cli(f"audit --delta 1e-3 {counts}").out


def test_a_perfect_attack_does_not_refute_the_absence_of_a_claim():
    assert not audit(None, 0, 0).refuted
    assert not lb.audit(canaries=1000, guesses=1000, correct=1000).refuted
