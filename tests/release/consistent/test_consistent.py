"""Consistent counts are non-negative, add up where they should and only there, and are free."""

import itertools
import json
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from census import PAIRS, assert_adds_up, census, counts, errors, frame_of, rms, total
from scipy.optimize import nnls

import leakbound as lb
from leakbound import release
from leakbound.release._consistent import fitting

COST, LITTLE_NOISE = lb.PureDP(epsilon=1), lb.PureDP(epsilon=1e5)
PEOPLE = lb.Neighbors.add_remove(unit="person")
AREAS = [{"state": "ab"[area % 3 > 0], "area": area} for area in range(30)]


@pytest.fixture(scope="module")
def data():
    rng, table = np.random.default_rng(1), census(8000)
    table["area"] = table.country
    table["state"] = np.where(table.area % 3 > 0, "b", "a")
    table["years"] = np.where(rng.random(8000) < 0.1, np.nan, rng.uniform(0, 90, 8000))
    return table


def values(result, name):
    return [row.value for row in result.queries[name].rows]


@pytest.mark.slow
@pytest.mark.parametrize("cost", [COST, lb.ApproxDP(epsilon=1, delta=1e-6)], ids=repr)
def test_census_tables_add_up_with_less_error(cost, publish):
    table = census(8000)
    triples = [("age", "race", "sex"), ("school", "race", "sex"), ("age", "status", "sex")]
    raw = publish(table, *counts(*PAIRS[:3], *PAIRS[4:10], *triples), cost=cost)
    result = raw.consistent()
    assert_adds_up(result)
    assert rms(result, table) <= 0.7 * rms(raw, table)
    rows = [row for answer in result.queries.values() for row in answer.rows]
    truth = np.array([row.value for row in rows]) - errors(result, table)
    assert np.mean([x.low <= y <= x.high for x, y in zip(rows, truth, strict=True)]) >= 0.945
    assert abs(total(result, "age job") - len(table)) < 200


def test_with_no_smoothing_it_is_non_negative_least_squares(publish, monkeypatch):
    monkeypatch.setattr(fitting, "_shrinkage", lambda *_: 0)
    monkeypatch.setattr(fitting, "_SMOOTHING", 0.01)
    sizes = {"a": 4, "b": 3}
    queries = counts(("a",), ("b",), ("a", "b"), (), sizes=sizes)
    raw = publish(census(300, sizes), *queries)
    matrix = np.vstack(
        [np.kron(np.eye(4), np.ones(3)), np.tile(np.eye(3), 4), np.eye(12), np.ones(12)]
    )
    noisy = np.concatenate([values(raw, name) for name in raw.queries])
    unbiased = np.linalg.lstsq(matrix, noisy, rcond=None)[0].sum()
    best, _ = nnls(np.vstack([matrix, np.full(12, 1e3)]), np.append(noisy, 1e3 * unbiased))
    assert min(best) == 0
    assert values(raw.consistent(), "a b") == pytest.approx(best, abs=1.3)


@pytest.mark.slow
def test_a_full_table_of_a_trillion_cells_is_never_held(publish):
    sizes = dict.fromkeys("abcdefghijkl", 10)
    ring = zip(sizes, "bcdefghijkla", strict=True)
    raw = publish(census(5000, sizes), *counts(*ring, sizes=sizes))
    tracemalloc.start()
    result = raw.consistent()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e8
    assert_adds_up(result)


@pytest.mark.slow
def test_every_pair_of_many_columns_needs_no_model(publish):
    sizes = dict.fromkeys("abcdefgh", 10)
    table = census(5000, sizes)
    raw = publish(table, *counts(*itertools.combinations(sizes, 2), sizes=sizes))
    result = raw.consistent()
    assert_adds_up(result)
    assert rms(result, table) <= 0.7 * rms(raw, table)


def test_counts_with_no_noise_stay_as_they_are(data, publish):
    raw = publish(
        data, *counts(("race", "sex"), ("sex", "job"), ("job", "race")), cost=LITTLE_NOISE
    )
    assert not errors(raw.consistent(), data).any()


