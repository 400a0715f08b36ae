"""The guarantee of a run with correlated noise, and the choice of its bands and noise."""

import math

import numpy as np
import pytest
from scipy import stats

import leakbound as lb
from leakbound import correlated
from leakbound.correlated import CorrelatedNoise
from oracles import hockey_stick, load_cases

CASES = load_cases("training")
ZERO_OUT, REPLACE = lb.Neighbors.zero_out(), lb.Neighbors.replace()
ROOT = correlated.square_root(steps=60, bands=4)


def run(**options):
    return CorrelatedNoise(**{"noise_multiplier": 3, "strategy": ROOT, **options})


def epsilon(mechanism):
    return lb.account(mechanism).epsilon(1e-6)


@pytest.mark.parametrize(
    ("options", "change"),
    [
        ({"neighbors": ZERO_OUT}, 1),
        ({"neighbors": REPLACE}, 2),
        ({"independent_schedules": True}, 1),
    ],
)
def test_without_sampling_it_is_one_gaussian(options, change):
    mu = change * math.sqrt(3 * (1 + 1 / 4 + 9 / 64 + 25 / 256)) / 3
    for size in (1, 4):
        found = lb.account(run(participations=3, min_separation=20, **options).group(size)).mu()
        assert (found.lower, found.upper) == pytest.approx((size * mu, size * mu), rel=1e-12)


@pytest.mark.parametrize(("steps", "squares"), [(0, 0), (1, 1), (4, 1 + 1 / 4 + 9 / 64 + 25 / 256)])
def test_a_run_that_stops_early_pays_for_its_own_rows(steps, squares):
    short = run(steps=steps, participations=3, min_separation=20, neighbors=ZERO_OUT)
    assert lb.account(short).mu().upper == pytest.approx(math.sqrt(squares) / 3, rel=1e-12)


def test_a_single_participation_is_never_assumed():
    """This strategy's own limits have more than twice the epsilon of one participation."""
    strategy = correlated.blt(steps=200, participations=4, min_separation=50)
    with pytest.raises(ValueError, match=r"^participations is missing"):
        run(strategy=strategy, neighbors=ZERO_OUT)
    once = run(strategy=strategy, participations=1, neighbors=ZERO_OUT)
    assert lb.account(once).mu().upper == pytest.approx(np.linalg.norm(strategy.coefficients) / 3)


def test_the_reference_value_of_cyclic_poisson_sampling():
    (case,) = [one for one in CASES if one["quantity"] == "cyclic_poisson_epsilon"]
    keys = case["inputs"]
    strategy = correlated.square_root(steps=keys["steps"], bands=keys["bands"])
    cyclic = run(
        noise_multiplier=keys["noise_over_column_norm"] * np.linalg.norm(strategy.coefficients),
        strategy=strategy,
        sample_rate=keys["batch_size"] / keys["dataset_size"],
    )
    found = lb.account(cyclic).epsilon(keys["delta"])
    assert case["low"] <= found.upper <= 1.001 * found.lower <= 1.001 * case["high"]


@pytest.mark.parametrize("neighbors", [lb.Neighbors.add_remove(), ZERO_OUT, REPLACE], ids=str)
@pytest.mark.parametrize("size", [1, 2])
def test_one_band_is_dpsgd(neighbors, size):
    shared = {"noise_multiplier": 2, "sample_rate": 0.05, "neighbors": neighbors}
    own = epsilon(run(strategy=correlated.square_root(steps=9, bands=1), **shared).group(size))
    other = epsilon(lb.dpsgd(steps=9, **shared).group(size))
    assert (own.lower, own.upper) == pytest.approx((other.lower, other.upper), rel=2e-3)


