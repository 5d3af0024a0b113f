"""Byzantine-robust estimators, whose results a minority of sensors cannot move far, whatever those send.

- Counts cannot be checked, so `capped` and `sizes` cut them to a multiple of the median.
- `krum` and `trimmed_mean` are the textbook rules for deltas.
- `suspects` and `like_groups` are the Byzantine filter of the default rule, on count sketches of the deltas.
- `find_outlying_means`, `bounded_means` and `bounded_covariance` guard the class statistics.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage

from rfwarden.core.arrays import Flags, Floats, Integers
from rfwarden.federated.payload import Payload

_CAP = 4  # times the median claim
FEWEST_FOR_A_MAJORITY = 3

# The Byzantine filter.
_SKETCH_LENGTH = 16_384  # a cosine is then right to about 0.008
OPPOSING = "its updates oppose the other sensors'"
_DEVIATIONS = 4
_NORMAL_MAD = 0.6745  # the median absolute deviation of a standard normal
_LEAST_LIKENESS = 0.05  # above the usual cosine with the most similar sensor; low, as a false find costs little
_LEAST_OPPOSITION = 0.06  # below the usual agreement
_FEWEST_FOR_COLLUSION = 5  # so that a pair is a minority

# Robust statistics.
_FARTHEST = 3.0  # times the usual distance of a holder's mean
_RIDGE = 0.25  # of the mean variance, as in the gallery's distances
_VARIANCE_LEEWAY = 1.5  # on the median sensor's variance
_SLACK = 0.25  # of the median's variance with its ridge
_MEAN_LEEWAY = 1.25  # on the median distance of a holder's mean
_WIDEST = 100  # times the distance of an example from its mean


def capped(counts: Integers | Floats, cap: float = _CAP) -> Floats:
    """Return (sensors,) or (sensors, labels) counts, each cut to `cap` times the median of its column's claims.

    >>> capped(np.array([10, 10, 1000, 0])).tolist()
    [10.0, 10.0, 40.0, 0.0]
    """
    result = counts.astype(np.float64)
    for column in result.reshape(len(result), -1).T:
        held = np.sort(column[column > 0])
        if len(held):
            np.minimum(column, cap * held[(len(held) - 1) // 2], out=column)
    return result


def sizes(counts: Integers | Floats, cap: float = _CAP) -> Floats:
    """Return (sensors,) capped totals of (sensors, labels) counts. A label with one holder does not evade the cap."""
    return capped(capped(counts).sum(axis=1), cap)


def krum(vectors: Floats, byzantine: int, keep: int) -> Integers:
    """Return the indices of `keep` of the (n, size) vectors, by Multi-Krum (Blanchard et al. 2017).

    A vector's score is its summed squared distance to its n - f - 2 nearest, for f Byzantine ones. The lowest are kept.

    >>> krum(np.array([[0.0], [1.0], [2.0], [4.0], [99.0]]), byzantine=1, keep=1).tolist()
    [1]
    """
    products = np.zeros((len(vectors),) * 2)
    for piece in np.array_split(vectors, 16, axis=1):  # in float64, or one huge vector would drown the others
        wide = piece.astype(np.float64)
        products += wide @ wide.T
    squares = np.diag(products)[:, None] - 2 * products + np.diag(products)
    nearest = np.sort(squares, axis=1)[:, 1 : max(len(vectors) - byzantine - 2, 1) + 1]
    return np.argsort(nearest.sum(axis=1), kind="stable")[:keep]


def trimmed_mean(vectors: Floats, byzantine: int) -> Floats:
    """Return each coordinate's mean without its `byzantine` highest and lowest values (Yin et al. 2018).

    `vectors` is (n, size). Where `byzantine` is half of n or more, the result is the median.

    >>> trimmed_mean(np.array([[1.0], [2.0], [3.0], [4.0], [99.0]]), byzantine=1).tolist()
    [3.0]
    """
    cut = min(byzantine, (len(vectors) - 1) // 2)
    return np.sort(vectors, axis=0)[cut : len(vectors) - cut].mean(axis=0)


class Sketcher:
    """A count sketch (Charikar et al. 2002): a short vector with nearly the same norm and angles as a long one.

    Whoever knows the seed can make a delta that the sketch misses.
    """

    def __init__(self, size: int, seed: int) -> None:
        self._signs = np.random.default_rng(seed).choice(np.array([-1, 1], np.float32), size)

    def __call__(self, vector: Floats) -> Floats:
        length = min(_SKETCH_LENGTH, len(vector))
        return np.pad(vector * self._signs, (0, -len(vector) % length)).reshape(-1, length).sum(axis=0)


def cosines(vectors: Floats) -> Floats:
    """Return the (n, n) cosine similarities of (n, size) vectors. They are zero for a zero vector."""
    wide = vectors.astype(np.float64)
    units = wide / np.maximum(np.linalg.norm(wide, axis=1, keepdims=True), 1e-30)
    return units @ units.T


def agreements(sketches: Mapping[str, Floats]) -> dict[str, float]:
    """Return each update's median cosine with the others of its round."""
    if len(sketches) < FEWEST_FOR_A_MAJORITY:
        return {}
    table = cosines(np.stack(list(sketches.values())))
    return {name: float(np.median(np.delete(table[index], index))) for index, name in enumerate(sketches)}