def test_a_public_number_of_rows_is_kept(data, publish):
    own = {"neighbors": lb.Neighbors.replace(), "dataset_size": len(data)}
    result = publish(data, *counts((), ("race", "job")), **own).consistent()
    assert total(result, "total") == total(result, "race job") == len(data)


@pytest.mark.parametrize("hierarchy", [AREAS, pd.DataFrame(AREAS)], ids=["rows", "frame"])
def test_areas_add_up_to_their_states(hierarchy, data, publish):
    states, areas = {"state": ["a", "b"]}, {"area": range(30)}
    raw = publish(
        data,
        release.Count(name="states", by=states | {"sex": [0, 1]}),
        release.Count(name="areas", by=areas | {"sex": [0, 1]}),
        release.Count(name="both", by=states | areas),
        release.Count(name="b", where={"state": "b"}),
    )
    result = raw.consistent(hierarchy=hierarchy)
    found = frame_of(result.queries["areas"]).merge(pd.DataFrame(AREAS))
    assert found.groupby(["state", "sex"]).value.sum().tolist() == values(result, "states")
    both = frame_of(result.queries["both"]).merge(pd.DataFrame(AREAS))
    assert both.value.sum() == total(result, "both") == total(result, "areas")
    assert total(result, "b") == sum(values(result, "states")[2:])
    assert abs(total(result, "b") - (data.state == "b").sum()) < 12


def test_a_false_hierarchy_is_pointed_out(data, publish):
    queries = [release.Count(by={"state": ["a", "b"]}), release.Count(by={"area": range(30)})]
    wrong = [row | {"state": "ab"[row["state"] == "a"]} for row in AREAS]
    result = publish(data, *queries).consistent(hierarchy=wrong)
    assert "check the hierarchy" in " ".join(result.queries["count"].notes)


@pytest.mark.parametrize(
    "by", [AREAS, {"state": "private", "area": "private"}], ids=["listed", "private"]
)
def test_combinations_of_keys_are_a_hierarchy_by_themselves(by, publish):
    table = pd.DataFrame(AREAS * 200)
    queries = release.Count(name="a", by=by), release.Count(name="s", by={"state": ["a", "b"]})
    result = publish(
        table, *queries, *counts(()), cost=lb.ApproxDP(epsilon=1, delta=1e-6)
    ).consistent()
    assert_adds_up(result)
    assert np.abs(errors(result, table)).max() < 40


def test_filters_and_bins_are_parts_of_one_table(data, publish):
    ages = {"column": "years", "default": 0}
    raw = publish(
        data,
        *counts((), ("sex",)),
        release.Count(name="women", by={"race": range(5)}, where={"sex": 0}),
        release.Count(name="adults", where={"years": {"at_least": 18}}),
        release.Count(name="unknown", where={"years": {"missing": True}}),
        release.Histogram(name="fine", bins=[0, 18, 30, 60, 90], column="years", clip=(0, 90)),
        release.Histogram(name="coarse", bins=3, clip=(0, 90), by={"sex": [0, 1]}, **ages),
    )
    result = raw.consistent()
    fine, coarse = values(result, "fine"), np.reshape(values(result, "coarse"), (2, 3))
    assert total(result, "women") == values(result, "sex")[0]
    assert coarse.sum(axis=1).tolist() == values(result, "sex")
    assert coarse.sum(axis=0).tolist() == [sum(fine[:2]) + total(result, "unknown"), *fine[2:]]
    assert total(result, "adults") == sum(fine[1:])
    assert total(result, "total") == sum(fine) + total(result, "unknown")
    for name in raw.queries:
        assert values(result, name) == pytest.approx(values(raw, name), abs=40)


