"""Clustering bursts by their features, without knowing the number of clusters.

The method is Ward's (1963). It merges the pair of clusters with the least

    cost = 2 a b / (a + b) |mean_A - mean_B|^2 / variance

for sizes a and b, until every pair costs more than a threshold. It differs from Ward's in two ways. A size counts only
up to a cap, or any kind of which there are enough recordings would be split. And the cost is divided by the pair's
pooled variance, as in a t-test, so that two tight clusters stay apart even when they are near. Lone points,
which cost least, still merge only within a fixed distance.

A cluster is just its size, mean and scatter, so a large input is clustered in batches whose clusters are then
merged, as in BIRCH (Zhang et al., 1996).
"""

import numpy as np

from rfwarden.core.arrays import Flags, Floats, Integers
from rfwarden.dsp.features.front_end import BurstFrontEnd
from rfwarden.dsp.features.parts import PARTS
from rfwarden.model.mahalanobis import squared_distances

JUDGE = BurstFrontEnd()
"""The front end whose features are compared, whatever the model's."""

# The weights and the threshold are tuned on simulated captures like those of `rfwarden bench grouping`, from other
# seeds. The weights are those of a logistic regression of "same kind" on each part's squared distance.
_WEIGHTS = {
    "size": 1.1,
    "shape": 0.75,
    "amplitudes": 0.6,
    "lines": 1.25,
    "envelope": 0.15,
    "frequency": 0.7,
    "repeats": 1.1,
    "pulses": 2.3,
    "framing": 1.85,
    "tones": 0.4,
    "clocks": 1.35,
    "prefix": 2.0,
}
_SCALE_WEIGHT = 1.7
THRESHOLD = 3.8
"""The root of the highest cost of a merge. Points this far apart are clearly of different kinds."""
_FARTHEST = 3.3  # between two means, however small the clusters
_SIZE_CAP = 2
_PRIOR_COUNT = 1  # degree of freedom, of a prior variance of 1
_VARIANCE_RANGE = (0.15, 1.0)  # with no upper limit, a mixed cluster would draw in ever more
_LOG_DURATIONS = np.arange(-13, 3, 0.1)  # 2 µs to 20 s
_LOG_WIDTHS = np.arange(3, 20, 0.15)  # 20 Hz to 480 MHz
_KEYED_OFF_SHARE = 0.2  # of its time, for a burst's pulses to count in full
_DOUBTFUL_RATIO = 0.8
_BATCH = 1024


def to_points(features: Floats) -> Floats:
    """Return `JUDGE`'s features, (n, features), as points whose Euclidean distance tells kinds of emitter apart."""
    parts = split_parts(features)
    # Noise makes pulses of a faint steady carrier too.
    off_share = (parts["amplitudes"][:, :2] ** 2).sum(axis=1, keepdims=True)
    parts["pulses"] = parts["pulses"] * np.minimum(off_share / _KEYED_OFF_SHARE, 1)
    scales = _soft_bins(2 * parts["size"][:, 3], _LOG_DURATIONS), _soft_bins(2 * parts["size"][:, 0], _LOG_WIDTHS)
    weighted = [*(part * _WEIGHTS[name] for name, part in parts.items()), *(_SCALE_WEIGHT * each for each in scales)]
    return np.concatenate(weighted, axis=1, dtype=np.float32)


def split_parts(features: Floats) -> dict[str, Floats]:
    """Return the parts of `JUDGE`'s features, (..., features), by name."""
    ends = np.cumsum([PARTS[name].size for name in JUDGE.parts])
    return dict(zip(JUDGE.parts, np.split(features, ends[:-1], axis=-1), strict=True))


def _soft_bins(values: Floats, centres: Floats) -> Floats:
    """Return a unit vector for each value. A small difference counts, and a large one, as of a cut burst, no more."""
    steps = (np.clip(values, centres[0], centres[-1])[:, None] - centres) / (centres[1] - centres[0])
    bins = np.exp(-np.minimum(steps**2 / 2, 30))  # denormal numbers would slow every product
    return bins / np.linalg.norm(bins, axis=1, keepdims=True)


