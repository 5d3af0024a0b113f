"""The delivery worker: a thread that sends one sink its events in order, and retries with exponential back-off.

It works from memory, so that a full disk does not hold up an alert. The journal's outbox is the durable copy.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice, takewhile

from rfwarden.core.text import printable
from rfwarden.live.events import Alert, Notice, Report
from rfwarden.live.journal import Outcome, sink_key
from rfwarden.live.sinks.sink import PacedSink, RefusedError, Sink, failure_cause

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


def _is_drone(report: Report) -> bool:
    return isinstance(report, Alert) and report.track.drone


class DeliveryWorker(threading.Thread):
    """Holds up to `limit` events, and beyond that drops the oldest, drones last. `settle` learns each one's fate."""

    def __init__(
        self, sink: Sink, limit: int, settle: Callable[[Outcome], None], notify: Callable[[Notice], None]
    ) -> None:
        super().__init__(name=f"sink {sink.name}", daemon=True)
        self.sink, self.key = sink, sink_key(sink.name)
        self._paced = sink if isinstance(sink, PacedSink) else None
        self.lost = 0
        self._limit, self._settle, self._notify = limit, settle, notify
        self._queue, self._refused = deque[_Pending](), deque[_Pending]()
        self._latest: dict[str, _Pending] = {}
        """The perishable events, by their `_subject`."""
        self._lock = threading.RLock()
        self._wake, self._draining, self._abandoned = threading.Event(), threading.Event(), threading.Event()
        self._hurry = threading.Event()
        """Cuts short the wait before a retry."""
        self._troubles: set[str] = set()
        self._refused_subjects: set[str] = set()

    @property
    def waiting(self) -> int:
        return len(self._queue) + len(self._refused)

    def wants(self, report: Report) -> bool:
        return not self._paced or self._paced.wants(report)

    def add(self, report: Report) -> None:
        with self._lock:
            if report.event in PERISHABLE:
                if outdated := self._latest.get(report.id):  # it may be the one that gave a new name
                    report = replace(report, reason=report.reason or outdated.report.reason)
                self._latest[_subject(report)] = _Pending(report)
            else:
                self._latest.pop(report.id, None)  # an update after its alert's end would open it again
                self._refused_subjects.discard(report.id)
                self._queue.append(_Pending(report))
                self._trim()
        if _is_drone(report) and report.event == "appeared":
            self._hurry.set()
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
        self._hurry.set()
        self._wake.set()

    def abandon(self) -> None:
        """End without another attempt."""
        self._abandoned.set()

    def run(self) -> None:
        retry_s = _FIRST_RETRY_S
        while not self._abandoned.is_set():
            self._wake.clear()
            self._hurry.clear()
            last_try = self._draining.is_set()
            items = self._next()
            if last_try and not items:
                break
            try:
                if items:
                    self._deliver(items)
                else:
                    with suppress(RefusedError):  # the next heartbeat reports it
                        self.sink.keep_alive()
            except Exception as error:
                self._close()
                text = f"is down ({failure_cause(error)}). Its events are kept until it is back"
                self._set_trouble("sink down", True, text)
                if last_try:
                    break
                self._hurry.wait(retry_s)
                retry_s = min(2 * retry_s, self._paced.longest_retry_s if self._paced else _LAST_RETRY_S)
            else:
                if items or not self._paced:  # only a delivery shows that a sink without a connection is up
                    retry_s = _FIRST_RETRY_S
                    self._set_trouble("sink down", False, "is back")
                if not (items or self._queue):
                    self._set_trouble("events lost", False, f"has caught up. Events lost since the start: {self.lost}")
                if not items:
                    self._wake.wait(_KEEP_ALIVE_S)
        self._close()

    def _next(self) -> list[_Pending]:
        with self._lock:
            due = takewhile(lambda each: each.due_at <= time.monotonic(), self._refused)
            return self._select(chain(self._queue, self._latest.values())) or self._select(due)

    def _select(self, waiting: Iterable[_Pending]) -> list[_Pending]:
        if not self._paced:
            return list(islice(waiting, 1))
        items = {id(each.report): each for each in waiting}
        return [items[id(each)] for each in self._paced.select([each.report for each in items.values()])]

    def _deliver(self, items: list[_Pending]) -> None:
        refusal, first = None, items[0].report
        try:
            if self._paced:
                self._paced.deliver_all([each.report for each in items])
            else:
                self.sink.deliver(first, items[0].inherited)
        except OSError:
            raise
        except Exception as error:  # the event is at fault, and trying it again would block all that follow
            refusal = failure_cause(error)
            if not isinstance(error, RefusedError):
                self._close()
        with self._lock:
            for item in items:
                self._finish(item, refusal is not None)
            if refusal is not None:
                text = f"refused the {first.event} event {first.id} ({refusal})"
                self._set_trouble("event refused", True, f"{text}. Such events are set aside, and later ones go on")
            elif not (self._refused or self._refused_subjects):
                self._set_trouble("event refused", False, "no longer refuses any event")

    def _finish(self, item: _Pending, is_refused: bool) -> None:
        if item.report.event in PERISHABLE:
            latest = self._latest.pop(subject := _subject(item.report), None)
            if latest is item:
                (self._refused_subjects.add if is_refused else self._refused_subjects.discard)(subject)
            elif latest:  # it goes to the back, or one drone's updates could keep a slow sink from all heartbeats
                self._latest[subject] = latest
        elif not is_refused:
            self._remove(item)
            # An arrival that came after its own leaving would stay open for ever.
            for outdated in [each for each in self._refused if each.report.id == item.report.id]:
                if outdated.report.event in ("appeared", "trouble"):
                    self._remove(outdated)
        elif self._take_out(item):
            item.due_at = time.monotonic() + OFFER_AGAIN_S
            self._refused.append(item)
            self._settle(Outcome(self.key, item.report, refused=True))

    def _trim(self) -> None:
        while self.waiting > self._limit:
            waiting = self._refused or self._queue
            self._remove(next((each for each in waiting if not _is_drone(each.report)), waiting[0]))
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
