"""Opening a recording: finding its samples and everything that describes them."""

import logging
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from rfwarden.core.errors import InputError
from rfwarden.core.text import printable
from rfwarden.recordings.access import size_of
from rfwarden.recordings.description import Description
from rfwarden.recordings.entries import annotations_past_end, read_annotations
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
from rfwarden.recordings.metadata import Metadata, parse_metadata, read_document
from rfwarden.recordings.names import describe_name, is_audio
from rfwarden.recordings.overrides import NO_OVERRIDES, Overrides
from rfwarden.recordings.pairing import complete_stem, data_beside, find_metadata
from rfwarden.recordings.plausibility import check_sample_type
from rfwarden.recordings.recording import Flaw, Origins, Recording, Segment
from rfwarden.recordings.sample_types import SIGMF_TYPES, SampleType
from rfwarden.recordings.segments import lay_out
from rfwarden.recordings.sidecars import describe_sidecar
from rfwarden.recordings.signatures import container_of
from rfwarden.recordings.storage import Stored
from rfwarden.recordings.wav import read_wav_header
from rfwarden.recordings.weighing import (
    choose_rate,
    choose_type,
    conflicts,
    settle_rate,
    tune,
    unwrapped,
    wrapped_center,
)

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
        from rfwarden.recordings.archives import read_archive

        document, stored = read_archive(file)
        if document is None:
            return _open(path, stored, overrides, None)
        metadata = parse_metadata(file, document)
    elif metadata_path := file if suffix_of(file) == SIGMF_META else find_metadata(file):
        document = read_document(metadata_path)
        metadata = parse_metadata(metadata_path, document)
        stored = _data_of(metadata_path, metadata)
    else:
        return _open(path, Stored.whole(file, unpacked_name(file)), overrides, None)
    recording = replace(_open(path, stored, overrides, metadata), metadata_path=metadata_path)
    annotations = sorted(read_annotations(recording, metadata, document), key=lambda each: each.start_sample)
    flaws = (*recording.flaws, *annotations_past_end(recording, metadata, document))
    return replace(recording, annotations=tuple(annotations), flaws=flaws)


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


def _header(stored: Stored, overrides: Overrides, metadata: Metadata | None) -> Header | None:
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
    stored: Stored, overrides: Overrides, header: Header | None, metadata: Metadata | None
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
