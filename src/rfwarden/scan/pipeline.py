"""From a recording to detections: its samples as a stream of IQ, then each burst with its verdict."""

import logging
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import groupby, islice, pairwise, tee
from typing import Any, TypeVar

from numpy.typing import NDArray

from rfwarden.core.arrays import Samples
from rfwarden.core.errors import InputError
from rfwarden.core.text import format_hertz, printable
from rfwarden.dsp.bursts import Burst, BurstSegment
from rfwarden.dsp.detector import Detector
from rfwarden.dsp.features.downconversion import Baseband, RealToComplex, down_convert, refined, to_baseband
from rfwarden.dsp.features.front_end import WINDOW_SAMPLES, BurstFrontEnd, Example, WindowFrontEnd, windows
from rfwarden.dsp.levels import LevelMeter
from rfwarden.identity import Identity
from rfwarden.identity.decoder import Decoder
from rfwarden.model.recogniser import Recogniser
from rfwarden.recordings import Recording
from rfwarden.recordings.clips import as_on_air
from rfwarden.scan.broadcast_labels import identified
from rfwarden.scan.decoding import DECODERS, Decoding
from rfwarden.scan.detection import Detection as Detection
from rfwarden.scan.detection import Recognised
from rfwarden.scan.engine import Engine, Found, Pool, detectors_by_tuning
from rfwarden.scan.inference import BATCH, FeatureBatch, Inference
from rfwarden.scan.verdicts import ScoredTracker

_log = logging.getLogger("rfwarden.recordings")
_Result = TypeVar("_Result")

OnBlock = Callable[[NDArray[Any]], object]
"""Called with each block of a recording as it is read: complex64, or float32 if its samples are real."""


