"""A request for consistency that could change nothing is refused, and before any charge."""

import pytest

import leakbound as lb
from leakbound import release

PLAN = """format = 1
[data]
path = "t.csv"
[cost]
epsilon = 1
[[query]]
kind = "sum"
column = "x"
clip = [0, 1]
"""


def test_a_result_with_no_counts_is_refused(publish):
    result = publish({"x": [1.0] * 9}, release.Sum(column="x", clip=(0, 1)))
    with pytest.raises(ValueError, match="only counts, histograms and distinct counts"):
        result.consistent()


def test_the_command_refuses_it_before_the_charge(cli, tmp_path):
    (tmp_path / "plan.toml").write_text(PLAN)
    (tmp_path / "t.csv").write_text("x\n1\n")
    ledger = lb.Ledger.create(tmp_path / "l.db", budget=lb.PureDP(epsilon=1))
    ran = cli(f"release {tmp_path}/plan.toml --ledger {tmp_path}/l.db --consistent")
    assert "only counts, histograms" in ran.err
    assert not ledger.charges
