"""An attacker's capacity: the bounds that need no search, and then branch and bound."""

import math
from collections.abc import Iterator

import numpy as np

from leakbound._numerics.rounding import Floats
from leakbound.flow._measures.attackers.attacker import Attacker
from leakbound.flow._measures.attackers.ceilings import (
    by_any_gain,
    by_ordinary_mean,
    by_shared_part,
    by_supports,
)
from leakbound.flow._measures.attackers.comparison import Comparison
from leakbound.flow._measures.attackers.endless import endless
from leakbound.flow._measures.attackers.strategies import by_strategy
from leakbound.flow._measures.base import Capacity, LeakageForm
from leakbound.flow._measures.closed_forms import used_columns
from leakbound.flow._measures.means import scale_of
from leakbound.flow._solvers.branch_and_bound import Relaxation
from leakbound.flow._solvers.envelopes import PLAIN, Scale


def narrowed(
    measure: Attacker,
    matrix: Floats,
    form: LeakageForm,
    tolerance: float,
    upper: float,
    *starts: Floats,
    spare: Relaxation | None = None,
) -> Capacity:
    """The capacity, under an upper bound that is known. A spare serves if the bounds stay wide."""
    inner, outer = scales_of(measure, form)
    if inner is None or outer is None:
        return measure._searched(matrix, form, upper, *starts)
    matrix = used_columns(matrix)
    with np.errstate(all="ignore"):
        comparison = Comparison(measure, matrix, inner, outer, form.additive)
        if not comparison.is_accurate:
            return measure._searched(matrix, form, upper, *starts)
        menu = measure._menu(len(matrix)) if comparison.least <= 0 else None
        if menu is not None and not form.additive and (found := endless(comparison, menu, form)):
            return found
        if comparison.side > 0 and comparison.least >= 0 and not form.additive:
            upper = min(upper, by_any_gain(measure, matrix, form, tolerance))
        upper = min(upper, by_shared_part(comparison), by_ordinary_mean(comparison))
        if math.isinf(inner.rate):
            most, priors = by_supports(comparison)
            return measure._searched(matrix, form, min(upper, most), *priors, *starts)

    def bounds() -> Iterator[Relaxation]:
        yield comparison
        if other := spare or by_strategy(comparison):
            yield other

    return measure._searched(matrix, form, upper, *starts, bounds=bounds(), tolerance=tolerance)


def scales_of(measure: Attacker, form: LeakageForm) -> tuple[Scale | None, Scale | None]:
    worst = Scale(measure._sign * math.inf, in_logs=False)
    outer = worst if form.worst_case else scale_of(measure._outer_mean())
    return scale_of(measure._inner_mean()), outer


def worst_case_in_powers(
    measure: Attacker, matrix: Floats, order: float, additive: bool
) -> Relaxation:
    """For the worst output, where the priors and the channel's entries are raised to this order."""
    inner, outer = scale_of(measure._inner_mean()) or PLAIN, Scale(math.inf, in_logs=False)
    comparison = Comparison(measure, used_columns(matrix) ** order, inner, outer, additive)
    comparison.order = order
    return comparison
