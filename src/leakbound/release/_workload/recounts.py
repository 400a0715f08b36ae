"""Check a declared number of units in each scan, where scans may see different rows."""

from collections.abc import Sequence

from leakbound.release._statistics.quantization import Grid, Points
from leakbound.release._statistics.statistics import Bins, Exact, ModelRecords, Removed, Statistic


def size_checks(statistics: Sequence[Statistic]) -> list[Statistic]:
    """For each pass of totals over every unit, the number of units, which it can add up too."""
    totals = (one for one in statistics if not isinstance(one, Bins | ModelRecords | Removed))
    return list({Statistic(one.scope, 1) for one in totals if one.scope.has_every_unit})


def sizes_seen(statistics: Sequence[Statistic], exact: Exact) -> set[int]:
    """The number of units in each pass whose guarantee rests on the declared number.

    That is so for exact counts and the sums beside them, for smooth sensitivity, and for a model
    that needs every row. `exact` must include the `size_checks`.
    """
    sizes = {exact[one][()] for one in size_checks(statistics)}
    for one in statistics:
        if isinstance(one, ModelRecords) and one.complete:
            sizes.add(len(exact[one][()]))
        elif isinstance(one, Bins) and isinstance(one.bins, Grid | Points):
            has_value = one.value and one.value.default is not None
            if one.scope.has_every_unit and one.max_rows == 1 and has_value:
                sizes.add(sum(exact[one].get((), {}).values()))
    return sizes
