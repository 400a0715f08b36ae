"""A model with a normal prior, which does better than one draw if it may choose both its scales."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import ClassVar, Self

from leakbound._core.errors import BadValue
from leakbound._numerics.bounds import enclose
from leakbound.posterior._models.base import Model
from leakbound.posterior._normal_pairs import weight_of_a_unit


@dataclass(frozen=True, kw_only=True)
class NormalPriorModel(Model):
    """With neither `prior_scale` nor `tempering`, calibration sets `mu` in their place."""

    _prior_key: ClassVar[str] = "prior_scale"

    prior_scale: float | None = None
    mu: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_scales("prior_scale", "mu")
        if self.mu is not None and not self._is_open:
            raise BadValue("mu", "takes the place of prior_scale and tempering; leave those out")

    @property
    def _is_open(self) -> bool:
        """Whether both the prior's scale and the tempering are left out."""
        return self.prior_scale is None and self.tempering is None

    def _shared_by(self, rows: int) -> Self:
        if self.mu is None:
            return super()._shared_by(rows)
        return replace(self, mu=enclose(Fraction(self.mu) / rows).lower)

    @property
    def _is_fixed(self) -> bool:
        return self.mu is not None or super()._is_fixed

    @property
    def _fixed_by(self) -> str:
        return super()._fixed_by if self.mu is None else "mu"


class NormalMeanModel(NormalPriorModel):
    """The mean of records with normal errors, in one column or several."""

    min_rows: int

    @property
    @abstractmethod
    def _deviation(self) -> float:
        """That of a record's error, on the prior's scale."""

    def _worth(self) -> tuple[Fraction, Fraction]:
        """A tempered record's variance, and the number of records that the prior is worth."""
        variance = Fraction(self._deviation) ** 2 / Fraction(self._power)
        return variance, variance / Fraction(self._needed("prior_scale")) ** 2

    @property
    def _replace_needs_every_row(self) -> bool:
        return not self._is_open

    @property
    def _unit_weight(self) -> Fraction | None:
        """They act as one record at their mean."""
        if self._is_open:
            return Fraction(1)
        return None if self.min_rows else weight_of_a_unit(self._worth()[1])
