import time
from contextlib import suppress

import psutil
import pytest
from remotes import KNOWN, record, record_labels
from scripted import enrolled, execute

from rfwarden.fleet.loopback import SERVER, Site
from rfwarden.fleet.processes import exclusive_lock
from rfwarden.fleet.server.state import Fleet
from rfwarden.model.file import load_model


@pytest.fixture
def fleet(rfwarden, tmp_path):
    """Never served, and no test gets as far as connecting to it."""
    assert rfwarden("fleet", "init", "site", "--address", "127.0.0.1:8443").status == 0
    return Fleet(tmp_path / "site")


def test_from_nothing_to_a_model_that_scans(rfwarden, tmp_path):
    def run(*arguments):
        outcome = rfwarden(*arguments)
        assert outcome.status == 0, outcome.err
        return outcome

    def until(condition):
        def watching():
            for process in (each for name in site.commands for each in site.processes(name).values()):
                processes.add(process)
                with suppress(psutil.NoSuchProcess):
                    ends.update((each.laddr[:2], each.raddr[:2]) for each in process.net_connections())
            return condition()

        site.wait(watching)

    processes, ends, sensors = set(), set(), ("north", "south")
    (tmp_path / "c.toml").write_text("[training]\nrounds = 2\nexamples = 96\n")
    with Site(tmp_path) as site:
        run("fleet", "init", SERVER, "--address", site.address, "--config", "c.toml")
        site.serve()
        run("fleet", "join", run("fleet", "invite", SERVER, "desk", "--receive-only").out, "--home", "desk")
        for name in sensors:
            data, token = record_labels(tmp_path / "data" / name, prefix=name), run("fleet", "invite", SERVER, name).out
            run("fleet", "join", token, "--data", data, "--no-privacy", "--home", name)
        for name in (*sensors, "desk"):
            site.run(name)
        until(lambda: all("Connected" in site.log(name) for name in sensors))
        run("fleet", "approve", SERVER, "--all", "--harmless", "bell")
        until(lambda: site.status().outcome)
        (status,) = run("fleet", "status", SERVER, "--json").objects
        assert (status["outcome"], status["rounds_finished"], status["refusals"]) == ("released version 1", 2, [])
        assert {tuple(each["admitted"]) for each in status["rounds"]} == {sensors}
        until(lambda: all("Installed model version 1" in site.log(name) for name in (*sensors, "desk")))
        run("fleet", "revoke", SERVER, "desk")
        assert site.commands["desk"].wait(120) == 2
        assert "refuses this sensor: revoked" in site.log("desk")
    assert [site.commands[name].returncode for name in (SERVER, *sensors)] == [0, 0, 0]
    assert len(processes) == 4 + 3 * 2
    assert not [each for each in processes if each.is_running()]
    assert ends
    assert all(("127.0.0.1", site.port) in pair or not pair[1] for pair in ends), ends
    assert len({(tmp_path / each).read_bytes() for each in ("server/model.rfw", "north/fleet/model.rfw")}) == 1
    found = run("scan", record(tmp_path / "fresh", KNOWN), "--model", "desk/fleet/model.rfw", "--json").objects
    assert {each["nearest"] for each in found} == set(KNOWN)
    assert load_model(tmp_path / "desk/fleet/model.rfw").manifest.harmless == ("bell",)
    events = {each["event"] for each in run("fleet", "audit", SERVER, "--json").objects}
    assert events >= {"enrolled", "approved", "admitted", "released", "revoked", "refused"}


def test_only_the_owner_can_read_a_fleets_keys(fleet):
    for name in (".", "signing.key", "authority.key"):
        assert (fleet.folder / name).stat().st_mode & 0o77 == 0


@pytest.mark.parametrize("address", ["", "host", "host:0", "host:99999", "https://host:1", "::1:80", "0.0.0.0:80"])
def test_a_bad_address_is_refused_and_nothing_is_made(rfwarden, tmp_path, address):
    rfwarden("fleet", "init", "site", "--address", address).assert_refused(
        "--address", " is no", "address" if "0.0" in address else "Write"
    )
    assert not (tmp_path / "site").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("init site --address a:1", ("site", "not an empty folder", "a new one")),
        ("status nowhere", ("nowhere", "not a fleet's folder", "fleet init")),
        ("approve site", ("approve", "labels or --all", "fleet status")),
        ("revoke site nobody", ("nobody", "not a sensor", "fleet status")),
        ("rollback site", ("site", "no earlier model", "fleet status")),
        ("invite site north --hours nan", ("--hours", "cannot be nan", "Give")),
        ("run --home h", ("h", "joined no fleet", "fleet join")),
        ("join rfw1abc --home h", ("TOKEN", "cut off", "Copy all")),
        ("join TOKEN --home h", ("--data", "is needed", "DIR/label")),
        ("join TOKEN --home h --data d", ("join", "either --epsilon or --no-privacy", "Choose")),
        ("join TOKEN --home h --data d --epsilon 1 --no-privacy", ("join", "either --epsilon", "Choose")),
        ("join TOKEN --home h --data d --epsilon 1", ("ledger", "no privacy ledger", "--new-ledger")),
        ("join TOKEN --home h --data d --epsilon 1 --new-ledger", ("d", "needs about", "--unit")),
        ("join TOKEN --home h --data d --no-privacy --new-ledger", ("--new-ledger", "needs --epsilon", "Give")),
        ("offer --home h", ("h", "joined no fleet", "fleet join")),
        ("accept site", ("site", "holds no model", "fleet status")),
        ("allow-private site", ("allow-private", "--epsilon or --never", "fleet status")),
        ("allow-private site --epsilon 0", ("--epsilon", "cannot be 0", "Give")),
        ("approve site --harmless typo", ("typo", "not offered", "fleet status")),
        ("approve site --drone a --harmless a", ("a", "cannot be both", "Give")),
        ("join TOKEN --home h --data d --no-privacy --unit 1", ("--unit", "needs --epsilon", "Give both")),
    ],
)
def test_a_mistake_is_named(rfwarden, fleet, tmp_path, arguments, message):
    record(tmp_path / "d/bell/take", ["bell"])
    token = rfwarden("fleet", "invite", "site", "north").out.strip()
    rfwarden("fleet", *arguments.replace("TOKEN", token).split()).assert_refused(*message)