def suspects(agreement: Mapping[str, float]) -> list[str]:
    """Return the sensors that undo the others' training: their running agreement is negative, and far below the median.

    Honest deltas are nearly orthogonal, since each is mostly the noise of its own examples. So distance from the rest
    says little, and would single out a site with a rare class. Fewer than half are marked.
    """
    if not agreement:
        return []
    values = np.array(list(agreement.values()))
    opposing = (-values > _outlier_bound(-values, _LEAST_OPPOSITION)) & (values < -_LEAST_OPPOSITION / 2)
    return list(compress(agreement, opposing))


def like_groups(directions: Mapping[str, Floats]) -> list[list[str]]:
    """Return the groups of sensors whose running directions are much more alike than is usual.

    Sensors with one hidden aim are alike, which is the cue of FoolsGold (Fung et al. 2020), but so are honest
    neighbours. So a group is not left out: it shares one vote, and colluding gains nothing over attacking alone. Each
    member must be like every other (complete linkage), or one attacker could chain unlike sensors into a group.
    """
    if len(directions) < _FEWEST_FOR_COLLUSION:
        return []
    table = cosines(np.stack(list(directions.values())))
    np.fill_diagonal(table, -1)
    tree = linkage(np.maximum(1 - table[np.triu_indices(len(table), 1)], 0), "complete")
    group_of = fcluster(tree, 1 - _outlier_bound(table.max(axis=1), _LEAST_LIKENESS), "distance")
    groups = (list(compress(directions, group_of == number)) for number in dict.fromkeys(group_of))
    return [group for group in groups if len(group) > 1]


def _outlier_bound(values: Floats, least: float) -> float:
    """Return median + max(least, 4 MAD / 0.6745). A test against it thus widens where sites differ much."""
    median = float(np.median(values))
    return median + max(least, _DEVIATIONS * float(np.median(np.abs(values - median))) / _NORMAL_MAD)


@dataclass(frozen=True)
class Outliers:
    """What a comparison of the sensors' class means found."""

    outlying: dict[str, Flags]
    """For each sensor, the labels whose mean lies far from those of the other holders."""
    mislabelling: list[str]
    """The sensors most of whose examples look like another label's."""


