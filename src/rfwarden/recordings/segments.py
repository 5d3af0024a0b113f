"""Laying a recording's captures over the bytes of its file."""

from collections.abc import Sequence
from pathlib import Path

from rfwarden.core.errors import InputError
from rfwarden.recordings.metadata import Capture
from rfwarden.recordings.recording import Segment
from rfwarden.recordings.sample_types import SampleType


def count_samples(path: Path, data_bytes: int, sample_type: SampleType, channels: int) -> int:
    if data_bytes <= 0:
        raise InputError(path, "is cut off: it holds no samples beyond its headers", "Record or copy it again")
    size = channels * sample_type.sample_bytes
    samples, spare = divmod(data_bytes, size)
    if spare:
        raise InputError(
            path,
            f"is cut off or not {sample_type.name}: its last sample has {spare} of {size} bytes",
            "Copy it again, or give the right type with --format",
        )
    return samples


def lay_out(
    path: Path, captures: Sequence[Capture], first_index: int, samples: int, sample_bytes: int
) -> tuple[Segment, ...]:
    """One segment for each of the sorted `captures`, whose indices count from `first_index`."""
    starts = [max(capture.sample_start - first_index, 0) for capture in captures]
    if starts[-1] > samples:
        raise InputError(
            path,
            f"is cut off: it ends at sample {samples}, but a capture starts at {starts[-1]}",
            "Copy it again, or remove that capture from its metadata",
        )
    # Samples before the first capture are taken to share its tuning.
    segments = [Segment(0, starts[0], 0, captures[0].frequency)]
    header_bytes = 0
    for capture, start, stop in zip(captures, starts, [*starts[1:], samples], strict=True):
        header_bytes += capture.header_bytes
        segments.append(Segment(start, stop - start, header_bytes + start * sample_bytes, capture.frequency))
    return tuple(segment for segment in segments if segment.sample_count)
