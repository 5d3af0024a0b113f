import subprocess
import sys

import pytest
from remotes import KNOWN, record, record_labels, scanned

from rfwarden.core.errors import InputError
from rfwarden.core.messages import digest
from rfwarden.model.file import load_model, save_model
from rfwarden.recordings import Overrides
from rfwarden.workflows.enrolment import enroll


def labels(model, tmp_path, packets):
    return [each.verdict.label for each in scanned(model, record(tmp_path / "fresh", packets))]


def test_the_new_class_is_named_and_the_others_keep_their_answers(tmp_path, model):
    packets = [*KNOWN, "alarm", "meter"] * 2
    grown = enroll(model, "meter", [record_labels(tmp_path / "data", ["meter"])], Overrides())
    assert labels(model, tmp_path, packets) == [*KNOWN, None, None] * 2
    assert labels(grown, tmp_path, packets) == [*KNOWN, None, "meter"] * 2
    assert digest(grown.weights) == digest(model.weights)


def test_an_existing_label_gains_a_variant(tmp_path, model):
    save_model(enroll(model, "bell", [record(tmp_path / "a", ["meter"] * 3)], Overrides()), tmp_path / "m.rfw")
    grown = load_model(tmp_path / "m.rfw")
    assert grown.manifest.labels == KNOWN
    assert labels(grown, tmp_path, ["bell", "meter"]) == ["bell", "bell"]


@pytest.fixture(scope="module")
def after_busy_enrolment(tmp_path_factory, model):
    folder = tmp_path_factory.mktemp("busy")
    path = record(folder / "a", ["alarm", ("meter", 10)] * 3, annotated=True)
    return labels(enroll(model, "alarm", [path], Overrides()), folder, ["alarm", "meter"])


def test_annotations_pick_the_emitter_out_of_a_busy_recording(after_busy_enrolment):
    assert [label == "alarm" for label in after_busy_enrolment] == [True, False]


def test_the_other_emitter_of_a_busy_recording_stays_unknown(after_busy_enrolment):
    assert after_busy_enrolment == ["alarm", None]


def test_noise_cannot_be_enrolled(tmp_path, model):
    with pytest.raises(InputError, match=r"quiet\.sigmf-meta: no burst was found"):
        enroll(model, "meter", [record(tmp_path / "quiet", [])], Overrides())


def test_the_command_never_imports_torch(tmp_path, model_path):
    path, out = record(tmp_path / "a", ["meter"] * 3), tmp_path / "m.rfw"
    command = [sys.executable, "-X", "importtime", "-m", "rfwarden", "enroll", "meter", path]
    result = subprocess.run([*command, "--model", model_path, "--out", out], capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "onnxruntime" in imported
    assert "torch" not in imported
    assert load_model(out).manifest.labels == (*KNOWN, "meter")
