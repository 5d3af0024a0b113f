"""Where events go. `open_sink` turns a URL into a sink: `jsonl`, `mqtt` or `tak`.

`sink` and `tls` have what they share. `dispatcher` writes each event to the journal and hands it to a `delivery`
worker for each sink. To add a sink, implement `Sink`, and add its scheme to `_SCHEMES` and `open_sink`.
"""

import re
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import quote, unquote

from rfwarden.core.errors import InputError
from rfwarden.live.sinks.dispatcher import Dispatcher
from rfwarden.live.sinks.jsonl import FileSink
from rfwarden.live.sinks.sink import Sink, parse_address
from rfwarden.live.sinks.tak import TakSink
from rfwarden.live.sinks.tls import FILE_PARAMETERS, TLS_PARAMETERS

__all__ = ["Dispatcher", "Sink", "open_sink", "relocate_sink", "sink_file"]


# Each scheme's usual port, and its query parameters.
_SCHEMES: dict[str, tuple[int, tuple[str, ...]]] = {
    "mqtt": (1883, ()),
    "mqtts": (8883, TLS_PARAMETERS),
    "cot+udp": (6969, ("drone_type",)),
    "cot+tcp": (8087, ("drone_type", "mode")),
    "cot+tls": (8089, ("drone_type", *TLS_PARAMETERS)),
}


def open_sink(url: str, position: tuple[float, float] | None, sensor: str | None = None) -> Sink:
    """Check `url` and return its sink, without connecting or writing.

    `position` is the sensor's latitude and longitude in degrees. An MQTT sink needs the `sensor`'s name for its last
    will, the message that the broker publishes if the connection is lost.

    >>> open_sink("cot+udp://127.0.0.1", (51.47, -0.45)).name
    'cot+udp://127.0.0.1:6969'
    """
    if (name := _file_name(url)) is not None:
        return FileSink(name)
    scheme = url.partition(":")[0].lower()
    address = parse_address(url, *_SCHEMES[scheme])
    if scheme.startswith("cot"):
        return TakSink(address, position)
    if find_spec("paho") is None:
        raise InputError(str(address), "needs paho-mqtt", "Run: pip install 'rfwarden[live]'")
    from rfwarden.live.sinks.mqtt import MqttSink

    return MqttSink(address, sensor, position)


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
    parameter = rf"([?&](?:{'|'.join(FILE_PARAMETERS)})=)([^&#@]+)(?=&|$)"
    return re.sub(parameter, lambda match: match[1] + quote(bytes(locate(unquote(match[2])))), url)


def _file_name(url: str) -> str | None:
    """Return the name of a file sink, or None for a network sink. What may hold a password is never taken for one."""
    scheme, colon, rest = url.partition(":")
    if colon and scheme.lower() == "file":
        return rest[2:] if rest.startswith("///") else rest
    if colon and scheme.lower() in _SCHEMES:
        return None
    if re.match(r"[^/]*://|[^/]*(//[^/]*)?:.*@|.*_password=", url):
        remedy = f"Give a path, file:PATH, or a URL that starts with {', '.join(f'{s}://' for s in _SCHEMES)}"
        raise InputError(f"the {re.split('[:/?]', url)[0].lower()}: sink", "is of no known kind", remedy)
    return url
