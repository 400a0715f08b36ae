"""`flow leakage` and `flow capacity`: a channel's leakage at one prior, and at the worst."""

import warnings
from dataclasses import replace
from itertools import islice
from typing import Annotated

from leakbound import flow
from leakbound._cli.flow import flags
from leakbound._cli.flow.answers import described, finish, listed, some
from leakbound._cli.flow.flags import ChannelFlags, MeasureFlags
from leakbound._cli.options import PAGES, AsJson, ReportPath, require_output
from leakbound._cli.output import Row, bounds_text, labelled
from leakbound._cli.values import Switch, switch
from leakbound._core import checks
from leakbound._core.errors import BadValue, WideBoundsWarning
from leakbound._core.fields import Keys
from leakbound._numerics.bounds import text_up
from leakbound._report.channel import ChosenMeasure
from leakbound.flow._channels.channel import prior_for
from leakbound.flow._measures.base import BeliefMeasure, is_in_nats, is_uncertainty
from leakbound.flow._outputs import OutputLeakage, is_logarithm, leakiest_first, output_leakages
from leakbound.flow._questions import DEFAULT_TOLERANCE, warn_if_wide
from leakbound.flow._units import Unit

_Additive = Annotated[bool, switch("Additive leakage: the difference, not the log of the ratio.")]
_MOST_OUTPUTS = 20


def leakage(
    path: flags.ChannelPath,
    /,
    *,
    prior: flags.Prior = None,
    measure: MeasureFlags = MeasureFlags(),
    additive: _Additive = False,
    worst_case: flags.WorstCase = False,
    bits: flags.Bits = False,
    reading: ChannelFlags = ChannelFlags(),
    report: ReportPath = None,
    as_json: AsJson = False,
) -> None:
    """Compute a channel's leakage at a given prior.

    Leakage is the log of the factor by which seeing the output improves the
    attacker's position. For bayes, that is the probability of guessing the secret.
    Each output's own leakage follows: that is pointwise leakage.

    For example:
      leakbound flow leakage examples/survey.csv --report survey.html
      leakbound flow leakage examples/survey.csv --prior 0.9,0.1 \\
        --measure arimoto --order 2 --bits
      leakbound flow leakage examples/survey.csv --measure soft_guess \\
        --mean power:0.5 --outer-mean power:2
    """
    require_output("report", report, PAGES, [path, *measure.files, flags.prior_path(prior)])
    chosen, keys = measure.chosen(reading)
    channel, belief = reading.load(path), flags.parse_prior(prior, reading, reading.normalize)
    result, unit, rows = _heading(channel, chosen, keys, additive, worst_case, bits)
    value = unit.value(
        flow.leakage(channel, belief, chosen, additive=additive, worst_case=worst_case)
    )
    result |= {"leakage": value, "prior": prior_for(channel, belief)}
    rows = [("Leakage", f"{value:.6g} {result['log_unit'] or ''}"), *rows]
    rows.append(("Prior", "uniform" if prior is None else listed(channel.secrets, result["prior"])))
    details: list[Row] = []
    if isinstance(chosen, BeliefMeasure):
        found, scale = (
            flow.vulnerability(channel, belief, chosen),
            unit.in_nats if is_in_nats(chosen) else 1,
        )
        values = {key: getattr(found, key) / scale for key in ("prior", "posterior", "worst_case")}
        result["vulnerability"] = values
        result["strategy"] = [
            {"output": output, "guess": list(guess.values()) if isinstance(guess, dict) else guess}
            for output, guess in found.strategy.items()
        ]
        text = "prior {prior:.6g}, posterior {posterior:.6g}, worst output {worst_case:.6g}"
        rows.append(
            ("Uncertainty" if is_uncertainty(chosen) else "Vulnerability", text.format(**values))
        )
        if not isinstance(found.prior_guess, dict):
            guesses = [f'{guess} on seeing "{output}"' for output, guess in found.strategy.items()]
            rows.append(("Best guess", some(guesses)))
        elif isinstance(chosen, flow.SoftGuess | flow.InformationGain):
            guesses = [
                f'seeing "{output}": {listed(channel.secrets, guess.values())}'
                for output, guess in islice(found.strategy.items(), _MOST_OUTPUTS)
            ]
            guesses += ["..."] if len(found.strategy) > len(guesses) else []
            details += labelled("Best guess", guesses)
    outputs = result["pointwise_leakage"] = [
        replace(one, leakage=one.leakage and unit.value(one.leakage))
        for one in output_leakages(channel, belief, chosen, additive)
    ]
    details += _output_rows(outputs, result["log_unit"])
    asked = ChosenMeasure(chosen, additive, worst_case, described(keys))
    finish(as_json, result, rows, report, {path.name: channel}, belief, bits, details, asked)


