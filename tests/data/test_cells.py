"""One grammar for numbers, dates, booleans and missing values, and keys that match by meaning."""

import math
import random
from datetime import date, datetime
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pytest

import leakbound as lb
from exact import aggregates
from leakbound import flow, posterior, release
from leakbound._data import grammar
from leakbound._data.columns import Column, Reading
from leakbound._data.source import open_table
from spellings import DATES, NOT_DATES, NOT_NUMBERS, NUMBERS

ROW = lb.Neighbors.add_remove()


def read(cells, kind, **reading):
    table = pa.table({"x": pa.array(cells, pa.string())})
    with open_table(table, [Column("x", kind)], Reading(**reading)) as database:
        return [cell for (cell,) in database.rows("SELECT c0 FROM numbered ORDER BY row")]


def counts(cells, *queries, **reading):
    """For each query, its count or its counts by label."""
    listed = [release.Count(name=str(at), **keys) for at, keys in enumerate(queries)]
    table = pa.table(cells if isinstance(cells, dict) else {"x": cells})
    found = aggregates(table, listed, ROW, **reading)
    own = [(one.scope, numbers) for one, numbers in found.items()]
    return [
        {scope.labels(group)["x"]: n for (group, _), n in numbers.items()}
        if scope.keys
        else sum(numbers.values())
        for scope, numbers in own
    ]


@pytest.mark.parametrize("text", NUMBERS)
def test_a_number_reads_alike_in_a_table_and_a_channel(text):
    assert read([text], "number") == [NUMBERS[text]]
    gain = flow.Gain([[text, "1"], ["1", "1"]]) if NUMBERS[text] >= 0 else None
    assert gain is None or gain.matrix[0, 0] == NUMBERS[text]


def test_dates():
    days = [(day - grammar.EPOCH).days for day in DATES.values()]
    assert read(list(DATES), "date") == days
    assert [grammar.read_date(text) for text in DATES] == list(DATES.values())


@pytest.mark.slow
def test_what_is_neither_is_missing_or_refused():
    for texts, kind in ((NOT_NUMBERS, "number"), (NOT_DATES, "date")):
        assert set(read(texts, kind, unreadable="missing")) == {None}
        assert set(read([".", "NA", "n/a", "NaT", "", " ", None], kind)) == {None}
        for text in texts:
            with pytest.raises(
                ValueError, match=f"row 1, column 'x': has text that is not a {kind}"
            ):
                read([text], kind)


@pytest.mark.parametrize("decimal", ".,")
def test_python_and_sql_read_random_texts_alike(decimal):
    rng = random.Random(0)
    pieces = [
        "1",
        "23",
        "456",
        "0",
        ".",
        ",",
        " ",
        "-",
        "+",
        "$",
        "€",
        "%",
        "(",
        ")",
        "e",
        "'",
        "kr",
    ]
    texts = ["".join(rng.choices(pieces, k=rng.randint(1, 6))) for _ in range(4000)]
    for currency in ("$", "€", "kr"):
        some = [text for text in texts if not {"$", "€", "k"} - {currency[0]} & set(text)]
        some = [text for text in some if not text.startswith("+-")]
        found = read(some, "number", decimal=decimal, unreadable="missing")
        assert found == [grammar.read_number(text, decimal) for text in some]
        assert sum(value is not None for value in found) > 300


@pytest.mark.slow
def test_no_other_cell_changes_how_one_reads():
    rng = random.Random(1)
    for kind, pool in (("number", [*NUMBERS, "1.234", "1,234"]), ("date", [*DATES, "03/04/2026"])):
        seen = {}
        for _ in range(25):
            texts = rng.sample(pool, 3)
            try:
                found = read(texts, kind)
            except lb.LeakboundError:
                continue
            for text, value in zip(texts, found, strict=True):
                assert seen.setdefault(text, value) == value
        assert len(seen) > 10


def test_booleans_are_zero_and_one_unless_other_numbers_are_there():
    assert read(["yes", "No", "Y", "n", "t", "F", "TRUE", "0", "1"], "number") == [1, 0] * 4 + [1]
    with pytest.raises(ValueError, match="row 2, column 'x': has a yes, a no or a letter"):
        read(["0.3", "T"], "number")
    assert read(["0.3", "T"], "number", missing=["T"]) == [0.3, None]


