"""Cursor on Target 2.0 events."""

from xml.etree.ElementTree import Element, SubElement, tostring

from rfwarden.core.text import printable
from rfwarden.live.events import HEARTBEAT_S, Alert, Status
from rfwarden.live.fields import iso_time

STALE_S = 60.0
_SENSOR_STALE_S = 3 * HEARTBEAT_S
_SENSOR = "a-f-G-E-S"  # friendly ground equipment: a sensor
_UNKNOWN = "9999999.0"  # CoT's value for a height or an error that is not known
_NAME_CHARACTERS = 80  # keeps an event within a datagram


def marker_event(alert: Alert, position: tuple[float, float], now: float) -> bytes:
    track = alert.track
    label, sensor = (printable(name)[:_NAME_CHARACTERS] for name in (track.label or "unknown emitter", alert.sensor))
    event, detail = _event(_uid(alert), _kind(alert), position, now)
    SubElement(detail, "contact", callsign=f"{label} near {sensor}")
    SubElement(detail, "remarks").text = (
        f"{label} heard by {sensor} at {iso_time(alert.time)}, SNR {track.snr_db:.0f} dB. "
        "The marker is at the sensor: the emitter's position is not known."
    )
    return _serialised(event)


def removal_event(alert: Alert, position: tuple[float, float], now: float) -> bytes:
    event, detail = _event(f"{_uid(alert)}-left", "t-x-d-d", position, now)
    SubElement(detail, "link", uid=_uid(alert), relation="none", type=_kind(alert))
    SubElement(detail, "__forcedelete")
    SubElement(detail, "remarks").text = alert.reason
    return _serialised(event)


def sensor_event(status: Status, position: tuple[float, float]) -> bytes:
    """Return the sensor's own marker. It has the status's time, so it goes stale when the heartbeats stop."""
    sensor = printable(status.sensor)[:_NAME_CHARACTERS]
    concerns = ", ".join(status.troubles if status.state == "watching" else (status.state, *status.troubles))
    event, detail = _event(f"rfwarden-sensor-{sensor}", _SENSOR, position, status.time, _SENSOR_STALE_S)
    SubElement(detail, "contact", callsign=f"{sensor}: {concerns}" if concerns else sensor)
    remarks = f"RF sensor {sensor} is {status.state}. Trouble: {', '.join(status.troubles) or 'none'}."
    SubElement(detail, "remarks").text = remarks
    return _serialised(event)


def _uid(alert: Alert) -> str:
    return f"rfwarden-{printable(alert.id)}"


def _kind(alert: Alert) -> str:
    """Of unknown affiliation: an unmanned aircraft, or something on the ground."""
    return "a-u-A-M-F-Q" if alert.track.drone else "a-u-G"


def _event(
    uid: str, kind: str, position: tuple[float, float], now: float, stale_s: float = STALE_S
) -> tuple[Element, Element]:
    times = {"time": iso_time(now), "start": iso_time(now), "stale": iso_time(now + stale_s)}
    event = Element("event", {"version": "2.0", "uid": uid, "type": kind, "how": "m-g", **times})
    latitude, longitude = (f"{degrees:.7f}" for degrees in position)
    SubElement(event, "point", lat=latitude, lon=longitude, hae=_UNKNOWN, ce=_UNKNOWN, le=_UNKNOWN)
    return event, SubElement(event, "detail")


def _serialised(event: Element) -> bytes:
    return tostring(event, encoding="UTF-8", xml_declaration=True)
