"""The thread that copies a backlog to its spool, so that neither a stuck sink nor a stuck disk holds up the other."""

import threading
from collections.abc import Callable
from contextlib import suppress

from rfwarden.core.errors import InputError
from rfwarden.core.text import printable
from rfwarden.live.events import Notice
from rfwarden.live.sinks.backlog import Backlog, Entry
from rfwarden.live.sinks.spool import Spool

_PERIOD_S = 0.25


class Scribe(threading.Thread):
    def __init__(self, sink_name: str, backlog: Backlog, spool: Spool, notify: Callable[[Notice], None]) -> None:
        super().__init__(name=f"spool for {sink_name}", daemon=True)
        self.loaded = threading.Event()
        self.stopping = threading.Event()
        self.damaged = 0
        self._backlog = backlog
        self._spool = spool
        self._notify = notify
        self._failing = False

    def run(self) -> None:
        self._update([])
        self.loaded.set()
        due: list[Entry] = []
        while not self.stopping.wait(_PERIOD_S):
            # Only what has waited a whole period is written: a healthy sink spares the disk.
            self._update(due)
            due = self._backlog.unsaved()
        self._update(self._backlog.unsaved())
        self._spool.release()

    def _update(self, due: list[Entry]) -> None:
        self._remove_spent()
        due = [entry for entry in due if not entry.finished]
        try:
            if not self._spool.claimed:
                self._claim()
            for entry in due:
                if not entry.finished:
                    self._backlog.mark_saved(entry, self._spool.write(entry.alert))
        except (OSError, InputError) as error:
            if due and not self._failing:
                self._failing = True
                cause = error.cause if isinstance(error, InputError) else f"cannot be used ({error.strerror})"
                self._say(f"{cause}. Alerts wait in memory, and are lost if rfwarden ends first", trouble=True)
            if due:
                return
        finally:
            self._remove_spent()
        if self._failing:
            self._failing = False
            self._say("is no longer behind: no alert waits only in memory", trouble=False)

    def _remove_spent(self) -> None:
        for path in self._backlog.take_spent():
            with suppress(OSError):
                path.unlink()

    def _claim(self) -> None:
        found = self._spool.claim()
        self._backlog.inherit(found.alerts)
        self.damaged += found.damaged
        if found.damaged:
            self._say(f"had damaged files. Alerts lost: {found.damaged}", trouble=False)
        if found.newer:
            self._say(f"has a newer format. Alerts that wait for an upgrade of rfwarden: {found.newer}", trouble=False)

    def _say(self, text: str, trouble: bool) -> None:
        self._notify(Notice(self.name, f"The {self.name} in {printable(self._spool.root)} {text}.", trouble))
