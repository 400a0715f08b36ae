"""Clipping and quantization in SQL, with the same integers on every engine."""

from fractions import Fraction

from sqlglot import exp

from leakbound._data.backends.dialect import Dialect, call
from leakbound._data.backends.expressions import (
    Node,
    clamped,
    clipped,
    integer,
    is_present,
    lesser,
    literal,
    when,
)
from leakbound.release._statistics.quantization import Edges, Grid, Points
from leakbound.release._statistics.statistics import Removed, Total


def rounded(dialect: Dialect, number: Node, step: Fraction, least: int, most: int) -> Node:
    """To the nearest step, within bounds that are exact as floats."""
    steps = dialect.quotient(exp.paren(number), step) + literal(0.5)
    return exp.cast(exp.Floor(this=clamped(steps, literal(least), literal(most))), "BIGINT")


def in_parts(dialect: Dialect, value: Node, total: Total) -> Node:
    fixed, parts = total.fixed, total.parts
    centred = exp.paren(clipped(value, fixed.clip) - literal(fixed.centre))
    number = dialect.square(centred) - literal(fixed.offset) if fixed.squared else centred
    steps = rounded(dialect, number, fixed.step / parts, fixed.least * parts, fixed.most * parts)
    return when(is_present(value), steps)


def distance_clipped(dialect: Dialect, value: Node, removed: Removed) -> Node:
    """How many parts of a step clipping moves the value, rounded up."""
    moved = exp.func("ABS", value - clipped(value, removed.clip))
    furthest = literal(removed.cap * removed.distance_step)
    parts = dialect.quotient(lesser(moved, furthest), removed.distance_step / removed.parts)
    return when(is_present(value), exp.cast(exp.Ceil(this=parts), "BIGINT"))


def toward_zero(number: Node) -> Node:
    cut = when(number < 0, exp.Ceil(this=number.copy()), exp.Floor(this=number.copy()))
    return exp.cast(cut, "BIGINT")


def _point_index(dialect: Dialect, value: Node, points: Points) -> Node:
    """The slack keeps a value that is a point there, whatever the round-off of the quotient."""
    zero = integer(points.zero)
    # It is the same part of a value for any number of digits, so that those grids agree.
    slack = literal(1e-7 if points.step else 10.0 ** (points.digits - 15))
    if points.step:
        furthest = float(points.zero * points.step)
        steps = dialect.quotient(clipped(value, (-furthest, furthest)), points.step)
        nudged = steps + call("ABS", steps.copy()) * literal(2.0**-50) + slack
        away = clamped(nudged, literal(-points.zero), literal(points.zero))
        # The product above would underflow for the least floats.
        is_small = call("ABS", value.copy()) < literal(points.step / 10**8)
        return when(is_small, zero, exp.cast(exp.Floor(this=away), "BIGINT") + zero)
    least, most = 10.0**points.DECADES.start, 10.0**points.DECADES.stop
    value = clipped(value, (-most, most))
    decade = exp.cast(exp.Floor(this=call("LOG10", call("ABS", value))), "DOUBLE")
    unit = call("POWER", literal(10), decade - literal(points.digits - 1))
    digits = call("ABS", exp.cast(exp.Floor(this=value / unit + slack), "DOUBLE"))
    before = exp.paren(decade - literal(points.DECADES.start)) * literal(points.in_decade)
    place = before + digits - literal(points.in_decade // 9 - 1)
    away = exp.cast(clamped(place, literal(0), literal(points.zero)), "BIGINT")
    signed = when(value < 0, zero - away, zero + away)
    return when(call("ABS", value.copy()) < literal(least), zero, signed)


def bin_index(dialect: Dialect, value: Node, bins: Grid | Edges | Points) -> Node:
    if isinstance(bins, Points):
        index = _point_index(dialect, value, bins)
        return index % integer(bins.window) if bins.window else index
    value = clipped(value, bins.clip)
    if isinstance(bins, Grid):
        return rounded(dialect, value - literal(bins.clip[0]), bins.step, 0, bins.size - 1)

    def search(first: int, last: int) -> Node:
        middle = (first + last + 1) // 2
        if first == last:
            return integer(first)
        is_lower = exp.LT(this=value.copy(), expression=literal(bins.edges[middle]))
        branch = exp.If(this=is_lower, true=search(first, middle - 1))
        return exp.Case(ifs=[branch], default=search(middle, last))

    inside = value.between(literal(bins.edges[0]), literal(bins.edges[-1]))
    return when(inside, search(0, bins.size - 1))
