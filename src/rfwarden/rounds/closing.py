"""The closing rounds, which give a frozen network its gallery and thresholds: each sensor's part, and their sum."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rfwarden.core.arrays import Integers, Tensors
from rfwarden.core.messages import Task
from rfwarden.model.gallery import EMBEDDING_SHARE, Evidence, Features, Gallery
from rfwarden.model.model import Blueprint
from rfwarden.model.space import class_statistics, new_space
from rfwarden.updates.averaging import capped_counts
from rfwarden.updates.payload import Payload, Shapes

_NOVELTY_EDGES = np.geomspace(1 / 256, 256, 513)
# The least, the default where nothing was held out, and the most. No sensor can switch rejection off.
_BY_SPREAD = (1.3, 3.0, 6.0)
_THRESHOLDS = {Evidence.BOTH: _BY_SPREAD, Evidence.SIGNATURE: _BY_SPREAD, Evidence.NETWORK: (0.01, 0.5, 100.0)}


def answer_shapes(task: Task, blueprint: Blueprint, evidence: Sequence[Evidence]) -> Shapes:
    labels, sizes = len(blueprint.labels), blueprint.space_sizes
    if task is Task.STATISTICS:
        means = {f"{name}.means": (labels, size) for name, size in sizes.items()}
        return means | {f"{name}.covariance": (size, size) for name, size in sizes.items()}
    if task is Task.SPREADS:
        return dict.fromkeys(sizes, (labels,))
    return {kind.value: (len(_NOVELTY_EDGES) - 1,) for kind in evidence}


def local_statistics(features: Features, labels: Integers, blueprint: Blueprint) -> Tensors:
    content: Tensors = {}
    for name in blueprint.space_sizes:
        statistics = class_statistics(getattr(features, name), labels, len(blueprint.labels))
        content[f"{name}.means"], content[f"{name}.covariance"] = statistics
    return content


def pooled_gallery(payloads: Sequence[Payload], blueprint: Blueprint, alpha: float) -> Gallery:
    """The gallery that one sensor with everyone's examples would find, but for its spreads."""
    counts = capped_counts(payloads)
    spaces = {}
    for name in blueprint.space_sizes:
        local = np.stack([payload.tensors[f"{name}.means"] for payload in payloads]).astype(np.float64)
        means = np.einsum("sl,slf->lf", counts / counts.sum(axis=0), local)
        apart = ((local - means) * np.sqrt(counts)[..., None]).reshape(-1, means.shape[1])
        within = sum(
            total * p.tensors[f"{name}.covariance"] for total, p in zip(counts.sum(axis=1), payloads, strict=True)
        )
        # What a sensor calls a covariance may not be one.
        values, vectors = np.linalg.eigh((within + apart.T @ apart) / counts.sum())
        covariance = (vectors * np.maximum(values, 0)) @ vectors.T
        spaces[name] = new_space(means, covariance, blueprint.leading(name))
    labels = len(blueprint.labels)
    return Gallery(
        np.arange(labels),
        alpha * np.eye(labels, dtype=np.float32),
        spaces,
        np.zeros(labels),
        np.full(labels, EMBEDDING_SHARE),
    )


def local_spreads(features: Features, labels: Integers, gallery: Gallery) -> Tensors:
    """Each label's mean log distance from its own mean."""
    rows = len(gallery.row_labels)
    content: Tensors = {}
    for name, space in gallery.spaces.items():
        own = space.distances(getattr(features, name))[np.arange(len(labels)), labels]
        content[name] = np.bincount(labels, np.log(own), rows) / np.maximum(np.bincount(labels, minlength=rows), 1)
    return content


def with_pooled_spreads(gallery: Gallery, payloads: Sequence[Payload]) -> Gallery:
    counts = capped_counts(payloads)
    spaces = {}
    for name, space in gallery.spaces.items():
        logs = (counts * [payload.tensors[name] for payload in payloads]).sum(axis=0) / counts.sum(axis=0)
        # Whitened examples lie about sqrt(size) from their mean, and the extra weights add under 200 to the size.
        spaces[name] = space.with_spreads(np.exp(np.clip(logs, 0, np.log(2 * np.sqrt(len(space.covariance) + 200)))))
    return replace(gallery, spaces=spaces)


def local_scores(features: Features, labels: Integers, gallery: Gallery) -> Tensors:
    """For each kind of evidence, the share of the examples at each novelty."""
    content: Tensors = {}
    for evidence in gallery.evidence:
        novelty = np.clip(gallery.compare(features, evidence)[1], _NOVELTY_EDGES[0], _NOVELTY_EDGES[-1])
        content[evidence.value] = np.histogram(novelty, _NOVELTY_EDGES)[0] / max(len(labels), 1)
    return content


def pooled_threshold(
    payloads: Sequence[Payload], evidence: Evidence, wrong_rejections: float
) -> tuple[float, float | None]:
    """The novelty that this share of held-out examples exceeds, within bounds, and the share that does exceed it."""
    least, default, most = _THRESHOLDS[evidence]
    histogram = np.zeros(len(_NOVELTY_EDGES) - 1)
    for payload, weight in zip(payloads, capped_counts(payloads).sum(axis=1) if payloads else [], strict=True):
        shares = np.maximum(payload.tensors[evidence.value], 0)
        histogram += weight * shares / max(shares.sum(), 1e-9)
    if not histogram.any():
        return default, None
    below = np.concatenate(([0], np.cumsum(histogram))) / histogram.sum()
    threshold = float(np.clip(_NOVELTY_EDGES[np.searchsorted(below, 1 - wrong_rejections - 1e-9)], least, most))
    return threshold, float(np.clip(1 - np.interp(threshold, _NOVELTY_EDGES, below), 0, 1))
