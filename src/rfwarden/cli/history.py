"""`rfwarden history`"""

import math
import re
import time
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Annotated

import typer

from rfwarden.cli.options import Home
from rfwarden.cli.terminal import note
from rfwarden.core.errors import InputError
from rfwarden.core.labels import UNKNOWN, Kind
from rfwarden.core.text import printable
from rfwarden.core.units import format_hertz, format_hertz_range, format_seconds

if TYPE_CHECKING:
    from rfwarden.live.events import Alert, Status

_TIMES = "a date, a local or zoned ISO 8601 time such as 2026-11-14T22:00, or an age such as 90s, 30m, 12h or 7d"
_UNITS_S = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}


def history(
    since: Annotated[str | None, typer.Option(metavar="T", help=f"Start at {_TIMES}.")] = None,
    until: Annotated[str | None, typer.Option(metavar="T", help="End at this time. A date includes its day.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print every event as JSON, heartbeats included.")] = False,
    home: Home = None,
) -> None:
    """Print the journal: alerts, allowed drones, troubles, blind time, and when each sensor ran."""
    from rfwarden.live.events import Alert
    from rfwarden.live.fields import parse_report
    from rfwarden.live.journal import crashed_sensors, read_journal

    first = -math.inf if since is None else _parse_time(since, "--since")
    last = math.inf if until is None else _parse_time(until, "--until", end_of_day=True)
    if first > last:
        raise InputError("--since", "is later than --until", "Swap them")
    count = 0
    for text in read_journal(home, first, last, routine=as_json):
        count += 1
        if as_json:
            print(text)
        else:
            report = parse_report(text)
            what = describe_alert(report) if isinstance(report, Alert) else _describe_status(report)
            print(printable(f"{local_time(report.time)} {report.sensor}: {what}"))
    if not count:
        note("The journal has no events to show.")
    for sensor, last_time in crashed_sensors(home):
        note(f"{sensor} has crashed, and is not watching. Its last event was at {local_time(last_time)}.")


def local_time(unix_time: float) -> str:
    return f"{datetime.fromtimestamp(unix_time):%Y-%m-%d %H:%M:%S}"


def describe_alert(alert: "Alert") -> str:
    track = alert.track
    facts = [format_hertz_range(track.channels_hz[0], track.channels_hz[-1], 6)] if track.channels_hz else []
    facts += [f"{format_hertz(track.bandwidth_hz, 2)} wide", f"{track.snr_db:.0f} dB", f"{track.bursts} bursts"]
    facts += [f"every {format_seconds(track.period_s, 3)}"] if track.period_s else []
    remarks = ["drone"] if track.drone else ["kind unstated"] if track.kind == Kind.UNSTATED else []
    remarks += ["allowed"] if alert.allowed else []
    who = (track.label or f"{UNKNOWN} emitter") + (f" ({', '.join(remarks)})" if remarks else "")
    why = f" ({alert.reason})" if alert.reason else ""
    return f"{who} {alert.event}{why}, track {track.id}: {', '.join(facts)}"


def _describe_status(status: "Status") -> str:
    if status.event == "trouble":
        return f"trouble, {status.kind}: {status.message}"
    blind = f", blind for {_span(status.blind_s)}" if status.blind_s else ""
    if status.event == "recovered":
        how = f"closed ({status.reason})" if status.reason else "recovered"
        return f"{how}, {status.kind}: lasted {_span(status.duration_s or 0)}{blind}"
    if status.state == "stopped":
        return f"stopped: watched {_span(status.duration_s or 0)}{blind}"
    down = "" if status.down_s is None else f" It had not run for {_span(status.down_s)}."
    return f"{status.message}{down}"


def _span(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 120 else str(timedelta(seconds=round(seconds)))


def _parse_time(text: str, option: str, end_of_day: bool = False) -> float:
    text = text.strip()
    if age := re.fullmatch(rf"(\d+(?:\.\d+)?) ?({'|'.join(_UNITS_S)})", text):
        return time.time() - float(age[1]) * _UNITS_S[age[2]]
    try:
        moment = datetime.fromisoformat(text)
        if end_of_day and len(text) <= len("2026-11-14"):
            moment += timedelta(days=1, microseconds=-1)
        return moment.timestamp()
    except (ValueError, OverflowError) as error:
        raise InputError(option, f"{text!r} is not a time", f"Give {_TIMES}") from error
