import json
from concurrent.futures import Future

import numpy as np
import pytest
from remotes import CENTER_HZ, RATE_HZ, on_air

from rfwarden.live.events import Alert
from rfwarden.live.raw_iq import RawBuffer
from rfwarden.live.sources import open_source
from rfwarden.live.sources.simulated import Simulated
from rfwarden.live.sources.source import Chunk
from rfwarden.live.watching import Watch, WatchOptions
from rfwarden.recordings import Overrides, open_recording, write_sigmf

RECORDED_AT = 1_600_000_000
BLOCK = 4096


def test_a_dated_replay_gives_its_own_time_to_the_alert_the_clip_and_the_raw_iq(tmp_path):
    samples = on_air(["meter"] * 24, 0)[0]
    captures = [{"core:sample_start": 0, "core:frequency": CENTER_HZ, "core:datetime": "2020-09-13T12:26:40Z"}]
    source = open_source(str(write_sigmf(tmp_path / "air", samples, RATE_HZ, captures=captures)), Overrides())
    source.clock, source.pace = iter(range(10**9)).__next__, "reader"  # no waiting, and no samples dropped
    events = Watch(source, WatchOptions(home=tmp_path, name="roof", keep_iq_s=0.3)).events()
    appeared, _ = (each for each in events if isinstance(each, Alert))
    assert appeared.track.last_s <= appeared.time - RECORDED_AT <= len(samples) / RATE_HZ + 1e-3
    raw, clip = (open_recording(tmp_path / folder / appeared.id) for folder in ("iq", "clips"))
    start_s = raw.start_time - RECORDED_AT
    assert start_s == pytest.approx(appeared.track.last_s - 0.3, abs=0.02) and 0.3 < raw.duration_s < 0.62
    assert np.array_equal(np.concatenate(list(raw.blocks())), samples[round(start_s * RATE_HZ) :][: raw.samples])
    stated = json.loads(clip.metadata_path.read_text())["global"]
    assert (stated["rfwarden:sensor"], stated["rfwarden:model"]) == ("roof", "drones")
    assert 0 <= clip.start_time - RECORDED_AT < appeared.track.last_s


def swept(buffer, count, alerts):
    """Feed blocks of 1 ms, with a pause and a retune after every ten. Return the most bytes that were held."""
    most = 0
    for number in range(count):
        first = (number + number // 10) * BLOCK
        chunk = Chunk.of(np.full(BLOCK, number, np.complex64), 2.4e9 + 1e7 * (number // 10 % 3))
        buffer.hear(first / BLOCK / 1000, first, chunk, 0.0)
        if number in alerts:
            buffer.keep(alerts[number], first / BLOCK / 1000)
        most = max(most, buffer._held_bytes)
    return most


def test_a_sweep_keeps_its_tunings_in_bounded_memory_and_close_alerts_share_a_file(tmp_path):
    def save(excerpt):
        assert excerpt.size <= 2e6
        excerpt.write(tmp_path, RECORDED_AT, {})
        (done := Future()).set_result(None)
        return done

    radio = Simulated(name="air", sample_rate_hz=BLOCK * 1000, center_frequency_hz=2.4e9, sources=())
    buffer = RawBuffer(radio, 60, 2e6, save)
    assert swept(buffer, 500, {200: "a", 201: "b", 495: "c"}) <= 3e6 and 0.02 < buffer.reach_s < 0.03
    buffer.close()
    first, second, last = (open_recording(tmp_path / name, quiet=True) for name in "abc")
    assert first.data_path.samefile(second.data_path)
    numbers = np.concatenate(list(first.blocks())).real[::BLOCK].astype(int)
    assert numbers[0] < 185 and numbers[-1] > 215 and next(last.blocks()).real[-1] == 499
    for place, number in enumerate(numbers):
        assert first.center_at(place * BLOCK) == 2.4e9 + 1e7 * (number // 10 % 3)
        assert first.unix_time(first.time_at(place * BLOCK)) - RECORDED_AT == pytest.approx(
            (number + number // 10) / 1000, abs=1e-5
        )
