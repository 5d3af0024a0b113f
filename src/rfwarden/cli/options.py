"""The options that several commands share."""

import functools
import inspect
import math
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from rfwarden.core.errors import InputError
from rfwarden.core.labels import Kind
from rfwarden.core.text import parse_hertz, parse_hertz_range, parse_seconds
from rfwarden.recordings import Overrides
from rfwarden.scan.selection import Selection

_Value = TypeVar("_Value")


def chosen_kind(drone: bool, harmless: bool, unstated: bool = False) -> Kind | None:
    """Return the kind that the plain flags give, or None without any."""
    flags = {Kind.DRONE: drone, Kind.HARMLESS: harmless, Kind.UNSTATED: unstated}
    chosen = [kind for kind, given in flags.items() if given]
    if len(chosen) > 1:
        raise InputError(" and ".join(f"--{kind}" for kind in chosen), "contradict each other", "Give one of them")
    return chosen[0] if chosen else None


def chosen_selection(
    min_snr_db: float | None, frequency: str | None, start: str | None, end: str | None, drones: bool
) -> Selection:
    """Return the filters that a scan's options give."""
    return Selection(
        min_snr_db,
        None if frequency is None else _parsed("--frequency", parse_hertz_range, frequency),
        0.0 if start is None else _parsed("--from", parse_seconds, start),
        math.inf if end is None else _parsed("--to", parse_seconds, end),
        drones,
    )


def _parsed(option: str, parse: Callable[[str], _Value], text: str) -> _Value:
    try:
        return parse(text)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint=f"'{option}'") from error


def hertz(text: str) -> float:
    """Parse an option's frequency, such as 2.4M or 433.92MHz."""
    try:
        return parse_hertz(str(text))
    except ValueError as error:
        raise typer.BadParameter(str(error)) from error


_Format = Annotated[
    str | None, typer.Option("--format", metavar="TYPE", help="Sample type, by its SigMF name: cu8, ci16, cf32...")
]
_Rate = Annotated[float | None, typer.Option("--rate", parser=hertz, metavar="HZ", help="Sample rate, such as 2.4M.")]
_Center = Annotated[
    float | None, typer.Option("--center", parser=hertz, metavar="HZ", help="Centre frequency, such as 433.92MHz.")
]
_Channel = Annotated[
    int | None, typer.Option("--channel", min=0, metavar="N", help="Which of several channels to read, from 0.")
]
_SwapIq = Annotated[bool, typer.Option("--swap-iq", help="Q comes before I, so the spectrum is mirrored.")]
Bands = Annotated[
    list[str] | None,
    typer.Option("--band", metavar="BAND", help="Sweep 2.4G, 5.8G, 868M, 915M, 433M or LOW-HIGH. May be repeated."),
]
Gain = Annotated[
    str | None, typer.Option("--gain", metavar="DB", help="The radio's gain, or each stage's, as in LNA=32,VGA=20.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
ModelName = Annotated[
    str, typer.Option("--model", metavar="NAME|PATH", help="A bundled model (drones, modulations) or a model file.")
]
BaseModelName = Annotated[
    str | None,
    typer.Option(
        "--model", metavar="NAME|PATH", help="The model to build on. The default is --out if it exists, or else drones."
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
    Path | None, typer.Option(metavar="DIR", help="Labelled recordings that no sensor trains on, to check models with.")
]
Epsilon = Annotated[
    float | None,
    typer.Option(
        metavar="E", help="Each recording's lifetime budget of differential privacy. Smaller is more private."
    ),
]
Device = Annotated[str, typer.Option(metavar="NAME", help="Where to train: auto, cpu, cuda or cuda:N.")]
Home = Annotated[
    Path | None,
    typer.Option(
        "--home", metavar="DIR", help="The folder for rfwarden's own data. The default is in the user's data folder."
    ),
]
NewLedger = Annotated[
    bool,
    typer.Option("--new-ledger", help="Start a privacy ledger. Only for recordings that no private run has used."),
]
Report = Annotated[Path | None, typer.Option(metavar="OUT.html", help="Also write an HTML report.")]
DataSet = Annotated[
    Path,
    typer.Argument(metavar="DIR", help="Labelled recordings: DIR/label/recording, annotated SigMF, or a research set."),
]


def with_recording_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command --format, --rate, --center, --channel and --swap-iq, which it receives as `overrides`."""
    options, signature = inspect.signature(_overrides).parameters, inspect.signature(command)

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        overrides = _overrides(**{name: arguments.pop(name) for name in options})
        command(overrides=overrides, **arguments)

    # Typer reads a command's options from its signature.
    others = [each for each in signature.parameters.values() if each.name != "overrides"]
    run.__signature__ = signature.replace(parameters=[*others, *options.values()])  # type: ignore[attr-defined]
    return run


def _overrides(
    sample_format: _Format = None,
    rate: _Rate = None,
    center: _Center = None,
    channel: _Channel = None,
    swap_iq: _SwapIq = False,
) -> Overrides:
    return Overrides(sample_format, rate, center, channel, swap_iq)
