"""Re-identification and attribute inference risk of a table, given its quasi-identifiers."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from leakbound._core import checks
from leakbound._core.errors import BadValue
from leakbound._core.terminal import aligned
from leakbound._data.backends.base import Backend
from leakbound._numerics.bounds import percent_up
from leakbound.flow._risk.tallies import NOT_FOR_PUBLICATION, column_names, open_tallies

_MOST_SUBSETS = 5000


@dataclass(frozen=True, kw_only=True)
class GuessProbability:
    """The probability of a right guess about a random row.

    Attributes:
        prior: Without its quasi-identifiers.
        posterior: With them.
        certain_rows: The number of rows about which the attacker cannot be wrong.
    """

    prior: float
    posterior: float
    certain_rows: int


@dataclass(frozen=True, kw_only=True)
class Risk:
    """The risk from one set of quasi-identifiers, among which missing is a value like any other.

    Attributes:
        quasi_identifiers: The columns that the attacker knows.
        classes: The number of equivalence classes, whose rows agree in those columns.
        smallest_class: The size of the smallest: the k of k-anonymity.
        reidentification: The probability of finding a person's row.
        inference: That of guessing their sensitive attribute, if there is one.
    """

    quasi_identifiers: tuple[str, ...]
    classes: int
    smallest_class: int
    reidentification: GuessProbability
    inference: GuessProbability | None


@dataclass(frozen=True, kw_only=True)
class TableRisk:
    """A table's disclosure risks. They are exact, with no noise: do not publish them.

    Attributes:
        rows: The number of rows.
        sensitive: The sensitive column, if one was given.
        risks: One for each set of quasi-identifiers, with the riskiest first.
        notice: The warning against publishing it.
    """

    rows: int
    sensitive: str | None
    risks: tuple[Risk, ...]
    notice: str = NOT_FOR_PUBLICATION

    def __str__(self) -> str:
        header = ["Known", "Classes", "Smallest", "Row found", "Unique rows"]
        header += [f"{self.sensitive} guessed", "Certain rows"] if self.sensitive else []

        def cells(guess: GuessProbability | None) -> list[str]:
            return [percent_up(guess.posterior), f"{guess.certain_rows:,}"] if guess else []

        first = self.risks[0]
        priors = [first.reidentification, *([first.inference] if first.inference else [])]
        lines = [
            [
                ", ".join(risk.quasi_identifiers),
                f"{risk.classes:,}",
                f"{risk.smallest_class:,}",
                *cells(risk.reidentification),
                *cells(risk.inference),
            ]
            for risk in self.risks
        ]
        nothing = [cell for guess in priors for cell in (percent_up(guess.prior), "")]
        lines.append(["(nothing)", "1", f"{self.rows:,}", *nothing])
        return "\n".join([*aligned([header, *lines], labels=1), self.notice])


def table_risk(
    data: object,
    *,
    quasi_identifiers: Sequence[str],
    sensitive: str | None = None,
    subsets: int | None = None,
    **reading: Any,
) -> TableRisk:
    """The re-identification and attribute inference risks of a table, as Bayes vulnerabilities.

    Args:
        data: A file or a data frame, as for `release.Table`.
        quasi_identifiers: The columns that the attacker knows about a person.
        sensitive: A column that the attacker wants to infer.
        subsets: If given, every set of up to this many quasi-identifiers is ranked instead.
        **reading: The arguments of `release.Table` for reading, such as `missing`.

    >>> from leakbound import flow
    >>> people = {"zip": [1, 1, 2, 3], "ill": ["no", "yes", "no", "no"]}
    >>> (risk,) = flow.table_risk(people, quasi_identifiers=["zip"], sensitive="ill").risks
    >>> risk.reidentification
    GuessProbability(prior=0.25, posterior=0.75, certain_rows=2)
    """
    names = column_names("quasi_identifiers", quasi_identifiers)
    if sensitive is not None and checks.label("sensitive", sensitive) in names:
        raise BadValue("sensitive", f"{sensitive!r} is a quasi-identifier too; choose one role")
    sizes = [len(names)]
    if subsets is not None:
        sizes = list(range(1, min(checks.whole("subsets", subsets, least=1), len(names)) + 1))
    if (count := sum(math.comb(len(names), size) for size in sizes)) > _MOST_SUBSETS:
        raise BadValue(
            "subsets", f"gives {count:,} sets, and the limit is {_MOST_SUBSETS:,}; lower it"
        )
    columns = [*names, *([sensitive] if sensitive else [])]
    # An attacker can tell apart two spellings of a number, and they may be two codes.
    with open_tallies(data, columns, reading, keeps_zeros=True) as backend:
        secret = f"c{len(names)}" if sensitive else None
        ((rows, commonest),) = backend.rows(
            f"SELECT sum(n), max(n) FROM (SELECT sum(n) n FROM tallies GROUP BY {secret or '()'})"
        )
        risks = [
            _risk(
                backend,
                {f"c{at}": names[at] for at in chosen},
                secret,
                rows,
                commonest,
                len(names),
            )
            for size in sizes
            for chosen in itertools.combinations(range(len(names)), size)
        ]
    risks.sort(
        key=lambda risk: (-(risk.inference or risk.reidentification).posterior, -risk.classes)
    )
    return TableRisk(rows=rows, sensitive=sensitive, risks=tuple(risks))


def _risk(
    backend: Backend,
    known: dict[str, str],
    secret: str | None,
    rows: int,
    commonest: int,
    width: int,
) -> Risk:
    keys, tallies = ", ".join(known), "tallies"
    if len(known) < width:
        kept = f"{keys}, {secret}" if secret else keys
        tallies = f"(SELECT {kept}, sum(n)::BIGINT AS n FROM tallies GROUP BY {kept})"
    classes = f"SELECT n AS size, n AS top FROM {tallies}"
    if secret:
        classes = f"SELECT sum(n) AS size, max(n) AS top FROM {tallies} GROUP BY {keys}"
    ((count, smallest, unique, right, certain),) = backend.rows(
        f"""SELECT count(*), min(size), count(*) FILTER (size = 1), sum(top),
            coalesce(sum(size) FILTER (size = top), 0) FROM ({classes})""",
        "Counting the classes",
    )
    inference = GuessProbability(
        prior=commonest / rows, posterior=right / rows, certain_rows=certain
    )
    return Risk(
        quasi_identifiers=tuple(known.values()),
        classes=count,
        smallest_class=smallest,
        reidentification=GuessProbability(
            prior=1 / rows, posterior=count / rows, certain_rows=unique
        ),
        inference=inference if secret else None,
    )
