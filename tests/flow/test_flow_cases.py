"""The reference values of information flow, and the counterexamples to its published claims."""

import math

import numpy as np
import pytest

import oracles
from channels import SURVEY
from leakbound import flow

CASES = oracles.load_cases("leakage")
pytestmark = pytest.mark.filterwarnings("ignore::leakbound.WideBoundsWarning")


def mean(given):
    return (
        flow.PowerMean(given["power"]) if "power" in given else flow.ExponentialMean(given["exp"])
    )


def answer(quantity, inputs):
    prior, alpha, beta = inputs.get("pi"), *(float(inputs.get(k, 1)) for k in ("alpha", "beta"))
    channel = flow.Channel(inputs.get("C") or inputs.get("A") or np.ones((len(prior), 1)))

    def leakage(measure, **form):
        return flow.leakage(channel, prior, measure, **form)

    def of(measure):
        return flow.vulnerability(channel, prior, measure)

    def general():
        outer = mean(inputs["h"]) if "h" in inputs else None
        return of(flow.Gain(inputs["G"], mean=mean(inputs["f"]), outer_mean=outer))

    return {
        "arimoto_mi": lambda: leakage(flow.Arimoto(order=alpha)),
        "sibson_mi": lambda: leakage(flow.Sibson(order=alpha)),
        "renyi_capacity": lambda: flow.capacity(channel, flow.Sibson(order=alpha)),
        "arimoto_capacity_order_zero": lambda: flow.capacity(channel, flow.Arimoto(order=0)),
        "alpha_vulnerability": lambda: of(flow.Arimoto(order=alpha)).prior,
        "alpha_posterior_vulnerability": lambda: of(flow.Arimoto(order=alpha)).posterior,
        "pointwise_alpha_leakage": lambda: flow.pointwise_leakage(
            channel, prior, flow.Sibson(order=alpha)
        )[inputs["y"]],
        "alpha_beta_leakage": lambda: leakage(flow.AlphaBeta(alpha=alpha, beta=beta)),
        "maximal_alpha_beta_leakage": lambda: flow.maximal_leakage(channel, alpha=alpha, beta=beta),
        "alpha_beta_prior_capacity": lambda: (
            flow.capacity(channel, flow.AlphaBeta(alpha=alpha, beta=beta)).lower
        ),
        "local_renyi_dp": lambda: flow.capacity(channel, flow.LocalDP(order=alpha)),
        "ldp": lambda: flow.capacity(channel, flow.LocalDP()),
        "log_lift": lambda: leakage(flow.Lift()),
        "bayes_leakage": lambda: leakage(flow.Bayes()),
        "g_leakage": lambda: leakage(flow.Gain(inputs["G"])),
        "l_posterior_uncertainty": lambda: of(flow.Loss(inputs["L"])).posterior,
        "guessing_posterior": lambda: of(flow.Guessing()).posterior,
        "kn_vulnerability": lambda: general().prior,
        "kn_posterior_vulnerability": lambda: general().posterior,
        "kn_max_posterior_vulnerability": lambda: general().worst_case,
        "additive_capacity_unit": lambda: leakage(flow.AnyGain(), additive=True),
        "additive_capacity_span": lambda: leakage(flow.AnyGain(span=True), additive=True),
        "additive_bayes_capacity": lambda: flow.capacity(channel, flow.Bayes(), additive=True),
        "refined_by": lambda: {"yes": 1, "no": 0}[
            flow.refines(flow.Channel(inputs["B"]), channel).verdict
        ],
    }[quantity]()


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['id']}-{case['quantity']}")
def test_a_reference_case(case):
    found, value = answer(case["quantity"], case["inputs"]), float(case["value"])
    if hasattr(found, "upper"):
        assert found.lower <= value <= found.upper <= found.lower + 1e-9
    else:
        assert found == pytest.approx(value, abs=1e-9)


def near(value):
    return pytest.approx(value, abs=1e-6)


def test_local_renyi_dp_has_a_logarithm_and_the_exponent_one_minus_order():
    assert flow.capacity(SURVEY, flow.LocalDP(order=2)).upper == near(math.log(7 / 3))


def test_pointwise_leakage_divides_by_the_prior():
    assert flow.pointwise_leakage(SURVEY, measure=flow.Sibson(order=2)) == near(
        {0: 0.223144, 1: 0.223144}
    )


def test_maximal_leakage_is_a_logarithm():
    assert flow.maximal_leakage(SURVEY).upper == near(math.log(1.5))
    assert flow.leakage(SURVEY, measure=flow.Lift()) == near(math.log(1.5))


