"""A release that another version left pending is completed, within what it paid."""

import json
import math
from dataclasses import replace
from fractions import Fraction

import pytest

import leakbound as lb
from leakbound import posterior, release
from leakbound._ledger.costs import cost_of
from leakbound.release._statistics.quantization import FixedPointEncoding
from leakbound.release._workload import pricing, workload
from leakbound.release._workload.workload import Workload

TABLE = release.Table({"v": [0.2, 0.5], "y": [0, 1]})
MEAN = [release.Mean(name="q", column="v", clip=(0.1, 0.7))]
ONE = lb.PureDP(epsilon=1)


def leave_pending(ledger, queries, cost, patch):
    """What was paid."""

    def killed(*_):
        raise KeyboardInterrupt

    patch.setattr(Workload, "add_noise", killed)
    with pytest.raises(KeyboardInterrupt):
        TABLE.release(queries, cost=cost, ledger=ledger, name="m")
    with ledger._transaction() as file:
        (record,) = file.all()
    return {key: Fraction(text) for key, text in json.loads(record.cost).items()}


def discount(share, patch):
    bill_of_plan = pricing.bill_of_plan

    def discounted(*given):
        bill = bill_of_plan(*given)
        return lambda balance: [{key: n * share for key, n in one.items()} for one in bill(balance)]

    patch.setattr(pricing, "bill_of_plan", discounted)


def completed(ledger, queries, cost, paid):
    """How many times the usual noise each statistic got."""
    (before,), usual = ledger.charges, TABLE.dry_run(queries, cost=cost)
    result = TABLE.release(queries, cost=cost, ledger=ledger, name="m")
    assert (result.status, result.cost) == ("new", cost)
    assert ledger.charges == (replace(before, pending=False),)
    ((key, price),) = cost_of(result.mechanism, ledger.budget, None).items()
    assert price <= paid[key] < cost_of(usual.mechanism, ledger.budget, None)[key]
    assert TABLE.release(queries, cost=cost, ledger=ledger, name="m").queries == result.queries
    pairs = zip(result.queries["q"].noise, usual.queries["q"].noise, strict=True)
    return [ours.scale / theirs.scale for ours, theirs in pairs]


def test_a_mean_that_was_priced_with_its_clip_rounded_to_the_nearest_step(tmp_path):
    """As in 0.1.0. Rounding outward adds a step to this clip, which changes the noise's mu."""
    ledger, outward = (
        lb.Ledger.create(tmp_path / "b.db", budget=lb.GDP(mu=5)),
        FixedPointEncoding.of,
    )

    def nearest(*given, **named):
        fixed = outward(*given, **named)
        least, most = (math.floor((end - fixed.centre) / fixed.step + 0.5) for end in fixed.clip)
        return replace(fixed, least=least, most=most)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(FixedPointEncoding, "of", nearest)
        paid = leave_pending(ledger, MEAN, ONE, patch)
    assert all(1 < factor < 1.001 for factor in completed(ledger, MEAN, ONE, paid))


@pytest.mark.parametrize(("share", "most"), [("0.999999", 1.0001), ("0.99", 1.02)])
@pytest.mark.parametrize(
    ("budget", "cost"),
    [
        (lb.ZCDP(rho=5), ONE),
        pytest.param(lb.ZCDP(rho=5), lb.GDP(mu=0.5), marks=pytest.mark.slow),
        (lb.RenyiDP(order=4, divergence=5), lb.ZCDP(rho=0.1)),
    ],
)
def test_a_price_that_has_risen_is_met_with_more_noise(budget, cost, share, most, tmp_path):
    ledger = lb.Ledger.create(tmp_path / "b.db", budget=budget)
    with pytest.MonkeyPatch.context() as patch:
        discount(Fraction(share), patch)
        paid = leave_pending(ledger, MEAN, cost, patch)
    assert all(1 < factor < most for factor in completed(ledger, MEAN, cost, paid))


