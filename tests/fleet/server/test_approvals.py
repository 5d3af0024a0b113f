"""What needs the operator's consent: private runs, a weaker model, and silence for a label."""

from dataclasses import replace

import pytest
from planned import NAMES, begin, commit, end, latest, offer
from remotes import KNOWN
from scripted import enrolled, execute

from rfwarden.core.errors import InputError
from rfwarden.core.labels import Kind
from rfwarden.fleet.sensor.sensor import Inbox
from rfwarden.fleet.server import approvals, coordinator, releases
from rfwarden.fleet.server.approvals import allow_private, approve, withdraw
from rfwarden.fleet.server.runs import Roster, Waiting, is_superseded
from rfwarden.fleet.server.service import status
from rfwarden.model.file import load_model, save_model


def with_budgets(fleet, *budgets):
    """Only west holds tyre."""
    for name, labels, epsilon in zip(NAMES, (KNOWN[:2], KNOWN[:2], KNOWN), budgets, strict=True):
        enrolled(fleet, name, labels, epsilon=epsilon)
    approve(fleet, None)


def shape(fleet, run):
    config = run.announcement.config
    assert sorted(Roster(fleet, run)) == sorted(run.contributors)
    return config.private, tuple(run.contributors), config.spec.labels


@pytest.fixture
def finish(fleet, model, monkeypatch):
    """Take a run from its start to its outcome, with a model that passes the release checks."""
    monkeypatch.setattr(coordinator, "reason_to_withhold", lambda *_: None)
    monkeypatch.setattr(coordinator, "write_round_report", lambda *_: None)

    def finish(data, made=model):
        offer(fleet, "east", edition=data.encode().hex().zfill(32))
        run = begin(fleet)
        commit(fleet, tuple(run.contributors))
        made = replace(made, manifest=made.manifest.model_copy(update={"data": data}))
        return coordinator.conclude(fleet, run, made, {}, run.contributors)

    return finish


def out(fleet, name="model.rfw"):
    return load_model(fleet.folder / name).manifest


def test_one_sensors_budget_makes_a_run_private_only_with_consent(fleet):
    with_budgets(fleet, None, None, 3)
    assert shape(fleet, begin(fleet)) == (False, NAMES[:2], KNOWN[:2])
    assert "west (epsilon 3)" in status(fleet).awaiting_consent[0]
    end(fleet)
    allow_private(fleet, 3)
    assert shape(fleet, begin(fleet)) == (True, NAMES, KNOWN)
    assert not status(fleet).awaiting_consent


def test_equal_budgets_weaken_nobody(fleet):
    with_budgets(fleet, 3, 3, 3)
    assert (shape(fleet, begin(fleet)), status(fleet).awaiting_consent) == ((True, NAMES, KNOWN), [])


@pytest.mark.parametrize(("least", "sensors"), [(3, NAMES[1:]), (0.1, NAMES)])
def test_no_budget_is_spent_before_the_operator_decides_on_a_smaller_one(fleet, least, sensors):
    with_budgets(fleet, 0.1, 3, 3)
    with pytest.raises(Waiting, match="allow-private"):
        begin(fleet)
    allow_private(fleet, least)
    assert shape(fleet, begin(fleet)) == (True, sensors, KNOWN)


def test_a_small_budget_that_comes_during_a_run_stays_out_of_it(fleet):
    with_budgets(fleet, 3, 3, 3)
    run = begin(fleet)
    commit(fleet, NAMES)
    enrolled(fleet, "south", KNOWN[:1], epsilon=0.1)
    assert shape(fleet, run) == (True, NAMES, KNOWN)


def test_consent_can_be_taken_back(fleet):
    with_budgets(fleet, 3, 3, 3)
    begin(fleet)
    allow_private(fleet, None)
    assert is_superseded(fleet, latest(fleet))
    with pytest.raises(Waiting, match="smaller than `fleet allow-private` allows"):
        begin(fleet)


