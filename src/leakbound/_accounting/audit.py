"""Privacy auditing: test a claim against the errors of a real membership inference attack."""

import math
from dataclasses import dataclass
from typing import overload

from scipy.special import ndtri

from leakbound._accounting.binomial import log_lower_tail
from leakbound._accounting.guarantee import account, ignoring_width
from leakbound._accounting.one_run import Guesses, OneRunAudit, audit_one_run
from leakbound._core import checks
from leakbound._core.errors import BadValue
from leakbound._core.fields import Keys
from leakbound._core.levels import Level
from leakbound._core.mistaken import way_to_mechanism
from leakbound._mechanisms.base import Mechanism
from leakbound._mechanisms.basic.declared import Declared, RenyiCurve
from leakbound._mechanisms.basic.gaussian import Gaussian
from leakbound._numerics.roots import bracket_crossing
from leakbound._numerics.rounding import QUANTILE, down, log
from leakbound.tradeoff import Curve


@dataclass(frozen=True, kw_only=True)
class Audit:
    """What an audit shows, all at once with the stated confidence. Passing proves nothing.

    Attributes:
        refuted: Whether the attack made fewer errors than the claim allows.
        fpr_at_most: An upper confidence bound on its false-positive rate.
        fnr_at_most: An upper confidence bound on its false-negative rate.
        fnr_claimed: The least false-negative rate that the claim allows at `fpr_at_most`.
        mu_at_least: The release is not mu-GDP for any smaller mu.
    """

    refuted: bool
    fpr_at_most: float
    fnr_at_most: float
    fnr_claimed: float
    mu_at_least: float

    def epsilon_at_least(self, delta: float) -> float:
        """The empirical epsilon: the release is not (epsilon, delta)-DP for any smaller one.

        Args:
            delta: At least 0 and below 1.
        """
        room = down(1 - checks.below_one("delta", delta))
        fpr, fnr = self.fpr_at_most, self.fnr_at_most
        return max(0.0, down(log(down((room - fnr) / fpr))), down(log(down((room - fpr) / fnr))))


_Claim = Mechanism | Level | RenyiCurve | Curve


@overload
def audit(
    claim: _Claim | None = None,
    *,
    false_positives: int,
    negatives: int,
    false_negatives: int,
    positives: int,
    confidence: float = 0.95,
    thresholds: int = 1,
) -> Audit: ...


@overload
def audit(
    claim: _Claim | None = None,
    *,
    canaries: int,
    guesses: int,
    correct: int,
    confidence: float = 0.95,
    thresholds: int = 1,
) -> OneRunAudit: ...


