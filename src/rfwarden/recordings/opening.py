"""Opening a recording: finding its samples and everything that describes them."""

import logging
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from rfwarden.core.errors import InputError
from rfwarden.core.text import printable
from rfwarden.recordings.access import size_of
from rfwarden.recordings.description import Description
from rfwarden.recordings.entries import read_annotations
from rfwarden.recordings.extensions import (
    NPY,
    SIGMF_META,
    WAV,
    describe_extension,
    is_archive,
    refuse_collection,
    suffix_of,
    unpacked_name,
)
from rfwarden.recordings.header import Header
from rfwarden.recordings.metadata import Capture, Metadata, parse_metadata, read_document
from rfwarden.recordings.names import describe_name, is_audio
from rfwarden.recordings.overrides import NO_OVERRIDES, Overrides
from rfwarden.recordings.pairing import complete_stem, data_beside, find_metadata
from rfwarden.recordings.plausibility import check_sample_type
from rfwarden.recordings.recording import Origins, Recording, Segment
from rfwarden.recordings.sample_types import SIGMF_TYPES, SampleType
from rfwarden.recordings.segments import count_samples, lay_out
from rfwarden.recordings.sidecars import describe_sidecar
from rfwarden.recordings.storage import Stored
from rfwarden.recordings.wav import read_wav_header
from rfwarden.recordings.weighing import choose_rate, choose_type, conflicts, tune, unwrapped

_log = logging.getLogger(__name__)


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


def open_recording(path: Path, overrides: Overrides = NO_OVERRIDES) -> Recording:
    """Open a SigMF recording (by either file, their stem or their archive), WAV, .npy or headerless samples.

    Flags win over a header, metadata or sidecar, and those over the file's name. Only a few samples are read, to check
    their type, but a compressed file is read through to measure it.
    """
    file = complete_stem(path)
    size_of(file)
    refuse_collection(file)
    metadata_path = None
    if is_archive(file):
        from rfwarden.recordings.archives import read_archive

        document, stored = read_archive(file)
        metadata = parse_metadata(file, document)
    elif metadata_path := file if suffix_of(file) == SIGMF_META else find_metadata(file):
        document = read_document(metadata_path)
        metadata = parse_metadata(metadata_path, document)
        stored = _data_of(metadata_path, metadata)
    else:
        return _open(path, Stored.whole(file, unpacked_name(file)), overrides, None)
    recording = replace(_open(path, stored, overrides, metadata), metadata_path=metadata_path)
    annotations = sorted(read_annotations(recording, metadata, document), key=lambda each: each.start_sample)
    return replace(recording, annotations=tuple(annotations))


def _data_of(metadata_path: Path, metadata: Metadata) -> Stored:
    dataset = metadata.global_.dataset
    data_path = metadata_path.parent / dataset if dataset else data_beside(metadata_path)
    if not os.path.lexists(data_path):
        cause = "is metadata only" if metadata.global_.metadata_only else "has no samples"
        raise InputError(metadata_path, f"{cause}: {data_path.name} is missing", "Put that file in the same folder")
    if is_archive(data_path):
        raise InputError(metadata_path, f"names an archive, {data_path.name}, as its samples", "Unpack that")
    return Stored.whole(data_path, unpacked_name(data_path))


def _open(path: Path, stored: Stored, overrides: Overrides, metadata: Metadata | None) -> Recording:
    header = _header(stored, type_is_stated=bool(overrides.format or metadata))
    descriptions = _descriptions(stored, overrides, header, metadata)
    sample_type, type_origin = choose_type(stored.path, stored.name, descriptions)
    rate_hz, rate_origin = choose_rate(path, descriptions)
    channels = _channels(sample_type, header, metadata)
    segments = _segments(stored, sample_type, channels, header, metadata)
    descriptions = [_without_false_center(each, sample_type, rate_hz) for each in descriptions]
    segments, center_origin = tune(path, segments, descriptions)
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
    )
    confirmed = type_origin == "flag" and any(each.sample_type == sample_type for each in descriptions[1:])
    if type_origin != "header" and not confirmed:
        check_sample_type(recording, stored.is_packed)
    return recording


def _header(stored: Stored, type_is_stated: bool) -> Header | None:
    if suffix_of(stored.name) not in (WAV, NPY):
        return None
    if is_archive(stored.path):
        raise InputError(stored.path, f"is an archive of {stored.name.name}, not of bare samples", "Unpack it")
    if suffix_of(stored.name) == WAV:
        return read_wav_header(stored, is_audio(stored.name))
    from rfwarden.recordings.npy import read_npy_header

    return read_npy_header(stored, type_is_stated)


def _descriptions(
    stored: Stored, overrides: Overrides, header: Header | None, metadata: Metadata | None
) -> list[Description]:
    """In order of rank."""
    descriptions, named = [overrides.describe()], describe_name(stored.name)
    if header:
        descriptions.append(header.description)
    if metadata:
        stated = metadata.global_
        sample_type = SIGMF_TYPES[stated.datatype]
        descriptions.append(Description("metadata", sample_type, stated.sample_rate, metadata.frequency_at(0)))
    header_hz = header.center_frequency_hz if header else None
    if header_hz:
        center_hz = unwrapped(header_hz, named.center_frequency_hz or 0)
        descriptions.append(Description("header", center_frequency_hz=center_hz))
    return [*descriptions, describe_sidecar(stored.name), named, describe_extension(stored.name)]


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


def _segments(
    stored: Stored, sample_type: SampleType, channels: int, header: Header | None, metadata: Metadata | None
) -> tuple[Segment, ...]:
    captures = metadata.captures if metadata else [Capture()]
    if header:
        # The header knows best where the samples are, even if the file was saved again after its sidecar.
        captures = [capture.model_copy(update={"header_bytes": 0}) for capture in captures]
        data_bytes = header.data_bytes
    else:
        trailing_bytes = metadata.global_.trailing_bytes if metadata else 0
        data_bytes = stored.size - trailing_bytes - sum(capture.header_bytes for capture in captures)
    samples = count_samples(stored.path, data_bytes, sample_type, channels)
    first_index = metadata.global_.offset if metadata else 0
    segments = lay_out(stored.path, captures, first_index, samples, channels * sample_type.sample_bytes)
    start_byte = stored.start_byte + (header.start_byte if header else 0)
    return tuple(replace(segment, start_byte=start_byte + segment.start_byte) for segment in segments)