def test_a_private_model_replaces_another_only_when_it_is_accepted(fleet, finish):
    with_budgets(fleet, 3, 3, 3)
    assert finish("one") == "released version 1"
    assert "held its model" in finish("two")
    assert (out(fleet).data, out(fleet, "held.rfw").data, status(fleet).version) == ("one", "two", 1)
    assert "`fleet accept FLEET_DIR`" in status(fleet).awaiting_consent[0]
    releases.discard(fleet)
    with pytest.raises(InputError, match="holds no model"):
        releases.accept(fleet)
    finish("three")
    approve(fleet, (), stated={"bell": Kind.HARMLESS})
    assert releases.accept(fleet).version == 2
    assert (out(fleet).data, out(fleet).epsilon, out(fleet).harmless) == ("three", 3, ("bell",))
    assert (status(fleet).outcome, status(fleet).awaiting_consent) == ("released version 2", [])
    assert not (fleet.folder / "held.rfw").exists()


def test_a_model_that_loses_an_approved_label_is_held(fleet, finish, model):
    other = replace(model, manifest=model.manifest.model_copy(update={"labels": ("bell", "gate", "mast")}))
    with_budgets(fleet, None, None, None)
    finish("one")
    assert finish("two") == "released version 2"
    assert "lacks the current model's tyre" in finish("three", other)
    withdraw(fleet, "tyre")
    assert (finish("four", other), status(fleet).awaiting_consent) == ("released version 3", [])


def test_a_hint_makes_a_drone_unless_the_operator_says_otherwise(fleet, finish):
    with_budgets(fleet, None, None, None)
    offer(fleet, "east", drones=KNOWN)  # it may not teach tyre
    approve(fleet, (), stated={"gate": Kind.HARMLESS})
    finish("one")
    assert [out(fleet).kind(label) for label in KNOWN] == [Kind.DRONE, Kind.HARMLESS, Kind.UNSTATED]
    offer(fleet, "east", drones=())
    finish("two")
    assert out(fleet).drones == ("bell",)


def test_the_validation_recordings_can_make_a_drone(fleet, fresh_folder, monkeypatch):
    def judged(items, labels):
        return {label: Kind.DRONE for item in items for label in item.labels if label == "tyre" and label in labels}

    monkeypatch.setattr(approvals, "judged_kinds", judged)
    fleet.setup = fleet.setup.model_copy(update={"validation": fresh_folder})
    with_budgets(fleet, 3, 3, 3)
    assert status(fleet).kinds == {"bell": Kind.UNSTATED, "gate": Kind.UNSTATED, "tyre": Kind.DRONE}


def test_marking_a_label_approves_it_for_no_further_sensor(fleet):
    with_budgets(fleet, None, None, None)
    enrolled(fleet, "south", ["tyre"])
    assert approve(fleet, (), stated={"tyre": Kind.HARMLESS}) == []


def test_a_new_kind_reaches_sensors_without_a_run_and_outlives_a_rollback(fleet, finish, tmp_path):
    def delivered():
        with fleet.database.transaction() as connection:
            (sealed,) = connection.execute("SELECT statement FROM releases ORDER BY sequence DESC").fetchone()
            inbox.accept(sealed, lambda hashed: releases.model_content(connection, hashed))
        found = {path.stem: load_model(path).manifest for path in tmp_path.glob("*.rfw")}
        return {name: (each.data, each.kind("bell")) for name, each in found.items()}

    inbox = Inbox(tmp_path, "north", fleet.setup.pins.signing_key)
    with_budgets(fleet, None, None, None)
    approve(fleet, (), stated={"bell": Kind.HARMLESS})
    finish("one")
    finish("two")
    assert delivered() == {"model": ("two", Kind.HARMLESS)}
    save_model(load_model(tmp_path / "model.rfw"), tmp_path / "personal.rfw")
    for _ in range(2):
        approve(fleet, (), stated={"bell": Kind.DRONE})
    assert delivered() == dict.fromkeys(("model", "personal"), ("two", Kind.DRONE))
    assert execute(fleet, "SELECT count(*) FROM releases") == [(3,)]
    with pytest.raises(Waiting, match="Run 2 released"):
        begin(fleet)
    releases.rollback(fleet)
    assert out(fleet).kind("bell") is Kind.DRONE
    approve(fleet, (), stated={"gate": Kind.DRONE})  # the sensor has missed the rollback itself
    assert delivered() == {"model": ("one", Kind.DRONE)}
