"""Heuristic search for a prior of high leakage, which gives a lower bound on a capacity."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from leakbound._numerics.rounding import Floats

_MOST_SUBSET_ENTRIES = 2**23
_CLIMBS = 3


def best_prior(
    leakage: Callable[[Floats], float],
    matrix: Floats,
    starts: Sequence[Floats],
    *,
    evaluations: int,
    enough: float,
) -> tuple[float, Floats]:
    """The search is seeded, so that one question always gets one answer."""
    random = np.random.default_rng(0)
    found = []
    for prior in itertools.islice(
        itertools.chain(starts, _guesses(matrix, random)), evaluations // 4
    ):
        found.append((leakage(prior), prior))
        if found[-1][0] >= enough:
            return found[-1]
    found.sort(key=lambda tried: -tried[0])
    climbed = [_climb(leakage, *start, random, evaluations // 4) for start in found[:_CLIMBS]]
    return max(climbed, key=lambda tried: tried[0])


def _guesses(matrix: Floats, random: np.random.Generator) -> Iterator[Floats]:
    count = len(matrix)
    yield np.full(count, 1 / count)
    # The rows at the two ends of a column are the ones that its output tells apart best.
    widest = np.argsort(matrix.min(axis=0) - matrix.max(axis=0))[:20]
    pairs = [(int(matrix[:, y].argmax()), int(matrix[:, y].argmin())) for y in widest]
    for first, second in dict.fromkeys([*pairs, *itertools.permutations(range(min(count, 6)), 2)]):
        for share in (0.5, 0.1, 1e-12):
            prior = np.zeros(count)
            prior[first] = share
            prior[second] += 1 - share
            yield prior
    while True:
        yield random.dirichlet(np.full(count, random.choice([0.3, 1.0, 5.0])))


def _climb(
    leakage: Callable[[Floats], float],
    value: float,
    prior: Floats,
    random: np.random.Generator,
    steps: int,
) -> tuple[float, Floats]:
    """Random steps that grow after a success and shrink after a failure, which copes with kinks."""
    size = 0.3
    for _ in range(steps):
        moved = prior * np.exp(size * random.normal(size=len(prior)))
        if random.random() < 0.2:
            moved[random.integers(len(prior))] += size * random.random() / len(prior)
        moved /= moved.sum()
        if (tried := leakage(moved)) > value:
            value, prior, size = tried, moved, min(size * 1.8, 3.0)
        else:
            size *= 0.88
    return value, prior


def best_subset(
    rows: Floats,
    merge: Callable[[Floats, Floats], Floats],
    score: Callable[[Floats, Floats], Floats],
    effort: float = 1,
) -> tuple[float, list[int], bool]:
    """The best score of a set's merged rows and size, that set, and whether all were tried."""
    count, width = rows.shape
    if count < 40 and 2**count * width <= _MOST_SUBSET_ENTRIES:
        merged, sizes = np.zeros((1, width)), np.zeros(1)
        for row in rows:
            merged, sizes = np.vstack([merged, merge(merged, row)]), np.append(sizes, sizes + 1)
        scores = score(merged[1:], sizes[1:])
        best = int(scores.argmax())
        return float(scores[best]), [at for at in range(count) if (best + 1) >> at & 1], True
    record, chosen = -math.inf, [0]
    passes = max(int(effort * 2e8 // rows.size), 3)
    for first in range(min(count, max(passes // count, 1))):
        members, union = [first], rows[first]
        while len(members) < min(count, passes):
            scores = score(merge(union, rows), np.full(count, len(members) + 1.0))
            scores[members] = -np.inf
            members.append(int(scores.argmax()))
            union = merge(union, rows[members[-1]])
            if scores.max() > record:
                record, chosen = float(scores.max()), list(members)
    return max(record, 0.0), chosen, False
