"""Scanning files and folders as a stream of events, so that one bad file does not stop the rest.

Each recording ends with a summary, which has a row for each emitter.
"""

import math
import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from rfwarden.core.errors import InputError
from rfwarden.core.labels import UNKNOWN, Kind
from rfwarden.core.paths import Paths, each_path
from rfwarden.core.text import format_hertz_range
from rfwarden.dsp.levels import LevelMeter
from rfwarden.model.calibration import Calibration
from rfwarden.model.recogniser import Recogniser
from rfwarden.recordings import Annotation, Overrides, Recording, annotate, open_recording, require_recordings
from rfwarden.recordings.clips import as_on_air
from rfwarden.recordings.precedence import NO_OVERRIDES
from rfwarden.scan.fields import TrackView
from rfwarden.scan.pipeline import Detection, recognise_recording
from rfwarden.scan.selection import EVERYTHING, Selection
from rfwarden.scan.track import Track
from rfwarden.scan.verdicts import ScoredTracker
from rfwarden.scan.waveforms import BestBursts

_FEWEST_FOR_A_ROW = 6  # bursts; unknown tracks with fewer share a row with those of about their width


@dataclass(frozen=True)
class EmitterSummary:
    """One row of a summary: a track, or several small ones that are alike."""

    main: TrackView
    """The track with the most bursts, which gives the row its label, grade, details and period."""
    strongest: Detection
    """The burst with the most energy."""
    bursts: int
    energy: float
    first_s: float
    last_s: float
    channels_hz: tuple[float, ...]
    """Absolute where the recording's centre is known, and offsets otherwise."""
    tracks: tuple[int, ...]

    @property
    def label(self) -> str | None:
        return self.main.label

    @property
    def kind(self) -> Kind | None:
        return self.main.kind

    @property
    def drone(self) -> bool:
        return self.main.drone

    @property
    def period_s(self) -> float | None:
        return self.main.period_s

    @property
    def continuous(self) -> bool:
        return self.main.continuous

    @property
    def low_hz(self) -> float:
        return self.channels_hz[0]

    @property
    def high_hz(self) -> float:
        return self.channels_hz[-1]

    @property
    def place(self) -> str:
        """The range of its channels in words, or one frequency if the emitter stays on one."""
        digits = 3 if self.strongest.frequency_hz is None else 6
        ends_hz = (self.low_hz, self.high_hz)
        if self.high_hz - self.low_hz < self.strongest.burst.bandwidth_hz / 2:
            ends_hz = ((self.low_hz + self.high_hz) / 2,) * 2
        return format_hertz_range(*ends_hz, digits)


@dataclass
class _Tally:
    """Those bursts of a track that pass the filters."""

    strongest: Detection
    bursts: int = 0
    energy: float = 0.0
    first_s: float = math.inf
    last_s: float = 0.0

    def add(self, detection: Detection) -> None:
        burst = detection.burst
        self.strongest = max(self.strongest, detection, key=lambda each: (not each.partial, each.burst.energy))
        self.bursts, self.energy = self.bursts + 1, self.energy + burst.energy
        self.first_s, self.last_s = min(self.first_s, burst.start_s), max(self.last_s, burst.end_s)


