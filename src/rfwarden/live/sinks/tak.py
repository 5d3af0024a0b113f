"""Alerts, operators and the sensor as markers on a TAK map, in Cursor on Target (CoT) 2.0 over UDP, TCP or TLS."""

import re
import socket
import ssl
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

from rfwarden.core.errors import InputError
from rfwarden.core.text import printable
from rfwarden.identity import Concern, Position, range_and_bearing
from rfwarden.live.events import HEARTBEAT_S, Alert, Report, Status, iso_time
from rfwarden.live.sinks.sink import NETWORK_TIMEOUT_S, Address
from rfwarden.live.sinks.tls import tls_context

STALE_S = 60.0
_SENSOR_STALE_S = 3 * HEARTBEAT_S
_SENSOR_TYPE = "a-f-G-E-S"  # friendly ground equipment: a sensor
# Of unknown affiliation. CoT's drone types state an airframe and military or civil use, which no link shows.
_DRONE_TYPE, _OTHER_TYPE = "a-u-A", "a-u-G"
_DIRECT_PORT = 4242  # ATAK's own TCP input
_UNKNOWN = "9999999.0"  # CoT's value for a height or an error that is not known
_NAME_CHARACTERS, _DETAIL_CHARACTERS, _CLAIM_CHARACTERS = 80, 100, 220  # keep an event within a datagram

_SETTLE_S = 0.25
_READS = 256  # so that a server that never stops talking cannot hold up an alert
_REFRESH_S = STALE_S / 4  # a marker outlives two lost datagrams


class _Marker(NamedTuple):
    uid: str
    kind: str
    position: Position
    callsign: str
    remarks: str


class TakSink:
    """Keeps markers for the sensor and for each open alert, and refreshes them before they go stale."""

    def __init__(
        self, address: Address, position: tuple[float, float] | None, clock: Callable[[], float] = time.time
    ) -> None:
        self.name = str(address)
        if address.user or address.password or address.path:
            raise InputError(self.name, "takes no user, password or path", "Give only the host and the port")
        if position is None:
            raise InputError(self.name, "needs the sensor's position for its markers", "Add --position LAT,LON")
        if not (abs(position[0]) <= 90 and abs(position[1]) <= 180):
            remedy = "Give LAT,LON in degrees, from -90 to 90 and from -180 to 180"
            raise InputError("--position", f"{position[0]},{position[1]} is not on the Earth", remedy)
        self._drone_type = address.parameters.get("drone_type", _DRONE_TYPE)
        if not re.fullmatch(r"a(-[A-Za-z0-9]{1,3}){2,12}", self._drone_type):
            raise InputError(self.name, "has a drone_type that is no CoT type", "Give one such as a-u-A-M-H-Q")
        self._link = _open_link(address)
        self._position = position
        self._clock = clock
        self._present: dict[str, Alert] = {}
        self._status: Status | None = None
        self._refreshed: float | None = clock()

    def deliver(self, report: Report, inherited: bool) -> None:
        if isinstance(report, Status):
            if not inherited:  # the map shows the present
                self._link.send(_sensor_event(report, self._position))
                self._status = report
        elif report.event == "left":
            self._present.pop(report.id, None)
            for marker in self._markers(report):
                self._link.send(_removal_event(marker, report.reason, self._clock()))
        elif inherited:
            self._show(report, report.time)
        else:
            self._show(report, self._clock())
            self._present[report.id] = report

    def keep_alive(self) -> None:
        self._link.check()
        now = self._clock()
        if self._refreshed is None or abs(now - self._refreshed) >= _REFRESH_S:
            for alert in self._present.values():
                self._show(alert, now)
            if self._status:
                self._link.send(_sensor_event(self._status, self._position))
            self._refreshed = now

    def close(self) -> None:
        self._refreshed = None  # a server that restarts has forgotten the markers
        self._link.close()

    def _show(self, alert: Alert, now: float) -> None:
        for marker in self._markers(alert):
            self._link.send(_marker_event(marker, now))

    def _markers(self, alert: Alert) -> list[_Marker]:
        return _markers(alert, self._drone_type if alert.track.drone else _OTHER_TYPE, self._position)


def _markers(alert: Alert, kind: str, sensor_position: Position) -> list[_Marker]:
    """Return the emitter's marker, and its operator's if that position was reported."""
    track, uid = alert.track, f"rfwarden-{printable(alert.id)}"
    label, sensor = (printable(name)[:_NAME_CHARACTERS] for name in (track.label or "unknown emitter", alert.sensor))
    details = f" ({printable(track.details)[:_DETAIL_CHARACTERS]})" if track.details else ""
    remarks = f"{label}{details} heard by {sensor} at {iso_time(alert.time)}, SNR {track.snr_db:.0f} dB."
    remarks += f" Identity: {printable(track.claim)[:_CLAIM_CHARACTERS]}." * bool(track.claim)
    name = f"{label}{' drone' * track.drone}"
    if track.identity and track.identity.serial:
        name += f" {printable(track.identity.serial)[:_NAME_CHARACTERS]}"
    # A position that cannot be true would take the alert off the map.
    identity = None if track.concern is Concern.TOO_FAR else track.identity
    if identity and identity.place:
        markers = [_Marker(uid, kind, identity.place, name, f"{remarks} {_reported(identity.place, sensor_position)}")]
    else:
        where = "The marker is at the sensor: the emitter's position is not known."
        markers = [_Marker(uid, kind, sensor_position, f"{name} near {sensor}", f"{remarks} {where}")]
    if identity and (place := identity.operator_place):
        where = f"The operator or take-off point of {name}. {_reported(place, sensor_position)}"
        markers.append(_Marker(f"{uid}-operator", _OTHER_TYPE, place, f"operator of {name}", where))
    return markers


