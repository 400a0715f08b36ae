"""An error in place of a plan's cost."""

import pytest

PLAN = """format = 1
[cost]
epsilon = 1
[[query]]
kind = "count"
"""


def test_an_error_replaces_the_cost_of_the_plan(cli, tmp_path):
    (plan := tmp_path / "plan.toml").write_text(PLAN)
    found = cli(f"release {plan} --dry-run --json --error 50").json
    assert found["queries"]["count"]["noise"][0]["error"] == pytest.approx(50, abs=1)
    cli(f"release {plan} --dry-run --error 50 --share 0.1").assert_refused("conflict")
