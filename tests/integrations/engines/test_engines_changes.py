"""Tables that change, and a Ctrl-C that comes, while a release is under way."""

import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

import leakbound as lb
from leakbound import posterior, release
from leakbound.release._compile.passes import Passes
from test_engines_releases import COST, pending, publish, refusal

COUNT = [release.Count(name="n")]
FILL = "SELECT generate_series(1, 1000)"
PARTS = "CREATE TABLE v (x int) PARTITION BY RANGE (x); CREATE TABLE t PARTITION OF v DEFAULT"
VIEW = "CREATE TABLE t (x int); CREATE VIEW v AS SELECT * FROM t"
RELOAD = f"TRUNCATE t; INSERT INTO t {FILL}"
STAGE = f"INSERT INTO staged {FILL}"


@pytest.fixture
def ledger(tmp_path, seeded_noise):
    return lb.Ledger.create(tmp_path / "b.db", budget=COST, neighbors=lb.Neighbors.replace())


@pytest.fixture
def schema(postgres):
    postgres.run(
        "CREATE SCHEMA s; SET search_path = s; CREATE TABLE staged (x int);"
        f"CREATE ROLE narrow LOGIN PASSWORD '{postgres.password}';"
        "GRANT USAGE ON SCHEMA s TO narrow; GRANT SELECT (x) ON staged TO narrow"
    )
    yield
    postgres.run("RESET search_path; DROP SCHEMA s CASCADE; DROP ROLE narrow")


def wait_until(test):
    for _ in range(6000):
        if found := test():
            return found
        time.sleep(0.01)
    raise AssertionError("it never happened")


def while_replaced(postgres, change, work):
    """The change is committed once the work waits for its lock."""
    with ThreadPoolExecutor() as pool, psycopg.connect(postgres.url) as writer:
        writer.execute(f"SET search_path = s; {change}")
        future = pool.submit(work)
        waiting = "SELECT FROM pg_locks WHERE NOT granted"
        wait_until(lambda: future.done() or postgres.run(waiting).rowcount)
        writer.commit()
        return future.result()


@pytest.mark.usefixtures("schema")
@pytest.mark.parametrize(
    ("tables", "name", "change"),
    [
        ("CREATE TABLE t (x int)", "t", RELOAD),
        ("CREATE TABLE t (x int)", "t", "ALTER TABLE t ALTER x TYPE bigint"),
        ("CREATE TABLE t (x int)", "t", f"{STAGE}; DROP TABLE t; ALTER TABLE staged RENAME TO t"),
        (
            "CREATE TABLE t (x int)",
            "t",
            f"DROP TABLE t; CREATE TABLE t (x) AS {FILL}; GRANT SELECT (x) ON t TO narrow",
        ),
        (VIEW, "v", RELOAD),
        (VIEW, "v", f"{STAGE}; CREATE OR REPLACE VIEW v AS SELECT * FROM staged"),
        (PARTS, "v", RELOAD),
        (PARTS, "v", f"{STAGE}; DROP TABLE t; ALTER TABLE v ATTACH PARTITION staged DEFAULT"),
    ],
)
def test_a_table_that_is_being_replaced_is_not_read_as_empty(
    tables, name, change, postgres, ledger
):
    postgres.run(f"{tables}; INSERT INTO t {FILL}; GRANT SELECT (x) ON {name} TO narrow")
    place = {"engine": postgres.url.replace("curator", "narrow"), "table": f"s.{name}"}
    result = while_replaced(postgres, change, lambda: publish(ledger, COUNT, **place))
    assert result.queries["n"].rows[0].value == pytest.approx(1000, abs=50)


@pytest.mark.usefixtures("schema")
def test_a_table_replaced_behind_a_function_costs_nothing(postgres, ledger):
    postgres.run(
        "CREATE TABLE t (x int); CREATE FUNCTION f() RETURNS SETOF int STABLE LANGUAGE plpgsql "
        "AS 'BEGIN RETURN QUERY SELECT x FROM s.t; END'; CREATE VIEW v AS SELECT * FROM f()"
    )
    place = {"engine": postgres.url, "table": "s.v"}
    shown = while_replaced(postgres, RELOAD, lambda: refusal(ledger, COUNT, **place))
    assert ("was replaced" in shown, pending(ledger)) == (True, [])
    # A change that was rolled back leaves its mark in the catalog, and is no reason to refuse.
    postgres.run("BEGIN; ALTER VIEW v RENAME TO w; ROLLBACK")
    result = publish(ledger, COUNT, **place)
    assert result.queries["n"].rows[0].value == pytest.approx(1000, abs=50)


