"""One sink's undelivered alerts on disk: a file each, since removing one works even when the disk is full."""

import fcntl
import hashlib
import itertools
import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path

from pydantic import TypeAdapter

from rfwarden.core.atomic import replacing
from rfwarden.live.events import Alert

FORMAT = 1


@dataclass
class Inheritance:
    alerts: list[tuple[Path, Alert]] = field(default_factory=list)
    damaged: int = 0
    newer: int = 0
    """Files of a later format, which stay where they are."""


class Spool:
    """Kept in numbered slots. A process locks those that it uses, and the lock ends with the process."""

    def __init__(self, folder: Path, sink_name: str) -> None:
        self.root = folder
        self._folder = folder / hashlib.sha256(sink_name.encode()).hexdigest()[:16]
        self._locks: dict[Path, int] = {}
        self._next = 0

    @property
    def claimed(self) -> bool:
        return bool(self._locks)

    def claim(self) -> Inheritance:
        """Take over what processes that have ended left behind, oldest first."""
        found = Inheritance()
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            for slot in _numbered(self._folder, ""):
                if _numbered(slot, ".json") and self._lock(slot):
                    self._read(slot, found)
            slots = (self._folder / str(number) for number in itertools.count())
            while not self._locks:
                (slot := next(slots)).mkdir(exist_ok=True)
                if self._lock(slot):
                    self._read(slot, found)
        except OSError:
            self.release()
            raise
        return found

    def write(self, alert: Alert) -> Path:
        path = list(self._locks)[-1] / f"{self._next}.json"
        text = json.dumps({"format": FORMAT, "alert": asdict(alert)}, default=lambda scalar: scalar.item())
        with replacing(path) as file:
            file.write(text.encode())
        self._next += 1
        return path

    def release(self) -> None:
        while self._locks:
            os.close(self._locks.popitem()[1])

    def _lock(self, slot: Path) -> bool:
        descriptor = os.open(slot, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            os.close(descriptor)
            if isinstance(error, BlockingIOError):
                return False
            raise
        self._locks[slot] = descriptor
        return True

    def _read(self, slot: Path, found: Inheritance) -> None:
        for draft in slot.glob(".*.part"):
            draft.unlink()
        adapter = TypeAdapter(Alert)
        for path in _numbered(slot, ".json"):
            self._next = max(self._next, int(path.stem) + 1)
            try:
                record = json.loads(path.read_bytes())
                if record["format"] > FORMAT:
                    found.newer += 1
                else:
                    found.alerts.append((path, adapter.validate_python(record["alert"])))
            except (ValueError, KeyError, TypeError):
                found.damaged += 1
                path.unlink()


def _numbered(folder: Path, suffix: str) -> list[Path]:
    paths = (path for path in folder.iterdir() if path.suffix == suffix and path.stem.isdecimal())
    return sorted(paths, key=lambda path: int(path.stem))
