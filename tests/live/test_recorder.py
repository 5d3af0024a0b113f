import errno
import json
import time
from threading import Event

import numpy as np
import pytest
import sigmf
from live.sources.streams import scripted

from rfwarden.core.errors import InputError
from rfwarden.live import raw_iq
from rfwarden.live.inputs import Watched
from rfwarden.live.recorder import Session, record
from rfwarden.live.sources import open_source
from rfwarden.live.sources.source import Chunk, Missing, Settling
from rfwarden.recordings import Overrides, open_recording
from rfwarden.recordings.sigmf import Capture

RATE_HZ = 100_000.0
VALUES = np.random.default_rng(0).normal(0, 300, 2000).astype("<i2")
SAMPLES = (VALUES / 32768).view(complex)


def chunk(centre_hz=1e9, gain_db=30.0):
    return Chunk(VALUES.view(np.uint8), centre_hz, gain_db=gain_db)


def recorded(tmp_path, script, duration_s=60, stop=None, **more):
    return record(Watched(scripted(script, RATE_HZ)), tmp_path / "a.v2", Session(duration_s, stop or Event()), **more)


def samples_of(path):
    return np.concatenate(list(open_recording(path).blocks()))


def test_gaps_retunes_and_gain_steps_are_captures(tmp_path):
    script = [chunk(), chunk(), Missing(500), chunk(), Settling(200), chunk(2e9), chunk(2e9, 22.0), chunk()]
    began = time.time()
    result = recorded(tmp_path, script, duration_s=0.055)
    sigmf.fromfile(result.path).validate()
    captures = json.loads(result.path.read_text())["captures"]
    keys = "core:sample_start", "core:global_index", "core:frequency", "rfwarden:gain_db"
    assert [[each[key] for key in keys] for each in captures] == [
        [0, 0, 1e9, 30],
        [2000, 2500, 1e9, 30],
        [3000, 3700, 2e9, 30],
        [4000, 4700, 2e9, 22],
    ]
    times_s = np.array([Capture.model_validate(each).time_s for each in captures])
    assert began - 0.1 < times_s[0] < time.time()
    assert times_s - times_s[0] == pytest.approx([0, 0.025, 0.037, 0.047], abs=1e-5)
    assert (result.path.name, result.blind_s, result.failure) == ("a.v2.sigmf-meta", 0.005, None)
    assert open_recording(result.path).span_s == pytest.approx(0.055)
    assert np.array_equal(samples_of(result.path), np.tile(SAMPLES, 5)[:4800])


def test_swapped_samples_are_stored_the_right_way_round(tmp_path):
    source = scripted([chunk()], RATE_HZ)
    source.sample_type = Overrides(swap_iq=True).oriented("", source.sample_type)
    assert np.array_equal(
        samples_of(record(Watched(source), tmp_path / "a", Session(1, Event())).path), 1j * SAMPLES.conj()
    )


def test_an_earlier_recording_goes_only_on_request_and_for_samples(tmp_path):
    path = recorded(tmp_path, [chunk()]).path
    with pytest.raises(InputError, match=r"exists already.*--overwrite"):
        recorded(tmp_path, [chunk()] * 2)
    with pytest.raises(InputError, match="nothing was written"):
        recorded(tmp_path, [], overwrite=True)
    with pytest.raises(InputError, match="is being read"):
        record(Watched(open_source(str(path), Overrides())), path, Session(1, Event()), overwrite=True)
    assert len(samples_of(path)) == 1000
    assert len(samples_of(recorded(tmp_path, [chunk()] * 2, overwrite=True).path)) == 2000


def test_stopping_keeps_what_has_arrived(tmp_path):
    stop = Event()

    def script():
        yield from [chunk()] * 3
        stop.set()
        time.sleep(0.4)

    result = recorded(tmp_path, script(), stop=stop)
    assert (len(samples_of(result.path)), result.failure) == (3000, None)


@pytest.mark.parametrize("failing_write", range(7))
def test_a_full_disk_leaves_a_whole_recording_or_none(tmp_path, monkeypatch, failing_write):
    writes, write_all = iter(range(99)), raw_iq._write_all

    def write_half(file, content):
        if next(writes) != failing_write:
            return write_all(file, content)
        write_all(file, content[: len(content) // 2 + 1])
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(raw_iq, "_write_all", write_half)
    script, kept = [chunk(1e9), chunk(2e9), chunk(3e9)], (failing_write - 1) // 2
    if kept < 1:
        with pytest.raises(InputError, match="No space left"):
            recorded(tmp_path, script)
        assert not list(tmp_path.iterdir())
    else:
        result = recorded(tmp_path, script)
        recording = open_recording(result.path)
        assert "No space left" in result.failure.cause
        assert (recording.samples, len(recording.segments), recording.flaws) == (1000 * kept, kept, ())