def test_two_currencies_are_refused():
    with pytest.raises(ValueError, match=r"row 2.*another currency"):
        read(["$5", "5 €"], "number")


def test_a_day_and_month_in_doubt_need_their_order():
    march, april = ((date(2026, *day) - grammar.EPOCH).days for day in ((3, 4), (4, 3)))
    for texts in (["03/04/2026"], ["03/04/2026", "12/31/2026"], ["3.4.2026", "12.31.2026"]):
        with pytest.raises(ValueError, match=r"row 1, column 'x'.*date_order"):
            read(texts, "date")
    assert read(["03/04/2026"], "date", date_order="mdy") == [march]
    assert read(["03/04/2026"], "date", date_order="dmy") == read(["3.4.2026"], "date") == [april]
    assert read(["03/04/2026", "31/12/2026"], "date")[0] == april


MOMENT = datetime(2026, 1, 5, 10, 30)
MEANT = [
    ([MOMENT], ["2026-01-05", date(2026, 1, 5), "Jan 5, 2026"]),
    (["2026-01-05 10:30:00"], ["2026-01-05", date(2026, 1, 5), ["2026-01-05", "never"]]),
    (["5 Jan 2026"], ["2026-01-05"]),
    ([date(2026, 1, 5)], ["2026-01-05"]),
    ([True], [True, "TRUE", "True", "yes", 1, 1.0, "1"]),
    (["TRUE"], [True, "true", "Yes", 1, ["true", "unknown"]]),
    (["Y"], [True, "TRUE", "yes", "Y"]),
    ([1], [1, 1.0, "1", "1.0", True, "TRUE"]),
    ([2.5], [2.5, "2.5", "2.50"]),
    ([Decimal("2.50")], [2.5, "2.5", "2.50"]),
    (["2,50"], [2.5, "2.5"]),
]


@pytest.mark.parametrize(("cells", "keys"), MEANT)
def test_a_key_matches_by_meaning(cells, keys):
    for key in keys:
        listed = key if isinstance(key, list) else [key]
        label = listed[0].isoformat() if isinstance(listed[0], date) else listed[0]
        found = counts(cells, {"where": {"x": key}}, {"by": {"x": listed}})
        assert found == [1, {label: 1}], key


def test_labels_that_only_look_alike_stay_apart():
    assert counts(["1.1", "1.10", "1.10"], {"by": {"x": ["1.1", "1.10"]}}) == [
        {"1.1": 1, "1.10": 2}
    ]
    assert counts(["F", "N", "no", "0"], {"where": {"x": "F"}}) == [1]
    assert counts(["7", "07"], {"where": {"x": "07"}}) == [1]


def test_a_quoted_bound_is_compared_by_meaning():
    assert counts([17, 18, 19], {"where": {"x": {"at_least": "18"}}}) == [2]
    assert counts([MOMENT], {"where": {"x": {"below": "31/12/2026"}}}) == [1]
    with pytest.raises(ValueError, match="a number or a date"):
        release.Count(name="n", where={"x": {"below": "03/04/2026"}})


@pytest.mark.parametrize(
    ("cells", "key"),
    [
        ([18, 64], "18-64"),
        (["18", "64"], "18-64"),
        (["18", ".", "20,5"], "18-64"),
        (["2026-04-25"], "2026-04"),
        (["2026-04-03"], "03/04/2026"),
        (["TRUE"], "male"),
        ([MOMENT], "2026-01-05 10:30"),
        (["2026-01-05 10:30:00"], "2026-01-05 10:30"),
        ([2134], "02134"),
        ([1, 2], 1.5),
        ([1.5], "high"),
        ([1, 2], "yes"),
        ([True], 2),
        ([True], "maybe"),
        ([MOMENT], 2026),
        ([MOMENT], "January"),
        ([0.5], date(2026, 1, 5)),
    ],
)
def test_a_key_that_can_never_match_is_refused_before_the_charge(cells, key, tmp_path):
    cost = lb.PureDP(epsilon=1)
    ledger = lb.Ledger.create(tmp_path / "b.db", budget=cost)
    for keys in ({"by": {"x": [key]}}, {"where": {"x": {"not": key}}}):
        with pytest.raises(ValueError, match=r"column 'x'.* never equal"):
            release.Table(pa.table({"x": cells})).release(
                [release.Count(name="n", **keys)], cost=cost, ledger=ledger, name="n"
            )
    assert ledger.charges == ()


