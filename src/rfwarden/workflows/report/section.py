"""One recording's part of a scan's report."""

import itertools
from dataclasses import dataclass

from rfwarden.core.labels import UNKNOWN
from rfwarden.model.model import Model
from rfwarden.recordings import Recording
from rfwarden.scan.stream import Stream
from rfwarden.scan.summary import EmitterSummary, Summary
from rfwarden.workflows.report.contrast import Contrast, contrast
from rfwarden.workflows.report.panel import Key, Panel, lay_out
from rfwarden.workflows.report.sample import MOST_BOXES, BurstSample, Stretch
from rfwarden.workflows.report.spectrogram import Spectrogram, View

_COLOURS = 5  # of each family in the style sheet
_MOST_BAND_ZOOM = 16


@dataclass(frozen=True)
class Row:
    emitter: EmitterSummary
    key: Key
    activity: list[int]
    contrast: Contrast | None
    """Only for an unknown emitter."""


@dataclass(frozen=True)
class Section:
    recording: Recording
    bursts: int
    rows: list[Row]
    """Drone links, then unknown emitters, then the rest."""
    overview: Panel
    zoom: Panel | None


def draw_section(recording: Recording, summary: Summary, sample: BurstSample, model: Model) -> Section:
    """Reads the recording again, as the stretch to enlarge is known only after the scan."""
    emitters = sorted(summary.emitters, key=lambda emitter: (not emitter.drone, emitter.label is not None))
    keys, rows = _keys(emitters), []
    for emitter in emitters:
        activity = sorted({slot for track in emitter.tracks for slot in sample.activity[track]})
        difference = None if emitter.label else contrast(emitter.strongest, model)
        rows.append(Row(emitter, keys[emitter.tracks[0]], activity, difference))
    stream = Stream.of(recording)
    half_hz = stream.sample_rate_hz / 2
    whole = View(0, recording.span_s, stream.offset_hz - half_hz, stream.offset_hz + half_hz)
    shown = {whole: sample.boxes()}
    if stretch := sample.busiest():
        shown[_around(stretch, whole)] = stretch.detections[:MOST_BOXES]
    spectrograms = {view: Spectrogram(view, stream.sample_rate_hz, stream.offset_hz) for view in shown}
    for start_s, blocks in stream.runs():
        for spectrogram in spectrograms.values():
            spectrogram.skip_to(recording.time_at(round(start_s * recording.sample_rate_hz)))
        for block in blocks:
            for spectrogram in spectrograms.values():
                spectrogram.feed(block)
    retuned = len({segment.center_frequency_hz for segment in recording.segments}) > 1
    centre_hz = None if retuned else recording.center_frequency_hz
    panels = [lay_out(view, spectrograms[view].data_url(), centre_hz, shown[view], keys) for view in shown]
    return Section(recording, summary.bursts, rows, panels[0], panels[1] if stretch else None)


def _keys(emitters: list[EmitterSummary]) -> dict[int | None, Key]:
    drones, others, strangers = itertools.count(), itertools.count(), itertools.count(1)
    keys: dict[int | None, Key] = {}
    for emitter in emitters:
        if emitter.label is None:
            key = Key(f"{UNKNOWN} {next(strangers)}", "unknown")
        elif emitter.drone:
            key = Key(emitter.label, f"warm{next(drones) % _COLOURS}")
        else:
            key = Key(emitter.label, f"cool{next(others) % _COLOURS}")
        keys |= dict.fromkeys(emitter.tracks, key)
    return keys


def _around(stretch: Stretch, whole: View) -> View:
    """The stretch, and as much of the band as its bursts need."""
    low_hz = min(detection.burst.low_hz for detection in stretch.detections)
    high_hz = max(detection.burst.high_hz for detection in stretch.detections)
    margin_hz = max(high_hz - low_hz, (whole.high_hz - whole.low_hz) / _MOST_BAND_ZOOM) / 2
    band_hz = max(low_hz - margin_hz, whole.low_hz), min(high_hz + margin_hz, whole.high_hz)
    return View(stretch.start_s, stretch.end_s, *band_hz)
