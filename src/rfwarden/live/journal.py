"""The journal: every event of a home's sensors in SQLite, with a transactional outbox for the sinks.

An event and its outbox rows are written in one transaction, and a row is deleted once its sink has taken the event,
so delivery is at least once. Each run holds a lock on a file of its own, which ends with its process: a run that has
no lock and was not ended has crashed.
"""

import fcntl
import hashlib
import json
import math
import secrets
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from sqlite3 import Connection
from typing import BinaryIO

from rfwarden.core.errors import InputError
from rfwarden.core.paths import StrPath, optional_path
from rfwarden.core.text import printable
from rfwarden.live.events import CRASHED, Alert, Report, Status, new_id, parse_report, report_json
from rfwarden.live.journal_index import LONGEST_SILENCE_S, build_index, has_index, index_event, prune_index
from rfwarden.storage import Database, home_folder, home_path

FORMAT = 1
QUOTA_BYTES = 750_000_000
"""Room for about a million events."""
_PRUNED_SHARE = 0.02  # of the largest sensor's events at a time, so that pruning is rare
_PAGE = 2000  # events that a reader takes in one transaction, during which no sensor can write
_FOLDER, _FILE = "journal", "journal.sqlite"
_SCHEMA = """
CREATE TABLE events (
    number INTEGER PRIMARY KEY, time REAL NOT NULL, sensor TEXT NOT NULL, routine INTEGER NOT NULL,
    fields TEXT NOT NULL
);
CREATE INDEX events_by_time ON events (time);
CREATE INDEX events_by_sensor ON events (sensor, routine);
CREATE TABLE runs (
    id TEXT PRIMARY KEY, sensor TEXT NOT NULL, sinks TEXT NOT NULL, last_time REAL NOT NULL, ended INTEGER NOT NULL
);
CREATE TABLE open_events (
    id TEXT PRIMARY KEY, run TEXT NOT NULL, sensor TEXT NOT NULL, sinks TEXT NOT NULL, fields TEXT NOT NULL
);
CREATE TABLE outbox (
    number INTEGER PRIMARY KEY, sink TEXT NOT NULL, id TEXT NOT NULL, event TEXT NOT NULL, run TEXT NOT NULL,
    refused INTEGER NOT NULL DEFAULT 0, fields TEXT NOT NULL, UNIQUE (sink, id, event)
)
"""


