"""A synthetic copy of a table, as a query of a release."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any, ClassVar

from leakbound._core import checks
from leakbound._core.errors import BadValue
from leakbound._core.fields import Keys
from leakbound._data.values import as_list, settled
from leakbound.release._graphical.junction_tree import JunctionTree
from leakbound.release._graphical.tables import Columns, cells_of
from leakbound.release._measure.measurements import Measurement
from leakbound.release._measure.partition_selection import unit_counts
from leakbound.release._measure.private_bounds.bins import Ranged
from leakbound.release._measure.synthesis import SynthesisMeasurement
from leakbound.release._queries.base import Part, Query
from leakbound.release._statistics.capped import Capped
from leakbound.release._statistics.quantization import Points
from leakbound.release._statistics.scope import Key
from leakbound.release._statistics.statistics import Statistic, Value
from leakbound.release._synthetic.statistic import Marginals
from leakbound.release._synthetic.variables import Categories, Numbers, Variable, read_variables
from leakbound.release._synthetic.within_bins import can_be_divided

_MOST_CELLS, _MOST_MARGINALS, _WIDEST = 4_000_000, 200, 12
_ON_DOMAINS, _ON_KEYS = Fraction(2, 5), Fraction(1, 20)
"""The most of the cost that choosing takes, for all columns and for one's keys."""


@dataclass(frozen=True, kw_only=True)
class Synthetic(Query, kind="synthetic"):
    """A differentially private synthetic copy: a model from which any number of rows can be drawn.

    It measures every column, privately chooses and measures marginals of two or three, and fits a
    graphical model to them. `Answer.synthesize` draws the rows, for nothing. See McKenna et al.
    (2022), "AIM: An Adaptive and Iterative Mechanism for Differentially Private Synthetic Data".

    Args:
        columns: Up to 150 columns, with what each holds. For categories, a list of them, or
            "private" to select them, which needs a delta. For numbers or dates, a table such as
            `{"clip": [0, 100], "bins": 20}`, or "number" or "date" to choose the range privately.
        marginals: Lists of the columns whose joint counts matter most. These are always measured,
            with a share of their own.
        max_cells: The cap on the size of the model, up to 4,000,000. Time and memory grow with it.
        name: Its name in the result.
        where: A filter on the rows, as in `Query`.
        by: Not allowed; put those columns among the `columns`.
        max_groups: Not needed.
        max_rows: The most rows that one privacy unit keeps. By default it is chosen privately.
        weight: Its share of the release's cost.
        bias_weight: Not allowed; put it on a `Count` with the same `max_rows`.
        bias_reach: Not needed.

    >>> import leakbound as lb
    >>> from leakbound import release
    >>> columns = {"female": [0, 1], "age": {"clip": [0, 70], "bins": 14}}
    >>> copy = release.Synthetic(name="copy", columns=columns)
    >>> result = release.Table("people.csv").dry_run([copy], cost=lb.PureDP(epsilon=1))
    >>> [noise.statistic for noise in result.queries["copy"].noise][:3]
    ['each column (2)', 'each finer histogram (1)', 'each chosen marginal (1)']
    """

    _has_intervals: ClassVar[bool] = False

    columns: Mapping[str, Any]
    marginals: Sequence[Sequence[str]] | None = None
    max_cells: int = 200_000

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.by:
            raise BadValue("by", "is not for a synthetic copy; put those among its columns")
        if self.bias_weight:
            raise BadValue("bias_weight", "is not for a synthetic copy; put it on a count")
        checks.store(
            self,
            columns=settled(self.columns),
            marginals=settled(self.marginals),
            max_cells=checks.whole("max_cells", self.max_cells, least=1, most=_MOST_CELLS),
        )
        sizes = tuple(variable.codes for variable in self._variables)
        if (cells := JunctionTree(sizes, self._listed).cells) > self.max_cells:
            raise BadValue(
                "max_cells",
                f"is {self.max_cells:,}, but the columns and the listed marginals can need "
                f"{cells:,}; list smaller marginals, lower their bins or max_keys, or raise it, "
                f"up to {_MOST_CELLS:,}",
            )
        if sum(cells_of(sizes, own) for own in self._listed) > _MOST_CELLS:
            raise BadValue("marginals", f"have more than {_MOST_CELLS:,} cells in all; list fewer")

    @cached_property
    def _marginals(self) -> list[list[str]]:
        given: Any = [] if self.marginals is None else self.marginals
        if not isinstance(given, list) or len(given) > _MOST_MARGINALS:
            given = [None]
        for names in map(as_list, given):
            if not names or len(names) > _WIDEST or not all(isinstance(x, str) for x in names):
                wanted = (
                    f'up to {_MOST_MARGINALS} lists of 1 to {_WIDEST} columns, like [["a", "b"]]'
                )
                raise BadValue("marginals", checks.complaint(wanted, self.marginals))
        return [list(names) for names in given if names]

    @cached_property
    def _variables(self) -> tuple[Variable, ...]:
        joint = {name for names in self._marginals if len(names) > 1 for name in names}
        return read_variables(self.columns, joint)

    @property
    def _listed(self) -> tuple[Columns, ...]:
        places = {name: at for at, name in enumerate(self.columns)}
        found = [
            tuple(sorted({places[checks.choice("marginals", name, places)] for name in names}))
            for names in self._marginals
        ]
        # Each column is measured in any case.
        return tuple(columns for columns in dict.fromkeys(found) if len(columns) > 1)

    def _parts(self, rows: Statistic) -> list[Part]:
        variables = self._variables
        if rows.scope.unit and rows.scope.unit.name in self.columns:
            raise BadValue(
                "columns",
                f"has {rows.scope.unit.name!r}, which identifies the privacy unit; leave it out",
            )
        choosers = {at: _chooser(x, rows) for at, x in enumerate(variables) if not x.is_settled}
        # A range takes several steps to find, and comes with the column's mean.
        weights = {at: 3 if isinstance(one, Ranged) else 1 for at, one in choosers.items()}
        each = min(_ON_KEYS, _ON_DOMAINS / max(sum(weights.values()), 1))
        parts = [
            Part(f"domain of {variables[at].column.name}", one, each * weights[at])
            for at, one in choosers.items()
        ]
        finer = [
            at for at, x in enumerate(variables) if isinstance(x, Numbers) and can_be_divided(x)
        ]
        statistic = Marginals(
            **vars(rows),
            variables=variables,
            listed=self._listed,
            max_cells=self.max_cells,
            finer=tuple(finer),
        )
        rest = 1 - each * sum(weights.values())
        return [Part("marginals", SynthesisMeasurement(statistic, choosers), rest), *parts]

    def _keys(self) -> Keys:
        # The order of the columns is that of the copy, and so part of the plan.
        keys = super()._keys()
        return keys | {"columns": list(keys["columns"].items())}


def _chooser(variable: Variable, rows: Statistic) -> Measurement:
    if isinstance(variable, Categories):
        keys = (Key(variable.column, None),)
        return unit_counts(replace(rows.scope, keys=keys, max_groups=rows.max_rows))
    values = Capped(rows.scope, rows.max_rows, Value(variable.column, None), bins=Points())
    return Ranged(values, bins=variable.bins, for_copy=True)
