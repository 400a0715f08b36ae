"""Flags and groups of flags that commands share, each declared once."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Group, Parameter

from leakbound._cli.values import file, number, switch, text, word
from leakbound._core.errors import BadArgument, BadValue
from leakbound._core.files import require_replaceable
from leakbound._core.levels import Level, level_from_keys
from leakbound._core.neighbors import RELATIONS, Neighbors, neighbors_from_keys

PAGES = (".html", ".htm")


def command(name: str, *, help: str | None = None, epilogue: str | None = None) -> App:
    """A command, or a group of commands. Without `help`, it has its function's docstring."""
    return App(
        name=name,
        help=help,
        help_epilogue=epilogue,
        help_flags="--help",
        version_flags=(),
        group_arguments=Group("Arguments", sort_key=0),
        group_parameters=Group("Options", sort_key=1),
    )


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def section(title: str) -> Parameter:
    """Makes flags of a dataclass's fields, and lists them under this title in the help."""
    return Parameter(name="*", group=Group(title, sort_key=2))


Tolerance = Annotated[Any, number("The relative gap allowed between lower and upper bounds.")]
PlanPath = Annotated[Path, file("A TOML or JSON plan.")]
ReportPath = Annotated[Path | None, file("Also write a report, as one HTML file.")]
Title = Annotated[str | None, text("TEXT", "The report's heading.")]
AsJson = Annotated[bool, switch("Print JSON instead of text."), Parameter(name="--json")]
Encoding = Annotated[str | None, text("NAME", "The encoding, if it is not UTF-8, such as cp1250.")]


@section("Privacy level")
@dataclass(frozen=True, kw_only=True)
class LevelFlags:
    epsilon: Annotated[Any, number("The epsilon of pure DP, or of (epsilon, delta)-DP.")] = None
    delta: Annotated[Any, number("The delta of (epsilon, delta)-DP.")] = None
    rho: Annotated[Any, number("The rho of zero-concentrated DP (zCDP).")] = None
    mu: Annotated[Any, number("The mu of Gaussian DP (GDP).")] = None
    order: Annotated[Any, number("The order of Renyi DP, often written alpha.")] = None
    divergence: Annotated[Any, number("The Renyi divergence at that order.")] = None

    def __bool__(self) -> bool:
        return bool(given(**vars(self)))

    def level(self) -> Level:
        return level_from_keys(given(**vars(self)), flag)


@section("Neighboring data sets")
@dataclass(frozen=True, kw_only=True)
class NeighborFlags:
    neighbors: Annotated[str, word("How they differ.", RELATIONS)] = "add_remove"
    unit: Annotated[str, text("NAME", "The privacy unit, such as person.")] = "row"

    def relation(self) -> Neighbors:
        return neighbors_from_keys(vars(self), Neighbors.add_remove())


@section("Reading a matrix")
@dataclass(frozen=True, kw_only=True)
class MatrixFlags:
    labels: Annotated[
        str | None, text("NAME", "Its labels, if in doubt: none, rows, columns or both.")
    ] = None
    decimal: Annotated[str | None, text("MARK", 'The decimal mark, if in doubt: "." or ",".')] = (
        None
    )
    encoding: Encoding = None


def given(**flags: Any) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}


def one_of(**flags: object) -> None:
    """Refuse unless exactly one of these flags was given."""
    present = [flag(name) for name in given(**flags)]
    if len(present) > 1:
        raise BadArgument(f"{' and '.join(present)} conflict; give only one of them")
    if not present:
        raise BadArgument(f"give {' or '.join(flag(name) for name in flags)}")


def require_report(path: Path | None, title: str | None, inputs: Sequence[Path]) -> None:
    require_output("report", path, PAGES, inputs)
    if title is not None and path is None:
        raise BadValue("title", "is for a report; give --report too")


def require_output(
    name: str, path: Path | None, suffixes: Sequence[str], inputs: Sequence[Path | None]
) -> None:
    """Refuse, before any work, a file that cannot be written or that would replace an input."""
    if path is None:
        return
    if path.suffix.lower() not in suffixes:
        raise BadValue(
            name, f"must be a file name that ends in {' or '.join(suffixes)}, got {path}"
        )
    folder = os.path.dirname(os.path.realpath(path))
    if not os.path.isdir(folder) or os.path.isdir(path):
        raise BadValue(name, f"{path} cannot be written: it must be a file in a folder that exists")
    if not os.access(folder, os.W_OK):
        raise BadValue(name, f"{path} cannot be written: its folder is read-only")
    try:
        require_replaceable(path, *inputs)
    except BadArgument as error:
        raise BadValue(name, str(error)) from None
