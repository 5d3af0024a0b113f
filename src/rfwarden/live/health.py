"""The sensor's own health.

`InputHealth` applies hysteresis to the measures of `dsp.levels`, and gives notice of a dead, starved, clipping or
jammed input. `Troubles` turns the notices of all parts of the sensor into `trouble`, `recovered` and `heartbeat`.
"""

from dataclasses import dataclass, replace
from functools import lru_cache

from rfwarden.core.arrays import Samples
from rfwarden.dsp.levels import Fault, FloorMeter, LevelMeter
from rfwarden.live.events import Health, Notice, State, Status, new_id

_MAX_TUNINGS = 1024

_BLINDING_TROUBLES = {"jamming", "dead input", "source lost"}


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
        """Add a window. `message` says what is wrong in it, and is None if nothing is."""
        self._contrary_s = 0.0 if bool(message) == self.active else self._contrary_s + window_s
        if not self._contrary_s or self._contrary_s < (self.calm_s if self.active else self.onset_s):
            return []
        self.active, self._contrary_s = not self.active, 0.0
        return [Notice(self.topic, message or self.ended, self.active)]


class InputHealth:
    """Judges the input four times in each second of stream time. Each tuning has its own usual noise floor."""

    def __init__(self, sample_rate_hz: float) -> None:
        self._levels = LevelMeter(sample_rate_hz)
        self._floor_at = lru_cache(_MAX_TUNINGS)(lambda _: FloorMeter(sample_rate_hz))
        self._faults = {
            Fault.DEAD: _Hysteresis(Fault.DEAD.value, "The input is alive again", 0.0, 1.0),
            Fault.STARVED: _Hysteresis(Fault.STARVED.value, "The input has enough gain again", 0.7, 5.0),
            Fault.CLIPPING: _Hysteresis(Fault.CLIPPING.value, "The input no longer clips", 0.0, 5.0),
        }
        self._jamming = _Hysteresis("jamming", "The noise floor is back to its usual level", 0.45, 1.0)
        self.blind = False
        """Whether the latest window was dead or jammed, so that an emitter could have sent unheard."""

    def check(self, samples: Samples, center_frequency_hz: float | None = None) -> list[Notice]:
        """Add a block of samples of full scale 1, and return a notice for each trouble that begins or ends."""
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


@dataclass(frozen=True)
class _OpenTrouble:
    id: str
    message: str
    began_at: float
    blind_before_s: float


class Troubles:
    """The open troubles. `now` is a Unix time, and `blind_s` the total blind time since the start."""

    def __init__(self, sensor: str) -> None:
        self._sensor = sensor
        self._open: dict[tuple[str, str | None], _OpenTrouble] = {}
        self.stopped = False

    @property
    def kinds(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(kind for kind, _ in self._open))

    @property
    def messages(self) -> tuple[str, ...]:
        return tuple(each.message for each in list(self._open.values()))

    def is_open(self, notice: Notice) -> bool:
        return (notice.topic, notice.sink) in self._open

    def begin(self, notice: Notice, now: float, blind_s: float) -> Status:
        """Return a `trouble` event. One that is open already keeps its id and its start."""
        key = notice.topic, notice.sink
        opened = self._open.get(key) or _OpenTrouble(new_id(self._sensor, now), notice.message, now, blind_s)
        self._open[key] = replace(opened, message=notice.message)
        return self._status(opened.id, notice, now)

    def end(self, notice: Notice, now: float, blind_s: float) -> Status:
        """Return the `recovered` event of an open trouble."""
        opened = self._open.pop((notice.topic, notice.sink))
        own_blind_s = 0.0 if notice.sink else max(blind_s - opened.blind_before_s, 0)
        # Blindness begins before it is noticed, and a file is read faster than the clock runs.
        duration_s = max(now - opened.began_at, own_blind_s)
        status = self._status(opened.id, notice, now)
        return replace(status, duration_s=round(duration_s, 3), blind_s=round(own_blind_s, 3))

    def heartbeat(self, health: Health, now: float, message: str | None = None, down_s: float | None = None) -> Status:
        """Return a heartbeat. Only a run's first and last have a `message`."""
        status = Status(new_id(self._sensor, now), "heartbeat", now, self._sensor, self._state(), self.kinds)
        times_s = round(health.stream_s, 3), round(health.blind_s, 3)
        return replace(status, message=message, duration_s=times_s[0], blind_s=times_s[1], down_s=down_s)

    def _status(self, name: str, notice: Notice, now: float) -> Status:
        return Status(
            name,
            "trouble" if notice.trouble else "recovered",
            now,
            self._sensor,
            self._state(),
            self.kinds,
            notice.topic,
            notice.message,
            notice.sink,
        )

    def _state(self) -> State:
        if self.stopped:
            return "stopped"
        return "blind" if _BLINDING_TROUBLES.intersection(self.kinds) else "watching"
