"""The two baselines that have no coordinator: each site alone, and peer-to-peer gossip."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from rfwarden.dsp.features.front_end import ExampleSet
from rfwarden.federated.payload import Layout
from rfwarden.federated.run_config import Start
from rfwarden.federated.settings import Settings
from rfwarden.learn.federation import Federation
from rfwarden.model.model import Model


@dataclass(frozen=True)
class Peers:
    """The result of training without a coordinator."""

    models: dict[str, Model]
    """Each site's model. Its head and gallery come from its own examples, so a site must hold every label."""
    sent_bytes: int


def without_coordinator(
    sensors: Mapping[str, ExampleSet], start: Start, settings: Settings, gossip: bool, seed: int = 0
) -> Peers:
    """Train each site alone or, with `gossip`, by decentralised averaging (the FDL paper's NDL).

    In gossip the sensors stand in a ring, and after each round w_i = (w_{i-1} + w_i + w_{i+1}) / 3.
    """
    peers = {name: Federation(name, {name: own}, start, settings, seed).coordinator for name, own in sensors.items()}
    for peer in peers.values():
        peer.initialise_head()
    models, sent_bytes = [peer.state.shared for peer in peers.values()], 0
    layout = Layout(models[0].weights, settings.network.trained)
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
    return Peers({name: peer.finalise(f"the examples of {name}") for name, peer in peers.items()}, sent_bytes)
