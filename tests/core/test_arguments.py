import math
import pickle

import pytest

import leakbound as lb
from leakbound import release, tradeoff

RUN = {"noise_multiplier": 1, "sample_rate": 0.1, "steps": 10}
GAUSSIAN = lb.Gaussian(sigma=1)
NEVER_VALID = [math.nan, math.inf, -1, "1", None, True, [1], 10**400]
CALLS = {
    "noise_multiplier": (lambda x: lb.dpsgd(**RUN | {"noise_multiplier": x}), []),
    "sample_rate": (lambda x: lb.dpsgd(**RUN | {"sample_rate": x}), [1.01]),
    "steps": (lambda x: lb.dpsgd(**RUN | {"steps": x}), [2.5]),
    "sigma": (lambda x: lb.Gaussian(sigma=x), []),
    "sensitivity": (lambda x: lb.Gaussian(sigma=1, sensitivity=x), []),
    "neighbors": (lambda x: lb.Gaussian(sigma=1, neighbors=x), ["replace"]),
    "count": (GAUSSIAN.repeated, [0.5]),
    "delta": (lb.account(GAUSSIAN).epsilon, [1]),
    "epsilon": (lb.account(GAUSSIAN).delta, []),
    "tolerance": (lambda x: lb.account(GAUSSIAN, tolerance=x), [0, 1]),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_bad_value_is_named_in_one_line(name):
    call, also_invalid = CALLS[name]
    for value in NEVER_VALID + also_invalid:
        with pytest.raises(ValueError, match=f"^{name} must be [^\n]+, got [^\n]+$") as caught:
            call(value)
        assert isinstance(caught.value, lb.LeakboundError)
        assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


@pytest.mark.parametrize("other", [lb.Neighbors.replace(), lb.Neighbors.add_remove(unit="person")])
def test_different_neighbors_do_not_compose(other):
    with pytest.raises(lb.NeighborMismatch, match="same neighbors"):
        lb.compose(GAUSSIAN.repeated(2), lb.Gaussian(sigma=1, neighbors=other))


def test_only_mechanisms_are_accounted():
    with pytest.raises(lb.LeakboundError, match="must be a mechanism"):
        lb.account(1.0)
    with pytest.raises(lb.LeakboundError, match=r"compose\(\*parts\)"):
        lb.compose([GAUSSIAN])


def test_bounds_cannot_be_mistaken_for_a_number():
    bounds = lb.Bounds(1.0, 2.0)
    for misuse in (float, tuple, lambda b: b < 3, lambda b: b <= b):
        with pytest.raises(TypeError):
            misuse(bounds)


@pytest.mark.parametrize(
    ("lower", "upper", "text"),
    [
        (0.1, 0.1, "[0.1, 0.1]"),
        (0.999999, 1.000001, "[0.99999, 1.0001]"),
        (0, math.inf, "[0, inf]"),
        (1.234567e-9, 1.234561e20, "[1.2345e-9, 1.2346e+20]"),
    ],
)
def test_text_rounds_outward(lower, upper, text):
    assert str(lb.Bounds(lower, upper)) == text


def aggregator():
    return release.Aggregator(noise_multiplier=1, max_norm=1, sample_rate=0.1, dataset_size=10)


@pytest.mark.parametrize(
    ("make", "way_out"),
    [
        (lambda: lb.ZCDP(rho=1), "lb.Declared"),
        (lambda: tradeoff.gaussian(mu=1), "lb.Declared"),
        (lambda: lb.RenyiCurve(orders=[2], divergences=[1]), "lb.Declared"),
        (lambda: [GAUSSIAN], "lb.compose"),
        (lambda: lb.account(GAUSSIAN), "went into lb.account"),
        (lambda: lb.Plan(parts={"count": GAUSSIAN}), "its .mechanism$"),
        (lambda: lb.AllocationSampler(dataset_size=9, batches=3), r"its .mechanism\(...\)"),
        (lambda: lb.AllocationSampler(dataset_size=9, batches=3).mechanism, "call it"),
        (aggregator, "its .planned"),
        (lambda: "leakbound", "to_mechanism"),
        (lambda: 1.0, "lb.Gaussian"),
    ],
)
def test_what_is_mistaken_for_a_mechanism_is_told_the_way_to_one(make, way_out):
    with pytest.raises(lb.LeakboundError, match=way_out):
        lb.account(make())
