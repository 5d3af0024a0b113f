"""The known classes, and how a burst is compared with them."""

from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from rfwarden.core.arrays import Floats, Integers, Tensors
from rfwarden.model.space import Space

SPACES = ("embedding", "signature")
# The network has seen its training bursts and is surer than it should be, so the signature counts for more.
_EMBEDDING_SHARE = 0.25


class Evidence(StrEnum):
    BOTH = "both"
    NETWORK = "network"
    """The distance from the network's output to the class anchors, as in the LSNet paper."""
    SIGNATURE = "signature"


@dataclass(frozen=True)
class Features:
    """Of a batch of bursts: each is (n, size)."""

    logits: Floats
    embedding: Floats
    signature: Floats

    def take(self, rows: Integers) -> "Features":
        return Features(self.logits[rows], self.embedding[rows], self.signature[rows])


@dataclass(frozen=True)
class Gallery:
    """One row for each class, or several where a class was enrolled more than once."""

    row_labels: Integers
    """(rows,) indices into the model's labels."""
    anchors: Floats
    """(rows, network outputs)"""
    spaces: dict[str, Space]
    """One for each name in `SPACES`; none in a model of the paper's recipe."""

    @property
    def evidence(self) -> tuple[Evidence, ...]:
        """What it can judge by. Verdicts use the first."""
        return tuple(Evidence) if self.spaces else (Evidence.NETWORK,)

    def compare(self, features: Features, evidence: Evidence) -> tuple[Integers, Floats]:
        """The nearest row of each burst, and the burst's novelty: about one for a typical member of the class."""
        if evidence is Evidence.NETWORK:
            distances = np.linalg.norm(features.logits[:, None] - self.anchors, axis=2)
            return distances.argmin(axis=1), distances.min(axis=1) / np.abs(self.anchors[0]).max()
        share = _EMBEDDING_SHARE if evidence is Evidence.BOTH else 0
        distances, spreads = 0.0, 0.0
        for name, weight in zip(SPACES, (share, 1 - share), strict=True):
            if weight:
                distances = distances + weight * np.log(self.spaces[name].distances(getattr(features, name)))
                spreads = spreads + weight * np.log(self.spaces[name].spreads)
        # Dividing by the whole spread would let a loose class take the bursts of a tight one beside it.
        rows = np.argmin(distances - 0.5 * spreads, axis=1)
        return rows, np.exp(distances - spreads)[np.arange(len(rows)), rows]

    def with_row(self, label: int, features: Features) -> "Gallery":
        return replace(
            self,
            row_labels=np.append(self.row_labels, label),
            anchors=np.concatenate((self.anchors, features.logits.mean(axis=0, keepdims=True))),
            spaces={name: space.with_row(getattr(features, name)) for name, space in self.spaces.items()},
        )

    def to_tensors(self) -> Tensors:
        tensors: Tensors = {"row_labels": self.row_labels.astype(np.int64), "anchors": self.anchors.astype(np.float32)}
        for name, space in self.spaces.items():
            tensors[f"{name}.means"] = space.means.astype(np.float32)
            tensors[f"{name}.covariance"] = space.covariance[np.triu_indices(len(space.covariance))].astype(np.float32)
            tensors[f"{name}.spreads"] = space.spreads.astype(np.float32)
        return tensors

    @classmethod
    def from_tensors(cls, tensors: Tensors) -> "Gallery":
        spaces = {}
        for name in SPACES:
            if f"{name}.means" in tensors:
                means = tensors[f"{name}.means"]
                upper = np.zeros((means.shape[1],) * 2, np.float32)
                upper[np.triu_indices(len(upper))] = tensors[f"{name}.covariance"]
                spaces[name] = Space(means, upper + np.triu(upper, 1).T, tensors[f"{name}.spreads"])
        return cls(tensors["row_labels"], tensors["anchors"], spaces)


def gallery_shapes(rows: int, outputs: int, sizes: dict[str, int]) -> dict[str, tuple[int, ...]]:
    """The shapes of `Gallery.to_tensors`, for spaces of these sizes."""
    shapes: dict[str, tuple[int, ...]] = {"row_labels": (rows,), "anchors": (rows, outputs)}
    for name, size in sizes.items():
        shapes |= {
            f"{name}.means": (rows, size),
            f"{name}.covariance": (size * (size + 1) // 2,),
            f"{name}.spreads": (rows,),
        }
    return shapes
