"""`rfwarden info`"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from rfwarden.cli.options import Center, Channel, Format, Json, Rate, SwapIq
from rfwarden.cli.terminal import say, say_json, say_table
from rfwarden.core.units import format_hertz, format_seconds
from rfwarden.recordings import Overrides, Recording, open_recording

_WORDS = {"format": "format", "sample_rate_hz": "sample rate", "center_frequency_hz": "centre"}


def info(
    file: Annotated[Path, typer.Argument(help="A recording, a model file or a bundled model's name.")],
    as_json: Json = False,
    sample_format: Format = None,
    rate: Rate = None,
    center: Center = None,
    channel: Channel = None,
    swap_iq: SwapIq = False,
) -> None:
    """Say what a recording or a model is."""
    from rfwarden.model.file import BUNDLED, is_model

    if str(file) in BUNDLED or is_model(file):
        _model(file, as_json)
    else:
        _recording(open_recording(file, Overrides(sample_format, rate, center, channel, swap_iq)), as_json)


def _recording(recording: Recording, as_json: bool) -> None:
    origins, duration_s = recording.origins, recording.duration_s
    centre_hz = recording.center_frequency_hz
    if as_json:
        values = {name: getattr(recording, name) for name in asdict(origins)}
        extras = {"duration_s": duration_s, "annotations": len(recording.annotations), "origins": asdict(origins)}
        extras |= {"channels": recording.channels, "captures": len(recording.segments)}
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


def _model(path: Path, as_json: bool) -> None:
    from rfwarden.model.file import FORMAT_VERSION, open_model

    model = open_model(str(path))
    manifest = model.manifest
    parameters = sum(value.size for name, value in model.weights.items() if ".running_" not in name)
    if as_json:
        say_json(
            {
                "file": str(path),
                "format_version": FORMAT_VERSION,
                "parameters": parameters,
                **manifest.model_dump(mode="json"),
            }
        )
        return
    share = manifest.wrong_rejections
    rows = [
        ("labels", ", ".join(manifest.labels)),
        ("drones", ", ".join(manifest.drones) or "none"),
        ("trained on", manifest.data),
        ("parameters", f"{parameters:,}"),
        ("threshold", "not measured" if share is None else f"rejects about {share:.1%} of known examples"),
        ("epsilon", "not private" if manifest.epsilon is None else manifest.epsilon),
    ]
    say_table(("", "value"), rows)
