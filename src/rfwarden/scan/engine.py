"""The scan engine: a pipeline of threads that takes samples, and gives the results of inference in order.

    caller, who reads -> spectrogram -> search -> inference, which spreads its batches over a pool -> caller

Each stage has a thread and takes the strides in order, so results do not depend on timing. Kernels release the GIL.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Generic, Self, TypeVar

from rfwarden.core.arrays import Samples
from rfwarden.dsp.buffer import SampleBuffer
from rfwarden.dsp.bursts import BurstSegment
from rfwarden.dsp.detect.spectrogram import Stride, stride_samples
from rfwarden.dsp.detector import Detector

_Result = TypeVar("_Result")
_Item = TypeVar("_Item")
_Mapped = TypeVar("_Mapped")

_STRIDES_IN_FLIGHT = 3  # one for each stage; a stride holds 13 bytes for each sample
_INLINE_SAMPLES = 1 << 19  # a stream no longer than this starts no thread for a stage
_LOOKBACK_S = 0.02  # samples kept before any burst, for decoders; the longest Bluetooth packet takes 17 ms
KEPT_TUNINGS = 64  # each holds up to 1.5 MB


def detectors_by_tuning(sample_rate_hz: float, kept: int = KEPT_TUNINGS) -> Callable[[float | None], Detector]:
    """Return a function that gives each centre frequency its own detector, and so its own floor and DC offset.

    Past `kept` tunings, the least recently used one starts afresh.
    """
    return lru_cache(kept)(lambda _: Detector(sample_rate_hz))


class Pool:
    """A thread for each core. They start only when there is work for them."""

    def __init__(self) -> None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        self.threads = ThreadPoolExecutor(cores, "pool")

    def map(self, function: Callable[[_Item], _Mapped], items: Sequence[_Item]) -> Iterable[_Mapped]:
        return self.threads.map(function, items) if len(items) > 1 else map(function, items)


@dataclass(frozen=True)
class Found:
    """What the search found in one stride."""

    segments: list[BurstSegment]
    origin_s: float
    """The stream's time at the last gap or retune, from which the segments' times count."""
    center_frequency_hz: float | None
    duration_s: float
    end_s: float
    """Of the stride, in the stream's time."""
    settled_s: float = 0.0
    """No burst of a later stride starts before this."""
    samples: SampleBuffer = field(default_factory=SampleBuffer, compare=False, repr=False)
    """The stream around the segments, up to the stride's end. Its indices count from the origin."""
    sample_rate_hz: float = 0.0


class _History:
    """The latest blocks of a run of samples."""

    def __init__(self) -> None:
        self._blocks, self._first = deque[Samples](), 0

    def extend(self, blocks: Iterable[Samples], needed_from: int) -> SampleBuffer:
        """Forget the blocks before a sample, add these, and return a buffer that later calls leave alone."""
        while self._blocks and self._first + len(self._blocks[0]) <= needed_from:
            self._first += len(self._blocks.popleft())
        self._blocks.extend(blocks)
        return SampleBuffer(*self._blocks, first=self._first)


