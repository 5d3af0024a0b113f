"""Writing SigMF: annotations for any recording, and new recordings."""

import json
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from rfwarden.core.arrays import Samples
from rfwarden.core.atomic import replacing
from rfwarden.core.errors import InputError
from rfwarden.core.units import format_hertz
from rfwarden.recordings import limits
from rfwarden.recordings.access import size_of
from rfwarden.recordings.annotation import GENERATOR, Annotation
from rfwarden.recordings.entries import is_ours, to_entry
from rfwarden.recordings.extensions import SIGMF_DATA, SIGMF_META, is_archive, suffix_of, unpacked_name
from rfwarden.recordings.metadata import Document, check_metadata_size, parse_metadata, read_document
from rfwarden.recordings.pairing import find_metadata, free_metadata_name, other_half
from rfwarden.recordings.recording import Recording
from rfwarden.recordings.sample_types import SIGMF_TYPES

_SIGMF_VERSION = "1.2.0"
_EXTENSION = {"name": "rfwarden", "version": "1.0.0", "optional": True}
_SIDECAR = "rfwarden:sidecar"


def annotate(recording: Recording, annotations: Iterable[Annotation]) -> Path:
    """Put `annotations` in place of our earlier ones, keep everyone else's, and return the metadata's path.

    They are written as ours, whatever their `generator`. A recording with no metadata gains a sidecar.
    """
    _check_describable(recording)
    ours = [replace(annotation, generator=GENERATOR) for annotation in annotations]
    # Read again now: the user may have edited the metadata during a long scan.
    path = recording.metadata_path or find_metadata(recording.data_path)
    document: Document = {"global": {_SIDECAR: True}}
    if path is None:
        path = free_metadata_name(recording.data_path)
    else:
        document = read_document(path)
        parse_metadata(path, document)
    document["annotations"] = [entry for entry in document.get("annotations", ()) if not is_ours(entry)]
    # Corrected flags correct our sidecar, until annotations of the user's depend on what it says.
    if document["global"].get(_SIDECAR) and not document["annotations"] and _is_uniform(recording, document):
        _describe(recording, document)
    stated_hz = parse_metadata(path, document).global_.sample_rate
    if stated_hz not in (None, recording.sample_rate_hz):
        cause = f"states a rate of {format_hertz(stated_hz or 0)}, so frequencies found at another would be wrong in it"
        raise InputError(path, cause, "Correct core:sample_rate there, or leave out --rate")
    _save(path, _encode(path, document, ours))
    return path


def _check_describable(recording: Recording) -> None:
    """Refuse where other SigMF tools would misread what we wrote, or earlier results would be lost."""
    is_packed = is_archive(recording.data_path) or unpacked_name(recording.data_path) != recording.data_path
    if recording.format not in SIGMF_TYPES:
        why, remedy = f"SigMF has no {recording.sample_type.bits}-bit sample type", "Convert it to 32-bit or float WAV"
    elif is_packed and recording.metadata_path is None:
        why, remedy = "it is compressed or an archive", "Unpack it"
    elif recording.channels > 1:
        why, remedy = "a SigMF annotation cannot name its channel", "Save that channel as a recording of its own"
    elif recording.sample_type.swapped:
        why, remedy = "SigMF cannot state --swap-iq", "Save it with I before Q"
    else:
        return
    raise InputError(recording.path, f"cannot be annotated, as {why}", f"{remedy}, or use --json")


def write_sigmf(
    stem: Path,
    samples: Samples,
    sample_rate_hz: float,
    center_frequency_hz: float | None = None,
    annotations: Iterable[Annotation] = (),
) -> Path:
    """Write `samples`, of shape (n,), as a cf32 SigMF pair, and return the metadata's path."""
    path = Path(f"{stem}{SIGMF_META}")
    tuning = {} if center_frequency_hz is None else {"core:frequency": float(center_frequency_hz)}
    document = {
        "global": {"core:datatype": "cf32_le", "core:sample_rate": float(sample_rate_hz)},
        "captures": [{"core:sample_start": 0, **tuning}],
        "annotations": [],
    }
    content = _encode(path, document, list(annotations))
    _save(other_half(path), np.ascontiguousarray(samples, "<c8").data)
    _save(path, content)
    return path


def _is_uniform(recording: Recording, document: Document) -> bool:
    """Whether our sidecar's captures only place the samples, and tell of no retuning or gap."""
    centers_hz = {capture.get("core:frequency") for capture in document.get("captures", ())}
    is_chunked = recording.origins.samples == "header" and len(centers_hz) <= 1 and not recording.gaps
    return len(recording.segments) == 1 or is_chunked


def _describe(recording: Recording, document: Document) -> None:
    """State the recording's values, with a capture for each data chunk, so that other SigMF tools find the samples."""
    stated = document["global"]
    stated |= {"core:datatype": recording.format, "core:sample_rate": float(recording.sample_rate_hz)}
    if suffix_of(recording.data_path) != SIGMF_DATA:
        stated["core:dataset"] = recording.data_path.name
    captures = document["captures"] = document.get("captures") or [{"core:sample_start": 0}]
    if len(recording.segments) > 1:
        known = {capture.get("core:sample_start"): capture for capture in captures}
        captures[:] = [
            known.get(each.start_sample, {"core:sample_start": each.start_sample}) for each in recording.segments
        ]
    end_byte = 0
    for capture, segment in zip(captures, recording.segments, strict=False):
        if segment.center_frequency_hz is not None:
            capture["core:frequency"] = float(segment.center_frequency_hz)
        if recording.origins.samples == "header":
            capture["core:header_bytes"] = segment.start_byte - end_byte
            end_byte = segment.start_byte + segment.sample_count * recording.frame_bytes
    if end_byte:
        stated["core:trailing_bytes"] = size_of(recording.data_path) - end_byte


def _encode(path: Path, document: Document, annotations: list[Annotation]) -> bytes:
    """The document with `annotations` added, and with whatever else SigMF requires."""
    metadata = parse_metadata(path, document)
    stated = document["global"]
    stated.setdefault("core:version", _SIGMF_VERSION)
    document.setdefault("captures", [])
    if _SIDECAR in stated or any(annotation.generator == GENERATOR for annotation in annotations):
        _declare_extension(stated)
    if (count := len(document["annotations"]) + len(annotations)) > limits.ANNOTATIONS:
        cause = f"cannot take {count:,} annotations: the limit is {limits.ANNOTATIONS:,}"
        raise InputError(path, cause, "Split the recording, or use --json")
    document["annotations"] += [to_entry(annotation, metadata) for annotation in annotations]
    # This also refuses annotations that we could not read back.
    starts = [entry.sample_start for entry in parse_metadata(path, document).annotations]
    document["annotations"] = [document["annotations"][index] for index in np.argsort(starts, kind="stable")]
    # A lone surrogate, from a file name that is not UTF-8, becomes its JSON escape.
    content = (json.dumps(document, indent=2, ensure_ascii=False) + "\n").encode(errors="backslashreplace")
    check_metadata_size(path, len(content))
    return content


def _declare_extension(stated: Document) -> None:
    declared = stated.setdefault("core:extensions", [])
    if isinstance(declared, dict):
        declared.setdefault(_EXTENSION["name"], "optional")
    elif all(extension.get("name") != _EXTENSION["name"] for extension in declared):
        declared.append(_EXTENSION)


def _save(path: Path, content: bytes | memoryview) -> None:
    with replacing(path) as file:
        file.write(content)
