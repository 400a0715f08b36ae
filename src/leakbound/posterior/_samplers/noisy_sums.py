"""Linear regression by sufficient statistics perturbation, with an empirical Bayes prior."""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from leakbound._noise.lazy import ball, nearest_floats
from leakbound._noise.variates import normals
from leakbound._numerics.rounding import Floats
from leakbound.posterior._samplers.exact_sums import Rationals

_GRAM, _PULLS, _SQUARES = Fraction(47, 100), Fraction(51, 100), Fraction(2, 100)
"""The shares of mu squared for x x', x y and y^2."""
SWAP = Fraction(3, 2)
"""The factor on mu when a record is replaced. With c = |x . x'| / s and t = 1 - |y^2 - y'^2|, the
shares grow by at most 2 - 2 c^2, 1 + t + 2 c and (1 - t)^2. The sum is largest at t = 1, and is
then below 9 / 4."""
_EVIDENCE = 4.0
"""The log-likelihood by which slopes must beat having none, so that noise is seldom fitted."""
_SURE = 3.0
"""The deviations of their noise by which the sums may flatter the slopes."""
_ROUND_OFF = 1e-12
"""For each record, more than floats lose of a sum. A smaller variance means nothing."""


class NoisySums(NamedTuple):
    gram: Floats
    pulls: Floats
    squares: float
    gram_noise: float
    """The standard deviation of the noise off the diagonal."""
    pull_noise: float
    square_noise: float

    def less(self, fit: Floats) -> "NoisySums":
        """The sums of what these coefficients leave of y, and about their noise."""
        pulls, size = self.pulls - self.gram @ fit, float(np.linalg.norm(fit))
        pull_noise = math.hypot(self.pull_noise, self.gram_noise * size)
        return self._replace(
            pulls=pulls,
            squares=self.squares - float(fit @ (self.pulls + pulls)),
            pull_noise=pull_noise,
            square_noise=math.hypot(self.square_noise, 2 * size * pull_noise),
        )


def noisy_sums(products: Rationals, squared_norm: Fraction, mu: Fraction) -> NoisySums:
    """The Gaussian mechanism on sums of x x', x y and y^2, for |x|^2 <= squared_norm and |y| <= 1.

    With s = squared_norm, a record moves x x' / s, x y / sqrt(s) and y^2 by at most 1 each, in
    Frobenius norm, where an entry off the diagonal counts twice.
    """
    size = len(products) - 1
    first, second = np.triu_indices(size + 1)
    diagonal = squared_norm**2 / _GRAM
    variances = [
        one / mu**2 for one in (diagonal, diagonal / 2, squared_norm / _PULLS, 1 / _SQUARES)
    ]
    kinds = np.select([first == size, second == size, first < second], [3, 2, 1], 0)
    exact, noise = [Fraction(one) for one in products[first, second]], normals(len(first))

    def enclose() -> Floats:
        scales = np.array([ball(one).sqrt() for one in variances], dtype=object)
        sums: Floats = noise() * scales[kinds] + [ball(one) for one in exact]
        return sums

    noisy = np.zeros((size + 1, size + 1))
    noisy[first, second] = noisy[second, first] = nearest_floats(enclose)
    scales = map(math.sqrt, variances[1:])
    return NoisySums(noisy[:-1, :-1], noisy[-1, :-1], float(noisy[-1, -1]), *scales)


def shrunk_fit(sums: NoisySums, basis: Floats, one: Floats, centre: Floats) -> Floats:
    """The posterior mean of the coefficients less `centre`, within the basis.

    The first is the intercept. The others have the normal prior under which the noisy sums are
    likeliest, and a direction whose variance is lost in the noise is shrunk the most. `one` is the
    shortest vector whose product with a record is its intercept, and so the least noisy.
    """
    left = sums.less(centre)
    seen, short = np.c_[one, basis[:, 1:]], float(one @ one)
    gram, pulls, noise = seen.T @ sums.gram @ seen, left.pulls @ seen, left.pull_noise
    rows = max(float(gram[0, 0]), 2 * short * sums.gram_noise, 1.0)
    means = (gram[0, 1:] / rows).clip(-1, 1)
    # It is the mean response that lies within [-1, 1], and not its distance from the centre's.
    base = centre[0] + centre[1:] @ (one @ sums.gram[:, 1:] / rows).clip(-1, 1)
    level = float(np.clip(pulls[0] * rows / (rows**2 + 4 * short * noise**2), -1 - base, 1 - base))
    values, vectors = np.linalg.eigh(gram[1:, 1:] - rows * np.outer(means, means))
    along, values = (pulls[1:] - rows * level * means) @ vectors, np.maximum(values, 0)
    variance = _error_variance(left.less(level * one), rows, along, values)
    # Centring spreads the noise of the means.
    spread = 1 + short * (means @ vectors) ** 2
    errors = (noise**2 + (level * sums.gram_noise) ** 2) * spread
    errors += values * variance + (rows * _ROUND_OFF) ** 2
    priors = np.append(0, np.geomspace(1e-20, 1e16, 290))[:, None]
    totals = priors * values**2 + errors
    evidence = -(np.log(totals) + along**2 / totals).sum(axis=1) / 2
    evidence[0] += _EVIDENCE
    prior = float(priors[evidence.argmax(), 0])
    blur = prior * len(values) * sums.gram_noise**2 * spread
    gains = prior * values / (prior * values**2 + errors + blur)
    blurred = sums.gram_noise * math.sqrt(2) * spread + short * sums.gram_noise**2 / rows
    slopes = vectors @ (along * gains) * _safe_share(gains, along, errors, values + _SURE * blurred)
    fit: Floats = basis @ np.append(level - means @ slopes, slopes)
    return fit


def _safe_share(gains: Floats, along: Floats, errors: Floats, highest: Floats) -> float:
    """The most of the slopes `gains * along` that beats no slopes, even if the noise flatters them.

    A share t of slopes b lowers the squared error by 2 t b'(x y) - t^2 b'(x x')b. `errors` are the
    variances of `along`, and `highest` bounds the eigenvalues.
    """
    squares = (gains * along) ** 2
    # The first term leaves out what the slopes have fitted of the noise, as in Stein's estimate.
    least = float(gains @ (along**2 - errors)) - _SURE * math.sqrt(squares @ errors)
    return min(2 * least / float(squares @ highest), 1) if least > 0 and squares.any() else 0.0


def _error_variance(centred: NoisySums, rows: float, along: Floats, values: Floats) -> float:
    """Of a record about the least-squares fit, erring upward. `values` are the eigenvalues of the
    centred x x', and `along` is x y in their directions."""
    total = max(centred.squares, 0)
    floor = 2 * math.sqrt(len(values)) * centred.gram_noise + rows * _ROUND_OFF
    unexplained = max(total - float((along**2 / (values + floor)).sum()), 0)
    # One record's worth of the total stands in where the fit has used up all the others.
    variance = (unexplained + centred.square_noise + total / rows) / max(rows - len(values), 1)
    return min(max(variance, _ROUND_OFF), 1)
