"""The text, JSON and report that the commands about channels share."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from pathlib import Path

from leakbound import flow
from leakbound._cli.output import Row, print_result
from leakbound._core.fields import Keys
from leakbound._report.channel import ChannelReport, ChosenMeasure

_MOST_LISTED = 8


def channel_keys(channel: flow.Channel | flow.ChannelEstimate) -> Keys:
    return {"secrets": channel.secrets, "outputs": channel.outputs, "matrix": channel.matrix}


def described(keys: Keys, *, additive: bool = False, worst_case: bool = False) -> str:
    (_, kind), *others = keys.items()
    settings = (
        key if value is True else f"{key} {str(value).removesuffix('.0')}" for key, value in others
    )
    forms = {"additive": additive, "for the worst output": worst_case}
    return ", ".join([kind, *settings, *(form for form, is_asked in forms.items() if is_asked)])


def listed(secrets: Sequence[Hashable], probabilities: Iterable[float]) -> str:
    pairs = zip(secrets, probabilities, strict=True)
    return some([f"{share:.6g} on {secret}" for secret, share in pairs if share])


def some(items: Sequence[object]) -> str:
    shown = ", ".join(map(str, items[:_MOST_LISTED]))
    return f"{shown}, ..." if len(items) > _MOST_LISTED else shown


def finish(
    as_json: bool,
    result: Keys,
    rows: list[Row],
    report: Path | None,
    channels: Mapping[str, flow.Channel],
    prior: object,
    bits: bool,
    details: Sequence[Row] = (),
    measure: ChosenMeasure | None = None,
) -> None:
    """`details` are printed only, and are too long for the report's summary."""
    if report:
        ChannelReport(channels, prior, bits, rows, measure).save(report)
    print_result(as_json, result, [*rows, *details])
