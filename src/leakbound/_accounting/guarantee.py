"""The privacy accountant: `account`, and the bounds that its `Guarantee` gives."""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property, partial, reduce
from html import escape

from leakbound._accounting.leak import (
    CURVE,
    DIVERGENCE,
    LOW_ORDER,
    PURE,
    TEST,
    Leak,
    Measure,
    warn_of_width,
)
from leakbound._accounting.slack import BoundsWithSlack
from leakbound._core import checks
from leakbound._core.errors import WideBoundsWarning
from leakbound._mechanisms.base import Mechanism, require_mechanism
from leakbound._numerics.bounds import Bounds, percent_up, text_up
from leakbound._numerics.rounding import Floats, down, up
from leakbound._privacy_loss.curves.gaussian_fit import regret
from leakbound._privacy_loss.curves.polygon import Enclosure
from leakbound._privacy_loss.facts import Facts
from leakbound._privacy_loss.renyi import renyi_bounds
from leakbound._privacy_loss.routes import CURVE_FLOOR, Attacks, delta_bounds, epsilon_bounds
from leakbound._privacy_loss.witnesses import Use
from leakbound._privacy_loss.zcdp import rho_bounds
from leakbound.tradeoff._curve import Curve, curve_of, require_order

DEFAULT_TOLERANCE = 1e-3
ATTACK_FPRS = (0.001, 0.01, 0.1)
"""The false-positive rates at which summaries describe the best attack."""
USUAL_SLACK = 1e-10
_MISLEADING = 2
"""A mu with no slack says little of a release once it is so many times that with the usual one."""


