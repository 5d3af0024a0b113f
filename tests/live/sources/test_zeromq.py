import struct
from dataclasses import replace

import numpy as np
import pytest
from live.sources.streams import next_block

from rfwarden.core.errors import InputError
from rfwarden.live.sources import open_source
from rfwarden.live.sources.reader import SampleReader
from rfwarden.live.sources.zeromq import split_message
from rfwarden.recordings import Overrides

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
    with SampleReader(source) as reader:
        assert sender.recv() == b"\x01"
        for first, count in ((700, 4000), (4700, 96), (5796, 4096)):
            sender.send_multipart([b"iq", tagged(first, count)])
        blocks = [next_block(reader) for _ in range(2)]
        assert [(each.first_sample, each.samples.tolist()) for each in blocks] == [
            (0, [0.5j] * 4096),
            (5096, [0.5j] * 4096),
        ]
        assert reader.blind_s == 0.001


def test_a_pusher_that_closes_is_an_outage(sink):
    sender, source = sink("PUSH", "zmq+pull")
    with SampleReader(source) as reader:
        sender.send(np.full(4096, 0.25, "<c8").tobytes())
        assert next_block(reader).samples.tolist() == [0.25] * 4096
        sender.close()
        assert "closed it" in reader.get(5).message


def test_messages_of_another_type_are_an_error(sink):
    sender, source = sink("PUSH", "zmq+pull")
    with SampleReader(source) as reader:
        sender.send(bytes(12))
        with pytest.raises(InputError, match="12 bytes does not hold whole samples of cf32_le"):
            reader.get(5)


def test_a_silent_flowgraph_is_reported(sink):
    _sender, source = sink("PUB", "zmq")
    with SampleReader(replace(source, silence_s=0.1)) as reader:
        assert "no samples are arriving from a PUB sink" in reader.get(5).message
