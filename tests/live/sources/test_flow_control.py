import numpy as np
import pytest
from live.sources.streams import scripted

from rfwarden.core.errors import InputError
from rfwarden.dsp.detect.spectrogram import stride_samples
from rfwarden.live.events import Notice
from rfwarden.live.sources.flow_control import MAX_QUEUE_BYTES, Admitted, FlowControl
from rfwarden.live.sources.source import Chunk, Missing, Outage, Settling, StartupBacklog


class Bench:
    """A flow on a made-up clock, and a consumer that works at `speed` times real time."""

    def __init__(self, rate_hz=819_200.0, speed=10.0, **more):
        source = scripted(rate_hz=rate_hz, **more)
        self.flow, self.count = FlowControl(source), source.block_samples
        self.chunk = Chunk(np.zeros(4 * self.count, np.uint8), None)
        self.block_s, self.drain = self.count / rate_hz, 4 * rate_hz * speed
        self.now = self.queued = self.held_s = self.most = 0.0
        self.firsts, self.notices = [], []

    def wait(self, seconds):
        self.now += seconds
        self.queued = max(self.queued - self.drain * seconds, 0)

    def give(self, item):
        for taken in self.flow.take(item, self.now, round(self.queued)):
            if isinstance(taken, Notice):
                self.notices.append(taken)
                continue
            if (excess := self.queued + len(taken.chunk.raw) - MAX_QUEUE_BYTES) > 0:
                self.held_s += excess / self.drain
                self.wait(excess / self.drain)
                self.flow.held_until(self.now)
            self.queued += len(taken.chunk.raw)
            self.most = max(self.most, self.queued)
            self.firsts.append(taken.first_sample)

    def send(self, stream_s, speed=1.0):
        for _ in range(blocks := round(stream_s / self.block_s)):
            self.wait(self.block_s / speed)
            self.give(self.chunk)
        return blocks


@pytest.mark.parametrize("rate_hz", [250e3, 2.4e6, 56e6])
@pytest.mark.parametrize("speed", [2, 1000])
def test_a_piped_file_loses_nothing_to_a_consumer_slower_than_real_time(rate_hz, speed):
    bench = Bench(rate_hz, speed=0.2)
    blocks = bench.send(3 * MAX_QUEUE_BYTES / 4 / rate_hz, speed)
    bench.wait(5)
    blocks += bench.send(1, speed)
    assert bench.firsts == [bench.count * index for index in range(blocks)]
    assert bench.held_s > 0
    assert (bench.notices, bench.flow.blind_s(bench.now)) == ([], 0)


@pytest.mark.parametrize("rate_hz", [2.4e6, 20e6, 56e6])
def test_a_radio_with_a_backlog_is_never_held_and_loses_long_runs(rate_hz):
    bench = Bench(rate_hz, speed=0.5)
    sent = bench.send(5e6 / 4 / rate_hz, 1000) + bench.send(30)
    assert bench.held_s == 0
    assert bench.flow.blind_s(bench.now) == pytest.approx((sent - len(bench.firsts)) * bench.block_s)
    gaps = np.flatnonzero(np.diff(bench.firsts) > bench.count)
    assert len(gaps) > 3
    assert np.diff(gaps).min() * bench.count >= 1.5 * stride_samples(rate_hz)
    assert [(each.topic, each.trouble) for each in bench.notices] == [("overload", True)]
    bench.drain *= 10
    sent += bench.send(7)
    assert bench.firsts[-1] == (sent - 1) * bench.count
    assert bench.notices[1:] == [
        Notice("overload", f"The sensor keeps up again; {bench.flow.blind_s(bench.now):.3g} s was lost", False)
    ]


def test_only_a_radio_that_is_ahead_of_the_work_gives_pressure():
    radio, piped, file = Bench(), Bench(), Bench(pace="reader")
    radio.send(2), piped.send(2, speed=1000), file.send(2)
    half = radio.flow.full_bytes // 2
    assert [each.flow.pressure(half, done_s=1) for each in (radio, piped, file)] == [0.5, None, None]
    assert radio.flow.pressure(half, done_s=1.9) is None


