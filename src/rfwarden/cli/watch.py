"""The commands of a live sensor: `watch`, the systemd unit that `service` prints, and the journal's `history`."""

import getpass
import math
import os
import signal
import socket
import sys
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import datetime, timedelta
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rfwarden.cli.options import (
    Bands,
    Gain,
    Home,
    with_recording_options,
)
from rfwarden.cli.terminal import discard_output, note, say, say_json
from rfwarden.core.errors import InputError
from rfwarden.core.labels import UNKNOWN, Kind
from rfwarden.core.text import (
    counted,
    format_hertz,
    format_hertz_range,
    format_local,
    format_seconds,
    format_span,
    parse_seconds,
    printable,
)
from rfwarden.recordings import Overrides
from rfwarden.recordings.precedence import NO_OVERRIDES
from rfwarden.scan.fields import TrackView, json_fields

if TYPE_CHECKING:
    from rfwarden.live.config import SensorConfig
    from rfwarden.live.events import Alert, Status
    from rfwarden.live.watching import Event as WatchEvent
    from rfwarden.live.watching import Watch


_SOURCES = "soapy:driver=NAME, rtl_tcp://HOST:PORT, zmq://HOST:PORT, -, a recording to replay, or simulate."
_SINKS = (
    "a file, a webhook's https://, a service such as ntfys://, tgram:// or mailtos://, mqtt://, or cot+udp://. "
    "Other users can read a command line, so give a URL with a secret as env:VARIABLE or in the --config file."
)
_ConfigPath = Annotated[
    Path | None, typer.Option("--config", metavar="FILE.toml", help="The sensor's settings. Options override them.")
]
_Position = Annotated[
    str | None, typer.Option(metavar="LAT,LON", help="Where the sensor is, in degrees. Every event carries it.")
]
_SensorName = Annotated[str | None, typer.Option(help="The sensor's name in alerts. The default is the host name.")]
_TIMES = "a date, a local or zoned ISO 8601 time such as 2026-11-14T22:00, or an age such as 90s, 30m, 12h or 7d"


@with_recording_options
def watch(
    sources: Annotated[list[str] | None, typer.Argument(metavar="[SOURCE]...", help=_SOURCES)] = None,
    band: Bands = None,
    config_path: _ConfigPath = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME|PATH", help="A bundled model or a model file. The default is drones.")
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print bursts as JSON, and alerts on standard error.")
    ] = False,
    policy: Annotated[Path | None, typer.Option(metavar="FILE.toml", help="Which emitters are allowed.")] = None,
    sink: Annotated[
        list[str] | None, typer.Option(metavar="URL", help=f"Send events to {_SINKS} May be repeated.")
    ] = None,
    position: _Position = None,
    name: _SensorName = None,
    console: Annotated[bool | None, typer.Option(help="Serve a page with the waterfall and the alerts.")] = None,
    console_address: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="The page's address. The default is 127.0.0.1:8765.")
    ] = None,
    clip_quota: Annotated[
        float | None,
        typer.Option(min=0, max=1e9, metavar="MB", help="Disk space for alerts' clips. The default is 500."),
    ] = None,
    keep_iq: Annotated[
        str | None, typer.Option(metavar="T", help="Also keep raw IQ for this long on each side of an alert, as in 2s.")
    ] = None,
    gain: Gain = None,
    home: Home = None,
    overrides: Overrides = NO_OVERRIDES,
) -> None:
    """Watch radios, and raise an alert when a drone or a lasting unknown emitter appears, and when it leaves."""
    from rfwarden.live.bands import parse_band
    from rfwarden.live.config import SensorConfig, read_config

    place = _place(position)
    config = read_config(config_path) if config_path else SensorConfig()
    config = config.with_sources(sources or (), [parse_band(each) for each in band or ()], gain, overrides)
    flags = _given(model=model, policy=policy, position=place, name=name, clip_quota_mb=clip_quota, home=home)
    if keep_iq is not None:
        try:
            flags["keep_iq_s"] = parse_seconds(keep_iq)
        except ValueError as error:
            raise InputError("--keep-iq", f"{keep_iq!r} is not a length of time", "Give one such as 2s") from error
    options = replace(config.options, sinks=tuple(sink or config.options.sinks), **flags)
    _run_sensor(replace(config, options=options, **_given(console=console, console_address=console_address)), as_json)


