"""A model, ready to give verdicts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rfwarden.dsp.front_end import Example
from rfwarden.model.gallery import Evidence, Features
from rfwarden.model.model import Model
from rfwarden.model.network import Network


@dataclass(frozen=True)
class Verdict:
    label: str | None
    """None for an unknown emitter."""
    nearest: str
    novelty: float
    """Higher is stranger. The model's threshold lies at one."""
    row: int
    """The gallery's row that the burst is nearest to."""


class Recogniser:
    """May be used from several threads at once."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._network = Network(model.manifest.architecture, model.weights)

    def features(self, examples: Sequence[Example]) -> Features:
        signatures = np.stack([example.signature for example in examples])
        return Features(*self._network.run(np.stack([example.image for example in examples]), signatures), signatures)

    def verdicts(self, features: Features, evidence: Evidence | None = None) -> list[Verdict]:
        """By all the evidence that the model has, unless one kind is named."""
        gallery, manifest = self.model.gallery, self.model.manifest
        evidence = evidence or gallery.evidence[0]
        rows, novelty = gallery.compare(features, evidence)
        relative = novelty / manifest.thresholds[evidence]
        verdicts = []
        for row, value in zip(rows.tolist(), relative.tolist(), strict=True):
            nearest = manifest.labels[gallery.row_labels[row]]
            verdicts.append(Verdict(nearest if value <= 1 else None, nearest, value, row))
        return verdicts
