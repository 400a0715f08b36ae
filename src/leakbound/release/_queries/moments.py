"""Sums, means and variances, from exact sums of fixed-point values."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from leakbound.release._measure.measurements import SIGNIFICANCE, Measurement
from leakbound.release._measure.private_bounds.noise import Settled
from leakbound.release._measure.private_bounds.spreads import RangedVariance, Variances
from leakbound.release._measure.private_bounds.totals import CappedTotal
from leakbound.release._queries.adaptive import Span, capped_means, noise_spans
from leakbound.release._queries.base import ClippedQuery, Labels, Measured, Part
from leakbound.release._results.answer import Row
from leakbound.release._statistics.capped import Capped
from leakbound.release._statistics.chosen import TOO_FEW
from leakbound.release._statistics.quantization import FixedPointEncoding, Points
from leakbound.release._statistics.statistics import Statistic, Total


def _total(
    query: ClippedQuery,
    label: str,
    rows: Statistic,
    count: Part | None = None,
    squared: bool = False,
) -> Part:
    """A sum, which is taken about the middle of `clip` if a `count` is to divide it."""
    clip = query._clip()
    if not clip or not rows.is_bounded:
        counting = count.measurement if count else None
        weighed = counting if isinstance(counting, CappedTotal) else None
        counted_by = weighed.statistic if weighed else None
        if count and not weighed and rows.scope.unit:
            # It scales nothing, but a unit's count and sum show how large its values are.
            counted_by = Capped(**vars(rows))
        sums = Capped(
            **vars(rows),
            sums=True,
            clip=clip,
            centre=_middle(clip) if count else 0.0,
            counted_by=counted_by,
            squared=squared,
        )
        own = CappedTotal(
            sums, count=weighed, label=label, may_centre=bool(count and not clip), **query._tally()
        )
        return Part(label, own)
    fixed = FixedPointEncoding.of(
        clip,
        centred=count is not None,
        unit_rows=rows.scope.reach * rows.max_rows,
        has_every_row=rows.has_every_row,
        squared=squared,
    )
    return Part(label, Measurement(Total(**vars(rows), fixed=fixed)))


def _middle(clip: tuple[float, float] | None) -> float:
    return clip[0] / 2 + clip[1] / 2 if clip else 0.0


@dataclass(frozen=True, kw_only=True)
class Sum(ClippedQuery, kind="sum"):
    """A differentially private sum of clipped values, added up exactly in fixed point.

    Args:
        column: The column of numbers.
        clip: The public range (low, high) to which values are clipped. Without it, each privacy
            unit's sums are scaled down to a cap that is chosen privately.
        default: What stands in for a missing value, which is otherwise dropped.
        name: Its name in the result.
        where: A filter on the rows, as in `Query`.
        by: For each column to group by, its public keys or "private".
        max_groups: The most groups that one privacy unit keeps.
        max_rows: The most rows that it keeps in each group.
        weight: Its share of the release's cost.
        bias_weight: A further share, for measuring what the bounds removed.
        bias_reach: How many times its bound a unit's loss counts there.
    """

    def _parts(self, rows: Statistic) -> list[Part]:
        return [_total(self, "sum", rows)]


@dataclass(frozen=True, kw_only=True)
class Mean(ClippedQuery, kind="mean"):
    """A differentially private mean of clipped values.

    It is a noisy sum about the middle of `clip`, divided by a noisy count. With no `clip`, values
    that lie close together far from 0 get a centre that is chosen privately.

    Args:
        column: The column of numbers.
        clip: The public range (low, high) to which values are clipped. Without it, each privacy
            unit's sums are scaled down to a cap that is chosen privately.
        default: What stands in for a missing value, which is otherwise dropped.
        name: Its name in the result.
        where: A filter on the rows, as in `Query`.
        by: For each column to group by, its public keys or "private".
        max_groups: The most groups that one privacy unit keeps.
        max_rows: The most rows that it keeps in each group.
        weight: Its share of the release's cost.
        bias_weight: A further share, for measuring what the bounds removed.
        bias_reach: How many times its bound a unit's loss counts there.
    """

    def _parts(self, rows: Statistic) -> list[Part]:
        count = self._counted("values", rows)
        total = _total(self, "centred sum" if self.clip else "sum", rows, count)
        if not self.clip and rows.is_bounded and count.measurement.leaks:
            # Only the sum has bounds to choose, and its cap is far above most values.
            return [replace(count, share=Fraction(1, 4)), replace(total, share=Fraction(3, 4))]
        return _sharing(count, total)

    def _answer(self, groups: Sequence[Labels], measured: Sequence[Measured]) -> Iterator[Row]:
        (least, most), centre = self._clip() or (-math.inf, math.inf), _middle(self._clip())
        centre += measured[1].outcome.centre if measured[1].outcome else 0.0
        for keys, span in zip(groups, _averages(measured[0], measured[1], 1), strict=True):
            low, value, high = (min(max(centre + end, least), most) for end in span)
            if (low, high) == (-math.inf, math.inf):
                yield Row(keys=keys, value=None, caution=TOO_FEW)
            else:
                yield Row(keys=keys, value=value, low=low, high=high)


@dataclass(frozen=True, kw_only=True)
class Variance(ClippedQuery, kind="variance"):
    """A differentially private variance of clipped values, with divisor n.

    It comes from a noisy count, sum and sum of squares.

    Args:
        column: The column of numbers.
        clip: The public range (low, high) to which values are clipped. Without it one is chosen
            privately for each group.
        default: What stands in for a missing value, which is otherwise dropped.
        name: Its name in the result.
        where: A filter on the rows, as in `Query`.
        by: For each column to group by, its public keys or "private".
        max_groups: The most groups that one privacy unit keeps.
        max_rows: The most rows that it keeps in each group.
        weight: Its share of the release's cost.
        bias_weight: A further share, for measuring what the bounds removed.
        bias_reach: How many times its bound a unit's loss counts there.
    """

    def _parts(self, rows: Statistic) -> list[Part]:
        if not self.clip:
            values = Capped(**vars(rows), bins=Points())
            return [Part("sums", RangedVariance(values, **self._tally()))]
        count = self._counted("values", rows)
        return _sharing(
            count,
            _total(self, "centred sum", rows, count),
            _total(self, "centred squares", rows, count, squared=True),
        )

    def _answer(self, groups: Sequence[Labels], measured: Sequence[Measured]) -> Iterator[Row]:
        if isinstance(outcome := measured[0].outcome, Variances):
            for keys, span in zip(groups, outcome.spans, strict=True):
                if isinstance(span, str):
                    yield Row(keys=keys, value=None, caution=span)
                else:
                    yield Row(keys=keys, low=span[0], value=span[1], high=span[2])
            return
        assert self.clip
        counts, sums, squares = measured
        offset = squares.statistic.fixed.offset if isinstance(squares.statistic, Total) else 0.0
        half = (self.clip[1] - self.clip[0]) / 2
        both = [_averages(counts, part, 2) for part in (sums, squares)]
        for keys, first, second in zip(groups, *both, strict=True):
            below, mean, above = (min(max(end, -half), half) for end in first)
            means = max(-below, above), mean, max(below, -above, 0)
            low, value, high = (
                min(max(offset + square - centre**2, 0.0), half**2)
                for square, centre in zip(second, means, strict=True)
            )
            yield Row(keys=keys, value=value, low=low, high=high)

    def _notes(self) -> list[str]:
        own = (
            "Each group has a range of its own, within the one shown. The high end allows for a "
            "tail that goes on beyond it, but not for a few lone values far out."
        )
        return [] if self.clip else [own]


def _sharing(*parts: Part) -> list[Part]:
    """Equal shares for those that need noise."""
    leaking = sum(part.measurement.leaks for part in parts)
    return [replace(part, share=Fraction(1, leaking or 1)) for part in parts]


def _averages(counts: Measured, sums: Measured, ratios: int) -> Iterator[Span]:
    """Sum over count. The intervals of so many `ratios` with this count hold together."""
    if sums.outcome:
        significance = SIGNIFICANCE / ratios
        assert isinstance(sums.statistic, Capped)
        reach = sums.statistic.largest / 2 if sums.statistic.clip else None
        if counts.outcome:
            (own,) = counts.outcome.statistics
            counted = noise_spans(own, significance)
        else:
            most = counts.statistic.scope.reach * counts.statistic.max_rows
            own, counted = Settled("", counts.law, most, counts.values), counts.spans(significance)
            # An error in whole numbers is rounded down, which a sum with other noise would show.
            slack = 0.5 if counts.law.scale else 0
            counted = ((low - slack, n, high + slack) for low, n, high in counted)
        yield from capped_means(own, counted, sums.outcome.statistics[0], significance, reach)
        return
    # These are the extremes of sum over count, each within its interval.
    significance = SIGNIFICANCE / (ratios + 1)
    # The rows' rounding is allowed for after the division, where their number does not matter.
    rounding = sums.statistic.row_error
    # With the two over one denominator, each end is one correctly rounded quotient of integers.
    step = sums.statistic.step
    top, slack = step.numerator * rounding.denominator, rounding.numerator * step.denominator
    bottom = step.denominator * rounding.denominator
    count_error, error = counts.error(significance, rows=0), sums.error(significance, rows=0)
    for count, total in zip(counts.values, sums.values, strict=True):
        estimate = total * top / (max(count, 1) * bottom)
        fewest, most = count - count_error, count + count_error
        if fewest <= 0:
            yield float("-inf"), estimate, float("inf")
            continue
        low, high = total - error, total + error
        under, over = most if low > 0 else fewest, fewest if high > 0 else most
        yield (
            (low * top - slack * under) / (under * bottom),
            estimate,
            (high * top + slack * over) / (over * bottom),
        )
