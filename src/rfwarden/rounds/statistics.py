"""Class statistics under a frozen network: each sensor's part, and their sum."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rfwarden.core.arrays import Floats, Integers, Tensors
from rfwarden.model.gallery import EMBEDDING_SHARE, Features, Gallery
from rfwarden.model.model import Blueprint
from rfwarden.model.space import Space, class_statistics, new_space
from rfwarden.rounds.vetting import bounded_covariance, bounded_means
from rfwarden.updates.counts import FEWEST_FOR_A_MAJORITY, capped, sizes
from rfwarden.updates.payload import Payload

_HEAD_RIDGE = 0.05  # of the mean variance within a class
_VETTED_CAP = 1.5  # times the median count


def local_statistics(features: Features, labels: Integers, blueprint: Blueprint) -> tuple[Tensors, Floats]:
    """Means and deviations, and the correlations above the diagonal, which bear rounding better than covariances."""
    content: Tensors = {}
    correlations = [np.zeros(0)]
    for name, size in blueprint.space_sizes.items():
        content[f"{name}.means"], covariance = class_statistics(getattr(features, name), labels, len(blueprint.labels))
        content[f"{name}.deviations"] = deviations = np.sqrt(np.diag(covariance))
        correlations.append(
            (covariance / np.maximum(np.outer(deviations, deviations), 1e-20))[np.triu_indices(size, 1)]
        )
    return content, np.concatenate(correlations)


def pooled_space(payloads: Sequence[Payload], blueprint: Blueprint, name: str, vetted: bool) -> Space:
    """The space that one sensor with everyone's examples would find, but for its spreads."""
    payloads = [each for each in payloads if each.counts.any()]
    claimed = np.stack([each.counts for each in payloads])
    local: Floats = np.stack([each.tensors[f"{name}.means"] for each in payloads]).astype(np.float64)
    counts, vetted = capped(claimed), vetted and len(payloads) >= FEWEST_FOR_A_MAJORITY
    if vetted:
        variances = np.median([each.tensors[f"{name}.deviations"].astype(np.float64) ** 2 for each in payloads], axis=0)
        counts, local = capped(claimed, _VETTED_CAP), bounded_means(local, claimed > 0, variances)
    means = np.einsum("sl,slf->lf", counts / np.maximum(counts.sum(axis=0), 1), local)
    covariances = np.empty((len(payloads), means.shape[1], means.shape[1]), np.float32)
    for covariance, payload, own, weights in zip(covariances, payloads, local, counts, strict=True):
        apart = (own - means) * np.sqrt(weights / weights.sum())[:, None]
        covariance[:] = _within(payload, blueprint, name) + apart.T @ apart
    if vetted:
        return new_space(means, bounded_covariance(covariances, sizes(claimed, _VETTED_CAP)), blueprint.leading(name))
    # What a sensor calls a covariance may not be one.
    values, vectors = np.linalg.eigh(np.einsum("s,sij->ij", counts.sum(axis=1) / counts.sum(), covariances))
    return new_space(means, (vectors * np.maximum(values, 0)) @ vectors.T, blueprint.leading(name))


def _within(payload: Payload, blueprint: Blueprint, name: str) -> Floats:
    first = 0
    for other, size in blueprint.space_sizes.items():
        if other == name:
            break
        first += size * (size - 1) // 2
    upper = np.zeros((size, size))
    upper[np.triu_indices(size, 1)] = payload.bulk[first : first + size * (size - 1) // 2].clip(-1, 1)
    deviations = payload.tensors[f"{name}.deviations"].astype(np.float64)
    return (upper + upper.T + np.eye(size)) * np.outer(deviations, deviations)


def gallery_of(spaces: dict[str, Space], labels: int, alpha: float) -> Gallery:
    anchors = alpha * np.eye(labels, dtype=np.float32)
    return Gallery(np.arange(labels), anchors, spaces, np.zeros(labels), np.full(labels, EMBEDDING_SHARE))


def fitted_head(embedding: Space, alpha: float) -> Tensors:
    """The linear head that brings each class nearest to its anchor, by least squares with all classes alike.

    It needs only the pooled statistics, so it does not matter which sensor holds which labels.
    """
    labels, size = embedding.means.shape
    centre = embedding.means.mean(axis=0, dtype=np.float64)
    apart = embedding.means - centre
    total = embedding.covariance + apart.T @ apart / labels
    ridge = _HEAD_RIDGE * np.trace(embedding.covariance) / size + 1e-6 * np.trace(total) / size + 1e-10
    weight = np.linalg.solve(total + ridge * np.eye(size), apart.T * alpha / labels).T
    return {
        "head.weight": weight.astype(np.float32),
        "head.bias": (alpha / labels - weight @ centre).astype(np.float32),
    }


def local_spreads(features: Features, labels: Integers, gallery: Gallery) -> Tensors:
    """Each label's mean log distance from its own mean."""
    rows = len(gallery.row_labels)
    content: Tensors = {}
    for name, space in gallery.spaces.items():
        own = space.distances(getattr(features, name))[np.arange(len(labels)), labels]
        content[name] = np.bincount(labels, np.log(own), rows) / np.maximum(np.bincount(labels, minlength=rows), 1)
    return content


def with_pooled_spreads(gallery: Gallery, payloads: Sequence[Payload], vetted: bool) -> Gallery:
    """If `vetted`, a label with enough holders takes the median of their spreads."""
    counts = capped(np.stack([each.counts for each in payloads]))
    spaces = {}
    for name, space in gallery.spaces.items():
        claims = np.stack([each.tensors[name] for each in payloads])
        logs = (counts * claims).sum(axis=0) / counts.sum(axis=0)
        for label, holders in enumerate(counts.T > 0):
            if vetted and holders.sum() >= FEWEST_FOR_A_MAJORITY:
                logs[label] = np.median(claims[holders, label])
        # Whitened examples lie about sqrt(size) from their mean, and the extra weights add under 200 to the size.
        spaces[name] = space.with_spreads(np.exp(np.clip(logs, 0, np.log(2 * np.sqrt(len(space.covariance) + 200)))))
    return replace(gallery, spaces=spaces)
