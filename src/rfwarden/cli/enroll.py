"""`rfwarden enroll`"""

from pathlib import Path
from typing import Annotated

import typer

from rfwarden.cli.options import Center, Channel, Format, Home, ModelName, ModelOut, Rate, SwapIq
from rfwarden.cli.terminal import note, progress_bars, say
from rfwarden.core.labels import Kind
from rfwarden.recordings import Overrides


def enroll(
    label: Annotated[str, typer.Argument(help="The name of the emitter.")],
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Recordings of it, or folders of them.")],
    out: ModelOut,
    model: ModelName = "drones",
    drone: Annotated[bool, typer.Option("--drone", help="Mark the label as a drone link.")] = False,
    home: Home = None,
    sample_format: Format = None,
    rate: Rate = None,
    center: Center = None,
    channel: Channel = None,
    swap_iq: SwapIq = False,
) -> None:
    """Add an emitter to a model from a few recordings, with no training."""
    from rfwarden.model.file import check_model_target, save_model
    from rfwarden.workflows import enrolment
    from rfwarden.workflows.site import Site, open_site_model

    check_model_target(out)
    site, base = Site(home, out), open_site_model(model, home, note)
    with progress_bars() as progress:
        found = enrolment.prepare_enrolment(
            base,
            label,
            files,
            Overrides(sample_format, rate, center, channel, swap_iq),
            progress,
            Kind.DRONE if drone else None,
            note,
        )
    grown = enrolment.with_enrolment(base, found)
    site.keep(found, base)
    save_model(grown, out)
    site.remember(grown)
    say(f"Wrote {out}. Labels: {', '.join(grown.manifest.labels)}")
