import json
import sys
from dataclasses import dataclass

import pytest

from rfwarden.cli import main


@dataclass(frozen=True)
class Outcome:
    status: int
    out: str
    err: str

    @property
    def objects(self):
        return [json.loads(line) for line in self.out.splitlines()]

    def assert_refused(self, subject, cause, remedy):
        """One message with all three parts, in that order, and status 2."""
        (message,) = [line for line in self.err.splitlines() if line.startswith("error: ")]
        rest = message
        for part in (str(subject), cause, remedy):
            assert part in rest, message
            rest = rest.split(part, 1)[1]
        assert self.status == 2


@pytest.fixture
def rfwarden(tmp_path, monkeypatch, capsys):
    """Runs the command in this process, in tmp_path. Whatever would print a traceback fails the test."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["rfwarden", *map(str, arguments)])
        with pytest.raises(SystemExit) as caught:
            main()
        return Outcome(caught.value.code, *capsys.readouterr())

    return run
