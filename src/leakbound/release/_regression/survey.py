"""Noisy histograms that find where each column's values lie, and the bounds that were left out.

A histogram has a bin for each doubling of the distance from a centre, so one scan covers any scale.
The centre is 0 at first, and moves to values that are crowded far from it. Each histogram takes no
more of the budget than it needs to show a few percent of the units.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from leakbound._numerics.rounding import Floats
from leakbound.release._regression.design import MOST_COUNT, Range, RegressionDesign
from leakbound.release._regression.histogram import FIRST, Seen, filled
from leakbound.release._regression.noise import LEAST_SHARE, NoiseFilter, NoisySum
from leakbound.release._regression.scan import ROWS, RegressionRows, Ruler, Scanner
from leakbound.release._statistics.capped import LARGEST_VALUE
from leakbound.release._statistics.chosen import ChosenBound
from leakbound.release._statistics.statistics import MOST_ROWS

_FINEST = 0.7 * 2.0**-60
"""The width of the first bin. With this factor, 1 and 2 are well inside their bins."""
_ZOOMS, _ZOOM_BINS = 6, 32
_LOOSE = 10
"""Stated bounds within this many widths of what is seen are taken to tell of a tail that is not."""
_FAR = 1000
"""In widths of a feature's values, how far a record must be to be left out within stated bounds.
Its weight would be about a millionth."""


@dataclass(frozen=True, eq=False)
class Shapes:
    """Of each feature's values, on the design's scale."""

    middles: Floats
    halves: Floats
    """They span the middle, plus or minus this."""
    centres: Floats
    widths: Floats
    """Most are within about this of the centre."""
    reaches: Floats
    bulks: Floats
    """The interquartile range."""


class ScaleSurvey:
    """It settles `design` and `max_rows`, with at most about half of the budget."""

    def __init__(
        self, rows: RegressionRows, noise: NoiseFilter, scanner: Scanner, bias_reach: int
    ) -> None:
        self._noise, self._scanner, self._declared = noise, scanner, rows.design
        self.chosen: list[ChosenBound] = []
        (counted,) = self._measure([Ruler(ROWS, 0, 1, 1)], 0.005)
        self._count = NoisySum(counted.values[1], counted.deviation)
        self.units = max(float(counted.values[1]), counted.deviation)
        self.max_rows = rows.max_rows if rows.is_bounded else self._cap(bias_reach)
        design, size = rows.design, len(rows.design.features)
        self._stated: dict[int, Range | None] = dict(enumerate(design.stated_bounds))
        self._response = len(design.fields) - 1
        if design.stated_clip is None:
            self._stated[self._response] = None
        self._seen = self._located()
        ranges = {at: self._range(at) for at in self._stated}
        if features := [at for at in range(size) if self._stated[at] is None]:
            tallies = self._tallies([ranges[at] for at in features], features, 0.005)
            self.chosen += map(self._chosen, features, [ranges[at] for at in features], tallies)
        clip = design.stated_clip or self._widened(ranges[self._response])
        self.design: RegressionDesign = design.within([ranges[at] for at in range(size)], clip)

    def shapes(self) -> Shapes:
        found = []
        for at, (low, high) in enumerate(self.design.bounds):
            seen, half = self._seen.get(at), (high - low) / 2
            if seen is None or seen.is_point:
                found.append([0.0, 1.0, 0.0, 1.0, *((1.0, 1.0) if seen is None else (2.0, 0.0))])
                continue
            least, most = (np.array(seen.span) - low) / half - 1
            mean, deviation, reach = (np.array(seen.moments()) - [low + half, 0, 0]) / half
            bulk = (seen.quantile(0.75) - seen.quantile(0.25)) / half
            if self._stated[at] and most - least > 2 / _LOOSE:
                found.append([0.0, 1.0, 0.0, 1.0, reach, bulk])
            else:
                width = 1.4 * max(deviation, reach)
                found.append([(least + most) / 2, (most - least) / 2, mean, width, reach, bulk])
        return Shapes(*np.array(found).reshape(-1, 6).T)

    def _measure(self, rulers: Sequence[Ruler], share: float, rows: int = 1) -> list[NoisySum]:
        exact = self._scanner.histograms(rulers, rows)
        noisy = self._noise.counts(np.concatenate(exact), share, len(exact)).times(rows)
        ends = np.cumsum([len(one) for one in exact])[:-1]
        return [NoisySum(own, noisy.deviation) for own in np.split(noisy.values, ends)]

    def _share(self, columns: int, part: float) -> float:
        """That gives each of these histograms a noise of this part of the units."""
        return max(columns * self._noise.share_for(self.units * part), LEAST_SHARE)

    # The cap on a unit's rows.

    def _cap(self, reach: int) -> int:
        """A cap biases nothing, so it is low while the noise is above the sampling error."""
        ruler = Ruler(ROWS, 0.99, 1, 80, per_octave=4)
        (noisy,) = self._measure([ruler], min(max(self._share(1, 1 / 50), 0.01), 0.06))
        edges = np.minimum(np.ceil(ruler.edges[80:]), MOST_ROWS + 1)
        is_possible = edges[1:] > edges[:-1]
        firsts, lasts = edges[:-1][is_possible], edges[1:][is_possible] - 1
        counts, units = noisy.values[80:][is_possible], self._count
        over = units.values - np.cumsum(counts)
        errors = np.hypot(units.deviation, noisy.deviation * np.arange(1, len(counts) + 1) ** 0.5)
        spared = min(
            self.units / 4, 30 * len(self._declared.fields) * self._noise.deviation(1) ** 2
        )
        is_seen = counts > noisy.deviation * self._noise.tail(1e-4)
        is_seen[counts[:12].argmax()] |= not is_seen.any()
        at = int(np.argmax(np.append(over <= np.maximum(spared, 2 * errors), True)))
        # The noise must not lead it past the units.
        at = min(at, int(np.flatnonzero(is_seen)[-1]))
        most = reach * lasts[at]
        short = most - np.clip((firsts + lasts) / 2 - lasts[at], 0, most)
        error = math.hypot(most * units.deviation, np.linalg.norm(short) * noisy.deviation)
        bound = ChosenBound(
            statistic="rows",
            kind="L1 cap",
            high=float(lasts[at]),
            cut=max(round(over[at]), 0),
            cut_error=math.ceil(2 * errors[at]),
            excess=max(float(most * units.values - short @ counts), 0.0),
            excess_error=2 * error,
            reliable=True,
        )
        self.chosen.append(bound)
        return int(lasts[at])

    # Where the values lie.

    def _located(self) -> dict[int, Seen]:
        is_needed = None in self._stated.values()
        least, most = (0.03, 0.2) if is_needed else (0.003, 0.08)
        share = self._share(len(self._stated), 1 / 50)
        # Where even a bin with all the units would be hidden, stated bounds must do as they are.
        is_hidden = self._share(len(self._stated), 1 / (2 * self._noise.tail(FIRST))) > most
        columns = [at for at, own in self._stated.items() if own is None or not is_hidden]
        seen = self._look([self._ruler(at) for at in columns], min(max(share, least), most))
        if centred := self._zoomed(seen):
            share = self._share(len(centred), 1 / 50)
            seen |= self._look(centred, min(max(share, least), most / 2))
        return seen

    def _ruler(self, at: int, centre: float = 0.0, width: float = 0.0) -> Ruler:
        low, high = self._limits(at)
        finest = _FINEST * (high - low if self._stated[at] else 1)
        width = 0.7 if self._is_count(at) else width or finest
        centre = min(max(centre, low), high)
        octaves = math.log2(1 + max(high - centre, centre - low) / width)
        return Ruler(at, centre, width, math.ceil(octaves) + 2, per_octave=1)

    def _limits(self, at: int) -> Range:
        unstated = (0.0, MOST_COUNT) if self._is_count(at) else (-LARGEST_VALUE, LARGEST_VALUE)
        return self._stated[at] or unstated

    def _is_count(self, at: int) -> bool:
        return at == self._response and self._declared.family == "count"

    def _look(self, rulers: Sequence[Ruler], share: float) -> dict[int, Seen]:
        found, measured = {}, self._measure(rulers, share) if rulers else []
        for ruler, noisy in zip(rulers, measured, strict=True):
            edges, half = ruler.edges.clip(*self._limits(ruler.column)), ruler.half
            # The two first bins stand for one point, but a count's have a real width.
            is_central = np.abs(np.arange(2 * half) - half + 0.5) < 1
            is_central &= not self._is_count(ruler.column)
            is_possible = (edges[1:] > edges[:-1]) | is_central
            is_seen = filled(
                noisy.values * is_possible / noisy.deviation,
                self._noise.tail,
                has_point=bool(is_central.any()),
                has_bounds=bool(self._stated[ruler.column]),
            )
            if is_seen.any():
                is_point = not (is_seen & ~is_central).any()
                own = edges[:-1][is_seen], edges[1:][is_seen], noisy.values[is_seen]
                found[ruler.column] = Seen(*own, is_point)
        return found

    def _zoomed(self, seen: dict[int, Seen]) -> list[Ruler]:
        """About a new centre, for each column whose values crowd in a small part of their bins."""
        spans = {}
        for at, own in seen.items():
            fullest = np.sort(np.argsort(own.counts)[-2:])
            low, high = own.lows[fullest[0]], own.highs[fullest[-1]]
            near, far = sorted(np.abs(np.array([low, high]) - self._ruler(at).centre))
            if far >= 4.5 * near or low < 0 < high:
                fullest = np.argsort(own.counts)[-1:]
                low, high = own.lows[fullest[0]], own.highs[fullest[0]]
            is_crowded = own.counts[fullest].sum() > 0.9 * own.counts.sum()
            if is_crowded and high - low > 1e-16 and not (own.is_point or self._is_count(at)):
                spans[at] = float(low), float(high)
        centred, floor = {}, self._noise.left - 0.07
        for _ in range(_ZOOMS):
            if not spans or self._noise.left - (share := self._share(len(spans), 1 / 16)) < floor:
                break
            rulers = [_across(at, span, _ZOOM_BINS) for at, span in spans.items()]
            spans = {}
            for ruler, noisy in zip(rulers, self._measure(rulers, share), strict=True):
                at, edges = ruler.column, ruler.edges[1:-1]
                for size in (2, 8):
                    totals = np.convolve(noisy.values[1:-1], np.ones(size), "valid")
                    if totals.max() > 0.7 * self.units:
                        low, high = edges[totals.argmax() + np.array([0, size])].tolist()
                        centred[at] = self._ruler(at, low / 2 + high / 2, (high - low) / size)
                        if size == 2 and high - low > 1e-16:
                            spans[at] = low, high
                        break
        # Values that are seen to lie within the first bins are as good as one point.
        return [
            replace(one, width=one.width * 1.01) if at in spans else _finer(one)
            for at, one in centred.items()
        ]

    # The ranges.

    def _range(self, at: int) -> Range:
        seen, (least, most) = self._seen.get(at), self._limits(at)
        if seen is None or seen.is_point:
            if self._stated[at]:
                return least, most
            # Any range is valid for a feature, and this one holds a rare indicator.
            centre = seen.quantile(0.5) if seen else 0.0
            low, high = centre + 2 * max(abs(centre), 1) * np.array([-1, 1])
        elif at == self._response:
            low, high = self._with_tails(seen)
        else:
            low, high = seen.span
            margin = (high - low) * (_FAR if self._stated[at] else 1)
            # Many columns end at 0, so the margin stops there.
            least = 0.0 if low >= 0 and not self._stated[at] else least
            low, high = low - margin, high + margin
        low, high = _rounded(low, high)
        return least if self._is_count(at) else max(low, least), min(high, most)

    def _with_tails(self, seen: Seen) -> Range:
        """The noise is in proportion to the response's range, and what it clips is a bias."""
        ruler, centre = _across(self._response, seen.span, 16), seen.quantile(0.5)
        (noisy,) = self._measure([ruler], 0.02)
        edges, ends = ruler.edges.clip(*seen.span), []
        thresholds = self._noise.tail(0.02) * noisy.deviation * np.arange(1, len(edges)) ** 0.5
        for counts, outer in ((noisy.values, edges), (noisy.values[::-1], edges[::-1])):
            ends.append(outer[np.argmax(np.cumsum(counts) > thresholds)])
        sides = np.maximum((np.array(ends) - centre) * [-1, 1], ruler.width)
        # An exponential tail is followed on, from the units that can be seen to a tenth as many.
        hidden = min(5 * noisy.deviation / self.units, 0.3)
        headroom = (1 - math.log(10) / math.log(hidden)) * np.clip(sides / sides[::-1], 1, 4) ** 0.5
        # Far fewer units than the root of their number are lost in the sampling error.
        sides *= headroom ** min(10 * hidden * math.sqrt(self.units), 1)
        return centre - sides[0], centre + sides[1]

    def _tallies(
        self, ranges: Sequence[Range], columns: Sequence[int], share: float
    ) -> list[NoisySum]:
        """The rows below each range, in its two halves, and above it."""
        rulers = [_across(at, own, 2) for at, own in zip(columns, ranges, strict=True)]
        return self._measure(rulers, share, self.max_rows)

    def _widened(self, clip: Range) -> Range:
        """A count of all that is beyond an end shows more than the bins did."""
        at, limits = self._response, self._limits(self._response)
        for tries_left in (2, 1, 0):
            (tally,) = self._tallies([clip], [at], 0.02)
            is_short = tally.values[[0, 3]] > tally.deviation * self._noise.tail(2e-3)
            is_short[0] &= not self._is_count(at)
            if not (tries_left and is_short.any()):
                break
            wider = np.array(clip) + np.array([-1.5, 1.5]) * is_short * (clip[1] - clip[0])
            low, high = _rounded(*wider)
            clip = max(low, limits[0]), min(high, limits[1])
        bound, seen = self._chosen(at, clip, tally), self._seen.get(at)
        # A response with one value tells nothing of the scale of the few others.
        is_known = bound.reliable and not is_short.any() and not (seen and seen.is_point)
        self.chosen.append(replace(bound, reliable=is_known))
        return clip

    def _chosen(self, at: int, ends: Range, tally: NoisySum) -> ChosenBound:
        return ChosenBound(
            statistic=self._declared.fields[at].column.name,
            kind="range",
            low=ends[0],
            high=ends[1],
            cut=max(round(tally.values[0] + tally.values[3]), 0),
            cut_error=math.ceil(2 * math.sqrt(2) * tally.deviation),
            reliable=at in self._seen,
        )


def _across(column: int, span: Range, bins: int) -> Ruler:
    """Equal bins that hold both ends of the span, and one more on each side."""
    low, high = span
    return Ruler(column, low / 2 + high / 2, (high - low) / bins * (1 + 1e-6), bins // 2 + 1)


def _finer(ruler: Ruler) -> Ruler:
    return replace(ruler, width=ruler.width / 16, half=ruler.half + 4)


def _rounded(low: float, high: float) -> Range:
    """Outward, to two digits of the width."""
    digits = 1 - math.floor(math.log10(high - low))
    ends = math.floor(low * 10.0**digits), math.ceil(high * 10.0**digits)
    return float(f"{ends[0]}e{-digits}"), float(f"{ends[1]}e{-digits}")
