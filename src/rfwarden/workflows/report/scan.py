"""The HTML report of a scan, gathered from its events in bounded memory.

While the scan runs, `BurstSample` keeps the bursts worth drawing, and `_Findings` the recordings worth showing. Those
recordings are then read again for their spectrograms.
"""

import heapq
import itertools
import statistics
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from rfwarden.core.errors import InputError
from rfwarden.core.paths import Paths, StrPath, as_paths
from rfwarden.model.model import Model
from rfwarden.model.recogniser import Recogniser
from rfwarden.recordings import Overrides, Recording
from rfwarden.recordings.precedence import NO_OVERRIDES
from rfwarden.scan.fields import TrackView
from rfwarden.scan.files import EmitterSummary, Event, Failed, Found, Opened, Scanned, Summary, Warned, scan_files
from rfwarden.scan.pipeline import Detection
from rfwarden.scan.selection import EVERYTHING, Selection
from rfwarden.workflows.report.contrast import Contrast, contrast
from rfwarden.workflows.report.page import KILOHERTZ, MEGAHERTZ, FrequencyUnit, check_report_target, write_page
from rfwarden.workflows.report.spectrogram import MOST_TAGGED, Key, Panel, View, draw_views, lay_out, whole_view

MOST_BOXES = 400
_ACTIVITY_SLOTS = 60
_RUN = 512  # bursts searched at a time for a busy stretch
_ZOOM_LENGTHS = 50  # of a typical burst, which is then 20 pixels wide
_LEAST_ZOOM = 3
_COLOURS = 5  # of each family in the style sheet
_MOST_BAND_ZOOM = 16
MOST_DRAWN = 24
MOST_LISTED = 500
MOST_FAILURES = 200
MOST_WARNINGS = 200


def write_scan_report(
    paths: Paths,
    recogniser: Recogniser,
    out: StrPath,
    overrides: Overrides = NO_OVERRIDES,
    selection: Selection = EVERYTHING,
) -> list[Scanned | Failed]:
    """Scan recordings, or folders of them, write the report, and return each one's summary or error."""
    events = reporting(scan_files(as_paths(paths), recogniser, overrides, selection=selection), recogniser.model, out)
    return [event for event in events if isinstance(event, Scanned | Failed)]


def reporting(events: Iterable[Event], model: Model, out: StrPath) -> Iterator[Event]:
    """Pass the events of `scan_files` on, and write the report after the last. `out` is checked before the first."""
    check_report_target(out := Path(out))
    findings = _Findings()
    for event in events:
        match event:
            case Opened(_, recording, selection):
                findings.selection = selection
                start_s, end_s = _time_shown(recording, selection)
                sample = BurstSample(end_s - start_s, start_s)
            case Found(_, detection):
                sample.add(detection)
            case Scanned(name, summary):
                findings.add(name, recording, summary, sample)
            case Warned():
                findings.warn(event)
            case Failed():
                findings.fail(event)
        yield event
    sections: list[tuple[_Entry, _Section]] = []
    tops_hz = (
        abs(each.recording.center_frequency_hz or 0) + each.recording.sample_rate_hz / 2 for each in findings.to_draw
    )
    unit = MEGAHERTZ if max(tops_hz, default=0) >= MEGAHERTZ.size_hz else KILOHERTZ
    for each in sorted(findings.to_draw, key=lambda each: each.entry.number):
        try:
            sections.append((each.entry, _draw_section(each.recording, each.summary, each.sample, model, unit)))
        except InputError as error:
            findings.fail(failure := Failed(each.entry.name, error))
            yield failure
    limits = {"slots": _ACTIVITY_SLOTS, "most_rows": MOST_TAGGED}
    write_page(out, "scan.html", manifest=model.manifest, findings=findings, sections=sections, unit=unit, **limits)


def _time_shown(recording: Recording, selection: Selection) -> tuple[float, float]:
    if not selection.part_to_read(recording):
        return 0.0, recording.span_s
    return selection.from_s, min(selection.to_s, recording.span_s)


@dataclass(frozen=True)
class Stretch:
    """A span of time, and the bursts in it."""

    start_s: float
    end_s: float
    detections: list[Detection]


