"""Small federations without torch. The one place where tests construct a Gate, a Participant or a Coordinator."""

from collections import deque
from dataclasses import replace

import numpy as np
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from rfwarden.core.architecture import Architecture
from rfwarden.core.arrays import digest
from rfwarden.dsp.features.front_end import BurstFrontEnd, ExampleSet
from rfwarden.federated.admission import Gate, Member
from rfwarden.federated.coordinator import Coordinator
from rfwarden.federated.messages import Plan, Task, sign_update
from rfwarden.federated.participant import Participant, PlainWorker, Trained
from rfwarden.federated.payload import Layout
from rfwarden.federated.run_config import RunConfig
from rfwarden.federated.settings import Settings
from rfwarden.federated.state import RunState
from rfwarden.federated.statistics import Embedder
from rfwarden.federated.transport import InProcess
from rfwarden.model.gallery import Evidence
from rfwarden.model.model import ModelSpec
from rfwarden.model.network import weight_shapes

LABELS = ("bell", "gate", "tyre")
STRANGER = 3
WIDTH = 8
SPEC = ModelSpec(
    labels=LABELS,
    front_end=BurstFrontEnd(views=("spectrogram",), parts=("size", "lines")),
    architecture=Architecture(input_channels=1, image_size=64, widths=(WIDTH,) * 4, depths=(1, 1, 1), norm="group"),
)
# Only a network with side inputs, as the bundled ones have, gets head initialisation.
OPENED = SPEC.model_copy(update={"architecture": SPEC.architecture.model_copy(update={"side_inputs": 2})})
WEIGHTS = {name: np.zeros(shape, np.float32) for name, shape in weight_shapes(SPEC.architecture, 3).items()}
LAYOUT = Layout(WEIGHTS, "all")
BODY = np.setdiff1d(np.arange(LAYOUT.size), LAYOUT.head_rows)
# In deviations. The stranger lies as far from each known class as they do from each other.
CENTRES = {name: 8.0 * np.eye(size)[-4:] for name, size in SPEC.space_sizes.items()}
PLAIN = {"rule": "mean", "momentum": 0}


def key_of(name):
    return Ed25519PrivateKey.from_private_bytes(name.encode().ljust(32))


def gate_of(names):
    return Gate({name: Member(key_of(name).public_key()) for name in names})


def signed(plan, payload):
    return sign_update(key_of(plan.sensor), plan, payload)


def plan_for(sensor, number=0):
    return Plan("run", number, sensor, Task.TRAIN, "base", 1.0, "nonce")


def examples_of(labels, seed=0, heard=None):
    """Unit Gaussians around the centres of `heard`, filed under `labels`. The last quarter is held out."""
    rng, labels = np.random.default_rng(seed), np.asarray(labels, np.int64)
    embeddings, signatures = (
        rng.normal(centres[labels if heard is None else heard]).astype(np.float32) for centres in CENTRES.values()
    )
    return ExampleSet(embeddings, signatures, labels, np.arange(len(labels)) >= 0.75 * len(labels))


def pictured(examples):
    """For a real network: each embedding becomes an image of stripes."""
    images = np.repeat(examples.images / 8, 64 * 64 // WIDTH, axis=1).reshape(-1, 1, 64, 64)
    return replace(examples, images=images.astype(np.float16))


def sites(count, each=12):
    return {f"s{number}": examples_of(np.arange(each) % 3, number) for number in range(count)}


class Transparent:
    """Stands in for `Networks`: an example's image is its embedding."""

    def get(self, name, weights):
        return self

    def run(self, images, features):
        return None, images


def features_of(examples, weights=WEIGHTS):
    return Embedder(examples, Transparent()).features(weights)


def named(model, heard, label, evidence=Evidence.BOTH):
    """The share of fresh bursts of the class `heard` that the model accepts as `label`."""
    rows, novelty = model.gallery.compare(features_of(examples_of([heard] * 400, 999), model.weights), evidence)
    return np.mean((rows == label) & (novelty <= model.manifest.thresholds[evidence]))


class Stepper:
    """A trainer that adds `step`: a number, a vector, or a function of the plan that gives either."""

    def __init__(self, step=1.0, loss=lambda plan: 1.0):
        self.step, self.loss = step, loss
        self.seen = []

    def train(self, weights, examples, rows, plan):
        self.seen.append(examples.take(rows))
        step = self.step(plan) if callable(self.step) else self.step
        return Trained(LAYOUT.restore(weights, LAYOUT.flatten(weights) + step), self.loss(plan), 0.5)


class _Worker(PlainWorker):
    lie = None

    def work(self, plan, *rest):
        payload = super().work(plan, *rest)
        return self.lie(plan.task, payload) if self.lie else payload


class Fleet:
    """A coordinator and its sensors. `sections` change the default settings.

    `route(plan, tensors)`, once set, gives the updates that arrive in place of each honest answer.
    """

    def __init__(self, steps=None, examples=None, conditions=None, validator=None, state=None, spec=SPEC, **sections):
        self.examples = examples or dict(zip(steps, sites(len(steps)).values(), strict=True))
        self.settings = settings = Settings().changed(**sections)
        self.config = config = RunConfig(spec=spec, settings=settings)
        self.trainers = {name: Stepper(steps[name] if steps else 0.0) for name in self.examples}
        self.workers = {
            name: _Worker(SPEC, own, self.trainers[name], Transparent()) for name, own in self.examples.items()
        }
        self.participants = {
            name: Participant(key_of(name), config, worker, {}) for name, worker in self.workers.items()
        }
        self.link = InProcess(self.participants, conditions or {})
        self.now, self.conditions, self.awaited = self.link.now, self.link.conditions, self.link.awaited
        self.route, self.arrivals, self.plans, self.records = None, deque(), [], []
        self.gate, self.state = gate_of(self.examples), state or RunState.new(WEIGHTS, settings)
        self.coordinator = Coordinator("run", config, self.state, self.gate, self, self.records.append, 0, validator)
        self.round = self.coordinator.train_round

    def send(self, plan, tensors):
        self.plans.append(plan)
        if self.route:
            self.arrivals.extend(self.route(plan, tensors))
        else:
            self.link.send(plan, tensors)

    def receive(self, until):
        return self.arrivals.popleft() if self.arrivals else self.link.receive(until)

    def honest(self, plan, tensors):
        return self.participants[plan.sensor].answer(plan, tensors)

    def lie(self, names, change):
        """These sensors send `change(task, payload)`, well encoded and signed."""
        for name in names:
            self.workers[name].lie = change

    def payload_schema(self, task):
        return self.config.payload_schema(task, LAYOUT.size)

    def finalise(self):
        return self.coordinator.finalise("test")

    @property
    def vector(self):
        return LAYOUT.flatten(self.state.shared.weights)

    @property
    def fingerprint(self):
        """Of the weights, the momentum and the sensors' directions."""
        return digest({name: value for name, value in self.state.to_tensors().items() if name != "progression"})
