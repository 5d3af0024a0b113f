import numpy as np
import pytest
from live.sources.streams import scripted

from rfwarden.core.errors import InputError
from rfwarden.live.events import Notice
from rfwarden.live.sources.reader import Block, SampleReader
from rfwarden.live.sources.source import Chunk


def test_blocks_come_converted_and_then_the_error():
    def script():
        yield Chunk(np.array([16384, -32768], "<i2").view(np.uint8), 1e9)
        raise InputError("fake", "broke", "Mend it")

    with SampleReader(scripted(script())) as reader:
        block = reader.get(5)
        assert isinstance(block, Block)
        assert (block.first_sample, block.samples.tolist(), block.center_frequency_hz) == (0, [0.5 - 1j], 1e9)
        assert block.samples.dtype == np.complex64
        assert reader.get(5) == Notice("source lost", "fake: broke. Mend it.", True, fatal=True)
        with pytest.raises(InputError, match="broke"):
            reader.get(5)


def test_a_held_reader_goes_on_when_there_is_room_and_stops_on_leaving(monkeypatch):
    monkeypatch.setattr("rfwarden.live.sources.flow_control._READ_AHEAD_BYTES", 8)
    script = (Chunk(np.zeros(4, np.uint8), None) for _ in range(1000))
    with SampleReader(scripted(script, pace="reader")) as reader:
        assert [reader.get(5).first_sample for _ in range(20)] == list(range(20))
    assert len(list(script)) == 0  # closed by the reader as it ended


@pytest.mark.parametrize(("size", "most_ahead"), [(1_000_000, 9), (9_000_000, 2)])
def test_a_file_is_read_only_a_little_ahead(size, most_ahead):
    read = []
    script = (read.append(number) or Chunk(np.zeros(size, np.uint8), None) for number in range(30))
    with SampleReader(scripted(script, pace="reader")) as reader:
        for taken in range(1, 31):
            assert reader.get(5).first_sample == (taken - 1) * size // 4
            assert len(read) - taken <= most_ahead
