"""The files in format_1/ are as a fleet of format 1 wrote them. Never write them again."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from scripted import CREDENTIAL_S, application, execute, standing
from stub_fleet import key_of

from rfwarden.core.errors import InputError
from rfwarden.fleet.protocol import Token
from rfwarden.fleet.sensor.membership import load_membership
from rfwarden.fleet.server import registry, runs
from rfwarden.fleet.server.audit import verified_entries
from rfwarden.fleet.server.folder import Fleet
from rfwarden.fleet.server.releases import rollback
from rfwarden.fleet.server.status import status
from rfwarden.store.keys import save_key

FORMAT_1 = Path(__file__).parent / "format_1"


@pytest.fixture
def old(tmp_path):
    with closing(sqlite3.connect(tmp_path / "fleet.sqlite")) as connection:
        connection.executescript((FORMAT_1 / "fleet.sql").read_text())
    save_key(key_of("fleet"), tmp_path / "signing.key")
    return Fleet(tmp_path)


def test_a_state_of_format_1_opens_whole(old):
    found = status(old)
    (north,), (refusal,), (record,) = found.sensors, found.refusals, found.rounds
    assert (found.address, found.rounds_finished, found.version, found.versions) == ("192.0.2.7:8443", 1, 2, [1, 2])
    assert (north.name, north.standing, north.labels, north.epsilon) == ("north", "good", ["bell"], 3)
    assert standing(old, "north").key == key_of("north").public_key().public_bytes_raw()
    assert (refusal.reason, record.admitted, record.duration_s) == ("expired plan", ("north",), 2.5)
    with old.database.transaction() as connection:
        run = runs.latest_run(connection)
    charter, state = run.announcement.charter, runs.load_state(old, run)
    assert (charter.private, charter.blueprint.labels, charter.settings.training.rounds) == (True, ("bell",), 20)
    assert (state.shared.weights["head.bias"].tolist(), state.shared.velocity.tolist()) == ([1.5], [0.25])


def test_its_tokens_models_and_log_go_on(old):
    token = Token.parse((FORMAT_1 / "token.txt").read_text())
    assert registry.enrol(old, application(token), CREDENTIAL_S).sensor == "desk"
    rollback(old)
    assert (old.folder / "model.rfw").read_bytes() == b"first model"
    with old.database.transaction() as connection:
        assert len(list(verified_entries(connection, token.pins.signing_key))) == 12


def test_a_membership_of_format_1_opens_whole(old):
    membership = load_membership(FORMAT_1)
    assert (membership.pins, membership.sensor, membership.role) == (old.setup.pins, "north", "contribute")
    assert (membership.terms.data, membership.terms.epsilon, membership.terms.unit_s) == (Path("/srv/captures"), 3, 0.5)


def test_a_newer_format_is_refused(old, tmp_path):
    execute(old, "PRAGMA user_version = 2")
    with pytest.raises(InputError, match="has format 2"):
        Fleet(tmp_path)
    text = (FORMAT_1 / "membership.json").read_text().replace('"format_version": 1', '"format_version": 2')
    (tmp_path / "membership.json").write_text(text)
    with pytest.raises(InputError, match="newer rfwarden"):
        load_membership(tmp_path)