@pytest.mark.parametrize("transfer_s", [0.005, 0.055])
@pytest.mark.parametrize(("speed", "is_radio"), [(2, True), (4, True), (2.5, False), (9, False)])
def test_a_sender_that_runs_steadily_too_fast_is_named_and_loses_nothing(speed, is_radio, transfer_s):
    bench = Bench(speed=100)
    blocks = bench.send(1, 1e6)  # what the driver held back
    for _ in range(round(8 * speed / transfer_s)):
        bench.wait(transfer_s / speed)
        blocks += bench.send(transfer_s, 1e6)
    (notice,) = bench.notices
    assert f"arrive {speed:.1f} times as fast" in notice.message and not notice.trouble
    assert bench.flow.is_radio == is_radio
    assert bench.firsts == [bench.count * index for index in range(blocks)]


def test_a_file_that_the_sensor_works_off_at_twice_real_time_is_no_radio():
    bench = Bench(6_553_600.0, speed=2)
    bench.send(30, 1000)
    assert (bench.notices, bench.flow.is_radio) == ([], False)


def test_a_replay_is_never_held_even_when_it_rushes():
    bench = Bench(20e6, speed=0.5, pace="real time")
    bench.send(5, speed=10)
    assert bench.held_s == 0
    assert bench.most <= 40e6


def test_an_outage_advances_the_clock_from_the_last_arrival():
    bench = Bench()
    blocks = bench.send(1)
    bench.wait(2)
    bench.give(Chunk(np.zeros(400, np.uint8), None, leftover=True))
    for _ in range(5):
        bench.give(Outage("gone"))
        bench.wait(1)
    assert bench.flow.blind_s(bench.now) == pytest.approx(7, abs=1e-3)
    bench.send(bench.block_s)
    assert bench.firsts[-2:] == [blocks * bench.count, 8 * 819_200]
    assert bench.notices == [
        Notice("source lost", "fake: gone", True),
        Notice("source lost", "fake: samples are arriving again; 7 s was lost", False),
    ]


def test_waiting_for_the_first_sample_loses_nothing():
    bench = Bench()
    bench.give(Outage("not up"))
    bench.wait(9)
    bench.send(bench.block_s)
    assert (bench.firsts, bench.flow.blind_s(bench.now)) == ([0], 0)


@pytest.mark.parametrize("reported", [True, False])
@pytest.mark.parametrize(("speed", "blind_s"), [(1, 4), (100, 0)])
def test_a_stall_loses_time_only_if_the_sender_is_live(speed, blind_s, reported):
    bench = Bench(speed=1000)
    bench.send(1, speed)
    bench.wait(4)
    if reported:
        bench.give(Outage("quiet", certain=False))
    bench.send(1, speed)
    assert bench.flow.blind_s(bench.now) == pytest.approx(blind_s)


def test_a_flapping_connection_is_not_reported_each_time():
    bench = Bench()
    for _ in range(100):
        bench.send(0.05)
        bench.give(Outage("gone"))
        bench.wait(0.1)
    assert [each.trouble for each in bench.notices] == [True, False, True, False, True]


@pytest.mark.parametrize("share", [0.5, 0.9, 0.97])
def test_a_radio_that_sends_too_little_is_one_trouble_and_its_clock_stays_true(share):
    bench = Bench()
    bench.send(50 * share, share)
    assert [(each.topic, each.trouble) for each in bench.notices] == [("missing samples", True)]
    assert bench.flow.stream_s(bench.now) == pytest.approx(50, abs=1.1)
    assert bench.flow.blind_s(bench.now) == pytest.approx(50 * (1 - share), abs=1.1)
    bench.send(30)
    assert [each.trouble for each in bench.notices] == [True, False]


@pytest.mark.parametrize("pause_s", [0.6, 1.5])
def test_late_transfers_and_a_slow_crystal_lose_nothing(pause_s):
    bench = Bench(speed=1000)
    for _ in range(100):
        bench.wait(pause_s * 1.0002)
        bench.send(pause_s, 1e6)
    assert (bench.notices, bench.flow.blind_s(bench.now)) == ([], 0)


