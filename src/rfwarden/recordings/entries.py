"""Annotations to and from the entries of a .sigmf-meta file, and telling ours from the user's."""

import json
import zlib
from collections.abc import Iterator

from rfwarden.recordings.annotation import GENERATOR, Annotation
from rfwarden.recordings.metadata import Document, Entry, Metadata
from rfwarden.recordings.recording import Flaw, Recording
from rfwarden.recordings.sample_types import SIGMF_TYPES

_CHECKSUM = "rfwarden:checksum"
_EDITED = "edited by the user"


def is_ours(entry: Document) -> bool:
    """Whether we wrote the entry, and nothing in it has changed since."""
    return entry.get("core:generator") == GENERATOR and entry.get(_CHECKSUM) == _checksum(entry)


def _checksum(entry: Document) -> str:
    # Tools that save the file again reorder keys and write 5.0 as 5. Neither is an edit.
    content = {
        key: int(value) if isinstance(value, float) and value.is_integer() else value
        for key, value in entry.items()
        if key != _CHECKSUM
    }
    return f"{zlib.crc32(json.dumps(content, sort_keys=True).encode()):08x}"


def to_entry(annotation: Annotation, metadata: Metadata) -> Document:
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
    """Yield a flaw if an annotation tells of samples that the file lacks."""
    retyped = recording.format != SIGMF_TYPES[metadata.global_.datatype].name
    for entry, raw in zip(metadata.annotations, document.get("annotations", ()), strict=True):
        stop = entry.sample_start - metadata.global_.offset + (entry.sample_count or 0)
        # Ours may have been counted in the wrong sample type, which --format now corrects.
        if stop > recording.samples and not (retyped and is_ours(raw)):
            yield Flaw(
                "cut off", f"is cut off: it ends at sample {recording.samples}, but an annotation runs to {stop}"
            )
            return


def read_annotations(recording: Recording, metadata: Metadata, document: Document) -> Iterator[Annotation]:
    """The annotations, clipped to the samples that the file holds."""
    for entry, raw in zip(metadata.annotations, document.get("annotations", ()), strict=True):
        ours = is_ours(raw)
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
    if entry.freq_lower_edge is None or entry.freq_upper_edge is None:
        return None, None
    low_hz, high_hz = sorted((entry.freq_lower_edge, entry.freq_upper_edge))
    # SigMF allows edges at RF or at baseband and does not say which: take the reading that falls in the band.
    centers_hz = [center for center in (stated_center_hz, 0.0, recording.center_at(start)) if center is not None]
    half_hz = recording.sample_rate_hz / 2
    in_band = (center for center in centers_hz if low_hz - half_hz <= center <= high_hz + half_hz)
    center_hz = next(in_band, centers_hz[0])
    return low_hz - center_hz, high_hz - center_hz
