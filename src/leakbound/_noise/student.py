"""Exact noise from Student's t, which with one degree of freedom is Cauchy noise."""

from flint import arb

from leakbound._noise.lazy import Real, settle, squared_norm
from leakbound._noise.variates import normals


def rounded_student(scale: Real, degrees: int) -> int:
    """The nearest integer to the scale times a draw with so many degrees of freedom."""
    drawn = normals(1 + degrees)

    def attempt() -> int | None:
        noise = scale() * drawn()[0] / (squared_norm(drawn()[1:]) / degrees).sqrt()
        cell = (noise + arb(0.5)).floor().unique_fmpz() if noise.is_finite() else None
        return None if cell is None else int(cell)

    return settle(attempt)
