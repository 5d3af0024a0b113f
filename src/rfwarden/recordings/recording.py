"""A recording that is read in blocks, and the data types that describe it."""

import hashlib
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from io import BufferedReader
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from rfwarden.core.errors import InputError
from rfwarden.recordings.sample_types import MAX_MAGNITUDE, SampleType
from rfwarden.recordings.storage import open_decompressed

GENERATOR = "rfwarden"
"""The `generator` of annotations that rfwarden wrote and nobody has edited since."""


Origin = Literal["flag", "header", "metadata", "sidecar", "name", "extension", "size"]
"""The kinds of source that can state a recording's sample type, rate, centre or length."""
RATE_RANGE = "between 1 kS/s and 10 GS/s"
MIN_CENTER_HZ = 1e3
"""Anything lower, except 0 for baseband, is megahertz or gigahertz typed without the unit."""
MAX_FREQUENCY_HZ = 1e12
"""The limit in SigMF's schema."""


@dataclass(frozen=True)
class Annotation:
    """A labelled box in time and frequency.

    Samples count from the file's first. Offsets are from the recording's centre frequency at `start_sample`.
    """

    start_sample: int
    sample_count: int
    low_offset_hz: float | None = None
    high_offset_hz: float | None = None
    label: str | None = None
    generator: str | None = None
    comment: str | None = None


@dataclass(frozen=True)
class Description:
    """What one source, such as the flags, a header or the file name, states. A field is None if it does not say."""

    origin: Origin
    sample_type: SampleType | None = None
    sample_rate_hz: float | None = None
    center_frequency_hz: float | None = None
    center_may_be_width: bool = False
    """Whether the centre may really be a bandwidth, as in the name wifi_20MHz."""
    rate_doubt: str | None = None
    """Why the rate is left unknown though the source seems to state one, as a clause."""
    center_doubt: str | None = None


def is_plausible_rate(sample_rate_hz: float) -> bool:
    """Whether a rate is within `RATE_RANGE`. NaN is not."""
    return 1e3 <= sample_rate_hz <= 1e10


@dataclass(frozen=True)
class Origins:
    """Where each of a recording's values came from."""

    format: Origin
    sample_rate_hz: Origin
    center_frequency_hz: Origin | None
    samples: Origin


@dataclass(frozen=True)
class Conflict:
    """A value that was not used, as a source of higher rank states another."""

    field: str
    """The name of a field of `Origins`."""
    origin: Origin
    value: str | float


@dataclass(frozen=True)
class Flaw:
    """Something wrong with a recording that can still be read."""

    kind: Literal["cut off", "gaps", "missing samples", "extra bytes", "rate", "centre"]
    message: str


class Decoded(Protocol):
    """Samples that do not lie in their file as they would in a headerless one, such as a MATLAB variable's."""

    def open(self) -> AbstractContextManager[BufferedReader]:
        """Give the bytes that a headerless file of them would have."""


class Tuning(NamedTuple):
    """What a header states about one chunk, as a `Segment` does."""

    center_frequency_hz: float | None
    lost_samples: int


@dataclass(frozen=True)
class Header:
    """What a container's header states about its samples. Each container's reader returns one."""

    description: Description
    chunks: list[tuple[int, int]]
    """The start and the length, in bytes, of each run of samples that is in the file."""
    lanes: int = 1
    """Numbers stored for each instant: a WAV file's channels."""
    center_frequency_hz: float | None = None
    """Kept apart from `description`, as it ranks below SigMF metadata and the rest of a header ranks above."""
    flaws: tuple[Flaw, ...] = ()
    tunings: list[Tuning] | None = None
    """One for each chunk, if the container records retunes and gaps."""
    type_is_certain: bool = False
    """Whether the type of its numbers cannot be wrong, so that `--format` may only say if they are I and Q."""
    decoded: Decoded | None = None
    """If given, `chunks` count its bytes and not the file's."""


