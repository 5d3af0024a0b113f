"""Opening a recording: finding its samples and everything that describes them."""
# MERGED recordings.segments: Laying a recording's captures over the bytes of its file, and over time.

import logging
import os
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from rfwarden.core.errors import InputError
from rfwarden.core.text import format_seconds, printable
from rfwarden.recordings.annotations import annotations_past_end, read_annotations
from rfwarden.recordings.precedence import (
    NO_OVERRIDES,
    Overrides,
    choose_rate,
    choose_type,
    conflicts,
    settle_rate,
    tune,
    unwrapped,
    wrapped_center,
)
from rfwarden.recordings.raw import (
    NPY,
    WAV,
    describe_extension,
    describe_name,
    describe_sidecar,
    is_audio,
    refuse_collection,
)
from rfwarden.recordings.recording import Description, Flaw, Header, Origins, Recording, Segment
from rfwarden.recordings.sample_types import (
    _PACKED_REACH_BYTES,
    _PIECE_BYTES,
    _PIECES,
    SIGMF_TYPES,
    SampleType,
    likely_type,
)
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
from rfwarden.recordings.storage import (
    StoredFile,
    _start,
    is_archive,
    open_decompressed,
    size_of,
    suffix_of,
    unpacked_name,
)
from rfwarden.recordings.wav import read_wav_header

_log = logging.getLogger(__name__)
_Tuned = TypeVar("_Tuned", Segment, Description)


def open_recordings(paths: Iterable[Path], overrides: Overrides = NO_OVERRIDES) -> list[Recording]:
    """Open them all. If several fail, the last error is raised and the others are logged, so that each is named."""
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


def open_recording(path: Path, overrides: Overrides = NO_OVERRIDES, *, quiet: bool = False) -> Recording:
    """Open a SigMF recording (by either file, their stem or their archive), WAV, .npy or headerless samples.

    Flags win over a header, metadata or sidecar, and those over the file's name. Only a few samples are read, to check
    their type, but a compressed file is read through to measure it. The recording's `flaws`, such as being cut off,
    are logged as warnings unless `quiet`.
    """
    recording = _open_with_metadata(path, overrides)
    # One cut has several signs, and the first is the most direct.
    flaws: dict[str, Flaw] = {}
    for flaw in recording.flaws:
        if flaws.setdefault(flaw.kind, flaw) is flaw and not quiet:
            _log.warning("%s", printable(f"{path}: {flaw.message}"))
    return replace(recording, flaws=tuple(flaws.values()))


def _open_with_metadata(path: Path, overrides: Overrides) -> Recording:
    file = complete_stem(path)
    size_of(file)
    refuse_collection(file)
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
        return _open(path, StoredFile.whole(file, unpacked_name(file)), overrides, None)
    recording = replace(_open(path, stored, overrides, metadata), metadata_path=metadata_path)
    annotations = sorted(read_annotations(recording, metadata, document), key=lambda each: each.start_sample)
    flaws = (*recording.flaws, *annotations_past_end(recording, metadata, document))
    return replace(recording, annotations=tuple(annotations), flaws=flaws)


def _data_of(metadata_path: Path, metadata: Metadata) -> StoredFile:
    dataset = metadata.global_.dataset
    data_path = metadata_path.parent / dataset if dataset else data_beside(metadata_path)
    if not os.path.lexists(data_path):
        cause = "is metadata only" if metadata.global_.metadata_only else "has no samples"
        raise InputError(metadata_path, f"{cause}: {data_path.name} is missing", "Put that file in the same folder")
    if is_archive(data_path):
        raise InputError(metadata_path, f"names an archive, {data_path.name}, as its samples", "Unpack that")
    return StoredFile.whole(data_path, unpacked_name(data_path))


def _open(path: Path, stored: StoredFile, overrides: Overrides, metadata: Metadata | None) -> Recording:
    header = _header(stored, overrides, metadata)
    flaws = [Flaw("cut off", "is cut off, and is read as far as it goes")] if stored.is_cut_off else []
    flaws += header.flaws if header else ()
    if metadata:
        metadata, doubts = settle_rate(path, metadata, overrides.sample_rate_hz)
        flaws += doubts
    descriptions = _descriptions(stored, overrides, header, metadata)
    sample_type, type_origin = choose_type(stored.path, stored.name, descriptions)
    rate_hz, rate_origin = choose_rate(path, descriptions)
    channels = _channels(sample_type, header, metadata)
    segments, lacks = lay_out(stored, header, metadata, channels * sample_type.sample_bytes, rate_hz)
    flaws += lacks
    descriptions = [_without_false_center(each, sample_type, rate_hz) for each in descriptions]
    segments, center_origin = tune(path, segments, descriptions)
    name_hz = next(each.center_frequency_hz for each in descriptions if each.origin == "name")
    if center_origin != "flag":
        for stated_hz in dict.fromkeys(each.center_frequency_hz or 0 for each in segments):
            flaws += wrapped_center(stated_hz, name_hz, center_origin)
        segments = tuple(_unwrapped(each, name_hz) for each in segments)
    descriptions[1:] = [_unwrapped(each, name_hz) for each in descriptions[1:]]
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
        conflicts=tuple(conflicts(descriptions)),
        flaws=tuple(flaws),
    )
    confirmed = type_origin == "flag" and any(each.sample_type == sample_type for each in descriptions[1:])
    if not confirmed and (type_origin != "header" or sample_type.bits == 8):
        check_sample_type(recording, stored.is_packed)
    return recording


