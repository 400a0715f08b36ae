"""A synthetic copy, from its plan to its rows."""

import csv
import json
from datetime import date, timedelta
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import leakbound as lb
from leakbound import posterior, release
from leakbound._core.errors import LeakboundError
from leakbound.release._compile.marginals import MarginalsPass
from leakbound.release._synthetic.domain import labels_of

COST, START = lb.ApproxDP(epsilon=5, delta=1e-6), date(2024, 1, 1)
COLUMNS = {
    "sex": ["f", "=m"],
    "member": [False, True],
    "age": {"clip": [20, 80], "bins": 6},
    "spent": {"bins": [0, 10, 100]},
    "joined": {"clip": [START, date(2024, 12, 31)], "bins": 4},
}
SMALL = {"a": [0, 1], "b": [0, 1], "c": [0, 1]}


def copy(columns=SMALL, **arguments):
    return release.Synthetic(name="copy", columns=columns, **arguments)


def customers(count=5000):
    rng = np.random.default_rng(0)
    age = rng.integers(20, 80, count)
    spent = np.where(age < 50, 0, rng.uniform(10, 100, count))
    return {
        "sex": rng.choice(["f", "=m"], count).tolist(),
        "member": (age >= 60).tolist(),
        "age": age.tolist(),
        "spent": spent.tolist(),
        "joined": [
            START + timedelta(int(x)) if x % 5 else None for x in rng.integers(0, 365, count)
        ],
    }


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("copy")
    pd.DataFrame(customers()).to_csv(folder / "table.csv", index=False)
    ledger = lb.Ledger.create(folder / "budget.db", budget=COST)
    table = release.Table(folder / "table.csv")
    return folder, lambda: table.release([copy(COLUMNS)], cost=COST, ledger=ledger, name="copy")


@pytest.mark.slow
def test_rows_have_the_names_types_and_relations_of_the_original(released):
    answer = released[1]().queries["copy"]
    rows = answer.synthesize()
    assert list(rows) == list(COLUMNS)
    types = [{type(cell) for cell in cells} for cells in rows.values()]
    assert types == [{str}, {bool}, {int}, {float}, {date, type(None)}]
    frame = rows.to_pandas()
    assert len(frame) == pytest.approx(5000, abs=30)
    assert set(frame.age) - {80} == set(range(20, 80))
    assert (frame.member == (frame.age >= 60)).mean() > 0.97
    assert ((frame.spent == 0) == (frame.age < 50)).mean() > 0.97
    assert frame.joined.isna().mean() == pytest.approx(0.2, abs=0.03)
    assert (answer.may_be_empty, answer.synthesize(0)["age"]) == (False, [])


def test_the_stored_model_gives_other_rows_for_nothing(released):
    first, again = released[1](), released[1]()
    assert again.status == "stored"
    assert again.queries == first.queries
    assert again.queries["copy"].synthesize(50) != first.queries["copy"].synthesize(50)


def test_rows_are_saved_with_their_types_and_never_over_the_table(released, tmp_path):
    rows = released[1]().queries["copy"].synthesize(200)
    rows.save(tmp_path / "it's.parquet")
    assert pq.read_table(tmp_path / "it's.parquet").equals(rows.to_arrow())
    rows.save(tmp_path / "rows.csv")
    lines = list(csv.DictReader((tmp_path / "rows.csv").read_text("utf-8").splitlines()))
    assert {line["sex"] for line in lines} == {"f", "'=m"}
    assert [float(line["spent"]) for line in lines] == rows["spent"]
    assert [line["joined"] for line in lines] == [str(day or "") for day in rows["joined"]]
    with pytest.raises(ValueError, match="one of the inputs"):
        rows.save(released[0] / "table.csv")
    with pytest.raises(ValueError, match="must end in"):
        rows.save(tmp_path / "rows.xlsx")


def test_no_column_is_renamed_in_a_parquet_file(tmp_path):
    with pytest.raises(ValueError, match="differ only in case"):
        release.SyntheticRows({"a": [1], "A": [2]}).save(tmp_path / "rows.parquet")
    assert not list(tmp_path.iterdir())


