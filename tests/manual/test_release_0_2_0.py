"""A program that follows the manual of release 0.2.0 keeps working."""

import importlib
import re
import shutil
import tomllib
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from remotes import record, record_labels

from rfwarden import simulate as sim
from rfwarden.learn import training
from rfwarden.model.file import load_model
from rfwarden.recordings import Overrides, open_recording

MANUAL = Path(__file__).with_name("manual_0_2_0")
EXAMPLES = {
    f"{page.stem}-{number}": code
    for page in sorted(MANUAL.glob("*.md"))
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL), 1)
}
NAMES = tomllib.loads((MANUAL / "names.toml").read_text())


def run(example):
    variables = {}
    exec(EXAMPLES[example], variables)
    return variables


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("example", EXAMPLES)
def test_the_imports_of_an_example_exist(example):
    imports = re.findall(r"^from rfwarden.*", EXAMPLES[example], re.MULTILINE)
    assert imports
    exec("\n".join(imports), {})


@pytest.mark.parametrize("module", NAMES)
def test_the_names_in_the_prose_exist(module):
    for name in NAMES[module].split():
        outer, _, member = name.partition(".")
        found = getattr(importlib.import_module(f"rfwarden.{module}"), outer)
        fields = [*getattr(found, "__dataclass_fields__", ()), *getattr(found, "model_fields", ())]
        assert not member or member in [*dir(found), *fields], name


def test_scanning(capsys):
    scene = sim.busy_scene(1, duration_s=0.03, labels=["frsky-accst"])
    Path("captures").mkdir()
    for stem in ("capture", "captures/one"):
        sim.write_scene(scene, Path(stem), "ci16")
    (result,) = run("python-1")["results"]
    assert result.summary
    assert "frsky-accst" in capsys.readouterr().out
    assert "frsky-accst" in Path("report.html").read_text("utf-8")


def test_recordings():
    samples = np.random.default_rng(0).normal(0, 300, 40_000).astype("<i2")
    samples.tofile("capture.dat")
    assert run("python-2")["peak"] == pytest.approx(np.hypot(*samples.reshape(-1, 2).T).max() / 2**15)
    (annotation,) = open_recording(next(Path().glob("*.sigmf-meta")), Overrides()).annotations
    assert annotation.label == "wifi"


def test_training_enrolling_and_evaluating(train_folder, fresh_folder, tiny_config, monkeypatch, capsys):
    # The default settings train for minutes, however few the recordings are.
    monkeypatch.setattr(training, "TrainOptions", partial(training.TrainOptions, config=tiny_config))
    shutil.copytree(train_folder, "recordings")
    shutil.copytree(fresh_folder, "held-back")
    record_labels(Path("strangers"), ["meter"])
    for take in range(2):
        record(Path("garage", f"take{take}"), ["alarm"] * 3)
    run("python-3")
    assert float(capsys.readouterr().out) > 0.9
    assert set(load_model(Path("site.rfw")).manifest.labels) == {"bell", "gate", "tyre", "garage"}


def test_a_live_sensor(capsys):
    run("python-4")
    assert capsys.readouterr().out.startswith("appeared ")


def test_the_network():
    variables = run("network-1")
    assert (variables["logits"].shape, variables["embeddings"].shape) == ((4, 7), (4, 128))


def test_the_simulator():
    variables = run("simulator-1")
    assert open_recording(Path("busy.sigmf-meta"), Overrides()).samples == 2_000_000
    assert (variables["truth"].label, variables["truth"].mode) == ("expresslrs", "flrc")
    assert variables["peak"] > 1
