"""A bound that a release chose privately, with a noisy measure of what it cut."""

from collections.abc import Sequence
from dataclasses import dataclass

TOO_FEW, TOO_LARGE, TOO_ALIKE = "too few units", "values too large", "values too alike"
"""The cautions on a row that has no interval because of its bounds."""
OUT_OF_RANGE = "values out of range"
"""The caution on a group with many values beyond the range that was chosen."""


@dataclass(frozen=True, kw_only=True)
class ChosenBound:
    """A contribution bound or clipping range that was left out, and so chosen privately.

    Attributes:
        statistic: What it bounds, such as "rows" or "sum".
        kind: "L1 cap" or "L2 cap" on the norm of a privacy unit's totals over all groups, or a
            "range" to which each value is clipped, or a model's "max_rows".
        low: The lower end of a range. None for a cap.
        high: The cap, or the upper end of a range.
        cut: About how many units were over the cap, or how many values outside the range.
        cut_error: The half-width of a 95% confidence interval for that.
        excess: For a cap, about how far those units were over it in all. Each counts for at most
            `bias_reach` times the cap, so the truth may be larger.
        excess_error: The half-width of a 95% confidence interval for that.
        reliable: False if too few units are seen to lie within the bound. The rows then have no
            values.
        own_caps: If some rows got a cap of their own in place of `high`, the cap of each row.
            `cut` and `excess` are still those of `high`.
        centre: For a mean whose values lie close together far from 0, what was taken from each
            before the cap applied.
    """

    statistic: str
    kind: str
    low: float | None = None
    high: float
    cut: float
    cut_error: float
    excess: float | None = None
    excess_error: float | None = None
    reliable: bool
    own_caps: Sequence[float] = ()
    centre: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "own_caps", tuple(self.own_caps))
