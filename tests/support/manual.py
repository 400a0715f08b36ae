"""The guides, and the programs and commands that they show.

A `python` block runs with the core alone, and a `py` block needs an extra. So does a command that
reaches an engine. `.ci/released.py` sets MANUAL_ROOT to run the guides of an earlier revision.
"""

import os
import re
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]
ROOT = Path(os.environ.get("MANUAL_ROOT", REPOSITORY))
PAGES = [
    ROOT / "README.md",
    *sorted(ROOT.glob("docs/*.md")),
    *sorted(ROOT.glob("docs/papers/*.md")),
]
SCRIPTS = sorted((ROOT / "examples").glob("*.py"))
_FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", flags=re.DOTALL | re.MULTILINE)


def fences(page):
    """The language and the text of each block."""
    return _FENCE.findall(page.read_text("utf-8"))


def blocks(page, language):
    return [text for found, text in fences(page) if found == language]


def pages_with(language):
    return [page for page in PAGES if blocks(page, language)]


def shell_lines(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [line.partition(" #")[0].strip() for line in lines if line.strip()]


def reaches_an_engine(line):
    return line.startswith("PGPASSWORD=") or "--engine" in line


def core_commands(page):
    lines = [line for line in shell_lines(page) if line.startswith("leakbound ")]
    return [line.removeprefix("leakbound ") for line in lines if not reaches_an_engine(line)]


def engine_commands(page):
    return [line for line in shell_lines(page) if reaches_an_engine(line)]


def shown_words():
    """Each name that the guides spell as code, and each in the examples. `-` reads as `_`."""
    code = [path.read_text("utf-8") for path in (*SCRIPTS, *(ROOT / "examples").glob("*.toml"))]
    for page in PAGES:
        if page.name != "architecture.md":
            code += [text for _, text in fences(page)]
            code += re.findall("`([^`]+)`", _FENCE.sub("", page.read_text("utf-8")))
    text = re.sub('"""(?s:.*?)"""', "", "\n".join(code))
    return {word.replace("-", "_") for word in re.findall(r"\w+(?:-\w+)*", text)}