class Guarantee:
    """A mechanism's differential privacy guarantee, in each of its forms. `account` returns it.

    Every answer is `Bounds` and grows with risk: publish `upper`. `lower` is a leak that some
    release fitting the description really has.
    """

    def __init__(self, mechanism: Mechanism, tolerance: float) -> None:
        self._mechanism = require_mechanism("the argument", mechanism)
        self._tolerance = checks.fraction("tolerance", tolerance)
        self._leak = Leak(mechanism, self._tolerance)

    def epsilon(self, delta: float) -> Bounds:
        """The least epsilon for which the release is (epsilon, delta)-DP.

        Args:
            delta: At least 0 and below 1. At 0 this is the pure epsilon.
        """
        delta = checks.below_one("delta", delta)
        return self._answer("epsilon", self._epsilon_at(delta), CURVE if delta else PURE)

    def delta(self, epsilon: float) -> Bounds:
        """The privacy profile: the least delta for which the release is (epsilon, delta)-DP.

        Args:
            epsilon: A finite number of 0 or more.
        """
        epsilon = checks.nonnegative("epsilon", epsilon)
        return self._answer("delta", self._delta_at(epsilon))

    def renyi(self, order: float) -> Bounds:
        """Renyi DP: the greatest Renyi divergence between neighbors, in nats.

        Args:
            order: Above 0, up to infinity. 1 gives the KL divergence.
        """
        order = require_order(order)
        return self._answer(
            "the Renyi divergence",
            lambda facts: renyi_bounds(facts.product, order, self._tolerance),
            LOW_ORDER if order < 1 else DIVERGENCE if order < math.inf else PURE,
        )

    def rho(self) -> Bounds:
        """Zero-concentrated DP: the least rho for which the release is rho-zCDP.

        Subsampling does not lower it for Gaussian noise, since high orders see only the far tail.

        >>> import leakbound as lb
        >>> lb.account(lb.Gaussian(sigma=2).repeated(4)).rho().upper
        0.5
        """
        return self._answer("rho", partial(rho_bounds, tolerance=self._tolerance), DIVERGENCE)

    def mu(self, slack: float | None = None) -> Bounds:
        """Gaussian DP: the least mu for which the release is mu-GDP, but for the `slack`.

        Publish the slack with it. With none, there is no amplification by subsampling, because the
        far tail of a subsampled Gaussian is as bad as that of the whole one.

        Args:
            slack: The probability with which the release may leak anything at all. Left out, it
                is 0, unless 1e-10 more than halves a finite mu, as for most runs of DP-SGD. The
                answer is then for 1e-10 and says so, in any format. Its `lower` and `upper` raise,
                since a bare number would pass for a mu with no slack: give the slack to get them.

        >>> import leakbound as lb
        >>> run = lb.account(lb.dpsgd(noise_multiplier=1.1, sample_rate=0.004, steps=10_000))
        >>> f"{run.mu():.2f}"
        '[0.47, 0.48] with slack 1e-10'
        >>> round(run.mu(slack=1e-10).upper, 2)
        0.47
        """
        bounds = self._answer("mu", self._mu_with(used := self._slack(slack)))
        if slack is None and used:
            return BoundsWithSlack(bounds, used, self._upper_mu(0.0))
        return bounds

    def regret(self, slack: float | None = None) -> Bounds:
        """The regret of reporting `mu(slack).upper`: how far it understates an attack's errors.

        Below about 0.01, that mu describes the release about as well as the whole curve does.

        Args:
            slack: As in `mu`.
        """
        return regret(self._enclosure, self._upper_mu(self._slack(slack)))

    def tpr(self, fpr: float) -> Bounds:
        """The true-positive rate of the best membership inference attack.

        Args:
            fpr: Its false-positive rate: the share of non-members that it accuses.
        """
        return self._best_test("tpr", checks.probability("fpr", fpr))

    def advantage(self) -> Bounds:
        """The membership inference advantage: the greatest tpr - fpr, or the total variation."""
        return self._answer("the advantage", self._delta_at(0.0))

    def accuracy(self, prior: float = 0.5) -> Bounds:
        """The probability that the best membership inference attack is right.

        Args:
            prior: The probability that its target is a member.
        """
        rarer = min(prior := checks.probability("prior", prior), 1 - prior)
        if rarer == 0:
            return Bounds(1.0, 1.0)
        odds = math.log1p(-rarer) - math.log(rarer)
        low, _ = self._leak.real(self._delta_at(odds + 1e-12), CURVE)
        high = self._leak.accounted(self._delta_at(max(odds - 1e-12, 0.0)))
        return Bounds(down(1 - rarer * (1 - low.lower)), min(up(1 - rarer * (1 - high.upper)), 1.0))

    def reconstruction(self, baseline: float) -> Bounds:
        """The probability that the best reconstruction attack recovers a unit.

        From Hayes, Mahloujifar and Balle (2023), "Bounding Training Data Reconstruction in DP-SGD".

        Args:
            baseline: The greatest probability of success for a guess made without the unit.
        """
        baseline = checks.probability("baseline", baseline)
        return self._best_test("the reconstruction probability", baseline)

    @cached_property
    def curve(self) -> Curve:
        """The symmetric trade-off curve of f-DP, never above the truth."""
        facts, *others = self._leak.facts
        product = facts.product
        if not others and product.single and product.symmetric and product.single.is_attained():
            return Curve(facts)
        return curve_of(self._enclosure.safe)

    @cached_property
    def _attacks(self) -> Callable[[Facts], Attacks]:
        return cache(partial(Attacks, tolerance=self._tolerance))

    @cached_property
    def _enclosure(self) -> Enclosure:
        """The highest of the curves that the facts give."""
        curves = (self._attacks(facts).curve() for facts in self._leak.facts)
        return reduce(Enclosure.symmetric_max, curves)

    def _epsilon_at(self, delta: float) -> Measure:
        return partial(epsilon_bounds, delta=delta, tolerance=self._tolerance)

    def _delta_at(self, epsilon: float) -> Measure:
        return partial(delta_bounds, epsilon=epsilon, tolerance=self._tolerance)

    def _best_test(self, name: str, fpr: float) -> Bounds:
        bounds, is_unsettled = self._leak.real(
            lambda facts: self._attacks(facts).tpr(fpr),
            TEST,
            of_witness=lambda facts: self._attacks(facts).one_way_tpr(fpr),
        )
        if is_unsettled:
            warn_of_width(name, bounds, self._tolerance, stacklevel=4)
        return bounds

    def _slack(self, given: float | None) -> float:
        if given is not None:
            return checks.below_one("slack", given)
        strict = self._upper_mu(0.0)
        if strict == math.inf or all(facts.is_gaussian for facts in self._leak.facts):
            return 0.0
        return USUAL_SLACK if strict > _MISLEADING * self._upper_mu(USUAL_SLACK) else 0.0

    def _upper_mu(self, slack: float) -> float:
        return self._leak.accounted(self._mu_with(slack)).upper

    def _mu_with(self, slack: float) -> Measure:
        return lambda facts: self._attacks(facts).mu(slack)

    def _answer(self, name: str, measure: Measure, uses: tuple[Use, ...] = CURVE) -> Bounds:
        bounds, is_unsettled = self._leak.real(measure, uses)
        if is_unsettled:
            warn_of_width(name, bounds, self._tolerance, stacklevel=4)
        return bounds

    def __repr__(self) -> str:
        return f"Guarantee({self._mechanism!r})"

    def _repr_html_(self) -> str:
        with ignoring_width():
            rows = [
                (f"epsilon at delta {delta:g}", text_up(upper_epsilon(self, delta), 4))
                for delta in (1e-5, 1e-7, 1e-9)
            ] + [
                (f"membership inference TPR at {fpr:.1%} FPR", percent_up(self.tpr(fpr).upper))
                for fpr in ATTACK_FPRS
            ]
        cells = "".join(f"<tr><td>{label}</td><td>at most {text}</td></tr>" for label, text in rows)
        caption = escape(f"Guarantee for {self._mechanism.neighbors}")
        return f"<table><caption>{caption}</caption>{cells}</table>"


