"""What holds for every command: its help, and that a flag's value is what was typed."""

import inspect
import re
import runpy
import shlex

import pytest

import leakbound
from leakbound import _cli
from leakbound.flow._channels.matrix_file import LABELS
from manual import REPOSITORY
from surface import commands, subcommands

COMMANDS = {name.removeprefix("leakbound"): command for name, command in commands()}


@pytest.fixture(autouse=True)
def eighty_columns(monkeypatch, tmp_path):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", COMMANDS)
def test_the_help_is_plain_and_whole(name, cli):
    command, outcome = COMMANDS[name], cli(f"{name} --help")
    assert (outcome.code, outcome.err) == (0, "")
    assert not re.search("\x1b|\u2026", outcome.out)
    # A line that had to be wrapped would read raggedly, and break an example.
    for line in inspect.cleandoc(command.help).partition("Args:")[0].splitlines():
        assert line in outcome.out
    for inner in subcommands(command).values():
        assert inner.help.splitlines()[0] in outcome.out
    if command.default_command:
        for one in command.assemble_argument_collection(parse_docstring=True):
            assert one.children or one.parameter.help, one.name


def test_the_help_names_the_field_and_explains_regret(cli):
    assert "differential privacy" in cli("").out.lower()
    for name in ("dpsgd", "account", "convert"):
        assert "Regret is no further leak" in cli(f"{name} --help").out
    assert all(word in cli("flow leakage --help").out for word in LABELS)


@pytest.mark.parametrize("name", COMMANDS)
def test_the_installation_check_reads_every_command_from_the_help(name, cli):
    listed_in = runpy.run_path(str(REPOSITORY / ".ci/install.py"))["commands_in"]
    assert listed_in(cli(f"{name} --help").out) == list(subcommands(COMMANDS[name]))


def test_the_version(cli):
    assert cli("--version").out == f"leakbound {leakbound.__version__}\n"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("dpsg", ["dpsgd"]),
        ("ledger", ["needs a command"]),
        ("flow leak", ["leakage"]),
        ("account", ["PLAN is missing"]),
        ("convert --mu 1 2", ["'2' is one word too many"]),
        ("convert --mu 1/0 --delta 0.1", ["'1/0' is not a number"]),
        ("convert --mu inf/inf --delta 0.1", ["'inf/inf' is not a number"]),
        ("convert --mu -inf --delta 0.1", ["got -inf"]),
        ("account a.toml b.toml", ["b.toml"]),
        ("calibrate a.toml --epsilon 1", ["--solve is missing"]),
        ("convert --mu", ["--mu needs a value"]),
        ("convert --mu none --delta 0.1", ["--mu", "not a number"]),
        ("convert --mu 1 --delta 0.1 --no-json", ["--no-json"]),
        ("convert --mu 1 '--[b]\x1b[2J'", [r"--[b]\x1b[2J"]),
    ],
)
def test_bad_usage_is_one_line(line, words, cli):
    cli(line).assert_refused(*words)


@pytest.mark.parametrize(
    "text",
    ["none", "null", "", "-", "-99", "[1]", '{"a": 1}', "[red]a[/]", ":smile:", "a=b", "true"],
)
def test_text_is_taken_as_typed(text):
    line = ["flow", "estimate", "none", "--secret", text, f"--observation={text}"]
    _, bound, _ = _cli.application("flow").parse_args([*line, "--missing", text, "--sheet", text])
    given = bound.arguments
    assert (str(given["data"]), given["secret"], given["observation"]) == ("none", text, text)
    assert (given["reading"].missing, given["reading"].sheet) == ([text], text)


@pytest.mark.parametrize(
    "line",
    [
        "ledger charge a.db --epsilon 0.1 --name --json",
        "ledger init b.db --epsilon 1 --unit --json",
        "release plan.toml --ledger a.db --table --dry-run",
        "flow table a.csv --quasi-identifiers a --missing --no-header",
    ],
)
def test_a_flag_with_no_value_does_not_swallow_the_next(line, cli, tmp_path):
    cli("ledger init a.db --epsilon 1")
    cli(line).assert_refused(f"{line.split()[-2]} needs a value")
    assert cli("ledger show a.db --json").json["charges"] == []
    assert not (tmp_path / "b.db").exists()


def test_an_equals_sign_takes_any_value():
    line = ["release", "plan.toml", "--table=--", "--output=-a.csv", "--output", "none"]
    given = _cli.application("release").parse_args(line)[1].arguments
    assert (given["table"], list(map(str, given["output"]))) == ("--", ["-a.csv", "none"])


def test_a_name_is_shown_as_typed_however_narrow_the_terminal(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    name = "[red]:smile:[/] " + "long " * 40 + "name"
    cli("ledger init null --epsilon 1")
    shown = cli(f"ledger charge null --name {shlex.quote(name)} --epsilon 0.123456789").out
    assert f"{name}  epsilon = 0.123456789\n" in shown


def test_the_last_value_of_a_flag_wins(cli):
    assert cli("convert --mu 1 --mu 2 --delta 1e-5 --json --json").json["given"] == {"mu": 2}
    for words, expected in (
        ("--drop-last --no-drop-last", False),
        ("--no-drop-last --drop-last", True),
    ):
        _, bound, _ = _cli.application("dpsgd").parse_args(f"dpsgd {words}")
        assert bound.arguments["drop_last"] is expected
