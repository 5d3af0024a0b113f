import pytest

from rfwarden.fleet.server.state import create_fleet


@pytest.fixture
def fleet(tmp_path):
    """Never served, so nothing connects to its address."""
    return create_fleet(tmp_path / "site", "127.0.0.1:8443")
