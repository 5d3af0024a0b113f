"""The events of a live sensor, and their JSON form.

An `Alert` concerns an emitter and a `Status` the sensor; both are a `Report`, which goes to the journal and the sinks.
A `Notice` is a message from a part of the sensor, from which `health.Troubles` makes a `Status`.
"""

import hashlib
import json
import math
import os
import secrets
from dataclasses import asdict, dataclass
from dataclasses import fields as dataclass_fields
from datetime import UTC, datetime
from typing import Literal

from rfwarden.core.labels import Kind
from rfwarden.identity import Concern, parse_identity
from rfwarden.identity import Position as Position
from rfwarden.scan.fields import TrackView as TrackView
from rfwarden.scan.fields import track_fields

HEARTBEAT_S = 30.0
CRASHED = "sensor crashed"
"""The kind of a trouble, and the reason for which the crashed sensor's alerts and troubles are closed."""
STOPPED = "sensor stopped"
"""The reason for which alerts are closed when the sensor ends in good order."""
SOURCE_LOST = "source lost"
JAMMING = "jamming"
BLINDING_TROUBLES = (JAMMING, "dead input", SOURCE_LOST)
"""The kinds of trouble during which an emitter could send unheard."""
MISSING_SAMPLES, OVERLOAD = LOSSY_TROUBLES = ("missing samples", "overload")
"""The kinds of trouble during which a part of the samples is lost."""
State = Literal["watching", "blind", "stopped", "offline", "test"]
_POSITION_KEYS = ("sensor_latitude", "sensor_longitude")


@dataclass(frozen=True)
class Alert:
    """An emitter has appeared, is still there, or has left."""

    id: str
    """The same for an emitter's arrival, its updates and its leaving, and never used again."""
    event: Literal["appeared", "updated", "left"]
    time: float
    """Unix time."""
    sensor: str
    track: TrackView
    clip: str | None
    """The path of its SigMF metadata."""
    reason: str | None = None
    """Why it left, such as `silent` or `sensor stopped`, or why it is updated at once, such as `identified`."""
    allowed: bool = False
    """Whether the policy allows the emitter, in which case only the journal gets this."""
    position: Position | None = None
    """The sensor's, if it was given."""


@dataclass(frozen=True)
class Status:
    """An event about the sensor itself, for the journal and the sinks."""

    id: str
    """The same for a trouble and its recovery. A heartbeat has its own."""
    event: Literal["trouble", "recovered", "heartbeat"]
    time: float
    """Unix time."""
    sensor: str
    state: State
    troubles: tuple[str, ...] = ()
    """The kinds of trouble that are open after this event."""
    kind: str | None = None
    message: str | None = None
    sink: str | None = None
    """The sink that the trouble concerns."""
    reason: str | None = None
    """Why a trouble was closed although its end was not seen."""
    duration_s: float | None = None
    """How long the trouble lasted or, in a heartbeat, the time watched so far."""
    blind_s: float | None = None
    """The part of `duration_s` in which the sensor was blind."""
    down_s: float | None = None
    """In a run's first heartbeat, the time since the sensor last ran."""
    source: str | None = None
    """The source that the trouble concerns, if the sensor has several."""
    position: Position | None = None
    """The sensor's, if it was given."""


Report = Alert | Status


@dataclass(frozen=True)
class Notice:
    """A message about the sensor itself, such as a dead input or a lost connection."""

    topic: str
    """The trouble's kind."""
    message: str
    trouble: bool
    """False when it says that the topic's trouble is over, or that there was none."""
    sink: str | None = None
    """The sink that it concerns, as several can have the same trouble."""
    fatal: bool = False
    """Whether the source has failed for good, so that an error with the same message follows."""
    source: str | None = None
    """The source that it concerns, if the sensor has several."""


@dataclass(frozen=True)
class Health:
    """The tuning of the sensor's first source, and the totals of all since the start."""

    source: str
    sample_rate_hz: float
    center_frequency_hz: float | None
    model: str
    stream_s: float
    blind_s: float
    """The part of `stream_s` that was dropped, never arrived, or was jammed or dead."""
    bursts: int
    troubles: tuple[str, ...]
    """The message of each open trouble."""
    sweep: str | None = None
    """The bands that the first source sweeps, if it does. It then has no centre."""


def new_id(sensor: str, now: float) -> str:
    """Return an event id, TIME-TOKEN-SENSOR. A clip is named after its alert's id, which shows whose clip it is."""
    return f"{datetime.fromtimestamp(now, UTC):%Y%m%dT%H%M%SZ}-{secrets.token_hex(4)}-{sensor_tag(sensor)}"


def sensor_tag(sensor: str) -> str:
    """Return eight hex digits that stand for a sensor's name in ids and file names."""
    return hashlib.sha256(os.fsencode(sensor)).hexdigest()[:8]


def report_fields(report: Report) -> dict[str, object]:
    """Return the event as one flat JSON object. A number that is not finite becomes null."""
    if isinstance(report, Alert):
        fields = _alert_fields(report)
    else:
        fields = asdict(report) | {"time": iso_time(report.time), "troubles": list(report.troubles)}
        del fields["position"]
    return fields | dict(zip(_POSITION_KEYS, report.position or (None, None), strict=True))


def report_json(report: Report) -> str:
    return json.dumps(report_fields(report), allow_nan=False)


def parse_report(text: str) -> Report:
    """Return the event that `report_json` wrote. Its time is to the millisecond."""
    fields = json.loads(text)
    fields["time"] = datetime.fromisoformat(fields["time"]).timestamp()
    position = tuple(fields.pop(key, None) for key in _POSITION_KEYS)
    fields["position"] = None if None in position else position
    if "track" not in fields:
        return Status(**fields | {"troubles": tuple(fields["troubles"])})
    numbers = ("first_s", "last_s", "bandwidth_hz", "snr_db", "novelty")
    fields |= {name: math.nan for name in numbers if fields[name] is None}
    track = TrackView(
        id=fields.pop("track"),
        kind=Kind(kind) if (kind := fields.pop("label_kind")) else None,
        channels_hz=tuple(fields.pop("channels_hz")),
        video_channels=tuple(fields.pop("video_channels", ())),
        identity=parse_identity(fields.pop("identity", None)),
        concern=Concern(concern) if (concern := fields.pop("concern", None)) else None,
        **{
            each.name: fields.pop(each.name)
            for each in dataclass_fields(TrackView)
            if each.name in fields.keys() - {"id"}
        },
    )
    return Alert(track=track, **fields)


def _alert_fields(alert: Alert) -> dict[str, object]:
    return {
        "id": alert.id,
        "event": alert.event,
        "time": iso_time(alert.time),
        "sensor": alert.sensor,
        **track_fields(alert.track),
        "clip": alert.clip,
        "reason": alert.reason,
        "allowed": alert.allowed,
    }


def iso_time(unix_time: float) -> str:
    """Return the time in ISO 8601, in UTC and to the millisecond.

    >>> iso_time(1_800_000_000.25)
    '2027-01-15T08:00:00.250Z'
    """
    return datetime.fromtimestamp(unix_time, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
