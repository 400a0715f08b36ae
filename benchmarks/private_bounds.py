"""The error of releases that state no bounds, on the CDNOW purchases and on synthetic tables.

Each table is read once, and its exact aggregates serve every run. The data are `CDNOW_master.txt`
of the package `lifetimes` (Fader and Hardie, 2001), or a CSV file with the columns customer, day
and dollars.
"""

import argparse
from collections.abc import Iterator
from importlib.metadata import PackageNotFoundError, distribution

import numpy as np
import pandas as pd

import leakbound as lb
from leakbound import release
from leakbound.release._compile.passes import Passes
from leakbound.release._table import prepare
from leakbound.release._workload.answers import result_of
from measure import finish, verdict

COST = lb.ApproxDP(epsilon=1, delta=1e-6)
TARGETS = {"users": 0.015, "orders": 0.05, "revenue": 0.07}
"""For the median error on CDNOW, of which at most 5 runs in 1,000 may pass `BAD`."""
BAD = 0.3


def cdnow(path: str | None) -> pd.DataFrame:
    if path:
        orders = pd.read_csv(path)
    else:
        try:
            file = distribution("lifetimes").locate_file("lifetimes/datasets/CDNOW_master.txt")
        except PackageNotFoundError:
            raise SystemExit("give --data, or install the package lifetimes") from None
        names = ["customer", "day", "cds", "dollars"]
        orders = pd.read_csv(str(file), sep=r"\s+", header=0, names=names)
    days = pd.to_datetime(orders["day"].astype(str))
    return orders.assign(month=days.dt.strftime("m%Y%m"))[["customer", "month", "dollars"]]


def synthetic(customers: int) -> Iterator[tuple[str, pd.DataFrame]]:
    rng = np.random.default_rng(0)
    for name, orders, amounts in (
        ("one order each, near 1e9", np.ones(customers), lambda n: rng.normal(1e9, 1e7, n)),
        ("Poisson, uniform", rng.poisson(10, customers), lambda n: rng.uniform(0, 1e5, n)),
        (
            "Pareto 2, lognormal",
            rng.pareto(2, customers) * 3 + 1,
            lambda n: rng.lognormal(-14, 1, n),
        ),
        (
            "geometric, Pareto 1.5",
            rng.geometric(0.3, customers),
            lambda n: -1e12 * rng.pareto(1.5, n),
        ),
    ):
        ids = np.repeat(np.arange(customers), orders.astype(int))
        months = [f"m{month:02}" for month in rng.integers(12, size=len(ids))]
        yield name, pd.DataFrame({"customer": ids, "month": months, "dollars": amounts(len(ids))})


def errors(orders: pd.DataFrame, runs: int, *, is_listed: bool) -> dict[str, np.ndarray]:
    """For each query and run: the mean relative error, and the share of intervals that cover.

    A month that has no value is wholly wrong. One with no interval, or an open one, covers.
    """
    truth = orders.groupby("month").agg(
        users=("customer", "nunique"), orders=("customer", "size"), revenue=("dollars", "sum")
    )
    by = {"month": list(truth.index) if is_listed else "private"}
    queries = [
        release.Distinct(name="users", by=by),
        release.Count(name="orders", by=by),
        release.Sum(name="revenue", column="dollars", by=by),
    ]
    table = release.Table(orders, neighbors=lb.Neighbors.add_remove(unit="customer"))
    workload = prepare(table, queries, COST).workload
    with table._data.location.open(workload.columns, table._data.reading) as backend:
        exact = Passes(workload.statistics, workload.columns, backend.dialect).run(backend)
    found: dict[str, list[tuple[float, float]]] = {name: [] for name in TARGETS}
    for _ in range(runs):
        for name, answer in result_of(workload, "", workload.add_noise(exact, {})).queries.items():
            rows = {row.keys["month"]: row for row in answer.rows if row.value is not None}
            pairs = [(rows.get(month), true) for month, true in truth[name].items()]
            misses = [abs(row.value / true - 1) if row else 1 for row, true in pairs]
            covers = [not row or row.low <= true <= row.high for row, true in pairs]
            found[name].append((np.mean(misses), np.mean(covers)))
    return {name: np.array(own) for name, own in found.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="the CDNOW purchases as a CSV file")
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--customers", type=int, default=20_000, help="in each synthetic table")
    options = parser.parse_args()
    print("Median of the mean relative error by month, and how often an interval holds the truth.")
    print(f"On CDNOW the targets are {', '.join(f'{x:.1%}' for x in TARGETS.values())}.\n")
    print(f"| Table | {' | '.join(TARGETS)} | Runs worse than {BAD:.0%} |\n{'|---' * 5}|")
    real = cdnow(options.data)
    tables = [("CDNOW", real, True), ("CDNOW, months not listed", real, False)]
    tables += [(name, orders, True) for name, orders in synthetic(options.customers)]
    are_met = []
    for name, orders, is_listed in tables:
        found = errors(orders, options.runs, is_listed=is_listed).values()
        cells = [f"{np.median(own[:, 0]):.1%} ({own[:, 1].mean():.0%})" for own in found]
        bad = np.any([own[:, 0] > BAD for own in found], axis=0).sum()
        print(f"| {name} | {' | '.join(cells)} | {bad} of {options.runs:,} |")
        if orders is real:
            medians = [np.median(own[:, 0]) for own in found]
            are_met += [*np.less_equal(medians, [*TARGETS.values()]), bad <= options.runs / 200]
    verdict("Targets met on CDNOW", f"{sum(are_met)} of {len(are_met)}", all(are_met))
    finish()


if __name__ == "__main__":
    main()
