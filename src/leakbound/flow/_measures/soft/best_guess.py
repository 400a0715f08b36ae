"""The optimal soft guess under each kind of mean."""

import math
from collections.abc import Callable

import numpy as np

from leakbound._core.errors import BadValue
from leakbound._numerics.power_mean import logs_of
from leakbound._numerics.rounding import Floats
from leakbound.flow._measures.means import Mean, applied, faint_mean

_TINY = 1e-300
_GRID = np.append(-np.geomspace(690, 1e-3, 160), 0.0)
_ZOOM = np.linspace(0, 1, 17)
_TOLERANCE = 1e-9


def tilted(
    beliefs: Floats, reference: Floats, order: float, shortfalls: Floats | float = 0.0
) -> tuple[Floats, Floats]:
    """The Renyi divergence of each belief from a reference, and the guess that earns it.

    That guess is in proportion to belief^order reference^(1 - order).
    """
    with np.errstate(all="ignore"):
        lifts = np.where(beliefs > 0, logs_of(beliefs) - shortfalls - logs_of(reference), -np.inf)
        gaps = lifts - lifts.max(axis=1, keepdims=True)
        weights = reference * np.where(gaps == 0, 1.0, np.exp(order * gaps))
    weights[beliefs == 0] = 0
    values = faint_mean(beliefs, shortfalls, lifts, order - 1)
    return values, weights / weights.sum(axis=1, keepdims=True)


def best_for_power(
    beliefs: Floats, reference: Floats, power: float, shortfalls: Floats | float
) -> tuple[Floats, Floats]:
    """The log of the greatest power mean of guess / reference."""
    if power < 1:
        return tilted(beliefs, reference, order_of(power), shortfalls)
    # The mean is convex in the guess, so the best one names a single secret.
    with np.errstate(invalid="ignore"):
        logs = (logs_of(beliefs) - shortfalls) / power - logs_of(reference)
    logs = np.where(beliefs > 0, logs, -np.inf)
    return logs.max(axis=1), np.eye(beliefs.shape[1])[logs.argmax(axis=1)]


def order_of(power: float) -> float:
    """The Renyi order of a mean's power or rate, or NaN if it has none."""
    return 1 / (1 - power) if power < 1 else math.inf if power == 1 else math.nan


def exponential_guess(
    rate: float, beliefs: Floats, shortfalls: Floats | float
) -> tuple[Floats, Floats]:
    """For each belief the greatest exponential mean of the guess's shares, and that guess."""
    logs = logs_of(beliefs) - shortfalls
    if rate > 0:
        guesses = np.eye(beliefs.shape[1])[logs.argmax(axis=1)]
    else:
        # Water-filling: each share is its log belief over the rate, less a common level.
        with np.errstate(over="ignore"):
            heights = np.maximum((logs - logs.max(axis=1, keepdims=True)) / -rate, -2)
        sums = np.cumsum(-np.sort(-heights, axis=1), axis=1)
        levels = ((sums - 1) / np.arange(1, beliefs.shape[1] + 1)).max(axis=1, keepdims=True)
        guesses = np.maximum(heights - levels, 0.0)
    return faint_mean(beliefs, shortfalls, guesses, rate), guesses


def best_guess(
    mean: Mean, beliefs: Floats, gain: Callable[[Floats], Floats]
) -> tuple[Floats, Floats]:
    """For each belief the greatest mean of the gains, and the guess that has it.

    `gain` rises with each secret's share of the guess, along the last axis. At a price for each
    share the secrets can be treated one by one, which gives a guess and a bound. If the two do not
    meet at any price, the problem is not concave, and it is refused.
    """
    ends = applied(mean.function, gain(np.array([[0.25], [0.75]]))[:, 0])
    direction = 1.0 if ends[1] > ends[0] else -1.0

    def worth(shares: Floats) -> Floats:
        values = direction * applied(mean.function, gain(np.maximum(shares, _TINY)))
        return np.where(beliefs > 0, beliefs * np.where(np.isnan(values), -np.inf, values), 0.0)

    def bought(price: Floats) -> tuple[Floats, Floats]:
        logs, worths = np.broadcast_to(_GRID[:, None, None], coarse.shape), coarse
        for _ in range(9):
            profits = worths - price * np.exp(logs)
            best = profits.argmax(axis=0)[None]
            low = np.take_along_axis(logs, np.maximum(best - 1, 0), axis=0)
            high = np.take_along_axis(logs, np.minimum(best + 1, len(logs) - 1), axis=0)
            logs = low + _ZOOM[:, None, None] * (high - low)
            worths = worth(np.exp(logs))
        return np.exp(logs[8]) * (beliefs > 0), profits.max(axis=0).sum(axis=1) + price[:, 0]

    with np.errstate(all="ignore"):
        coarse = worth(np.exp(_GRID)[:, None, None] * np.ones(beliefs.shape))
        cheap, dear = np.full((2, len(beliefs), 1), [[[-690.0]], [[690.0]]])
        for _ in range(54):
            middle = (cheap + dear) / 2
            is_cheap = bought(np.exp(middle))[0].sum(axis=1, keepdims=True) >= 1
            cheap, dear = np.where(is_cheap, middle, cheap), np.where(is_cheap, dear, middle)
        (many, first), (few, second) = bought(np.exp(cheap)), bought(np.exp(dear))
        favourite = np.where(beliefs > 0, coarse[-1] - coarse[0], -np.inf).argmax(axis=1)
        guesses = np.stack([many, few, np.eye(beliefs.shape[1])[favourite]])
        guesses /= guesses.sum(axis=2, keepdims=True)
        totals = np.nan_to_num(worth(guesses).sum(axis=2), nan=-np.inf, neginf=-np.inf)
        chosen = guesses[totals.argmax(axis=0), np.arange(len(beliefs))]
        values = applied(mean.inverse, direction * totals.max(axis=0))
        ceilings = applied(mean.inverse, direction * np.minimum(first, second))
    # Averaging what was chosen checks the function and its inverse.
    mean._of(beliefs * (chosen > 1e-9), gain(np.maximum(chosen, _TINY)))
    if not (np.abs(ceilings - values) <= _TOLERANCE * np.maximum(np.abs(values), 1)).all():
        raise BadValue(
            "mean",
            "leaves the best guess in doubt: its function must be defined for every gain, and "
            "make the worth of a guess concave or convex",
        )
    return values, chosen
