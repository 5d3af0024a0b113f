"""One private run of three real sensors, which meets one fault after another."""

import time
from collections import Counter
from contextlib import contextmanager, suppress

import psutil
import pytest
from remotes import KNOWN, record, scanned

from rfwarden.federated.messages import Reason, Task
from rfwarden.fleet.loopback import SERVER, Site
from rfwarden.fleet.server.approvals import approve
from rfwarden.fleet.server.state import verified_entries
from rfwarden.model.file import load_model
from rfwarden.privacy.accountant import budget
from rfwarden.privacy.ledger import Ledger

pytestmark = pytest.mark.faults
SENSORS, ROUNDS, EPSILON = ("east", "north", "west"), 36, 100
OPENING, ROUND, CLOSING = 0.09, 0.56 / ROUNDS, 0.35  # shares of the budget


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("crashes"), relayed=True) as site:
        site.init(f"[training]\nrounds = {ROUNDS}\n[fleet]\nabsent_after_s = 30\n")
        site.serve()
        for name in SENSORS:
            for label in KNOWN:
                record(site.folder / "data" / name / label / name, [label] * 10)
            site.join(name, site.folder / "data" / name, EPSILON, unit_s=0.1)
            site.run(name)
        site.wait(lambda: all("Connected" in site.log(name) for name in SENSORS))
        approve(site.fleet, None)
        site.wait(lambda: site.status().rounds_finished)
        site.relay.upward_delay_s = 0.1  # or the run would be over before the last fault
        yield site


def spent(site, name):
    return Ledger(site.folder / name / "ledger").most_spent() / budget(EPSILON)


def trained(site):
    return [each for each in site.status().rounds if each.task is Task.TRAIN and each.admitted]


def wait_for_a_round_of(site, names):
    before = len(trained(site))
    site.wait(lambda: any(each.admitted == names for each in trained(site)[before:]))


def assert_accounts_are_right(site):
    rounds, found = trained(site), site.status()
    assert [each.round for each in rounds] == list(range(len(rounds)))
    assert (found.run, {each.standing for each in found.sensors}) == (1, {"good"})
    assert {reason for each in found.rounds for _, reason in each.refused} <= {Reason.EXPIRED}
    with site.fleet.database.transaction() as connection:
        entries = [entry.details for _, entry in verified_entries(connection, site.fleet.setup.pins.signing_key)]
    assert set(Counter((e["sensor"], e["round"]) for e in entries if e.get("task") == "train").values()) == {1}
    for name in SENSORS:  # each update was paid for, and none twice
        paid = (spent(site, name) - OPENING - CLOSING * bool(found.outcome)) / ROUND
        assert sum(name in each.admitted for each in rounds) - 1e-6 < paid < len(trained(site)) + 1 + 1e-6
        assert "Traceback" not in site.log(name)
    assert "Traceback" not in site.log(SERVER)


@contextmanager
def in_mid_round(site):
    """East and north have paid for their updates of the open round, and west is frozen. Gives west's process."""
    wait_for_a_round_of(site, SENSORS)
    west = site.processes("west")["sensor"]
    west.suspend()
    try:
        answered = "train plan of round {} in".format
        site.wait(lambda: all(answered(site.status().rounds_finished + 1) in site.log(n) for n in SENSORS[:2]))
        before, paid = site.status().rounds, [spent(site, name) for name in SENSORS[:2]]
        yield west
    finally:
        with suppress(psutil.NoSuchProcess):
            west.resume()
    wait_for_a_round_of(site, SENSORS)
    assert site.status().rounds[: len(before)] == before
    assert all(spent(site, name) >= earlier for name, earlier in zip(SENSORS, paid, strict=False))
    assert_accounts_are_right(site)


def test_sensors_are_killed_before_and_after_they_answer(site):
    with in_mid_round(site) as west:
        west.kill()
        site.processes("east")["sensor"].kill()


@pytest.mark.parametrize("part", ["coordinator", "superlink", "gateway"])
def test_a_part_of_the_server_is_killed(site, part):
    with in_mid_round(site):
        site.processes(SERVER)[part].kill()
    assert f"The {part} ended with status -9" in site.log(SERVER)


def test_serve_is_killed_and_leaves_no_child(site):
    with in_mid_round(site):
        parts, command = site.processes(SERVER), site.commands.pop(SERVER)
        assert len(parts) == 4
        command.kill()
        command.wait()
        site.wait(lambda: not any(map(is_alive, parts.values())))
        assert not site.status().serving
        site.serve()


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def test_rounds_go_on_without_a_hung_sensor_and_take_it_back(site):
    with in_mid_round(site):
        wait_for_a_round_of(site, SENSORS[:2])


def test_a_partition_of_two_minutes(site):
    with in_mid_round(site) as west:
        site.relay.is_cut, before = True, site.status().rounds_finished
        west.resume()
        time.sleep(120)
        site.relay.is_cut = False
        assert site.status().rounds_finished <= before + 1


def test_the_run_ends_within_its_budget_in_a_model_that_every_sensor_gets(site):
    site.relay.upward_delay_s = 0
    assert site.wait(lambda: site.status().outcome) == "released version 1"
    site.wait(lambda: all("Installed model version 1" in site.log(name) for name in SENSORS))
    assert_accounts_are_right(site)
    assert site.status().rounds_finished == ROUNDS
    assert max(spent(site, name) for name in SENSORS) <= 1 + 1e-9
    model = load_model(site.folder / "west/fleet/model.rfw")
    assert model.manifest.epsilon == EPSILON
    assert tuple(each.verdict.nearest for each in scanned(model, record(site.folder / "fresh", KNOWN))) == KNOWN
