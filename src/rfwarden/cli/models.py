"""The commands that show a model or change it without training: `info`, `enroll`, `calibrate` and `model`."""

import shlex
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rfwarden.cli.options import (
    Bands,
    BaseModelName,
    Gain,
    Home,
    Json,
    ModelOut,
    chosen_kind,
    with_recording_options,
)
from rfwarden.cli.radios import listening
from rfwarden.cli.terminal import note, progress_bars, say, say_alerts, say_json, say_table
from rfwarden.core.errors import InputError
from rfwarden.core.labels import clean_description, clean_label
from rfwarden.core.text import format_hertz, format_hertz_range, format_number, format_seconds
from rfwarden.recordings import Overrides, Recording, open_recording
from rfwarden.recordings.precedence import NO_OVERRIDES

if TYPE_CHECKING:
    from rfwarden.model.calibration import Resident
    from rfwarden.model.model import LabelFacts
    from rfwarden.model.profiles import Profile, Range
    from rfwarden.workflows.site import Draft


_FIELDS = {"format": "format", "sample_rate_hz": "sample rate", "center_frequency_hz": "centre"}
app = typer.Typer(help="Remove, rename, mark or describe a model's labels.", no_args_is_help=True)
_Model = Annotated[str, typer.Argument(metavar="MODEL", help="A model file, or a bundled model's name.")]
_Labels = Annotated[list[str], typer.Argument(metavar="LABEL...", help="Labels of the model.")]
_Out = Annotated[Path | None, typer.Option("--out", metavar="MODEL", help="Write a copy, and leave MODEL as it is.")]


@with_recording_options
def info(
    file: Annotated[Path, typer.Argument(help="A recording, a model file or a bundled model's name.")],
    as_json: Json = False,
    home: Home = None,
    overrides: Overrides = NO_OVERRIDES,
) -> None:
    """Say what a recording or a model is."""
    from rfwarden.model.file import BUNDLED, is_model

    if str(file) in BUNDLED or is_model(file):
        _say_model(str(file), home, as_json)
    else:
        _say_recording(open_recording(file, overrides), as_json)


def _say_recording(recording: Recording, as_json: bool) -> None:
    origins, duration_s = recording.origins, recording.duration_s
    centre_hz = recording.center_frequency_hz
    if as_json:
        values = {name: getattr(recording, name) for name in asdict(origins)}
        extras = {"duration_s": duration_s, "annotations": len(recording.annotations), "origins": asdict(origins)}
        extras |= {"channels": recording.channels, "captures": len(recording.segments)}
        extras["warnings"] = [asdict(flaw) for flaw in recording.flaws]
        conflicts = [asdict(conflict) for conflict in recording.conflicts]
        say_json({"file": str(recording.path), **values, **extras, "conflicts": conflicts})
        return
    rows = [
        ("format", recording.format, origins.format),
        ("sample rate", format_hertz(recording.sample_rate_hz), origins.sample_rate_hz),
        ("centre", "not known" if centre_hz is None else format_hertz(centre_hz), origins.center_frequency_hz or ""),
        ("samples", f"{recording.samples:,}", origins.samples),
        ("duration", format_seconds(duration_s), ""),
        ("annotations", len(recording.annotations), ""),
    ]
    if recording.channels > 1:
        rows.append(("channel", f"{recording.channel}, of 0 to {recording.channels - 1}", "flag"))
    if len(centres_hz := {each.center_frequency_hz for each in recording.segments} - {None}) > 1:
        rows.append(("retunes", f"among {len(centres_hz)} centres", "metadata"))
    say_table(("", "value", "from"), rows)
    for conflict in recording.conflicts:
        value = conflict.value if isinstance(conflict.value, str) else format_hertz(conflict.value)
        winner = getattr(origins, conflict.field)
        say(f"conflict: the {conflict.origin} gives the {_FIELDS[conflict.field]} as {value}, but the {winner} wins")


