import json
import subprocess
import sys

import pytest
from remotes import KNOWN, record

from rfwarden.core.labels import Kind
from rfwarden.model.file import load_model

QUICK = "[network]\nwidths = [8, 8, 8, 16]\ndepths = [1, 1, 1]\n[training]\nrounds = 2\nexamples = 16\n"


@pytest.fixture
def train(rfwarden, tmp_path):
    def run(folder, *options, settings=QUICK):
        (tmp_path / "c.toml").write_text(settings)
        return rfwarden("train", folder, "--out", "m.rfw", "--config", "c.toml", *options)

    return run


@pytest.fixture
def own_names(rfwarden, tmp_path):
    """A drone link and a harmless one, under names that only their owner knows."""
    for label, emitter in (("my-quad", "expresslrs"), ("lamps", "zigbee")):
        (tmp_path / "data" / label).mkdir(parents=True)
        options = "--emitter", emitter, "--rate", "4M", "--duration", 0.3, "--snr", 20, "--seed", 1
        assert rfwarden("simulate", f"data/{label}/a", *options).status == 0
        path = tmp_path / "data" / label / "a.sigmf-meta"
        path.write_text(json.dumps(json.loads(path.read_text()) | {"annotations": []}))
    return "data"


def test_a_drone_trained_under_its_owners_name_still_alerts(train, own_names, tmp_path):
    outcome = train(own_names, settings="[training]\nrounds = 1\nexamples = 64\n")
    assert "Will alert as drones: my-quad\n" in outcome.out
    assert "called them harmless: lamps\n" in outcome.out
    watch = "watch - --format cf32 --rate 4M --center 2437M --model m.rfw --home h --sink alerts.jsonl"
    with (tmp_path / "data/my-quad/a.sigmf-data").open("rb") as air:
        subprocess.run([sys.executable, "-m", "rfwarden", *watch.split()], stdin=air, check=True, timeout=120)
    events = [json.loads(line) for line in (tmp_path / "alerts.jsonl").read_text().splitlines()]
    assert {event["label"] for event in events if event["event"] == "appeared"} == {"my-quad"}


def test_the_users_word_overrules_the_bundled_model(train, own_names, tmp_path):
    assert "silent: my-quad\n" in train(own_names, "--harmless", "my-quad", "--drone", "lamps").out
    manifest = load_model(tmp_path / "m.rfw").manifest
    assert (manifest.drones, manifest.harmless) == (("lamps",), ("my-quad",))


def test_training_again_keeps_the_kinds_that_are_not_given_anew(train, rfwarden, train_folder, tmp_path):
    assert train(train_folder, "--drone", "gate", "--harmless", "tyre", "--harmless", "bell").status == 0
    assert "Will alert as drones: bell, gate\n" in train(train_folder, "--drone", "bell").out
    manifest = load_model(tmp_path / "m.rfw").manifest
    assert (manifest.drones, manifest.harmless) == (("bell", "gate"), ("tyre",))


@pytest.mark.parametrize("extra", ["personal_epochs = 0.1", "[aggregation]\nclusters = 2\ncluster_after = 1"])
def test_personal_and_cluster_models_have_the_kinds_too(train, train_folder, tmp_path, extra):
    outcome = train(train_folder, "--sensors", 2, "--drone", "gate", "--harmless", "tyre", settings=QUICK + extra)
    assert outcome.status == 0
    for name in ("m", "m.sensor-1", "m.sensor-2"):
        manifest = load_model(tmp_path / f"{name}.rfw").manifest
        assert [manifest.kind(label) for label in KNOWN] == [Kind.UNSTATED, Kind.DRONE, Kind.HARMLESS]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--drone", "gat"), ("gat", "is not a label", "bell, gate, tyre")),
        (("--harmless", "Gate"), ("Gate", "is not a label", "bell, gate, tyre")),
        (("--drone", "gate", "--harmless", "gate"), ("gate", "cannot be both", "Give it")),
    ],
)
def test_a_mistyped_or_contradictory_kind_is_refused_before_any_work(train, train_folder, tmp_path, options, message):
    train(train_folder, "--home", "h", *options).assert_refused(*message)
    assert not (tmp_path / "h").exists()


@pytest.mark.parametrize(
    ("label", "out"), [("meter", "m.rfw"), ("bell", "m.rfw"), ("meter", "m.sensor-2.rfw")], ids=str
)
def test_training_does_not_replace_a_model_with_an_enrolment(
    train, rfwarden, train_folder, model_path, tmp_path, label, out
):
    examples = record(tmp_path / "new", ["meter"] * 3)
    assert rfwarden("enroll", label, examples, "--model", model_path, "--out", out).status == 0
    before = (tmp_path / out).read_bytes()
    outcome = train(train_folder, "--sensors", 2, settings=QUICK + "personal_epochs = 1")
    outcome.assert_refused(out, label, "another --out")
    assert {path.name: path.read_bytes() for path in tmp_path.glob("*.rfw")} == {out: before}
