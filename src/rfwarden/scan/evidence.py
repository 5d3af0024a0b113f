"""How much there is to show that a track is an emitter, and not other emitters' accidents."""

import math
from collections import defaultdict
from dataclasses import dataclass

from rfwarden.model.calibration import Calibration, Resident
from rfwarden.scan.pipeline import Detection
from rfwarden.scan.track import Track

_DRONE_MEMORY_S = 3.0
_UNKNOWN_MEMORY_S = 10.0
_CELL = 0.25  # in the logarithms of width and length
_LEAST_SHARE = 0.25  # of the bursts of its size; below that, a few mistakes among those could be the whole track
_LONG_S = 0.5  # a longer burst counts as several: at a low rate, an endless signal has too few pieces
_PERSISTENT_S = 1.0
_FAINTEST_UNKNOWN_DB = 3.0
_UNSTEADY = 0.25  # the worth of an unknown track that keeps neither a beat nor a channel


@dataclass
class _Fading:
    memory_s: float
    value: float = 0.0
    time_s: float = 0.0

    def at(self, time_s: float) -> float:
        return self.value * math.exp(-max(time_s - self.time_s, 0) / self.memory_s)

    def add(self, time_s: float, amount: float = 1.0) -> None:
        self.value, self.time_s = self.at(time_s) + amount, max(time_s, self.time_s)


class Witness:
    def __init__(self) -> None:
        self._traffic: defaultdict[tuple[int, int], _Fading] = defaultdict(lambda: _Fading(_DRONE_MEMORY_S))
        self._counts: dict[int, tuple[_Fading, _Fading, _Fading]] = {}

    def note(self, detection: Detection, track: Track) -> None:
        burst = detection.burst
        self._traffic[_cell(burst.bandwidth_hz, burst.duration_s)].add(burst.start_s)
        memories_s = _DRONE_MEMORY_S, _DRONE_MEMORY_S, _UNKNOWN_MEMORY_S
        every, named, clear = self._counts.setdefault(track.number, tuple(map(_Fading, memories_s)))  # type: ignore[arg-type]
        every.add(burst.start_s)
        worth = max(burst.duration_s / _LONG_S, 1)
        named.add(burst.start_s, worth * (detection.drone and detection.verdict.label == track.label))
        # A signal that never stops touches its own next piece.
        is_clear = (not detection.partial or burst.duration_s > 0.05) and burst.snr_db > _FAINTEST_UNKNOWN_DB
        clear.add(burst.start_s, worth * is_clear)

    def forget(self, number: int) -> None:
        self._counts.pop(number, None)

    def evidence(self, track: Track) -> float:
        """About its recent bursts, as far as they count. Zero for a known emitter that is no drone."""
        if track.number not in self._counts or (track.label and not track.drone):
            return 0.0
        every, named, clear = (each.at(track.last_s) for each in self._counts[track.number])
        row, column = _cell(track.bandwidth_hz, track.duration_s)
        cells = ((row + up, column + right) for up in (-1, 0, 1) for right in (-1, 0, 1))
        traffic = sum(self._traffic[cell].at(track.last_s) for cell in cells if cell in self._traffic)
        standing = 1.0 if is_regular(track) else min(every / max(traffic, 1e-9) / _LEAST_SHARE, 1) ** 2
        if track.drone:
            return named * standing
        steady = is_regular(track) or len(track.channels_hz) <= 2
        return clear * standing * (1 if steady else _UNSTEADY) * (track.last_s - track.first_s >= _PERSISTENT_S)


def is_alarming(track: Track, evidence: float, calibration: Calibration) -> bool:
    if track.drone:
        return evidence >= calibration.drone_evidence
    return evidence >= calibration.unknown_evidence and not any(
        is_resident(track, each) for each in calibration.residents
    )


def is_resident(track: Track, resident: Resident) -> bool:
    channels_hz, margin_hz = track.channels_hz, resident.bandwidth_hz
    inside = sum(resident.low_hz - margin_hz < each < resident.high_hz + margin_hz for each in channels_hz)
    periods = [each for each in (track.period_s, resident.period_s) if each]
    ratio = max(periods) / min(periods) if len(periods) == 2 else 1
    return (
        abs(math.log(track.bandwidth_hz / resident.bandwidth_hz, 1.5)) < 1
        and abs(math.log2(track.duration_s / resident.duration_s)) < 1
        and inside > len(channels_hz) / 2
        and abs(ratio - round(ratio)) < 0.02
    )


def is_regular(track: Track) -> bool:
    """Whether most of its bursts keep a beat, and fill a fair part of it. Mistakes among Bluetooth's fill little."""
    on_beat = sum(len(each.members) for each in track.beats)
    if not track.period_s or on_beat < 5:
        return False
    span_s = track.recent[-1].burst.start_s - track.recent[0].burst.start_s
    return len(track.recent) > 0.1 * span_s / track.period_s


def _cell(bandwidth_hz: float, duration_s: float) -> tuple[int, int]:
    return round(math.log(bandwidth_hz) / _CELL), round(math.log(duration_s) / _CELL)
