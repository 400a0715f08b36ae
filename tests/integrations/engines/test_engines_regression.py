"""Every engine gives a regression the same sums, within their bounds, and the same table."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

import leakbound as lb
from leakbound import release
from leakbound._data.backends.base import EngineFailure, RemoteBackend
from regression_sums import (
    RESPONSES,
    RULERS,
    UNSTATED,
    histograms,
    query,
    records,
    reference,
    scanner_of,
    scans,
    sums,
)

REMOTE = ["spark", "postgres"]
PEOPLE, ROWS = lb.Neighbors.add_remove(unit="person"), lb.Neighbors.add_remove()
COST = lb.ZCDP(rho=1e7)


@pytest.mark.parametrize(
    ("family", "max_rows"), [("linear", None), ("logistic", 3), ("count", None)]
)
@pytest.mark.parametrize("engine", ["duckdb", *REMOTE])
def test_the_sums_are_the_references(engine, family, max_rows, stored):
    rows, neighbors = records(90), PEOPLE if max_rows else ROWS
    table = release.Table(**stored(engine, pa.Table.from_pylist(rows)), neighbors=neighbors)
    with scanner_of(table, query(family, max_rows=max_rows)) as scanner:
        for scan, tolerance in zip(
            scans(family, max_rows or 1), (1e-6, 1e-6, 1e-2, 1e-6), strict=True
        ):
            wanted = reference(rows, family, scan, bool(max_rows))
            for own, other in zip(sums(scanner, scan), wanted, strict=True):
                assert own.astype(float) == pytest.approx(other, abs=tolerance)


@pytest.mark.parametrize("engine", ["duckdb", *REMOTE])
def test_so_they_are_with_no_bounds_stated(engine, stored):
    rows = records(240)
    table = release.Table(**stored(engine, pa.Table.from_pylist(rows)), neighbors=PEOPLE)
    with scanner_of(table, query("count", **UNSTATED)) as scanner:
        found, scan = scanner.histograms(RULERS, 2), scans("count", 2, **UNSTATED)[0]
        wanted = [*histograms(rows, "count", 2), *reference(rows, "count", scan, people=True)]
        for own, other in zip([*found, *sums(scanner, scan)], wanted, strict=True):
            assert own.astype(float) == pytest.approx(other, abs=1e-6)


@pytest.mark.parametrize("max_rows", [2, None])
@pytest.mark.parametrize("engine", REMOTE)
def test_a_person_with_many_extreme_rows_stays_within_the_bounds(engine, max_rows, stored):
    row = {"person": 1, "a": 1e308, "b": -1.0, "site": 2, "it's": "x'y", "y": 1e9, "label": "yes"}
    table = release.Table(**stored(engine, pa.Table.from_pylist([row] * 50)), neighbors=PEOPLE)
    with scanner_of(table, query("linear", max_rows=max_rows)) as scanner:
        assert all(0.9999 < own.sum() <= 1 for own in scanner.histograms(RULERS, 1))
        for scan in scans("linear", 2)[:3]:
            gradient, hessian, scores = sums(scanner, scan)
            sizes = [(abs(one) ** scan.norm).sum() for one in (gradient / 2, hessian / 2, scores)]
            assert 0.9999 < max(sizes) <= 1


def publish(tmp_path, place, fit, name="a"):
    path = tmp_path / f"{name}.db"
    ledger = lb.Ledger.open(path) if path.exists() else lb.Ledger.create(path, budget=COST)
    return release.Table(**place).release([fit], cost=COST, ledger=ledger, name="a")


def charges(tmp_path):
    return [charge.pending for charge in lb.Ledger.open(tmp_path / "a.db").charges]


@pytest.mark.parametrize("engine", REMOTE)
def test_a_table_of_many_coefficients_is_least_squares(engine, stored, tmp_path, seeded_noise):
    """Its Hessian has more entries than a query of PostgreSQL's may have columns."""
    rng = np.random.default_rng(0)
    x, site = rng.uniform(0, 1, (1500, 8)), rng.integers(0, 60, 1500)
    y = x.sum(axis=1) + site / 10 + rng.normal(size=1500)
    features = {f"x{at}": column for at, column in enumerate(x.T)}
    fit = release.Regression(
        name="fit",
        column="y",
        features=list(features),
        factors={"site": range(60)},
    )
    place = stored(engine, pa.table(features | {"site": site, "y": y}))
    rows = publish(tmp_path, place, fit).queries["fit"].rows
    wanted = np.linalg.lstsq(np.c_[np.ones(1500), x, np.eye(60)[site, 1:]], y, rcond=None)[0]
    assert [row.value for row in rows] == pytest.approx(wanted, abs=0.03)


@pytest.mark.parametrize("engine", REMOTE)
def test_an_undeclared_label_is_refused_before_the_charge(engine, stored, tmp_path):
    rows = [row | {"site": 7} if at == 5 else row for at, row in enumerate(records(9))]
    with pytest.raises(ValueError, match="column 'site': a cell has a label outside"):
        publish(tmp_path, stored(engine, pa.Table.from_pylist(rows)), query("linear"))
    assert charges(tmp_path) == []


@pytest.mark.parametrize("family", RESPONSES)
def test_a_failed_scan_costs_nothing_or_is_completed(family, stored, tmp_path, monkeypatch):
    place, scanned = stored("postgres", pa.Table.from_pylist(records(60))), []
    fetch = RemoteBackend.rows

    def rows(backend, sql, *task):
        scanned.extend([sql] * ("AS places" in sql))
        if len(scanned) == last:
            raise EngineFailure("the connection was lost")
        return fetch(backend, sql, *task)

    monkeypatch.setattr(RemoteBackend, "rows", rows)
    # The first three scans are the rehearsal.
    for last in (1, 2, 3, 4, 7):
        scanned.clear()
        with pytest.raises(EngineFailure):
            publish(tmp_path, place, query(family))
        assert charges(tmp_path) == [True] * (last > 3)
    monkeypatch.undo()
    assert (publish(tmp_path, place, query(family)).status, charges(tmp_path)) == ("new", [False])


def test_a_scans_sql_grows_in_step_with_the_coefficients(stored, monkeypatch):
    lengths = []
    for size in (24, 96, 399):
        features = {f"x{at}": [0.5, 0.25] for at in range(size)}
        table = release.Table(**stored("postgres", pa.table(features | {"y": [1.0, 0.0]})))
        fit = release.Regression(name="fit", column="y", family="logistic", features=list(features))
        scan = replace(
            scans("logistic")[0],
            design=fit._design.within([(0, 1)] * size, (0, 1)),
            effects=np.zeros(size + 1),
            centres=np.zeros(size),
            scales=np.ones(size),
        )
        with scanner_of(table, fit) as scanner, monkeypatch.context() as patched:
            fetch = RemoteBackend.rows
            patched.setattr(
                RemoteBackend, "rows", lambda *a, f=fetch: lengths.append(len(a[1])) or f(*a)
            )
            assert scanner.derivatives(scan)[1][0, 0] > 0
    assert lengths[2] < 4.5 * lengths[1] < 4.5**2 * lengths[0]
