"""`leakbound ledger`: create a privacy budget, show it, and charge it."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from leakbound._cli.options import (
    AsJson,
    LevelFlags,
    MatrixFlags,
    NeighborFlags,
    ReportPath,
    Title,
    command,
    given,
    require_report,
)
from leakbound._cli.output import print_result, say
from leakbound._cli.values import OptionalFile, file, number, text
from leakbound._core.errors import BadArgument
from leakbound._core.levels import ApproxDP, Share
from leakbound._ledger.ledger import Ledger, balance_of, statement_of
from leakbound._ledger.statement import Charge, Statement, opening_in_words, pool_of
from leakbound._mechanisms.base import Mechanism
from leakbound._mechanisms.basic.declared import Declared
from leakbound._plan.plan import Plan
from leakbound._report.report import report as make_report

app = command(
    "ledger",
    help="""Keep a privacy budget in a file, and charge releases to it.

The ledger is a privacy filter: its budget holds for all the releases together,
even if each was chosen in the light of earlier results.

For example:
  leakbound ledger init budget.db --epsilon 3 --delta 1e-5 --unit person
  leakbound ledger show budget.db
""",
)

LedgerPath = Annotated[Path, file("The ledger's file."), Parameter(name="LEDGER")]


@app.command(sort_key=0)
def init(
    path: LedgerPath,
    /,
    *,
    budget: LevelFlags = LevelFlags(),
    neighbors: NeighborFlags = NeighborFlags(),
    as_json: AsJson = False,
) -> None:
    """Create a ledger whose budget is a privacy level.

    An existing file is refused.

    For example:
      leakbound ledger init budget.db --epsilon 3 --delta 1e-5 --unit person
    """
    _print(Ledger.create(path, budget=budget.level(), neighbors=neighbors.relation()), as_json)


@app.command(sort_key=1)
def show(
    path: LedgerPath, /, *, report: ReportPath = None, title: Title = None, as_json: AsJson = False
) -> None:
    """Show the budget, its charges, and what is left.

    For example:
      leakbound ledger init budget.db --rho 0.5
      leakbound ledger show budget.db --report budget.html
    """
    require_report(report, title, [path])
    book = Ledger.open(path)
    if report:
        make_report(book, title=title).save(report)
    _print(book, as_json)


@app.command(sort_key=2)
def charge(
    path: LedgerPath,
    plan: OptionalFile = None,
    /,
    *,
    channel: OptionalFile = None,
    name: Annotated[str | None, text("TEXT")] = None,
    share: Annotated[Any, number("A share of the ledger, such as 0.01.")] = None,
    cost: LevelFlags = LevelFlags(),
    matrix: MatrixFlags = MatrixFlags(),
    as_json: AsJson = False,
) -> None:
    """Charge a release made elsewhere, such as a training run.

    Give an accounting plan, a channel, a share, or a privacy level that the
    release meets for the ledger's neighbors. Against a budget of epsilon and
    delta, it costs --delta (or the plan's delta) and its epsilon there. With no
    delta, a share, a rho or a mu goes to the pool. Exits with 1 if the budget
    cannot pay for it.

    For example:
      leakbound ledger init budget.db --epsilon 3 --delta 1e-5 --unit person
      leakbound ledger charge budget.db examples/product.toml
      leakbound ledger charge budget.db --name survey --epsilon 0.1
      leakbound ledger init replace.db --epsilon 3 --neighbors replace
      leakbound ledger charge replace.db --name poll --channel examples/survey.csv

    Args:
        plan: What is released, as a TOML or JSON plan.
        channel: What is released, as the matrix of a channel that is used once for each unit.
        name: The charge's name in the ledger. By default, the plan's, or else a number.
    """
    book = Ledger.open(path)
    level, delta = replace(cost, delta=None), cost.delta
    if sum(map(bool, (level, plan, channel, share is not None))) != 1:
        raise BadArgument(
            "give one thing to charge: a plan, --channel, --share, or a level like --epsilon"
        )
    mechanism: Mechanism | Share
    has_delta = isinstance(book.budget, ApproxDP)
    if plan:
        loaded = Plan.load(plan)
        mechanism, name = loaded.mechanism, loaded.name or None if name is None else name
        delta = loaded.delta if delta is None and has_delta else delta
    elif share is not None:
        mechanism = Share(share)
    elif channel:
        from leakbound.flow import Channel

        loaded_channel = Channel.load(channel, **vars(matrix))
        mechanism = loaded_channel.mechanism(neighbors=book.neighbors)
    else:
        if cost.epsilon is not None and delta is not None:
            level, delta = cost, delta if has_delta else None
        mechanism = Declared(level.level(), neighbors=book.neighbors)
    _print(book, as_json, book.charge(mechanism, name=name, delta=delta))


@app.command(sort_key=3)
def pool(
    path: LedgerPath,
    /,
    *,
    epsilon: Annotated[Any, number("The epsilon to set aside.")] = None,
    delta: Annotated[Any, number("The delta to set aside.")] = None,
    as_json: AsJson = False,
) -> None:
    """Open the pool of an (epsilon, delta) budget.

    Many small releases go much further in a pool, and a few large ones further
    outside it. A ledger has one pool, which never closes or changes its size. By
    default it takes all that is left, as it does when a --share, --rho or --mu
    opens it.

    For example:
      leakbound ledger init budget.db --epsilon 3 --delta 1e-5
      leakbound ledger pool budget.db --epsilon 1 --delta 5e-6
      leakbound ledger charge budget.db --share 0.01
    """
    if (epsilon is None) != (delta is None):
        raise BadArgument("give both --epsilon and --delta, or neither for all that is left")
    book = Ledger.open(path)
    book.open_pool(None if epsilon is None else ApproxDP(epsilon=epsilon, delta=delta))
    _print(book, as_json)


def _print(book: Ledger, as_json: bool, charged: Charge | None = None) -> None:
    # The text about one charge needs none of the others, however many there are.
    if charged and not as_json:
        statement = Statement(book.neighbors, balance_of(book), (charged,))
    else:
        statement = statement_of(book)
    balance = statement.balance
    opened = pool_of(balance)
    print_result(
        as_json,
        {
            "budget": book.budget,
            "neighbors": book.neighbors,
            "spent": balance.spent,
            "remaining": balance.remaining,
            "charges": statement.charges,
            **given(pool=opened, charged=charged),
        },
        statement.rows("Charged" if charged else "Charges"),
    )
    if opened and charged and charged.opened_pool:
        say(opening_in_words(opened))
