"""Events as one message for a phone: a title and a few plain sentences, in the sensor's local time."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from enum import IntEnum

from rfwarden.core.text import counted, format_hertz_range, printable
from rfwarden.identity import range_and_bearing
from rfwarden.live.events import BLINDING_TROUBLES, CRASHED, Alert, Position, Report, Status, TrackView

_LONGEST_BODY = 900  # characters; Pushover takes 1,024
_LONGEST_NAME, _LONGEST_SENTENCE = 60, 200
_BESIDE_M = 10  # satellite positions are too rough to give a bearing within this range
_COMPASS = ("north", "north-east", "east", "south-east", "south", "south-west", "west", "north-west")
# Apprise escapes HTML and Markdown in a body. It leaves titles alone, and apps find links and mentions in plain text.
_STAND_INS = str.maketrans(
    {
        "@": "(at)",
        "[": "(",
        "]": ")",
        "`": "'",
        "~": "-",
        "<": "\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}",
        ">": "\N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK}",
        "*": "\N{ASTERISK OPERATOR}",
        "|": "\N{BROKEN BAR}",
        "\\": "\N{SET MINUS}",
        "#": "\N{MUSIC SHARP SIGN}",
    }
)
_PATTERNS = (
    (r"[.\u3002\uff0e\uff61](?=[^\W\d]|\d+\.\d|\d+[^\W\d]\w*\.)", "\N{ONE DOT LEADER}"),  # hosts, but not decimals
    (r":(?=\S)(?!(?<=\d:)\d)", "\N{RATIO}"),  # URLs and :emoji:, but not times
    (r"(?<!\w)/", "\N{DIVISION SLASH}"),  # bots' commands
    (r"(?<![^\W_])_|_(?![^\W_])", "\N{MODIFIER LETTER LOW MACRON}"),  # emphasis, but not snake_case
    (r"&(?=\S)", "\N{FULLWIDTH AMPERSAND}"),  # entities
    (r"\uff20", "(at)"),
)


class Gravity(IntEnum):
    """The gravest news in a message gives it its title and its colour."""

    ROUTINE = 0
    WARNING = 1
    PAST_DRONE = 2
    NOT_WATCHING = 3
    DRONE = 4


@dataclass(frozen=True)
class Message:
    title: str
    body: str
    gravity: Gravity


@dataclass(frozen=True)
class _Story:
    """All that there is to tell of one alert or trouble."""

    gravity: Gravity
    title: str
    subject: str
    """Stories with the same title and subject are counted in one line."""
    sentence: str
    time: float
    details: tuple[str, ...] = ()


def inert(text: str, longest: int = _LONGEST_NAME) -> str:
    """Return text on one line, with look-alikes for what a chat service would take as a link, a mention or markup.

    >>> inert("@all [DJI_Mini 2.4 GHz]")
    '(at)all (DJI_Mini 2.4 GHz)'
    """
    text = printable(text).translate(_STAND_INS)
    for pattern, stand_in in _PATTERNS:
        text = re.sub(pattern, stand_in, text)
    return text if len(text) <= longest else f"{text[: longest - 1]}\N{HORIZONTAL ELLIPSIS}"


def is_blinding(status: Status) -> bool:
    """Say whether the status is of a trouble during which a drone could go unheard."""
    return status.kind in (*BLINDING_TROUBLES, CRASHED)


def compose(reports: Sequence[Report], now: float, open_drones: int = 0) -> Message:
    """Return one message that tells the gravest and latest of the events in full, and sums up the others.

    `open_drones` counts the drone alerts that are still open, so that the end of another does not read as an all-clear.
    """
    by_id = defaultdict[str, list[Report]](list)
    for report in reports:
        by_id[report.id].append(report)
    stories = (_story(events[0], events[-1], now) for events in by_id.values())
    first, *others = sorted(stories, key=lambda each: (each.gravity, each.time), reverse=True)
    if open_drones and first.gravity is Gravity.PAST_DRONE:
        still = f"{counted(open_drones, 'drone alert')} still open at {inert(reports[-1].sensor)}"
        first = replace(first, title=still, sentence=f"Another has ended: {first.sentence}")
    alike = defaultdict[tuple[str, str], list[_Story]](list)
    for story in others:
        alike[story.title, story.subject].append(story)
    body, untold = "\n".join((first.sentence, *first.details)) + "\n\nAlso:" * bool(others), len(others)
    for latest, *earlier in alike.values():
        count = f" ({len(earlier)} more like it since {_when(earlier[-1].time, now)})" if earlier else ""
        line = f"\n{latest.title}: {latest.sentence}{count}"
        if len(body + line) > _LONGEST_BODY:
            body += f"\n{untold:,} more in the sensor's history."
            break
        body, untold = body + line, untold - 1 - len(earlier)
    return Message(first.title, body, first.gravity)


def _story(first: Report, last: Report, now: float) -> _Story:
    if isinstance(last, Alert):
        return _emitter_story(first, last, now)
    return (
        _run_story(last, now) if last.event == "heartbeat" or last.state == "test" else _trouble_story(first, last, now)
    )


def _emitter_story(first: Report, last: Alert, now: float) -> _Story:
    track, sensor, who = last.track, inert(last.sensor), _who(last.track)
    what = "Drone" if track.drone else "Transmitter" if track.label else "Unknown transmitter"
    since = f"heard from {_when(first.time, now)}, " if first.event == "appeared" else ""
    details = (*_signal(track), *_claims(track, last.position))
    if last.event != "left":
        if last.position and track.drone:
            details += (f"The sensor is at {_place(last.position)}.",)
        news = "first heard" if first.event == "appeared" else last.reason or "still there"
        sentence = f"{who}, {news} at {_when(first.time, now)}."
        gravity = Gravity.DRONE if track.drone else Gravity.WARNING
        return _Story(gravity, f"{what} near {sensor}", who, sentence, last.time, details)
    gravity = Gravity.PAST_DRONE if track.drone else Gravity.ROUTINE
    if last.reason == "silent":
        title, end = f"{what} no longer heard at {sensor}", f"gone by {_when(last.time, now)}."
    else:
        why = "it was renamed" if last.reason == "renamed" else f"the {last.reason}"
        title = f"{what} alert closed at {sensor}"
        end = f"closed at {_when(last.time, now)} because {why}. It may still be there."
    return _Story(gravity, title, who, f"{who}, {since}{end}", last.time, details)


def _who(track: TrackView) -> str:
    label, details = inert(track.label or ""), inert(track.details, 2 * _LONGEST_NAME)
    who = f"{details} ({label})" if label and details else label or f"A signal{f' ({details})' * bool(details)}"
    identity = track.identity
    return f"{who}, serial {inert(identity.serial)}" if identity and identity.serial else who


def _signal(track: TrackView) -> Iterator[str]:
    if math.isfinite(track.snr_db):
        band = format_hertz_range(min(track.channels_hz), max(track.channels_hz), 4) if track.channels_hz else None
        yield f"Signal: {track.snr_db:.0f} dB above the noise{f', at {band}' * bool(band)}."


def _claims(track: TrackView, sensor: Position | None) -> Iterator[str]:
    """Yield what the drone broadcasts of itself, as claims: anyone can send any."""
    if identity := track.identity:
        if identity.model:
            yield f"It says that its model is {inert(identity.model)}."
        if identity.place:
            height = "" if identity.height_m is None else f", {round(identity.height_m)} m up"
            yield f"It says that it is at {_place(identity.place, sensor)}{height}."
        if identity.operator_place:
            yield f"It says that its operator is at {_place(identity.operator_place, sensor)}."
    if track.concern:
        yield f"Note: {track.concern}."


def _trouble_story(first: Report, last: Status, now: float) -> _Story:
    sensor, kind, when = inert(last.sensor), inert(last.kind or ""), _when(last.time, now)
    said = last.message or (first.message if isinstance(first, Status) else None)
    details = (inert(said, _LONGEST_SENTENCE),) if said else ()
    if last.event == "recovered":
        began = _when(last.time - (last.duration_s or 0), now)
        end = f"until the {last.reason} at {when}" if last.reason else f"to {when}"
        if last.kind == CRASHED:
            return _Story(
                Gravity.WARNING, f"Sensor {sensor} was down", kind, f"From {began} {end}.", last.time, details
            )
        title = f"Trouble {'closed' if last.reason else 'over'} at {sensor}"
        return _Story(Gravity.ROUTINE, title, kind, f"{kind.capitalize()}, from {began} {end}.", last.time, details)
    gravity, title = Gravity.WARNING, f"Trouble at {sensor}"
    if is_blinding(last):
        gravity, title = Gravity.NOT_WATCHING, f"Sensor {sensor} may miss drones"
    return _Story(gravity, title, kind, f"{kind.capitalize()}, since {when}.", last.time, details)


def _run_story(status: Status, now: float) -> _Story:
    sensor, when = inert(status.sensor), _when(status.time, now)
    if status.state == "test":
        gravity, title, sentence = Gravity.ROUTINE, f"Test from sensor {sensor}", f"Sent at {when}. Nothing is wrong."
    elif status.state == "stopped":
        gravity, title = Gravity.NOT_WATCHING, f"Sensor {sensor} has stopped"
        sentence = f"It stopped at {when}, and raises no alerts until it is started again."
    else:
        gravity, title, sentence = Gravity.ROUTINE, f"Sensor {sensor} has started", f"It started at {when}."
    return _Story(gravity, title, "", sentence, status.time)


def _when(unix_time: float, now: float) -> str:
    """Return the local time, with its date unless that is today."""
    moment = datetime.fromtimestamp(unix_time)
    is_today = moment.date() == datetime.fromtimestamp(now).date()
    return f"{moment:%H:%M:%S}" if is_today else f"{moment:%H:%M:%S} on {moment.day} {moment:%b}"


def _place(place: Position, sensor: Position | None = None) -> str:
    """Return degrees to about a metre, as a map's search box takes them, and the way there from the sensor.

    >>> _place((51.47, -0.44), (51.47, -0.45))
    '51.47000, -0.44000 (690 m east of the sensor)'
    >>> _place((51.47, -0.45), (51.47, -0.45))
    '51.47000, -0.45000 (beside the sensor)'
    """
    degrees = f"{place[0]:.5f}, {place[1]:.5f}"
    if sensor is None:
        return degrees
    range_m, bearing = range_and_bearing(sensor, place)
    if range_m < _BESIDE_M:
        return f"{degrees} (beside the sensor)"
    distance = f"{round(range_m, -1):.0f} m" if range_m < 995 else f"{range_m / 1000:,.1f} km"
    return f"{degrees} ({distance} {_COMPASS[round(bearing / 45) % 8]} of the sensor)"
