"""`rfwarden scan`"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rfwarden.cli.options import Center, Channel, Format, Home, Json, ModelName, Rate, SwapIq
from rfwarden.cli.terminal import complain, discard_output, note, say, say_json, say_table
from rfwarden.core.labels import UNKNOWN
from rfwarden.core.units import format_hertz, format_seconds
from rfwarden.recordings import Overrides

if TYPE_CHECKING:
    from rfwarden.scan.files import Event
    from rfwarden.scan.summary import EmitterSummary, Summary

_SKIPPED_NAMED = 5


def scan(
    paths: Annotated[list[str], typer.Argument(metavar="FILE|DIR...", help="Recordings, or folders of them.")],
    model: ModelName = "drones",
    as_json: Json = False,
    write_annotations: Annotated[
        bool, typer.Option("--annotate", help="Write the bursts as SigMF annotations.")
    ] = False,
    report: Annotated[Path | None, typer.Option(metavar="OUT.html", help="Also write an HTML report.")] = None,
    sample_format: Format = None,
    rate: Rate = None,
    center: Center = None,
    channel: Channel = None,
    swap_iq: SwapIq = False,
    home: Home = None,
) -> None:
    """Find the bursts in recordings, and name each one or call it unknown."""
    from rfwarden.model.recogniser import Recogniser
    from rfwarden.scan.files import Failed, scan_files
    from rfwarden.workflows.site import open_site_model

    overrides = Overrides(sample_format, rate, center, channel, swap_iq)
    recogniser = Recogniser(open_site_model(model, home, note))
    events = scan_files(paths, recogniser, overrides, write_annotations)
    if report:
        from rfwarden.workflows.report import reporting

        events = reporting(events, recogniser.model, report)
    failed = False
    for event in events:
        failed |= isinstance(event, Failed)
        try:
            _say_event(event, as_json)
            sys.stdout.flush()
        except (BrokenPipeError, SystemExit):  # rich turns the first into the second
            discard_output()
            if not (report or write_annotations):
                break
    if report:
        note(f"Wrote {report}")
    if failed:
        raise typer.Exit(2)


def _say_event(event: "Event", as_json: bool) -> None:
    from rfwarden.scan import files
    from rfwarden.scan.fields import json_fields

    match event:
        case files.Opened(name, recording):
            # A flag is the user's own word, and needs no remark.
            for field in {
                each.field for each in recording.conflicts if getattr(recording.origins, each.field) != "flag"
            }:
                origin = getattr(recording.origins, field)
                note(f"{name}: its sources disagree on {field}, so its {origin} is used. See `rfwarden info`")
        case files.Warned(name, _, message):
            note(f"warning: {name}: {message}")
        case files.Found(name, detection) if as_json:
            say_json(json_fields(name, detection))
        case files.Scanned(name, summary) if not as_json:
            say_summary(name, summary)
        case files.Annotated(_, metadata_path):
            note(f"Annotated {metadata_path}")
        case files.Skipped(name, count, skipped):
            names = [path.name for path in skipped[:_SKIPPED_NAMED]]
            such_as = f", such as {', '.join(names)}" if names else ""
            note(f"{name}: skipped {count} files that are not recordings{such_as}")
        case files.Failed(_, error):
            complain(error)


def say_summary(name: str, summary: "Summary") -> None:
    emitters, count = summary.emitters, summary.bursts
    say(f"{name}: {count or 'no'} burst{'s' * (count != 1)}", "bold")
    if emitters:
        place = "offset" if emitters[0].strongest.frequency_hz is None else "frequency"
        say_table(
            ("emitter", "bursts", "from", place, "width", "length", "period", "SNR", "novelty"), map(_row, emitters)
        )
        say()


def _row(emitter: "EmitterSummary") -> tuple[object, ...]:
    burst, verdict = emitter.strongest.burst, emitter.strongest.verdict
    return (
        f"{emitter.label} (drone)" if emitter.drone else emitter.label or UNKNOWN,
        emitter.bursts,
        f"{emitter.first_s:.3f} s",
        emitter.place,
        format_hertz(burst.bandwidth_hz, 2),
        format_seconds(burst.duration_s, 3),
        format_seconds(emitter.period_s, 3) if emitter.period_s else "",
        f"{burst.snr_db:.0f} dB",
        f"{verdict.novelty:.2f}",
    )
