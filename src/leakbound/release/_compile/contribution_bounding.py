"""Contribution bounding: which of a privacy unit's groups (L0) and rows (L-infinity) are kept.

They are ordered by a salted hash, and then by their own cells. So under any one salt, a unit's
choice is a function of its own rows, which is all that the sensitivity needs. The hash only spreads
the bias. An engine's `random()` would not do: its draws come from one stream, in which each unit
shifts those of the others, and Spark draws them anew when it repeats a task.
"""

from collections.abc import Sequence

from sqlglot import exp

from leakbound._data.backends.dialect import Dialect
from leakbound._data.backends.expressions import grouped, over, select_from
from leakbound.release._statistics.scope import UNBOUNDED, Scope


class ContributionBounding:
    """For queries whose rows have a `unit`, and their group in the columns `keys`."""

    def __init__(self, scope: Scope, keys: Sequence[str], dialect: Dialect, salt: int) -> None:
        self._scope, self._keys, self._salt = scope, keys, salt
        self._pair = ["unit", *keys]
        self._dialect = dialect

    def with_group_ranks(self, rows: exp.Select) -> exp.Select:
        """Number each unit's groups from 1, as `group_rank`. The keys settle a tie of the hash."""
        salted_hash = self._dialect.salted_hash(self._salt, self._keys)
        drawn = select_from(rows, ["*"], {"group_hash": salted_hash})
        group_rank = over(exp.DenseRank(), ["unit"], ["group_hash", *self._keys])
        return select_from(drawn, ["*"], {"group_rank": group_rank})

    def kept_groups(self, rows: exp.Select) -> exp.Select:
        if self._scope.reach in (self._scope.size, UNBOUNDED):
            return rows
        is_kept = exp.column("group_rank") <= self._scope.max_groups
        return select_from(self.with_group_ranks(rows), ["*"]).where(is_kept)

    def kept_rows(self, rows: exp.Select, most: int, values: Sequence[str]) -> exp.Select:
        """The keys and values of at most `most` rows in each group that a unit keeps."""
        sampled = self.sampled_rows(rows, most, values)
        return select_from(self.kept_groups(sampled), [*self._keys, *values])

    def sampled_rows(self, rows: exp.Select, most: int, values: Sequence[str]) -> exp.Select:
        """The same with their unit, in every group."""
        if self._dialect.has_repeatable_reads:
            return self._sampled_where_needed(rows, most, values)
        # The shortcut reads the table thrice, and a view need not give the same rows.
        return self._sampled(rows, most, values)

    def with_places(self, rows: exp.Select, values: Sequence[str]) -> exp.Select:
        """Number each unit's rows in each group from 1, as `place`."""
        # A hash of the values would keep or drop equal rows together, and favor the rare values.
        # Rows that tie in this order are alike, so it does not matter which gets which number.
        numbered = select_from(rows, ["*"], {"serial": over(exp.RowNumber(), self._pair, values)})
        salted_hash = self._dialect.salted_hash(self._salt, [*self._keys, "serial"])
        drawn = select_from(numbered, ["*"], {"row_hash": salted_hash})
        place = over(exp.RowNumber(), self._pair, ["row_hash", "serial"])
        return select_from(drawn, ["*"], {"place": place})

    def _sampled(self, rows: exp.Select, most: int, values: Sequence[str]) -> exp.Select:
        placed = self.with_places(rows, values)
        return select_from(placed, [*self._pair, *values]).where(exp.column("place") <= most)

    def _sampled_where_needed(
        self, rows: exp.Select, most: int, values: Sequence[str]
    ) -> exp.Select:
        """Most units are within the bound, and their rows need no sorting."""
        heavy = grouped(rows, self._pair, {}).having(exp.Count(this=exp.Star()) > most)
        among, outside = (
            select_from(rows, ["t.*"]).join("heavy", using=tuple(self._pair), join_type=kind)
            for kind in ("semi", "anti")
        )
        light = select_from(outside, [*self._pair, *values])
        both = light.union(self._sampled(among, most, values), distinct=False)
        return select_from(both, ["*"]).with_("heavy", heavy)
