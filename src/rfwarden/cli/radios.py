"""The commands that deal with radios themselves: `radios` and `record`."""

import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Annotated

import typer

from rfwarden.cli.options import Bands, Gain, Json, with_recording_options
from rfwarden.cli.terminal import note, progress_bars, say, say_json, say_table
from rfwarden.core.text import format_hertz, format_seconds, parse_seconds
from rfwarden.recordings import Overrides
from rfwarden.recordings.precedence import NO_OVERRIDES

if TYPE_CHECKING:
    from rfwarden.live.inputs import Watched
    from rfwarden.live.recorder import Session


def radios(as_json: Json = False) -> None:
    """List the radios that are plugged into this machine. The network is never searched."""
    from rfwarden.live.sources.radio import describe_ranges
    from rfwarden.live.sources.soapy import local_radios
    from rfwarden.live.sources.soapy_drivers import installed_drivers

    listed, (asked, unasked) = local_radios(), installed_drivers()
    if as_json:
        for each in listed:
            say_json(vars(each))
    elif listed:
        rows = [
            (each.source, each.label, f"cannot be opened ({each.problem})")
            if each.sample_rate_hz is None
            else (each.source, each.label, describe_ranges(each.ranges_hz), format_hertz(each.sample_rate_hz))
            for each in listed
        ]
        say_table(("source", "radio", "tunes", "usual rate"), rows)
    if not listed and asked:
        note(
            f"No radio was found by these drivers: {', '.join(asked)}. Check its cable, and your permission to use it."
        )
    elif not listed:
        note("No driver for a local radio is installed. Install one, such as soapysdr0.8-module-hackrf on Debian.")
    if unasked:
        note(f"Skipped, as they may search the network: {', '.join(unasked)}. Use one as soapy:driver=NAME.")


@with_recording_options
def record(
    source: Annotated[str, typer.Argument(help="Any source of `watch`, such as soapy:driver=hackrf.")],
    duration: Annotated[str, typer.Option(metavar="TIME", help="How long to record, such as 10 or 2min.")],
    out: Annotated[Path, typer.Option(metavar="NAME", help="Writes NAME.sigmf-data and NAME.sigmf-meta.")],
    band: Bands = None,
    gain: Gain = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a recording of that name.")] = False,
    overrides: Overrides = NO_OVERRIDES,
) -> None:
    """Record a radio or any other source as SigMF, with its time, tuning and gain."""
    from rfwarden.live import recorder

    with listening(source, duration, band, gain, overrides) as (watched, session):
        result = recorder.record(watched, out, session, overwrite)
    samples = f"{format_seconds(result.duration_s)} at {format_hertz(watched.source.sample_rate_hz)}"
    captures = f", in {result.captures:,} captures" if result.captures > 1 else ""
    lost = f" {format_seconds(result.blind_s, 3)} was lost." if result.blind_s else ""
    say(f"Wrote {result.path}: {samples}{captures}.{lost}")
    if result.failure:
        raise result.failure


@contextmanager
def listening(
    text: str, duration: str, bands: list[str] | None, gain: str | None, overrides: Overrides
) -> Iterator[tuple["Watched", "Session"]]:
    """Open a source for a limited time, which SIGINT or SIGTERM cuts short. A second one ends the program."""
    from rfwarden.live.bands import parse_band
    from rfwarden.live.config import SourceConfig
    from rfwarden.live.recorder import Session

    try:
        duration_s = parse_seconds(duration)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="'--duration'") from error
    wanted = [parse_band(each) for each in bands or ()]
    with ExitStack() as stack:
        session = Session(duration_s, Event(), note, stack.enter_context(progress_bars()))
        watched = SourceConfig(text).with_flags(wanted, gain, overrides).open()
        stack.callback(watched.source.close)
        for line in watched.source.warnings:
            note(line)

        def end(number: int, _: object) -> None:
            session.stop.set()
            signal.signal(number, signal.SIG_DFL)

        for number in (signal.SIGINT, signal.SIGTERM):
            stack.callback(signal.signal, number, signal.signal(number, end))
        yield watched, session
