import json
import threading
import weakref

import numpy as np
import pytest
from remotes import KNOWN, RATE_HZ, on_air, sweep
from waves import add_burst, noise

from rfwarden.core.errors import InputError
from rfwarden.model.recogniser import bundled_recogniser
from rfwarden.recordings import Overrides, open_recording, write_sigmf
from rfwarden.scan import engine
from rfwarden.scan.engine import Engine
from rfwarden.scan.pipeline import Stream, run_engine, scan_recording, scan_stream

SAMPLES = on_air(KNOWN * 17, 0)[0]


def scanned(blocks):
    return list(scan_stream(Stream(blocks, RATE_HZ), bundled_recogniser()))


def segments_of(found, _):
    return found.segments


def test_threads_and_block_sizes_change_nothing(monkeypatch):
    threaded = scanned([SAMPLES])
    assert len(threaded) >= 51 and scanned(np.array_split(SAMPLES, 97)) == threaded
    monkeypatch.setattr(engine, "_INLINE_SAMPLES", np.inf)
    monkeypatch.setattr(engine.Pool, "map", lambda _, function, items: map(function, items))
    assert scanned([SAMPLES]) == threaded


def test_a_short_stream_starts_no_thread(monkeypatch):
    monkeypatch.setattr(threading.Thread, "start", None)
    assert len(scanned([SAMPLES[:100_000]])) >= 4


def test_a_dropped_scan_leaves_no_thread():
    before = set(threading.enumerate())
    scan = scan_stream(Stream([SAMPLES], RATE_HZ), bundled_recogniser())
    next(scan)
    assert set(threading.enumerate()) - before
    del scan
    assert not set(threading.enumerate()) - before


def test_reading_waits_for_the_slowest_stage():
    read_s = []

    def blocks():
        for index in range(200):
            read_s.append(index / 10)
            yield SAMPLES[:25_000]

    ahead_s = list(run_engine(Stream(blocks(), RATE_HZ), lambda found, _: [read_s[-1] - found.end_s]))
    assert len(ahead_s) > 20 and max(ahead_s) < 3


def test_an_error_in_a_stage_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(run_engine(Stream([SAMPLES], RATE_HZ), lambda found, _: [1 / (found.end_s < 3)]))


def test_the_bursts_before_a_damaged_sample_come_out_before_its_error():
    def blocks():
        yield SAMPLES
        raise InputError("x", "is damaged", "Record it again")

    found = []
    with pytest.raises(InputError):
        found.extend(scan_stream(Stream(blocks(), RATE_HZ), bundled_recogniser()))
    assert len(found) > 45 and found == scanned([SAMPLES])[: len(found)]


def test_the_steps_of_a_sweep_are_no_bursts(tmp_path):
    samples, breaks, tunings = sweep()
    path = write_sigmf(tmp_path / "sweep", samples, RATE_HZ, tunings[0])
    captures = [{"core:sample_start": at, "core:frequency": hz} for at, hz in zip((0, *breaks), tunings, strict=True)]
    path.write_text(json.dumps(json.loads(path.read_text()) | {"captures": captures}))
    recording = open_recording(path, Overrides())
    found = list(scan_recording(recording, bundled_recogniser()))
    assert [round(each.frequency_hz, -6) for each in found] == [434e6] * 4
    for_training = [each.burst.start_s for segments in Stream.of(recording).segments() for each in segments]
    assert for_training == [each.burst.start_s for each in found] == pytest.approx([0.45, 1.25, 2.05, 2.85], abs=0.02)


def test_a_tuning_s_floor_lasts_into_a_dwell_that_a_signal_fills():
    quiet, busy = noise(100_000), add_burst(noise(100_000, 1), 0, 100_000, 0.0, 0.7, 10)
    stream = Stream([quiet, 30 * quiet, busy], 1e6, 0.0, [100_000, 200_000], [1e9, 2e9, 1e9])
    [segment] = run_engine(stream, segments_of)
    assert segment.burst.snr_db == pytest.approx(10, abs=2.5)
    assert not list(run_engine(Stream([busy], 1e6), segments_of))  # alone, it passes for the receiver's passband


def test_no_burst_spans_a_retune():
    samples = add_burst(noise(200_000), 90_000, 20_000, 0.2, 0.05, 20)
    found = scan_stream(Stream([samples], 1e6, 0.0, [100_000], [1e9, 2e9]), bundled_recogniser())
    assert [(round(each.burst.start_s, 3), round(each.frequency_hz, -5)) for each in found] == [
        (0.09, 1.0002e9),
        (0.1, 2.0002e9),
    ]


def test_only_the_latest_tunings_are_kept(monkeypatch):
    alive, make = weakref.WeakSet(), engine.Detector
    monkeypatch.setattr(engine, "Detector", lambda rate_hz: alive.add(made := make(rate_hz)) or made)
    with Engine(1e6, segments_of) as running:
        for dwell in range(100):
            running.restart(dwell / 1000, 1e9 + dwell)
            assert not list(running.feed(noise(1000, dwell)))
        assert len(alive) == engine.KEPT_TUNINGS


def test_noise_between_zero_filled_gaps_is_no_burst():
    samples = noise(2_000_000)
    samples.reshape(10, -1)[:, 100_000:120_000] = 0
    assert not list(scan_stream(Stream([samples], 20e6), bundled_recogniser()))
