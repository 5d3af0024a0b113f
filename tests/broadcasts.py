"""Detections of drones' broadcasts and of DJI's links, made without samples."""

from dataclasses import replace

import numpy as np
from detections import heard, link_classes

from rfwarden.identity import Identity, Source

HOME = (51.4463, 7.2672)
_M_PER_DEGREE = 111_195


def north(metres):
    return HOME[0] + metres / _M_PER_DEGREE, HOME[1]


def packet(start_s, source, label, place=None, operator=None, **said):
    latitude, longitude = place or (None, None)
    operator = dict(zip(("operator_latitude", "operator_longitude"), operator or (), strict=False))
    size = {"duration_s": 643e-6, "bandwidth_hz": 9e6} if source is Source.DRONEID else {"bandwidth_hz": 1e6}
    identity = Identity(source, latitude=latitude, longitude=longitude, **operator, **said)
    return replace(heard(start_s, label, **size), identity=identity, classes=link_classes())


def drone_id(serial, until_s, from_s=0.3, period_s=0.6, north_m=0.0, speed_m_s=0.0):
    """A beacon. Without a serial it is an encrypted one."""
    starts_s = np.arange(from_s, until_s, period_s)
    if not serial:
        return [packet(each, Source.DRONEID, "dji-droneid", readable=False) for each in starts_s]
    said = {"serial": serial, "sender": serial.encode(), "operator": HOME}
    return [packet(each, Source.DRONEID, "dji-droneid", north(north_m + speed_m_s * each), **said) for each in starts_s]


def undecoded(beacon):
    return [replace(each, identity=None) for each in beacon]


def legacy(serial, sender, until_s, from_s=0.1, north_m=0.0):
    """Bluetooth advertisements, which the model takes for what they are. The serial comes in every fourth."""
    messages = [{"place": north(north_m)}, {"operator": HOME}, {"place": north(north_m)}, {"serial": serial}]
    return [
        packet(each, Source.REMOTE_ID_BLUETOOTH, "bluetooth", sender=sender, transport="legacy", **messages[turn % 4])
        for turn, each in enumerate(np.arange(from_s, until_s, 0.5))
    ]


def wifi(serial, sender, until_s, from_s=0.2, north_m=0.0, transport="beacon"):
    said = {"serial": serial, "sender": sender, "transport": transport, "operator": HOME}
    return [packet(each, Source.REMOTE_ID_WIFI, "wifi", north(north_m), **said) for each in np.arange(from_s, until_s)]


def ocusync(video, until_s, from_s=0.0, period_s=None):
    """A control or a video link, a tenth as fast as a real one."""
    size = {"duration_s": 3.5e-3, "bandwidth_hz": 9e6} if video else {"duration_s": 5e-4, "bandwidth_hz": 1.1e6}
    starts_s = np.arange(from_s, until_s, period_s or (0.037 if video else 0.05))
    return [heard(each, "dji-ocusync", 5e6 * video, **size) for each in starts_s]
