"""Streaming detection and inference: samples go in, and batches of bursts with their features come out.

The calling thread detects and down-converts. Inference is limited by the GIL, so once there is enough of it, it runs in
a worker process.
"""

import ctypes
import os
import pickle
import platform
import subprocess
import sys
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

from rfwarden.core.arrays import Samples
from rfwarden.dsp.bursts import Burst, BurstSegment
from rfwarden.dsp.detector import Detector
from rfwarden.dsp.features.downconversion import Baseband, Subband, down_convert, refined, to_baseband
from rfwarden.dsp.features.front_end import BurstFrontEnd, Example
from rfwarden.model.gallery import Features
from rfwarden.model.recogniser import Recogniser

Candidate = tuple[Burst, Subband]
"""The detector's box, and its down-converted samples."""
Batch = tuple[list[Burst], list[Features]]
"""The bursts, and their features for each of the recogniser's members."""


BATCH = 8
_MOST_WAITING = 8  # batches; past that, the detecting thread helps with inference
_EDGE = 0.46  # of the rate, from the centre: beyond it a receiver's filter candidates into a burst
_WORTH_A_PROCESS_S = 0.4  # of inference; starting one takes a second of the other core
_WORTH_A_PROCESS = 1 / 3  # of the time so far; it also takes 150 MB

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


@dataclass(frozen=True)
class FeatureBatch:
    """A batch of measured bursts, and what a verdict on them needs."""

    bursts: list[Burst]
    member_features: list[Features]
    """For each of the recogniser's members."""
    partial: list[bool]
    """Whether each may be only a part of a transmission."""
    sliced: list[bool]
    """Whether each is wide and runs off the band."""
    recogniser: Recogniser
    """The one that made the features."""
    subbands: tuple[Subband, ...] = ()
    """The samples of each burst; none in the paper's recipe."""

    @property
    def features(self) -> Features:
        """The features for the recogniser's own model."""
        return self.member_features[0]


@dataclass
class _Job:
    candidates: list[Candidate]
    recogniser: Recogniser
    origin_s: float
    batch: Future[Batch | None] | Batch | None = None


class Engine:
    """Yields each burst once, in the detector's order, and with the same features in either process."""

    def __init__(self, sample_rate_hz: float, offset_hz: float, recogniser: Recogniser) -> None:
        _keep_heap()
        self.recogniser = recogniser
        """May be replaced between blocks."""
        self._rate_hz = sample_rate_hz
        self._offset_hz = offset_hz
        self._detector, self._origin_s = Detector(sample_rate_hz), 0.0
        self._jobs: deque[_Job] = deque()
        self._sender = ThreadPoolExecutor(1)
        self._worker: InferenceWorker | None = None
        self._started: Future[Batch | None] | None = None
        self._inference_s = 0.0
        self._began = time.perf_counter()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._worker:
            self._worker.stop()
        self._sender.shutdown(cancel_futures=True)
        if self._worker:
            self._worker.close()

    @property
    def settled_s(self) -> float:
        """The time before which no burst that is still to come starts, or not by much."""
        waiting = (job.origin_s + job.candidates[0][0].start_s for job in self._jobs)
        return min((self._origin_s + self._detector.settled_s, *waiting))

    def start_worker(self) -> Future[Batch | None]:
        """Start the worker without waiting for enough work. The future is done when it is ready."""
        if self._started is None:
            self._worker = InferenceWorker()
            self._started = self._sender.submit(self._worker.extract_features, [], self._rate_hz, self.recogniser)
        return self._started

    def feed(self, block: Samples) -> Iterator[FeatureBatch]:
        """Take the next samples, and yield the batches that are ready."""
        self._queue(self._detector.feed(block))
        return self._ready(_MOST_WAITING)

    def poll(self) -> Iterator[FeatureBatch]:
        return self._ready(_MOST_WAITING)

    def finish(self, resume_at_s: float = 0.0) -> Iterator[FeatureBatch]:
        """Yield all that is left. Any further samples belong to a new stream, which begins at `resume_at_s`."""
        self._queue(self._detector.finish())
        self._detector, self._origin_s = Detector(self._rate_hz), resume_at_s
        return self._ready(0)

    def _queue(self, segments: list[BurstSegment]) -> None:
        for first in range(0, len(segments), BATCH):
            job = _Job(
                [(each.burst, down_convert(each)) for each in segments[first : first + BATCH]],
                self.recogniser,
                self._origin_s,
            )
            if self._worker and self._started and self._started.done():
                job.batch = self._sender.submit(
                    self._worker.extract_features, job.candidates, self._rate_hz, job.recogniser
                )
            self._jobs.append(job)

    def _ready(self, most_waiting: int) -> Iterator[FeatureBatch]:
        while self._jobs:
            job = self._jobs[0]
            if isinstance(job.batch, Future) and not job.batch.done():
                if len(self._jobs) <= most_waiting:
                    return
                # Rather than wait, take over the last one that the worker has not begun.
                if last := next(
                    (j for j in reversed(self._jobs) if isinstance(j.batch, Future) and j.batch.cancel()), None
                ):
                    last.batch = self._extract_here(last)
                    continue
            self._jobs.popleft()
            bursts, features = (
                job.batch.result() if isinstance(job.batch, Future) else job.batch
            ) or self._extract_here(job)
            placed = [
                replace(b, start_s=job.origin_s + b.start_s, offset_hz=b.offset_hz + self._offset_hz) for b in bursts
            ]
            subbands = tuple(subband for _, subband in job.candidates)
            partial, sliced = (
                list(map(self._is_partial, job.candidates)),
                [self._is_sliced(box) for box, _ in job.candidates],
            )
            yield FeatureBatch(placed, features, partial, sliced, job.recogniser, subbands)

    def _is_partial(self, candidate: Candidate) -> bool:
        box, subband = candidate
        return (self._is_at_edge(box) and not self._is_sliced(box)) or subband.context.neighbours > 0

    def _is_sliced(self, box: Burst) -> bool:
        return self._is_at_edge(box) and box.bandwidth_hz >= _EDGE * self._rate_hz

    def _is_at_edge(self, box: Burst) -> bool:
        return max(-box.low_hz, box.high_hz) > _EDGE * self._rate_hz

    def _extract_here(self, job: _Job) -> Batch:
        began = time.perf_counter()
        batch = extract_features(job.candidates, self._rate_hz, job.recogniser)
        self._inference_s += time.perf_counter() - began
        if self._inference_s > max(_WORTH_A_PROCESS_S, _WORTH_A_PROCESS * (began - self._began)):
            self.start_worker()
        return batch


