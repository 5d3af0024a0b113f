"""The board of a running sensor."""

import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Collection
from itertools import islice
from typing import Generic, TypeVar

from rfwarden.core.labels import Kind
from rfwarden.dsp.snippet import Snippet
from rfwarden.live.board import Mark, Row, Snapshot
from rfwarden.live.events import Alert, Health, TrackView
from rfwarden.scan.evidence import is_clear
from rfwarden.scan.pipeline import Detection
from rfwarden.workflows.enrolment import FEWEST_BURSTS, TrackBursts

Item = TypeVar("Item")
_BURSTS_KEPT = 16  # of each track
_MANY = 8  # bursts; fewer that all touch others are fragments of those
_MOST_SAMPLES = 1 << 22  # of all tracks' bursts: 32 MB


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


class _RecentBursts:
    """The samples of each track's last bursts. Past the limit, the track that has been silent longest loses its own."""

    def __init__(self) -> None:
        self.tracks: OrderedDict[int, deque[tuple[Snippet, bool]]] = OrderedDict()
        self._samples = 0

    def add(self, track: int, snippet: Snippet, clear: bool) -> None:
        kept = self.tracks.setdefault(track, deque())
        self.tracks.move_to_end(track)
        kept.append((snippet, clear))
        self._samples += len(snippet.samples)
        if len(kept) > _BURSTS_KEPT:
            self._samples -= len(kept.popleft()[0].samples)
        while self._samples > _MOST_SAMPLES:
            self.drop(next(iter(self.tracks)))

    def drop(self, track: int) -> None:
        self._samples -= sum(len(each.samples) for each, _ in self.tracks.pop(track))

    def best(self, track: int) -> list[Snippet]:
        """Return the track's clear bursts. Bursts that touch others count only if there are many, and few are clear."""
        kept = self.tracks[track]
        clear = [snippet for snippet, is_whole in kept if is_whole]
        return [snippet for snippet, _ in kept] if len(clear) < FEWEST_BURSTS and len(kept) >= _MANY else clear


class Display:
    def __init__(self, health: Health, enrol: Callable[[TrackBursts, str, Kind, bool], None]) -> None:
        self._enrol, self._bursts = enrol, _RecentBursts()
        self._lock = threading.Lock()
        self._health, self._tracks = health, tuple[TrackView, ...]()
        self._rows, self._marks, self._alerts = _Latest[Row](1000), _Latest[Mark](6000), _Latest[Alert](100)
        self._open: dict[str, Alert] = {}

    def show(self, item: Row | Alert) -> None:
        with self._lock:
            if isinstance(item, Row):
                self._rows.append(item)
            else:
                self._alerts.append(item)
                if item.event == "left":
                    self._open.pop(item.id, None)
                else:
                    self._open[item.id] = item

    def show_burst(self, detection: Detection, snippet: Snippet, kind: Kind | None) -> None:
        """Mark a burst of a track of this kind, and keep its samples to name the track by."""
        track = detection.track or 0
        with self._lock:
            self._marks.append(Mark(detection.burst, track, kind))
            self._bursts.add(track, snippet, is_clear(detection))

    def keep_only(self, tracks: Collection[int]) -> None:
        """Drop the samples of tracks that have ended."""
        with self._lock:
            for track in self._bursts.tracks.keys() - tracks:
                self._bursts.drop(track)

    def name_track(self, track: int, label: str, kind: Kind, change_kind: bool = False) -> None:
        with self._lock:
            others = {number: self._bursts.best(number) for number in self._bursts.tracks}
        self._enrol(TrackBursts(track, others.pop(track, ()), others), label, kind, change_kind)

    def update(self, health: Health, tracks: tuple[TrackView, ...]) -> None:
        with self._lock:
            self._health, self._tracks = health, tracks

    def snapshot(self, rows_seen: int, marks_seen: int) -> tuple[Snapshot, int, int]:
        with self._lock:
            rows, marks = self._rows.since(rows_seen), self._marks.since(marks_seen)
            alerts = *(each for each in self._open.values() if each not in self._alerts.items), *self._alerts.items
            snapshot = Snapshot(self._health, self._tracks, alerts, rows, marks)
            return snapshot, self._rows.count, self._marks.count
