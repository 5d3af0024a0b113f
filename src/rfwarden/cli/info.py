"""`rfwarden info`"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from rfwarden.cli.options import Center, Format, Json, Rate
from rfwarden.cli.terminal import say_json, say_table
from rfwarden.core.units import format_hertz, format_seconds
from rfwarden.recordings import Overrides, Recording, open_recording


def info(
    file: Annotated[Path, typer.Argument(help="A recording, a model file or a bundled model's name.")],
    as_json: Json = False,
    sample_format: Format = None,
    rate: Rate = None,
    center: Center = None,
) -> None:
    """Say what a recording or a model is."""
    from rfwarden.model.file import BUNDLED, is_model

    if str(file) in BUNDLED or is_model(file):
        _model(file, as_json)
    else:
        _recording(open_recording(file, Overrides(sample_format, rate, center)), as_json)


def _recording(recording: Recording, as_json: bool) -> None:
    origins, duration_s = recording.origins, recording.samples / recording.sample_rate_hz
    centre_hz = recording.center_frequency_hz
    if as_json:
        values = {name: getattr(recording, name) for name in asdict(origins)}
        extras = {"duration_s": duration_s, "annotations": len(recording.annotations), "origins": asdict(origins)}
        say_json({"file": str(recording.path), **values, **extras})
        return
    rows = [
        ("format", recording.format, origins.format),
        ("sample rate", format_hertz(recording.sample_rate_hz), origins.sample_rate_hz),
        ("centre", "not known" if centre_hz is None else format_hertz(centre_hz), origins.center_frequency_hz or ""),
        ("samples", f"{recording.samples:,}", origins.samples),
        ("duration", format_seconds(duration_s), ""),
        ("annotations", len(recording.annotations), ""),
    ]
    say_table(("", "value", "from"), rows)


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
