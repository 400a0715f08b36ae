"""`leakbound account`: the composition of all the mechanisms in a plan."""

from leakbound._accounting.guarantee import DEFAULT_TOLERANCE
from leakbound._cli.options import (
    AsJson,
    PlanPath,
    ReportPath,
    Title,
    Tolerance,
    command,
    require_report,
)
from leakbound._cli.output import (
    SUMMARY_HELP,
    digits_for,
    labelled,
    print_result,
    say,
    summary_rows,
)
from leakbound._cli.values import Number
from leakbound._core import checks
from leakbound._mechanisms.interface import assumptions_of
from leakbound._numerics.bounds import text_up
from leakbound._plan.plan import Plan, shown_parts
from leakbound._report.page import titled
from leakbound._report.report import plan_report

app = command("account", epilogue=SUMMARY_HELP)


@app.default
def account(
    plan: PlanPath,
    /,
    *,
    delta: Number = None,
    max_epsilon: Number = None,
    report: ReportPath = None,
    title: Title = None,
    tolerance: Tolerance = DEFAULT_TOLERANCE,
    as_json: AsJson = False,
) -> int:
    """Compose the mechanisms of a plan into one privacy guarantee.

    For example:
      leakbound account examples/product.toml --max-epsilon 3 --report privacy.html

    Args:
        delta: The delta at which epsilon is stated. By default, the plan's.
        max_epsilon: Exit with 1 unless epsilon is at most this.
    """
    limit = None if max_epsilon is None else checks.nonnegative("max_epsilon", max_epsilon)
    require_report(report, title, [plan])
    loaded = Plan.load(plan)
    page = plan_report(loaded, delta, tolerance)
    if report:
        titled(page, title).save(report)
    summary, mechanism, digits = page.summary, loaded.mechanism, digits_for(tolerance)
    exceeded = limit is not None and summary.epsilon.upper > limit
    shown = shown_parts(loaded)
    names = ", ".join(part.name for part in shown[:8]) + (", ..." if len(shown) > 8 else "")
    assumptions = assumptions_of(mechanism)
    print_result(
        as_json,
        {
            **vars(summary),
            "name": loaded.name,
            "parts": list(loaded.parts),
            "neighbors": mechanism.neighbors,
            "assumptions": assumptions,
            **({} if limit is None else {"max_epsilon": limit, "exceeded": exceeded}),
        },
        [
            *summary_rows(summary, digits),
            ("Parts", f"{len(loaded.parts)}: {names}"),
            *labelled("Schedule", [part.description for part in shown[:8] if part.count > 1]),
            ("Neighbors", str(mechanism.neighbors)),
            *labelled("Assumes", assumptions),
        ],
    )
    if exceeded:
        say(f"epsilon {text_up(summary.epsilon.upper, digits)} is over --max-epsilon {max_epsilon}")
    return 1 if exceeded else 0
