"""A site's policy: which emitters and drones are allowed, when and how many, and which harmless ones raise an alert."""

import math
import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import Annotated, Self
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    StrictBool,
    StrictFloat,
    StrictInt,
    StrictStr,
    model_validator,
)

from rfwarden.core.errors import InputError, parse_settings
from rfwarden.core.text import read_toml
from rfwarden.identity import DRONE_ID, REMOTE_ID, serial_key

_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DASH = r"\s*[-\N{EN DASH}]\s*"
_CLOCK = r"([01]?\d|2[0-3]|24(?=:00)):([0-5]\d)"
_MINUTES_A_DAY, _NOON = 24 * 60, 12 * 60
_SERIAL = r"[!-+\--~]{1,20}"  # printable ASCII but the comma, as long as Remote ID's field
_MOMENT = "a date or a time, such as 2027-03-05 or 2027-03-05T14:00:00"


@dataclass(frozen=True)
class Hours:
    """A daily span, in minutes from the midnight before its start. One that passes midnight ends above 1440."""

    start: int
    end: int


def _items(value: object) -> list[str]:
    """Return the entries of a list of strings, or of one string with commas."""
    texts = value if isinstance(value, list | tuple) else [value]
    if not texts or not all(isinstance(each, str) for each in texts):
        raise ValueError
    return [item.strip() for text in texts for item in str(text).split(",")]


def _parse_days(value: object) -> frozenset[int]:
    """Return the days' numbers, with Monday as 0. A range may pass Sunday, as `fri-mon` does."""
    days = set[int]()
    for item in _items(value):
        first, last = (_day_number(re.split(_DASH, item, maxsplit=1)[end]) for end in (0, -1))
        days |= {(first + step) % 7 for step in range((last - first) % 7 + 1)}
    return frozenset(days)


def _day_number(name: str) -> int:
    return [len(name) > 1 and day.startswith(name.casefold()) for day in _DAYS].index(True)


def _parse_hours(value: object) -> tuple[Hours, ...]:
    spans = []
    for item in _items(value):
        if not (match := re.fullmatch(f"{_CLOCK}{_DASH}{_CLOCK}", item)):
            raise ValueError
        start, end = (60 * int(match[place]) + int(match[place + 1]) for place in (1, 3))
        may_mean_afternoon = end < start < _NOON + 60 and len(match[3]) == 1  # as 9:00-5:00 does
        if start in (end, _MINUTES_A_DAY) or may_mean_afternoon:
            raise ValueError
        spans.append(Hours(start, end + _MINUTES_A_DAY * (end < start)))
    return tuple(spans)


def _parse_moment(value: object) -> date:
    if isinstance(value, str):
        text = value.strip()
        value = date.fromisoformat(text) if len(text) <= len("2027-03-05") else datetime.fromisoformat(text)
    if not (isinstance(value, date) and 1970 < value.year < 9999):
        raise ValueError
    return value


def _parse_serials(value: object) -> tuple[str, ...]:
    serials = tuple(dict.fromkeys(map(serial_key, _items(value))))
    if not all(re.fullmatch(_SERIAL, each) for each in serials):
        raise ValueError
    return serials


def _as_tables(value: object) -> object:
    """Return `allowed_serials` with a table for each drone. Commas in a plain string part drones."""
    drones = list[object]()
    for each in value if isinstance(value, list | tuple) else [value]:
        if isinstance(each, dict | AllowedDrone):
            drones.append(each)
        else:
            drones += [{"serial": one} for one in (_items(each) if isinstance(each, str) else [each])]
    return drones


