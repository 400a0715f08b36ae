"""What a ledger says of itself: its charges, its pool and what is left, as values and in words."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction

from leakbound._core.levels import Amounts, ApproxDP, Level, RenyiDP, level_text
from leakbound._core.neighbors import Neighbors
from leakbound._core.notebook import MOST_ROWS, fragment, paragraph, table
from leakbound._core.terminal import aligned
from leakbound._ledger.balance import Balance, as_float, level_of
from leakbound._ledger.pool import DIVERGENCE, SLACK
from leakbound._ledger.records import Record
from leakbound._numerics.bounds import text_down, text_up

ON_POOLS = (
    "A pool sets its epsilon and delta aside for good, so they count as spent, but later "
    "releases are paid from it. Small ones go much further there, and large ones less far."
)


@dataclass(frozen=True, kw_only=True)
class Charge:
    """One entry of a ledger.

    Attributes:
        name: Its name, which no other entry has.
        time: When it was charged, in ISO 8601 and UTC.
        cost: Its privacy cost, rounded up: in the budget's terms, or a `RenyiDP` in the pool.
        description: The mechanism that was paid for.
        assumptions: What that mechanism's guarantee rests on.
        pending: Whether it is a release that was paid for and not completed.
        share: The part of the pool's capacity that it took. None outside the pool.
        slack: In the pool, the probability with which its `cost` may fail to hold.
        opened_pool: Whether it opened the pool, with all that was left of the budget.
    """

    name: str
    time: str
    cost: Level
    description: str
    assumptions: tuple[str, ...]
    pending: bool
    share: float | None = None
    slack: float = 0.0
    opened_pool: bool = False


@dataclass(frozen=True, kw_only=True)
class Pool:
    """The part of an (epsilon, delta) budget that is spent under a Renyi filter.

    Attributes:
        budget: The epsilon and delta that were set aside for it.
        order: The Renyi order at which its charges add up.
        capacity: The most that their divergences may total.
        slack: The most that their slacks may total. Partition selection needs some.
        left: The largest `Share` of the capacity that still fits.
        slack_left: The part of the slack that is unused.
        opened_by: The charge that opened it, or None if `open_pool` did.
    """

    budget: ApproxDP
    order: float
    capacity: float
    slack: float
    left: float
    slack_left: float
    opened_by: str | None


def charge_of(record: Record, balance: Balance) -> Charge:
    amounts, pool = record.amounts, balance.opened if DIVERGENCE in record.amounts else None
    return Charge(
        name=record.name,
        time=record.time,
        cost=(
            RenyiDP(order=pool.order, divergence=as_float(amounts[DIVERGENCE], "upper"))
            if pool
            else level_of(amounts, balance.budget, "upper")
        ),
        description=record.description,
        assumptions=tuple(json.loads(record.assumptions)),
        pending=bool(record.plan_digest and not record.result_digest),
        share=as_float(amounts[DIVERGENCE] / pool.capacity, "upper") if pool else None,
        slack=as_float(amounts[SLACK], "upper") if pool else 0.0,
        opened_pool=bool(pool and pool.opened_by == record.name),
    )


def pool_of(balance: Balance) -> Pool | None:
    if not (terms := balance.opened):
        return None
    return Pool(
        budget=ApproxDP(
            epsilon=as_float(terms.epsilon, "upper"), delta=as_float(terms.delta, "upper")
        ),
        order=terms.order,
        capacity=as_float(terms.capacity, "lower"),
        slack=as_float(terms.slack, "lower"),
        left=as_float(balance.inside[DIVERGENCE] / terms.capacity, "lower"),
        slack_left=as_float(balance.inside[SLACK] / terms.slack, "lower"),
        opened_by=terms.opened_by,
    )


def rounded_text(level: Level, text: Callable[[float], str]) -> str:
    return ", ".join(
        f"{key} = {f'{value:g}' if key == 'order' else text(value)}"
        for key, value in vars(level).items()
    )


def _percent(part: Fraction | float, text: Callable[[float, int], str]) -> str:
    # Twelve digits drop the round-off that would show a tenth as 10.01%.
    return f"{text(float(f'{100 * float(min(part, 1e300)):.12g}'), 4)}%"


def cost_in_words(charge: Charge, outside: Callable[[Level], str] = level_text) -> str:
    if charge.share is None:
        return outside(charge.cost)
    slack = f", and slack {text_up(charge.slack, 3)}" if charge.slack else ""
    return f"{_percent(charge.share, text_up)} of the pool{slack}"


def spent_in_words(balance: Balance) -> str:
    if not (pool := balance.opened):
        return level_text(balance.spent)
    inside = f"{_percent(1 - balance.inside[DIVERGENCE] / pool.capacity, text_up)} of the pool"
    typed = {key: balance.totals.get(key, Fraction(0)) for key in balance.outside}
    outside = rounded_text(level_of(typed, balance.budget, "upper"), text_up)
    return f"{inside}, and {outside} outside it" if any(typed.values()) else inside


def left_in_words(balance: Balance) -> list[str]:
    if not (pool := pool_of(balance)):
        return [level_text(balance.remaining)]
    lines = [
        f"{_percent(pool.left, text_down)} of the pool, and "
        f"{_percent(pool.slack_left, text_down)} of its slack for private keys"
    ]
    if any(balance.outside.values()):
        outside = level_of(balance.outside, balance.budget, "lower")
        lines.append(f"{rounded_text(outside, text_down)} outside the pool")
    if pool.left:
        lines.append(f"enough for one release of {rounded_text(balance.remaining, text_down)}")
    return lines


def pool_in_words(pool: Pool) -> list[str]:
    how = "" if pool.opened_by is None else f": all that was left when {pool.opened_by!r} came"
    return [
        f"{rounded_text(pool.budget, text_up)}{how}",
        f"holds a Renyi divergence of {text_down(pool.capacity)} at order {pool.order:g}, "
        f"and slack {text_down(pool.slack)}",
    ]


def opening_in_words(pool: Pool) -> str:
    return (
        f"{pool.opened_by!r} opened the ledger's pool with all that was left of the budget "
        f"({rounded_text(pool.budget, text_up)}), and used only its own share of that. {ON_POOLS}"
    )


def refusal(what: str, costs: Sequence[Amounts], balance: Balance, place: object) -> str:
    """Of the preferred way to pay, in the pool if there is one."""
    inside = next((cost for cost in costs if DIVERGENCE in cost), None)
    outside = level_text(level_of(balance.outside, balance.budget, "lower"))
    if inside is None:
        price = level_text(level_of(costs[0], balance.budget, "upper"))
        return f"{what} costs {price}, but only {outside} is left in {place}; nothing was charged"
    pool, left = balance.require_pool(), balance.inside
    if inside[DIVERGENCE] > left[DIVERGENCE]:
        price = f"costs {_percent(inside[DIVERGENCE] / pool.capacity, text_up)} of the pool"
        have, advice = _percent(left[DIVERGENCE] / pool.capacity, text_down), ""
    else:
        price = f"needs a delta of {as_float(inside[SLACK], 'upper')!r} from the pool's slack"
        have = repr(as_float(left[SLACK], "lower"))
        advice = "; give it a smaller delta, or give its cost as a share"
    if DIVERGENCE in costs[0] and all(balance.outside.values()):
        advice = f"; if you give it a delta, it can be paid from the {outside} that is "
        advice += "outside the pool" if balance.opened else "left"
    return f"{what} {price}, but only {have} is left in {place}; nothing was charged{advice}"


@dataclass(frozen=True)
class Statement:
    """All at one moment."""

    neighbors: Neighbors
    balance: Balance
    charges: tuple[Charge, ...]

    def rows(self, label: str = "Charges") -> list[tuple[str, str]]:
        """Labelled lines, for a terminal."""
        listed = aligned([_cells(one) for one in self.charges], labels=4) or ["none"]
        head, foot = self._facts()
        return _labelled({**head, label: listed, **foot})

    def html(self) -> str:
        head, foot = self._facts()
        latest, count = self.charges[-MOST_ROWS:], len(self.charges)
        header = ["time", "charge", "cost", ""]
        return fragment(
            table([], _labelled(head | foot), labels=2),
            table(header, [_cells(one) for one in latest], labels=4) if latest else "",
            paragraph(f"The latest {MOST_ROWS} of {count:,} charges." if count > MOST_ROWS else ""),
            paragraph(ON_POOLS if self.balance.opened else ""),
        )

    def _facts(self) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
        balance = self.balance
        head = {"Budget": [level_text(balance.budget)], "Neighbors": [str(self.neighbors)]}
        if pool := pool_of(balance):
            head["Pool"] = pool_in_words(pool)
        return head, {"Spent": [spent_in_words(balance)], "Left": left_in_words(balance)}


def _cells(charge: Charge) -> list[str]:
    return [
        charge.time,
        charge.name,
        cost_in_words(charge),
        "to be completed" if charge.pending else "",
    ]


def _labelled(facts: dict[str, list[str]]) -> list[tuple[str, str]]:
    return [
        ("" if at else label, line) for label, own in facts.items() for at, line in enumerate(own)
    ]
