"""`leakbound audit`: test a privacy claim against a membership inference attack's errors."""

from dataclasses import replace

from leakbound._accounting.audit import Audit, audit as run_audit
from leakbound._accounting.one_run import OneRunAudit
from leakbound._cli.options import AsJson, LevelFlags, command
from leakbound._cli.output import print_result
from leakbound._cli.values import Number, OptionalFile
from leakbound._core import checks
from leakbound._core.errors import BadArgument
from leakbound._core.fields import Keys
from leakbound._numerics.bounds import percent_up, text_down
from leakbound._plan.plan import Plan

app = command("audit")


@app.default
def audit(
    plan: OptionalFile = None,
    /,
    *,
    false_positives: Number = None,
    negatives: Number = None,
    false_negatives: Number = None,
    positives: Number = None,
    canaries: Number = None,
    guesses: Number = None,
    correct: Number = None,
    claim: LevelFlags = LevelFlags(),
    confidence: Number = 0.95,
    thresholds: Number = 1,
    as_json: AsJson = False,
) -> int:
    """Test a privacy claim against a membership inference attack.

    The claim is a plan or a privacy level. The attack's false-positive rate (FPR)
    and false-negative rate (FNR) get Clopper-Pearson upper bounds, so its trials
    must be independent. For an audit of one run, give --canaries, --guesses and
    --correct instead. Exits with 1 if the claim is refuted. The empirical epsilon
    is stated at --delta, which may also come with no claim.

    For example:
      leakbound audit --epsilon 2 --delta 1e-5 --false-positives 50 \\
        --negatives 1000 --false-negatives 700 --positives 1000
      leakbound audit --mu 1 --canaries 100000 --guesses 1510 --correct 1439

    Args:
        plan: The claim as a TOML or JSON plan, unless it is a privacy level.
        false_positives: Trials without the target that the attack called "member".
        negatives: All trials without the target.
        false_negatives: Trials with the target that the attack called "non-member".
        positives: All trials with the target.
        canaries: Units that were each put in the one run, or left out, by a fair coin.
        guesses: For how many of them the attack guessed the coin. Fix it beforehand.
        correct: How many of the guesses were right.
        confidence: The confidence level, for all the bounds at once.
        thresholds: How many thresholds, or numbers of guesses, were tried on the same trials.
    """
    level = claim if claim.epsilon is not None else replace(claim, delta=None)
    if (level and plan) or not (claim or plan):
        raise BadArgument(
            "give one claim: a plan, or a level such as --epsilon with --delta; or give --delta "
            "alone, for the empirical epsilon"
        )
    loaded = Plan.load(plan) if plan else None
    counts: Keys = {
        "false_positives": false_positives,
        "negatives": negatives,
        "false_negatives": false_negatives,
        "positives": positives,
        "canaries": canaries,
        "guesses": guesses,
        "correct": correct,
    }
    claimed = loaded.mechanism if loaded else level.level() if level else None
    found: Audit | OneRunAudit = run_audit(
        claimed, **counts, confidence=confidence, thresholds=thresholds
    )
    delta = loaded.delta if loaded and claim.delta is None else claim.delta
    at_delta = checks.below_one("delta", delta or 0)
    least = found.epsilon_at_least(at_delta)
    verdict = "REFUTED" if found.refuted else "not refuted, which proves nothing,"
    if isinstance(found, Audit):
        keys, attack = vars(found), _error_rates(found)
    else:
        keys = {"refuted": found.refuted, "mu_at_least": found.mu_at_least}
        score = f"{int(correct):,} of its {int(guesses):,} guesses were right"
        attack = [("Attack", f"{score}, among {int(canaries):,} canaries in one run")]
    rows = [("Verdict", f"the claim is {verdict} at confidence {float(confidence):g}"), *attack]
    if claimed is None:
        keys = {key: item for key, item in keys.items() if key not in ("refuted", "fnr_claimed")}
        rows = [("Confidence", f"{float(confidence):g}, for all the bounds at once"), attack[0]]
    print_result(
        as_json,
        {**keys, "epsilon_at_least": least, "delta": at_delta, "confidence": float(confidence)},
        [
            *rows,
            (
                "Lower bounds",
                f"epsilon is at least {text_down(least, 4)} at delta = {at_delta:g}, "
                f"and mu at least {text_down(found.mu_at_least, 4)}",
            ),
        ],
    )
    return 1 if found.refuted else 0


def _error_rates(found: Audit) -> list[tuple[str, str]]:
    fpr, fnr = percent_up(found.fpr_at_most), percent_up(found.fnr_at_most)
    least_fnr = text_down(100 * found.fnr_claimed, 3)
    return [
        ("Attack", f"its FPR is at most {fpr}, and its FNR at most {fnr}"),
        ("Claim", f"at that FPR, any attack has an FNR of at least {least_fnr}%"),
    ]
