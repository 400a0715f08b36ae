"""Each step that chooses or checks a cap or a centre moves by no more than it is charged for."""

import copy
import math
import random
from fractions import Fraction
from functools import cache, partial

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import log_softmax

import leakbound as lb
from bounding import GAUSSIAN, LAPLACE
from exact import exact_statistics, opened, workload_of
from leakbound import release
from leakbound.release._measure.measurements import BudgetShare
from leakbound.release._measure.private_bounds import caps, cell_caps, centres
from leakbound.release._measure.private_bounds.caps import CapChoice
from leakbound.release._measure.private_bounds.losses import sizes
from leakbound.release._measure.private_bounds.noise import RealNoise

PEOPLE = lb.Neighbors.add_remove(unit="person")
CELLS = [((site,), None) for site in range(4)]
LEVELS = np.arange(-20, 90)
OWN_ROWS = [
    [(0, 100.0)],
    [(0, 3e4), (1, 0.5), (2, -9.0), (2, 0.0)],
    [(site % 3, 101.0 + site) for site in range(9)],
    [(3, -1e30), (1, 7.0)],
]


@cache
def read(own, is_laplace):
    """The totals of a mean's sum, and a round's, with the rows of one more person or of none."""
    rng = random.Random(0)
    rows = [(n, rng.randrange(3), rng.uniform(80, 120)) for n in range(20) for _ in range(n % 4)]
    rows += [(99, *row) for row in ([] if own is None else OWN_ROWS[own])]
    table = release.Table(pd.DataFrame(rows, columns=["person", "site", "x"]), neighbors=PEOPLE)
    query = release.Mean(name="q", column="x", by={"site": range(4)})
    workload = workload_of(table, [query], LAPLACE if is_laplace else lb.ZCDP(rho=1e-3))
    if not is_laplace:
        workload = workload.with_laws(workload.calibrated(GAUSSIAN, ["gaussian"]))
    sums = workload.statistics[1]
    assert sums.norm == 2 - is_laplace
    with opened(table, workload.columns) as backend:

        def scan(statistics):
            return exact_statistics(backend, statistics, workload.columns)

        return scan([sums])[sums][()], centres.pooled(sums, (70.0, 140.0), scan)


def moved(before, after, norm):
    return sum(abs(y - x) ** norm for x, y in zip(before, after, strict=True))


NOISES = pytest.mark.parametrize("is_laplace", [True, pytest.param(False, marks=pytest.mark.slow)])


@pytest.mark.slow
@NOISES
def test_a_unit_adds_at_most_1_to_each_vector_under_any_caps(is_laplace):
    (before, first), rng, norm = read(None, is_laplace), random.Random(0), 2 - is_laplace
    choice = CapChoice(range(99), BudgetShare("laplace", Fraction(1), PEOPLE), 4, Fraction(0))
    for own in range(len(OWN_ROWS)):
        after, second = read(own, is_laplace)
        assert 0.8 < second[0] - first[0] <= 1
        assert abs(second[1] - first[1]) <= 1
        reached = 0
        for _ in range(60):
            caps = [(cell, rng.randrange(-5, 70), rng.randrange(12)) for cell in CELLS]
            (_, cap, rows), counted = caps[0], [(cell, n) for cell, _, n in caps]
            found = cap - rows % 5
            vectors = [
                [
                    cell_caps.split_totals(one, counted, [c for _, c, _ in caps], 40),
                    [x for cell, c, n in caps for x in sizes(one.in_cell(cell, n), c)],
                    choice.tally(one.units_by_level(rows), one.negative_by_level(rows), found, cap),
                ]
                for one in (before, after)
            ]
            moves = [moved(*both, norm) for both in zip(*vectors, strict=True)]
            assert max(moves) <= 1
            # Under replace, the tallies are charged as vectors with no negative entry.
            assert all(
                x <= y for at in (1, 2) for x, y in zip(*(v[at] for v in vectors), strict=True)
            )
            reached = max(reached, min(moves))
        assert reached > 0.6


@pytest.mark.parametrize("epsilon", [1, 200])
@pytest.mark.parametrize("relation", ["add_remove", "replace"])
def test_the_choices_of_all_groups_together_have_the_range_that_is_charged(relation, epsilon):
    share = BudgetShare(
        "laplace", Fraction(epsilon), lb.Neighbors(relation=relation, unit="person")
    )
    own_caps, centre = cell_caps.CellCaps(range(-99, 999), share), centres.CentreChoice(share)
    choices = own_caps.choice, own_caps.usual, centre.choice

    def logs(own):
        totals = read(own, True)[0]
        cells = [list(totals.in_cell(cell, 4)) for cell in CELLS]
        losses = (
            [own_caps.choice.of_levels(units, LEVELS) for units in cells],
            [own_caps.usual.of_levels([unit for units in cells for unit in units], LEVELS)],
            [centre.losses(totals)],
        )
        return [
            log_softmax(-float(one.rate) * np.array(own, dtype=float), axis=1)
            for one, own in zip(choices, losses, strict=True)
        ]

    owns = range(len(OWN_ROWS))
    pairs = [(x, y) for x in (owns if relation == "replace" else [None]) for y in owns]
    for at, one in enumerate(choices):
        widest = max(np.ptp(logs(x)[at] - logs(y)[at], axis=1).sum() for x, y in pairs)
        assert 0.45 < widest / one.mechanism.epsilon <= 1 + 1e-9


