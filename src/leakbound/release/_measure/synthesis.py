"""The mechanism of a synthetic copy: choose a marginal that the model fits badly, and measure it.

It follows McKenna et al. (2022), "AIM: An Adaptive and Iterative Mechanism for Differentially
Private Synthetic Data", but the number of steps and the cost of each are fixed beforehand, so it is
an ordinary composition. Exact counts are used in this file alone.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from leakbound._core import checks
from leakbound._core.progress import progress
from leakbound._mechanisms.basic.bounded_range import BoundedRange
from leakbound._mechanisms.composition import compose
from leakbound._noise.selection import choose_in_runs
from leakbound._numerics.rounding import Floats
from leakbound.release._graphical.estimation import Marginal
from leakbound.release._graphical.junction_tree import JunctionTree
from leakbound.release._graphical.tables import Columns, Integers
from leakbound.release._measure.measurements import SIGNIFICANCE, BudgetShare, Law, Measurement
from leakbound.release._measure.private_bounds.noise import RealNoise, part_of
from leakbound.release._measure.quantiles import range_of_each
from leakbound.release._statistics.scope import UNBOUNDED
from leakbound.release._synthetic.domain import by_level, domain_of
from leakbound.release._synthetic.model import SyntheticModel
from leakbound.release._synthetic.search import Forecast, GrowingModel
from leakbound.release._synthetic.shape import Shape
from leakbound.release._synthetic.statistic import ROW_BOUNDS, ExactMarginals, Marginals
from leakbound.release._synthetic.tails import with_tail
from leakbound.release._synthetic.variables import Numbers, Variable
from leakbound.release._synthetic.within_bins import divided

ONES, LISTED, CHOSEN = "each column", "each listed marginal", "each chosen marginal"
CHOICE, ROWS, TYPES = "choice of a marginal", "units by their rows", "units with fractions"
FINER = "each finer histogram"
PARTS = 16
"""A score is a whole number of these parts of a row."""
_FALSE_ALARM = 2e-5
"""Twice the probability that noise alone gives a column missing values."""
_MOST_REFITS, _SWEEPS, _LAST_SWEEPS = 36, 4, 100
_BLIND_DRAWS = 4


@dataclass(frozen=True)
class SynthesisMeasurement(Measurement):
    statistic: Marginals
    choosers: Mapping[int, Measurement] = field(compare=False)
    """By column, what chooses its keys or its range. They must be made first."""

    @property
    def leaks(self) -> bool:
        return True

    def law(self, share: BudgetShare) -> Law:
        return SynthesisLaw(self.statistic, share)


@dataclass(frozen=True)
class Synthesis:
    """All that the mechanism outputs."""

    model: SyntheticModel
    max_rows: int
    cut: float | None
    """About how many units had more rows, if that bound was chosen."""
    codes: Sequence[Sequence[int]]
    """For each level of each column, how many noisy counts were added up for it."""


def score(exact: Integers, forecast: Forecast) -> int:
    """The L1 error less its allowance. One row more or less moves it by at most `PARTS`.

    The forecast is public, and is first made whole, so no round-off depends on the data. Its limit
    keeps the sum within 64 bits.
    """
    parts = np.nan_to_num(np.append(forecast.counts, forecast.allowance) * PARTS)
    expected = np.rint(np.clip(parts[:-1], 0, 2.0**40)).astype(np.int64)
    return int(np.abs(PARTS * exact - expected).sum()) - round(float(parts[-1]))


class SynthesisLaw(Law):
    """The noise on a marginal is in multiples of `max_rows`, so its cost is the same for any."""

    def __init__(self, statistic: Marginals, share: BudgetShare) -> None:
        self._statistic, width = statistic, len(statistic.variables)
        listed, untyped = len(statistic.listed), len(statistic.untyped)
        # Under Laplace noise the epsilons add up, which favors fewer measurements.
        self._thrift = 0.6 if share.family == "laplace" else 1
        self.most_candidates = math.comb(width, 2) + math.comb(width, 3)
        others = self.most_candidates - sum(len(own) < 4 for own in statistic.listed)
        self.rounds = min(math.ceil(2.5 * width * self._thrift), others)
        steps: dict[str, tuple[int, Fraction | int]] = {
            ONES: (width, 20),
            FINER: (len(statistic.finer), Fraction(10 * len(statistic.finer), width)),
            LISTED: (listed, min(45, 12 * listed)),
            CHOSEN: (self.rounds, 68),
            CHOICE: (self.rounds if width > 2 else 0, 12),
            ROWS: (int(statistic.max_rows == UNBOUNDED), 3),
            TYPES: (min(untyped, 1), 2),
        }
        self.times = {step: times for step, (times, _) in steps.items() if times}
        whole = sum(steps[step][1] for step in self.times)
        self.noises: dict[str, RealNoise] = {}
        self._links, mechanisms = 2 if share.neighbors.relation == "replace" else 1, []
        for step, times in self.times.items():
            each = part_of(share, Fraction(steps[step][1], whole * times))
            if step == CHOICE:
                self.range = checks.positive("epsilon", range_of_each(each, 1))
                one: Any = BoundedRange(epsilon=self.range, neighbors=share.neighbors)
            elif step == TYPES:
                one = self.noises.setdefault(step, RealNoise(untyped, untyped, each)).mechanism
            else:
                noise = RealNoise.on_vectors(each, signed=False, cells=math.inf)
                one = self.noises.setdefault(step, noise).mechanism
            mechanisms.append(one.repeated(times))
        self.mechanism, self.distribution = compose(*mechanisms), self.noises[ONES].distribution

    @property
    def noise_level(self) -> float:
        """As if both families made the same number of measurements."""
        return self._main.error() / (self._thrift if self.rounds > 1 else 1)

    @cached_property
    def _main(self) -> RealNoise:
        return self.noises.get(CHOSEN) or self.noises.get(LISTED) or self.noises[ONES]

    def draw(self, exact: Sequence[Any]) -> list[Any]:
        raise TypeError("this law needs its domains first; call run")

    def sensitivity_of_scores(self, max_rows: int) -> int:
        return PARTS * max_rows * self._links

    def run(self, exact: ExactMarginals, variables: Sequence[Variable]) -> Synthesis:
        """The variables are the statistic's, with the keys and ranges that were chosen."""
        given = self._statistic
        rows, cut = self._max_rows(exact) if ROWS in self.noises else (given.max_rows, None)
        settled = replace(given, variables=tuple(variables), max_rows=rows)
        counts = exact.counts(settled)
        ones = [self._noisy(ONES, counts[at,], rows) for at in range(len(variables))]
        typed = self._typed(exact, variables, float(np.mean([one.sum() for one in ones])) / rows)
        threshold = rows * self.noises[ONES].error(_FALSE_ALARM)
        shapes = self._finer(settled, counts, typed)
        for at, shape in shapes.items():
            typed[at] = shape.reaching(ones[at], threshold)
        domains, places = zip(*map(domain_of, typed, ones, [threshold] * len(ones)), strict=True)

        # The size was checked for the most levels that there could be, in this order.
        sizes = tuple(len(domain.levels) for domain in domains)
        tree = JunctionTree(sizes, given.listed, given.least_tree().order)
        variance = (rows * self.noises[ONES].deviation) ** 2
        first = [Marginal((at,), by_level(x, [places[at]]), variance) for at, x in enumerate(ones)]
        search = GrowingModel(
            tree, first, given.scope.dataset_size if given.has_every_row else None
        )
        tables = {
            columns: by_level(counts[columns], [places[at] for at in columns])
            for columns in settled.candidates()
            if columns in given.listed or all(sizes[at] > 1 for at in columns)
        }
        for columns in given.listed:
            self._measure(LISTED, search, columns, tables[columns], rows)
        self._grow(search, tables, rows)
        codes = [np.bincount(own[own >= 0]).tolist() for own in places]
        shaped = list(domains)
        for at, one in enumerate(typed):
            fitted, own = search.model.marginal((at,)), shapes.get(at)
            if own:
                shaped[at] = own.spread(shaped[at], places[at][-2])
            tail = one.tail if isinstance(one, Numbers) else None
            if tail and not (own and own.is_top_coded(shaped[at], fitted, tail.side)):
                shaped[at] = with_tail(shaped[at], fitted, tail)
        return Synthesis(SyntheticModel.of(shaped, search), rows, cut, codes)

    def _finer(
        self, settled: Marginals, counts: Mapping[Columns, Integers], typed: Sequence[Variable]
    ) -> dict[int, Shape]:
        """By column, how its values are spread within its bins and beyond them."""
        rows, shapes = settled.max_rows, {}
        for own, at in enumerate(settled.finer, len(typed)):
            counted, variable = settled.variables[at], typed[at]
            assert isinstance(counted, Numbers)
            assert isinstance(variable, Numbers)
            noisy = self._noisy(FINER, counts[own,], rows)
            shapes[at] = Shape(
                variable, divided(counted), noisy, rows * self.noises[FINER].deviation
            )
        return shapes

    def _max_rows(self, exact: ExactMarginals) -> tuple[int, float]:
        """The least bound past which a further row would bring more noise than it saves bias."""
        noise = self.noises[ROWS]
        noisy = np.array(noise.draw(list(map(Fraction, exact.units_by_rows))))
        above = np.append(np.cumsum(noisy[::-1])[-2::-1], 0)
        few = min(noisy.sum() / 4, 50 * self._main.deviation)
        at = int(np.argmax(above <= max(few, 2 * noise.deviation * len(noisy) ** 0.5)))
        return ROW_BOUNDS[at], max(float(above[at]), 0)

    @property
    def error_of_cut(self) -> float:
        """At 95%, for a sum of up to that many noises."""
        return 2.2 * self.noises[ROWS].deviation * math.sqrt(len(ROW_BOUNDS))

    def _typed(
        self, exact: ExactMarginals, variables: Sequence[Variable], units: float
    ) -> list[Variable]:
        """A stored type would not do: one row can turn a frame's integers into floats."""
        typed: list[Any] = list(variables)
        if noise := self.noises.get(TYPES):
            noisy = noise.draw(list(map(Fraction, exact.fractional)))
            for at, count in zip(self._statistic.untyped, noisy, strict=True):
                whole = count < min(noise.error(_FALSE_ALARM), units / 2)
                typed[at] = replace(typed[at], whole=whole)
        return typed

    def _noisy(self, step: str, counts: Integers, rows: int) -> Floats:
        exact = [Fraction(count, rows) for count in counts.tolist()]
        noisy: Floats = rows * np.array(self.noises[step].draw(exact))
        return noisy

    def _measure(
        self,
        step: str,
        search: GrowingModel,
        columns: Columns,
        counts: Integers,
        rows: int,
        forecast: Forecast | None = None,
    ) -> None:
        expected = forecast.counts if forecast else search.model.marginal(columns).ravel()
        variance = (rows * self.noises[step].deviation) ** 2
        search.add(Marginal(columns, self._noisy(step, counts, rows), variance), expected)

    def _grow(self, search: GrowingModel, tables: Mapping[Columns, Integers], rows: int) -> None:
        """With many columns, several marginals are chosen between two fits."""
        most, least = self._statistic.max_cells, search.tree.cells
        candidates, done = [columns for columns in tables if len(columns) < 4], 0
        each = math.ceil(self.rounds / _MOST_REFITS)
        with progress("Choosing and measuring marginals", lambda: done / (self.rounds + 1)):
            for start in range(0, self.rounds, each or 1):
                search.refit(_SWEEPS)
                fits = search.fitting(candidates, most)
                candidates = [own for own, is_in in zip(candidates, fits, strict=True) if is_in]
                found = search.forecasts(candidates, rows * self.noises[CHOSEN].deviation)
                forecasts = dict(zip(candidates, found, strict=True))
                scores = {own: score(tables[own], forecasts[own]) for own in candidates}
                for done in range(start, min(start + each, self.rounds)):
                    # Early choices must leave room for later ones.
                    room = least + (most - least) * min(1, 0.3 + 0.7 * (done + 1) / self.rounds)
                    if own := self._choose(search, scores, room, rows):
                        self._measure(CHOSEN, search, own, tables[own], rows, forecasts[own])
                        del scores[own]
            search.refit(_LAST_SWEEPS)

    def _choose(
        self, search: GrowingModel, scores: Mapping[Columns, int], room: float, rows: int
    ) -> Columns | None:
        """The exponential mechanism among those that fit, by rejection of the others.

        What was rejected depends on the data, so nothing of it may outlive this call.
        """
        left, draws = list(scores), 0
        while left:
            at = 0
            if len(left) > 1:
                # Scores can move both ways, so the range of the loss is twice the rate times that.
                rate = Fraction(self.range) / (2 * self.sensitivity_of_scores(rows))
                at, _ = choose_in_runs([1] * len(left), [-scores[own] for own in left], rate)
            if search.fitting([chosen := left.pop(at)], room)[0]:
                return chosen
            if (draws := draws + 1) == _BLIND_DRAWS:
                left = [own for own, x in zip(left, search.fitting(left, room), strict=True) if x]
        return None

    def error(self, significance: float = SIGNIFICANCE) -> float:
        """Of one column's counts, in multiples of `max_rows`."""
        return self.noises[ONES].error(significance)
