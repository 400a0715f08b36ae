"""SQL for the norm of each privacy unit's totals, and for the level that it is rounded up to."""

import math
from collections.abc import Sequence

from sqlglot import exp

from leakbound._data.backends.dialect import Dialect, call
from leakbound._data.backends.expressions import (
    Node,
    grouped,
    integer,
    is_present,
    literal,
    select_from,
    when,
)
from leakbound.release._statistics.capped import LEVEL_SLACK, LEVELS_IN_OCTAVE, WHOLE_UNIT, Capped

_MARGIN = 2.0**-46
"""At most a dozen roundings of 2^-53 lie between a unit's totals and its integers."""
_NORM_STEPS = 2**30
_LEAST_NORM = 2.0**-200
"""A smaller vector counts as none."""


class UnitLevels:
    """For rows with each statistic's total as `s`. If `is_spread`, a unit may have several."""

    def __init__(self, statistics: Sequence[Capped], dialect: Dialect, *, is_spread: bool) -> None:
        self._all, self._dialect, self._is_spread = statistics, dialect, is_spread

    def added_to(self, totals: exp.Select) -> exp.Select:
        """`z` is the norm of the unit's vector, or a little more, up to the round-off of floats.

        If `is_spread`, then `weight` is the even part of `WHOLE_UNIT` that each of its cells has.
        """
        sizes = [exp.func("ABS", exp.column(f"s{at}")) for at in range(len(self._all))]
        if not self._is_spread:
            return self._levels(totals, {f"z{at}": size for at, size in enumerate(sizes)}, "*")
        largest, terms = {}, {}
        sums: dict[str, Node] = {"breadth": exp.Count(this=exp.Star())}
        part = exp.Floor(this=literal(WHOLE_UNIT) / exp.cast(exp.column("breadth"), "DOUBLE"))
        norms: dict[str, Node] = {"weight": exp.cast(part, "INT")}
        for at, (one, size) in enumerate(zip(self._all, sizes, strict=True)):
            most, steps, total, scale = (exp.column(f"{name}{at}") for name in "mqpg")
            in_steps = exp.cast(size, "BIGINT")
            sums[total.name] = self._dialect.summed(steps if one.norm == 1 else steps * steps)
            norm = (
                exp.cast(total, "DOUBLE")
                if one.norm == 1
                else exp.Sqrt(this=exp.cast(total, "DOUBLE"))
            )
            if one.sums:
                # Sums are first rounded up to integers, in steps that suit the unit's largest.
                largest[most.name], sums[scale.name] = exp.Max(this=size), exp.Max(this=most)
                share = exp.Ceil(this=size.copy() / most * literal(_NORM_STEPS))
                in_steps = when(most > 0, exp.cast(share, "BIGINT"), exp.cast(integer(0), "BIGINT"))
                norm = norm * scale / literal(_NORM_STEPS)
            terms[steps.name], norms[f"z{at}"] = in_steps, norm

        def rounded(rows: exp.Select) -> exp.Select:
            return self._dialect.computed_once(select_from(rows, ["*"], terms))

        if not self._dialect.has_repeatable_reads:
            totals = _with_windows(totals, largest) if largest else totals
            return self._levels(_with_windows(rounded(totals), sums), norms, "*")
        # A join is several times quicker, but sound only if both sides see the same rows.
        cells = exp.select("*").from_("cells")
        scaled = _joined(cells, grouped(cells, ["unit"], largest)) if largest else cells
        units = self._levels(grouped(rounded(scaled), ["unit"], sums), norms, "unit")
        return _joined(cells, units).with_("cells", totals, materialized=True, copy=False)

    def _levels(self, rows: exp.Select, norms: dict[str, Node], kept: str) -> exp.Select:
        """`l` is the unit's level, and `b` that level's norm, or else surely above the unit's."""
        levels, bounds = {}, {}
        for at in range(len(self._all)):
            norm, level = exp.column(f"z{at}"), exp.column(f"l{at}")
            exact = call("LN", norm) * literal(LEVELS_IN_OCTAVE / math.log(2))
            ceiling = exp.cast(exp.Ceil(this=exact - literal(LEVEL_SLACK)), "INT")
            levels[level.name] = when(norm >= literal(_LEAST_NORM), ceiling)
            edge = call("POWER", literal(2), exp.cast(level, "DOUBLE") / literal(LEVELS_IN_OCTAVE))
            bound = call("GREATEST", edge, norm * literal(1 + _MARGIN))
            bounds[f"b{at}"] = when(is_present(level), bound)
        for columns, names in ((norms, [kept]), (levels, ["*"]), (bounds, ["*"])):
            rows = self._dialect.computed_once(select_from(rows, names, columns))
        return rows


def _with_windows(rows: exp.Select, aggregates: dict[str, Node]) -> exp.Select:
    """Each row with these aggregates of its unit's rows."""
    windows = {
        alias: exp.Window(this=aggregate, partition_by=[exp.column("unit")])
        for alias, aggregate in aggregates.items()
    }
    return select_from(rows, ["*"], windows)


def _joined(cells: exp.Select, units: exp.Select) -> exp.Select:
    return cells.copy().join(units.subquery("units", copy=False), using="unit", copy=False)
