"""What claimed example counts are worth. They cannot be checked."""
# MERGED updates.rules: The textbook rules for combining vectors (updates, size), of which up to `faulty` may be anything.
# MERGED updates.sketch: Short summaries of long vectors, with nearly the same lengths and angles.
# MERGED updates.screening: The default rule's filter: which sensors' whole updates are left out.
# MERGED updates.screening: Honest updates are nearly orthogonal, since each is mostly the noise of its own examples. So distance from the rest
# MERGED updates.screening: says little, and would single out a site with a rare class. Two things do tell: sensors that work toward one hidden aim
# MERGED updates.screening: are too like each other, and a sensor that undoes the training disagrees with all.
# MERGED rounds.vetting: Checking each sensor's class statistics against those of the other holders.

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rfwarden.core.arrays import Flags, Floats, Integers
from rfwarden.federated.payload import Payload

_CAP = 4  # times the median claim
FEWEST_FOR_A_MAJORITY = 3


def capped(counts: Integers | Floats, cap: float = _CAP) -> Floats:
    """Counts (sensors,) or (sensors, labels), each cut to `cap` times the median among those who claim any."""
    result = counts.astype(np.float64)
    for column in result.reshape(len(result), -1).T:
        held = np.sort(column[column > 0])
        if len(held):
            np.minimum(column, cap * held[(len(held) - 1) // 2], out=column)
    return result


def sizes(counts: Integers | Floats, cap: float = _CAP) -> Floats:
    """(sensors,) capped totals of (sensors, labels). A label that nobody else holds does not get round the cap."""
    return capped(capped(counts).sum(axis=1), cap)


def krum(vectors: Floats, faulty: int, keep: int) -> Integers:
    """The `keep` vectors with the least summed squared distance to their n - f - 2 nearest (Blanchard et al. 2017)."""
    products = np.zeros((len(vectors),) * 2)
    for piece in np.array_split(vectors, 16, axis=1):  # in float64, or one huge vector would drown the others
        wide = piece.astype(np.float64)
        products += wide @ wide.T
    squares = np.diag(products)[:, None] - 2 * products + np.diag(products)
    nearest = np.sort(squares, axis=1)[:, 1 : max(len(vectors) - faulty - 2, 1) + 1]
    return np.argsort(nearest.sum(axis=1), kind="stable")[:keep]


def trimmed_mean(vectors: Floats, faulty: int) -> Floats:
    """Each coordinate's mean without its `faulty` highest and lowest values. Cut to the most, it is the median."""
    cut = min(faulty, (len(vectors) - 1) // 2)
    return np.sort(vectors, axis=0)[cut : len(vectors) - cut].mean(axis=0)


_LENGTH = 16_384  # a cosine is then right to about 0.008


class Sketcher:
    """A count sketch (Charikar et al. 2002). Whoever knows the seed can make a change that the sketch misses."""

    def __init__(self, size: int, seed: int) -> None:
        self._signs = np.random.default_rng(seed).choice(np.array([-1, 1], np.float32), size)

    def __call__(self, vector: Floats) -> Floats:
        length = min(_LENGTH, len(vector))
        return np.pad(vector * self._signs, (0, -len(vector) % length)).reshape(-1, length).sum(axis=0)


def cosines(vectors: Floats) -> Floats:
    """(n, n), and zero with a vector of no length."""
    wide = vectors.astype(np.float64)
    units = wide / np.maximum(np.linalg.norm(wide, axis=1, keepdims=True), 1e-30)
    return units @ units.T


COLLUDING = "its updates are too like another sensor's"
OPPOSING = "its updates oppose the other sensors'"
_DEVIATIONS = 4
_NORMAL_MAD = 0.6745
_LEAST_LIKENESS = 0.15  # above the usual cosine with the most similar sensor
_LEAST_OPPOSITION = 0.06  # below the usual agreement
_FEWEST_FOR_COLLUSION = 5  # so that a pair is a minority


def agreements(sketches: Mapping[str, Floats]) -> dict[str, float]:
    """Each update's median cosine with the others of its round."""
    if len(sketches) < FEWEST_FOR_A_MAJORITY:
        return {}
    table = cosines(np.stack(list(sketches.values())))
    return {name: float(np.median(np.delete(table[index], index))) for index, name in enumerate(sketches)}


def suspects(directions: Mapping[str, Floats], agreement: Mapping[str, float]) -> dict[str, str]:
    """From running means of each sensor's direction and agreement. Either test marks fewer than half."""
    found: dict[str, str] = {}
    if agreement:
        values = np.array(list(agreement.values()))
        opposing = _far_above(-values, _LEAST_OPPOSITION) & (values < -_LEAST_OPPOSITION / 2)
        found |= {name: OPPOSING for name, flag in zip(agreement, opposing, strict=True) if flag}
    if len(directions) >= _FEWEST_FOR_COLLUSION:
        likeness = np.sort(cosines(np.stack(list(directions.values()))), axis=1)[:, -2]
        colluding = _far_above(likeness, _LEAST_LIKENESS)
        found |= {name: COLLUDING for name, flag in zip(directions, colluding, strict=True) if flag}
    return found


def _far_above(values: Floats, least: float) -> Flags:
    """Where sites differ much, so do their figures, and the test widens by itself."""
    excess = values - np.median(values)
    return excess > max(least, _DEVIATIONS * float(np.median(np.abs(excess))) / _NORMAL_MAD)


_FARTHEST = 3.0  # times the usual distance of a holder's mean
_RIDGE = 0.25  # of the mean variance, as in the gallery's distances
_VARIANCE_LEEWAY = 1.5  # on the median sensor's variance
_SLACK = 0.25  # of the median's variance with its ridge
_MEAN_LEEWAY = 1.25
_WIDEST = 100  # times the distance of an example from its mean


@dataclass(frozen=True)
class Findings:
    outlying: dict[str, Flags]
    """For each sensor, the labels whose mean lies far from those of the other holders."""
    mislabelling: list[str]
    """The sensors most of whose examples look like another label's."""


def find_outlying_means(payloads: Mapping[str, Payload], spaces: Sequence[str]) -> Findings:
    """Each holder has one vote, whatever count it claims."""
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
    return Findings(dict(zip(names, outlying, strict=True)), [names[i] for i in np.flatnonzero(mislabelling)])


def bounded_means(means: Floats, held: Flags, variances: Floats) -> Floats:
    """(sensors, labels, size), each pulled in to the usual distance from the median of its label's holders.

    Whatever its holders, no mean may lie so far from the other classes that distances lose their precision.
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
            own = _pulled_in(own, centre, _MEAN_LEEWAY * float(np.median(np.linalg.norm(own - centre, axis=1))))
        points[held[:, label], label] = _pulled_in(own, middle, _WIDEST * np.sqrt(len(scale)))
    return points * scale


def bounded_covariance(covariances: Floats, weights: Floats) -> Floats:
    """The weighted mean of (sensors, size, size), but in no direction much wider than at the median sensor.

    One wide direction is enough to hide a stranger. Seen against the median, a minority's stand out as eigenvectors.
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


def _pulled_in(points: Floats, centre: Floats, radius: float) -> Floats:
    lengths = np.linalg.norm(points - centre, axis=1, keepdims=True)
    return centre + (points - centre) * np.minimum(radius / np.maximum(lengths, 1e-30), 1)
