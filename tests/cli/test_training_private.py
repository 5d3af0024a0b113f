import json
import shutil

import pytest
from remotes import KNOWN, record, scanned

from rfwarden.core.errors import InputError
from rfwarden.core.labels import Kind
from rfwarden.learn import training
from rfwarden.model.file import load_model
from rfwarden.privacy.accountant import budget
from rfwarden.privacy.ledger import Ledger

SETTINGS = "[privacy]\nunit_s = 0.1\n[training]\nrounds = 4\n"


def record_all(folder, name, packets=12):
    for label in KNOWN:
        record(folder / label / name, [label] * packets)


@pytest.fixture
def train(rfwarden, tmp_path, repeatable_noise):
    record_all(tmp_path / "data", "long")

    def run(*options, epsilon=100, settings=SETTINGS):
        (tmp_path / "c.toml").write_text(settings)
        return rfwarden(
            "train",
            "data",
            "--out",
            "m.rfw",
            "--config",
            "c.toml",
            "--home",
            "h",
            "--epsilon",
            epsilon,
            "--new-ledger",
            *options,
        )

    return run


def most_spent(tmp_path):
    return Ledger(tmp_path / "h/ledger").most_spent() / budget(100)


def nearest(path):
    return tuple(each.verdict.nearest for each in scanned(load_model(path), record(path.parent / "fresh", KNOWN)))


def test_the_model_names_the_remotes_and_is_private_until_something_exact_joins_it(train, rfwarden, tmp_path):
    outcome = train("--sensors", 2, "--record", "run", settings=SETTINGS + "personal_epochs = 1")
    assert "Private at epsilon 100, delta 1e-5" in outcome.out
    assert "each 0.1 s alone: an emitter that is heard in 10 units has epsilon 6,028.4" in outcome.out
    assert nearest(tmp_path / "m.rfw") == KNOWN
    assert most_spent(tmp_path) == pytest.approx(1)
    lines = [json.loads(line) for line in (tmp_path / "run/rounds.jsonl").read_text().splitlines()]
    tasks = ["statistics", "spreads", *["train"] * 4, "statistics", "spreads", "scores"]
    assert [(line["task"], line["loss"]) for line in lines] == [(task, None) for task in tasks]

    enrolled = rfwarden("enroll", "meter", record(tmp_path / "a", ["meter"] * 3), "--model", "m.rfw", "--out", "e.rfw")
    assert "no longer private" in enrolled.err + enrolled.out
    grown = load_model(tmp_path / "e.rfw")
    found = scanned(grown, record(tmp_path / "both", [*KNOWN, "meter"]))
    assert ([each.verdict.nearest for each in found], found[-1].verdict.label) == ([*KNOWN, "meter"], "meter")
    assert all(anchor in grown.gallery.anchors[:3].tolist() for anchor in grown.gallery.anchors[3:].tolist())
    shared, *others = (rfwarden("info", f"{name}.rfw", "--json").objects[0] for name in ("m", "e", "m.sensor-1"))
    assert (shared["epsilon"], shared["data"]) == (100, "private recordings at 2 sensors, recipe default")
    assert [each["epsilon"] for each in others] == [None, None]


def test_a_spent_budget_stays_spent_and_new_recordings_are_used(train, tmp_path):
    assert train().status == 0
    model = (tmp_path / "m.rfw").read_bytes()
    for label in KNOWN:
        for path in list((tmp_path / "data" / label).iterdir()):
            shutil.copy(path, path.with_stem("copy"))
    for unit_s, spent in (("0.1", 13), ("0.05", 26), ("0.3", 5)):
        outcome = train(settings=SETTINGS.replace("0.1", unit_s))
        outcome.assert_refused("data", f"has 0, beside {spent} whose budget is spent", "Record more")
    assert (tmp_path / "m.rfw").read_bytes() == model
    record_all(tmp_path / "data", "new")
    assert train().status == 0
    assert nearest(tmp_path / "m.rfw") == KNOWN
    assert most_spent(tmp_path) == pytest.approx(1)


def test_another_home_is_refused_and_so_is_a_ledger_without_privacy(train, rfwarden, tmp_path):
    outcome = rfwarden("train", "data", "--out", "m.rfw", "--epsilon", 100, "--home", "other")
    outcome.assert_refused("other/ledger", "would spend their budget again", "--new-ledger")
    assert not list((tmp_path / "other/ledger").iterdir())
    outcome = rfwarden("train", "data", "--out", "m.rfw", "--new-ledger")
    outcome.assert_refused("--new-ledger", "not private", "Give --epsilon")


def test_a_private_models_kinds_do_not_come_from_the_recordings(train, tmp_path, monkeypatch):
    monkeypatch.setattr(training, "judged_kinds", lambda *_: {"bell": Kind.DRONE})
    assert train("--drone", "gate", "--harmless", "tyre").status == 0
    manifest = load_model(tmp_path / "m.rfw").manifest
    assert [manifest.kind(label) for label in KNOWN] == [Kind.UNSTATED, Kind.DRONE, Kind.HARMLESS]


def test_too_little_data_is_refused_before_anything_is_spent(train, tmp_path):
    train(epsilon=1).assert_refused(
        "data",
        "needs about 299 recordings of each label, and 'bell' has 13",
        "unit_s. Epsilon 1 then holds for each unit alone: an emitter that is heard in 10 units has epsilon 14.4",
    )
    record(tmp_path / "data/meter/quiet", ["meter", *[("meter", -200)] * 9])
    train().assert_refused("data", "'meter' has 1. With fewer", "Record more")
    assert (most_spent(tmp_path), (tmp_path / "m.rfw").exists()) == (0, False)


def test_a_bad_epsilon_or_a_damaged_ledger_is_refused(train, tmp_path):
    train(epsilon=0).assert_refused("--epsilon", "cannot be 0", "1 to 3 is usual")
    (tmp_path / "h/ledger").mkdir(parents=True)
    (tmp_path / "h/ledger/ledger.sqlite").write_text("damaged" * 100)
    train().assert_refused("ledger.sqlite", "cannot be used", "restore it from a backup")
    assert not (tmp_path / "m.rfw").exists()


@pytest.mark.parametrize("seed", [0, 1])
def test_a_run_that_spent_everything_and_then_failed_resumes_whatever_the_seed(train, tmp_path, monkeypatch, seed):
    def full_disk(model, out, private):
        lost.append(model)
        raise InputError(out, "cannot be written", "Make room")

    lost = []
    with monkeypatch.context() as patch:
        patch.setattr(training, "replace_model", full_disk)
        assert train().status == 2
    assert len(list((tmp_path / "h/ledger").glob("*.safetensors"))) == 1
    assert train("--seed", seed).status == 0
    assert most_spent(tmp_path) == pytest.approx(1)
    assert (load_model(tmp_path / "m.rfw").weights["head.weight"] == lost[0].weights["head.weight"]).all()
    assert not list((tmp_path / "h/ledger").glob("*.safetensors"))
