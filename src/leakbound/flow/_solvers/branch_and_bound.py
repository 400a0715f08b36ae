"""Branch and bound over simplices of priors, thousands at a time, within a fixed amount of work."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from leakbound._numerics.rounding import UNIT, Floats

FEW_SECRETS, MOST_SECRETS = 6, 40
"""Up to the first, wide bounds get the long search. Beyond the second, there is none."""
_SHORT, _LONG = 15_000, 200_000
"""The simplices that may be bounded, at the unit cost. Dearer ones are fewer."""
_UNIT_COST = 300
_PULL = 6
"""How strongly a cut prefers an edge that runs through the bound's weakest point."""
_NARROW = 0.004
"""The relative width at which the long search stops."""
_MOST_ROUNDS = 300
_LEAST_SHARE = 1e-100
"""It stops at a vertex with a smaller entry, long before anything could underflow."""

DRIFT = 4 * UNIT * _MOST_ROUNDS
"""The relative error in each entry of a vertex, against that of an exact subdivision."""

_STEPS = np.geomspace(1e-5, 1, 96)[:, None]
_SMALL = np.array([3 / 8, 1 / 4, 1 / 8, 2**-5, 2**-8, 2**-16])
_FRACTIONS = np.concatenate([[0.5], _SMALL, 1 - _SMALL])


class Relaxation(ABC):
    """Upper bounds on a leakage, which is the largest of some parts, over simplices of priors."""

    matrix: Floats
    secrets: int
    parts: int = 1
    outputs: Any = None
    """The one that each part is about, if it is not about all."""
    cost: float
    """About how many numbers it works out for one simplex."""
    order: float = 1.0
    """A point of a simplex is in proportion to the prior to this power."""
    root: float = 0.5
    """The leakage is about as smooth everywhere in a point to this power."""
    stretch: float = 0.0
    """How much the bounds suffer if an output's probability varies by some factor."""
    resolution: float = 0.0
    """The gap that round-off alone may leave."""

    def coordinates(self, priors: Floats, parts: Any) -> Floats:
        """Of some priors for each simplex. Its bound is loose where they are far apart in these."""
        columns = self.matrix + 1e-4 * self.matrix.max(axis=0)
        totals = priors @ (
            columns if self.outputs is None else columns.T[self.outputs[parts], :, None]
        )
        logs = np.log(totals) * (self.stretch / np.sqrt(totals.shape[-1]))
        return np.concatenate([priors**self.root, logs], axis=-1)

    def halves(self, vertices: Floats, parts: Any, excess: Floats) -> tuple[Any, Any]:
        """Which parts to halve in place of their simplices, and the first halves' numbers.

        The second halves' are one more. Each bound is over the lower one by its excess.
        """
        return np.zeros(len(parts), dtype=bool), parts

    def prior_at(self, point: Floats) -> Floats:
        weights = (point / point.max()) ** (1 / self.order)
        prior: Floats = weights / weights.sum()
        return prior

    @abstractmethod
    def at(self, priors: Floats, parts: Any) -> tuple[Floats, Floats]:
        """For each prior, an estimate of its leakage, and a row of what `bound` needs of it."""

    @abstractmethod
    def bound(
        self, vertices: Floats, rows: Floats, parts: Any, target: float
    ) -> tuple[Floats, Floats]:
        """For each simplex, an upper bound, and the vertices' weights where it is weakest.

        A bound that is under the target is as good as any.
        """


def branch_and_bound(
    relaxations: Iterable[Relaxation],
    certain: Callable[[Floats], float],
    known: tuple[float, float, Floats],
    tolerance: float,
) -> tuple[float, float, Floats]:
    """Narrow a lower bound, an upper bound and the prior that attains the first.

    `certain` gives the leakage that a prior has for sure. While the bounds are wide, each
    relaxation gets a short search and a start on the long one, and the best of them finishes that.
    """
    found, pools = _Found(certain, *known, tolerance), []
    if len(found.prior) > MOST_SECRETS or found.upper <= found.lower + tolerance:
        return known
    with np.errstate(all="ignore"):
        for relaxation in relaxations:
            if relaxation.parts <= (pool := _Pool(relaxation)).long:
                pools.append(pool)
                found.search(pool, pool.short)
            if not found.is_wide or len(found.prior) > FEW_SECRETS:
                break
        for share, count in ((0.15, len(pools)), (1, 1)):
            # A bound that the short search leaves infinite is likely to stay so.
            for pool in sorted(pools, key=lambda pool: pool.highest)[:count]:
                if found.is_wide and pool.highest < np.inf:
                    found.search(pool, share * pool.long)
    return found.lower, found.upper, found.prior


