"""What a result says of itself is true, and it costs no more than its size."""

import csv
import json
import math
from dataclasses import replace
from datetime import date

import pytest

import leakbound as lb
from leakbound import posterior, release
from leakbound.release._statistics.scope import Key

PEOPLE = lb.Neighbors.add_remove(unit="person")
ROWS = {"g": ["a"] * 4000, "x": [7.0, 9.0] * 2000}
X, BY = {"column": "x", "clip": (0, 10)}, {"by": {"g": ["a", "b"]}}
EMPTY = "cannot be told from those of an empty table"


def queries(where):
    return [
        release.Count(name="count", where=where, **BY),
        release.Count(name="all", where=where),
        release.Sum(name="sum", where=where, **X),
        release.Mean(name="mean", where=where, **X),
        release.Variance(name="variance", where=where, **X),
        release.Histogram(name="histogram", where=where, bins=50, **X),
        release.Linear(name="linear", where=where, matrix=[[1, 1], [1, 0]], **BY),
        release.Quantiles(name="median", where=where, **X),
        release.Count(name="private", where=where, by={"g": "private"}),
        release.Posterior(name="draw", where=where, model=posterior.GaussianMean(**X)),
    ]


@pytest.mark.slow
@pytest.mark.parametrize("key", ["a", "typo"])
def test_every_kind_says_whether_it_could_be_of_an_empty_table(key, publish, tmp_path):
    result = publish(ROWS, *queries({"g": key}), cost=lb.ApproxDP(epsilon=3, delta=1e-6))
    result.save(tmp_path / "r.json")
    saved = json.loads((tmp_path / "r.json").read_text())["queries"]
    for name, answer in result.queries.items():
        assert answer.may_be_empty is saved[name]["may_be_empty"] is (key == "typo"), name
    for text in (" ".join(str(result).split()), lb.report(result).html):
        assert text.count(EMPTY) == (len(saved) if key == "typo" else 0)


def test_the_verdict_follows_the_noisy_values_and_not_the_table(publish):
    count = release.Count(name="n", by={"x": range(1000)})
    assert publish({"x": [1]}, count).queries["n"].may_be_empty
    assert not publish({"x": [1]}, count, cost=lb.PureDP(epsilon=99)).queries["n"].may_be_empty
    assert not publish({"x": list(range(1000))}, count).queries["n"].may_be_empty


def test_an_empty_groups_median_does_not_print_like_a_good_one(publish, tmp_path):
    median = release.Quantiles(name="q", levels=[0.25, 0.5], **X, **BY)
    result = publish(ROWS, median, release.Count(name="n", **BY))
    assert [row.caution for row in result.queries["q"].rows] == [None] * 2 + ["may be empty"] * 2
    assert [line.split()[0] for line in str(result).split("\n") if "be empty" in line] == ["b"] * 2
    result.save(tmp_path / "r.csv")
    assert (tmp_path / "r.csv").read_text().count("may be empty") == 2

    alone = publish(ROWS, median, release.Count(name="of other rows")).queries["q"]
    assert ({row.caution for row in alone.rows}, alone.may_be_empty) == ({"size unknown"}, None)
    blank = publish(ROWS | {"x": [None] * 4000}, median, release.Mean(name="m", **X, **BY))
    assert {row.caution for row in blank.queries["q"].rows} == {"may be empty"}


def test_the_quantiles_of_empty_groups_are_uniform(publish):
    median = release.Quantiles(
        name="q", column="x", clip=(0, 3), resolution=1, by={"k": range(4000)}
    )
    values = [row.value for row in publish({"k": [-1], "x": [0]}, median).queries["q"].rows]
    assert [values.count(point) for point in range(4)] == pytest.approx([1000] * 4, abs=100)


def test_a_capped_amount_has_an_interval_that_holds_the_true_one(publish):
    rows = {"person": [1] * 1001, "x": [1000] * 1001}
    query = release.Sum(name="s", **X, max_rows=1, bias_weight=1)
    result = publish(rows, query, cost=lb.PureDP(epsilon=1e4), neighbors=PEOPLE)
    removed = {row.keys["measure"]: row for row in result.queries["s"].removed}
    dropped, clipped = removed["dropped by bounding"], removed["total distance clipped"]
    assert (dropped.value, dropped.high, clipped.high) == (4, math.inf, math.inf)
    assert removed["units over their bounds"].high == 1
    assert "dropped by bounding (capped) 4 4 unknown" in " ".join(str(result).split())


