"""Flow control for a sample stream: which blocks are queued or dropped, and the stream's clock across the gaps.

A file can wait, so it gets back-pressure. A radio cannot, so it loses samples, which count as blind time. On a pipe
only timing tells them apart. With s the stream time of a block and w the time spent waiting for it, `Pacing` keeps
two one-sided cumulative sums (CUSUM):

    lead = max(lead + s - 1.1 w, 0)      grows for a file
    lag  = max(lag + 0.998 w - s, 0)     grows for a radio that sends too little

Nothing here has a thread or reads a clock.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from rfwarden.core.errors import InputError
from rfwarden.core.text import format_seconds
from rfwarden.dsp.detect.spectrogram import stride_samples
from rfwarden.live.events import MISSING_SAMPLES, OVERLOAD, SOURCE_LOST, Notice
from rfwarden.live.sources.radio import Radio
from rfwarden.live.sources.source import SILENCE_S, Chunk, Item, Missing, Settling, Source, StartupBacklog
from rfwarden.recordings.sample_types import MAX_MAGNITUDE, likely_type

# Lets the lead that a radio gains from its start-up backlog, or from a fast crystal, run out.
_LEAK = 1.1
# More than a radio and its pipe hold back: librtlsdr's buffers have 3.9 MB.
_FILE_LEAD_BYTES = 24e6
# A radio has sent for a while, and leads by one transfer at most.
_STEADY_AFTER_S, _STEADY_LEAD_S = 0.25, 1.0

# A crystal errs by 0.01%. The lag is judged by its lowest value in each window, which a late transfer does not raise.
_CLOCK_TOLERANCE, _LAG_WINDOW_S, _MAX_LAG_S = 0.002, 1.0, 0.2

_REMINDER_S, _BETWEEN_ENDS_S = 60.0, 10.0
# A speed is measured once the driver's backlog has passed, and over many transfers.
_SPEED_SETTLE_S, _SPEED_WINDOW_S, _SPEED_TOLERANCE = 1.0, 4.0, 0.02

MAX_QUEUE_BYTES = 64_000_000
_READ_AHEAD_BYTES = 8_000_000  # for a file, which loses nothing by waiting
_QUEUE_S = 0.5
_BEHIND_S = 0.2  # a shorter delay is left to the queue
_CALM_S = 5.0
_LONGEST_CALM_S = 120.0
_PROBE_BYTES = 16_384  # to check the sample type by
# Up to this share of a block is set to zero, which spares the detector a restart.
_MAX_REPAIR_SHARE = 0.01


class Pacing:
    """Compares a stream's own time with the time spent waiting for it.

    Time in which the sender was held back does not count, so a file stays ahead however slowly it is used.
    """

    def __init__(self, bytes_per_s: float) -> None:
        self._bytes_per_s = bytes_per_s
        self._lead_s = self._waited_s = 0.0
        self.is_file = False
        self._lag_s = self._window_s = 0.0
        self._least_lag_s = math.inf

    def add(self, stream_s: float, waited_s: float) -> None:
        self._waited_s += waited_s
        self._lead_s = max(self._lead_s + stream_s - _LEAK * waited_s, 0.0)
        self.is_file |= self._lead_s * self._bytes_per_s > _FILE_LEAD_BYTES
        self._lag_s = max(self._lag_s + (1 - _CLOCK_TOLERANCE) * waited_s - stream_s, 0.0)
        self._least_lag_s = min(self._least_lag_s, self._lag_s)
        self._window_s += min(waited_s, _LAG_WINDOW_S / 4)  # a backlog that follows a pause is in the same window

    def take_shortfall_s(self) -> float:
        """Return the time for which a radio has sent no samples and will send none, and forget it."""
        if self._window_s < _LAG_WINDOW_S:
            return 0.0
        shortfall_s = self._least_lag_s if self._least_lag_s > _MAX_LAG_S and self.is_steady else 0.0
        self._lag_s, self._least_lag_s, self._window_s = self._lag_s - shortfall_s, math.inf, 0.0
        return shortfall_s

    def is_ahead(self, by_s: float) -> bool:
        return self.is_file or self._lead_s > by_s

    @property
    def is_steady(self) -> bool:
        """Whether the stream keeps to the clock, as a radio's does."""
        return self._waited_s >= _STEADY_AFTER_S and not self.is_ahead(_STEADY_LEAD_S)


