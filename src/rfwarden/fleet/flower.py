"""Flower as the fleet's transport: messages of named byte strings, a node that answers them, and the SuperLink.

This is the only module that imports Flower. It uses Flower's internal API, so pyproject.toml pins the version, and
tests/fleet/test_flower.py names each behaviour that it relies on. The public API does not serve, as a stock SuperNode
runs whatever app it is sent, and a stock SuperLink accepts apps from anyone who reaches its port.

Flower splits a message into content-addressed objects. The sender announces their tree and then uploads each one.
"""

import base64
import time
from collections.abc import Callable, Collection, Mapping

import httpx
from cryptography.hazmat.primitives.asymmetric import ec
from flwr.app import ConfigRecord, Message, Metadata, RecordDict
from flwr.app.message import make_message, remove_content_from_message
from flwr.common.constant import NOOP_ACCOUNT_NAME, NOOP_FLWR_AID, SUPERLINK_NODE_ID
from flwr.common.serde import message_to_proto
from flwr.proto.fleet_pb2 import PullMessagesRequest, PushMessagesRequest
from flwr.proto.message_pb2 import ConfirmMessageReceivedRequest, ObjectTree, PullObjectRequest, PushObjectRequest
from flwr.proto.node_pb2 import Node as NodeId
from flwr.supercore.constant import FLEET_HTTP_PUBLIC_KEY_HEADER, NOOP_FEDERATION_ID, TaskType
from flwr.supercore.inflatable.inflatable_object import (
    get_all_nested_objects,
    get_object_tree,
    iterate_object_tree,
    no_object_id_recompute,
)
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents
from flwr.supercore.object_store import NoObjectInStoreError
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

from rfwarden.federated.messages import Reason, Refusal

# Of Flower's Fleet API, get-run and get-fab are left out: no app is ever fetched.
_NODE_CALLS = (
    "send-node-heartbeat",
    "pull-messages",
    "pull-object",
    "confirm-message-received",
    "push-messages",
    "push-object",
)
NODE_PATHS = {f"/v1/fleet/{name}" for name in _NODE_CALLS}
_MOST_OBJECTS = 4  # a message, its records, and two blobs
_LIFETIME_S = 7 * 86_400  # plans have a deadline of their own
_HEARTBEAT_S = 1800  # the longest that Flower allows; sensors' hellos say who is there


def encode_message(
    blobs: Mapping[str, bytes], run_id: int, source: int, target: int, reply_to: str = ""
) -> tuple[Message, ObjectTree, dict[str, bytes]]:
    """Return a message without its content, the tree of its objects, and each object's bytes by its hash."""
    metadata = Metadata(
        run_id=run_id,
        message_id="",
        src_node_id=source,
        dst_node_id=target,
        reply_to_message_id=reply_to,
        group_id="",
        created_at=time.time(),
        ttl=_LIFETIME_S / (2 if reply_to else 1),  # a reply may not outlive its question
        message_type="train",
    )
    metadata.delivered_at = ""
    message = make_message(metadata, RecordDict({name: ConfigRecord({"blob": blob}) for name, blob in blobs.items()}))
    with no_object_id_recompute():
        metadata.__dict__["_message_id"] = message.object_id
        objects = {name: each.deflate() for name, each in get_all_nested_objects(message).items()}
        tree = get_object_tree(message)
    # With its content, the blobs would travel twice: in the message, and as objects.
    return remove_content_from_message(message), tree, objects


def decode_message(message_id: str, objects: dict[str, bytes], names: tuple[str, ...]) -> list[bytes]:
    """Return the blobs with these names. Raise `Refusal` if the message holds anything else."""
    try:
        message = inflate_object_from_contents(message_id, objects)
        assert isinstance(message, Message)
        blobs = [message.content.config_records[name]["blob"] for name in names]
        if len(message.content) == len(names) and all(isinstance(blob, bytes) for blob in blobs):
            return blobs  # type: ignore[return-value]
    except Exception:  # Flower's decoders raise many kinds on bad content
        pass
    raise Refusal(Reason.MALFORMED)


def check_node_request(path: str, headers: Mapping[str, str], body: bytes, node_key: bytes) -> None:
    """Raise `Refusal` if a call names another node's key, or announces more objects than a message has."""
    if headers.get(FLEET_HTTP_PUBLIC_KEY_HEADER) != base64.b64encode(node_key).decode():
        raise Refusal(Reason.BAD_SIGNATURE)
    if path.endswith("/push-messages"):  # each announced object permits one upload
        trees = PushMessagesRequest.FromString(body).message_object_trees
        if sum(len(_object_ids(tree)) for tree in trees) > _MOST_OBJECTS:
            raise Refusal(Reason.TOO_LARGE)


def _object_ids(tree: ObjectTree) -> list[str]:
    return [each.object_id for each in iterate_object_tree(tree)]


