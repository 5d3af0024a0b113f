"""What the console shows of a running sensor: its waterfall, bursts, emitters, alerts and health.

The sensor's thread writes to `ConsoleState`, and the console's threads read it.
"""

import math
import secrets
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from rfwarden.core.labels import Kind
from rfwarden.dsp.features.downconversion import Subband
from rfwarden.live.events import Alert, Health, Position, TrackView
from rfwarden.live.model_reload import ModelReloader
from rfwarden.live.waterfall import ROW_S, Coverage, WaterfallRow
from rfwarden.scan.pipeline import Detection
from rfwarden.scan.verdicts import is_clear
from rfwarden.workflows.enrolment import FEWEST_BURSTS, TrackBursts

_Item = TypeVar("_Item")
_ROWS_KEPT, _BOXES_KEPT, _LEVELS_KEPT = 3000, 10_000, 5000  # a minute of one radio; two minutes of 40 tracks
_MOST_MISSED = 100
_WHOLE_LEVEL_S = 5  # for this long after a whole burst, fragments and collisions do not give a track's level
_BURSTS_KEPT = 16  # of each track
_MIN_OVERLAPPING_BURSTS = 8  # fewer, if all overlap other bursts, are likely to be fragments of those
_MAX_HELD_SAMPLES = 1 << 22  # of all tracks' bursts: 32 MB


@dataclass(frozen=True)
class Installation:
    """The facts about a sensor that hold for a whole run."""

    sensor: str = ""
    position: Position | None = None
    home: Path | None = None
    radios: tuple[Coverage, ...] = ()


class BurstBox(NamedTuple):
    """A burst as it is drawn on the waterfall."""

    track: int
    radio: int
    start_s: float
    duration_s: float
    frequency_hz: float
    bandwidth_hz: float


class Level(NamedTuple):
    """The mean level of a track's bursts in one second of the stream."""

    track: int
    second: int
    power_dbfs: float


class Seen(NamedTuple):
    """How much of a run a page has been sent."""

    run: str = ""
    rows: int = 0
    boxes: int = 0
    levels: int = 0


@dataclass(frozen=True)
class ShownAlert:
    """An alert's latest event."""

    alert: Alert
    appeared_at: float
    acknowledged_at: float | None = None
    """These two are Unix times."""


@dataclass(frozen=True)
class Snapshot:
    seen: Seen
    health: Health
    silent_s: tuple[float, ...]
    """For each radio, the time since it last gave samples, or since the start."""
    tracks: tuple[TrackView, ...]
    alerts: tuple[ShownAlert, ...]
    """The open alerts, with those of allowed emitters, and drones that left unacknowledged. Oldest first."""
    changes: int
    """Counts alerts' events, so that a page knows when the journal has news."""
    rows: tuple[WaterfallRow, ...]
    boxes: tuple[BurstBox, ...]
    levels: tuple[Level, ...]


class _Ring(Generic[_Item]):
    """A ring buffer that counts its items, so that a reader can ask for the new ones."""

    def __init__(self, most: int) -> None:
        self._items: deque[_Item] = deque(maxlen=most)
        self.count = 0

    def append(self, item: _Item) -> None:
        self._items.append(item)
        self.count += 1

    def since(self, seen: int) -> tuple[_Item, ...]:
        return tuple(islice(reversed(self._items), max(self.count - seen, 0)))[::-1]


class _RecentBursts:
    """The samples of each track's last bursts. Past the limit, the least recently heard track is evicted."""

    def __init__(self) -> None:
        self.tracks: OrderedDict[int, deque[tuple[Subband, bool]]] = OrderedDict()
        self._samples = 0

    def add(self, track: int, subband: Subband, clear: bool) -> None:
        kept = self.tracks.setdefault(track, deque())
        self.tracks.move_to_end(track)
        kept.append((subband, clear))
        self._samples += len(subband.samples)
        if len(kept) > _BURSTS_KEPT:
            self._samples -= len(kept.popleft()[0].samples)
        while self._samples > _MAX_HELD_SAMPLES:
            self.drop(next(iter(self.tracks)))

    def drop(self, track: int) -> None:
        self._samples -= sum(len(each.samples) for each, _ in self.tracks.pop(track))

    def best(self, track: int) -> list[Subband]:
        """Return the track's clear bursts. Bursts that touch others count only if there are many, and few are clear."""
        kept = self.tracks[track]
        clear = [subband for subband, is_whole in kept if is_whole]
        return (
            [subband for subband, _ in kept]
            if len(clear) < FEWEST_BURSTS and len(kept) >= _MIN_OVERLAPPING_BURSTS
            else clear
        )


@dataclass(slots=True)
class _Second:
    """A track's bursts in the second that is going on."""

    second: int
    whole: bool
    """Whether these bursts are whole, and not fragments or collisions."""
    sum_db: float = 0.0
    bursts: int = 0


