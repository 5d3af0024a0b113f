"""A sensor's side of a run: answering plans.

Only what `Participant.answer` returns leaves the sensor.
"""

from collections.abc import MutableMapping
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from rfwarden.core.arrays import Floats, Integers, Tensors, digest
from rfwarden.dsp.features.front_end import ExampleSet
from rfwarden.federated.compression import with_error_feedback
from rfwarden.federated.messages import Plan, SignedUpdate, Task, sign_update
from rfwarden.federated.payload import LARGEST, Layout, Payload, encode
from rfwarden.federated.run_config import RunConfig
from rfwarden.federated.statistics import (
    Embedder,
    Networks,
    local_statistics,
    picked,
    piecewise_scores,
    piecewise_spreads,
)
from rfwarden.model.file import unpack
from rfwarden.model.gallery import Gallery
from rfwarden.model.model import ModelSpec

_NOTHING = np.zeros(0, np.float32)
_FORWARD_SHARE = 1 / 3  # of the work of training on an example


@dataclass(frozen=True)
class Trained:
    """The weights after local training, and the means of loss and accuracy over its steps."""

    weights: Tensors
    loss: float = 0.0
    accuracy: float = 0.0


class Trainer(Protocol):
    def train(self, weights: Tensors, examples: ExampleSet, rows: Integers, plan: Plan) -> Trained:
        """Run one round of local training on these rows of `examples`."""


class Worker(Protocol):
    """Decides what a sensor discloses of its examples."""

    size: int
    """How many examples it has."""

    def validate(self, task: Task, weights: Tensors, gallery: Tensors) -> None:
        """Raise `Refusal` if working on these arrays could disclose more than the sensor agreed to."""

    def work(self, plan: Plan, weights: Tensors, gallery: Gallery | None, layout: Layout) -> Payload:
        """Return the answer to the plan's task, before compression and signing."""


class PlainWorker:
    """Discloses exact deltas and statistics. `privacy.worker.PrivateWorker` discloses noisy ones."""

    def __init__(self, spec: ModelSpec, examples: ExampleSet, trainer: Trainer, networks: Networks) -> None:
        self._spec = spec
        self._examples = examples
        self._trainer = trainer
        self._embedder = Embedder(examples, networks)
        self.size = len(examples.labels)

    def validate(self, task: Task, weights: Tensors, gallery: Tensors) -> None:
        """Accept anything, as an exact answer promises no privacy."""

    def work(self, plan: Plan, weights: Tensors, gallery: Gallery | None, layout: Layout) -> Payload:
        held_out = self._examples.held_out
        rows = np.flatnonzero(held_out if plan.task is Task.SCORES else ~held_out | plan.with_held_out)
        labels = self._examples.labels[rows]
        counts = np.bincount(labels, minlength=len(self._spec.labels))
        if plan.task is Task.TRAIN:
            trained = self._trainer.train(weights, self._examples, rows, plan) if len(rows) else Trained(weights)
            claims: Tensors = {"loss": np.array([trained.loss]), "accuracy": np.array([trained.accuracy])}
            return Payload(counts, claims, layout.flatten(trained.weights) - layout.flatten(weights))
        features = self._embedder.features(weights)
        if gallery is None:
            return Payload(counts, *local_statistics(picked(features, rows), labels, self._spec))
        if plan.task is Task.SPREADS:
            return Payload(counts, piecewise_spreads(features, rows, labels, gallery), _NOTHING)
        return Payload(counts, piecewise_scores(features, rows, gallery), _NOTHING)


class Participant:
    """Has its worker answer each plan, and compresses and signs the result."""

    def __init__(
        self,
        key: Ed25519PrivateKey,
        config: RunConfig,
        worker: Worker,
        memory: MutableMapping[str, Floats],
    ) -> None:
        """`memory` is what it keeps from round to round."""
        self._key = key
        self._config = config
        self._settings = config.settings
        self._worker = worker
        self._memory = memory

    def answer(self, plan: Plan, tensors: Tensors) -> SignedUpdate:
        """Return the signed update for a plan and the tensors that came with it."""
        # Signing for the tensors that arrived lets the gate refuse work on a model that was changed on the way.
        plan = replace(plan, base_model=digest(tensors))
        weights, rows = unpack(tensors, "network"), unpack(tensors, "gallery")
        self._worker.validate(plan.task, weights, rows)
        layout = Layout(weights, self._settings.network.trained)
        payload = self._worker.work(plan, weights, Gallery.from_tensors(rows) if rows else None, layout)
        codec = self._config.payload_schema(plan.task, layout.size).codec
        # A delta that will be refused must not spoil the next.
        if plan.task is Task.TRAIN and codec.is_lossy and np.abs(payload.delta).max() <= LARGEST:
            payload = replace(payload, delta=with_error_feedback(payload.delta, codec, plan.round, self._memory))
        return sign_update(self._key, plan, encode(payload, codec))

    def effort(self, task: Task) -> float:
        """Return the task's work, in examples trained on, for the simulated clock."""
        training = self._settings.training
        if task is not Task.TRAIN:
            return _FORWARD_SHARE * self._worker.size
        return (training.local_steps or 0) * training.batch_size or training.local_epochs * self._worker.size
