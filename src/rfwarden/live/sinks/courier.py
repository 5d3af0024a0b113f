"""The thread that hands a backlog to its sink."""

import threading
from collections.abc import Callable
from contextlib import suppress

from rfwarden.core.text import printable
from rfwarden.live.events import Notice
from rfwarden.live.sinks.backlog import Backlog, Entry
from rfwarden.live.sinks.sink import Sink

_TEND_S = 1.0
_FIRST_RETRY_S = 0.1
_LAST_RETRY_S = 10.0
_LOAD_S = 5.0  # older alerts go first, unless the disk hangs


class Courier(threading.Thread):
    def __init__(self, sink: Sink, backlog: Backlog, loaded: threading.Event, notify: Callable[[Notice], None]) -> None:
        super().__init__(name=f"sink {sink.name}", daemon=True)
        self.wake = threading.Event()
        self.leaving = threading.Event()
        """Once set, it delivers what it can and ends at the first failure."""
        self.abandoned = threading.Event()
        self.unsendable = 0
        self._sink = sink
        self._backlog = backlog
        self._loaded = loaded
        self._notify = notify
        self._down = False
        self._overflowing = False
        self._dropped_before = 0

    def run(self) -> None:
        self._loaded.wait(_LOAD_S)
        retry_s = _FIRST_RETRY_S
        while not self.abandoned.is_set():
            self.wake.clear()
            last_try = self.leaving.is_set()
            entry = self._backlog.oldest()
            if last_try and not entry:
                break
            try:
                if entry:
                    self._deliver(entry)
                else:
                    self._sink.tend()
            except Exception as error:
                self._close()
                self._report_down(error)
                if last_try:
                    break
                self.leaving.wait(retry_s)
                retry_s = min(2 * retry_s, _LAST_RETRY_S)
            else:
                retry_s = _FIRST_RETRY_S
                self._report_up()
                if not entry:
                    self.wake.wait(_TEND_S)
        self._close()

    def _deliver(self, entry: Entry) -> None:
        try:
            self._sink.deliver(entry.alert, entry.inherited)
        except OSError:
            raise
        except Exception as error:  # the alert is at fault, and trying it again would block all that follow
            self._close()
            self.unsendable += 1
            self._say(f"cannot take alert {entry.alert.id}, which is lost ({type(error).__name__})", self._down)
        self._backlog.finish(entry)

    def _close(self) -> None:
        with suppress(Exception):
            self._sink.close()

    def _report_down(self, error: Exception) -> None:
        if not self._down:
            self._down = True
            cause = (error.strerror or error) if isinstance(error, OSError) else type(error).__name__
            self._say(f"is down ({cause}). Its alerts are kept until it is back", trouble=True)
        if self._backlog.dropped > self._dropped_before and not self._overflowing:
            self._overflowing = True
            self._say(f"is down, and has {self._backlog.limit} alerts waiting. The oldest are being lost", trouble=True)

    def _report_up(self) -> None:
        if self._down:
            dropped = self._backlog.dropped
            lost, self._dropped_before = dropped - self._dropped_before, dropped
            self._down = self._overflowing = False
            self._say(f"is back. Alerts lost meanwhile: {lost}" if lost > 0 else "is back", trouble=False)

    def _say(self, text: str, trouble: bool) -> None:
        self._notify(Notice(self.name, printable(f"{self._sink.name} {text}."), trouble))
