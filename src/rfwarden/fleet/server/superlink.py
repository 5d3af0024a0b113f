"""The process that hosts Flower's SuperLink, its local routes, and the coordinator's client for them.

Flower's Control and Runtime APIs ask for no credentials, so it listens on a Unix socket that only the fleet's owner can
open. It keeps messages in memory, and `FlowerTransport` sends again whatever a restart loses.
"""

import asyncio
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import httpx
import safetensors.numpy
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from starlette.requests import Request
from starlette.responses import Response

from rfwarden.core.arrays import Tensors
from rfwarden.federated.credentials import Document
from rfwarden.federated.messages import Condition, Plan, SignedUpdate
from rfwarden.federated.settings import Settings
from rfwarden.fleet.processes import run_as_child
from rfwarden.fleet.protocol import HELLO_EVERY_S, Hello, SignedPlan

if TYPE_CHECKING:
    from rfwarden.fleet.flower import SuperLink

PRESENT, _PRESENCES, _SEND, _COLLECT, _DISCARD = (
    f"/rfwarden/{name}" for name in ("present", "presences", "send", "collect", "discard")
)
_AGAIN_AFTER_S = 2 * HELLO_EVERY_S  # a sensor that is idle this long after a plan was sent does not have it
_FRESH_S = 0.5  # how long the list of presences is cached
_COLLECT_WAIT_S, _COLLECT_STEP_S = 0.5, 0.02
_HEARTBEAT_EVERY_S = 5


class Presence(Document):
    """A sensor's last hello, as the gateway passes it on."""

    sensor: str
    node_key: bytes
    hello: Hello
    seen_at: float


@dataclass
class _Sent:
    plan: Plan
    tensors: bytes
    at: float = 0.0


class FlowerTransport:
    """The coordinator's transport. It sends a plan again if the sensor, the link or the SuperLink lost it."""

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
        self._call(_DISCARD)

    def now(self) -> float:
        return time.time()

    def present(self) -> dict[str, Presence]:
        """Return the sensors that were heard from lately, and are not stuck on a plan."""
        if time.time() - self._asked_at > _FRESH_S:
            heard = map(Presence.model_validate_json, self._call(_PRESENCES).splitlines())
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
        name, _, content = self._call(_COLLECT).partition(b"\n")
        if self._sent.pop(name.decode(), None):
            return SignedUpdate.from_bytes(name.decode(), content)
        for presence in self.present().values():
            sent = self._sent.get(presence.sensor)
            idle = presence.hello.busy_s is None and presence.hello.prepared == self.run
            if sent and idle and presence.seen_at > sent.at + _AGAIN_AFTER_S and time.time() < sent.plan.expires_at:
                self._post(sent)
        return None

    def _post(self, sent: _Sent) -> None:
        signed_plan, sent.at = SignedPlan(plan=sent.plan).seal(self._key), time.time()
        self._call(_SEND, signed_plan + sent.tensors, sensor=sent.plan.sensor, split=len(signed_plan))

    def _call(self, path: str, content: bytes = b"", **query: str | int) -> bytes:
        """Return a route's answer, which is empty while the SuperLink is down."""
        with suppress(httpx.HTTPError):
            return self._client.post(path, content=content, params=query).raise_for_status().content
        time.sleep(0.1)
        return b""


@dataclass
class _Delivery:
    message_id: str
    reply_id: str | None = None


class _Broker:
    """The handlers of the routes. It holds at most one message for each sensor."""

    def __init__(self, link: "SuperLink") -> None:
        self._link = link
        self._presences: dict[str, Presence] = {}
        self._nodes: dict[str, int] = {}
        self._deliveries: dict[str, _Delivery] = {}

    async def present(self, request: Request) -> int:
        """Note a sensor's hello, and return its node's id."""
        presence = Presence.model_validate_json(await request.body())
        self._nodes[presence.sensor] = self._link.register(presence.node_key)
        self._presences[presence.sensor] = presence
        return self._nodes[presence.sensor]

    async def presences(self) -> Response:
        """Return each sensor's last `Presence`, as JSON Lines."""
        return Response("\n".join(each.model_dump_json() for each in self._presences.values()))

    async def send(self, request: Request, sensor: str, split: int) -> None:
        """Replace a sensor's message. The body is a signed plan of `split` bytes, and then its tensors."""
        body = await request.body()
        await self.discard(sensor)
        if sensor in self._nodes:
            self._deliveries[sensor] = _Delivery(self._link.send(self._nodes[sensor], body[:split], body[split:]))

    async def collect(self) -> Response:
        """Return the first complete reply, as its sensor's name, a line break and the update, or soon nothing."""
        for _ in range(round(_COLLECT_WAIT_S / _COLLECT_STEP_S)):
            waiting = {each.message_id: each for each in self._deliveries.values() if not each.reply_id}
            for message_id, reply_id in self._link.new_replies(waiting).items():
                waiting[message_id].reply_id = reply_id
            for sensor, delivery in self._deliveries.items():
                if delivery.reply_id and (update := self._link.update(delivery.reply_id)) is not None:
                    await self.discard(sensor)
                    return Response(sensor.encode() + b"\n" + update)
            await asyncio.sleep(_COLLECT_STEP_S)
        return Response()

    async def discard(self, sensor: str | None = None) -> None:
        """Drop one sensor's message, or every message."""
        for name in list(self._deliveries) if sensor is None else [sensor]:
            if delivery := self._deliveries.pop(name, None):
                self._link.delete(delivery.message_id, delivery.reply_id)


def _main(folder: Path, superlink_socket: str, listen: str) -> None:
    # The coordinator imports this module for its transport, and needs none of these.
    import uvicorn
    from fastapi import FastAPI

    from rfwarden.fleet.flower import SuperLink

    link, app = SuperLink(), FastAPI(openapi_url=None)
    broker = _Broker(link)
    app.post(PRESENT)(broker.present)
    app.post(_PRESENCES)(broker.presences)
    app.post(_SEND)(broker.send)
    app.post(_COLLECT)(broker.collect)
    app.post(_DISCARD)(broker.discard)
    app.mount("/", link.app)
    server = uvicorn.Server(uvicorn.Config(app, uds=superlink_socket, log_level="critical", timeout_keep_alive=60))
    threading.Thread(target=server.run, daemon=True).start()
    while link.heartbeat():
        time.sleep(_HEARTBEAT_EVERY_S)


if __name__ == "__main__":
    run_as_child(_main)
