"""The ledger: a privacy filter for fully adaptive composition, which stores what it paid for."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from fractions import Fraction
from itertools import count
from pathlib import Path
from typing import Self

from leakbound._core import checks
from leakbound._core.errors import (
    BadArgument,
    BadValue,
    BudgetExceeded,
    LedgerError,
    NeighborMismatch,
)
from leakbound._core.fields import Keys
from leakbound._core.files import FilePath, as_path
from leakbound._core.levels import Amounts, ApproxDP, Level, Share, amounts_of, level_from_keys
from leakbound._core.neighbors import DEFAULT_NEIGHBORS, Neighbors, require_neighbors
from leakbound._core.terminal import aligned
from leakbound._ledger import store
from leakbound._ledger.balance import Balance, Bill, payment
from leakbound._ledger.costs import Allowance, bill_of
from leakbound._ledger.pool import DIVERGENCE, PoolTerms
from leakbound._ledger.records import LedgerTables, Record, amounts_text
from leakbound._ledger.statement import Charge, Pool, Statement, charge_of, pool_of, refusal
from leakbound._mechanisms.base import Mechanism, require_mechanism
from leakbound._mechanisms.basic.declared import Declared
from leakbound._mechanisms.entries import describe, write_entry
from leakbound._mechanisms.interface import assumptions_of, draws_of
from leakbound._mechanisms.statements import SHARED_DRAW

_LONGEST_DESCRIPTION = 2000
_MOST_CHECKED_CHARGES, _MOST_CHECKED_BYTES = 200, 10**6
"""A ledger up to this size is checked whole when it is opened. Any is when it is listed."""


class Ledger:
    """A privacy budget in a file. Any number of processes may share it, and none can overspend it.

    It is a privacy filter: costs add up, which stays valid under fully adaptive composition, where
    later releases are chosen in the light of earlier ones. There are no refunds. See Rogers, Roth,
    Ullman and Vadhan (2016), "Privacy Odometers and Filters: Pay-as-you-Go Composition". An
    (epsilon, delta) budget can have a pool, whose filter follows Feldman and Zrnic (2021),
    "Individual Privacy Accounting via a Renyi Filter".

    Args:
        path: An existing ledger, as for `open`.

    >>> import tempfile, leakbound as lb
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     ledger = lb.Ledger.create(f"{folder}/budget.db", budget=lb.PureDP(epsilon=1))
    ...     _ = ledger.charge(lb.Laplace(scale=10).repeated(3), name="counts")
    ...     ledger.remaining
    PureDP(epsilon=0.7)
    """

    def __init__(self, path: FilePath) -> None:
        # The process may change its directory later.
        self._path = as_path(path).absolute()
        with store.transaction(self._path) as file:
            self._terms = file.terms
            is_small = self._path.stat().st_size <= _MOST_CHECKED_BYTES
            if is_small and len(file) <= _MOST_CHECKED_CHARGES:
                file.all()
        terms = json.loads(self._terms)
        self._budget = level_from_keys(terms["budget"])
        self._neighbors = Neighbors(**terms["neighbors"])

    @classmethod
    def create(
        cls, path: FilePath, *, budget: Level, neighbors: Neighbors = DEFAULT_NEIGHBORS
    ) -> Self:
        """Make a new ledger, which only this user can read.

        Args:
            path: Its file, which must not exist.
            budget: The guarantee for all charges together: `PureDP`, `ApproxDP`, `ZCDP`, `GDP` or
                `RenyiDP`.
            neighbors: The neighboring relation and privacy unit that every charge must have.

        Raises:
            LedgerError: The file exists, or cannot be made.
        """
        if not isinstance(budget, Level):
            wanted = "a level, such as lb.ApproxDP(epsilon=3, delta=1e-5)"
            raise BadValue("budget", checks.complaint(wanted, budget))
        require_neighbors(neighbors)
        store.create(
            as_path(path), json.dumps({"budget": vars(budget), "neighbors": vars(neighbors)})
        )
        return cls(path)

    @classmethod
    def open(cls, path: FilePath) -> Self:
        """Open an existing ledger.

        Args:
            path: Its file.

        Raises:
            LedgerError: The file is missing, damaged or of a newer format. It is left untouched.
        """
        return cls(path)

    @property
    def budget(self) -> Level:
        """The guarantee for all that is ever charged here, and so the level to publish."""
        return self._budget

    @property
    def neighbors(self) -> Neighbors:
        """The neighboring relation and the privacy unit of every charge."""
        return self._neighbors

    @property
    def charges(self) -> tuple[Charge, ...]:
        """Every charge, oldest first."""
        return statement_of(self).charges

    @property
    def spent(self) -> Level:
        """The sum of the charges, rounded up. A pool counts whole: see `pool` for its balance."""
        return balance_of(self).spent

    @property
    def remaining(self) -> Level:
        """The largest single cost that still fits, outside the pool or in it, rounded down."""
        return balance_of(self).remaining

    @property
    def pool(self) -> Pool | None:
        """The pool and what is left in it, or None until one opens."""
        return pool_of(balance_of(self))

    def charge(
        self, mechanism: Mechanism | Share, *, name: str | None = None, delta: float | None = None
    ) -> Charge:
        """Pay for a release before making it.

        Against an (epsilon, delta) budget, a charge with no epsilon and delta of its own, such as
        Gaussian noise, goes to the pool. If there is none, it opens one with all that is left.

        Args:
            mechanism: What will be run. It must have the ledger's neighbors. Or a `Share`, and
                then what is run must meet the `cost` of the entry.
            name: Its name in the ledger. Each can be charged once. By default it is numbered, and
                so each call is a new charge.
            delta: Against an (epsilon, delta) budget, the most delta to spend. The charge is that
                and the mechanism's epsilon at it, unless it does about as well with less.

        Returns:
            The entry, which is on the disk by then.

        Raises:
            BudgetExceeded: The cost does not fit. Nothing is charged.
        """
        if name is not None:
            checks.label("name", name)
        if isinstance(mechanism, Share):
            if delta is not None:
                raise BadValue("delta", "has no meaning for a share; leave it out")
        else:
            require_ledger_neighbors(self, require_mechanism("the argument", mechanism).neighbors)
            bill = bill_of(mechanism, self._budget, delta)
            if isinstance(self._budget, ApproxDP):
                # A price in the pool can take seconds. It is kept, so that the lock is brief.
                payment(bill, balance_of(self))
        with self._transaction(writing=True) as file:
            if name is None:
                numbered = (f"charge {number}" for number in count(len(file) + 1))
                name = next(one for one in numbered if not file.find(one))
            elif file.find(name):
                raise BadValue("name", f"{name!r} was charged already; a new release needs its own")
            if isinstance(mechanism, Share):
                allowance = Allowance.of(mechanism, self._balance(file))
                bill = allowance.bill(Fraction(0))
                mechanism = Declared(allowance.level, neighbors=self._neighbors)
            record = self._add(file, name, bill, mechanism, None)
            return charge_of(record, self._balance(file))

    def open_pool(self, budget: ApproxDP | None = None) -> Pool:
        """Set aside part of an (epsilon, delta) budget as the pool, and keep the rest outside it.

        Small charges go much further in a pool, and large ones further outside. A ledger has one
        pool, which never closes or changes its size.

        Args:
            budget: The epsilon and delta to set aside, both above 0. By default, all that is left.

        Returns:
            The pool, which is on the disk by then.

        Raises:
            BudgetExceeded: That much is not left. Nothing is changed.
        """
        if budget is not None:
            checks.instance("budget", budget, ApproxDP, "like lb.ApproxDP(epsilon=1, delta=5e-6)")
        with self._transaction(writing=True) as file:
            balance = self._balance(file)
            if not balance.allows_pool:
                raise BadArgument("only a budget of epsilon and a delta above 0 can have a pool")
            if balance.opened:
                raise BadArgument(f"{self._path} has a pool already, and a pool never changes")
            if budget and not balance.fits(amounts_of(budget)):
                raise BudgetExceeded(refusal("the pool", [amounts_of(budget)], balance, self._path))
            terms = PoolTerms.of(**amounts_of(budget)) if budget else balance.require_pool()
            if terms is None:
                raise BadValue("budget", "is too small for a pool; raise its epsilon and its delta")
            file.open_pool(terms.text)
            pool = pool_of(self._balance(file))
        assert pool
        return pool

    def __repr__(self) -> str:
        return f"Ledger.open({str(self._path)!r})"

    def __str__(self) -> str:
        return "\n".join(aligned(statement_of(self).rows(), labels=2))

    def _repr_html_(self) -> str:
        return statement_of(self).html()

    def _add(
        self, file: LedgerTables, name: str, bill: Bill, what: Mechanism, plan: str | None
    ) -> Record:
        for draw in draws_of(what):
            if earlier := [one.name for one in file.all() if draw in one.assumptions]:
                raise BadArgument(
                    f"{earlier[0]!r} was charged for these batches, and {SHARED_DRAW}"
                )
        balance = self._balance(file)
        cost = self._require_room(balance, name, bill)
        if DIVERGENCE in cost and not balance.opened:
            file.open_pool(replace(balance.require_pool(), opened_by=name).text)
        record = Record(
            name=name,
            time=datetime.now(UTC).isoformat(timespec="seconds"),
            cost=amounts_text(cost),
            description=describe(write_entry(what))[:_LONGEST_DESCRIPTION],
            assumptions=json.dumps(assumptions_of(what)),
            plan_digest=plan,
        )
        file.add(record)
        return record

    def _require_room(self, balance: Balance, name: str, bill: Bill) -> Amounts:
        if (cost := payment(bill, balance)) is None:
            raise BudgetExceeded(refusal(repr(name), list(bill(balance)), balance, self._path))
        return cost

    def _balance(self, file: LedgerTables) -> Balance:
        return Balance(self._budget, file.spent, PoolTerms.read(file.pool) if file.pool else None)

    @contextmanager
    def _transaction(self, *, writing: bool = False) -> Iterator[LedgerTables]:
        with store.transaction(self._path, writing=writing) as file:
            if file.terms != self._terms:
                raise LedgerError(f"{self._path}: is now another ledger; open it again")
            yield file


def require_ledger_neighbors(ledger: Ledger, neighbors: Neighbors) -> None:
    if neighbors != ledger.neighbors:
        raise NeighborMismatch(
            f"the ledger hides {ledger.neighbors}, but this release hides {neighbors}; "
            "describe it with the ledger's neighbors and unit"
        )


def path_of(ledger: Ledger) -> Path:
    return ledger._path


def balance_of(ledger: Ledger) -> Balance:
    """What is spent and what is left, with no look at the charges."""
    with ledger._transaction() as file:
        return ledger._balance(file)


def statement_of(ledger: Ledger) -> Statement:
    with ledger._transaction() as file:
        records, balance = file.all(), ledger._balance(file)
    return Statement(ledger.neighbors, balance, tuple(charge_of(one, balance) for one in records))


def stored_results(ledger: Ledger) -> dict[str, Keys]:
    """The JSON of each completed release, by its name."""
    with ledger._transaction() as file:
        digests = {record.name: record.result_digest for record in file.all()}
        return {name: json.loads(file.text(one)) for name, one in digests.items() if one}
