"""Privacy noise, from the system's entropy. No seed can reproduce it."""
# MERGED rounds.private.sums: What a sensor adds up over its units before it adds noise. No unit adds more than 1 in length to any of these.

import math
import os

import numpy as np
from scipy import special

from rfwarden.core.arrays import Floats, Integers, Tensors
from rfwarden.federated.statistics import PRIVATE_BINS, private_bins
from rfwarden.model.gallery import Features, Gallery

# The sum of this many hides the gaps between floating-point values (Holohan and Braghin 2021), as in Opacus.
_DRAWS = 4


def uniform(count: int) -> Floats:
    """Strictly between zero and one."""
    return ((np.frombuffer(os.urandom(8 * count), np.uint64) >> np.uint64(12)) + 0.5) / 2**52


def gaussian(deviation: float, shape: tuple[int, ...]) -> Floats:
    draws = special.ndtri(uniform(_DRAWS * math.prod(shape))).reshape(_DRAWS, *shape)
    return deviation * draws.sum(axis=0) / math.sqrt(_DRAWS)


# Their squares add up to one.
LENGTHS = {"units": 0.3, "embedding": 0.55, "signature": 0.6075**0.5}
RADIUS = 1.2
"""In spreads. A longer offset from a class's mean is cut to this."""
LOG_RANGE = 1.0
"""A distance counts as at most e times the spread, and at least 1 / e."""


def unit_weights(units: Integers) -> Floats:
    """For each example, so that a unit's examples share a weight of one."""
    return 1 / np.bincount(units)[units]


def offset_sums(features: Features, labels: Integers, weights: Floats, gallery: Gallery) -> Tensors:
    """By label: the units, and each space's whitened offsets from the gallery's mean, in radii."""
    member = np.eye(len(gallery.prototype_labels))[labels].T * weights
    sums: Tensors = {"units": LENGTHS["units"] * member.sum(axis=1)}
    for name, space in gallery.spaces.items():
        offsets = (features.vectors(name) - space.means[labels]) @ space.whitener
        offsets = _finite(offsets / (RADIUS * space.spreads[labels, None]))
        sums[name] = LENGTHS[name] * member @ (offsets / np.maximum(np.linalg.norm(offsets, axis=1, keepdims=True), 1))
    return sums


def spread_sums(features: Features, labels: Integers, weights: Floats, gallery: Gallery) -> Tensors:
    """By label: the logarithm of the distance from the mean, over the gallery's spread."""
    member = np.eye(len(gallery.prototype_labels))[labels].T * weights
    sums: Tensors = {}
    for name, space in gallery.spaces.items():
        own = space.distances(features.vectors(name))[np.arange(len(labels)), labels]
        logs = _finite(np.log(own / space.spreads[labels]) / LOG_RANGE).clip(-1, 1)
        sums[name] = member @ logs / np.sqrt(len(gallery.spaces))
    return sums


def score_sums(features: Features, labels: Integers, weights: Floats, gallery: Gallery) -> Tensors:
    """For each kind of evidence, a histogram of novelty."""
    return {
        kind.value: np.bincount(private_bins(_finite(gallery.compare(features, kind)[1]), kind), weights, PRIVATE_BINS)
        / np.sqrt(len(gallery.evidence))
        for kind in gallery.evidence
    }


def _finite(values: Floats) -> Floats:
    """A coordinator could choose weights under which just one example overflows, and NaN shows through any noise."""
    return np.nan_to_num(values.astype(np.float64), posinf=0, neginf=0).clip(-1e30, 1e30)
