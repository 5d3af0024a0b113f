import itertools
import json
import os
import socket
import struct
import threading
from dataclasses import replace

import numpy as np
import pytest

from rfwarden.core.errors import InputError
from rfwarden.live.sources import as_complex, open_source
from rfwarden.live.sources.pipe import open_pipe
from rfwarden.live.sources.reader import Block, SampleReader
from rfwarden.live.sources.source import Framer, Missing, Outage
from rfwarden.live.sources.zeromq import split_message
from rfwarden.recordings import Overrides, open_recording
from rfwarden.scan.pipeline import Stream

# From GNU Radio 3.10.5.1's PUSH sink: the samples 1+2j and 3+4j, with 14 tags whose values are of every kind.
CAPTURED = bytes.fromhex(
    "f05f0100000000000000000e0000000000000000000000000000000200016b0c000000020b0000000000000011043fe00000000000000100"
    "000000000000000200016b0441e22835680000000100000000000000000200016b000100000000000000000200016b030000000301000000"
    "00000000000200016b0d00000100000000000100000000000000000200016b0500000000000000003ff00000000000000100000000000000"
    "000200016b090702000162020001630907020001610300000001060100000000000000000200016b0a080000000201003f80000040000000"
    "0100000000000000000200016b0a0a000000010100000000003f8000000100000000000000000200016b0a00000000030100010203010000"
    "0000000000000200016b0a0b00000001010000000000000000003ff00000000000000100000000000000000200016b0a0300000001010000"
    "010100000000000000000200016b080000000201010100000000000000000200016b070600010000803f000000400000404000008040"
)
TUNED = Overrides(center_frequency_hz=868e6)


class Time:
    """A clock, and a stop event whose waits only move that clock."""

    def __init__(self):
        self.now, self.waits = 0.0, []

    def __call__(self):
        return self.now

    def wait(self, seconds):
        self.now += seconds
        self.waits.append(seconds)
        return False

    def is_set(self):
        return False


def drain(source):
    blocks = []
    with SampleReader(source) as intake, pytest.raises(EOFError):
        while item := intake.get(5):
            blocks += [item] if isinstance(item, Block) else []
    return blocks


@pytest.fixture
def pipe():
    reader, writer = os.pipe()
    with os.fdopen(writer, "wb", buffering=0) as file:
        yield reader, file
    os.close(reader)


@pytest.mark.parametrize(
    ("text", "overrides", "gain_db", "complaint"),
    [
        ("-", Overrides(), None, "needs --rate and --format.*ci8 for `hackrf_transfer -r -`, cu8 for `rtl_sdr -`"),
        ("-", Overrides("cu8"), None, r"needs --rate\."),
        ("rtl_tcp://127.0.0.1", Overrides(), None, "needs --center"),
        ("rtl_tcp://127.0.0.1", replace(TUNED, sample_rate_hz=5e5), None, "cannot sample at 500 kHz"),
        ("rtl_tcp://127.0.0.1", Overrides(center_frequency_hz=5.8e9), None, "cannot tune"),
        ("rtl_tcp://127.0.0.1", replace(TUNED, format="ci16"), None, "always sends cu8"),
        ("rtl_tcp://127.0.0.1", TUNED, float("nan"), "is not between"),
        ("rtl_tcp://127.0.0.1:99999", TUNED, None, "is not an address"),
        ("rtl_tcp://", TUNED, None, "is not an address"),
        ("zmq://127.0.0.1", TUNED, None, "HOST:PORT"),
        ("zmq://127.0.0.1:5555", TUNED, None, "needs --rate"),
        ("udp://127.0.0.1:5555", TUNED, None, "is not a kind of source"),
        ("simulate", TUNED, 20, "only applies to rtl_tcp"),
        ("simulate:nonsense", TUNED, None, "nonsense"),
        ("absent.cu8", TUNED, None, "does not exist"),
    ],
)
def test_bad_settings_are_explained(text, overrides, gain_db, complaint):
    with pytest.raises(InputError, match=complaint):
        open_source(text, overrides, gain_db)


@pytest.mark.parametrize(("rate_hz", "count"), [(1e4, 1 << 12), (2.4e6, 1 << 14), (56e6, 1 << 18), (1e9, 1 << 18)])
def test_blocks_last_about_five_milliseconds(pipe, rate_hz, count):
    assert open_pipe(Overrides("ci16", rate_hz), pipe[0]).block_samples == count


