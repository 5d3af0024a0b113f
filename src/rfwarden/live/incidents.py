"""The journal as a timeline: incidents, troubles, and the gaps in which a sensor could not have heard a drone.

All times are Unix times. An `ended` of None means that it still goes on.
"""

import json
import math
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from sqlite3 import Connection
from typing import Literal, NamedTuple

import numpy as np

from rfwarden.core.paths import StrPath
from rfwarden.live.events import (
    BLINDING_TROUBLES,
    CRASHED,
    LOSSY_TROUBLES,
    Alert,
    Position,
    Report,
    Status,
    TrackView,
    parse_report,
)
from rfwarden.live.journal import Run, open_journal, unended_runs
from rfwarden.live.journal_index import LONGEST_SILENCE_S

MOST_ROWS = 2000
"""Incidents, and troubles, in one timeline unless more are asked for."""
_SPANS = (
    "SELECT began, ended, levels, coalesce(opening.fields, latest.fields), coalesce(latest.fields, opening.fields), "
    "run FROM spans "
    "LEFT JOIN events AS latest ON latest.number = last LEFT JOIN events AS opening ON opening.number = first "
    "LEFT JOIN open_events USING (id) "
)
_Row = tuple[float, float, str, str, str, str | None]


class Level(NamedTuple):
    time: float
    power_dbfs: float | None
    snr_db: float | None


@dataclass(frozen=True)
class Incident:
    """One emitter's stay, from its alert's `appeared` to its `left`."""

    id: str
    sensor: str
    began: float
    ended: float | None
    track: TrackView
    """As of its latest event."""
    levels: tuple[Level, ...]
    """Oldest first. A long stay is thinned to the strongest of each stretch."""
    clip: Path | None
    """Its SigMF metadata, which the quota may have deleted since."""
    allowed: bool
    reason: str | None
    """Why it ended."""
    position: Position | None
    """The sensor's."""

    @property
    def peak(self) -> Level | None:
        """The level at which it was strongest."""
        known = [each for each in self.levels if each.power_dbfs is not None]
        return max(known or self.levels, key=lambda each: (each.power_dbfs or 0, each.snr_db or 0), default=None)


@dataclass(frozen=True)
class Trouble:
    """One trouble, from its start to its recovery or to the end of its sensor's run."""

    id: str
    sensor: str
    began: float
    ended: float | None
    kind: str
    message: str
    blind_s: float | None
    """How much of it the sensor was blind. Before it has recovered, only one that loses samples has a figure."""
    source: str | None
    sink: str | None


@dataclass(frozen=True)
class Gap:
    """A stretch in which a sensor could have missed a drone."""

    sensor: str
    began: float
    ended: float | None
    state: Literal["blind", "not running"]
    reason: str
    """If blind, the trouble's kind. Otherwise `stopped`, `crashed`, `suspended` or `no record`."""
    blind_s: float | None = None
    """If only a part of the stretch was lost, as under an overload, how much."""


@dataclass(frozen=True)
class Timeline:
    """All that overlaps the time from `since` to `until`, oldest first. Only gaps are cut to fit it."""

    since: float
    until: float
    sensors: tuple[str, ...] = ()
    incidents: tuple[Incident, ...] = ()
    troubles: tuple[Trouble, ...] = ()
    gaps: tuple[Gap, ...] = ()
    complete: bool = True
    """False if `since` is later than was asked for, as there were more than `latest` incidents or troubles."""


def read_timeline(
    home: StrPath | None = None,
    since: float = -math.inf,
    until: float = math.inf,
    latest: int = MOST_ROWS,
    now: float | None = None,
) -> Timeline:
    """Return the timeline of a stretch of time, or of its end if it has more than `latest` incidents or troubles.

    Without limits it reaches from the journal's first event to the present.
    """
    now = time.time() if now is None else now
    if (database := open_journal(home)) is None:
        end = min(until, now)
        return Timeline(min(since, end) if math.isfinite(since) else end, end)
    with database.transaction(writing=False) as connection:
        start = max(since, *(_cut_off(connection, incident, since, until, latest) for incident in (True, False)))
        runs = unended_runs(connection, database.path.parent)
        crashes = {run.id: run for run in runs if run.crashed}
        rows = {
            incident: connection.execute(
                f"{_SPANS} WHERE incident = ? AND ended >= ? AND began <= ? ORDER BY ended DESC LIMIT ?",
                (incident, start, until, latest),
            ).fetchall()
            for incident in (True, False)
        }
        watches = connection.execute("SELECT * FROM watches ORDER BY sensor, began").fetchall()
    incidents = sorted((_incident(row, crashes) for row in rows[True]), key=lambda each: each.began)
    troubles = sorted((_trouble(row, crashes) for row in rows[False]), key=lambda each: each.began)
    crashed = {run.sensor for run in runs if run.crashed}
    running = {run.sensor for run in runs if not run.crashed}
    gaps = list(_blind_gaps(troubles))
    for sensor, own in groupby(watches, lambda watch: watch[0]):
        state = "running" if sensor in running else "crashed" if sensor in crashed else "stopped"
        gaps += _gaps_between(sensor, [watch[1:] for watch in own], state, now)
    begins = [*(each.began for each in incidents), *(each.began for each in troubles), *(each[1] for each in watches)]
    end = min(until, max([now, *begins, *(each[2] for each in watches)]))
    first = min(start if math.isfinite(start) else min(begins, default=end), end)
    cut = (_cut(gap, first, end, is_present=until >= now) for gap in gaps)
    return Timeline(
        first,
        end,
        tuple(sorted({watch[0] for watch in watches})),
        tuple(incidents),
        tuple(troubles),
        tuple(sorted(filter(None, cut), key=lambda gap: gap.began)),
        start == since,
    )