@dataclass
class _Found:
    certain: Callable[[Floats], float]
    lower: float
    upper: float
    prior: Floats
    tolerance: float

    @property
    def is_wide(self) -> bool:
        return self.upper > self.lower + max(_NARROW * self.lower, self.tolerance)

    def search(self, pool: "_Pool", work: float) -> None:
        """Until the pool has done this much, or only a short search if the bounds get narrow."""
        goal = max(self.tolerance / 2, pool.relaxation.resolution)
        while pool.rounds < _MOST_ROUNDS and pool.least >= _LEAST_SHARE:
            left = (work if self.is_wide else pool.short) - pool.work
            if pool.work and (left < 2 or self.upper <= self.lower + goal or not len(pool.uppers)):
                break
            # Small batches keep to the worst simplices, and large ones are faster.
            batch = int(min(left / 2, max(pool.short / 60, pool.work / 16, 1)))
            new = pool.split(batch, self.lower) if pool.work else pool.roots()
            for tried in pool.add(*new, self.lower + goal):
                if (found := self.certain(tried)) > self.lower:
                    self.lower, self.prior = found, tried
            pool.drop(self.lower + goal)
            self.upper = min(self.upper, max(pool.highest, self.lower))


class _Pool:
    """The simplices that are still open, as positions in one table of vertices."""

    def __init__(self, relaxation: Relaxation) -> None:
        self.relaxation, count = relaxation, relaxation.secrets
        share = _UNIT_COST / relaxation.cost
        self.short = _SHORT * min(share, 1.0)
        self.long = _LONG * min(share, 2.0) if count <= FEW_SECRETS else self.short
        self.size = self.work = self.rounds = 0
        self.settled = -np.inf
        """The highest bound of a simplex that is closed."""
        self.cells, self.parts = np.empty((0, count), dtype=int), np.empty(0, dtype=int)
        self.uppers: Floats = np.empty(0)
        self.weights: Floats = np.empty((0, count))
        self.candidates: list[Floats] = []
        self.random, self.best, self.best_part = np.random.default_rng(0), np.ones(count), 0
        self.record, self.least = -np.inf, 1.0

    @property
    def highest(self) -> float:
        return float(self.uppers.max(initial=self.settled))

    def roots(self) -> tuple[Any, Any, Floats]:
        count, parts = self.relaxation.secrets, np.arange(self.relaxation.parts)
        corners = np.tile(np.eye(count), (len(parts), 1))
        rows = self.relaxation.at(corners, parts.repeat(count))[1]
        self.size = len(corners)
        self.points = np.empty((self.size + int(self.long), count))
        self.rows = np.empty((len(self.points), rows.shape[1]))
        self.points[: self.size], self.rows[: self.size] = corners, rows
        return np.arange(self.size).reshape(len(parts), -1), parts, np.full(len(parts), np.inf)

    def add(self, cells: Any, parts: Any, known: Floats, target: float) -> list[Floats]:
        """Bound these simplices, and give the priors that have looked best since the last time."""
        self.work, self.rounds = self.work + len(cells), self.rounds + 1
        # With the simplices along the fastest axis, sums over the short axes are vectorised.
        vertices, rows = np.asfortranarray(self.points[cells]), np.asfortranarray(self.rows[cells])
        uppers, weights = self.relaxation.bound(vertices, rows, parts, target)
        uppers = np.fmin(uppers, known)
        worst = np.argsort(-uppers)[: max(len(uppers) // 16, 24)]
        # A supremum may be the limit at a face, and not the value on it.
        near = np.concatenate([weights[worst] + 1e-20, weights[worst] + 1e-12])
        priors = np.einsum("si,six->sx", near, np.tile(vertices[worst], (2, 1, 1)))
        # Steps of all sizes from the best so far find a peak long before the vertices do.
        steps = _STEPS * self.random.normal(size=(len(_STEPS), priors.shape[1]))
        priors = np.vstack([priors, self.best * np.exp(steps)])
        owners = np.concatenate([parts[worst], parts[worst], np.full(len(steps), self.best_part)])
        self._evaluated(priors / priors.sum(axis=1, keepdims=True), owners)
        self.cells, self.parts = np.vstack([self.cells, cells]), np.append(self.parts, parts)
        self.uppers, self.weights = (
            np.append(self.uppers, uppers),
            np.vstack([self.weights, weights]),
        )
        candidates, self.candidates = self.candidates, []
        return candidates

    def drop(self, target: float) -> None:
        """Close those that are under the target."""
        is_open = self.uppers > target
        self.settled = float(self.uppers.max(where=~is_open, initial=self.settled))
        self._keep(is_open)

    def split(self, most: int, lower: float) -> tuple[Any, Any, Floats]:
        """Take out those with the highest bounds, and cut one edge of each."""
        chosen = np.argsort(-self.uppers, kind="stable")[:most]
        cells, parts, uppers = self.cells[chosen], self.parts[chosen], self.uppers[chosen]
        weights = self.weights[chosen]
        self._keep(np.isin(np.arange(len(self.uppers)), chosen, invert=True))
        is_halved, firsts = self.relaxation.halves(self.points[cells], parts, uppers - lower)
        halves, each = np.stack([cells, cells]), np.flatnonzero(~is_halved)
        if len(each):
            first, second, middles = _cuts(
                self.relaxation, self.points[cells[each]], parts[each], weights[each]
            )
            self.least = min(self.least, float(middles.min(where=middles > 0, initial=1)))
            places = self.size + np.arange(len(each))
            self.points[places], self.rows[places] = middles, self._evaluated(middles, parts[each])
            self.size += len(each)
            halves[0, each, first] = halves[1, each, second] = places
        parts = np.where(is_halved, [firsts, firsts + 1], parts).ravel()
        return halves.reshape(-1, cells.shape[1]), parts, np.tile(uppers, 2)

    def _keep(self, kept: Any) -> None:
        self.cells, self.parts = self.cells[kept], self.parts[kept]
        self.uppers, self.weights = self.uppers[kept], self.weights[kept]

    def _evaluated(self, priors: Floats, parts: Any) -> Floats:
        estimates, rows = self.relaxation.at(np.asfortranarray(priors), parts)
        best = int(np.where(np.isnan(estimates), -np.inf, estimates).argmax())
        if estimates[best] > self.record:
            self.record, self.best_part = estimates[best], parts[best]
            self.best = priors[best].copy()
            self.candidates.append(self.relaxation.prior_at(self.best))
        return rows


def _cuts(
    relaxation: Relaxation, vertices: Floats, parts: Any, weights: Floats
) -> tuple[Any, Any, Floats]:
    """The ends of a long edge near the bound's weakest point, and the prior half way along it."""
    each, count = np.arange(len(vertices)), vertices.shape[1]
    places = relaxation.coordinates(vertices, parts)
    offsets = places - places[:, :1]
    products = offsets @ offsets.transpose(0, 2, 1)
    squares = np.einsum("sii->si", products)
    lengths = squares[:, :, None] + squares[:, None] - 2 * products
    scores = lengths * (1 + _PULL * weights[:, :, None] * weights[:, None]) - np.eye(count)
    first, second = np.divmod(scores.reshape(len(each), -1).argmax(axis=1), count)
    ends = np.column_stack([first, second])
    tried = np.column_stack([_FRACTIONS, 1 - _FRACTIONS]) @ vertices[each[:, None], ends]
    offsets = relaxation.coordinates(tried, parts) - places[each, first, None]
    rest = offsets - (places[each, second] - places[each, first])[:, None]
    longer = np.maximum(*(np.einsum("sfx,sfx->sf", one, one) for one in (offsets, rest)))
    return first, second, tried[each, longer.argmin(axis=1)]
