"""Contribution bounding on local tables. The same laws run on Spark and PostgreSQL."""

import pyarrow as pa
import pyarrow.csv
import pytest
from sqlglot import exp

import bounding
from leakbound._data.backends.duckdb.dialect import DuckDBDialect


@pytest.mark.slow
@pytest.mark.parametrize("law", bounding.LAWS)
@pytest.mark.parametrize("form", ["frame", "csv"])
def test_a_law_of_bounding(law, form, tmp_path):
    def store(rows):
        pyarrow.csv.write_csv(rows, tmp_path / "t.csv")
        return {"data": rows if form == "frame" else tmp_path / "t.csv"}

    law(store)


@pytest.mark.slow
def test_the_bounds_rest_on_no_property_of_the_hash(monkeypatch):
    monkeypatch.setattr(DuckDBDialect, "salted_hash", lambda *_: exp.convert(0))
    bounding.assert_no_unit_changes_anothers_choice(lambda rows: {"data": rows})
    rows = [{"person": 1, "site": site, "x": x} for site in range(5) for x in range(6)]
    kept = bounding.counts({"data": pa.Table.from_pylist(rows)})
    sums = [sum(n for (number, _, _), n in kept.items() if number == at) for at in range(6)]
    # Of the 26 rows that are dropped, at most 4 times the bound are counted.
    assert sums == [4, 1, 16, 4, 3, 3]
