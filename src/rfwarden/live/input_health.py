"""Notices of a dead, starved, clipping or jammed input."""

from dataclasses import dataclass
from functools import lru_cache

from rfwarden.core.arrays import Samples
from rfwarden.dsp.levels import Fault, FloorMeter, LevelMeter
from rfwarden.live.events import Notice

_MOST_TUNINGS = 1024


@dataclass
class _Hysteresis:
    """A trouble that starts once it has lasted `onset_s`, and ends once it has been absent for `calm_s`."""

    topic: str
    ended: str
    onset_s: float
    calm_s: float
    active: bool = False
    _contrary_s: float = 0.0

    def update(self, message: str | None, window_s: float) -> list[Notice]:
        """`message` says what is wrong in this window, and is None if nothing is."""
        self._contrary_s = 0.0 if bool(message) == self.active else self._contrary_s + window_s
        if not self._contrary_s or self._contrary_s < (self.calm_s if self.active else self.onset_s):
            return []
        self.active, self._contrary_s = not self.active, 0.0
        return [Notice(self.topic, message or self.ended, self.active)]


class InputHealth:
    """Judges the input four times a second of its own time."""

    def __init__(self, sample_rate_hz: float) -> None:
        self._levels = LevelMeter(sample_rate_hz)
        self._floor_at = lru_cache(_MOST_TUNINGS)(lambda _: FloorMeter(sample_rate_hz))
        self._faults = {
            Fault.DEAD: _Hysteresis(Fault.DEAD.value, "The input is alive again", 0.0, 1.0),
            Fault.STARVED: _Hysteresis(Fault.STARVED.value, "The input has enough gain again", 0.7, 5.0),
            Fault.CLIPPING: _Hysteresis(Fault.CLIPPING.value, "The input no longer clips", 0.0, 5.0),
        }
        self._jamming = _Hysteresis("jamming", "The noise floor is back to its usual level", 0.45, 1.0)
        self.blind = False
        """Whether the latest window was dead or jammed, so that an emitter could have sent unheard."""

    def check(self, samples: Samples, center_frequency_hz: float | None = None) -> list[Notice]:
        floor, notices = self._floor_at(center_frequency_hz), []
        floor.add(samples)
        for fault, window_s in self._levels.add(samples):
            for kind, trouble in self._faults.items():
                notices += trouble.update(f"{kind.capitalize()}: {kind.advice}" if kind is fault else None, window_s)
            if fault is Fault.DEAD:
                floor.discard()
            rise_db = floor.rise_db()
            jammed = rise_db and f"Jamming, or a transmitter close by: the noise floor is {rise_db:.0f} dB above usual"
            notices += self._jamming.update(jammed or None, window_s)
            self.blind = fault is Fault.DEAD or bool(jammed and self._jamming.active)
        return notices
