"""The files in format_1/ are as a fleet of format 1 wrote them. Never write them again."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from planned import latest
from scripted import CREDENTIAL_S, application, execute, standing
from stub_fleet import key_of

from rfwarden.core.arrays import digest
from rfwarden.core.errors import InputError
from rfwarden.core.labels import Kind
from rfwarden.federated.credentials import save_key
from rfwarden.fleet.protocol import Token
from rfwarden.fleet.sensor.membership import load_membership
from rfwarden.fleet.server import registry, runs
from rfwarden.fleet.server.approvals import approve
from rfwarden.fleet.server.releases import rollback
from rfwarden.fleet.server.runs import Roster, is_superseded
from rfwarden.fleet.server.service import status
from rfwarden.fleet.server.state import Fleet, verified_entries
from rfwarden.model.file import load_model, model_from_bytes, pack

FORMAT_1 = Path(__file__).parent / "format_1"


def restored(folder, name):
    with closing(sqlite3.connect(folder / "fleet.sqlite")) as connection:
        connection.executescript((FORMAT_1 / name).read_text())
    save_key(key_of("fleet"), folder / "signing.key")
    (folder / "settings.toml").touch()
    return Fleet(folder)


@pytest.fixture
def old(tmp_path):
    return restored(tmp_path, "fleet.sql")


@pytest.fixture
def mixed(tmp_path):
    """Only north has a budget, and only it holds tyre. One private run has been released, and a second has opened."""
    return restored(tmp_path, "mixed.sql")


def test_a_private_run_of_format_1_goes_on_and_the_next_asks_for_consent(mixed):
    run, found = latest(mixed), status(mixed)
    assert (execute(mixed, "PRAGMA user_version"), found.version, run.number) == ([(2,)], 1, 2)
    assert not is_superseded(mixed, run)
    assert sorted(Roster(mixed, run)) == ["north", "south"]
    assert [each.labels for each in found.sensors] == [["bell", "gate", "tyre"], ["bell", "gate"]]
    assert "north (epsilon 3)" in found.awaiting_consent[0]


def test_a_released_model_of_format_1_stays_until_a_kind_changes(mixed):
    ((content,),) = execute(mixed, "SELECT content FROM models")
    approve(mixed, None)
    assert (mixed.folder / "model.rfw").read_bytes() == content
    approve(mixed, (), stated={"bell": Kind.HARMLESS})
    before, after = model_from_bytes(content), load_model(mixed.folder / "model.rfw")
    assert (before.manifest.harmless, after.manifest.harmless, after.manifest.epsilon) == ((), ("bell",), 3)
    assert digest(pack(after.weights, after.gallery)) == digest(pack(before.weights, before.gallery))


def test_a_state_of_format_1_opens_whole(old):
    found = status(old)
    (north,), (refusal,), (record,) = found.sensors, found.refusals, found.rounds
    assert (found.address, found.rounds_finished, found.version, found.versions) == ("192.0.2.7:8443", 1, 2, [1, 2])
    assert (north.name, north.standing, north.labels, north.epsilon) == ("north", "good", ["bell"], 3)
    assert standing(old, "north").key == key_of("north").public_key().public_bytes_raw()
    assert (refusal.reason, record.admitted, record.duration_s) == ("expired plan", ("north",), 2.5)
    with old.database.transaction() as connection:
        run = runs.latest_run(connection)
    config, state = run.announcement.config, runs.load_state(old, run)
    assert (config.private, config.spec.labels, config.settings.training.rounds) == (True, ("bell",), 20)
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
    execute(old, "PRAGMA user_version = 3")
    with pytest.raises(InputError, match="has format 3"):
        Fleet(tmp_path)
    text = (FORMAT_1 / "membership.json").read_text().replace('"format_version": 1', '"format_version": 2')
    (tmp_path / "membership.json").write_text(text)
    with pytest.raises(InputError, match="newer rfwarden"):
        load_membership(tmp_path)
