"""The chain from end to end: count, narrow the bounds, whiten, and draw the stages.

Each step is Gaussian DP given the outputs of those before, and takes its mu squared from one
budget. Nothing else that depends on the records reaches a later step or the result.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from leakbound._core.errors import BadData
from leakbound._core.progress import progress
from leakbound._numerics.rounding import Floats
from leakbound.posterior._chain import whitening
from leakbound.posterior._chain.descent import LONGEST_LEG, MOST_STAGES, Descent, Draw
from leakbound.posterior._chain.problem import Problem
from leakbound.posterior._chain.schedule import Schedule, Stage
from leakbound.posterior._chain.stage import StageSampler
from leakbound.posterior._chain.survey import Budget, Survey, noisy
from leakbound.posterior._samplers.objective import Objective

_ROWS, _COUNTS, _MOMENTS = Fraction(1, 100), Fraction(3, 100), Fraction(10, 100)
_LENGTH, _TRACE = Fraction(2, 100), Fraction(1, 100)
"""The shares of the mu squared that is left."""
_WIDEN = 20
"""The radius grows once sampling variance is this many times the noise's."""
_NARROW = 1 / 16
"""The share of a feature's bounds below which its window takes their place."""
_MOST_WORK = 4 * 10**12
"""Entries of the records times stages, for all the draws of a query: about two hours."""


def chained_draws(
    problem: Problem, x: Floats, y: Floats, mu: float, draws: int
) -> Iterator[Floats]:
    """Independent coefficients, each mu-GDP for a record that is added or removed.

    The call refuses too long a job and draws nothing.
    """
    rows, size = len(x), problem.basis.shape[1]
    # A loss costs as much as some 20 entries, a coefficient's exact noise 5,000, and a stage 1e5.
    stage = problem.loss.outputs * (rows * (size + 20) + 5000 * size) + 10**5
    if draws * MOST_STAGES * stage > _MOST_WORK or rows > whitening.MOST_RECORDS:
        raise BadData(
            "the chained draws would take too long on these data; use fewer draws, features or rows"
        )
    # Filling them now shows a lack of memory before the charge.
    placed, z = x.copy(order="F"), np.full((rows, size), 0.0, order="F")
    return _drawn(_Run(problem, x, y, placed, z), mu, draws)


def _drawn(run: "_Run", mu: float, draws: int) -> Iterator[Floats]:
    drawn: list[Floats] = []
    with progress("Drawing from the posterior", lambda: (len(drawn) + run.done) / draws):
        for _ in range(draws):
            drawn.append(run.draw(Budget(Fraction(mu) ** 2)))
    yield from drawn


