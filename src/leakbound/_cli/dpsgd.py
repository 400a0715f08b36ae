"""`leakbound dpsgd`: privacy accounting and noise calibration for DP-SGD."""

from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from leakbound._accounting.calibrate import calibrate, calibrate_to_digits
from leakbound._accounting.guarantee import DEFAULT_TOLERANCE, account, upper_epsilon
from leakbound._accounting.summary import Summary, summarise
from leakbound._cli.options import (
    AsJson,
    NeighborFlags,
    ReportPath,
    Title,
    Tolerance,
    command,
    one_of,
    require_report,
)
from leakbound._cli.output import (
    SUMMARY_HELP,
    Row,
    digits_for,
    labelled,
    print_result,
    say,
    summary_rows,
)
from leakbound._cli.values import Number, word
from leakbound._core import checks
from leakbound._core.errors import BadArgument, BadValue, Unreachable
from leakbound._core.levels import ApproxDP
from leakbound._mechanisms.base import Mechanism
from leakbound._mechanisms.training.dpsgd import ALLOCATIONS, DPSGD, SAMPLINGS
from leakbound._numerics.bounds import text_down, text_up

_MOST_STEPS = 10**12

app = command("dpsgd", epilogue=SUMMARY_HELP)


@app.default
def dpsgd(
    *,
    noise_multiplier: Number = None,
    epsilon: Number = None,
    delta: Number = None,
    sample_rate: Number = None,
    dataset_size: Number = None,
    batch_size: Number = None,
    steps: Number = None,
    epochs: Number = None,
    sampling: Annotated[str, word("How batches are really formed.", SAMPLINGS)] = "poisson",
    drop_last: Annotated[bool | None, Parameter(negative="--no-drop-last")] = None,
    neighbors: NeighborFlags = NeighborFlags(),
    group_size: Number = 1,
    report: ReportPath = None,
    title: Title = None,
    tolerance: Tolerance = DEFAULT_TOLERANCE,
    as_json: AsJson = False,
) -> None:
    """Compute the epsilon of DP-SGD, or the noise or epochs for one.

    Give --delta, and --sample-rate or else --batch-size with --dataset-size. Then
    give two of these, to solve for the third: --noise-multiplier; --epsilon; and
    --steps or --epochs.

    For example:
      leakbound dpsgd --noise-multiplier 1.1 --sample-rate 0.004 --steps 10000 \\
        --delta 1e-5
      leakbound dpsgd --epsilon 3 --delta 1e-5 --dataset-size 60000 \\
        --batch-size 256 --epochs 60
      leakbound dpsgd --epsilon 3 --noise-multiplier 1.1 --sample-rate 0.004 \\
        --delta 1e-5 --report training.html

    Args:
        noise_multiplier: Noise standard deviation divided by the clipping norm.
        epsilon: A target: solve for the least noise, or the longest run, that meets it.
        delta: The delta at which epsilon is stated. Required.
        sample_rate: The probability that a row is in a batch.
        dataset_size: The number of rows.
        batch_size: The expected number of rows in a batch.
        steps: The number of batches.
        epochs: Passes over the data, rounded up to whole steps.
        drop_last: Whether shuffled epochs drop a short last batch. By default both are covered.
        group_size: For group privacy: the most rows that one privacy unit has.
    """
    finds_length = noise_multiplier is not None and epsilon is not None
    if not finds_length:
        one_of(noise_multiplier=noise_multiplier, epsilon=epsilon)
    elif steps is not None or epochs is not None:
        raise BadArgument(
            "--noise-multiplier and --epsilon conflict; give only one of them, or leave out "
            "--steps and --epochs to solve for the length of the run"
        )
    if delta is None:
        raise BadArgument("give --delta, such as 1e-5; it should be well below 1 / the rows")
    delta = checks.below_one("delta", delta)
    tolerance = checks.fraction("tolerance", tolerance)
    one_of(sample_rate=sample_rate, batch_size=batch_size)
    if not finds_length:
        one_of(steps=steps, epochs=epochs)
    require_report(report, title, [])
    run = DPSGD(
        noise_multiplier=noise_multiplier or 0,
        sample_rate=sample_rate,
        steps=1 if finds_length else steps,
        sampling=sampling,  # type: ignore[arg-type]
        neighbors=neighbors.relation(),
        group_size=group_size,
        dataset_size=dataset_size,
        batch_size=batch_size,
        epochs=epochs,
        drop_last=drop_last,
    )
    rows: list[Row] = []
    solved: dict[str, float] = {}
    if finds_length:
        run = _longest(run, ApproxDP(epsilon=epsilon, delta=delta), tolerance)
        solved["epochs"] = most = _epochs_within(run)
        length = _counted(most, "epoch")
        if sampling != "shuffle":
            length = f"{_counted(run.step_count, 'step')} ({length})"
        rows.append(("Use", f"at most {length} to meet epsilon = {epsilon}"))
    elif epsilon is not None:
        plain, target = run, ApproxDP(epsilon=epsilon, delta=delta)
        noise = _least_noise(lambda z: replace(plain, noise_multiplier=z), target, tolerance)
        run = replace(run, noise_multiplier=noise)
        rows.append(("Use", f"noise multiplier {noise!r} to meet epsilon = {epsilon}"))
    if dataset_size and delta * dataset_size >= 1:
        say("warning: a delta of 1 / --dataset-size or more allows whole rows to be published")
    if report:
        summary = _save_report(run, delta, tolerance, report, title or "")
    else:
        summary = summarise(account(run, tolerance=tolerance), delta)
    rows += [
        *summary_rows(summary, digits_for(tolerance)),
        *_run_rows(run),
        *labelled("Better", _advice(run, summary)),
    ]
    keys = {
        "noise_multiplier": run.noise_multiplier,
        "sample_rate": _shown_rate(run),
        "steps": run.step_count,
        **solved,
        "sampling": sampling,
        "neighbors": run.neighbors,
        "group_size": run.group_size,
    }
    print_result(as_json, vars(summary) | keys, rows)


