"""Impostors: emitters with the waveform of a harmless network, which send as that network never does.

The remotes of toys and small drones use stock transceivers, whose GFSK is Bluetooth's. What tells them apart is in the
Core Specification (volumes 2 and 6, part B). Outside advertising, Bluetooth keeps slots of 625 us, and comes back to a
channel after whole pairs of them. Classic hops after each packet and its reply. LE stays for a train of packets, but
only on the even megahertz.
"""

import math
from collections.abc import Sequence

import numpy as np

from rfwarden.core.arrays import Floats
from rfwarden.scan.detection import Detection
from rfwarden.scan.evidence import SLOT_S
from rfwarden.scan.hop_set import HopSet
from rfwarden.scan.pri import are_commensurate, timing_tolerance_s
from rfwarden.scan.track import CLEARLY_PERIODIC, Track
from rfwarden.scan.waveform_evidence import is_faint

BLUETOOTH = "bluetooth"
_SLOWEST_HOPS_S = 0.1  # a remote sends more often
_FEWEST_HOPS, _STRAYS = 3, 0.2  # channels, each with over this share of the busiest one's bursts
_OTHER_SIZE = 1.5  # as `Track.size_distance` gives it; a packet may last for one frame or two
_CHANNEL_HZ = 1e6
_ADVERTISING = (2402, 2426, 2480)  # channels
_TUNING_ERROR = 0.3  # of a channel: 120 ppm, for both crystals
_TRAIN, _FEWEST_VISITS = 6, 8  # bursts in a row, and returns to a channel, that chance does not give
_ON_TIME = 0.8  # of the returns; collisions take the rest
_FASTEST_CLASSIC_S = 0.9 * SLOT_S / 2  # a slot, less the error of a train's mean gap
_REPLY_S = 230e-6  # LE replies after 150 us. A train of those is LE's, whatever centre was stated
_EVENT_PAUSE_S = 2.5e-3  # derived: LE's longest uncoded packet and two pauses, if only the other end is heard


def hops_as_a_link(track: Track, recent: Sequence[Detection]) -> bool:
    """Return whether a track with a harmless stock waveform hops fast and steadily, and not in Bluetooth's slots."""
    assert track.match
    confusers = track.classes[track.match].profile.confusers
    is_fast = (track.period_s or math.inf) < _SLOWEST_HOPS_S
    if "none" in confusers or not is_fast or track.on_slots < max(CLEARLY_PERIODIC, 0.7 * len(recent)):
        return False
    hops = HopSet()
    for index in (index for slot in track.slots for index in slot.members):
        hops.add(recent[index].place_hz, track.bandwidth_hz)
    if len(hops.busiest_hz(_STRAYS)) < _FEWEST_HOPS:  # the track's other channels may be the network's own
        return False
    if confusers == {"many"}:
        return True
    if are_commensurate(track.period_s or 0, SLOT_S / 2, 0.02):  # a sweep hears too few bursts in a row for the gaps
        return False
    starts_s = np.array([each.burst.start_s for each in recent])
    gaps_s = np.array([starts_s[2:] - starts_s[1:-1], starts_s[2:] - starts_s[:-2]])
    errors_s = np.abs((gaps_s + SLOT_S / 4) % (SLOT_S / 2) - SLOT_S / 4)
    return track.regular and (errors_s < SLOT_S / 40).any(axis=0).mean() < 0.6


def on_held_channels(recent: Sequence[Detection]) -> list[Detection]:
    """Return those of the sorted bursts whose channel is used as Bluetooth never uses one. It needs the centre."""
    by_channel = dict[int, list[Detection]]()
    for each in recent:
        if each.absolute_hz and not (each.cut or is_faint(each)):
            by_channel.setdefault(_channel(each), []).append(each)
    held = {
        channel
        for channel, bursts in by_channel.items()
        if len(bursts) >= _TRAIN and channel not in _ADVERTISING and _is_held(channel, bursts)
    }
    return [each for each in recent if _channel(each) in held] if held else []


def hold(track: Track, detections: Sequence[Detection]) -> None:
    """Let an impostor hold the channels of these bursts, as of their times."""
    track.held_channels |= {_channel(each): each.burst.start_s for each in detections}


def takes(track: Track, detection: Detection) -> bool:
    """Return whether a burst is an impostor's. A channel goes back to Bluetooth once that has paused on it."""
    if not track.held_channels:
        return track.expects(detection) and track.size_distance(detection) < 1
    if (last_s := track.held_channels.get(_channel(detection))) is None or detection.drone:
        return False
    # The detector merges some packets of a dense train.
    is_merged = detection.partial and 0.5 < detection.burst.bandwidth_hz / track.bandwidth_hz < 2
    if not is_merged and track.size_distance(detection) >= _OTHER_SIZE:
        return False
    since_s = max(last_s, detection.reception.since_s if detection.reception else 0.0)
    return detection.burst.start_s < since_s + 2 * _SLOWEST_HOPS_S


def _channel(detection: Detection) -> int:
    return round(detection.place_hz / _CHANNEL_HZ)


def _is_held(channel: int, bursts: Sequence[Detection]) -> bool:
    starts_s, lengths_s, places_hz = np.array([(b.burst.start_s, b.burst.duration_s, b.place_hz) for b in bursts]).T
    tolerance_s, length_s = timing_tolerance_s(0.0, bursts[-1].frame_s), float(np.median(lengths_s))
    if channel % 2 and abs(np.median(places_hz) / _CHANNEL_HZ - channel) < _TUNING_ERROR:
        gaps_s = (starts_s[_TRAIN - 1 :] - starts_s[: 1 - _TRAIN]) / (_TRAIN - 1)
        if length_s + _REPLY_S < gaps_s.min() < _FASTEST_CLASSIC_S:
            return True
    begins_a_visit = np.append(True, starts_s[1:] - (starts_s + lengths_s)[:-1] > _EVENT_PAUSE_S)
    return _returns_off_the_slots(starts_s[begins_a_visit], tolerance_s)


def _returns_off_the_slots(visits_s: Floats, tolerance_s: float) -> bool:
    """Return whether the visits have a remote's steady period, which is no multiple of a pair of slots."""
    if len(visits_s) < _FEWEST_VISITS:
        return False
    gaps_s = np.diff(visits_s)
    on_time = np.abs(gaps_s - np.median(gaps_s)) <= 1.5 * tolerance_s
    if on_time.mean() < _ON_TIME:
        return False
    period_s = float(gaps_s[on_time].mean())
    return period_s < _SLOWEST_HOPS_S and abs(math.remainder(period_s, SLOT_S)) > tolerance_s
