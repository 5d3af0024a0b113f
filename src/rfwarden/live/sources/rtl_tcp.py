"""A client of rtl_tcp, after src/rtl_tcp.c of Osmocom's rtl-sdr."""

import socket
import struct
from dataclasses import dataclass
from threading import Event

from rfwarden.core.errors import InputError
from rfwarden.core.text import format_hertz
from rfwarden.live.sources.source import POLL_S, SILENCE_S, Framer, Outage, Reading, Source, parse_address
from rfwarden.recordings import Overrides
from rfwarden.recordings.sample_types import SIGMF_TYPES

_DEFAULT_PORT, _DEFAULT_RATE_HZ = 1234, 2.048e6  # the server's own
_MAGIC, _GREETING_BYTES = b"RTL0", 12
_SET_CENTER, _SET_RATE, _SET_MANUAL_GAIN, _SET_GAIN = 1, 2, 3, 4
_FIRST_RETRY_S, _LAST_RETRY_S = 0.1, 5.0


@dataclass(kw_only=True)
class RtlTcp(Source):
    address: tuple[str, int]
    gain_db: float | None
    silence_s: float = SILENCE_S

    def read(self, stop: Event) -> Reading:
        retry_s, ever_greeted = _FIRST_RETRY_S, False
        while not stop.is_set():
            # Each connection gets a new framer, as half a sample left over would swap I and Q.
            framer = Framer(self)
            try:
                with socket.create_connection(self.address, self.silence_s) as connection:
                    connection.settimeout(POLL_S)
                    if not self._greeted(connection, stop):
                        if ever_greeted:
                            raise ConnectionError("another program answers")
                        raise InputError(self.name, "does not answer as rtl_tcp does", "Check the host and the port")
                    ever_greeted = True
                    connection.sendall(self._commands())
                    while True:
                        for chunk in framer.filled(self._receive(connection, framer.space(), stop)):
                            retry_s = _FIRST_RETRY_S
                            yield chunk
            except OSError as error:
                if stop.is_set():
                    return
                cause = error.strerror or str(error)
            yield from framer.flush()
            yield Outage(f"no connection ({cause}); trying again")
            stop.wait(retry_s)
            retry_s = min(2 * retry_s, _LAST_RETRY_S)

    def _greeted(self, connection: socket.socket, stop: Event) -> bool:
        greeting, count = bytearray(_GREETING_BYTES), 0
        while count < _GREETING_BYTES:
            count += self._receive(connection, memoryview(greeting)[count:], stop)
        return greeting.startswith(_MAGIC)

    def _commands(self) -> bytes:
        commands = [(_SET_RATE, self.sample_rate_hz), (_SET_CENTER, self.center_frequency_hz or 0)]
        commands.append((_SET_MANUAL_GAIN, self.gain_db is not None))
        if self.gain_db is not None:
            commands.append((_SET_GAIN, 10 * self.gain_db))
        return b"".join(struct.pack(">BI", code, round(value) % 2**32) for code, value in commands)

    def _receive(self, connection: socket.socket, space: memoryview, stop: Event) -> int:
        for _ in range(max(round(self.silence_s / POLL_S), 1)):
            if stop.is_set():
                break
            try:
                count = connection.recv_into(space)
            except TimeoutError:
                continue
            if count == 0:
                raise ConnectionError("the server closed it")
            return count
        raise ConnectionError(f"the server was silent for {self.silence_s:g} s")


def open_rtl_tcp(text: str, overrides: Overrides, gain_db: float | None) -> RtlTcp:
    address = parse_address(text, _DEFAULT_PORT)
    rate_hz, center_hz = overrides.sample_rate_hz or _DEFAULT_RATE_HZ, overrides.center_frequency_hz
    if not center_hz:
        raise InputError(text, "needs --center", "Give the frequency to tune to, such as --center 868M")
    if round(center_hz) >= 2**32:
        raise InputError("--center", f"rtl_tcp cannot tune to {format_hertz(center_hz)}", "Stay below 4.29 GHz")
    # The server would keep its old rate and not say so.
    if not (225_000 < round(rate_hz) <= 300_000 or 900_000 < round(rate_hz) <= 3_200_000):
        raise InputError(
            "--rate",
            f"an RTL-SDR cannot sample at {format_hertz(rate_hz)}",
            "Give a rate above 225k and up to 300k, or above 900k and up to 3.2M",
        )
    if overrides.sample_type not in (None, SIGMF_TYPES["cu8"]):
        raise InputError("--format", "rtl_tcp always sends cu8", "Leave --format out")
    if gain_db is not None and not -10 <= gain_db <= 60:
        raise InputError("--gain", f"{gain_db:g} dB is not between -10 and 60", "Give decibels, such as --gain 30")
    return RtlTcp(
        name=text,
        sample_rate_hz=rate_hz,
        center_frequency_hz=center_hz,
        sample_type=SIGMF_TYPES["cu8"],
        address=address,
        gain_db=gain_db,
    )
