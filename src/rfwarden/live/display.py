"""The board of a running sensor."""

import threading
from collections import deque
from collections.abc import Callable
from itertools import islice
from typing import Generic, TypeVar

from rfwarden.live.board import Mark, Row, Snapshot
from rfwarden.live.events import Alert, Health, TrackView

Item = TypeVar("Item")


class _Latest(Generic[Item]):
    def __init__(self, most: int) -> None:
        self.items: deque[Item] = deque(maxlen=most)
        self.count = 0

    def append(self, item: Item) -> None:
        self.items.append(item)
        self.count += 1

    def since(self, seen: int) -> tuple[Item, ...]:
        return tuple(
            islice(self.items, max(len(self.items) - (self.count - seen), 0) if seen <= self.count else 0, None)
        )


class Display:
    def __init__(self, health: Health, name_track: Callable[[int, str, bool], None]) -> None:
        self.name_track = name_track
        self._lock = threading.Lock()
        self._health, self._tracks = health, tuple[TrackView, ...]()
        self._rows, self._marks, self._alerts = _Latest[Row](1000), _Latest[Mark](6000), _Latest[Alert](100)
        self._open: dict[str, Alert] = {}

    def show(self, item: Row | Mark | Alert) -> None:
        with self._lock:
            if isinstance(item, Row):
                self._rows.append(item)
            elif isinstance(item, Mark):
                self._marks.append(item)
            else:
                self._alerts.append(item)
                if self._open.pop(item.id, None) is None:
                    self._open[item.id] = item

    def update(self, health: Health, tracks: tuple[TrackView, ...]) -> None:
        with self._lock:
            self._health, self._tracks = health, tracks

    def snapshot(self, rows_seen: int, marks_seen: int) -> tuple[Snapshot, int, int]:
        with self._lock:
            rows, marks = self._rows.since(rows_seen), self._marks.since(marks_seen)
            alerts = *(each for each in self._open.values() if each not in self._alerts.items), *self._alerts.items
            snapshot = Snapshot(self._health, self._tracks, alerts, rows, marks)
            return snapshot, self._rows.count, self._marks.count
