"""Read and write SigMF annotations, for a recording in any container or for a new one.

An annotation that rfwarden writes carries a checksum of its fields. While that matches, the annotation is "ours", and
the next scan replaces it. Once the user edits it, it is theirs and is kept.
"""

import json
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from rfwarden.core.arrays import Samples
from rfwarden.core.atomic import replacing
from rfwarden.core.errors import InputError
from rfwarden.core.paths import StrPath
from rfwarden.core.text import format_hertz
from rfwarden.recordings.clips import is_clip_burst
from rfwarden.recordings.recording import GENERATOR, Annotation, Flaw, Recording
from rfwarden.recordings.sample_types import SIGMF_TYPES
from rfwarden.recordings.sigmf import (
    MAX_ANNOTATIONS,
    SIGMF_DATA,
    SIGMF_META,
    SIGMF_VERSION,
    Document,
    Entry,
    Metadata,
    check_metadata_size,
    find_metadata,
    free_metadata_name,
    other_half,
    parse_metadata,
    read_document,
)
from rfwarden.recordings.storage import is_archive, size_of, suffix_of, unpacked_name

_CHECKSUM = "rfwarden:checksum"
_EDITED = "edited by the user"
EXTENSION = {"name": "rfwarden", "version": "1.0.0", "optional": True}
_SIDECAR = "rfwarden:sidecar"


def _is_ours(entry: Document) -> bool:
    """Whether rfwarden wrote the entry, and nothing in it has changed since."""
    return entry.get("core:generator") == GENERATOR and entry.get(_CHECKSUM) == _checksum(entry)


def _checksum(entry: Document) -> str:
    # Tools that save the file again reorder keys and write 5.0 as 5. Neither is an edit.
    content = {
        key: int(value) if isinstance(value, float) and value.is_integer() else value
        for key, value in entry.items()
        if key != _CHECKSUM
    }
    return f"{zlib.crc32(json.dumps(content, sort_keys=True).encode()):08x}"


def _to_entry(annotation: Annotation, metadata: Metadata) -> Document:
    entry: Document = {
        "core:sample_start": int(annotation.start_sample) + metadata.global_.offset,
        "core:sample_count": int(annotation.sample_count),
    }
    # SigMF wants both edges or neither, at the file's own centre, or at baseband where it states none.
    if annotation.low_offset_hz is not None and annotation.high_offset_hz is not None:
        center_hz = metadata.frequency_at(annotation.start_sample) or 0.0
        # Millihertz survive tools that print fewer digits, so the checksum does too.
        entry["core:freq_lower_edge"] = round(center_hz + float(annotation.low_offset_hz), 3)
        entry["core:freq_upper_edge"] = round(center_hz + float(annotation.high_offset_hz), 3)
    texts = {"core:label": annotation.label, "core:comment": annotation.comment, "core:generator": annotation.generator}
    entry |= {key: text for key, text in texts.items() if text is not None}
    if annotation.generator == GENERATOR:
        entry[_CHECKSUM] = _checksum(entry)
    return entry


def annotations_past_end(recording: Recording, metadata: Metadata, document: Document) -> Iterator[Flaw]:
    """Yield a flaw if an annotation reaches past the file's last sample."""
    retyped = recording.format != SIGMF_TYPES[metadata.global_.datatype].name
    for entry, raw in zip(metadata.annotations, document.get("annotations", ()), strict=True):
        stop = entry.sample_start - metadata.global_.offset + (entry.sample_count or 0)
        # Ours may have been counted in the wrong sample type, which --format now corrects.
        if stop > recording.samples and not (retyped and _is_ours(raw)):
            yield Flaw(
                "cut off", f"is cut off: it ends at sample {recording.samples}, but an annotation runs to {stop}"
            )
            return


def read_annotations(recording: Recording, metadata: Metadata, document: Document) -> Iterator[Annotation]:
    """Yield the annotations, clipped to the samples that the file holds."""
    for entry, raw in zip(metadata.annotations, document.get("annotations", ()), strict=True):
        ours = _is_ours(raw)
        start = entry.sample_start - metadata.global_.offset
        if start > recording.samples or (start == recording.samples and entry.sample_count):
            continue
        if entry.sample_count is None:
            stop = min(metadata.capture_end(start) or recording.samples, recording.samples)
        else:
            stop = min(start + entry.sample_count, recording.samples)
        # It belongs to an earlier file of a split recording.
        if start < 0 and stop <= 0:
            continue
        start = max(start, 0)
        low_hz, high_hz = _offsets(entry, metadata.frequency_at(start), recording, start)
        generator = _EDITED if entry.generator == GENERATOR and not ours else entry.generator
        yield Annotation(start, stop - start, low_hz, high_hz, entry.label, generator, entry.comment)


