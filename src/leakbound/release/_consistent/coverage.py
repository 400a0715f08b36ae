"""Whether each query's keys take in every row, and the margins that follow from the answer.

Keys are taken to be complete, so that tables add up, until the plan or the noisy counts show rows
that they leave out. Those rows then get cells of their own, which no query measured.
"""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from leakbound._numerics.rounding import Floats
from leakbound.release._consistent.atoms import OUTSIDE, joint_classes
from leakbound.release._consistent.counts import NoisyCounts
from leakbound.release._consistent.margins import Margin, Overlap, Partition, overlaps_of
from leakbound.release._consistent.variables import Axis
from leakbound.release._graphical.junction_tree import MOST_CELLS, JunctionTree
from leakbound.release._graphical.tables import Integers, cells_of

Gap = Hashable
"""The rows that some keys could leave out. Queries that list the same keys have the same gap."""

LEAST_VARIANCE = 1e-4
_DEVIATIONS = {False: 5.0, True: 6.5}
"""By whether the noise is Laplace, a shortfall that it gives in under 1 of 10,000 comparisons."""
_MOST_APART = 64
"""More atoms outside a query are one class, which keeps its margin small."""


@dataclass(frozen=True)
class JointTable:
    tree: JunctionTree
    margins: list[Margin]
    cells: list[Integers]
    """For each table, the margin's cell of each value, or `OUTSIDE` if no row can be in it."""
    incomplete: list[bool]
    """For each table, whether its keys leave out rows that pass its filter."""


def layout_of(
    tables: Sequence[NoisyCounts], axes: Sequence[dict[int, Axis]], partial: Sequence[str]
) -> JointTable:
    gaps = [_gaps(own) for own in axes]
    opened = {
        own_gaps[at]
        for own, own_gaps in zip(axes, gaps, strict=True)
        for at, axis in own.items()
        if set(axis.columns) & set(partial)
    }
    limit = _DEVIATIONS[any(table.is_laplace for table in tables)]
    cuts = np.array([table.cut for table in tables])
    while True:
        kept = _kept_atoms(axes, gaps, opened)
        tree = JunctionTree(tuple(map(len, kept.values())) or (1,), [tuple(own) for own in axes])
        if sum(cells_of(tree.sizes, own) for own in tree.marginals) > MOST_CELLS:
            tree.require_fits()
        closed = [[gap for gap in own.values() if gap not in opened] for own in gaps]
        made = [
            _margin(table, own, kept, bool(shut))
            for table, own, shut in zip(tables, axes, closed, strict=True)
        ]
        margins = [margin for margin, _ in made]
        overlaps = list(overlaps_of(margins))
        found = [x for one in overlaps for x in _shortfalls(one, margins, closed, cuts)]
        if any(table.is_signed for table in tables):
            # The rows that are left out may add up to less than 0.
            negated = [replace(one, values=-one.values) for one in margins]
            found += [x for one in overlaps for x in _shortfalls(one, negated, closed, cuts)]
        worst, gap = max(found, key=lambda one: one[0], default=(0.0, None))
        if worst <= limit:
            if not any(margin.is_whole for margin in margins):
                # With no total, rows cannot stand in for a model that is too large.
                tree.require_fits()
            incomplete = [
                any(gap in opened for gap in own.values()) and not margin.is_whole
                for own, margin in zip(gaps, margins, strict=True)
            ]
            return JointTable(tree, margins, [cells for _, cells in made], incomplete)
        opened.add(gap)


def _gaps(axes: dict[int, Axis]) -> dict[int, Gap]:
    """By variable. A table with only some combinations of its keys has one gap for them all."""
    gaps: dict[int, Gap] = {
        at: (at, axis.is_unlisted.tobytes()) for at, axis in axes.items() if axis.columns
    }
    if len(gaps) < 2:
        return gaps
    rows = np.array([axes[at].rows for at in gaps])
    rows = rows[:, (rows != OUTSIDE).all(axis=0)]
    if rows.shape[1] == math.prod(int(axes[at].classes.max()) + 1 for at in gaps):
        return gaps
    combinations = rows[:, np.argsort(joint_classes(rows))].tobytes()
    return dict.fromkeys(gaps, (*gaps.values(), combinations))


