"""What a sensor does with a server that it cannot trust."""

import pickle
import time
from dataclasses import replace

import httpx
import pytest
import safetensors.numpy
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from flwr.app.message import remove_content_from_message
from flwr.common.serde import message_to_proto
from flwr.proto.fleet_pb2 import PullMessagesResponse
from flwr.proto.message_pb2 import PullObjectRequest, PullObjectResponse
from remotes import record
from stub_fleet import key_of

from rfwarden.core.arrays import digest
from rfwarden.federated.credentials import new_key
from rfwarden.federated.messages import Plan, Reason, Refusal, SignedUpdate, Task
from rfwarden.federated.run_config import RunConfig, choose_start
from rfwarden.fleet.flower import Node, encode_message
from rfwarden.fleet.protocol import Announcement, Order
from rfwarden.fleet.sensor.contributor import Contributor
from rfwarden.fleet.sensor.local_data import LocalDataSet, Terms
from rfwarden.fleet.sensor.membership import Membership, fleet_folder
from rfwarden.model.file import pack

RUN = "0" * 32


class Marker:
    """Leaves a folder behind if it is ever unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.mkdir, ()


def test_only_a_fresh_plan_that_the_fleet_signed_for_these_arrays_is_answered(fleet, tmp_path):
    record(tmp_path / "data/bell/take", ["bell"] * 2)
    settings, terms = fleet.settings().changed(training={"examples": 2}), Terms(data=tmp_path / "data", epsilon=None)
    start, folder = choose_start(settings.network, ["bell"]), fleet_folder(tmp_path / "home")
    announcement = Announcement(run=RUN, charter=RunConfig(spec=start.spec, settings=settings), sensors=1)
    membership = Membership(pins=fleet.setup.pins, sensor="north", role="contribute", terms=terms)
    contributor = Contributor(announcement, membership, LocalDataSet(terms, folder), key_of("north"), folder)
    tensors = {name: value.copy() for name, value in pack(start.weights(), None).items()}
    plan, packed = (
        Plan(RUN, 0, "north", Task.TRAIN, digest(tensors), time.time() + 3600, "n"),
        safetensors.numpy.save(tensors),
    )
    code = pickle.dumps(Marker(tmp_path / "ran"))

    def order(key=fleet.key, **changes):
        return Order(plan=replace(plan, **changes)).seal(key)

    for sealed, content, reason in [
        (bytes(64) + order()[64:], packed, Reason.BAD_SIGNATURE),
        (order(Ed25519PrivateKey.generate()), packed, Reason.BAD_SIGNATURE),
        (announcement.seal(fleet.key), packed, Reason.BAD_SIGNATURE),
        (code, code, Reason.BAD_SIGNATURE),
        (order(), code, Reason.MALFORMED),
        (order(sensor="south"), packed, Reason.NO_OPEN_PLAN),
        (order(run="1" * 32), packed, Reason.NO_OPEN_PLAN),
        (order(expires_at=1), packed, Reason.EXPIRED),
        (order(), packed[:-4] + b"\1\1\1\1", Reason.WRONG_BASE),
    ]:
        with pytest.raises(Refusal, match=reason):
            contributor.answer(sealed, content)
    assert not (tmp_path / "ran").exists()
    answer = contributor.answer(order(), packed)
    assert SignedUpdate.from_bytes("north", answer).base_model == plan.base_model
    assert contributor.answer(order(), packed) is answer


@pytest.mark.parametrize("names", [("app",), ("plan", "app"), ("plan", "tensors", "app")])
def test_a_node_fetches_no_app_and_refuses_a_message_that_brings_one(names):
    message, tree, objects = encode_message({name: f"print({name!r})".encode() for name in names}, 1, 1, 2)
    calls = set()

    def server(request):
        calls.add(call := request.url.path.rpartition("/")[2])
        content = b""
        if call == "pull-messages":
            bare = message_to_proto(remove_content_from_message(message))
            content = PullMessagesResponse(messages_list=[bare], message_object_trees=[tree]).SerializeToString()
        elif call == "pull-object":
            name = PullObjectRequest.FromString(request.content).object_id
            content = PullObjectResponse(object_content=objects[name]).SerializeToString()
        return httpx.Response(200, content=content, headers={"content-type": "application/protobuf"})

    node = Node(httpx.Client(base_url="https://127.0.0.1", transport=httpx.MockTransport(server)), new_key())
    with pytest.raises(Refusal, match=Reason.MALFORMED):
        node.serve_one(2, lambda: None, pytest.fail)
    assert calls <= {"pull-messages", "pull-object", "confirm-message-received"}


def test_an_offer_changes_with_the_recordings_and_names_none(tmp_path):
    record(tmp_path / "data/bell/secret-place", ["bell"])
    stock = LocalDataSet(Terms(data=tmp_path / "data", epsilon=None), fleet_folder(tmp_path / "home"))
    first = stock.offer()
    assert first == stock.offer()
    assert "secret" not in first.model_dump_json()
    record(tmp_path / "data/bell/more", ["bell"])
    assert stock.offer().edition != first.edition
