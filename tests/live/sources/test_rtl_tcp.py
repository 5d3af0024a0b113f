import itertools
import socket
import struct
from dataclasses import replace

import pytest
from live.sources.streams import TUNED, Time, next_block

from rfwarden.core.errors import InputError
from rfwarden.live.sources import open_source
from rfwarden.live.sources.reader import SampleReader
from rfwarden.live.sources.source import Outage


@pytest.fixture
def server():
    """Bound, so the port is ours, but refusing connections until it listens."""
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        listener.settimeout(5)
        yield listener, f"rtl_tcp://127.0.0.1:{listener.getsockname()[1]}"


@pytest.mark.parametrize(
    ("gain_db", "gain_commands"), [(None, "0300000000"), (29.7, "0300000001 0400000129"), (-1, "0300000001 04fffffff6")]
)
def test_rtl_tcp_waits_for_its_server_and_tunes_each_connection(server, gain_db, gain_commands):
    listener, text = server
    commands, time = bytes.fromhex("02001f4000 0133bca100" + gain_commands), Time()
    with SampleReader(open_source(text, TUNED, gain_db), time) as reader:
        assert "refused" in reader.get(5).message
        listener.listen()
        for first_sample in (0, 3 * 2_048_000):
            with listener.accept()[0] as connection:
                connection.sendall(b"RTL0" + struct.pack(">II", 5, 29))
                assert connection.recv(len(commands), socket.MSG_WAITALL) == commands
                connection.sendall(b"\xff\x00" * 8192 + b"\xff")
                block = next_block(reader)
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
    with SampleReader(open_source(server[1], TUNED)) as reader, server[0].accept()[0] as connection:
        connection.sendall(b"220 mail ready\r\n")
        with pytest.raises(InputError, match="does not answer as rtl_tcp"):
            reader.get(5)