@pytest.mark.parametrize(
    "by", [{"g": [0, 1]}, {"g": "private"}, [{"g": 0, "h": 0}, {"g": 1, "h": 1}]]
)
def test_keys_that_leave_rows_out_are_not_stretched_to_the_total(by, publish):
    keys = np.concatenate([np.arange(60_000) % 2, np.arange(2, 402)])
    queries = release.Count(name="some", by=by), release.Count(name="all")
    cost = lb.ApproxDP(epsilon=1, delta=1e-6)
    result = publish({"g": keys, "h": keys % 2}, *queries, cost=cost).consistent()
    assert [*values(result, "some"), total(result, "all")] == pytest.approx(
        [3e4, 3e4, 60_400], abs=25
    )
    assert any("leave some rows out" in note for note in result.queries["some"].notes)


def test_a_filtered_count_can_show_that_keys_leave_rows_out(publish):
    table = {"g": np.arange(9000) % 3, "h": np.arange(9000) % 10}
    queries = release.Count(by={"g": [0, 1]}), release.Count(name="most", where={"h": {"not": 0}})
    result = publish(table, *queries).consistent()
    assert [total(result, "count"), total(result, "most")] == pytest.approx([6000, 8100], abs=25)


def test_a_list_can_be_declared_partial(publish):
    queries = release.Count(name="some", by={"g": [0, 1]}), release.Count(name="all")
    raw = publish({"g": [0, 1] * 500 + [2] * 12}, *queries)
    assert total(raw.consistent(), "some") == total(raw.consistent(), "all")
    result = raw.consistent().consistent(partial=["g"])
    assert values(result, "some") == pytest.approx(values(raw, "some"), abs=1)
    assert total(result, "all") == pytest.approx(total(raw, "all"), abs=1)


def test_only_queries_that_keep_the_same_rows_of_a_unit_are_reconciled(publish):
    table = pd.DataFrame({"person": np.arange(8000) // 4, "year": np.arange(8000) % 4})
    table["sex"] = table.person % 2
    years, sexes = {"by": {"year": range(4)}}, {"by": {"sex": [0, 1]}, "max_groups": 1}
    raw = publish(
        table,
        release.Count(name="rows", max_rows=4),
        release.Count(name="years", max_groups=4, max_rows=1, **years),
        release.Count(name="halved", max_rows=2),
        release.Distinct(name="people"),
        release.Distinct(name="sexes", **sexes),
        release.Distinct(name="present", max_groups=4, **years),
        release.Sum(name="sum", column="year", clip=(0, 3), max_rows=4),
        neighbors=PEOPLE,
    )
    result = raw.consistent()
    assert {name: one.consistent_with for name, one in result.queries.items()} == {
        **{"rows": ("years",), "years": ("rows",), "people": ("sexes",), "sexes": ("people",)},
        **{"halved": (), "present": (), "sum": None},
    }
    assert total(result, "rows") == total(result, "years")
    assert total(result, "people") == total(result, "sexes")
    assert result.queries["sum"] == raw.queries["sum"]
    assert "not reconciled with 'rows'" in " ".join(result.queries["present"].notes)


def test_equal_bounds_that_keep_other_rows_are_found_out(publish):
    table = {"person": np.arange(8000) // 4, "g": np.zeros(8000, dtype=int)}
    by_group = release.Count(name="g", by={"g": [0, 1]}, max_groups=2, max_rows=2)
    result = publish(
        table, release.Count(name="all", max_rows=4), by_group, neighbors=PEOPLE
    ).consistent()
    assert [total(result, "all"), total(result, "g")] == pytest.approx([8000, 4000], abs=60)


@pytest.mark.slow
def test_caps_that_are_chosen_privately(data, publish):
    table = data.assign(person=np.arange(len(data)) // 2)
    result = publish(table, *counts((), ("sex",), ("sex", "race")), neighbors=PEOPLE).consistent()
    assert_adds_up(result)


def test_an_empty_table_and_one_with_no_counts(publish):
    empty = pd.DataFrame({"sex": [], "race": []}, dtype=int)
    assert_adds_up(publish(empty, *counts((), ("sex",), ("sex", "race"))).consistent())
    private = release.Count(by={"sex": "private"})
    raw = publish(empty, private, cost=lb.ApproxDP(epsilon=1, delta=1e-6))
    assert raw.consistent() == raw


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"hierarchy": {"area": "state"}}, "2 or more columns"),
        ({"hierarchy": [{"areas": 1, "state": "a"}]}, "'areas', which no count uses"),
        ({"hierarchy": AREAS[:-1]}, "lacks the key 29"),
        ({"hierarchy": [*AREAS, {"area": 1, "town": 2}]}, "two sets of columns"),
        ({"partial": "area"}, "a list of columns"),
        ({"partial": ["aera"]}, "no count is grouped by"),
    ],
)
def test_a_dry_run_checks_what_is_declared(keys, message):
    queries = [release.Count(by={"state": ["a", "b"]}), release.Count(by={"area": range(30)})]
    with pytest.raises(ValueError, match=message):
        release.Table("unread").dry_run(queries, cost=COST).consistent(**keys)


