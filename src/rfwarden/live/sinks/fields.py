"""An alert as JSON."""

import json
import math
from datetime import UTC, datetime

from rfwarden.live.events import Alert


def alert_fields(alert: Alert) -> dict[str, object]:
    """One flat object. A number that is not finite becomes null."""
    track = alert.track
    return {
        "id": alert.id,
        "event": alert.event,
        "time": iso_time(alert.time),
        "sensor": alert.sensor,
        "track": int(track.id),
        "label": track.label,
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
    }


def alert_json(alert: Alert) -> bytes:
    return json.dumps(alert_fields(alert), allow_nan=False).encode()


def iso_time(unix_time: float) -> str:
    return datetime.fromtimestamp(unix_time, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _finite(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None
