"""Release from two neighbors, and give the second the first one's noisy outputs.

The stored results must then be equal in every field, or exact data reach them by some other way.
And what the samplers were given must differ by no more than the cost allows.
"""

import json
import math
from bisect import bisect_right
from itertools import accumulate, chain
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import leakbound as lb
from leakbound import release
from leakbound.release._compile import passes
from leakbound.release._measure import quantiles
from leakbound.release._measure.private_bounds import caps, cell_caps
from leakbound.release._measure.private_bounds.noise import RealNoise
from leakbound.release._results.result import result_keys
from leakbound.release._statistics.capped import LevelTotals

EPSILON = 20
KEYS = {"column": "x", "by": {"g": [0, 1, 2]}}
QUERIES = {
    "variance": release.Variance(**KEYS),
    "mean": release.Mean(**KEYS),
    "clipped_mean": release.Mean(clip=(1, 9), **KEYS),
    "range": release.Histogram(bins=4, **KEYS),
    "edges": release.Histogram(bins=[0, 5, 2e9], **KEYS),
    "quantiles": release.Quantiles(levels=[0.02, 0.5], **KEYS),
    "values": release.DistinctValues(**KEYS),
    "linear": release.Linear(matrix=[[1, 1, 1], [1, 2, 1]], **KEYS),
}
UNIT = [(-1, 0, -0.0), (-1, 0, 7e12), *[(-1, 2, -3.0)] * 9]
TIMES = [(n, n % 2, 1.7e9 + n % 61) for n in range(400) for _ in range(1 + n % 2)]


def of_noise(first, second, output):
    (law, before), (other, after) = first, second
    assert law.scale == other.scale
    return sum(abs(x - y) for x, y in zip(before, after, strict=True)) / law.scale, output


def of_search(first, second, output):
    assert first[1:] == second[1:]
    moves = np.subtract(first[0], second[0])
    return (max(moves.max(), 0) - min(moves.min(), 0)) * sum(1 / x for x in first[2]), output


def of_choice(first, second, output):
    """The runs may differ, so points are matched by the base measure below them."""
    before, after = ([0, *accumulate(given[0])] for given in (first, second))
    assert (before[-1], first[2]) == (after[-1], second[2])
    moves = [
        first[1][bisect_right(before, at) - 1] - second[1][bisect_right(after, at) - 1]
        for at in {*before, *after} - {before[-1]}
    ]
    run = bisect_right(after, point := before[output[0]] + output[1]) - 1
    return (max(moves) - min(moves)) * first[2], (run, point - after[run])


@pytest.mark.parametrize(
    "relation", ["add_remove", pytest.param("replace", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("rows", [[], pytest.param(TIMES, marks=pytest.mark.slow)], ids=len)
@pytest.mark.parametrize("kind", QUERIES)
def test_only_noisy_outputs_reach_the_result(kind, rows, relation, monkeypatch, tmp_path):
    tape, costs, results = [], [], []

    def replay(owner, name, price):
        sampler = getattr(owner, name)

        def call(*given):
            if not results:
                tape.append((price, given, sampler(*given)))
                return tape[-1][2]
            expected, first, output = tape[len(costs)]
            assert expected is price
            cost, output = price(first, given, output)
            costs.append(cost)
            return output

        monkeypatch.setattr(owner, name, call)

    replay(RealNoise, "draw", of_noise)
    replay(caps, "first_below", of_search)
    replay(cell_caps, "choose_in_runs", of_choice)
    replay(quantiles, "choose_in_runs", of_choice)
    monkeypatch.setattr(passes, "secrets", SimpleNamespace(randbits=lambda _: 1))
    # An empty cell has a quicker sampler of the same law, which a unit of no weight gets around.
    in_cell = LevelTotals.in_cell
    monkeypatch.setattr(LevelTotals, "in_cell", lambda *given: chain(in_cell(*given), [(0, 0, 0)]))

    neighbors, cost = lb.Neighbors(relation=relation, unit="p"), lb.PureDP(epsilon=EPSILON)
    for own in (UNIT, [(-1, 1, 2.0), (-1, 1, math.nan)] if relation == "replace" else []):
        table = release.Table(pd.DataFrame(rows + own, columns=list("pgx")), neighbors=neighbors)
        ledger = lb.Ledger.create(tmp_path / f"{len(own)}.db", budget=cost, neighbors=neighbors)
        result = table.release([QUERIES[kind]], cost=cost, ledger=ledger, name="both")
        results.append(json.dumps(result_keys(result)))
    assert results[0] == results[1]
    assert len(costs) == len(tape)
    assert 0 < sum(costs) <= EPSILON * (1 + 1e-9)