def audit(
    claim: _Claim | None = None,
    *,
    false_positives: int | None = None,
    negatives: int | None = None,
    false_negatives: int | None = None,
    positives: int | None = None,
    canaries: int | None = None,
    guesses: int | None = None,
    correct: int | None = None,
    confidence: float = 0.95,
    thresholds: int = 1,
) -> Audit | OneRunAudit:
    """Privacy auditing: refute a claim if a membership inference attack beat what it allows.

    Give the attack's errors over many runs, which must be independent. Its error rates get
    Clopper-Pearson confidence intervals, as in Jagielski, Ullman and Oprea (2020), "Auditing
    Differentially Private Machine Learning".

    Or give its guesses about the canaries of one run. An epsilon and a delta are tested as in
    Steinke, Nasr and Jagielski (2023), "Privacy Auditing with One (1) Training Run". Any other
    claim is tested by its whole curve, as in Mahloujifar, Melis and Chaudhuri (2024), "Auditing
    f-Differential Privacy in One Run".

    Args:
        claim: A mechanism, a privacy level, a Renyi curve or a trade-off curve. With none,
            nothing is refuted, and the result has the same empirical epsilon and mu.
        false_positives: How many of the `negatives` the attack took for members.
        negatives: The number of releases made without the unit.
        false_negatives: How many of the `positives` the attack missed.
        positives: The number of releases made with the unit.
        canaries: The number of units that were each put in or left out by a fair coin. Under
            replace neighbors, the coin picks one of two values.
        guesses: For how many of them the attack guessed the coin, up to 1e8. Fix it beforehand.
        correct: How many of the guesses were right.
        confidence: The probability with which all the findings hold together.
        thresholds: How many thresholds, or numbers of guesses, were tried on these same runs; 1 if
            it was fixed beforehand.

    Returns:
        An `Audit`, or for one run a `OneRunAudit`.

    >>> import leakbound as lb
    >>> counts = dict(false_positives=50, negatives=1000, false_negatives=700, positives=1000)
    >>> lb.audit(lb.GDP(mu=0.8), **counts).refuted, lb.audit(lb.GDP(mu=1), **counts).refuted
    (True, False)
    >>> found = lb.audit(lb.GDP(mu=1), canaries=100_000, guesses=1510, correct=1439)
    >>> found.refuted, round(found.mu_at_least, 2), round(found.epsilon_at_least(1e-5), 2)
    (False, 0.78, 2.68)
    """
    if claim is None:
        claim = Gaussian(sigma=0)  # it promises nothing
    if not isinstance(claim, _Claim):
        problem = checks.complaint("a mechanism, a level or a curve", claim)
        raise BadValue("claim", f"{problem}; {way_to_mechanism(claim)}")
    mechanism = claim if isinstance(claim, Mechanism) else Declared(claim)
    risk = 1 - checks.fraction("confidence", confidence)
    risk /= checks.whole("thresholds", thresholds, least=1, most=10**6)
    one_run = {"canaries": canaries, "guesses": guesses, "correct": correct}
    many_runs = {
        "false_positives": false_positives,
        "negatives": negatives,
        "false_negatives": false_negatives,
        "positives": positives,
    }
    if any(count is not None for count in one_run.values()):
        counts = _complete(one_run, without=many_runs)
        return audit_one_run(mechanism, Guesses(**counts, significance=down(risk)))
    return _audit_many_runs(mechanism, risk / 2, **_complete(many_runs, without=one_run))


def _complete(counts: Keys, *, without: Keys) -> Keys:
    for name, count in without.items():
        if count is not None:
            raise BadValue(name, "is for an audit of many runs; leave it out, or the canaries")
    for name, count in counts.items():
        if count is None:
            raise BadValue(
                name,
                "is missing; give the false positives, negatives, false negatives and positives "
                "of many runs, or the canaries, guesses and correct guesses of one",
            )
    return counts


def _audit_many_runs(
    claim: Mechanism,
    risk: float,
    *,
    false_positives: int,
    negatives: int,
    false_negatives: int,
    positives: int,
) -> Audit:
    fpr = _highest_rate("false_positives", false_positives, "negatives", negatives, risk)
    fnr = _highest_rate("false_negatives", false_negatives, "positives", positives, risk)
    with ignoring_width():
        found = account(claim).tpr(fpr).upper
    claimed = max(down(1 - found), 0.0)
    quantiles = -float(ndtri(fpr)), -float(ndtri(fnr))
    mu = sum(quantiles) - QUANTILE * sum(map(abs, quantiles))
    return Audit(
        refuted=fnr < claimed,
        fpr_at_most=fpr,
        fnr_at_most=fnr,
        fnr_claimed=claimed,
        mu_at_least=mu if 0 < mu < math.inf else 0.0,
    )


def _highest_rate(name: str, errors: int, runs_name: str, runs: int, risk: float) -> float:
    runs = checks.whole(runs_name, runs, least=1, most=10**12)
    errors = checks.whole(name, errors, most=runs)
    if errors == runs:
        return 1.0
    limit = down(log(down(risk)))

    def excess(rate: float) -> float:
        return log_lower_tail(errors, runs, rate) - limit

    start, step = (errors + 1) / runs, math.sqrt(errors + 1) / runs
    found = bracket_crossing(excess, start=start, step=step, relative=1e-13, most=1.0)[1]
    return min(found, 1.0)
