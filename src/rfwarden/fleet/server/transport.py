"""The coordinator's way to its sensors, through the SuperLink."""

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import httpx
import safetensors.numpy
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from rfwarden.core.arrays import Tensors
from rfwarden.core.messages import Condition, Plan, SignedUpdate
from rfwarden.core.settings import Settings
from rfwarden.fleet.protocol import HELLO_EVERY_S, Order
from rfwarden.fleet.server import post
from rfwarden.fleet.server.post import Presence

_AGAIN_AFTER_S = 2 * HELLO_EVERY_S  # a sensor that is idle this long after a plan was sent does not have it
_FRESH_S = 0.5


@dataclass
class _Sent:
    plan: Plan
    tensors: bytes
    at: float = 0.0


class FlowerTransport:
    """Whatever goes missing is sent again, whether the sensor, the link or the SuperLink lost it."""

    def __init__(self, superlink_socket: str, key: Ed25519PrivateKey, settings: Settings) -> None:
        transport = httpx.HTTPTransport(uds=superlink_socket)
        self._client = httpx.Client(transport=transport, base_url="http://superlink", timeout=30, trust_env=False)
        self._key = key
        self._presences: dict[str, Presence] = {}
        self._asked_at = 0.0
        self._sent: dict[str, _Sent] = {}
        self._packed = "", b""
        self.settings = settings
        self.run: str | None = None
        """Only sensors that have prepared for this run can be reached."""

    def begin(self, run: str, settings: Settings) -> None:
        self.run, self.settings, self._sent = run, settings, {}
        self._call(post.DISCARD)

    def now(self) -> float:
        return time.time()

    def present(self) -> dict[str, Presence]:
        """The sensors that were heard from lately, and are not stuck."""
        if time.time() - self._asked_at > _FRESH_S:
            heard = map(Presence.model_validate_json, self._call(post.PRESENCES).splitlines())
            self._presences, self._asked_at = self._presences | {each.sensor: each for each in heard}, time.time()
        since, longest_s = time.time() - self.settings.fleet.absent_after_s, self.settings.federation.plan_lifetime_s
        return {
            name: each
            for name, each in self._presences.items()
            if each.seen_at > since and (each.hello.busy_s or 0) < longest_s
        }

    def conditions(self) -> Mapping[str, Condition]:
        return {name: each.hello.condition for name, each in self.present().items() if each.hello.prepared == self.run}

    def send(self, plan: Plan, tensors: Tensors) -> None:
        if self._packed[0] != plan.base_model:
            self._packed = (
                plan.base_model,
                safetensors.numpy.save({name: each.copy("C") for name, each in tensors.items()}),
            )
        self._sent[plan.sensor] = _Sent(plan, self._packed[1])
        self._post(self._sent[plan.sensor])

    def awaited(self, plan: Plan) -> bool:
        return plan.sensor in self._sent and plan.sensor in self.present()

    def receive(self, until: float) -> SignedUpdate | None:
        name, _, content = self._call(post.COLLECT).partition(b"\n")
        if self._sent.pop(name.decode(), None):
            return SignedUpdate.from_bytes(name.decode(), content)
        for presence in self.present().values():
            sent = self._sent.get(presence.sensor)
            idle = presence.hello.busy_s is None and presence.hello.prepared == self.run
            if sent and idle and presence.seen_at > sent.at + _AGAIN_AFTER_S and time.time() < sent.plan.expires_at:
                self._post(sent)
        return None

    def _post(self, sent: _Sent) -> None:
        order, sent.at = Order(plan=sent.plan).seal(self._key), time.time()
        self._call(post.SEND, order + sent.tensors, sensor=sent.plan.sensor, split=len(order))

    def _call(self, path: str, content: bytes = b"", **query: str | int) -> bytes:
        """Empty while the SuperLink is down."""
        with suppress(httpx.HTTPError):
            return self._client.post(path, content=content, params=query).raise_for_status().content
        time.sleep(0.1)
        return b""