def _unwrapped(tuned: _Tuned, name_hz: float | None) -> _Tuned:
    stated_hz = tuned.center_frequency_hz
    return replace(tuned, center_frequency_hz=unwrapped(stated_hz, name_hz)) if stated_hz else tuned


def _header(stored: StoredFile, overrides: Overrides, metadata: Metadata | None) -> Header | None:
    container: str | None = suffix_of(stored.name)
    if container not in (WAV, NPY) and not metadata and not is_archive(stored.path):
        # Under any other name, the header would be read as samples, and what it states would be lost.
        container = container_of(stored.path)
    if container not in (WAV, NPY):
        return None
    if is_archive(stored.path):
        raise InputError(stored.path, f"is an archive of {stored.name.name}, not of bare samples", "Unpack it")
    if container == WAV:
        return read_wav_header(stored, is_audio(stored.name))
    from rfwarden.recordings.npy import read_npy_header

    return read_npy_header(stored, type_is_stated=bool(overrides.format or metadata))


def _descriptions(
    stored: StoredFile, overrides: Overrides, header: Header | None, metadata: Metadata | None
) -> list[Description]:
    """In order of rank."""
    descriptions = [overrides.describe()]
    if header:
        descriptions.append(header.description)
    if metadata:
        stated = metadata.global_
        sample_type = SIGMF_TYPES[stated.datatype]
        descriptions.append(Description("metadata", sample_type, stated.sample_rate, metadata.frequency_at(0)))
    if header and header.center_frequency_hz:
        descriptions.append(Description("header", center_frequency_hz=header.center_frequency_hz))
    return [*descriptions, describe_sidecar(stored.name), describe_name(stored.name), describe_extension(stored.name)]


def _without_false_center(description: Description, sample_type: SampleType, rate_hz: float) -> Description:
    """In wifi_20MHz it is the bandwidth, and for demodulated audio it is not the centre of these samples."""
    is_width = description.center_may_be_width and (description.center_frequency_hz or 0) <= rate_hz
    if is_width or (sample_type.is_real and description.origin in ("name", "header")):
        return replace(description, center_frequency_hz=None)
    return description


def _channels(sample_type: SampleType, header: Header | None, metadata: Metadata | None) -> int:
    if header is None:
        return metadata.global_.num_channels if metadata else 1
    channels, spare = divmod(header.lanes, sample_type.values_per_sample)
    return 1 if spare else channels


def check_sample_type(recording: Recording, is_packed: bool) -> None:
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


def container_of(path: Path) -> str | None:
    """Return the usual extension of the file's container, or None for bare samples. Other containers are refused."""
    start = _start(path)
    for signature, (kind, remedy) in _NOT_BARE.items():
        if re.match(signature, start):
            raise InputError(path, f"is in {kind} format, and not bare samples", remedy)
    return next((suffix for suffix, signature in _CONTAINERS.items() if re.match(signature, start)), None)


_CONTAINERS = {WAV: rb"(?s)(RIFF|RIFX|RF64|BW64).{4}WAVE", NPY: rb"\x93NUMPY"}


_CONVERT = "Convert it to SigMF, WAV or .npy"


# Read as bare samples, these would pass for noise, or have I and Q in the wrong places.
_NOT_BARE = {
    rb"\x1f\x8b\x08[\x00\x08]": ("gzip", "Add .gz to its name"),
    rb"\xfd7zXZ\x00": ("xz", "Add .xz to its name"),
    rb"BZh[1-9]1AY&SY": ("bzip2", "Add .bz2 to its name"),
    rb"\x28\xb5\x2f\xfd": ("Zstandard", "Add .zst to its name"),
    rb"PK\x03\x04": ("ZIP", "Unpack it"),
    rb"fLaC": ("FLAC", _CONVERT),
    rb"OggS\x00": ("Ogg", _CONVERT),
    rb"\x89HDF\r\n": ("HDF5", _CONVERT),
    rb"MATLAB \d": ("MATLAB", _CONVERT),
}


# A time stamp is the host's, taken as a buffer arrives, and its clock is not the converter's.
_STAMP_JITTER_S = 0.1
_CLOCK_ERROR = 2e-4


def lay_out(
    stored: StoredFile, header: Header | None, metadata: Metadata | None, frame_bytes: int, rate_hz: float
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
