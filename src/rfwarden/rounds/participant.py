"""A sensor's side of a round. Only what `answer` returns leaves the sensor."""

from dataclasses import replace
from typing import Protocol

import numpy as np
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from rfwarden.core.arrays import Integers, Tensors
from rfwarden.core.examples import ExampleSet
from rfwarden.core.messages import Plan, SignedUpdate, Task, digest
from rfwarden.model.file import unpack
from rfwarden.model.gallery import Features, Gallery
from rfwarden.model.model import Blueprint
from rfwarden.model.network import Network
from rfwarden.rounds import closing
from rfwarden.trust.keys import sign_update
from rfwarden.updates.payload import Payload, encode


class Trainer(Protocol):
    def train(self, weights: Tensors, examples: ExampleSet, rows: Integers, plan: Plan) -> Tensors:
        """The weights after one round of local training on these rows of `examples`."""


class Participant:
    def __init__(self, key: Ed25519PrivateKey, blueprint: Blueprint, examples: ExampleSet, trainer: Trainer) -> None:
        self._key = key
        self._blueprint = blueprint
        self._examples = examples
        self._trainer = trainer
        self._features: tuple[str, Features] | None = None

    def answer(self, plan: Plan, tensors: Tensors) -> SignedUpdate:
        # Signing for the tensors that arrived lets the gate refuse work on a model that was changed on the way.
        return sign_update(self._key, replace(plan, base_model=digest(tensors)), encode(self.work(plan, tensors)))

    def work(self, plan: Plan, tensors: Tensors) -> Payload:
        weights, held_out = unpack(tensors, "network"), self._examples.held_out
        rows = np.flatnonzero(held_out if plan.task is Task.SCORES else ~held_out | plan.with_held_out)
        labels, label_count = self._examples.labels[rows], len(self._blueprint.labels)
        if plan.task is Task.TRAIN:
            trained = self._trainer.train(weights, self._examples, rows, plan) if len(rows) else weights
            content = {name: trained[name] - weights[name] for name in weights}
        else:
            features = self._features_under(weights).take(rows)
            if plan.task is Task.STATISTICS:
                content = closing.local_statistics(features, labels, self._blueprint)
            else:
                gallery = Gallery.from_tensors(unpack(tensors, "gallery"))
                measure = closing.local_spreads if plan.task is Task.SPREADS else closing.local_scores
                content = measure(features, labels, gallery)
        return Payload(np.bincount(labels, minlength=label_count), content)

    def _features_under(self, weights: Tensors) -> Features:
        """The closing rounds all use one frozen network, so it is run once."""
        name = digest(weights)
        if self._features is None or self._features[0] != name:
            network = Network(self._blueprint.architecture, weights, threads=2)
            signatures = self._examples.signatures
            self._features = name, Features(*network.run(self._examples.images, signatures), signatures)
        return self._features[1]
