"""The ledger's rules, and that no race, kill or damage gets around them."""

import contextlib
import itertools
import json
import math
import multiprocessing
import os
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from fractions import Fraction

import pytest

import leakbound as lb
from every_mechanism import EVERY_MECHANISM
from leakbound import release
from leakbound._ledger import store
from leakbound._ledger.costs import bill_of
from leakbound.release._workload.workload import Workload

RUN = lb.dpsgd(noise_multiplier=1.1, sample_rate=0.004, steps=1000)
APPROXIMATE = lb.ApproxDP(epsilon=3, delta=1e-5)
TENTH = lb.PureDP(epsilon=0.1)
COUNT = [release.Count(name="n")]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a budget?#.db"


@pytest.fixture
def table(tmp_path):
    (tmp_path / "t.csv").write_text("a,b\n" + "1,2\n" * 100)
    return release.Table(tmp_path / "t.csv")


@pytest.mark.parametrize(
    ("budget", "mechanism", "times"),
    [
        (lb.PureDP(epsilon=1), lb.Declared(TENTH), 10),
        (lb.PureDP(epsilon=0.3), lb.Laplace(scale=10), 3),
        (lb.ApproxDP(epsilon=1, delta=1e-6), lb.DiscreteLaplace(scale=30).repeated(10), 3),
        (lb.ZCDP(rho=0.3), lb.Declared(lb.ZCDP(rho=0.1)), 3),
        (lb.ZCDP(rho=0.5), lb.Gaussian(sigma=3), 9),
        (lb.GDP(mu=0.3), lb.Declared(lb.GDP(mu=0.1)), 9),
        (lb.RenyiDP(order=4, divergence=0.7), lb.Declared(lb.RenyiDP(order=4, divergence=0.1)), 7),
    ],
)
def test_typed_numbers_fill_a_budget_exactly_and_then_it_is_spent(budget, mechanism, times, path):
    ledger = lb.Ledger.create(path, budget=budget)
    for number in range(times):
        ledger.charge(mechanism, name=str(number))
    with pytest.raises(lb.BudgetExceeded, match="nothing was charged"):
        lb.Ledger.open(path).charge(lb.Laplace(scale=1e150), name="a crumb")
    assert len(ledger.charges) == times
    assert 0 in vars(ledger.remaining).values()


def test_what_a_mechanism_costs_against_each_budget(tmp_path):
    def cost(budget, mechanism, **delta):
        ledger = lb.Ledger.create(tmp_path / f"{len(os.listdir(tmp_path))}.db", budget=budget)
        return ledger.charge(mechanism, name="a", **delta).cost

    training = cost(APPROXIMATE, RUN, delta=1e-6)
    assert (training.epsilon, training.delta) == (
        pytest.approx(lb.account(RUN).epsilon(1e-6).upper),
        1e-6,
    )
    declared = lb.ApproxDP(epsilon=0.1, delta=1e-9)
    assert cost(APPROXIMATE, lb.Declared(declared), delta=1e-9) == declared
    assert cost(lb.ZCDP(rho=9), lb.Declared(lb.PureDP(epsilon=1))).rho == pytest.approx(
        math.tanh(0.5)
    )
    assert cost(lb.GDP(mu=99), RUN).mu == pytest.approx(1000**0.5 / 1.1)
    assert cost(
        lb.RenyiDP(order=8, divergence=9), lb.Gaussian(sigma=2)
    ).divergence == pytest.approx(1)


@pytest.mark.parametrize("name", EVERY_MECHANISM)
@pytest.mark.slow
def test_any_mechanism_can_be_charged(name, path):
    mechanism = EVERY_MECHANISM[name]
    budget = lb.ApproxDP(epsilon=100, delta=1e-5)
    ledger = lb.Ledger.create(path, budget=budget, neighbors=mechanism.neighbors)
    cost = ledger.charge(mechanism, name=name, delta=1e-6).cost
    assert cost.epsilon >= lb.account(mechanism).epsilon(1e-6).lower


