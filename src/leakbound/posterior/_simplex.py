"""Draw chances from a Dirichlet distribution, whole or cut off below."""

import math

import numpy as np
from scipy.special import gammaincc, gammainccinv, gammaln, softmax

from leakbound._noise.real import exponentials, gamma, uniforms
from leakbound._numerics.roots import bracket_crossing
from leakbound._numerics.rounding import Floats, log
from leakbound._progress import progress

_LEAST_SUM = 0.1


def dirichlet(shapes: Floats) -> Floats:
    # In logarithms, since a gamma draw of a small shape can underflow.
    logs = (
        np.log([gamma(shape + 1) for shape in shapes.tolist()]) - exponentials(len(shapes)) / shapes
    )
    chances: Floats = softmax(logs)
    return chances


def truncated_dirichlet(shapes: Floats, floor: float) -> Floats:
    """Propose all but the likeliest category as gammas above the floor, and give it the rest.

    Any rate of the gammas is exact. The one at which their means sum to 1 is the quickest.
    """
    ends = bracket_crossing(
        lambda place: math.log(_means_above(shapes, math.exp(place) * floor).sum()) - place,
        start=math.log(shapes.sum()),
        step=1.0,
        absolute=1e-9,
        least=-200,
        most=200,
    )
    rate, last = math.exp(min(ends[1], 200)), int(shapes.argmax())
    others, power = np.delete(shapes, last).tolist(), float(shapes[last]) - 1
    peak = min(max(power / rate, floor), 1 - len(others) * floor)
    with progress("Drawing from the posterior"):
        while True:
            chances = [max(_gamma_above(shape, rate * floor) / rate, floor) for shape in others]
            rest = 1 - math.fsum(chances)
            if rest >= floor and exponentials() > rate * (rest - peak) - power * log(rest / peak):
                return np.insert(chances, last, rest)
            if power < 0 and (scaled := _by_normalising(shapes, floor)) is not None:
                return scaled


def _by_normalising(shapes: Floats, floor: float) -> Floats | None:
    """One exact trial, for small shapes and a low floor, where the other proposal seldom passes.

    The sum of the gammas is independent of their shares, so it may be required to be large.
    """
    gammas = np.array([_gamma_above(shape, floor * _LEAST_SUM) for shape in shapes.tolist()])
    chances: Floats = gammas / gammas.sum()
    return chances if gammas.sum() >= _LEAST_SUM and chances.min() >= floor else None


def _means_above(shapes: Floats, least: float) -> Floats:
    """About the mean of each gamma beyond this point."""
    tails = gammaincc(shapes, least)
    with np.errstate(all="ignore"):
        near = shapes + np.exp(shapes * math.log(least) - least - gammaln(shapes)) / tails
        far = least + least / (least - shapes + 1)
    return np.where((tails > 1e-200) & (near > least), near, np.maximum(far, least))


def _gamma_above(shape: float, least: float) -> float:
    tail, power = float(gammaincc(shape, least)), max(shape - 1, 0)
    if tail < 0.02 and max(shape, least) < 1:
        return float(gammainccinv(shape, tail * uniforms()))
    while True:
        if tail >= 0.02:
            if (drawn := gamma(shape)) >= least:
                return drawn
            continue
        # This far out, the density lies under its tangent exponential.
        excess = float(exponentials()) / (1 - power / least)
        if exponentials() > power * excess / least - (shape - 1) * math.log1p(excess / least):
            return least + excess