def test_names_and_labels_stay_text(rfwarden, fleet):
    labels = ("[bold]x[/nothing]", "007", "a'; DROP TABLE sensors; --", "caf\u00e9", "\u202eright to left")
    enrolled(fleet, "1e3", labels)
    assert "Approved caf\u00e9, from 1e3." in rfwarden("fleet", "approve", "site", "cafe\u0301").out
    shown = rfwarden("fleet", "approve", "site", "--all").out + rfwarden("fleet", "status", "site").out
    assert [shown.count(label) for label in labels] == [3, 3, 3, 2, 0]
    (sensor,) = rfwarden("fleet", "status", "site", "--json").objects[0]["sensors"]
    assert (sensor["name"], sensor["labels"]) == ("1e3", sorted(labels))


@pytest.mark.parametrize("twin", ["hideki", "Hi deki", "Hi_deki", "\uff28ideki", "Hideki\u200b", "H\u00eddeki"])
def test_all_leaves_out_labels_that_look_alike(rfwarden, fleet, twin):
    def approved():
        return [each["labels"] for each in rfwarden("fleet", "status", "site", "--json").objects[0]["sensors"]]

    enrolled(fleet, "north", ("Hideki", "bell"))
    enrolled(fleet, "south", (twin,))
    assert f"'Hideki', from north, looks like {twin!r}" in rfwarden("fleet", "approve", "site", "--all").err
    assert approved() == [["bell"], []]
    rfwarden("fleet", "approve", "site", "Hideki")
    assert f"{twin!r}, from south, looks like 'Hideki'" in rfwarden("fleet", "approve", "site", "--all").err
    assert "looks like 'Hideki'" in rfwarden("fleet", "status", "site").out
    assert approved() == [["Hideki", "bell"], []]
    assert "are separate labels" in rfwarden("fleet", "approve", "site", twin).err
    assert approved() == [["Hideki", "bell"], [twin]]


def test_status_shows_which_sensors_run(rfwarden, fleet):
    def states():
        rows = [line.split() for line in rfwarden("fleet", "status", "site").out.splitlines() if "contribute" in line]
        return [row[2] for row in rows]

    for name, seen_at in (("east", "NULL"), ("north", time.time()), ("south", time.time() - 30)):
        enrolled(fleet, name)
        execute(fleet, f"UPDATE sensors SET seen_at = {seen_at} WHERE name = '{name}'")
    with exclusive_lock(fleet.folder, "fleet serve"):
        assert states() == ["not", "online", "offline"]
        (found,) = rfwarden("fleet", "status", "site", "--json").objects
    assert [each["online"] for each in found["sensors"]] == [False, True, False]
    assert states() == ["not", "offline", "offline"]


def test_approve_prints_which_labels_will_alert(rfwarden, fleet):
    enrolled(fleet, "north", ("bell", "mast", "quad"))
    lines = rfwarden("fleet", "approve", "site", "mast", "--drone", "quad", "--harmless", "bell").out.splitlines()
    shown = {labels: words for words, _, labels in (line.partition(": ") for line in lines)}
    assert ("as drones" in shown["quad"], "Will alert" in shown["mast"], "silent" in shown["bell"]) == (True,) * 3


def test_status_says_what_waits_for_consent_and_how_to_give_it(rfwarden, fleet):
    enrolled(fleet, "north", "a")
    enrolled(fleet, "south", "a", epsilon=0.5)
    rfwarden("fleet", "approve", "site", "--all")
    command = rfwarden("fleet", "status", "site").out.splitlines()[-1].split("`")[1]
    assert command == "fleet allow-private FLEET_DIR --epsilon 0.5"
    assert rfwarden(*command.replace("FLEET_DIR", "site").split()).status == 0
    (found,) = rfwarden("fleet", "status", "site", "--json").objects
    assert (found["awaiting_consent"], [each["left_out"] for each in found["sensors"]]) == ([], [False, False])
    assert "Left out: south" in rfwarden("fleet", "allow-private", "site", "--never").out


def test_a_changed_log_ends_audit_with_status_2(rfwarden, fleet):
    assert "The log is intact. Entries: 1." in rfwarden("fleet", "audit", "site").out
    execute(fleet, "DELETE FROM audit")
    rfwarden("fleet", "audit", "site").assert_refused("the audit log", "lost its last entries", "backup")
