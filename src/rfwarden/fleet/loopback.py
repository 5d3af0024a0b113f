"""A whole fleet on the loopback interface, as real processes, for experiments and tests."""

import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Self, TypeVar

import psutil

from rfwarden.core.errors import InputError
from rfwarden.federated.messages import Reason, Refusal
from rfwarden.fleet.sensor.local_data import Terms
from rfwarden.fleet.sensor.membership import join
from rfwarden.fleet.server.registry import invite
from rfwarden.fleet.server.service import Status, status
from rfwarden.fleet.server.state import Fleet, create_fleet

LOOPBACK = "127.0.0.1"
SERVER = "server"
Found = TypeVar("Found")


class Relay:
    """A TCP proxy between the sensors and their server, which counts bytes and can delay or drop them."""

    def __init__(self, server_port: int) -> None:
        self._server_port = server_port
        self._listener = socket.create_server((LOOPBACK, 0))
        self._lock = threading.Lock()
        self.port: int = self._listener.getsockname()[1]
        self.bytes = Counter[str]()
        """The bytes that went `up` to the server, and `down`."""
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


class Site:
    """A server and its sensors in one folder, as a context manager that stops them all.

    Each command has a name, `SERVER` or its sensor's, and a log. With `relayed`, the traffic passes through `relay`.
    """

    def __init__(self, folder: Path, relayed: bool = False) -> None:
        self.folder = folder
        with socket.create_server((LOOPBACK, 0)) as probe:
            self.port: int = probe.getsockname()[1]
            self.relay = Relay(self.port) if relayed else None
        self.address = f"{LOOPBACK}:{self.relay.port if self.relay else self.port}"
        self.commands: dict[str, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for command in self.commands.values():
            command.terminate()
        for command in self.commands.values():
            command.wait()
        if self.relay:
            self.relay.close()

    @cached_property
    def fleet(self) -> Fleet:
        return Fleet(self.folder / SERVER)

    def init(self, settings: str = "") -> None:
        (self.folder / "settings.toml").write_text(settings)
        create_fleet(self.folder / SERVER, self.address, config=self.folder / "settings.toml")

    def serve(self) -> None:
        """Start `fleet serve`, and return once the gateway listens."""
        before, listen = self.log(SERVER).count("Listening"), ("--listen", f"{LOOPBACK}:{self.port}")
        self._start(SERVER, "serve", str(self.folder / SERVER), *(listen if self.relay else ()))
        self.wait(lambda: self.log(SERVER).count("Listening") > before)

    def join(self, name: str, data: Path, epsilon: float | None = None, unit_s: float | None = None) -> None:
        token, terms = invite(self.fleet, name), Terms(data=data.resolve(), epsilon=epsilon, unit_s=unit_s)

        def joined() -> bool:
            try:
                return bool(join(token, terms, self.folder / name, new_ledger=True))
            except InputError as error:  # all sensors have one address here, and so share one rate limit
                if isinstance(error.__cause__, Refusal) and error.__cause__.reason is Reason.TOO_MANY:
                    return False
                raise

        self.wait(joined)

    def run(self, name: str) -> None:
        self._start(name, "run", "--home", str(self.folder / name))

    def status(self) -> Status:
        return status(self.fleet)

    def log(self, name: str) -> str:
        path = self.folder / f"{name}.log"
        return path.read_text(errors="replace") if path.exists() else ""

    def processes(self, name: str) -> dict[str, psutil.Process]:
        """Return the command as `supervisor`, and each of its children under the name of its module."""
        found = {"supervisor": psutil.Process(self.commands[name].pid)}
        for child in found["supervisor"].children():
            with suppress(psutil.Error, ValueError):  # it is just starting, or has ended
                words = child.cmdline()
                found[words[words.index("-m") + 1].rpartition(".")[2]] = child
        return found

    def wait(self, condition: Callable[[], Found | None], longest_s: float = 300, step_s: float = 0.2) -> Found:
        """Return the condition's first true value. Raise `TimeoutError` after `longest_s`, or if a command ends."""
        deadline = time.monotonic() + longest_s
        while not (found := condition()):
            if time.monotonic() > deadline or any(each.poll() is not None for each in self.commands.values()):
                logs = "\n".join(f"{name}:\n{self.log(name)[-2000:]}" for name in self.commands)
                raise TimeoutError(f"The fleet does not go on.\n{logs}")
            time.sleep(step_s)
        return found

    def _start(self, name: str, *arguments: str) -> None:
        with (self.folder / f"{name}.log").open("ab") as log:
            command = [sys.executable, "-m", "rfwarden", "fleet", *arguments]
            self.commands[name] = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)


def peak_mb(process: psutil.Process) -> float:
    """Return a process's peak resident memory on Linux, and its present one elsewhere."""
    with suppress(OSError, IndexError):
        return int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    return process.memory_info().rss / 1e6