_Label = Annotated[StrictStr, AfterValidator(lambda text: unicodedata.normalize("NFC", text.strip()))]
_Labels = Annotated[tuple[_Label, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
_Moment = Annotated[date | None, PlainValidator(_parse_moment)]


class Allowance(BaseModel):
    """Labels that raise no alert while all the stated conditions hold."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    labels: _Labels = Field(
        alias="label", min_length=1, description='a label, such as "dji-ocusync", or a list of them'
    )
    days: Annotated[frozenset[int], PlainValidator(_parse_days)] = Field(
        default=frozenset(range(7)), description='days in English, such as "mon-fri" or "sat, sun"'
    )
    hours: Annotated[tuple[Hours, ...], PlainValidator(_parse_hours)] = Field(
        default=(Hours(0, _MINUTES_A_DAY),),
        description='two different times on the 24-hour clock, such as "09:00-17:00" or "22:00-06:00"',
    )
    start: _Moment = Field(default=None, alias="from", description=_MOMENT)
    end: _Moment = Field(default=None, alias="until", description=_MOMENT)
    count: StrictInt | None = Field(default=None, ge=1, description="a whole number, 1 or more")

    def span(self, zone: ZoneInfo | None) -> tuple[float, float]:
        """Return the Unix times of `from` and `until`. A date includes its whole day."""
        return (
            -math.inf if self.start is None else _unix_time(self.start, zone, days_later=0),
            math.inf if self.end is None else _unix_time(self.end, zone, days_later=1),
        )

    def holds(self, now: float, zone: ZoneInfo | None) -> bool:
        """Return whether it holds at a Unix time. Hours that pass midnight belong to the day on which they start."""
        start, end = self.span(zone)
        local = datetime.fromtimestamp(now, zone)
        minute = 60 * local.hour + local.minute
        return start <= now < end and any(
            (local.weekday() - days_ago) % 7 in self.days
            and hours.start <= minute + days_ago * _MINUTES_A_DAY < hours.end
            for hours in self.hours
            for days_ago in (0, 1)
        )


def _unix_time(moment: date, zone: ZoneInfo | None, days_later: int) -> float:
    if not isinstance(moment, datetime):
        moment = datetime.combine(moment + timedelta(days_later), time())
    return moment.replace(tzinfo=moment.tzinfo or zone).timestamp()


class AllowedDrone(BaseModel):
    """A drone that is allowed by the serial that it broadcasts. `live.serials` says what that covers."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    serials: Annotated[tuple[str, ...], PlainValidator(_parse_serials)] = Field(
        alias="serial",
        description='a serial in quotes, of up to 20 Latin letters and digits, such as "1WNBH0000001A1", '
        "or a list of one drone's serials",
    )
    links: _Labels | None = Field(default=None, description='a list of labels, such as ["expresslrs", "fpv-analog"]')
    """The labels of its links. Without them, a DJI drone has OcuSync, and any other has none."""


class Policy(BaseModel):
    """Which emitters raise an alert, and when they have left.

    >>> policy = Policy(allow=[{"label": "frsky", "days": "mon-fri", "count": 1}], timezone="Europe/Berlin")
    >>> [policy.most_allowed("frsky", datetime(2027, 3, day, 12).timestamp()) for day in (4, 6)]
    [1, 0]
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    allowed: tuple[_Label, ...] = Field(default=(), description='a list of labels, such as ["dji-ocusync"]')
    allowed_serials: Annotated[tuple[AllowedDrone, ...], BeforeValidator(_as_tables)] = Field(
        default=(), description='a list of serials, such as ["1WNBH0000001A1"]'
    )
    alert_on_unknown: StrictBool = Field(default=True, description="true or false")
    leave_after_s: StrictFloat = Field(default=5.0, ge=0.5, le=3600, description="0.5 to 3600 seconds")
    alert_on: tuple[_Label, ...] = Field(default=(), description='a list of labels, such as ["lora"]')
    timezone: ZoneInfo | None = Field(default=None, description='a name such as "Europe/Berlin" or "UTC"')
    allow: tuple[Allowance, ...] = Field(
        default=(), description="a table for each allowance, headed [[allow]], or plain labels as `allowed`"
    )

    @model_validator(mode="after")
    def _check_contradictions(self) -> Self:
        limited = {label for each in self.allow for label in each.labels}
        for key, labels in (("alert_on", self.alert_on), ("[[allow]]", limited)):
            for label in sorted(set(self.allowed) & set(labels)):
                raise ValueError(f"{label!r} is in {key}, but `allowed` allows it at all times. Take it out of one")
        for each in self.allow:
            start, end = each.span(self.timezone)
            if start >= end:
                raise ValueError(f"the allowance of {each.labels[0]!r} ends before it starts. Swap from and until")
        owners = dict[str, AllowedDrone]()
        for drone in self.allowed_serials:
            for serial in (each for each in drone.serials if owners.setdefault(each, drone) != drone):
                raise ValueError(f"{serial!r} is in two entries of allowed_serials that differ. Keep one of them")
        return self

    def most_allowed(self, label: str, now: float) -> float:
        """Return how many emitters with this label are allowed at a Unix time, which may be infinity."""
        if label in self.allowed:
            return math.inf
        held = (each for each in self.allow if label in each.labels and each.holds(now, self.timezone))
        return max((each.count or math.inf for each in held), default=0)

    def check_labels(self, known: Collection[str], source: str | Path) -> None:
        """Refuse a label that the model does not know, as a typo would go unnoticed."""
        named = [("allowed", self.allowed), ("alert_on", self.alert_on)]
        named += [("allowed_serials", each.links or ()) for each in self.allowed_serials]
        for key, labels in named + [("[[allow]]", each.labels) for each in self.allow]:
            for label in sorted(set(labels) - {*known, DRONE_ID, REMOTE_ID}):
                cause = f"{key} has {label!r}, which the model does not know"
                raise InputError(source, cause, f"Use any of {', '.join(known)}")


def load_policy(policy: Policy | Path | None, labels: Collection[str]) -> Policy:
    """Return a policy, a TOML file's or the default one, checked against the model's `labels`."""
    source = policy if isinstance(policy, Path) else "the policy"
    if isinstance(policy, Path):
        policy = parse_settings(Policy, read_toml(policy), policy)
    policy = policy or Policy()
    policy.check_labels(labels, source)
    return policy
