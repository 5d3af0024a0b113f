"""Opening a recording: weighing what the flags, header, metadata and name say about it."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rfwarden.core.errors import InputError
from rfwarden.recordings.access import reading, size_of
from rfwarden.recordings.description import RATE_RANGE, Description, Origin, is_plausible_rate
from rfwarden.recordings.entries import read_annotations
from rfwarden.recordings.extensions import SIGMF_DATA, SIGMF_META, WAV, describe_extension, refuse_container, suffix_of
from rfwarden.recordings.metadata import Capture, Metadata, parse_metadata, read_document
from rfwarden.recordings.names import describe_name
from rfwarden.recordings.overrides import NO_OVERRIDES, Overrides
from rfwarden.recordings.pairing import complete_stem, find_metadata, other_half
from rfwarden.recordings.recording import Origins, Recording, Segment
from rfwarden.recordings.sample_types import SIGMF_TYPES, SampleType
from rfwarden.recordings.segments import count_samples, lay_out
from rfwarden.recordings.wav import WavHeader, read_wav_header


def open_recording(path: Path, overrides: Overrides = NO_OVERRIDES) -> Recording:
    """Open a SigMF recording (by either file or their stem), a WAV file or headerless samples.

    No sample is read yet. Flags win over a header or metadata, and those over the file's name.
    """
    file = complete_stem(path)
    size_of(file)
    metadata_path = file if suffix_of(file) == SIGMF_META else find_metadata(file)
    if metadata_path is None:
        return _open(path, file, overrides, None)
    document = read_document(metadata_path)
    metadata = parse_metadata(metadata_path, document)
    recording = _open(path, _data_of(metadata_path, metadata), overrides, metadata)
    recording = replace(recording, metadata_path=metadata_path)
    annotations = sorted(read_annotations(recording, metadata, document), key=lambda each: each.start_sample)
    return replace(recording, annotations=tuple(annotations))


def _data_of(metadata_path: Path, metadata: Metadata) -> Path:
    dataset, channels = metadata.global_.dataset, metadata.global_.num_channels
    data_path = metadata_path.parent / dataset if dataset else other_half(metadata_path)
    if not os.path.lexists(data_path):
        cause = "is metadata only" if metadata.global_.metadata_only else "has no samples"
        raise InputError(metadata_path, f"{cause}: {data_path.name} is missing", "Put that file in the same folder")
    # A WAV header counts its own channels.
    if channels > 1 and suffix_of(data_path) != WAV:
        raise InputError(
            metadata_path, f"has {channels} interleaved channels", "Save each channel as a recording of its own"
        )
    return data_path


def _open(path: Path, data_path: Path, overrides: Overrides, metadata: Metadata | None) -> Recording:
    refuse_container(data_path)
    with reading(data_path):
        header = read_wav_header(data_path) if suffix_of(data_path) == WAV else None
    descriptions = [overrides.describe()]
    if header:
        descriptions.append(header.description)
    if metadata:
        stated = metadata.global_
        descriptions.append(Description("metadata", SIGMF_TYPES[stated.datatype], stated.sample_rate))
    descriptions += [describe_name(data_path), describe_extension(data_path)]

    sample_type, type_origin = _choose_type(data_path, descriptions)
    rate_hz, rate_origin = _choose_rate(path, descriptions)
    segments = _segments(data_path, sample_type, header, metadata)
    # In wifi_20MHz it is the bandwidth, and for demodulated audio it is not the centre of these samples.
    centers = [
        each
        for each in descriptions
        if each.origin != "name" or (not sample_type.is_real and (each.center_frequency_hz or 0) > rate_hz)
    ]
    segments, center_origin = _tune(segments, centers)
    origins = Origins(type_origin, rate_origin, center_origin, "header" if header else "size")
    return Recording(path, data_path, sample_type, rate_hz, segments, origins)


def _choose_type(data_path: Path, descriptions: Sequence[Description]) -> tuple[SampleType, Origin]:
    for description in descriptions:
        if description.sample_type:
            return description.sample_type, description.origin
    if suffix_of(data_path) == SIGMF_DATA:
        raise InputError(
            data_path,
            f"has no metadata: {other_half(data_path).name} is missing or describes another file",
            "Put its metadata in the same folder, or give --format and --rate",
        )
    has_rate = any(description.sample_rate_hz for description in descriptions)
    raise InputError(
        data_path,
        "its extension does not say what type its samples are",
        "Give the type with --format, such as cu8 (rtl_sdr), ci8 (HackRF), ci16 (UHD) or cf32 (GNU Radio)"
        + ("" if has_rate else ", and the sample rate with --rate"),
    )


def _choose_rate(path: Path, descriptions: Sequence[Description]) -> tuple[float, Origin]:
    for description in descriptions:
        rate_hz = description.sample_rate_hz
        if rate_hz is None:
            continue
        if not is_plausible_rate(rate_hz):
            raise InputError(
                path,
                f"the sample rate in its {description.origin}, {rate_hz:g}, is not {RATE_RANGE}",
                "Give the true rate with --rate, such as --rate 2.4M",
            )
        return rate_hz, description.origin
    if any(description.origin == "metadata" for description in descriptions):
        raise InputError(path, "its metadata has no core:sample_rate", "Add that key, or give the rate with --rate")
    raise InputError(
        path,
        "its name does not state one clear sample rate",
        "Give the rate with --rate, such as --rate 2.4M, or name the file like g001_433.92M_250k.cu8",
    )


def _segments(
    data_path: Path, sample_type: SampleType, header: WavHeader | None, metadata: Metadata | None
) -> tuple[Segment, ...]:
    captures = metadata.captures if metadata else [Capture()]
    if header:
        # The header knows best where the samples are, even if the file was saved again after its sidecar.
        captures = [capture.model_copy(update={"header_bytes": 0}) for capture in captures]
        data_bytes = header.data_bytes
    else:
        trailing_bytes = metadata.global_.trailing_bytes if metadata else 0
        data_bytes = size_of(data_path) - trailing_bytes - sum(capture.header_bytes for capture in captures)
    samples = count_samples(data_path, data_bytes, sample_type)
    first_index = metadata.global_.offset if metadata else 0
    segments = lay_out(data_path, captures, first_index, samples, sample_type.sample_bytes)
    start_byte = header.start_byte if header else 0
    return tuple(replace(segment, start_byte=start_byte + segment.start_byte) for segment in segments)


def _tune(
    segments: tuple[Segment, ...], descriptions: Sequence[Description]
) -> tuple[tuple[Segment, ...], Origin | None]:
    """Give every segment the best source's centre. Only metadata can state one for each segment."""
    for description in descriptions:
        if description.origin == "metadata" and any(each.center_frequency_hz is not None for each in segments):
            return segments, "metadata"
        if (center_hz := description.center_frequency_hz) is not None:
            return tuple(replace(each, center_frequency_hz=center_hz) for each in segments), description.origin
    return segments, None
