"""DuckDB, Spark and PostgreSQL give the same weights for each group's cap, and centre a mean."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

import leakbound as lb
from bounding import LAPLACE, read
from leakbound import release
from leakbound.release._statistics.capped import PARTS, WHOLE_UNIT, norm_at

ENGINES = ["duckdb", "spark", "postgres"]
PEOPLE = lb.Neighbors.add_remove(unit="person")


@pytest.mark.parametrize("engine", ENGINES)
def test_a_unit_spreads_its_weight_evenly_and_signs_are_kept_apart(engine, stored):
    rows = pa.table({"person": [1, 1, 1, 2], "site": [0, 1, 2, 0], "x": [3.0, -4.5, 0.0, -7.5]})
    table = release.Table(**stored(engine, rows), neighbors=PEOPLE)
    query = release.Sum(name="q", column="x", by={"site": range(3)})
    (found,) = read(table, [query], LAPLACE)[1].values()
    weights = Counter()
    for ((site,), _), own in found[()].sizes.items():
        for (level, _), total, weight in own:
            weights[site, round(total / PARTS * norm_at(level), 6)] += weight
    third = WHOLE_UNIT // 3
    assert weights == {(0, 3): third, (1, -4.5): third, (0, -7.5): WHOLE_UNIT}


@pytest.mark.parametrize("engine", ENGINES)
def test_a_mean_is_read_again_about_its_centre(engine, stored, tmp_path, seeded_noise):
    x = np.random.default_rng(0).normal(1.7e9, 1e4, 1000)
    x[:2] = 1.7e308, -1.7e308
    rows = pa.table({"person": np.arange(1000) // 2, "site": [0, 1] * 500, "x": x})
    cost, query = lb.PureDP(epsilon=20), release.Mean(name="q", column="x", by={"site": [0, 1]})
    ledger = lb.Ledger.create(tmp_path / "b.db", budget=cost, neighbors=PEOPLE)
    table = release.Table(**stored(engine, rows), neighbors=PEOPLE)
    answer = table.release([query], cost=cost, ledger=ledger).queries["q"]
    assert [row.value for row in answer.rows] == pytest.approx([x[2:].mean()] * 2, abs=2e4)