def _offsets(
    entry: Entry, stated_center_hz: float | None, recording: Recording, start: int
) -> tuple[float | None, float | None]:
    """Return the entry's band edges in Hz from the centre frequency, or None for both."""
    if entry.freq_lower_edge is None or entry.freq_upper_edge is None:
        return None, None
    low_hz, high_hz = sorted((entry.freq_lower_edge, entry.freq_upper_edge))
    # SigMF allows edges at RF or at baseband and does not say which: take the reading that falls in the band.
    centers_hz = [center for center in (stated_center_hz, 0.0, recording.center_at(start)) if center is not None]
    half_hz = recording.sample_rate_hz / 2
    in_band = (center for center in centers_hz if low_hz - half_hz <= center <= high_hz + half_hz)
    center_hz = next(in_band, centers_hz[0])
    return low_hz - center_hz, high_hz - center_hz


def annotate(recording: Recording, annotations: Iterable[Annotation]) -> Path:
    """Put `annotations` in place of our earlier ones, keep everyone else's, and return the metadata's path.

    They are written as ours, whatever their `generator`. A recording with no metadata gains a sidecar.

    >>> from tempfile import TemporaryDirectory
    >>> from rfwarden.recordings import open_recording
    >>> with TemporaryDirectory() as folder:
    ...     mine = Annotation(0, 10, label="mine")
    ...     path = write_sigmf(Path(folder, "a"), np.zeros(100, np.complex64), 1e6, annotations=[mine])
    ...     for label in ("first scan", "second scan"):
    ...         path = annotate(open_recording(path), [Annotation(20, 50, label=label)])
    ...     [each.label for each in open_recording(path).annotations]
    ['mine', 'second scan']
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
    document["annotations"] = [
        entry
        for entry in document.get("annotations", ())
        if not _is_ours(entry) or is_clip_burst(entry.get("core:generator"), entry.get("core:comment"))
    ]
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
    """Refuse a recording whose annotations other SigMF tools would misread, or whose earlier results would be lost."""
    is_packed = is_archive(recording.data_path) or unpacked_name(recording.data_path) != recording.data_path
    if recording.format not in SIGMF_TYPES:
        why, remedy = f"SigMF has no {recording.sample_type.bits}-bit sample type", "Convert it to a wider one"
    elif recording.decoded:
        why, remedy = "SigMF cannot say where an array lies in its file", "Save one complex vector with numpy.save"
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
    stem: StrPath,
    samples: Samples,
    sample_rate_hz: float,
    center_frequency_hz: float | None = None,
    annotations: Iterable[Annotation] = (),
    *,
    facts: Document | None = None,
    captures: list[Document] | None = None,
) -> Path:
    """Write `samples`, of shape (n,), as a cf32 SigMF pair, and return the metadata's path.

    `facts` are further global keys, and `captures` take the place of the one at `center_frequency_hz`.
    """
    path = Path(f"{Path(stem)}{SIGMF_META}")
    tuning = {} if center_frequency_hz is None else {"core:frequency": float(center_frequency_hz)}
    document = {
        "global": {"core:datatype": "cf32_le", "core:sample_rate": float(sample_rate_hz), **(facts or {})},
        "captures": captures or [{"core:sample_start": 0, **tuning}],
        "annotations": [],
    }
    content = _encode(path, document, list(annotations))
    _save(other_half(path), np.ascontiguousarray(samples, "<c8").data)
    _save(path, content)
    return path


def _is_uniform(recording: Recording, document: Document) -> bool:
    """Whether the captures in our sidecar only locate the samples, and state no retuning or gap."""
    if "captures" not in document:
        return True
    centers_hz = {capture.get("core:frequency") for capture in document["captures"]}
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
        if segment.lost_samples:
            capture["core:global_index"] = segment.start_sample + segment.lost_samples
        if recording.origins.samples == "header":
            capture["core:header_bytes"] = segment.start_byte - end_byte
            end_byte = segment.start_byte + segment.sample_count * recording.frame_bytes
    if end_byte:
        stated["core:trailing_bytes"] = size_of(recording.data_path) - end_byte


def _encode(path: Path, document: Document, annotations: list[Annotation]) -> bytes:
    """Return the document as JSON, with `annotations` added in order of start and with the keys that SigMF requires."""
    metadata = parse_metadata(path, document)
    stated = document["global"]
    stated.setdefault("core:version", SIGMF_VERSION)
    document.setdefault("captures", [])
    if _SIDECAR in stated or any(annotation.generator == GENERATOR for annotation in annotations):
        _declare_extension(stated)
    if (count := len(document["annotations"]) + len(annotations)) > MAX_ANNOTATIONS:
        cause = f"cannot take {count:,} annotations: the limit is {MAX_ANNOTATIONS:,}"
        raise InputError(path, cause, "Split the recording, or use --json")
    document["annotations"] += [_to_entry(annotation, metadata) for annotation in annotations]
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
        declared.setdefault(EXTENSION["name"], "optional")
    elif all(extension.get("name") != EXTENSION["name"] for extension in declared):
        declared.append(EXTENSION)


def _save(path: Path, content: bytes | memoryview) -> None:
    with replacing(path) as file:
        file.write(content)