def _say_model(name: str, home: Path | None, as_json: bool) -> None:
    from rfwarden.model.file import FORMAT_VERSION
    from rfwarden.workflows.site import Site

    site = Site(name, home, note)
    model = site.open()
    manifest, classes = model.manifest, [model.describe(label) for label in model.manifest.labels]
    residents = manifest.calibration.residents if manifest.calibration else ()
    additions = str(site.additions_path) if site.additions_path and site.additions_path.exists() else None
    parameters = sum(value.size for name, value in model.weights.items() if ".running_" not in name)
    if as_json:
        facts = {"file": name, "additions": additions, "format_version": FORMAT_VERSION, "parameters": parameters}
        lists = {
            "harmless": manifest.harmless,
            "classes": [asdict(each) for each in classes],
            "residents": [each.model_dump(mode="json") for each in residents],
        }
        say_json(facts | manifest.model_dump(mode="json") | lists)
        return
    share, calibration = manifest.wrong_rejections, manifest.calibration
    rows = [
        ("labels", ", ".join(manifest.labels)),
        ("drones", ", ".join(manifest.drones) or "none"),
        ("trained on", manifest.data),
        ("parameters", f"{parameters:,}"),
        ("threshold", "not measured" if share is None else f"rejects about {share:.1%} of known examples"),
        ("epsilon", "not private" if manifest.epsilon is None else manifest.epsilon),
        ("calibration", f"from {calibration.background_s:.0f} s of background" if calibration else "none"),
    ]
    if manifest.front_end.kind == "windows":
        rows.append(("takes", f"whole windows, sampled at {format_hertz(manifest.front_end.sample_rate_hz)}"))
    if manifest.interferers:
        middles_hz = sorted((each.low_hz + each.high_hz) / 2 for each in manifest.interferers)
        rows.append(("whitens interference at", ", ".join(map(format_hertz, middles_hz))))
    if site.additions_path:
        rows.append(("additions", additions or "none"))
    say_table(("", "value"), rows)
    say()
    say_table(("label", "kind", "origin", "prototypes", "90% width", "length"), map(_label_row, classes))
    profiles = [_profile_row(label, profile) for label, profile in manifest.profiles.items()]
    if profiles := [row for row in profiles if any(row[1:])]:
        say()
        say_table(("label", "description", "bands", "periods", "channel grids"), profiles)
    for resident in residents:
        say(_describe_resident(resident))


def _label_row(facts: "LabelFacts") -> tuple[object, ...]:
    has_variants = facts.enrolments and facts.origin != "enrolled"
    return (
        facts.label,
        facts.kind,
        f"{facts.origin} and enrolled" if has_variants else facts.origin,
        facts.prototypes,
        format_hertz(facts.bandwidth_hz, 2) if facts.bandwidth_hz else "",
        format_seconds(facts.duration_s, 2) if facts.duration_s else "",
    )


def _profile_row(label: str, profile: "Profile") -> tuple[str, ...]:
    return (
        label,
        profile.description,
        _ranges(profile.bands_hz, lambda each: format_hertz(each, 4)),
        _ranges((each for mode in profile.modes for each in mode.periods_s), lambda each: format_seconds(each, 3)),
        _ranges((each for mode in profile.modes for each in mode.spacings_hz), lambda each: format_hertz(each, 3)),
    )


def _ranges(ranges: Iterable["Range"], in_words: Callable[[float], str]) -> str:
    """Return the ranges in order and each once, such as `4 ms, 9 ms to 11 ms`."""
    return ", ".join(dict.fromkeys(" to ".join(dict.fromkeys(map(in_words, ends))) for ends in sorted(ranges)))


def _describe_resident(resident: "Resident", title: str = "Resident") -> str:
    ends = format_hertz_range(min(resident.channels_hz), max(resident.channels_hz), 5)
    size = f"{format_hertz(resident.bandwidth_hz, 2)} wide, {format_seconds(resident.duration_s, 2)} long"
    period = f", every {format_seconds(resident.period_s, 3)}" if resident.period_s else ""
    return f"{title}: {ends}, {size}{period}."