PLAN = """format = 1
name = "a"
{}
cost = {{ epsilon = 1 }}
data = {{ path = "people.csv" }}
query = [{}]
"""
BY_AREA = '{kind = "count", by = {area = [1, 2, 3]}}, {kind = "count", by = {state = ["a", "b"]}}'


def test_a_plan_key_and_a_flag_are_free_and_repeat(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("people.csv").write_text("area,state\n" + "1,a\n2,a\n3,b\n" * 50)
    ledger, run = lb.Ledger.create("b.db", budget=COST), "release plan.toml --ledger b.db --json"

    def counted(key, flag=""):
        Path("plan.toml").write_text(PLAN.format(key, BY_AREA))
        return [
            [row["value"] for row in x["rows"]] for x in cli(run + flag).json["queries"].values()
        ]

    areas, states = counted('consistent.hierarchy = {area = [1, 2, 3], state = ["a", "a", "b"]}')
    assert [areas[0] + areas[1], areas[2]] == states
    Path("people.csv").unlink()
    areas, states = counted("consistent = true")
    assert sum(areas) == sum(states)
    assert counted("", " --consistent") == [areas, states]
    assert "consistent_with" not in json.dumps(cli(run).json)
    assert len(ledger.charges) == 1


def test_a_model_that_is_too_large_is_refused_before_the_charge(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("people.csv").write_text("a,b,c,d\n1,2,3,1\n")
    keys = list(range(300))
    queries = (
        f'{{kind = "count", where = {{d = 1}}, by = {{{x} = {keys}, {y} = {keys}}}}}'
        for x, y in ("ab", "bc", "ac")
    )
    Path("plan.toml").write_text(PLAN.format("consistent = true", ", ".join(queries)))
    ledger = lb.Ledger.create("b.db", budget=COST)
    cli("release plan.toml --ledger b.db").assert_refused("20,000,000")
    assert not ledger.charges


def test_a_result_that_was_stored_in_format_1(cli, tmp_path):
    folder = shutil.copytree(Path(__file__).parents[2] / "format_1", tmp_path / "old")
    found = cli(
        f"release {folder}/release.toml --ledger {folder}/approx.db --consistent --json"
    ).json
    changed = [one for one in found["queries"].values() if "consistent_with" in one]
    assert (found["status"], bool(changed)) == ("stored", True)
    assert all(row["value"] >= 0 for one in changed for row in one["rows"])


@pytest.mark.slow
def test_rows_that_only_several_tables_together_show_to_be_left_out(publish):
    """Each of the parts is below the table that lacks the missing kinds, but not their sum."""
    table = pd.DataFrame({"kind": ["p", "q", "p", "q", None] * 2000, "sex": ["f", "m"] * 5000})
    table["old"] = np.arange(10000) // 10 % 10 > 0
    raw = publish(
        table,
        release.Count(name="kinds", by={"kind": ["p", "q"]}),
        release.Count(name="women", where={"sex": "f"}),
        release.Count(name="old men", where={"sex": "m", "old": True}),
        cost=COST,
    )
    result = raw.consistent()
    found = [value for name in result.queries for value in values(result, name)]
    assert found == pytest.approx([4000, 4000, 5000, 4500], abs=60)
    assert any("leave some rows out" in note for note in result.queries["kinds"].notes)
