"""No private row stays under TMPDIR, however the process ends."""

import os
import signal
import subprocess
import sys
import time

import pytest

import leakbound as lb
from leakbound import release
from leakbound._data.backends.duckdb.backend import open_beside
from leakbound._data.columns import Column, Reading
from leakbound._data.scratch import scratch_folder
from leakbound._data.source import open_table

BUSY = """
import signal, sys, threading
from leakbound._data.backends.duckdb.backend import open_database

signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)

def work():
    with open_database() as database:
        (database.scratch / "rows.csv").write_text("private")
        print(flush=True)
        database.rows("SELECT sum(hash(range)) FROM range(1000000000000000)")

threading.Thread(target=work).start() if sys.argv[1] == "thread" else work()
"""


def ended(folder, place, number):
    command, environment = [sys.executable, "-c", BUSY, place], os.environ | {"TMPDIR": str(folder)}
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as child:
        try:
            child.stdout.readline()
            assert [path.name for path in folder.glob("*/*.csv")] == ["rows.csv"]
            child.send_signal(number)
            return child.wait(60)
        finally:
            child.kill()


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP", "SIGINT"])
def test_a_signal_removes_the_folder_and_still_ends_the_process(name, tmp_path):
    number = getattr(signal, name)
    assert (ended(tmp_path, "main", number), os.listdir(tmp_path)) == (-number, [])


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize(("place", "name"), [("thread", "SIGTERM"), ("main", "SIGKILL")])
def test_what_cannot_be_handled_is_swept_up_after(place, name, tmp_path):
    ended(tmp_path, place, getattr(signal, name))
    for _ in range(3000):
        if os.listdir(tmp_path):
            time.sleep(0.01)
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("handler", [signal.SIG_DFL, signal.SIG_IGN, print])
def test_the_programs_own_handler_is_kept(handler):
    before = signal.signal(signal.SIGTERM, handler)
    try:
        with scratch_folder() as folder, scratch_folder():
            assert (signal.getsignal(signal.SIGTERM) is handler) == (handler is not signal.SIG_DFL)
            assert folder.stat().st_mode & 0o777 == 0o700
        assert (signal.getsignal(signal.SIGTERM), folder.exists()) == (handler, False)
    finally:
        signal.signal(signal.SIGTERM, before)


def test_a_missing_tmpdir_is_refused_before_the_charge(tmp_path, monkeypatch):
    cost = lb.PureDP(epsilon=1)
    ledger = lb.Ledger.create(tmp_path / "b.db", budget=cost)
    monkeypatch.setenv("TMPDIR", str(tmp_path / "unmounted"))
    with pytest.raises(lb.LeakboundError, match=r"TMPDIR \(.*unmounted\) cannot be used"):
        release.Table({"x": [1]}).release(
            [release.Count(name="n")], cost=cost, ledger=ledger, name="a"
        )
    assert ledger.charges == ()


def test_a_session_beside_a_database_has_none_of_its_tables():
    with open_table({"x": [1, 2]}, [Column("x", "number")], Reading()) as database:
        names = "SELECT table_name FROM information_schema.tables"
        assert database.rows(names)
        with open_beside(database) as beside:
            assert beside.rows(names) == []
            assert beside.rows("SELECT current_setting('TimeZone')") == [("UTC",)]
