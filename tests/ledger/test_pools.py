"""Pools: what fits in one, how it opens, and that no adaptive analyst gets past the budget."""

import math
import random
import shutil
from contextlib import suppress
from fractions import Fraction
from functools import cache
from itertools import count
from pathlib import Path

import mpmath
import numpy as np
import pytest

import leakbound as lb
from every_mechanism import EVERY_MECHANISM
from leakbound import release
from leakbound._core.checks import as_typed
from leakbound._ledger.balance import Balance, payment
from leakbound._ledger.costs import bill_of
from leakbound._ledger.pool import DIVERGENCE, PoolTerms, pure_divergence
from leakbound.release import _steps
from leakbound.release._workload.workload import Workload

BUDGET = lb.ApproxDP(epsilon=3, delta=1e-5)
TABLE = release.Table({"a": [1, 2] * 2000})
COUNT, KEYS = [release.Count(name="n")], [release.Count(name="n", by={"a": "private"})]


@pytest.fixture
def new(tmp_path):
    numbers = count()
    return lambda budget=BUDGET, **more: lb.Ledger.create(
        tmp_path / f"{next(numbers)}.db", budget=budget, **more
    )


def declared(epsilon, delta=0):
    return lb.Declared(lb.ApproxDP(epsilon=epsilon, delta=delta))


def until_refused(pay):
    with suppress(lb.BudgetExceeded):
        for done in range(1000):
            pay(str(done))
    return done


def test_at_least_170_gaussian_queries_fit_where_15_would_by_adding(new):
    ledger, query = new(), lb.Gaussian(sigma=20)
    assert until_refused(lambda name: ledger.charge(query, name=name)) == 175
    assert lb.account(query.repeated(175)).epsilon(1e-5).upper < 3
    assert [charge.name for charge in ledger.charges if charge.opened_pool] == ["0"]
    assert (ledger.spent, ledger.pool.budget, ledger.pool.opened_by) == (BUDGET, BUDGET, "0")


@pytest.mark.parametrize("epsilon", ["1/1000", "1/10", "3", "50", "10000"])
@pytest.mark.parametrize("delta", ["1e-100", "1e-9", "1e-5", "3/10"])
def test_the_capacity_gives_the_delta_and_no_order_holds_much_more(epsilon, delta):
    terms = PoolTerms.of(Fraction(epsilon), Fraction(delta))
    with mpmath.workdps(60):
        eps, rest, most = (
            mpmath.mpf(x.numerator) / x.denominator
            for x in (terms.epsilon, terms.delta - terms.slack, terms.capacity)
        )

        def log_delta(order, divergence):
            tilt = order - 1
            return tilt * (divergence - eps) + order * mpmath.log(tilt / order) - mpmath.log(tilt)

        order = mpmath.mpf(terms.order)
        assert log_delta(order, most) <= mpmath.log(rest)
        for other in (1 + (order - 1) * factor for factor in (0.1, 0.5, 0.9, 1.1, 2, 10)):
            assert log_delta(other, 1.001 * most * other / order) > mpmath.log(rest)


@pytest.mark.parametrize("order", [1.001, 2.0, 7.64, 3e4])
@pytest.mark.parametrize("epsilon", ["1e-120", "1e-9", "0.01", "1", "70", "1000"])
def test_a_typed_epsilon_costs_the_divergence_of_randomized_response(epsilon, order):
    found = pure_divergence(Fraction(epsilon), order)
    with mpmath.workdps(400):
        eps, alpha = mpmath.mpf(epsilon), mpmath.mpf(order)
        moment = (mpmath.exp(alpha * eps) + mpmath.exp((1 - alpha) * eps)) / (1 + mpmath.exp(eps))
        exact = mpmath.log(moment) / (alpha - 1)
        ratio = mpmath.mpf(found.numerator) / found.denominator / exact
        assert ratio > 1 - mpmath.mpf("1e-150")
        assert ratio < 1.001 or epsilon == "1e-120"


LOSSES = np.arange(-1000, 1501) / 100


