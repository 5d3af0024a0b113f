"""The identity that drones broadcast for anyone to hear: DJI DroneID, and Remote ID by Bluetooth or Wi-Fi.

An identity is a claim. Neither broadcast is authenticated, so anyone can send any serial number and position.
Importing this module loads no signal processing.
"""

import math
import re
import unicodedata
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

from rfwarden.core.text import printable

Position = tuple[float, float]
"""Degrees north and east."""
DRONE_ID, REMOTE_ID = "dji-droneid", "remote-id"
"""The labels of the bursts and tracks that have an identity."""
_EARTH_RADIUS_M = 6_371_008.8  # the mean radius of WGS 84


class Source(StrEnum):
    """The broadcast that carried an identity."""

    DRONEID = "droneid"
    REMOTE_ID_BLUETOOTH = "remote-id-bluetooth"
    REMOTE_ID_WIFI = "remote-id-wifi"

    @property
    def label(self) -> str:
        return DRONE_ID if self is Source.DRONEID else REMOTE_ID


class Concern(StrEnum):
    """What is amiss with a drone's identity. Each value reads as a phrase."""

    NO_IDENTITY = "no identity heard"
    FURTHER_LINK = "one link more than the allowed drones have"
    TWO_PLACES = "serial sent from two places"
    TOO_FAST = "position moves impossibly fast"
    TOO_FAR = "position impossibly far"
    FLOOD = "more identities than can be followed"


@dataclass(frozen=True)
class Identity:
    """What a drone says of itself in one packet, or in several that were joined. What was not sent is None."""

    source: Source
    serial: str | None = None
    model: str | None = None
    latitude: float | None = None
    longitude: float | None = None
    """In degrees of WGS 84, as is the operator's position. Each pair is given whole or not at all."""
    height_m: float | None = None
    """Above the take-off point, or above the ground."""
    operator_latitude: float | None = None
    operator_longitude: float | None = None
    readable: bool = True
    """False for a beacon whose content is encrypted or of an unknown kind. It then has only its source."""
    sender: bytes | None = field(default=None, compare=False, repr=False)
    """An opaque key that is the same in all packets of one transmitter. It is never output or stored."""
    transport: str = field(default="", compare=False, repr=False)
    """The kind of packet, where the source has several, such as `nan`. A drone may have a sender for each."""

    @property
    def place(self) -> Position | None:
        """The drone's reported position."""
        return _paired(self.latitude, self.longitude)

    @property
    def operator_place(self) -> Position | None:
        return _paired(self.operator_latitude, self.operator_longitude)

    @property
    def summary(self) -> str:
        """What it says, in words.

        >>> Identity(Source.DRONEID, "1WNB", "Mavic Air 2", 51.446334, 7.267216, 4.2).summary
        'serial 1WNB, Mavic Air 2, at 51.44633 7.26722, 4 m up'
        """
        if not self.readable:
            return "not readable"
        words = (
            f"serial {self.serial}" if self.serial else "no serial",
            self.model,
            self.place and "at {:.5f} {:.5f}".format(*self.place),
            None if self.height_m is None else f"{round(self.height_m)} m up",
            self.operator_place and "operator at {:.5f} {:.5f}".format(*self.operator_place),
        )
        return ", ".join(each for each in words if each)


def _paired(latitude: float | None, longitude: float | None) -> Position | None:
    return None if latitude is None or longitude is None else (latitude, longitude)


def identity_fields(identity: Identity | None) -> dict[str, object] | None:
    """Return an identity as JSON gives it in bursts, tracks and alerts."""
    if identity is None:
        return None
    return {
        "source": identity.source,
        "serial": identity.serial,
        "model": identity.model,
        "latitude": identity.latitude,
        "longitude": identity.longitude,
        "height_m": identity.height_m,
        "operator_latitude": identity.operator_latitude,
        "operator_longitude": identity.operator_longitude,
        "readable": identity.readable,
    }


def parse_identity(fields: dict[str, Any] | None) -> Identity | None:
    """Return the identity that `identity_fields` gave."""
    return replace(Identity(**fields), source=Source(fields["source"])) if fields else None


def serial_key(serial: str) -> str:
    """Return a serial in the form in which serials are compared: in capitals, without spaces and dashes.

    >>> serial_key(" 1wnb h39-002 ")
    '1WNBH39002'
    """
    visible = "".join(c for c in unicodedata.normalize("NFKC", serial) if unicodedata.category(c) not in ("Cf", "Pd"))
    return re.sub(r"\s", "", visible).upper()


def range_and_bearing(origin: Position, target: Position) -> tuple[float, float]:
    """Return the great-circle distance in metres, and the bearing at `origin` in degrees clockwise from true north.

    The Earth is taken for a sphere, which is within 0.6% in range.

    >>> [round(each) for each in (*range_and_bearing((0, 0), (1, 0)), *range_and_bearing((60, -179.99), (60, 179.99)))]
    [111195, 0, 1112, 270]
    """
    start, end, across = map(math.radians, (origin[0], target[0], target[1] - origin[1]))
    east = math.cos(end) * math.sin(across)
    north = math.cos(start) * math.sin(end) - math.sin(start) * math.cos(end) * math.cos(across)
    up = math.sin(start) * math.sin(end) + math.cos(start) * math.cos(end) * math.cos(across)
    return _EARTH_RADIUS_M * math.atan2(math.hypot(east, north), up), math.degrees(math.atan2(east, north)) % 360


def air_text(padded: bytes) -> str | None:
    r"""Return a NUL-padded field as printable ASCII, with any other byte spelled out, or None if it is blank.

    >>> print(air_text(b"AB\x1b[2J\xff\0left over"), air_text(b"  \0"))
    AB\x1b[2J\xff None
    """
    return printable(padded.partition(b"\0")[0].decode("ascii", "backslashreplace")).strip() or None


def position(latitude: float, longitude: float) -> tuple[float, float] | tuple[None, None]:
    """Return degrees to seven decimals, or None twice for a place off the globe or at 0, 0, which means no fix.

    >>> position(51.446334503, 0.0), position(0.0, 0.0), position(91.0, 7.0)
    ((51.4463345, 0.0), (None, None), (None, None))
    """
    if abs(latitude) <= 90 and abs(longitude) <= 180 and (latitude or longitude):
        return round(latitude, 7), round(longitude, 7)
    return None, None