@pytest.mark.slow
def test_the_report_does_not_claim_that_people_have_few_records(publish):
    model = posterior.GaussianMean(**X)
    rows = {"person": [1] * 9, "x": [5] * 9}
    query = release.Posterior(name="p", model=model, max_rows=2)
    page = lb.report(
        publish(rows, query, cost=lb.ApproxDP(epsilon=1, delta=1e-6), neighbors=PEOPLE)
    ).html
    assert "given at most 2 records for each person; a release from a table drops any" in page


@pytest.mark.slow
def test_the_group_of_missing_values(publish, tmp_path):
    result = publish(ROWS, release.Count(name="n", **BY))
    first, second = (answer := result.queries["n"]).rows
    rows = first, replace(second, keys={"g": None})
    result = replace(result, queries={"n": replace(answer, rows=rows)})
    for text in (str(result), lb.report(result).html):
        assert ("(missing)" in text, "None" in text.split("data:image")[0]) == (True, False)
    for name in ("r.json", "r.csv"):
        result.save(tmp_path / name)
    saved = json.loads((tmp_path / "r.json").read_text())
    assert saved["queries"]["n"]["rows"][1]["keys"] == {"g": None}
    lines = (tmp_path / "r.csv").read_text().splitlines()
    assert [row["g"] for row in csv.DictReader(lines)] == ["a", ""]


def test_synthetic_labels_keep_their_types_when_new_and_when_stored(tmp_path, seeded_noise):
    days, flags = [date(2026, 1, 1), date(2026, 1, 2)], [False, True]
    table = release.Table({"ill": flags * 50, "old": flags * 50, "day": days * 50})
    factors = {"old": flags, "day": days}
    models = [
        posterior.Logistic(column="ill", categories=flags, features={}, factors=factors),
        posterior.Dirichlet(column="ill", categories=flags),
    ]
    asked = [release.Posterior(name=str(at), model=one) for at, one in enumerate(models)]
    cost = lb.ApproxDP(epsilon=1, delta=1e-6)
    ledger = lb.Ledger.create(tmp_path / "b.db", budget=cost)
    for _ in range(2):
        answers = table.release(asked, cost=cost, ledger=ledger, name="a").queries.values()
        made = [answer.draws[0].synthesize(20) for answer in answers]
        assert [{name: set(map(type, own)) for name, own in one.items()} for one in made] == [
            {"old": {bool}, "day": {date}, "ill": {bool}},
            {"ill": {bool}},
        ]


def test_more_keys_are_not_hashed_more_often(publish, monkeypatch):
    """A hash of the key list takes time in proportion to it, so one for each key is quadratic."""
    hashed, whole = [], Key.__hash__
    monkeypatch.setattr(Key, "__hash__", lambda key: hashed.append(1) or whole(key))

    def hashes(keys):
        hashed.clear()
        by = {"by": {"x": range(keys)}}
        mean = release.Mean(name="m", column="y", clip=(0, 1), **by)
        cost = lb.PureDP(epsilon=999)
        result = publish({"x": [7], "y": [1]}, release.Count(name="n", **by), mean, cost=cost)
        assert [row.keys["x"] for row in result.queries["n"].rows if row.value] == [7]
        return len(hashed)

    assert 0 < hashes(2000) == hashes(10)


def test_a_result_that_could_not_be_stored_is_refused_before_the_charge(publish, tmp_path):
    by = {"x": range(1000), "g": range(1000)}
    with pytest.raises(ValueError, match="9,000,000 rows"):
        publish(ROWS, release.Quantiles(name="q", levels=[n / 8 for n in range(9)], by=by, **X))
    assert lb.Ledger.open(tmp_path / "0.db").charges == ()


@pytest.mark.parametrize("bins", [[0, [1, 2]], [[0, 1], [2]], [[0, 1], [2, 3]], {"a": 1}, "ab"])
def test_bins_that_are_no_flat_list_are_refused(bins):
    with pytest.raises(lb.LeakboundError, match=r"^bins.* must be"):
        release.Histogram(name="h", column="x", bins=bins)