@pytest.mark.parametrize("groups", [(0,), (1,), (0, 0), (0, 1), (1, 1)])
def test_cyclic_poisson_bounds_the_written_out_densities(groups):
    """Three steps and two bands, with a unit of gradient 1 in each of these groups."""
    columns, rate = np.array([[1, 0.8, 0], [0, 1, 0.8], [0, 0, 1]]), 0.3
    mixture = [(1.0, np.zeros(3))]
    for step in (step for group in groups for step in range(group, 3, 2)):
        mixture = [
            (weight * share, mean + joins * columns[step])
            for weight, mean in mixture
            for joins, share in enumerate([1 - rate, rate])
        ]
    axis = np.linspace(-9, 12, 64)

    def density(mean):
        x, y, z = (stats.norm.pdf(axis, at, 1.5) * (axis[1] - axis[0]) for at in mean)
        return np.einsum("i,j,k", x, y, z).ravel()

    p, q = sum(weight * density(mean) for weight, mean in mixture), density(np.zeros(3))
    strategy = correlated.from_coefficients([1, 0.8], steps=3)
    cyclic = run(noise_multiplier=1.5, strategy=strategy, sample_rate=rate / 2)
    guarantee = lb.account(cyclic.group(len(groups)))
    for at in (0.3, 1.5):
        real, found = max(hockey_stick(p, q, at), hockey_stick(q, p, at)), guarantee.delta(at)
        assert real <= found.upper
        if not any(groups):
            assert found.lower == pytest.approx(real, rel=0.01)


def test_a_rate_that_takes_whole_groups_is_not_amplified():
    strategy = correlated.square_root(steps=60, bands=10)
    mu = lb.account(run(strategy=strategy, sample_rate=0.1)).mu().upper
    assert mu == pytest.approx(strategy.sensitivity(min_separation=10) / 3, rel=1e-12)


@pytest.mark.parametrize(
    "strategy",
    [
        ROOT,
        correlated.from_coefficients([2, -1], steps=60),
        correlated.banded(steps=60, bands=5),
        correlated.inverse_square_root(steps=60, bands=5),
        correlated.blt(steps=60, buffers=2),
    ],
    ids=repr,
)
def test_a_plan_and_a_report_hold_the_very_strategy(strategy, tmp_path):
    part = run(
        strategy=strategy, steps=50, min_separation=20, fixed_epochs=True, neighbors=ZERO_OUT
    )
    plan = lb.Plan(parts={"training": part}, delta=1e-6)
    plan.save(tmp_path / "plan.toml")
    assert lb.Plan.load(tmp_path / "plan.toml") == plan


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_separation": 20}, "zero_out or replace.*set independent_schedules"),
        ({"sample_rate": 0.3}, "cannot be reached by cyclic Poisson.*at most 3,"),
        ({"sample_rate": 0.1, "min_separation": 4}, "sets the participation itself"),
        ({"sample_rate": 0.1, "steps": 61}, "steps must be a whole number from 0 to 60"),
        ({"participations": 4, "min_separation": 20}, "min_separation of 20 cannot be reached"),
        ({"strategy": [1, 0.5]}, "strategy must be a strategy"),
        ({"strategy": {"family": "bandit"}}, "did you mean 'banded'"),
        ({"strategy": {"family": "banded", "steps": 9}}, "bands is missing"),
        ({"strategy": {"family": "blt", "steps": 9, "bands": 2}}, "'bands' is not a known key"),
    ],
)
def test_a_run_that_cannot_be_is_refused(options, message):
    with pytest.raises(lb.LeakboundError, match=message):
        run(**options)


def test_calibration_meets_the_target_and_beats_dpsgd():
    target = lb.ApproxDP(epsilon=4, delta=1e-6)
    shared = {"target": target, "steps": 2048, "dataset_size": 65_536, "batch_size": 512}
    best, plain = correlated.calibrate(**shared), correlated.calibrate(**shared, max_bands=1)
    assert 3.99 < epsilon(best).upper <= 4
    assert (best.strategy.bands, round(best.rms_error, 1)) == (16, 16.8)
    assert plain.rms_error == pytest.approx(plain.noise_multiplier * math.sqrt(2049 / 2))
    assert round(plain.rms_error, 1) == 25.4


def test_calibration_takes_every_band_where_sampling_earns_nothing():
    best = correlated.calibrate(target=lb.GDP(mu=1), steps=40, sample_rate=0.1, neighbors=REPLACE)
    assert best.strategy.bands == 10
    assert best.noise_multiplier == pytest.approx(4 * best.strategy.sensitivity(), rel=1e-3)


@pytest.mark.parametrize(
    "sizes", [{}, {"batch_size": 5}, {"sample_rate": 0.1, "dataset_size": 9}, {"sample_rate": 0}]
)
def test_calibration_needs_one_rate(sizes):
    with pytest.raises(lb.LeakboundError, match="sample_rate must"):
        correlated.calibrate(target=lb.GDP(mu=1), steps=40, **sizes)
