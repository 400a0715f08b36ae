"""Neighboring tables move no exact aggregate by more than its declared sensitivity."""

import itertools
import math
import random
from collections import Counter
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

import leakbound as lb
from bounding import GAUSSIAN, LAPLACE, as_totals, read_for, unbounded_queries
from exact import COST, aggregates, hashes, workload_of
from leakbound import release
from leakbound.release._measure.matrix_mechanism import LinearMeasurement
from leakbound.release._statistics.capped import PARTS, WHOLE_CAP, Capped, DistinctPairs
from leakbound.release._statistics.statistics import Bins, Removed, Total

VALUES = [
    math.nan,
    None,
    math.inf,
    -math.inf,
    1e308,
    -1e308,
    5e-324,
    -0.0,
    3.0,
    3.0,
    3.0,
    0.1,
    -7.5,
]
SITES = [1, 2, 3, 4, 9, None]
CLIPS = [(0, 10), (-4, 10), (-9, -2), (100, 101), (5, 5), (0, 0), (-1e100, 1e100)]
RELATIONS = [
    lb.Neighbors(relation=relation, unit=unit)
    for relation in ("add_remove", "replace")
    for unit in ("row", "person")
]


def every_query(neighbors, rng):
    many = neighbors.unit != "row"
    queries = []
    for by in (None, {"site": [1, 2, 3, 4, 5]}, {"site": [1, 2]}, {"site": "private"}):
        shared = {
            "by": by,
            "where": rng.choice([None, None, {"flag": 1}]),
            "max_groups": 2 if many and by else None,
            "max_rows": 3 if many else None,
        }
        value = {"column": "x", "default": rng.choice([None, 2.0])}
        for kind, own in (
            (release.Count, {"bias_weight": int(many)}),
            (release.Distinct, {"bias_weight": int(many)}),
            (release.Sum, {**value, "clip": rng.choice(CLIPS), "bias_weight": 1}),
            (release.Sum, {**value, "clip": rng.choice(CLIPS)}),
            (release.Mean, {**value, "clip": rng.choice(CLIPS)}),
            (release.Variance, {**value, "clip": rng.choice(CLIPS)}),
            (release.Histogram, {**value, "bins": [-math.inf, 0, 3, 1e308]}),
            (release.Quantiles, {**value, "clip": rng.choice(CLIPS)}),
        ):
            queries.append(kind(name=str(len(queries)), **shared, **own))
    shared = {"by": {"site": [1, 2, 3, 4]}, "max_groups": 2 if many else None}
    for strategy in ("cells", "tree", [[1, -1, 0, 0], [0, 0.5, 0, 0], [1, 1, 1, -3], [0, 0, 0, 1]]):
        own = {"matrix": [[1, 1, 0, 0]], "strategy": strategy, "max_rows": 3 if many else None}
        queries.append(release.Linear(name=str(len(queries)), **shared, **own))
        own |= {"column": "x", "clip": rng.choice(CLIPS)}
        queries.append(release.Linear(name=str(len(queries)), **shared, **own))
    return queries


def unit_rows(person, neighbors, rng):
    count = 1 if neighbors.unit == "row" else rng.choice([1, 4, 60, 60])
    values = rng.choice([VALUES, [math.inf], [-math.inf], [1e308, math.nan]])
    sites = rng.choice([SITES, [1, 2], [3, 4], [1]])
    return [
        (person, rng.choice(sites), rng.choice(values), int(rng.random() < 0.8))
        for _ in range(count)
    ]


def frame(rows):
    table = pd.DataFrame(rows, columns=["person", "site", "x", "flag"])
    return table.astype({"person": "Int64", "site": "Int64", "x": float, "flag": int})


def fits_in_blocks(moves, sensitivity):
    """Whether the sizes of the moves can be packed into the blocks that are declared."""
    if not moves:
        return True
    moves = sorted(moves, reverse=True)

    def pack(at, room):
        return at == len(moves) or any(
            pack(at + 1, (*room[:block], room[block] - moves[at], *room[block + 1 :]))
            for block in range(len(room))
            if room[block] >= moves[at] and room[block] not in room[:block]
        )

    return pack(0, (sensitivity.shift,) * sensitivity.blocks)


