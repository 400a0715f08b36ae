"""Counts, sums and histograms under a cap that is chosen privately."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction

from leakbound._mechanisms.base import Mechanism
from leakbound._mechanisms.composition import compose
from leakbound.release._measure.measurements import BudgetShare, Law, Measurement
from leakbound.release._measure.private_bounds.caps import CapChoice, count_levels, levels_of
from leakbound.release._measure.private_bounds.cell_caps import CellCaps
from leakbound.release._measure.private_bounds.centres import CentreChoice, Rounds, Scan
from leakbound.release._measure.private_bounds.losses import (
    CellCap,
    judged_as_one,
    most_lost,
    signs_of,
    signs_seen,
)
from leakbound.release._measure.private_bounds.noise import (
    AdaptiveLaw,
    AdaptiveMeasurement,
    Outcome,
    RealNoise,
    Settled,
)
from leakbound.release._statistics.capped import (
    WHOLE_CAP,
    Capped,
    DistinctPairs,
    FirstRanks,
    LevelTotals,
    Norm,
    level_of,
    norm_at,
)
from leakbound.release._statistics.scope import UNBOUNDED, Group
from leakbound.release._statistics.statistics import Exact

_USUAL_CELLS = 100
"""What stands in for the number of a unit's cells, where it is larger or not known."""
_NO_CAP = 2**20
"""The level of the cap on a count whose bounds are all stated."""


@dataclass(frozen=True, kw_only=True)
class CapMeasurement(AdaptiveMeasurement):
    """One that chooses a cap, and tallies what it cuts."""

    reach: int = 4
    tallied: Fraction = Fraction(0)
    label: str = field(default="", compare=False)

    def choice(self, levels: range, share: BudgetShare, *, is_single: bool = False) -> CapChoice:
        return CapChoice(levels, share, self.reach, self.tallied, is_single=is_single)


@dataclass(frozen=True, kw_only=True)
class CappedTotal(CapMeasurement):
    statistic: Capped = field(kw_only=False)
    count: "CappedTotal | None" = None
    """The measurement of its `counted_by`, which must be made first."""
    may_centre: bool = field(default=False, compare=False)
    """Whether it is only for means, so that any centre can be taken from its values."""

    def law(self, share: BudgetShare) -> Law:
        return CappedTotalLaw(self, share)


def with_norm(statistic: Capped, share: BudgetShare) -> Capped:
    """L1 for Laplace noise and L2 for Gaussian."""
    norm: Norm = 1 if share.family == "laplace" else 2
    count = statistic.counted_by
    return replace(statistic, norm=norm, counted_by=count and replace(count, norm=norm))


def spread(statistic: Capped) -> float:
    """A guess at a unit's norm over its L2 norm, which is from 1 to the root of its cells."""
    return float(min(statistic.cells, _USUAL_CELLS) ** 0.25) if statistic.norm == 1 else 1.0


