"""The time to open a large journal. Its events are synthetic."""

import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from rfwarden.bench.definition import Context, Result
from rfwarden.core.labels import Kind
from rfwarden.live.events import HEARTBEAT_S, Alert, Report, Status, TrackView, new_id
from rfwarden.live.incidents import read_timeline
from rfwarden.live.journal import Entry, Journal, open_journal

_DAY_S = 86_400
_SENSOR = "roof"
_TRACK = TrackView(
    7, "expresslrs", "expresslrs", True, 1.5, 60.0, 900, (2.41e9, 2.42e9, 2.43e9), 8e5, 0.004, 17.0, 0.25, Kind.DRONE
)
# Each copy lies some days earlier, and its rows and ids follow the last copy's.
_COPIES = (
    "INSERT INTO events SELECT number + :rows, time - :age, sensor, routine, fields FROM events WHERE number <= :day",
    "INSERT INTO spans SELECT :age || id, sensor, incident, began - :age, ended - :age, first + :rows, last + :rows, "
    "levels FROM spans WHERE first <= :day",
    "INSERT INTO watches SELECT sensor, began - :age, ended - :age, ending FROM watches WHERE rowid = 1",
)


def journal(context: Context) -> Result:
    """Measure each way in which a journal is opened, in CPU time and with the file in the page cache.

    One day is written as a sensor writes it, and its rows are copied to earlier days.
    """
    now, days = time.time(), context.size(2, 200)
    with tempfile.TemporaryDirectory(dir=context.out) as folder:
        home = Path(folder)
        result = _fill(home, now, days)
        oldest = now - days * _DAY_S
        tasks: dict[str, Callable[[], int]] = {
            "history_of_12_hours": lambda: _history(home),
            "timeline_of_a_day": lambda: len(read_timeline(home, now - _DAY_S).incidents),
            "timeline_of_the_oldest_day": lambda: len(read_timeline(home, oldest, oldest + _DAY_S).incidents),
            "latest_50": lambda: len(read_timeline(home, latest=50).incidents),
            "sensor_start": lambda: _start(home, now),
        }
        for name, task in tasks.items():
            began_s, rows = _cpu_s(), task()
            result[name] = {"rows": rows, "cpu_s": round(_cpu_s() - began_s, 3)}
    return result


def _day(began: float) -> Iterator[Report]:
    """Yield a run of 5,040 events: its heartbeats, and 720 incidents with one update each."""
    beats = round(_DAY_S / HEARTBEAT_S)
    for beat in range(beats):
        now, is_last = began + beat * HEARTBEAT_S, beat == beats - 1
        message = "Stopped." if is_last else None if beat else "Started."
        yield Status(
            new_id(_SENSOR, now), "heartbeat", now, _SENSOR, "stopped" if is_last else "watching", message=message
        )
        if beat % 4 == 0:
            alert = Alert(new_id(_SENSOR, now), "appeared", now + 1, _SENSOR, _TRACK, None)
            yield alert
            yield replace(alert, event="updated", time=now + 10)
            yield replace(alert, event="left", time=now + 20, reason="silent")


def _fill(home: Path, now: float, days: int) -> Result:
    with closing(Journal(home, _SENSOR, ())) as writer:
        writer.begin(now - _DAY_S)
        writer.write(map(Entry, _day(now - _DAY_S)))
        writer.end()
    database = open_journal(home)
    assert database
    with database.transaction() as connection:
        (spans,) = connection.execute("SELECT count(*) FROM spans").fetchone()
        (events,) = connection.execute("SELECT count(*) FROM events").fetchone()
        for day in range(1, days):
            for statement in _COPIES:
                connection.execute(statement, {"rows": day * events, "age": day * _DAY_S, "day": events})
    return {"events": days * events, "incidents": days * spans, "file_mb": round(database.path.stat().st_size / 1e6)}


def _history(home: Path) -> int:
    command = [sys.executable, "-m", "rfwarden", "history", "--since", "12h", "--home", str(home)]
    return subprocess.run(command, capture_output=True, check=True).stdout.count(b"\n")


def _start(home: Path, now: float) -> int:
    with closing(Journal(home, _SENSOR, ())) as writer:
        writer.begin(now)
        writer.write([Entry(next(_day(now)))])
    return 1


def _cpu_s() -> float:
    """Return the CPU time of this process and its children."""
    return sum(sum(resource.getrusage(whose)[:2]) for whose in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
