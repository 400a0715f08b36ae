"""One privacy unit moves a regression's sums by no more than its noise is calibrated to."""

import math
from dataclasses import replace
from fractions import Fraction
from functools import cache

import numpy as np
import pytest

import leakbound as lb
from exact import workload_of
from leakbound import release
from leakbound.release._measure.measurements import AdditiveNoise
from leakbound.release._regression import scan as scanning
from leakbound.release._regression.scan import RecordsScanner
from regression_sums import (
    RESPONSES,
    RULERS,
    UNSTATED,
    histograms,
    query,
    records,
    reference,
    scanner_of,
    scans,
    sums,
)

PEOPLE = lb.Neighbors.add_remove(unit="person")


def columns(rows):
    return {name: [row[name] for row in rows] for name in rows[0]}


@pytest.mark.parametrize("max_rows", [None, 3])
@pytest.mark.parametrize("family", RESPONSES)
def test_the_sums_are_the_textbooks_in_chunks_of_any_size(family, max_rows, monkeypatch):
    rows, neighbors = records(90), PEOPLE if max_rows else lb.Neighbors.add_remove()
    table = release.Table(columns(rows), neighbors=neighbors)
    with scanner_of(table, query(family, max_rows=max_rows)) as scanner:
        for scan in scans(family, max_rows or 1)[:2]:
            found = sums(scanner, scan)
            for own, wanted in zip(
                found, reference(rows, family, scan, bool(max_rows)), strict=True
            ):
                assert own.astype(float) == pytest.approx(wanted, abs=1e-6)
        monkeypatch.setattr(scanning, "_NUMBERS_AT_ONCE", 8 * 7)
        assert all((a == b).all() for a, b in zip(sums(scanner, scan), found, strict=True))


def test_so_they_are_with_no_bounds_stated():
    rows = records(240)
    table = release.Table(columns(rows), neighbors=PEOPLE)
    with scanner_of(table, query("linear", **UNSTATED)) as scanner:
        found, scan = scanner.histograms(RULERS, 2), scans("linear", 2, **UNSTATED)[0]
        wanted = [*histograms(rows, "linear", 2), *reference(rows, "linear", scan, people=True)]
        for own, other in zip([*found, *sums(scanner, scan)], wanted, strict=True):
            assert own.astype(float) == pytest.approx(other, abs=1e-6)


def worst_units(rng, sizes):
    """Each has equal records at a corner of the bounds, or within them."""
    for at in range(12):
        numbers = [rng.choice([*ends, rng.uniform(*ends)]) for ends in ((-3, 7), (0, 1e-9))]
        record = [*numbers, rng.integers(3), rng.integers(2), rng.choice([-5, 20])]
        yield np.array([record] * sizes[at % len(sizes)], dtype=float)


@pytest.mark.parametrize("family", RESPONSES)
def test_a_unit_of_any_size_adds_no_more_than_its_bound_under_any_scan(family):
    table = release.Table("t.csv", neighbors=PEOPLE)
    (rows,), largest = workload_of(table, [query(family)], lb.PureDP(epsilon=1)).statistics, 0
    for scan in scans(family, 3):
        for unit in worst_units(np.random.default_rng(1), [1, 3, 4, 7, 1001]):
            scanner = RecordsScanner(rows, unit, np.zeros(len(unit)))
            for total, bound in zip(sums(scanner, scan), (3, 3, 1), strict=True):
                largest = max(largest, (abs(total / bound) ** scan.norm).sum())
    assert 0.999999 < largest <= 1


