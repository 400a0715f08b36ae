"""`flow axioms`: search for counterexamples to the axioms of information leakage."""

from leakbound import flow
from leakbound._cli.flow import flags
from leakbound._cli.flow.answers import described
from leakbound._cli.flow.flags import MeasureFlags
from leakbound._cli.options import AsJson, MatrixFlags
from leakbound._cli.output import Row, labelled, print_result
from leakbound._cli.values import Number
from leakbound._core.fields import Keys
from leakbound._numerics.rounding import Floats


def axioms(
    *,
    measure: MeasureFlags = MeasureFlags(),
    worst_case: flags.WorstCase = False,
    secrets: Number = None,
    trials: Number = 200,
    seed: Number = 0,
    reading: MatrixFlags = MatrixFlags(),
    as_json: AsJson = False,
) -> None:
    """Test a measure against the axioms of information leakage.

    The search is random: a counterexample is a proof, and finding none is not.
    The exit code is 0 either way.

    For example:
      leakbound flow axioms --measure soft_guess --mean power:0.5
      leakbound flow axioms --measure soft_guess --mean power:1 \\
        --outer-mean power:-2

    Args:
        secrets: How many secrets: by default as many as a matrix has, or else 3.
        trials: The number of random trials of each axiom.
        seed: The seed of those trials.
    """
    chosen, keys = measure.chosen(reading)
    found = flow.check_axioms(
        chosen, secrets=secrets, worst_case=worst_case, trials=trials, seed=seed
    )
    broken = [axiom for axiom, counterexample in found.items() if counterexample]
    verdict = f"breaks {', '.join(broken)}" if broken else "no counterexample, which is no proof"
    rows = [("Verdict", verdict), ("Measure", described(keys, worst_case=worst_case))]
    for axiom, counterexample in found.items():
        rows += _rows(axiom, counterexample)
    result = {
        "measure": keys,
        "worst_case": worst_case,
        "counterexamples": {axiom: one and _keys(one) for axiom, one in found.items()},
    }
    print_result(as_json, result, rows)


def _keys(found: flow.Counterexample) -> Keys:
    return vars(found) | {"channels": [channel.matrix for channel in found.channels]}


def _rows(axiom: str, found: flow.Counterexample | None) -> list[Row]:
    if found is None:
        return [(axiom, "no counterexample")]
    lines = [f"fails: {found}", *(f"prior    {_numbers(prior)}" for prior in found.priors)]
    for channel in found.channels:
        rows = labelled("channel", [_numbers(row) for row in channel.matrix])
        lines += [f"{label:9}{text}" for label, text in rows]
    return labelled(axiom, lines)


def _numbers(values: Floats) -> str:
    return ", ".join(f"{value:.6g}" for value in values)