def test_the_command_draws_from_a_result_alone(released, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    released[1]().save("copy.json")
    assert cli("synthesize copy.json --rows 0 --output rows.parquet").code == 0
    assert pq.read_table("rows.parquet").schema.field("joined").type == pa.date32()
    cli("synthesize copy.json --output rows.parquet").assert_refused("--overwrite")
    assert cli("synthesize copy.json --rows 70 --output rows.parquet --overwrite").code == 0
    assert len(pq.read_table("rows.parquet")) == 70
    cli("synthesize copy.json --rows -1 --output a.csv").assert_refused("rows")
    cli("synthesize copy.json --query other --output a.csv").assert_refused("copy")
    text = Path("copy.json").read_text("utf-8")
    for damage in (
        lambda model: model["order"].pop(),
        lambda model: model["marginals"][-1]["potentials"].pop(),
        lambda model: model["marginals"][0].update(potentials=[1e6, 0]),
        lambda model: model["domains"][0].update(levels=[{}, 2]),
        lambda model: model["domains"][2]["levels"][0].reverse(),
        lambda model: model["domains"][2]["parts"][0].append([5, 1, 0.5]),
        lambda model: model["domains"][2]["parts"].pop(),
        lambda model: model["domains"][0].update(fill=[0, 0, 1]),
    ):
        damage((keys := json.loads(text))["queries"]["copy"]["synthetic"])
        Path("bad.json").write_text(json.dumps(keys), "utf-8")
        cli("synthesize bad.json --output a.csv").assert_refused("not the result of a release")
    assert not Path("a.csv").exists()


def test_a_regression_takes_its_features_from_a_copy(released):
    answer = released[1]().queries["copy"]
    model = posterior.Huber(
        column="y", clip=(0, 100), features={"age": (20, 80), "spent": (0, 100)}
    )
    draw = posterior.Draw(model=model, parameters={"intercept": 0, "age": 1, "spent": 0})
    made = pd.DataFrame(draw.synthesize(500, features=answer))
    assert len(made) == 500
    assert ((made.spent == 0) == (made.age < 50)).mean() > 0.95
    assert made.y.corr(made.age) > 0.4
    with pytest.raises(ValueError, match=r"release\.Synthetic"):
        draw.synthesize(5, features={"age": [1]})


@pytest.mark.slow
def test_the_report_plots_the_copy_against_what_was_measured(released):
    result = released[1]()
    model, report = result.queries["copy"].synthetic, lb.report(result)
    figures = report.figures()
    assert [axes.get_title() for axes in figures["copy columns"].axes] == list(COLUMNS)
    assert (
        figures["copy columns"].axes[0].lines[0].get_ydata().tolist() == model.marginals[0].counts
    )
    assert len(figures["copy marginals"].axes) == len(model.marginals) - len(COLUMNS)
    assert report.html.count("Synthetic and measured counts") == 2


@pytest.mark.slow
def test_domains_and_the_bound_on_rows_are_chosen_privately(publish):
    data = {**customers(12_000), "person": [n // 3 for n in range(12_000)]}
    columns = {"sex": "private", "member": "private", "age": "number", "joined": "date"}
    cost, people = lb.ApproxDP(epsilon=10, delta=1e-6), lb.Neighbors.add_remove(unit="person")
    answer = publish(data, copy(columns), cost=cost, neighbors=people).queries["copy"]
    assert [bound.statistic for bound in answer.bounds] == ["rows", "age", "joined"]
    assert answer.bounds[0].high == 3
    frame = answer.synthesize().to_pandas()
    assert len(frame) == pytest.approx(12_000, abs=100)
    assert set(frame.sex) == {"f", "=m"}
    assert (frame.member.dtype, frame.age.dtype) == (bool, int)
    assert frame.age.mean() == pytest.approx(49.5, abs=1.5)
    assert (frame.member == (frame.age >= 60)).mean() > 0.9
    assert frame.joined.dropna().dt.year.eq(2024).mean() > 0.9


@pytest.mark.slow
def test_a_range_that_is_chosen_says_what_it_clipped(publish):
    data = {"x": np.random.default_rng(0).lognormal(0, 2, 20_000)}
    answer = publish(data, copy({"x": "float"}), cost=lb.GDP(mu=0.3)).queries["copy"]
    (bound,) = answer.bounds
    assert bound.cut == pytest.approx((data["x"] > bound.high).sum(), abs=bound.cut_error)
    is_said = any(f"About {bound.cut:,} of its values lie beyond" in x for x in answer.notes)
    assert is_said == (bound.cut > bound.cut_error)


@pytest.mark.parametrize(
    ("texts", "labels"),
    [
        (["1", "-20"], (1, -20)),
        (["1", "2.5"], (1.0, 2.5)),
        (["007", "8"], ("007", "8")),
        (["1.1", "1.10"], ("1.1", "1.10")),
        (["True", "false"], (True, False)),
        (["2024-02-29"], (date(2024, 2, 29),)),
        (["2023-02-29"], ("2023-02-29",)),
    ],
)
def test_selected_keys_get_the_type_that_they_all_have(texts, labels):
    assert repr(labels_of(texts)) == repr(labels)


def test_selected_keys_stay_text_on_request(publish):
    columns = {"zip": {"keys": "private", "type": "text"}}
    answer = publish({"zip": ["10001", "1.50"] * 200}, copy(columns), cost=COST).queries["copy"]
    assert set(answer.synthesize()["zip"]) == {"10001", "1.50"}


def test_spikes_and_skew_are_kept_within_the_bins(publish):
    rng = np.random.default_rng(0)
    hours = np.where(rng.random(10_000) < 0.5, 40, rng.integers(0, 100, 10_000))
    spent = rng.lognormal(3.5, 1.5, 10_000)
    columns = {"hours": {"clip": [0, 100]}, "spent": {"clip": [0, 20_000]}}
    answer = publish({"hours": hours, "spent": spent}, copy(columns), cost=COST).queries["copy"]
    made = answer.synthesize().to_pandas()
    assert (made.hours == 40).mean() == pytest.approx((hours == 40).mean(), abs=0.03)
    assert made.spent.median() == pytest.approx(np.median(spent), rel=0.15)
    assert made.spent.clip(upper=1000).mean() == pytest.approx(spent.clip(0, 1000).mean(), rel=0.1)


def test_ruling_out_missing_values_leaves_the_other_columns_as_they_are(publish):
    data = {"a": ["x", "x", "x", "y", None, None, None, None] * 500, "b": [0] * 3800 + [1] * 200}
    columns = {"a": {"keys": ["x", "y"], "missing": False}, "b": [0, 1]}
    answer = publish(data, copy(columns), cost=COST).queries["copy"]
    rows = answer.synthesize()
    assert (len(rows["b"]), sum(rows["b"])) == pytest.approx((4000, 200), abs=40)
    assert set(rows["a"]) == {"x", "y"}
    assert rows["a"].count("y") == pytest.approx(1000, abs=120)
    assert any("filled in" in note for note in answer.notes)


@pytest.mark.parametrize(
    "chosen", [{}, pytest.param({"c": "number", "d": "date"}, marks=pytest.mark.slow)]
)
def test_an_empty_table_gives_a_copy_that_says_so(chosen, publish):
    columns = {"a": ["x", "y"], "b": "private", "e": {"clip": [0, 1]}, **chosen}
    answer = publish({name: [] for name in columns}, copy(columns), cost=COST).queries["copy"]
    assert answer.may_be_empty
    assert len(answer.synthesize()["a"]) < 20
    rows = answer.synthesize(9)
    assert set(rows["a"]) <= {"x", "y"}
    assert rows["b"] == [None] * 9


@pytest.mark.parametrize(
    "columns", [{"a": [7]}, {"a": [7], "b": [0, 1]}, {"a": {"clip": [7, 7.5]}}]
)
def test_a_column_with_one_value_keeps_it(columns, publish):
    answer = publish({"a": [7] * 2000, "b": [0, 1] * 1000}, copy(columns)).queries["copy"]
    assert answer.synthesize(100)["a"] == [7] * 100


@pytest.mark.parametrize(
    "cost",
    [lb.PureDP(epsilon=1), lb.GDP(mu=1), lb.RenyiDP(order=4, divergence=1), lb.Share(0.5)],
    ids=repr,
)
def test_every_kind_of_cost_is_met_beside_other_queries(cost, tmp_path, seeded_noise):
    bits, neighbors = [0, 1] * 1500, lb.Neighbors.replace()
    budget = COST if isinstance(cost, lb.Share) else cost
    ledger = lb.Ledger.create(tmp_path / "budget.db", budget=budget, neighbors=neighbors)
    table = release.Table(dict.fromkeys("abc", bits), neighbors=neighbors, dataset_size=3000)
    queries = [copy(), release.Count(name="count", by={"a": [0, 1]})]
    rows = table.release(queries, cost=cost, ledger=ledger).queries["copy"].synthesize()
    assert len(rows["a"]) == 3000
    assert np.mean(np.equal(rows["a"], rows["c"])) > 0.9


def test_a_listed_marginal_keeps_what_no_triple_shows(publish):
    bits = np.random.default_rng(0).integers(0, 2, (3, 4000))
    data = dict(zip("abcd", [*bits.tolist(), (bits.sum(axis=0) % 2).tolist()], strict=True))
    query = copy({**SMALL, "d": [0, 1]}, marginals=[list("dcba")], where={"a": [0, 1]})
    rows = publish(data, query, cost=COST).queries["copy"].synthesize(1000)
    assert (np.sum(list(rows.values()), axis=0) % 2).mean() < 0.03


def chain(count, width, size):
    rng = np.random.default_rng(1)
    columns = [rng.integers(0, size, count)]
    while len(columns) < width:
        columns.append(np.where(rng.random(count) < 0.7, columns[-1], rng.integers(0, size, count)))
    return pd.DataFrame({f"c{at}": column for at, column in enumerate(columns)})


def test_the_model_stays_within_its_cap(publish):
    frame = chain(3000, 5, 4)
    query = copy(dict.fromkeys(frame, range(4)), max_cells=60)
    assert 20 < publish(frame, query, cost=COST).queries["copy"].synthetic.fitted.tree.cells <= 60


@pytest.mark.slow
def test_many_columns_keep_their_relations(publish):
    frame = chain(20_000, 40, 4)
    answer = publish(frame, copy(dict.fromkeys(frame, range(4))), cost=COST).queries["copy"]
    made = answer.synthesize().to_pandas()
    gaps = [
        (made[a] == made[b]).mean() - (frame[a] == frame[b]).mean()
        for a, b in combinations(frame, 2)
    ]
    assert np.abs(gaps).max() < 0.04


def test_a_second_reading_that_fails_is_completed_at_no_further_cost(tmp_path, monkeypatch):
    ledger, query = lb.Ledger.create(tmp_path / "budget.db", budget=COST), copy({"a": "private"})
    table = release.Table({"a": ["x"] * 500})
    with monkeypatch.context() as patch:
        patch.setattr(
            MarginalsPass, "_count", lambda *_: (_ for _ in ()).throw(LeakboundError("lost"))
        )
        with pytest.raises(LeakboundError, match=r"^lost$"):
            table.release([query], cost=COST, ledger=ledger)
    assert table.release([query], cost=COST, ledger=ledger).status == "new"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"columns": ["a", "b"]}, "with what each holds"),
        ({"columns": {f"c{n}": [0] for n in range(151)}}, "1 to 150 columns"),
        ({"columns": {"a": "text"}}, "columns.a"),
        ({"columns": {"a": []}}, "1 to 10,000 categories"),
        ({"columns": {"a": [1, 1.0]}}, "twice"),
        ({"columns": {"a": {"clip": [1, 1]}}}, "each above the last"),
        ({"columns": {"a": {"clip": [0, float("inf")]}}}, "clip"),
        ({"columns": {"a": {"clip": [0, START]}}}, "all dates"),
        ({"columns": {"a": {"clip": [0.2, 0.8], "type": "integer"}}}, "whole number"),
        ({"columns": {"a": {"clip": [0, 1], "bins": [0, 1]}}}, "leave it out"),
        ({"columns": {"a": {"clips": [0, 1]}}}, "clip"),
        ({"columns": {"a": {"keys": [1], "type": "text"}}}, "not for listed keys"),
        ({"columns": {"a": {"keys": "private", "type": "date"}}}, "text"),
        ({"marginals": ["a", "b"]}, "lists of 1 to 12 columns"),
        ({"marginals": [["a", "z"]]}, "one of"),
        ({"marginals": [["a", "b", "c"]], "max_cells": 20}, "can need 39"),
        ({"by": {"a": [0]}}, "among its columns"),
        ({"columns": {"a": "private"}}, "delta above 0"),
        ({"columns": {"person": [1]}}, "identifies the privacy unit"),
    ],
)
def test_a_plan_is_refused_before_any_row_is_read(arguments, words):
    table = release.Table("absent.csv", neighbors=lb.Neighbors.add_remove(unit="person"))
    with pytest.raises(ValueError, match=words):
        table.dry_run([copy(**arguments)], cost=lb.PureDP(epsilon=1))