def test_a_column_with_no_value_has_no_type_to_contradict():
    assert counts(pa.array([None], pa.float64()), {"where": {"x": "high"}}) == [0]


def test_na_is_missing_or_a_key_but_never_both():
    cells, tests = ["f", "m", "NA", "NA", "None"], [{"not": "m"}, {"missing": True}]
    queries = [{"where": {"x": test}} for test in tests]
    assert counts(cells, *queries) == [2, 2]
    assert counts(cells, {"by": {"x": "private"}})[-1] == {"f": 1, "m": 1, "None": 1}
    assert counts(cells, {"by": {"x": "private"}}, missing=["None"])[-1] == {"f": 1, "m": 1}
    assert counts(cells, *queries, {"by": {"x": ["NA"]}}) == [4, 0, {"NA": 2}]
    assert counts(cells, *queries, missing={"x": []}) == [4, 0]


def test_a_mark_yields_to_a_listed_key_and_can_be_set_by_column():
    cells = {"x": ["N", "S"], "y": ["N", "3"]}
    queries = [{"by": {"x": ["N", "S"]}}, {"where": {"y": {"at_least": 0}}}]
    for missing in (["N"], {"y": ["N"]}):
        assert counts(cells, *queries, missing=missing) == [{"N": 1, "S": 1}, 1]


def test_a_numeric_mark_yields_to_a_listed_key_too():
    assert counts([9, 1], {"by": {"x": [1, 9]}}, missing=[9]) == [{1: 1, 9: 1}]


def test_a_filter_on_a_mark_does_not_let_it_into_a_sum():
    queries = [
        release.Count(name="n", where={"x": {"not": -99}}),
        release.Sum(name="s", column="x", clip=(-100, 100)),
    ]
    found = aggregates({"x": [-99, 5]}, queries, ROW, missing=[-99])
    assert found == aggregates({"x": [None, 5]}, queries, ROW)


@pytest.mark.parametrize("marker", [None, {"missing": True}])
@pytest.mark.parametrize(
    ("cells", "key"),
    [
        (["a", "", "NA", "b"], "a"),
        ([1, math.nan, None, math.inf], 1),
        ([MOMENT, None, None], "2026-01-05"),
    ],
)
def test_missing_values_can_be_a_group(cells, key, marker):
    found = counts(cells, {"by": {"x": [key, marker]}}, {"where": {"x": [key, marker]}})
    assert found == [{key: 1, None: 2}, 3]


def test_distinct_texts_stay_apart_in_a_tables_risk():
    frame = pd.DataFrame({"x": ["NA", "None", None, None, "null", "null"]})
    (risk,) = flow.table_risk(frame, quasi_identifiers=["x"]).risks
    assert (risk.classes, risk.reidentification.certain_rows) == (4, 2)


def test_predictions_keep_the_order_of_rows_that_need_the_grammar():
    model = posterior.Huber(
        column="y", clip=(0, 1), features={"x": (0, 5000)}, prior_scale=0.1, tempering=1
    )
    draw = model.draw({"x": [1, 2], "y": [0, 1]})
    numbers = random.Random(0).sample(range(5000), 3000)
    written = draw.predict({"x": [f"${number:,}.00" for number in numbers]})
    assert written.tolist() == draw.predict({"x": numbers}).tolist()


def test_bands_on_a_column_of_numbers_are_refused_but_an_empty_category_is_not():
    with pytest.raises(ValueError, match="has only numbers, so it never equals '1-17'"):
        counts(["0", "12"], {"by": {"x": ["0", "1-17", "18+"]}})
    assert counts(["1", "2"], {"by": {"x": ["1", "2", "3-5", "6+"]}}) == [{"1": 1, "2": 1}]
    found = counts(["Yes", "No"], {"by": {"x": ["yes", "no", "unsure"]}})
    assert found == [{"yes": 1, "no": 1}]
    with pytest.raises(ValueError, match="only a list of dates"):
        counts(["25/04/2026"], {"by": {"x": ["2026-04-25", "unknown"]}})


