"""Laws of contribution bounding, which hold on every engine, and a reference for capped totals.

`store` turns an Arrow table into the arguments of `release.Table`.
"""

import bisect
import itertools
import math
import random
from collections import Counter, defaultdict
from decimal import ROUND_FLOOR, Context, Decimal
from fractions import Fraction

import pyarrow as pa
from scipy import stats

import leakbound as lb
from exact import COST, SALT, aggregates, bin_of, exact_statistics, opened, salted, workload_of
from leakbound import posterior, release
from leakbound._data.records import Sums
from leakbound.release._statistics.capped import LARGEST_VALUE, PARTS, GridCounts, LevelTotals
from leakbound.release._statistics.quantization import Points

PEOPLE = lb.Neighbors.add_remove(unit="person")
SITES = {"by": {"site": range(5)}, "max_groups": 2, "max_rows": 2}
BINS = {"column": "x", "bins": range(7)}
QUERIES = [
    release.Count(name="rows", bias_weight=1, **SITES),
    release.Histogram(name="groups and rows", **BINS, **SITES),
    release.Histogram(name="rows alone", **BINS, max_rows=3),
    release.Posterior(
        name="records", model=posterior.Dirichlet(column="x", categories=range(6)), max_rows=3
    ),
]


def counts(place):
    """Every count of `QUERIES`, from the same salt each time if the caller holds it fixed."""
    table, found = release.Table(**place, neighbors=PEOPLE), Counter()
    workload = workload_of(table, QUERIES, COST)
    with opened(table, workload.columns) as database:
        exact = exact_statistics(database, workload.statistics, workload.columns)
    for number, statistic in enumerate(workload.statistics):
        for group, own in exact[statistic].items():
            if isinstance(own, Sums):
                own = dict(enumerate(own.totals))
            elif not isinstance(own, dict):
                own = {None: own} if isinstance(own, int) else Counter(own[:, 0].tolist())
            found.update({(number, group, at): count for at, count in own.items()})
    return found


def visits(people, seed):
    rng = random.Random(seed)
    return [
        {"person": person, "site": rng.randrange(5), "x": rng.randrange(6)}
        for person in people
        for _ in range(rng.choice([1, 8, 30]))
    ]


def assert_no_unit_changes_anothers_choice(store):
    """Nor does the order of the rows, or an id that is not a number among ids that are."""
    some, others = visits(map(str, range(0, 300, 2)), 0), visits(["1", "77", "x"], 1)
    both = random.Random(2).sample(some + others, len(some + others))
    with salted(SALT):
        found = [counts(store(pa.Table.from_pylist(rows))) for rows in (some, others, both)]
    assert found[0] + found[1] == found[2]


def assert_each_release_chooses_afresh(store):
    place = store(pa.Table.from_pylist(visits(range(200), 0)))
    first, second = counts(place), counts(place)
    changed = {number for number, _, _ in first - second}
    # That leaves the count of units over their bounds, and of the rows that they lose.
    assert changed >= {0, 3, 4, 5}


def assert_every_choice_is_as_likely(store):
    """Each person has a key of their own, so the aggregates show what each one kept."""
    people, sites, xs = range(1500), range(4), (0, 0, 1, 2)
    rows = itertools.product(people, sites, xs)
    table = pa.table(list(zip(*rows, strict=True)), names=["person", "site", "x"])
    shared = {"by": {"person": people, "site": sites}, "max_groups": 2, "max_rows": 2}
    queries = [
        release.Count(name="n", **shared),
        release.Histogram(name="h", column="x", bins=range(4), **shared),
    ]
    totals, bins = aggregates(queries=queries, neighbors=PEOPLE, **store(table)).values()
    groups, values = {}, {}
    for ((person, site), x), count in sorted(bins.items()):
        groups.setdefault(person, set()).add(site)
        values.setdefault((person, site), []).extend([x] * count)
    assert totals == {(group, None): 2 for group in values}
    for seen, choices in ((groups, sites), (values, xs)):
        found = Counter(tuple(sorted(own)) for own in seen.values())
        ways = Counter(itertools.combinations(choices, 2))
        assert found.keys() == ways.keys()
        expected = [len(seen) * ways[choice] / ways.total() for choice in found]
        assert stats.chisquare(list(found.values()), expected).pvalue > 1e-3


LAWS = [
    assert_no_unit_changes_anothers_choice,
    assert_each_release_chooses_afresh,
    assert_every_choice_is_as_likely,
]


# Bounds that are left out, and their aggregates in exact fractions.

LAPLACE, GAUSSIAN = lb.PureDP(epsilon=1), lb.ApproxDP(epsilon=1, delta=1e-6)