def test_a_radio_is_still_a_radio_after_its_start_up_backlog_and_loses_none_of_it():
    bench = Bench(6_553_600.0, speed=1.5)
    size = 200 * len(bench.chunk.raw)
    bench.give(StartupBacklog(size, 3 * size, 3.0))
    blocks = bench.send(1, 1000) + bench.send(3)
    assert bench.firsts == [bench.count * index for index in range(blocks)]
    assert bench.flow.is_radio
    assert bench.notices == []


def test_the_first_sample_keeps_its_date_while_the_start_up_backlog_is_read():
    bench = Bench()
    size = 300 * len(bench.chunk.raw)
    bench.give(StartupBacklog(size, size, 300 * bench.block_s))
    for stream_s, speed in ((0.01, 1e6), (300 * bench.block_s - 0.01, 1e6), (1, 1)):
        bench.send(stream_s, speed)
        assert bench.now - bench.flow.age_s(bench.now) == pytest.approx(-300 * bench.block_s, abs=0.02)


def test_blind_time_never_exceeds_the_time_watched():
    bench = Bench()
    bench.send(1)
    bench.give(Outage("gone"))
    bench.wait(20)
    assert (bench.flow.stream_s(bench.now), bench.flow.blind_s(bench.now)) == pytest.approx((21, 20))


@pytest.mark.parametrize(("stated", "sent"), [("ci8", "cu8"), ("cu8", "ci8"), ("cf32", "ci16_le")])
def test_a_stream_of_another_type_is_refused(stated, sent):
    counts = np.random.default_rng(0).normal(0, 5, 1 << 17).round()
    raw = {"cu8": (counts + 127).astype("u1"), "ci8": counts.astype("i1"), "ci16_le": counts.astype("<i2")}[sent]
    chunks = [Chunk(each, None) for each in np.split(raw.view(np.uint8), 8)]
    flow = FlowControl(scripted(stored=sent))
    assert all(isinstance(item, Admitted) for each in chunks for item in flow.take(each, 0, 0))
    flow = FlowControl(scripted(stored=stated))
    with pytest.raises(InputError, match=f"look like {sent}"):
        for each in chunks:
            flow.take(Chunk(each.raw.copy(), None), 0, 0)


@pytest.mark.parametrize("first", [0, 127])
def test_a_wrong_sign_is_refused_after_a_silent_start(first):
    flow = FlowControl(scripted(stored="cu8"))
    flow.take(Chunk(np.full(1 << 16, first, "u1"), None), 0, 0)
    signed = np.random.default_rng(0).normal(0, 5, 1 << 16).round().astype("i1")
    with pytest.raises(InputError, match="look like ci8"):
        flow.take(Chunk(signed.view("u1"), None), 0, 0)


def test_skipped_samples_are_counted_exactly():
    bench = Bench()
    bench.give(bench.chunk)
    bench.give(Missing(123))
    bench.give(bench.chunk)
    assert bench.firsts == [0, 4096 + 123]


@pytest.mark.parametrize("stored", ["cf32", "cf64_be"])
def test_non_finite_samples_never_pass(stored):
    flow, kind = FlowControl(scripted(stored=stored)), {"cf32": "<c8", "cf64_be": ">c16"}[stored]
    few, many, good = np.ones((3, 4096), kind)
    few[[1, 2, 3]] = np.nan, np.inf, 1e30j
    many[:100] = np.nan
    items = [item for each in (few, many, good) for item in flow.take(Chunk(each.view(np.uint8), None), 0, 0)]
    assert [item.first_sample for item in items if isinstance(item, Admitted)] == [0, 8192]
    assert few[:5].tolist() == [1, 0, 0, 0, 1]
    assert flow.blind_s(0) == (3 + 4096) / 819_200
    assert sum(isinstance(item, Notice) for item in items) == 1


def test_a_sweep_whose_samples_queue_up_during_each_retune_is_not_too_fast():
    bench = Bench()
    for _ in range(500):
        bench.wait(4 * bench.block_s)
        bench.give(Settling(bench.count))
        bench.send(6 * bench.block_s, speed=2)
    assert (bench.notices, bench.flow.blind_s(bench.now)) == ([], 0)