def _output_rows(outputs: list[OutputLeakage], unit: str | None) -> list[Row]:
    lines = []
    for one in (outputs[at] for at in leakiest_first(outputs)[:_MOST_OUTPUTS]):
        amount = "no ratio" if one.leakage is None else f"{one.leakage:.6g} {unit or ''}".strip()
        lines.append(f'{amount} on seeing "{one.output}", with probability {one.probability:.6g}')
    if len(outputs) > len(lines):
        lines.append(f"and {len(outputs) - len(lines)} that leak no more, which --json lists")
    return labelled("Each output", lines)


def capacity(
    path: flags.ChannelPath,
    /,
    *,
    measure: MeasureFlags = MeasureFlags(),
    additive: _Additive = False,
    worst_case: flags.WorstCase = False,
    maximal: Switch = False,
    tolerance: flags.Tolerance = DEFAULT_TOLERANCE,
    bits: flags.Bits = False,
    reading: ChannelFlags = ChannelFlags(),
    report: ReportPath = None,
    as_json: AsJson = False,
) -> None:
    """Bound a channel's capacity: its most leakage at any prior.

    For example:
      leakbound flow capacity examples/survey.csv --measure shannon --bits
      leakbound flow capacity examples/survey.csv --alpha 4 --beta 2 --maximal
      leakbound flow capacity examples/survey.csv --measure any_gain \\
        --mean exponential:-1

    Args:
        maximal: Maximal leakage: also the worst over all functions of the secret.
    """
    require_output("report", report, PAGES, [path, *measure.files])
    chosen, keys = measure.chosen(reading)
    channel, belief = reading.load(path), None
    result, unit, rows = _heading(channel, chosen, keys, additive, worst_case, bits)
    width = checks.positive("tolerance", tolerance) * unit.in_nats
    if maximal and (additive or worst_case):
        raise BadValue("maximal", "is a ratio on average; leave out --additive and --worst-case")
    # The library would warn in nats.
    with warnings.catch_warnings(action="ignore", category=WideBoundsWarning):
        if maximal:
            found = flow.maximal_leakage(channel, chosen, tolerance=width)
        else:
            found = flow.capacity(
                channel, chosen, additive=additive, worst_case=worst_case, tolerance=width
            )
            belief = found.prior
            rows.append(("Worst prior", listed(channel.secrets, belief.round(9))))
    bounds = unit.bounds(found)
    if found.upper > found.lower + width:
        warn_if_wide("maximal leakage" if maximal else "capacity", bounds, width / unit.in_nats)
    result |= {"capacity": bounds, "maximal": maximal, "prior": belief}
    rows[:0] = [
        (
            "Maximal leakage" if maximal else "Capacity",
            f"at most {text_up(bounds.upper, 6)} {result['log_unit'] or ''}",
        ),
        ("", bounds_text(bounds, 10)),
    ]
    asked = ChosenMeasure(chosen, additive, worst_case, described(keys))
    finish(as_json, result, rows, report, {path.name: channel}, None, bits, measure=asked)


def _heading(
    channel: flow.Channel,
    measure: flow.Measure,
    keys: Keys,
    additive: bool,
    worst_case: bool,
    bits: bool,
) -> tuple[Keys, Unit, list[Row]]:
    has_unit = is_logarithm(measure, additive)
    unit, form = Unit(bits and has_unit), described(keys, additive=additive, worst_case=worst_case)
    result = {
        "measure": keys,
        "additive": additive,
        "worst_case": worst_case,
        "log_unit": unit.name if has_unit else None,
        "secrets": channel.secrets,
    }
    shape = (
        f"{len(channel.secrets)} secrets ({some(channel.secrets)}), {len(channel.outputs)} outputs"
    )
    return result, unit, [("Measure", form), ("Channel", shape)]