@pytest.mark.parametrize(
    ("budget", "mechanism", "words"),
    [
        (lb.PureDP(epsilon=9), lb.Gaussian(sigma=9), "infinite.*Gaussian noise"),
        (lb.ApproxDP(epsilon=9, delta=0), RUN, "infinite.*no finite epsilon"),
        (APPROXIMATE, lb.Declared(lb.RenyiDP(order=2, divergence=0.1)), "give the charge a delta"),
        (
            lb.ZCDP(rho=9),
            lb.Declared(lb.ApproxDP(epsilon=0, delta=1e-30)),
            "infinite.*epsilon and delta",
        ),
        (lb.GDP(mu=9), lb.Declared(lb.ZCDP(rho=0.01)), "infinite.*zCDP"),
        (
            lb.RenyiDP(order=9, divergence=9),
            lb.Declared(lb.RenyiDP(order=8, divergence=1)),
            "lower order",
        ),
        (APPROXIMATE, lb.Declared(TENTH, neighbors=lb.Neighbors.replace()), "the ledger hides"),
        (APPROXIMATE, lb.approx.clt(RUN), "an estimate"),
    ],
)
def test_a_charge_is_refused_with_the_reason(budget, mechanism, words, path):
    ledger = lb.Ledger.create(path, budget=budget)
    with pytest.raises(lb.LeakboundError, match=words):
        ledger.charge(mechanism, name="a")
    assert ledger.charges == ()


def test_delta_runs_out_by_itself_and_a_name_is_charged_once(path):
    ledger = lb.Ledger.create(path, budget=APPROXIMATE)
    ledger.charge(RUN, name="'); DROP TABLE charges; --", delta=1e-5)
    with pytest.raises(lb.BudgetExceeded):
        ledger.charge(RUN, name="again", delta=1e-12)
    with pytest.raises(ValueError, match="charged already"):
        ledger.charge(lb.Declared(TENTH), name="'); DROP TABLE charges; --")


def test_create_refuses_an_existing_file_and_open_a_missing_one(path):
    with pytest.raises(lb.LeakboundError, match="no such ledger"):
        lb.Ledger.open(path)
    path.write_text("mine")
    with pytest.raises(lb.LeakboundError, match="exists already"):
        lb.Ledger.create(path, budget=APPROXIMATE)
    assert (path.read_text(), os.listdir(path.parent)) == ("mine", [path.name])


def test_a_stored_result_is_returned_for_nothing_and_another_plan_is_refused(path, table):
    ledger = lb.Ledger.create(path, budget=TENTH)
    first = table.release(COUNT, cost=TENTH, ledger=ledger, name="a")
    table._data.location.file.unlink()
    again = table.release([release.Count(name="n", weight=1)], cost=TENTH, ledger=ledger, name="a")
    assert (first.status, again.status, again.queries) == ("new", "stored", first.queries)
    with pytest.raises(ValueError, match="another plan"):
        table.release(
            [release.Count(name="n", where={"a": 1})], cost=TENTH, ledger=ledger, name="a"
        )
    with pytest.raises(lb.BudgetExceeded):
        table.release(COUNT, cost=TENTH, ledger=ledger, name="b")
    assert ledger.spent == TENTH


@pytest.mark.slow
def test_a_plan_costs_what_it_declares_or_else_what_its_noise_does(tmp_path, table):
    def charged(budget, cost, queries=COUNT):
        ledger = lb.Ledger.create(tmp_path / f"{len(os.listdir(tmp_path))}.db", budget=budget)
        table.release(queries, cost=cost, ledger=ledger, name="a")
        return ledger.spent

    cost = lb.ApproxDP(epsilon=0.3, delta=1e-6)
    assert charged(APPROXIMATE, cost) == lb.ApproxDP(epsilon=0.3, delta=0)
    keys = [release.Count(name="n", by={"a": "private"})]
    assert charged(APPROXIMATE, cost, keys) == lb.ApproxDP(epsilon=0.3, delta=5e-7)
    many = [release.Count(name=str(at), where={"a": at}) for at in range(20)]
    assert charged(APPROXIMATE, cost, many) == cost
    assert charged(APPROXIMATE, TENTH) == lb.ApproxDP(epsilon=0.1, delta=0)
    assert charged(lb.GDP(mu=1), lb.GDP(mu=0.3)) == lb.GDP(mu=0.3)
    assert charged(lb.ZCDP(rho=1), TENTH).rho == pytest.approx(0.1 * math.tanh(0.05))
    with pytest.raises(ValueError, match="partition selection"):
        charged(lb.ZCDP(rho=1), cost, keys)


