"""The sensor's own health.

`InputHealth` applies hysteresis to the measures of `dsp.levels`, and gives notice of a dead, starved, clipping or
jammed input. `Troubles` turns the notices of all parts of the sensor into `trouble`, `recovered` and `heartbeat`.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from rfwarden.core.arrays import Samples
from rfwarden.core.text import format_hertz
from rfwarden.dsp.levels import WINDOW_S, Fault, FloorMeter, LevelMeter
from rfwarden.live.events import BLINDING_TROUBLES, JAMMING, LOSSY_TROUBLES, Health, Notice, State, Status, new_id
from rfwarden.live.sweep_plan import SHORTEST_DWELL_S

_MAX_TUNINGS = 1024
_LEFT_AFTER_S, _LEFT_AFTER_REVISITS = 60.0, 3  # the troubles of a tuning that has been left for both are over

_ENDED = {
    Fault.DEAD.value: "The radio delivers a signal again",
    Fault.STARVED.value: "The input has enough gain again",
    Fault.CLIPPING.value: "The input no longer clips",
    JAMMING: "The noise floor is back to its usual level",
}


@dataclass
class _Hysteresis:
    """A trouble that starts once it has lasted `onset_s`, and ends once it has been absent for `calm_s`."""

    onset_s: float
    calm_s: float
    message: str | None = None
    """What is wrong, while the trouble is active."""
    _contrary_since_s: float | None = None

    def update(self, message: str | None, start_s: float, end_s: float) -> None:
        """Add a window. `message` says what is wrong in it. Two windows that agree stand for the time between them."""
        if bool(message) == bool(self.message):
            self._contrary_since_s = None
            return
        if self._contrary_since_s is None:
            self._contrary_since_s = start_s
        if end_s - self._contrary_since_s >= (self.calm_s if self.message else self.onset_s) - 1e-9:
            self.message, self._contrary_since_s = message, None


class _Tuning:
    """The meters and the troubles of one centre frequency."""

    def __init__(self, metered_rate_hz: float) -> None:
        self.levels, self.floor = LevelMeter(metered_rate_hz), FloorMeter(metered_rate_hz)
        self.troubles = {
            Fault.STARVED.value: _Hysteresis(0.7, 5.0),
            Fault.CLIPPING.value: _Hysteresis(0.0, 5.0),
            JAMMING: _Hysteresis(0.45, 1.0),
        }
        self.heard_s, self.jammed = 0.0, False


class InputHealth:
    """Judges the input four times in each second of stream time, or once in each shortest dwell of a sweep.

    Each tuning has its own usual floor and is judged apart, but a dead input is dead at all. A trouble lasts for as
    long as any tuning has it. `revisit_s` is a sweep's longest time between two visits of a tuning.
    """

    def __init__(self, sample_rate_hz: float, revisit_s: float | None = None) -> None:
        self._rate_hz, self._is_swept = sample_rate_hz, revisit_s is not None
        self._window_share = SHORTEST_DWELL_S / WINDOW_S if self._is_swept else 1.0
        self._left_after_s = max(_LEFT_AFTER_S, _LEFT_AFTER_REVISITS * (revisit_s or 0))
        self._tunings: OrderedDict[float | None, _Tuning] = OrderedDict()
        self._dead = _Hysteresis(0.0, 1.0)
        self._open: set[str] = set()
        self._time_s, self._is_dead = 0.0, False
        self.blind = False
        """Whether this tuning's latest window was dead or jammed, so that an emitter could have sent unheard."""

    def check(
        self, samples: Samples, center_frequency_hz: float | None = None, backoff_db: float = 0.0
    ) -> list[Notice]:
        """Add a block of samples of full scale 1, and return a notice for each trouble that begins or ends.

        `backoff_db` is how far the gain is below the usual one.
        """
        tuning, notices = self._tuning(center_frequency_hz), []
        tuning.floor.add(samples)
        self._time_s = tuning.heard_s = self._time_s + len(samples) / self._rate_hz
        place = f" at {format_hertz(center_frequency_hz, 4)}" if self._is_swept and center_frequency_hz else ""
        windows = tuning.levels.add(samples)
        for later, (fault, metered_s) in zip(reversed(range(len(windows))), windows, strict=True):
            window_s = metered_s * self._window_share
            span_s = self._time_s - (later + 1) * window_s, self._time_s - later * window_s
            if is_dead := fault is Fault.DEAD:
                tuning.floor.discard()
            self._dead.update(f"{Fault.DEAD.capitalize()}: {Fault.DEAD.advice}" if is_dead else None, *span_s)
            wrong = {fault.value: f"{fault.capitalize()}{place}: {fault.advice}"} if fault else {}
            if rise_db := tuning.floor.rise_db(backoff_db):
                wrong[JAMMING] = (
                    f"Jamming{place}, or a transmitter close by: the noise floor is {rise_db:.0f} dB above usual"
                )
            for topic, trouble in tuning.troubles.items():
                trouble.update(wrong.get(topic), *span_s)
            self._is_dead, tuning.jammed = is_dead, bool(rise_db and tuning.troubles[JAMMING].message)
            notices += self._changes()
        self.blind = self._is_dead or tuning.jammed
        return notices

    def _tuning(self, centre_hz: float | None) -> _Tuning:
        if centre_hz not in self._tunings:
            # A meter's window is a fixed time at the rate that it is told.
            self._tunings[centre_hz] = _Tuning(self._rate_hz * self._window_share)
            if len(self._tunings) > _MAX_TUNINGS:
                self._tunings.popitem(last=False)
        self._tunings.move_to_end(centre_hz)
        return self._tunings[centre_hz]

    def _changes(self) -> list[Notice]:
        active = {Fault.DEAD.value: self._dead.message} if self._dead.message else {}
        for tuning in self._tunings.values():
            if self._time_s - tuning.heard_s < self._left_after_s:
                active |= {topic: each.message for topic, each in tuning.troubles.items() if each.message}
        changed = [topic for topic in _ENDED if (topic in active) != (topic in self._open)]
        self._open = set(active)
        return [Notice(topic, active.get(topic, _ENDED[topic]), topic in active) for topic in changed]


