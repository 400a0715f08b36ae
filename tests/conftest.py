import json
import shlex
from dataclasses import dataclass

import pytest

from leakbound._cli import main


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out, parse_constant=pytest.fail)

    def assert_refused(self, *words):
        assert (self.code, self.out, self.err.count("\n")) == (2, "", 1)
        for word in words:
            assert word in self.err


@pytest.fixture
def cli(capsys):
    def run(line):
        return Outcome(main(shlex.split(line)), *capsys.readouterr())

    return run
