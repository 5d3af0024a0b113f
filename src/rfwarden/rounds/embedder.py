"""Running a frozen network over a set of examples, no more often than needed."""

from functools import partial

import numpy as np

from rfwarden.core.architecture import Architecture
from rfwarden.core.arrays import Floats, Tensors
from rfwarden.core.examples import ExampleSet
from rfwarden.core.messages import digest
from rfwarden.model.gallery import Features
from rfwarden.model.network import Network
from rfwarden.model.working import for_sensing


class Networks:
    """Keeps the last network that was built, as sensors in one process ask for the same one in turn."""

    def __init__(self, architecture: Architecture, threads: int = 2) -> None:
        self._build = partial(Network, architecture, threads=threads)
        self._last: tuple[str, Network] | None = None

    def get(self, name: str, weights: Tensors) -> Network:
        if self._last is None or self._last[0] != name:
            self._last = name, self._build(weights)
        return self._last[1]


class Embedder:
    """The closing rounds change only the head, so all below it is run once."""

    def __init__(self, examples: ExampleSet, networks: Networks) -> None:
        self.examples = examples
        self._networks = networks
        self._last: tuple[str, Floats] | None = None

    def features(self, weights: Tensors) -> Features:
        weights, examples = for_sensing(weights), self.examples
        name = digest({name: value for name, value in weights.items() if not name.startswith("head.")})
        if self._last is None or self._last[0] != name:
            self._last = name, self._networks.get(name, weights).run(examples.images, examples.signatures)[1]
        embedding, head = self._last[1], weights["head.weight"]
        width = embedding.shape[1]
        logits = embedding @ head[:, :width].T + examples.signatures[:, : head.shape[1] - width] @ head[:, width:].T
        return Features(logits + weights["head.bias"], embedding, examples.signatures)

    def accuracy(self, weights: Tensors) -> float:
        """Of the network alone, whose nearest anchor is that of its highest output."""
        return float(np.mean(self.features(weights).logits.argmax(axis=1) == self.examples.labels))
