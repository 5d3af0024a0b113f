"""Where events go. `open_sink` turns a URL into a sink: `jsonl`, `mqtt`, `tak`, `webhook` or `notification`.

`sink` and `tls` have what they share. `dispatcher` writes each event to the journal and hands it to a `delivery`
worker for each sink. To add a sink, implement `Sink`, and add its scheme to `_SCHEMES` and `open_sink`.
"""

import os
import re
import time
from collections.abc import Callable
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import quote, unquote

from rfwarden.core.errors import InputError
from rfwarden.live.events import Position, Status, new_id
from rfwarden.live.sinks.dispatcher import Dispatcher
from rfwarden.live.sinks.jsonl import FileSink
from rfwarden.live.sinks.sink import PacedSink, RefusedError, Sink, failure_cause, parse_address
from rfwarden.live.sinks.tak import TakSink
from rfwarden.live.sinks.tls import FILE_PARAMETERS, TLS_PARAMETERS

__all__ = ["Dispatcher", "Sink", "open_sink", "relocate_sink", "send_test", "sink_file"]


# Each scheme's usual port, and its query parameters.
_SCHEMES: dict[str, tuple[int, tuple[str, ...]]] = {
    "mqtt": (1883, ()),
    "mqtts": (8883, TLS_PARAMETERS),
    "cot+udp": (6969, ("drone_type",)),
    "cot+tcp": (8087, ("drone_type", "mode")),
    "cot+tls": (8089, ("drone_type", *TLS_PARAMETERS)),
}
_WEBHOOKS = ("http", "https")
_VARIABLE, _APPRISE = "env", "notify"  # prefixes
_SCHEME = r"[A-Za-z][\w+.-]*"


def open_sink(url: str, position: Position | None, sensor: str | None = None, folder: Path | None = None) -> Sink:
    """Check `url` and return its sink, without connecting or writing. `env:NAME` takes the URL from the environment.

    `position` is the sensor's latitude and longitude in degrees. An MQTT sink needs the `sensor`'s name for its last
    will, the message that the broker publishes if the connection is lost. With a `folder`, the rate limit of
    notifications outlasts a restart.

    >>> open_sink("cot+udp://127.0.0.1", (51.47, -0.45)).name
    'cot+udp://127.0.0.1:6969'
    """
    if (name := _file_name(url)) is not None:
        return FileSink(name)
    scheme, rest = _split(url)
    if scheme == _VARIABLE:
        return open_sink(_from_environment(rest), position, sensor, folder)
    if scheme in _WEBHOOKS:
        _require("httpx", scheme)
        from rfwarden.live.sinks.webhook import WebhookSink

        return WebhookSink(url.strip())
    if scheme not in _SCHEMES:
        _require("apprise", scheme)
        from rfwarden.live.sinks.notification import NotificationSink

        return NotificationSink(rest if scheme == _APPRISE else url.strip(), folder)
    address = parse_address(url.strip(), *_SCHEMES[scheme])
    if scheme.startswith("cot"):
        return TakSink(address, position)
    _require("paho", scheme)
    from rfwarden.live.sinks.mqtt import MqttSink

    return MqttSink(address, sensor, position)


def send_test(sink: Sink, sensor: str, position: Position | None = None) -> str | None:
    """Send a trouble of kind `test` and its recovery, past the outbox. Return why that failed, or None."""
    now = time.time()
    name, message = new_id(sensor, now), "This is a test. Nothing is wrong."
    reports = [
        Status(name, event, now, sensor, "test", kind="test", message=message, position=position)
        for event in ("trouble", "recovered")
    ]
    try:
        with closing(sink):
            if isinstance(sink, PacedSink):
                sink.deliver_all(reports)
            else:
                for report in reports:
                    sink.deliver(report, False)
    except (OSError, RefusedError) as error:
        return failure_cause(error)
    return None


def sink_file(url: str) -> Path | None:
    """Return the file that a sink writes to, or None if it is a network sink."""
    return None if (name := _file_name(url)) is None else Path(name)


def relocate_sink(url: str, locate: Callable[[str], Path]) -> str:
    """Return the URL with each file that it names put where `locate` says.

    >>> relocate_sink("mqtts://broker?ca=ca.pem", lambda name: Path("/etc/my site", name))
    'mqtts://broker?ca=/etc/my%20site/ca.pem'
    """
    if (name := _file_name(url)) is not None:
        return f"file:{locate(name)}" + "/" * name.endswith("/")
    scheme = _split(url)[0]
    if scheme not in (*_SCHEMES, *_WEBHOOKS):
        if scheme != _VARIABLE:
            open_sink(url, None)  # refuses a mistyped scheme, which only Apprise can tell from one of its own
        return url
    server, mark, parameters = url.partition("#" if scheme in _WEBHOOKS else "?")
    parameter = rf"((?:^|&)(?:{'|'.join(FILE_PARAMETERS)})=)([^&#@]+)(?=&|$)"
    return server + mark + re.sub(parameter, lambda m: m[1] + quote(bytes(locate(unquote(m[2])))), parameters)


def _split(url: str) -> tuple[str, str]:
    scheme, colon, rest = url.strip().partition(":")
    return scheme.lower() if colon else "", rest


def _file_name(url: str) -> str | None:
    """Return the name of a file sink, or None for a network sink. What may hold a password is never taken for one."""
    scheme, rest = _split(url)
    if scheme == "file":
        return rest[2:] if rest.startswith("///") else rest
    is_url = re.match(rf"\s*({_APPRISE}:)?{_SCHEME}://", url, re.IGNORECASE)
    if is_url or scheme in (*_SCHEMES, *_WEBHOOKS, _VARIABLE):
        return None
    if scheme == _APPRISE or re.match(r"[^/]*:/|[^/]+//|[^/]*:.*@|.*_password=", url):
        remedy = "Give a path, file:PATH, or a URL such as https://HOST/PATH, ntfys://HOST/TOPIC or mqtt://HOST"
        raise InputError("a sink", "is neither a file's name nor a URL that starts with SCHEME://", remedy)
    return url


def _from_environment(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name):
        remedy = "Write env:NAME, with the variable's name and no $"
        raise InputError("the env: sink", "does not name an environment variable", remedy)
    url = os.environ.get(name, "")
    if not url.strip():
        raise InputError(
            f"env:{name}", "is not set", "Set it to the sink's URL; for a service, in /etc/default/rfwarden"
        )
    if _file_name(url) is not None or _split(url)[0] == _VARIABLE:
        raise InputError(f"env:{name}", "does not hold a URL", "Set it to one such as ntfys://HOST/TOPIC")
    return url


def _require(module: str, scheme: str) -> None:
    if find_spec(module) is None:
        remedy = "Check the address, or run: pip install 'rfwarden[live]'"
        raise InputError(f"the {scheme}:// sink", f"needs the package {module}, which is not installed", remedy)