def upper_epsilon(guarantee: Guarantee, delta: float) -> float:
    """The upper bound alone, without the work of finding a witness."""
    return guarantee._leak.accounted(guarantee._epsilon_at(delta)).upper


def guarantee_facts(guarantee: Guarantee) -> Facts:
    """The dominating pairs of its mechanism."""
    return guarantee._leak.facts[0]


def enclosure_of(guarantee: Guarantee) -> Enclosure:
    """Polygons on both sides of its trade-off curve."""
    return guarantee._enclosure


def enclosures_at(guarantee: Guarantee, fprs: Floats) -> list[Enclosure]:
    """Curves that each hold, and of which the highest is sharp at these false-positive rates."""
    floor = float(fprs[fprs > 0].min(initial=1)) * guarantee._tolerance / 10 or CURVE_FLOOR
    return [
        (facts.product.symmetric and facts.product.enclosure_near(fprs))
        or guarantee._attacks(facts).curve(floor)
        for facts in guarantee._leak.facts
    ]


@contextmanager
def ignoring_width() -> Iterator[None]:
    """For a summary that shows only upper bounds, which hold however far off the lower ones are."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", WideBoundsWarning)
        yield


def account(mechanism: Mechanism, *, tolerance: float = DEFAULT_TOLERANCE) -> Guarantee:
    """Privacy accounting: certified lower and upper bounds on what a mechanism can leak.

    It composes the privacy loss distributions (PLDs) of dominating pairs, as defined by Zhu, Dong
    and Wang (2022), "Optimal Accounting of Differential Privacy via Characteristic Function".

    Args:
        mechanism: What is released.
        tolerance: The relative gap asked for between the bounds of each answer. Where it cannot be
            met within the work limit, the answer is wider, still valid, and comes with a
            `WideBoundsWarning`. There is no warning where the answer is wide because no release is
            known that reaches the upper bound.

    Returns:
        A `Guarantee`, which computes each answer when it is asked for.

    >>> import leakbound as lb
    >>> run = lb.dpsgd(noise_multiplier=1.1, sample_rate=0.004, steps=10_000)
    >>> epsilon = lb.account(run).epsilon(delta=1e-5)
    >>> round(epsilon.lower, 2), round(epsilon.upper, 2)
    (1.84, 1.84)
    """
    return Guarantee(mechanism, tolerance)
