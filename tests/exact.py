"""The exact aggregates of a release, which no public function shows."""

import leakbound as lb
from leakbound import release
from leakbound._tables.source import open_table
from leakbound.release._sql import exact_statistics

COST = lb.ApproxDP(epsilon=1, delta=1e-6)


def aggregates(source, queries, neighbors, fixed_order=True, **reading):
    """For each statistic, its non-zero integers by group and bin."""
    table = release.Table(source, neighbors=neighbors, **reading)
    design = table._design(queries, COST)
    with open_table(table._source, design.columns, table._reading) as database:
        found = exact_statistics(
            database, design.statistics, design.columns, fixed_order=fixed_order
        )
    return {
        statistic: {
            (group, at): number
            for group, own in found[statistic].items()
            for at, number in (own.items() if isinstance(own, dict) else [(None, own)])
            if number
        }
        for statistic in design.statistics
    }