@dataclass(frozen=True, slots=True)
class Segment:
    """A run of samples that are adjacent in the file and share one tuning."""

    start_sample: int
    sample_count: int
    start_byte: int
    """Counted after decompression."""
    center_frequency_hz: float | None
    lost_samples: int = 0
    """The total number of samples missing in the gaps before it."""
    shift_hz: float = 0.0
    """In a clip whose centre is not known, the offset from which these samples were mixed down."""


@dataclass(frozen=True)
class Recording:
    """An opened recording. It holds no open file, and each call of `blocks` reads from the start."""

    path: Path
    """The path as the caller gave it."""
    data_path: Path
    sample_type: SampleType
    sample_rate_hz: float
    segments: tuple[Segment, ...]
    origins: Origins
    annotations: tuple[Annotation, ...] = ()
    metadata_path: Path | None = None
    channels: int = field(default=1, kw_only=True)
    channel: int = field(default=0, kw_only=True)
    """The channel that `blocks` reads, from 0."""
    zip_member: str | None = field(default=None, kw_only=True)
    decoded: Decoded | None = field(default=None, kw_only=True, compare=False, repr=False)
    conflicts: tuple[Conflict, ...] = field(default=(), kw_only=True)
    flaws: tuple[Flaw, ...] = field(default=(), kw_only=True)
    start_time: float | None = field(default=None, kw_only=True)
    """The Unix time of the first sample, if SigMF's core:datetime gives it."""
    is_clip: bool = field(default=False, kw_only=True)
    """Whether it is an alert's clip, whose gaps and retunes follow one emitter."""

    @property
    def frame_bytes(self) -> int:
        """The bytes of one sample of every channel."""
        return self.channels * self.sample_type.sample_bytes

    @property
    def format(self) -> str:
        return self.sample_type.name

    @property
    def is_real(self) -> bool:
        return self.sample_type.is_real

    @property
    def samples(self) -> int:
        return self.segments[-1].start_sample + self.segments[-1].sample_count

    @property
    def duration_s(self) -> float:
        """The length of the stored samples, without any gaps."""
        return self.samples / self.sample_rate_hz

    @property
    def span_s(self) -> float:
        """The time from the first sample to the end of the last, gaps included."""
        return self.time_at(self.samples)

    @property
    def gaps(self) -> list[int]:
        """The first stored sample after each gap."""
        return [b.start_sample for a, b in pairwise(self.segments) if b.lost_samples != a.lost_samples]

    def lost_before_s(self, sample: int) -> float:
        """Return the total length, in seconds, of the gaps before a stored sample."""
        return self.segment_at(sample).lost_samples / self.sample_rate_hz

    def time_at(self, sample: int) -> float:
        """Return the time of a stored sample, in seconds from the first, gaps included."""
        return sample / self.sample_rate_hz + self.lost_before_s(sample)

    def sample_at(self, time_s: float) -> int:
        """Return the stored sample at a time. In a gap, that is the first one after it."""
        count = round(time_s * self.sample_rate_hz)
        after = bisect_right(self.segments, count, key=lambda each: each.start_sample + each.lost_samples)
        segment = self.segments[max(after - 1, 0)]
        return min(count - segment.lost_samples, segment.start_sample + segment.sample_count)

    @property
    def center_frequency_hz(self) -> float | None:
        """The centre frequency at the first sample, or None if it is unknown."""
        return self.center_at(0)

    def center_at(self, sample: int) -> float | None:
        return self.segment_at(sample).center_frequency_hz

    def segment_at(self, sample: int) -> Segment:
        return self.segments[max(bisect_right(self.segments, sample, key=lambda each: each.start_sample) - 1, 0)]

    def part(self, start: int, stop: int) -> "Recording":
        """Return samples `start` to `stop` as a recording of their own, without annotations."""
        segments, lost_before = [], self.segment_at(start).lost_samples
        for each in self.segments:
            first, end = max(each.start_sample, start), min(each.start_sample + each.sample_count, stop)
            if first < end:
                start_byte = each.start_byte + (first - each.start_sample) * self.frame_bytes
                lost = each.lost_samples - lost_before
                tuning_hz, shift_hz = each.center_frequency_hz, each.shift_hz
                segments.append(Segment(first - start, end - first, start_byte, tuning_hz, lost, shift_hz))
        return replace(self, segments=tuple(segments), annotations=(), start_time=self.unix_time(self.time_at(start)))

    def unix_time(self, time_s: float) -> float | None:
        """Return the Unix time of a moment that counts from the first sample, or None if the recording is undated."""
        return None if self.start_time is None else self.start_time + time_s

    def content_hash(self) -> str:
        """Return the SHA-256 of the samples as float32, which ignores name and container. Privacy ledgers store it."""
        content = hashlib.sha256()
        for block in self.blocks():
            content.update(block.data)
        return content.hexdigest()

    def blocks(self, block_samples: int = 1 << 18) -> Iterator[NDArray[Any]]:
        """Yield complex64 arrays (float32 if `is_real`) of full scale 1, which the caller may keep or change.

        Every block but the last has `block_samples` samples.
        """
        if block_samples < 1:
            raise ValueError(f"block_samples must be positive, not {block_samples}")
        size = self.sample_type.sample_bytes
        # Plain reads: the pages of a memory map would count as resident, and grow with the file.
        with self.decoded.open() if self.decoded else open_decompressed(self.data_path, self.zip_member) as file:
            for start in range(0, self.samples, block_samples):
                stop = min(start + block_samples, self.samples)
                raw = np.empty((stop - start) * size, np.uint8)
                position = start
                while position < stop:
                    segment = self.segment_at(position)
                    end = min(stop, segment.start_sample + segment.sample_count)
                    part = raw[(position - start) * size : (end - start) * size]
                    file.seek(segment.start_byte + (position - segment.start_sample) * self.frame_bytes)
                    if self.channels == 1:
                        self._fill(file, part)
                    else:
                        self._fill_channel(file, part.reshape(-1, size))
                    position = end
                values = self.sample_type.values(raw)
                if self.sample_type.kind == "f":
                    self._check_floats(values, start)
                yield self.sample_type.samples(values)

    def _fill(self, file: BufferedReader, raw: NDArray[np.uint8]) -> None:
        if file.readinto(raw.data) < raw.size:
            raise InputError(self.data_path, "became shorter while it was being read", "Wait until it is complete")

    def _fill_channel(self, file: BufferedReader, rows: NDArray[np.uint8]) -> None:
        # In pieces, so that memory does not grow with the number of channels.
        step = max(len(rows) // self.channels, 1)
        for piece in np.split(rows, range(step, len(rows), step)):
            frames = np.empty(len(piece) * self.frame_bytes, np.uint8)
            self._fill(file, frames)
            piece[:] = frames.reshape(len(piece), self.channels, -1)[:, self.channel]

    def _check_floats(self, values: NDArray[Any], start_sample: int) -> None:
        # NaN fails both comparisons. Misread integers include signalling NaNs, about which NumPy would warn.
        with np.errstate(invalid="ignore"):
            if values.min() >= -MAX_MAGNITUDE and values.max() <= MAX_MAGNITUDE:
                return
            index = int(np.argmin(np.abs(values) <= MAX_MAGNITUDE))
            value = float(values[index])
        sample = start_sample + index // self.sample_type.values_per_sample
        what = "NaN" if np.isnan(value) else "infinite" if np.isinf(value) else f"{value:.3g}, far too large"
        raise InputError(
            self.data_path,
            f"sample {sample} (at {sample / self.sample_rate_hz:.6f} s) is {what}",
            f"If the samples are not {self.format}, give their type with --format; otherwise the file is damaged",
        )