def _kept_atoms(
    axes: Sequence[dict[int, Axis]], gaps: Sequence[dict[int, Gap]], opened: set[Gap]
) -> dict[int, Integers]:
    """Those that can have rows. A gap is opened here if another query counts what is in it."""
    before, kept = len(opened), {}
    for at in sorted({at for own in axes for at in own}):
        seen = list(
            {own[at].classes.tobytes(): own[at].classes for own in axes if at in own}.values()
        )
        alive = np.ones(len(seen[0]), dtype=bool)
        listing = {x[at]: own[at] for own, x in zip(axes, gaps, strict=True) if at in x}
        for gap, axis in listing.items():
            if gap not in opened:
                left = alive & ~axis.is_unlisted
                if left.any() and all(_has_every_class(own, left) for own in seen):
                    alive = left
                else:
                    opened.add(gap)
        kept[at] = np.flatnonzero(alive)
    return kept if len(opened) == before else _kept_atoms(axes, gaps, opened)


def _has_every_class(classes: Integers, alive: Integers) -> bool:
    return bool(np.bincount(classes[alive] + 1, minlength=classes.max() + 2)[1:].all())


def _margin(
    table: NoisyCounts, axes: dict[int, Axis], kept: dict[int, Integers], is_closed: bool
) -> tuple[Margin, Integers]:
    view, is_inside = {}, np.ones(1, dtype=bool)
    cells, can_be = np.zeros(len(table.values), dtype=np.int64), np.ones(len(table.values), bool)
    for at, axis in axes.items():
        classes = axis.classes[kept[at]]
        inside, outside = int(classes.max()) + 1, np.flatnonzero(classes == OUTSIDE)
        classes[outside] = inside + (np.arange(len(outside)) if len(outside) <= _MOST_APART else 0)
        view[at] = Partition(classes)
        is_inside = np.logical_and.outer(is_inside, np.arange(view[at].size) < inside).ravel()
        cells = cells * view[at].size + axis.rows
        can_be &= axis.rows != OUTSIDE
    values, variances = np.zeros(len(is_inside)), np.where(is_inside & is_closed, 0.0, math.inf)
    values[cells[can_be]] = table.values[can_be]
    variances[cells[can_be]] = np.maximum(table.variance[can_be], LEAST_VARIANCE)
    return Margin(view, values, variances), np.where(can_be, cells, OUTSIDE)


def _shortfalls(
    overlap: Overlap, margins: Sequence[Margin], closed: Sequence[Sequence[Gap]], cuts: Floats
) -> Iterator[tuple[float, Gap]]:
    """For each gap, the standard deviations by which its tables fall short of the others."""
    sums = overlap.sums([one.values for one in margins])
    variances = overlap.sums([one.variances for one in margins])
    measured = overlap.sums([one.measured_variances for one in margins])
    weights = 1 / np.where(variances == 0, math.inf, variances)

    def pooled(chosen: Integers) -> tuple[Floats, Floats]:
        with np.errstate(divide="ignore"):
            variance = 1 / weights[chosen].sum(axis=0)
        total = (sums[chosen] * weights[chosen]).sum(axis=0)
        return total * np.where(np.isinf(variance), 0, variance), variance

    for gap in dict.fromkeys(gap for at in overlap.holders for gap in closed[at]):
        has_gap = np.array([gap in closed[at] for at in overlap.holders])
        if ((variances[has_gap] == 0).any(axis=0) & measured[~has_gap].any(axis=0)).any():
            # Another query counts a group of which these keys have no part.
            yield math.inf, gap
        # A table that has only some of a sum's rows still shows that there are as many.
        parts = np.flatnonzero(~has_gap & np.isinf(variances).any(axis=1))
        (own, own_variance), cut = pooled(has_gap), cuts[list(overlap.holders)][has_gap].max()
        for other, variance in [pooled(~has_gap), *zip(sums[parts], measured[parts], strict=True)]:
            if (both := np.isfinite(own_variance + variance) & (variance > 0)).any():
                short, doubt = (other - own)[both], (own_variance + variance)[both]
                yield float((short.sum() - cut) / np.sqrt(doubt.sum())), gap
                # One group can fall short by itself, but there are many in which noise could.
                yield (
                    float(((short - cut) / np.sqrt(doubt)).max()) / (1 + math.log(len(short)) / 9),
                    gap,
                )
