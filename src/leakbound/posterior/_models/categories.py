"""Dirichlet posteriors over the probabilities of some categories, whole or truncated."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import ClassVar, Self

from leakbound._core import checks
from leakbound._core.errors import BadData, BadValue
from leakbound._data.records import Sums
from leakbound._numerics.bounds import enclose
from leakbound._numerics.rounding import SLACK, up
from leakbound._privacy_loss.facts import Facts
from leakbound._privacy_loss.group_privacy import Change
from leakbound._privacy_loss.pairs.bounded_range import MOST_REPEATS, RangePair, RepeatedRangePair
from leakbound._privacy_loss.pairs.gamma import LARGEST_SHAPE, BetaPair, GammaPair, MovedRecordPair
from leakbound._privacy_loss.witnesses import Use, bounded_range
from leakbound.posterior._models.base import Parameters
from leakbound.posterior._models.labels import CategoryModel
from leakbound.posterior._samplers.effort import require_finishing
from leakbound.posterior._samplers.simplex import TruncatedDirichlet, dirichlet


@dataclass(frozen=True, kw_only=True)
class Dirichlet(CategoryModel):
    """The Dirichlet mechanism: categories with a Dirichlet prior, which for two is a Beta prior.

    The guarantee has a tight delta, and Renyi orders below 1 + the least count / tempering, but no
    pure epsilon or zCDP.

    Args:
        categories: The labels, or their number, in which case they are 0, 1 and so on. A list as
            `prior` implies the number.
        prior: The prior's pseudo-counts: one for all, or one each. Left out, it is calibrated.
        min_rows: A PUBLIC lower bound on the number of records. It tightens the guarantee for two
            categories under replace.
        column: The column that is modelled. Only drawing needs it.
        columns: In place of `column` and `categories`, several columns and their labels. Each
            combination is then a category, with the last column's labels changing fastest.
        tempering: The power to which the likelihood is raised. Left out, it is calibrated, or else
            1.
        expected_rows: Not needed.

    >>> import leakbound as lb
    >>> draw = lb.posterior.Dirichlet(prior=[20, 20, 20]).mechanism()
    >>> round(lb.account(draw).epsilon(delta=1e-5).upper, 2)
    0.96
    """

    _kind = "dirichlet"
    _prior_key: ClassVar[str] = "prior"

    min_rows: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.store(self, min_rows=checks.whole("min_rows", self.min_rows, most=10**15))

    def _facts(self, replace: bool, draws: int) -> Facts:
        least, second = sorted(self._prior_counts(self._needed("prior")).tolist())[:2]
        if self._power > LARGEST_SHAPE or least < 1e-6:
            return Facts(mu_squared=math.inf)
        if not replace:
            return Facts(pairs=((GammaPair(self._power, least), draws),))
        pair = MovedRecordPair(self._power, (least, second), enclose(self._others).lower)
        return Facts(pairs=((pair, draws),))

    @property
    def _others(self) -> Fraction:
        """The weight of the records that must be in one of the two categories of a change."""
        return max(self.min_rows - 1, 0) * Fraction(self._power) * (len(self._labels) == 2)

    def _witnesses(self, change: Change, draws: int, use: Use) -> list[Facts]:
        least, second = sorted(self._prior_counts(self._needed("prior")).tolist())[:2]
        step, rest = self._power * change.size, enclose(Fraction(second) + self._others).upper
        if step > LARGEST_SHAPE or least < 1e-6:
            return []
        if use == "divergence" and change.size == 1:
            return [self._facts(change.replaced, draws)]
        # Ever more records in another category leave the gamma draw of the rarest one.
        pairs = [GammaPair(step, least)] if least <= LARGEST_SHAPE else []
        moved = [BetaPair(step, (least, rest))] if change.replaced and rest <= LARGEST_SHAPE else []
        return [Facts(pairs=((pair, draws),)) for pair in (*moved, *pairs)]

    def _at_any_size(self) -> Self:
        return replace(self, min_rows=0) if self._others else self

    def _assumptions(self) -> list[str]:
        own = ["Dirichlet: every record is in one of the declared categories."]
        if self.min_rows:
            own.append(f"Under replace, there are at least {self.min_rows:,} records.")
        return own

    def _scaled(self, strength: float) -> Self:
        if self.prior is not None:
            return replace(
                self, tempering=strength * math.sqrt(self._prior_counts(self.prior).min())
            )
        return replace(self, tempering=self._power, prior=(self._power / strength) ** 2)

    def _require_size(self, rows: int, replace: bool) -> None:
        if replace and rows < self.min_rows:
            raise BadData("has fewer records than min_rows declares; lower it")

    def _sample_from_sums(self, sums: Sums, draws: int) -> Iterator[Parameters]:
        shapes = self._shapes(sums, self.prior)
        return self._drawn(lambda: dirichlet(shapes), draws)


@dataclass(frozen=True, kw_only=True)
class Categorical(CategoryModel):
    """Categories whose probabilities are all at least `floor`, which gives pure DP.

    The guarantee holds for any prior above that floor. Draws use a Dirichlet prior that is
    truncated there.

    Args:
        categories: The labels, or their number, in which case they are 0, 1 and so on.
        floor: The least probability of a category. Left out, it is calibrated.
        prior: The prior's pseudo-counts: one for all, or one each. By default 1.
        column: The column that is modelled. Only drawing needs it.
        columns: In place of `column` and `categories`, several columns and their labels. Each
            combination is then a category, with the last column's labels changing fastest.
        tempering: The power to which the likelihood is raised. Left out, it is calibrated, or else
            1.
        expected_rows: A public guess of the number of records. Above 10,000 it lowers the floor,
            when that and the tempering are both left out.

    >>> import leakbound as lb
    >>> model = lb.posterior.Categorical(categories=2, floor=0.1)
    >>> round(lb.account(model.mechanism(neighbors=lb.Neighbors.replace())).epsilon(0).upper, 3)
    4.394
    """

    _kind = "categorical"
    _prior_key: ClassVar[str] = "floor"

    floor: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_scales("floor")
        count = len(self._labels)
        if self.floor and count * max(Fraction(self.floor), checks.as_typed(self.floor)) >= 1:
            problem = f"must be below 1/{count}, or {count} probabilities cannot all reach it"
            raise BadValue("floor", f"{problem}; got {self.floor}")

    @property
    def _replace_needs_every_row(self) -> bool:
        return False

    @property
    def _unit_weight(self) -> Fraction | None:
        """Ranges add up."""
        return Fraction(1)

    def _log_odds(self, floor: float) -> float:
        """Of the largest probability against the smallest."""
        return up(math.log1p(enclose(1 / Fraction(floor) - len(self._labels)).upper))

    def _facts(self, replace: bool, draws: int) -> Facts:
        one = RangePair(up(self._power * self._log_odds(self._needed("floor"))) * (1 + replace))
        if 1 < draws <= MOST_REPEATS and 1e-100 < one.shift < 100:
            return Facts.of(RepeatedRangePair(one, draws))
        return Facts(pairs=((one, draws),))

    def _witnesses(self, change: Change, draws: int, use: Use) -> list[Facts]:
        # The prior can be one with two points, at which two categories swap probabilities.
        width = self._power * self._log_odds(self._needed("floor")) * (1 - 4 * SLACK)
        return bounded_range(width, change.links, use, draws)

    def _assumptions(self) -> list[str]:
        return ["Categorical: the prior gives no weight to probabilities below the floor."]

    def _scaled(self, strength: float) -> Self:
        count = len(self._labels)
        if self.tempering is not None:
            return replace(
                self, floor=1 / (math.exp(min(strength / self.tempering, 60)) + count - 1)
            )
        # The bias is in proportion to the floor, and the noise grows only as the root of its log.
        # So it is set where 100 times the expected records would hide it in their sampling error.
        floor = self.floor or 0.1 / (count * math.sqrt(max(self.expected_rows, 10_000)))
        return replace(self, floor=floor, tempering=strength / self._log_odds(floor))

    def _sample_from_sums(self, sums: Sums, draws: int) -> Iterator[Parameters]:
        shapes, floor = self._shapes(sums, self.prior or 1), self._needed("floor")
        sampler = TruncatedDirichlet(shapes, Fraction(floor))
        way_out = "lower the floor, the tempering or the cost, or use a dirichlet model"
        require_finishing(sampler.trial, size=len(shapes), draws=draws, way_out=way_out)
        return self._drawn(sampler.draw, draws)
