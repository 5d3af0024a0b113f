"""Options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rfwarden.cli.terminal import say
from rfwarden.core.errors import InputError
from rfwarden.core.labels import Kind
from rfwarden.core.text import parse_hertz

if TYPE_CHECKING:
    from rfwarden.model.model import ModelSpec

_ALERTS = {
    Kind.DRONE: "Will alert as drones",
    Kind.UNSTATED: "Will alert under their names, as nobody has called them harmless",
    Kind.HARMLESS: "Harmless, and so silent",
}


def say_alerts(spec: "ModelSpec") -> None:
    """Print which labels will alert, with a line for each kind."""
    for kind, words in _ALERTS.items():
        if labels := spec.labels_of(kind):
            say(f"{words}: {', '.join(labels)}")


def chosen_kind(drone: bool, harmless: bool, unstated: bool = False) -> Kind | None:
    """Return the kind that the plain flags give, or None without any."""
    flags = {Kind.DRONE: drone, Kind.HARMLESS: harmless, Kind.UNSTATED: unstated}
    chosen = [kind for kind, given in flags.items() if given]
    if len(chosen) > 1:
        raise InputError(" and ".join(f"--{kind}" for kind in chosen), "contradict each other", "Give one of them")
    return chosen[0] if chosen else None


def hertz(text: str) -> float:
    try:
        return parse_hertz(str(text))
    except ValueError as error:
        raise typer.BadParameter(str(error)) from error


Format = Annotated[
    str | None, typer.Option("--format", metavar="TYPE", help="Sample type, by its SigMF name: cu8, ci16, cf32...")
]
Rate = Annotated[float | None, typer.Option("--rate", parser=hertz, metavar="HZ", help="Sample rate, such as 2.4M.")]
Center = Annotated[
    float | None, typer.Option("--center", parser=hertz, metavar="HZ", help="Centre frequency, such as 433.92MHz.")
]
Channel = Annotated[
    int | None, typer.Option("--channel", min=0, metavar="N", help="Which of several channels to read, from 0.")
]
SwapIq = Annotated[bool, typer.Option("--swap-iq", help="Q comes before I, so the spectrum is mirrored.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
ModelName = Annotated[
    str, typer.Option("--model", metavar="NAME|PATH", help="A bundled model (drones, modulations) or a model file.")
]
BaseModelName = Annotated[
    str | None,
    typer.Option(
        "--model", metavar="NAME|PATH", help="The model to build on. By default --out if it exists, or drones."
    ),
]
ModelOut = Annotated[Path, typer.Option("--out", metavar="MODEL", help="The model file to write.")]
Drones = Annotated[
    list[str] | None, typer.Option("--drone", metavar="LABEL", help="This label is a drone link. May be repeated.")
]
Harmless = Annotated[
    list[str] | None, typer.Option("--harmless", metavar="LABEL", help="This label raises no alert. May be repeated.")
]
Validation = Annotated[
    Path | None, typer.Option(metavar="DIR", help="The coordinator's own labelled recordings, to judge models by.")
]
Epsilon = Annotated[
    float | None,
    typer.Option(metavar="E", help="Differential privacy: the budget of each recording, for its whole life."),
]
Device = Annotated[str, typer.Option(metavar="NAME", help="auto, cpu, cuda or cuda:N.")]
Home = Annotated[
    Path | None,
    typer.Option("--home", metavar="DIR", help="Where the sensor's state is kept, if not the user's data folder."),
]
