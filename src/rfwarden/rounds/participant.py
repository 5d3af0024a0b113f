"""A sensor's side of a round. Only what `answer` returns leaves the sensor."""

from collections.abc import MutableMapping
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from rfwarden.core.arrays import Floats, Integers, Tensors
from rfwarden.core.examples import ExampleSet
from rfwarden.core.messages import Plan, SignedUpdate, Task, digest
from rfwarden.model.file import unpack
from rfwarden.model.gallery import Gallery
from rfwarden.model.model import Blueprint
from rfwarden.rounds.charter import Charter
from rfwarden.rounds.embedder import Embedder, Networks
from rfwarden.rounds.inspection import inspect
from rfwarden.rounds.pieces import picked, piecewise_scores, piecewise_spreads
from rfwarden.rounds.statistics import local_statistics
from rfwarden.trust.keys import sign_update
from rfwarden.updates.layout import Layout
from rfwarden.updates.payload import LARGEST, Payload, encode

_NOTHING = np.zeros(0, np.float32)
_UNSENT = "unsent"
_FORWARD_SHARE = 1 / 3  # of the work of training on an example


@dataclass(frozen=True)
class Trained:
    weights: Tensors
    loss: float = 0.0
    accuracy: float = 0.0
    """Both are means over the round's steps."""


class Trainer(Protocol):
    def train(self, weights: Tensors, examples: ExampleSet, rows: Integers, plan: Plan) -> Trained:
        """One round of local training on these rows of `examples`."""


class Worker(Protocol):
    """Decides what a sensor discloses of its examples."""

    size: int
    """How many examples it has."""

    def work(self, plan: Plan, weights: Tensors, gallery: Gallery | None, layout: Layout) -> Payload: ...


class PlainWorker:
    """Discloses exact changes and statistics."""

    def __init__(self, blueprint: Blueprint, examples: ExampleSet, trainer: Trainer, networks: Networks) -> None:
        self._blueprint = blueprint
        self._examples = examples
        self._trainer = trainer
        self._embedder = Embedder(examples, networks)
        self.size = len(examples.labels)

    def work(self, plan: Plan, weights: Tensors, gallery: Gallery | None, layout: Layout) -> Payload:
        held_out = self._examples.held_out
        rows = np.flatnonzero(held_out if plan.task is Task.SCORES else ~held_out | plan.with_held_out)
        labels = self._examples.labels[rows]
        counts = np.bincount(labels, minlength=len(self._blueprint.labels))
        if plan.task is Task.TRAIN:
            trained = self._trainer.train(weights, self._examples, rows, plan) if len(rows) else Trained(weights)
            claims: Tensors = {"loss": np.array([trained.loss]), "accuracy": np.array([trained.accuracy])}
            return Payload(counts, claims, layout.flatten(trained.weights) - layout.flatten(weights))
        features = self._embedder.features(weights)
        if gallery is None:
            return Payload(counts, *local_statistics(picked(features, rows), labels, self._blueprint))
        if plan.task is Task.SPREADS:
            return Payload(counts, piecewise_spreads(features, rows, labels, gallery), _NOTHING)
        return Payload(counts, piecewise_scores(features, rows, gallery), _NOTHING)


class Participant:
    def __init__(
        self,
        key: Ed25519PrivateKey,
        charter: Charter,
        worker: Worker,
        memory: MutableMapping[str, Floats],
    ) -> None:
        """`memory` is what it keeps from round to round."""
        self._key = key
        self._charter = charter
        self._settings = charter.settings
        self._worker = worker
        self._memory = memory

    def answer(self, plan: Plan, tensors: Tensors) -> SignedUpdate:
        # Signing for the tensors that arrived lets the gate refuse work on a model that was changed on the way.
        plan = replace(plan, base_model=digest(tensors))
        weights, rows = unpack(tensors, "network"), unpack(tensors, "gallery")
        if self._charter.private:
            inspect(plan.task, weights, rows, self._charter)
        layout = Layout(weights, self._settings.network.trained)
        payload = self._worker.work(plan, weights, Gallery.from_tensors(rows) if rows else None, layout)
        codec = self._charter.form(plan.task, layout.size).codec
        if plan.task is Task.TRAIN and codec.is_lossy and np.abs(payload.bulk).max() <= LARGEST:
            # Error feedback: what compression leaves out is sent later. A change that will be refused leaves nothing.
            payload = replace(payload, bulk=payload.bulk + self._memory.get(_UNSENT, np.float32(0)))
            self._memory[_UNSENT] = payload.bulk - codec.expand(codec.compress(payload.bulk))
        return sign_update(self._key, plan, encode(payload, codec))

    def effort(self, task: Task) -> float:
        """The task's work, in examples trained on."""
        training = self._settings.training
        if task is not Task.TRAIN:
            return _FORWARD_SHARE * self._worker.size
        return (training.local_steps or 0) * training.batch_size or training.local_epochs * self._worker.size