def find_incident(home: Path | None, incident_id: str) -> Incident | None:
    """Return the incident whose alert has this id."""
    if (database := open_journal(home)) is None or not incident_id.isprintable():
        return None
    with database.transaction(writing=False) as connection:
        row = connection.execute(f"{_SPANS} WHERE incident AND id = ?", (incident_id,)).fetchone()
        runs = unended_runs(connection, database.path.parent)
    return _incident(row, {run.id: run for run in runs if run.crashed}) if row else None


def time_lost_s(gaps: Iterable[Gap], until: float) -> float:
    """Return how long one sensor did not listen. A partial gap's loss includes that of the gaps that overlap it."""
    spans = [(gap.began, until if gap.ended is None else gap.ended, gap.blind_s) for gap in gaps]
    edges = np.unique(np.array([span[:2] for span in spans], float))
    heard_s = np.diff(edges)  # between each two edges
    for began, ended, blind_s in sorted(spans, key=lambda span: (span[2] is not None, span[1] - span[0])):
        own_s = heard_s[slice(*np.searchsorted(edges, (began, ended)))]
        left_s = 0 if blind_s is None else max(ended - began - blind_s, 0)
        if own_s.sum() > left_s:
            own_s *= left_s / own_s.sum()
    return float((np.diff(edges) - heard_s).sum())


def _cut_off(connection: Connection, incident: bool, since: float, until: float, latest: int) -> float:
    """Return the time just after the newest span that is not among the `latest` had ended, or else `since`."""
    row = connection.execute(
        "SELECT ended FROM spans WHERE incident = ? AND ended >= ? AND began <= ? ORDER BY ended DESC LIMIT 1 OFFSET ?",
        (incident, since, until, latest),
    ).fetchone()
    return math.nextafter(row[0], math.inf) if row and row[0] < until else since


def _ending(row: _Row, latest: Report, crashes: dict[str, Run]) -> tuple[float | None, bool]:
    """Return when a span ended, and whether a crash that no later run has recorded ended it."""
    began, ended, *_, run = row
    if ended < math.inf:
        return ended, False
    return (
        (max(crashes[run].closing_time(latest), began), True) if run is not None and run in crashes else (None, False)
    )


def _incident(row: _Row, crashes: dict[str, Run]) -> Incident:
    alert = parse_report(row[4])
    ended, has_crashed = _ending(row, alert, crashes)
    assert isinstance(alert, Alert)
    levels = tuple(Level(*each) for each in json.loads(row[2]))
    clip, reason = Path(alert.clip) if alert.clip else None, CRASHED if has_crashed else alert.reason
    return Incident(
        alert.id, alert.sensor, row[0], ended, alert.track, levels, clip, alert.allowed, reason, alert.position
    )


def _trouble(row: _Row, crashes: dict[str, Run]) -> Trouble:
    opening, latest = parse_report(row[3]), parse_report(row[4])
    assert isinstance(opening, Status) and isinstance(latest, Status)
    kind, message, ended = opening.kind or "", opening.message or "", _ending(row, latest, crashes)[0]
    return Trouble(opening.id, opening.sensor, row[0], ended, kind, message, latest.blind_s, latest.source, latest.sink)


def _blind_gaps(troubles: list[Trouble]) -> Iterator[Gap]:
    for each in troubles:
        if each.kind in BLINDING_TROUBLES:
            yield Gap(each.sensor, each.began, each.ended, "blind", each.kind)
        elif each.kind in LOSSY_TROUBLES:
            yield Gap(each.sensor, each.began, each.ended, "blind", each.kind, each.blind_s or 0.0)


def _gaps_between(sensor: str, watches: list[tuple[float, float, str | None]], state: str, now: float) -> Iterator[Gap]:
    """Yield the stretches before, between and after a sensor's watches. `state` is that of its process."""
    last, reason = -math.inf, "no record"
    for began, ended, ending in watches:
        if began > last:
            yield Gap(sensor, last, began, "not running", reason)
        if ended >= last:
            last, reason = ended, ending or "suspended"
    if state != "running":
        yield Gap(sensor, last, None, "not running", state if reason == "suspended" else reason)
    elif now - last > LONGEST_SILENCE_S:
        yield Gap(sensor, last, None, "not running", reason)


def _cut(gap: Gap, since: float, until: float, is_present: bool) -> Gap | None:
    began, ended = max(gap.began, since), until if gap.ended is None else min(gap.ended, until)
    if gap.ended is None and is_present and began <= until:
        return replace(gap, began=began)
    return replace(gap, began=began, ended=ended) if began < ended else None
