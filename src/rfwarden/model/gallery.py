"""The known classes, and how a burst is compared with them."""

from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from rfwarden.core.arrays import Floats, Integers, Tensors
from rfwarden.model.space import Space

SPACES = ("embedding", "signature")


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
    """One row for each class, or several where a class has several modes or was enrolled more than once."""

    row_labels: Integers
    """(rows,) indices into the model's labels."""
    anchors: Floats
    """(rows, network outputs)"""
    spaces: dict[str, Space]
    """One for each name in `SPACES`; none in a model of the paper's recipe."""
    caution: Floats
    """(rows,) how much the odds of background add to novelty. Zero unless the network's last output is background."""
    embedding_share: float = 0.25
    """Of a burst's log distance. A network that learned from few recordings is surer than it should be."""
    anchor_vote: float = 0.0
    """How much the distance to a row's anchor counts in choosing the nearest row."""

    @property
    def evidence(self) -> tuple[Evidence, ...]:
        """What it can judge by. Verdicts use the first."""
        return tuple(Evidence) if self.spaces else (Evidence.NETWORK,)

    def compare(self, features: Features, evidence: Evidence) -> tuple[Integers, Floats]:
        """The nearest row of each burst, and the burst's novelty: about one for a typical member of the class."""
        alpha = np.abs(self.anchors[0]).max()
        to_anchors = np.linalg.norm(features.logits[:, None].astype(np.float64) - self.anchors, axis=2)
        if evidence is Evidence.NETWORK:
            return to_anchors.argmin(axis=1), to_anchors.min(axis=1) / alpha
        both = evidence is Evidence.BOTH
        share = self.embedding_share if both else 0
        distances, spreads = np.zeros_like(to_anchors), np.zeros(len(self.anchors))
        for name, weight in zip(SPACES, (share, 1 - share), strict=True):
            if weight:
                distances += weight * np.log(self.spaces[name].distances(getattr(features, name)))
                spreads += weight * np.log(self.spaces[name].spreads)
        # Dividing by the whole spread would let a loose class take the bursts of a tight one beside it.
        rows = np.argmin(distances - 0.5 * spreads + both * self.anchor_vote * to_anchors, axis=1)
        chosen = np.arange(len(rows)), rows
        novelty = np.exp(distances - spreads)[chosen]
        if both and self.caution.any():
            background = alpha * np.eye(self.anchors.shape[1])[-1]
            odds = np.exp(np.minimum(to_anchors[chosen] - np.linalg.norm(features.logits - background, axis=1), 10))
            novelty = np.sqrt(novelty**2 + self.caution[rows] * odds)
        return rows, novelty

    def with_row(self, label: int, features: Features) -> "Gallery":
        return replace(
            self,
            row_labels=np.append(self.row_labels, label),
            caution=np.append(self.caution, 0),
            anchors=np.concatenate((self.anchors, features.logits.mean(axis=0, keepdims=True))),
            spaces={name: space.with_row(getattr(features, name)) for name, space in self.spaces.items()},
        )

    def to_tensors(self) -> Tensors:
        tensors: Tensors = {"row_labels": self.row_labels.astype(np.int64), "anchors": self.anchors.astype(np.float32)}
        tensors["caution"] = self.caution.astype(np.float32)
        tensors["blend"] = np.array([self.embedding_share, self.anchor_vote], np.float32)
        for name, space in self.spaces.items():
            tensors[f"{name}.means"] = space.means.astype(np.float32)
            tensors[f"{name}.covariance"] = space.covariance[np.triu_indices(len(space.covariance))].astype(np.float32)
            tensors[f"{name}.leading"] = np.array([space.leading], np.int64)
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
                spaces[name] = Space(
                    means, upper + np.triu(upper, 1).T, tensors[f"{name}.spreads"], int(tensors[f"{name}.leading"][0])
                )
        return cls(tensors["row_labels"], tensors["anchors"], spaces, tensors["caution"], *tensors["blend"].tolist())


def gallery_shapes(rows: int, outputs: int, sizes: dict[str, int]) -> dict[str, tuple[int, ...]]:
    """The shapes of `Gallery.to_tensors`, for spaces of these sizes."""
    shapes: dict[str, tuple[int, ...]] = {
        "row_labels": (rows,),
        "anchors": (rows, outputs),
        "caution": (rows,),
        "blend": (2,),
    }
    for name, size in sizes.items():
        shapes |= {
            f"{name}.means": (rows, size),
            f"{name}.covariance": (size * (size + 1) // 2,),
            f"{name}.spreads": (rows,),
            f"{name}.leading": (1,),
        }
    return shapes