def test_parts_of_samples_are_joined_across_reads_and_pauses(pipe):
    cutter, data = Framer(open_pipe(Overrides("ci16", 1e6), pipe[0])), np.random.default_rng(0).bytes(2_500_001)
    chunks = [*cutter.copy(memoryview(data[:7])), *cutter.flush()]
    for start in range(7, len(data), 10_001):
        chunks += cutter.copy(memoryview(data[start : start + 10_001]))
    chunks += cutter.flush()
    assert {len(chunk.raw) for chunk in chunks[1:-1]} == {4 * 4096}
    assert b"".join(chunk.raw.tobytes() for chunk in chunks) == data[:-1]


@pytest.mark.parametrize("stored", ["ci16", "cu8", "ri16"])
def test_a_pipe_gives_what_the_same_file_gives(pipe, tmp_path, stored):
    data, overrides = np.random.default_rng(0).bytes(60_000), Overrides(stored, 1e6)
    (tmp_path / "x.iq").write_bytes(data)
    pipe[1].write(data + b"\0")
    pipe[1].close()
    source, stream = as_complex(open_pipe(overrides, pipe[0])), Stream.of(open_recording(tmp_path / "x.iq", overrides))
    assert (source.sample_rate_hz, source.offset_hz) == (stream.sample_rate_hz, stream.offset_hz)
    samples = np.concatenate([block.samples for block in drain(source)])
    np.testing.assert_allclose(samples, np.concatenate(list(stream.blocks)), atol=1e-6)


def test_an_empty_pipe_is_an_error(pipe):
    pipe[1].close()
    with (
        SampleReader(open_pipe(Overrides("cu8", 1e6), pipe[0])) as intake,
        pytest.raises(InputError, match="first sample"),
    ):
        intake.get(5)


def test_a_silent_pipe_is_reported_and_can_be_left(pipe):
    before = set(threading.enumerate())
    with SampleReader(replace(open_pipe(Overrides("cu8", 1e6), pipe[0]), silence_s=0.1)) as intake:
        assert intake.get(5).message == "standard input: no samples are arriving"
        assert intake.get(0) is None
        (reader,) = set(threading.enumerate()) - before
    reader.join(5)
    assert not reader.is_alive()


