"""A link between sensors and their server on loopback, which counts its bytes and can be cut."""

import socket
import threading
import time
from collections import Counter
from contextlib import suppress

LOOPBACK = "127.0.0.1"


class Relay:
    def __init__(self, server_port: int) -> None:
        self._server_port = server_port
        self._listener = socket.create_server((LOOPBACK, 0))
        self._lock = threading.Lock()
        self.port: int = self._listener.getsockname()[1]
        self.bytes = Counter[str]()
        """Those that went `up` to the server, and `down`."""
        self.is_cut = False
        """While set, bytes vanish, and neither side is told."""
        self.upward_delay_s = 0.0
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        with self._listener, suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self._connect, args=(self._listener.accept()[0],), daemon=True).start()

    def _connect(self, sensor: socket.socket) -> None:
        with suppress(OSError), sensor, socket.create_connection((LOOPBACK, self._server_port)) as server:
            for end in (sensor, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            down = threading.Thread(target=self._carry, args=(server, sensor, "down"), daemon=True)
            down.start()
            self._carry(sensor, server, "up")
            down.join()

    def _carry(self, source: socket.socket, target: socket.socket, way: str) -> None:
        with suppress(OSError):
            while chunk := source.recv(1 << 20):
                if not self.is_cut:
                    time.sleep(self.upward_delay_s * (way == "up"))
                    with self._lock:
                        self.bytes[way] += len(chunk)
                    target.sendall(chunk)
        while self.is_cut:
            time.sleep(0.1)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)
