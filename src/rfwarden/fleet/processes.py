"""Supervision of a server's or a sensor's processes, with exponential backoff, and their log."""

import fcntl
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from rfwarden.core.errors import InputError
from rfwarden.core.text import printable

_log = logging.getLogger("rfwarden.fleet")
_REFUSED = 2  # a child's status for a fault that starting it again would not cure
_LONGEST_PAUSE_S = 30.0
_SETTLED_S = 60.0  # a child that ran this long starts its backoff afresh
_LOCK_WAIT_S = 1.0  # longer than `is_running` holds the lock


@dataclass
class _Child:
    module: str
    process: subprocess.Popen[bytes] | None = None
    due_at: float = 0.0
    pause_s: float = 0.5


@contextmanager
def exclusive_lock(folder: Path, command: str) -> Iterator[None]:
    """Hold the folder's lock, which the system frees however the process ends."""
    with (folder / "lock").open("w") as file:
        deadline = time.monotonic() + _LOCK_WAIT_S
        while not _locks(file, fcntl.LOCK_EX):
            if time.monotonic() > deadline:
                raise InputError(folder, f"is in use by a running `{command}`", "Stop that one first")
            time.sleep(0.01)
        yield


def is_running(folder: Path) -> bool:
    """Return whether a process holds the folder's `exclusive_lock`."""
    with (folder / "lock").open("w") as file:
        return not _locks(file, fcntl.LOCK_SH)


def _locks(file: TextIO, kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def supervise(modules: Sequence[str], folder: Path, *arguments: str) -> bool:
    """Keep a process of each module running until SIGINT or SIGTERM.

    Return False if one ended through `give_up`, which has then logged the cause.
    """
    stop, children = threading.Event(), [_Child(module) for module in modules]
    previous = {number: signal.signal(number, lambda *_: stop.set()) for number in (signal.SIGINT, signal.SIGTERM)}
    # Flower's default home names a hosted service.
    environment = os.environ | {"FLWR_HOME": str(folder.resolve() / "flower"), "FLWR_LOG_LEVEL": "ERROR"}
    try:
        while not stop.wait(0.1):
            for child in children:
                now = time.monotonic()
                if child.process is None and now >= child.due_at:
                    command = [sys.executable, "-P", "-m", child.module, str(folder), *arguments]
                    child.process = subprocess.Popen(command, stdin=subprocess.PIPE, env=environment, process_group=0)
                elif child.process and (status := child.process.poll()) is not None:
                    if status == _REFUSED:
                        return False
                    child.process.communicate()
                    child.pause_s = 0.5 if now - child.due_at > _SETTLED_S else min(2 * child.pause_s, _LONGEST_PAUSE_S)
                    child.process, child.due_at = None, now + child.pause_s
                    name = child.module.rpartition(".")[2]
                    _log.warning("The %s process ended with status %s. Restarting it.", name, status)
        return True
    finally:
        for process in filter(None, (child.process for child in children)):
            process.kill()  # all that they keep is written in transactions
            process.communicate()
        for number, handler in previous.items():
            signal.signal(number, handler)


def run_as_child(work: Callable[..., None]) -> None:
    """Call `work` with the folder and arguments of `supervise`. This is each child's entry point.

    The child ends when its standard input closes, and so with its parent, even after `kill -9`.
    """

    def watch_parent() -> None:
        os.read(0, 1)
        os._exit(0)

    log_to_stderr()
    threading.Thread(target=watch_parent, daemon=True).start()
    try:
        work(Path(sys.argv[1]), *sys.argv[2:])
    except InputError as error:
        give_up(error)


def give_up(error: InputError) -> None:
    """Log an error that a restart would not cure, and end this child and its parent. Any thread may call it."""
    _log.error("error: %s", error)
    os._exit(_REFUSED)


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(printable(record.getMessage()), file=sys.stderr, flush=True)


def log_to_stderr() -> None:
    """Print the fleet's log on standard error, one line for each message, with control characters spelled out."""
    _log.handlers = [_StderrHandler()]
    _log.propagate = False  # a dependency may configure the root logger, and each line would then appear twice
    _log.setLevel(logging.INFO)
