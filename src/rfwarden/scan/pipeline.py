"""From a recording to detections: its samples as a stream of IQ, then each burst with its verdict."""

import logging
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import groupby, islice
from typing import Any

from numpy.typing import NDArray

from rfwarden.core.arrays import Floats, Samples
from rfwarden.core.errors import InputError
from rfwarden.core.labels import Kind
from rfwarden.core.text import format_hertz, printable
from rfwarden.dsp.bursts import Burst, BurstSegment
from rfwarden.dsp.detector import Detector
from rfwarden.dsp.features.downconversion import Baseband, RealToComplex, down_convert, refined, to_baseband
from rfwarden.dsp.features.front_end import WINDOW_SAMPLES, BurstFrontEnd, Example, WindowFrontEnd, windows
from rfwarden.dsp.levels import LevelMeter
from rfwarden.model.recogniser import Recogniser, Verdict
from rfwarden.recordings import Recording
from rfwarden.scan.inference import BATCH, Engine, FeatureBatch

_log = logging.getLogger("rfwarden.recordings")

OnBlock = Callable[[NDArray[Any]], object]
"""Called with each block of a recording as it is read: complex64, or float32 if its samples are real."""


@dataclass(frozen=True)
class Stream:
    """A recording's samples as IQ. Its times count the stored samples, and so leave out any gaps."""

    blocks: Iterable[Samples]
    sample_rate_hz: float
    offset_hz: float = 0.0
    """Where the middle of the stream's band lies, from the recording's centre."""
    gaps: Sequence[int] = ()
    """The first sample after each gap, in order."""

    @classmethod
    def of(cls, recording: Recording, on_block: OnBlock | None = None) -> "Stream":
        blocks, rate_hz = _blocks(recording, on_block), recording.sample_rate_hz
        if not recording.is_real:
            return cls(blocks, rate_hz, gaps=recording.gaps)
        return cls(_as_complex(blocks), rate_hz / 2, rate_hz / 4, [-(-gap // 2) for gap in recording.gaps])

    def runs(self) -> Iterator[tuple[float, Iterator[Samples]]]:
        """Yield the start time and the blocks of each run of samples between gaps. Read each run before the next."""
        for first, pieces in groupby(self._split_at_gaps(), key=lambda piece: piece[0]):
            yield first / self.sample_rate_hz, (block for _, block in pieces)

    def _split_at_gaps(self) -> Iterator[tuple[int, Samples]]:
        """Yield the samples in pieces, each with the first sample of its run."""
        position = 0
        for block in self.blocks:
            while len(block):
                passed = bisect_right(self.gaps, position)
                count = min(len(block), self.gaps[passed] - position) if passed < len(self.gaps) else len(block)
                yield self.gaps[passed - 1] if passed else 0, block[:count]
                block, position = block[count:], position + count

    def segments(self) -> Iterator[list[BurstSegment]]:
        """Yield the bursts of each stretch of the stream, as soon as they are complete. None spans a gap."""
        for start_s, blocks in self.runs():
            for detected in _detected(blocks, Detector(self.sample_rate_hz)):
                yield [replace(segment, burst=_delayed(segment.burst, start_s)) for segment in detected]

    def windows(self) -> Iterator[tuple[Burst, Example]]:
        """Yield each whole window of the paper's front end. None spans a gap."""
        for start_s, blocks in self.runs():
            for window, example in windows(blocks, self.sample_rate_hz):
                yield _delayed(window, start_s), example

    def measure(self, segment: BurstSegment) -> tuple[Burst, Baseband]:
        """Down-convert a segment, and return its refined burst and its baseband."""
        baseband = to_baseband(down_convert(segment))
        burst = refined(segment.burst, baseband, self.sample_rate_hz)
        return replace(burst, offset_hz=burst.offset_hz + self.offset_hz), baseband


@contextmanager
def checking_levels(recording: Recording) -> Iterator[LevelMeter]:
    """Give a meter for the recording's blocks, and then log a warning for each fault that it found."""
    meter = LevelMeter(recording.sample_rate_hz)
    yield meter
    for fault, message in meter.warnings().items():
        _log.warning("%s", printable(f"{recording.path}: {message}"), extra={"fault": fault, "path": recording.path})


def _detected(blocks: Iterable[Samples], detector: Detector) -> Iterator[list[BurstSegment]]:
    for block in blocks:
        if detected := detector.feed(block):
            yield detected
    yield detector.finish()


def _delayed(burst: Burst, delay_s: float) -> Burst:
    return replace(burst, start_s=burst.start_s + delay_s)


def _blocks(recording: Recording, on_block: OnBlock | None) -> Iterator[NDArray[Any]]:
    for block in recording.blocks():
        if on_block:
            on_block(block)
        yield block


def _as_complex(blocks: Iterable[NDArray[Any]]) -> Iterator[Samples]:
    converter = RealToComplex()
    for block in blocks:
        yield converter.feed(block)
    yield converter.finish()


@dataclass(frozen=True)
class Detection:
    """A burst and its verdict."""

    burst: Burst
    verdict: Verdict
    frequency_hz: float | None = None
    """None where the recording's centre is not known."""
    kind: Kind | None = None
    """That of its label; None for an unknown emitter."""
    features: Floats | None = field(default=None, compare=False, repr=False)
    """(features,) as the model's front end measured them."""
    partial: bool = False
    """Whether it touches other bursts or the band's edge, and so may be only a part of a transmission."""
    track: int | None = None
    """The emitter that it was given to, once a `Tracker` has seen it."""
    sliced: bool = False
    """Whether it takes about half the band or more and runs off its edge, as a slice of something wider does."""

    @property
    def drone(self) -> bool:
        return self.kind is Kind.DRONE


def scan_recording(
    recording: Recording, recogniser: Recogniser, on_block: OnBlock | None = None
) -> Iterator[Detection]:
    """Yield every burst in the recording with its verdict, in constant memory. Times include the recording's gaps."""
    stream = checked_stream(recording, recogniser.model.manifest.front_end, on_block)
    for detection in scan_stream(stream, recogniser):
        burst = detection.burst
        first = round(burst.start_s * recording.sample_rate_hz)
        centre_hz = recording.center_at(first)
        yield replace(
            detection,
            burst=replace(burst, start_s=burst.start_s + recording.lost_before_s(first)),
            frequency_hz=None if centre_hz is None else centre_hz + burst.offset_hz,
        )


def scan_stream(stream: Stream, recogniser: Recogniser) -> Iterator[Detection]:
    """Yield every burst in the stream with its verdict.

    >>> import numpy as np
    >>> from rfwarden.model.recogniser import bundled_recogniser
    >>> samples = np.random.default_rng(0).normal(0, 0.01, 200_000).astype(np.float32).view(np.complex64)
    >>> samples[40_000:50_000] += np.exp(2j * np.pi * 0.1 * np.arange(10_000))
    >>> [found] = scan_stream(Stream([samples], 1e6), bundled_recogniser())
    >>> round(found.burst.start_s, 2), round(found.burst.offset_hz, -3), found.verdict.label
    (0.04, 100000.0, None)
    """
    return (detection for batch in feature_batches(stream, recogniser) for detection in detections(batch))


def detections(batch: FeatureBatch) -> Iterator[Detection]:
    """Yield each burst of a batch with its verdict."""
    verdicts = batch.recogniser.joint_verdicts(batch.member_features)
    for burst, verdict, measured, partial, sliced in zip(
        batch.bursts, verdicts, batch.features.measured, batch.partial, batch.sliced, strict=True
    ):
        kind = None if verdict.label is None else batch.recogniser.kind(verdict.label)
        yield Detection(burst, verdict, None, kind, measured, partial, sliced=sliced)


def checked_stream(
    recording: Recording, front_end: BurstFrontEnd | WindowFrontEnd, on_block: OnBlock | None = None
) -> Stream:
    """Return the recording's stream, or raise `InputError` if the front end cannot read it."""
    stream = Stream.of(recording, on_block)
    if isinstance(front_end, WindowFrontEnd):
        if stream.sample_rate_hz != front_end.sample_rate_hz:
            cause = f"is not at {format_hertz(front_end.sample_rate_hz)}, the one rate of this paper-recipe model"
            raise InputError(recording.path, cause, "Resample it, or use the default recipe, which takes any rate")
        if recording.samples < WINDOW_SAMPLES * (1 + recording.is_real):
            raise InputError(recording.path, "is shorter than a window of the paper's recipe", "Use the default recipe")
    return stream


def feature_batches(stream: Stream, recogniser: Recogniser) -> Iterator[FeatureBatch]:
    """Yield the stream's bursts and their features, in order."""
    if isinstance(recogniser.model.manifest.front_end, WindowFrontEnd):
        each = stream.windows()
        while batch := list(islice(each, BATCH)):
            bursts = [replace(burst, offset_hz=stream.offset_hz) for burst, _ in batch]
            features, none = recogniser.features([example for _, example in batch]), [False] * len(batch)
            yield FeatureBatch(bursts, [features], none, none, recogniser)
        return
    with Engine(stream.sample_rate_hz, stream.offset_hz, recogniser) as engine:
        for start_s, blocks in stream.runs():
            if start_s:
                yield from engine.finish(start_s)
            for block in blocks:
                yield from engine.feed(block)
        yield from engine.finish()
