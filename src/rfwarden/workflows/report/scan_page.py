"""The report of a scan, gathered from its events in bounded memory."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from rfwarden.core.errors import InputError
from rfwarden.model.model import Model
from rfwarden.model.recogniser import Recogniser
from rfwarden.recordings import Overrides, Recording
from rfwarden.recordings.precedence import NO_OVERRIDES
from rfwarden.scan.files import Event, Failed, Found, Opened, Scanned, Warned, scan_files
from rfwarden.scan.summary import Summary
from rfwarden.workflows.report.page import check_report_target, write_page
from rfwarden.workflows.report.sample import ACTIVITY_SLOTS, BurstSample
from rfwarden.workflows.report.section import Section, draw_section

MOST_DRAWN = 24
MOST_LISTED = 500
MOST_FAILURES = 200
MOST_WARNINGS = 200


def write_scan_report(
    paths: Iterable[str | Path], recogniser: Recogniser, out: Path, overrides: Overrides = NO_OVERRIDES
) -> list[Scanned | Failed]:
    """Scan recordings, or folders of them, write the report, and return each one's summary or error."""
    events = reporting(scan_files(paths, recogniser, overrides), recogniser.model, out)
    return [event for event in events if isinstance(event, Scanned | Failed)]


def reporting(events: Iterable[Event], model: Model, out: Path) -> Iterator[Event]:
    """Pass the events of `scan_files` on, and write the report after the last. `out` is checked before the first."""
    check_report_target(out)
    findings = _Findings()
    for event in events:
        match event:
            case Opened(_, recording):
                sample = BurstSample(recording.span_s)
            case Found(_, detection):
                sample.add(detection)
            case Scanned(name, summary):
                findings.add(name, recording, summary, sample)
            case Warned():
                findings.warn(event)
            case Failed():
                findings.fail(event)
        yield event
    sections: list[tuple[_Entry, Section]] = []
    for each in sorted(findings.to_draw, key=lambda each: each.entry.number):
        try:
            sections.append((each.entry, draw_section(each.recording, each.summary, each.sample, model)))
        except InputError as error:
            findings.fail(failure := Failed(each.entry.name, error))
            yield failure
    write_page(out, "scan.html", manifest=model.manifest, findings=findings, sections=sections, slots=ACTIVITY_SLOTS)


@dataclass(frozen=True)
class _Entry:
    """A line in the list of recordings."""

    number: int
    name: str
    duration_s: float
    bursts: int
    labels: list[str | None]
    interest: tuple[bool, ...]
    """Where not all recordings fit, the higher ones stay."""


@dataclass(frozen=True)
class _Candidate:
    entry: _Entry
    recording: Recording
    summary: Summary
    sample: BurstSample


class _Findings:
    def __init__(self) -> None:
        self.scanned = self.failed = self.warned = 0
        self.bursts: Counter[str | None] = Counter()
        self.recordings: Counter[str | None] = Counter()
        self.listed: list[_Entry] = []
        self.to_draw: list[_Candidate] = []
        self.failures: list[Failed] = []
        self.warnings: list[Warned] = []

    def add(self, name: str, recording: Recording, summary: Summary, sample: BurstSample) -> None:
        emitters = summary.emitters
        labels = list(dict.fromkeys(emitter.label for emitter in emitters))
        is_first = any(label not in self.recordings for label in labels)
        interest = is_first, any(emitter.drone for emitter in emitters), None in labels, bool(labels)
        self.scanned += 1
        self.recordings.update(labels)
        for emitter in emitters:
            self.bursts[emitter.label] += emitter.bursts
        entry = _Entry(self.scanned, name, recording.duration_s, summary.bursts, labels, interest)
        # The sorts are stable, so among equals the earlier recording stays.
        self.listed = sorted([*self.listed, entry], key=lambda each: each.interest, reverse=True)[:MOST_LISTED]
        candidates = [*self.to_draw, _Candidate(entry, recording, summary, sample)]
        self.to_draw = sorted(candidates, key=lambda each: each.entry.interest, reverse=True)[:MOST_DRAWN]

    def warn(self, warning: Warned) -> None:
        self.warned += 1
        if len(self.warnings) < MOST_WARNINGS:
            self.warnings.append(warning)

    def fail(self, failure: Failed) -> None:
        self.failed += 1
        if len(self.failures) < MOST_FAILURES:
            # A fresh error, as a traceback would keep the file's samples alive.
            self.failures.append(Failed(failure.name, InputError(*failure.error.args)))
