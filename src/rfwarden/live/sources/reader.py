"""The reader thread, which moves a source's samples into a bounded queue."""

import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Self

from rfwarden.core.arrays import Samples
from rfwarden.core.errors import InputError
from rfwarden.live.events import Notice
from rfwarden.live.sources.flow_control import Admitted, FlowControl
from rfwarden.live.sources.radio import Dwell, Radio
from rfwarden.live.sources.source import POLL_S, Chunk, Source
from rfwarden.live.stdin import SWITCH_INTERVAL_S

_INTERRUPT_GRACE_S = 0.3  # Ctrl-C ends the radio's program too, and its pipe may close before we are told to stop


@dataclass(frozen=True)
class Block:
    first_sample: int
    """Its number in the stream, in which lost samples and those of a settling tuner count too."""
    samples: Samples
    """complex64 of full scale 1."""
    chunk: Chunk
    """The same samples as they were stored, with their tuning and gain."""
    lost_s: float = 0.0
    """The time whose samples were lost before it, in all."""
    arrived_at: float = 0.0
    """The reader's clock at its arrival."""

    @property
    def center_frequency_hz(self) -> float | None:
        return self.chunk.center_frequency_hz


@dataclass(frozen=True)
class DwellEnd:
    """A sweeping radio has given all the samples of a dwell, at this time of its schedule."""

    time_s: float


class SampleReader:
    """Runs a source. When the queue is full, a radio loses samples and a file is made to wait."""

    def __init__(self, source: Source, clock: Callable[[], float] = time.monotonic) -> None:
        self._source, self._clock = source, clock
        self._flow = FlowControl(source)
        self._queue: deque[Admitted | DwellEnd | Notice] = deque()
        self._queued_bytes = 0
        self._end: Exception | None = None
        self._changed = threading.Condition()
        self._stop = threading.Event()
        self._reader = threading.Thread(target=self._read, name="reader", daemon=True)

    def follow(self, schedule: Callable[[float, threading.Event], Dwell], offset_s: Callable[[], float]) -> None:
        """Make a radio take its dwells from `schedule`, which is given the stream's time plus an offset."""

        def next_dwell() -> Dwell:
            time_s = self.stream_s + offset_s()
            self._put(DwellEnd(time_s))
            return schedule(time_s, self._stop)

        assert isinstance(self._source, Radio)
        self._source.schedule = next_dwell

    def __enter__(self) -> Self:
        self._usual_interval_s = sys.getswitchinterval()
        sys.setswitchinterval(min(self._usual_interval_s, SWITCH_INTERVAL_S))
        self._reader.start()
        return self

    def __exit__(self, *_: object) -> None:
        sys.setswitchinterval(self._usual_interval_s)
        self._stop.set()
        with self._changed:
            self._changed.notify_all()
        # A name look-up or a connection attempt cannot be interrupted, and is left to end by itself.
        self._reader.join(5 * POLL_S)

    @property
    def blind_s(self) -> float:
        """The time whose samples were dropped or never received, since the first sample."""
        return self._flow.blind_s(self._clock())

    @property
    def stream_s(self) -> float:
        """The time since the first sample, which is never less than `blind_s`."""
        return self._flow.stream_s(self._clock())

    @property
    def began_at(self) -> float:
        """The Unix time at which a radio took its first sample."""
        return time.time() - self._flow.age_s(self._clock())

    @property
    def has_waiting(self) -> bool:
        """Whether `get` would return or raise at once."""
        return bool(self._queue) or self._end is not None

    def pressure(self, done_s: float) -> float | None:
        """Return how full the queue is from 0 to 1, if work up to time `done_s` is late. A file's never is."""
        return self._flow.pressure(self._queued_bytes, done_s)

    def get(self, timeout_s: float | None) -> Block | DwellEnd | Notice | None:
        """Return the next item, or None on timeout.

        After the last item it raises EOFError, or the error that ended the source.
        """
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._end is not None, timeout_s)
            if not self._queue:
                if self._end is not None:
                    raise self._end
                return None
            item = self._queue.popleft()
            if not isinstance(item, Admitted):
                return item
            self._queued_bytes -= len(item.chunk.raw)
            self._changed.notify_all()
        stored, chunk = self._source.sample_type, item.chunk
        samples = stored.samples(stored.values(chunk.raw))
        return Block(item.first_sample, samples, chunk, item.lost_s, item.arrived_at)

    def _read(self) -> None:
        end: Exception = EOFError(self._source.name)
        try:
            with closing(self._source.read(self._stop)) as items:
                for item in items:
                    for taken in self._flow.take(item, self._clock(), self._queued_bytes):
                        self._put(taken)
                    if self._stop.is_set():
                        break
            if self._flow.is_radio and not self._stop.wait(_INTERRUPT_GRACE_S):
                remedy = "Check the radio and its program. If it was a file, give it as `watch - < FILE`"
                raise InputError(self._source.name, "ended, though a radio fed it", remedy)
        except Exception as error:
            end = error
        failed = not isinstance(end, EOFError) and self.stream_s > 0
        with self._changed:
            self._queue.extend(self._flow.finish(self._clock(), str(end) if failed else None))
            self._end = end
            self._changed.notify_all()

    def _put(self, item: Admitted | DwellEnd | Notice) -> None:
        size = len(item.chunk.raw) if isinstance(item, Admitted) else 0
        with self._changed:
            while 0 < self._queued_bytes > self._flow.max_bytes - size and not self._stop.is_set():
                self._changed.wait()
                self._flow.held_until(self._clock())
            self._queue.append(item)
            self._queued_bytes += size
            self._changed.notify_all()
