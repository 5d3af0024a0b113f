"""A fleet's runs, taken step by step on its state, without a server."""

from scripted import CREDENTIAL_S, standing
from stub_fleet import WEIGHTS

from rfwarden.federated.messages import RoundRecord, Task
from rfwarden.federated.settings import Settings
from rfwarden.federated.state import RunState
from rfwarden.fleet.protocol import Hello
from rfwarden.fleet.server import registry, runs
from rfwarden.fleet.server.runs import next_run

NAMES = ("east", "north", "west")


def latest(fleet):
    with fleet.database.transaction() as connection:
        return runs.latest_run(connection)


def begin(fleet, present=NAMES):
    runs.begin_run(fleet, *next_run(fleet, latest(fleet), present, "0" * 32)[:2])
    return latest(fleet)


def end(fleet):
    run = latest(fleet)
    with fleet.database.transaction() as connection:
        runs.end_run(connection, fleet, run, "released version 1", run.contributors)


def commit(fleet, admitted=(), refused=()):
    run, state = latest(fleet), RunState.new(WEIGHTS, Settings())
    state.progression.rounds_finished = run.rounds_finished + 1
    record = RoundRecord(run.rounds_finished, Task.TRAIN, NAMES, admitted, refused, (), {}, {}, 1)
    runs.commit(fleet, run, state, [record])
    return record


def offer(fleet, name, **changes):
    sensor = standing(fleet, name)
    registry.greet(fleet, sensor, Hello(offer=sensor.offer.model_copy(update=changes)), CREDENTIAL_S)
