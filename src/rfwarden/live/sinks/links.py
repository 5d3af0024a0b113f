"""One-way messages over UDP, TCP or TLS."""

import socket
import ssl
from contextlib import suppress

from rfwarden.live.sinks.address import Address
from rfwarden.live.sinks.sink import NETWORK_TIMEOUT_S

_SETTLE_S = 0.25
_READS = 256  # so that a server that never stops talking cannot hold up an alert


class DatagramLink:
    def __init__(self, address: Address) -> None:
        self._address = address

    def send(self, message: bytes) -> None:
        found = socket.getaddrinfo(self._address.host, self._address.port, type=socket.SOCK_DGRAM)
        # IPv4 first: nothing would tell us that the receiver does not listen on IPv6.
        family, kind, _, _, target = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        with socket.socket(family, kind) as sender:
            sender.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
            sender.sendto(message, target)

    def check(self) -> None:
        pass

    def close(self) -> None:
        pass


class StreamLink:
    def __init__(self, address: Address, tls: ssl.SSLContext | None) -> None:
        self._address = address
        self._tls = tls
        self._socket: socket.socket | None = None

    def send(self, message: bytes) -> None:
        self.check()  # the first write to a connection that the server has closed would seem to work
        assert self._socket
        self._socket.settimeout(NETWORK_TIMEOUT_S)
        self._socket.sendall(message)

    def check(self) -> None:
        """Connect if need be, and discard what the server relays."""
        if self._socket is None:
            self._socket = socket.create_connection((self._address.host, self._address.port), NETWORK_TIMEOUT_S)
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            if self._tls:
                name = self._address.parameters.get("name", self._address.host)
                self._socket = self._tls.wrap_socket(self._socket, server_hostname=name)
            # Under TLS 1.3, or behind a proxy, a refusal comes only after the connection seems made.
            self._socket.settimeout(_SETTLE_S)
            _discard(self._socket, 1)
        self._socket.settimeout(0)
        _discard(self._socket, _READS)

    def close(self) -> None:
        connection, self._socket = self._socket, None
        if connection:
            with connection, suppress(OSError):
                connection.settimeout(0)
                _discard(connection, _READS)  # closing with unread input resets, and drops what is still unsent


def _discard(connection: socket.socket, reads: int) -> None:
    with suppress(BlockingIOError, TimeoutError, ssl.SSLWantReadError):
        for _ in range(reads):
            if not connection.recv(1 << 16):
                raise ConnectionError("the server closed the connection")
