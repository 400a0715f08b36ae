"""Values that a privately chosen range leaves out, and columns that end at a top code."""

from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import pytest

import leakbound as lb
from leakbound import release
from leakbound.release._synthetic.outliers import with_outer_cells
from leakbound.release._synthetic.shape import Shape
from leakbound.release._synthetic.variables import read_variables
from leakbound.release._synthetic.within_bins import divided

COST, SIZE = lb.ApproxDP(epsilon=1, delta=1e-6), 10_000


def chosen(low, high, whole=None):
    (variable,) = read_variables({"x": {"clip": [low, high]}}, set())
    return replace(variable, is_chosen=True, whole=whole)


@pytest.mark.slow
def test_rare_values_are_kept_with_their_relations(publish):
    rng, day = np.random.default_rng(0), date(2026, 1, 1)
    flag = rng.random(SIZE) < 0.03
    data = {
        "rare": flag * 1,
        "common": 1 - flag,
        "gain": np.where(rng.random(SIZE) < 0.04, rng.integers(1000, 5000, SIZE), 0),
        "day": [day + timedelta(int(x)) for x in flag],
    }
    copy = release.Synthetic(name="copy", columns=dict.fromkeys(data, "number") | {"day": "date"})
    rows = publish(data, copy, cost=COST).queries["copy"].synthesize(SIZE)
    for name in ("rare", "common", "day"):
        assert set(rows[name]) == set(data[name])
    assert np.mean(rows["rare"]) == pytest.approx(0.03, abs=0.01)
    assert np.corrcoef(rows["rare"], rows["common"])[0, 1] < -0.6
    assert np.mean(rows["gain"]) == pytest.approx(data["gain"].mean(), rel=0.5)


@pytest.mark.slow
def test_values_that_are_too_few_to_place_are_said_to_be(publish):
    copy = release.Synthetic(name="copy", columns={"x": "number"})
    answer = publish({"x": [0] * SIZE + [1] * 3}, copy, cost=COST).queries["copy"]
    assert "Nearly all values of x are 0. Any others were too few" in " ".join(answer.notes)


@pytest.mark.slow
@pytest.mark.parametrize("top", [60, 100])
def test_a_top_code_gets_no_tail(top, publish):
    data = {"x": np.minimum(np.random.default_rng(0).lognormal(3, 1, SIZE), top).round(1)}
    copy = release.Synthetic(name="copy", columns={"x": "number"})
    for _ in range(3):
        rows = publish(data, copy, cost=lb.GDP(mu=0.12)).queries["copy"].synthesize(SIZE)
        assert max(rows["x"]) <= 1.3 * top


@pytest.mark.parametrize(
    "ends", [(-1.2e-15, 2.8e-15), (0.9998, 1.0002), (0, 200), (-9, 0), (1e15, 2e15), (-4e18, 4e18)]
)
def test_outer_cells_extend_the_edges_in_order(ends):
    fine = divided(chosen(*ends))
    edges = with_outer_cells(fine).edges
    assert list(edges) == sorted(set(edges))
    assert set(fine.edges[:-1]) < set(edges)
    assert (edges[0] < ends[0], edges[-1] > ends[1]) == (True, True)


def test_noise_alone_puts_no_values_far_beyond_a_full_end_bin():
    variable, rng = chosen(-10, 190, whole=False), np.random.default_rng(0)
    fine = divided(variable)
    codes, coarse = with_outer_cells(fine).codes, np.full(variable.codes, 500.0)
    for _ in range(50):
        shape = Shape(variable, fine, rng.normal(0, 40, codes), 40)
        assert shape.reaching(coarse, 120) == variable