def greatest_delta(start, moves):
    """By backward induction, over every analyst who sees the privacy loss before each choice.

    `moves` gives each admitted release, as (mu, epsilon, delta), and the state that it leads to.
    """

    @cache
    def value(state):
        best = np.maximum(-np.expm1(BUDGET.epsilon - LOSSES), 0)
        for (mu, epsilon, delta), after in moves(state):
            later = value(after)
            if mu:
                weights = np.exp(-(((np.arange(-500, 501) / 100 + mu * mu / 2) / mu) ** 2) / 2)
                later = np.convolve(np.pad(later, 500, "edge"), weights / weights.sum(), "valid")
            truth = 1 / (1 + math.exp(-epsilon))
            up, down = (np.interp(LOSSES + step, LOSSES, later) for step in (epsilon, -epsilon))
            best = np.maximum(best, delta + (1 - delta) * (truth * up + (1 - truth) * down))
        return best

    return value(start)[1000]


FIRST, NEXT, RESPONSE = (0.3, 0, 0), (0.65355, 0, 0), (0, 1.87873, 0)


def as_mechanism(mu, epsilon, delta):
    return lb.Gaussian(sigma=1, sensitivity=mu) if mu else declared(epsilon, delta)


def test_the_ledger_refuses_what_tight_accounting_of_its_history_would_wrongly_admit(new):
    def after_first(*seconds):
        moves = {0: [(FIRST, 1)], 1: [(second, 2) for second in seconds], 2: []}
        return greatest_delta(0, moves.get)

    assert [after_first(NEXT), after_first(RESPONSE)] == pytest.approx([1e-5, 1e-5], rel=0.01)
    assert after_first(NEXT, RESPONSE) == pytest.approx(1.98e-5, rel=0.01)
    ledger = new()
    ledger.charge(as_mechanism(*FIRST))
    for second in (NEXT, RESPONSE):
        with pytest.raises(lb.BudgetExceeded):
            ledger.charge(as_mechanism(*second))


@pytest.mark.parametrize(
    "menu",
    [
        [FIRST, NEXT, RESPONSE, (0.42, 0, 0), (0, 1.12, 0), (0, 1.33, 2e-6)],
        pytest.param(
            [FIRST, NEXT, RESPONSE, (0.2, 0, 0), (0, 0.5, 0), (0, 0.4, 1e-6), (0, 0.3, 4e-6)],
            marks=pytest.mark.slow,
        ),
    ],
)
def test_no_adaptive_analyst_exceeds_the_budget(menu):
    """The analyst also chooses when the pool opens, and whether it takes all that is left."""
    bills = {move: bill_of(as_mechanism(*move), BUDGET, None) for move in menu}
    smaller = PoolTerms.of(Fraction(3, 2), Fraction(5, 10**6))

    def moves(state):
        totals, pool = dict(state[0]), state[1]
        balance = Balance(BUDGET, totals, pool)
        if not pool and balance.fits({"epsilon": smaller.epsilon, "delta": smaller.delta}):
            yield (0, 0, 0), (state[0], smaller)
        for move, bill in bills.items():
            try:
                cost = payment(bill, balance)
            except lb.BudgetExceeded:
                continue
            if cost:
                after = totals | {key: totals.get(key, 0) + cost[key] for key in cost}
                yield move, (frozenset(after.items()), balance.pool if DIVERGENCE in cost else pool)

    assert 2e-6 < greatest_delta((frozenset(), None), moves) <= 1e-5


def test_typed_charges_add_up_until_the_pool_opens_and_then_enter_it(new):
    ledger = new()
    assert ledger.charge(declared(1, 5e-6)).cost == lb.ApproxDP(epsilon=1, delta=5e-6)
    assert ledger.pool is None
    opening = ledger.charge(lb.Declared(lb.ZCDP(rho=0.01)))
    pool = ledger.pool
    assert (pool.budget, pool.slack) == (lb.ApproxDP(epsilon=2, delta=5e-6), 1e-6)
    assert opening.cost.divergence == pytest.approx(0.01 * pool.order)

    typed, order = ledger.charge(declared(0.1, 4e-7)), pool.order
    moment = (math.exp(order * 0.1) + math.exp((1 - order) * 0.1)) / (1 + math.exp(0.1))
    assert typed.cost.divergence == pytest.approx(math.log(moment) / (order - 1))
    assert (typed.slack, ledger.pool.slack_left) == pytest.approx((4e-7, 0.6))
    # A delta that was offered is not taken from noise that has a divergence of its own.
    assert ledger.charge(lb.Gaussian(sigma=50), delta=1e-6).slack == 0
    mixed = ledger.charge(lb.compose(lb.Gaussian(sigma=50), declared(0, 1e-7)))
    assert (mixed.cost.divergence, mixed.slack) == pytest.approx((order / 5000, 1e-7))
    with pytest.raises(lb.BudgetExceeded, match=r"from the pool's slack.*smaller delta"):
        ledger.charge(declared(0.01, 6e-7))

    rest = ledger.remaining
    with pytest.raises(lb.BudgetExceeded):
        ledger.charge(declared(rest.epsilon * (1 + 1e-9)))
    ledger.charge(lb.Declared(rest))
    assert ledger.pool.left < 1e-9
    assert (ledger.pool.order, ledger.pool.budget) == (order, pool.budget)


