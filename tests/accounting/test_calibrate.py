import math
import operator

import numpy as np
import pytest

import leakbound as lb
import oracles
from oracles import log_uniform

TARGET = lb.ApproxDP(epsilon=3, delta=1e-5)


def run(noise=1.0, rate=0.01, steps=1000):
    return lb.dpsgd(noise_multiplier=noise, sample_rate=rate, steps=steps)


def epsilon(mechanism, delta=1e-5, **options):
    return lb.account(mechanism, **options).epsilon(delta)


@pytest.mark.parametrize("case", oracles.load_cases("dpsgd")["calibration"])
def test_reference_noise(case):
    def build(noise):
        return run(noise, case["sample_rate"], case["steps"])

    noise = lb.calibrate(build, target=lb.ApproxDP(epsilon=case["epsilon"], delta=case["delta"]))
    assert epsilon(build(noise), case["delta"]).upper <= case["epsilon"]
    assert 1 - 1e-6 <= noise / case["noise_multiplier"] <= 1.001


@pytest.mark.parametrize("seed", range(20))
def test_a_thousandth_less_noise_certainly_misses_the_target(seed):
    rng = np.random.default_rng(seed)
    rate, steps = log_uniform(rng, 1e-5, 1), round(log_uniform(rng, 1, 1e7))
    target = lb.ApproxDP(epsilon=log_uniform(rng, 0.01, 100), delta=log_uniform(rng, 1e-20, 1e-6))
    noise = lb.calibrate(lambda z: run(z, rate, steps), target)
    assert epsilon(run(noise, rate, steps), target.delta).upper <= target.epsilon
    assert epsilon(run(noise / 1.001, rate, steps), target.delta).lower > target.epsilon


@pytest.mark.parametrize("integer", [None, True])
def test_the_most_steps_is_a_whole_number(integer):
    target = lb.ApproxDP(epsilon=1, delta=1e-5)
    steps = lb.calibrate(lambda n: run(steps=n), target, integer=integer)
    assert type(steps) is int
    assert epsilon(run(steps=steps)).upper <= 1 < epsilon(run(steps=steps + 1)).upper


def gaussians(count):
    """Together they have mu = sqrt(count) / 10. Only an int will do."""
    return lb.Gaussian(sigma=10).repeated(operator.index(count))


def noise(sigma):
    return lb.Gaussian(sigma=sigma, sensitivity=7.5)


def sampled(rate):
    return lb.Laplace(scale=1).poisson_sampled(rate)


@pytest.mark.parametrize(
    ("build", "mu", "integer", "bounds", "truth"),
    [
        (gaussians, 0.55, True, (0, math.inf), 30),
        (gaussians, 0.55, True, (29, 31), 30),
        (gaussians, 0.55, True, (2.5, 12.5), 12),
        (gaussians, 0.55, True, (7, 7), 7),
        (noise, 1, True, (0, math.inf), 8),
        (noise, 1, True, (20, 50), 20),
        (noise, 1, None, (7, 8), 7.5),
        (noise, 1, False, (7.4999, 1e6), 7.5),
        (noise, 1, None, (9.25, math.inf), 9.25),
        (noise, 1e9, None, (0, 1e-3), 7.5e-9),
        (sampled, 5, None, (0, 0.3), 0.3),
        (sampled, 5, None, (0.5, 40), 1.0),
    ],
)
def test_the_search_keeps_to_the_kind_and_the_range_given(build, mu, integer, bounds, truth):
    def watched(value):
        assert bounds[0] <= value <= bounds[1]
        assert type(value) is int or not integer
        return build(value)

    found = lb.calibrate(watched, lb.GDP(mu=mu), integer=integer, bounds=bounds)
    assert found == pytest.approx(truth, rel=1e-9)
    assert type(found) is type(truth)
    assert lb.account(build(found)).mu().upper <= mu


@pytest.mark.parametrize(
    ("build", "options", "message"),
    [
        (noise, {"bounds": (1, 5)}, "cannot be met: from 1 to 5"),
        (gaussians, {"integer": True, "bounds": (200, 300)}, "cannot be met: from 200 to "),
        (noise, {"bounds": (5, 1)}, "bounds must be a least and a greatest"),
        (noise, {"bounds": 5}, "bounds must be a list"),
        (noise, {"bounds": (-1, 5)}, r"bounds\[0\] must be"),
        (noise, {"bounds": (1, math.nan)}, r"bounds\[1\] must be"),
        (noise, {"bounds": (math.inf, math.inf), "integer": True}, "bounds must be around"),
        (noise, {"bounds": (2.2, 2.8), "integer": True}, "around a whole number"),
        (noise, {"integer": 1}, "integer must be True"),
        (sampled, {"bounds": (2, 3)}, "sample_rate must be a probability"),
        (lambda n: run(steps=n), {"integer": False}, "steps must be a whole number"),
        (lambda z: run(z, steps=2.5), {}, "steps must be a whole number"),
    ],
)
def test_a_kind_or_a_range_that_cannot_work_says_why(build, options, message):
    with pytest.raises(lb.LeakboundError, match=message):
        lb.calibrate(build, lb.GDP(mu=1), **options)


