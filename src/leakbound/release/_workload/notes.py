"""Notes on the bias that a query's confidence intervals leave out."""

import math
from collections.abc import Iterator, Sequence

from leakbound.release._queries.base import Query
from leakbound.release._statistics.capped import LARGEST_VALUE
from leakbound.release._statistics.chosen import TOO_ALIKE, TOO_FEW, TOO_LARGE, ChosenBound
from leakbound.release._statistics.scope import UNBOUNDED
from leakbound.release._statistics.statistics import Statistic

ON_OPEN_ENDS = (
    "An interval with an open end is that of a group which has too few units to show that they are "
    "within its bounds, or much that lies beyond them. Its value may be far off. State the bounds, "
    "or raise the cost."
)


def notes_on(
    query: Query, rows: Statistic, unit: str, threshold: int | None, chooses: bool
) -> Iterator[str]:
    """They follow from the plan alone, never from the data."""
    scope, causes = rows.scope, []
    drops_groups = scope.reach < scope.size and scope.max_groups != UNBOUNDED
    bounds = [_counted(scope.max_groups, "group")] if drops_groups else []
    if not query._counts_groups and rows.max_rows != UNBOUNDED:
        bounds.append(_counted(rows.max_rows, "row") + (" a group" if scope.keys else ""))
    if scope.unit and bounds:
        causes.append(f"from keeping at most {' and '.join(bounds)} for each {unit}")
    if clip := query._clip():
        causes.append(f"from clipping to [{clip[0]:.15g}, {clip[1]:.15g}]")
    if chooses and query._has_intervals:
        causes.append("from a few units that lie far beyond the bounds that are chosen privately")
    elif chooses:
        causes.append("from the bounds that are chosen privately")
    if causes:
        opening = "The intervals leave out any" if query._has_intervals else "There may be"
        yield f"{opening} bias {', and '.join(causes)}."
    if query.bias_weight and not chooses:
        yield (
            f"What a unit lost is counted up to {query.bias_reach} times its bound, "
            "so the true amounts may be far larger, and have no upper end."
        )
    if rows.value:
        default = rows.value.default
        yield f"Missing values {'are dropped' if default is None else f'count as {default:.15g}'}."
    if threshold is not None and scope.max_groups == UNBOUNDED:
        yield (
            f"Each {unit} spreads a weight of 1 over its keys, and a key is shown only if its "
            f"noisy weight reaches {threshold}, so rare keys are missing."
        )
    elif threshold is not None:
        yield (
            f"A key is shown only if its noisy count of units reaches {threshold}, so rare keys "
            "are missing, and counts near that number are too high."
        )
    yield from query._notes()


def doubt_on(bounds: Sequence[ChosenBound], query: Query) -> tuple[str, str] | None:
    """A caution for the rows and a note, if no interval can be trusted under these bounds."""
    if not all(bound.reliable for bound in bounds):
        return TOO_FEW, (
            "Too few units were seen to choose the bounds at this cost, so any values would be "
            "far off. State the bounds, or raise the cost."
        )
    if not query._clip() and any(max(-(x.low or 0), x.high) >= LARGEST_VALUE for x in bounds):
        return TOO_LARGE, (
            f"With no clip, a value counts for at most {LARGEST_VALUE:.2g}, and some may be "
            "larger. So any values would be far off. State a clip."
        )
    if any(map(_is_a_point, bounds)):
        return TOO_ALIKE, (
            "Nearly all values are the same, so the range that was chosen is a single point, and "
            "leaves out any spread from the few others. So there are no intervals. State a clip."
        )
    return None


def _is_a_point(bound: ChosenBound) -> bool:
    """Within about a hundred steps of the finest grid, on which a range is at least a few."""
    return bound.low is not None and math.isclose(
        bound.low, bound.high, rel_tol=1e-11, abs_tol=1e-13
    )


def note_on_chosen(bound: ChosenBound, unit: str) -> str:
    """It follows from noisy values alone."""
    cut = _about(bound.cut, bound.cut_error)
    if bound.low is not None:
        width = bound.high - bound.low
        digits = 3 - math.floor(math.log10(width)) if width > 0 else 300
        ends = f"[{round(bound.low, digits):.15g}, {round(bound.high, digits):.15g}]"
        return f"The range chosen is about {ends}, and {cut} values lie beyond it."
    excess = _about(bound.excess or 0, bound.excess_error or 0)
    if bound.kind == "max_rows":
        return (
            f"Each {unit} kept at most {_counted(int(bound.high), 'row')}. That dropped rows from "
            f"{cut} of them: {excess} rows in all, or more if some are far beyond it."
        )
    about = "" if bound.centre is None else f", about a centre of {bound.centre:.8g},"
    own = [cap for cap in bound.own_caps if cap != bound.high]
    ends = " to ".join(dict.fromkeys(f"{end(own):.4g}" for end in (min, max) if own))
    others = f" {_counted(len(own), 'group')} got another cap in its place: {ends}." if own else ""
    return (
        f"The {bound.kind} chosen on what one {unit} adds to the {bound.statistic}{about} is "
        f"{bound.high:.4g}. It scaled down {cut} of them, by {excess} in all, or by more if some "
        f"are far beyond it.{others}"
    )


def _about(number: float, error: float) -> str:
    value, reach, most = (f"{float(f'{x:.2g}'):,.12g}" for x in (number, error, number + error))
    return f"about {value} (\u00b1{reach})" if number >= error else f"at most about {most}"


def _counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
