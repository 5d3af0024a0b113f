"""`rfwarden watch`"""

import signal
import sys
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rfwarden.cli.history import describe_alert, local_time
from rfwarden.cli.options import Center, Channel, Format, Home, ModelName, Rate, SwapIq
from rfwarden.cli.terminal import discard_output, note, say, say_json
from rfwarden.core.errors import InputError
from rfwarden.recordings import Overrides

if TYPE_CHECKING:
    from rfwarden.live.watching import Event

_SOURCES = "-, rtl_tcp://HOST:PORT, zmq://HOST:PORT, a recording to replay, or simulate."


def watch(
    source: Annotated[str, typer.Argument(help=_SOURCES)],
    model: ModelName = "drones",
    as_json: Annotated[bool, typer.Option("--json", help="Print every burst as JSON, and alerts as messages.")] = False,
    policy: Annotated[Path | None, typer.Option(metavar="FILE.toml", help="Which emitters are allowed.")] = None,
    sink: Annotated[
        list[str] | None, typer.Option(metavar="URL", help="Also send events to a file, mqtt:// or cot+udp://.")
    ] = None,
    position: Annotated[str | None, typer.Option(metavar="LAT,LON", help="The sensor's place, for TAK.")] = None,
    name: Annotated[str | None, typer.Option(help="The sensor's name in alerts, if not this machine's.")] = None,
    console: Annotated[bool, typer.Option("--console", help="Serve a page with the waterfall and the alerts.")] = False,
    console_address: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Where the page is served.")
    ] = "127.0.0.1:8765",
    clip_quota: Annotated[float, typer.Option(min=0, max=1e9, metavar="MB", help="Disk for alerts' clips.")] = 500,
    gain: Annotated[float | None, typer.Option(metavar="DB", help="The tuner's gain, for rtl_tcp.")] = None,
    home: Home = None,
    sample_format: Format = None,
    rate: Rate = None,
    center: Center = None,
    channel: Channel = None,
    swap_iq: SwapIq = False,
) -> None:
    """Watch a radio, and raise an alert when a drone or a lasting unknown emitter appears, and when it leaves."""
    from rfwarden.live.sources import open_source
    from rfwarden.live.watching import Watch, WatchOptions

    if console and not (find_spec("fastapi") and find_spec("uvicorn")):
        raise InputError("--console", "needs fastapi and uvicorn", "Install rfwarden's `live` extra")
    options = WatchOptions(model, policy, tuple(sink or ()), _position(position), name, clip_quota, home, console)
    running = Watch(open_source(source, Overrides(sample_format, rate, center, channel, swap_iq), gain), options)
    with ExitStack() as stack:
        if console:
            from rfwarden.console.server import serving

            note(f"Console: {stack.enter_context(serving(running.board, console_address))}")
        for number in (signal.SIGINT, signal.SIGTERM):
            stack.callback(signal.signal, number, signal.signal(number, lambda *_: running.stop()))
        for event in running.events():
            try:
                _say_event(event, source, as_json)
                sys.stdout.flush()
            except (OSError, SystemExit) as error:  # rich turns a broken pipe into the second
                discard_output()
                if not (sink or console):
                    running.stop()
                if isinstance(error, OSError) and not isinstance(error, BrokenPipeError):
                    note(f"Standard output cannot be written ({error.strerror}), so all that would go there is lost.")
    health = running.health
    note(f"Watched {health.stream_s:.1f} s, of which {health.blind_s:.2f} s were blind. {health.bursts} bursts.")


def _position(text: str | None) -> tuple[float, float] | None:
    if text is None:
        return None
    try:
        latitude, longitude = map(float, text.split(","))
    except ValueError:
        latitude = longitude = float("nan")
    if not (abs(latitude) <= 90 and abs(longitude) <= 180):
        raise InputError("--position", f"{text!r} is not a place", "Give degrees north and east, such as 51.47,-0.45")
    return latitude, longitude


def _say_event(event: "Event", source: str, as_json: bool) -> None:
    from rfwarden.live.events import Alert, Notice
    from rfwarden.scan.fields import json_fields

    if isinstance(event, Notice):
        note(event.message)
    elif isinstance(event, Alert):
        (note if as_json else say)(f"{local_time(event.time)} {describe_alert(event)}")
    elif as_json:
        say_json(json_fields(source, event))
