"""From samples to detections."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice

from rfwarden.core.arrays import Floats
from rfwarden.core.burst import Burst
from rfwarden.core.errors import InputError
from rfwarden.core.units import format_hertz
from rfwarden.dsp.catch import Catch
from rfwarden.dsp.front_end import BurstFrontEnd, Example, WindowFrontEnd
from rfwarden.dsp.windows import WINDOW_SAMPLES, windows
from rfwarden.model.gallery import Features
from rfwarden.model.recogniser import Recogniser, Verdict
from rfwarden.recordings import Recording
from rfwarden.scan.stream import Stream

BATCH = 8
_WORKERS = 2

Batch = tuple[list[Burst], Features]


@dataclass(frozen=True)
class Detection:
    burst: Burst
    verdict: Verdict
    frequency_hz: float | None = None
    """None where the recording's centre is not known."""
    drone: bool = False
    """Whether its label is one of the model's drone links."""
    signature: Floats | None = field(default=None, compare=False, repr=False)
    """(features,) as the model's front end measured them."""


def scan_recording(recording: Recording, recogniser: Recogniser) -> Iterator[Detection]:
    """Every burst in the recording, with its verdict, in constant memory."""
    for detection in scan_stream(checked_stream(recording, recogniser.model.manifest.front_end), recogniser):
        centre_hz = recording.center_at(round(detection.burst.start_s * recording.sample_rate_hz))
        yield detection if centre_hz is None else replace(detection, frequency_hz=centre_hz + detection.burst.offset_hz)


def scan_stream(stream: Stream, recogniser: Recogniser) -> Iterator[Detection]:
    drones = recogniser.model.manifest.drones
    for bursts, features in feature_batches(stream, recogniser):
        for burst, verdict, signature in zip(bursts, recogniser.verdicts(features), features.signature, strict=True):
            yield Detection(burst, verdict, drone=verdict.label in drones, signature=signature)


def checked_stream(recording: Recording, front_end: BurstFrontEnd | WindowFrontEnd) -> Stream:
    """The recording's stream, if the front end can read it."""
    stream = Stream.of(recording)
    if isinstance(front_end, WindowFrontEnd):
        if stream.sample_rate_hz != front_end.sample_rate_hz:
            cause = f"is not at {format_hertz(front_end.sample_rate_hz)}, the one rate of this paper-recipe model"
            raise InputError(recording.path, cause, "Resample it, or use the default recipe, which takes any rate")
        if recording.samples < WINDOW_SAMPLES * (1 + recording.is_real):
            raise InputError(recording.path, "is shorter than a window of the paper's recipe", "Use the default recipe")
    return stream


def feature_batches(stream: Stream, recogniser: Recogniser) -> Iterator[Batch]:
    """Bursts and their features, in order. Workers describe one stretch while the next is searched."""
    pending: deque[Future[Batch]] = deque()
    with ThreadPoolExecutor(_WORKERS) as workers:
        for jobs in _jobs(stream, recogniser):
            earlier = len(pending)
            pending.extend(workers.submit(job) for job in jobs)
            # A waiting burst keeps its whole stretch of samples alive, so only one stretch may wait.
            for _ in range(earlier):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _jobs(stream: Stream, recogniser: Recogniser) -> Iterator[list[Callable[[], Batch]]]:
    front_end = recogniser.model.manifest.front_end
    if isinstance(front_end, WindowFrontEnd):
        each = ((replace(b, offset_hz=stream.offset_hz), e) for b, e in windows(stream.blocks, stream.sample_rate_hz))
        while batch := list(islice(each, 4 * BATCH)):
            yield [
                partial(_features, batch[first : first + BATCH], recogniser) for first in range(0, len(batch), BATCH)
            ]
        return

    def describe(catches: Sequence[Catch]) -> Batch:
        measured = map(stream.measure, catches)
        return _features([(burst, front_end.example(baseband)) for burst, baseband in measured], recogniser)

    for catches in stream.catches():
        yield [partial(describe, catches[first : first + BATCH]) for first in range(0, len(catches), BATCH)]


def _features(described: Sequence[tuple[Burst, Example]], recogniser: Recogniser) -> Batch:
    return [burst for burst, _ in described], recogniser.features([example for _, example in described])
