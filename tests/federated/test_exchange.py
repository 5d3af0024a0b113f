from dataclasses import replace

import pytest
from numpy.testing import assert_allclose
from stub_fleet import LAYOUT, PLAIN, Fleet, signed

from rfwarden.federated.messages import Condition, Reason, Task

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


def test_closing_asks_a_sensor_that_is_still_training_and_drops_its_update():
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
