"""From a sensor's notices to its `trouble`, `recovered` and `heartbeat` events."""

from dataclasses import dataclass, replace

from rfwarden.live.events import Health, Notice, State, Status, new_id

_BLINDING = {"jamming", "dead input", "source lost"}


@dataclass(frozen=True)
class _Open:
    id: str
    message: str
    began_at: float
    blind_before_s: float


class Troubles:
    """The troubles that last. Times are Unix times, and blind times are totals since the start."""

    def __init__(self, sensor: str) -> None:
        self._sensor = sensor
        self._open: dict[tuple[str, str | None], _Open] = {}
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
        opened = self._open.get(key) or _Open(new_id(self._sensor, now), notice.message, now, blind_s)
        self._open[key] = replace(opened, message=notice.message)
        return self._status(opened.id, notice, now)

    def end(self, notice: Notice, now: float, blind_s: float) -> Status:
        opened = self._open.pop((notice.topic, notice.sink))
        own_blind_s = 0.0 if notice.sink else max(blind_s - opened.blind_before_s, 0)
        # Blindness begins before it is noticed, and a file is read faster than the clock runs.
        duration_s = max(now - opened.began_at, own_blind_s)
        status = self._status(opened.id, notice, now)
        return replace(status, duration_s=round(duration_s, 3), blind_s=round(own_blind_s, 3))

    def heartbeat(self, health: Health, now: float, message: str | None = None, down_s: float | None = None) -> Status:
        """Only a run's first and last have a `message`."""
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
        return "blind" if _BLINDING.intersection(self.kinds) else "watching"
