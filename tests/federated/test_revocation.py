from dataclasses import replace

import numpy as np
from stub_fleet import BLUEPRINT, LAYOUT, WEIGHTS, key_of, signed

from rfwarden.federated.admission import Exchange, Gate, Member
from rfwarden.federated.messages import Reason, Task
from rfwarden.federated.payload import Payload, encode
from rfwarden.federated.run_config import RunConfig
from rfwarden.federated.settings import Settings


def test_an_admitted_update_is_dropped_if_its_sensor_is_revoked_before_the_round_ends():
    members = {name: Member(key_of(name).public_key()) for name in ("early", "late")}
    schema = RunConfig(blueprint=BLUEPRINT, settings=Settings()).payload_schema(Task.TRAIN, LAYOUT.size)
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
