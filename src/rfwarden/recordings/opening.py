"""Open a recording: recognise its container, gather what describes it, and locate its samples in bytes and in time."""

import logging
import os
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rfwarden.core.errors import InputError
from rfwarden.core.paths import StrPath
from rfwarden.core.text import format_seconds, printable
from rfwarden.recordings.annotations import annotations_past_end, read_annotations
from rfwarden.recordings.containers import recognise
from rfwarden.recordings.gnuradio import DETACHED, detached_header
from rfwarden.recordings.precedence import (
    NO_OVERRIDES,
    Overrides,
    certain_type,
    choose_centers,
    choose_rate,
    choose_type,
    find_conflicts,
    rank_descriptions,
    reconcile_capture_rates,
    without_false_center,
)
from rfwarden.recordings.recording import Flaw, Header, Origins, Recording, Segment, Tuning
from rfwarden.recordings.sample_types import SampleType, likely_type
from rfwarden.recordings.sigmf import (
    SIGMF_META,
    Capture,
    Metadata,
    complete_stem,
    data_beside,
    find_metadata,
    parse_metadata,
    read_archive,
    read_document,
)
from rfwarden.recordings.storage import StoredFile, is_archive, open_decompressed, size_of, suffix_of

_log = logging.getLogger(__name__)

# The host takes a capture's time stamp when a buffer arrives, and by another clock than the ADC's.
_STAMP_JITTER_S = 0.1
_CLOCK_ERROR = 2e-4
# A clock that was never set counts from 1970. The calendar ends with the year 9999.
_EARLIEST_TIME, _LATEST_TIME = 365 * 86_400.0, 2.5e11

# The sample type is checked on this many pieces from across the file.
_PIECES, _PIECE_BYTES = 8, 2048
_PACKED_REACH_BYTES = 4 << 20  # from the start of a compressed file, as seeking means decoding


def open_recording(path: StrPath, overrides: Overrides = NO_OVERRIDES, *, quiet: bool = False) -> Recording:
    """Open a SigMF recording (by either file, their stem or their archive), another container or headerless samples.

    Flags win over a header, metadata or sidecar, and those over the file's name. Only a few samples are read, to check
    their type, but a compressed file is read through to measure it. The recording's `flaws`, such as being cut off,
    are logged as warnings unless `quiet`.

    >>> from tempfile import TemporaryDirectory
    >>> with TemporaryDirectory() as folder:
    ...     path = Path(folder, "g001_433.92M_250k.cs16")
    ...     np.array([16384, 0, 0, -16384], "<i2").tofile(path)
    ...     recording = open_recording(path)
    ...     samples = np.concatenate(list(recording.blocks()))
    >>> recording.sample_rate_hz, recording.center_frequency_hz, samples.tolist()
    (250000.0, 433920000.0, [(0.5+0j), -0.5j])
    """
    recording = _open_with_metadata(Path(path), overrides)
    # One cut can cause several flaws of a kind. The first is the most direct.
    flaws: dict[str, Flaw] = {}
    for flaw in recording.flaws:
        if flaws.setdefault(flaw.kind, flaw) is flaw and not quiet:
            _log.warning("%s", printable(f"{path}: {flaw.message}"))
    return replace(recording, flaws=tuple(flaws.values()))


def open_recordings(paths: Iterable[StrPath], overrides: Overrides = NO_OVERRIDES) -> list[Recording]:
    """Open every path. If several fail, raise the last error and log the others, so that each file is named."""
    recordings, failure = [], None
    for path in paths:
        try:
            recordings.append(open_recording(path, overrides))
        except InputError as error:
            if failure:
                _log.error("%s", printable(failure))
            failure = error
    if failure:
        raise failure
    return recordings


