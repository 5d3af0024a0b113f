"""The gallery of known classes, and open-set recognition against it.

A burst is compared with each prototype k in two spaces, the network's embedding and the measured features:

    distance    d_k = d_embedding^s * d_features^(1 - s)                  `blended_log`
    background  o_k = c_k * exp(|z - a_k| - |z - a_background|)           `background_odds`, in a bundled model
                o_k = exp(v_k . x + b_k)                                  `against_background`, in a trained one
    novelty     n_k = sqrt((d_k / spread_k)^2 + w * log2(1 + o_k))        `novelty`

The burst takes the label of its nearest prototype, and is rejected as unknown if n_k exceeds the model's threshold.
`Evidence.NETWORK` uses the anchors a_k alone, as in Zhang et al. (arXiv 2507.05111).
"""

from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from rfwarden.core.arrays import Flags, Floats, Integers, Tensors
from rfwarden.model.mahalanobis import OWN_DIRECTIONS, EnrolledPrototype, MahalanobisModel, squared_distances

SPACES = ("embedding", "signature")
"""The feature spaces, by their stored names. `signature` is that of the measured features."""
EMBEDDING_SHARE = 0.25
"""For a class that the network saw in few recordings, or in none: it is surer of those than it should be."""
# A factor on the distance to an enrolled prototype, for a burst outside its core that another prototype would name.
_HANDICAP = 2.0
_SPREAD_EXPONENT = 0.5  # dividing by the whole spread would let a loose class take the bursts of a tight one beside it
_HALF_TRUST_ODDS = 100  # the odds of background at which the embedding keeps half of its share
_LARGEST_LOG_ODDS = 30  # keeps exp() finite
_CERTAIN_ODDS = 1e9
# Tuned on simulated remotes: nats from a prototype's mean to the background's, and the weight of even odds.
_DISCRIMINANT_SLOPE, _DISCRIMINANT_WEIGHT = 8.0, 2.0
_EDGE_OF_CLASS, _EDGE_SLOPE = 1.15, 8.0  # tuned: the distance that says nothing, in thresholds, and nats per e-fold


class Evidence(StrEnum):
    """What a verdict rests on."""

    BOTH = "both"
    NETWORK = "network"
    """The distance from the network's output to the class anchors, as in the LSNet paper."""
    FEATURES = "signature"
    """The measured features alone, under their stored name."""


@dataclass(frozen=True)
class Features:
    """What is known of a batch of bursts. Each array is (n, size)."""

    logits: Floats
    embedding: Floats
    measured: Floats
    image_logits: Floats | None = None
    """The logits with the measured features withheld. Only a recogniser gives them."""

    def vectors(self, space: str) -> Floats:
        """Return the (n, size) vectors of one of `SPACES`."""
        return {"embedding": self.embedding, "signature": self.measured}[space]

    def take(self, bursts: Integers) -> "Features":
        """Return the features of the bursts with these indices."""
        return Features(self.logits[bursts], self.embedding[bursts], self.measured[bursts])


@dataclass(frozen=True)
class Comparison:
    """A batch of bursts against the gallery."""

    nearest: Integers
    """(n,) prototypes."""
    novelty: Floats
    """(n,) against the nearest prototype, not yet divided by the threshold."""
    log_ratios: Floats
    """(n, prototypes) the log-likelihood ratio of the prototype's class against all else, for bursts left in doubt."""


def class_log_ratios(logits: Floats, alpha: float) -> Floats:
    """Return the network's log-likelihood ratio (n, outputs) of each class against the rest.

    It is the class's log odds, by the softmin of the distances to the anchors, less those of an even prior.

    >>> class_log_ratios(np.zeros((1, 3)), alpha=10).round(6).tolist()
    [[0.0, 0.0, 0.0]]
    """
    distances = np.sqrt(squared_distances(logits, alpha * np.eye(logits.shape[1])))
    weights = np.exp(np.maximum(distances.min(axis=1, keepdims=True) - distances, -_LARGEST_LOG_ODDS))
    others = np.maximum(weights.sum(axis=1, keepdims=True) - weights, 1 / _CERTAIN_ODDS)
    return np.log(weights / others * max(logits.shape[1] - 1, 1))