@with_recording_options
def enroll(
    label: Annotated[str, typer.Argument(help="The name of the emitter.")],
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Recordings of it, or folders of them.")],
    out: ModelOut,
    model: BaseModelName = None,
    drone: Annotated[bool, typer.Option("--drone", help="The label is a drone link.")] = False,
    harmless: Annotated[bool, typer.Option("--harmless", help="The label raises no alert.")] = False,
    description: Annotated[
        str | None, typer.Option(metavar="TEXT", help="What the emitter is, in plain words. Shown with its label.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Change an existing label's kind without asking.")] = False,
    home: Home = None,
    overrides: Overrides = NO_OVERRIDES,
) -> None:
    """Add an emitter to a model from a few recordings, with no training."""
    from rfwarden.model.model import Model
    from rfwarden.workflows.enrolment import KindChangeError, prepare_enrolment
    from rfwarden.workflows.site import Site

    kind = chosen_kind(drone, harmless)
    description = description and clean_description(description, "--description")
    site = Site(str(out), home, note)

    def enrolled(change_kind: bool) -> Model:
        with site.editing(model) as draft, progress_bars() as progress:
            draft.enrol(prepare_enrolment(draft.model, label, files, overrides, progress, kind, note, change_kind))
            if description is not None:
                draft.describe(clean_label(label, "LABEL"), description)
        return draft.model

    try:
        grown = enrolled(yes)
    except KindChangeError as error:  # the lock is free again, so nobody waits for the answer
        if sys.stdin and sys.stdin.isatty():
            note(f"{error.subject}: {error.cause}.")
        if not (sys.stdin and sys.stdin.isatty() and typer.confirm("Change its kind?", err=True)):
            raise InputError(
                error.subject, error.cause, "Add --yes to change its kind, or use another label"
            ) from error
        grown = enrolled(True)
    say(f"Wrote {site.path}. Labels: {', '.join(grown.manifest.labels)}")
    say_alerts(grown.manifest)


@with_recording_options
def calibrate(
    files: Annotated[
        list[str],
        typer.Argument(metavar="FILE...|SOURCE", help="The site's usual traffic, with no drone: recorded, or live."),
    ],
    out: ModelOut,
    model: BaseModelName = None,
    false_alerts: Annotated[float, typer.Option(metavar="N", help="The false alerts per hour that you accept.")] = 0.1,
    fresh: Annotated[bool, typer.Option("--fresh", help="Forget the earlier calibration, of every band.")] = False,
    duration: Annotated[
        str | None, typer.Option(metavar="TIME", help="How long to listen to a live source. The default is 2min.")
    ] = None,
    band: Bands = None,
    gain: Gain = None,
    home: Home = None,
    overrides: Overrides = NO_OVERRIDES,
) -> None:
    """Learn a site's background, and set what it takes to raise an alert there."""
    from rfwarden.live.background import calibrate_live
    from rfwarden.live.sources import is_live
    from rfwarden.workflows import calibration
    from rfwarden.workflows.site import Site

    site = Site(str(out), home, note)
    site.check_writable(model)
    base = site.source(model).open()
    if live := [each for each in files if is_live(each) and not Path(each).exists()]:
        if len(files) > 1:
            raise InputError(live[0], "is live, and must be the only source", "Calibrate from each in turn")
        with listening(live[0], duration or "2min", band, gain, overrides) as (watched, session):
            result = calibrate_live(base, watched, session, false_alerts)
    elif given := [flag for flag, value in (("--duration", duration), ("--band", band), ("--gain", gain)) if value]:
        raise InputError(given[0], "only applies to a live source", "Leave it out, or name a radio")
    else:
        with progress_bars() as progress:
            result = calibration.calibrate(base, [*map(Path, files)], overrides, false_alerts, progress)
    # The scan takes minutes, in which others may have changed the model.
    with site.editing(model) as draft:
        before = draft.model.manifest
        merged = result.found.after(None if fresh else before.calibration)
        draft.calibrate(merged)

    seconds = result.found.background_s
    say(f"Wrote {site.path}, from {seconds:.0f} s of background.")
    if before.epsilon is not None:
        note("A calibration holds exact facts about the site, so the model is no longer private.")
    if merged.residents:
        say("Residents are the site's regular unknown emitters. They raise no alert.")
    for each in merged.residents:
        say(
            _describe_resident(
                each, "Resident" if each in result.found.residents else "Resident, from an earlier calibration"
            )
        )
    for each in before.calibration.residents if before.calibration else ():
        if each not in merged.residents:
            say(_describe_resident(each, "No longer a resident"))
    say(f"Any other unknown emitter raises an alert after about {merged.unknown_evidence:.0f} bursts.")
    for label, needed in merged.drone_evidence.items():
        say(f"Some background looked like {label}. Without a steady period, its alert needs about {needed:.0f} bursts.")
    for label in result.alerting:
        command = shlex.join(["rfwarden", "model", "mark", str(out), label, "--harmless"])
        say(f"{label} is in the background, and will alert. If it belongs there: {command}")
    if false_alerts < result.supported_per_hour:
        hours = format_number(seconds / 3600 * result.supported_per_hour / false_alerts)
        say(
            f"The target of {false_alerts:g} false alerts an hour is an estimate, as this background is too short to "
            f"check it. That would take {hours} hours of background."
        )
    else:
        say(f"This background is long enough to check the target of {false_alerts:g} false alerts an hour.")