@pytest.mark.parametrize(
    ("alpha", "beta", "over_priors", "maximal"),
    [
        (2, 2, 0.223144, 0.847298),
        (4, 2, 0.313661, 0.579830),
        (math.inf, math.inf, math.log(1.5), math.log(3)),
    ],
)
def test_the_capacity_of_alpha_beta_leakage_is_not_the_maximal_one(
    alpha, beta, over_priors, maximal
):
    measure = flow.AlphaBeta(alpha=alpha, beta=beta)
    assert flow.capacity(SURVEY, measure).lower == near(over_priors)
    assert flow.maximal_leakage(SURVEY, alpha=alpha, beta=beta).lower == near(maximal)
    assert flow.leakage(SURVEY, [1 - 1e-9, 1e-9], measure) == near(0)


@pytest.mark.parametrize(
    ("gain", "ratio"),
    [
        (flow.Gain([[1, -0.9], [0, 0]]), 5.25),
        pytest.param(flow.Gain(np.eye(2), mean=flow.PowerMean(0.5)), 2.25, marks=pytest.mark.slow),
    ],
)
def test_the_bayes_capacity_bounds_neither_negative_gains_nor_other_means(gain, ratio):
    assert flow.leakage(SURVEY, measure=gain) == near(math.log(ratio))
    assert (
        flow.capacity(SURVEY, gain).upper
        >= flow.capacity(SURVEY, gain).lower
        >= math.log(ratio) - 1e-9
    )


def test_a_function_of_the_secret_can_move_a_guess_s_gain_anywhere():
    silent, first = flow.Channel([[1], [1]]), flow.Gain([[1, 0]])
    assert [flow.vulnerability(silent, prior, first).prior for prior in ([0, 1], [1, 0])] == [0, 1]


def test_a_function_of_the_secret_can_leak_more_than_the_capacity():
    gain = flow.Gain([[1, 0, 0], [0, 1, 0]])
    channel, swapped = (
        flow.Channel([[1, 0], [1, 0], [0, 1]]),
        flow.Channel([[1, 0], [0, 1], [1, 0]]),
    )
    assert flow.capacity(channel, gain).upper == near(0)
    assert flow.leakage(swapped, measure=gain) == near(math.log(2))
    assert flow.maximal_leakage(channel, gain).upper >= math.log(2)


@pytest.mark.slow
def test_splitting_a_secret_approaches_maximal_alpha_beta_leakage():
    parts, rare = 400_000, 1e-2
    split = flow.Channel(np.repeat(SURVEY.matrix, [1, parts], axis=0))
    prior = np.append(rare, np.full(parts, (1 - rare) / parts))
    assert 0.8 < flow.leakage(split, prior, flow.AlphaBeta(alpha=2, beta=2)) < 0.847298


def test_data_processing_holds_from_beta_one_up_and_fails_below():
    assert not any(flow.check_axioms(flow.AlphaBeta(alpha=1.5, beta=1.2), trials=100).values())
    below = flow.SoftGuess(mean=flow.PowerMean(1), outer_mean=flow.PowerMean(0.5))
    assert flow.leakage(SURVEY, [0.8, 0.2], below) == near(-0.012004)
    assert flow.check_axioms(below)["monotonicity"]


def test_no_leakage_is_not_independence_and_additive_leakage_does_not_add():
    assert flow.leakage(SURVEY, [0.9, 0.1]) == near(0)
    assert flow.leakage(SURVEY, [0.9, 0.1], flow.Shannon()) == near(0.048529)
    twice = SURVEY.product(SURVEY)
    assert [flow.leakage(one, additive=True) for one in (SURVEY, twice)] == near([0.25, 0.3125])
    assert flow.leakage(twice) == near(2 * flow.leakage(SURVEY))


@pytest.mark.slow
def test_order_zero_is_discontinuous_and_the_entropy_power_concave_at_a_half():
    assert flow.check_axioms(flow.Arimoto(order=0))["continuity"]
    power = flow.Custom(lambda belief: np.sqrt(belief).sum() ** 2, uncertainty=True)
    assert not any(flow.check_axioms(power).values())


def test_arimoto_s_capacity_jumps_at_order_zero():
    channel = flow.Channel([[1, 1, 1, 0], [1, 0, 0, 1], [0, 1, 0, 1], [0, 0, 1, 1]], normalize=True)
    assert flow.capacity(channel, flow.Arimoto(order=0)).upper == near(math.log(3 / 2))
    assert flow.capacity(channel, flow.Arimoto(order=1e-7)).upper == near(math.log(5 / 3))


def test_the_capacity_of_order_one_is_not_the_information_at_a_prior():
    assert flow.leakage(SURVEY, [0.9, 0.1], flow.Arimoto(order=1)) == near(0.048529)
    assert flow.capacity(SURVEY, flow.Arimoto(order=1)).upper == near(0.130812)


def test_the_worst_case_skips_impossible_outputs():
    channel = flow.Channel([[0.75, 0.25, 0], [0.25, 0.75, 0], [0, 0, 1]])
    found = flow.vulnerability(channel, [0.5, 0.5, 0])
    assert (found.worst_case, list(found.strategy)) == (0.75, [0, 1])
