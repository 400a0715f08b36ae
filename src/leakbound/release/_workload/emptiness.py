"""Test whether an answer could have come from an empty table, or a quantile from an empty group.

Only noisy values that were paid for are looked at, so this is post-processing.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from leakbound.release._measure.capped_linear import LinearErrors
from leakbound.release._measure.matrix_mechanism import LinearLaw
from leakbound.release._measure.measurements import SIGNIFICANCE, AdditiveNoise
from leakbound.release._measure.private_bounds.noise import RealNoise
from leakbound.release._queries.base import Measured
from leakbound.release._results.answer import LIKE_EMPTY, Answer
from leakbound.release._statistics.capped import Capped
from leakbound.release._statistics.scope import Group, Scope
from leakbound.release._statistics.statistics import Bins, Statistic

_MISS = 1e-3
"""About the probability that something empty is taken to have rows."""
_MANY = 30
"""From this many values on, the sum of their noise is about normal."""

Groups = Mapping[Scope, Sequence[Group]]


def judged(
    answer: Answer, own: Sequence[Measured], released: Iterable[Measured], groups: Groups
) -> Answer:
    """`own` are the query's measurements, and `released` those of the whole release."""
    statistic, verdict = own[0].statistic, None
    first = own[0].outcome.statistics[0].noise if own[0].outcome else own[0].law
    if isinstance(first, AdditiveNoise | LinearLaw | RealNoise | LinearErrors):
        # Partition selection shows a key only if it has units.
        has_keys = statistic.scope.is_private and bool(answer.rows)
        verdict = not has_keys and all(_may_be_noise(one, len(own)) for one in own)
    else:
        # An empty table can give any quantile or draw, so only a count beside it can tell.
        sizes = _least_sizes(statistic, released, groups)
        if None not in sizes:
            verdict = all((size or 0) <= 0 for size in sizes)
        if answer.rows and answer.rows[0].rank_error is not None:
            each = len(answer.rows) // len(sizes)
            rows = (
                replace(row, caution=row.caution or _caution(sizes[at // each]))
                for at, row in enumerate(answer.rows)
            )
            answer = replace(answer, rows=tuple(rows))
    notes = (LIKE_EMPTY, *answer.notes) if verdict else answer.notes
    return replace(answer, may_be_empty=verdict, notes=notes)


def _caution(least_size: float | None) -> str | None:
    if least_size is None:
        return "size unknown"
    if least_size <= 0:
        return "may be empty"
    return None


def _may_be_noise(measured: Measured, parts: int) -> bool:
    law, values = measured.law, measured.values
    if measured.outcome:
        settled = measured.outcome.statistics[0]
        law = settled.noise
        values = [value / unit for value, unit in zip(settled.values, settled.units, strict=True)]
    if isinstance(measured.statistic, Bins):
        values = [count for counts in values for count in counts]
    if not values:
        return True
    significance = _MISS / (parts * len(values))
    if isinstance(law, LinearLaw):
        # Their errors are at 95%, and have tails no heavier than Laplace noise has.
        stretch = math.log(significance) / math.log(SIGNIFICANCE)
        return all(abs(x) <= stretch * error for x, error in zip(values, law.errors, strict=True))
    if max(map(abs, values)) > law.error(significance):
        return False
    # Many small values can show rows together. The 95% error is about two standard deviations.
    return len(values) < _MANY or abs(sum(values)) <= 2 * (law.error() + 1) * len(values) ** 0.5


def _least_sizes(
    rows: Statistic, released: Iterable[Measured], groups: Groups
) -> list[float | None]:
    """For each group, the fewest rows that it may have. None where no count of it was released."""
    scope = rows.scope
    has_value = rows.value is not None and rows.value.default is not None
    if scope.has_every_unit and has_value:
        return [scope.dataset_size]
    counts = [
        one
        for one in released
        if _is_count(one)
        and replace(one.statistic.scope, max_groups=1) == replace(scope, max_groups=1)
    ]
    # A count of the column's values is better than one of rows, in which it may be missing.
    of_values = [one for one in counts if one.statistic.value == rows.value]
    sizes: dict[Group, float] = {}
    for one in of_values or [one for one in counts if one.statistic.value is None]:
        spans = one.spans(2 * _MISS)
        for group, (fewest, _, _) in zip(groups[one.statistic.scope], spans, strict=True):
            sizes[group] = max(sizes.get(group, 0), fewest)
    return [sizes.get(group) for group in groups[scope]]


def _is_count(measured: Measured) -> bool:
    statistic = measured.statistic
    if isinstance(statistic, Capped) and measured.outcome:
        is_total = isinstance(measured.outcome.statistics[0].noise, RealNoise)
        return is_total and not statistic.sums and not statistic.bins
    return type(statistic) is Statistic and isinstance(measured.law, AdditiveNoise)
