"""The dispatcher, which sends each event to the journal and to every sink's delivery worker.

One thread writes the journal, so that neither a disk nor a sink can stop the sensing.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Self

from rfwarden.core.errors import InputError
from rfwarden.live.events import Alert, Notice, Position, Report, Status
from rfwarden.live.journal import Entry, Journal, Outcome
from rfwarden.live.sinks.delivery import PERISHABLE, DeliveryWorker
from rfwarden.live.sinks.sink import Sink
from rfwarden.live.sinks.spool import migrate_spool
from rfwarden.storage import home_path

OUTBOX_LIMIT = 10_000
"""Events for one sink: a week at one a minute."""
_MAX_UNWRITTEN = 50_000  # changes that wait in memory for the disk: two weeks of heartbeats
_BATCH = 1000
_COMMIT_S = 0.05  # the longest that an event waits for its commit before it goes to the sinks
_DISK_TIMEOUT_S = 5.0  # at the start and at the end
_RETRY_S = 1.0


class Dispatcher:
    """A context manager for one run. `notify` is called from other threads, and not after the run has ended."""

    def __init__(
        self,
        sinks: Iterable[Sink],
        home: Path | None,
        sensor: str,
        notify: Callable[[Notice], None],
        *,
        position: Position | None = None,
        limit: int = OUTBOX_LIMIT,
        patience_s: float = 5.0,
    ) -> None:
        self.down_s: float | None = None
        """The time since this sensor last ran, once the block has begun."""
        self._home, self._sensor, self._listener, self._patience_s = home, sensor, notify, patience_s
        self._position = position
        distinct = {sink.name: sink for sink in sinks}.values()
        self._workers = [DeliveryWorker(sink, limit, self._queue, self._notify) for sink in distinct]
        self._writer = threading.Thread(target=self._write, name="journal", daemon=True)
        self._journal: Journal | None = None
        self._unwritten: deque[Entry | Outcome] = deque()
        self._changed = threading.Condition()
        self._tried = threading.Event()
        self._lost = 0
        self._behind = self._failing = self._closing = self._ended = False

    def __enter__(self) -> Self:
        self._writer.start()
        self._tried.wait(_DISK_TIMEOUT_S)  # so that the events of earlier runs go first
        for worker in self._workers:
            worker.start()
        return self

    def send(self, report: Report, journal_only: bool = False) -> None:
        """Record an event and queue it for the sinks. No sink is told of its own trouble, or of an allowed emitter."""
        report = replace(report, position=self._position)
        journal_only |= isinstance(report, Alert) and report.allowed
        concerned = report.sink if isinstance(report, Status) else None
        workers = [each for each in self._workers if not journal_only and each.sink.name != concerned]
        workers = [each for each in workers if each.wants(report)]
        self._queue(Entry(report, [each.key for each in workers if report.event not in PERISHABLE]))
        with self._changed:
            # What a sink has heard of must be in the journal, or a crash would leave it open.
            if not (self._behind or self._failing):
                self._behind = not self._changed.wait_for(lambda: not self._unwritten, _COMMIT_S)
        for worker in workers:
            worker.add(report)

    def finish_deliveries(self) -> None:
        """Give the sinks a last chance. What is sent afterwards waits in the outbox."""
        deadline, self._patience_s = time.monotonic() + self._patience_s, 0
        for worker in self._workers:
            worker.drain()
        for worker in self._workers:
            worker.join(max(0.0, deadline - time.monotonic()))

    def __exit__(self, *_: object) -> None:
        try:
            self.finish_deliveries()
        finally:  # also after a second Ctrl-C
            for worker in self._workers:
                worker.abandon()
            with self._changed:
                self._closing = True
                self._changed.notify_all()
            self._writer.join(_DISK_TIMEOUT_S)
            self._report_losses()
            self._ended = True

    def _queue(self, change: Entry | Outcome) -> None:
        with self._changed:
            if len(self._unwritten) < _MAX_UNWRITTEN:
                self._unwritten.append(change)
            else:
                self._lost += isinstance(change, Entry)
            self._changed.notify_all()

    def _write(self) -> None:
        """Run the journal's thread: write what is queued, and retry while the disk fails."""
        while True:
            last_try = self._closing
            try:
                journal = self._journal or self._begin()
                self._flush(journal)
                if last_try:
                    journal.end()
            except (InputError, OSError) as error:
                if not self._failing:
                    self._failing = True
                    message = f"The journal cannot be written, so its events wait in memory. {error}"
                    self._notify(Notice("journal", message, True))
            else:
                if self._failing:
                    self._failing = False
                    self._notify(Notice("journal", f"The journal is written again. Events lost: {self._lost}.", False))
            self._tried.set()
            if last_try:
                break
            with self._changed:
                self._changed.wait_for(
                    lambda: self._closing or (self._unwritten and not self._failing),
                    _RETRY_S if self._failing else None,
                )
        if self._journal:
            self._journal.close()

    def _begin(self) -> Journal:
        journal = Journal(self._home, self._sensor, [worker.key for worker in self._workers])
        try:
            if unreadable := migrate_spool(home_path(self._home) / "spool", journal):
                message = f"Spooled alerts that cannot be read: {len(unreadable)}, such as {unreadable[0]}."
                self._notify(Notice("spool", message, False))
        except OSError as error:
            self._notify(Notice("spool", f"Spooled alerts cannot be moved to the outbox. {error}", True))
        try:
            handover = journal.begin(time.time())
        except (InputError, OSError):
            journal.close()
            raise
        self._journal, self.down_s = journal, handover.down_s
        for worker in self._workers:
            worker.inherit(handover.owed)
        return journal

    def _flush(self, journal: Journal) -> None:
        while count := min(len(self._unwritten), _BATCH):
            journal.write([self._unwritten[index] for index in range(count)])
            with self._changed:
                for _ in range(count):
                    self._unwritten.popleft()
                self._behind &= bool(self._unwritten)
                self._changed.notify_all()

    def _report_losses(self) -> None:
        with self._changed:
            unwritten = [each for each in self._unwritten if isinstance(each, Entry)]
            settled = [each for each in self._unwritten if isinstance(each, Outcome) and not each.refused]
        if lost := len(unwritten) + self._lost:
            self._notify(Notice("journal", f"Events that the journal lacks: {lost}.", True))
        for worker in self._workers:
            unsaved = {each.report for each in unwritten if worker.key in each.sinks}
            unsaved -= {each.report for each in settled if each.sink == worker.key}
            if worker.waiting or worker.lost:
                kept, lost = max(worker.waiting - len(unsaved), 0), worker.lost + len(unsaved)
                message = f"Events for {worker.sink.name}: {kept} in the outbox for the next start, {lost} lost."
                self._notify(Notice("sink down", message, True, worker.sink.name))

    def _notify(self, notice: Notice) -> None:
        if not self._ended:
            with suppress(Exception):  # such as standard error on a full disk, which must not end deliveries
                self._listener(notice)
