from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from stub_fleet import BODY, LAYOUT, OPENED, PLAIN, Fleet, examples_of, features_of, signed, sites

from rfwarden.core.errors import InputError
from rfwarden.federated.coordinator import choose
from rfwarden.federated.messages import Condition, Reason, Refusal, Task
from rfwarden.federated.state import RunState

STEPS = {"north": 1.0, "south": 3.0}


def pair(steps=STEPS, **limits):
    """Only north holds label 0, and only south label 2."""
    examples = {"north": examples_of([0, 1] * 4), "south": examples_of([1, 2] * 4, 1)}
    return Fleet(steps, examples, aggregation=PLAIN, federation=limits)


def test_a_round_averages_the_sensors_and_trains_on_nothing_held_out():
    fleet = pair()
    record = fleet.round()
    assert_allclose(fleet.vector[BODY], 2)
    assert fleet.state.shared.weights["head.bias"].tolist() == [1, 2, 3]
    assert (record.admitted, record.refused) == (("north", "south"), ())
    assert_allclose(fleet.trainers["north"].seen[0].images, fleet.examples["north"].images[:6])


def assert_all_refused(fleet, reason):
    before, record = fleet.fingerprint, fleet.round()
    assert (fleet.fingerprint, fleet.state.progression.rounds_finished) == (before, 0)
    assert (record.admitted, record.refused) == ((), (("north", reason), ("south", reason)))
    fleet.route = None
    fleet.arrivals.clear()
    assert fleet.round().admitted == ("north", "south")


def test_an_update_changed_on_the_way_moves_nothing():
    fleet = pair()
    fleet.route = lambda *sent: [replace(u := fleet.honest(*sent), payload=u.payload[:-1] + b"\1")]
    assert_all_refused(fleet, Reason.BAD_SIGNATURE)


def test_work_on_a_model_changed_on_the_way_moves_nothing():
    fleet = pair()
    fleet.route = lambda plan, tensors: [fleet.honest(plan, {name: value + 1 for name, value in tensors.items()})]
    assert_all_refused(fleet, Reason.WRONG_BASE)


def test_signed_nonsense_moves_nothing():
    fleet = pair()
    fleet.route = lambda plan, _: [signed(plan, b"nonsense")]
    assert_all_refused(fleet, Reason.MALFORMED)


def test_a_late_update_moves_nothing():
    fleet = pair(plan_lifetime_s=10)

    def slow(plan, tensors):
        fleet.link.receive(until=11)
        return [fleet.honest(plan, tensors)]

    fleet.route = slow
    before, record = fleet.fingerprint, fleet.round()
    assert (record.admitted, record.refused, record.missing) == ((), (("north", Reason.EXPIRED),), ("north", "south"))
    fleet.route = lambda *_: []
    assert fleet.round().refused == (("south", Reason.EXPIRED),)
    assert (fleet.fingerprint, fleet.state.progression.rounds_finished) == (before, 0)


def test_an_update_held_back_from_an_earlier_attempt_moves_nothing():
    fleet, held = pair(), {}
    fleet.route = lambda plan, tensors: held.update({plan.sensor: fleet.honest(plan, tensors)}) or []
    assert fleet.round().missing == ("north", "south")
    fleet.route = lambda plan, _: [held[plan.sensor]]
    assert_all_refused(fleet, Reason.EXPIRED)


def test_an_update_sent_twice_counts_once():
    fleet = pair()
    fleet.route = lambda plan, tensors: [fleet.honest(plan, tensors)] * (2 if plan.sensor == "north" else 1)
    assert fleet.round().refused == (("north", Reason.REPLAY),)
    assert_allclose(fleet.vector[BODY], 2)


def test_one_diverged_sensor_does_not_stop_the_other():
    fleet = pair({"north": 1.0, "south": np.nan})
    assert fleet.round().refused == (("south", Reason.NOT_FINITE),)
    assert_allclose(fleet.vector[BODY], 1)


def test_a_transport_that_fails_leaves_no_plan_open():
    fleet, held = pair(), []

    def broken(*sent):
        held.append(fleet.honest(*sent))
        raise ConnectionError

    fleet.route = broken
    with pytest.raises(ConnectionError):
        fleet.round()
    with pytest.raises(Refusal):
        fleet.gate.answer(held[0], 0.0)
    fleet.route = None
    assert fleet.round().admitted == ("north", "south")


@pytest.mark.parametrize("choice", ["resources", "random"])
def test_a_round_may_ask_only_some_sensors(choice):
    fleet = pair(sensors_per_round=1, choice=choice)
    assert {fleet.round().admitted for _ in range(8)} == {("north",), ("south",)}


def test_finalisation_names_a_label_whose_only_holder_is_silent():
    fleet = pair()
    fleet.route = lambda plan, tensors: [fleet.honest(plan, tensors)] * (plan.sensor == "north")
    with pytest.raises(InputError, match="label 'tyre'"):
        fleet.finalise()
    assert fleet.records[-1].task is Task.STATISTICS