@dataclass(frozen=True)
class Stream:
    """A recording's samples as IQ. Its times count the stored samples, and so leave out any gaps."""

    blocks: Iterable[Samples]
    sample_rate_hz: float
    offset_hz: float = 0.0
    """Where the middle of the stream's band lies, from the recording's centre."""
    breaks: Sequence[int] = ()
    """The first sample after each gap or retune, in order."""
    tunings: Sequence[float | None] = ()
    """The centre frequency from the first sample on, and then from each break on. Empty if it is not known."""

    @classmethod
    def of(cls, recording: Recording, on_block: OnBlock | None = None) -> "Stream":
        blocks, rate_hz = _blocks(recording, on_block), recording.sample_rate_hz
        firsts = [
            later
            for earlier, later in pairwise(recording.segments)
            if (later.lost_samples, later.center_frequency_hz, later.shift_hz)
            != (earlier.lost_samples, earlier.center_frequency_hz, earlier.shift_hz)
        ]
        breaks = [each.start_sample for each in firsts]
        tunings = [each.center_frequency_hz for each in (*recording.segments[:1], *firsts)]
        if not recording.is_real:
            return cls(blocks, rate_hz, 0.0, breaks, tunings)
        return cls(_as_complex(blocks), rate_hz / 2, rate_hz / 4, [-(-each // 2) for each in breaks], tunings)

    def runs(self) -> Iterator[tuple[float, Iterator[Samples]]]:
        """Yield the start time and the blocks of each run of samples between breaks. Read each run before the next."""
        for first, pieces in groupby(self._split_at_breaks(), key=lambda piece: piece[0]):
            yield first / self.sample_rate_hz, (block for _, block in pieces)

    def tuning_at(self, time_s: float) -> float | None:
        return self.tunings[bisect_right(self.breaks, round(time_s * self.sample_rate_hz))] if self.tunings else None

    def _split_at_breaks(self) -> Iterator[tuple[int, Samples]]:
        """Yield the samples in pieces, each with the first sample of its run."""
        position, breaks = 0, self.breaks
        for block in self.blocks:
            while len(block):
                passed = bisect_right(breaks, position)
                count = min(len(block), breaks[passed] - position) if passed < len(breaks) else len(block)
                yield breaks[passed - 1] if passed else 0, block[:count]
                block, position = block[count:], position + count

    def segments(self) -> Iterator[list[BurstSegment]]:
        """Yield the bursts of each stretch of the stream, as soon as they are complete. None spans a break."""
        detectors = detectors_by_tuning(self.sample_rate_hz)
        for start_s, blocks in self.runs():
            for detected in _detected(blocks, detectors(self.tuning_at(start_s))):
                yield [replace(segment, burst=_delayed(segment.burst, start_s)) for segment in detected]

    def windows(self, front_end: WindowFrontEnd) -> Iterator[tuple[Burst, Example]]:
        """Yield each whole window with its example. None spans a break."""
        for start_s, blocks in self.runs():
            for window, example in windows(blocks, front_end):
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


def scan_recording(
    recording: Recording, recogniser: Recogniser, on_block: OnBlock | None = None
) -> Iterator[Detection]:
    """Yield every burst in the recording with its track, and with the label that its emitter's verdict gives it.

    Memory is constant. Times include the recording's gaps.
    """
    return (detection for detection, _ in recognise_recording(as_on_air(recording), recogniser, on_block))


def recognise_recording(
    recording: Recording, recogniser: Recogniser, on_block: OnBlock | None = None, tracker: ScoredTracker | None = None
) -> Iterator[Recognised]:
    """Yield the detections of `scan_recording` with their samples. A `tracker` that is given has the tracks."""
    tracker = tracker or ScoredTracker(recogniser.model.manifest.calibration)
    return tracker.settle(match_recording(recording, recogniser, on_block))


def match_recording(
    recording: Recording, recogniser: Recogniser, on_block: OnBlock | None = None
) -> Iterator[Recognised]:
    """Yield every burst in the recording with its waveform's match and any identity. Times include the gaps."""
    stream = checked_stream(recording, recogniser.model.manifest.front_end, on_block)
    for detection, subband in _match_stream(stream, recogniser, DECODERS):
        burst, reception = detection.burst, detection.reception
        segment = recording.segment_at(round(burst.start_s * recording.sample_rate_hz))
        lost_s, shift_hz = segment.lost_samples / recording.sample_rate_hz, segment.shift_hz
        if lost_s or shift_hz:
            burst = replace(burst, start_s=burst.start_s + lost_s, offset_hz=burst.offset_hz + shift_hz)
            reception = reception and reception._replace(
                low_hz=reception.low_hz + shift_hz,
                high_hz=reception.high_hz + shift_hz,
                since_s=reception.since_s + lost_s,
            )
            yield replace(detection, burst=burst, reception=reception), subband
        else:
            yield detection, subband


def scan_stream(stream: Stream, recogniser: Recogniser, decoders: Sequence[Decoder] = ()) -> Iterator[Detection]:
    """Yield every burst in the stream with the match of its waveform alone, and with no track.

    With `decoders`, such as `scan.decoding.DECODERS`, a drone's broadcast also has its identity.

    >>> import numpy as np
    >>> from rfwarden.model.recogniser import bundled_recogniser
    >>> samples = np.random.default_rng(0).normal(0, 0.01, 200_000).astype(np.float32).view(np.complex64)
    >>> samples[40_000:50_000] += np.exp(2j * np.pi * 0.1 * np.arange(10_000))
    >>> [found] = scan_stream(Stream([samples], 1e6), bundled_recogniser())
    >>> round(found.burst.start_s, 2), round(found.burst.offset_hz, -3), found.verdict.label
    (0.04, 100000.0, None)
    """
    return (detection for detection, _ in _match_stream(stream, recogniser, decoders))


def _match_stream(stream: Stream, recogniser: Recogniser, decoders: Sequence[Decoder]) -> Iterator[Recognised]:
    if isinstance(recogniser.model.manifest.front_end, WindowFrontEnd):
        return ((detection, None) for detection in _identified_windows(stream, recogniser, decoders))
    return run_engine(stream, Inference(recogniser, stream.offset_hz, decoders=decoders).detections)


def _identified_windows(stream: Stream, recogniser: Recogniser, decoders: Sequence[Decoder]) -> Iterator[Detection]:
    """Yield the band's windows. The detector runs beside them, and a packet's identity goes to the next free one."""
    if not decoders:
        yield from _window_detections(stream, recogniser)
        return
    decoding, (for_windows, for_packets) = Decoding(decoders, stream.offset_hz), tee(stream.blocks)

    def decode(found: Found, pool: Pool) -> list[tuple[float, list[tuple[float, Identity]]]]:
        found, identities = decoding.identify(found, pool)
        heard = [(found.origin_s + found.segments[place].burst.start_s, each) for place, each in identities.items()]
        return [(found.settled_s, heard)]

    strides = run_engine(replace(stream, blocks=for_packets), decode)
    settled_s, waiting = 0.0, deque[tuple[float, Identity]]()
    for window in _window_detections(replace(stream, blocks=for_windows), recogniser):
        while settled_s < window.burst.end_s and (stride := next(strides, None)):
            settled_s = stride[0]
            waiting.extend(stride[1])
        is_due = waiting and waiting[0][0] < window.burst.end_s
        yield identified(window, waiting.popleft()[1], recogniser) if is_due else window


def _window_detections(stream: Stream, recogniser: Recogniser) -> Iterator[Detection]:
    for batch in feature_batches(stream, recogniser):
        verdicts = recogniser.verdicts(batch.features)
        for burst, verdict, measured in zip(batch.bursts, verdicts, batch.features.measured, strict=True):
            centre_hz, kind = stream.tuning_at(burst.start_s), recogniser.kind(verdict.label) if verdict.label else None
            yield Detection(burst, verdict, None if centre_hz is None else centre_hz + burst.offset_hz, kind, measured)


def checked_stream(
    recording: Recording, front_end: BurstFrontEnd | WindowFrontEnd, on_block: OnBlock | None = None
) -> Stream:
    """Return the recording's stream, or raise `InputError` if the front end cannot read it."""
    stream = Stream.of(recording, on_block)
    if isinstance(front_end, WindowFrontEnd):
        if stream.sample_rate_hz != front_end.sample_rate_hz:
            own, needed = format_hertz(stream.sample_rate_hz), format_hertz(front_end.sample_rate_hz)
            cause = f"is sampled at {own}, and this model of whole windows takes only {needed}"
            raise InputError(recording.path, cause, "Resample it, or use a model of the default recipe")
        if recording.samples < WINDOW_SAMPLES * (1 + recording.is_real):
            cause = f"is shorter than one of this model's windows, which have {WINDOW_SAMPLES:,} complex samples"
            raise InputError(recording.path, cause, "Record for longer, or use a model of the default recipe")
    return stream


def feature_batches(stream: Stream, recogniser: Recogniser) -> Iterator[FeatureBatch]:
    """Yield the stream's bursts and their features, in order."""
    if isinstance(front_end := recogniser.model.manifest.front_end, WindowFrontEnd):
        each = stream.windows(front_end)
        while batch := list(islice(each, BATCH)):
            bursts = [replace(burst, offset_hz=stream.offset_hz) for burst, _ in batch]
            yield FeatureBatch(bursts, [recogniser.features([example for _, example in batch])])
    else:
        yield from run_engine(stream, Inference(recogniser, stream.offset_hz).feature_batches)


def run_engine(stream: Stream, infer: Callable[[Found, Pool], Sequence[_Result]]) -> Iterator[_Result]:
    """Yield what `infer` makes of the stream's bursts, in order."""
    with Engine(stream.sample_rate_hz, infer) as engine:
        try:
            for start_s, blocks in stream.runs():
                engine.restart(start_s, stream.tuning_at(start_s))
                for block in blocks:
                    yield from engine.feed(block)
        except InputError:  # what comes out before a damaged sample must not depend on timing
            yield from engine.drain()
            raise
        yield from engine.finish()
