"""Laying a recording's captures over the bytes of its file, and over time."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

from rfwarden.core.errors import InputError
from rfwarden.core.units import format_seconds
from rfwarden.recordings.header import Header
from rfwarden.recordings.metadata import Capture, Metadata
from rfwarden.recordings.recording import Flaw, Segment
from rfwarden.recordings.storage import Stored

# A time stamp is the host's, taken as a buffer arrives, and its clock is not the converter's.
_STAMP_JITTER_S = 0.1
_CLOCK_ERROR = 2e-4


def lay_out(
    stored: Stored, header: Header | None, metadata: Metadata | None, frame_bytes: int, rate_hz: float
) -> tuple[tuple[Segment, ...], list[Flaw]]:
    """Return the whole samples that the file holds, as a segment for each capture and each chunk, and what it lacks."""
    captures = metadata.captures if metadata else [Capture()]
    first_index = metadata.global_.offset if metadata else 0
    starts = [max(capture.sample_start - first_index, 0) for capture in captures]
    if header:  # it knows best where the samples are, even if the file was saved again after its sidecar
        chunks = header.chunks
    else:
        trailing_bytes = metadata.global_.trailing_bytes if metadata and not stored.is_cut_off else 0
        chunks = list(_between_headers(captures, starts, frame_bytes, stored.size - trailing_bytes))
    if any(length % frame_bytes for _, length in chunks[:-1]):
        cause = f"has a data chunk that is not a whole number of {frame_bytes}-byte samples"
        raise InputError(stored.path, cause, "Copy it again, or give the right type with --format")
    chunk_starts = [0, *accumulate(length // frame_bytes for _, length in chunks)]
    if not (samples := chunk_starts[-1]):
        raise InputError(stored.path, "is cut off: it holds no samples beyond its headers", "Record or copy it again")
    lost = _lost_samples(stored, captures, rate_hz)
    lost_at_first = lost[max(bisect_right(starts, 0) - 1, 0)]
    segments = []
    for start, stop in pairwise(sorted({*chunk_starts, *(each for each in starts if each < samples)})):
        # Samples before the first capture are taken to share its tuning.
        chunk, capture = bisect_right(chunk_starts, start) - 1, max(bisect_right(starts, start) - 1, 0)
        start_byte = stored.start_byte + chunks[chunk][0] + (start - chunk_starts[chunk]) * frame_bytes
        segments.append(
            Segment(start, stop - start, start_byte, captures[capture].frequency, lost[capture] - lost_at_first)
        )
    flaws = []
    if starts[-1] > samples:
        flaws.append(Flaw("cut off", f"is cut off: it ends at sample {samples}, but a capture starts at {starts[-1]}"))
    if spare := chunks[-1][1] % frame_bytes:
        flaws.append(Flaw("cut off", f"is cut off: its last sample has {spare} of {frame_bytes} bytes"))
    if gaps := len({each.lost_samples for each in segments}) - 1:
        missing = format_seconds(segments[-1].lost_samples / rate_hz, 3)
        flaws.append(Flaw("gaps", f"is missing {missing} of samples, in {gaps} gap{'s' * (gaps > 1)} between captures"))
    return tuple(segments), flaws


def _between_headers(
    captures: Sequence[Capture], starts: Sequence[int], frame_bytes: int, end_byte: int
) -> Iterator[tuple[int, int]]:
    """Yield the start and the length of each run of samples between the captures' own headers, up to `end_byte`."""
    header_bytes = [0, *accumulate(capture.header_bytes for capture in captures)]
    for skipped, start, stop in zip(header_bytes, [0, *starts], [*starts, None], strict=True):
        first = skipped + start * frame_bytes
        last = end_byte if stop is None else min(skipped + stop * frame_bytes, end_byte)
        if first < last:
            yield first, last - first


def _lost_samples(stored: Stored, captures: Sequence[Capture], rate_hz: float) -> list[int]:
    """Return the number of samples lost before each capture: by core:global_index, or else by core:datetime."""
    lost, times_s = [0], [capture.time_s for capture in captures]
    slack_s = _STAMP_JITTER_S + all(time_s is None or time_s.is_integer() for time_s in times_s)
    # SigMF reads a missing core:global_index as core:sample_start. After a gap, it can only mean no further one.
    index_lead = 0 if captures[0].global_index is None else captures[0].global_index - captures[0].sample_start
    stamped = None if times_s[0] is None else (times_s[0], captures[0].sample_start)
    for capture, time_s in zip(captures[1:], times_s[1:], strict=True):
        gap = 0
        if capture.global_index is not None:
            gap = capture.global_index - capture.sample_start - index_lead
            if gap < 0:
                cause = (
                    f"has a core:global_index that runs backwards, at the capture from sample {capture.sample_start}"
                )
                raise InputError(stored.path, cause, "Correct or remove that key in its metadata")
        elif time_s is not None and stamped:
            held_s = (capture.sample_start + lost[-1] - stamped[1]) / rate_hz
            if (late_s := time_s - stamped[0] - held_s) > slack_s + _CLOCK_ERROR * held_s:
                gap = round(late_s * rate_hz)
        index_lead += gap
        lost.append(lost[-1] + gap)
        # Small losses add up against one stamp, until they pass the slack.
        if time_s is not None and (gap or not stamped):
            stamped = time_s, capture.sample_start + lost[-1]
    return lost
