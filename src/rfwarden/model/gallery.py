"""The known classes, and how a burst is compared with them."""

from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from rfwarden.core.arrays import Floats, Integers, Tensors
from rfwarden.model.mahalanobis import OWN_DIRECTIONS, EnrolledPrototype, MahalanobisModel

SPACES = ("embedding", "signature")
EMBEDDING_SHARE = 0.25
"""For a class that the network saw in few recordings, or in none: it is surer of those than it should be."""
_HANDICAP = 2.0  # on the distance to an enrolled row, for a burst outside its core that another row would name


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
    measured: Floats

    def vectors(self, space: str) -> Floats:
        """Return the (n, size) vectors of one of `SPACES`."""
        return {"embedding": self.embedding, "signature": self.measured}[space]

    def take(self, prototypes: Integers) -> "Features":
        return Features(self.logits[prototypes], self.embedding[prototypes], self.measured[prototypes])


@dataclass(frozen=True)
class Gallery:
    """One row for each class, or several where a class has several modes or was enrolled more than once."""

    prototype_labels: Integers
    """(rows,) indices into the model's labels."""
    anchors: Floats
    """(rows, network outputs)"""
    spaces: dict[str, MahalanobisModel]
    """One for each name in `SPACES`; none in a model of the paper's recipe."""
    cost_ratios: Floats
    """(rows,) a factor on the odds that a burst is background. Zero unless the network's last output is that."""
    embedding_shares: Floats
    """(rows,) of a burst's log distance. The rest is the signature's."""
    anchor_vote: float = 0.0
    """How much the distance to a row's anchor counts in choosing the nearest row."""
    background_weight: float = 0.0
    """What even odds of background add to the square of a burst's novelty."""

    @property
    def evidence(self) -> tuple[Evidence, ...]:
        """What it can judge by. Verdicts use the first."""
        return tuple(Evidence) if self.spaces else (Evidence.NETWORK,)

    def compare(self, features: Features, evidence: Evidence, threshold: float = np.inf) -> tuple[Integers, Floats]:
        """Return the nearest row of each burst, and the burst's novelty: about one for a typical member of the class.

        An enrolled row leaves a burst outside its core to a row under whose `threshold` it falls, unless it is much
        nearer. So one device that is enrolled does not take the whole of a class that it resembles.
        """
        alpha = np.abs(self.anchors[0]).max()
        to_anchors = np.linalg.norm(features.logits[:, None].astype(np.float64) - self.anchors, axis=2)
        if evidence is Evidence.NETWORK:
            return to_anchors.argmin(axis=1), to_anchors.min(axis=1) / alpha
        both = evidence is Evidence.BOTH
        to_background = np.linalg.norm(features.logits - alpha * np.eye(self.anchors.shape[1])[-1], axis=1)
        odds = np.exp(np.minimum(to_anchors - to_background[:, None], 30)) * self.cost_ratios * both
        # What the network takes for background, it has not learned to place. The signature alone speaks then.
        trust = both / (
            1 + odds.min(axis=1, where=self.cost_ratios > 0, initial=1e9 * self.cost_ratios.any(), keepdims=True) / 100
        )
        share = trust * self.embedding_shares
        distances, spreads = np.zeros_like(to_anchors), np.zeros_like(to_anchors)
        first_enrolled = len(self.anchors) - len(self.spaces[SPACES[0]].enrolled)
        cores = np.zeros_like(to_anchors)
        cores[:, :first_enrolled] = np.inf
        for name, weight in zip(SPACES, (share, 1 - share), strict=True):
            distances += weight * np.log(self.spaces[name].distances(features.vectors(name)))
            spreads += weight * np.log(self.spaces[name].spreads)
            cores[:, first_enrolled:] += weight[:, first_enrolled:] * np.log(self.spaces[name].cores)
        novelty = np.sqrt(np.exp(2 * (distances - spreads)) + self.background_weight * np.log2(1 + odds))
        # Dividing by the whole spread would let a loose class take the bursts of a tight one beside it.
        scores, bursts = distances - 0.5 * spreads + trust * self.anchor_vote * to_anchors, np.arange(len(novelty))
        preferred = np.argmin(scores + np.log(_HANDICAP) * (distances > cores), axis=1)
        prototypes = np.where(novelty[bursts, preferred] <= threshold, preferred, scores.argmin(axis=1))
        return prototypes, novelty[bursts, prototypes]

    def log_spreads(self, features: Features, prototypes: Integers) -> Tensors:
        """Return, for each space, the mean log distance (prototypes,) of each prototype's own examples."""
        count, examples = len(self.prototype_labels), np.arange(len(prototypes))
        members = np.maximum(np.bincount(prototypes, minlength=count), 1)
        own = {
            name: space.distances(features.vectors(name))[examples, prototypes] for name, space in self.spaces.items()
        }
        return {name: np.bincount(prototypes, np.log(distances), count) / members for name, distances in own.items()}

    def with_spreads(self, spreads: Tensors) -> "Gallery":
        """Return a copy with these spreads (prototypes,) in each space."""
        return replace(self, spaces={name: space.with_spreads(spreads[name]) for name, space in self.spaces.items()})

    def draw(self, prototype: int, rng: np.random.Generator, count: int = 64) -> Features:
        """Return the features of `count` bursts as a row's statistics describe them."""
        vectors = (
            self.spaces[name].draw(prototype, count, rng) if self.spaces else np.zeros((count, 0)) for name in SPACES
        )
        return Features(np.tile(self.anchors[prototype], (count, 1)), *vectors)

    def with_prototype(self, label: int, features: Features, anchor: Floats | None = None) -> "Gallery":
        """Its anchor is the mean of the network's outputs, unless one is given."""
        return replace(
            self,
            prototype_labels=np.append(self.prototype_labels, label),
            cost_ratios=np.append(self.cost_ratios, 0),
            embedding_shares=np.append(self.embedding_shares, EMBEDDING_SHARE),
            anchors=np.concatenate((self.anchors, [features.logits.mean(axis=0) if anchor is None else anchor])),
            spaces={name: space.with_prototype(features.vectors(name)) for name, space in self.spaces.items()},
        )

    def without_label(self, label: int) -> "Gallery":
        """Return a gallery without that label's rows. Later labels move down by one, and no distance changes."""
        prototypes = np.flatnonzero(self.prototype_labels != label)
        return replace(
            self,
            prototype_labels=self.prototype_labels[prototypes] - (self.prototype_labels[prototypes] > label),
            cost_ratios=self.cost_ratios[prototypes],
            embedding_shares=self.embedding_shares[prototypes],
            anchors=self.anchors[prototypes],
            spaces={name: space.take(prototypes) for name, space in self.spaces.items()},
        )

    def to_tensors(self) -> Tensors:
        tensors: Tensors = {
            "row_labels": self.prototype_labels.astype(np.int64),
            "anchors": self.anchors.astype(np.float32),
        }
        tensors["caution"] = self.cost_ratios.astype(np.float32)
        tensors["blend"] = np.array([self.anchor_vote, self.background_weight], np.float32)
        tensors["embedding_shares"] = self.embedding_shares.astype(np.float32)
        for name, space in self.spaces.items():
            tensors[f"{name}.means"] = space.means.astype(np.float32)
            tensors[f"{name}.covariance"] = space.covariance[np.triu_indices(len(space.covariance))].astype(np.float32)
            tensors[f"{name}.leading"] = np.array([space.leading], np.int64)
            tensors[f"{name}.spreads"] = space.spreads.astype(np.float32)
            if space.basis is not None:
                tensors[f"{name}.basis"] = space.basis.astype(np.float32)
            if space.enrolled:
                tensors[f"{name}.discounts"] = np.stack([each.discount for each in space.enrolled])
                tensors[f"{name}.cores"] = space.cores
        return tensors

    @classmethod
    def from_tensors(cls, tensors: Tensors) -> "Gallery":
        spaces = {}
        for name in SPACES:
            if f"{name}.means" in tensors:
                means = tensors[f"{name}.means"]
                upper = np.zeros((means.shape[1],) * 2, np.float32)
                upper[np.triu_indices(len(upper))] = tensors[f"{name}.covariance"]
                spaces[name] = MahalanobisModel(
                    means,
                    upper + np.triu(upper, 1).T,
                    tensors[f"{name}.spreads"],
                    int(tensors[f"{name}.leading"][0]),
                    tensors.get(f"{name}.basis"),
                    tuple(
                        map(EnrolledPrototype, tensors.get(f"{name}.discounts", ()), tensors.get(f"{name}.cores", ()))
                    ),
                )
        return cls(
            tensors["row_labels"],
            tensors["anchors"],
            spaces,
            tensors["caution"],
            tensors["embedding_shares"],
            *tensors["blend"].tolist(),
        )


