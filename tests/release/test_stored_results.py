"""A stored result is never passed off as that of other data, and no output destroys a file."""

import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest

import leakbound as lb
from leakbound import release
from leakbound._core.files import write_text
from leakbound.release._workload.workload import Workload

PEOPLE, COST = lb.Neighbors.add_remove(unit="person"), lb.PureDP(epsilon=1e5)
SUM = [release.Sum(name="s", column="x", clip=(0, 9), max_rows=1)]
JANUARY, FEBRUARY = "person,x\n1,1.5\n2,4\n3,\n", "person,x\n1,1.5\n2,5\n3,\n"
PLAN = """format = 1
name = "a"
cost = { epsilon = 1e5 }
query = [{ name = "s", kind = "sum", column = "x", clip = [0, 9], max_rows = 1 }]
[data]
unit = "person"
path = "jan.csv"
"""
RUN = "release plan.toml --ledger b.db"


@pytest.fixture(autouse=True)
def ledger(tmp_path, monkeypatch, seeded_noise):
    monkeypatch.chdir(tmp_path)
    for name, text in {"jan.csv": JANUARY, "feb.csv": FEBRUARY, "plan.toml": PLAN}.items():
        Path(name).write_text(text)
    return lb.Ledger.create("b.db", budget=lb.PureDP(epsilon=2e5), neighbors=PEOPLE)


def run(data, name="a", **reading):
    table = release.Table(data, neighbors=PEOPLE, **reading)
    return table.release(SUM, cost=COST, ledger=lb.Ledger.open("b.db"), name=name)


def test_other_data_are_refused_with_both_ways_out(cli, ledger):
    first = cli(f"{RUN} --json").json
    cli(f"{RUN} --data feb.csv --output out.csv").assert_refused(
        "other data", "new name", "to see the stored result"
    )
    same = cli(f"{RUN} --json")
    assert (same.json, "warning" in same.err) == (first | {"status": "stored"}, False)
    Path("jan.csv").write_text(FEBRUARY)
    cli(RUN).assert_refused("other data")
    Path("jan.csv").write_text("person,y\n1,2\n")
    cli(RUN).assert_refused("no column")
    assert (len(ledger.charges), Path("out.csv").exists()) == (1, False)

    Path("jan.csv").unlink()
    for plan in (PLAN, PLAN.replace('path = "jan.csv"', "")):
        Path("plan.toml").write_text(plan)
        gone = cli(f"{RUN} --json")
        assert (gone.json, "not compared" in gone.err) == (same.json, True)


@pytest.mark.parametrize(
    "cells",
    [
        {"person": [1, 2, 3], "x": [4, 1.5, None]},
        {"person": [1, 2, 4], "x": [1.5, 4, None]},
        {"person": [1, 2, 3], "x": [1.5, 4, 0]},
        {"person": [1, 2, 3, 2, 2], "x": [1.5, 4, None, 4, 4]},
        {"person": [1, 2], "x": [1.5, 4]},
    ],
)
def test_any_change_to_a_cell_that_is_read_makes_other_data(cells):
    run("jan.csv")
    with pytest.raises(ValueError, match="other data"):
        run(pd.DataFrame(cells))


def test_the_same_cells_in_another_form_are_the_same_data():
    first = run("jan.csv")
    Path("saved.csv").write_text('X;note;Person\r\n;c;3\r\n4,0;b;2\r\n"1,5";a;1\r\n')
    frame = pd.DataFrame({"person": ["2", "1", "3"], "x": [4, 1.5, None]})
    frame.to_parquet("t.parquet")
    frame.to_excel("t.xlsx", index=False)
    for data in ("saved.csv", "t.parquet", "t.xlsx", frame):
        again = run(data)
        assert (again.status, again.queries) == ("stored", first.queries)


@pytest.mark.parametrize("reading", [{"encoding": "cp1250"}, {"date_order": "dmy"}])
def test_an_option_that_leaves_the_cells_alone_can_come_and_go(reading):
    run("jan.csv")
    run("jan.csv", "b", **reading)
    assert (run("jan.csv", **reading).status, run("jan.csv", "b").status) == ("stored", "stored")
    with pytest.raises(ValueError, match="other data"):
        run("feb.csv", **reading)


