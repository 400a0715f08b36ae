"""Floating-point randomness, for what may be public: synthetic records, or a random direction.

Its low bits show how a number was computed, so no guarantee may rest on it.
"""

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