def sink_key(name: str) -> str:
    """Return the hash that stands for a sink in the outbox. The spool of format 1 used it as a folder name."""
    return hashlib.sha256(name.encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Entry:
    """An event to be recorded, with the keys of the sinks that are owed it."""

    report: Report
    sinks: Collection[str] = ()


@dataclass(frozen=True)
class Outcome:
    """What became of an outbox row: it was delivered or dropped, or else the sink refused it."""

    sink: str
    report: Report
    refused: bool = False


@dataclass
class Handover:
    """What earlier runs left for this one."""

    down_s: float | None
    """The time since the sensor last ran, unless it never did or still does."""
    owed: list[Outcome] = field(default_factory=list)
    """The outbox's rows for this run's sinks, oldest first."""


@dataclass(frozen=True)
class Run:
    """One `watch` that has not ended in good order."""

    id: str
    sensor: str
    last_time: float
    crashed: bool
    sinks: Collection[str]
    since: float
    """The start of the last stretch in which it ran."""

    def closing_time(self, opened: Report) -> float:
        """Return when a crash ends an alert or trouble, given its last event. A replay's alert keeps its own clock."""
        is_replayed = isinstance(opened, Alert) and not self.since <= opened.time <= self.last_time
        return opened.time if is_replayed else self.last_time


class Journal:
    """One run's access to the journal. Its methods wait for the disk, and raise `InputError` or `OSError`."""

    def __init__(self, home: Path | None, sensor: str, sinks: Collection[str], quota_bytes: int = QUOTA_BYTES) -> None:
        self._folder = home_folder(home, _FOLDER)
        self._database = _opened(self._folder / _FILE)
        self._sensor, self._sinks, self._quota_bytes = sensor, list(sinks), quota_bytes
        self._run = secrets.token_hex(8)
        self._lock: BinaryIO | None = None

    def begin(self, now: float) -> Handover:
        """Register this run, close what ended runs left open, and take over what they owed to this run's sinks."""
        self._lock = _lock_path(self._folder, self._run).open("wb")
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        sensor = printable(self._sensor)
        with self._database.transaction() as connection:
            running = self._close_crashed_runs(connection)
            self._close_earlier_troubles(connection, running, now)
            last_time, unended = connection.execute(
                "SELECT max(last_time), sum(NOT ended) FROM runs WHERE sensor = ?", (sensor,)
            ).fetchone()
            handover = Handover(None if last_time is None or unended else round(max(now - last_time, 0), 3))
            connection.execute("DELETE FROM runs WHERE sensor = ? AND ended", (sensor,))
            for sink in self._sinks:
                connection.execute(
                    "UPDATE outbox SET run = ? WHERE sink = ? AND run NOT IN (SELECT id FROM runs WHERE NOT ended)",
                    (self._run, sink),
                )
            connection.execute(
                "INSERT INTO runs VALUES (?, ?, ?, ?, 0)", (self._run, sensor, json.dumps(self._sinks), now)
            )
            rows = connection.execute(
                "SELECT sink, fields, refused FROM outbox WHERE run = ? ORDER BY number", (self._run,)
            )
            handover.owed = [Outcome(sink, parse_report(text), bool(refused)) for sink, text, refused in rows]
        return handover

    def write(self, changes: Iterable[Entry | Outcome]) -> None:
        """Apply all of them or none, and keep within the quota."""
        with self._database.transaction() as connection:
            for change in changes:
                report = change.report
                if isinstance(change, Entry):
                    _record(connection, self._run, change)
                    # A replay's alert may be dated in the future.
                    row = (report.time, self._run, LONGEST_SILENCE_S if isinstance(report, Alert) else math.inf)
                    connection.execute(
                        "UPDATE runs SET last_time = ?1 WHERE id = ?2 AND ?1 - last_time BETWEEN 0 AND ?3", row
                    )
                else:
                    action = "UPDATE outbox SET refused = 1" if change.refused else "DELETE FROM outbox"
                    key = (change.sink, report.id, report.event)
                    connection.execute(f"{action} WHERE sink = ? AND id = ? AND event = ?", key)
            _prune(connection, self._quota_bytes)

    def owe(self, sink: str, reports: Iterable[Report]) -> None:
        """Add outbox rows that belong to no run, for the next one that begins with this sink."""
        with self._database.transaction() as connection:
            for report in reports:
                _owe(connection, "", sink, report)

    def end(self) -> None:
        with self._database.transaction() as connection:
            connection.execute("UPDATE runs SET ended = 1 WHERE id = ?", (self._run,))

    def close(self) -> None:
        """Release the run's lock. Unless `end` came first, the next run takes this one to have crashed."""
        if self._lock:
            self._lock.close()
            with suppress(OSError):
                _lock_path(self._folder, self._run).unlink()

    def _close_crashed_runs(self, connection: Connection) -> set[str]:
        """Record each crash, dated at its run's last event, and return the runs that are still going."""
        running = set()
        for run in unended_runs(connection, self._folder):
            if not run.crashed:
                running.add(run.id)
                continue
            for opened in _open_entries(connection, "run", run.id).values():
                closed = _closed(opened.report, run.closing_time(opened.report), CRASHED)
                _record(connection, run.id, Entry(closed, opened.sinks))
            sensor, last_time = run.sensor, run.last_time
            message = "The sensor ended without stopping: it was killed, crashed or lost power."
            crash = Status(
                new_id(sensor, last_time), "trouble", last_time, sensor, "offline", (CRASHED,), CRASHED, message
            )
            latest = connection.execute(
                "SELECT fields FROM events WHERE sensor = ? AND routine = 0 ORDER BY number DESC LIMIT 1", (sensor,)
            ).fetchone()
            crash = replace(crash, position=parse_report(latest[0]).position if latest else None)
            _record(connection, run.id, Entry(crash, run.sinks))
            connection.execute("UPDATE runs SET ended = 1 WHERE id = ?", (run.id,))
            _lock_path(self._folder, run.id).unlink(missing_ok=True)
        return running

    def _close_earlier_troubles(self, connection: Connection, running: set[str], now: float) -> None:
        """Close the troubles that were open when this sensor last stopped, as nobody saw them end."""
        for (run, _), opened in _open_entries(connection, "sensor", printable(self._sensor)).items():
            if run not in running:
                closed = _closed(opened.report, now, "sensor restarted")
                if isinstance(closed, Status):
                    blind_s = closed.duration_s if closed.kind == CRASHED else closed.blind_s
                    closed = replace(closed, state="watching", blind_s=blind_s)
                _record(connection, run, Entry(closed, opened.sinks))


def read_journal(
    home: StrPath | None = None, since: float = -math.inf, until: float = math.inf, routine: bool = True
) -> Iterator[str]:
    """Yield the JSON of each event from `since` to `until`, in Unix time, oldest first.

    Without `routine`, the updates on levels and losses and the heartbeats between a run's first and last are left out.
    """
    if (database := open_journal(home)) is None:
        return
    after = (since, 0)
    while True:
        with database.transaction(writing=False) as connection:
            rows = connection.execute(
                "SELECT time, number, fields FROM events WHERE (time, number) > (?, ?) AND time <= ? AND routine <= ? "
                "ORDER BY time, number LIMIT ?",
                (*after, until, routine, _PAGE),
            ).fetchall()
        if not rows:
            return
        yield from (text for _, _, text in rows)
        after = rows[-1][:2]


def crashed_sensors(home: Path | None = None) -> list[tuple[str, float]]:
    """Return the name and the last event's time of each sensor whose crash no later run has recorded."""
    if (database := open_journal(home)) is None:
        return []
    with database.transaction(writing=False) as connection:
        return [(run.sensor, run.last_time) for run in unended_runs(connection, database.path.parent) if run.crashed]


def unended_runs(connection: Connection, folder: Path) -> list[Run]:
    """Return the runs that still go on, and those whose crash no later run has recorded."""
    rows = connection.execute(
        "SELECT id, sensor, last_time, sinks, (SELECT coalesce(max(began), 0) FROM watches WHERE sensor = runs.sensor) "
        "FROM runs WHERE NOT ended"
    ).fetchall()
    return [
        Run(run, sensor, last_time, not _is_running(folder, run), json.loads(sinks), since)
        for run, sensor, last_time, sinks, since in rows
    ]


def open_journal(home: StrPath | None) -> Database | None:
    """Return the journal's file for reading, or None if no sensor has made one."""
    if (home := optional_path(home)) and not home.is_dir():
        raise InputError(home, "is not a folder", "Give the --home that `watch` was given")
    path = home_path(home) / _FOLDER / _FILE
    try:
        return _opened(path) if path.exists() else None
    except OSError as error:
        raise InputError(path, f"cannot be read ({error.strerror})", "Run as the sensor's user") from error


def _opened(path: Path) -> Database:
    database = Database(path, FORMAT, _SCHEMA)
    with database.transaction(writing=False) as connection:
        if has_index(connection):
            return database
    with database.transaction() as connection:
        build_index(connection)
    return database


def _record(connection: Connection, run: str, entry: Entry) -> None:
    report, text, sensor = entry.report, report_json(entry.report), printable(entry.report.sensor)
    news = report.reason if isinstance(report, Alert) else report.message
    # To the millisecond, so that a time that was printed selects its own event.
    stored = parse_report(text)
    is_loss = isinstance(report, Status) and report.event == "trouble" and report.blind_s is not None
    event = (stored.time, sensor, (is_loss or report.event in ("heartbeat", "updated")) and news is None, text)
    number = connection.execute("INSERT INTO events VALUES (NULL, ?, ?, ?, ?)", event).lastrowid
    index_event(connection, number or 0, sensor, stored)
    if is_loss or report.event == "updated":  # so that a crash closes it with its last loss or level
        connection.execute("UPDATE open_events SET fields = ? WHERE id = ?", (text, report.id))
    elif report.event in ("appeared", "trouble"):
        row = (report.id, run, sensor, json.dumps(list(entry.sinks)), text)
        connection.execute("INSERT OR IGNORE INTO open_events VALUES (?, ?, ?, ?, ?)", row)
    else:
        connection.execute("DELETE FROM open_events WHERE id = ?", (report.id,))
    for sink in entry.sinks:
        _owe(connection, run, sink, report)


def _owe(connection: Connection, run: str, sink: str, report: Report) -> None:
    connection.execute(
        "INSERT OR IGNORE INTO outbox (sink, id, event, run, fields) VALUES (?, ?, ?, ?, ?)",
        (sink, report.id, report.event, run, report_json(report)),
    )


def _open_entries(connection: Connection, column: str, value: str) -> dict[tuple[str, str], Entry]:
    """Return the alerts and troubles that have not been closed, by their run and id."""
    rows = connection.execute(
        f"SELECT run, id, fields, sinks FROM open_events WHERE {column} = ? ORDER BY rowid", (value,)
    )
    return {(run, name): Entry(parse_report(text), json.loads(sinks)) for run, name, text, sinks in rows}


def _closed(opened: Report, time: float, reason: str) -> Report:
    if isinstance(opened, Alert):
        return replace(opened, event="left", time=time, reason=reason)
    duration_s = round(max(time - opened.time, 0) + (opened.duration_s or 0), 3)
    ending = replace(opened, event="recovered", time=time, state="offline", troubles=(), message=None)
    return replace(ending, reason=reason, duration_s=duration_s)


def _prune(connection: Connection, quota_bytes: int) -> None:
    """Delete from the sensor with the most events: first its oldest heartbeats and updates, then its oldest events."""
    used = "SELECT (page_count - freelist_count) * page_size "
    used += "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
    while connection.execute(used).fetchone()[0] > quota_bytes:
        largest = connection.execute("SELECT sensor, count(*) FROM events GROUP BY 1 ORDER BY 2 DESC").fetchone()
        if not largest:
            return
        left = math.ceil(_PRUNED_SHARE * largest[1])
        oldest = "SELECT number, time FROM events WHERE sensor = ? AND routine = ? ORDER BY number LIMIT ?"
        for routine in (True, False):
            doomed = connection.execute(oldest, (largest[0], routine, left)).fetchall()
            connection.executemany("DELETE FROM events WHERE number = ?", (row[:1] for row in doomed))
            left -= len(doomed)
        if doomed:
            prune_index(connection, largest[0], max(time for _, time in doomed))


def _lock_path(folder: Path, run: str) -> Path:
    return folder / f"{run}.lock"


def _is_running(folder: Path, run: str) -> bool:
    try:
        with suppress(FileNotFoundError), _lock_path(folder, run).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False
