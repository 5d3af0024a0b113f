"""The journal's index, from which a timeline is read without a pass over the events.

`spans` has a row for each incident and trouble, and `watches` one for each stretch in which a sensor ran. Both are
written in the same transaction as the event that changes them.
"""

import json
import math
from sqlite3 import Connection

from rfwarden.live.events import CRASHED, HEARTBEAT_S, Alert, Report, Status, parse_report

LONGEST_SILENCE_S = 3 * HEARTBEAT_S
"""A sensor that writes nothing for longer was suspended or hung."""
MOST_LEVELS = 240
"""Of one incident: a point for each pixel or two of a small plot."""
StoredLevel = tuple[float, float | None, float | None]
"""Unix time, dBFS and SNR in dB."""
_SCHEMA = """
CREATE TABLE spans (
    id TEXT PRIMARY KEY, sensor TEXT NOT NULL, incident INTEGER NOT NULL, began REAL NOT NULL, ended REAL NOT NULL,
    first INTEGER NOT NULL, last INTEGER NOT NULL, levels TEXT NOT NULL
);
CREATE INDEX spans_by_end ON spans (incident, ended, began);
CREATE TABLE watches (sensor TEXT NOT NULL, began REAL NOT NULL, ended REAL NOT NULL, ending TEXT);
CREATE INDEX watches_by_sensor ON watches (sensor)
"""


def has_index(connection: Connection) -> bool:
    return bool(connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'spans'").fetchone())


def build_index(connection: Connection) -> None:
    """Make the index from the events, unless it exists."""
    if has_index(connection):
        return
    for statement in _SCHEMA.split(";"):
        connection.execute(statement)
    for number, sensor, text in connection.execute("SELECT number, sensor, fields FROM events ORDER BY number"):
        index_event(connection, number, sensor, parse_report(text))


def index_event(connection: Connection, number: int, sensor: str, report: Report) -> None:
    """Take note of the event in row `number`."""
    if isinstance(report, Status) and not report.reason:  # a reason marks what a later run wrote on this one's behalf
        _extend_watch(connection, sensor, report)
    elif isinstance(report, Alert):  # it never starts a watch, as a replay's alerts have their recording's time
        connection.execute(
            "UPDATE watches SET ended = ?1 WHERE rowid = (SELECT max(rowid) FROM watches WHERE sensor = ?2) "
            "AND ending IS NULL AND ?1 - ended BETWEEN 0 AND ?3",
            (report.time, sensor, LONGEST_SILENCE_S),
        )
    if isinstance(report, Alert) or (report.event != "heartbeat" and report.kind != CRASHED):
        _extend_span(connection, number, sensor, report)


def prune_index(connection: Connection, sensor: str, time: float) -> None:
    """Forget a sensor's deleted events, which reach up to `time`, so that their time does not pass for a quiet one."""
    connection.execute("DELETE FROM spans WHERE NOT EXISTS (SELECT 1 FROM events WHERE number IN (first, last))")
    connection.execute("DELETE FROM watches WHERE sensor = ? AND ended < ?", (sensor, time))
    connection.execute("UPDATE watches SET began = ?2 WHERE sensor = ?1 AND began < ?2", (sensor, time))


def _extend_watch(connection: Connection, sensor: str, status: Status) -> None:
    ending = None
    if status.state in ("stopped", "offline"):
        ending = "crashed" if CRASHED in status.troubles else "stopped"
        connection.execute(
            "UPDATE spans SET ended = max(began, ?) WHERE incident = 0 AND ended = ? AND sensor = ?",
            (status.time, math.inf, sensor),
        )
    last = connection.execute(
        "SELECT rowid, ended, ending FROM watches WHERE sensor = ? ORDER BY rowid DESC LIMIT 1", (sensor,)
    ).fetchone()
    is_start = status.event == "heartbeat" and status.message is not None and not ending
    # A crash is dated at its run's last event, which may be an alert.
    if (
        last
        and (status.time - last[1] <= LONGEST_SILENCE_S or status.state == "offline")
        and not (is_start and last[2])
    ):
        row = (status.time, ending, last[0])
        connection.execute("UPDATE watches SET ended = max(ended, ?), ending = ? WHERE rowid = ?", row)
    else:
        connection.execute("INSERT INTO watches VALUES (?1, ?2, ?2, ?3)", (sensor, status.time, ending))


def _extend_span(connection: Connection, number: int, sensor: str, report: Report) -> None:
    row = connection.execute("SELECT began, ended, first, levels FROM spans WHERE id = ?", (report.id,)).fetchone()
    began, ended, first, levels = row or (report.time, math.inf, number, "[]")
    is_closed_late = isinstance(report, Status) and report.reason and ended < math.inf
    is_over = isinstance(report, Status) and report.state == "stopped"
    if (report.event in ("left", "recovered") and not is_closed_late) or is_over:
        ended = max(report.time, began)
    if isinstance(report, Alert) and report.reason != CRASHED:
        track = report.track
        level = (report.time, _rounded(track.power_dbfs), _rounded(track.snr_db))
        levels = json.dumps(_thinned([*json.loads(levels), level]), separators=(",", ":"))
    row = (report.id, sensor, isinstance(report, Alert), began, ended, first, number, levels)
    connection.execute("INSERT OR REPLACE INTO spans VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)


def _rounded(level_db: float | None) -> float | None:
    return round(level_db, 1) if level_db is not None and math.isfinite(level_db) else None


def _thinned(levels: list[StoredLevel]) -> list[StoredLevel]:
    """Return at most `MOST_LEVELS`: if there are more, the first, the last and the strongest of each equal stretch."""
    if len(levels) <= MOST_LEVELS:
        return levels
    first, *middle, last = sorted(levels, key=lambda level: level[0])
    step_s = (last[0] - first[0]) / (MOST_LEVELS // 2) or 1
    weakest_first = sorted(middle, key=lambda level: (-math.inf if level[1] is None else level[1], level[2] or 0))
    strongest = {(level[0] - first[0]) // step_s: level for level in weakest_first}
    return [first, *(strongest[step] for step in sorted(strongest)), last]
