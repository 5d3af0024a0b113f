"""A short crash test, with a real server and a scripted sensor. test_crashes.py has the long ones."""

from contextlib import suppress

import httpx
from scripted import Scripted, repeating

from rfwarden.federated.messages import Task
from rfwarden.fleet.loopback import SERVER, Site
from rfwarden.fleet.server.approvals import approve
from rfwarden.fleet.server.state import verified_entries

PARTS = ("coordinator", "gateway", "superlink")


def test_a_server_that_is_killed_in_a_round_resumes_from_its_checkpoint(tmp_path):
    def step(asked):
        plans.append(asked.plan)
        if (asked.plan.task, asked.plan.round) == (Task.TRAIN, 2) and not killed:
            killed.extend(site.processes(SERVER)[part] for part in PARTS)
            for process in killed:
                process.kill()
        return asked.update(1e-3)

    def has_trained_three_rounds():
        with suppress(httpx.HTTPError):  # while the server is down
            sensor.answer(step)
        return site.status().rounds_finished >= 3

    plans, killed = [], []
    with Site(tmp_path) as site:
        site.init('network.trained = "top"\naggregation.rule = "mean"\n')
        site.serve()
        sensor = Scripted(site.fleet, "north", ("left", "right"))
        approve(site.fleet, None)
        with repeating(sensor.hello, 0.5):
            site.wait(lambda: sensor.node_id)
            site.wait(has_trained_three_rounds)
    trained, found = [plan for plan in plans if plan.task is Task.TRAIN], site.status()
    assert [plan.round for plan in trained[:4]] == [0, 1, 2, 2]
    assert len({plan.base_model for plan in trained[:3]}) == 3
    assert (trained[3].run, trained[3].base_model) == (trained[2].run, trained[2].base_model)
    assert [each.round for each in found.rounds if each.task is Task.TRAIN][:3] == [0, 1, 2]
    with site.fleet.database.transaction() as connection:
        entries = [entry.details for _, entry in verified_entries(connection, site.fleet.setup.pins.signing_key)]
    assert [each["round"] for each in entries if each.get("task") == "train"] == list(range(found.rounds_finished))
    assert all(f"The {part} process ended with status -9. Restarting it." in site.log(SERVER) for part in PARTS)
    assert "Traceback" not in site.log(SERVER)
