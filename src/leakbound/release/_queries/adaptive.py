"""Rows and confidence intervals from statistics whose bounds were chosen privately."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from leakbound.release._measure.measurements import SIGNIFICANCE
from leakbound.release._measure.private_bounds.noise import CutMargin, Settled

Span = tuple[float, float, float]
"""The low end of an interval, the estimate, and the high end."""

_ROUND_OFF = 1e-12
"""Relative, for what a unit's totals lose on their way to integers and back."""
_MOSTLY = 0.6
"""Of the sum that a group would have with all its units at the cap."""


def noise_spans(settled: Settled, significance: float = SIGNIFICANCE) -> Iterator[Span]:
    """For the values under their caps."""
    error = settled.noise.error(significance)
    for value, unit in zip(settled.values, settled.units, strict=True):
        own = unit * error + abs(value) * _ROUND_OFF
        yield value - own, value, value + own


def spans(settled: Settled, significance: float = SIGNIFICANCE) -> Iterator[Span]:
    """For the values with no cap."""
    return map(widened, noise_spans(settled, significance), _losses(settled))


def widened(span: Span, loss: CutMargin) -> Span:
    below, above = (
        math.inf if side and loss.verdict != "within" else side for side in (loss.below, loss.above)
    )
    return span[0] - below, span[1], span[2] + above


def whole_spans(settled: Settled) -> Iterator[Span]:
    for low, value, high in spans(settled):
        most = high if high == math.inf else max(math.ceil(high), round(value))
        yield min(math.floor(low), round(value)), round(value), most


def capped_means(
    counts: Settled,
    counted: Iterable[Span],
    sums: Settled,
    significance: float,
    reach: float | None,
) -> Iterator[Span]:
    """`counted` are the counts' intervals under their caps.

    The rows that those caps cut are missing from the sums too, and matter only if they are unusual.
    Their mean is taken to be within `reach` of the others', or else within half their size.
    """
    found = zip(counted, counts.units, _losses(counts), strict=True)
    for (count, rows, of_count), total, cap, loss in zip(
        found, noise_spans(sums, significance), sums.units, _losses(sums), strict=True
    ):
        # A unit over its cap adds nearly all of it, so a small sum shows that few are.
        is_small = max(-total[0], total[2]) / cap < _MOSTLY * count[0] / rows
        own = replace(loss, verdict="within") if is_small and loss.verdict == "unseen" else loss
        low, value, high = ratio(count, total, own)
        size = max(abs(value) / 2, cap / rows / 8) if reach is None else reach
        shift = size * of_count.above / (max(count[1], 1) + of_count.above)
        # That shift is as likely either way, whatever the noise is.
        yield value - math.hypot(value - low, shift), value, value + math.hypot(high - value, shift)


def _losses(settled: Settled) -> Sequence[CutMargin]:
    return settled.losses or [CutMargin()] * len(settled.values)


def ratio(counted: Span, summed: Span, loss: CutMargin) -> Span:
    """Fieller's interval, at the confidence of the two that are given, whose noise is independent.

    It has each m for which sum - m count is within the root of the sum of its squared errors.
    """
    (fewest, count, _), total, error = counted, summed[1], summed[2] - summed[1]
    # A count that is lost in its noise may be near 0, and would blow up the sum's noise.
    estimate = total / max(count, (count - fewest) / 2, 1)
    if fewest <= 0:
        return -math.inf, estimate, math.inf
    doubt = 1 - fewest / count
    room = fewest / count * (1 + doubt)

    def end(total: float, side: int) -> float:
        if math.isinf(total):
            return total
        return (total + side * math.hypot(total * doubt, error * math.sqrt(room))) / (count * room)

    low, _, high = widened((total, total, total), loss)
    return min(end(low, -1), estimate), estimate, max(end(high, 1), estimate)
