"""What every sink does."""

from typing import Protocol

from rfwarden.live.events import Alert

NETWORK_TIMEOUT_S = 10.0
"""Room for a TLS handshake over a slow mobile link."""


class Sink(Protocol):
    """Used by one thread. OSError means that it is down, and that the same call may work after `close`."""

    name: str
    """Tells it from other sinks, also across restarts. Holds no password."""

    def deliver(self, alert: Alert, inherited: bool) -> None:
        """An `inherited` alert comes from an earlier run, so its emitter is no longer watched."""

    def tend(self) -> None:
        """Called about once a second while no alert waits."""

    def close(self) -> None: ...
