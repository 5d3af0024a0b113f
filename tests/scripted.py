"""Sensors without torch: the real client and node, with answers that a test writes."""

import threading
import time
from contextlib import contextmanager, suppress

import httpx
import numpy as np
import safetensors.numpy
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from rfwarden.federated.credentials import new_key
from rfwarden.federated.messages import Refusal, Task, sign_update
from rfwarden.federated.payload import Layout, Payload, encode
from rfwarden.fleet.flower import Node
from rfwarden.fleet.protocol import HELLO, Announcement, Application, Hello, Offer, SignedPlan, Welcome
from rfwarden.fleet.sensor.membership import connect
from rfwarden.fleet.server import registry
from rfwarden.fleet.server.gateway import RateLimit
from rfwarden.model.file import unpack

CREDENTIAL_S = 30 * registry.DAY_S


def application(token, labels=(), key=None, node_key=None, **offer):
    key, node_key = key or Ed25519PrivateKey.generate(), node_key or new_key()
    return Application(
        secret=token.secret,
        key=key.public_key().public_bytes_raw(),
        node_key=node_key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo),
        offer=Offer(labels=tuple(labels), **{"ready": bool(labels)} | offer),
    )


def enrolled(fleet, name, labels=(), role="contribute", **rest):
    registry.enrol(fleet, application(registry.invite(fleet, name, role), labels, **rest), CREDENTIAL_S)
    return standing(fleet, name)


def standing(fleet, name):
    with fleet.database.transaction() as connection:
        return registry.known(connection, name)


def execute(fleet, query, *values):
    with fleet.database.transaction() as connection:
        return connection.execute(query, values).fetchall()


class Question:
    """A plan as it reached a sensor."""

    def __init__(self, sensor, order, packed):
        self.plan, self._key = SignedPlan.unseal(order, sensor.pins.signing_key).plan, sensor.key
        size = Layout(unpack(safetensors.numpy.load(packed), "network"), "top").size
        self._schema = sensor.announcement.config.payload_schema(self.plan.task, size)

    def update(self, step=0.0, count=10, size=None, plan=None, key=None):
        """It adds `step` to every trained weight. In the opening it claims to hold nothing."""
        schema = self._schema
        counts = np.full(schema.labels, count * (self.plan.task is Task.TRAIN))
        tensors = {name: np.ones(shape) for name, shape in schema.shapes.items()}
        payload = Payload(counts, tensors, np.full(size or schema.codec._size, step, np.float32))
        return sign_update(key or self._key, plan or self.plan, encode(payload, schema.codec))


class Scripted:
    def __init__(self, fleet, name, labels=(), role="contribute"):
        self.name, self.pins = name, fleet.setup.pins
        self.key, self.node_key = Ed25519PrivateKey.generate(), new_key()
        self.offer = enrolled(fleet, name, labels, role, key=self.key, node_key=self.node_key).offer
        self.http = connect(self.pins, name, self.key)
        self.node = Node(self.http, self.node_key)
        self.announcement, self.node_id = None, 0
        self.busy_s = 0.0  # so no plan is sent again while a test holds it

    def keep_below(self, requests_per_s):
        """Its rounds take no work, so on a fast machine it would meet the gateway's limit, and lose a plan."""
        limit, lock = RateLimit(requests_per_s), threading.Lock()

        def wait(_):
            with lock:
                while not limit.allows(self.name, time.monotonic()):
                    time.sleep(0.01)

        self.http.event_hooks["request"].append(wait)

    def hello(self):
        hello = Hello(offer=self.offer, prepared=self.announcement and self.announcement.run, busy_s=self.busy_s)
        welcome = Welcome.model_validate_json(self.http.post(HELLO, content=hello.model_dump_json()).content)
        self.node_id = welcome.node_id
        if welcome.announcement:
            self.announcement = Announcement.unseal(welcome.announcement, self.pins.signing_key)
        return welcome

    def answer(self, script=Question.update):
        """The plan that was waiting, if one was. `script` makes an update of a `Question`."""
        asked = []

        def answer(order, packed):
            asked.append(Question(self, order, packed))
            return script(asked[0]).to_bytes()

        self.node.serve_one(self.node_id, lambda: None, answer)
        return asked[0].plan if asked else None


@contextmanager
def repeating(call, pause_s):
    def repeat():
        while not stop.is_set():
            with suppress(Refusal, httpx.HTTPError):
                call()
            time.sleep(pause_s)

    stop, thread = threading.Event(), threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
