"""Leakage for any gain where it depends on the prior vulnerability, by branch and bound on that.

See "Any gain under a mean" in docs/flow-method.md.
"""

import math
from dataclasses import dataclass

import numpy as np

from leakbound._core.errors import BadValue
from leakbound._numerics.bounds import Bounds
from leakbound._numerics.rounding import UNIT, Floats
from leakbound.flow._measures.any_gain.means import BuiltIn, parameter
from leakbound.flow._measures.any_gain.reach import OneSecret, Reach, Thresholds
from leakbound.flow._measures.means import ARITHMETIC, ExponentialMean, PowerMean

MOST_WORK = 5_000_000
"""Secrets times outputs squared: each output is evaluated at each knot of every output."""
_GAP, _ROUNDS, _PARTS = 1e-11, 40, np.linspace(0, 1, 9)
_LOWEST, _HIGHEST = 1e-300, 1e15


@dataclass(frozen=True)
class LevelBounds(Bounds):
    level: float
    """The prior vulnerability at which `lower` is attained."""


@dataclass(frozen=True)
class LevelSearch:
    """Additive leakage under any means, or multiplicative under an exponential one.

    A ratio is the same in any unit of gain, so its levels are in units of 1 / |rate|.
    """

    mean: BuiltIn
    outer_mean: BuiltIn
    additive: bool

    @property
    def has_thresholds(self) -> bool:
        """Whether the mean's function is bounded on the side where the gains are free."""
        return 0 < self._rate < math.inf if self.additive else self._rate < 0

    def reach(self, prior: Floats, lifts: Floats) -> Reach:
        """From the possible secrets' probabilities, and their log lifts by each output."""
        if not self.has_thresholds:
            return OneSecret(lifts.min(axis=1) if self.additive else lifts.max(axis=1))
        if lifts.size * len(lifts) > MOST_WORK:
            raise BadValue(
                "mean",
                f"{self.mean} takes a search over gains, in which secrets times outputs squared "
                f"may be at most {MOST_WORK:,}; merge outputs, or give a Gain",
            )
        return Thresholds(prior, lifts, highest_first=not self.additive)

    def depths(self, levels: Floats) -> Floats:
        """Where a `Reach` is evaluated for these levels."""
        return abs(self._rate) * self._shortfall(levels) if self.additive else levels

    def bounds(self, outer: Floats, reach: Reach, secrets: int) -> LevelBounds:
        """The supremum over levels, for outputs that have these probabilities."""
        levels = self._grid(reach)
        best, level = self.best_of(outer, reach, levels)
        upper = best if self.additive else self._below(outer, reach, levels[:1])
        low, high = levels[:-1], levels[1:]
        for rounds_left in range(_ROUNDS, -1, -1):
            ceilings = self._ceilings(outer, reach, low, high)
            is_open = ceilings > best + _GAP
            if not rounds_left or is_open.sum() * len(outer) * len(_PARTS) > MOST_WORK:
                is_open[:] = False
            upper = max(upper, best, float(ceilings[~is_open].max(initial=0)))
            if not is_open.any():
                break
            cuts = low[is_open, None] + _PARTS * (high - low)[is_open, None]
            cuts[:, -1] = high[is_open]
            low, high = cuts[:, :-1].ravel(), cuts[:, 1:].ravel()
            best, level = max((best, level), self.best_of(outer, reach, low))
        # Logarithms of probabilities reach 745, and each term of a sum may add such a rounding.
        error = 8000 * UNIT * (secrets + len(outer) + 16)
        return LevelBounds(max(best - error, 0.0), upper + error, level)

    def leakage(self, outer: Floats, prior: Floats, lifts: Floats) -> float:
        """The upper bound, unless round-off is all that there is."""
        found = self.bounds(outer, self.reach(prior, lifts), len(prior))
        return found.upper if found.lower else 0.0

    def best_of(
        self, outer: Floats, reach: Reach, levels: Floats | None = None
    ) -> tuple[float, float]:
        """The most leakage at some levels, by default the first that `bounds` tries, and where."""
        levels = self._grid(reach) if levels is None else levels
        leakages = self._change(self._averaged(outer, self._reached(reach, levels)), levels)
        return float(leakages.max()), float(levels[leakages.argmax()])

    @property
    def _rate(self) -> float:
        """The mean is exponential at this rate, in the gain or in its logarithm."""
        return 0.0 if self.mean == ARITHMETIC else parameter(self.mean)

    @property
    def _in_logs(self) -> bool:
        return isinstance(self.mean, PowerMean) and self.mean != ARITHMETIC

    def _shortfall(self, gains: Floats) -> Floats:
        """From the largest gain, which is 1."""
        return -np.log(gains) if self._in_logs else 1 - gains

    def _gains(self, shortfalls: Floats) -> Floats:
        return np.exp(-shortfalls) if self._in_logs else 1 - shortfalls

    def _reached(self, reach: Reach, levels: Floats) -> Floats:
        if not self.additive:
            reached = reach.at(levels)
        elif self._rate == math.inf:
            reached = np.zeros(reach.log_slopes.shape)
        elif 0 < abs(self._rate) < math.inf:
            reached = self._gains(reach.at(self.depths(levels)) / abs(self._rate))
        else:
            slopes = reach.log_slopes
            shares = np.isfinite(slopes) if self._rate else np.exp(slopes)
            reached = self._gains(self._shortfall(levels)[:, None] * shares)
        # A constant gain keeps the level.
        return np.maximum(reached, levels[:, None])

    def _grid(self, reach: Reach) -> Floats:
        if self.additive:
            knots = self._gains(reach.knots / (self._rate or 1))
            return np.unique(np.clip(np.append(np.linspace(0, 1, 33), knots), _LOWEST, 1))
        steepest = reach.log_slopes[reach.log_slopes < np.inf].max(initial=0)
        least = max(1e-13 * math.exp(-steepest) / max(abs(self._outer_rate), 1), _LOWEST)
        return np.union1d(np.geomspace(least, _HIGHEST, int(math.log(1 / least)) + 36), reach.knots)

    @property
    def _outer_rate(self) -> float:
        if isinstance(self.outer_mean, PowerMean):
            return 0.0
        return self.outer_mean.rate / (1 if self.additive else abs(self._rate))

    def _averaged(self, outer: Floats, values: Floats) -> Floats:
        if not (rate := self._outer_rate):
            return self.outer_mean._of(outer, values)
        with np.errstate(over="ignore"):
            # Measured from its largest term, a mean that is far smaller would lose its digits.
            direct = np.log1p(np.expm1(rate * values) @ outer) / rate if rate > 0 else np.inf
        return np.where(direct < np.inf, direct, ExponentialMean(rate)._of(outer, values))

    def _change(self, after: Floats, levels: Floats) -> Floats:
        return after - levels if self.additive else np.log(after) - np.log(levels)

    def _ceilings(self, outer: Floats, reach: Reach, low: Floats, high: Floats) -> Floats:
        """Between knots each reach is convex or concave, and so is a mean along any line."""
        reached = [self._reached(reach, at) for at in (low, (low + high) / 2, high)]
        left, right = _line_above(*reached)
        means = (self._averaged(outer, at) for at in (left, (left + right) / 2, right))
        left, right = _line_above(*means)
        by_line = np.maximum(self._change(left, low), self._change(right, high))
        # Where a reach is nearly a step, it is better to use only that it rises.
        return np.minimum(by_line, self._change(self._averaged(outer, reached[2]), low))

    def _below(self, outer: Floats, reach: Reach, level: Floats) -> float:
        """A bound on the ratio at all lower levels, where each output's own ratio is monotone."""
        with np.errstate(over="ignore"):
            values = np.maximum(self._reached(reach, level), level * np.exp(reach.log_slopes))
        after = values @ outer if self._outer_rate < 0 else self._averaged(outer, values)
        return float(self._change(after, level)[0])


def _line_above(left: Floats, middle: Floats, right: Floats) -> tuple[Floats, Floats]:
    """The ends of a line above a rising function that is convex or concave."""
    with np.errstate(invalid="ignore"):
        bulge = np.where(right < np.inf, np.maximum(2 * middle - left - right, 0.0), np.inf)
    return left + bulge, right + bulge
