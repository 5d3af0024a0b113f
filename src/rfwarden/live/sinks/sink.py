"""What every sink does."""

from typing import Protocol

from rfwarden.live.events import Report

NETWORK_TIMEOUT_S = 10.0
"""Room for a TLS handshake over a slow mobile link."""


class RefusedError(Exception):
    """The sink is up, but will not take this event."""


class Sink(Protocol):
    """Used by one thread. OSError means that it is down, and that the same call may work after `close`."""

    name: str
    """Tells it from other sinks, also across restarts. Holds no password."""

    def deliver(self, report: Report, inherited: bool) -> None:
        """Send one event, or raise `RefusedError`. An `inherited` one is of an earlier run, so it is not current."""

    def tend(self) -> None:
        """Called about once a second while no event waits."""

    def close(self) -> None: ...
