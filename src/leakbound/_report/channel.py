"""The report on a channel: its vulnerability, leakage and capacity."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from leakbound import flow
from leakbound._accounting.guarantee import ignoring_width
from leakbound._core import checks
from leakbound._core.errors import BadValue
from leakbound._core.fields import Keys
from leakbound._numerics.power_mean import logs_of
from leakbound._numerics.rounding import Floats
from leakbound._report.page import Report, data_url
from leakbound.flow._channels.channel import posteriors, prior_for
from leakbound.flow._outputs import is_logarithm, leakiest_first, output_leakages
from leakbound.flow._units import Unit

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_CELLS, _MOST_OUTPUTS = 16, 50


@dataclass(frozen=True)
class ChosenMeasure:
    measure: flow.Measure
    additive: bool = False
    worst_case: bool = False
    name: str = ""


_LIFT = ChosenMeasure(flow.Lift(), name="Log lift")
_USUAL = {
    ChosenMeasure(flow.Bayes(), name="Bayes"): (
        "Min-entropy leakage: the log of the factor by which one guess gets likelier to be right."
    ),
    ChosenMeasure(flow.Shannon(), name="Shannon"): (
        "The mutual information of the secret and the output."
    ),
    ChosenMeasure(flow.Sibson(order=2), name="Sibson, order 2"): (
        "Between the average and the worst case."
    ),
    _LIFT: (
        "The log of the most that one output multiplies a secret's probability by. "
        "Its capacity is the epsilon of local differential privacy."
    ),
}


def channel_report(
    channel: flow.Channel, prior: object, measure: flow.Measure | None, additive: bool, bits: bool
) -> "ChannelReport":
    if measure is None and additive is False:
        return ChannelReport({"": channel}, prior, bits)
    measure = flow.Bayes() if measure is None else measure
    # What does not fit the channel is refused here, and not when the page is first shown.
    flow.leakage(channel, prior, measure, additive=additive)
    name = re.sub(r" at 0x\w+|\.0\b|^<|>$", "", repr(measure))
    return ChannelReport(
        {"": channel}, prior, bits, (), ChosenMeasure(measure, additive, name=name)
    )


class ChannelReport(Report):
    _kind, _template = "Leakage report", "channel.html"

    def __init__(
        self,
        channels: Mapping[str, flow.Channel],
        prior: object,
        bits: bool,
        findings: Sequence[tuple[str, str]] = (),
        chosen: ChosenMeasure | None = None,
    ) -> None:
        """`findings` are the answer of the command that asked for the page."""
        self._channels, self._findings, self._is_uniform = channels, findings, prior is None
        self._priors = {name: prior_for(channel, prior) for name, channel in channels.items()}
        self._unit = Unit(checks.instance("bits", bits, bool, "true or false"))
        self._chosen = chosen

    def figures(self) -> dict[str, "Figure"]:
        return self._figures(next(iter(self._channels)))

    def _figures(self, name: str) -> dict[str, "Figure"]:
        from leakbound._report import figures

        channel, prior = self._channels[name], self._priors[name]
        orders = np.geomspace(0.1, 100, 25 if channel.matrix.size < 10**5 else 7).tolist()
        with ignoring_width():
            most = [flow.capacity(channel, flow.Sibson(order=at), tolerance=1e-4) for at in orders]
        lines = {"Capacity, at any prior": [self._unit.bounds(bounds).upper for bounds in most]}
        for kind in (flow.Sibson, flow.Arimoto):
            values = [flow.leakage(channel, prior, kind(order=order)) for order in orders]
            lines[f"{kind.__name__}, at this prior"] = list(map(self._unit.value, values))
        return {
            "matrix": figures.heat_map(channel.matrix),
            "orders": figures.by_order(orders, lines, self._unit.name),
        }

    def _keys(self) -> Keys:
        return {
            "name": next(iter(self._channels)) if len(self._channels) == 1 else "",
            "findings": self._findings,
            "unit": self._unit.name,
            "prior": "the uniform prior" if self._is_uniform else "the given prior",
            "channels": [self._section(name) for name in self._channels],
        }

    def _section(self, name: str) -> Keys:
        channel, prior = self._channels[name], self._priors[name]
        meanings = [*_USUAL.items()]
        if chosen := self._chosen:
            key = chosen.measure, chosen.additive, chosen.worst_case
            same = [row for row in meanings if (row[0].measure, False, False) == key]
            chosen = same[0][0] if same else chosen
            first = same[0] if same else (chosen, _meaning(chosen))
            meanings = [first, *(row for row in meanings if row not in same)]
        measures = [{"meaning": text, **self._row(channel, prior, one)} for one, text in meanings]
        corner = channel.matrix[:_MOST_CELLS, :_MOST_CELLS].tolist()
        return {
            "name": name,
            "shape": channel.matrix.shape,
            "outputs": channel.outputs[:_MOST_CELLS],
            "rows": list(zip(channel.secrets, prior.tolist(), corner, strict=False)),
            "is_cut": max(channel.matrix.shape) > _MOST_CELLS,
            "guess": flow.vulnerability(channel, prior),
            "measures": measures,
            "images": {key: data_url(figure) for key, figure in self._figures(name).items()},
            **self._each_output(channel, prior, chosen or _LIFT),
        }

    def _unit_of(self, chosen: ChosenMeasure) -> Unit:
        return self._unit if is_logarithm(chosen.measure, chosen.additive) else Unit(False)

    def _row(self, channel: flow.Channel, prior: Floats, chosen: ChosenMeasure) -> Keys:
        """A ratio of negative values can leave either figure undefined, and the other not."""
        unit, measure = self._unit_of(chosen), chosen.measure
        form: Keys = {"additive": chosen.additive, "worst_case": chosen.worst_case}
        row: Keys = {"name": chosen.name, "leakage": None, "capacity": None}
        with suppress(BadValue):
            row["leakage"] = unit.value(flow.leakage(channel, prior, measure, **form))
        with suppress(BadValue), ignoring_width():
            row["capacity"] = unit.bounds(flow.capacity(channel, measure, **form)).upper
        return row

    def _each_output(self, channel: flow.Channel, prior: Floats, chosen: ChosenMeasure) -> Keys:
        found = output_leakages(channel, prior, chosen.measure, chosen.additive)
        inners, unit = posteriors(channel.matrix, prior)[2], self._unit_of(chosen)
        secrets, rows = channel.secrets, []
        for at in leakiest_first(found)[:_MOST_OUTPUTS]:
            favoured = np.argmax(logs_of(inners[at]) - np.log(np.where(prior > 0, prior, 1.0)))
            leakage = found[at].leakage
            rows.append(
                vars(found[at])
                | {
                    "leakage": leakage and unit.value(leakage),
                    "secret": secrets[favoured],
                    "before": prior[favoured],
                    "after": inners[at, favoured],
                }
            )
        is_in_unit = is_logarithm(chosen.measure, chosen.additive)
        return {
            "each_output": rows,
            "unlisted": len(found) - len(rows),
            "by": chosen.name,
            "scale": f"in {unit.name}" if is_in_unit else "as a difference",
        }


def _meaning(chosen: ChosenMeasure) -> str:
    text = "The chosen measure" + (", for the worst output" if chosen.worst_case else "")
    if is_logarithm(chosen.measure, chosen.additive):
        return f"{text}."
    return f"{text}. It is additive: a difference in its own units, and no logarithm."
