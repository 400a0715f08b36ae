"""Information flow beside qif and dit, and a table's risk beside plain DuckDB."""

import math
import tempfile
import warnings
from functools import partial
from pathlib import Path

import dit
import duckdb
import numpy as np
import qif

from leakbound import WideBoundsWarning, flow
from measure import finish, in_turns, print_versions, table, timed, verdict

RANDOM = np.random.default_rng(0)


def random_channel(size):
    weights = RANDOM.random((size, size))
    return weights / weights.sum(axis=1, keepdims=True)


def ours(matrix, order):
    """From the bare array, as the others start."""
    found = flow.capacity(flow.Channel(matrix), flow.Sibson(order=order))
    assert found.upper - found.lower <= 1e-9
    return found


def by_qif(matrix, tolerance):
    return qif.measure.shannon.add_capacity(matrix, tolerance, tolerance)[0] * math.log(2)


def capacities():
    table("Channel", "leakbound, 1e-9", "qif, 1e-9", "qif, 1e-6", "dit", "dit's error")
    ratios, loose = [], []
    for number in range(1, 4):
        matrix = random_channel(100)
        (found, seconds), (value, tight) = in_turns(
            partial(ours, matrix, 1), partial(by_qif, matrix, 1e-9), rounds=5, repeats=75
        )
        assert abs(value - found.lower) < 1e-7
        _, rough = timed(by_qif, matrix, 1e-6, repeats=3)
        (bits, _), by_dit = timed(dit.algorithms.channel_capacity, matrix, repeats=3)
        print(
            f"| 100 by 100, {number} | {seconds * 1e3:.1f} ms | {tight:.2f} s | {rough:.2f} s "
            f"| {by_dit:.2f} s | {found.lower - bits * math.log(2):.0e} |"
        )
        ratios.append(tight / seconds)
        loose.append(rough)
    table("Size", "Shannon", "Order 0.5", "Order 2")
    slowest = 0
    for size in (100, 1000):
        matrix = random_channel(size)
        times = [timed(ours, matrix, order, repeats=9)[1] for order in (1, 0.5, 2)]
        print(f"| {size} by {size} | {' | '.join(f'{one * 1e3:.1f} ms' for one in times)} |")
        slowest = max(slowest, max(times[1:]) / times[0])
    print()
    verdict(
        "Times faster than qif, the least (target 100)", f"{min(ratios):.0f}", min(ratios) >= 100
    )
    share = times[0] / min(loose)
    verdict("1,000 by 1,000 over qif's 100 by 100 at 1e-6 (target 1)", f"{share:.2f}", share <= 1)
    verdict("Renyi over Shannon, the most (target 5)", f"{slowest:.2f}", slowest <= 5)


def searched_capacities():
    """The capacities that have no closed form, each as its lower bound and its bounds' width."""
    sizes, cells, widest = (5, 10, 30), {}, 0
    for size in sizes:
        random = np.random.default_rng(size)
        channel = flow.Channel(random.random((size, size)), normalize=True)
        payoffs, root = random.random((size, size)), flow.PowerMean(0.5)
        averse, half = flow.ExponentialMean(-2), flow.ExponentialMean(0.5)
        additive, worst = {"additive": True}, {"worst_case": True}
        for name, measure, form in (
            ("Gain", flow.Gain(payoffs), {}),
            ("Gain, additive", flow.Gain(payoffs), additive),
            ("Gain, power 0.5", flow.Gain(payoffs, mean=root), {}),
            ("Loss, rate -2", flow.Loss(payoffs, mean=averse), {}),
            ("Two tries", flow.Bayes(tries=2), {}),
            ("Two tries, additive", flow.Bayes(tries=2), additive),
            ("Guessing", flow.Guessing(), {}),
            ("Soft guess, power 0.5", flow.SoftGuess(mean=root), {}),
            ("Soft guess, rate -2", flow.SoftGuess(mean=averse), {}),
            ("Information gain, rate 0.5", flow.InformationGain(mean=half), {}),
            ("Alpha 2, beta 2", flow.AlphaBeta(alpha=2, beta=2), {}),
            ("Arimoto 2, additive", flow.Arimoto(order=2), additive),
            ("Shannon, worst case", flow.Shannon(), worst),
            ("Sibson 2, worst case", flow.Sibson(order=2), worst),
            ("Span", flow.AnyGain(span=True), additive),
        ):
            with warnings.catch_warnings(action="ignore", category=WideBoundsWarning):
                found, seconds = timed(partial(flow.capacity, channel, measure, **form), repeats=1)
            width = found.upper - found.lower
            cells.setdefault(name, []).append(f"{found.lower:.3f} + {width:.2g}, {seconds:.2f} s")
            widest = max(widest, width / found.lower * (size == 5))
    table("Capacity", *(f"{size} by {size}" for size in sizes))
    for name, row in cells.items():
        print(f"| {name} | {' | '.join(row)} |")
    print()
    verdict("Relative width at 5 by 5, the most (target 0.01)", f"{widest:.1g}", widest <= 0.01)


