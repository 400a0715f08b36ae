"""A channel: a finite mechanism that is written out as a stochastic matrix."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from leakbound._core import checks
from leakbound._core.errors import BadValue
from leakbound._core.progress import progress
from leakbound._mechanisms.leaf import Leaf
from leakbound._numerics.rounding import UNIT, Floats
from leakbound._privacy_loss.curves.polygon import ONE, Polygon, fixed
from leakbound._privacy_loss.facts import Facts
from leakbound._privacy_loss.group_privacy import Change
from leakbound._privacy_loss.pairs.finite import GivenPolygon
from leakbound._privacy_loss.witnesses import Use, from_tests

_MOST_WORK = 2e8
"""Beyond this many entries in all pairs of rows, each row meets the least of each column."""


@dataclass(frozen=True, kw_only=True)
class ChannelRelease(Leaf):
    """One output, drawn from the row of a secret that neighbors may change to any other."""

    _kind = "channel"

    matrix: Sequence[Sequence[float]]

    def __post_init__(self) -> None:
        super().__post_init__()
        wanted = "a list of rows of one length, such as [[0.75, 0.25], [0.25, 0.75]]"
        given = checks.instance("matrix", self.matrix, Iterable, wanted)  # type: ignore[type-abstract]
        rows = tuple(checks.distribution(f"matrix[{at}]", row) for at, row in enumerate(given))
        if len(set(map(len, rows))) != 1:
            raise BadValue("matrix", checks.complaint(wanted, self.matrix))
        checks.store(self, matrix=rows)

    @cached_property
    def _curve_facts(self) -> Facts:
        rows = np.unique(np.array(self.matrix), axis=0)
        return Facts.of(GivenPolygon(_worst_curve(rows))) if len(rows) > 1 else Facts()

    def _facts(self) -> Facts:
        return self._curve_facts

    def _witnesses(self, change: Change, use: Use) -> list[Facts]:
        rows = np.unique(np.array(self.matrix), axis=0)
        is_exact = len(rows) * rows.size <= _MOST_WORK
        if use == "curve" and change.links == 1 and is_exact:
            return [self._curve_facts]
        # Each unit that changes has an output of its own.
        return [Facts.composed([(pair, change.links)]) for pair in _far_rows(rows)]

    def _has_uniform_witnesses(self) -> bool:
        return True

    def _assumptions(self) -> list[str]:
        return ["Channel: neighbors change the secret behind one output at most, to any other."]


def _worst_curve(rows: Floats) -> Polygon:
    """The highest symmetric curve under those of all pairs of rows.

    The best tests of each ordered pair give its steep half, and the rest is the mirror image.
    """
    # The scale keeps subnormal entries exact, and the ratio of any two entries finite.
    scale = 2.0**60
    rows = rows * scale / rows.sum(axis=1, keepdims=True)
    nulls = rows if len(rows) * rows.size <= _MOST_WORK else rows.min(axis=0, keepdims=True)
    # This also covers ratios that were too close to be sorted rightly.
    slack = 4 * UNIT * (rows.shape[1] + 4)
    early: Floats = np.empty((2, 0))
    late = early
    with progress("Comparing the channel's rows"), np.errstate(all="ignore"):
        for row in rows:
            order = np.argsort(-(row / (nulls * scale)), axis=1)
            hits, alarms = row[order], np.take_along_axis(nulls, order, axis=1)
            fpr, tpr = alarms.cumsum(axis=1) * (1 - slack), hits.cumsum(axis=1) * (1 + slack)
            miss = np.zeros_like(hits)
            miss[:, :-1] = hits[:, :0:-1].cumsum(axis=1)[:, ::-1] * (1 - slack)
            # Of the true-positive rate and the miss rate, only the smaller is known precisely.
            steep, is_early = hits >= alarms * (1 - slack), tpr < scale / 2
            early = _undominated(early, fpr[steep & is_early], -tpr[steep & is_early])
            late = _undominated(late, fpr[steep & ~is_early], miss[steep & ~is_early])
    points = [(fixed(a) >> 60, ONE + (-fixed(-b) >> 60)) for a, b in early.T.tolist()]
    points += [(fixed(a) >> 60, fixed(b) >> 60) for a, b in late.T.tolist()]
    return Polygon.hull(points).symmetric_from_profile()


def _far_rows(rows: Floats) -> list[Facts]:
    """The pairs of rows with the largest Renyi divergences of orders 1, 2 and infinity."""
    rows = rows / rows.sum(axis=1, keepdims=True)
    some = rows[: math.isqrt(int(_MOST_WORK) // rows.shape[1]) + 1]
    floored = np.maximum(some, 1e-200)
    logs = np.log(floored)
    divergences = (some * logs).sum(axis=1)[:, None] - some @ logs.T, some**2 @ (1 / floored).T
    pairs = [divmod(int(table.argmax()), len(some)) for table in divergences]
    column = rows[:, (rows.max(axis=0) / np.maximum(rows.min(axis=0), 1e-300)).argmax()]
    pairs.append((int(column.argmax()), int(column.argmin())))
    found = []
    for first, second in dict.fromkeys(pairs):
        order = np.argsort(-rows[first] / np.maximum(rows[second], 1e-300))
        fprs, tprs = rows[second, order].cumsum(), rows[first, order].cumsum()
        found.append(from_tests(fprs, tprs, error=4 * UNIT * (rows.shape[1] + 4)))
    return found


def _undominated(front: Floats, fpr: Floats, miss: Floats) -> Floats:
    """Add points to a front, and keep those that no other beats on both coordinates."""
    fresh = miss < np.append(np.inf, front[1])[front[0].searchsorted(fpr, side="right")]
    points = np.hstack([front, [fpr[fresh], miss[fresh]]])
    points = points[:, np.lexsort(points[::-1])]
    least_before = np.minimum.accumulate(np.append(np.inf, points[1]))[:-1]
    kept: Floats = points[:, points[1] < least_before]
    return kept