def test_a_charge_that_is_refused_opens_no_pool(new):
    ledger, run = new(), lb.dpsgd(noise_multiplier=0.6, sample_rate=0.001, steps=1000)
    with pytest.raises(lb.BudgetExceeded, match="give it a delta"):
        ledger.charge(run)
    with pytest.raises(lb.BudgetExceeded):
        ledger.charge(lb.Laplace(scale=50).repeated(200))
    assert ledger.pool is None
    ledger.charge(run, delta=1e-5)
    with pytest.raises(lb.BudgetExceeded, match="too little"):
        ledger.charge(lb.Share(0.01))


def test_a_smaller_pool_leaves_the_rest_to_typed_charges(new):
    ledger = new()
    with pytest.raises(lb.BudgetExceeded):
        ledger.open_pool(lb.ApproxDP(epsilon=1, delta=2e-5))
    with pytest.raises(ValueError, match="too small"):
        ledger.open_pool(lb.ApproxDP(epsilon=1, delta=0))
    with pytest.raises(ValueError, match="only a budget of epsilon and a delta"):
        new(lb.ZCDP(rho=1)).open_pool()
    assert ledger.open_pool(lb.ApproxDP(epsilon=1, delta=4e-6)).opened_by is None
    assert ledger.remaining == lb.ApproxDP(epsilon=2, delta=6e-6)
    with pytest.raises(ValueError, match="a pool already"):
        ledger.open_pool()
    charges = [lb.Gaussian(sigma=20), declared(2, 6e-6), declared(0.05)]
    assert [ledger.charge(one).share is None for one in charges] == [False, True, False]


@pytest.mark.parametrize("name", EVERY_MECHANISM)
@pytest.mark.slow
def test_any_mechanism_pays_the_pool_at_least_its_divergence(name, new):
    mechanism = EVERY_MECHANISM[name]
    ledger = new(lb.ApproxDP(epsilon=1000, delta=1e-5), neighbors=mechanism.neighbors)
    order = ledger.open_pool().order
    charge = ledger.charge(mechanism, delta=1e-6)
    if charge.slack:
        # This is what the conversion at that order gives, which no real leak can be above.
        epsilon = charge.cost.divergence + math.log(1e6) / (order - 1)
        assert lb.account(mechanism).epsilon(charge.slack + 1e-6).lower <= epsilon
    else:
        assert lb.account(mechanism).renyi(order).lower <= charge.cost.divergence


def test_a_float_is_read_as_the_simplest_fraction_that_rounds_to_it():
    draw = random.Random(0)
    for _ in range(2000):
        top, bottom = draw.randint(-9999, 9999), draw.randint(1, 99_999)
        assert as_typed(top / bottom) == Fraction(top, bottom)
        decimal = f"{draw.randint(1, 10**9)}e{draw.randint(-300, 290)}"
        assert as_typed(float(decimal)) == Fraction(decimal)
        number = draw.random() * 10.0 ** draw.randint(-320, 300)
        assert float(as_typed(number)) == number


@pytest.mark.parametrize("charge", [declared(3 / 52, 1e-5 / 52), lb.Laplace(scale=52 / 3)])
def test_52_charges_of_a_52nd_fit_and_nothing_more_does(charge, new):
    ledger = new()
    assert until_refused(lambda name: ledger.charge(charge, name=name)) == 52
    assert (ledger.spent.epsilon, ledger.remaining.epsilon) == (3, 0)
    with pytest.raises(lb.BudgetExceeded):
        new().charge(declared(math.nextafter(3, 4)))