def unbounded_queries(scopes, column="x"):
    queries = []
    for scope in scopes:
        value = {"column": column}
        for kind, own in (
            (release.Count, {}),
            (release.Distinct, {}),
            (release.Sum, value),
            (release.Sum, {**value, "clip": (-4, 1e100), "default": 2}),
            (release.Sum, {**value, "clip": (-1e-100, 0)}),
            (release.Mean, value),
            (release.Variance, value),
            (release.Variance, {**value, "clip": (-4, 10)}),
            (release.Histogram, {**value, "bins": [-math.inf, 0, 3, 1e308]}),
            (release.Quantiles, {**value, "resolution": 0.1}),
            (release.DistinctValues, {"column": "label"}),
        ):
            queries.append(kind(name=str(len(queries)), **scope, **own))
    return queries


def read(table, queries, cost, keep=None):
    """The workload, and the exact value of each statistic that it reads."""
    workload = workload_of(table, queries, cost)
    return workload, read_for(workload, table, keep)


def read_for(workload, table, keep=None):
    with opened(table, workload.columns) as backend, salted(SALT):
        return exact_statistics(backend, filter(keep, workload.statistics), workload.columns)


def vectors(rows, statistic):
    """Each unit's exact totals by cell, where no bound drops a group or a row at random."""
    scope, values = statistic.scope, defaultdict(lambda: defaultdict(list))
    for number, row in enumerate(rows):
        unit = row[scope.unit.name] if scope.unit else number
        group = tuple(row[key.column.name] for key in scope.keys)
        x = row[statistic.value.column.name] if statistic.value else 1
        x = statistic.value.default if x is None or x != x else x
        is_listed = group in (scope.combinations or [group]) and all(
            cell is not None and cell in (key.cells or [cell])
            for key, cell in zip(scope.keys, group, strict=True)
        )
        if unit is not None and x is not None and is_listed:
            at = _bin(x, statistic.bins) if statistic.bins else None
            if at is not None or not statistic.bins:
                values[unit][group, at].append(_added(x, statistic))
    return {
        unit: {
            cell: sum(xs) * min(Fraction(statistic.max_rows, len(xs)), 1)
            for cell, xs in own.items()
        }
        for unit, own in values.items()
    }


def _added(x, statistic):
    if not statistic.sums:
        return 1
    low, high = statistic.clip or (-LARGEST_VALUE, LARGEST_VALUE)
    centred = Fraction(min(max(x, low), high)) - Fraction(statistic.centre)
    return centred**2 if statistic.squared else centred


def _bin(x, bins):
    if not isinstance(bins, Points):
        return bin_of(x, bins)
    typed = Decimal(repr(min(max(x, -1e19), 1e19)))
    if bins.step:
        return bins.zero + min(
            max(math.floor(Fraction(typed) / bins.step + 1e-7), -bins.zero), bins.zero
        )
    point = Fraction(Context(bins.digits, ROUND_FLOOR).plus(typed)) if abs(x) >= 1e-15 else 0
    return bisect.bisect_left(range(bins.size), point, key=bins.exact) % (bins.window or bins.size)


def norm_of(vector, norm):
    return math.hypot(*vector) if norm == 2 else sum(map(abs, vector))


def as_totals(found):
    """Counts on a grid in the form of any other totals, with the same values under each cap."""
    if not isinstance(found, GridCounts):
        return found
    totals = LevelTotals(found.units)
    for (group, place), counts in found.counts.items():
        for at, total in counts.items():
            totals.add((group, at), place, total, 0)
    for cap in (0, 9):
        cells = {(key, at): n for key, own in found.by_bin(cap).items() for at, n in own.items()}
        assert cells == totals.under(cap)
    return totals


def assert_is_the_reference(rows, statistic, found):
    """Under no cap the totals are the plain ones, and each unit is at the level of its norm."""
    found, expected, sizes, norms = as_totals(found), Counter(), Counter(), []
    # What is smaller than this may be lost from a row.
    least = Fraction(statistic.largest if statistic.clip else 1) / 2**60
    for vector in vectors(rows, statistic).values():
        norms.append(norm_of(vector.values(), statistic.norm))
        expected.update(vector)
        sizes.update(dict.fromkeys(vector, norms[-1]))
    floor = math.ceil(4 * math.log2(least)) + 120
    levels = sorted(level for level, _ in found.units.elements() if level > floor)
    exact = sorted(level for norm in norms if norm and (level := 4 * math.log2(norm)) > floor)
    # The norm of sums is rounded up, by a few parts in 1e9.
    for level, own in zip(levels, exact, strict=True):
        assert math.ceil(own - 1e-11) <= level <= math.ceil(own + (1e-7 if statistic.sums else 0))
    assert set(found.totals) <= set(expected), statistic
    for cell, total in expected.items():
        own = found.totals.get(cell, {})
        got = sum(Fraction(n, PARTS) * Fraction(2 ** (level / 4)) for (level, _), n in own.items())
        assert abs(got - total) <= sizes[cell] * 1e-9 + least * len(rows), (cell, statistic.bins)
