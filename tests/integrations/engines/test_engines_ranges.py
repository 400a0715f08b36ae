"""Every engine resolves values that lie close together, far from 0, in each group."""

import numpy as np
import pyarrow as pa
import pytest

import leakbound as lb
from leakbound import release


@pytest.mark.parametrize("engine", ["duckdb", "spark", "postgres"])
def test_timestamps_and_coordinates_need_no_clip(engine, stored, tmp_path, seeded_noise):
    rng, cost = np.random.default_rng(0), lb.PureDP(epsilon=1e4)
    groups = [1_700_012_345.0 + rng.integers(600, size=301), rng.normal(-122.4194, 1e-3, 301)]
    rows = pa.table({"g": [0] * 301 + [1] * 301, "x": np.concatenate(groups)})
    own = {"column": "x", "by": {"g": [0, 1]}}
    queries = [release.Quantiles(name="median", **own), release.Variance(name="var", **own)]
    ledger = lb.Ledger.create(tmp_path / "b.db", budget=cost)
    found = release.Table(**stored(engine, rows)).release(queries, cost=cost, ledger=ledger).queries
    for x, median, variance in zip(groups, found["median"].rows, found["var"].rows, strict=True):
        assert median.value == pytest.approx(np.median(x), abs=1e-6, rel=0)
        assert variance.value == pytest.approx(x.var(), rel=0.01)