@pytest.mark.usefixtures("schema")
@pytest.mark.parametrize(
    "query",
    [
        *COUNT,
        release.Sum(name="n", column="x", clip=(100, 101), default=100),
        release.Mean(name="n", column="x", clip=(0, 9), default=0),
        release.SmoothMedian(name="n", column="x", clip=(0, 9), default=0),
        release.TrimmedMean(name="n", column="x", default=0),
        release.Posterior(
            name="n",
            model=posterior.GaussianMean(column="x", clip=(0, 9), min_rows=500, prior_scale=9),
        ),
    ],
)
def test_a_declared_size_is_checked_in_the_pass_that_rests_on_it(
    query, postgres, ledger, monkeypatch
):
    # A sequence is outside the snapshot, as the clock is.
    postgres.run(
        f"{STAGE}; CREATE SEQUENCE most START 1000; CREATE VIEW v AS "
        "SELECT x FROM staged WHERE x <= (SELECT last_value FROM most)"
    )
    run = Passes.run

    def run_as_the_view_shrinks(*arguments):
        postgres.run("SELECT setval('most', 900)")
        return run(*arguments)

    place = {"engine": postgres.url, "table": "s.v", "dataset_size": 1000}
    with monkeypatch.context() as patch:
        patch.setattr(Passes, "run", run_as_the_view_shrinks)
        shown = refusal(ledger, [query], **place)
    assert ("1,000 units that dataset_size" in shown, pending(ledger)) == (True, [])
    postgres.run("SELECT setval('most', 1000)")
    assert publish(ledger, [query], **place).status == "new"


@pytest.mark.parametrize("ending", ["?sslmode=s3cret", "%20s3cret", "?dbname=s3cret"])
def test_a_failure_to_connect_does_not_quote_the_rest_of_the_url(ending, postgres, ledger):
    shown = refusal(ledger, COUNT, engine=postgres.url + ending, table="t")
    assert ("cannot connect" in shown, "s3cret" in shown) == (True, False)


def test_ctrl_c_quietly_cancels_our_job_and_no_other(
    spark, ledger, tmp_path, cli, caplog, capsys, monkeypatch
):
    context, handler = spark.sparkContext, signal.getsignal(signal.SIGINT)
    endless = spark.range(10**15, numPartitions=1).where("hash(id) = 1")
    endless.createOrReplaceTempView("endless")
    (plan := tmp_path / "plan.toml").write_text(
        'format = 1\nname = "n"\ndata = {engine = "local[2]", table = "endless", '
        'neighbors = "replace"}\ncost = {epsilon = 1}\nquery = [{name = "n", kind = "count"}]'
    )
    active = context.statusTracker().getActiveJobsIds
    adding, run = threading.Event(), Passes.run
    monkeypatch.setattr(Passes, "run", lambda *arguments: adding.set() or run(*arguments))

    def anothers():
        context.addJobTag("anothers")
        endless.count()

    def press():
        wait_until(lambda: adding.is_set() and len(active()) == 2)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    with ThreadPoolExecutor() as pool:
        other = pool.submit(anothers)
        try:
            theirs = list(wait_until(lambda: list(active())))
            pool.submit(press)
            # The program's entry point turns this into the exit code 130.
            with pytest.raises(KeyboardInterrupt):
                cli(f"release {plan} --ledger {tmp_path / 'b.db'}")
            assert "Traceback" not in capsys.readouterr().err
            assert [record for record in caplog.records if record.exc_info] == []
            wait_until(lambda: list(active()) == theirs)
            assert not other.done()
        finally:
            context.cancelAllJobs()
    assert (signal.getsignal(signal.SIGINT), list(context.getJobTags())) == (handler, [])
    spark.catalog.dropTempView("endless")
