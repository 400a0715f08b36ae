"""The flags that name a leakage measure and a prior, and say how a channel is read."""

import inspect
import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from cyclopts import Parameter

from leakbound import flow
from leakbound._cli.flow.prior_file import parse_probabilities, read_prior
from leakbound._cli.options import MatrixFlags, given, section
from leakbound._cli.values import file, number, switch, text, word
from leakbound._core import checks
from leakbound._core.errors import BadValue
from leakbound._core.fields import Keys
from leakbound._data.files.grid import number as read_number
from leakbound.flow._channels.labelled import sum_tolerance
from leakbound.flow._channels.matrix_file import Holds, read_matrix
from leakbound.flow._measures.means import ARITHMETIC, Average

_MEASURES: dict[str, Callable[..., flow.Measure]] = {
    "bayes": flow.Bayes,
    "shannon": flow.Shannon,
    "guessing": flow.Guessing,
    "arimoto": flow.Arimoto,
    "sibson": flow.Sibson,
    "alpha_beta": flow.AlphaBeta,
    "lift": flow.Lift,
    "local_dp": flow.LocalDP,
    "any_gain": flow.AnyGain,
    "gain": lambda gain, mean=ARITHMETIC, outer_mean=None: flow.Gain(
        gain, mean=mean, outer_mean=outer_mean
    ),
    "loss": lambda loss, mean=ARITHMETIC, outer_mean=None: flow.Loss(
        loss, mean=mean, outer_mean=outer_mean
    ),
    "soft_guess": flow.SoftGuess,
    "information_gain": flow.InformationGain,
}
_MEANS = {"power": flow.PowerMean, "exponential": flow.ExponentialMean}
_MEAN = re.compile(r"(power|exponential)(?:_?mean)?(?:[:=](.*)|\((?:power=|rate=)?(.*)\))")
"""Also as Python writes it, which is how an error names it."""
_FILES: dict[str, Holds] = {"gain": "payoffs", "loss": "payoffs", "metric": "distances"}
_IMPLIED = {"gain": "gain", "loss": "loss", "metric": "local_dp", "alpha": "alpha_beta"}
"""The measure that a flag selects if --measure is not given."""

ChannelPath = Annotated[
    Path, file("The channel's matrix, as a CSV, TSV or xlsx file."), Parameter(name="CHANNEL")
]
Prior = Annotated[
    str | None,
    text("LIST|FILE", "The attacker's prior on the secrets, such as 0.9,0.1. By default, uniform."),
]
Gain = Annotated[
    Path | None, file("A gain function: a row for each guess, a column for each secret.")
]
Metric = Annotated[Path | None, file("For local_dp: distances between secrets (metric privacy).")]
WorstCase = Annotated[bool, switch("For the worst output, instead of on average.")]
Bits = Annotated[bool, switch("Use bits instead of nats.")]
Tolerance = Annotated[Any, number("The absolute error allowed in the answer.")]


@section("Reading a matrix")
@dataclass(frozen=True, kw_only=True)
class ChannelFlags(MatrixFlags):
    normalize: Annotated[bool, switch("Divide each row, and any prior, by its sum.")] = False
    transpose: Annotated[bool, switch("The file has a column for each secret.")] = False

    def load(self, path: Path) -> flow.Channel:
        return flow.Channel.load(path, **vars(self))


