"""The calls by which the gateway and the coordinator use the SuperLink."""
# MERGED fleet.server.transport: The coordinator's way to its sensors, through the SuperLink.
# MERGED fleet.server.superlink: Flower's SuperLink, on a socket that only the fleet's owner can open.
# MERGED fleet.server.superlink: Its Control and Runtime APIs ask for no credentials, so it has no port. It keeps its messages in memory: the coordinator
# MERGED fleet.server.superlink: sends again whatever a restart loses. In place of a ServerApp, a few calls of our own work on its state.

import asyncio
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import safetensors.numpy
import uvicorn
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from fastapi import FastAPI, Request, Response
from flwr.app.message import remove_content_from_message
from flwr.common.constant import NOOP_ACCOUNT_NAME, NOOP_FLWR_AID, SUPERLINK_NODE_ID
from flwr.server.superlink.linkstate import LinkState
from flwr.supercore.constant import NOOP_FEDERATION_ID, TaskType
from flwr.supercore.inflatable.inflatable_object import iterate_object_tree
from flwr.supercore.object_store import NoObjectInStoreError
from flwr.superlink.main import create_app

from rfwarden.core.arrays import Tensors
from rfwarden.federated.credentials import Document
from rfwarden.federated.messages import Condition, Plan, Refusal, SignedUpdate
from rfwarden.federated.settings import Settings
from rfwarden.fleet.flower import unwrap, wrap
from rfwarden.fleet.processes import be_child
from rfwarden.fleet.protocol import HELLO_EVERY_S, Hello, Order

PRESENT, PRESENCES, SEND, COLLECT, DISCARD = (
    f"/rfwarden/{name}" for name in ("present", "presences", "send", "collect", "discard")
)


class Presence(Document):
    sensor: str
    node_key: bytes
    hello: Hello
    seen_at: float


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
        self._call(DISCARD)

    def now(self) -> float:
        return time.time()

    def present(self) -> dict[str, Presence]:
        """The sensors that were heard from lately, and are not stuck."""
        if time.time() - self._asked_at > _FRESH_S:
            heard = map(Presence.model_validate_json, self._call(PRESENCES).splitlines())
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
        name, _, content = self._call(COLLECT).partition(b"\n")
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
        self._call(SEND, order + sent.tensors, sensor=sent.plan.sensor, split=len(order))

    def _call(self, path: str, content: bytes = b"", **query: str | int) -> bytes:
        """Empty while the SuperLink is down."""
        with suppress(httpx.HTTPError):
            return self._client.post(path, content=content, params=query).raise_for_status().content
        time.sleep(0.1)
        return b""


_HEARTBEAT_S = 1800  # the longest that Flower allows; sensors' hellos say who is there
_COLLECT_WAIT_S, _COLLECT_STEP_S = 0.5, 0.02


@dataclass
class _Delivery:
    message_id: str
    reply_id: str | None = None


class Broker:
    """At most one message for each sensor."""

    def __init__(self, state: LinkState) -> None:
        self._state = state
        self._presences: dict[str, Presence] = {}
        self._nodes: dict[str, int] = {}
        self._deliveries: dict[str, _Delivery] = {}
        self._run_id = state.create_run(
            None, None, None, {}, NOOP_FEDERATION_ID, None, NOOP_FLWR_AID, TaskType.SERVER_APP
        )
        self._task_id = state.get_run_info(run_ids=[self._run_id])[0].primary_task_id or 0
        state.claim_task(self._task_id)
        state.activate_task(self._task_id)

    def keep_running(self) -> None:
        """Returns once Flower has ended the run, as it does if the machine sleeps."""
        while self._state.acknowledge_task_heartbeat(self._task_id):
            time.sleep(5)

    async def present(self, request: Request) -> int:
        presence, state = Presence.model_validate_json(await request.body()), self._state
        node_id = state.get_node_id_by_public_key(presence.node_key)
        node_id = node_id or state.create_node(NOOP_FLWR_AID, NOOP_ACCOUNT_NAME, presence.node_key, _HEARTBEAT_S)
        state.acknowledge_node_heartbeat(node_id, _HEARTBEAT_S)
        self._presences[presence.sensor], self._nodes[presence.sensor] = presence, node_id
        return node_id

    async def presences(self) -> Response:
        return Response("\n".join(each.model_dump_json() for each in self._presences.values()))

    async def send(self, request: Request, sensor: str, split: int) -> None:
        body = await request.body()
        await self.discard(sensor)
        if sensor in self._nodes:
            blobs = {"plan": body[:split], "tensors": body[split:]}
            message, tree, objects = wrap(blobs, self._run_id, SUPERLINK_NODE_ID, self._nodes[sensor])
            session = self._state.start_session(self._run_id)
            bare = remove_content_from_message(message)  # or the blobs would travel with it, and again as objects
            for name in self._state.store_message_and_object_tree(bare, tree, session)[1]:
                self._state.store_object(self._run_id, session, name, objects[name])
            self._deliveries[sensor] = _Delivery(message.metadata.message_id)

    async def collect(self) -> Response:
        """The first whole reply: its sensor's name, a line break and its content. Empty if none comes soon."""
        for _ in range(round(_COLLECT_WAIT_S / _COLLECT_STEP_S)):
            waiting = {each.message_id: each for each in self._deliveries.values() if not each.reply_id}
            for reply in self._state.get_message_res(set(waiting), self._run_id):
                waiting[reply.metadata.reply_to_message_id].reply_id = reply.metadata.message_id
            for sensor, delivery in self._deliveries.items():
                if delivery.reply_id and (content := self._content(delivery.reply_id)) is not None:
                    await self.discard(sensor)
                    return Response(sensor.encode() + b"\n" + content)
            await asyncio.sleep(_COLLECT_STEP_S)
        return Response()

    async def discard(self, sensor: str | None = None) -> None:
        """One sensor's message, or all."""
        for name in list(self._deliveries) if sensor is None else [sensor]:
            if delivery := self._deliveries.pop(name, None):
                self._state.delete_messages({delivery.message_id})
                for message_id in filter(None, (delivery.message_id, delivery.reply_id)):
                    self._state.object_store.delete(message_id)

    def _content(self, reply_id: str) -> bytes | None:
        """None while it is on its way, and empty if it makes no sense."""
        store = self._state.object_store
        try:
            objects = {
                each.object_id: store.get(each.object_id) or b""
                for each in iterate_object_tree(store.get_object_tree(reply_id))
            }
            return unwrap(reply_id, objects, ("update",))[0] if all(objects.values()) else None
        except NoObjectInStoreError:  # the upload was given up
            return None
        except Refusal:
            return b""


def main(folder: Path, superlink_socket: str, listen: str) -> None:
    flower = create_app()
    flower.state.enable_supernode_auth = True
    office, app = Broker(flower.state.linkstate_factory.state()), FastAPI(openapi_url=None)
    calls = {
        PRESENT: office.present,
        PRESENCES: office.presences,
        SEND: office.send,
        COLLECT: office.collect,
        DISCARD: office.discard,
    }
    for path, call in calls.items():
        app.add_api_route(path, call, methods=["POST"])  # type: ignore[arg-type]
    app.mount("/", flower)
    server = uvicorn.Server(uvicorn.Config(app, uds=superlink_socket, log_level="critical", timeout_keep_alive=60))
    threading.Thread(target=server.run, daemon=True).start()
    office.keep_running()


if __name__ == "__main__":
    be_child(main)
