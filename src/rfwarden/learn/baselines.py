"""Training without a coordinator, to compare with: each site alone, and peer-to-peer gossip."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from rfwarden.core.examples import ExampleSet
from rfwarden.core.settings import Settings
from rfwarden.learn.federation import Federation
from rfwarden.model.model import Model
from rfwarden.rounds.start import Start
from rfwarden.updates.layout import Layout


@dataclass(frozen=True)
class Peers:
    models: dict[str, Model]
    """Each with a head and a gallery from its own site's examples, so a site must hold every label."""
    sent_bytes: int


def without_coordinator(
    sensors: Mapping[str, ExampleSet], start: Start, settings: Settings, gossip: bool, seed: int = 0
) -> Peers:
    """With `gossip`, the FDL paper's NDL: sensors stand in a ring, and average with both neighbours after a round."""
    peers = {name: Federation(name, {name: own}, start, settings, seed).coordinator for name, own in sensors.items()}
    for peer in peers.values():
        peer.open()
    lineages, sent_bytes = [peer.state.shared for peer in peers.values()], 0
    layout = Layout(lineages[0].weights, settings.network.trained)
    for _ in range(settings.training.rounds):
        for peer in peers.values():
            peer.train_round()
        if gossip:
            vectors = np.stack([layout.flatten(lineage.weights) for lineage in lineages])
            steps = {step % len(peers) for step in (-1, 0, 1)}
            mixed = np.mean([np.roll(vectors, step, axis=0) for step in steps], axis=0)
            for lineage, vector in zip(lineages, mixed, strict=True):
                lineage.weights = layout.restore(lineage.weights, vector)
            sent_bytes += (len(steps) - 1) * vectors.nbytes
    return Peers({name: peer.close(f"the examples of {name}") for name, peer in peers.items()}, sent_bytes)
