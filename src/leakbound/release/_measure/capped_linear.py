"""Linear queries of counts or sums under a cap that is chosen privately."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property

import numpy as np

from leakbound._mechanisms.composition import compose
from leakbound._numerics.rounding import Floats
from leakbound.release._measure.linear.weights import Weights
from leakbound.release._measure.matrix_mechanism import LinearMeasurement, answer_errors
from leakbound.release._measure.measurements import SIGNIFICANCE, BudgetShare, Law, Measurement
from leakbound.release._measure.private_bounds.caps import levels_of
from leakbound.release._measure.private_bounds.losses import (
    CellCap,
    CellTally,
    judged,
    signs_of,
    signs_seen,
)
from leakbound.release._measure.private_bounds.noise import (
    AdaptiveLaw,
    CutMargin,
    Outcome,
    RealNoise,
    Settled,
    part_of,
)
from leakbound.release._measure.private_bounds.tails import CapTail
from leakbound.release._measure.private_bounds.totals import CapMeasurement
from leakbound.release._statistics.capped import WHOLE_CAP, Capped, LevelTotals, norm_at
from leakbound.release._statistics.scope import Group
from leakbound.release._statistics.statistics import Exact, Statistic


@dataclass(frozen=True, kw_only=True)
class CappedLinear(CapMeasurement):
    statistic: Capped = field(kw_only=False)
    matrix: Weights
    strategy: Weights | str | None

    @cached_property
    def of_one_row(self) -> LinearMeasurement:
        """A unit's counts over its L1 cap are a mixture of single rows, and move no further."""
        one = Statistic(replace(self.statistic.scope, max_groups=1), 1)
        low, high = self.statistic.clip or (-1, 1)
        ends = (-1, 1) if self.statistic.sums and low < 0 < high else (1, 1)
        return LinearMeasurement(one, self.matrix, self.strategy, ends)

    @property
    def leaks(self) -> bool:
        """Asking also refuses a strategy that cannot answer the queries."""
        return bool(self.of_one_row.candidates)

    def law(self, share: BudgetShare) -> Law:
        return _CappedLinearLaw(self, share)


class LinearErrors(Law):
    """The noise on a strategy, as it shows in each answer."""

    def __init__(self, noise: RealNoise, errors: list[float], step: float) -> None:
        self.distribution, self.mechanism, self.errors = noise.distribution, noise.mechanism, errors
        self.l1, self.l2, self.scale = noise.l1 * step, noise.l2 * step, noise.scale * step
        self._noise = noise

    def draw(self, exact: Sequence[Fraction]) -> list[float]:
        return self._noise.draw(exact)

    def error(self, significance: float = SIGNIFICANCE) -> float:
        """Their tails are no heavier than those of Laplace noise."""
        return max(self.errors) * math.log(significance) / math.log(SIGNIFICANCE)

    @property
    def noise_level(self) -> float:
        return self.error() or 1.0


class _CappedLinearLaw(AdaptiveLaw):
    statistic: Capped

    def __init__(self, measurement: CappedLinear, share: BudgetShare) -> None:
        self.statistic = measurement.statistic
        self._choice = measurement.choice(levels_of(measurement.statistic), share)
        strategy = measurement.of_one_row.best(share.family)
        self._strategy, bound = strategy.strategy, strategy.sensitivity
        self._tally, self._matrix = CellTally(self._choice.rest), measurement.matrix.matrix
        rest = part_of(self._choice.rest, 1 - self._tally.part)
        noise = RealNoise(bound.l1 or 1, bound.l2_squared or 1, rest)
        self.noise = LinearErrors(
            noise, answer_errors(strategy, noise.scale, noise.is_laplace), strategy.step
        )
        self.distribution = noise.distribution
        self.mechanism = compose(
            *self._choice.mechanisms, self._tally.noise.mechanism, noise.mechanism
        )

    def run(
        self, exact: Exact, groups: Sequence[Group], earlier: Mapping[Measurement, Outcome]
    ) -> Outcome:
        levels: LevelTotals = exact[self.statistic][()]
        noise = (self.noise.scale or 0) * math.sqrt(len(groups))
        label = "sum" if self.statistic.sums else "rows"
        negative = levels.negative_by_level() if len(signs_of(self.statistic)) > 1 else None
        cap, bounds, tail = self._choice.choose_with_tail(
            levels.units_by_level(), negative, noise, label, 1
        )
        totals, unit = levels.under(cap), norm_at(cap)
        measured = self._strategy.measured([totals.get((group, None), 0) for group in groups])
        noisy = self.noise.draw([Fraction(total, WHOLE_CAP) for total in measured])
        answers = (self._strategy.answers(np.array(noisy)) * unit).tolist()
        cells = [list(levels.in_cell((group, None))) for group in groups]
        losses = self._losses(self._tally.draw(cells, [cap] * len(cells)), cap, tail, answers)
        return Outcome([Settled("strategy", self.noise, unit, answers, losses=losses)], bounds, cap)

    def _losses(
        self, tallies: Floats, cap: int, tail: CapTail, answers: list[float]
    ) -> list[CutMargin]:
        """A strategy mixes its cells, so they share one cap. Each query is judged by its own."""
        if cap == self._choice.levels[-1]:
            return [CutMargin()] * len(answers)
        assert isinstance(self.noise, LinearErrors)
        sizes, signs = abs(self._matrix), signs_of(self.statistic)
        ones = np.ones(sizes.shape[1])
        columns = (
            self._strategy.peaks,
            sizes @ tallies,
            np.sqrt(sizes**2 @ ones) * self._tally.noise.deviation,
            (self._matrix > 0) @ ones,
            (self._matrix < 0) @ ones,
            np.array(self.noise.errors) * norm_at(cap),
        )
        losses = []
        for answer, peak, tally, deviation, adds, subtracts, error in zip(
            answers, *(column.tolist() for column in columns), strict=True
        ):
            if not peak:
                losses.append(CutMargin())
                continue
            own = judged(cap, [size / peak for size in tally], deviation / peak, tail)
            way = -1 if subtracts else 1
            sides = {way * sign for sign in signs_seen(signs, way * answer, error, tail)}
            scaled = CellCap(cap, own.excess * peak, own.verdict)
            losses.append(scaled.loss({1, -1} if adds and subtracts else sides))
        return losses
