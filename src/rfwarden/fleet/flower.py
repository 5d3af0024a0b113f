"""Named blobs as Flower messages. This and its two users rely on the internals of flwr 1.42.0."""
# MERGED fleet.sensor.node: A node built on Flower's Fleet client. Unlike a stock SuperNode it opens no port, and never fetches an app.

import time
from collections.abc import Callable, Mapping

import httpx
from cryptography.hazmat.primitives.asymmetric import ec
from flwr.app import ConfigRecord, Message, Metadata, RecordDict
from flwr.app.message import make_message, remove_content_from_message
from flwr.common.constant import SUPERLINK_NODE_ID
from flwr.common.serde import message_to_proto
from flwr.proto.fleet_pb2 import PullMessagesRequest, PushMessagesRequest
from flwr.proto.message_pb2 import ConfirmMessageReceivedRequest, ObjectTree, PullObjectRequest, PushObjectRequest
from flwr.proto.node_pb2 import Node as NodeId
from flwr.supercore.inflatable.inflatable_object import (
    get_all_nested_objects,
    get_object_tree,
    iterate_object_tree,
    no_object_id_recompute,
)
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

from rfwarden.federated.messages import Reason, Refusal

MOST_OBJECTS = 4  # a message, its records, and two blobs
_LIFETIME_S = 7 * 86_400  # plans have a deadline of their own


def wrap(
    blobs: Mapping[str, bytes], run_id: int, source: int, target: int, reply_to: str = ""
) -> tuple[Message, ObjectTree, dict[str, bytes]]:
    """The message, the tree of its objects, and their contents. The SuperLink keeps one copy of equal blobs."""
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
        return message, get_object_tree(message), objects


def unwrap(message_id: str, objects: dict[str, bytes], names: tuple[str, ...]) -> list[bytes]:
    """Exactly these blobs, or `Refusal`. Whatever else a message holds is never looked at, let alone run."""
    try:
        message = inflate_object_from_contents(message_id, objects)
        assert isinstance(message, Message)
        blobs = [message.content.config_records[name]["blob"] for name in names]
        if len(message.content) == len(names) and all(isinstance(blob, bytes) for blob in blobs):
            return blobs  # type: ignore[return-value]
    except Exception:  # Flower's decoders raise many kinds on bad content
        pass
    raise Refusal(Reason.MALFORMED)


class Node:
    def __init__(self, http: httpx.Client, key: ec.EllipticCurvePrivateKey) -> None:
        self._flower = FleetHttpClient(
            str(http.base_url), interceptors=[NodeAuthHttpInterceptor(key, key.public_key())], verify=False
        )
        self._flower.close()
        self._flower._client = http  # Flower's own would follow redirects and use proxies

    def serve_one(self, node_id: int, began: Callable[[], None], answer: Callable[[bytes, bytes], bytes]) -> bool:
        """Answer the waiting plan, if there is one. `answer` takes the sealed plan and its tensors."""
        node, flower = NodeId(node_id=node_id), self._flower
        pulled = flower.PullMessages(PullMessagesRequest(node=node))
        if not pulled.messages_list or not pulled.message_object_trees:
            return False
        began()
        asked = pulled.messages_list[0].metadata
        names = [each.object_id for each in iterate_object_tree(pulled.message_object_trees[0])]
        if len(names) > MOST_OBJECTS:
            raise Refusal(Reason.MALFORMED)
        requests = {name: PullObjectRequest(node=node, run_id=asked.run_id, object_id=name) for name in names}
        objects = {name: flower.PullObject(request).object_content for name, request in requests.items()}
        flower.ConfirmMessageReceived(
            ConfirmMessageReceivedRequest(node=node, run_id=asked.run_id, message_object_id=asked.message_id)
        )
        update = answer(*unwrap(asked.message_id, objects, ("plan", "tensors")))
        reply, tree, objects = wrap({"update": update}, asked.run_id, node_id, SUPERLINK_NODE_ID, asked.message_id)
        bare = message_to_proto(remove_content_from_message(reply))
        pushed = flower.PushMessages(PushMessagesRequest(node=node, messages_list=[bare], message_object_trees=[tree]))
        for name in objects.keys() & set(pushed.objects_to_push):
            flower.PushObject(
                PushObjectRequest(
                    node=node,
                    run_id=asked.run_id,
                    session_id=pushed.session_id,
                    object_id=name,
                    object_content=objects[name],
                )
            )
        return True
