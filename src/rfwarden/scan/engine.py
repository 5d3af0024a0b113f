"""The scan engine: a pipeline of threads that takes samples, and gives the results of inference in order.

    calling thread: spectrogram -> search thread -> inference thread, which spreads its batches over a pool

Each stage takes the strides in order, so the results do not depend on timing. The kernels release the GIL.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from typing import Generic, Self, TypeVar

from rfwarden.core.arrays import Samples
from rfwarden.dsp.bursts import BurstSegment
from rfwarden.dsp.detect.spectrogram import Stride, stride_samples
from rfwarden.dsp.detector import Detector

_Result = TypeVar("_Result")
_Item = TypeVar("_Item")
_Mapped = TypeVar("_Mapped")

_STRIDES_IN_FLIGHT = 3  # one for each stage; a stride holds 13 bytes for each sample
_INLINE_SAMPLES = 1 << 19  # a stream no longer than this starts no thread for a stage
_KEPT_TUNINGS = 64  # each holds up to 1.5 MB


def detectors_by_tuning(sample_rate_hz: float) -> Callable[[float | None], Detector]:
    """Return a function that gives each centre frequency its own detector, and so its own floor and DC offset.

    Past 64 tunings, the least recently used one starts afresh.
    """
    return lru_cache(_KEPT_TUNINGS)(lambda _: Detector(sample_rate_hz))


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
    settled_s: float
    """No later burst starts before this time of the stream."""


class Engine(Generic[_Result]):
    """Runs the detector, and `infer` on what it finds in each stride. An error in any stage is raised to the caller.

    >>> import numpy as np
    >>> samples = np.random.default_rng(0).standard_normal(400_000).view(complex)
    >>> samples[50_000:70_000] += np.exp(2j * np.pi * 0.25 * np.arange(20_000))
    >>> with Engine(1e6, lambda found, _: found.segments) as engine:
    ...     [round(each.burst.start_s, 3) for each in (*engine.feed(samples), *engine.finish())]
    [0.05]
    """

    def __init__(self, sample_rate_hz: float, infer: Callable[[Found, Pool], Sequence[_Result]]) -> None:
        self._rate_hz, self._infer = sample_rate_hz, infer
        self._detectors = detectors_by_tuning(sample_rate_hz)
        self._centre_hz: float | None = None
        self._origin_s, self._run_samples, self._samples = 0.0, 0, 0
        self._searcher, self._inferrer = ThreadPoolExecutor(1, "search"), ThreadPoolExecutor(1, "inference")
        self._pool = Pool()
        self._jobs: deque[tuple[int, Future[tuple[float, Sequence[_Result]]]]] = deque()
        self._in_flight, self._most_in_flight = 0, _STRIDES_IN_FLIGHT * stride_samples(sample_rate_hz)
        self.settled_s = 0.0
        """No burst that is still to come starts before this."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        stages = self._searcher, self._inferrer, self._pool.threads
        for wait in (False, True):
            for stage in stages:
                stage.shutdown(wait, cancel_futures=True)

    def feed(self, block: Samples) -> Iterator[_Result]:
        """Take the next samples, and yield the results that are ready. It waits only while the pipeline is full."""
        self._run_samples += len(block)
        self._samples += len(block)
        for stride in self._detectors(self._centre_hz).spectrogram.feed(block):
            self._submit(stride)
        return self.poll()

    def restart(self, at_s: float, center_frequency_hz: float | None) -> None:
        """Say that the next samples begin at this time and tuning. No burst spans that point."""
        for stride in self._detectors(self._centre_hz).spectrogram.finish() if self._run_samples else ():
            self._submit(stride)
        self._origin_s, self._centre_hz, self._run_samples = at_s, center_frequency_hz, 0

    def poll(self) -> Iterator[_Result]:
        return self._results(self._most_in_flight)

    def drain(self) -> Iterator[_Result]:
        """Yield the results of every stride that is complete."""
        return self._results(-1)

    def finish(self) -> Iterator[_Result]:
        """Yield the results of all the samples so far."""
        self.restart(self._end_s, self._centre_hz)
        return self.drain()

    @property
    def _end_s(self) -> float:
        return self._origin_s + self._run_samples / self._rate_hz

    def _submit(self, stride: Stride) -> None:
        detector, origin_s, centre_hz = self._detectors(self._centre_hz), self._origin_s, self._centre_hz
        end_s, count = self._end_s, sum(map(len, stride.blocks))

        def search() -> Found:
            segments = detector.search(stride)
            return Found(segments, origin_s, centre_hz, end_s if stride.final else origin_s + detector.settled_s)

        def infer(searched: Callable[[], Found]) -> tuple[float, Sequence[_Result]]:
            found = searched()
            return found.settled_s, self._infer(found, self._pool)

        if self._samples > _INLINE_SAMPLES:
            job = self._inferrer.submit(infer, self._searcher.submit(search).result)
        else:
            job = Future()
            job.set_result(infer(search))
        self._jobs.append((count, job))
        self._in_flight += count

    def _results(self, most_in_flight: int) -> Iterator[_Result]:
        while self._jobs and (self._in_flight > most_in_flight or self._jobs[0][1].done()):
            count, job = self._jobs.popleft()
            self._in_flight -= count
            settled_s, results = job.result()
            yield from results
            self.settled_s = settled_s
