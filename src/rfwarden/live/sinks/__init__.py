"""Where events go. `open_sink` turns a URL into a sink: `jsonl`, `mqtt` or `tak`.

`sink` has the interface that they share. `dispatcher` writes each event to the journal and hands it to a `delivery`
worker for each sink. To add a sink, implement `Sink`, and add its scheme to `_SCHEMES` and `open_sink`.
"""

import re
from importlib.util import find_spec

from rfwarden.core.errors import InputError
from rfwarden.live.sinks.dispatcher import Dispatcher
from rfwarden.live.sinks.jsonl import FileSink
from rfwarden.live.sinks.sink import TLS_PARAMETERS, Sink, parse_address
from rfwarden.live.sinks.tak import TakSink

__all__ = ["Dispatcher", "Sink", "open_sink"]


# Each scheme's usual port, and its query parameters.
_SCHEMES: dict[str, tuple[int, tuple[str, ...]]] = {
    "mqtt": (1883, ()),
    "mqtts": (8883, TLS_PARAMETERS),
    "cot+udp": (6969, ()),
    "cot+tcp": (8087, ()),
    "cot+tls": (8089, (*TLS_PARAMETERS, "name")),
}


def open_sink(url: str, position: tuple[float, float] | None, sensor: str | None = None) -> Sink:
    """Check `url` and return its sink, without connecting or writing.

    `position` is the sensor's latitude and longitude in degrees. An MQTT sink needs the `sensor`'s name for its last
    will, the message that the broker publishes if the connection is lost.

    >>> open_sink("cot+udp://127.0.0.1", (51.47, -0.45)).name
    'cot+udp://127.0.0.1:6969'
    """
    scheme, colon, rest = url.partition(":")
    scheme = scheme.lower() if colon else ""
    if scheme == "file":
        return FileSink(rest[2:] if rest.startswith("///") else rest)
    if scheme not in _SCHEMES:
        if re.match(r"[^/]*:(//|.*@)", url):
            remedy = f"Give a path, file:PATH, or a URL that starts with {', '.join(f'{s}://' for s in _SCHEMES)}"
            raise InputError(f"the {scheme}: sink", "is of no known kind", remedy)
        return FileSink(url)
    address = parse_address(url, *_SCHEMES[scheme])
    if scheme.startswith("cot"):
        return TakSink(address, position)
    if find_spec("paho") is None:
        raise InputError(str(address), "needs paho-mqtt", "Run: pip install 'rfwarden[live]'")
    from rfwarden.live.sinks.mqtt import MqttSink

    return MqttSink(address, sensor)