def kinds_by_energy(points: Floats, energies: Floats) -> list[tuple[Integers, Floats]]:
    """Cluster one recording's bursts. Return each kind's indices and mean point, from the most energy to the least."""
    clusters = cluster(points)
    members = (np.flatnonzero(clusters == each) for each in np.argsort(-np.bincount(clusters, energies)))
    return [(rows, np.average(points[rows], axis=0, weights=energies[rows]).astype(np.float32)) for rows in members]


def cluster(points: Floats) -> Integers:
    """Return the cluster of each point, (n,), numbered from 0. Memory is proportional to n.

    >>> cluster(np.array([[0.0], [9.0], [1.0], [9.5]])).tolist()
    [0, 1, 0, 1]
    """
    clusters, count = np.arange(len(points)), 0
    if len(points) > _BATCH:
        for first in range(0, len(points), _BATCH):
            found = cluster(points[first : first + _BATCH])
            clusters[first : first + _BATCH], count = count + found, count + found.max() + 1
    centres = _means(points, clusters)
    scatters = np.bincount(clusters, ((points - centres[clusters]) ** 2).sum(axis=1))
    return _agglomerate(centres, np.bincount(clusters).astype(float), scatters.astype(float))[clusters]


def _agglomerate(centres: Floats, sizes: Floats, scatters: Floats) -> Integers:
    """Merge the cheapest pair, in place, until none is cheap enough. Only each cluster's nearest neighbour is kept."""
    count = len(centres)
    norms, merged_into = np.einsum("ij,ij->i", centres, centres), np.arange(count)
    nearest, least, is_stale = np.zeros(count, np.intp), np.zeros(count), np.ones(count, bool)
    while least[a := int(least.argmin())] < THRESHOLD**2:
        if not is_stale[a]:
            b = nearest[a]
            step, share = centres[b] - centres[a], sizes[b] / (sizes[a] + sizes[b])
            scatters[a] += scatters[b] + sizes[a] * share * (step @ step)
            centres[a] += share * step
            sizes[a] += sizes[b]
            norms[a], norms[b], least[b] = centres[a] @ centres[a], np.inf, np.inf
            merged_into[merged_into == b] = a
            is_stale |= (nearest == a) | (nearest == b)
        capped = np.minimum(sizes, _SIZE_CAP)
        variances = (_PRIOR_COUNT + scatters + scatters[a]) / (_PRIOR_COUNT + sizes + sizes[a] - 2)
        weights = 2 * capped * capped[a] / (capped + capped[a]) / np.clip(variances, *_VARIANCE_RANGE)
        costs = (norms + norms[a] - 2 * (centres @ centres[a])) * np.maximum(weights, (THRESHOLD / _FARTHEST) ** 2)
        costs[a] = np.inf
        nearest[a], least[a], is_stale[a] = costs.argmin(), costs.min(), False
    return np.unique(merged_into, return_inverse=True)[1]


def _means(points: Floats, clusters: Integers) -> Floats:
    """Return the mean of each cluster, (clusters, features)."""
    sums = np.zeros((clusters.max() + 1, points.shape[1]), np.float32)
    np.add.at(sums, clusters, points)
    return sums / np.bincount(clusters)[:, None].astype(np.float32)


def fit(points: Floats, clusters: Integers) -> tuple[Floats, Flags]:
    """Return each point's distance from the mean of the rest of its cluster, and whether its place there is doubtful.

    It is doubtful if another cluster's mean is almost as near, or if that distance is near the threshold.
    """
    centres, sizes = _means(points, clusters), np.bincount(clusters)[clusters]
    own = np.linalg.norm(points - centres[clusters], axis=1) * sizes / np.maximum(sizes - 1, 1)
    other = np.empty(len(points))
    for first in range(0, len(points), _BATCH):
        rows = slice(first, first + _BATCH)
        squares = squared_distances(points[rows], centres)
        squares[np.arange(len(squares)), clusters[rows]] = np.inf
        other[rows] = np.sqrt(squares.min(axis=1))
    return own, own > _DOUBTFUL_RATIO * np.minimum(other, THRESHOLD)
