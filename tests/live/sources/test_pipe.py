import os
import threading
from dataclasses import replace

import numpy as np
import pytest

from rfwarden.core.errors import InputError
from rfwarden.live.sources import as_complex
from rfwarden.live.sources.pipe import open_pipe
from rfwarden.live.sources.reader import Block, SampleReader
from rfwarden.live.sources.source import Framer
from rfwarden.recordings import Overrides, open_recording
from rfwarden.scan.pipeline import Stream


def drain(source):
    blocks = []
    with SampleReader(source) as reader, pytest.raises(EOFError):
        while item := reader.get(5):
            blocks += [item] if isinstance(item, Block) else []
    return blocks


@pytest.fixture
def pipe():
    reader, writer = os.pipe()
    with os.fdopen(writer, "wb", buffering=0) as file:
        yield reader, file
    os.close(reader)


@pytest.mark.parametrize(("rate_hz", "count"), [(1e4, 1 << 12), (2.4e6, 1 << 14), (56e6, 1 << 18), (1e9, 1 << 18)])
def test_blocks_last_about_five_milliseconds(pipe, rate_hz, count):
    assert open_pipe(Overrides("ci16", rate_hz), pipe[0]).block_samples == count


def test_parts_of_samples_are_joined_across_reads_and_pauses(pipe):
    framer, data = Framer(open_pipe(Overrides("ci16", 1e6), pipe[0])), np.random.default_rng(0).bytes(2_500_001)
    chunks = [*framer.copy(memoryview(data[:7])), *framer.flush()]
    for start in range(7, len(data), 10_001):
        chunks += framer.copy(memoryview(data[start : start + 10_001]))
    chunks += framer.flush()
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
        SampleReader(open_pipe(Overrides("cu8", 1e6), pipe[0])) as reader,
        pytest.raises(InputError, match="first sample"),
    ):
        reader.get(5)


def test_a_silent_pipe_is_reported_and_can_be_left(pipe):
    before = set(threading.enumerate())
    with SampleReader(replace(open_pipe(Overrides("cu8", 1e6), pipe[0]), silence_s=0.1)) as reader:
        assert reader.get(5).message == "standard input: no samples are arriving"
        assert reader.get(0) is None
        (thread,) = set(threading.enumerate()) - before
    thread.join(5)
    assert not thread.is_alive()