def test_a_filled_range_is_found_however_late_it_is_listed():
    ranges = [f"{low}-{low + 9}" for low in range(0, 25_000, 10)]
    with pytest.raises(ValueError, match="never equals '24000-24009'"):
        counts(["24003", "24500"], {"by": {"x": ["24500", *ranges]}})


def test_codes_that_look_like_booleans_are_never_merged_in_silence():
    cells = ["NO", "SE", "N", "F"]
    with pytest.raises(ValueError, match="several words for yes or for no"):
        counts(cells, {"where": {"x": "NO"}})
    assert counts(cells, {"by": {"x": ["NO", "N"]}}) == [{"NO": 1, "N": 1}]
    assert counts(cells[:2], {"where": {"x": "NO"}}) == [1]


def test_a_key_whose_day_and_month_are_in_doubt_matches_its_own_text():
    assert counts(["03.04.2026"], {"where": {"x": "03.04.2026"}}, date_order="mdy") == [1]


def test_marks_by_column_are_found_as_columns_are():
    query = {"where": {"x": {"below": 200}}}
    assert counts({"X": [100, -99], "g": [1, 2]}, query, missing={"X": [-99], "g": [1]}) == [1]
    with pytest.raises(ValueError, match="has no column 'z'"):
        counts([100, -99], query, missing={"z": [-99]})


@pytest.mark.parametrize(
    "cells", [[datetime(1900, 1, 1), MOMENT], ["1900-01-01 00:00", "5 Jan 2026"]]
)
def test_a_date_can_be_a_mark(cells):
    assert counts(cells, {"where": {"x": {"below": "2027-01-01"}}}, missing=["1900-01-01"]) == [1]


def test_a_filter_finds_the_missing_numbers_that_a_group_does():
    cells = ["1", ".", "n/a", "NaT", "None", ""]
    found = counts(cells, {"where": {"x": {"missing": True}}}, {"by": {"x": [1, None]}})
    assert found == [5, {1: 1, None: 5}]


def test_marks_in_keys_and_amounts():
    assert counts(["0,125"], {"where": {"x": "0.125"}}, decimal=",") == [1]
    assert counts(["2,5", "5+"], {"by": {"x": [2.5, "5+"]}}) == [{2.5: 1, "5+": 1}]
    assert read(["1,000", "1,00"], "id") == ["1,000", "1"]
    with pytest.raises(ValueError, match="point could mark decimals or thousands"):
        read(["€1.250", "€800"], "number")


def test_the_order_of_a_filters_columns_does_not_make_the_data_other(tmp_path):
    cost, table = lb.PureDP(epsilon=1), release.Table({"a": [1, 3], "b": [2, 4]})
    ledger = lb.Ledger.create(tmp_path / "b.db", budget=cost)
    statuses = [
        table.release(
            [release.Count(name="n", where=where)], cost=cost, ledger=ledger, name="n"
        ).status
        for where in ({"a": 1, "b": 2}, {"b": 2, "a": 1})
    ]
    assert statuses == ["new", "stored"]


def test_marks_keep_to_their_column_where_case_tells_two_apart():
    cells = {"x": [1, 9, 7], "X": [1, 9, 7]}
    queries = [{"where": {name: {"above": 8}}} for name in cells]
    assert counts(cells, *queries, missing={"x": [9], "X": [7]}) == [0, 1]
    assert counts(cells, *queries, missing={"x": [9]}) == [0, 1]


def test_codes_and_words_are_not_taken_for_numbers_or_marks():
    assert counts(["3.1", "3.10"], {"by": {"x": ["3.10", "other"]}}) == [{"3.10": 1}]
    assert counts(["none", "na", "mild"], {"where": {"x": {"missing": False}}}) == [3]
    with pytest.raises(ValueError, match="day and month could be either"):
        counts(["1.2.2026", "15.3.2026"], {"by": {"x": ["01.02.2026", "15.03.2026"]}})
