import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import sigmf
from remotes import CENTER_HZ, KNOWN, RATE_HZ, on_air, record, record_labels

from rfwarden.model.file import save_model
from rfwarden.recordings import write_sigmf

CONTRACT = {"file", "start_s", "duration_s", "offset_hz", "frequency_hz", "bandwidth_hz", "snr_db"}
CONTRACT |= {"label", "nearest", "novelty"}


def test_scan_prints_the_contracts_fields(rfwarden, tmp_path, model_path):
    samples, truth = on_air(["gate", "alarm"], 0)
    write_sigmf(tmp_path / "a", samples, RATE_HZ, CENTER_HZ)
    outcome = rfwarden("scan", "./a.sigmf-meta", "--model", model_path, "--json")
    assert outcome.status == 0
    for burst, note in zip(outcome.objects, truth, strict=True):
        assert burst.keys() >= CONTRACT
        assert burst["file"] == "./a.sigmf-meta"
        assert burst["start_s"] == pytest.approx(note.start_sample / RATE_HZ, abs=1e-3)
        assert burst["duration_s"] == pytest.approx(note.sample_count / RATE_HZ, abs=2e-3)
        assert note.low_offset_hz < burst["offset_hz"] < note.high_offset_hz
        assert burst["frequency_hz"] == pytest.approx(CENTER_HZ + burst["offset_hz"], abs=1)
        assert burst["nearest"] in KNOWN
    known, stranger = outcome.objects
    assert (known["label"], stranger["label"]) == ("gate", None)
    assert known["novelty"] < stranger["novelty"]


def test_the_frequency_is_null_where_the_centre_is_not_known(rfwarden, tmp_path, model_path):
    on_air(["gate"], 0)[0].tofile(tmp_path / "a.bin")
    (burst,) = rfwarden("scan", "a.bin", "--format", "cf32", "--rate", "250k", "--model", model_path, "--json").objects
    assert (burst["label"], burst["frequency_hz"]) == ("gate", None)


def test_finding_nothing_is_success(rfwarden, tmp_path, model_path):
    outcome = rfwarden("scan", record(tmp_path / "a", []), "--model", model_path, "--json")
    assert (outcome.status, outcome.out) == (0, "")


def test_annotations_validate_keep_the_users_own_and_do_not_pile_up(rfwarden, tmp_path, model_path):
    path = record(tmp_path / "a", ["gate", "alarm"], annotated=True)
    document = json.loads(path.read_text())
    document["annotations"][0]["core:comment"] = "the north gate"
    path.write_text(json.dumps(document))
    for _ in range(2):
        assert rfwarden("scan", path, "--model", model_path, "--annotate").status == 0
    sigmf.fromfile(path).validate()
    notes = json.loads(path.read_text())["annotations"]
    assert [note for note in notes if note in document["annotations"]] == document["annotations"]
    assert [note["core:label"] for note in notes if note not in document["annotations"]] == ["gate", "unknown"]


def test_info_describes_a_recording(rfwarden, tmp_path):
    (tmp_path / "g001_433.92M_250k.cu8").write_bytes(bytes(2000))
    (found,) = rfwarden("info", "g001_433.92M_250k.cu8", "--rate", "1MHz", "--json").objects
    expected = {"format": "cu8", "sample_rate_hz": 1e6, "center_frequency_hz": 433.92e6, "samples": 1000}
    assert found.items() >= expected.items()
    assert found["origins"].keys() == expected.keys()
    assert found["origins"]["sample_rate_hz"] == "flag"
    assert "433.92 MHz" in rfwarden("info", "g001_433.92M_250k.cu8").out


def test_info_describes_a_model(rfwarden, model_path):
    (found,) = rfwarden("info", model_path, "--json").objects
    assert (found["labels"], found["epsilon"]) == (list(KNOWN), None)
    assert "bell, gate, tyre" in rfwarden("info", model_path).out


def test_train_writes_a_model_and_keeps_progress_off_standard_output(rfwarden, tmp_path, fresh_folder, tiny_config):
    outcome = rfwarden("train", fresh_folder, "--out", "m.rfw", "--sensors", 2, "--config", tiny_config, "--home", "h")
    assert outcome.status == 0
    assert "6 recordings at 2 sensors" in outcome.out
    assert "Training..." in outcome.err and "Training..." not in outcome.out
    assert sorted(path.name for path in tmp_path.iterdir()) == ["h", "m.rfw"]


def test_evaluate_scores_each_kind_of_evidence(rfwarden, tmp_path, fresh_folder, model_path):
    record_labels(tmp_path / "strangers", ["alarm", "meter"], recordings=1)
    (found,) = rfwarden("evaluate", fresh_folder, "--unknown", "strangers", "--model", model_path, "--json").objects
    assert (found["known"], found["unknown"], found["openness"]) == (6, 2, pytest.approx(1 - (6 / 8) ** 0.5))
    assert found["both"]["confusion"] == {label: {label: 2} for label in KNOWN}
    assert (found["both"]["auroc"], found["both"]["unknown_rejected"], found["signature"]["accuracy"]) == (1, 1, 1)


def test_evaluate_scores_the_network_apart_from_the_features(rfwarden, fresh_folder, model):
    dead = replace(model, weights={name: np.zeros_like(value) for name, value in model.weights.items()})
    save_model(dead, Path("dead.rfw"))
    (found,) = rfwarden("evaluate", fresh_folder, "--model", "dead.rfw", "--json").objects
    # A network without weights gives every burst one label, which is right for one class of the three.
    assert (found["network"]["accuracy"], found["signature"]["accuracy"]) == (pytest.approx(1 / 3), 1)
