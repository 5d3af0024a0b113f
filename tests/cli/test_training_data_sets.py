import shutil

import numpy as np
import pytest
from noisy_drone_files import simulated, write_v1, write_v2
from producers import write_files, zipped
from remotes import RATE_HZ, TINY, record_labels
from research_files import drone_detect, drone_rf, needs_libarchive, radioml, rfuav, two_links

from rfwarden.model.file import load_model
from rfwarden.recordings import Overrides, open_recording

LABELS = ("dji-lightbridge", "frsky-accst", "noise")


@pytest.fixture(scope="module")
def windows():
    return simulated(LABELS, (10, 20), each=5)


@pytest.mark.parametrize(("recipe", "write"), [("default", write_v2), ("paper", write_v1)])
def test_a_set_is_trained_on_and_then_tested(rfwarden, tmp_path, windows, recipe, write):
    write(tmp_path / "set", windows)
    (tmp_path / "c.toml").write_text(TINY.replace("192", "64"))
    trained = rfwarden("train", "set", "--out", "m.rfw", "--recipe", recipe, "--config", "c.toml")
    assert "24 recordings" in trained.out
    assert load_model(tmp_path / "m.rfw").manifest.labels == LABELS
    outcome = rfwarden("evaluate", "set", "--model", "m.rfw", "--json", "--report", "r.html")
    (found,) = outcome.objects
    assert (found["known"], found["unknown"], found["snr_is_stated"]) == (6, 0, True)
    assert [(band["low_db"], band["count"]) for band in found["network"]["accuracy_by_snr"]] == [(10, 3), (20, 3)]
    assert "may include training data" not in outcome.err and "own SNR" in (tmp_path / "r.html").read_text()
    if recipe == "default":
        assert found["signature"]["confusion"]["noise"] == {"noise": 2}
        assert found["signature"]["balanced_accuracy"] == 1


def test_the_bundled_model_is_scored_on_a_set(rfwarden, tmp_path, windows):
    write_v1(tmp_path / "set", windows)
    (found,) = rfwarden("bench", "stand-in", "--data", "set").objects
    assert (found["windows"], found["by_snr_db"]) == (6, {"10": 1, "20": 1})
    assert "by the set's own SNR" in rfwarden("evaluate", "set/dataset.pt", "--model", "drones").out
    rfwarden("train", "set", "--sites", "--out", "m.rfw").assert_refused("set", "has no sites", "--sensors")


def two_slices(drone, number):
    return np.concatenate([two_links(drone, 2 * number + each) for each in (0, 1)])


@pytest.mark.parametrize(
    ("files", "trained", "tested"),
    [
        pytest.param(lambda: {"DroneDetect_V2.zip": zipped(drone_detect(two_links))}, 8, 2, id="DroneDetect"),
        pytest.param(lambda: drone_rf(two_links), 8, 2, id="DroneRF"),
        pytest.param(lambda: rfuav(two_slices, packed=True), 16, 4, id="RFUAV", marks=needs_libarchive),
        pytest.param(lambda: radioml(packed=True), 16, 4, id="RadioML"),
    ],
)
def test_a_download_is_trained_on_and_then_tested(rfwarden, tmp_path, files, trained, tested):
    write_files(tmp_path / "set", files())
    (tmp_path / "c.toml").write_text(TINY.replace("192", "32").replace("rounds = 2", "rounds = 1"))
    assert f"{trained} recordings" in rfwarden("train", "set", "--out", "m.rfw", "--config", "c.toml").out
    (found,) = rfwarden("evaluate", "set", "--model", "m.rfw", "--json").objects
    assert (found["known"], found["signature"]["accuracy"]) == (tested, 1)


def as_raw(source, folder):
    """The same samples, under another name and with no SigMF around them."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"other_433.92M_{RATE_HZ / 1e3:g}k.cf32"
    path.write_bytes(b"".join(block.tobytes() for block in open_recording(source, Overrides()).blocks()))
    return path.name


def test_training_data_is_refused_as_a_test_unless_it_is_meant(rfwarden, tmp_path, train_folder, model_path):
    name = as_raw(train_folder / "bell/take1.sigmf-meta", tmp_path / "test/bell")
    command = ("evaluate", "test", "--model", shutil.copy(model_path, "renamed.rfw"), "--json")
    rfwarden(*command).assert_refused(name, "was trained on", "--on-training-data")
    assert rfwarden(*command, "--on-training-data").objects[0]["both"]["accuracy"] == 1
    assert "may include training data" in rfwarden(*command, "--home", "elsewhere").err
    content = open_recording(tmp_path / "test/bell" / name, Overrides()).content_hash()
    assert content.encode() not in model_path.read_bytes()


@pytest.mark.parametrize(
    ("copy_in", "command", "cause"),
    [
        ("data/gate", ("train", "--out", "m.rfw"), "which is labelled bell"),
        ("more/bell", ("train", "--out", "m.rfw", "--validation", "more"), "which is training data"),
        ("more", ("evaluate", "--model", "known.rfw", "--unknown", "more"), "which is in data"),
    ],
)
def test_one_recording_on_two_sides_is_refused(rfwarden, tmp_path, model_path, copy_in, command, cause):
    shutil.copy(model_path, "known.rfw")
    record_labels(tmp_path / "data", ["bell"], recordings=1, prefix="new")
    name = as_raw(tmp_path / "data/bell/new0.sigmf-meta", tmp_path / copy_in)
    outcome = rfwarden(*command, "data")
    outcome.assert_refused(name, "same samples as data/bell/new0", cause)
