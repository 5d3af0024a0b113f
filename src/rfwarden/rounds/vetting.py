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


def bounded_covariances(covariances: Floats) -> Floats:
    """(sensors, size, size), changed in place so that none is much wider than the median sensor's.

    One wide direction is enough to hide a stranger, so the widest direction is bounded as well as their sum.
    """
    values, vectors = np.linalg.eigh(np.median(covariances, axis=0).astype(np.float64))
    values = np.maximum(values, 0)
    root = vectors * np.sqrt(values + _RIDGE * values.mean() + 1e-12)
    whitener = np.linalg.inv(root)
    variances = np.empty(covariances.shape[:2])
    for index, covariance in enumerate(covariances):
        variances[index], covariance[:] = np.linalg.eigh(whitener @ covariance @ whitener.T)
    variances = variances.clip(0, _LEEWAY * max(np.median(variances[:, -1]), 0))
    totals = variances.sum(axis=1)
    variances *= np.minimum(_LEEWAY * np.median(totals) / np.maximum(totals, 1e-30), 1)[:, None]
    for directions, widths in zip(covariances, variances, strict=True):
        half = root @ (directions * np.sqrt(widths))
        directions[:] = half @ half.T
    return covariances
