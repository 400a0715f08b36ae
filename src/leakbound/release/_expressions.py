"""The pieces of SQL from which a pass is built, in SQLGlot's terms and so for any engine."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from sqlglot import exp

from leakbound._tables.values import Cell
from leakbound.release._statistics import (
    Edges,
    Grid,
    Removed,
    Total,
)

Node = Any
"""An expression of SQLGlot's, whose operators build larger ones."""


def select_from(
    source: exp.Query, names: Sequence[str], more: dict[str, Node] | None = None
) -> exp.Select:
    return exp.select(*names, *aliased(more or {})).from_(source.subquery("t"))


def grouped(source: exp.Select, keys: Sequence[str], aggregates: dict[str, Node]) -> exp.Select:
    return select_from(source, keys, aggregates).group_by(*keys)


def over(function: Node, within: Sequence[str], order: Sequence[str]) -> Node:
    return exp.Window(
        this=function,
        partition_by=[exp.column(name) for name in within],
        order=exp.Order(expressions=[exp.Ordered(this=exp.column(name)) for name in order]),
    )


def aliased(nodes: dict[str, Node]) -> list[Node]:
    return [exp.alias_(node, name) for name, node in nodes.items()]


def literal(cell: Cell | Fraction) -> Node:
    if isinstance(cell, str):
        return exp.Literal.string(cell)
    # Without the cast an engine may read a decimal, and round it another way.
    return exp.cast(exp.Literal.string(repr(float(cell)).replace("inf", "Infinity")), "DOUBLE")


def integer(number: int) -> Node:
    return exp.convert(number)


def is_present(cell: Node) -> Node:
    return exp.not_(cell.is_(exp.null()))


def when(test: Node, then: Node, otherwise: Node = None) -> Node:
    case = exp.case().when(test, then)
    return case if otherwise is None else case.else_(otherwise)


def lesser(first: Node, second: Node) -> Node:
    return when(first > second, second, first)


def clamped(number: Node, low: Node, high: Node) -> Node:
    """It turns a null into a bound, so the caller must keep nulls out."""
    return exp.func("LEAST", exp.func("GREATEST", number, low), high)


def clipped(value: Node, clip: tuple[float, float] | None) -> Node:
    return clamped(value, *map(literal, clip)) if clip else value


def summed(integers: Node) -> Node:
    """DuckDB adds 64-bit integers in 128 bits, which no table can overflow."""
    return exp.Sum(this=integers.copy())


def rounded(number: Node, step: Fraction, least: int, most: int) -> Node:
    steps = exp.Floor(this=exp.paren(number) / literal(step) + literal(0.5))
    return exp.cast(clamped(steps, integer(least), integer(most)), "BIGINT")


def in_steps(value: Node, total: Total) -> Node:
    fixed = total.fixed
    centred = exp.paren(clipped(value, fixed.clip) - literal(fixed.centre))
    number = centred * centred - literal(fixed.offset) if fixed.squared else centred
    return when(is_present(value), rounded(number, fixed.step, fixed.least, fixed.most))


def distance_clipped(value: Node, removed: Removed) -> Node:
    """How many steps clipping moves the value, rounded up."""
    moved = exp.func("ABS", value - clipped(value, removed.clip))
    furthest = literal(removed.cap * removed.distance_step)
    steps = exp.Ceil(this=lesser(moved, furthest) / literal(removed.distance_step))
    return when(is_present(value), exp.cast(steps, "BIGINT"))


def bin_index(value: Node, bins: Grid | Edges) -> Node:
    value = clipped(value, bins.clip)
    if isinstance(bins, Grid):
        return rounded(value - literal(bins.clip[0]), bins.step, 0, bins.size - 1)

    def search(first: int, last: int) -> Node:
        middle = (first + last + 1) // 2
        if first == last:
            return integer(first)
        is_lower = exp.LT(this=value.copy(), expression=literal(bins.edges[middle]))
        branch = exp.If(this=is_lower, true=search(first, middle - 1))
        return exp.Case(ifs=[branch], default=search(middle, last))

    inside = value.between(literal(bins.edges[0]), literal(bins.edges[-1]))
    return when(inside, search(0, bins.size - 1))