def _save_report(run: DPSGD, delta: float, tolerance: float, path: Path, title: str) -> Summary:
    # These take longer to load than the rest of the command takes to run.
    from leakbound._plan.plan import Plan
    from leakbound._report.report import plan_report

    page = plan_report(Plan(parts={"DP-SGD": run}, name=title), delta, tolerance)
    page.save(path)
    return page.summary


def _shown_rate(run: DPSGD) -> float:
    if run.sampling in ALLOCATIONS and run.rate:
        return 1 / run.batches_in_epoch
    return run.batch_size / run.dataset_size if run.batch_size and run.dataset_size else run.rate


def _counted(count: float, noun: str) -> str:
    return f"{count:,}".removesuffix(".0") + f" {noun}{'' if count == 1 else 's'}"


def _run_rows(run: DPSGD) -> list[Row]:
    length = _counted(run.step_count, "step")
    if run.has_epochs and run.rate:
        length += f", in {_counted(run.epoch_count, 'epoch')} of {run.batches_in_epoch:,}"
    if run.sampling == "shuffle" and run.rate and run.drop_last is None:
        kept = replace(run, drop_last=False).epoch_count
        length += f", or in {kept:,} with --no-drop-last" if kept < run.epoch_count else ""
    noise, size = run.noise_multiplier, run.group_size
    group = f", as a group of up to {size} rows" if size > 1 else ""
    return [
        ("Run", f"noise multiplier {noise!r}, sample rate {_shown_rate(run):.6g}, {length}"),
        ("Neighbors", f"{run.neighbors}{group}"),
        ("Sampling", SAMPLINGS[run.sampling]),
        *labelled("Assumes", run.size_assumptions()),
    ]


def _advice(run: DPSGD, summary: Summary) -> list[str]:
    """The same epochs, with each row's batch drawn afresh."""
    if run.sampling not in ("shuffle", "fixed_allocation") or not run.rate:
        return []
    fresh = replace(run, sampling="allocation", drop_last=None)
    epsilon = upper_epsilon(account(fresh), summary.delta)
    if epsilon >= summary.epsilon.upper:
        return []
    return [
        f"--sampling allocation has epsilon = {text_up(epsilon, 3)} at this noise",
        "draw its batches with lb.AllocationSampler",
    ]


def _longest(run: DPSGD, target: ApproxDP, tolerance: float) -> DPSGD:
    """Of shuffled epochs, one that has begun costs as much as a whole one."""
    if run.rate == 0:
        raise BadValue("sample_rate", "of 0 never spends --epsilon; give a rate above 0")

    def lasting(count: int) -> DPSGD:
        if run.sampling == "shuffle":
            return replace(run, steps=None, epochs=count)
        return replace(run, steps=count)

    least = upper_epsilon(account(lasting(1), tolerance=tolerance), target.delta)
    if least > target.epsilon:
        raise BadArgument(
            f"even one step has epsilon {text_up(least)} at --delta {target.delta:g}; raise "
            "--noise-multiplier, --epsilon or --delta"
        )
    most = calibrate(lasting, target, integer=True, bounds=(1, _MOST_STEPS), tolerance=tolerance)
    return lasting(int(most))


def _epochs_within(run: DPSGD) -> float:
    """A short number that, given as --epochs, makes no more steps than the run has."""
    each = Fraction(1, run.batches_in_epoch) if run.has_epochs else Fraction(_shown_rate(run))
    return float(text_down(float(run.step_count * each), 15 if run.sampling == "shuffle" else 5))


def _least_noise(run: Callable[[float], Mechanism], target: ApproxDP, tolerance: float) -> float:
    if account(run(0.0)).epsilon(target.delta).upper <= target.epsilon:
        return 0.0
    try:
        return calibrate_to_digits(run, target, tolerance, digits_for(tolerance))
    except Unreachable as error:
        raise BadArgument(
            f"no noise reaches --epsilon {target.epsilon:g} at --delta {target.delta:g}; "
            f"{error.advice}"
        ) from None