def _reported(place: Position, sensor_position: Position) -> str:
    range_m, bearing = range_and_bearing(sensor_position, place)
    return f"The drone reports this position, {range_m:.0f} m from the sensor on bearing {round(bearing) % 360:03d}."


def _marker_event(marker: _Marker, now: float) -> bytes:
    event, detail = _event(marker.uid, marker.kind, marker.position, now)
    SubElement(detail, "contact", callsign=marker.callsign)
    SubElement(detail, "remarks").text = marker.remarks
    return _serialised(event)


def _removal_event(marker: _Marker, reason: str | None, now: float) -> bytes:
    event, detail = _event(f"{marker.uid}-left", "t-x-d-d", marker.position, now)
    SubElement(detail, "link", uid=marker.uid, relation="none", type=marker.kind)
    SubElement(detail, "__forcedelete")
    SubElement(detail, "remarks").text = reason
    return _serialised(event)


def _sensor_event(status: Status, position: tuple[float, float]) -> bytes:
    """Return the sensor's own marker. It has the status's time, so it goes stale when the heartbeats stop."""
    sensor = printable(status.sensor)[:_NAME_CHARACTERS]
    concerns = ", ".join(status.troubles if status.state == "watching" else (status.state, *status.troubles))
    event, detail = _event(f"rfwarden-sensor-{sensor}", _SENSOR_TYPE, position, status.time, _SENSOR_STALE_S)
    SubElement(detail, "contact", callsign=f"{sensor}: {concerns}" if concerns else sensor)
    remarks = f"RF sensor {sensor} is {status.state}. Trouble: {', '.join(status.troubles) or 'none'}."
    SubElement(detail, "remarks").text = remarks
    return _serialised(event)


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


class _Link(ABC):
    """A way to send events. Only a stream keeps a connection, and so has anything to check or close."""

    def __init__(self, address: Address) -> None:
        self._address = address

    @abstractmethod
    def send(self, message: bytes) -> None: ...

    def check(self) -> None:  # noqa: B027
        pass

    def close(self) -> None:  # noqa: B027
        pass


def _open_link(address: Address) -> _Link:
    if address.scheme == "cot+udp":
        return _DatagramLink(address)
    if address.scheme == "cot+tls":
        return _StreamLink(address, tls_context(address))
    mode = address.parameters.get("mode", "direct" if address.port == _DIRECT_PORT else "stream")
    if mode not in ("direct", "stream"):
        raise InputError(str(address), "has an unknown mode", "Give mode=direct for ATAK, or mode=stream for a server")
    return _DirectLink(address) if mode == "direct" else _StreamLink(address, None)


class _DatagramLink(_Link):
    def send(self, message: bytes) -> None:
        found = socket.getaddrinfo(self._address.host, self._address.port, type=socket.SOCK_DGRAM)
        # IPv4 first: nothing would tell us that the receiver does not listen on IPv6.
        family, kind, _, _, target = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        with socket.socket(family, kind) as sender:
            sender.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
            sender.sendto(message, target)


class _DirectLink(_Link):
    """A connection for each event. ATAK reads until it closes, and parses all that came as one event."""

    def send(self, message: bytes) -> None:
        with socket.create_connection((self._address.host, self._address.port), NETWORK_TIMEOUT_S) as connection:
            connection.sendall(message)


class _StreamLink(_Link):
    def __init__(self, address: Address, tls: ssl.SSLContext | None) -> None:
        super().__init__(address)
        self._tls = tls
        self._socket: socket.socket | None = None

    def send(self, message: bytes) -> None:
        self.check()  # the first write to a connection that the server has closed would seem to work
        assert self._socket
        self._socket.settimeout(NETWORK_TIMEOUT_S)
        self._socket.sendall(message)

    def check(self) -> None:
        """Connect if need be, and discard what the server relays."""
        if self._socket is None:
            self._socket = socket.create_connection((self._address.host, self._address.port), NETWORK_TIMEOUT_S)
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            if self._tls:
                self._socket = self._tls.wrap_socket(self._socket)
            # Under TLS 1.3, or behind a proxy, a refusal comes only after the connection seems made.
            self._socket.settimeout(_SETTLE_S)
            _discard(self._socket, 1)
        self._socket.settimeout(0)
        _discard(self._socket, _READS)

    def close(self) -> None:
        connection, self._socket = self._socket, None
        if connection:
            with connection, suppress(OSError):
                connection.settimeout(0)
                _discard(connection, _READS)  # closing with unread input resets, and drops what is still unsent


def _discard(connection: socket.socket, reads: int) -> None:
    with suppress(BlockingIOError, TimeoutError, ssl.SSLWantReadError):
        for _ in range(reads):
            if not connection.recv(1 << 16):
                raise ConnectionError("the server closed the connection")
