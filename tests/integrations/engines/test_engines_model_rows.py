"""The sums for every choice of a model's `max_rows`, on each remote engine."""

import numpy as np
import pyarrow as pa
import pytest

import leakbound as lb
from exact import COST, exact_statistics, opened, workload_of
from leakbound import posterior, release
from test_engines_conformance import REMOTE


@pytest.mark.parametrize("engine", REMOTE)
def test_each_choice_keeps_that_many_rows_of_a_unit(engine, stored):
    sizes = np.array([1, 2, 2, 5, 40])
    rows = {"person": np.repeat(np.arange(5), sizes), "y": np.repeat(np.arange(5) % 2, sizes)}
    models = [
        posterior.Categorical(column="y", categories=2),
        posterior.LinearRegression(column="y", features={}, clip=(0, 1)),
    ]
    queries = [release.Posterior(name=str(at), model=one) for at, one in enumerate(models)]
    place = stored(engine, pa.table(rows))
    table = release.Table(**place, neighbors=lb.Neighbors.add_remove(unit="person"))
    workload = workload_of(table, queries, COST)
    with opened(table, workload.columns) as database:
        exact = exact_statistics(database, workload.statistics, workload.columns)
    labels, products = (exact[statistic][()] for statistic in workload.statistics)
    assert labels.units == products.units == {1: 1, 2: 2, 5: 1, 40: 1}
    for most in (1, 3, 1000):
        kept = np.minimum(sizes, most)
        zeros, ones = kept[::2].sum(), kept[1::2].sum()
        assert labels.under(most).totals.tolist() == [zeros, ones]
        assert products.under(most).totals[0].tolist() == [zeros + ones, ones - zeros]
