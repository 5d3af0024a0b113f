"""The alerts that one sink has yet to take. No method touches the disk or waits."""

import threading
from collections import deque
from dataclasses import dataclass
from pathlib import Path

from rfwarden.live.events import Alert


@dataclass(eq=False)
class Entry:
    alert: Alert
    path: Path | None = None
    """Its copy in the spool."""
    inherited: bool = False
    finished: bool = False


class Backlog:
    """Beyond `limit`, the oldest alerts are dropped."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.dropped = 0
        self._entries: deque[Entry] = deque()
        self._spent: list[Path] = []
        self._lock = threading.Lock()

    def add(self, alert: Alert) -> None:
        with self._lock:
            self._entries.append(Entry(alert))
            self._trim()

    def inherit(self, alerts: list[tuple[Path, Alert]]) -> None:
        with self._lock:
            self._entries.extendleft(Entry(alert, path, inherited=True) for path, alert in reversed(alerts))
            self._trim()

    def oldest(self) -> Entry | None:
        with self._lock:
            return self._entries[0] if self._entries else None

    def finish(self, entry: Entry) -> None:
        with self._lock:
            if entry.finished:  # dropped while it was on its way, but it arrived
                self.dropped -= 1
            else:
                self._remove(entry)

    def unsaved(self) -> list[Entry]:
        with self._lock:
            return [entry for entry in self._entries if entry.path is None]

    def mark_saved(self, entry: Entry, path: Path) -> None:
        with self._lock:
            entry.path = path
            if entry.finished:
                self._spent.append(path)

    def take_spent(self) -> list[Path]:
        """The spool's files that are no longer needed."""
        with self._lock:
            spent, self._spent = self._spent, []
            return spent

    def counts(self) -> tuple[int, int]:
        """How many are in the spool, and how many only in memory."""
        with self._lock:
            saved = sum(entry.path is not None for entry in self._entries)
            return saved, len(self._entries) - saved

    def _trim(self) -> None:
        while len(self._entries) > self.limit:
            self._remove(self._entries[0])
            self.dropped += 1

    def _remove(self, entry: Entry) -> None:
        self._entries.remove(entry)
        entry.finished = True
        if entry.path:
            self._spent.append(entry.path)
