"""Bursts and tracks as JSON objects, and a track in the words that every display uses."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from rfwarden.core.labels import UNKNOWN, Kind
from rfwarden.core.text import format_baud, format_utc
from rfwarden.identity import Concern, Identity, identity_fields

if TYPE_CHECKING:  # reading the journal must not load the signal processing
    from rfwarden.scan.pipeline import Detection

_MODULATION_WORDS = {"ook": "on-off keying", "chirp": "chirps", "carrier": "plain carrier"}


@dataclass(frozen=True)
class TrackView:
    """A track at one moment. Times count from the stream's first sample."""

    id: int
    label: str | None
    """None for an unknown emitter."""
    nearest: str
    drone: bool
    first_s: float
    last_s: float
    bursts: int
    channels_hz: tuple[float, ...]
    """Absolute where the centre is known, and offsets otherwise."""
    bandwidth_hz: float
    period_s: float | None
    snr_db: float
    novelty: float
    kind: Kind | None = None
    """The label's kind, or None for an unknown emitter."""
    power_dbfs: float | None = None
    continuous: bool = False
    """Whether it never pauses. Its `bursts` are then pieces."""
    confirmed: bool = False
    """Whether the evidence has been enough for an alert."""
    description: str | None = None
    """Its label in plain words."""
    mode: str | None = None
    """The mode of its label that fits best."""
    evidence: float | None = None
    """The log-likelihood ratio of that mode against any other emitter, in nats. None if it was not tested."""
    modulation: str | None = None
    symbol_rate_hz: float | None = None
    """These two are measured only for an unknown emitter, and are None where they cannot be said."""
    video_channels: tuple[str, ...] = ()
    """Of analogue video, the names of the channels that fit its frequency."""
    identity: Identity | None = None
    """All that its drone has broadcast, with the latest position."""
    concern: Concern | None = None

    @property
    def name(self) -> str:
        """Its label with its grade, such as `possible frsky-accst`."""
        return f"possible {self.label}" if self.possible else self.label or UNKNOWN

    @property
    def details(self) -> str:
        """What it is in plain words, such as `Analogue video, channel R7 or F8` or `FSK, 38.4 kBd`. May be empty."""
        words = (
            self.description,
            self.video_channels and f"channel {' or '.join(self.video_channels)}",
            self.modulation and _MODULATION_WORDS.get(self.modulation, self.modulation.upper()),
            self.symbol_rate_hz and format_baud(self.symbol_rate_hz),
        )
        return ", ".join(each for each in words if isinstance(each, str) and each)

    @property
    def claim(self) -> str:
        """Its identity and its concern in words, such as `serial 1WNB, position impossibly far`. May be empty."""
        return ", ".join(each for each in (self.identity and self.identity.summary, self.concern) if each)

    @property
    def possible(self) -> bool:
        """Whether it has a label that would alert, but too little evidence."""
        return self.kind not in (None, Kind.HARMLESS) and not self.confirmed


def json_fields(name: str, detection: "Detection", start_time: float | None = None) -> dict[str, object]:
    """Return the object that `scan --json` prints.

    `name` is the recording's path as it was given, and `start_time` the Unix time of its first sample.
    """
    burst, verdict = detection.burst, detection.verdict
    return {
        "file": name,
        "time": dated(start_time, burst.start_s),
        "start_s": round(burst.start_s, 9),
        "duration_s": round(burst.duration_s, 9),
        "offset_hz": round(burst.offset_hz, 2),
        "frequency_hz": None if detection.frequency_hz is None else round(detection.frequency_hz, 2),
        "bandwidth_hz": round(burst.bandwidth_hz, 2),
        "snr_db": round(burst.snr_db, 2),
        "power_dbfs": None if detection.power_dbfs is None else round(detection.power_dbfs, 2),
        "label": verdict.label,
        "drone": detection.drone,
        "kind": detection.kind,
        "nearest": verdict.nearest,
        "novelty": round(verdict.novelty, 4),
        "track": detection.track,
        "confirmed": detection.confirmed,
        "identity": identity_fields(detection.identity),
    }


def emitter_fields(name: str, track: TrackView, start_time: float | None = None) -> dict[str, object]:
    """Return the object that `scan --json --tracks` prints. The other arguments are as in `json_fields`."""
    return {"file": name, "time": dated(start_time, track.first_s)} | track_fields(track)


def track_fields(track: TrackView) -> dict[str, object]:
    """Return a track as alerts and `scan --json --tracks` give it. A number that is not finite becomes null."""
    return {
        "track": int(track.id),
        "label": track.label,
        "label_kind": track.kind,
        "nearest": track.nearest,
        "drone": bool(track.drone),
        "first_s": _finite(track.first_s),
        "last_s": _finite(track.last_s),
        "bursts": int(track.bursts),
        "channels_hz": [float(channel_hz) for channel_hz in track.channels_hz if math.isfinite(channel_hz)],
        "bandwidth_hz": _finite(track.bandwidth_hz),
        "period_s": _finite(track.period_s),
        "snr_db": _finite(track.snr_db),
        "novelty": _finite(track.novelty),
        "power_dbfs": _finite(track.power_dbfs),
        "continuous": track.continuous,
        "confirmed": track.confirmed,
        "description": track.description,
        "mode": track.mode,
        "evidence": _finite(track.evidence),
        "modulation": track.modulation,
        "symbol_rate_hz": _finite(track.symbol_rate_hz),
        "video_channels": list(track.video_channels),
        "identity": identity_fields(track.identity),
        "concern": track.concern,
    }


def dated(start_time: float | None, time_s: float) -> str | None:
    """Return a moment of a recording in ISO 8601, or None if the time of its first sample is not known."""
    return None if start_time is None else format_utc(start_time + time_s)


def _finite(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None
