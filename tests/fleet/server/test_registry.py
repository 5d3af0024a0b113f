import time
from dataclasses import replace

import pytest
from planned import begin
from scripted import CREDENTIAL_S, application, enrolled, execute, standing

from rfwarden.core.errors import InputError
from rfwarden.federated.admission import Gate
from rfwarden.federated.credentials import new_key
from rfwarden.federated.messages import Reason, Refusal
from rfwarden.fleet.protocol import Hello
from rfwarden.fleet.server import registry
from rfwarden.fleet.server.approvals import approve, permitted, withdraw
from rfwarden.fleet.server.registry import DAY_S, enrol, invite, revoke
from rfwarden.fleet.server.runs import Roster
from rfwarden.fleet.server.service import status


def allowed(fleet):
    with fleet.database.transaction() as connection:
        return permitted(connection)


def test_a_token_works_once_but_its_key_may_ask_again(fleet):
    token = invite(fleet, "north")
    first = application(token)
    assert enrol(fleet, first, CREDENTIAL_S) == enrol(fleet, first, CREDENTIAL_S)
    with pytest.raises(Refusal, match=Reason.USED_TOKEN):
        enrol(fleet, application(token), CREDENTIAL_S)
    assert standing(fleet, "north").key == first.key
    assert token.secret not in (fleet.folder / "fleet.sqlite").read_bytes()


@pytest.mark.parametrize("cancel", [invite, revoke])
def test_a_new_invitation_or_a_revocation_cancels_a_token(fleet, cancel):
    token = invite(fleet, "north")
    cancel(fleet, "north")
    with pytest.raises(Refusal, match=Reason.UNKNOWN_TOKEN):
        enrol(fleet, application(token), CREDENTIAL_S)


def test_a_revoked_sensor_cannot_come_back_with_its_old_token(fleet):
    first = application(invite(fleet, "north"))
    enrol(fleet, first, CREDENTIAL_S)
    revoke(fleet, "north")
    with pytest.raises(Refusal, match=Reason.REVOKED):
        enrol(fleet, first, CREDENTIAL_S)
    assert standing(fleet, "north").standing == "revoked"
    assert enrolled(fleet, "north").standing == "good"


def test_neither_a_name_nor_a_node_key_can_be_taken_over(fleet):
    node_key = new_key()
    enrolled(fleet, "north", node_key=node_key)
    with pytest.raises(InputError, match="enrolled already"):
        invite(fleet, " north ")
    with pytest.raises(Refusal, match=Reason.KEY_IN_USE):
        enrolled(fleet, "south", node_key=node_key)


@pytest.mark.parametrize("name", ["", "../x", "a\nb", "a\x1b[2J", registry.UNKNOWN, "x" * 65, "a'; --"])
def test_a_bad_name_is_refused(fleet, name):
    with pytest.raises(InputError, match="cannot be a sensor's name"):
        invite(fleet, name)


@pytest.mark.parametrize(("days_left", "days_after"), [(29.5, 29.5), (28, 30), (0.1, 30)])
def test_a_hello_renews_a_credential_daily(fleet, days_left, days_after):
    sensor = replace(enrolled(fleet, "north"), expires_at=time.time() + days_left * DAY_S)
    registry.greet(fleet, sensor, Hello(offer=sensor.offer), CREDENTIAL_S)
    assert (standing(fleet, "north").expires_at - time.time()) / DAY_S == pytest.approx(days_after, abs=0.05)


def test_an_expired_sensor_is_out_until_it_gets_a_new_token(fleet):
    enrolled(fleet, "north", "a")
    approve(fleet, None)
    execute(fleet, "UPDATE sensors SET expires_at = 1")
    assert (allowed(fleet), status(fleet).sensors[0].standing) == ({}, "expired")
    enrolled(fleet, "north", "a")
    assert allowed(fleet) == {"north": {"a"}}


def test_a_label_is_approved_for_those_that_offer_it_now(fleet):
    for name, labels in (("north", "ab"), ("south", "bc")):
        enrolled(fleet, name, labels)
    assert approve(fleet, ["b"], "north") == [("b", "north")]
    with pytest.raises(InputError, match="z: is not offered by any sensor"):
        approve(fleet, ["a", "z"])
    with pytest.raises(InputError, match="c: is not offered by north"):
        approve(fleet, ["c"], "north")
    assert approve(fleet, ["b"]) == [("b", "south")]
    enrolled(fleet, "west", "b")
    assert allowed(fleet) == {"north": {"b"}, "south": {"b"}, "west": set()}
    assert [each.awaiting_approval for each in status(fleet).sensors] == [["a"], ["c"], ["b"]]


def test_three_approved_holders_let_a_newcomer_in_for_as_long_as_they_stay(fleet):
    for name in "123":
        enrolled(fleet, name, "a")
    approve(fleet, None)
    enrolled(fleet, "new", "ab")
    assert allowed(fleet)["new"] == {"a"}
    revoke(fleet, "1")
    assert allowed(fleet) == {"2": {"a"}, "3": {"a"}, "new": set()}


def test_the_gate_sees_approvals_and_a_revocation_at_once(fleet):
    enrolled(fleet, "north", "ab")
    enrolled(fleet, "listener", "a", role="receive")
    assert approve(fleet, ["a", "b"]) == [("a", "north"), ("b", "north")]
    run = begin(fleet)
    withdraw(fleet, "b")
    gate = Gate(Roster(fleet, run))
    assert (gate.sensors, gate.member("north").labels.tolist()) == (["north"], [True, False])
    revoke(fleet, "north")
    for name, reason in (("north", Reason.REVOKED), ("listener", Reason.WRONG_ROLE), ("x", Reason.UNKNOWN_SENSOR)):
        with pytest.raises(Refusal, match=reason):
            gate.member(name)