@pytest.mark.parametrize("families", [["laplace"], ["discrete_gaussian"]])
def test_a_release_that_was_priced_under_either_noise_family_is_completed(families, tmp_path):
    budget = lb.RenyiDP(order=40, divergence=50)
    ledger, cost = lb.Ledger.create(tmp_path / "b.db", budget=budget), lb.ZCDP(rho=0.1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(workload, "noise_families", lambda _: families)
        paid = leave_pending(ledger, MEAN, cost, patch)
    result = TABLE.release(MEAN, cost=cost, ledger=ledger, name="m")
    assert (result.status, result.cost, len(ledger.charges)) == ("new", cost, 1)
    ((key, price),) = cost_of(result.mechanism, budget, None).items()
    assert price <= paid[key]


@pytest.mark.parametrize("cells", [1, 12])
def test_a_third_that_was_charged_as_its_decimal_is_completed(cells, tmp_path):
    """Format 1 stored 0.3333333333333333, which is less than the third that it is now read as."""
    ledger = lb.Ledger.create(tmp_path / "b.db", budget=lb.ApproxDP(epsilon=1, delta=1e-3))
    queries = [release.Count(name=str(at), where={"y": at}) for at in range(cells)]
    cost = lb.ApproxDP(epsilon=1 / 3, delta=1 / 30_000)
    decimals = {key: Fraction(repr(value)) for key, value in vars(cost).items()}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pricing, "bill_of_plan", lambda *_: lambda _: [decimals])
        leave_pending(ledger, queries, cost, patch)
    result = TABLE.release(queries, cost=cost, ledger=ledger, name="m")
    reached = lb.account(result.mechanism).epsilon(float(decimals["delta"])).upper
    assert 0.33 < reached < decimals["epsilon"]
    assert [charge.pending for charge in ledger.charges] == [False]


@pytest.mark.slow
def test_a_release_that_a_pure_budget_took_keeps_its_laplace_noise(tmp_path):
    """Gaussian noise suits these queries better, but has no pure epsilon."""
    queries = [release.Count(name=str(at), where={"y": at}) for at in range(20)]
    ledger = lb.Ledger.create(tmp_path / "b.db", budget=lb.PureDP(epsilon=9))
    cost = lb.ZCDP(rho=0.1)
    assert "Gaussian" in TABLE.dry_run(queries, cost=cost).queries["0"].noise[0].distribution
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(workload, "noise_families", lambda _: ["laplace"])
        paid = leave_pending(ledger, queries, cost, patch)
    result = TABLE.release(queries, cost=cost, ledger=ledger, name="m")
    assert result.queries["0"].noise[0].distribution == "discrete Laplace"
    assert cost_of(result.mechanism, ledger.budget, None)["epsilon"] <= paid["epsilon"]
    assert [charge.pending for charge in ledger.charges] == [False]


def test_a_model_whose_noise_the_plan_fixes_is_not_drawn_for_less_than_it_costs(tmp_path):
    model = posterior.Logistic(column="y", features={"v": (0, 1)}, prior_scale=0.1, tempering=1)
    queries, cost = [release.Posterior(name="q", model=model)], lb.GDP(mu=0.2)
    ledger = lb.Ledger.create(tmp_path / "b.db", budget=lb.ZCDP(rho=5))
    with pytest.MonkeyPatch.context() as patch:
        discount(Fraction("0.99"), patch)
        leave_pending(ledger, queries, cost, patch)
    with pytest.raises(ValueError, match="costs more than was paid"):
        TABLE.release(queries, cost=cost, ledger=ledger, name="m")
    assert ledger.charges[0].pending


@pytest.mark.parametrize(("error", "spends_rest"), [(1, False), (1, True), (200, False)])
def test_private_keys_at_a_stated_error_are_completed_with_the_delta_that_was_paid(
    error, spends_rest, tmp_path
):
    ledger = lb.Ledger.create(tmp_path / "b.db", budget=lb.ApproxDP(epsilon=4, delta=1e-5))
    queries, cost = [release.Count(name="q", by={"y": "private"})], lb.Accuracy(error=error)
    planned = TABLE.dry_run(queries, cost=cost, ledger=ledger)
    with pytest.MonkeyPatch.context() as patch:
        leave_pending(ledger, queries, cost, patch)
    if spends_rest:
        ledger.charge(lb.Declared(ledger.remaining))
    spent = ledger.spent, ledger.pool
    result = TABLE.release(queries, cost=cost, ledger=ledger, name="m")
    assert (result.mechanism, result.cost) == (planned.mechanism, planned.cost)
    assert (ledger.spent, ledger.pool) == spent
