from dataclasses import replace

import numpy as np
from stub_fleet import BLUEPRINT, LAYOUT, WEIGHTS, key_of, signed

from rfwarden.core.messages import Reason, Task
from rfwarden.core.settings import Settings
from rfwarden.rounds.charter import Charter
from rfwarden.rounds.exchange import Exchange
from rfwarden.trust.gate import Gate, Member
from rfwarden.updates.payload import Payload, encode


def test_an_admitted_update_is_dropped_if_its_sensor_is_revoked_before_the_round_ends():
    members = {name: Member(key_of(name).public_key()) for name in ("early", "late")}
    form = Charter(blueprint=BLUEPRINT, settings=Settings()).form(Task.TRAIN, LAYOUT.size)
    claims = {"loss": np.zeros(1), "accuracy": np.zeros(1)}
    content, plans = encode(Payload(np.ones(3, int), claims, np.zeros(LAYOUT.size, np.float32)), form.codec), []

    class Transport:
        now, awaited = staticmethod(lambda: 0.0), staticmethod(lambda plan: True)

        def send(self, plan, tensors):
            plans.append(plan)

        def receive(self, until):
            if plans[0].sensor == "late":
                members["early"] = replace(members["early"], barred=Reason.REVOKED)
            return signed(plans.pop(0), content)

    exchange = Exchange("run", Settings().federation, Gate(members), Transport())
    exchange.issue(0, Task.TRAIN, members, WEIGHTS, form)
    answers = exchange.gather(0, Task.TRAIN)
    assert (list(answers.payloads), answers.record.refused) == (["late"], (("early", Reason.REVOKED),))
