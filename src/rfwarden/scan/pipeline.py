"""From samples to detections."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice

from rfwarden.core.arrays import Floats
from rfwarden.core.burst import Burst
from rfwarden.core.errors import InputError
from rfwarden.core.labels import Kind
from rfwarden.core.units import format_hertz
from rfwarden.dsp.front_end import BurstFrontEnd, WindowFrontEnd
from rfwarden.dsp.windows import WINDOW_SAMPLES
from rfwarden.model.recogniser import Recogniser, Verdict
from rfwarden.recordings import Recording
from rfwarden.scan.engine import BATCH, Described, Engine
from rfwarden.scan.stream import OnBlock, Stream


@dataclass(frozen=True)
class Detection:
    burst: Burst
    verdict: Verdict
    frequency_hz: float | None = None
    """None where the recording's centre is not known."""
    kind: Kind | None = None
    """That of its label; None for an unknown emitter."""
    signature: Floats | None = field(default=None, compare=False, repr=False)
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
    """Every burst in the recording, with its verdict, in constant memory. Times include the recording's gaps."""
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
    return (detection for batch in described(stream, recogniser) for detection in detections(batch))


def detections(batch: Described) -> Iterator[Detection]:
    verdicts = batch.recogniser.joint_verdicts(batch.member_features)
    for burst, verdict, signature, partial, sliced in zip(
        batch.bursts, verdicts, batch.features.signature, batch.partial, batch.sliced, strict=True
    ):
        kind = None if verdict.label is None else batch.recogniser.kind(verdict.label)
        yield Detection(burst, verdict, None, kind, signature, partial, sliced=sliced)


def checked_stream(
    recording: Recording, front_end: BurstFrontEnd | WindowFrontEnd, on_block: OnBlock | None = None
) -> Stream:
    """The recording's stream, if the front end can read it."""
    stream = Stream.of(recording, on_block)
    if isinstance(front_end, WindowFrontEnd):
        if stream.sample_rate_hz != front_end.sample_rate_hz:
            cause = f"is not at {format_hertz(front_end.sample_rate_hz)}, the one rate of this paper-recipe model"
            raise InputError(recording.path, cause, "Resample it, or use the default recipe, which takes any rate")
        if recording.samples < WINDOW_SAMPLES * (1 + recording.is_real):
            raise InputError(recording.path, "is shorter than a window of the paper's recipe", "Use the default recipe")
    return stream


def described(stream: Stream, recogniser: Recogniser) -> Iterator[Described]:
    """The stream's bursts and their features, in order."""
    if isinstance(recogniser.model.manifest.front_end, WindowFrontEnd):
        each = stream.windows()
        while batch := list(islice(each, BATCH)):
            bursts = [replace(burst, offset_hz=stream.offset_hz) for burst, _ in batch]
            features, none = recogniser.features([example for _, example in batch]), [False] * len(batch)
            yield Described(bursts, [features], none, none, recogniser)
        return
    with Engine(stream.sample_rate_hz, stream.offset_hz, recogniser) as engine:
        for start_s, blocks in stream.runs():
            if start_s:
                yield from engine.finish(start_s)
            for block in blocks:
                yield from engine.feed(block)
        yield from engine.finish()
