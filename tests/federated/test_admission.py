from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from stub_fleet import LAYOUT, PLAIN, SPEC, WEIGHTS, Fleet, gate_of, key_of, signed

from rfwarden.federated.admission import Exchange, Gate, Member
from rfwarden.federated.messages import Condition, Plan, Reason, Refusal, Task, sign_update
from rfwarden.federated.payload import Payload, encode
from rfwarden.federated.run_config import RunConfig
from rfwarden.federated.settings import Settings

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


STEPS = {"a": 0.0, "b": 0.0, "slow": 6.0}


def with_straggler(**limits):
    """The slow sensor takes three and a half times as long."""
    conditions = {"slow": Condition(1 - 1 / 3.5, link_bytes_per_s=1e6 / 3.5)}
    return Fleet(STEPS, conditions=conditions, aggregation=PLAIN, federation=limits)


def test_a_synchronous_round_lasts_as_long_as_its_slowest_sensor():
    record = with_straggler().round()
    assert record.staleness == dict.fromkeys(STEPS, 0)
    assert record.duration_s == pytest.approx(3.5 * (12 / 500 + record.upload_bytes["slow"] / 1e6))


def test_the_record_counts_the_bytes_that_arrived():
    fleet, sizes = Fleet(STEPS, compression={"top_k": 0.1, "bits": 8}), {}

    def route(plan, tensors):
        update = fleet.honest(plan, tensors)
        sizes[plan.sensor] = len(update.payload)
        return [update]

    fleet.route = route
    assert fleet.round().upload_bytes == sizes
    assert max(sizes.values()) < LAYOUT.size / 2


@pytest.mark.parametrize(("exponent", "weight"), [(0, 1), (0.5, 1 / 2), (1, 1 / 4)])
def test_a_buffered_round_goes_on_and_the_straggler_counts_later_for_less(exponent, weight):
    fleet = with_straggler(buffer=2, staleness_exponent=exponent, most_stale=3)
    records = [fleet.round() for _ in range(4)]
    assert [record.staleness for record in records] == [{"a": 0, "b": 0}] * 3 + [{"a": 0, "slow": 3}]
    assert records[0].duration_s == pytest.approx(with_straggler().round().duration_s / 3.5)
    assert_allclose(fleet.vector, weight * 6 / 2)


def test_an_update_past_the_bound_is_refused_and_its_sensor_is_asked_again():
    fleet = with_straggler(buffer=2, most_stale=2)
    assert [fleet.round().refused for _ in range(5)] == [(), (), (), (("slow", Reason.STALE),), ()]
    assert not fleet.vector.any()
    assert [plan.round for plan in fleet.plans if plan.sensor == "slow"] == [0, 4]


def test_a_quick_sensor_cannot_fill_the_buffer():
    fleet = Fleet(STEPS, conditions=dict.fromkeys(("b", "slow"), Condition(0.99)), federation={"buffer": 2})
    assert [len(set(fleet.round().admitted)) for _ in range(4)] == [2] * 4
    assert sum(plan.sensor == "a" for plan in fleet.plans) == 4
    assert len(fleet.plans) == 3 + 3 * 2


def test_sensors_at_work_count_toward_those_of_a_round():
    fleet = with_straggler(buffer=1, sensors_per_round=2)
    for finished in range(6):
        fleet.round()
        assert len(fleet.plans) == 2 + finished


def test_a_sensor_that_outlasts_its_plan_is_missing():
    record = with_straggler(plan_lifetime_s=0.1).round()
    assert (record.admitted, record.missing, record.duration_s) == (("a", "b"), ("slow",), 0.1)


def test_a_refused_payload_uses_up_the_plan():
    fleet = Fleet(STEPS)
    fleet.route = lambda plan, tensors: [signed(plan, b"")] * (plan.sensor == "a") + [fleet.honest(plan, tensors)]
    record = fleet.round()
    assert (record.admitted, record.refused) == (("b", "slow"), (("a", Reason.MALFORMED), ("a", Reason.REPLAY)))


def test_a_flood_of_forgeries_does_not_hold_a_round_open():
    fleet = Fleet(STEPS, federation={"plan_lifetime_s": 10})
    fleet.route = lambda *_: []

    def flood(until):
        assert fleet.now() < 100
        fleet.link.receive(fleet.now() + 1)
        return replace(signed(fleet.plans[0], b""), signature=b"")

    fleet.receive = flood
    assert fleet.round().missing == tuple(STEPS)


def test_finalisation_asks_a_sensor_that_is_still_training_and_drops_its_update():
    fleet = with_straggler(buffer=2)
    fleet.round()
    model = fleet.finalise()
    assert {record.admitted for record in fleet.records if record.task is not Task.TRAIN} == {tuple(STEPS)}
    assert not model.weights["embedding.bias"].any()


def test_the_answer_to_a_withdrawn_plan_is_no_refusal():
    fleet = with_straggler(buffer=2)
    fleet.round()
    fleet.finalise()
    extra = sum(record.upload_bytes["slow"] - record.upload_bytes["a"] for record in fleet.records[1:])
    assert extra == fleet.records[0].upload_bytes["a"]  # so the answer did arrive
    assert [record.refused for record in fleet.records] == [()] * 6


def test_a_record_lists_those_still_at_work_as_asked():
    fleet = with_straggler(buffer=2)
    assert [(each.asked, each.admitted) for each in (fleet.round(), fleet.round())] == [(tuple(STEPS), ("a", "b"))] * 2


def test_an_admitted_update_is_dropped_if_its_sensor_is_revoked_before_the_round_ends():
    members = {name: Member(key_of(name).public_key()) for name in ("early", "late")}
    schema = RunConfig(spec=SPEC, settings=Settings()).payload_schema(Task.TRAIN, LAYOUT.size)
    claims = {"loss": np.zeros(1), "accuracy": np.zeros(1)}
    content, plans = encode(Payload(np.ones(3, int), claims, np.zeros(LAYOUT.size, np.float32)), schema.codec), []

    class Transport:
        now, awaited = staticmethod(lambda: 0.0), staticmethod(lambda plan: True)

        def send(self, plan, tensors):
            plans.append(plan)

        def receive(self, until):
            if plans[0].sensor == "late":
                members["early"] = replace(members["early"], barred=Reason.REVOKED)
            return signed(plans.pop(0), content)

    exchange = Exchange("run", Settings().federation, Gate(members), Transport())
    exchange.issue(0, Task.TRAIN, members, WEIGHTS, schema)
    answers = exchange.gather(0, Task.TRAIN)
    assert (list(answers.payloads), answers.record.refused) == (["late"], (("early", Reason.REVOKED),))
