"""The contract with Flower's internal API. Each test names a behaviour that `rfwarden.fleet.flower` relies on.

They run Flower's real SuperLink and Fleet client in one process. Run them before the pinned version changes.
"""

import httpx
import pytest
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from flwr.common.serde import message_to_proto
from flwr.proto.fleet_pb2 import PullMessagesResponse
from flwr.proto.message_pb2 import PullObjectRequest, PullObjectResponse
from starlette.testclient import TestClient

from rfwarden.federated.credentials import new_key
from rfwarden.federated.messages import Reason, Refusal
from rfwarden.fleet.flower import NODE_PATHS, Node, SuperLink, check_node_request, decode_message, encode_message


@pytest.fixture(scope="module")
def link(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FLWR_HOME", str(tmp_path_factory.mktemp("flower")))
        yield SuperLink()


class Peer:
    """A registered node. `requests` holds what it has sent."""

    def __init__(self, link):
        key, self.requests = new_key(), []
        self.public = key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
        self.id, self._server = link.register(self.public), TestClient(link.app)
        self.node = Node(httpx.Client(base_url="https://127.0.0.1", transport=httpx.MockTransport(self._relay)), key)

    def _relay(self, request):
        self.requests.append(request)
        answer = self._server.post(request.url.path, content=request.content, headers=dict(request.headers))
        return httpx.Response(answer.status_code, content=answer.content, headers=dict(answer.headers))

    def answer(self, node_id=None):
        return self.node.serve_one(node_id or self.id, lambda: None, lambda plan, tensors: tensors + plan)


def test_a_run_without_an_app_carries_a_message_and_its_reply_once(link):
    peer = Peer(link)
    sent = link.send(peer.id, b"plan", b"tensors")
    assert (link.heartbeat(), link.new_replies([sent])) == (True, {})
    assert (peer.answer(), peer.answer()) == (True, False)
    reply = link.new_replies([sent])[sent]
    assert (link.update(reply), link.new_replies([sent])) == (b"tensorsplan", {})
    link.delete(sent, reply)
    assert link.update(reply) is None


def test_a_node_uses_our_http_client_and_only_calls_that_the_gateway_passes(link):
    peer = Peer(link)
    link.send(peer.id, b"plan", b"tensors")
    peer.answer()
    assert {each.url.path for each in peer.requests} == NODE_PATHS - {"/v1/fleet/send-node-heartbeat"}
    for each in peer.requests:
        check_node_request(each.url.path, each.headers, each.content, peer.public)
        with pytest.raises(Refusal, match=Reason.BAD_SIGNATURE):
            check_node_request(each.url.path, each.headers, each.content, b"another key")


def test_a_key_keeps_its_node_and_cannot_pull_for_another(link):
    peer, other = Peer(link), Peer(link)
    link.send(peer.id, b"plan", b"tensors")
    assert link.register(peer.public) == peer.id != other.id
    with pytest.raises(httpx.HTTPStatusError):
        other.answer(peer.id)
    assert peer.answer()


def test_deleting_a_message_spares_the_tensors_that_another_shares(link):
    first, second = Peer(link), Peer(link)
    sent = [link.send(peer.id, str(peer.id).encode(), b"shared") for peer in (first, second)]
    link.delete(sent[0], None)
    assert (first.answer(), second.answer()) == (False, True)
    assert link.update(link.new_replies(sent[1:])[sent[1]]) == f"shared{second.id}".encode()


def test_a_message_of_two_blobs_is_four_objects_and_the_blobs_travel_only_there():
    blobs = {"plan": b"p" * 5000, "tensors": b"t" * 5000}
    message, _, objects = encode_message(blobs, 1, 1, 2)
    assert (len(objects), message_to_proto(message).ByteSize() < 1000) == (4, True)
    assert decode_message(message.metadata.message_id, objects, tuple(blobs)) == list(blobs.values())


@pytest.mark.parametrize("names", [("app",), ("plan", "app"), ("plan", "tensors", "app")])
def test_a_node_fetches_no_app_and_refuses_a_message_that_brings_one(names):
    message, tree, objects = encode_message({name: f"print({name!r})".encode() for name in names}, 1, 1, 2)
    calls = set()

    def server(request):
        calls.add(call := request.url.path.rpartition("/")[2])
        content = b""
        if call == "pull-messages":
            bare = message_to_proto(message)
            content = PullMessagesResponse(messages_list=[bare], message_object_trees=[tree]).SerializeToString()
        elif call == "pull-object":
            name = PullObjectRequest.FromString(request.content).object_id
            content = PullObjectResponse(object_content=objects[name]).SerializeToString()
        return httpx.Response(200, content=content, headers={"content-type": "application/protobuf"})

    node = Node(httpx.Client(base_url="https://127.0.0.1", transport=httpx.MockTransport(server)), new_key())
    with pytest.raises(Refusal, match=Reason.MALFORMED):
        node.serve_one(2, lambda: None, pytest.fail)
    assert calls <= {"pull-messages", "pull-object", "confirm-message-received"}
