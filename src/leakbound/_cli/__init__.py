"""The command line. Exit 0 is success, 1 a budget or limit exceeded, 2 bad input."""

import sys
import warnings
from collections.abc import Sequence
from typing import Annotated

import typer

from leakbound._cli.dpsgd import dpsgd
from leakbound._cli.options import flag
from leakbound._errors import BadValue, LeakboundError, WideBoundsWarning

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
app.command()(dpsgd)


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
    with warnings.catch_warnings():
        warnings.simplefilter("default", WideBoundsWarning)
        warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
        try:
            return app(arguments or ["--help"], prog_name="leakbound", standalone_mode=False) or 0
        except typer.TyperException as error:
            _say(f"error: {error.format_message().rstrip('.')}; see --help")
        except BadValue as error:
            _say(f"error: {flag(error.name)} {error.problem}")
        except LeakboundError as error:
            _say(f"error: {error}")
    return 2


def _say(message: str) -> None:
    print(" ".join(message.split()), file=sys.stderr)
