"""The two baselines that have no coordinator: each site alone, and peer-to-peer gossip."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rfwarden.core.arrays import Tensors
from rfwarden.dsp.features.front_end import ExampleSet
from rfwarden.federated.payload import Layout
from rfwarden.federated.run_config import Start
from rfwarden.federated.settings import CompressionSettings, Settings
from rfwarden.federated.statistics import Embedder, Networks
from rfwarden.learn.federation import Federation
from rfwarden.model.model import Model


@dataclass(frozen=True)
class Peers:
    """The result of training without a coordinator."""

    models: dict[str, Model]
    """Each site's model. Its head and gallery come from its own examples, so a site must hold every label."""
    sent_bytes: int
    accuracies: list[float]
    """After each round, of each site's network on its own held-out examples, pooled. Empty unless asked for."""


def without_coordinator(
    sensors: Mapping[str, ExampleSet],
    start: Start,
    settings: Settings,
    gossip: bool,
    seed: int = 0,
    validate: bool = False,
) -> Peers:
    """Train each site alone or, with `gossip`, by decentralised averaging (the FDL paper's NDL).

    In gossip the sensors stand in a ring, and after each round w_i = (w_{i-1} + w_i + w_{i+1}) / 3.
    Peers exchange whole weights and not deltas, so compression does not apply. `validate` measures every round.
    """
    settings = settings.model_copy(update={"compression": CompressionSettings()})
    peers = {name: Federation(name, {name: own}, start, settings, seed).coordinator for name, own in sensors.items()}
    for peer in peers.values():
        peer.initialise_head()
    models, sent_bytes = [peer.state.shared for peer in peers.values()], 0
    layout = Layout(models[0].weights, settings.network.trained)
    networks, accuracies = Networks(start.spec.architecture), []
    held_out = [Embedder(own.take(np.flatnonzero(own.held_out)), networks) for own in sensors.values() if validate]
    for _ in range(settings.training.rounds):
        for peer in peers.values():
            peer.train_round()
        if gossip:
            vectors = np.stack([layout.flatten(model.weights) for model in models])
            steps = {step % len(peers) for step in (-1, 0, 1)}
            mixed = np.mean([np.roll(vectors, step, axis=0) for step in steps], axis=0)
            for model, vector in zip(models, mixed, strict=True):
                model.weights = layout.restore(model.weights, vector)
            sent_bytes += (len(steps) - 1) * vectors.nbytes
        if validate:
            accuracies.append(_pooled_accuracy(held_out, [model.weights for model in models]))
    finalised = {name: peer.finalise(f"the examples of {name}") for name, peer in peers.items()}
    return Peers(finalised, sent_bytes, accuracies)


def _pooled_accuracy(sites: Sequence[Embedder], weights: Sequence[Tensors]) -> float:
    sizes = [len(site.examples.labels) for site in sites]
    each = [site.accuracy(own) if size else 0 for site, own, size in zip(sites, weights, sizes, strict=True)]
    return float(np.average(each, weights=sizes))