def test_an_empty_group_draws_its_level_as_one_of_next_to_no_weight_does(seeded_noise):
    own_caps = cell_caps.CellCaps(range(-999, 999), BudgetShare("laplace", Fraction(1), PEOPLE))
    both = own_caps._drawn([[], [(0, 1, 1)]] * 2000, 0)
    drawn = both[::2], both[1::2]
    counts = [np.bincount(np.sign(own) + 1, minlength=3) for own in drawn]
    assert stats.chi2_contingency(counts).pvalue > 1e-3


@pytest.mark.parametrize("family", ["laplace", "gaussian"])
@pytest.mark.parametrize("relation", ["add_remove", "replace"])
def test_the_rounds_of_a_centre_and_its_sum_cost_no_more_than_a_plain_sum(family, relation):
    share = BudgetShare(family, Fraction(1, 3), lb.Neighbors(relation=relation))
    plain, own = RealNoise.on_vectors(share, signed=True, cells=math.inf), centres.Rounds(share)

    def cost(noise):
        return noise.l1 / noise.scale if noise.is_laplace else (noise.l2 / noise.scale) ** 2

    rounds = centres._ROUNDS * sum(map(cost, own.noises))
    assert 0.95 * cost(plain) < rounds + cost(own.answer) < cost(plain)


@pytest.mark.parametrize(
    ("kind", "relation", "new"),
    [
        (release.Mean, "replace", [(0, 1e9), (1, -1e9)]),
        *(
            pytest.param(kind, relation, new, marks=pytest.mark.slow)
            for kind in (release.Mean, release.Sum)
            for relation in ("add_remove", "replace")
            for new in ([(0, 2001.0)], [(0, -3e4), *[(1, 2100.0)] * 50])
        ),
    ],
)
def test_the_steps_that_are_run_add_up_to_the_cost(kind, relation, new, monkeypatch, seeded_noise):
    """Each is priced from what its sampler is given on two neighbors, with the same outputs."""
    neighbors, epsilon, logs = lb.Neighbors(relation=relation, unit="person"), 30, [[], []]
    rows = [(n, n % 2, 2000.0 + n % 9) for n in range(300) for _ in range(1 + n % 3)]

    def logged(name, function):
        def call(*given):
            log, at = logs[side], len(logs[side])
            log.append((name, given, logs[0][at][2] if side else function(*given)))
            return copy.copy(log[-1][2])

        return call

    monkeypatch.setattr(RealNoise, "draw", logged("noise", RealNoise.draw))
    monkeypatch.setattr(caps, "first_below", logged("search", caps.first_below))
    monkeypatch.setattr(cell_caps, "choose_in_runs", logged("level", cell_caps.choose_in_runs))
    for side, own in enumerate(([(1, 1e5)] if relation == "replace" else [], new)):  # noqa: B007
        data = pd.DataFrame(rows + [(-1, *row) for row in own], columns=["person", "g", "x"])
        table, query = release.Table(data, neighbors=neighbors), kind(column="x", by={"g": [0, 1]})
        workload = workload_of(table, [query], lb.PureDP(epsilon=epsilon))
        with opened(table, workload.columns) as backend:
            scan = partial(exact_statistics, backend, columns=workload.columns)
            *_, sums = workload.add_noise(scan(workload.statistics), {}, scan).measured.values()
        assert bool(sums.outcome.centre) == (kind is release.Mean)

    spent = 0
    for (name, first, _), (_, second, _) in zip(*logs, strict=True):
        if name == "noise":
            spent += moved(first[1], second[1], 1) / first[0].scale
        elif name == "search":
            moves = np.subtract(second[0], first[0])
            spent += (max(moves.max(), 0) - min(moves.min(), 0)) * sum(1 / x for x in first[2])
        else:
            assert first[0] == second[0]
            spent += np.ptp(np.subtract(second[1], first[1])) * float(first[2])
    assert 0.2 * epsilon < spent <= epsilon


def test_a_cost_too_small_for_the_rounds_of_a_centre_is_refused_before_the_charge():
    """Their noise is the largest of a single mean's."""
    table = release.Table({"x": [2000.0]})
    query, refused = release.Mean(column="x"), 0
    for epsilon in np.geomspace(1e-13, 1e-8, 30):
        try:
            (_, law) = workload_of(table, [query], lb.PureDP(epsilon=epsilon)).laws.values()
        except lb.LeakboundError:
            refused += 1
            continue
        centres.Rounds(BudgetShare("laplace", 1 / Fraction(law.noise.scale), PEOPLE))
    assert 0 < refused < 30
