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
    from rfwarden.learn.pretrain import build
    from rfwarden.learn.pretrain.corpus import PRETRAIN_RECIPES

    for name in set(names or ()) - PRETRAIN_RECIPES.keys():
        raise InputError(name, "is not a bundled model", f"Use {' or '.join(PRETRAIN_RECIPES)}")
    for name in names or PRETRAIN_RECIPES:
        with progress_bars() as progress:
            path = build.rebuild(name, out, home, device, progress)
        say(f"Wrote {path}")
