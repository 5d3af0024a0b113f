"""Migrating the alerts that release 0.2.0 left undelivered in its spool."""

import fcntl
import json
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter

from rfwarden.core.labels import Kind
from rfwarden.live.events import CRASHED, Alert
from rfwarden.live.journal import Journal


def migrate_spool(spool: Path, journal: Journal) -> list[Path]:
    """Move the alerts of a format 1 spool, kept as spool/SINK/SLOT/N.json, into the outbox.

    Return the files that cannot be read, which stay where they are.
    """
    unreadable: list[Path] = []
    for slot in sorted(spool.glob("*/*/")):
        descriptor = os.open(slot, os.O_RDONLY)
        try:
            with suppress(BlockingIOError):  # the process that writes to this slot is still running
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                unreadable += _migrate_slot(slot, journal)
        finally:
            os.close(descriptor)
    return unreadable


def _migrate_slot(slot: Path, journal: Journal) -> list[Path]:
    paths = sorted((path for path in slot.glob("*.json") if path.stem.isdecimal()), key=lambda path: int(path.stem))
    adapter, alerts = TypeAdapter(Alert), dict[Path, Alert]()
    for path in paths:
        with suppress(ValueError, KeyError, TypeError, OSError):
            if (record := json.loads(path.read_bytes()))["format"] == 1:
                alerts[path] = _with_kind(adapter.validate_python(record["alert"]))
    if alerts:
        # A sensor that stopped wrote a `left` after each arrival, so an arrival without one marks a crash.
        last = {alert.id: alert for alert in alerts.values()}
        closing = [replace(each, event="left", reason=CRASHED) for each in last.values() if each.event == "appeared"]
        journal.owe(slot.parent.name, [*alerts.values(), *closing])
    for path in alerts:
        path.unlink()
    return [path for path in paths if path not in alerts]


def _with_kind(alert: Alert) -> Alert:
    track = alert.track
    kind = Kind.DRONE if track.drone else Kind.HARMLESS if track.label else None
    return replace(alert, track=replace(track, kind=kind))
