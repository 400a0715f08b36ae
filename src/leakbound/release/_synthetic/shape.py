"""What a column's finer histogram shows: its spread within bins, its outliers, and a top code."""

from collections.abc import Sequence

import numpy as np

from leakbound._numerics.rounding import Floats
from leakbound.release._synthetic import outliers
from leakbound.release._synthetic.domain import Domain, spans_of
from leakbound.release._synthetic.variables import Numbers, can_be_whole
from leakbound.release._synthetic.within_bins import with_parts

_SPIKE = 3
"""Standard deviations."""


class Shape:
    """It holds noisy counts alone."""

    def __init__(self, variable: Numbers, fine: Numbers, noisy: Floats, deviation: float) -> None:
        """`fine` is the variable as it was divided. A chosen range has outer cells in `noisy`."""
        self._variable, self._fine, self._deviation = variable, fine, deviation
        self._counts = outliers.FineCounts(noisy, noisy, {-1: [], 1: []})
        self._clusters: Sequence[outliers.Cluster] = ()
        if variable.is_chosen:
            assert variable.edges
            is_date = variable.column.kind == "date"
            whole = is_date or bool(variable.whole and can_be_whole(variable.edges))
            self._counts = outliers.fine_counts(fine, noisy, whole)

    def reaching(self, noisy: Floats, threshold: float) -> Numbers:
        """The variable, with ends that hold its outliers, given the noisy count of each code."""
        variable, self._coarse = self._variable, noisy
        found = outliers.clusters_of(variable, self._counts, self._deviation, noisy, threshold)
        self._clusters = list(found)
        for cluster in self._clusters:
            variable = outliers.reaching(variable, cluster)
        return variable

    def spread(self, domain: Domain, level_of_zero: int) -> Domain:
        """The domain, with how the values are spread within each level."""
        deviation = self._deviation
        domain = with_parts(domain, self._fine, self._counts.clipped, deviation, level_of_zero)
        for cluster in self._clusters:
            domain = outliers.with_cluster(domain, self._variable, cluster, self._coarse, deviation)
        return domain

    def is_top_coded(self, domain: Domain, counts: Floats, side: int) -> bool:
        """Whether the end level's values pile up at one point of the range, and not beyond it."""
        levels = [level for level in domain.levels if level is not None]
        outward = counts[: len(levels)][::side]
        # Noise can leave a few small levels beyond the last real one.
        last = max(np.flatnonzero(outward > _SPIKE * self._deviation), default=len(levels) - 1)
        low, high = levels[::side][last]
        parts = zip(spans_of(self._fine, domain.kind != "float"), self._counts.inside, strict=False)
        spike = max((n for (x, y), n in parts if low <= x <= y <= high), default=0)
        before = outward[:last][-3:].mean() if last else 0
        return bool(spike > max(_SPIKE * self._deviation, outward[last:].sum() / 2, before))