@pytest.mark.parametrize("relation", ["add_remove", "replace"])
@pytest.mark.parametrize("cost", [lb.PureDP(epsilon=1), lb.ZCDP(rho=0.5)], ids=["L1", "L2"])
def test_each_noisy_sum_moves_by_no_more_than_it_is_charged(relation, cost, monkeypatch):
    table = release.Table("t.csv", neighbors=getattr(lb.Neighbors, relation)(unit="person"))
    workload = workload_of(table, [query("logistic")], cost)
    (rows,), (law,), integers = workload.statistics, workload.laws.values(), []
    monkeypatch.setattr(AdditiveNoise, "draw", lambda _, exact: integers.append(exact) or exact)
    norm = law._filter().norm
    # Under these bounds both the gradient and the Hessian of a record are as large as they may be.
    scan = replace(
        scans("logistic", 2)[0],
        effects=np.zeros(8),
        centres=np.zeros(2),
        scales=np.ones(2),
        norm=norm,
        gradient_bound=0.5,
        hessian_bound=5 ** (1 / norm) / 4,
    )

    def measured(unit):
        scanner, noise = RecordsScanner(rows, unit, np.zeros(len(unit))), law._filter()
        gradient, hessian, scores = sums(scanner, scan)
        noise.vector(gradient, 0.25, 2), noise.matrix(hessian, 0.25, 2)
        noise.counts(np.concatenate(scanner.histograms(RULERS[:3], 1)), 0.25, 3)
        noise.matrix(scores, 0.9, 1)
        with pytest.raises(RuntimeError, match="over their budget"):
            noise.vector(gradient, 0.01, 2)
        return [np.array(own, dtype=object) for own in integers[-4:]]

    units = [measured(unit) for unit in worst_units(np.random.default_rng(2), [2, 5, 64])]
    charged = law._additive.sensitivity
    whole = charged.l1 if norm == 1 else charged.l2_squared
    for own in zip(*units, strict=True):
        others = own if relation == "replace" else [0]
        moved = max((abs(one - other) ** norm).sum() for one in own for other in others)
        assert (0.6 if relation == "replace" else 0.999) * whole / 4 < moved <= whole / 4
    assert math.pow(whole, 1 / norm) / law._additive.scale == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(("total", "scale"), [(6, 6), (9, 2)])
def test_no_adaptive_split_of_laplace_noise_leaks_more_than_the_one_mechanism(total, scale):
    """By backward induction over every way to split the shift after seeing the earlier noise."""
    ratio = math.exp(-1 / scale)

    @cache
    def delta(left, room, most):
        """The greatest at an epsilon of `room` over the scale, with a next shift up to `most`."""
        found = max(1 - math.exp(room / scale), 0)
        for shift in range(1, most + 1):
            # The privacy loss is the same for all outcomes up to 0, and for all from the shift on.
            masses = ratio ** np.arange(shift + 1) * (1 - ratio) / (1 + ratio)
            masses[[0, -1]] /= 1 - ratio
            rest = left - shift
            after = [delta(rest, room - shift + 2 * at, rest) for at in range(shift + 1)]
            found = max(found, masses @ after)
        return found

    charged = lb.account(lb.DiscreteLaplace(scale=scale, sensitivity=total))
    for room in range(total):
        bound = charged.delta(epsilon=room / scale).upper
        assert 0 < delta(total, room, total - 1) <= bound * (1 + 1e-9)
        assert delta(total, room, total) == pytest.approx(bound, rel=1e-3)


@pytest.mark.parametrize("family", RESPONSES)
def test_nothing_but_the_noisy_integers_shows(family, publish, monkeypatch):
    """With those held fixed, other data give the very same table and bounds."""
    draw, recorded = AdditiveNoise.draw, []

    def recording(law, exact):
        recorded.append(draw(law, exact))
        return recorded[-1]

    fit, keys = query(family, **UNSTATED), {"cost": lb.PureDP(epsilon=99), "neighbors": PEOPLE}
    monkeypatch.setattr(AdditiveNoise, "draw", recording)
    first = publish(columns(records(600)), fit, **keys)
    monkeypatch.setattr(AdditiveNoise, "draw", lambda *_: recorded.pop(0))
    assert (publish(columns(records(50, seed=1)), fit, **keys), recorded) == (first, [])


@pytest.mark.parametrize("cost", [lb.PureDP(epsilon=1), lb.ZCDP(rho=0.5)], ids=["L1", "L2"])
def test_the_noise_has_the_deviation_that_the_intervals_assume(cost, seeded_noise):
    (law,) = workload_of(release.Table("t.csv"), [query("linear")], cost).laws.values()
    noisy = law._filter().vector(np.full(20_000, Fraction(1, 3)), 0.1, 1)
    assert noisy.values.std() == pytest.approx(noisy.deviation, rel=0.03)
    assert noisy.values.mean() == pytest.approx(1 / 3, abs=noisy.deviation / 30)
