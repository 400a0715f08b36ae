"""Complete a pending release within what was paid for it, whichever version priced it.

A cost of another kind than the budget is charged as the accountant prices its noise. That price
moves with the accountant and with each sensitivity, and a ledger gives no refunds. Format 1 also
read a typed number as its decimal, which can be a hair below the fraction that it stands for.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

from leakbound._core.errors import BadArgument
from leakbound._core.levels import Amounts, Level
from leakbound._ledger.balance import Balance, Bill, payment
from leakbound._ledger.costs import bill_of_plan
from leakbound.release._measure.budgeting import log_mean_noise, noise_families
from leakbound.release._measure.measurements import Family
from leakbound.release._workload.workload import Workload

_CUTS = (0.0, 1e-9, 1e-7, 1e-5, 1e-4, 1e-3, 1e-2, 0.1, 0.5)
"""The shares to take off the cost, in order. A price is certified only to a tolerance."""


def within_payment(
    workload: Workload, paid: Amounts, balance: Balance
) -> tuple[Workload, Bill] | None:
    """The workload with about the least further noise that fits. No row bears on the choice.

    The payment may have been for either noise family, so both are tried. It is None if nothing
    fits, as when the plan fixes a model's scales.
    """
    if bill := _covered_bill(workload, workload.cost, paid, balance):
        return workload, bill
    best, least_noise = None, math.inf
    for family in noise_families(workload.cost):
        for candidate, cost in _ever_noisier(workload, family):
            if (noise := log_mean_noise(candidate.laws, workload.weights)) >= least_noise:
                break
            if bill := _covered_bill(candidate, cost, paid, balance):
                best, least_noise = (candidate, bill), noise
                break
    return best


def _ever_noisier(workload: Workload, family: Family) -> Iterator[tuple[Workload, Level]]:
    for cut in _CUTS:
        try:
            laws = workload.calibrated(cost := _reduced(workload.cost, cut), [family])
        except BadArgument:
            # No noise of this family meets so low a cost.
            return
        yield workload.with_laws(laws), cost


def _covered_bill(workload: Workload, cost: Level, paid: Amounts, balance: Balance) -> Bill | None:
    try:
        bill = bill_of_plan(workload.mechanism, cost, workload.delta_used, balance.budget)
        return None if payment(bill, balance, paid) is None else bill
    except BadArgument:
        # This noise has no finite cost in the budget's terms.
        return None


def _reduced(cost: Level, cut: float) -> Level:
    keys = {key: value * (1 - cut) for key, value in vars(cost).items() if key != "order"}
    return replace(cost, **keys)
