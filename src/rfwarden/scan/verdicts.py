"""Track confirmation: whether a track is an emitter that is worth an alert, and not stray mistakes about others.

A track's score is an exponentially fading count of its bursts, sum(w exp(-age / memory)), where w is a burst's weight.
A track that keeps no PRI and is a small share of the traffic of its size is discounted. `is_alarming` compares the
score with a threshold, which `workflows.calibration` raises to meet a site's rate of false alerts.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from rfwarden.model.calibration import DRONE_SCORE, Calibration, Resident
from rfwarden.scan.pipeline import Detection
from rfwarden.scan.tracking import Track, Tracker

_DRONE_MEMORY_S = 3.0
_BEACON_MEMORY_S = 20.0  # DroneID may be heard once in three seconds
_MOST_BEACON_SCORE = 2 * DRONE_SCORE  # the most that counts over that time
_UNKNOWN_MEMORY_S = 10.0
_UNKNOWN_WEIGHT = DRONE_SCORE / Calibration().unknown_evidence  # puts the two default thresholds on one scale
_CLEARLY_PERIODIC = 12  # bursts; stray mistakes keep a PRI by chance for about half as many
_CELL = 0.25  # in the logarithms of width and length
_LEAST_SHARE = 0.25  # of the bursts of its size; below that, a few mistakes among those could be the whole track
_LONG_S = 0.5  # a longer burst counts as several: at a low rate, an endless signal has too few pieces
_ENDLESS_S = 0.05  # a longer burst may be a piece of a signal that never stops, which touches its own next piece
_PERSISTENT_S = 1.0
_FAINTEST_UNKNOWN_DB = 3.0
_CLICK = 64  # time x bandwidth; other emitters make such bursts as they switch on and off
_UNSTEADY = 0.25  # the weight of an unknown track that keeps neither a PRI nor a channel


@dataclass
class _FadingCount:
    memory_s: float
    value: float = 0.0
    time_s: float = 0.0

    def at(self, time_s: float) -> float:
        return self.value * math.exp(-max(time_s - self.time_s, 0) / self.memory_s)

    def add(self, time_s: float, amount: float = 1.0) -> None:
        self.value, self.time_s = self.at(time_s) + amount, max(time_s, self.time_s)


class ScoredTracker(Tracker):
    """A tracker that also keeps each track's score."""

    def __init__(self) -> None:
        super().__init__()
        self._traffic: defaultdict[tuple[int, int], _FadingCount] = defaultdict(lambda: _FadingCount(_DRONE_MEMORY_S))
        self._counts: dict[int, list[_FadingCount]] = {}

    def add(self, detection: Detection) -> Detection:
        detection = super().add(detection)
        burst, track = detection.burst, self.tracks[detection.track or 0]
        self._traffic[_cell(burst.bandwidth_hz, burst.duration_s)].add(burst.start_s)
        memories_s = _DRONE_MEMORY_S, _DRONE_MEMORY_S, _BEACON_MEMORY_S, _UNKNOWN_MEMORY_S
        every, named, beacon, clear = self._counts.setdefault(track.number, list(map(_FadingCount, memories_s)))
        every.add(burst.start_s)
        weight = max(burst.duration_s / _LONG_S, 1)
        is_named = track.suspect and detection.verdict.label == track.label
        named.add(burst.start_s, weight * is_named)
        beacon.add(burst.start_s, weight * (is_named and not detection.partial))
        # No model knows a slice of Wi-Fi, so a slice shows an emitter only by its PRI.
        is_stray_slice = detection.sliced and burst.duration_s <= _ENDLESS_S and not is_regular(track)
        clear.add(burst.start_s, weight * (is_clear(detection) and not is_stray_slice))
        return detection

    def expire(self, is_over: Callable[[Track], bool]) -> list[Track]:
        ended = super().expire(is_over)
        for track in ended:
            self._counts.pop(track.number, None)
        return ended

    def score(self, track: Track) -> float:
        """Return the weighted count of the track's recent bursts. It is zero for a harmless emitter."""
        if track.number not in self._counts or (track.label and not track.suspect):
            return 0.0
        every, named, beacon, clear = (each.at(track.last_s) for each in self._counts[track.number])
        row, column = _cell(track.bandwidth_hz, track.duration_s)
        cells = ((row + up, column + right) for up in (-1, 0, 1) for right in (-1, 0, 1))
        traffic = sum(self._traffic[cell].at(track.last_s) for cell in cells if cell in self._traffic)
        discount = 1.0 if is_regular(track) else min(every / max(traffic, 1e-9) / _LEAST_SHARE, 1) ** 2
        as_named = max(named, min(beacon, _MOST_BEACON_SCORE)) * discount
        if track.drone:
            return as_named
        steady = is_regular(track) or (len(track.channels_hz) <= 2 and track.bandwidth_hz * track.duration_s > _CLICK)
        as_unknown = clear * discount * (1 if steady else _UNSTEADY) * (track.last_s - track.first_s >= _PERSISTENT_S)
        # An unstated label must not silence an emitter that would have alerted without it.
        return max(as_named, as_unknown * _UNKNOWN_WEIGHT) if track.label else as_unknown


def is_clear(detection: Detection) -> bool:
    """Return whether a burst is whole and strong enough to say something of its emitter."""
    burst = detection.burst
    return (not detection.partial or burst.duration_s > _ENDLESS_S) and burst.snr_db > _FAINTEST_UNKNOWN_DB


def is_alarming(track: Track, score: float, calibration: Calibration) -> bool:
    """Return whether the score confirms the track, and it is no resident of the site."""
    if track.suspect:
        # Calibration accepts no steady link as background, so it must not hide one.
        needed = DRONE_SCORE if is_steady(track) else calibration.drone_evidence.get(track.nearest, DRONE_SCORE)
        return score >= needed
    return score >= calibration.unknown_evidence and not any(is_resident(track, r) for r in calibration.residents)


def is_resident(track: Track, resident: Resident) -> bool:
    """Return whether the track has a resident's PRI, size and channels."""
    if track.period_s and resident.period_s:
        ratio = max(track.period_s, resident.period_s) / min(track.period_s, resident.period_s)
        same_pri = abs(ratio - round(ratio)) < 0.02
    else:
        same_pri = bool(resident.period_s) or not is_steady(track)
    return (
        same_pri
        and abs(math.log(track.bandwidth_hz / resident.bandwidth_hz, 1.5)) < 1
        and abs(math.log2(track.duration_s / resident.duration_s)) < 1
        and track.share_on(resident.channels_hz) > 0.5
    )


def is_steady(track: Track) -> bool:
    """Return whether the track has kept a PRI for too long for that to be chance."""
    return sum(len(each.members) for each in track.slots) >= _CLEARLY_PERIODIC and is_regular(track)


def is_regular(track: Track) -> bool:
    """Return whether its bursts keep a PRI and fill a fair part of it. Mistakes among Bluetooth's fill little."""
    on_slot = sum(len(each.members) for each in track.slots)
    if not track.period_s or on_slot < 5:
        return False
    span_s = track.recent[-1].burst.start_s - track.recent[0].burst.start_s
    return len(track.recent) > 0.1 * span_s / track.period_s


def _cell(bandwidth_hz: float, duration_s: float) -> tuple[int, int]:
    return round(math.log(bandwidth_hz) / _CELL), round(math.log(duration_s) / _CELL)