@pytest.mark.parametrize("neighbors", RELATIONS, ids=str)
@pytest.mark.slow
def test_every_kind_of_query(neighbors):
    rng = random.Random(str(neighbors))
    queries = every_query(neighbors, rng)
    others = [row for person in range(4) for row in unit_rows(person, neighbors, rng)]
    extremes = [
        [(99, site, x, 1) for site in sites] * 5
        for x in (math.inf, -math.inf)
        for sites in ((1, 2), (3, 4))
    ]
    versions = [rows[: 1 if neighbors.unit == "row" else None] for rows in extremes[:3]]
    versions += [unit_rows(99, neighbors, rng) for _ in range(2)]
    size = {"dataset_size": 5} if neighbors.relation == "replace" else {}
    found = [aggregates(frame(others + rows), queries, neighbors, **size) for rows in versions]
    if neighbors.relation == "replace":
        pairs = list(itertools.combinations(found, 2))
    else:
        without = aggregates(frame(others), queries, neighbors)
        pairs = [(without, one) for one in found]

    workload = workload_of(release.Table("unread", neighbors=neighbors, **size), queries, COST)
    reached = Counter()
    for (first, second), measurement in itertools.product(pairs, workload.weights):
        statistic = measurement.statistic
        before, after = first[statistic], second[statistic]
        change = {key: after.get(key, 0) - before.get(key, 0) for key in {*before, *after}}
        moves, sensitivity = (
            [abs(move) for move in change.values() if move],
            statistic.sensitivity(),
        )
        assert fits_in_blocks(moves, sensitivity), (statistic, change)
        assert sum(moves) <= sensitivity.l1
        assert sum(move**2 for move in moves) <= sensitivity.l2_squared
        reached[type(statistic)] += 0 < sum(moves) == sensitivity.l1
        for strategy in (
            measurement.candidates if isinstance(measurement, LinearMeasurement) else ()
        ):
            cells = [change.get(((site,), None), 0) for site in (1, 2, 3, 4)]
            moved = np.array(strategy.strategy.measured(cells), dtype=object)
            assert np.abs(moved).sum() <= strategy.sensitivity.l1
            assert moved @ moved <= strategy.sensitivity.l2_squared
    assert all(reached[kind] for kind in (Total, Bins, Removed))


def size_of(change, norm):
    return sum(abs(move) ** norm for move in change.values())


def difference(before, after):
    return {key: after.get(key, 0) - before.get(key, 0) for key in {*before, *after}}


@pytest.mark.parametrize("cost", [LAPLACE, GAUSSIAN], ids=["L1", "L2"])
@pytest.mark.parametrize("unit", ["row", "person"])
@pytest.mark.slow
def test_a_unit_adds_at_most_the_cap_whichever_is_chosen(unit, cost):
    """What a unit adds is also what it gives alone, so a replacement is two such vectors."""
    neighbors, rng = lb.Neighbors.add_remove(unit=unit), random.Random(unit)
    sites = {"by": {"site": [1, 2, 3, 4] if cost is LAPLACE else "private"}}
    mixed = sites | ({"max_groups": 2} if cost is LAPLACE else {"max_rows": 3})
    scopes = [sites, mixed] if unit == "person" else [sites]
    workload = workload_of(release.Table("x", neighbors=neighbors), unbounded_queries(scopes), cost)

    def exact(rows):
        labelled = frame(rows).assign(label=[str(row[2]) for row in rows])
        return read_for(workload, release.Table(labelled, neighbors=neighbors))

    # Totals of floats would depend on the order of these rows.
    cancelling = [(5, 1, x, 1) for x in (1e18, 1.0, -1e18, 2.0**-40)]
    others = cancelling + [row for person in range(4) for row in unit_rows(person, neighbors, rng)]
    uneven = [(99, n % 4 + 1, rng.lognormvariate(0, 9) * (-1) ** n, 1) for n in range(61)]
    without, reached = exact(others), 0
    for own in (uneven, [(99, n % 4 + 1, VALUES[n % 13], 1) for n in range(2, 60)]):
        own = own[: 1 if unit == "row" else None]
        both = exact(rng.sample(others + own, len(others + own)))
        for statistic, found in both.items():
            if isinstance(statistic, DistinctPairs):
                check_distinct_values(statistic, without[statistic], found)
            elif isinstance(statistic, Capped):
                reached += check_capped(statistic, without[statistic][()], found[()])
    assert reached >= 10


