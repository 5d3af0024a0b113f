import subprocess
import sys

import numpy as np
import pytest
from remotes import on_air, record, record_labels

from rfwarden.model import file

SAMPLES = on_air(["gate"], 0)[0]
# Name, content, cause and remedy.
BAD_RECORDINGS = {
    "empty": ("a_250k.cf32", b"", "is empty", "copy it again"),
    "cut off": ("a_250k.cf32", SAMPLES.tobytes()[:3], "cut off", "copy it again"),
    "no rate": ("a.cf32", SAMPLES.tobytes(), "rate", "--rate"),
    "NaN": ("a_250k.cf32", np.append(SAMPLES, np.complex64("nan")).tobytes(), "NaN", "--format"),
    "broken metadata": ("a.sigmf-meta", b'{"global": {', "not valid JSON", "Correct it"),
}


@pytest.fixture
def commands(model_path, tiny_config):
    """Each command that reads recordings, but for their path."""
    return {
        "info": ["info"],
        "scan": ["scan", "--model", model_path],
        "train": ["train", "--out", "out.rfw", "--config", tiny_config],
        "sites": ["train", "--out", "out.rfw", "--config", tiny_config, "--sites"],
        "evaluate": ["evaluate", "--model", model_path],
        "enroll": ["enroll", "--model", model_path, "--out", "out.rfw", "meter"],
    }


@pytest.mark.parametrize("command", ["info", "scan", "train", "sites", "evaluate", "enroll"])
def test_a_missing_path(rfwarden, commands, command):
    rfwarden(*commands[command], "nowhere").assert_refused("nowhere", "does not exist", "path")


@pytest.mark.parametrize("command", ["scan", "train", "sites", "evaluate", "enroll"])
def test_an_empty_folder(rfwarden, tmp_path, commands, command):
    (tmp_path / "data").mkdir()
    rfwarden(*commands[command], "data").assert_refused("data", "holds no recordings", "--format")


@pytest.mark.parametrize("command", ["scan", "train", "evaluate", "enroll"])
@pytest.mark.parametrize("fault", BAD_RECORDINGS)
def test_a_bad_recording(rfwarden, tmp_path, commands, command, fault):
    name, content, cause, remedy = BAD_RECORDINGS[fault]
    (tmp_path / "data/gate").mkdir(parents=True)
    (tmp_path / "data/gate" / name).write_bytes(content)
    rfwarden(*commands[command], "data").assert_refused(f"data/gate/{name}", cause, remedy)
    assert not (tmp_path / "out.rfw").exists()


@pytest.mark.parametrize("fault", BAD_RECORDINGS)
def test_one_bad_file_does_not_stop_a_folders_scan(rfwarden, tmp_path, commands, fault):
    name, content, cause, remedy = BAD_RECORDINGS[fault]
    record(tmp_path / "data/z", ["bell"])
    (tmp_path / "data" / name).write_bytes(content)
    outcome = rfwarden(*commands["scan"], "data", "--json")
    outcome.assert_refused(name, cause, remedy)
    assert (outcome.objects[-1]["file"], outcome.objects[-1]["label"]) == ("data/z.sigmf-meta", "bell")


@pytest.mark.parametrize("command", ["info", "scan", "evaluate", "enroll"])
@pytest.mark.parametrize(
    ("fault", "cause", "remedy"),
    [
        ("missing", "cannot be read", "bundled"),
        ("cut off", "damaged", "Copy it again"),
        ("newer", "format 99", "Upgrade"),
    ],
)
def test_a_bad_model(rfwarden, tmp_path, monkeypatch, model, model_path, fresh_folder, command, fault, cause, remedy):
    if fault == "cut off":
        (tmp_path / "m.rfw").write_bytes(model_path.read_bytes()[:-100])
    elif fault == "newer":
        with monkeypatch.context() as patch:
            patch.setattr(file, "FORMAT_VERSION", 99)
            file.save_model(model, tmp_path / "m.rfw")
    arguments = {"info": [], "enroll": ["meter", fresh_folder, "--out", "out.rfw", "--model"]}
    outcome = rfwarden(command, *arguments.get(command, [fresh_folder, "--model"]), "m.rfw")
    outcome.assert_refused("m.rfw", cause, remedy)
    assert outcome.out == ""


def test_a_class_with_no_bursts(rfwarden, tmp_path, commands):
    record_labels(tmp_path / "data", ["bell"], recordings=1)
    record(tmp_path / "data/quiet/a", [])
    rfwarden(*commands["train"], "data").assert_refused("data", "labelled 'quiet'", "remove the label")
    assert not (tmp_path / "out.rfw").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--sensors", "7"], ("--sensors", "cannot share 6 recordings", "fewer")),
        (["--sensors", "2", "--sites"], ("--sensors", "cannot be combined", "one of the two")),
        (["--device", "abacus"], ("--device", "no device 'abacus'", "cpu")),
        (["--config", "nowhere.toml"], ("nowhere.toml", "cannot be read", "path")),
        (["--format", "cu7"], ("--format", "not a sample type", "Use")),
        (["--home", "notes.txt"], ("notes.txt", "cannot be made", "--home")),
        (["--out", "nowhere/m.rfw"], ("nowhere/m.rfw", "cannot be written", "folder exists")),
        (["--out", "x" * 300], ("x" * 300, "too long", "Check")),
        (["--out", "."], (".", "is not a model", "new file name")),
        (["--out", "notes.txt"], ("notes.txt", "is not a model", "new file name")),
    ],
)
def test_a_bad_option_for_training(rfwarden, tmp_path, fresh_folder, commands, arguments, message):
    (tmp_path / "notes.txt").write_text("mine")
    rfwarden(*commands["train"], fresh_folder, *arguments).assert_refused(*message)
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_training_without_torch_names_the_extra(tmp_path, fresh_folder):
    program = "import sys; sys.modules['torch'] = None; from rfwarden.cli import main; main()"
    command = [sys.executable, "-c", program, "train", fresh_folder, "--out", tmp_path / "m.rfw"]
    result = subprocess.run(command, capture_output=True, text=True)
    (message,) = result.stderr.splitlines()
    assert "`train` extra" in message
    assert (result.returncode, result.stdout) == (2, "")
