"""The `scan` command, which finds the emitters in recordings."""

import math
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from rfwarden.cli.options import (
    Home,
    Json,
    ModelName,
    Report,
    chosen_selection,
    with_recording_options,
)
from rfwarden.cli.terminal import complain, discard_output, note, say, say_json, say_table
from rfwarden.core.errors import InputError
from rfwarden.core.labels import UNKNOWN
from rfwarden.core.text import format_hertz, format_local, format_seconds, format_zone
from rfwarden.recordings import Overrides
from rfwarden.recordings.precedence import NO_OVERRIDES
from rfwarden.scan.fields import TrackView, emitter_fields, json_fields

if TYPE_CHECKING:
    from rfwarden.scan.files import EmitterSummary, Summary
    from rfwarden.scan.files import Event as ScanEvent


_SKIPPED_NAMED = 5
_FLUSH_EVERY_S = 0.05  # a flush for each burst would give up the GIL thousands of times a second


@with_recording_options
def scan(
    paths: Annotated[list[str], typer.Argument(metavar="FILE|DIR...", help="Recordings, or folders of them.")],
    model: ModelName = "drones",
    as_json: Json = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print a table for a spreadsheet.")] = False,
    tracks: Annotated[
        bool, typer.Option("--tracks", help="With --json or --csv, print a line for each emitter, not each burst.")
    ] = False,
    write_annotations: Annotated[
        bool, typer.Option("--annotate", help="Write the bursts as SigMF annotations.")
    ] = False,
    report: Report = None,
    drones: Annotated[bool, typer.Option("--drones", help="Show only drone links, confirmed or possible.")] = False,
    min_snr: Annotated[float | None, typer.Option(metavar="DB", help="Show only bursts with this SNR or more.")] = None,
    frequency: Annotated[
        str | None, typer.Option(metavar="LOW-HIGH", help="Show only bursts centred in this range, such as 868M-870M.")
    ] = None,
    start: Annotated[
        str | None, typer.Option("--from", metavar="T", help="Start this far into each recording, such as 1.5 or 2min.")
    ] = None,
    end: Annotated[str | None, typer.Option("--to", metavar="T", help="End this far into each recording.")] = None,
    overrides: Overrides = NO_OVERRIDES,
    home: Home = None,
) -> None:
    """Find the bursts in recordings, and name each one or call it unknown."""
    from rfwarden.model.recogniser import Recogniser
    from rfwarden.scan.files import Failed, Found, scan_files
    from rfwarden.scan.spreadsheet import CsvWriter
    from rfwarden.workflows.site import open_site_model

    if as_json and as_csv:
        raise InputError("--csv", "is given with --json", "Choose one")
    selection = chosen_selection(min_snr, frequency, start, end, drones)
    recogniser = Recogniser(open_site_model(model, home, note))
    shows_emitters = bool(tracks or report or write_annotations or not (as_json or as_csv))
    events = scan_files(paths, recogniser, overrides, write_annotations, selection, shows_emitters)
    if report:
        from rfwarden.workflows.report import reporting

        events = reporting(events, recogniser.model, report)
    say_row = CsvWriter(sys.stdout, tracks).write if as_csv else say_json if as_json else None
    failed, flushed_at = False, -math.inf
    for event in events:
        failed |= isinstance(event, Failed)
        try:
            _say_scan_event(event, say_row, tracks)
            if not isinstance(event, Found) or time.monotonic() > flushed_at + _FLUSH_EVERY_S:
                sys.stdout.flush()
                flushed_at = time.monotonic()
        except (BrokenPipeError, SystemExit):  # rich turns the first into the second
            discard_output()
            if not (report or write_annotations):
                break
    if report:
        note(f"Wrote {report}")
    if failed:
        raise typer.Exit(2)


def _say_scan_event(event: "ScanEvent", say_row: Callable[[dict[str, object]], None] | None, tracks: bool) -> None:
    from rfwarden.scan import files

    match event:
        case files.Found(name, detection, start_time):
            if say_row and not tracks:
                say_row(json_fields(name, detection, start_time))
        case files.Opened(name, recording):
            # A conflict that the user settled with a flag needs no remark.
            for field in {
                each.field for each in recording.conflicts if getattr(recording.origins, each.field) != "flag"
            }:
                origin = getattr(recording.origins, field)
                note(f"{name}: its metadata conflicts on {field}, so its {origin} is used. See `rfwarden info`")
        case files.Warned(name, _, message):
            note(f"warning: {name}: {message}")
        case files.Scanned(name, summary, start_time) if not say_row:
            say_summary(name, summary, start_time)
        case files.Scanned(name, summary, start_time) if say_row and tracks:
            for track in summary.tracks:
                say_row(emitter_fields(name, track, start_time))
        case files.Annotated(_, metadata_path):
            note(f"Annotated {metadata_path}")
        case files.Skipped(name, count, skipped):
            names = [path.name for path in skipped[:_SKIPPED_NAMED]]
            such_as = f", such as {', '.join(names)}" if names else ""
            note(f"{name}: skipped {count} files that are not recordings{such_as}")
        case files.Failed(_, error):
            complain(error)


def say_summary(name: str, summary: "Summary", start_time: float | None = None) -> None:
    """Print a recording's count of bursts, a line for each confirmed emitter and possible drone, and a table of all."""
    emitters, count = summary.emitters, summary.bursts
    filters = f" ({summary.selection}; {summary.hidden_bursts} left out)" if str(summary.selection) else ""
    when = "" if start_time is None else f", recorded {format_local(start_time)} {format_zone(start_time)}"
    say(f"{name}: {count or 'no'} burst{'s' * (count != 1)}{filters}{when}", "bold")
    for emitter in sorted(emitters, key=lambda each: (not each.main.confirmed, not each.drone)):
        who, where = _who(emitter.main), f"{'offset ' * (emitter.strongest.frequency_hz is None)}{emitter.place}"
        if emitter.main.confirmed:
            say(f"Confirmed{' drone' * emitter.drone}: {who}, at {where}", "bold red" if emitter.drone else "bold")
            if emitter.main.claim:
                say(f"  Its broadcast: {emitter.main.claim}")
        elif emitter.drone:
            say(f"Possible drone: {who}, at {where}. Too little of it was heard to confirm it.")
    if emitters:
        place = "offset" if emitters[0].strongest.frequency_hz is None else "frequency"
        say_table(
            ("emitter", "bursts", "from", place, "width", "length", "period", "SNR", "novelty", "details"),
            map(_emitter_row, emitters),
        )
        say()


def _who(track: TrackView) -> str:
    return (track.label or f"{UNKNOWN} emitter") + (f" ({track.details})" if track.details else "")


def _emitter_row(emitter: "EmitterSummary") -> tuple[object, ...]:
    burst, verdict, identity = emitter.strongest.burst, emitter.strongest.verdict, emitter.main.identity
    return (
        emitter.main.name + " (drone)" * emitter.drone,
        emitter.bursts,
        f"{emitter.first_s:.3f} s",
        emitter.place,
        format_hertz(burst.bandwidth_hz, 2),
        "continuous" if emitter.continuous else format_seconds(burst.duration_s, 3),
        format_seconds(emitter.period_s, 3) if emitter.period_s else "",
        f"{round(burst.snr_db)} dB",
        f"{verdict.novelty:.2f}",
        ", ".join(each for each in (emitter.main.details, identity and identity.serial) if each),
    )
