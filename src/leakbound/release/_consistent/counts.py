"""What a query counted, and its noisy counts, in terms that can be compared across queries."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from leakbound._numerics.rounding import Floats
from leakbound.release._statistics.scope import UNBOUNDED, Group, Scope
from leakbound.release._statistics.statistics import Statistic


@dataclass(frozen=True)
class Binning:
    """A histogram's column. It has no `edges` if they were chosen privately."""

    size: int
    edges: tuple[float, ...] | None
    clip: tuple[float, float] | None


@dataclass(frozen=True)
class Counted:
    """All that the plan says of a counting query."""

    things: Literal["rows", "units", "values"]
    rows: Statistic
    binning: Binning | None = None

    @property
    def is_additive(self) -> bool:
        """Whether nothing is counted in two groups."""
        return self.things == "rows" or (self.things == "units" and self.rows.scope.reach == 1)

    @property
    def kept(self) -> tuple[int, ...]:
        """The most rows of a unit in all, or else the stated part of its bounds."""
        reach, rows = self.rows.scope.reach, self.rows.max_rows
        return (reach * rows,) if rows != UNBOUNDED and reach != UNBOUNDED else (rows,) * 2


@dataclass(frozen=True, eq=False, kw_only=True)
class NoisyCounts:
    """A value for each group, or for each bin of each group."""

    counted: Counted
    groups: Sequence[Group]
    values: Floats
    variance: Floats
    is_laplace: bool
    cut: float = 0.0
    """About the most that a cap took from its values, which is no sign that keys are lacking."""
    is_signed: bool = False
    """Whether its values are sums, so that leaving rows out can also raise their total."""

    @property
    def scope(self) -> Scope:
        return self.counted.rows.scope
