"""Alerts and the sensor as markers on a TAK map."""

import time
from collections.abc import Callable

from rfwarden.core.errors import InputError
from rfwarden.live.events import Alert, Report, Status
from rfwarden.live.sinks.address import Address
from rfwarden.live.sinks.cot import STALE_S, marker_event, removal_event, sensor_event
from rfwarden.live.sinks.links import DatagramLink, StreamLink
from rfwarden.live.sinks.tls import tls_context

_REFRESH_S = STALE_S / 4  # a marker outlives two lost datagrams


class TakSink:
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
        tls = tls_context(address) if address.scheme == "cot+tls" else None
        self._link = DatagramLink(address) if address.scheme == "cot+udp" else StreamLink(address, tls)
        self._position = position
        self._clock = clock
        self._present: dict[str, Alert] = {}
        self._status: Status | None = None
        self._refreshed: float | None = clock()

    def deliver(self, report: Report, inherited: bool) -> None:
        if isinstance(report, Status):
            if not inherited:  # the map shows the present
                self._link.send(sensor_event(report, self._position))
                self._status = report
        elif report.event == "left":
            self._present.pop(report.id, None)
            self._link.send(removal_event(report, self._position, self._clock()))
        elif inherited:
            self._link.send(marker_event(report, self._position, report.time))
        else:
            self._link.send(marker_event(report, self._position, self._clock()))
            self._present[report.id] = report

    def tend(self) -> None:
        self._link.check()
        now = self._clock()
        if self._refreshed is None or abs(now - self._refreshed) >= _REFRESH_S:
            for alert in self._present.values():
                self._link.send(marker_event(alert, self._position, now))
            if self._status:
                self._link.send(sensor_event(self._status, self._position))
            self._refreshed = now

    def close(self) -> None:
        self._refreshed = None  # a server that restarts has forgotten the markers
        self._link.close()