class Summary:
    """A recording's tracks, summed up by emitter, as far as they pass the `selection`."""

    def __init__(self, calibration: Calibration | None = None, selection: Selection = EVERYTHING) -> None:
        self.tracker, self.selection = ScoredTracker(calibration), selection
        self._tallies: dict[int | None, _Tally] = {}
        self._described: dict[int, TrackView] = {}

    def count(self, detection: Detection) -> None:
        """Take note of a burst that the tracker has given out."""
        if self.selection.limits_bursts and self.selection.reaches(detection):
            self._tallies.setdefault(detection.track, _Tally(detection)).add(detection)

    def describe(self, best: BestBursts) -> None:
        """Measure the waveform of each unknown emitter that is shown, and find video's channel. This comes last."""
        self._described = {view.id: best.described(view) for view in self.tracks}

    @property
    def tracks(self) -> list[TrackView]:
        """The tracks, in the order of their numbers."""
        return [row.main for _, row in self._shown()]

    @property
    def bursts(self) -> int:
        return sum(track.bursts for track in self.tracks)

    @property
    def hidden_bursts(self) -> int:
        """How many of the bursts that were read are left out by the filters."""
        return sum(track.bursts for track in self.tracker.tracks.values()) - self.bursts

    @property
    def emitters(self) -> list[EmitterSummary]:
        """The rows, the one with the most energy first."""
        rows: defaultdict[tuple[str, object], list[EmitterSummary]] = defaultdict(list)
        for track, row in self._shown():
            is_large = not track.label and track.bursts >= _FEWEST_FOR_A_ROW
            if row.main.confirmed or track.split_from or track.continuous or is_large:
                rows["track", track.number].append(row)
            else:
                size = round(math.log(track.bandwidth_hz, 4)), row.main.modulation
                rows["kind", track.label or size].append(row)
        return sorted(map(_joined, rows.values()), key=lambda emitter: -emitter.energy)

    def _shown(self) -> Iterator[tuple[Track, EmitterSummary]]:
        """Yield each track that passes the filters, with a row of its own."""
        selection = self.selection
        for number, track in self.tracker.tracks.items():
            own = self._tallies.get(number) if selection.limits_bursts else track
            if own is None or (selection.drones and not track.drone):
                continue
            view = self._described.get(number) or track.view()
            channels_hz = tuple(filter(selection.covers, view.channels_hz)) or (own.strongest.place_hz,)
            view = replace(view, bursts=own.bursts, first_s=own.first_s, last_s=own.last_s, channels_hz=channels_hz)
            facts = own.strongest, own.bursts, own.energy, own.first_s, own.last_s
            yield track, EmitterSummary(view, *facts, channels_hz, (number,))


def _joined(rows: list[EmitterSummary]) -> EmitterSummary:
    return EmitterSummary(
        max((row.main for row in rows), key=lambda track: track.bursts),
        max((row.strongest for row in rows), key=lambda each: each.burst.energy),
        sum(row.bursts for row in rows),
        sum(row.energy for row in rows),
        min(row.first_s for row in rows),
        max(row.last_s for row in rows),
        tuple(sorted(centre_hz for row in rows for centre_hz in row.channels_hz)),
        tuple(row.main.id for row in rows),
    )


@dataclass(frozen=True)
class Opened:
    name: str
    """The path, spelled as it was given."""
    recording: Recording
    selection: Selection = EVERYTHING


@dataclass(frozen=True)
class Warned:
    """The recording is scanned, but its results may be wrong or incomplete."""

    name: str
    kind: str
    """A `Flaw`'s kind, such as `cut off`, a `Fault`'s value, such as `clipping`, or `filter`."""
    message: str


@dataclass(frozen=True)
class Found:
    name: str
    detection: Detection
    start_time: float | None = None
    """The Unix time of the recording's first sample, if it is dated."""


@dataclass(frozen=True)
class Scanned:
    name: str
    summary: Summary
    start_time: float | None = None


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
    paths: Paths,
    recogniser: Recogniser,
    overrides: Overrides = NO_OVERRIDES,
    write_annotations: bool = False,
    selection: Selection = EVERYTHING,
    describe: bool = True,
) -> Iterator[Event]:
    """Yield, for each recording, `Opened`, a `Found` for each burst, `Scanned` and perhaps `Annotated`.

    A `Warned` for each flaw of the file follows `Opened`, and one for each fault of its levels precedes `Scanned`.
    `Failed` may end that sequence at any point. Events and annotations hold only what passes the `selection`. Without
    `describe`, a summary lacks modulations, symbol rates and video channels, which saves their time.
    """
    for given in (os.fspath(each) for each in each_path(paths)):
        try:
            names, skipped = _names(given, overrides)
        except InputError as error:
            yield Failed(given, error)
            continue
        if skipped.count:
            yield skipped
        for name in names:
            try:
                recording = open_recording(Path(name), overrides, quiet=True)
                yield from scan_events(name, recording, recogniser, write_annotations, selection, describe)
            except InputError as error:
                yield Failed(name, error)


