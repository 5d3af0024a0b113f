"""Checking each sensor's class statistics against those of the other holders."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rfwarden.core.arrays import Flags, Floats
from rfwarden.updates.counts import FEWEST_FOR_A_MAJORITY
from rfwarden.updates.payload import Payload

_FARTHEST = 3.0  # times the usual distance of a holder's mean
_RIDGE = 0.25  # of the mean variance, as in the gallery's distances
_LEEWAY = 1.5  # on the median sensor's variance
_SLACK = 0.25  # of the median's variance with its ridge
_MEAN_LEEWAY = 1.25
_WIDEST = 100  # times the distance of an example from its mean


@dataclass(frozen=True)
class Findings:
    outlying: dict[str, Flags]
    """For each sensor, the labels whose mean lies far from those of the other holders."""
    mislabelling: list[str]
    """The sensors most of whose examples look like another label's."""


def vet_means(payloads: Mapping[str, Payload], spaces: Sequence[str]) -> Findings:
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
    half = root @ (directions * np.sqrt(np.clip(widths, 0, _LEEWAY * np.maximum(usual, 0) + _SLACK)))
    return half @ half.T


def _pulled_in(points: Floats, centre: Floats, radius: float) -> Floats:
    lengths = np.linalg.norm(points - centre, axis=1, keepdims=True)
    return centre + (points - centre) * np.minimum(radius / np.maximum(lengths, 1e-30), 1)
