"""Personal models: the shared model, adapted to one site (FDL paper, section 3.7).

The site learns a whitening filter for its steady interferers, fine-tunes the network on its examples, and moves the
class statistics toward its own. The result is not private, and never leaves the site.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np
import torch

from rfwarden.core.arrays import Floats, Integers, Tensors
from rfwarden.core.errors import InputError
from rfwarden.dsp.features.front_end import BurstFrontEnd, ExampleSet
from rfwarden.dsp.interference import Interferer
from rfwarden.federated.background import with_background
from rfwarden.federated.settings import Settings
from rfwarden.federated.statistics import Embedder, Networks
from rfwarden.learn.trainer import TorchTrainer
from rfwarden.model.gallery import Features
from rfwarden.model.mahalanobis import MahalanobisModel, class_statistics
from rfwarden.model.model import Model, ModelSpec, for_sensing, for_training

_COVARIANCE_PRIOR = 1000  # tuned: how many of the site's own examples weigh as much as the shared covariance

_log = logging.getLogger(__name__)


class Recordings(Protocol):
    """What a site's examples were made from."""

    def interferers(self) -> tuple[Interferer, ...]:
        """Return the bands that are never quiet in them."""

    def examples(self, interferers: Sequence[Interferer]) -> ExampleSet:
        """Return their examples, with these interferers whitened."""


def personalise(
    model: Model, examples: ExampleSet, recordings: Recordings | None, settings: Settings, device: torch.device
) -> Model:
    """Return the personal model of the site that has these examples. Without `recordings`, it gets no filter."""
    if not len(examples.labels):
        return model
    interferers: tuple[Interferer, ...] = ()
    if recordings and isinstance(model.manifest.front_end, BurstFrontEnd):
        try:
            interferers, examples = _helpful_filter(model, recordings) or ((), examples)
        except InputError as error:  # a sensor's recordings may have been moved since its examples were made
            _log.warning("The personal model gets no filter for interference: %s", error)
    changes = {"data": f"{model.manifest.data}; personal", "epsilon": None, "wrong_rejections": None}
    manifest = model.manifest.model_copy(update=changes | {"interferers": interferers})
    weights = for_sensing(fine_tuned(for_training(model), examples, model.manifest, settings, device))
    return with_own_statistics(Model(manifest, weights, model.gallery), examples)


def _helpful_filter(model: Model, recordings: Recordings) -> tuple[tuple[Interferer, ...], ExampleSet] | None:
    """Return the site's interferers and its examples without them, if the shared model names those better.

    In clips that hold nothing but their bursts, a band that the emitters share looks like interference too.
    """
    if not (interferers := recordings.interferers()):
        return None
    plain, filtered = recordings.examples(()), recordings.examples(interferers)
    return (interferers, filtered) if _accuracy(model, filtered) > _accuracy(model, plain) else None


def _accuracy(model: Model, examples: ExampleSet) -> float:
    """Return the accuracy on the held-out examples, or on all if none is held out."""
    if examples.held_out.any():
        examples = examples.take(np.flatnonzero(examples.held_out))
    nearest = model.gallery.compare(_features(model, examples), model.gallery.evidence[0])[0]
    return float(np.mean(model.gallery.prototype_labels[nearest] == examples.labels))


def _features(model: Model, examples: ExampleSet) -> Features:
    return Embedder(examples, Networks(model.manifest.architecture)).features(model.weights)


def fine_tuned(
    weights: Tensors, examples: ExampleSet, spec: ModelSpec, settings: Settings, device: torch.device
) -> Tensors:
    """Return the weights after `personal_epochs` of cosine decay from a quarter of the learning rate.

    A network with side inputs keeps its convolutions, which a site's few examples would only overfit.
    """
    if spec.architecture.side_inputs and settings.network.trained == "all":
        settings = settings.changed(network={"trained": "top"})
    epochs, rate = settings.training.personal_epochs, settings.training.learning_rate / 4
    gentle = settings.changed(
        training={"rounds": 1, "local_epochs": epochs, "local_steps": None, "schedule": "cosine", "learning_rate": rate}
    )
    trainer = TorchTrainer(spec, gentle, 0, device)
    return trainer.fit(weights, examples, np.arange(len(examples.labels)), 0, "").weights


def with_own_statistics(model: Model, examples: ExampleSet) -> Model:
    """Return the model with class statistics that follow the examples. Labels that they lack keep theirs."""
    features = _features(model, examples)
    spaces = {
        name: _adapted(space, features.vectors(name), examples.labels) for name, space in model.gallery.spaces.items()
    }
    gallery = with_background(replace(model.gallery, spaces=spaces), model.manifest)
    # The site's examples lie closer to statistics that they helped to make, so a spread may only grow.
    logs = gallery.log_spreads(features, examples.labels)
    spreads = {name: np.maximum(spaces[name].spreads, np.exp(logs[name])) for name in spaces}
    return replace(model, gallery=gallery.with_spreads(spreads))


def _adapted(space: MahalanobisModel, vectors: Floats, labels: Integers) -> MahalanobisModel:
    """Return the space with the MAP covariance, and with the means moved by shrunk estimates of their offsets.

    A site shifts all of its labels alike, and each a little further. The James-Stein estimator scales each of those
    offsets d, a mean of n examples, by max(0, 1 - trace(C) / (n |d|^2)), so that a mean does not follow sampling noise.
    """
    means, covariance = class_statistics(vectors, labels, len(space.means))
    own = len(labels) / (len(labels) + _COVARIANCE_PRIOR)
    covariance, whitener = own * covariance + (1 - own) * space.covariance, space.plain_whitener()
    variance = np.sum(covariance @ whitener * whitener)

    def shrunk(offset: Floats, count: int) -> Floats:
        return offset * max(1 - variance / (count * np.sum((offset @ whitener) ** 2) + 1e-20), 0)

    counts, offsets = np.bincount(labels, minlength=len(means)), means - space.means
    common, moved = shrunk(counts @ offsets / len(labels), len(labels)), space.means.copy()
    for label in np.flatnonzero(counts):
        moved[label] += common + shrunk(offsets[label] - common, counts[label])
    return replace(space, means=moved, covariance=covariance.astype(np.float32))
