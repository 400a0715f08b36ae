"""What a synthetic copy reads of a table: the marginals that it may come to measure."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

from leakbound._data.columns import Column
from leakbound.release._graphical.junction_tree import JunctionTree
from leakbound.release._graphical.tables import Columns, Integers, Sizes, cells_of
from leakbound.release._statistics.scope import UNBOUNDED
from leakbound.release._statistics.statistics import Statistic
from leakbound.release._synthetic.outliers import with_outer_cells
from leakbound.release._synthetic.variables import Numbers, Variable
from leakbound.release._synthetic.within_bins import divided

ROW_BOUNDS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 24, 32, 48, 64, 128, 256, 512, 1024)
"""Those from which a `max_rows` that is left out is chosen."""
_MOST_CELLS = 10**7
"""Of all the candidates together."""
_MOST_TRIPLES, _LARGEST_TRIPLE = 1000, 4000


@dataclass(frozen=True, kw_only=True, eq=False)
class Marginals(Statistic):
    """Counts of the coded rows, of which a privacy unit keeps at most `max_rows`."""

    variables: tuple[Variable, ...]
    listed: tuple[Columns, ...]
    """Those of several columns that are always measured."""
    max_cells: int
    finer: tuple[int, ...]
    """The columns of which a finer histogram is measured too. It is fixed before any range."""

    __eq__, __hash__ = object.__eq__, object.__hash__

    @property
    def sizes(self) -> Sizes:
        return tuple(variable.codes for variable in self.variables)

    @property
    def is_settled(self) -> bool:
        """Whether the plan gives all that the counts depend on."""
        return self.max_rows != UNBOUNDED and all(one.is_settled for one in self.variables)

    @property
    def untyped(self) -> list[int]:
        """The columns of numbers that may or may not be whole."""
        variables = enumerate(self.variables)
        return [at for at, one in variables if isinstance(one, Numbers) and one.whole is None]

    def coded(self) -> tuple[Variable, ...]:
        """The variables, and then the finer ones. They must be settled."""
        numbers = (self.variables[at] for at in self.finer)
        finer = (divided(one) for one in numbers if isinstance(one, Numbers))
        return *self.variables, *(with_outer_cells(x) if x.is_chosen else x for x in finer)

    def columns(self) -> list[Column]:
        return self.scope.columns() + [variable.column for variable in self.variables]

    def least_tree(self) -> JunctionTree:
        return JunctionTree(self.sizes, self.listed)

    def candidates(self) -> list[Columns]:
        """Pairs and then triples, the smallest first, while there is room. No row bears on them."""
        sizes, found, room = self.sizes, list(self.listed), _MOST_CELLS
        # Of many columns, only the smallest can be in the smallest triples.
        smallest = sorted(sorted(range(len(sizes)), key=sizes.__getitem__)[:40])
        pairs, triples = (
            sorted((cells_of(sizes, own), own) for own in combinations(columns, width))
            for columns, width in ((range(len(sizes)), 2), (smallest, 3))
        )
        triples = [one for one in triples[:_MOST_TRIPLES] if one[0] <= _LARGEST_TRIPLE]
        for cells, columns in pairs + triples:
            if cells <= min(room, self.max_cells):
                found.append(columns)
                room -= cells
        return list(dict.fromkeys(found))

    def counted(self) -> list[Columns]:
        """Their columns are places among the `coded` variables."""
        ones = range(len(self.variables) + len(self.finer))
        return [*((at,) for at in ones), *self.candidates()]


@dataclass(frozen=True)
class ExactMarginals:
    units_by_rows: Sequence[int]
    """The privacy units for which each of `ROW_BOUNDS` is the least that fits, or is the last."""
    fractional: Sequence[int]
    """For each untyped column, the privacy units that have a value there which is not whole."""
    counts: Callable[[Marginals], Mapping[Columns, Integers]]
    """The flat tables, given the statistic as it was settled. If it was so from the start, they
    have been counted already. Otherwise this reads the table again."""