@pytest.mark.parametrize("integer", [None, True])
@pytest.mark.parametrize(
    ("build", "target"),
    [
        (lambda n: run(1.1, 0.004, n), lb.ApproxDP(epsilon=3, delta=1e-5)),
        (lambda n: lb.Gaussian(sigma=80).repeated(n), lb.AttackRisk(fpr=0.1, tpr=0.3)),
        (lambda n: lb.compose(noise(8), lb.Gaussian(sigma=100).repeated(n)), lb.GDP(mu=1)),
        (
            lambda n: lb.dpsgd(noise_multiplier=2, batch_size=1, dataset_size=n, steps=9),
            lb.AttackRisk(advantage=1e-4),
        ),
    ],
)
def test_no_whole_number_far_past_the_answer_is_built(build, target, integer):
    tried = []
    found = lb.calibrate(lambda n: tried.append(n) or build(n), target, integer=integer)
    assert found > 1000
    assert max(tried) <= 4 * found


def test_a_bug_in_build_is_not_taken_for_a_whole_number_parameter():
    with pytest.raises(TypeError):
        lb.calibrate(lambda x: noise(x if isinstance(x, int) else x + "1"), lb.GDP(mu=1))


def test_the_highest_rate():
    rate = lb.calibrate(lambda q: run(rate=q), TARGET)
    assert epsilon(run(rate=rate)).upper <= 3 < epsilon(run(rate=rate * 1.001)).lower


def test_the_end_of_the_range_is_returned_when_everything_passes():
    assert lb.calibrate(lambda q: run(noise=100, rate=q), TARGET) == 1
    assert lb.calibrate(lambda z: run(noise=z, rate=1e-6, steps=2), TARGET) == 0


def test_a_parameter_far_from_one_is_found_to_full_precision():
    sigma = lb.calibrate(lambda s: lb.Gaussian(sigma=s, sensitivity=1e12), TARGET)
    assert 1 - 1e-9 < oracles.gaussian_delta(1e12 / sigma, 3) / 1e-5 <= 1


def test_epsilon_zero_is_reachable():
    noise = lb.calibrate(run, lb.ApproxDP(epsilon=0, delta=1e-3))
    assert epsilon(run(noise), 1e-3).upper == 0
    assert lb.account(run(noise / 1.002)).delta(0).lower > 1e-3


@pytest.mark.parametrize(
    ("build", "target", "message"),
    [
        (run, lb.ApproxDP(epsilon=3, delta=0), "cannot be met.*allow a delta above 0"),
        (lambda z: lb.compose(run(z), lb.Gaussian(sigma=1)), TARGET, "least epsilon is 4.37"),
        (lambda n: run(noise=0.4, rate=0.5, steps=n), TARGET, "cannot be met"),
        (lambda n: run(rate=0, steps=n), TARGET, "every value .* meets the target"),
        (lambda z: run(z, rate=2), TARGET, "sample_rate must be a probability"),
        (lambda z: z, TARGET, "what build returns must be a mechanism"),
        (run(), TARGET, "build must be a function"),
        (run, 3.0, "target must be"),
    ],
)
def test_what_cannot_be_calibrated_says_why(build, target, message):
    with pytest.raises(lb.LeakboundError, match=message):
        lb.calibrate(build, target)


@pytest.mark.parametrize("target", [0.01, 1000])
def test_a_gaussian_at_extreme_epsilons(target):
    sigma = lb.calibrate(lambda s: lb.Gaussian(sigma=s), lb.ApproxDP(epsilon=target, delta=1e-5))
    assert 1 - 1e-8 < oracles.gaussian_delta(1 / oracles.mp.mpf(sigma), target) / 1e-5 <= 1


@pytest.mark.parametrize(
    ("build", "target", "truth"),
    [
        (lambda s: lb.Laplace(scale=s).repeated(4), lb.PureDP(epsilon=0.5), 8),
        (lambda s: lb.Gaussian(sigma=s).repeated(4), lb.GDP(mu=0.5), 4),
        (lambda s: lb.Gaussian(sigma=s), lb.ZCDP(rho=0.02), 5),
        (lambda s: lb.Gaussian(sigma=s), lb.RenyiDP(order=8, divergence=1), 2),
        (lambda s: lb.Laplace(scale=s), lb.GDP(mu=1.030063997624434), 1),
        (lambda s: lb.Laplace(scale=s), lb.AttackRisk(fpr=0.01, tpr=0.1), 1 / math.log(10)),
        (lambda s: lb.Laplace(scale=s), lb.AttackRisk(advantage=0.5), 1 / math.log(4)),
    ],
)
def test_every_kind_of_target(build, target, truth):
    assert 1 - 1e-15 <= lb.calibrate(build, target) / truth <= 1 + 1e-4


@pytest.mark.slow
def test_a_rho_target_gains_from_amplification_of_a_bounded_loss():
    def sampled(scale):
        return lb.Laplace(scale=scale).poisson_sampled(0.01)

    scale = lb.calibrate(sampled, lb.ZCDP(rho=1e-4))
    assert lb.account(sampled(scale)).rho().upper <= 1e-4
    assert lb.account(sampled(scale / 1.02)).rho().lower > 1e-4


@pytest.mark.slow
def test_a_run_calibrated_to_an_attack_risk():
    noise = lb.calibrate(run, lb.AttackRisk(fpr=0.01, tpr=0.1))
    assert lb.account(run(noise)).tpr(0.01).upper <= 0.1
    assert lb.account(run(noise / 1.001)).tpr(0.01).lower > 0.1


def test_a_parameter_that_barely_matters_warns_that_it_may_be_wasteful():
    with pytest.warns(lb.WideBoundsWarning, match="smaller tolerance"):
        lb.calibrate(lambda z: lb.compose(run(z), run()), lb.ApproxDP(epsilon=1.83, delta=1e-5))