def test_sink(
    urls: Annotated[list[str] | None, typer.Argument(metavar="[URL]...", help=f"Each is {_SINKS}")] = None,
    config_path: _ConfigPath = None,
    position: _Position = None,
    name: _SensorName = None,
) -> None:
    """Send a test message to these sinks, or to those of the --config file. The status is 1 if any fails."""
    from rfwarden.live.config import SensorConfig, read_config
    from rfwarden.live.sinks import open_sink, send_test

    options = (read_config(config_path) if config_path else SensorConfig()).options
    place, sensor = _place(position) or options.position, name or options.name or socket.gethostname()
    # Without the sensor's name an MQTT sink leaves no last will, which would report a running sensor as offline.
    sinks = [open_sink(url, place) for url in urls or options.sinks]
    if not sinks:
        raise InputError("test-sink", "no sink was given", "Give a URL, or a --config file that lists sinks")
    failed = False
    for sink in sinks:
        cause = send_test(sink, sensor, place)
        failed |= cause is not None
        say(f"{sink.name}: the test message was {'sent' if cause is None else f'not sent ({cause})'}.")
    raise typer.Exit(int(failed))


def _place(position: str | None) -> tuple[float, float] | None:
    from rfwarden.live.config import parse_position

    try:
        return None if position is None else parse_position(position)
    except ValueError as error:
        remedy = "Give degrees north and east, such as 51.47,-0.45"
        raise InputError("--position", f"{position!r} is not a latitude and a longitude", remedy) from error


def _given(**flags: Any) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}


def _run_sensor(config: "SensorConfig", as_json: bool) -> None:
    from rfwarden.live.systemd import Notifier
    from rfwarden.scan.pipeline import Detection

    if config.console and not (find_spec("fastapi") and find_spec("uvicorn")):
        raise InputError("--console", "needs fastapi and uvicorn", "Install rfwarden's `live` extra")
    running = config.open()
    for line in running.summary:
        note(line)
    notifier = Notifier(lambda: running.health)
    with ExitStack() as stack:
        if config.console:
            from rfwarden.console.server import serving

            url = stack.enter_context(serving(running.console_state, config.console_address))
            # The token outlives the run, and others may read systemd's log.
            is_logged = "NOTIFY_SOCKET" in os.environ
            note("Console: `rfwarden console --config FILE` prints its address." if is_logged else f"Console: {url}")
        stack.callback(notifier.stopping)
        for number in (signal.SIGINT, signal.SIGTERM):
            stack.callback(signal.signal, number, signal.signal(number, lambda *_: running.stop()))

        def write(event: "WatchEvent | None" = None) -> None:
            """Print an event. Bursts are flushed together, when the sensor waits for samples."""
            try:
                if event:
                    _say_watch_event(event, running, config, as_json)
                if not isinstance(event, Detection):
                    sys.stdout.flush()
            except (OSError, SystemExit) as error:  # rich turns a broken pipe into the second
                discard_output()
                if not (config.options.sinks or config.console):
                    running.stop()
                if isinstance(error, OSError) and not isinstance(error, BrokenPipeError):
                    note(f"Standard output cannot be written ({error.strerror}), so all that would go there is lost.")

        def on_wait() -> None:
            write()
            notifier.beat()

        for event in running.events(on_wait):
            write(event)
        write()
    health = running.health
    bursts = counted(health.bursts, "burst")
    note(f"Watched {health.stream_s:.1f} s, of which {health.blind_s:.2f} s were blind. {bursts}.")


def console(
    config_path: _ConfigPath = None,
    new_token: Annotated[
        bool, typer.Option("--new-token", help="Replace the token. Pages and bookmarks that have the old one stop.")
    ] = False,
    console_address: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="The address that `watch` was given, if any.")
    ] = None,
    home: Home = None,
) -> None:
    """Print the link that opens the page of `watch --console`. Anyone who has it can name and silence emitters."""
    from rfwarden.console.access import Token, page_url, parse_address
    from rfwarden.live.config import SensorConfig, read_config

    config = read_config(config_path) if config_path else SensorConfig()
    host, port = parse_address(console_address or config.console_address)
    token = Token(home or config.options.home)
    print(page_url(host, port, token.replace() if new_token else token.read()))


def service(path: Annotated[Path, typer.Argument(metavar="FILE.toml", help="The sensor's settings.")]) -> None:
    """Print a systemd unit that runs `watch --config FILE.toml` as this user, with a watchdog."""
    from rfwarden.live.config import read_config
    from rfwarden.live.systemd import service_unit
    from rfwarden.storage import home_folder

    config = read_config(path)
    unit = service_unit(path, config, getpass.getuser())
    home_folder(config.options.home, "clips")  # the unit may write to the home folder, but could not make it
    print(unit, end="")


def _say_watch_event(event: "WatchEvent", running: "Watch", config: "SensorConfig", as_json: bool) -> None:
    from rfwarden.live.events import Alert, Notice

    if isinstance(event, Notice):
        if not event.fatal:  # else the error that follows says it
            note(event.message)
    elif isinstance(event, Alert):
        (note if as_json else say)(f"{format_local(event.time)} {_describe_alert(event)}")
    elif as_json:
        device = config.sources[event.reception.radio if event.reception else 0].device
        say_json(json_fields(device, event, running.recorded_at))


