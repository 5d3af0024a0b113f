"""A node built on Flower's Fleet client. Unlike a stock SuperNode it opens no port, and never fetches an app."""

from collections.abc import Callable

import httpx
from cryptography.hazmat.primitives.asymmetric import ec
from flwr.app.message import remove_content_from_message
from flwr.common.constant import SUPERLINK_NODE_ID
from flwr.common.serde import message_to_proto
from flwr.proto.fleet_pb2 import PullMessagesRequest, PushMessagesRequest
from flwr.proto.message_pb2 import ConfirmMessageReceivedRequest, PullObjectRequest, PushObjectRequest
from flwr.proto.node_pb2 import Node as NodeId
from flwr.supercore.inflatable.inflatable_object import iterate_object_tree
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

from rfwarden.core.messages import Reason, Refusal
from rfwarden.fleet.parcels import MOST_OBJECTS, unwrap, wrap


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
