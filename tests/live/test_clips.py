import hashlib
import json

import numpy as np
import pytest

from rfwarden.dsp.bursts import Burst
from rfwarden.live.clips import ClipCollector, clip_picture, make_room
from rfwarden.live.events import new_id
from rfwarden.live.sources.simulated import Simulated
from rfwarden.model.recogniser import Verdict, bundled_recogniser
from rfwarden.recordings import GENERATOR, Annotation, open_recording, write_sigmf
from rfwarden.scan.files import Annotated, Scanned, scan_files
from rfwarden.scan.pipeline import Detection

RATE_HZ, CENTER_HZ, ORIGIN = 2e6, 868e6, 1.8e9
PERIOD_S, LENGTH_S, WIDTH_HZ = 0.02, 0.008, 5e4
SLOTS = (1, 2, 3, 5, 6, 7, 10, 11, 12, 13)
OFFSETS_HZ = (-6e5, -6e5, 2e5, 5e5, -1e5, -1e5, 5e5, 2e5, -6e5, 2e5)

OURS = [new_id("roof", 1.8e9 + day * 86_400) for day in (1, 2, 3)]
THEIRS = ["20250101T120000Z-rooftop", "20250101T120000Z-0123abcd-copy", "20250101T1200Z-0123abcd", "mine"]
THEIRS += [new_id("gate", 1.7e9), "20250101T120000Z-0123abcd"]  # another sensor's, and one that names no sensor


def stems(folder):
    return sorted(path.stem for path in folder.iterdir())


def fill(folder):
    for stem in OURS + THEIRS:
        (folder / f"{stem}.sigmf-data").write_bytes(bytes(100_000))
        (folder / f"{stem}.sigmf-meta").write_text("{}")


def test_the_oldest_clips_go_and_no_other_file(tmp_path):
    fill(tmp_path)
    assert make_room([tmp_path], "roof", 100_000, 350_000)
    assert stems(tmp_path) == sorted((OURS[1:] + THEIRS) * 2)


def test_a_clip_that_can_never_fit_deletes_nothing(tmp_path):
    fill(tmp_path)
    assert not make_room([tmp_path], "roof", 400_000, 350_000)
    assert stems(tmp_path) == sorted((OURS + THEIRS) * 2)


def hopper_clip(stem, centre_hz):
    """A clip of chirps that hop. The noise around each reaches into that of the next."""
    samples = np.random.default_rng(0).normal(0, 0.01, 1_200_000).astype(np.float32).view(np.complex64)
    collector = ClipCollector(Simulated(name="air", sample_rate_hz=RATE_HZ, center_frequency_hz=centre_hz, sources=()))
    times_s, bursts = np.arange(round(LENGTH_S * RATE_HZ)) / RATE_HZ, []
    for slot, offset_hz in zip(SLOTS, OFFSETS_HZ, strict=True):
        swept_hz = offset_hz + WIDTH_HZ * (times_s * 4000 % 1 - 0.5)
        samples[round(slot * PERIOD_S * RATE_HZ) :][: len(times_s)] += 0.03 * np.exp(
            2j * np.pi * swept_hz.cumsum() / RATE_HZ
        )
        bursts.append(Burst(slot * PERIOD_S, LENGTH_S, offset_hz, WIDTH_HZ, 22))
    collector.hear(0, samples, centre_hz, 0.0)
    for burst in bursts:
        assert collector.cut(
            Detection(burst, Verdict(None, "", 2, 0), centre_hz and centre_hz + burst.offset_hz, track=1)
        )
    return collector.clips[1], collector.clips[1].write(stem, None, ORIGIN, {})


def assert_scans_true(path, centre_hz):
    events = list(scan_files([path], bundled_recogniser(), write_annotations=True))
    (track,) = next(each for each in events if isinstance(each, Scanned)).summary.tracks
    assert (track.bursts, isinstance(events[-1], Annotated)) == (len(SLOTS), True)
    assert track.period_s == pytest.approx(PERIOD_S, rel=2e-3)
    assert track.channels_hz == pytest.approx(np.unique(OFFSETS_HZ) + (centre_hz or 0), abs=WIDTH_HZ / 10)
    own, found = (
        [each.start_sample for each in open_recording(path).annotations if ("stream" in each.comment) == is_own]
        for is_own in (True, False)
    )
    assert found == pytest.approx(own, abs=100)


@pytest.mark.parametrize("centre_hz", [CENTER_HZ, None])
def test_a_clip_scans_with_its_true_period_and_channels(tmp_path, centre_hz):
    _, path = hopper_clip(tmp_path / "clip", centre_hz)
    recording, stated = open_recording(path), json.loads(path.read_text())["global"]
    times = [recording.unix_time(recording.time_at(each.start_sample)) - ORIGIN for each in recording.annotations]
    assert times == pytest.approx(np.multiply(SLOTS, PERIOD_S), abs=1e-5) and not recording.flaws
    assert stated["core:sha512"] == hashlib.sha512(recording.data_path.read_bytes()).hexdigest()
    assert clip_picture(path).startswith(b"\x89PNG")
    assert_scans_true(path, centre_hz)


def test_a_clip_of_release_0_2_0_opens_whole_and_scans_with_its_true_period(tmp_path):
    clip, _ = hopper_clip(tmp_path / "new", CENTER_HZ)
    places, notes = np.cumsum([0, *(len(cut.samples) for cut in clip.cuts)]), []
    for place, cut in zip(places, clip.cuts, strict=False):
        comment = f"at {cut.burst.start_s:.6f} s and {cut.burst.offset_hz:+.0f} Hz in the stream"
        start, count = place + cut.piece.burst_start - cut.piece.first, cut.piece.burst_end - cut.piece.burst_start
        notes.append(Annotation(start, count, -WIDTH_HZ / 2, WIDTH_HZ / 2, None, GENERATOR, comment))
    samples = np.concatenate([cut.samples for cut in clip.cuts])
    path = write_sigmf(tmp_path / "old", samples, clip.sample_rate_hz, CENTER_HZ + OFFSETS_HZ[0], notes)
    assert open_recording(path).samples == len(samples)
    assert_scans_true(path, CENTER_HZ)
