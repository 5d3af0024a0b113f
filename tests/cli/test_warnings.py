"""Recordings that can be read, but not in silence."""

import json
from pathlib import Path

import numpy as np
import pytest
from producers import encode, meta, wav, write_files
from remotes import RATE_HZ, on_air

from rfwarden.model.recogniser import Recogniser
from rfwarden.recordings import open_recording
from rfwarden.scan.files import Warned, scan_files
from rfwarden.scan.pipeline import Stream

QUIET, TRUTH = on_air(["gate", "gate"], 0)
SCENE = QUIET * 60


def clipped(samples, rail):
    return np.clip(samples.view("f4"), -rail, rail).view("c8")


@pytest.mark.parametrize(
    ("name", "content", "kind"),
    [
        ("a_250k.cu8", bytes([127]) * 100_000, "dead input"),
        ("a_250k.cf32", encode(SCENE * 0 + 0.1, "<f4"), "dead input"),
        ("a_250k.cs8", encode(QUIET[:10_000] * 3, "i1"), "starved input"),
        ("a_250k.cs8", encode(clipped(SCENE * 8, 127 / 128), "i1"), "clipping"),
        ("a_250k.cs16", encode(clipped(SCENE / 2, 2047 / 32768), "<i2"), "clipping"),
        ("a.wav", wav(encode(clipped(SCENE * 8, 0.9999), "<i2"), channels=1), "clipping"),
        ("a_250k.cs16", encode(SCENE, "<i2")[:-2], "cut off"),
        ("a_250k.cs16", encode(SCENE, "<i2"), None),
    ],
    ids=["stuck", "constant", "starved", "8 bits", "12 bits", "real", "cut off", "sound"],
)
def test_scan_warns_in_one_line_and_with_an_event(rfwarden, model, model_path, name, content, kind):
    path = write_files(Path(), {name: content})
    events = [event for event in scan_files([path], Recogniser(model)) if isinstance(event, Warned)]
    assert [event.kind for event in events] == ([kind] if kind else [])
    outcome = rfwarden("scan", path, "--model", model_path, "--json")
    assert (outcome.status, outcome.err.splitlines()) == (0, [f"warning: {name}: {each.message}" for each in events])


@pytest.mark.parametrize("command", ["info", "scan", "evaluate", "watch"])
def test_every_command_reads_a_cut_off_recording(rfwarden, model_path, command):
    path = write_files(Path("data/gate"), {"a.wav": wav(encode(SCENE, "<i2"))[:-4000]})
    model = [] if command == "info" else ["--model", model_path]
    outcome = rfwarden(command, "data" if command == "evaluate" else path, *model)
    assert (outcome.status, outcome.err.count(f"warning: {path}: is cut off")) == (0, 1)


@pytest.mark.parametrize("command", ["scan", "evaluate", "train", "enroll", "calibrate"])
def test_each_recording_of_unknown_extension_gets_an_error(rfwarden, model_path, command):
    files = {"a_250k.f32": encode(SCENE, "<f4"), "b_250k.s16": encode(SCENE, "<i2"), "notes.rst": b"On the roof"}
    write_files(Path("data/gate"), files)
    options = {"train": ["--out", "o.rfw"], "scan": ["--model", model_path], "evaluate": ["--model", model_path]}
    flags = options.get(command, ["--model", model_path, "--out", "o.rfw"])
    outcome = rfwarden(command, *["meter"] * (command == "enroll"), "data", *flags)
    errors = [line.split(": ")[1] for line in outcome.err.splitlines() if line.startswith("error: ")]
    assert (outcome.status, errors) == (2, ["data/gate/a_250k.f32", "data/gate/b_250k.s16"])


def test_times_stay_true_across_a_gap_and_no_burst_spans_it(rfwarden, model_path):
    first, second = TRUTH
    gap, lost_s = first.start_sample + first.sample_count // 2, 2.0
    captures = [{"core:sample_start": 0}, {"core:sample_start": gap, "core:global_index": gap + int(lost_s * RATE_HZ)}]
    path = write_files(Path(), {"a.sigmf-meta": meta(captures=captures), "a.sigmf-data": encode(SCENE, "<i2")})
    outcome = rfwarden("scan", path, "--model", model_path, "--json", "--annotate", "--report", "r.html")
    starts = np.array([first.start_sample, gap, second.start_sample])
    found_s = [each["start_s"] for each in outcome.objects]
    np.testing.assert_allclose(found_s, starts / RATE_HZ + [0, lost_s, lost_s], atol=1e-3)
    assert found_s[0] + outcome.objects[0]["duration_s"] <= gap / RATE_HZ + 1e-9
    written = [each["core:sample_start"] for each in json.loads(path.read_text())["annotations"]]
    np.testing.assert_allclose(written, starts, atol=250)
    assert "is missing 2 s of samples" in outcome.err
    assert "is missing 2 s of samples" in Path("r.html").read_text()
    # Training sees the same bursts, at their places among the stored samples.
    caught_s = [each.burst.start_s for caught in Stream.of(open_recording(path)).segments() for each in caught]
    np.testing.assert_allclose(caught_s, starts / RATE_HZ, atol=1e-3)


def test_a_dead_background_is_refused(rfwarden, model_path):
    path = write_files(Path(), {"a_250k.cu8": bytes([127]) * 3_000_000})
    outcome = rfwarden("calibrate", path, "--model", model_path, "--out", "o.rfw")
    assert (outcome.status, Path("o.rfw").exists()) == (2, False)
    assert f"error: {path}: dead input in 6 s of 6 s" in outcome.err


@pytest.mark.parametrize("command", ["calibrate", "enroll", "evaluate", "train"])
def test_every_command_warns_of_clipping(rfwarden, model_path, command):
    noise = np.random.default_rng(0).standard_normal(3_000_000, "f4").view("c8")
    path = write_files(Path("data/gate"), {"a_250k.cs8": encode(clipped(noise, 127 / 128), "i1")})
    write_files(Path("data/meter"), {"b_250k.cs16": encode(SCENE, "<i2")})
    flags = ["--model", model_path] * (command != "train") + ["--out", "o.rfw"] * (command != "evaluate")
    given = {"enroll": ["new", path], "calibrate": [path]}.get(command, ["data"])
    assert rfwarden(command, *given, *flags).err.count(f"warning: {path}: clipping in 6 s of 6 s") == 1


def test_many_clipping_recordings_share_one_warning(rfwarden):
    for number in range(7):
        noise = np.random.default_rng(number).standard_normal(50_000, "f4").view("c8")
        write_files(Path("data/gate"), {f"{number}_250k.cs8": encode(clipped(noise, 127 / 128), "i1")})
    write_files(Path("data/meter"), {"b_250k.cs16": encode(SCENE, "<i2")})
    (line,) = [each for each in rfwarden("train", "data", "--out", "o.rfw").err.splitlines() if "clipping" in each]
    assert line.startswith("warning: clipping in 7 recordings (data/gate/") and line.endswith("lower the gain")