@pytest.mark.parametrize(("stored", "step"), [("ci16_le", 1), ("ri16_le", 2)])
def test_a_replay_gives_the_recording_at_its_rate_and_with_its_tunings(tmp_path, stored, step):
    (tmp_path / "x.sigmf-data").write_bytes(np.random.default_rng(0).bytes(1_200_000))
    captures = [{"core:sample_start": 0, "core:frequency": 1e9}, {"core:sample_start": 5000, "core:frequency": 2e9}]
    top = {"core:datatype": stored, "core:sample_rate": 1e6 * step, "core:version": "1.0.0"}
    path = tmp_path / "x.sigmf-meta"
    path.write_text(json.dumps({"global": top, "captures": captures, "annotations": []}))
    time = Time()
    chunks = list(replace(open_source(str(path), Overrides()), clock=time).read(time))
    samples = np.concatenate([chunk.raw.view(np.complex64) for chunk in chunks])
    np.testing.assert_array_equal(samples, np.concatenate(list(Stream.of(open_recording(path)).blocks)))
    assert sum(len(chunk.raw) // 8 for chunk in chunks if chunk.center_frequency_hz == 1e9) == 5000 // step
    assert time.now == pytest.approx(0.3)


def test_a_replay_counts_a_gap_as_missing_samples(tmp_path):
    np.random.default_rng(0).normal(0, 0.1, 20_000).astype("<f4").tofile(tmp_path / "x.sigmf-data")
    captures = [{"core:sample_start": at, "core:global_index": index} for at, index in ((0, 0), (5000, 12_000))]
    top = {"core:datatype": "cf32_le", "core:sample_rate": 1e6, "core:version": "1.0.0"}
    (tmp_path / "x.sigmf-meta").write_text(json.dumps({"global": top, "captures": captures}))
    time = Time()
    items = replace(open_source(str(tmp_path / "x.sigmf-meta"), Overrides()), clock=time).read(time)
    assert [each if isinstance(each, Missing) else len(each.raw) // 8 for each in items] == [
        *(4096, 904),
        Missing(7000),
        *(4096, 904),
    ]


def test_a_simulation_runs_in_real_time_within_full_scale():
    time = Time()
    source = replace(open_source("simulate:frsky-accst", Overrides(None, 1e6, 2.44e9)), clock=time)
    chunks = list(itertools.islice(source.read(time), 150))
    assert (source.sample_rate_hz, chunks[0].center_frequency_hz) == (1e6, 2.44e9)
    assert [each.emitter.label for each in source.scene.sources] == ["frsky-accst"]
    assert time.now == pytest.approx(150 * 4096 / 1e6)
    assert 0.005 < max(np.abs(chunk.raw.view(np.complex64)).max() for chunk in chunks) < 1


@pytest.fixture
def server():
    """Bound, so the port is ours, but refusing connections until it listens."""
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        listener.settimeout(5)
        yield listener, f"rtl_tcp://127.0.0.1:{listener.getsockname()[1]}"


def next_block(intake):
    while not isinstance(item := intake.get(5), Block):
        assert item is not None
    return item


@pytest.mark.parametrize(
    ("gain_db", "gain_commands"), [(None, "0300000000"), (29.7, "0300000001 0400000129"), (-1, "0300000001 04fffffff6")]
)
def test_rtl_tcp_waits_for_its_server_and_tunes_each_connection(server, gain_db, gain_commands):
    listener, text = server
    commands, time = bytes.fromhex("02001f4000 0133bca100" + gain_commands), Time()
    with SampleReader(open_source(text, TUNED, gain_db), time) as intake:
        assert "refused" in intake.get(5).message
        listener.listen()
        for first_sample in (0, 3 * 2_048_000):
            with listener.accept()[0] as connection:
                connection.sendall(b"RTL0" + struct.pack(">II", 5, 29))
                assert connection.recv(len(commands), socket.MSG_WAITALL) == commands
                connection.sendall(b"\xff\x00" * 8192 + b"\xff")
                block = next_block(intake)
            assert (block.first_sample, set(block.samples.tolist())) == (first_sample, {1 - 1j})
            time.now += 3


def test_rtl_tcp_backs_off(server):
    time = Time()
    assert all(isinstance(item, Outage) for item in itertools.islice(open_source(server[1], TUNED).read(time), 9))
    assert time.waits == [0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 5, 5]


def test_rtl_tcp_notices_silence(server):
    server[0].listen()
    assert "silent" in next(replace(open_source(server[1], TUNED), silence_s=0.2).read(Time())).cause


def test_rtl_tcp_refuses_another_program(server):
    server[0].listen()
    with SampleReader(open_source(server[1], TUNED)) as intake, server[0].accept()[0] as connection:
        connection.sendall(b"220 mail ready\r\n")
        with pytest.raises(InputError, match="does not answer as rtl_tcp"):
            intake.get(5)


def test_a_message_captured_from_gnu_radio_is_split():
    first, samples = split_message(memoryview(CAPTURED), 8)
    assert (first, np.frombuffer(samples, "<c8").tolist()) == (0, [1 + 2j, 3 + 4j])


def test_samples_that_start_like_a_header_are_samples():
    message = CAPTURED[:3] + b"\x3f" * 61
    assert split_message(memoryview(message), 8) == (None, message)


def tagged(first, count):
    return CAPTURED[:3] + struct.pack("<QQ", first, 0) + np.full(count, 0.5j, "<c8").tobytes()


@pytest.fixture
def sink():
    zmq = pytest.importorskip("zmq")
    context = zmq.Context()

    def bind(kind, scheme):
        sender = context.socket(getattr(zmq, kind))
        sender.sndtimeo = sender.rcvtimeo = 5000
        port = sender.bind_to_random_port("tcp://127.0.0.1")
        return sender, open_source(f"{scheme}://127.0.0.1:{port}", Overrides(sample_rate_hz=1e6))

    yield bind
    context.destroy(linger=0)


def test_a_publisher_with_a_key_and_tags_has_its_losses_counted(sink):
    sender, source = sink("XPUB", "zmq")
    with SampleReader(source) as intake:
        assert sender.recv() == b"\x01"
        for first, count in ((700, 4000), (4700, 96), (5796, 4096)):
            sender.send_multipart([b"iq", tagged(first, count)])
        blocks = [next_block(intake) for _ in range(2)]
        assert [(each.first_sample, each.samples.tolist()) for each in blocks] == [
            (0, [0.5j] * 4096),
            (5096, [0.5j] * 4096),
        ]
        assert intake.blind_s == 0.001


def test_a_pusher_that_closes_is_an_outage(sink):
    sender, source = sink("PUSH", "zmq+pull")
    with SampleReader(source) as intake:
        sender.send(np.full(4096, 0.25, "<c8").tobytes())
        assert next_block(intake).samples.tolist() == [0.25] * 4096
        sender.close()
        assert "closed it" in intake.get(5).message


def test_messages_of_another_type_are_an_error(sink):
    sender, source = sink("PUSH", "zmq+pull")
    with SampleReader(source) as intake:
        sender.send(bytes(12))
        with pytest.raises(InputError, match="12 bytes does not hold whole samples of cf32_le"):
            intake.get(5)


def test_a_silent_flowgraph_is_reported(sink):
    _sender, source = sink("PUB", "zmq")
    with SampleReader(replace(source, silence_s=0.1)) as intake:
        assert "no samples are arriving from a PUB sink" in intake.get(5).message
