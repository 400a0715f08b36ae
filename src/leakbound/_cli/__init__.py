"""The command line. Exit 0 is success, 1 a budget or limit exceeded, 2 bad input."""

import sys
import warnings
from collections.abc import Sequence
from typing import Annotated

import typer

from leakbound._cli import ledger
from leakbound._cli.account import account
from leakbound._cli.audit import audit
from leakbound._cli.calibrate import calibrate
from leakbound._cli.convert import convert
from leakbound._cli.dpsgd import dpsgd
from leakbound._cli.options import flag
from leakbound._cli.output import say
from leakbound._cli.release import release
from leakbound._errors import BadValue, BudgetExceeded, LeakboundError, WideBoundsWarning

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
for command in (dpsgd, account, calibrate, convert, audit, release):
    app.command()(command)
app.add_typer(ledger.app, name="ledger")


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"leakbound {version('leakbound')}")
        raise typer.Exit


@app.callback()
def _leakbound(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Certified bounds on what a release of private data can leak."""


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", WideBoundsWarning)
        code = _run(arguments or ["--help"])
    for message in dict.fromkeys(str(warning.message) for warning in caught if code != 2):
        say(f"warning: {message}")
    return code


def _run(arguments: Sequence[str]) -> int:
    try:
        return app(arguments, prog_name="leakbound", standalone_mode=False) or 0
    except typer.TyperException as error:
        say(f"error: {error.format_message().rstrip('.')}; see --help")
    except BudgetExceeded as error:
        say(f"error: {error}")
        return 1
    except LeakboundError as error:
        if isinstance(error, BadValue) and not error.place:
            say(f"error: {flag(error.name)} {error.problem}")
        else:
            say(f"error: {error}")
    return 2