def test_a_pending_release_belongs_to_the_data_that_complete_it(ledger, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Workload, "add_noise", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            run("jan.csv")
    assert run("feb.csv").queries["s"].rows[0].value == pytest.approx(6.5, abs=0.01)
    with pytest.raises(ValueError, match="other data"):
        run("jan.csv")
    assert ledger.spent == COST


def test_a_rival_that_stores_first_from_other_data_is_not_passed_off(monkeypatch):
    draw = Workload.add_noise

    def overtaken(*arguments):
        monkeypatch.setattr(Workload, "add_noise", draw)
        run("feb.csv")
        return draw(*arguments)

    monkeypatch.setattr(Workload, "add_noise", overtaken)
    with pytest.raises(ValueError, match="other data"):
        run("jan.csv")


@pytest.mark.slow
def test_a_fingerprint_is_salted_and_never_shown(cli):
    shown = [cli(f"{RUN} --json --output out.json"), cli(f"{RUN} --data feb.csv")]
    run("jan.csv", "b")
    shown.append(cli("ledger show b.db --json --report r.html"))
    with closing(sqlite3.connect("b.db")) as db:
        marks = [mark.split(":")[1:] for (mark,) in db.execute("SELECT fingerprint FROM charges")]
    secrets = {*marks[0], *marks[1]}
    text = repr(shown) + Path("out.json").read_text() + Path("r.html").read_text("utf-8")
    assert (len(secrets), [one for one in secrets if one[:12] in text]) == (4, [])


def test_the_plans_own_table_is_no_output(cli, ledger):
    os.symlink("jan.csv", "link.html")
    for flags in ("--output jan.csv", "--output feb.csv", "--report link.html"):
        cli(f"{RUN} --data feb.csv {flags}").assert_refused("one of the inputs")
    lb.Ledger.create("other.json", budget=COST)
    cli(f"{RUN} --output other.json").assert_refused("--output", "is a ledger")
    assert (Path("jan.csv").read_text(), ledger.charges) == (JANUARY, ())


def test_saving_replaces_neither_the_source_nor_a_ledger(ledger):
    os.link("jan.csv", "alias.csv")
    other = lb.Ledger.create("other.json", budget=COST)
    for result in (run("jan.csv"), run("jan.csv")):
        for name in ("jan.csv", "alias.csv", "other.json"):
            for saved in (result, lb.report(result)):
                with pytest.raises(ValueError, match=r"one of the inputs|is a ledger"):
                    saved.save(name)
    for name in ("b.db", "jan.csv", "plan.toml"):
        with pytest.raises(ValueError, match="is not a page"):
            lb.report(ledger).save(name)
    assert (Path("jan.csv").read_text(), other.charges, ledger.spent) == (JANUARY, (), COST)


@pytest.mark.parametrize(
    "flag",
    [
        "--output out.csv",
        "--output out.json",
        pytest.param("--report out.html", marks=pytest.mark.slow),
    ],
)
def test_a_dry_run_replaces_only_a_dry_run(flag, cli):
    assert [cli(f"{RUN} {flag}{dry}").code for dry in (" --dry-run", " --dry-run", "")] == [0] * 3
    result = (file := Path(flag.split()[1])).read_bytes()
    cli(f"{RUN} {flag} --dry-run").assert_refused("a dry run replaces only")
    assert file.read_bytes() == result


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666])
def test_a_rewrite_keeps_the_mode_and_the_link(mode):
    (file := Path("kept.json")).write_text("old")
    file.chmod(mode)
    os.symlink(file, "link.json")
    before = set(os.listdir())
    run("jan.csv").save("link.json")
    assert json.loads(file.read_text())["name"] == "a"
    assert (file.stat().st_mode & 0o777, os.path.islink("link.json")) == (mode, True)
    assert set(os.listdir()) == before


def test_a_new_file_has_the_usual_mode_and_a_loop_of_links_is_refused():
    write_text(Path("new.txt"), "a")
    assert Path("new.txt").stat().st_mode == Path("jan.csv").stat().st_mode
    os.symlink("loop", "loop")
    with pytest.raises(ValueError, match="cannot be written"):
        write_text(Path("loop"), "a")