def _open_with_metadata(path: Path, overrides: Overrides) -> Recording:
    """Find and parse the SigMF metadata, if there is any, then open the samples and add the annotations."""
    file = complete_stem(path)
    size_of(file)
    if file.suffix == DETACHED and detached_header(file.with_suffix("")):
        file = file.with_suffix("")
    if suffix_of(file) == ".sigmf-collection":
        raise InputError(file, "is a SigMF collection", "Name one of its recordings, or their folder")
    metadata_path = None
    if is_archive(file):
        document, stored = read_archive(file)
        if document is None:
            return _open(path, stored, overrides, None)
        metadata = parse_metadata(file, document)
    elif metadata_path := file if suffix_of(file) == SIGMF_META else find_metadata(file):
        document = read_document(metadata_path)
        metadata = parse_metadata(metadata_path, document)
        stored = _data_of(metadata_path, metadata)
    else:
        return _open(path, StoredFile.whole(file), overrides, None)
    recording = replace(_open(path, stored, overrides, metadata), metadata_path=metadata_path)
    annotations = sorted(read_annotations(recording, metadata, document), key=lambda each: each.start_sample)
    flaws = (*recording.flaws, *annotations_past_end(recording, metadata, document))
    start_time, is_clip = _start_time(recording, metadata), bool(metadata.global_.clip)
    return replace(recording, annotations=tuple(annotations), flaws=flaws, start_time=start_time, is_clip=is_clip)


def _start_time(recording: Recording, metadata: Metadata) -> float | None:
    """Return the Unix time of the first sample, by the first capture that is dated."""
    for capture in metadata.captures:
        if (time_s := capture.time_s) is not None:
            start_time = time_s - recording.time_at(capture.sample_start - metadata.global_.offset)
            return start_time if _EARLIEST_TIME < start_time < _LATEST_TIME - recording.span_s else None
    return None


def _data_of(metadata_path: Path, metadata: Metadata) -> StoredFile:
    dataset = metadata.global_.dataset
    data_path = metadata_path.parent / dataset if dataset else data_beside(metadata_path)
    if not os.path.lexists(data_path):
        cause = "is metadata only" if metadata.global_.metadata_only else "has no samples"
        raise InputError(metadata_path, f"{cause}: {data_path.name} is missing", "Put that file in the same folder")
    if is_archive(data_path):
        raise InputError(metadata_path, f"names an archive, {data_path.name}, as its samples", "Unpack that")
    return StoredFile.whole(data_path)


def _open(path: Path, stored: StoredFile, overrides: Overrides, metadata: Metadata | None) -> Recording:
    """Choose the sample type, rate and centre, split the samples into segments, and check that the type fits them."""
    header = _header(stored, overrides, metadata)
    flaws = [Flaw("cut off", "is cut off, and is read as far as it goes")] if stored.is_cut_off else []
    flaws += header.flaws if header else ()
    if metadata:
        metadata, rate_flaws = reconcile_capture_rates(path, metadata, overrides.sample_rate_hz)
        flaws += rate_flaws
    descriptions = rank_descriptions(stored, overrides, header, metadata)
    sample_type, type_origin = choose_type(stored.path, stored.name, descriptions)
    sample_type = certain_type(stored.path, header, sample_type) if header else sample_type
    rate_hz, rate_origin = choose_rate(path, descriptions)
    channels = _channels(sample_type, header, metadata)
    segments, layout_flaws = _segments(stored, header, metadata, channels * sample_type.sample_bytes, rate_hz)
    descriptions = [without_false_center(each, sample_type, rate_hz) for each in descriptions]
    segments, center_origin, center_flaws = choose_centers(path, segments, descriptions)
    recording = Recording(
        path,
        stored.path,
        overrides.oriented(path, sample_type),
        rate_hz,
        segments,
        Origins(type_origin, rate_origin, center_origin, "header" if header else "size"),
        channels=channels,
        channel=overrides.channel_of(path, channels, sample_type),
        zip_member=stored.zip_member,
        decoded=header.decoded if header else None,
        conflicts=tuple(find_conflicts(descriptions)),
        flaws=(*flaws, *layout_flaws, *center_flaws),
    )
    confirmed = type_origin == "flag" and any(each.sample_type == sample_type for each in descriptions[1:])
    confirmed |= header is not None and header.type_is_certain
    if not confirmed and (type_origin != "header" or sample_type.bits == 8):
        _check_sample_type(recording, stored.is_packed)
    return recording


def _header(stored: StoredFile, overrides: Overrides, metadata: Metadata | None) -> Header | None:
    """Return the header of the file's container, or None for headerless samples."""
    container = recognise(stored)
    # Metadata that counts a header's bytes shows where the samples are, even in a format that we cannot read.
    if container is None or (metadata and metadata.captures[0].header_bytes and not container.is_in_place):
        return None
    if is_archive(stored.path):
        raise InputError(stored.path, f"is an archive of {stored.name.name}, not of bare samples", "Unpack it")
    if container.read_header is None:
        raise InputError(stored.path, f"is in {container.name} format, and not bare samples", container.remedy)
    return container.read_header(stored, bool(overrides.format or metadata))


