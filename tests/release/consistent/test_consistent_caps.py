"""Consistency of counts whose caps were chosen privately."""

import numpy as np
import pytest

import leakbound as lb
from leakbound import release

UNIT = lb.Neighbors.add_remove(unit="customer")


@pytest.mark.slow
@pytest.mark.parametrize(("keys", "is_complete"), [([0, 1, 99], False), ([0, 1, 2], True)])
def test_a_cap_does_not_excuse_keys_that_leave_many_rows_out(keys, is_complete, publish):
    rng = np.random.default_rng(0)
    customers = np.repeat(np.arange(20_000), np.ceil(rng.lognormal(0.3, 1.1, 20_000)).astype(int))
    data = {"customer": customers, "kind": rng.choice(3, len(customers), p=[0.5, 0.3, 0.2])}
    queries = release.Count(name="all"), release.Count(name="kinds", by={"kind": keys})
    for _ in range(3):
        result = publish(data, *queries, cost=lb.PureDP(epsilon=0.5), neighbors=UNIT).consistent()
        total, *kinds = (row.value for one in result.queries.values() for row in one.rows)
        assert (sum(kinds) == total) == is_complete
        assert total == pytest.approx(len(customers), rel=0.06)
        assert is_complete or kinds[-1] < 0.02 * total
