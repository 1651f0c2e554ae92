import logging
import signal
import sys

import pytest

from opkit.recipes import cli


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Runs `opkit` in tmp_path, and returns its exit status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(logging, "basicConfig", lambda **_: None)
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def opkit(command):
        monkeypatch.setattr(sys, "argv", ["opkit", *command.split()])
        with pytest.raises(SystemExit) as exit_info:
            cli.main()
        return exit_info.value.code or 0, *capsys.readouterr()

    yield opkit
    logging.getLogger("opkit.recipes.reconstruction").setLevel(logging.NOTSET)  # as `demo` found it


@pytest.fixture
def assert_refused(run, tmp_path):
    """One line that holds `message`, a failing status, and no file touched."""

    def contents():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    def check(command, message):
        before = contents()
        status, _, err = run(command)
        assert status != 0
        assert err.count("\n") == 1
        assert message in err
        assert contents() == before

    return check
