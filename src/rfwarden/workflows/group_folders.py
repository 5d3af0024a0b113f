"""Putting a recording in a group's folder, so that it opens there as it did, and takes the folder's name as its label.

There are three ways, and the first that gives the same recording when it is opened again is kept:

1. a symbolic link, with copies of its sidecar files
2. a link with new SigMF metadata, which states what flags gave, and may mark one emitter's bursts
3. a copy of the samples as SigMF, for what metadata cannot state, such as --swap-iq or a channel
"""

import json
import os
import shutil
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rfwarden.core.errors import InputError
from rfwarden.datasets.labelled import MARKER, annotated_regions
from rfwarden.dsp.bursts import Burst
from rfwarden.recordings import Recording, open_recording
from rfwarden.recordings.annotations import EXTENSION
from rfwarden.recordings.clips import CLIP_VERSION, CLIP_VERSION_KEY
from rfwarden.recordings.gnuradio import detached_header
from rfwarden.recordings.raw import find_sidecar
from rfwarden.recordings.sample_types import SIGMF_TYPES
from rfwarden.recordings.sigmf import SIGMF_DATA, SIGMF_VERSION, Document, free_metadata_name
from rfwarden.recordings.storage import suffix_of, unpacked_name


def files_of(recording: Recording) -> list[Path]:
    """Return the recording's file of samples, and then its sidecar files, with any SigMF metadata last."""
    name = unpacked_name(recording.data_path)
    sidecars = find_sidecar(name), detached_header(name), recording.metadata_path
    return [recording.data_path, *filter(None, sidecars)]


def place(recording: Recording, marks: Sequence[Burst], folder: Path) -> bool:
    """Put the recording in `folder`, with annotations on `marks`. Return whether its samples had to be copied.

    The folder must hold no file with the stem of one of `files_of(recording)`.
    """
    data, *sidecars = files_of(recording)
    link = folder / data.name
    link.symlink_to(data.resolve())
    copies = [shutil.copyfile(each, folder / each.name) for each in sidecars]
    if not marks and _opens_as(link, recording, marks):
        return False
    if recording.metadata_path:
        copies.pop().unlink()
    metadata = _describe(link, recording, marks)
    if _opens_as(link, recording, marks):
        return False
    for each in (metadata, *copies):
        each.unlink()
    link.rename(folder / f".{link.name}")  # hidden from `train`, and still seen by `linked_from`
    _copy(recording, marks, folder / f"{unpacked_name(data).stem}{SIGMF_DATA}")
    return True


def linked_from(out: Path) -> dict[Path, list[str]]:
    """Return, for each file that has a link somewhere in a subfolder of `out`, the names of those subfolders."""
    folders = defaultdict(list)
    for folder in sorted(each for each in out.glob("[!.]*") if each.is_dir()):
        for target in {Path(os.path.realpath(each)) for each in folder.rglob("*") if each.is_symlink()}:
            folders[target].append(folder.name)
    return dict(folders)


def _opens_as(path: Path, recording: Recording, marks: Sequence[Burst]) -> bool:
    """Whether the file opens without flags as this recording, with these marks and no label of its own."""
    try:
        opened = open_recording(path, quiet=True)
        if annotated_regions(opened):
            return False
    except InputError:
        return False
    facts = ("sample_type", "sample_rate_hz", "channels", "channel")
    is_same = all(getattr(opened, name) == getattr(recording, name) for name in facts)
    # Only a clip's own metadata can state a shift, and no example depends on it.
    runs = [[replace(segment, shift_hz=0) for segment in each.segments] for each in (opened, recording)]
    is_marked = sum(note.generator == MARKER for note in opened.annotations) == len(marks)
    return is_same and runs[0] == runs[1] and is_marked


def _copy(recording: Recording, marks: Sequence[Burst], path: Path) -> None:
    with path.open("xb") as file:
        file.writelines(block.data for block in recording.blocks())
    stored = SIGMF_TYPES["rf32" if recording.is_real else "cf32"]
    segments = tuple(replace(each, start_byte=each.start_sample * stored.sample_bytes) for each in recording.segments)
    _describe(path, replace(recording, sample_type=stored, segments=segments, channels=1, channel=0), marks)


def _describe(data_path: Path, recording: Recording, marks: Sequence[Burst]) -> Path:
    """Write SigMF metadata that describes `data_path` as this recording, and return its path."""
    captures, end_byte = [], 0
    for segment in recording.segments:
        capture = {
            "core:sample_start": segment.start_sample,
            "core:global_index": segment.start_sample + segment.lost_samples,
            "core:frequency": segment.center_frequency_hz,
            "core:header_bytes": segment.start_byte - end_byte or None,
        }
        captures.append(_stated(capture))
        end_byte = segment.start_byte + segment.sample_count * recording.frame_bytes
    name = unpacked_name(data_path)
    stated = {
        "core:datatype": recording.format,
        "core:sample_rate": recording.sample_rate_hz,
        "core:version": SIGMF_VERSION,
        "core:extensions": [EXTENSION] if recording.is_clip else None,
        CLIP_VERSION_KEY: CLIP_VERSION if recording.is_clip else None,
        "core:dataset": None if suffix_of(name) == SIGMF_DATA else data_path.name,
        "core:trailing_bytes": data_path.stat().st_size - end_byte or None if name == data_path else None,
    }
    annotations = [_mark(recording, burst) for burst in sorted(marks, key=lambda each: each.start_s)]
    path = free_metadata_name(data_path)
    with path.open("x") as file:
        json.dump({"global": _stated(stated), "captures": captures, "annotations": annotations}, file, indent=2)
    return path


def _mark(recording: Recording, burst: Burst) -> Document:
    start = min(max(round(burst.start_s * recording.sample_rate_hz), 0), recording.samples - 1)
    stop = min(round(burst.end_s * recording.sample_rate_hz), recording.samples)
    center_hz = recording.center_at(start) or 0.0
    return {
        "core:sample_start": start,
        "core:sample_count": max(stop - start, 1),
        "core:freq_lower_edge": center_hz + float(burst.low_hz),
        "core:freq_upper_edge": center_hz + float(burst.high_hz),
        "core:generator": MARKER,
    }


def _stated(values: Document) -> Document:
    return {key: value for key, value in values.items() if value is not None}
