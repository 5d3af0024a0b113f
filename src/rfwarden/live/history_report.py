"""The page of `history --report`: what came, when and how strong, and when each sensor was not listening."""

import base64
import math
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

from rfwarden.core.errors import InputError
from rfwarden.core.paths import StrPath, optional_path
from rfwarden.core.text import format_local
from rfwarden.live.clips import RAW_FOLDER, clip_picture
from rfwarden.live.incidents import Incident, Timeline, read_timeline, time_lost_s
from rfwarden.recordings.sigmf import SIGMF_META
from rfwarden.storage import home_path
from rfwarden.workflows.report.page import MEGAHERTZ, check_report_target, write_page

MOST_PICTURES = 60
"""Each takes about 30 kB."""
_GROUPS = ("drone", "other", "allowed")
_MOST_TICKS = 5  # which fit a phone
_STEPS_S = [
    *(1, 2, 5, 10, 15, 30),
    *(60 * minutes for minutes in (1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720)),
    *(86_400 * days for days in (1, 2, 7, 14, 30, 90, 365)),
]
_LEAST_LEVEL_SPAN_DB = 10  # so that a steady level looks steady


@dataclass(frozen=True)
class _Levels:
    """An incident's level over time."""

    unit: str
    low_db: int
    high_db: int
    path: str
    """SVG path data, in a square of 100."""


@dataclass(frozen=True)
class _Card:
    number: int
    incident: Incident
    group: str
    levels: _Levels | None
    picture: str | None
    has_clip: bool
    raw_iq: str | None
    """Its path within the home folder."""


def write_history_report(
    out: StrPath, home: StrPath | None = None, since: float = -math.inf, until: float = math.inf
) -> Timeline:
    """Write the journal from `since` to `until`, in Unix time, as one HTML page, and return what it shows."""
    out, home = Path(out), optional_path(home)
    check_report_target(out)
    timeline = read_timeline(home, since, until)
    with_clips = [each for each in timeline.incidents if each.clip and each.clip.exists()]
    drones_first = sorted(with_clips, key=lambda each: (not each.track.drone, -each.began))
    pictures = {each.id: _picture(each.clip) for each in drones_first[:MOST_PICTURES] if each.clip}
    kept = {each.id for each in with_clips}
    cards = [
        _Card(number, each, _group(each), _levels(each), pictures.get(each.id), each.id in kept, _raw_iq(home, each))
        for number, each in enumerate(timeline.incidents, 1)
    ]
    length_s = timeline.until - timeline.since

    def share(time: float | None) -> float:
        """Return a time's place on the timeline. None is its end."""
        return 1.0 if time is None else min(max((time - timeline.since) / (length_s or 1), 0.0), 1.0)

    write_page(
        out,
        "history.html",
        timeline=timeline,
        cards=cards,
        groups={group: [card for card in cards if card.group == group] for group in _GROUPS},
        lost_s={
            sensor: time_lost_s((gap for gap in timeline.gaps if gap.sensor == sensor), timeline.until)
            for sensor in timeline.sensors
        },
        ticks=list(_ticks(timeline.since, timeline.until)),
        share=share,
        clock=_clock,
        unit=MEGAHERTZ,
    )
    return timeline


def _group(incident: Incident) -> str:
    return "allowed" if incident.allowed else "drone" if incident.track.drone else "other"


def _raw_iq(home: Path | None, incident: Incident) -> str | None:
    name = f"{RAW_FOLDER}/{incident.id}{SIGMF_META}"
    return name if (home_path(home) / name).exists() else None


def _picture(clip: Path) -> str | None:
    try:
        return f"data:image/png;base64,{base64.b64encode(clip_picture(clip)).decode()}"
    except InputError:
        return None


def _levels(incident: Incident) -> _Levels | None:
    power = [(each.time, each.power_dbfs) for each in incident.levels if each.power_dbfs is not None]
    points = power or [(each.time, each.snr_db) for each in incident.levels if each.snr_db is not None]
    if len(points) < 2:
        return None
    times, levels_db = zip(*points, strict=True)
    spare_db = max(_LEAST_LEVEL_SPAN_DB - max(levels_db) + min(levels_db), 2) / 2
    low_db, high_db = math.floor(min(levels_db) - spare_db), math.ceil(max(levels_db) + spare_db)
    first, length_s = min(times), max(times) - min(times) or 1
    steps = (
        f"{100 * (time - first) / length_s:.1f} {100 * (high_db - level_db) / (high_db - low_db):.0f}"
        for time, level_db in points
    )
    return _Levels("dBFS" if power else "dB above the noise", low_db, high_db, f"M{'L'.join(steps)}")


def _ticks(since: float, until: float) -> Iterator[tuple[float, str, str]]:
    """Yield a few round local times, each with its hour, and with its date where that changes."""
    length_s = until - since
    step_s = next((each for each in _STEPS_S if length_s / each <= _MOST_TICKS), math.ceil(length_s / _MOST_TICKS))
    start = datetime.fromtimestamp(since)
    moment, day = start.replace(hour=0, minute=0, second=0, microsecond=0), ""
    moment += timedelta(seconds=math.ceil((start - moment).total_seconds() / min(step_s, 86_400)) * min(step_s, 86_400))
    while moment.timestamp() < until - length_s / 7:  # a later one would run off the page
        before, day = day, f"{moment.day} {moment:%b}"
        hour = f"{moment:%Y}" if step_s >= 86_400 else f"{moment:%H:%M}" if step_s >= 60 else f"{moment:%H:%M:%S}"
        yield (moment.timestamp(), day, hour) if step_s >= 86_400 else (moment.timestamp(), hour, day * (day != before))
        moment += timedelta(seconds=step_s)


def _clock(time: float, beside: float) -> str:
    """Return a local time, without its date if the time `beside` it has the same."""
    return format_local(time).removeprefix(format_local(beside).partition(" ")[0]).strip()