@pytest.mark.parametrize("cost", [lb.PureDP(epsilon=3 / 52), lb.Share(1 / 52)])
@pytest.mark.slow
def test_52_releases_of_a_52nd_fit(cost, new):
    ledger, queries = new(), KEYS if isinstance(cost, lb.Share) else COUNT
    done = until_refused(lambda name: TABLE.release(queries, cost=cost, ledger=ledger, name=name))
    assert (done, ledger.remaining) == (
        52,
        lb.ApproxDP(epsilon=0, delta=0 if ledger.pool else 1e-5),
    )


@pytest.mark.parametrize("weeks", [3, 7, 13, 52, 365])
def test_the_noise_is_calibrated_to_the_fraction_that_is_charged(weeks):
    (noise,) = TABLE.dry_run(COUNT, cost=lb.PureDP(epsilon=3 / weeks)).queries["n"].noise
    assert math.nextafter(noise.scale, 0) < Fraction(weeks, 3) <= noise.scale


@pytest.mark.parametrize(
    "budget",
    [
        BUDGET,
        lb.ApproxDP(epsilon=1, delta=0),
        lb.PureDP(epsilon=1),
        lb.ZCDP(rho=0.5),
        lb.GDP(mu=1),
        lb.RenyiDP(order=4, divergence=1),
    ],
)
def test_shares_fill_any_budget_exactly(budget, new):
    ledger, share = new(budget), lb.Share(1 / 7)
    result = TABLE.release(COUNT, cost=share, ledger=ledger)
    assert until_refused(lambda name: ledger.charge(share, name=name)) == 6
    assert ledger.spent == budget
    assert vars(result.cost) == pytest.approx(vars(ledger.charges[0].cost), rel=1e-15)


def test_a_delta_that_the_noise_does_not_use_is_not_charged(new):
    ledger = new()
    assert ledger.charge(lb.Laplace(scale=10), delta=1e-6).cost == declared(0.1).level
    assert ledger.charge(declared(0.1, 1e-8), delta=1e-6).cost == declared(0.1, 1e-8).level
    many = ledger.charge(lb.Laplace(scale=100).repeated(100), delta=1e-6).cost
    assert (many.epsilon < 0.5, many.delta) == (True, 1e-6)


@pytest.mark.parametrize(
    "cost", [lb.Share(0.1), lb.ZCDP(rho=0.02), lb.GDP(mu=0.2), lb.RenyiDP(order=4, divergence=0.1)]
)
def test_private_keys_are_paid_from_the_slack(cost, new):
    ledger = new()
    planned = TABLE.dry_run(KEYS, cost=cost, ledger=ledger)
    assert ledger.pool is None
    result = TABLE.release(KEYS, cost=cost, ledger=ledger)
    (charge,), answer = ledger.charges, result.queries["n"]
    assert [row.keys["a"] for row in answer.rows] == [1, 2]
    assert planned.queries["n"].key_threshold == answer.key_threshold
    assert 0 < result.slack == pytest.approx(charge.slack)

    # The divergence and the tail of the noise that was really drawn, from its probabilities.
    (noise,), order, at = answer.noise, ledger.pool.order, np.arange(-2000, 2001)
    size = abs(at) / noise.scale
    logs = -size if "Laplace" in noise.distribution else -(size**2) / 2
    logs -= np.logaddexp.reduce(logs)
    assert np.exp(logs[at + 1 >= answer.key_threshold]).sum() <= charge.slack
    divergence = np.logaddexp.reduce(order * logs[1:] + (1 - order) * logs[:-1]) / (order - 1)
    assert 0.98 * charge.cost.divergence < divergence <= charge.cost.divergence * (1 + 1e-12)
    assert "except with probability" in str(result)
    assert "opened the ledger's pool" in str(result)


def test_a_release_with_no_ledger_to_give_it_a_slack_is_refused():
    with pytest.raises(ValueError, match="ledger is needed"):
        TABLE.dry_run(COUNT, cost=lb.Share(0.1))
    with pytest.raises(ValueError, match="partition selection"):
        TABLE.dry_run(KEYS, cost=lb.ZCDP(rho=0.1))


@pytest.mark.parametrize("share", [0, -1, 1.5, math.nan, "1/52", True])
def test_a_share_is_a_part_of_the_whole(share):
    with pytest.raises(ValueError, match="share must be"):
        lb.Share(share)