@dataclass
class _Run:
    problem: Problem
    x: Floats
    y: Floats
    placed: Floats
    """The records on the scale of their last windows."""
    z: Floats
    """The records as they were last whitened."""
    done: float = 0.0
    """The share of the stages' budget that they have spent."""

    def draw(self, budget: Budget) -> Floats:
        survey = Survey(budget, float(_counts(np.ones((len(self.y), 1)), budget.take(_ROWS))[0]))
        problem, y, shift = self.problem.narrowed(self.y, survey)
        counts = _counts(problem.shares(y), budget.take(_COUNTS))
        rows = float(counts.sum())
        intercept, curvature = problem.null_fit(counts / rows)
        scaling = self._place(survey)
        transform, radius = whitening.whitening(
            problem, self.placed, self.z, rows, budget.take(_MOMENTS)
        )
        # Most records then use all of their sensitivity.
        radius = self._typical_length(radius, rows, budget.take(_LENGTH)) * 0.9
        # Where sampling error dwarfs the noise, more noise is a fair price for equal weights.
        ratio = min(curvature / float(problem.slope) ** 2, 1) * rows * budget.left / radius**2
        spare = max(ratio / _WIDEN, 1)
        radius *= min(spare**0.35, 2.7 * spare**0.1, 30)
        weights, trace = self._weigh(radius, rows, budget.take(_TRACE))
        schedule = Schedule(
            problem=problem, rows=rows, radius=radius, trace=trace, curvature=curvature
        )

        def whitened(placed: Floats) -> Floats:
            return np.linalg.lstsq(transform, placed.T, rcond=None)[0].T.ravel()

        null = np.zeros((problem.loss.outputs, len(scaling)))
        null[:, 0] = intercept
        start = whitened(null)
        descent = Descent(schedule, budget, self._sampler(schedule, budget, y, weights), start)
        if (prior := self.problem.prior) is not None:
            guess = np.linalg.solve(scaling, np.nan_to_num(prior).T).T
            guess[:, 0] = np.where(np.isnan(prior[:, 0]), intercept, guess[:, 0] - shift)
            start = descent.start(whitened(guess))
        fit: Floats = descent.fit(start).reshape(len(null), -1) @ transform.T @ scaling.T
        fit[:, 0] += shift
        self.done = 0.0
        return fit.ravel()

    def _place(self, survey: Survey) -> Floats:
        """Scale each numeric feature by its window, and return the matrix that does so.

        Nothing is clipped: a record far outside the windows is a long one, and counts for less.
        """
        numbers = np.arange(1, 1 + self.problem.numbers)
        middles, halves = survey.windows(self.x[:, 1 : 1 + len(numbers)])
        # Whitening does as well for a wide window, and better if a long tail lies outside it.
        middles, halves = np.where(halves < _NARROW, [middles, halves], [[0], [1]])
        self.placed[:] = self.x
        for at, middle, half in zip(numbers, middles, halves, strict=True):
            self.placed[:, at] = (self.x[:, at] - middle) / half
        whitening.on_grid(self.placed)
        scaling = np.eye(self.x.shape[1])
        scaling[0, numbers], scaling[numbers, numbers] = -middles / halves, 1 / halves
        return scaling

    def _typical_length(self, guess: float, rows: float, mu_squared: Fraction) -> float:
        """The mean norm of a whitened record. With few records, the moments' guess is too high."""
        lengths = whitening.norms_above(self.z) / (2 * guess)
        total = float(noisy(whitening.totals(lengths[:, None]), mu_squared)[0])
        return 2 * guess * min(max(total / rows, 1 / 8), 3 / 4)

    def _weigh(self, radius: float, rows: float, mu_squared: Fraction) -> tuple[Floats, float]:
        """Weights that bring each norm within the radius, and a private bound on the weighted sum
        of squared norms. It fails with a probability of 3e-7, and then only costs trials."""
        lengths, noise = whitening.norms_above(self.z) / radius, 1 / math.sqrt(mu_squared)
        # No record may add more than this to the sum, so that its noise stays small beside it.
        most = min(max(rows / noise / 20, 4), 1000)
        weights = 1 / np.maximum(np.maximum(lengths, lengths * lengths / most), 1)
        total = whitening.totals((weights * lengths * lengths / most)[:, None])
        found = max(float(noisy(total, mu_squared)[0]), 0) + 5 * noise
        # The sum's grid took at most this from the records.
        return weights, most * radius**2 * (found + rows * 1e-7)

    def _sampler(
        self, schedule: Schedule, budget: Budget, y: Floats, weights: Floats
    ) -> Callable[[Stage], Draw]:
        problem, whole = schedule.problem, float(budget.left)

        def sampler(stage: Stage) -> Draw:
            tempered, most = stage.tempering * weights, 1 - float(budget.left) / whole
            own = StageSampler(Objective(problem.loss, self.z, y, tempered, stage.scale))
            mu = stage.tempering * stage.scale * float(problem.slope) * schedule.radius
            share = max(mu**2 / whole, (most - self.done) / LONGEST_LEG)

            def draw(centre: Floats) -> Floats:
                state = own.draw(centre)
                self.done = min(self.done + share, most)
                return state

            return draw

        return sampler


def _counts(shares: Floats, mu_squared: Fraction) -> Floats:
    """Their noisy totals. Each is raised to its noise, so that none is 0."""
    counts = noisy(whitening.totals(shares), mu_squared)
    return np.maximum(counts, max(1 / math.sqrt(mu_squared), 0.5))
