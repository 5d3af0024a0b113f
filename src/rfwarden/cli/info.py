"""`rfwarden info`"""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rfwarden.cli.options import Center, Channel, Format, Home, Json, Rate, SwapIq
from rfwarden.cli.terminal import note, say, say_json, say_table
from rfwarden.core.units import format_hertz, format_hertz_range, format_seconds
from rfwarden.recordings import Overrides, Recording, open_recording

if TYPE_CHECKING:
    from rfwarden.model.calibration import Resident
    from rfwarden.model.model import LabelFacts

_WORDS = {"format": "format", "sample_rate_hz": "sample rate", "center_frequency_hz": "centre"}


def info(
    file: Annotated[Path, typer.Argument(help="A recording, a model file or a bundled model's name.")],
    as_json: Json = False,
    home: Home = None,
    sample_format: Format = None,
    rate: Rate = None,
    center: Center = None,
    channel: Channel = None,
    swap_iq: SwapIq = False,
) -> None:
    """Say what a recording or a model is."""
    from rfwarden.model.file import BUNDLED, is_model

    if str(file) in BUNDLED or is_model(file):
        _model(str(file), home, as_json)
    else:
        _recording(open_recording(file, Overrides(sample_format, rate, center, channel, swap_iq)), as_json)


def _recording(recording: Recording, as_json: bool) -> None:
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
        say(f"conflict: the {conflict.origin} gives the {_WORDS[conflict.field]} as {value}, but the {winner} wins")


def _model(name: str, home: Path | None, as_json: bool) -> None:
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
    if site.additions_path:
        rows.append(("additions", additions or "none"))
    say_table(("", "value"), rows)
    say()
    say_table(("label", "kind", "origin", "prototypes", "90% width", "length"), map(_label_row, classes))
    for resident in residents:
        say(describe_resident(resident))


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


def describe_resident(resident: "Resident", title: str = "Resident") -> str:
    ends = format_hertz_range(min(resident.channels_hz), max(resident.channels_hz), 5)
    size = f"{format_hertz(resident.bandwidth_hz, 2)} wide, {format_seconds(resident.duration_s, 2)} long"
    period = f", every {format_seconds(resident.period_s, 3)}" if resident.period_s else ""
    return f"{title}: {ends}, {size}{period}."