def blended_log(embedding: Floats, measured: Floats, embedding_share: Floats) -> Floats:
    """Return the logarithm of the weighted geometric mean of a distance in each space: s log e + (1 - s) log m."""
    return embedding_share * np.log(embedding) + (1 - embedding_share) * np.log(measured)


def background_odds(to_anchors: Floats, to_background: Floats, cost_ratios: Floats) -> Floats:
    """Return the odds (n, prototypes) that a burst is background and not a prototype's class, times the cost ratio.

    The class-anchor loss makes a class's probability proportional to exp(-distance to its anchor), so the odds are
    exp(`to_anchors` - `to_background`). Odds o are a probability of o / (1 + o).
    """
    return np.exp(np.minimum(to_anchors - to_background[:, None], _LARGEST_LOG_ODDS)) * cost_ratios


def novelty(log_distance: Floats, log_spread: Floats, odds: Floats, background_weight: float) -> Floats:
    """Return the score for rejection: sqrt((distance / spread)^2 + background_weight * log2(1 + odds)).

    A typical burst of a class scores about one. `Recogniser.verdicts` divides the score by the model's threshold, which
    gives the novelty that users see, and rejects the burst if that exceeds one.

    >>> float(novelty(np.log(6), np.log(3), odds=1, background_weight=5))
    3.0
    """
    return np.sqrt(np.exp(2 * (log_distance - log_spread)) + background_weight * np.log2(1 + odds))