def leakages():
    matrix, gains = random_channel(3000), RANDOM.random((3000, 3000))
    prior = RANDOM.dirichlet(np.ones(3000))
    channel, checking = timed(flow.Channel, matrix, repeats=5)
    gain = flow.Gain(gains)
    # qif keeps its matrices by columns, and would otherwise be timed on a copy.
    by_columns, gains_by_columns = np.asfortranarray(matrix), np.asfortranarray(gains)
    table("3,000 by 3,000", "leakbound", "qif")
    ratios = {}
    for name, measure, theirs in (
        ("Bayes", flow.Bayes(), lambda: qif.measure.bayes_vuln.mult_leakage(prior, by_columns)),
        (
            "g-leakage",
            gain,
            lambda: qif.measure.g_vuln.mult_leakage(gains_by_columns, prior, by_columns),
        ),
    ):
        (value, seconds), (ratio, other) = in_turns(
            partial(flow.leakage, channel, prior, measure), theirs, rounds=15
        )
        assert abs(value - math.log(ratio)) < 1e-12
        print(f"| {name} | {seconds * 1e3:.0f} ms | {other * 1e3:.0f} ms |")
        ratios[name] = seconds / other
    print(f"\nChecking and copying the channel, once, takes {checking * 1e3:.0f} ms.\n")
    for name, ratio in ratios.items():
        verdict(f"{name} over qif (target 1)", f"{ratio:.2f}", ratio <= 1)


def tables():
    table("1e7 rows", "leakbound", "Plain DuckDB")
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        for kind in ("parquet", "csv"):
            path = Path(folder, f"people.{kind}")
            duckdb.sql(
                f"""COPY (SELECT i AS person, 10000 + hash(i, 1) % 2000 AS zip,
                    nullif(hash(i, 2) % 90, 0) AS age,
                    ['f', 'm'][1 + (hash(i, 3) % 2)::INT] AS sex,
                    'code ' || hash(i, 4) % 5 AS illness FROM range(10000000) AS people(i))
                    TO '{path}'"""
            )
            query = f"""SELECT count(*), sum(top) FROM (SELECT max(n) AS top FROM (
                SELECT zip, age, sex, illness, count(*) AS n FROM '{path}' GROUP BY ALL)
                GROUP BY zip, age, sex)"""
            columns = {"quasi_identifiers": ["zip", "age", "sex"], "sensitive": "illness"}
            (found, seconds), (plain, other) = in_turns(
                partial(flow.table_risk, path, **columns),
                lambda query=query: duckdb.sql(query).fetchall()[0],
                rounds=9,
            )
            assert (
                found.risks[0].classes,
                round(found.risks[0].inference.posterior * 1e7),
            ) == plain
            print(f"| {kind} | {seconds:.2f} s | {other:.2f} s |")
            ratios.append(seconds / other)
    print()
    verdict("Over plain DuckDB, the most (target 1.5)", f"{max(ratios):.2f}", max(ratios) <= 1.5)


if __name__ == "__main__":
    print_versions("leakbound", "qif", "dit", "duckdb")
    capacities()
    searched_capacities()
    leakages()
    tables()
    finish()