@app.command()
def remove(model: _Model, labels: _Labels, out: _Out = None, home: Home = None) -> None:
    """Remove labels, so that the model no longer knows their emitters."""
    with _editing(model, out, home) as draft:
        for label in (cleaned := _cleaned(labels)):
            draft.remove(label)
    for label in set(cleaned) & set(draft.model.manifest.labels):
        note(f"This site's variants of {label} are gone. The label stays, as it belongs to {model} itself.")


@app.command()
def rename(
    model: _Model,
    label: Annotated[str, typer.Argument(metavar="LABEL", help="The label to rename.")],
    new: Annotated[str, typer.Argument(metavar="NEW", help="Its new name.")],
    out: _Out = None,
    home: Home = None,
) -> None:
    """Give a label another name. It keeps its kind."""
    with _editing(model, out, home) as draft:
        draft.rename(clean_label(label, "LABEL"), new)


@app.command()
def mark(
    model: _Model,
    labels: _Labels,
    drone: Annotated[bool, typer.Option("--drone", help="They are drone links.")] = False,
    harmless: Annotated[bool, typer.Option("--harmless", help="They raise no alert.")] = False,
    unstated: Annotated[bool, typer.Option("--unstated", help="They alert under their names.")] = False,
    out: _Out = None,
    home: Home = None,
) -> None:
    """Say whether labels are drones or harmless."""
    kind = chosen_kind(drone, harmless, unstated)
    if kind is None:
        raise InputError("model mark", "needs a kind", "Add --drone, --harmless or --unstated")
    with _editing(model, out, home) as draft:
        draft.mark(dict.fromkeys(_cleaned(labels), kind))


@app.command()
def describe(
    model: _Model,
    label: Annotated[str, typer.Argument(metavar="LABEL", help="The label to describe.")],
    description: Annotated[str, typer.Argument(metavar="DESCRIPTION", help="Up to 200 characters. Empty removes it.")],
    out: _Out = None,
    home: Home = None,
) -> None:
    """Give a label a description in plain words, which is shown with it."""
    with _editing(model, out, home) as draft:
        draft.describe(clean_label(label, "LABEL"), description)


def _cleaned(labels: list[str]) -> list[str]:
    return list(dict.fromkeys(clean_label(label, "LABEL") for label in labels))


@contextmanager
def _editing(model: str, out: Path | None, home: Path | None) -> Iterator["Draft"]:
    from rfwarden.workflows.site import Site

    site = Site(str(out or model), home, note)
    with site.editing(model) as draft:
        yield draft
    say(f"Wrote {site.path}.")
    say_alerts(draft.model.manifest)