class BurstSample:
    """Each emitter's strongest bursts, the times at which it was active, and the busiest stretch.

    The pieces of a continuous signal are joined into one burst.
    """

    def __init__(self, duration_s: float, start_s: float = 0.0) -> None:
        self._duration_s, self._start_s = duration_s, start_s
        self._strongest: defaultdict[int | None, list[Detection]] = defaultdict(list)
        self._least_energy: dict[int | None, float] = {}
        self._ongoing: dict[int | None, Detection] = {}
        self._run: list[Detection] = []
        self._busiest: Stretch | None = None
        self._busyness = 0, 0
        self.count = 0
        """The bursts that could have a box."""
        self.activity: defaultdict[int | None, set[int]] = defaultdict(set)
        """For each emitter, those of `_ACTIVITY_SLOTS` equal parts of the recording that hold a burst."""

    def add(self, detection: Detection) -> None:
        burst, key, slot_s = detection.burst, detection.track, self._duration_s / _ACTIVITY_SLOTS
        first, last = (
            min(int((s - self._start_s) / slot_s), _ACTIVITY_SLOTS - 1) for s in (burst.start_s, burst.end_s)
        )
        self.activity[key].update(range(max(first, 0), last + 1))
        self.count += 1
        if detection.continuous:
            self._join(detection)
            return
        self._keep(detection)
        self._run.append(detection)
        if len(self._run) == _RUN:
            self._search_run()
            # Runs overlap, so that a stretch across the end of one is whole in the next.
            del self._run[: _RUN // 2]

    def _join(self, piece: Detection) -> None:
        """Extend the emitter's ongoing burst by this piece, if the two touch. Otherwise that burst has ended."""
        if ongoing := self._ongoing.get(piece.track):
            whole, burst = ongoing.burst, piece.burst
            if whole.overlap(replace(burst, start_s=burst.start_s - burst.duration_s / 2)):
                piece = replace(ongoing, burst=replace(whole, duration_s=max(burst.end_s, whole.end_s) - whole.start_s))
                self.count -= 1
            else:
                self._keep(ongoing)
        self._ongoing[piece.track] = piece

    def _keep(self, detection: Detection) -> None:
        if detection.burst.energy > self._least_energy.get(detection.track, 0):
            kept = self._strongest[detection.track]
            kept.append(replace(detection, features=None))
            if len(kept) == 2 * MOST_BOXES:
                kept[:] = _strongest_first(kept)
                self._least_energy[detection.track] = kept[-1].burst.energy

    def boxes(self) -> list[Detection]:
        """Return the bursts to outline. Emitters take turns, so that a busy one does not crowd out a rare one."""
        turns = itertools.zip_longest(*map(_strongest_first, self._strongest.values()))
        return [*self._ongoing.values(), *(detection for turn in turns for detection in turn if detection)][:MOST_BOXES]

    def busiest(self) -> Stretch | None:
        """Return the stretch with the most emitters, or None if the bursts are large enough in the whole picture."""
        self._search_run()
        if (stretch := self._busiest) is None:
            return None
        # A long burst is reported when it ends, which may be many runs later.
        known = dict.fromkeys(itertools.chain(stretch.detections, self._ongoing.values(), *self._strongest.values()))
        inside = [each for each in known if each.burst.end_s > stretch.start_s and each.burst.start_s < stretch.end_s]
        return replace(stretch, detections=sorted(inside, key=lambda each: -each.burst.energy))

    def _search_run(self) -> None:
        if not self._run:
            return
        length_s = _ZOOM_LENGTHS * statistics.median(detection.burst.duration_s for detection in self._run)
        if length_s * _LEAST_ZOOM > self._duration_s:
            return
        run = sorted(self._run, key=lambda detection: detection.burst.start_s)
        starts_s, tracks = [each.burst.start_s for each in run], [each.track for each in run]
        for burst_start_s in starts_s[:: len(run) // 64 + 1]:
            start_s = min(
                max(burst_start_s - length_s / 20, self._start_s), self._start_s + self._duration_s - length_s
            )
            first, stop = bisect_left(starts_s, start_s - length_s / 20), bisect_left(starts_s, start_s + length_s)
            if (busyness := (len(set(tracks[first:stop])), stop - first)) > self._busyness:
                self._busyness, self._busiest = busyness, Stretch(start_s, start_s + length_s, run[first:stop])


def _strongest_first(detections: list[Detection]) -> list[Detection]:
    return heapq.nlargest(MOST_BOXES, detections, key=lambda detection: detection.burst.energy)


@dataclass(frozen=True)
class _Row:
    """A line in a recording's table of emitters."""

    emitter: EmitterSummary
    key: Key
    activity: list[int]
    contrast: Contrast | None
    """Only for an unknown emitter."""


@dataclass(frozen=True)
class _Section:
    """One recording's part of the page."""

    recording: Recording
    retuned: bool
    bursts: int
    without_box: int
    rows: list[_Row]
    """Drone links, then other confirmed emitters, then unknown ones, then the rest."""
    overview: Panel
    zoom: Panel | None


def _draw_section(
    recording: Recording, summary: Summary, sample: BurstSample, model: Model, unit: FrequencyUnit
) -> _Section:
    """Return a recording's section. It is read again, as the stretch to enlarge is known only after the scan."""
    emitters = sorted(
        summary.emitters, key=lambda each: (not each.drone, not each.main.confirmed, each.label is not None)
    )
    keys, rows = _keys(emitters), []
    for emitter in emitters:
        activity = sorted({slot for track in emitter.tracks for slot in sample.activity[track]})
        difference = None if emitter.label else contrast(emitter.strongest, model, unit)
        rows.append(_Row(emitter, keys[emitter.tracks[0]], activity, difference))
    part = summary.selection.part_to_read(recording) or recording
    start_s, end_s = _time_shown(recording, summary.selection)
    whole = replace(whole_view(recording), start_s=start_s, end_s=end_s)
    boxed = [each for each in sample.boxes() if each.track in keys]
    # Every row has a box and so a tag, and the first rows have the first choice of a place for it.
    drawn, ranks = {keys[each.track] for each in boxed}, {row.key: rank for rank, row in enumerate(rows)}
    boxed += [
        replace(row.emitter.strongest, track=row.emitter.main.id) for row in rows[:MOST_TAGGED] if row.key not in drawn
    ]
    shown, enlarged = {whole: boxed}, None
    if not recording.is_clip and (stretch := sample.busiest()):
        enlarged = _around(stretch, whole)
        shown[enlarged] = [each for each in stretch.detections if each.track in keys][:MOST_BOXES]
    spectrograms = draw_views(part, shown)
    retuned = len({segment.center_frequency_hz for segment in recording.segments}) > 1
    centre_hz = None if retuned else recording.center_frequency_hz

    def panel(view: View, bracket: View | None = None) -> Panel:
        ranked = sorted(shown[view], key=lambda each: ranks[keys[each.track]])
        placed = [_as_stored(each, recording) for each in ranked]
        return lay_out(view, spectrograms[view].data_url(), centre_hz, placed, keys, unit, bracket)

    zoom = panel(enlarged) if enlarged else None
    without_box = max(sample.count - len(boxed), 0)
    return _Section(recording, retuned, summary.bursts, without_box, rows, panel(whole, enlarged), zoom)


def _as_stored(detection: Detection, recording: Recording) -> Detection:
    """Return a burst at the offset that it has in the samples, which a clip may have shifted."""
    burst = detection.burst
    shift_hz = recording.segment_at(recording.sample_at(burst.start_s + burst.duration_s / 2)).shift_hz
    return replace(detection, burst=replace(burst, offset_hz=burst.offset_hz - shift_hz))


def _keys(emitters: list[EmitterSummary]) -> dict[int | None, Key]:
    """Return each track's name and colour: warm for confirmed drone links, and cool for other known emitters."""
    drones, others = itertools.count(), itertools.count()
    keys: dict[int | None, Key] = {}
    for emitter in emitters:
        if emitter.label is None:
            style = "unknown"
        elif emitter.drone and emitter.main.confirmed:
            style = f"warm{next(drones) % _COLOURS}"
        else:
            style = f"cool{next(others) % _COLOURS}"
        keys |= dict.fromkeys(emitter.tracks, Key(emitter.main.name, style, tuple(sorted(emitter.tracks))))
    return keys


def _around(stretch: Stretch, whole: View) -> View:
    """Return a view of the stretch, with as much of the band as its bursts need."""
    low_hz = min(detection.burst.low_hz for detection in stretch.detections)
    high_hz = max(detection.burst.high_hz for detection in stretch.detections)
    margin_hz = max(high_hz - low_hz, (whole.high_hz - whole.low_hz) / _MOST_BAND_ZOOM) / 2
    band_hz = max(low_hz - margin_hz, whole.low_hz), min(high_hz + margin_hz, whole.high_hz)
    return View(stretch.start_s, stretch.end_s, *band_hz)


class _Name(NamedTuple):
    """A label with its grade. All unknown emitters share one."""

    label: str | None
    description: str | None
    drone: bool
    possible: bool

    @classmethod
    def of(cls, track: TrackView) -> "_Name":
        return cls(track.label, track.description, track.drone, track.possible)


@dataclass(frozen=True)
class _Entry:
    """A line in the list of recordings."""

    number: int
    name: str
    duration_s: float
    bursts: int
    names: list[_Name]
    interest: tuple[bool, ...]
    """The recording's priority, where not all of them fit."""


@dataclass(frozen=True)
class _Candidate:
    """A recording that may be drawn."""

    entry: _Entry
    recording: Recording
    summary: Summary
    sample: BurstSample


class _Findings:
    """The totals of a scan, and as many of its recordings, warnings and failures as the page can hold."""

    def __init__(self) -> None:
        self.scanned = self.failed = self.warned = 0
        self.selection = EVERYTHING
        self.bursts: Counter[_Name] = Counter()
        self.recordings: Counter[_Name] = Counter()
        self.confirmed: dict[tuple[object, ...], TrackView] = {}
        """Of each confirmed label and its details and serial, as many emitters as one recording held."""
        self.listed: list[_Entry] = []
        self.to_draw: list[_Candidate] = []
        self.failures: list[Failed] = []
        self.warnings: list[Warned] = []

    def add(self, name: str, recording: Recording, summary: Summary, sample: BurstSample) -> None:
        emitters = summary.emitters
        names = list(dict.fromkeys(_Name.of(emitter.main) for emitter in emitters))
        is_first = any(each not in self.recordings for each in names)
        drones = [each for each in names if each.drone]
        has_unknown = any(each.label is None for each in names)
        interest = is_first, any(not each.possible for each in drones), bool(drones), has_unknown, bool(names)
        self.scanned += 1
        self.recordings.update(names)
        alike = Counter[tuple[object, ...]]()
        for emitter in emitters:
            self.bursts[_Name.of(emitter.main)] += emitter.bursts
            if emitter.main.confirmed:
                serial = emitter.main.identity and emitter.main.identity.serial
                alike[key := (emitter.label, emitter.main.details, serial)] += 1
                self.confirmed.setdefault((*key, alike[key]), emitter.main)
        entry = _Entry(self.scanned, name, recording.duration_s, summary.bursts, names, interest)
        # The sorts are stable, so among equals the earlier recording stays.
        self.listed = sorted([*self.listed, entry], key=lambda each: each.interest, reverse=True)[:MOST_LISTED]
        candidates = [*self.to_draw, _Candidate(entry, recording, summary, sample)]
        self.to_draw = sorted(candidates, key=lambda each: each.entry.interest, reverse=True)[:MOST_DRAWN]

    @property
    def unknown_bursts(self) -> int:
        return sum(count for each, count in self.bursts.items() if each.label is None)

    def warn(self, warning: Warned) -> None:
        self.warned += 1
        if len(self.warnings) < MOST_WARNINGS:
            self.warnings.append(warning)

    def fail(self, failure: Failed) -> None:
        self.failed += 1
        if len(self.failures) < MOST_FAILURES:
            # A fresh error, as a traceback would keep the file's samples alive.
            self.failures.append(Failed(failure.name, InputError(*failure.error.args)))