def test_the_first_stored_result_wins(path, table, monkeypatch):
    ledger, draw, rivals = lb.Ledger.create(path, budget=TENTH), Workload.add_noise, []

    def overtaken(workload, exact, *others):
        monkeypatch.setattr(Workload, "add_noise", draw)
        assert ledger.charges[0].pending
        rivals.append(table.release(COUNT, cost=TENTH, ledger=ledger, name="a"))
        return draw(workload, {statistic: {(): 10**9} for statistic in exact}, *others)

    monkeypatch.setattr(Workload, "add_noise", overtaken)
    result = table.release(COUNT, cost=TENTH, ledger=ledger, name="a")
    assert (result.status, result.queries) == ("stored", rivals[0].queries)


def sql(statement):
    def damage(path):
        with closing(sqlite3.connect(path)) as connection, connection:
            connection.execute(statement)

    return damage


DAMAGES = {
    "newer": (sql("PRAGMA user_version = 3"), "upgrade leakbound"),
    "another program's": (sql("PRAGMA application_id = 7"), "not a leakbound ledger"),
    "a charge lost": (sql("DELETE FROM charges"), "damaged"),
    "the total changed": (sql("UPDATE ledger SET spent = '{}'"), "damaged"),
    "a pool added": (sql("UPDATE ledger SET pool = '{}'"), "damaged"),
    "a result lost": (sql("UPDATE charges SET result_digest = NULL"), "damaged"),
    "a table lost": (sql("DROP TABLE charges"), "damaged"),
    "a digit changed": (
        lambda p: p.write_bytes(p.read_bytes().replace(b"1/10", b"1/90")),
        "damaged",
    ),
    "not UTF-8": (lambda p: p.write_bytes(p.read_bytes().replace(b"1/10", b"1/\xff0")), "damaged"),
    "a result changed": (sql("UPDATE texts SET text = text || ' '"), "damaged"),
    "cut short": (lambda p: p.write_bytes(p.read_bytes()[:5000]), "damaged"),
    "empty": (lambda p: p.write_bytes(b""), "not a leakbound ledger"),
    "text": (lambda p: p.write_text("epsilon = 3\n" * 99), "not a leakbound ledger"),
}


@pytest.mark.parametrize("kind", DAMAGES)
def test_a_damaged_or_newer_file_is_refused_and_left_untouched(kind, path, table):
    damage, words = DAMAGES[kind]
    ledger = lb.Ledger.create(path, budget=lb.PureDP(epsilon=1))
    table.release(COUNT, cost=TENTH, ledger=ledger, name="a")
    damage(path)
    before = path.read_bytes()
    for opened in (lambda: lb.Ledger.open(path), lambda: ledger):
        with pytest.raises(lb.LeakboundError, match=words):
            table.release(COUNT, cost=TENTH, ledger=opened(), name="a")
    assert path.read_bytes() == before


def forked(job, *arguments):
    """One fresh interpreter forks the workers, since this one has threads and importing is slow."""
    code = f"import test_ledger; test_ledger.{job.__name__}(*{arguments!r})"
    folders = os.pathsep.join([os.path.dirname(__file__), *sys.path])
    environment = {**os.environ, "PYTHONPATH": folders, "OMP_NUM_THREADS": "1"}
    done = subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, timeout=170
    )
    assert done.returncode == 0, done.stderr.decode()
    return [json.loads(line) for line in done.stdout.splitlines()]