class Node:
    """A sensor's Flower node. Unlike a stock SuperNode, it opens no port and never fetches an app."""

    def __init__(self, http: httpx.Client, key: ec.EllipticCurvePrivateKey) -> None:
        self._flower = FleetHttpClient(
            str(http.base_url), interceptors=[NodeAuthHttpInterceptor(key, key.public_key())], verify=False
        )
        self._flower.close()
        self._flower._client = http  # Flower's own would follow redirects and use proxies

    def serve_one(self, node_id: int, began: Callable[[], None], answer: Callable[[bytes, bytes], bytes]) -> bool:
        """Answer the waiting plan, and return whether there was one.

        `began` is called before the download. `answer` takes the signed plan and its tensors, and returns the update.
        """
        node, flower = NodeId(node_id=node_id), self._flower
        pulled = flower.PullMessages(PullMessagesRequest(node=node))
        if not pulled.messages_list or not pulled.message_object_trees:
            return False
        began()
        run_id, message_id = pulled.messages_list[0].metadata.run_id, pulled.messages_list[0].metadata.message_id
        names = _object_ids(pulled.message_object_trees[0])
        if len(names) > _MOST_OBJECTS:
            raise Refusal(Reason.MALFORMED)
        requests = {name: PullObjectRequest(node=node, run_id=run_id, object_id=name) for name in names}
        objects = {name: flower.PullObject(request).object_content for name, request in requests.items()}
        flower.ConfirmMessageReceived(
            ConfirmMessageReceivedRequest(node=node, run_id=run_id, message_object_id=message_id)
        )
        update = answer(*decode_message(message_id, objects, ("plan", "tensors")))
        reply, tree, objects = encode_message({"update": update}, run_id, node_id, SUPERLINK_NODE_ID, message_id)
        pushed = flower.PushMessages(
            PushMessagesRequest(node=node, messages_list=[message_to_proto(reply)], message_object_trees=[tree])
        )
        for name in objects.keys() & set(pushed.objects_to_push):
            flower.PushObject(
                PushObjectRequest(
                    node=node, run_id=run_id, session_id=pushed.session_id, object_id=name, object_content=objects[name]
                )
            )
        return True


class SuperLink:
    """Flower's SuperLink, with its messages in memory and one run that never ends. `app` is its ASGI application.

    These methods work on its state, in place of a ServerApp.
    """

    def __init__(self) -> None:
        from flwr.superlink.main import create_app  # large, and of no use to a sensor or the gateway

        self.app = create_app()
        self.app.state.enable_supernode_auth = True
        self._state = state = self.app.state.linkstate_factory.state()
        self._run_id = state.create_run(
            None, None, None, {}, NOOP_FEDERATION_ID, None, NOOP_FLWR_AID, TaskType.SERVER_APP
        )
        self._task_id = state.get_run_info(run_ids=[self._run_id])[0].primary_task_id or 0
        state.claim_task(self._task_id)
        state.activate_task(self._task_id)

    def heartbeat(self) -> bool:
        """Keep the run alive. Return False once Flower has ended it, as it does if the machine sleeps."""
        return self._state.acknowledge_task_heartbeat(self._task_id)

    def register(self, node_key: bytes) -> int:
        """Mark the node with this public key as online, and return its id. A new key gets a new node."""
        node_id = self._state.get_node_id_by_public_key(node_key)
        node_id = node_id or self._state.create_node(NOOP_FLWR_AID, NOOP_ACCOUNT_NAME, node_key, _HEARTBEAT_S)
        self._state.acknowledge_node_heartbeat(node_id, _HEARTBEAT_S)
        return node_id

    def send(self, node_id: int, plan: bytes, tensors: bytes) -> str:
        """Queue a plan for a node, and return the message's id. Equal tensors are stored once for all nodes."""
        blobs = {"plan": plan, "tensors": tensors}
        message, tree, objects = encode_message(blobs, self._run_id, SUPERLINK_NODE_ID, node_id)
        session = self._state.start_session(self._run_id)
        for name in self._state.store_message_and_object_tree(message, tree, session)[1]:
            self._state.store_object(self._run_id, session, name, objects[name])
        return message.metadata.message_id

    def new_replies(self, message_ids: Collection[str]) -> dict[str, str]:
        """Return the id of each reply that has been announced, by the id of its message. Each is returned once."""
        replies = self._state.get_message_res(set(message_ids), self._run_id)
        return {each.metadata.reply_to_message_id: each.metadata.message_id for each in replies}

    def update(self, reply_id: str) -> bytes | None:
        """Return the update in a reply: None until its upload is complete, and empty if the reply is malformed."""
        store = self._state.object_store
        try:
            objects = {name: store.get(name) or b"" for name in _object_ids(store.get_object_tree(reply_id))}
            return decode_message(reply_id, objects, ("update",))[0] if all(objects.values()) else None
        except NoObjectInStoreError:  # the upload was given up
            return None
        except Refusal:
            return b""

    def delete(self, message_id: str, reply_id: str | None) -> None:
        """Free a message and its reply."""
        self._state.delete_messages({message_id})
        for each in filter(None, (message_id, reply_id)):
            self._state.object_store.delete(each)
