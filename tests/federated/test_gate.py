from dataclasses import replace

import pytest
from stub_fleet import gate_of, key_of

from rfwarden.federated.messages import Plan, Reason, Refusal, Task, sign_update

NORTH, SOUTH, OUTSIDER = map(key_of, ("north", "south", "outsider"))
PLAN = Plan("run", 3, "north", Task.TRAIN, "base", expires_at=100.0, nonce="nonce")
HONEST = sign_update(NORTH, PLAN, b"payload")


@pytest.fixture
def gate():
    gate = gate_of(["north", "south"])
    gate.open(PLAN)
    return gate


def reason(gate, update, now=0.0):
    with pytest.raises(Refusal) as caught:
        gate.answer(update, now)
    return caught.value.reason


def test_a_plan_is_answered_once(gate):
    assert gate.answer(HONEST, 0.0) == PLAN
    assert reason(gate, HONEST) is Reason.REPLAY


@pytest.mark.parametrize(
    "change",
    [
        {"sensor": "south"},
        {"run": "other"},
        {"round": 4},
        {"base_model": "other"},
        {"nonce": "other"},
        {"payload": b"paylode"},
        {"signature": b""},
        {"signature": bytes(64)},
    ],
    ids=lambda change: next(iter(change)),
)
def test_the_signature_covers_every_field(gate, change):
    assert reason(gate, replace(HONEST, **change)) is Reason.BAD_SIGNATURE
    assert gate.answer(HONEST, 0.0) == PLAN


@pytest.mark.parametrize(
    ("key", "change", "expected"),
    [
        (OUTSIDER, {"sensor": "west"}, Reason.UNKNOWN_SENSOR),
        (OUTSIDER, {}, Reason.BAD_SIGNATURE),
        (SOUTH, {}, Reason.BAD_SIGNATURE),
        (SOUTH, {"sensor": "south"}, Reason.NO_OPEN_PLAN),
        (NORTH, {"run": "other"}, Reason.NO_OPEN_PLAN),
        (NORTH, {"round": 2}, Reason.NO_OPEN_PLAN),
        (NORTH, {"nonce": "other"}, Reason.NO_OPEN_PLAN),
        (NORTH, {"base_model": "other"}, Reason.WRONG_BASE),
    ],
)
def test_a_signed_answer_to_anything_else_is_refused(gate, key, change, expected):
    assert reason(gate, sign_update(key, replace(PLAN, **change), b"payload")) is expected
    assert gate.answer(HONEST, 0.0) == PLAN


def test_a_plan_expires(gate):
    assert reason(gate, HONEST, now=100.001) is Reason.EXPIRED
    assert gate.answer(HONEST, 100.0) == PLAN


def test_a_closed_plan_cannot_be_answered(gate):
    gate.close(PLAN)
    assert reason(gate, HONEST) is Reason.EXPIRED


def test_a_replay_is_still_refused_once_its_plan_is_forgotten(gate):
    gate.answer(HONEST, 0.0)
    for number in range(100):
        later = replace(PLAN, nonce=str(number))
        gate.open(later)
        gate.close(later)
    assert reason(gate, HONEST) is Reason.NO_OPEN_PLAN
