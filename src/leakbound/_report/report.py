"""`report`: choose the HTML page for a mechanism, a plan, a result, a ledger or a channel."""

from typing import TYPE_CHECKING

from leakbound._accounting.guarantee import DEFAULT_TOLERANCE
from leakbound._accounting.runs import Recorder
from leakbound._core import checks
from leakbound._core.errors import BadArgument, BadValue
from leakbound._core.levels import ApproxDP, Level, PureDP
from leakbound._ledger.ledger import Ledger
from leakbound._mechanisms.base import Mechanism, require_mechanism
from leakbound._mechanisms.composition import Composition
from leakbound._plan.plan import Plan
from leakbound._report.page import Report, titled
from leakbound._report.privacy import PrivacyReport

if TYPE_CHECKING:
    from leakbound.flow import Channel, Measure
    from leakbound.release import Result


def report(
    release: "Mechanism | Recorder | Plan | Result | Ledger | Channel",
    *,
    delta: float | None = None,
    title: str | None = None,
    tolerance: float = DEFAULT_TOLERANCE,
    prior: object = None,
    measure: "Measure | None" = None,
    additive: bool = False,
    bits: bool = False,
) -> Report:
    """Report a differential privacy guarantee, or a channel's leakage, as one HTML page.

    The page has epsilon, bounds on membership inference in plain words, the trade-off curve, the
    privacy profile, each part's epsilon and the assumptions. That of a training run plots epsilon
    against its steps, that of a table's result shows its values, and that of a ledger its charges
    and their results.

    Args:
        release: A mechanism, leakbound's accountant for Opacus or dp-accounting, a plan, a table's
            result, a ledger or a channel.
        delta: The delta at which epsilon is stated. A mechanism or an accountant needs it. By
            default it is that of the plan, the result's cost or the ledger's budget: 0 for pure
            DP, and 1e-6 for zCDP, Gaussian DP and Renyi DP. A channel takes none.
        title: The page's heading. By default it is the name of the plan, result or ledger.
        tolerance: The relative gap allowed between lower and upper bounds.
        prior: For a channel, the attacker's prior on the secrets. By default it is uniform.
        measure: For a channel, a leakage measure to show first, and for each output.
        additive: Whether that measure's leakage is additive, and not the log of a ratio.
        bits: For a channel, whether leakage is in bits instead of nats.

    Returns:
        The page, to save or to show in a notebook. Printed, it is a privacy statement in text.

    Raises:
        LeakboundError: If delta is missing, or an argument does not go with this `release`.

    >>> import leakbound as lb
    >>> "Assumptions" in lb.report(lb.Gaussian(sigma=2), delta=1e-5).html
    True
    """
    if title is not None:
        checks.instance("title", title, str, "text")
    from leakbound._report.channel import channel_report
    from leakbound.flow import Channel

    if isinstance(release, Channel):
        if delta is not None:
            raise BadValue("delta", "is for a mechanism; report channel.mechanism() instead")
        return titled(channel_report(release, prior, measure, additive, bits), title)
    given = {"prior": prior is not None, "measure": measure, "additive": additive, "bits": bits}
    if name := next(filter(given.get, given), None):
        raise BadValue(name, "is only for a channel's report")
    return titled(_page(release, delta, tolerance), title)


def _page(release: object, delta: float | None, tolerance: float) -> Report:
    from leakbound._report.ledger import LedgerReport
    from leakbound.release._results.result import Result, mechanisms_by_query

    if isinstance(release, Ledger):
        at = _usual_delta(release.budget) if delta is None else checks.below_one("delta", delta)
        return LedgerReport(release, at, tolerance)
    if isinstance(release, Result):
        # No epsilon is finite at a delta within the slack.
        at = max(_usual_delta(release.cost), 2 * release.slack)
        plan = Plan(parts=mechanisms_by_query(release), name=release.name, delta=at)
        return plan_report(plan, delta, tolerance, release)
    if isinstance(release, Plan):
        return plan_report(release, delta, tolerance)
    if isinstance(release, Recorder):
        plan = _numbered(release.to_mechanism())
        return plan_report(plan, delta, tolerance, recorder=release)
    if hasattr(release, "get_epsilon"):
        raise BadArgument(
            f"cannot report a {type(release).__name__}; give one of leakbound's accountants, such "
            'as engine.accountant after PrivacyEngine(accountant="leakbound")'
        )
    return plan_report(_numbered(require_mechanism("the argument", release)), delta, tolerance)


def _numbered(mechanism: Mechanism) -> Plan:
    parts = (mechanism.parts if isinstance(mechanism, Composition) else ()) or (mechanism,)
    return Plan(parts={f"Part {number}": part for number, part in enumerate(parts, 1)})


def _usual_delta(level: Level) -> float:
    return (
        level.delta if isinstance(level, ApproxDP) else 0.0 if isinstance(level, PureDP) else 1e-6
    )


def plan_report(
    release: Plan,
    delta: float | None,
    tolerance: float,
    result: "Result | None" = None,
    recorder: Recorder | None = None,
) -> PrivacyReport:
    if delta is None and release.delta is None:
        raise BadValue("delta", "is needed, such as 1e-5, to say where epsilon is stated")
    delta = checks.below_one("delta", release.delta if delta is None else delta)
    return PrivacyReport(release, delta, tolerance, result, recorder)
