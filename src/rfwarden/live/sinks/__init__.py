"""Where events go: a file, an MQTT broker or a TAK map."""

from rfwarden.live.sinks.dispatcher import Dispatcher
from rfwarden.live.sinks.opening import open_sink
from rfwarden.live.sinks.sink import Sink

__all__ = ["Dispatcher", "Sink", "open_sink"]