@section("Leakage measure")
@dataclass(frozen=True, kw_only=True)
class MeasureFlags:
    measure: Annotated[str | None, word("The measure, by default bayes.", _MEASURES)] = None
    order: Annotated[Any, number("For arimoto, sibson or local_dp: from 0 to inf.")] = None
    alpha: Annotated[Any, number("For alpha_beta: from 1 to inf.")] = None
    beta: Annotated[Any, number("For alpha_beta: from 1 to inf.")] = None
    tries: Annotated[Any, number("For bayes: how many guesses the attacker has.")] = None
    gain: Gain = None
    loss: Annotated[
        Path | None, file("A loss function: a row for each guess, a column for each secret.")
    ] = None
    metric: Metric = None
    span: Annotated[bool, switch("For any_gain: each guess's gains differ by 1 at most.")] = False
    mean: Annotated[
        str | None,
        text(
            "KIND:NUMBER",
            "For gain, loss, any_gain, soft_guess or information_gain: the Kolmogorov-Nagumo mean "
            "over the secrets, as power:POWER or exponential:RATE.",
        ),
    ] = None
    outer_mean: Annotated[
        str | None, text("KIND:NUMBER", "The mean over the outputs; by default the same.")
    ] = None

    @property
    def files(self) -> list[Path | None]:
        return [self.gain, self.loss, self.metric]

    def chosen(self, reading: MatrixFlags, usual: str = "bayes") -> tuple[flow.Measure, Keys]:
        """The measure, and its name and flags as keys of the output."""
        flags = given(**vars(self) | {"measure": None, "span": self.span or None})
        implied = (name for key, name in _IMPLIED.items() if key in flags)
        name = checks.choice("measure", self.measure or next(implied, usual), _MEASURES)
        wanted = inspect.signature(_MEASURES[name]).parameters
        for key in sorted(flags.keys() - wanted.keys()):
            takers = [
                n for n, kind in _MEASURES.items() if key in inspect.signature(kind).parameters
            ]
            raise BadValue(
                key, f"does not go with --measure {name}; it is for {' or '.join(takers)}"
            )
        for key, parameter in wanted.items():
            if key not in flags and parameter.default is parameter.empty:
                raise BadValue(key, f"is needed for --measure {name}")
        files = {
            key: read_matrix(
                flags[key],
                holds,
                labels=reading.labels,
                decimal=reading.decimal,
                encoding=reading.encoding,
            )
            for key, holds in _FILES.items()
            if key in flags
        }
        means = {key: _mean(key, flags[key]) for key in ("mean", "outer_mean") if key in flags}
        measure = _MEASURES[name](**flags | files | {key: at[0] for key, at in means.items()})
        texts = {key: str(flags[key]) for key in files} | {key: at[1] for key, at in means.items()}
        shown = {
            key: texts.get(key) or getattr(measure, key, None) or float(value)
            for key, value in flags.items()
        }
        return measure, {"kind": name, **shown}


def _mean(name: str, typed: str) -> tuple[Average, str]:
    """The mean, and its spelling in the output."""
    if found := _MEAN.fullmatch("".join(typed.lower().split())):
        kind, digits = found[1], found[2] or found[3] or ""
        with suppress(ArithmeticError, ValueError, BadValue):
            value = float(Fraction(digits) if "/" in digits else digits)
            return _MEANS[kind](value), f"{kind}:{value!r}".removesuffix(".0")
    raise BadValue(name, f"must be like power:0.5 or exponential:-1, got {typed[:40]!r}")


def prior_path(typed: str | None) -> Path | None:
    """The file that --prior names. A list of numbers may be too long even to look up."""
    return Path(typed) if typed and os.path.isfile(typed) else None


def parse_prior(typed: str | None, reading: MatrixFlags, normalize: bool) -> Any:
    if typed is None:
        return None
    cells = re.split(r"\s*;\s*" if ";" in typed else r"\s*,\s*|\s+", typed.strip("[]() "))
    if len(cells) > 1 and read_number(cells[0]) is not None:
        prior: Any = parse_probabilities(cells, reading.decimal, ";" if ";" in typed else ",")
    else:
        prior = read_prior(Path(typed), reading.decimal, reading.encoding)
    values = np.array(list(prior.values()) if isinstance(prior, dict) else prior)
    total = float(values.sum())
    if not (0 < total < np.inf and (normalize or abs(total - 1) <= sum_tolerance(values))):
        raise BadValue("prior", f"sums to {total:.12g}, not 1; --normalize divides it by its sum")
    shares = (values / total).tolist()
    return dict(zip(prior, shares, strict=True)) if isinstance(prior, dict) else shares