def race(path, data, kind):
    context = multiprocessing.get_context("fork")
    start, cost = context.Barrier(16), lb.Share(1 / 30) if kind == "pool" else TENTH
    import leakbound._data.source
    import leakbound.release._compile.passes  # noqa: F401

    def work(number):
        ledger, admitted = lb.Ledger.open(path), 0
        start.wait()
        shared = release.Table(data).release(COUNT, cost=cost, ledger=ledger, name="shared")
        for _ in range(5):
            with contextlib.suppress(lb.BudgetExceeded):
                ledger.charge(cost if kind == "pool" else lb.Declared(cost))
                admitted += 1
        os.write(
            1, f'[{admitted}, {shared.queries["n"].rows[0].value}, "{shared.status}"]\n'.encode()
        )

    workers = [context.Process(target=work, args=[number]) for number in range(16)]
    for step in ("start", "join"):
        for worker in workers:
            getattr(worker, step)()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.slow
@pytest.mark.parametrize("kind", ["sum", "pool"])
def test_sixteen_processes_cannot_overspend(kind, path, table):
    ledger = lb.Ledger.create(path, budget=APPROXIMATE if kind == "pool" else lb.PureDP(epsilon=3))
    admitted, values, statuses = zip(
        *forked(race, str(path), str(table._data.location.file), kind), strict=True
    )
    assert (len(admitted), sum(admitted), len(set(values)), statuses.count("new")) == (16, 29, 1, 1)
    assert (ledger.spent, len(ledger.charges), ledger.remaining.epsilon) == (ledger.budget, 30, 0)


def race_to_open(path):
    """Typed charges shrink what a pool would take, while others try to open it."""
    context = multiprocessing.get_context("fork")
    start = context.Barrier(12)

    def work(number):
        ledger = lb.Ledger.open(path)
        start.wait()
        for turn in range(6):
            with contextlib.suppress(lb.BudgetExceeded):
                is_typed = turn < number % 3 + 1
                ledger.charge(lb.Declared(TENTH) if is_typed else lb.Gaussian(sigma=10))

    workers = [context.Process(target=work, args=[number]) for number in range(12)]
    for step in ("start", "join"):
        for worker in workers:
            getattr(worker, step)()
    assert [worker.exitcode for worker in workers] == [0] * 12


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.slow
def test_a_race_to_open_the_pool_leaves_one_pool_of_what_was_left(path):
    ledger = lb.Ledger.create(path, budget=APPROXIMATE)
    forked(race_to_open, str(path))
    shares = [charge.share for charge in ledger.charges]
    (first,) = (at for at, charge in enumerate(ledger.charges) if charge.opened_pool)
    assert [share is None for share in shares] == [at < first for at in range(len(shares))]
    assert ledger.pool.budget == lb.ApproxDP(epsilon=(30 - first) / 10, delta=1e-5)
    assert 1 - sum(shares[first:]) == pytest.approx(ledger.pool.left)
    assert 0 <= ledger.pool.left < max(shares[first:])


KILLED = {"sum": (TENTH, TENTH), "pool": (APPROXIMATE, lb.Share(1))}
"""A budget, and a cost that takes all of it."""


