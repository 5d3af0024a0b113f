"""`rfwarden scan`"""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rfwarden.cli.options import Center, Format, Json, ModelName, Rate
from rfwarden.cli.terminal import complain, note, say, say_json, say_table
from rfwarden.core.errors import InputError
from rfwarden.core.labels import UNKNOWN
from rfwarden.core.units import format_hertz, format_seconds
from rfwarden.recordings import Overrides, annotate, find_recordings, open_recording

if TYPE_CHECKING:
    from rfwarden.model.recogniser import Recogniser
    from rfwarden.scan.pipeline import Detection
    from rfwarden.scan.summary import EmitterSummary, Summary


def scan(
    paths: Annotated[list[str], typer.Argument(metavar="FILE|DIR...", help="Recordings, or folders of them.")],
    model: ModelName,
    as_json: Json = False,
    write_annotations: Annotated[
        bool, typer.Option("--annotate", help="Write the bursts as SigMF annotations.")
    ] = False,
    sample_format: Format = None,
    rate: Rate = None,
    center: Center = None,
) -> None:
    """Find the bursts in recordings, and name each one or call it unknown."""
    from rfwarden.model.file import open_model
    from rfwarden.model.recogniser import Recogniser

    overrides = Overrides(sample_format, rate, center)
    recogniser = Recogniser(open_model(model))
    failures = 0
    for given in paths:
        try:
            names = _names(given, overrides)
        except InputError as error:
            complain(error)
            names, failures = [], failures + 1
        for name in names:
            try:
                _scan_one(name, overrides, recogniser, as_json, write_annotations)
            except InputError as error:
                complain(error)
                failures += 1
    if failures:
        raise typer.Exit(2)


def _names(given: str, overrides: Overrides) -> list[str]:
    """The recordings at a path, each spelled as the user spelled the path."""
    path = Path(given)
    listing = find_recordings(path, overrides)
    if not path.is_dir():
        return [given]
    if not listing.recordings:
        raise InputError(given, "holds no recordings", "Check the path, or give --format for files with no known type")
    if listing.skipped:
        note(f"{given}: skipped {listing.skipped} files that are not recordings")
    return [os.path.join(given, found.relative_to(path)) for found in listing.recordings]  # noqa: PTH118 (keeps ./)


def _scan_one(
    name: str, overrides: Overrides, recogniser: "Recogniser", as_json: bool, write_annotations: bool
) -> None:
    from rfwarden.scan.annotations import to_annotation
    from rfwarden.scan.pipeline import scan_recording
    from rfwarden.scan.summary import Summary

    recording = open_recording(Path(name), overrides)
    summary, annotations = Summary(), []
    for detection in scan_recording(recording, recogniser):
        summary.add(detection)
        if as_json:
            say_json(_fields(name, detection))
        if write_annotations:
            annotations.append(to_annotation(detection, recording))
    if not as_json:
        say_summary(name, summary)
    if write_annotations:
        note(f"Annotated {annotate(recording, annotations)}")


def _fields(name: str, detection: "Detection") -> dict[str, object]:
    burst, verdict = detection.burst, detection.verdict
    return {
        "file": name,
        "start_s": round(burst.start_s, 9),
        "duration_s": round(burst.duration_s, 9),
        "offset_hz": round(burst.offset_hz, 2),
        "frequency_hz": None if detection.frequency_hz is None else round(detection.frequency_hz, 2),
        "bandwidth_hz": round(burst.bandwidth_hz, 2),
        "snr_db": round(burst.snr_db, 2),
        "label": verdict.label,
        "nearest": verdict.nearest,
        "novelty": round(verdict.novelty, 4),
    }


def say_summary(name: str, summary: "Summary") -> None:
    emitters = summary.emitters
    count = sum(emitter.bursts for emitter in emitters)
    say(f"{name}: {count or 'no'} burst{'s' * (count != 1)}", "bold")
    if emitters:
        place = "offset" if emitters[0].strongest.frequency_hz is None else "frequency"
        say_table(("emitter", "bursts", "from", place, "width", "length", "SNR", "novelty"), map(_row, emitters))
        say()


def _row(emitter: "EmitterSummary") -> tuple[object, ...]:
    burst, verdict = emitter.strongest.burst, emitter.strongest.verdict
    digits = 3 if emitter.strongest.frequency_hz is None else 6
    places = (emitter.low_hz, emitter.high_hz)
    if emitter.high_hz - emitter.low_hz < burst.bandwidth_hz / 2:
        places = ((emitter.low_hz + emitter.high_hz) / 2,) * 2
    return (
        emitter.label or UNKNOWN,
        emitter.bursts,
        f"{emitter.first_s:.3f} s",
        " to ".join(dict.fromkeys(format_hertz(place, digits) for place in places)),
        format_hertz(burst.bandwidth_hz, 2),
        format_seconds(burst.duration_s, 3),
        f"{burst.snr_db:.0f} dB",
        f"{verdict.novelty:.2f}",
    )
