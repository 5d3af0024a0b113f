"""Sending each alert to every sink, without ever making the caller wait."""

import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from rfwarden.live.events import Alert, Notice
from rfwarden.live.sinks.backlog import Backlog
from rfwarden.live.sinks.courier import Courier
from rfwarden.live.sinks.scribe import Scribe
from rfwarden.live.sinks.sink import Sink
from rfwarden.live.sinks.spool import Spool

SPOOL_LIMIT = 10_000
"""Alerts for one sink: a week at one a minute, and 40 MB of disk blocks."""
_SAVE_S = 0.5


@dataclass(frozen=True)
class _Route:
    name: str
    backlog: Backlog
    scribe: Scribe
    courier: Courier


class Dispatcher:
    """`notify` is called from other threads, and not after the block has ended."""

    def __init__(
        self,
        sinks: Iterable[Sink],
        spool: Path,
        notify: Callable[[Notice], None],
        *,
        limit: int = SPOOL_LIMIT,
        patience_s: float = 1.5,
    ) -> None:
        self._listener = notify
        self._patience_s = patience_s
        self._ended = False
        self._routes: list[_Route] = []
        for sink in sinks:
            backlog = Backlog(limit)
            scribe = Scribe(sink.name, backlog, Spool(spool, sink.name), self._notify)
            courier = Courier(sink, backlog, scribe.loaded, self._notify)
            self._routes.append(_Route(sink.name, backlog, scribe, courier))

    def __enter__(self) -> Self:
        for route in self._routes:
            route.scribe.start()
            route.courier.start()
        return self

    def send(self, alert: Alert) -> None:
        for route in self._routes:
            route.backlog.add(alert)
            route.courier.wake.set()

    def __exit__(self, *_: object) -> None:
        try:
            for route in self._routes:
                route.courier.leaving.set()
                route.courier.wake.set()
            _join([route.courier for route in self._routes], self._patience_s)
        finally:  # also after a second Ctrl-C
            for route in self._routes:
                route.courier.abandoned.set()
                route.scribe.stopping.set()
            _join([route.scribe for route in self._routes], max(_SAVE_S, self._patience_s / 3))
            for route in self._routes:
                self._account(route)
            self._ended = True

    def _account(self, route: _Route) -> None:
        waiting, unsaved = route.backlog.counts()
        lost = unsaved + route.backlog.dropped + route.courier.unsendable + route.scribe.damaged
        if waiting or lost:
            message = f"Alerts for {route.name}: {waiting} in the spool for the next start, {lost} lost."
            self._notify(Notice(route.courier.name, message, trouble=True))

    def _notify(self, notice: Notice) -> None:
        if not self._ended:
            with suppress(Exception):  # such as standard error on a full disk, which must not end deliveries
                self._listener(notice)


def _join(threads: Iterable[threading.Thread], wait_s: float) -> None:
    deadline = time.monotonic() + wait_s
    for thread in threads:
        thread.join(max(0.0, deadline - time.monotonic()))