@dataclass(frozen=True)
class Gallery:
    """The known classes. Each has a prototype, or several if it has several modes or enrolments."""

    prototype_labels: Integers
    """(prototypes,) indices into the model's labels."""
    anchors: Floats
    """(prototypes, network outputs)"""
    spaces: dict[str, MahalanobisModel]
    """One for each name in `SPACES`; none in a model of whole windows."""
    cost_ratios: Floats
    """(prototypes,) a factor on the odds that a burst is background. Zero unless the network's last output is that."""
    embedding_shares: Floats
    """(prototypes,) of a burst's log distance. The measured features have the rest."""
    anchor_vote: float = 0.0
    """How much the distance to a prototype's anchor counts in choosing the nearest prototype."""
    background_weight: float = 0.0
    """What even odds of background add to the square of a burst's novelty."""
    discriminants: Floats | None = None
    """(prototypes, measured features + 1) the weights and the bias of the log odds of background, where the network
    has no output for it. A prototype with a row of zeros has no such odds.
    """

    @property
    def evidence(self) -> tuple[Evidence, ...]:
        """The kinds of evidence that it can judge by. Verdicts use the first."""
        return tuple(Evidence) if self.spaces else (Evidence.NETWORK,)

    def compare(self, features: Features, evidence: Evidence, threshold: float = np.inf) -> tuple[Integers, Floats]:
        """Return the nearest prototype (n,) of each burst, and the burst's novelty (n,) against it."""
        comparison = self.comparison(features, evidence, threshold)
        return comparison.nearest, comparison.novelty

    def comparison(self, features: Features, evidence: Evidence, threshold: float = np.inf) -> Comparison:
        """Compare each burst with each prototype.

        The novelty is not yet divided by `threshold`, which settles contests with enrolled prototypes. For a
        burst outside an enrolled prototype's core, that distance counts `_HANDICAP` times. Another prototype that
        then comes nearest wins, if the burst's novelty against it is within `threshold`. So one enrolled device does
        not take the whole of a class that it resembles.
        """
        alpha = np.abs(self.anchors[0]).max()
        to_anchors = np.sqrt(squared_distances(features.logits, self.anchors))
        if evidence is Evidence.NETWORK:
            nothing = np.full(to_anchors.shape, -np.inf)
            return Comparison(to_anchors.argmin(axis=1), to_anchors.min(axis=1) / alpha, nothing)
        odds: Floats = np.zeros_like(to_anchors)
        log_odds: Floats = np.zeros_like(to_anchors)
        trust: Floats = np.zeros((len(to_anchors), 1))
        if evidence is Evidence.BOTH:
            background_anchor = alpha * np.eye(self.anchors.shape[1])[-1]
            to_background = np.linalg.norm(features.logits - background_anchor, axis=1)
            odds = background_odds(to_anchors, to_background, self.cost_ratios)
            trust = self._trust_in_network(odds)
            if self.discriminants is not None:
                log_odds = features.measured @ self.discriminants[:, :-1].T + self.discriminants[:, -1]
                odds = odds + np.exp(np.minimum(log_odds, _LARGEST_LOG_ODDS)) * self.discriminants.any(axis=1)
        share = trust * self.embedding_shares
        embedding, measured = (self.spaces[name] for name in SPACES)
        log_distance = blended_log(
            embedding.distances(features.embedding), measured.distances(features.measured), share
        )
        log_spread = blended_log(embedding.spreads, measured.spreads, share)
        novelties = novelty(log_distance, log_spread, odds, self.background_weight)

        costs = log_distance - _SPREAD_EXPONENT * log_spread + trust * self.anchor_vote * to_anchors
        preferred = np.argmin(costs + np.log(_HANDICAP) * self._is_outside_core(log_distance, share), axis=1)
        bursts = np.arange(len(costs))
        nearest = np.where(novelties[bursts, preferred] <= threshold, preferred, costs.argmin(axis=1))
        by_distance = _EDGE_SLOPE * (np.log(_EDGE_OF_CLASS * threshold) - log_distance + log_spread)
        # A network that has learned no background cannot speak for a class, and then nearness is only no objection.
        by_network = class_log_ratios(features.logits, alpha)[:, self.anchors.argmax(axis=1)] * (self.cost_ratios > 0)
        by_network -= np.maximum(log_odds, 0)  # a discriminant is not calibrated, so it may only object
        return Comparison(nearest, novelties[bursts, nearest], np.minimum(by_distance, by_network))

    def _trust_in_network(self, odds: Floats) -> Floats:
        """Return a weight (n, 1) from 0 to 1. The network has not learned to place what it takes for background."""
        if not self.cost_ratios.any():
            return np.ones((len(odds), 1))
        least = odds.min(axis=1, where=self.cost_ratios > 0, initial=_CERTAIN_ODDS, keepdims=True)
        return 1 / (1 + least / _HALF_TRUST_ODDS)

    def _is_outside_core(self, log_distance: Floats, share: Floats) -> Flags:
        """Return whether (n, prototypes) a burst lies outside an enrolled prototype's core. Others have no core."""
        embedding, measured = (self.spaces[name].cores for name in SPACES)
        first = len(self.anchors) - len(embedding)
        outside = np.zeros(log_distance.shape, bool)
        if len(embedding):
            outside[:, first:] = log_distance[:, first:] > blended_log(embedding, measured, share[:, first:])
        return outside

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

    def against_background(self, measured: Floats) -> "Gallery":
        """Return a copy whose odds of background come from these (n, size) measured features of other emitters.

        The odds are even halfway from a prototype's mean to theirs, along the direction that best tells the two apart.
        A weight that the gallery already has is kept, as its thresholds were set under it.
        """
        discriminants = -_DISCRIMINANT_SLOPE * self.spaces["signature"].discriminants(measured)
        discriminants[:, -1] += _DISCRIMINANT_SLOPE / 2
        weight = self.background_weight or _DISCRIMINANT_WEIGHT
        return replace(self, discriminants=discriminants.astype(np.float32), background_weight=weight)

    def draw(self, prototype: int, rng: np.random.Generator, count: int = 64) -> Features:
        """Return the features of `count` bursts as a prototype's statistics describe them."""
        vectors = (
            self.spaces[name].draw(prototype, count, rng) if self.spaces else np.zeros((count, 0)) for name in SPACES
        )
        return Features(np.tile(self.anchors[prototype], (count, 1)), *vectors)

    def with_prototype(self, label: int, features: Features, anchor: Floats | None = None) -> "Gallery":
        """Return a copy with a prototype for these bursts. Its anchor is their mean output, unless one is given."""
        return replace(
            self,
            prototype_labels=np.append(self.prototype_labels, label),
            cost_ratios=np.append(self.cost_ratios, 0),
            discriminants=None if self.discriminants is None else np.pad(self.discriminants, ((0, 1), (0, 0))),
            embedding_shares=np.append(self.embedding_shares, EMBEDDING_SHARE),
            anchors=np.concatenate((self.anchors, [features.logits.mean(axis=0) if anchor is None else anchor])),
            spaces={name: space.with_prototype(features.vectors(name)) for name, space in self.spaces.items()},
        )

    def without_label(self, label: int) -> "Gallery":
        """Return a copy without that label. Later labels move down by one, and no distance changes."""
        prototypes = np.flatnonzero(self.prototype_labels != label)
        return replace(
            self,
            prototype_labels=self.prototype_labels[prototypes] - (self.prototype_labels[prototypes] > label),
            cost_ratios=self.cost_ratios[prototypes],
            discriminants=None if self.discriminants is None else self.discriminants[prototypes],
            embedding_shares=self.embedding_shares[prototypes],
            anchors=self.anchors[prototypes],
            spaces={name: space.take(prototypes) for name, space in self.spaces.items()},
        )

    def to_tensors(self) -> Tensors:
        """Return the arrays that a model file stores, under their released names."""
        tensors: Tensors = {
            "row_labels": self.prototype_labels.astype(np.int64),
            "anchors": self.anchors.astype(np.float32),
        }
        tensors["caution"] = self.cost_ratios.astype(np.float32)
        tensors["blend"] = np.array([self.anchor_vote, self.background_weight], np.float32)
        tensors["embedding_shares"] = self.embedding_shares.astype(np.float32)
        if self.discriminants is not None:
            tensors["discriminants"] = self.discriminants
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
                covariance = np.empty((means.shape[1],) * 2, np.float32)
                upper = ~np.tri(len(covariance), k=-1, dtype=bool)
                covariance[upper] = covariance.T[upper] = tensors[f"{name}.covariance"]
                spaces[name] = MahalanobisModel(
                    means,
                    covariance,
                    tensors[f"{name}.spreads"],
                    int(tensors[f"{name}.leading"][0]),
                    tensors.get(f"{name}.basis"),
                    tuple(
                        map(EnrolledPrototype, tensors.get(f"{name}.discounts", ()), tensors.get(f"{name}.cores", ()))
                    ),
                )
        anchor_vote, background_weight = tensors["blend"].tolist()
        return cls(
            tensors["row_labels"],
            tensors["anchors"],
            spaces,
            tensors["caution"],
            tensors["embedding_shares"],
            anchor_vote,
            background_weight,
            tensors.get("discriminants"),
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


def gallery_shapes(
    prototypes: int, outputs: int, sizes: dict[str, int], discriminants: bool = False
) -> dict[str, tuple[int, ...]]:
    """Return the shapes of `Gallery.to_tensors` after training, for spaces of these sizes."""
    shapes: dict[str, tuple[int, ...]] = {
        "row_labels": (prototypes,),
        "anchors": (prototypes, outputs),
        "caution": (prototypes,),
        "embedding_shares": (prototypes,),
        "blend": (2,),
    }
    if discriminants:
        shapes["discriminants"] = (prototypes, sizes["signature"] + 1)
    for name, size in sizes.items():
        shapes |= {
            f"{name}.means": (prototypes, size),
            f"{name}.covariance": (size * (size + 1) // 2,),
            f"{name}.spreads": (prototypes,),
            f"{name}.leading": (1,),
        }
    return shapes


def stored_gallery_shapes(tensors: Tensors, outputs: int, sizes: dict[str, int]) -> dict[str, tuple[int, ...]]:
    """Return the shapes that a stored gallery must have. Prototypes may have been added or removed."""
    shapes = gallery_shapes(len(tensors["row_labels"]), outputs, sizes, "discriminants" in tensors)
    enrolled = min(len(tensors.get(f"{SPACES[0]}.cores", ())), len(tensors["row_labels"]) - 1)
    for name, size in sizes.items():
        if enrolled:
            shapes |= {f"{name}.cores": (enrolled,), f"{name}.discounts": (enrolled, size, OWN_DIRECTIONS)}
        if (basis := tensors.get(f"{name}.basis")) is not None:
            shapes[f"{name}.basis"] = (max(len(basis), 1), size)
    return shapes
