"""Naming a live track, whose louder neighbour sends at the same moments."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from remotes import RATE_HZ, REMOTES, SLOT

from rfwarden.core.errors import InputError
from rfwarden.core.labels import Kind
from rfwarden.live.clips import ClipCollector
from rfwarden.live.console_state import ConsoleState
from rfwarden.model.file import open_model
from rfwarden.model.recogniser import Recogniser
from rfwarden.recordings import Overrides
from rfwarden.scan.inference import Inference
from rfwarden.scan.pipeline import Stream, run_engine, scan_stream
from rfwarden.workflows.enrolment import enroll, prepare_track_enrolment, with_enrolment

QUIET, LOUD = 1, 2


def air(seed, loud="gate"):
    """The quiet emitter is below the centre, and the loud one above it."""
    rng = np.random.default_rng(seed)
    samples = rng.normal(size=(SLOT * 9, 2)) @ [1, 1j] / np.sqrt(2)
    for slot in range(8):
        for name, level, start, offset_hz in (("alarm", 3, 9000, -5e3), (loud, 10, 13_000, 5e3)):
            packet, first = level * REMOTES[name].packet(rng), slot * SLOT + start
            turns = offset_hz / RATE_HZ * np.arange(len(packet))
            samples[first : first + len(packet)] += packet * np.exp(2j * np.pi * turns)
    return (samples / 1000).astype(np.complex64)


def track_of(detection):
    return QUIET if detection.burst.start_s * RATE_HZ % SLOT < 12_000 else LOUD


def heard(samples):
    inference = Inference(Recogniser(open_model("drones")))
    for detection, subband in run_engine(Stream([samples], RATE_HZ), inference.detections):
        yield replace(detection, track=track_of(detection)), subband


def named_by_track(model):
    found = list(scan_stream(Stream([air(1)], RATE_HZ), Recogniser(model)))
    return [sum(each.verdict.label == "mine" for each in found if track_of(each) == one) for one in (QUIET, LOUD)]


def console_of(samples, models):
    def enrol(bursts, label, kind, change_kind):
        model = open_model("drones")
        models.append(with_enrolment(model, prepare_track_enrolment(model, label, bursts, kind, change_kind)))

    console = ConsoleState(None, SimpleNamespace(enrol=enrol))
    for detection, subband in heard(samples):
        console.show_burst(detection, subband, None)
    return console


def test_the_name_goes_to_the_track_and_not_to_its_neighbour():
    console_of(air(0), models := []).name_track(QUIET, "mine", Kind.HARMLESS)
    assert named_by_track(models[0]) == [8, 0]


def test_a_clip_teaches_its_own_track_and_not_the_neighbour(tmp_path):
    collector, samples = ClipCollector(SimpleNamespace(name="air", sample_rate_hz=RATE_HZ, offset_hz=0.0)), air(0)
    collector.hear(0, samples, None, 0.0)
    for detection, _ in heard(samples):
        collector.cut(detection)
    path = collector.clips[QUIET].write(tmp_path / "clip", None, 1.8e9, {})
    assert named_by_track(enroll(open_model("drones"), "mine", [path], Overrides())) == [8, 0]


def test_a_name_that_another_track_would_get_is_refused():
    with pytest.raises(InputError, match="track 1: is so like track 2"):
        console_of(air(0, loud="alarm"), []).name_track(QUIET, "mine", Kind.HARMLESS)


def test_a_track_that_has_ended_cannot_be_named():
    console = console_of(air(0), [])
    console.keep_only([LOUD])
    with pytest.raises(InputError, match="track 1: has ended"):
        console.name_track(QUIET, "mine", Kind.DRONE)