class ConsoleState:
    """The sensor as the console sees it. Any thread may call its methods."""

    def __init__(
        self,
        health: Health,
        models: ModelReloader,
        installation: Installation = Installation(),
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.models, self.installation, self._clock = models, installation, clock
        self._run, self._lock = secrets.token_hex(8), threading.Lock()
        self._health, self._tracks, self._bursts = health, tuple[TrackView, ...](), _RecentBursts()
        self._heard_at = [clock()] * len(installation.radios)
        self._rows = _Ring[WaterfallRow](_ROWS_KEPT * len(installation.radios))
        self._boxes, self._levels = _Ring[BurstBox](_BOXES_KEPT), _Ring[Level](_LEVELS_KEPT)
        self._boxed_rows: dict[int, int] = {}
        self._seconds: dict[int, _Second] = {}
        self._open: dict[str, ShownAlert] = {}
        self._missed: deque[ShownAlert] = deque(maxlen=_MOST_MISSED)
        self._changes = 0

    def show_row(self, row: WaterfallRow) -> None:
        with self._lock:
            self._rows.append(row)
            self._heard_at[row.radio] = self._clock()

    def show_alert(self, alert: Alert) -> None:
        with self._lock:
            self._changes += 1
            shown = replace(self._open.get(alert.id) or ShownAlert(alert, alert.time), alert=alert)
            self._open[alert.id] = shown
            if alert.event == "left":
                del self._open[alert.id]
                if alert.track.drone and alert.reason == "silent" and not (alert.allowed or shown.acknowledged_at):
                    self._missed.append(shown)

    def acknowledge(self, ids: Collection[str], now: float) -> None:
        """Take note that somebody has seen these alerts at a Unix time. Any that are not shown are ignored."""
        with self._lock:
            for name, shown in self._open.items():
                if name in ids and not shown.acknowledged_at:
                    self._open[name] = replace(shown, acknowledged_at=now)
            self._missed = deque((each for each in self._missed if each.alert.id not in ids), _MOST_MISSED)

    def show_burst(self, detection: Detection, subband: Subband | None, kind: Kind | None) -> None:
        """Draw a burst of a track of this kind, and keep any samples of it to name the track by.

        A harmless track gets one box in each row of the waterfall, as a busy network has thousands a second.
        """
        burst, track = detection.burst, detection.track or 0
        row = int(burst.start_s / ROW_S)
        if kind is Kind.HARMLESS and self._boxed_rows.get(track) == row:
            return
        box = BurstBox(track, detection.radio, burst.start_s, burst.duration_s, detection.place_hz, burst.bandwidth_hz)
        with self._lock:
            self._boxed_rows[track] = row
            self._boxes.append(box)
            self._add_level(track, detection)
            if subband:
                self._bursts.add(track, subband, is_clear(detection))

    def _add_level(self, track: int, detection: Detection) -> None:
        if detection.power_dbfs is None or not math.isfinite(detection.power_dbfs):
            return
        second, whole = int(detection.burst.end_s), not detection.partial
        current = self._seconds.get(track)
        if current and current.whole > whole and second < current.second + _WHOLE_LEVEL_S:
            return
        if current and second > current.second:
            self._levels.append(Level(track, current.second, current.sum_db / current.bursts))
        if not current or second > current.second or whole > current.whole:
            current = self._seconds[track] = _Second(second, whole)
        current.sum_db += detection.power_dbfs
        current.bursts += 1

    def keep_only(self, tracks: Collection[int]) -> None:
        """Forget the tracks that have ended."""
        with self._lock:
            for track in self._bursts.tracks.keys() - tracks:
                self._bursts.drop(track)
            self._boxed_rows = {track: row for track, row in self._boxed_rows.items() if track in tracks}
            self._seconds = {track: each for track, each in self._seconds.items() if track in tracks}

    def name_track(self, track: int, label: str, kind: Kind, change_kind: bool = False) -> None:
        """Enrol a track's emitter under `label`, which takes seconds.

        Raises `KindChangeError` for another kind of an existing label without `change_kind`, and `InputError` for any
        other refusal.
        """
        with self._lock:
            others = {number: self._bursts.best(number) for number in self._bursts.tracks}
        self.models.enrol(TrackBursts(track, others.pop(track, ()), others), label, kind, change_kind)

    def update(self, health: Health, tracks: Sequence[TrackView]) -> None:
        with self._lock:
            self._health, self._tracks = health, tuple(tracks)

    def snapshot(self, seen: Seen | None = None) -> Snapshot:
        """Return the state, with only the rows, boxes and levels that came after those `seen` in this run."""
        seen = seen if seen and seen.run == self._run else Seen()
        with self._lock:
            return Snapshot(
                Seen(self._run, self._rows.count, self._boxes.count, self._levels.count),
                self._health,
                tuple(self._clock() - each for each in self._heard_at),
                self._tracks,
                (*self._missed, *self._open.values()),
                self._changes,
                self._rows.since(seen.rows),
                self._boxes.since(seen.boxes),
                self._levels.since(seen.levels),
            )