class CappedTotalLaw(AdaptiveLaw):
    statistic: Capped
    noise: RealNoise

    def __init__(self, measurement: CappedTotal, share: BudgetShare) -> None:
        self._measurement = measurement
        statistic = self.statistic = with_norm(measurement.statistic, share)
        # A count's cap and a stated clip bound the sum between them, with nothing more to choose.
        self._is_implied = bool(measurement.count and statistic.clip)
        levels = range(1) if self._is_implied else levels_of(statistic)
        cells = statistic.scope.size * (statistic.bins.size if statistic.bins else 1)
        mechanisms: list[Mechanism] = []
        self._centres = CentreChoice(share) if measurement.may_centre else None
        if self._centres:
            share, mechanisms = self._centres.rest, [self._centres.choice.mechanism]
        self._choice = measurement.choice(levels, share, is_single=cells == 1)
        rest, mechanisms = self._choice.rest, [*mechanisms, *self._choice.mechanisms]
        self._cell_caps = None
        if cells > 1 and len(levels) > 1:
            self._cell_caps = CellCaps(levels, rest)
            rest, mechanisms = self._cell_caps.rest, [*mechanisms, *self._cell_caps.mechanisms]
        self._signs = signs_of(statistic)
        # The rounds and the answer about a centre share what the answer alone would have cost.
        self._rounds = Rounds(rest) if self._centres else None
        self.noise = RealNoise.on_vectors(rest, signed=len(self._signs) > 1, cells=cells)
        self.distribution = self.noise.distribution
        self.mechanism = compose(*mechanisms, self.noise.mechanism)

    @property
    def noise_level(self) -> float:
        return self.noise.error() * spread(self.statistic)

    def run(
        self,
        exact: Exact,
        groups: Sequence[Group],
        earlier: Mapping[Measurement, Outcome],
        scan: Scan | None = None,
    ) -> Outcome:
        """With no way to `scan` the table again, the values get no centre."""
        levels: LevelTotals = exact[self.statistic][()]
        count = earlier[self._measurement.count] if self._measurement.count else None
        counted = count.statistics[0] if count else None
        window = self._centres.window(levels, counted) if scan and self._centres else None
        if not (window and scan and self._rounds):
            return self._measured(levels, groups, count, self.noise)
        centre = self._rounds.centre_in(window, self.statistic, scan)
        centred = replace(self.statistic, centre=centre)
        outcome = self._measured(scan([centred])[centred][()], groups, count, self._rounds.answer)
        bounds = [replace(bound, centre=centre) for bound in outcome.bounds]
        return replace(outcome, bounds=bounds, centre=centre)

    def _measured(
        self, levels: LevelTotals, groups: Sequence[Group], count: Outcome | None, noise: RealNoise
    ) -> Outcome:
        statistic, label = self.statistic, self._measurement.label
        bins: Sequence[int | None] = range(statistic.bins.size) if statistic.bins else [None]
        cells = [(group, at) for group in groups for at in bins]
        count_cap = count.cap if count else _NO_CAP
        counted = list(zip(cells, count.caps if count else [count_cap] * len(cells), strict=True))
        cap, bounds, tail = self._choice.choose_with_tail(
            levels.units_by_level(count_cap),
            levels.negative_by_level(count_cap) if len(self._signs) > 1 else None,
            noise.deviation * max(len(cells), 1) ** (1 / statistic.norm) / spread(statistic) ** 2,
            label,
            statistic.norm,
            top=levels_of(statistic, len(groups))[-1],
        )
        if self._cell_caps:
            own, noisy = self._cell_caps.measure(levels, counted, cap, tail, noise)
        else:
            own = [judged_as_one(cap, tail)] * len(cells)
            if self._is_implied:
                one_row = level_of(statistic.largest)
                cap, own = count_cap + one_row, [CellCap(level + one_row) for _, level in counted]
            exact = (
                levels.total(x, one.level, n) for (x, n), one in zip(counted, own, strict=True)
            )
            noisy = noise.draw([Fraction(total, WHOLE_CAP) for total in exact])
        caps = [one.level for one in own]
        units, error, most = list(map(norm_at, caps)), noise.error(), most_lost(statistic, bounds)
        if any(level != cap for level in caps):
            bounds = [replace(bound, own_caps=units) for bound in bounds]
        losses = [
            one.loss(signs_seen(self._signs, x, error, tail), math.inf if one.level < cap else most)
            for one, x in zip(own, noisy, strict=True)
        ]
        values = [unit * x for unit, x in zip(units, noisy, strict=True)]
        return Outcome(
            [Settled(label, noise, norm_at(cap), values, units, losses)], bounds, cap, caps=caps
        )


@dataclass(frozen=True, kw_only=True)
class CappedValues(CapMeasurement):
    """Distinct values, with the number of (group, value) pairs that a unit keeps to be chosen."""

    statistic: DistinctPairs = field(kw_only=False)

    def law(self, share: BudgetShare) -> Law:
        return _CappedValuesLaw(self, share)


class _CappedValuesLaw(AdaptiveLaw):
    noise: RealNoise

    def __init__(self, measurement: CappedValues, share: BudgetShare) -> None:
        self.statistic, self._label = measurement.statistic, measurement.label
        scope = self.statistic.scope
        groups = math.inf if scope.reach == UNBOUNDED else scope.reach
        self._choice = measurement.choice(count_levels(self.statistic, groups, 1), share)
        self.noise = RealNoise.on_vectors(self._choice.rest, signed=False, cells=scope.size)
        self.distribution = self.noise.distribution
        self.mechanism = compose(*self._choice.mechanisms, self.noise.mechanism)

    def run(
        self, exact: Exact, groups: Sequence[Group], earlier: Mapping[Measurement, Outcome]
    ) -> Outcome:
        ranks: FirstRanks = exact[self.statistic][()]
        noise = self.noise.deviation * max(len(groups), 1)
        cap, bounds, tail = self._choice.choose_with_tail(ranks.units, None, noise, self._label, 1)
        most = math.floor(norm_at(cap))
        counts = ranks.under(most)
        noisy = self.noise.draw([Fraction(counts.get(group, 0), most) for group in groups])
        # The pairs that are cut may all be of one group, and all be values that nobody else has.
        losses = [judged_as_one(cap, tail).loss({1})] * len(groups)
        settled = Settled(self._label, self.noise, most, [most * x for x in noisy], losses=losses)
        return Outcome([settled], [replace(bound, high=most) for bound in bounds], cap)