def test_a_share_is_calibrated_again_if_another_charge_shrinks_the_pool_first(new, monkeypatch):
    ledger, aggregate = new(), _steps.PreparedRelease._aggregate

    def overtaken(*given):
        monkeypatch.setattr(_steps.PreparedRelease, "_aggregate", aggregate)
        ledger.charge(declared(2))
        return aggregate(*given)

    monkeypatch.setattr(_steps.PreparedRelease, "_aggregate", overtaken)
    result, pool = TABLE.release(COUNT, cost=lb.Share(0.5), ledger=ledger), ledger.pool
    assert (pool.budget.epsilon, pool.left) == (1, 0.5)
    assert lb.account(result.mechanism).renyi(pool.order).upper <= pool.capacity / 2


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize(
    "cost",
    [lb.Share(0.2), lb.ZCDP(rho=0.02), lb.ApproxDP(epsilon=0.3, delta=1e-6), lb.Accuracy(error=30)],
)
def test_a_pending_release_is_completed_when_the_pool_is_full(cost, is_open, new):
    ledger = new()
    if is_open:
        ledger.open_pool()

    def killed(*_):
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Workload, "add_noise", killed)
        with pytest.raises(KeyboardInterrupt):
            TABLE.release(KEYS, cost=cost, ledger=ledger)
    ledger.charge(lb.Share(ledger.pool.left if ledger.pool else 1))
    before = ledger.pool
    assert TABLE.release(KEYS, cost=cost, ledger=ledger).status == "new"
    assert ([charge.pending for charge in ledger.charges], ledger.pool) == ([False] * 2, before)


def test_a_ledger_of_format_1_opens_a_pool_with_what_it_has_left(cli, tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).parents[1] / "format_1", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    ledger, original = lb.Ledger.open("approx.db"), Path("approx.db").read_bytes()
    charges, left = ledger.charges, ledger.remaining
    with pytest.raises(lb.BudgetExceeded):
        ledger.charge(lb.Gaussian(sigma=1e-3, neighbors=ledger.neighbors))
    assert (ledger.pool, Path("approx.db").read_bytes()) == (None, original)
    ledger.charge(lb.Share(1))
    assert (ledger.charges[:-1], ledger.pool.left) == (charges, 0)
    assert vars(ledger.pool.budget) == pytest.approx(vars(left), rel=1e-15)
    assert cli("release pending.json --ledger approx.db --json").json["status"] == "new"


@pytest.mark.slow
def test_the_commands_and_the_report_say_what_the_pool_took(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.csv").write_text("a\n" + "1\n" * 500)
    (tmp_path / "p.toml").write_text(
        'format = 1\n[data]\npath = "t.csv"\n[cost]\nshare = 0.1\n'
        '[[query]]\nkind = "count"\nby = { a = "private" }\n'
    )
    cli("ledger init b.db --epsilon 3 --delta 1e-5")
    cli("release p.toml --dry-run").assert_refused("ledger")
    cli("ledger charge b.db --share 0.1 --rho 1").assert_refused("one thing")
    cli("ledger pool b.db --epsilon 1").assert_refused("both")
    opening = cli("ledger charge b.db --share 0.25 --name <b>")
    assert "25% of the pool" in opening.out
    assert "opened the ledger's pool with all that was left" in opening.err
    done = cli("release p.toml --ledger b.db --json")
    assert (done.json["share"], done.json["slack"]) == (0.1, 2e-7)
    assert "65% of the pool, and 90% of its slack" in done.err
    assert cli("release p.toml --ledger b.db --share 0.05 --json").json["status"] == "new"
    assert cli("ledger charge b.db --share 0.61").code == 1
    assert cli("ledger show b.db --json").json["pool"]["left"] == 0.6
    assert "60% of the pool" in cli("ledger show b.db").out
    page = lb.report(lb.Ledger.open("b.db")).html
    assert ("60% of the pool" in page, "&lt;b&gt;" in page) == (True, True)

    cli("ledger init c.db --epsilon 3 --delta 1e-5")
    assert (
        "epsilon = 2, delta = 5e-6 outside" in cli("ledger pool c.db --epsilon 1 --delta 5e-6").out
    )
