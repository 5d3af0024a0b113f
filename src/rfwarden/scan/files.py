"""Scanning files and folders as a stream of events, so that one bad file does not stop the rest."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from rfwarden.core.errors import InputError
from rfwarden.dsp.levels import LevelMeter
from rfwarden.model.recogniser import Recogniser
from rfwarden.recordings import Overrides, Recording, annotate, open_recording, require_recordings
from rfwarden.recordings.precedence import NO_OVERRIDES
from rfwarden.scan.annotations import to_annotation
from rfwarden.scan.pipeline import Detection, scan_recording
from rfwarden.scan.summary import Summary


@dataclass(frozen=True)
class Opened:
    name: str
    """The path, spelled as it was given."""
    recording: Recording


@dataclass(frozen=True)
class Warned:
    """The recording is scanned, but its results may be wrong or incomplete."""

    name: str
    kind: str
    """A `Flaw`'s kind, such as `cut off`, or a `Fault`'s value, such as `clipping`."""
    message: str


@dataclass(frozen=True)
class Found:
    name: str
    detection: Detection


@dataclass(frozen=True)
class Scanned:
    name: str
    summary: Summary


@dataclass(frozen=True)
class Annotated:
    name: str
    metadata_path: Path


@dataclass(frozen=True)
class Skipped:
    """Files in a folder that are not recordings."""

    name: str
    count: int
    files: tuple[Path, ...] = ()
    """Those that are not hidden."""


@dataclass(frozen=True)
class Failed:
    name: str
    error: InputError


Event = Opened | Warned | Found | Scanned | Annotated | Skipped | Failed


def scan_files(
    paths: Iterable[str | Path],
    recogniser: Recogniser,
    overrides: Overrides = NO_OVERRIDES,
    write_annotations: bool = False,
) -> Iterator[Event]:
    """Each recording gives `Opened`, a `Found` for each burst, `Scanned` and perhaps `Annotated`.

    A `Warned` for each flaw of the file follows `Opened`, and one for each fault of its levels precedes `Scanned`.
    `Failed` may end that sequence at any point.
    """
    for given in map(str, paths):
        try:
            names, skipped = _names(given, overrides)
        except InputError as error:
            yield Failed(given, error)
            continue
        if skipped.count:
            yield skipped
        for name in names:
            try:
                yield from _scan_file(name, recogniser, overrides, write_annotations)
            except InputError as error:
                yield Failed(name, error)


def _names(given: str, overrides: Overrides) -> tuple[list[str], Skipped]:
    """The recordings at a path, each spelled as the user spelled the path, and the other files."""
    path = Path(given)
    listing = require_recordings(path, overrides)
    if not path.is_dir():
        return [given], Skipped(given, 0)
    names = [os.path.join(given, found.relative_to(path)) for found in listing.recordings]  # noqa: PTH118 (keeps ./)
    return names, Skipped(given, listing.skipped, tuple(listing.skipped_files))


def _scan_file(name: str, recogniser: Recogniser, overrides: Overrides, write_annotations: bool) -> Iterator[Event]:
    recording = open_recording(Path(name), overrides, quiet=True)
    yield Opened(name, recording)
    yield from (Warned(name, flaw.kind, flaw.message) for flaw in recording.flaws)
    summary, annotations, meter = Summary(), [], LevelMeter(recording.sample_rate_hz)
    for detection in map(summary.add, scan_recording(recording, recogniser, meter.add)):
        if write_annotations:
            annotations.append(to_annotation(detection, recording))
        yield Found(name, detection)
    yield from (Warned(name, fault.value, message) for fault, message in meter.warnings().items())
    yield Scanned(name, summary)
    if write_annotations:
        yield Annotated(name, annotate(recording, annotations))
