from dataclasses import replace

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from rfwarden.core.errors import InputError
from rfwarden.core.examples import ExampleSet
from rfwarden.core.messages import Reason, Refusal, Task, digest
from rfwarden.core.settings import FederationSettings, Settings
from rfwarden.rounds.coordinator import Coordinator
from rfwarden.rounds.participant import Participant
from rfwarden.rounds.transport import InProcess
from rfwarden.trust.gate import Gate
from rfwarden.trust.keys import sign_update

STEPS = {"north": 1.0, "south": 3.0}
KEYS = {name: Ed25519PrivateKey.from_private_bytes(name.encode().ljust(32)) for name in STEPS}
WEIGHTS = {"body": np.zeros(4, np.float32)}


class Stepper:
    """A trainer that adds a constant."""

    def __init__(self, step):
        self.step = step
        self.rows = []

    def train(self, weights, examples, rows, plan):
        self.rows.append(rows.tolist())
        return {name: value + self.step for name, value in weights.items()}


class Fleet:
    """Two honest sensors, reached through `route`, which a test may replace."""

    def __init__(self, model, steps=STEPS, **limits):
        front_end, rng = model.manifest.front_end, np.random.default_rng(0)
        self.now = 0.0
        self.trainers = {name: Stepper(step) for name, step in steps.items()}
        participants = {}
        # Only north holds label 0, and only south label 2.
        for (name, trainer), labels in zip(self.trainers.items(), ([0, 1], [1, 2]), strict=True):
            examples = ExampleSet(
                rng.normal(size=(8, *front_end.image_shape)).astype(np.float16),
                rng.normal(size=(8, front_end.signature_size)).astype(np.float32),
                np.tile(labels, 4),
                np.arange(8) >= 6,
            )
            participants[name] = Participant(KEYS[name], model.manifest, examples, trainer)
        self.route = self.honest = InProcess(participants).exchange
        self.gate = Gate({name: key.public_key() for name, key in KEYS.items()})
        settings = Settings(federation=FederationSettings(**limits))
        self.coordinator = Coordinator("run", model.manifest, settings, self.gate, self, lambda: self.now)

    def exchange(self, plans, tensors):
        return self.route(plans, tensors)

    def round(self, number=0):
        weights = self.coordinator.train_round(number, WEIGHTS, np.random.default_rng(number))
        return weights, self.coordinator.records[-1]


def test_a_round_averages_the_sensors_and_trains_on_nothing_held_out(model):
    fleet = Fleet(model)
    weights, record = fleet.round()
    assert weights["body"].tolist() == [2.0] * 4
    assert (record.admitted, record.refused) == (("north", "south"), ())
    assert fleet.trainers["north"].rows == [[0, 1, 2, 3, 4, 5]]


def assert_all_refused(fleet, reason):
    weights, record = fleet.round()
    assert digest(weights) == digest({"body": np.zeros(4, np.float32)})
    assert (record.admitted, record.refused) == ((), (("north", reason), ("south", reason)))
    fleet.route = fleet.honest
    assert fleet.round(1)[1].admitted == ("north", "south")


def test_an_update_changed_on_the_way_moves_nothing(model):
    fleet = Fleet(model)
    fleet.route = lambda *sent: [replace(u, payload=u.payload[:-1] + b"\1") for u in fleet.honest(*sent)]
    assert_all_refused(fleet, Reason.BAD_SIGNATURE)


def test_work_on_a_model_changed_on_the_way_moves_nothing(model):
    fleet = Fleet(model)
    fleet.route = lambda plans, tensors: fleet.honest(plans, {name: value + 1 for name, value in tensors.items()})
    assert_all_refused(fleet, Reason.WRONG_BASE)


def test_signed_nonsense_moves_nothing(model):
    fleet = Fleet(model)
    fleet.route = lambda plans, _: [sign_update(KEYS[plan.sensor], plan, b"nonsense") for plan in plans]
    assert_all_refused(fleet, Reason.MALFORMED)


def test_a_late_update_moves_nothing(model):
    fleet = Fleet(model, plan_lifetime_s=10)

    def slow(*sent):
        fleet.now += 11
        return fleet.honest(*sent)

    fleet.route = slow
    assert_all_refused(fleet, Reason.EXPIRED)


def test_an_update_held_back_from_an_earlier_attempt_moves_nothing(model):
    fleet, held = Fleet(model), []
    fleet.route = lambda *sent: held.extend(fleet.honest(*sent)) or []
    assert fleet.round()[1].admitted == ()
    fleet.route = lambda *_: held
    assert_all_refused(fleet, Reason.NO_OPEN_PLAN)


def test_an_update_sent_twice_counts_once(model):
    fleet = Fleet(model)
    fleet.route = lambda plans, tensors: fleet.honest([*plans, plans[0]], tensors)
    weights, record = fleet.round()
    assert weights["body"].tolist() == [2.0] * 4
    assert record.refused == (("north", Reason.NO_OPEN_PLAN),)


def test_one_diverged_sensor_does_not_stop_the_other(model):
    weights, record = Fleet(model, {"north": 1.0, "south": np.nan}).round()
    assert weights["body"].tolist() == [1.0] * 4
    assert record.refused == (("south", Reason.NOT_FINITE),)


def test_a_transport_that_fails_leaves_no_plan_open(model):
    fleet, held = Fleet(model), []

    def broken(*sent):
        held.extend(fleet.honest(*sent))
        raise ConnectionError

    fleet.route = broken
    with pytest.raises(ConnectionError):
        fleet.round()
    with pytest.raises(Refusal, match=Reason.NO_OPEN_PLAN):
        fleet.gate.answer(held[0], 0.0)


def test_a_round_may_ask_only_some_sensors(model):
    fleet = Fleet(model, sensors_per_round=1)
    assert {fleet.round(number)[1].admitted for number in range(8)} == {("north",), ("south",)}


def test_the_closing_rounds_name_a_label_whose_only_holder_is_silent(model):
    fleet = Fleet(model)
    fleet.route = lambda plans, tensors: fleet.honest(plans[:1], tensors)
    with pytest.raises(InputError, match="label 'tyre'"):
        fleet.coordinator.close(1, model.weights, "test")
    assert fleet.coordinator.records[-1].task is Task.STATISTICS
