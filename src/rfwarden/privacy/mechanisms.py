"""The Gaussian mechanism: sums of L2 sensitivity 1, and the noise that is added to them.

    release = sum over units u of f(u) + N(0, sigma^2 I),    |f(u)| <= 1

Each `*_sums` function is such a sum, given `unit_weights`. The noise comes from the operating system's entropy, so no
seed can reproduce it.
"""

import math
import os

import numpy as np
from scipy import special

from rfwarden.core.arrays import Floats, Integers, Tensors
from rfwarden.federated.statistics import PRIVATE_BINS, private_bins
from rfwarden.model.gallery import Features, Gallery

# The sum of this many hides the gaps between floating-point values (Holohan and Braghin 2021), as in Opacus.
_DRAWS = 4
# The L2 sensitivities of the parts of `offset_sums`. Their squares add up to one.
LENGTHS = {"units": 0.3, "embedding": 0.55, "signature": 0.6075**0.5}
RADIUS = 1.2
"""The clipping radius of an offset from a class's mean, in spreads."""
LOG_RANGE = 1.0
"""A distance counts as at most e times the spread, and at least 1 / e."""


def uniform(count: int) -> Floats:
    """Return `count` uniform values, strictly between zero and one."""
    return ((np.frombuffer(os.urandom(8 * count), np.uint64) >> np.uint64(12)) + 0.5) / 2**52


def gaussian(deviation: float, shape: tuple[int, ...]) -> Floats:
    """Return float64 Gaussian noise of this standard deviation."""
    draws = special.ndtri(uniform(_DRAWS * math.prod(shape))).reshape(_DRAWS, *shape)
    return deviation * draws.sum(axis=0) / math.sqrt(_DRAWS)


def unit_weights(units: Integers) -> Floats:
    """Return a weight for each example, given its unit, so that a unit's examples share a weight of one.

    >>> unit_weights(np.array([0, 0, 1])).tolist()
    [0.5, 0.5, 1.0]
    """
    return 1 / np.bincount(units)[units]


def offset_sums(features: Features, labels: Integers, weights: Floats, gallery: Gallery) -> Tensors:
    """Return, by label, the units (labels,) and each space's clipped, whitened offsets from its mean (labels, size)."""
    member = np.eye(len(gallery.prototype_labels))[labels].T * weights
    sums: Tensors = {"units": LENGTHS["units"] * member.sum(axis=1)}
    for name, space in gallery.spaces.items():
        whitened = (features.vectors(name) - space.means[labels]) @ space.whitener
        offsets = _finite(whitened / (RADIUS * space.spreads[labels, None]))
        sums[name] = LENGTHS[name] * member @ (offsets / np.maximum(np.linalg.norm(offsets, axis=1, keepdims=True), 1))
    return sums


def spread_sums(features: Features, labels: Integers, weights: Floats, gallery: Gallery) -> Tensors:
    """Return, for each space, (labels,) sums of the clipped log of an example's distance over its label's spread."""
    member = np.eye(len(gallery.prototype_labels))[labels].T * weights
    sums: Tensors = {}
    for name, space in gallery.spaces.items():
        own = space.distances(features.vectors(name))[np.arange(len(labels)), labels]
        logs = _finite(np.log(own / space.spreads[labels]) / LOG_RANGE).clip(-1, 1)
        sums[name] = member @ logs / np.sqrt(len(gallery.spaces))
    return sums


def score_sums(features: Features, labels: Integers, weights: Floats, gallery: Gallery) -> Tensors:
    """Return, for each kind of evidence, a (PRIVATE_BINS,) histogram of novelty."""
    return {
        kind.value: np.bincount(private_bins(_finite(gallery.compare(features, kind)[1]), kind), weights, PRIVATE_BINS)
        / np.sqrt(len(gallery.evidence))
        for kind in gallery.evidence
    }


def _finite(values: Floats) -> Floats:
    """Zero what is not finite: a coordinator could make just one example overflow, and NaN shows through any noise."""
    return np.nan_to_num(values.astype(np.float64), posinf=0, neginf=0).clip(-1e30, 1e30)
