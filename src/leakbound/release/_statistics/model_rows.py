"""A model's records, when the most rows that a privacy unit keeps is chosen after they are read."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from leakbound._data.records import Sums
from leakbound._numerics.rounding import Floats
from leakbound.release._statistics.statistics import ModelRecords

_CHOICES = (*range(1, 13), *(round(2 ** (level / 4)) for level in range(15, 40)), 1000)
MOST_CHOSEN = _CHOICES[-1]


@dataclass(frozen=True, kw_only=True)
class RankedRecords(ModelRecords):
    """Each unit's complete records in a random order, of which `max_rows` at most are read."""

    @property
    def choices(self) -> list[int]:
        return [rows for rows in _CHOICES if rows <= self.max_rows]


@dataclass(frozen=True)
class Ranked:
    """The exact value of `RankedRecords`."""

    units: Mapping[int, int]
    """By their number of complete records."""
    under: Callable[[int], Floats | Sums]
    """What is kept, for one of the choices."""
    records: int
    """How many the largest choice keeps."""

    def __len__(self) -> int:
        return self.records