def check_capped(statistic, before, after):
    before, after = as_totals(before), as_totals(after)
    moved = difference(before.units, after.units)
    assert sorted(filter(None, moved.values())) in ([], [1])
    tight = False
    for cap, count_cap in itertools.product((-400, -9, 0, 3, 11, 120, 1400), (0, 5, 40)):
        change = difference(before.under(cap, count_cap), after.under(cap, count_cap))
        assert size_of(change, statistic.norm) <= WHOLE_CAP**statistic.norm
        assert statistic.sums or min(change.values(), default=0) >= 0
        tight |= size_of(change, statistic.norm) > (0.84 * WHOLE_CAP) ** statistic.norm
    return tight


def check_distinct_values(statistic, before, after):
    if statistic.is_bounded:
        moves = [move for move in difference(before, after).values() if move]
        assert min(moves, default=0) >= 0
        assert fits_in_blocks(moves, statistic.sensitivity())
        return
    assert sorted(filter(None, difference(before[()].units, after[()].units).values())) == [1]
    for most in (1, 2, 7, 100):
        change = difference(before[()].under(most), after[()].under(most))
        assert 0 <= min(change.values()) <= sum(change.values()) <= most


@pytest.mark.parametrize("cost", [LAPLACE, GAUSSIAN], ids=["L1", "L2"])
def test_the_integers_of_a_unit_on_the_edge_of_its_level_are_within_it(cost):
    """Each unit has its own sites, and a norm within a few roundings of a point of the grid."""
    rng, norm, rows = np.random.default_rng(0), 1 if cost is LAPLACE else 2, []
    for person in range(200):
        vector = rng.normal(size=person % 5 + 1) ** (person % 3)
        vector *= 2 ** (rng.integers(-40, 200) / 4) / np.linalg.norm(vector, norm)
        vector *= 1 + rng.integers(-4, 2000) ** (person % 2) * 2.0**-52
        rows += [(person, 5 * person + at, x, 1) for at, x in enumerate(vector)]
    table = release.Table(frame(rows), neighbors=RELATIONS[1])
    by = {"site": range(1000)}
    queries = [release.Sum(name=str(n), column="x", by=by) for n in range(2)]
    ((statistic, found),) = read_for(workload_of(table, queries, cost), table).items()
    sizes = Counter()
    for ((site,), _), own in found[()].totals.items():
        sizes[site // 5] += size_of(own, norm)
    assert (statistic.norm, len(sizes)) == (norm, 200)
    assert (0.999_999 * PARTS) ** norm < max(sizes.values()) <= PARTS**norm


@pytest.mark.parametrize(
    ("query", "l1", "l2"),
    [
        (release.Count(name="q"), 1, 1),
        (release.Count(name="q", by={"g": [1, 2]}), 2, 2**0.5),
        (release.Histogram(name="q", column="g", bins=[0, 1, 2]), 2, 2**0.5),
        (release.DistinctValues(name="q", column="g", by={"g": [1, 2]}), 2, 2**0.5),
        (release.Sum(name="q", column="g"), 2, 2),
        (release.Sum(name="q", column="g", clip=(-1, 5)), 2, 2),
        (release.Sum(name="q", column="g", clip=(-5, -1)), 1, 1),
    ],
)
def test_the_sensitivity_in_caps_under_replace(query, l1, l2):
    table = release.Table("unread", neighbors=RELATIONS[3])
    (law,) = workload_of(table, [query], LAPLACE).laws.values()
    assert (law.noise.l1, law.noise.l2) == pytest.approx((l1, l2))


def test_the_aggregates_match_a_plain_reference():
    rng, people = random.Random(1), lb.Neighbors.add_remove(unit="person")
    rows = [row for person in [*range(40), None] for row in unit_rows(person, people, rng)]
    shared = {"by": {"site": [1, 2, 3, 4]}, "max_groups": 2, "max_rows": 3, "column": "x"}
    queries = [release.Sum(name="s", clip=(-4, 10), bias_weight=1, **shared)]
    found = aggregates(frame(rows), queries, people)
    total, units, dropped, clipped, distance = found.values()
    lots = hashes(release.Table(frame(rows)), next(iter(found)).scope, 1)

    sums, lost, moved = Counter(), Counter(), Counter()
    for person in range(40):
        own = [row for row in rows if row[0] == person and row[1] in (1, 2, 3, 4)]
        turns = sorted({(lots[str(person), row[1]]["group"], row[1]) for row in own})
        for place, (_, site) in enumerate(turns):
            xs = [x for _, at, x, _ in own if at == site and x is not None and x == x]
            kept = min(len(xs), 3) if place < 2 else 0
            steps = sum(round(min(max(x, -4), 10) * 10**6) for x in xs)
            sums[(site,), None] += Fraction(steps * kept, len(xs) or 1)
            lost[person] += len(xs) - kept
            moved[person] += sum(min(max(x - 10, -4 - x, 0), 1e4) for x in xs)
    assert total == {key: round(value) for key, value in sums.items() if round(value)}
    assert [*units.values(), *dropped.values(), *clipped.values()] == [
        sum(n > 0 for n in lost.values()),
        sum(min(n, 24) for n in lost.values()),
        sum(size > 0 for size in moved.values()),
    ]
    assert distance[(), None] == round(sum(min(size, 24 * 14) for size in moved.values()) * 10**4)


@pytest.mark.parametrize(
    ("neighbors", "query", "l1", "l2"),
    [
        (RELATIONS[0], {"clip": (100, 101)}, 101, 101),
        (RELATIONS[2], {"clip": (100, 101), "default": 100}, 1, 1),
        (RELATIONS[2], {"clip": (100, 101)}, 101, 101),
        (RELATIONS[2], {"clip": (0, 7), "by": {"g": [1, 2, 3]}}, 14, 7 * 2**0.5),
        (
            RELATIONS[1],
            {"clip": (-9, 2), "by": {"g": range(9)}, "max_groups": 4, "max_rows": 5},
            180,
            90,
        ),
        (
            RELATIONS[3],
            {"clip": (0, 1), "by": {"g": range(9)}, "max_groups": 2, "max_rows": 5},
            20,
            10,
        ),
        (
            RELATIONS[3],
            {"clip": (-1, 1), "by": {"g": range(9)}, "max_groups": 4, "max_rows": 5},
            40,
            20,
        ),
    ],
)
def test_the_sensitivity_of_a_sum(neighbors, query, l1, l2):
    size = 9 if neighbors.relation == "replace" else None
    table = release.Table("unread", neighbors=neighbors, dataset_size=size)
    (noise,) = (
        table.dry_run([release.Sum(name="s", column="x", **query)], cost=COST).queries["s"].noise
    )
    assert (noise.l1, noise.l2) == pytest.approx((l1, l2))


@pytest.mark.parametrize("moves", [(3,), (2, 1), (1, 1, 1), (2, -1)])
@pytest.mark.parametrize("sigma", [0.6, 2.0])
def test_a_block_of_discrete_gaussians_leaks_no_more_than_one_scalar(moves, sigma):
    z = np.arange(-24, 25)
    p = q = np.ones(1)
    for move in moves:
        here, there = (np.exp(-(((z - centre) / sigma) ** 2) / 2) for centre in (0, move))
        p, q = np.outer(p, here / here.sum()).ravel(), np.outer(q, there / there.sum()).ravel()
    scalar = lb.account(lb.DiscreteGaussian(sigma=sigma, sensitivity=3))
    for epsilon in (0, 0.5, 2, 5):
        delta = np.maximum(p - math.exp(epsilon) * q, 0).sum()
        assert delta <= scalar.delta(epsilon).upper * (1 + 1e-9)


@pytest.mark.parametrize("norm", [1, 2])
def test_clipped_vectors_are_within_the_bound_in_exact_arithmetic(norm):
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(300, 7)) * 10.0 ** rng.integers(-300, 300, size=(300, 1))
    vectors[:100] *= (
        0.3
        / np.linalg.norm(vectors[:100] / vectors[:100, :1], norm, axis=1)[:, None]
        / vectors[:100, :1]
    )
    vectors[-3:, 0] = [math.nan, math.inf, 1.7e308]
    clipped = release.clip_norm(vectors, max_norm=0.3, norm=norm)
    sizes = [sum(abs(Fraction(x)) ** norm for x in row) for row in clipped.tolist()]
    assert 0.999999 * 0.3**norm < max(sizes) <= Fraction(0.3) ** norm
    assert not clipped[-3:-1].any()
    small = np.abs(vectors).max(axis=1) < 1e-3
    assert (clipped[small] == vectors[small]).all()


def test_the_sensitivity_of_a_matrix():
    matrix = np.random.default_rng(0).normal(size=(4, 5)) * 1e90
    gaps = np.array([a - b for a in matrix.T for b in matrix.T])
    for neighbors, moves in ((RELATIONS[0], matrix.T), (RELATIONS[2], gaps)):
        found = release.matrix_sensitivity(matrix, neighbors=neighbors)
        for ours, norm in ((found.l1, 1), (found.l2, 2)):
            assert 1 <= ours / np.linalg.norm(moves, norm, axis=1).max() < 1 + 1e-13
