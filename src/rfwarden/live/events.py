"""What a live sensor reports."""

from dataclasses import dataclass
from typing import Literal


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


@dataclass(frozen=True)
class Alert:
    id: str
    """The same for an emitter's arrival and its leaving, and never used again."""
    event: Literal["appeared", "left"]
    time: float
    """Unix time."""
    sensor: str
    track: TrackView
    clip: str | None
    """The path of its SigMF metadata."""


@dataclass(frozen=True)
class Notice:
    """Something about the sensor itself, such as a dead input or a lost connection."""

    topic: str
    message: str
    trouble: bool
    """False when it says that the topic's trouble is over, or that there was none."""


@dataclass(frozen=True)
class Health:
    source: str
    sample_rate_hz: float
    center_frequency_hz: float | None
    model: str
    stream_s: float
    blind_s: float
    """Of that, the time that was dropped or never arrived."""
    bursts: int
    troubles: tuple[str, ...]
    """Those that last."""