def extract_features(candidates: Sequence[Candidate], sample_rate_hz: float, recogniser: Recogniser) -> Batch:
    """Measure each candidate at baseband, and return the refined bursts with their features."""
    basebands = [to_baseband(subband) for _, subband in candidates]
    bursts = [
        refined(burst, baseband, sample_rate_hz) for (burst, _), baseband in zip(candidates, basebands, strict=True)
    ]
    return bursts, member_features(basebands, recogniser)


def member_features(basebands: Sequence[Baseband], recogniser: Recogniser) -> list[Features]:
    """Return the bursts' features for each of the recogniser's members. A front end that two share runs once."""
    examples, features = dict[BurstFrontEnd, list[Example]](), []
    for member in recogniser.members:
        front_end = member.model.manifest.front_end
        assert isinstance(front_end, BurstFrontEnd)
        if front_end not in examples:
            examples[front_end] = [front_end.example(baseband) for baseband in basebands]
        features.append(member.features(examples[front_end]))
    return features


def _keep_heap() -> None:
    """Make glibc keep freed memory. Paging in tens of megabytes for each stride takes a quarter of a quiet scan."""
    if platform.libc_ver()[0] == "glibc":
        library = ctypes.CDLL(None)
        library.mallopt(_MMAP_THRESHOLD, 32 << 20)
        library.mallopt(_TRIM_THRESHOLD, 96 << 20)


class InferenceWorker:
    """A process that runs `extract_features`, until its input ends. It is our own child, so pickles are safe."""

    def __init__(self) -> None:
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        # In a session of its own, so that Ctrl-C reaches only its parent.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment,
            start_new_session=True,
        )
        self._recogniser: Recogniser | None = None

    def extract_features(
        self, candidates: Sequence[Candidate], sample_rate_hz: float, recogniser: Recogniser
    ) -> Batch | None:
        """Return the batch, or None if the process has ended."""
        assert self._process.stdin and self._process.stdout
        models = [] if recogniser is self._recogniser else [each.model for each in recogniser.members]
        try:
            self._process.stdin.write(pickle.dumps((models, candidates, sample_rate_hz)))
            self._process.stdin.flush()
            self._recogniser = recogniser
            return pickle.load(self._process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            return None

    def stop(self) -> None:
        self._process.kill()

    def close(self) -> None:
        with suppress(OSError), self._process:
            self.stop()


def _serve() -> None:
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
        while True:
            models, candidates, sample_rate_hz = pickle.load(sys.stdin.buffer)
            if models:
                recogniser = Recogniser(models[0], *map(Recogniser, models[1:]))
            sys.stdout.buffer.write(
                pickle.dumps(extract_features(candidates, sample_rate_hz, recogniser) if candidates else ())
            )
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()
