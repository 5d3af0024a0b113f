"""`rfwarden rebuild`"""

from pathlib import Path
from typing import Annotated

import typer

from rfwarden.cli.options import Device, Home
from rfwarden.cli.terminal import progress_bars, say
from rfwarden.core.errors import InputError


def rebuild(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="NAME...", help="drones, modulations, or by default both.")
    ] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for NAME.rfw.")] = Path(),
    device: Device = "auto",
    home: Home = None,
) -> None:
    """Train the bundled models again, from the simulator alone."""
    from rfwarden.learn.bundling import build, syllabus

    for name in set(names or ()) - syllabus.SYLLABI.keys():
        raise InputError(name, "is not a bundled model", f"Use {' or '.join(syllabus.SYLLABI)}")
    for name in names or syllabus.SYLLABI:
        with progress_bars() as progress:
            path = build.rebuild(name, out, home, device, progress)
        say(f"Wrote {path}")
