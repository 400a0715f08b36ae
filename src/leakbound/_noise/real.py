"""Floating-point draws from the operating system's randomness, exact in real arithmetic only."""

import random

import numpy as np
from scipy.special import ndtri

from leakbound._noise import uniform
from leakbound._numerics.rounding import Floats


def uniforms(*shape: int) -> Floats:
    """Strictly between 0 and 1."""
    words = np.frombuffer(uniform.random_bytes(8 * int(np.prod(shape))), np.uint64)
    return (((words >> np.uint64(12)) + 0.5) * 2.0**-52).reshape(shape)


def normals(*shape: int) -> Floats:
    drawn: Floats = ndtri(uniforms(*shape))
    return drawn


def exponentials(*shape: int) -> Floats:
    return -np.log(uniforms(*shape))


class _Source(random.SystemRandom):
    def random(self) -> float:
        return ((int.from_bytes(uniform.random_bytes(7)) >> 4) + 0.5) * 2.0**-52


def gamma(shape: float) -> float:
    return _Source().gammavariate(shape, 1.0)
