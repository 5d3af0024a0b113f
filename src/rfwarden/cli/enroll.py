"""`rfwarden enroll`"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from rfwarden.cli.options import (
    BaseModelName,
    Center,
    Channel,
    Format,
    Home,
    ModelOut,
    Rate,
    SwapIq,
    chosen_kind,
    say_alerts,
)
from rfwarden.cli.terminal import note, progress_bars, say
from rfwarden.core.errors import InputError
from rfwarden.recordings import Overrides


def enroll(
    label: Annotated[str, typer.Argument(help="The name of the emitter.")],
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Recordings of it, or folders of them.")],
    out: ModelOut,
    model: BaseModelName = None,
    drone: Annotated[bool, typer.Option("--drone", help="The label is a drone link.")] = False,
    harmless: Annotated[bool, typer.Option("--harmless", help="The label raises no alert.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Change an existing label's kind without asking.")] = False,
    home: Home = None,
    sample_format: Format = None,
    rate: Rate = None,
    center: Center = None,
    channel: Channel = None,
    swap_iq: SwapIq = False,
) -> None:
    """Add an emitter to a model from a few recordings, with no training."""
    from rfwarden.model.model import Model
    from rfwarden.workflows.enrolment import KindChangeError, prepare_enrolment
    from rfwarden.workflows.site import Site

    kind, overrides = chosen_kind(drone, harmless), Overrides(sample_format, rate, center, channel, swap_iq)
    site = Site(str(out), home, note)

    def enrolled(change_kind: bool) -> Model:
        with site.editing(model) as draft, progress_bars() as progress:
            draft.enrol(prepare_enrolment(draft.model, label, files, overrides, progress, kind, note, change_kind))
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