def new_gallery(
    spaces: dict[str, MahalanobisModel],
    outputs: int,
    alpha: float,
    embedding_share: float = EMBEDDING_SHARE,
    anchor_vote: float = 0.0,
    prototype_labels: Integers | None = None,
) -> Gallery:
    """Return a gallery whose anchors are `alpha` times one-hot vectors. By default each output has one prototype."""
    labels = np.arange(outputs) if prototype_labels is None else prototype_labels
    anchors = alpha * np.eye(outputs, dtype=np.float32)[labels]
    return Gallery(labels, anchors, spaces, np.zeros(len(labels)), np.full(len(labels), embedding_share), anchor_vote)


def gallery_shapes(prototypes: int, outputs: int, sizes: dict[str, int]) -> dict[str, tuple[int, ...]]:
    """The shapes of `Gallery.to_tensors`, for a gallery as training leaves it, with spaces of these sizes."""
    shapes: dict[str, tuple[int, ...]] = {
        "row_labels": (prototypes,),
        "anchors": (prototypes, outputs),
        "caution": (prototypes,),
        "embedding_shares": (prototypes,),
        "blend": (2,),
    }
    for name, size in sizes.items():
        shapes |= {
            f"{name}.means": (prototypes, size),
            f"{name}.covariance": (size * (size + 1) // 2,),
            f"{name}.spreads": (prototypes,),
            f"{name}.leading": (1,),
        }
    return shapes


def stored_gallery_shapes(tensors: Tensors, outputs: int, sizes: dict[str, int]) -> dict[str, tuple[int, ...]]:
    """Return the shapes that a stored gallery's `tensors` must have. Rows may have been added or removed."""
    shapes = gallery_shapes(len(tensors["row_labels"]), outputs, sizes)
    enrolled = min(len(tensors.get(f"{SPACES[0]}.cores", ())), len(tensors["row_labels"]) - 1)
    for name, size in sizes.items():
        if enrolled:
            shapes |= {f"{name}.cores": (enrolled,), f"{name}.discounts": (enrolled, size, OWN_DIRECTIONS)}
        if (basis := tensors.get(f"{name}.basis")) is not None:
            shapes[f"{name}.basis"] = (max(len(basis), 1), size)
    return shapes