class Engine(Generic[_Result]):
    """Runs the detector, and `infer` on what it finds in each stride. An error in any stage is raised to the caller.

    >>> import numpy as np
    >>> samples = np.random.default_rng(0).standard_normal(400_000).view(complex)
    >>> samples[50_000:70_000] += np.exp(2j * np.pi * 0.25 * np.arange(20_000))
    >>> with Engine(1e6, lambda found, _: found.segments) as engine:
    ...     [round(each.burst.start_s, 3) for each in (*engine.feed(samples), *engine.finish())]
    [0.05]
    """

    def __init__(
        self, sample_rate_hz: float, infer: Callable[[Found, Pool], Sequence[_Result]], kept_tunings: int = KEPT_TUNINGS
    ) -> None:
        self._rate_hz, self._infer = sample_rate_hz, infer
        self._detectors = detectors_by_tuning(sample_rate_hz, kept_tunings)
        self._centre_hz: float | None = None
        self._origin_s, self._stride = 0.0, stride_samples(sample_rate_hz)
        self._blocks: list[Samples] = []
        self._history = _History()
        self._samples = self._run_samples = self._submitted = 0  # all; since the origin; and of those, in strides
        self._stages = [ThreadPoolExecutor(1, name) for name in ("spectrogram", "search", "inference")]
        self._pool = Pool()
        self._jobs: deque[tuple[int, Future[tuple[float, Sequence[_Result]]]]] = deque()
        self._in_flight = 0
        self.settled_s = 0.0
        """No burst that is still to come starts before this."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for wait in (False, True):
            for stage in (*self._stages, self._pool.threads):
                stage.shutdown(wait, cancel_futures=True)

    def feed(self, block: Samples) -> Iterator[_Result]:
        """Take the next samples, and yield the results that are ready. It waits only while the pipeline is full."""
        self._samples += len(block)
        while len(block):
            # The spectrogram gives a stride once it has one sample more.
            wanted = self._submitted + self._stride + 1 - self._run_samples
            self._blocks.append(block[:wanted])
            self._run_samples += len(self._blocks[-1])
            if len(block) >= wanted:
                self._submit(self._stride, final=False)
            block = block[wanted:]
            yield from self.poll()

    def restart(self, at_s: float, center_frequency_hz: float | None) -> None:
        """Say that the next samples begin at this time and tuning. No burst spans that point."""
        if self._run_samples:
            self._submit(self._run_samples - self._submitted, final=True)
        self._origin_s, self._centre_hz, self._run_samples, self._submitted = at_s, center_frequency_hz, 0, 0
        self._history = _History()

    def poll(self) -> Iterator[_Result]:
        return self._results(_STRIDES_IN_FLIGHT * self._stride)

    def drain(self) -> Iterator[_Result]:
        """Yield the results of every stride that is complete."""
        return self._results(0)

    def finish(self) -> Iterator[_Result]:
        """Yield the results of all the samples so far."""
        self.restart(self._origin_s + self._run_samples / self._rate_hz, self._centre_hz)
        return self.drain()

    def _submit(self, count: int, final: bool) -> None:
        detector, origin_s, centre_hz = self._detectors(self._centre_hz), self._origin_s, self._centre_hz
        blocks, self._blocks, history = self._blocks, [], self._history
        self._submitted += count
        end_s = origin_s + self._submitted / self._rate_hz

        def transform() -> list[Stride]:
            strides = [stride for block in blocks for stride in detector.spectrogram.feed(block)]
            return strides + detector.spectrogram.finish() if final else strides

        def search(transformed: Callable[[], list[Stride]]) -> Found:
            strides, needed_from = transformed(), round((detector.settled_s - _LOOKBACK_S) * self._rate_hz)
            samples = history.extend((block for stride in strides for block in stride.blocks), needed_from)
            segments = [segment for stride in strides for segment in detector.search(stride)]
            settled_s = end_s if final else origin_s + detector.settled_s
            return Found(segments, origin_s, centre_hz, count / self._rate_hz, end_s, settled_s, samples, self._rate_hz)

        def infer(searched: Callable[[], Found]) -> tuple[float, Sequence[_Result]]:
            found = searched()
            return found.settled_s, self._infer(found, self._pool)

        if self._samples > _INLINE_SAMPLES:
            first, second, third = self._stages
            job = third.submit(infer, second.submit(search, first.submit(transform).result).result)
        else:
            job = Future()
            job.set_result(infer(partial(search, transform)))
        self._jobs.append((count, job))
        self._in_flight += count

    def _results(self, most_in_flight: int) -> Iterator[_Result]:
        while self._jobs and (self._in_flight >= most_in_flight or self._jobs[0][1].done()):
            count, job = self._jobs.popleft()
            self._in_flight -= count
            settled_s, results = job.result()
            yield from results
            self.settled_s = settled_s
