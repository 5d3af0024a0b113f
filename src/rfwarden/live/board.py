"""What a console may see of a live sensor, and ask of it. Any thread may call these."""

from dataclasses import dataclass
from typing import Protocol

from rfwarden.core.arrays import Floats
from rfwarden.core.burst import Burst
from rfwarden.core.labels import Kind
from rfwarden.live.events import Alert, Health, TrackView

WATERFALL_BINS = 512


@dataclass(frozen=True)
class Row:
    """One line of the waterfall."""

    start_s: float
    duration_s: float
    power_db: Floats
    """(WATERFALL_BINS,) the highest power in that time, lowest frequency first, over full scale."""


@dataclass(frozen=True)
class Mark:
    burst: Burst
    track: int
    kind: Kind | None
    """The track's; None for an unknown emitter."""


@dataclass(frozen=True)
class Snapshot:
    health: Health
    tracks: tuple[TrackView, ...]
    alerts: tuple[Alert, ...]
    """The latest hundred, and any earlier arrival that has not left. Oldest first."""
    rows: tuple[Row, ...]
    marks: tuple[Mark, ...]


class Board(Protocol):
    def snapshot(self, rows_seen: int, marks_seen: int) -> tuple[Snapshot, int, int]:
        """With only the rows and marks that came after those counts, as far as they are kept; and the new counts."""

    def name_track(self, track: int, label: str, kind: Kind, change_kind: bool = False) -> None:
        """Enrol a track's emitter, so that it is known from then on. It takes seconds.

        It raises `KindChangeError` for another kind of an existing label without `change_kind`, and `InputError` for
        any other refusal.
        """
