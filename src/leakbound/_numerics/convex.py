"""What samples of a convex function say about it between the samples."""

import numpy as np

from leakbound._numerics.rounding import SLACK, Floats


def lowest_between(x: Floats, low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """A point in each interval, so that the polygon from these to the last sample lies below.

    The function is convex and falling, and from `low` to `high` at three or more rising x. Its
    chords, continued past their ends, lie under it.
    """
    widths = np.diff(x)
    forward = np.minimum((low[1:-1] - high[:-2]) / widths[:-1] * (1 + SLACK), 0)
    backward = np.append(np.minimum((high[2:] - low[1:-1]) / widths[1:] * (1 - SLACK), 0), 0)
    with np.errstate(all="ignore"):
        crossing = (low[1:-1] - low[2:] + backward[1:] * widths[1:]) / (backward[1:] - forward)
    middle = x[:-1] + np.clip(np.nan_to_num(np.append(0, crossing)), 0, widths)
    middle = np.minimum(middle, x[1:])
    fall = np.append(np.inf, forward * (middle - x[:-1])[1:] * (1 + SLACK))
    rise = backward * (middle - x[1:]) * (1 - SLACK)
    heights = np.minimum(low[:-1] + fall, low[1:] + rise)
    return middle, heights - SLACK * np.abs(heights)
