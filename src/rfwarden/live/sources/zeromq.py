"""A client of GNU Radio's ZeroMQ PUB and PUSH sinks.

The header that `pass_tags` adds is parsed after GNU Radio's tag_headers.cc.
"""

import importlib.util
import struct
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from threading import Event

from rfwarden.core.errors import InputError
from rfwarden.live.sources.source import (
    CF32,
    POLL_S,
    SILENCE_S,
    Framer,
    Missing,
    Outage,
    Reading,
    Source,
    parse_address,
)
from rfwarden.recordings import Overrides
from rfwarden.recordings.gnuradio import skip_values

# Bounds on what ZeroMQ holds for us. GNU Radio's messages have 32 to 64 kB unless its buffers are enlarged.
_MAX_MESSAGES, _MAX_MESSAGE_BYTES = 256, 1 << 26
_LAST_RETRY_MS = 2000
# A peer that lost power never closes its end, so a socket is replaced after this many silences.
_SILENCES_TO_REOPEN = 5
# A larger step in the sample numbers is another stream, not a loss.
_MAX_SKIP_S = 3600

_MAGIC = b"\xf0\x5f\x01"
_HEADER = struct.Struct("<3sQQ")


@dataclass(kw_only=True)
class ZeroMq(Source):
    endpoint: str
    pull: bool
    silence_s: float = SILENCE_S

    def read(self, stop: Event) -> Reading:
        framer, size = Framer(self), self.sample_type.sample_bytes
        expected: int | None = None
        ever_understood = False
        while not stop.is_set():
            with closing(self._messages(stop)) as messages:
                for message in messages:
                    if isinstance(message, Outage):
                        yield from framer.flush()
                        yield message
                        continue
                    try:
                        first, samples = split_message(message, size)
                    except ValueError as error:
                        cause = f"{error} of {self.sample_type.name}"
                        if not ever_understood:
                            raise InputError(self.name, cause, "Give the sink's type with --format") from error
                        yield from framer.flush()
                        yield Outage(cause)
                        continue
                    if first is not None and expected is not None and first != expected:
                        yield from framer.flush()
                        skipped = 0 < first - expected < _MAX_SKIP_S * self.sample_rate_hz
                        yield Missing(first - expected) if skipped else Outage("the flowgraph started again")
                    expected = None if first is None else first + len(samples) // size
                    ever_understood = True
                    yield from framer.copy(samples)

    def _messages(self, stop: Event) -> Generator[memoryview | Outage, None, None]:
        """Yield the messages of one socket, which reconnects by itself, until a long silence."""
        import zmq

        context = zmq.Context()
        try:
            receiver = context.socket(zmq.PULL if self.pull else zmq.SUB)
            receiver.setsockopt(zmq.RCVHWM, _MAX_MESSAGES)
            receiver.setsockopt(zmq.MAXMSGSIZE, _MAX_MESSAGE_BYTES)
            receiver.setsockopt(zmq.RECONNECT_IVL_MAX, _LAST_RETRY_MS)
            receiver.setsockopt(zmq.IPV6, "[" in self.endpoint)
            if not self.pull:
                receiver.setsockopt(zmq.SUBSCRIBE, b"")
            monitor = receiver.get_monitor_socket(zmq.EVENT_DISCONNECTED)
            try:
                receiver.connect(self.endpoint)
            except zmq.ZMQError as error:
                raise InputError(self.name, f"is not an address ({error})", "Check the host and the port") from error
            poller = zmq.Poller()
            poller.register(receiver, zmq.POLLIN)
            poller.register(monitor, zmq.POLLIN)
            silent_s = 0.0
            while not stop.is_set() and silent_s < _SILENCES_TO_REOPEN * self.silence_s:
                try:
                    frame = receiver.recv(zmq.NOBLOCK, copy=False)
                except zmq.Again:
                    ready = dict(poller.poll(round(1000 * POLL_S)))
                    if monitor in ready and not receiver.poll(0):
                        monitor.recv_multipart()
                        yield Outage("no connection (the flowgraph closed it); trying again")
                    elif not ready and (silent_s := silent_s + POLL_S) >= self.silence_s:
                        yield Outage(f"no samples are arriving from a {'PUSH' if self.pull else 'PUB'} sink there")
                    continue
                silent_s = 0.0
                if not frame.more:  # an earlier part is the PUB sink's key
                    yield frame.buffer
        finally:
            context.destroy(linger=0)


def open_zeromq(text: str, overrides: Overrides, *, pull: bool) -> ZeroMq:
    host, port = parse_address(text)
    if overrides.sample_rate_hz is None:
        raise InputError(text, "needs --rate", "Give the flowgraph's sample rate, such as --rate 20M")
    if importlib.util.find_spec("zmq") is None:
        raise InputError(text, "needs pyzmq", "Install it with: pip install 'rfwarden[live]'")
    return ZeroMq(
        name=text,
        sample_rate_hz=overrides.sample_rate_hz,
        center_frequency_hz=overrides.center_frequency_hz,
        sample_type=overrides.sample_type or CF32,
        endpoint=f"tcp://[{host}]:{port}" if ":" in host else f"tcp://{host}:{port}",
        pull=pull,
    )


def split_message(message: memoryview, sample_bytes: int) -> tuple[int | None, memoryview]:
    """Return the number of the first sample, or None without a header, and the samples' bytes.

    Raises ValueError if they are not whole samples.
    """
    if message[: len(_MAGIC)] == _MAGIC:
        # Samples can start with the same three bytes, but the rest then fails to parse.
        try:
            _, first, tags = _HEADER.unpack_from(message)
            position = _HEADER.size
            for _ in range(tags):
                position = skip_values(message, position + 8, 3)  # an offset, then key, value and origin
        except (struct.error, LookupError):
            pass
        else:
            if position <= len(message) and (len(message) - position) % sample_bytes == 0:
                return first, message[position:]
    if len(message) % sample_bytes:
        raise ValueError(f"a message of {len(message)} bytes does not hold whole samples")
    return None, message