def history(
    since: Annotated[str | None, typer.Option(metavar="T", help=f"Start at {_TIMES}.")] = None,
    until: Annotated[str | None, typer.Option(metavar="T", help="End at this time. A date includes its day.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print every event as JSON, heartbeats included.")] = False,
    report: Annotated[
        Path | None, typer.Option(metavar="OUT.html", help="Write a page with a timeline, in place of the text.")
    ] = None,
    home: Home = None,
) -> None:
    """Print the journal: alerts, allowed drones, troubles, blind time, and when each sensor ran."""
    from rfwarden.live.events import Alert, parse_report
    from rfwarden.live.journal import crashed_sensors, read_journal

    first = -math.inf if since is None else _parse_time(since, "--since")
    last = math.inf if until is None else _parse_time(until, "--until", end_of_day=True)
    if first > last:
        raise InputError("--since", "is later than --until", "Swap them")
    if report:
        from rfwarden.live.history_report import write_history_report

        write_history_report(report, home, first, last)
        note(f"Wrote {report}")
        if not as_json:
            return
    if since is not None and not as_json:
        _say_what_was_open(home, first)
    count = 0
    for text in read_journal(home, first, last, routine=as_json):
        count += 1
        if as_json:
            print(text)
        else:
            event = parse_report(text)
            what = _describe_alert(event) if isinstance(event, Alert) else _describe_status(event)
            print(printable(f"{format_local(event.time)} {event.sensor}: {what}"))
    if not count:
        note("The journal has no events to show.")
    for sensor, last_time in crashed_sensors(home):
        note(f"{sensor} has crashed, and is not watching. Its last event was at {format_local(last_time)}.")


def _say_what_was_open(home: Path | None, since: float) -> None:
    """Print the alerts and the gaps that began before a time and went on past it, as no later event may name them."""
    from rfwarden.live.incidents import read_timeline

    timeline, when = read_timeline(home, since, since + 1e-3), format_local(since)
    for each in timeline.incidents:
        if each.began < since:
            who, claim = _who(each.track, each.allowed), f": {each.track.claim}" * bool(each.track.claim)
            print(printable(f"{when} {each.sensor}: {who} there since {format_local(each.began)}{claim}"))
    for gap in timeline.gaps:
        if gap.reason != "no record":
            print(printable(f"{when} {gap.sensor}: already {gap.state} ({gap.reason})"))


def _who(track: TrackView, allowed: bool) -> str:
    remarks = ["drone"] if track.drone else ["kind unstated"] if track.kind == Kind.UNSTATED else []
    remarks += ["allowed"] if allowed else []
    return (track.label or f"{UNKNOWN} emitter") + (f" ({', '.join(remarks)})" if remarks else "")


def _describe_alert(alert: "Alert") -> str:
    track = alert.track
    facts = [track.details] if track.details else []
    facts += [format_hertz_range(track.channels_hz[0], track.channels_hz[-1], 6)] if track.channels_hz else []
    facts += [f"{format_hertz(track.bandwidth_hz, 2)} wide", f"{track.snr_db:.0f} dB"]
    facts += ["continuous" if track.continuous else counted(track.bursts, "burst")]
    facts += [f"every {format_seconds(track.period_s, 3)}"] if track.period_s else []
    who = _who(track, alert.allowed)
    news = f"{who} {alert.event}" + f" ({alert.reason})" * bool(alert.reason)
    if alert.event == "updated" and alert.reason == "renamed":
        news = f"now called {who}"
    elif alert.event == "left" and alert.reason != "silent":  # the emitter may still be there
        news = f"{who} alert closed ({alert.reason})"
    return f"{news}, track {track.id}: {', '.join(facts)}" + f"; {track.claim}" * bool(track.claim)


def _describe_status(status: "Status") -> str:
    if status.event == "trouble":
        return f"trouble, {status.kind}: {status.message}"
    blind = f", blind for {format_span(status.blind_s)}" if status.blind_s else ""
    if status.event == "recovered":
        how = f"closed ({status.reason})" if status.reason else "recovered"
        whose = f" of {status.source}" if status.source else ""
        return f"{how}, {status.kind}{whose}: lasted {format_span(status.duration_s or 0)}{blind}"
    if status.state == "stopped":
        return f"stopped: watched {format_span(status.duration_s or 0)}{blind}"
    down = "" if status.down_s is None else f" It had not run for {format_span(status.down_s)}."
    return f"{status.message}{down}"


def _parse_time(text: str, option: str, end_of_day: bool = False) -> float:
    """Return the Unix time of an age or an ISO 8601 time. With `end_of_day`, a bare date means its last moment."""
    text = text.strip()
    with suppress(ValueError):
        return max(time.time() - parse_seconds(text, bare=False), 0)
    try:
        moment = datetime.fromisoformat(text)
        if end_of_day and len(text) <= len("2026-11-14"):
            moment += timedelta(days=1, microseconds=-1)
        return moment.timestamp()
    except (ValueError, OverflowError) as error:
        raise InputError(option, f"{text!r} is not a time", f"Give {_TIMES}") from error
