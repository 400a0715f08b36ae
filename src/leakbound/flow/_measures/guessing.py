"""Bayes vulnerability (min-entropy leakage) and guessing entropy."""

import itertools
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from leakbound._core import checks
from leakbound._numerics.bounds import Bounds
from leakbound._numerics.rounding import SLACK, Floats, down, up
from leakbound.flow._channels.labelled import Labels
from leakbound.flow._measures.attackers.attacker import Attacker
from leakbound.flow._measures.attackers.narrowing import narrowed
from leakbound.flow._measures.attackers.tables import most_loss_ratio
from leakbound.flow._measures.base import (
    Capacity,
    LeakageForm,
    bounded,
    capped,
    rounding_of,
    uniform_on,
)
from leakbound.flow._measures.closed_forms import (
    bayes_capacity,
    largest_distance,
    local_dp,
    row_distances,
    unit_capacity,
    worst_case_bayes_capacity,
)
from leakbound.flow._solvers.branch_and_bound import FEW_SECRETS
from leakbound.flow._solvers.prior_search import best_subset

_BLOCK_ENTRIES = 2**15
"""A block of this size stays in the processor's cache."""
_MOST_MERGED_ENTRIES = 2**20
_MOST_PAIR_ENTRIES = 10**8


@dataclass(frozen=True, kw_only=True)
class Bayes(Attacker):
    """Bayes vulnerability: the probability of guessing the secret.

    One try gives the min-entropy leakage of Smith (2009), "On the Foundations of Quantitative
    Information Flow".

    Args:
        tries: The number of guesses that the attacker has.
    """

    tries: int = 1

    def __post_init__(self) -> None:
        checks.store(self, tries=checks.whole("tries", self.tries, least=1))

    def _values(self, beliefs: Floats, prior: Floats) -> Floats:
        tries = min(self.tries, beliefs.shape[1])
        best: Floats = np.partition(beliefs, -tries, axis=1)[:, -tries:].sum(axis=1)
        return best

    def _guesses(self, beliefs: Floats, prior: Floats, secrets: Labels) -> list[Any]:
        if self.tries == 1:
            return [secrets[at] for at in beliefs.argmax(axis=1)]
        return [order[: self.tries] for order in _likeliest_first(beliefs, secrets)]

    def _payoffs(self, beliefs: Floats) -> Floats:
        return (_ranks(beliefs) <= self.tries).astype(float)

    def _menu(self, secrets: int) -> Floats | None:
        return _in_every_order(self, secrets)

    def _range(self, secrets: int) -> tuple[float, float]:
        return down(min(self.tries / secrets, 1.0)), 1.0

    def _after(self, matrix: Floats, prior: Floats, worst_case: bool) -> float:
        if worst_case or self.tries > 1:
            return super()._after(matrix, prior, worst_case)
        best, height = np.zeros(matrix.shape[1]), max(_BLOCK_ENTRIES // matrix.shape[1], 1)
        for start in range(0, len(matrix), height):
            rows = slice(start, start + height)
            np.maximum(best, (matrix[rows] * prior[rows, None]).max(axis=0), out=best)
        return float(best.sum())

    def _capacity(self, matrix: Floats, form: LeakageForm, tolerance: float) -> Capacity:
        count, tries = len(matrix), min(self.tries, len(matrix))
        if form.worst_case and not form.additive and tries == 1:
            return worst_case_bayes_capacity(matrix)
        if form.worst_case:
            most = min(local_dp(matrix).upper, up(SLACK + math.log(count / tries)))
            upper = up(-math.expm1(-most)) if form.additive else most
            return narrowed(
                self, matrix, form, tolerance, upper, worst_case_bayes_capacity(matrix).prior
            )
        ratio = bayes_capacity(matrix, tries)
        if not form.additive:
            return ratio
        upper = _most_additive(matrix, tries, ratio.upper)
        if tries > 1 and tries * matrix.size > _MOST_MERGED_ENTRIES:
            return self._searched(matrix, form, upper)
        return _additive_capacity(matrix, tries, upper)

    def _maximal(self, matrix: Floats, tolerance: float) -> Bounds:
        # A function of the secret may split each value into as many as there are tries.
        return bayes_capacity(matrix)


@dataclass(frozen=True)
class Guessing(Attacker):
    """Guessing entropy: the expected number of tries, with the most probable secrets first.

    See Massey (1994), "Guessing and Entropy".
    """

    _sign = -1

    def _values(self, beliefs: Floats, prior: Floats) -> Floats:
        tries: Floats = np.sort(beliefs, axis=1) @ np.arange(beliefs.shape[1], 0, -1)
        return tries

    def _guesses(self, beliefs: Floats, prior: Floats, secrets: Labels) -> list[Any]:
        return _likeliest_first(beliefs, secrets)

    def _value_error(self, matrix: Floats, prior: Floats, form: LeakageForm) -> float:
        return rounding_of(matrix) * len(matrix)

    def _payoffs(self, beliefs: Floats) -> Floats:
        return _ranks(beliefs)

    def _menu(self, secrets: int) -> Floats | None:
        return _in_every_order(self, secrets)

    def _range(self, secrets: int) -> tuple[float, float]:
        return 1.0, (secrets + 1) / 2

    def _capacity(self, matrix: Floats, form: LeakageForm, tolerance: float) -> Capacity:
        most = (len(matrix) + 1) / 2
        if not form.additive:
            upper = min(math.log(most), most_loss_ratio(matrix, form))
        else:
            upper = (most - 1) * (1 if form.worst_case else unit_capacity(matrix).upper)
        if form.worst_case or len(matrix) * matrix.size > _MOST_PAIR_ENTRIES:
            return narrowed(self, matrix, form, tolerance, up(upper))
        return capped(_guessing_capacity(matrix, form.additive), up(upper))


def _in_every_order(measure: Attacker, secrets: int) -> Floats | None:
    if secrets > FEW_SECRETS:
        return None
    orders = np.array(list(itertools.permutations(range(secrets))), dtype=float)
    return np.unique(measure._payoffs(orders), axis=0)


def _ranks(beliefs: Floats) -> Floats:
    """The try at which each secret is guessed, from 1."""
    return np.argsort(np.argsort(-beliefs, axis=1), axis=1) + 1.0


def _likeliest_first(beliefs: Floats, secrets: Labels) -> list[Any]:
    orders = np.argsort(-beliefs, axis=1, kind="stable").tolist()
    return [tuple(secrets[at] for at in order) for order in orders]


def _most_additive(matrix: Floats, tries: int, ratio: float) -> float:
    """A bound on the additive leakage, for a prior that is uniform on a set of each size."""
    sizes = np.arange(tries, len(matrix) + 1)
    # Each further row adds to the sum of the peaks at most its distance from another.
    is_cheap = tries == 1 or len(matrix) * matrix.size <= _MOST_PAIR_ENTRIES
    distance = largest_distance(matrix).upper if is_cheap else 1.0
    gains = np.minimum((sizes - tries) * min(tries * distance, 1), tries * math.expm1(ratio))
    return up(float((gains / sizes).max()))


def _additive_capacity(matrix: Floats, tries: int, upper: float) -> Capacity:
    """The best prior is uniform on some set of rows, and finding that set is NP-hard."""
    width = matrix.shape[1]

    def merged(peaks: Floats, rows: Floats) -> Floats:
        """Each holds the largest entry of every column, then the next largest, and so on."""
        tops = np.maximum(peaks[..., :width], rows[..., :width])
        if tries == 1:
            return tops
        pushed = np.minimum(peaks[..., :-width], np.tile(rows[..., :width], tries - 1))
        return np.concatenate([tops, np.maximum(peaks[..., width:], pushed)], axis=-1)

    value, rows, is_exact = best_subset(
        np.pad(matrix, ((0, 0), (0, (tries - 1) * width))),
        merged,
        lambda peaks, sizes: (peaks.sum(axis=-1) - np.minimum(sizes, tries)) / sizes,
        effort=1 if tries == 1 else 0.1,
    )
    found = bounded(value, rounding_of(matrix), uniform_on(rows, len(matrix)))
    return found if is_exact else replace(found, upper=max(upper, found.lower))


def _guessing_capacity(matrix: Floats, additive: bool) -> Capacity:
    """The best prior is uniform on a set of rows. Each pair saves its total variation in tries."""
    count, error = len(matrix), 2 * rounding_of(matrix)
    distances = row_distances(matrix)

    def leakage(savings: Floats, sizes: Floats) -> Floats:
        return savings / sizes if additive else -np.log1p(-2 * savings / sizes / (sizes + 1))

    value, rows, is_exact = best_subset(
        np.hstack([distances, np.eye(count)]),
        np.add,
        lambda sums, sizes: leakage((sums[:, :count] * sums[:, count:]).sum(axis=1) / 2, sizes),
        effort=0.1,
    )
    found = bounded(value, error * count, uniform_on(rows, count))
    if is_exact:
        return found
    # In a set of some size, a row is at most as far from the others as from its furthest.
    furthest = np.cumsum(-np.sort(-distances, axis=1), axis=1)[:, :-1]
    savings = np.diagonal(np.cumsum(-np.sort(-furthest, axis=0), axis=0), offset=-1) / 2
    upper = float(leakage(savings, np.arange(2.0, count + 1)).max()) + error * count
    return replace(found, upper=max(upper, found.lower))
