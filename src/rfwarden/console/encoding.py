"""The sensor's state and its timeline as the JSON that the page reads."""

import base64
import math
import time
from dataclasses import asdict

from rfwarden.core.labels import Kind
from rfwarden.identity import Identity, Position, identity_fields, range_and_bearing
from rfwarden.live.console_state import ConsoleState, Seen, ShownAlert
from rfwarden.live.events import TrackView
from rfwarden.live.incidents import Incident, Timeline, time_lost_s
from rfwarden.live.model_reload import KIND_EFFECTS
from rfwarden.live.updates import named_as
from rfwarden.live.waterfall import LOWEST_DB

Fields = dict[str, object]


def state_fields(state: ConsoleState, seen: Seen) -> Fields:
    """Return the answer to a poll."""
    snapshot, installation = state.snapshot(seen), state.installation
    tracks = {track.id: track for track in snapshot.tracks}
    alerts = [each for each in snapshot.alerts if each.alert.event != "left"]
    alerting = [_alerting(each, tracks.pop(each.alert.track.id, None), installation.position) for each in alerts]
    return {
        "seen": snapshot.seen._asdict(),
        "time": time.time(),
        "sensor": installation.sensor,
        "health": asdict(snapshot.health),
        "radios": [
            asdict(radio) | {"silent_s": round(silent_s, 2)}
            for radio, silent_s in zip(installation.radios, snapshot.silent_s, strict=True)
        ],
        "emitters": alerting + [_track(each, _quiet_grade(each), installation.position) for each in tracks.values()],
        "missed": [{"id": each.alert.id, "time": each.alert.time} for each in snapshot.alerts if each not in alerts],
        "changes": snapshot.changes,
        "names": [(label, kind, KIND_EFFECTS[kind]) for label, kind in state.models.names.items()],
        "undo": state.models.undoable,
        "lowest_db": LOWEST_DB,
        "rows": [
            (
                row.radio,
                *_box(row.start_s, row.duration_s, row.low_hz, row.high_hz),
                base64.b64encode(row.levels).decode(),
            )
            for row in snapshot.rows
        ],
        "boxes": [
            (track, radio, *_box(start_s, duration_s, centre_hz - width_hz / 2, centre_hz + width_hz / 2))
            for track, radio, start_s, duration_s, centre_hz, width_hz in snapshot.boxes
        ],
        "levels": [(int(track), second, round(float(power_dbfs), 1)) for track, second, power_dbfs in snapshot.levels],
    }


def timeline_fields(timeline: Timeline, sensor: str) -> Fields:
    """Return one sensor's part of a timeline, from that sensor's first record on."""
    gaps = [each for each in timeline.gaps if each.sensor == sensor]
    since = timeline.since if sensor in timeline.sensors else timeline.until
    if gaps and gaps[0].reason == "no record":
        since = gaps.pop(0).ended or timeline.until
    return {
        "since": since,
        "until": timeline.until,
        "complete": timeline.complete,
        "off_s": time_lost_s((each for each in gaps if each.state != "blind"), timeline.until),
        "blind_s": time_lost_s((each for each in gaps if each.state == "blind"), timeline.until),
        "incidents": [_incident(each) for each in timeline.incidents if each.sensor == sensor],
        "troubles": [asdict(each) for each in timeline.troubles if each.sensor == sensor],
        "gaps": [asdict(each) for each in gaps],
    }


def _incident(incident: Incident) -> Fields:
    peak = incident.peak
    return _track(incident.track, _alert_grade(incident.track, incident.allowed), incident.position) | {
        "alert": incident.id,
        "began": incident.began,
        "ended": incident.ended,
        "reason": incident.reason,
        "peak_dbfs": peak and peak.power_dbfs,
        "has_clip": bool(incident.clip and incident.clip.exists()),
    }


def _alerting(shown: ShownAlert, heard: TrackView | None, sensor: Position | None) -> Fields:
    """Return an emitter that has an open alert, as it was last heard but under the alert's name."""
    alert = shown.alert
    track = named_as(alert.track, heard) if heard else alert.track
    facts = {"alert": alert.id, "began": shown.appeared_at, "acknowledged": shown.acknowledged_at}
    return _track(track, _alert_grade(track, alert.allowed), sensor) | facts


def _alert_grade(track: TrackView, allowed: bool) -> str:
    return "allowed" if allowed else "drone" if track.drone else "named" if track.label else "unknown"


def _quiet_grade(track: TrackView) -> str:
    """Return the grade of a track that has no alert. A confirmed one is `shared` with another track's alert."""
    if track.kind is Kind.HARMLESS:
        return "harmless"
    return "possible" if track.possible else "shared" if track.label else "other"


def _track(track: TrackView, grade: str, sensor: Position | None) -> Fields:
    channels_hz = track.channels_hz
    return {
        "id": int(track.id),
        "grade": grade,
        "label": track.label,
        "drone": bool(track.drone),
        "details": track.details,
        "last_s": _number(track.last_s, 3),
        "channels": len(channels_hz),
        "range_hz": (round(min(channels_hz)), round(max(channels_hz))) if channels_hz else None,
        "bandwidth_hz": _number(track.bandwidth_hz, 0),
        "period_s": _number(track.period_s, 6),
        "continuous": bool(track.continuous),
        "snr_db": _number(track.snr_db, 1),
        "power_dbfs": _number(track.power_dbfs, 1),
        "identity": track.identity and _identity(track.identity, sensor),
        "concern": track.concern,
    }


def _identity(identity: Identity, sensor: Position | None) -> Fields:
    """Return an identity with ranges and bearings from the sensor or, if that has no position, from the drone."""
    origin = sensor or identity.place
    drone, operator = (
        range_and_bearing(origin, place) if origin and place else None
        for place in (identity.place, identity.operator_place)
    )
    places = {"origin": "sensor" if sensor else "drone", "drone": sensor and drone, "operator": operator}
    return (identity_fields(identity) or {}) | places


def _box(start_s: float, duration_s: float, low_hz: float, high_hz: float) -> tuple[float, float, int, int]:
    return round(float(start_s), 5), round(float(start_s + duration_s), 5), round(low_hz), round(high_hz)


def _number(value: float | None, digits: int) -> float | None:
    """Round a number, or return None for NaN and infinity, which JSON lacks."""
    return round(float(value), digits) if value is not None and math.isfinite(value) else None
