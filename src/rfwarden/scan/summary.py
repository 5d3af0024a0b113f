"""A scan's tracks, as the rows of its summary."""

import math
from collections import defaultdict
from dataclasses import dataclass

from rfwarden.core.labels import Kind
from rfwarden.core.units import format_hertz_range
from rfwarden.scan.pipeline import Detection
from rfwarden.scan.track import Track
from rfwarden.scan.tracker import Tracker

_FEWEST_FOR_A_ROW = 6  # bursts; unknown tracks with fewer share a row with those of about their width


@dataclass(frozen=True)
class EmitterSummary:
    label: str | None
    kind: Kind | None
    strongest: Detection
    """The burst with the most energy."""
    bursts: int
    energy: float
    first_s: float
    last_s: float
    channels_hz: tuple[float, ...]
    """Absolute where the recording's centre is known, and offsets otherwise."""
    period_s: float | None
    tracks: tuple[int, ...]

    @property
    def drone(self) -> bool:
        return self.kind is Kind.DRONE

    @property
    def low_hz(self) -> float:
        return self.channels_hz[0]

    @property
    def high_hz(self) -> float:
        return self.channels_hz[-1]

    @property
    def place(self) -> str:
        """The range of its channels in words, or one frequency if the emitter stays on one."""
        digits = 3 if self.strongest.frequency_hz is None else 6
        ends_hz = (self.low_hz, self.high_hz)
        if self.high_hz - self.low_hz < self.strongest.burst.bandwidth_hz / 2:
            ends_hz = ((self.low_hz + self.high_hz) / 2,) * 2
        return format_hertz_range(*ends_hz, digits)


class Summary:
    def __init__(self) -> None:
        self._tracker = Tracker()

    def add(self, detection: Detection) -> Detection:
        """The detection, with its track's number."""
        return self._tracker.add(detection)

    @property
    def bursts(self) -> int:
        return sum(track.bursts for track in self._tracker.tracks.values())

    @property
    def emitters(self) -> list[EmitterSummary]:
        """The one with the most energy first."""
        rows: defaultdict[tuple[str, object], list[Track]] = defaultdict(list)
        for track in self._tracker.tracks.values():
            if track.split_from or (not track.label and track.bursts >= _FEWEST_FOR_A_ROW):
                rows["track", track.number].append(track)
            else:
                rows["kind", track.label or round(math.log(track.bandwidth_hz, 4))].append(track)
        return sorted(map(_row, rows.values()), key=lambda emitter: -emitter.energy)


def _row(tracks: list[Track]) -> EmitterSummary:
    main = max(tracks, key=lambda track: track.bursts)
    return EmitterSummary(
        main.label,
        main.kind,
        max((track.strongest for track in tracks), key=lambda each: each.burst.energy),
        sum(track.bursts for track in tracks),
        sum(track.energy for track in tracks),
        min(track.first_s for track in tracks),
        max(track.last_s for track in tracks),
        tuple(sorted(centre_hz for track in tracks for centre_hz in track.channels_hz)),
        main.period_s,
        tuple(track.number for track in tracks),
    )
