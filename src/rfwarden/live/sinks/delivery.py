"""The delivery worker: a thread that sends one sink its events in order, and retries with exponential back-off.

It works from memory, so that a full disk does not hold up an alert. The journal's outbox is the durable copy.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

from rfwarden.core.text import printable
from rfwarden.live.events import Notice, Report
from rfwarden.live.journal import Outcome, sink_key
from rfwarden.live.sinks.sink import RefusedError, Sink

PERISHABLE = ("heartbeat", "updated")
"""Events that the next of their kind outdates. Only the latest waits, behind all others, and not in the outbox."""
_KEEP_ALIVE_S = 1.0
_FIRST_RETRY_S, _LAST_RETRY_S = 0.1, 10.0
OFFER_AGAIN_S = 300.0
"""How long a refused event is set aside. A broker's rate limit or access list may have changed by then."""


@dataclass(eq=False)
class _Pending:
    report: Report
    inherited: bool = False
    due_at: float = 0.0


def _subject(report: Report) -> str:
    return report.id if report.event == "updated" else report.event


class DeliveryWorker(threading.Thread):
    """Holds up to `limit` events, and drops the oldest beyond that. `settle` is told what becomes of each."""

    def __init__(
        self, sink: Sink, limit: int, settle: Callable[[Outcome], None], notify: Callable[[Notice], None]
    ) -> None:
        super().__init__(name=f"sink {sink.name}", daemon=True)
        self.sink, self.key = sink, sink_key(sink.name)
        self.lost = 0
        self._limit, self._settle, self._notify = limit, settle, notify
        self._queue, self._refused = deque[_Pending](), deque[_Pending]()
        self._latest: dict[str, _Pending] = {}
        """The perishable events, by their `_subject`."""
        self._lock = threading.RLock()
        self._wake, self._draining, self._abandoned = threading.Event(), threading.Event(), threading.Event()
        self._troubles: set[str] = set()
        self._refused_subjects: set[str] = set()

    @property
    def waiting(self) -> int:
        return len(self._queue) + len(self._refused)

    def add(self, report: Report) -> None:
        with self._lock:
            if report.event in PERISHABLE:
                self._latest[_subject(report)] = _Pending(report)
            else:
                self._latest.pop(report.id, None)  # an update after its alert's end would open it again
                self._refused_subjects.discard(report.id)
                self._queue.append(_Pending(report))
                self._trim()
        self._wake.set()

    def inherit(self, owed: Iterable[Outcome]) -> None:
        """Put what earlier runs left for this sink before all else."""
        with self._lock:
            for each in reversed([each for each in owed if each.sink == self.key]):
                (self._refused if each.refused else self._queue).appendleft(_Pending(each.report, inherited=True))
            self._trim()
        self._wake.set()

    def drain(self) -> None:
        """Deliver what waits, and end at the first failure."""
        self._draining.set()
        self._wake.set()

    def abandon(self) -> None:
        """End without another attempt."""
        self._abandoned.set()

    def run(self) -> None:
        retry_s = _FIRST_RETRY_S
        while not self._abandoned.is_set():
            self._wake.clear()
            last_try = self._draining.is_set()
            item = self._next()
            if last_try and not item:
                break
            try:
                if item:
                    self._deliver(item)
                else:
                    with suppress(RefusedError):  # the next heartbeat reports it
                        self.sink.keep_alive()
            except Exception as error:
                self._close()
                cause = (error.strerror or error) if isinstance(error, OSError) else type(error).__name__
                self._set_trouble("sink down", True, f"is down ({cause}). Its events are kept until it is back")
                if last_try:
                    break
                self._draining.wait(retry_s)
                retry_s = min(2 * retry_s, _LAST_RETRY_S)
            else:
                retry_s = _FIRST_RETRY_S
                self._set_trouble("sink down", False, "is back")
                if not item:
                    self._set_trouble("events lost", False, f"has caught up. Events lost since the start: {self.lost}")
                    self._wake.wait(_KEEP_ALIVE_S)
        self._close()

    def _next(self) -> _Pending | None:
        with self._lock:
            if self._queue:
                return self._queue[0]
            due = self._refused and self._refused[0].due_at <= time.monotonic()
            return next(iter(self._latest.values()), self._refused[0] if due else None)

    def _deliver(self, item: _Pending) -> None:
        refusal = None
        try:
            self.sink.deliver(item.report, item.inherited)
        except OSError:
            raise
        except RefusedError as error:
            refusal = str(error)
        except Exception as error:  # the event is at fault, and trying it again would block all that follow
            self._close()
            refusal = type(error).__name__
        with self._lock:
            if item.report.event in PERISHABLE:
                if self._latest.get(subject := _subject(item.report)) is item:
                    del self._latest[subject]
                    self._refused_subjects.discard(subject)
                    self._refused_subjects.update([subject] * (refusal is not None))
            elif refusal is None:
                self._remove(item)
                # An arrival that came after its own leaving would stay open for ever.
                for outdated in [each for each in self._refused if each.report.id == item.report.id]:
                    if outdated.report.event in ("appeared", "trouble"):
                        self._remove(outdated)
            elif self._take_out(item):
                item.due_at = time.monotonic() + OFFER_AGAIN_S
                self._refused.append(item)
                self._settle(Outcome(self.key, item.report, refused=True))
            if refusal is not None:
                text = f"refused the {item.report.event} event {item.report.id} ({refusal})"
                self._set_trouble("event refused", True, f"{text}. Such events are set aside, and later ones go on")
            elif not (self._refused or self._refused_subjects):
                self._set_trouble("event refused", False, "no longer refuses any event")

    def _trim(self) -> None:
        while self.waiting > self._limit:
            self._remove((self._refused or self._queue)[0])
            self.lost += 1
            self._set_trouble("events lost", True, f"has {self._limit} events waiting. The oldest are being lost")

    def _remove(self, item: _Pending) -> None:
        if self._take_out(item):
            self._settle(Outcome(self.key, item.report))

    def _take_out(self, item: _Pending) -> bool:
        """Return False if it was dropped while it was on its way."""
        for items in (self._queue, self._refused):
            with suppress(ValueError):
                items.remove(item)
                return True
        return False

    def _close(self) -> None:
        with suppress(Exception):
            self.sink.close()

    def _set_trouble(self, kind: str, trouble: bool, text: str) -> None:
        """Give notice when a trouble begins or ends."""
        with self._lock:
            if trouble != (kind in self._troubles):
                self._troubles ^= {kind}
                self._notify(Notice(kind, printable(f"{self.sink.name} {text}."), trouble, self.sink.name))
