"""Events appended to a file, one JSON object a line."""

import fcntl
import os
import stat
from contextlib import suppress
from pathlib import Path

from rfwarden.core.errors import InputError
from rfwarden.core.text import printable
from rfwarden.live.events import Report, report_json


class FileSink:
    """Opens the file for each line, so that it follows log rotation."""

    def __init__(self, path: str) -> None:
        if path == "-":
            raise InputError(path, "is not a file", "Give /dev/stdout for standard output")
        try:
            self._path = Path(path).expanduser().absolute()
            if self._path.is_dir() or path.endswith("/") or "\0" in path:
                raise InputError(path or "the file sink", "is not the name of a file", "Give one such as alerts.jsonl")
            if not self._path.parent.is_dir():
                raise InputError(path, "is in a folder that does not exist", "Make the folder first")
        except (OSError, RuntimeError) as error:
            raise InputError(path, f"cannot be reached ({error})", "Give another file") from error
        self.name = printable(self._path)

    def deliver(self, report: Report, inherited: bool) -> None:
        line = report_json(report).encode() + b"\n"
        # O_NONBLOCK: a pipe with no reader is a sink that is down.
        descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK, 0o666)
        try:
            os.set_blocking(descriptor, True)
            if stat.S_ISREG(os.fstat(descriptor).st_mode):
                self._append_whole(descriptor, line)
            else:
                _write(descriptor, line)
        finally:
            os.close(descriptor)

    def keep_alive(self) -> None:
        pass

    def close(self) -> None:
        pass

    def _append_whole(self, descriptor: int, line: bytes) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX)  # so that a truncation cannot cut another sensor's line
        size = os.fstat(descriptor).st_size
        try:
            _write(descriptor, b"\n" + line if self._ends_mid_line() else line)
            os.fsync(descriptor)
        except OSError:
            if os.fstat(descriptor).st_size > size:
                os.ftruncate(descriptor, size)
            raise

    def _ends_mid_line(self) -> bool:
        with suppress(OSError), self._path.open("rb") as file:
            file.seek(-1, os.SEEK_END)
            return file.read(1) != b"\n"
        return False


def _write(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]
