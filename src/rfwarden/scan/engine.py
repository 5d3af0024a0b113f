"""The one streaming pipeline: this thread searches, while another process names what it found."""

import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Self

from rfwarden.core.arrays import Samples
from rfwarden.core.burst import Burst
from rfwarden.core.heap import keep_heap
from rfwarden.dsp.catch import Catch
from rfwarden.dsp.detector import Detector
from rfwarden.dsp.snippet import Snippet, cut_out
from rfwarden.model.gallery import Features
from rfwarden.model.recogniser import Recogniser
from rfwarden.scan.naming import Assistant, Batch, Cut, describe

BATCH = 8
_MOST_WAITING = 8  # batches; past that, the searching thread helps with the naming
_EDGE = 0.46  # of the rate, from the centre: beyond it a receiver's filter cuts into a burst
_WORTH_A_PROCESS_S = 0.4  # of naming; starting one takes a second of the other core
_WORTH_A_PROCESS = 1 / 3  # of the time so far; it also takes 150 MB


@dataclass(frozen=True)
class Described:
    bursts: list[Burst]
    member_features: list[Features]
    """For each of the recogniser's members."""
    partial: list[bool]
    """Whether each may be only a part of a transmission."""
    sliced: list[bool]
    """Whether each is wide and runs off the band."""
    recogniser: Recogniser
    """The one that made the features."""
    snippets: tuple[Snippet, ...] = ()
    """The samples of each burst; none in the paper's recipe."""

    @property
    def features(self) -> Features:
        """Those of the recogniser's own model."""
        return self.member_features[0]


@dataclass
class _Job:
    cuts: list[Cut]
    recogniser: Recogniser
    origin_s: float
    batch: Future[Batch | None] | Batch | None = None


class Engine:
    """Gives each burst once, in the detector's order. Which process names it makes no difference."""

    def __init__(self, sample_rate_hz: float, offset_hz: float, recogniser: Recogniser) -> None:
        keep_heap()
        self.recogniser = recogniser
        """May be replaced between blocks."""
        self._rate_hz = sample_rate_hz
        self._offset_hz = offset_hz
        self._detector, self._origin_s = Detector(sample_rate_hz), 0.0
        self._jobs: deque[_Job] = deque()
        self._courier = ThreadPoolExecutor(1)
        self._assistant: Assistant | None = None
        self._started: Future[Batch | None] | None = None
        self._naming_s = 0.0
        self._began = time.perf_counter()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._assistant:
            self._assistant.stop()
        self._courier.shutdown(cancel_futures=True)
        if self._assistant:
            self._assistant.close()

    @property
    def settled_s(self) -> float:
        """No burst that is still to come starts much before this."""
        waiting = (job.origin_s + job.cuts[0][0].start_s for job in self._jobs)
        return min((self._origin_s + self._detector.settled_s, *waiting))

    def start_assistant(self) -> Future[Batch | None]:
        """Otherwise it starts once there has been enough to do. The future is done when it is ready."""
        if self._started is None:
            self._assistant = Assistant()
            self._started = self._courier.submit(self._assistant.describe, [], self._rate_hz, self.recogniser)
        return self._started

    def feed(self, block: Samples) -> Iterator[Described]:
        """Take the next samples, and give what is ready."""
        self._queue(self._detector.feed(block))
        return self._ready(_MOST_WAITING)

    def poll(self) -> Iterator[Described]:
        return self._ready(_MOST_WAITING)

    def finish(self, resume_at_s: float = 0.0) -> Iterator[Described]:
        """Give all that is left. Any further samples belong to a new stream, which begins at `resume_at_s`."""
        self._queue(self._detector.finish())
        self._detector, self._origin_s = Detector(self._rate_hz), resume_at_s
        return self._ready(0)

    def _queue(self, catches: list[Catch]) -> None:
        for first in range(0, len(catches), BATCH):
            job = _Job(
                [(each.burst, cut_out(each)) for each in catches[first : first + BATCH]],
                self.recogniser,
                self._origin_s,
            )
            if self._assistant and self._started and self._started.done():
                job.batch = self._courier.submit(self._assistant.describe, job.cuts, self._rate_hz, job.recogniser)
            self._jobs.append(job)

    def _ready(self, most_waiting: int) -> Iterator[Described]:
        while self._jobs:
            job = self._jobs[0]
            if isinstance(job.batch, Future) and not job.batch.done():
                if len(self._jobs) <= most_waiting:
                    return
                # Rather than wait, take over the last one that the assistant has not begun.
                if last := next(
                    (j for j in reversed(self._jobs) if isinstance(j.batch, Future) and j.batch.cancel()), None
                ):
                    last.batch = self._describe(last)
                    continue
            self._jobs.popleft()
            bursts, features = (job.batch.result() if isinstance(job.batch, Future) else job.batch) or self._describe(
                job
            )
            placed = [
                replace(b, start_s=job.origin_s + b.start_s, offset_hz=b.offset_hz + self._offset_hz) for b in bursts
            ]
            partial, sliced = list(map(self._is_partial, job.cuts)), [self._is_sliced(box) for box, _ in job.cuts]
            yield Described(placed, features, partial, sliced, job.recogniser, tuple(cut for _, cut in job.cuts))

    def _is_partial(self, cut: Cut) -> bool:
        box, snippet = cut
        return (self._is_at_edge(box) and not self._is_sliced(box)) or snippet.context.crowd > 0

    def _is_sliced(self, box: Burst) -> bool:
        return self._is_at_edge(box) and box.bandwidth_hz >= _EDGE * self._rate_hz

    def _is_at_edge(self, box: Burst) -> bool:
        return max(-box.low_hz, box.high_hz) > _EDGE * self._rate_hz

    def _describe(self, job: _Job) -> Batch:
        began = time.perf_counter()
        batch = describe(job.cuts, self._rate_hz, job.recogniser)
        self._naming_s += time.perf_counter() - began
        if self._naming_s > max(_WORTH_A_PROCESS_S, _WORTH_A_PROCESS * (began - self._began)):
            self.start_assistant()
        return batch
