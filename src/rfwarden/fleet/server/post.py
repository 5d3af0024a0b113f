"""The calls by which the gateway and the coordinator use the SuperLink."""

from rfwarden.fleet.protocol import Hello
from rfwarden.trust.statements import Document

PRESENT, PRESENCES, SEND, COLLECT, DISCARD = (
    f"/rfwarden/{name}" for name in ("present", "presences", "send", "collect", "discard")
)


class Presence(Document):
    sensor: str
    node_key: bytes
    hello: Hello
    seen_at: float