def die_at_each_statement(folder, data, kind):
    """SQLite writes a changed page to the file at once, so that a kill leaves it half changed."""
    import leakbound._data.source
    import leakbound.release._compile.passes  # noqa: F401

    connect, (budget, cost) = sqlite3.connect, KILLED[kind]
    for fatal in itertools.count():
        path = f"{folder}/{fatal}.db"
        lb.Ledger.create(path, budget=budget)
        if not (child := os.fork()):
            statements = itertools.count()

            def trace(statement, fatal=fatal, statements=statements):
                is_step = not statement.startswith(("PRAGMA", "SELECT"))
                if is_step and next(statements) == fatal:
                    os.kill(os.getpid(), signal.SIGKILL)

            def traced(*arguments, trace=trace, **options):
                connection = connect(*arguments, **options)
                connection.executescript("PRAGMA cache_size = 1; PRAGMA cache_spill = 1")
                connection.set_trace_callback(trace)
                return connection

            store.sqlite3.connect = traced
            result = release.Table(data).release(
                COUNT, cost=cost, ledger=lb.Ledger.open(path), name="a"
            )
            os.write(1, f"[{fatal}, {result.queries['n'].rows[0].value}]\n".encode())
            os._exit(0)
        if not os.WIFSIGNALED(os.waitpid(child, 0)[1]):
            return


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.slow
@pytest.mark.parametrize("kind", KILLED)
def test_after_a_kill_a_second_run_completes_the_release_for_one_charge(kind, tmp_path, table):
    data, (budget, cost), states = str(table._data.location.file), KILLED[kind], []
    ((last, shown),) = forked(die_at_each_statement, str(tmp_path), data, kind)
    for fatal in range(last + 1):
        ledger = lb.Ledger.open(tmp_path / f"{fatal}.db")
        states.append([charge.pending for charge in ledger.charges])
        # The pool and the charge that opens it are on the disk together, or neither is.
        assert bool(ledger.pool) == (kind == "pool" and bool(ledger.charges))
        result = table.release(COUNT, cost=cost, ledger=ledger, name="a")
        assert [charge.pending for charge in ledger.charges] == [False]
        assert (ledger.spent, ledger.remaining.epsilon) == (budget, 0)
    assert [state for state, _ in itertools.groupby(states)] == [[], [True], [False]]
    assert (result.status, result.queries["n"].rows[0].value) == ("stored", shown)


