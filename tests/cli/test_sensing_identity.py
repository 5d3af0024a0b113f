import numpy as np
import pytest

from rfwarden import simulate as sim
from rfwarden.recordings import write_sigmf

SERIAL = "[red]A\x1b[2J"
SHOWN = r"[red]A\x1b[2J"


@pytest.fixture(scope="module")
def air(tmp_path_factory):
    """A drone's legacy advertisements, each with one of its messages."""
    emitter = sim.broadcast("bluetooth-legacy", sim.Flight(SERIAL), np.random.default_rng(0), 2426e6, period_s=0.01)
    samples = sim.Scene(4e6, 2426.5e6, 0.12, (sim.Source(emitter, 20),)).samples()
    return write_sigmf(tmp_path_factory.mktemp("identity") / "air", samples / 64, 4e6, 2426.5e6)


def test_a_scan_shows_one_drone_with_its_joined_identity_as_text(rfwarden, air):
    [track] = rfwarden("scan", air, "--json", "--tracks").objects
    assert (track["label"], track["confirmed"], track["identity"]["serial"]) == ("remote-id", True, SHOWN)
    assert f"serial {SHOWN}, at 47.00050 8.00050, 50 m up, operator at 47.00000 8.00000" in rfwarden("scan", air).out


def test_watch_alerts_once_and_keeps_no_samples_unless_the_serial_is_allowed(rfwarden, air, tmp_path):
    out = rfwarden("watch", air, "--home", tmp_path).out
    assert (out.count("remote-id (drone) appeared"), SHOWN in out, "\x1b" in out) == (1, True, False)
    assert not list(tmp_path.rglob("*.sigmf-data"))
    (tmp_path / "policy.toml").write_text(f"allowed_serials = ['{SHOWN.lower()}']")
    allowed = rfwarden("watch", air, "--home", tmp_path, "--policy", "policy.toml")
    assert (allowed.status, "remote-id" in allowed.out) == (0, False)


def test_a_droneid_alert_has_no_clip_from_which_to_read_the_user_id(rfwarden, tmp_path):
    emitter = sim.broadcast("droneid", sim.Flight("1WNB01"), np.random.default_rng(0), 2429.5e6)
    samples = sim.Scene(11e6, 2429.5e6, 0.04, (sim.Source(emitter, 20),)).samples()
    out = rfwarden(
        "watch", write_sigmf(tmp_path / "air", samples / 64, 11e6, 2429.5e6), "--home", tmp_path / "home"
    ).out
    assert out.count("dji-droneid (drone) appeared") == 1
    assert not list((tmp_path / "home").rglob("*.sigmf-data"))