def find_outlying_means(payloads: Mapping[str, Payload], spaces: Sequence[str]) -> Outliers:
    """Compare each sensor's class means with the median of the label's holders, in each of `spaces`.

    Each holder has one vote, whatever count it claims. A label with too few holders for a majority is not judged.
    """
    counts = np.stack([each.counts for each in payloads.values()])
    held = counts > 0
    judged = held & (held.sum(axis=0) >= FEWEST_FOR_A_MAJORITY)
    outlying, misplaced = np.zeros_like(held), judged & bool(spaces)
    for name in spaces if judged.any() else ():
        means, deviations = (
            np.stack([each.tensors[f"{name}.{part}"] for each in payloads.values()]).astype(np.float64)
            for part in ("means", "deviations")
        )
        variances = np.median(deviations[held.any(axis=1)] ** 2, axis=0)
        scale = variances + _RIDGE * variances.mean() + 1e-12
        points = means / np.sqrt(scale)
        labels = np.flatnonzero(judged.any(axis=0))
        centres = np.stack([np.median(points[held[:, label], label], axis=0) for label in labels])
        for place, label in enumerate(labels):
            holders = held[:, label]
            squares = ((points[holders, label, None] - centres) ** 2).sum(axis=2)
            own, by_chance = squares[:, place], (variances / scale).sum() / counts[holders, label]
            outlying[holders, label] |= own > _FARTHEST**2 * np.maximum(np.median(own), by_chance)
            misplaced[holders, label] &= (squares.argmin(axis=1) != place) & (own > np.median(own))
    mislabelling = 2 * (counts * misplaced).sum(axis=1) > (counts * judged).sum(axis=1)
    names = list(payloads)
    return Outliers(dict(zip(names, outlying, strict=True)), [names[i] for i in np.flatnonzero(mislabelling)])


def bounded_means(means: Floats, held: Flags, variances: Floats) -> Floats:
    """Return the (sensors, labels, size) means, each clipped to a ball around the median of its label's holders.

    `held` is (sensors, labels), and `variances` (size,) sets the metric. However few its holders, no mean may lie so
    far from the other classes that distances lose their precision.
    """
    scale = np.sqrt(variances + _RIDGE * variances.mean() + 1e-12)
    points = means / scale
    centres = {
        label: np.median(points[holders, label], axis=0) for label, holders in enumerate(held.T) if holders.any()
    }
    middle = np.median(list(centres.values()), axis=0)
    for label, centre in centres.items():
        own = points[held[:, label], label]
        if len(own) >= FEWEST_FOR_A_MAJORITY:
            own = _clipped_to_ball(own, centre, _MEAN_LEEWAY * float(np.median(np.linalg.norm(own - centre, axis=1))))
        points[held[:, label], label] = _clipped_to_ball(own, middle, _WIDEST * np.sqrt(len(scale)))
    return points * scale


def bounded_covariance(covariances: Floats, weights: Floats) -> Floats:
    """Return the weighted mean of (sensors, size, size) covariances, in no direction much wider than their median.

    One wide direction is enough to hide an unknown emitter. After whitening by the median covariance, a minority's wide
    directions stand out as eigenvectors, whose eigenvalues are clipped.
    """
    values, vectors = np.linalg.eigh(np.median(covariances, axis=0).astype(np.float64))
    values = np.maximum(values, 0)
    scales = np.sqrt(values + _RIDGE * values.mean() + 1e-12)
    root, whitener = vectors * scales, vectors / scales
    diagonal = np.linalg.norm(root, axis=1)
    totals = np.array([np.linalg.norm(each / np.outer(diagonal, diagonal)) for each in covariances])
    factors = np.minimum(_FARTHEST * np.median(totals) / np.maximum(totals, 1e-30), 1)
    mean = np.einsum("s,sij->ij", factors * weights / weights.sum(), covariances)
    widths, directions = np.linalg.eigh(whitener.T @ mean @ whitener)
    probes = (whitener @ directions).astype(np.float32)
    usual = np.median([((each @ probes) * probes).sum(axis=0) for each in covariances], axis=0)
    half = root @ (directions * np.sqrt(np.clip(widths, 0, _VARIANCE_LEEWAY * np.maximum(usual, 0) + _SLACK)))
    return half @ half.T


def _clipped_to_ball(points: Floats, centre: Floats, radius: float) -> Floats:
    lengths = np.linalg.norm(points - centre, axis=1, keepdims=True)
    return centre + (points - centre) * np.minimum(radius / np.maximum(lengths, 1e-30), 1)
