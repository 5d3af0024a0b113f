import pytest

from rfwarden.fleet.processes import log_to_stderr
from rfwarden.fleet.server.state import create_fleet


@pytest.fixture
def fleet(tmp_path):
    """Never served, so nothing connects to its address."""
    return create_fleet(tmp_path / "site", "127.0.0.1:8443")


@pytest.fixture
def logged(capsys):
    """A function that returns what the fleet has logged, as the command line prints it."""
    log_to_stderr()
    return lambda: capsys.readouterr().err
