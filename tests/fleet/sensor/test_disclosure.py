"""Outside its noisy sums, nothing that a private sensor sends depends on a recording."""

import dataclasses
import json
import shutil
import time
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
import safetensors.numpy
from producers import write_files
from remotes import record
from research_files import rfuav
from stub_fleet import key_of

from rfwarden.core.arrays import digest
from rfwarden.core.errors import InputError
from rfwarden.datasets.labelled import read_labelled
from rfwarden.federated.credentials import new_key, save_key
from rfwarden.federated.messages import Condition, Plan, SignedUpdate, Task
from rfwarden.federated.run_config import RunConfig, choose_start
from rfwarden.fleet.protocol import Admission, Announcement, Application, Hello, Offer, Request, SignedPlan
from rfwarden.fleet.sensor import membership, sensor
from rfwarden.fleet.sensor.contributor import Contributor
from rfwarden.fleet.sensor.local_data import LocalDataSet, PrivateDataSet, Snapshot, Terms
from rfwarden.fleet.sensor.sensor import Sensor, padded_s
from rfwarden.fleet.server.registry import invite
from rfwarden.model.file import pack
from rfwarden.privacy.accountant import budget, fewest_units
from rfwarden.privacy.estimates import first_gallery
from rfwarden.privacy.ledger import Ledger
from rfwarden.privacy.units import pieces_of
from rfwarden.recordings import Overrides

EPSILON, RUN = 100, "0" * 32
ENOUGH = fewest_units(EPSILON, 1)
# Before a field is added here, decide what it tells of a private sensor's recordings, and say so in docs/fleet.md.
REVIEWED = {
    Application: "secret key node_key offer",
    Offer: "labels edition epsilon ready drones",
    Hello: "offer epsilon_spent condition prepared busy_s",
    Condition: "cpu_load free_memory_bytes battery link_bytes_per_s",
    Request: "sensor fleet path sent_at sha256",
    SignedUpdate: "sensor run round base_model nonce payload signature",
}


def record_takes(data, count, prefix="take"):
    for number in range(count):
        record(data / "bell" / f"{prefix}{number}", ["bell"])


def hello_of(running):
    running._refresh_offer()
    return running._hello(running._contributor, None).model_dump_json()


def spend(data_set):
    """As a whole run does."""
    units = data_set.allowance([unit for unit, _ in pieces_of(data_set.items(), None)]).units
    data_set.ledger.release((RUN, "north", "all"), units, budget(EPSILON), budget(EPSILON), lambda _: b"")


def announcement(fleet, private=True, **architecture):
    settings = fleet.settings(private)
    spec = choose_start(settings.network, ["bell"], private=private).spec
    spec = spec.model_copy(update={"architecture": spec.architecture.model_copy(update=architecture)})
    return Announcement(run=RUN, config=RunConfig(spec=spec, settings=settings, private=private), sensors=1)


@pytest.fixture
def joined(fleet, tmp_path, monkeypatch):
    """Join a mock gateway with so many recordings. Gives the sensor, and the offer that it applied with."""

    def joined(name, count):
        def gateway(request):
            offers.append(Application.model_validate_json(request.content).offer)
            return httpx.Response(200, content=Admission(sensor="north", role="contribute").model_dump_json())

        offers, home, transport = [], tmp_path / name, httpx.MockTransport(gateway)
        monkeypatch.setattr(membership, "connect", lambda *_: httpx.Client(base_url="https://a", transport=transport))
        record_takes(home / "data", count)
        membership.join(invite(fleet, "north"), Terms(data=home / "data", epsilon=EPSILON), home, new_ledger=True)
        return Sensor(home / "fleet"), offers[0]

    return joined


@pytest.fixture
def waits(monkeypatch):
    """The sensor's work takes 3 s by its clock, and its waits are only noted."""
    found, ticks = [], iter(range(3, 3000, 3))
    monkeypatch.setattr(sensor, "time", SimpleNamespace(monotonic=lambda: next(ticks), sleep=found.append))
    return found


@pytest.mark.parametrize("message", REVIEWED)
def test_every_field_that_leaves_a_sensor_was_reviewed(message):
    is_dataclass = dataclasses.is_dataclass(message)
    names = [each.name for each in dataclasses.fields(message)] if is_dataclass else list(message.model_fields)
    assert names == REVIEWED[message].split()


def test_sensors_that_differ_by_one_recording_send_the_same_but_for_their_sums(fleet, joined, waits):
    def transcript(name, count):
        running, applied = joined(name, count)
        said = [applied, hello_of(running)]
        assert running._prepare(announced)
        running._began()
        update = SignedUpdate.from_bytes("north", running._answer(order, safetensors.numpy.save(tensors)))
        header = dataclasses.replace(update, payload=bytes(len(update.payload)), signature=b"")
        return [*said, header, hello_of(running)]

    announced = announcement(fleet)
    start = choose_start(announced.config.settings.network, ["bell"], private=True)
    gallery = first_gallery(start.bundled, 1, announced.config.settings.training.alpha)
    tensors = {name: value.copy() for name, value in pack(start.weights(), gallery).items()}
    order = SignedPlan(plan=Plan(RUN, 0, "north", Task.STATISTICS, digest(tensors), time.time() + 600, "n")).seal(
        fleet.key
    )
    said = transcript("fewer", ENOUGH)
    assert said == transcript("more", ENOUGH + 1)
    assert 0 < json.loads(said[-1])["epsilon_spent"] < EPSILON
    assert waits == [1] * 4  # from 3 s to 4, for the examples and the answer of each


