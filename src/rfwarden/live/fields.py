"""Events as JSON, for the sinks and the journal."""

import json
import math
from dataclasses import asdict
from datetime import UTC, datetime

from rfwarden.core.labels import Kind
from rfwarden.live.events import Alert, Report, Status, TrackView


def report_fields(report: Report) -> dict[str, object]:
    """Return one flat object. A number that is not finite becomes null."""
    if isinstance(report, Alert):
        return _alert_fields(report)
    return asdict(report) | {"time": iso_time(report.time), "troubles": list(report.troubles)}


def report_json(report: Report) -> str:
    return json.dumps(report_fields(report), allow_nan=False)


def parse_report(text: str) -> Report:
    """Return the event that `report_json` wrote. Its time is to the millisecond."""
    fields = json.loads(text)
    fields["time"] = datetime.fromisoformat(fields["time"]).timestamp()
    if "track" not in fields:
        return Status(**fields | {"troubles": tuple(fields["troubles"])})
    numbers = ("first_s", "last_s", "bandwidth_hz", "snr_db", "novelty")
    fields |= {name: math.nan for name in numbers if fields[name] is None}
    track = TrackView(
        id=fields.pop("track"),
        kind=Kind(kind) if (kind := fields.pop("label_kind")) else None,
        channels_hz=tuple(fields.pop("channels_hz")),
        **{name: fields.pop(name) for name in ("label", "nearest", "drone", "bursts", "period_s", *numbers)},
    )
    return Alert(track=track, **fields)


def _alert_fields(alert: Alert) -> dict[str, object]:
    track = alert.track
    return {
        "id": alert.id,
        "event": alert.event,
        "time": iso_time(alert.time),
        "sensor": alert.sensor,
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
        "clip": alert.clip,
        "reason": alert.reason,
        "allowed": alert.allowed,
    }


def iso_time(unix_time: float) -> str:
    return datetime.fromtimestamp(unix_time, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _finite(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None