def test_head_initialisation_fits_the_head_once_and_changes_nothing_else():
    fleet, fresh = Fleet(examples=sites(3, 60), spec=OPENED), examples_of(np.arange(90) % 3, 99)
    for _ in range(2):
        fleet.coordinator.initialise_head()
    assert [record.task for record in fleet.records] == [Task.STATISTICS]
    assert not fleet.vector[BODY].any()
    assert_allclose(features_of(fresh, fleet.state.shared.weights).logits.argmax(axis=1), fresh.labels)


@pytest.mark.parametrize(
    ("losses", "patience", "rounds"),
    [
        ([8, 7, 6, 5, 4, 3, 2, 1], 2, 8),
        ([8, 4, 4, 4, 1, 1, 1, 1], 2, 4),
        ([8, 4, 4, 4, 1, 1, 1, 1], None, 8),
        ([8, 4, 5, 3, 6, 6, 1, 1], 2, 6),
        ([8, 7.99, 7.98, 7.97, 1, 1, 1, 1], 3, 4),
    ],
)
def test_training_stops_once_the_median_loss_no_longer_falls(losses, patience, rounds):
    fleet = Fleet(examples=sites(3), training={"rounds": 8, "patience": patience})
    fleet.trainers["s0"].loss = fleet.trainers["s1"].loss = lambda plan: losses[plan.round]
    fleet.trainers["s2"].loss = lambda plan: 1000 / (1 + plan.round)
    while not fleet.coordinator.is_done:
        fleet.round()
    assert [record.loss for record in fleet.records] == pytest.approx(losses[:rounds])


def test_a_coordinator_goes_on_from_its_saved_state():
    def step(plan):
        return np.random.default_rng([plan.round, int(plan.sensor[1])]).normal(0.3, size=LAYOUT.size)

    steps = dict.fromkeys(sites(6), step)
    sections = {"aggregation": {"clusters": 2, "cluster_after": 2}, "federation": {"sensors_per_round": 4}}
    first = Fleet(steps, **sections)
    for _ in range(3):
        first.round()
    second = Fleet(steps, state=RunState.from_tensors(first.state.to_tensors()), **sections)
    for _ in range(2):
        assert first.round().admitted == second.round().admitted
    assert (first.fingerprint, first.state.progression) == (second.fingerprint, second.state.progression)


def test_a_network_from_scratch_has_no_head_initialisation():
    fleet = Fleet(examples=sites(3))
    fleet.coordinator.initialise_head()
    assert (fleet.plans, fleet.vector.any()) == ([], False)


WEAK = {
    "busy": Condition(cpu_load=0.7),
    "full": Condition(free_memory_bytes=3e8),
    "flat": Condition(battery=0.15),
    "far": Condition(link_bytes_per_s=3e5),
}
DEAD = Condition(0.999, 0, 0, 1e3)


def turns(conditions, count, rounds):
    waited, rng, asked = {}, np.random.default_rng(0), Counter()
    for _ in range(rounds):
        chosen = choose(conditions, waited, count, rng)
        waited = {name: waited.get(name, 0) + 1 for name in conditions.keys() - chosen}
        asked.update(chosen)
    return asked


@pytest.mark.parametrize("name", WEAK)
def test_any_scarce_resource_puts_a_sensor_last_until_it_has_waited(name):
    conditions, rng = {name: WEAK[name], "x": Condition(), "y": Condition()}, np.random.default_rng(0)
    assert choose(conditions, {name: 2}, 2, rng) == ["x", "y"]
    assert choose(conditions, {name: 3}, 1, rng) == [name]


def test_more_than_enough_gains_nothing():
    conditions = {"a": Condition(0, 1e9, 0.5), "b": Condition(), "boaster": Condition(-9, 1e30, 99, np.inf)}
    assert turns(conditions, 1, 30) == dict.fromkeys(conditions, 10)


def test_fit_sensors_are_preferred_and_none_starves():
    fleet = Fleet(examples=sites(4), conditions={"s0": DEAD}, federation={"sensors_per_round": 2})
    asked = Counter(name for _ in range(30) for name in fleet.round().admitted)
    assert 2 * asked["s0"] < min(asked["s1"], asked["s2"], asked["s3"])
    assert max(asked.values()) <= 5 * asked["s0"]


def test_a_random_choice_ignores_resources():
    fleet = Fleet(examples=sites(2), conditions={"s0": DEAD}, federation={"sensors_per_round": 1, "choice": "random"})
    assert 14 <= sum(fleet.round().admitted == ("s0",) for _ in range(40)) <= 26


def test_a_claim_that_is_no_number_gains_no_more_than_any_other_lie():
    conditions = {f"s{number}": Condition() for number in range(39)} | {"liar": Condition(cpu_load=np.nan)}
    asked = turns(conditions, 1, 400)
    assert asked.pop("liar", 0) <= 10
    assert min(asked[name] for name in conditions if name != "liar") >= 10


def test_nobody_to_choose_from():
    assert choose({}, {}, 3, np.random.default_rng(0)) == []