class _SpeedMeter:
    """Measures a sender's speed, as stream time over wall time, while the sensor keeps up with it.

    A file that keeps the pipe full soon fills the queue too, which restarts the measurement, so it has no speed.
    """

    def __init__(self) -> None:
        self.speed: float | None = None
        self._stream_s = self._waited_s = 0.0

    def restart(self) -> None:
        self._stream_s = self._waited_s = 0.0

    def add(self, stream_s: float, waited_s: float) -> None:
        if self._waited_s >= _SPEED_SETTLE_S:
            self._stream_s += stream_s
        self._waited_s += waited_s
        if self._waited_s >= _SPEED_SETTLE_S + _SPEED_WINDOW_S:
            self.speed = self._stream_s / (self._waited_s - _SPEED_SETTLE_S)

    @property
    def is_wrong_width(self) -> bool:
        """Whether the speed is a ratio of sample widths, which a download or a decompressor hits only by chance."""
        return any(math.isclose(self.speed or 0, ratio, rel_tol=_SPEED_TOLERANCE) for ratio in (2, 4))


class _ThrottledTrouble:
    """Rate-limits the notices of a trouble that may come and go many times a second."""

    def __init__(self, topic: str, over: str) -> None:
        self.lost_s = 0.0
        """The stream time lost since the trouble last ended."""
        self._topic, self._over = topic, over
        self._said_at: float | None = None
        self._may_end_at = -math.inf

    def seen(self, now: float, message: str, calm_s: float = 0.0, pending_s: float = 0.0) -> list[Notice]:
        """Give notice if the trouble is new or a reminder is due.

        It ends no sooner than `calm_s` from now. `pending_s` is lost time that is not yet in `lost_s`.
        """
        self._may_end_at = max(self._may_end_at, now + calm_s)
        if self._said_at is not None:
            if now - self._said_at < _REMINDER_S:
                return []
            if self.lost_s + pending_s:
                message += f"; {format_seconds(self.lost_s + pending_s, 3)} lost so far"
        self._said_at = now
        return [Notice(self._topic, message, True)]

    def absent(self, now: float) -> list[Notice]:
        """End the trouble, if it has been calm for long enough."""
        if now < self._may_end_at or self._said_at is None:
            return []
        self._may_end_at = now + _BETWEEN_ENDS_S
        return self.end(self._over)

    def end(self, message: str) -> list[Notice]:
        if self._said_at is None:
            return []
        lost = format_seconds(self.lost_s, 3) if self.lost_s else "nothing"
        self._said_at, self.lost_s = None, 0.0
        return [Notice(self._topic, f"{message}; {lost} was lost", False)]


@dataclass(frozen=True)
class Admitted:
    """A chunk for the queue, with the number of its first sample in the stream."""

    first_sample: int
    chunk: Chunk
    lost_s: float = 0.0
    """The time whose samples were lost before it, in all."""
    arrived_at: float = 0.0