def test_the_commands(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lb.Plan(parts={"run": RUN}, name="training", delta=1e-6).save("run.toml")
    assert cli("ledger init b.db --epsilon 1 --delta 1e-5 --json").json["charges"] == []
    cli("ledger init b.db --epsilon 9").assert_refused("exists already")
    cli("ledger init c.db --delta 1e-5").assert_refused("give one level")
    cli("ledger show c.db").assert_refused("no such ledger")
    assert cli("ledger charge b.db run.toml --json").json["charged"]["name"] == "training"
    cli("ledger charge b.db run.toml").assert_refused("charged already")
    assert cli("ledger charge b.db --name poll --epsilon 0.1 --delta 2e-6").code == 0
    over = cli("ledger charge b.db --name big --rho 0.5 --delta 1e-6")
    assert (over.code, over.out, "is left" in over.err) == (1, "", True)
    shown = cli("ledger show b.db --json").json
    assert (shown["remaining"]["delta"], shown["charges"][1]["cost"]) == (
        7e-6,
        {"epsilon": 0.1, "delta": 2e-6},
    )
    assert "poll" in cli("ledger show b.db").out


def test_the_order_of_the_keys_is_part_of_the_plan(path, table):
    ledger = lb.Ledger.create(path, budget=TENTH)
    first, second = (
        [release.Linear(name="q", by=dict.fromkeys(order, (1, 2)), matrix=[[0, 1, 0, 0]])]
        for order in ("ab", "ba")
    )
    table.release(first, cost=TENTH, ledger=ledger, name="a")
    with pytest.raises(ValueError, match="another plan"):
        table.release(second, cost=TENTH, ledger=ledger, name="a")


def filled(path, count):
    """In one transaction, since each of its own would wait for the disk."""
    ledger, crumb = lb.Ledger.create(path, budget=lb.PureDP(epsilon=100)), lb.Laplace(scale=1000)
    with ledger._transaction(writing=True) as file:
        for number in range(count):
            ledger._add(file, str(number), lambda _: [{"epsilon": Fraction(1, 1000)}], crumb, None)
    return ledger


@pytest.mark.slow
def test_opening_and_charging_take_no_more_steps_on_a_long_ledger(tmp_path, monkeypatch, cli):
    connect, steps = sqlite3.connect, []

    def counted(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_progress_handler(lambda: steps.append(1), 1)
        return connection

    def work(count):
        filled(path := tmp_path / f"{count}.db", count)
        steps.clear()
        assert cli(f"ledger charge {path} --name last --epsilon 1").code == 0
        assert lb.Ledger.open(path).spent.epsilon == 1 + count / 1000
        return len(steps)

    monkeypatch.setattr(store.sqlite3, "connect", counted)
    assert 0 < work(3000) <= work(250) < 2000


def test_a_pooled_charge_takes_no_more_steps_on_a_long_ledger(tmp_path, monkeypatch):
    connect, steps, crumb = sqlite3.connect, [], lb.Gaussian(sigma=1000)
    bill = bill_of(crumb, APPROXIMATE, None)

    def counted(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_progress_handler(lambda: steps.append(1), 1)
        return connection

    def work(count):
        ledger = lb.Ledger.create(tmp_path / f"{count}.db", budget=APPROXIMATE)
        with ledger._transaction(writing=True) as file:
            for number in range(count):
                ledger._add(file, str(number), bill, crumb, None)
        with monkeypatch.context() as patch:
            patch.setattr(store.sqlite3, "connect", counted)
            steps.clear()
            assert ledger.charge(crumb).name == f"charge {count + 1}"
        return len(steps)

    assert 0 < work(1000) <= work(10) < 1000


def test_damage_deep_in_a_long_ledger_frees_no_budget_and_is_found_by_listing(path):
    filled(path, 250)
    sql("DELETE FROM charges WHERE number = 7")(path)
    assert lb.Ledger.open(path).spent.epsilon == 0.25
    with pytest.raises(lb.LeakboundError, match="damaged"):
        len(lb.Ledger.open(path).charges)


def test_a_total_of_many_unlike_fractions_stays_short_and_never_low(path):
    ledger, crumb = lb.Ledger.create(path, budget=TENTH), lb.Laplace(scale=1e17)
    costs = [Fraction(1, 10**16 + number) for number in range(600)]
    with ledger._transaction(writing=True) as file:
        for number, cost in enumerate(costs):
            ledger._add(file, str(number), lambda _, cost=cost: [{"epsilon": cost}], crumb, None)
        total = file.spent["epsilon"]
    assert 0 < total - sum(costs) < Fraction(1, 10**600)
    assert total.denominator.bit_length() <= 8192


@pytest.mark.slow
@pytest.mark.parametrize("lock", ["BEGIN EXCLUSIVE", "BEGIN IMMEDIATE", "BEGIN"])
def test_ctrl_c_ends_the_wait_for_a_lock(lock, path, monkeypatch, request):
    # A job in the background starts with this signal ignored.
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, usual))
    ledger, connect = lb.Ledger.create(path, budget=TENTH), sqlite3.connect
    press = threading.Timer(0.3, signal.pthread_kill, [threading.get_ident(), signal.SIGINT])
    with closing(connect(path, isolation_level=None)) as other:
        other.execute(lock)
        other.execute("SELECT * FROM ledger").fetchall()
        press.start()
        with pytest.raises(KeyboardInterrupt):
            ledger.charge(lb.Declared(TENTH), name="a")
        monkeypatch.setattr(store, "_WAIT_SECONDS", 0)
        with pytest.raises(lb.LeakboundError, match="cannot be used just now"):
            ledger.charge(lb.Declared(TENTH), name="a")
    with ledger._transaction() as file:
        # Python sees no signal while SQLite itself waits, which it does for these milliseconds.
        assert (len(file), file._db.execute("PRAGMA busy_timeout").fetchone()) == (0, (100,))


def test_only_its_owner_can_read_a_new_ledger(path):
    lb.Ledger.create(path, budget=TENTH)
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_rho_budget_is_charged_the_rho_that_the_accountant_reports(tmp_path):
    shuffled = lb.ShuffledReports(epsilon=2, reports=1000)
    ledger = lb.Ledger.create(
        tmp_path / "b.db", budget=lb.ZCDP(rho=0.1), neighbors=shuffled.neighbors
    )
    rho = lb.account(shuffled).rho()
    assert rho.lower <= ledger.charge(shuffled).cost.rho == pytest.approx(rho.upper)