@dataclass(frozen=True)
class _OpenTrouble:
    id: str
    message: str
    began_at: float
    blind_before_s: float


class Troubles:
    """The open troubles. `now` is a Unix time, and `blind_s` the blind time of the trouble's source so far."""

    def __init__(self, sensor: str) -> None:
        self._sensor = sensor
        self._open: dict[tuple[str, str | None, str | None], _OpenTrouble] = {}
        self.stopped = False

    @property
    def kinds(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(kind for kind, *_ in self._open))

    @property
    def messages(self) -> tuple[str, ...]:
        return tuple(each.message for each in list(self._open.values()))

    def is_open(self, notice: Notice) -> bool:
        return (notice.topic, notice.sink, notice.source) in self._open

    def begin(self, notice: Notice, now: float, blind_s: float) -> Status:
        """Return a `trouble` event. One that is open already keeps its id and its start."""
        key = notice.topic, notice.sink, notice.source
        opened = self._open.get(key) or _OpenTrouble(new_id(self._sensor, now), notice.message, now, blind_s)
        self._open[key] = replace(opened, message=notice.message)
        return self._status(opened.id, notice, now)

    def end(self, notice: Notice, now: float, blind_s: float) -> Status:
        """Return the `recovered` event of an open trouble."""
        opened = self._open.pop((notice.topic, notice.sink, notice.source))
        return self._totalled(opened, notice, now, blind_s)

    def losses(self, now: float, blind_s: Callable[[str | None], float]) -> Iterator[Status]:
        """Yield an update with the loss so far, and no message, for each open trouble that loses samples."""
        for (kind, _, source), opened in self._open.items():
            if kind in LOSSY_TROUBLES:
                notice = Notice(kind, opened.message, True, source=source)
                yield replace(self._totalled(opened, notice, now, blind_s(source)), message=None)

    def heartbeat(self, health: Health, now: float, message: str | None = None, down_s: float | None = None) -> Status:
        """Return a heartbeat. Only a run's first and last have a `message`."""
        status = Status(new_id(self._sensor, now), "heartbeat", now, self._sensor, self._state(), self.kinds)
        times_s = round(health.stream_s, 3), round(health.blind_s, 3)
        return replace(status, message=message, duration_s=times_s[0], blind_s=times_s[1], down_s=down_s)

    def _totalled(self, opened: _OpenTrouble, notice: Notice, now: float, blind_s: float) -> Status:
        own_blind_s = 0.0 if notice.sink else max(blind_s - opened.blind_before_s, 0)
        # Blindness begins before it is noticed, and a file is read faster than the clock runs.
        duration_s = max(now - opened.began_at, own_blind_s)
        status = self._status(opened.id, notice, now)
        return replace(status, duration_s=round(duration_s, 3), blind_s=round(own_blind_s, 3))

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
            source=notice.source,
        )

    def _state(self) -> State:
        if self.stopped:
            return "stopped"
        return "blind" if set(self.kinds).intersection(BLINDING_TROUBLES) else "watching"
