"""The identity that drones broadcast for anyone to hear: DJI DroneID, and Remote ID by Bluetooth or Wi-Fi.

An identity is a claim. Neither broadcast is authenticated, so anyone can send any serial number and position.
Importing this module loads no signal processing.
"""

from dataclasses import dataclass, field
from enum import StrEnum

from rfwarden.core.text import printable


class Source(StrEnum):
    """The broadcast that carried an identity."""

    DRONEID = "droneid"
    REMOTE_ID_BLUETOOTH = "remote-id-bluetooth"
    REMOTE_ID_WIFI = "remote-id-wifi"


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


def identity_fields(identity: Identity | None) -> dict[str, object] | None:
    """Return an identity as JSON gives it in bursts, tracks and alerts."""
    return identity and {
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
