"""Which samples go into the queue, and when they were taken. It has no thread and reads no clock."""

from dataclasses import dataclass

import numpy as np

from rfwarden.dsp.detector import STRIDE_S, STRIDE_SAMPLES
from rfwarden.live.events import Notice
from rfwarden.live.sources.pace import Pace
from rfwarden.live.sources.source import SILENCE_S, Chunk, Missing, Outage, Source
from rfwarden.live.sources.trouble import Trouble
from rfwarden.recordings.recording import MAX_MAGNITUDE

MAX_QUEUE_BYTES = 64_000_000
_QUEUE_S = 0.5
_CALM_S = 5.0
# Up to this share of a block is set to zero, which spares the detector a restart.
_MAX_REPAIR_SHARE = 0.01


@dataclass(frozen=True)
class Admitted:
    first_sample: int
    chunk: Chunk


class Gate:
    def __init__(self, source: Source) -> None:
        self._source, self._rate_hz = source, source.sample_rate_hz
        bytes_per_s = self._rate_hz * source.sample_type.sample_bytes
        # The detector works on a stride at once, and the queue has to last while it does.
        wanted_s = max(_QUEUE_S, min(STRIDE_S, STRIDE_SAMPLES / self._rate_hz))
        block_bytes = source.block_samples * source.sample_type.sample_bytes
        self.full_bytes = min(max(round(wanted_s * bytes_per_s), 4 * block_bytes), MAX_QUEUE_BYTES)
        self._full_s = self.full_bytes / bytes_per_s
        self._pace = Pace(bytes_per_s)
        self._input = Trouble("source", f"{source.name}: samples are arriving")
        self._overload = Trouble("overload", "Keeping up again")
        self._next = self._blind = self._skipped = 0
        self._heard_at: float | None = None
        self._out = self._dropping = False

    def blind_s(self, now: float) -> float:
        """With the outage that is going on."""
        return self._blind / self._rate_hz + self._outage_s(now)

    def held_until(self, now: float) -> None:
        """The reader waited for room in the queue, which is no fault of the source."""
        self._heard_at = now

    def take(self, item: Chunk | Missing | Outage, now: float, queued_bytes: int) -> list[Admitted | Notice]:
        name = self._source.name
        if isinstance(item, Chunk):
            return self._take_chunk(item, now, queued_bytes)
        if isinstance(item, Missing):
            self._skipped += item.samples
            return [*self._input.seen(now, f"{name}: the sender skipped samples", 0.0 if self._out else _CALM_S)]
        self._out |= item.certain or self._pace.is_steady
        return [*self._input.seen(now, f"{name}: {item.cause}", pending_s=self._outage_s(now))]

    def finish(self, now: float) -> list[Notice]:
        self._lose(round(self._outage_s(now) * self._rate_hz), self._input)
        self._out = False
        return self._input.end(f"{self._source.name} ended") + self._overload.end("The overload ended with the stream")

    def _take_chunk(self, chunk: Chunk, now: float, queued_bytes: int) -> list[Admitted | Notice]:
        count = len(chunk.raw) // self._source.sample_type.sample_bytes
        items: list[Admitted | Notice] = [*self._keep_time(count, now, chunk.leftover)]
        bad = self._repair(chunk)
        if bad:
            message = f"{self._source.name}: some samples are not finite or far too large; check --format"
            items += self._input.seen(now, message, _CALM_S)
        items += self._input.absent(now)
        if self._must_drop(len(chunk.raw), queued_bytes):
            self._lose(count, self._overload)
            return [
                *items,
                *self._overload.seen(now, "Cannot keep up, so samples are dropped; lower the rate", _CALM_S),
            ]
        items += self._overload.absent(now)
        if bad > _MAX_REPAIR_SHARE * count:
            self._lose(count, self._input)
            return items
        items.append(Admitted(self._next, chunk))
        self._lose(bad, self._input)
        self._next += count - bad
        return items

    def _keep_time(self, count: int, now: float, leftover: bool) -> list[Notice]:
        """Step over whatever never arrived before these samples."""
        if leftover and self._heard_at is not None:
            now = min(now, self._heard_at + count / self._rate_hz)
        waited_s = 0.0 if self._heard_at is None else now - self._heard_at
        notices, lost = [], self._skipped
        # No outage is reported if this process was the one that stood still.
        stalled = waited_s > SILENCE_S + count / self._rate_hz and self._source.pace == "sender"
        if stalled and not self._out and self._pace.is_steady:
            self._out = True
            notices = self._input.seen(now, f"{self._source.name}: no samples arrived for a while")
        if self._out:
            lost = max(lost, round(waited_s * self._rate_hz) - count)
        self._pace.add(count / self._rate_hz, 0.0 if self._out or stalled else waited_s)
        self._heard_at, self._out, self._skipped = now, False, 0
        self._lose(lost, self._input)
        return notices

    def _must_drop(self, size: int, queued_bytes: int) -> bool:
        pace = self._source.pace
        if pace == "reader" or (pace == "sender" and self._pace.is_ahead(self._full_s / 4) and not self._dropping):
            return False
        # Once begun, dropping goes on until the queue is all but empty, so that gaps are few.
        self._dropping = queued_bytes > (self.full_bytes // 8 if self._dropping else self.full_bytes - size)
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

    def _lose(self, samples: int, trouble: Trouble) -> None:
        self._next += samples
        self._blind += samples
        trouble.lost_s += samples / self._rate_hz

    def _outage_s(self, now: float) -> float:
        return now - self._heard_at if self._out and self._heard_at is not None else 0.0