def _names(given: str, overrides: Overrides) -> tuple[list[str], Skipped]:
    """Return the recordings at a path, each spelled as the user spelled the path, and the other files."""
    path = Path(given)
    listing = require_recordings(path, overrides)
    if not path.is_dir():
        return [given], Skipped(given, 0)
    names = [os.path.join(given, found.relative_to(path)) for found in listing.recordings]  # noqa: PTH118 (keeps ./)
    return names, Skipped(given, listing.skipped, tuple(listing.skipped_files))


def scan_events(
    name: str,
    recording: Recording,
    recogniser: Recogniser,
    write_annotations: bool = False,
    selection: Selection = EVERYTHING,
    describe: bool = True,
) -> Iterator[Event]:
    """Yield the events of one opened recording, as `scan_files` does. Bad samples raise `InputError`."""
    stored, recording = recording, as_on_air(recording)
    yield Opened(name, recording, selection)
    yield from (Warned(name, flaw.kind, flaw.message) for flaw in recording.flaws)
    yield from (Warned(name, "filter", remark) for remark in selection.remarks(recording))
    summary, best = Summary(recogniser.model.manifest.calibration, selection), BestBursts()
    meter, part = LevelMeter(recording.sample_rate_hz), selection.part_to_read(recording)
    annotations: list[tuple[int | None, Annotation]] = []
    for detection, subband in recognise_recording(part, recogniser, meter.add, summary.tracker) if part else ():
        summary.count(detection)
        if describe:
            best.add(detection, subband)
        if selection.shows(detection):
            if write_annotations:
                annotations.append((detection.track, _to_annotation(detection, recording, stored)))
            yield Found(name, detection, recording.start_time)
    yield from (Warned(name, fault.value, message) for fault, message in meter.warnings().items())
    summary.describe(best)
    yield Scanned(name, summary, recording.start_time)
    if write_annotations:
        tracks: dict[int | None, TrackView] = {track.id: track for track in summary.tracks}
        yield Annotated(name, annotate(stored, [_graded(each, tracks.get(number)) for number, each in annotations]))


def _to_annotation(detection: Detection, recording: Recording, stored: Recording) -> Annotation:
    """Return a burst of `recording` as an annotation of the file that it was made from."""
    burst, verdict = detection.burst, detection.verdict
    start = min(recording.sample_at(burst.start_s), recording.samples - 1)
    segment = recording.segment_at(start)
    skipped = 0  # samples of the file that are not in the recording
    if recording is not stored:
        skipped = (segment.start_byte - stored.segments[0].start_byte) // stored.frame_bytes - segment.start_sample
    return Annotation(
        start_sample=start + skipped,
        sample_count=min(round(burst.duration_s * recording.sample_rate_hz), recording.samples - start),
        low_offset_hz=round(burst.low_hz - segment.shift_hz, 1),
        high_offset_hz=round(burst.high_hz - segment.shift_hz, 1),
        label=verdict.label or UNKNOWN,
        comment=f"SNR {burst.snr_db:.1f} dB, nearest {verdict.nearest}, novelty {verdict.novelty:.2f}",
    )


def _graded(annotation: Annotation, track: TrackView | None) -> Annotation:
    """Add the final verdict on the burst's emitter to its comment."""
    if track is None:
        return annotation
    name = f"confirmed {track.name}" if track.confirmed else track.name
    details = f" ({track.details})" if track.details else ""
    return replace(annotation, comment=f"{annotation.comment}; track {track.id}: {name}{details}")