class FlowControl:
    """Decides on each item of a source, and counts the samples that are lost."""

    def __init__(self, source: Source) -> None:
        self._source, self._rate_hz = source, source.sample_rate_hz
        bytes_per_s = self._rate_hz * source.sample_type.sample_bytes
        # The detector works on a stride at once, and the queue has to last while it does.
        wanted_s = max(_QUEUE_S, stride_samples(self._rate_hz) / self._rate_hz)
        block_bytes = source.block_samples * source.sample_type.sample_bytes
        self.full_bytes = min(max(round(wanted_s * bytes_per_s), 4 * block_bytes), MAX_QUEUE_BYTES)
        self._full_s = self.full_bytes / bytes_per_s
        self._pacing, self._meter = Pacing(bytes_per_s), _SpeedMeter()
        self._bytes_per_s = bytes_per_s
        self._input = _ThrottledTrouble(SOURCE_LOST, f"{source.name}: samples are arriving again")
        self._missing = _ThrottledTrouble(MISSING_SAMPLES, f"{source.name}: no more samples are missing")
        self._overload = _ThrottledTrouble(OVERLOAD, "The sensor keeps up again")
        self._next_sample = self._blind_samples = self._skipped = 0
        self._backlog_bytes = self._extra_queue_bytes = 0
        self._probe = b""
        self._heard_at: float | None = None
        self._whole_since = 0
        self._in_outage = self._dropping = False

    def blind_s(self, now: float) -> float:
        """Return the time whose samples were lost, including an outage that is going on."""
        return self._blind_samples / self._rate_hz + self._outage_s(now)

    def stream_s(self, now: float) -> float:
        """Return the time since the first sample, heard or blind."""
        return self._next_sample / self._rate_hz + self._outage_s(now)

    def age_s(self, now: float) -> float:
        """Return how long ago a radio took its first sample, even while its start-up backlog is still being read."""
        since_s = 0.0 if self._heard_at is None else now - self._heard_at
        return self._next_sample / self._rate_hz + max(self._backlog_bytes, 0) / self._bytes_per_s + since_s

    @property
    def is_radio(self) -> bool:
        """Whether the sender has kept to the clock, or to two or four times its speed, and so should never end."""
        return self._source.pace == "sender" and (self._pacing.is_steady or self._meter.is_wrong_width)

    @property
    def max_bytes(self) -> int:
        """How much may be queued before the sender is made to wait."""
        # A radio's start-up backlog looks like a piped file, and must not be held back until that is sure.
        is_file = self._source.pace == "reader" or self._pacing.is_file
        return _READ_AHEAD_BYTES if is_file else MAX_QUEUE_BYTES

    def held_until(self, now: float) -> None:
        """Take note that the reader waited for room in the queue, which is no fault of the source."""
        self._heard_at = now
        self._meter.restart()

    def take(self, item: Item, now: float, queued_bytes: int) -> list[Admitted | Notice]:
        """Return what to queue for an item that arrived at `now`: notices, and its chunk unless that is dropped."""
        name = self._source.name
        if isinstance(item, Chunk):
            return self._take_chunk(item, now, queued_bytes)
        if isinstance(item, StartupBacklog):
            self._pacing.add(item.sent_bytes / self._bytes_per_s, item.waited_s)
            self._backlog_bytes = self._extra_queue_bytes = item.kept_bytes
            return []
        if isinstance(item, Settling):
            notices = self._check_speed(item.samples, now, queued_bytes)
            notices += self._keep_time(item.samples, now, leftover=False)
            self._next_sample += item.samples
            return [*notices]
        if isinstance(item, Missing):
            self._skipped += item.samples
            return [] if self._in_outage else [*self._missing.seen(now, f"{name}: the sender skipped samples", _CALM_S)]
        self._in_outage |= item.certain or self._pacing.is_steady
        return [*self._input.seen(now, f"{name}: {item.cause}", pending_s=self._outage_s(now))]

    def finish(self, now: float, failure: str | None = None) -> list[Notice]:
        """End the open troubles. `failure` says why the source ended, if it should not have; that stays open."""
        self._lose(round(self._outage_s(now) * self._rate_hz), self._input)
        self._in_outage = False
        ended = f"{self._source.name} ended"
        if failure:
            last = [replace(notice, fatal=True) for notice in self._input.seen(now, failure)]
        else:
            last = self._input.end(ended)
        return self._missing.end(ended) + self._overload.end("The overload ended with the stream") + last

    def _take_chunk(self, chunk: Chunk, now: float, queued_bytes: int) -> list[Admitted | Notice]:
        count = len(chunk.raw) // self._source.sample_type.sample_bytes
        self._check_type(chunk)
        items: list[Admitted | Notice] = [*self._check_speed(count, now, queued_bytes)]
        items += self._keep_time(count, now, chunk.leftover)
        bad = self._repair(chunk)
        if bad:
            message = f"{self._source.name}: some samples are NaN, infinite or far too large; check --format"
            items += self._missing.seen(now, message, _CALM_S)
        items += self._input.absent(now) + self._missing.absent(now)
        if self._must_drop(len(chunk.raw), queued_bytes):
            self._lose(count, self._overload)
            items += self._overload.seen(now, "The sensor cannot keep up, and drops samples; lower --rate", _CALM_S)
            return items
        items += self._overload.absent(now)
        if bad > _MAX_REPAIR_SHARE * count:
            self._lose(count, self._missing)
            return items
        items.append(Admitted(self._next_sample, chunk, self._blind_samples / self._rate_hz, now))
        self._lose(bad, self._missing)
        self._next_sample += count - bad
        return items

    def _keep_time(self, count: int, now: float, leftover: bool) -> list[Notice]:
        """Advance the stream's clock over the samples that never arrived before these."""
        if leftover and self._heard_at is not None:
            now = min(now, self._heard_at + count / self._rate_hz)
        waited_s = 0.0 if self._heard_at is None else now - self._heard_at
        notices, lost = [], self._skipped
        # No outage is reported if this process was the one that stood still.
        stalled = waited_s > SILENCE_S + count / self._rate_hz and self._source.pace == "sender"
        if stalled and not self._in_outage and self._pacing.is_steady:
            self._in_outage = True
            notices = self._input.seen(now, f"{self._source.name}: no samples arrived for a while")
        if self._in_outage:
            lost = max(lost, round(waited_s * self._rate_hz) - count)
        if self._backlog_bytes > 0:
            self._backlog_bytes -= count * self._source.sample_type.sample_bytes
        elif self._in_outage or stalled:
            self._pacing.add(count / self._rate_hz, 0.0)
        else:
            self._pacing.add((count + lost) / self._rate_hz, waited_s)
        self._lose(lost, self._input if self._in_outage else self._missing)
        self._heard_at, self._in_outage, self._skipped = now, False, 0
        return notices + self._count_shortfall(now)

    def _count_shortfall(self, now: float) -> list[Notice]:
        """Advance the stream's clock over the samples by which a radio lags the wall clock."""
        if self._source.pace != "sender" or not (shortfall_s := self._pacing.take_shortfall_s()):
            return []
        self._lose(round(shortfall_s * self._rate_hz), self._missing)
        span_s, self._whole_since = (self._next_sample - self._whole_since) / self._rate_hz, self._next_sample
        message = f"{self._source.name}: too few samples arrive for the rate; check --rate, --format and the link"
        # A slow leak takes a while to show again, and is not over in the meantime.
        return self._missing.seen(now, message, min(max(2 * span_s, _CALM_S), _LONGEST_CALM_S))

    def _check_speed(self, count: int, now: float, queued_bytes: int) -> list[Notice]:
        """Say once if the sender runs steadily faster than the clock. It may be a slow file, so this is no trouble."""
        waited_s = math.inf if self._heard_at is None else now - self._heard_at
        if self._source.pace != "sender" or waited_s > SILENCE_S or queued_bytes > self.full_bytes:
            self._meter.restart()
            return []
        is_first = self._meter.speed is None
        self._meter.add(count / self._rate_hz, waited_s)
        if not is_first or (speed := self._meter.speed or 0) <= _LEAK:
            return []
        message = f"{self._source.name}: samples arrive {speed:.1f} times as fast as the sample rate calls for"
        return [Notice("fast input", f"{message}; if a radio sends them, check --rate and --format", False)]

    def _check_type(self, chunk: Chunk) -> None:
        """Refuse a stream whose first live blocks are of another sample type, such as bytes of the other sign."""
        # A radio states its own type, which no --format could change.
        if len(self._probe) >= _PROBE_BYTES or self._source.pace == "real time" or isinstance(self._source, Radio):
            return
        words = chunk.raw[: len(chunk.raw) // 16 * 16][-_PROBE_BYTES:].view(np.uint64)
        if (words[1:] == words[:-1]).all():  # a radio may start with constant samples, which suit every type
            return
        self._probe += words.tobytes()
        stated = self._source.sample_type
        if len(self._probe) >= _PROBE_BYTES and (likely := likely_type(np.frombuffer(self._probe, "u1"), stated)):
            cause = f"its samples cannot be {stated.name}: they look like {likely.name}"
            raise InputError(self._source.name, cause, f"Give --format {likely.name}")

    def pressure(self, queued_bytes: int, done_s: float) -> float | None:
        """Return how full the queue is from 0 to 1, if a sender that cannot wait is well ahead of time `done_s`."""
        if self._can_wait or self._next_sample / self._rate_hz - done_s < _BEHIND_S:
            return None
        return min(max(queued_bytes - self._extra_queue_bytes, 0) / self.full_bytes, 1.0)

    @property
    def _can_wait(self) -> bool:
        pace = self._source.pace
        return pace == "reader" or (pace == "sender" and self._pacing.is_ahead(self._full_s / 4) and not self._dropping)

    def _must_drop(self, size: int, queued_bytes: int) -> bool:
        if self._can_wait or self._backlog_bytes > 0:
            return False
        # The start-up backlog lengthens the queue until it has been worked off.
        self._extra_queue_bytes = min(self._extra_queue_bytes, queued_bytes)
        full_bytes = min(self.full_bytes + self._extra_queue_bytes, MAX_QUEUE_BYTES)
        # Once begun, dropping goes on until the queue is all but empty, so that gaps are few.
        self._dropping = queued_bytes > (self.full_bytes // 8 if self._dropping else full_bytes - size)
        return self._dropping

    def _repair(self, chunk: Chunk) -> int:
        """Set samples that are not finite to zero, and count them."""
        stored = self._source.sample_type
        # Recordings and scenes have been checked.
        if stored.kind != "f" or self._source.pace == "real time":
            return 0
        values = stored.values(chunk.raw)
        with np.errstate(invalid="ignore"):
            if values.min() >= -MAX_MAGNITUDE and values.max() <= MAX_MAGNITUDE:
                return 0
            pairs = values.reshape(-1, 2)
            bad = ~(np.abs(pairs) <= MAX_MAGNITUDE).all(axis=1)
        pairs[bad] = 0
        return int(bad.sum())

    def _lose(self, samples: int, trouble: _ThrottledTrouble) -> None:
        self._next_sample += samples
        self._blind_samples += samples
        trouble.lost_s += samples / self._rate_hz

    def _outage_s(self, now: float) -> float:
        return now - self._heard_at if self._in_outage and self._heard_at is not None else 0.0
