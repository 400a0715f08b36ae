"""The report on a ledger: the guarantee of its privacy budget, its charges, and their results."""

from functools import cached_property

from leakbound._core.fields import Keys
from leakbound._core.levels import amounts_of, level_text
from leakbound._ledger.ledger import Ledger, path_of, statement_of, stored_results
from leakbound._ledger.statement import (
    ON_POOLS,
    Charge,
    cost_in_words,
    left_in_words,
    pool_in_words,
    pool_of,
    rounded_text,
    spent_in_words,
)
from leakbound._mechanisms.basic.declared import Declared
from leakbound._mechanisms.interface import assumptions_of
from leakbound._numerics.bounds import text_down, text_up
from leakbound._plan.plan import Plan
from leakbound._report.privacy import ALWAYS_ASSUMED, PrivacyReport
from leakbound.release._results.page import page_keys
from leakbound.release._results.result import Result, read_result


class LedgerReport(PrivacyReport):
    """Only the budget holds for releases that were chosen in the light of earlier results."""

    _template = "ledger.html"

    def __init__(self, ledger: Ledger, delta: float, tolerance: float) -> None:
        budget = Declared(ledger.budget, neighbors=ledger.neighbors)
        super().__init__(
            Plan(parts={"budget": budget}, name=path_of(ledger).stem), delta, tolerance
        )
        self._budget, self._results = ledger.budget, stored_results(ledger)
        statement = statement_of(ledger)
        self._charges, self._balance = statement.charges, statement.balance
        self._pool = pool_of(self._balance)

    @cached_property
    def _read_results(self) -> dict[str, Result]:
        return {name: read_result(keys, "new") for name, keys in self._results.items()}

    def _claim(self) -> str:
        return (
            "All the releases that are ever charged to this ledger are together differentially "
            f"private, with {level_text(self._budget)}."
        )

    def _covered(self) -> list[str]:
        return [f"{one.name}: {self._description(one)}" for one in self._charges] or ["nothing yet"]

    def _description(self, charge: Charge) -> str:
        result = self._results.get(charge.name)
        queries = result["queries"] if result else {}
        listed = ", ".join(f"{name} ({answer['kind']})" for name, answer in queries.items())
        return listed or charge.description

    def _assumptions(self) -> list[str]:
        results = self._read_results
        # A result has its whole mechanism, whose wording may have been corrected since the charge.
        assumed = [
            text
            for one in self._charges
            for text in (
                assumptions_of(results[one.name].mechanism)
                if one.name in results
                else one.assumptions
            )
        ]
        return [*dict.fromkeys(assumed), *ALWAYS_ASSUMED]

    def _keys(self) -> Keys:
        balance, pool = self._balance, self._pool
        return super()._keys() | {
            "budget": level_text(self._budget),
            "states_epsilon": "epsilon" in vars(self._budget),
            "pool": pool and {"terms": pool_in_words(pool), "note": ON_POOLS},
            "spent": spent_in_words(balance) if pool else rounded_text(balance.spent, text_up),
            "remaining": (
                left_in_words(balance) if pool else [rounded_text(balance.remaining, text_down)]
            ),
            "charges": [
                {
                    **vars(charge),
                    "description": self._description(charge),
                    "cost": cost_in_words(charge, lambda cost: rounded_text(cost, text_up)),
                    "share": self._part(charge),
                }
                for charge in self._charges
            ],
            "results": {name: page_keys(result) for name, result in self._read_results.items()},
        }

    def _part(self, charge: Charge) -> float:
        """Of the budget, for the length of its bar."""
        amount, whole = next(iter(amounts_of(self._budget).items()))
        if self._pool and charge.share is not None:
            return charge.share * self._pool.budget.epsilon / float(whole)
        return float(amounts_of(charge.cost)[amount] / whole) if whole else 0.0