def _channels(sample_type: SampleType, header: Header | None, metadata: Metadata | None) -> int:
    if header is None:
        return metadata.global_.num_channels if metadata else 1
    channels, spare = divmod(header.lanes, sample_type.values_per_sample)
    return 1 if spare else channels


def _check_sample_type(recording: Recording, is_packed: bool) -> None:
    """Raise InputError if the samples fit another type far better than the chosen one."""
    stated = recording.sample_type
    if (likely := likely_type(_probe(recording, is_packed), stated)) is None:
        return
    # A header is right about the width. But WAV has no signed 8-bit type, and some recorders store one all the same.
    if recording.origins.format == "header" and not likely.bits == stated.bits == 8:
        return
    confirm = f"give --format {stated.name}" if recording.origins.format != "flag" else "also say so in its extension"
    raise InputError(
        recording.data_path,
        f"its samples cannot be {stated.name}, as its {recording.origins.format} says: they look like {likely.name}",
        f"Give --format {likely.name}. If they really are {stated.name}, {confirm}",
    )


def _probe(recording: Recording, is_packed: bool) -> NDArray[np.uint8]:
    """Return the bytes of a few pieces of the samples, evenly spaced through the file."""
    frame_bytes = recording.frame_bytes
    size = recording.samples * frame_bytes
    step = max((min(size, _PACKED_REACH_BYTES) if is_packed else size) // _PIECES // 16 * 16, _PIECE_BYTES)
    pieces = []
    with open_decompressed(recording.data_path, recording.zip_member) as file:
        for start in range(0, size, step)[:_PIECES]:
            piece = b""
            while (position := start + len(piece)) < (stop := min(start + _PIECE_BYTES, size)):
                segment = recording.segment_at(position // frame_bytes)
                file.seek(segment.start_byte + position - segment.start_sample * frame_bytes)
                count = min(stop, (segment.start_sample + segment.sample_count) * frame_bytes) - position
                piece += file.read(count).ljust(count, b"\0")
            pieces.append(piece[: len(piece) // 16 * 16])
    return np.frombuffer(b"".join(pieces), np.uint8)


def _segments(
    stored: StoredFile, header: Header | None, metadata: Metadata | None, frame_bytes: int, rate_hz: float
) -> tuple[tuple[Segment, ...], list[Flaw]]:
    """Return a segment for each capture and each data chunk, and flaws for any cut or gap."""
    captures = metadata.captures if metadata else [Capture()]
    first_index = metadata.global_.offset if metadata else 0
    starts = [max(capture.sample_start - first_index, 0) for capture in captures]
    if header:  # its offsets hold even if the file was saved again after its SigMF sidecar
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
    segments, is_tuned = [], any(capture.frequency is not None for capture in captures)
    for start, stop in pairwise(sorted({*chunk_starts, *(each for each in starts if each < samples)})):
        # Samples before the first capture are taken to share its tuning.
        chunk, capture = bisect_right(chunk_starts, start) - 1, max(bisect_right(starts, start) - 1, 0)
        start_byte = stored.start_byte + chunks[chunk][0] + (start - chunk_starts[chunk]) * frame_bytes
        tuning = header.tunings[chunk] if header and header.tunings else Tuning(None, 0)
        center_hz = captures[capture].frequency if is_tuned else tuning.center_frequency_hz
        lost_samples = lost[capture] - lost_at_first if lost[-1] else tuning.lost_samples
        segments.append(Segment(start, stop - start, start_byte, center_hz, lost_samples, captures[capture].shift_hz))
    flaws = []
    if starts[-1] > samples:
        flaws.append(Flaw("cut off", f"is cut off: it ends at sample {samples}, but a capture starts at {starts[-1]}"))
    if spare := chunks[-1][1] % frame_bytes:
        flaws.append(Flaw("cut off", f"is cut off: its last sample has {spare} of {frame_bytes} bytes"))
    if (gaps := len({each.lost_samples for each in segments}) - 1) and not (metadata and metadata.global_.clip):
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


def _lost_samples(stored: StoredFile, captures: Sequence[Capture], rate_hz: float) -> list[int]:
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
