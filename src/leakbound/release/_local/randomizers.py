"""Local differential privacy: randomized response and optimized unary encoding."""

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from leakbound._core import checks
from leakbound._core.errors import BadValue
from leakbound._mechanisms.base import Mechanism
from leakbound._mechanisms.basic.randomized_response import RandomizedResponse
from leakbound._noise.uniform import Flags, Integers, integers_below
from leakbound.release._local.frequencies import estimate_counts
from leakbound.release._local.protocol import OUTCOMES, LocalProtocol, coins
from leakbound.release._results.answer import Row


@dataclass(frozen=True, kw_only=True)
class _FrequencyProtocol(LocalProtocol):
    categories: Sequence[Any]

    def __post_init__(self) -> None:
        super().__post_init__()
        given = self.categories
        listed = () if isinstance(given, str) or not isinstance(given, Iterable) else tuple(given)
        if not all(isinstance(one, Hashable) for one in listed) or not 1 < len(set(listed)) == len(
            listed
        ):
            raise BadValue(
                "categories", checks.complaint("a list of two or more different values", given)
            )
        checks.store(self, categories=listed)

    def _indices(self, name: str, values: Iterable[Any]) -> Integers:
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise BadValue(name, "must be a list with one category for each person")
        places = {category: at for at, category in enumerate(self.categories)}
        indices = [places.get(one, -1) if isinstance(one, Hashable) else -1 for one in values]
        if -1 in indices:
            raise BadValue(
                f"{name}[{indices.index(-1)}]", "is not among the categories; add one for it"
            )
        return np.array(indices, dtype=np.int64)

    def _rows(self, seen: Integers, reports: int, hit: float, false_hit: float) -> tuple[Row, ...]:
        spans = zip(*estimate_counts(seen, reports, hit, false_hit), strict=True)
        return tuple(
            Row(keys={"category": category}, value=value, low=low, high=high)
            for category, (low, value, high) in zip(self.categories, spans, strict=True)
        )


@dataclass(frozen=True, kw_only=True)
class LocalResponse(_FrequencyProtocol):
    """k-ary randomized response, for local DP: a report is one category, most often the true one.

    It is the better protocol for up to 3 exp(epsilon) + 2 categories. See Warner (1965), and Wang,
    Blocki, Li and Jha (2017), "Locally Differentially Private Protocols for Frequency Estimation".

    Args:
        epsilon: The local DP guarantee of one report.
        categories: The possible values, at least two.
        neighbors: Replace neighbors, with the privacy unit: a report hides an answer, not taking
            part.

    >>> from leakbound import release
    >>> survey = release.LocalResponse(epsilon=2, categories=["yes", "no"])
    >>> reports = survey.randomize(["yes"] * 3000 + ["no"] * 7000)
    >>> round(survey.estimate(reports)[0].value, -3)
    3000.0
    """

    @property
    def mechanism(self) -> Mechanism:
        count = len(self.categories)
        return RandomizedResponse(epsilon=self.epsilon, categories=count, neighbors=self.neighbors)

    @property
    def _responses(self) -> int:
        return len(self.categories)

    @cached_property
    def _lies(self) -> int:
        others = len(self.categories) - 1
        return math.ceil(OUTCOMES * others / (self._odds() + others))

    def randomize(self, values: Iterable[Any]) -> list[Any]:
        """Apply the local randomizer to each value independently.

        Args:
            values: Each person's true category.

        Returns:
            One category for each value.
        """
        truth, count = self._indices("values", values), len(self.categories)
        moves = (1 + integers_below(count - 1, len(truth))) * coins(self._lies, len(truth))
        return [self.categories[at] for at in ((truth + moves) % count).tolist()]

    def estimate(self, reports: Iterable[Any]) -> tuple[Row, ...]:
        """Estimate the frequencies of the true values. This is post-processing.

        Args:
            reports: One category for each person, from `randomize`.

        Returns:
            For each category, an unbiased count and a 95% confidence interval.
        """
        indices, count, lie = (
            self._indices("reports", reports),
            len(self.categories),
            self._lies / OUTCOMES,
        )
        return self._rows(
            np.bincount(indices, minlength=count), len(indices), 1 - lie, lie / (count - 1)
        )


@dataclass(frozen=True, kw_only=True)
class LocalUnary(_FrequencyProtocol):
    """Optimized unary encoding, for local DP: a report is a noisy bit for each category.

    The true category's bit is a fair coin. It is the better protocol for more than 3 exp(epsilon) +
    2 categories. See Wang, Blocki, Li and Jha (2017), "Locally Differentially Private Protocols for
    Frequency Estimation".

    Args:
        epsilon: The local DP guarantee of one report.
        categories: The possible values, at least two.
        neighbors: Replace neighbors, with the privacy unit: a report hides an answer, not taking
            part.
    """

    @property
    def mechanism(self) -> Mechanism:
        # Half of all reports say nothing either way, as with exp(epsilon) + 3 categories.
        count = min(math.floor(self._odds()) + 3, 2**53)
        return RandomizedResponse(epsilon=self.epsilon, categories=count, neighbors=self.neighbors)

    @cached_property
    def _false_hits(self) -> int:
        return math.ceil(OUTCOMES / (self._odds() + 1))

    def randomize(self, values: Iterable[Any]) -> Flags:
        """Apply the local randomizer to each value independently.

        Args:
            values: Each person's true category.

        Returns:
            A row of bits for each value.
        """
        truth, count = self._indices("values", values), len(self.categories)
        bits = np.empty((len(truth), count), dtype=bool)
        for at in range(count):
            bits[:, at] = coins(self._false_hits, len(truth))
        bits[np.arange(len(truth)), truth] = coins(OUTCOMES // 2, len(truth))
        return bits

    def estimate(self, reports: ArrayLike) -> tuple[Row, ...]:
        """Estimate the frequencies of the true values. This is post-processing.

        Args:
            reports: A row of bits for each person, from `randomize`.

        Returns:
            For each category, an unbiased count and a 95% confidence interval.
        """
        count = len(self.categories)
        try:
            bits = np.asarray(reports) if np.size(reports) else np.zeros((0, count))
        except ValueError:
            bits = np.zeros(0)
        if bits.shape[1:] != (count,) or not ((bits == 0) | (bits == 1)).all():
            raise BadValue("reports", f"must have a row of {count} bits for each person")
        return self._rows((bits == 1).sum(axis=0), len(bits), 0.5, self._false_hits / OUTCOMES)