def test_a_change_in_the_folder_or_other_spending_changes_no_hello(joined, tmp_path):
    running, data = joined("home", ENOUGH)[0], tmp_path / "home/data"
    first, offered = hello_of(running), running._data.items()
    record_takes(data, 1, "later")
    record(data / "new-label/take", ["gate"])
    (data / "bell/half-copied.sigmf-meta").write_text("{")
    assert (hello_of(running), running._data.items()) == (first, offered)
    units = [unit for unit, _ in pieces_of(offered, None)]
    running._data.ledger.release(("train", "", ""), units, 1, 1, lambda _: b"")
    (data / "bell/take0.sigmf-data").unlink()
    assert (hello_of(running), len(running._data.items())) == (first, ENOUGH - 1)
    shutil.rmtree(data)
    assert hello_of(Sensor(tmp_path / "home/fleet")) == first


def test_a_recording_whose_samples_are_damaged_after_the_offer_does_not_stop_a_sensor(fleet, joined, waits, tmp_path):
    running, path = joined("home", ENOUGH)[0], tmp_path / "home/data/bell/take0.sigmf-meta"
    meta, samples = json.loads(path.read_text()), path.with_suffix(".sigmf-data")
    meta["global"]["core:datatype"] = "cf32_le"
    path.write_text(json.dumps(meta))
    samples.write_bytes(samples.read_bytes()[:-8] + b"\xff" * 8)  # NaN
    assert running._prepare(announcement(fleet))
    assert len(running._data.items()) == ENOUGH - 1


def test_the_list_of_recordings_is_not_parsed_again_where_the_server_could_time_that(joined, monkeypatch):
    running = joined("home", ENOUGH)[0]
    first = hello_of(running)
    monkeypatch.setattr(Snapshot, "model_validate_json", lambda _: pytest.fail("it was parsed again"))
    assert hello_of(running) == first


def test_after_a_run_only_the_owner_makes_the_next_offer(joined, tmp_path):
    running, applied = joined("home", ENOUGH)
    spend(running._data)
    used = hello_of(running)
    assert (json.loads(used)["offer"]["ready"], json.loads(used)["epsilon_spent"]) == (False, pytest.approx(EPSILON))
    with pytest.raises(InputError, match="budget is spent"):
        membership.renew_offer(tmp_path / "home")
    record_takes(tmp_path / "home/data", ENOUGH, "later")
    assert hello_of(running) == used
    membership.renew_offer(tmp_path / "home")
    renewed = Hello.model_validate_json(hello_of(running))
    assert (renewed.offer.ready, renewed.offer.edition != applied.edition) == (True, True)
    assert (renewed.epsilon_spent, len(running._data.items())) == (pytest.approx(EPSILON), 2 * ENOUGH)


def test_durations_are_rounded_up_to_powers_of_two():
    assert [padded_s(each) for each in (0, 1.9, 2.1, 3.9, 4, 300)] == [2, 2, 4, 4, 4, 512]


@pytest.mark.parametrize("changes", [{"private": False}, {"norm": "batch"}])
def test_a_run_that_would_void_the_guarantee_is_refused_before_a_recording_is_opened(
    fleet, joined, monkeypatch, logged, changes
):
    running, announced = joined("home", ENOUGH)[0], announcement(fleet, **changes)
    monkeypatch.setattr(PrivateDataSet, "items", lambda _: pytest.fail("it opened its recordings"))
    assert not running._prepare(announced)
    assert "takes no part" in logged()
    with pytest.raises(InputError):
        Contributor(announced, running._membership, running._data, running._key, running._folder)


def test_only_a_sensor_without_a_budget_says_which_labels_are_drones(joined, tmp_path, monkeypatch):
    monkeypatch.setattr("rfwarden.fleet.sensor.local_data.judged_kinds", lambda items, labels: dict.fromkeys(labels))
    assert joined("home", ENOUGH)[1].drones == ()
    assert LocalDataSet(Terms(data=tmp_path / "home/data", epsilon=None), tmp_path).offer().drones == ("bell",)


def test_a_later_file_of_a_research_set_is_not_used_until_it_is_offered(tmp_path):
    files = rfuav()
    write_files(tmp_path / "data", {name: content for name, content in files.items() if "pack1" in name})
    (folder := tmp_path / "fleet").mkdir()
    data_set = PrivateDataSet(Terms(data=tmp_path / "data", epsilon=EPSILON), folder, new_ledger=True)
    offered = [item.recording.path for item in data_set.items()]
    write_files(tmp_path / "data", files)
    assert len(offered) == 4 and [item.recording.path for item in data_set.items()] == offered


@pytest.mark.parametrize("used", [False, True])
def test_a_sensor_of_format_1_offers_what_it_has_once(tmp_path, used):
    folder, data = membership.fleet_folder(tmp_path), tmp_path / "data"
    old = json.loads((Path(__file__).parents[1] / "format_1/membership.json").read_text())
    old["terms"] |= {"data": str(data), "epsilon": EPSILON, "unit_s": None}
    (folder / "membership.json").write_text(json.dumps(old))
    save_key(key_of("north"), folder / "sensor.key")
    save_key(new_key(), folder / "node.key")
    record_takes(data, ENOUGH)
    with pytest.raises(InputError, match="no privacy ledger"):
        Sensor(folder)
    (tmp_path / "ledger").mkdir(exist_ok=True)
    units = [unit for unit, _ in pieces_of(read_labelled(data, Overrides()), None)] * used
    Ledger(tmp_path / "ledger", create=True).release((RUN, "", ""), units, budget(EPSILON), 1e9, lambda _: b"")
    first = hello_of(Sensor(folder))
    assert (json.loads(first)["offer"]["ready"], round(json.loads(first)["epsilon_spent"])) == (
        not used,
        used * EPSILON,
    )
    record_takes(data, ENOUGH, "later")
    assert hello_of(Sensor(folder)) == first
