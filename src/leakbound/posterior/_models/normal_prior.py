"""A model with a normal prior, which does better than one draw if it may choose both its scales."""

from dataclasses import dataclass, replace
from fractions import Fraction
from typing import ClassVar, Self

from leakbound._core.errors import BadValue
from leakbound._numerics.bounds import enclose
from leakbound.posterior._models.base import Model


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
