"""Class statistics under a frozen network: each sensor's part, and the coordinator's pooled estimate.

With n_sl examples of label l at sensor s, local means m_sl and local within-class covariances C_s:

    m_l = sum_s n_sl m_sl / sum_s n_sl
    C   = sum_s (n_s C_s + sum_l n_sl (m_sl - m_l) (m_sl - m_l)') / sum_s n_s

That is what one sensor with all the examples would find. A label's spread is the geometric mean of its examples'
Mahalanobis distances. A rejection threshold is a quantile of the novelty of held-out examples.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np
from scipy import special

from rfwarden.core.architecture import Architecture
from rfwarden.core.arrays import Floats, Integers, Tensors, digest
from rfwarden.dsp.features.front_end import ExampleSet
from rfwarden.federated.payload import Payload
from rfwarden.federated.robust import FEWEST_FOR_A_MAJORITY, bounded_covariance, bounded_means, capped, sizes
from rfwarden.model.gallery import Evidence, Features, Gallery
from rfwarden.model.mahalanobis import MahalanobisModel, class_statistics, unmeasured_model
from rfwarden.model.model import ModelSpec, for_sensing
from rfwarden.model.network import Network

_HEAD_RIDGE = 0.05  # of the mean variance within a class
_ROBUST_CAP = 1.5  # times the median count
BINS = 512
PRIVATE_BINS = 16  # each has noise of its own
_EDGES = np.geomspace(1 / 256, 256, BINS + 1)
# The least, the default where nothing was held out, and the most. No sensor can switch rejection off.
_BY_SPREAD = (1.3, 3.0, 6.0)
_LIMITS = {Evidence.BOTH: _BY_SPREAD, Evidence.FEATURES: _BY_SPREAD, Evidence.NETWORK: (0.01, 0.5, 100.0)}
_OUTLYING = 1.3  # a sensor whose threshold is further than this factor from the median is left out
_LEEWAY = 1.1  # around the threshold that the median sensor would choose
_CLEAR = 4  # deviations of one bin's noise
_PIECE = 1024  # examples at a time, so that memory does not grow with their number


class Networks:
    """Keeps the last network that was built, as sensors in one process ask for the same one in turn."""

    def __init__(self, architecture: Architecture, threads: int = 2) -> None:
        self._build = partial(Network, architecture, threads=threads)
        self._last: tuple[str, Network] | None = None

    def get(self, name: str, weights: Tensors) -> Network:
        if self._last is None or self._last[0] != name:
            self._last = name, self._build(weights)
        return self._last[1]


class Embedder:
    """Gives the features of fixed examples. The network below the head is run again only if its weights change."""

    def __init__(self, examples: ExampleSet, networks: Networks) -> None:
        self.examples = examples
        self._networks = networks
        self._last: tuple[str, Floats] | None = None

    def features(self, weights: Tensors) -> Features:
        weights, examples = for_sensing(weights), self.examples
        name = digest({name: value for name, value in weights.items() if not name.startswith("head.")})
        if self._last is None or self._last[0] != name:
            self._last = name, self._networks.get(name, weights).run(examples.images, examples.features)[1]
        embedding, head = self._last[1], weights["head.weight"]
        width = embedding.shape[1]
        logits = embedding @ head[:, :width].T + examples.features[:, : head.shape[1] - width] @ head[:, width:].T
        return Features(logits + weights["head.bias"], embedding, examples.features)

    def accuracy(self, weights: Tensors) -> float:
        """Return the accuracy of the network alone, whose nearest anchor is that of its highest output."""
        return float(np.mean(self.features(weights).logits.argmax(axis=1) == self.examples.labels))


def local_statistics(features: Features, labels: Integers, spec: ModelSpec) -> tuple[Tensors, Floats]:
    """Return a sensor's means and deviations, and its correlations above the diagonal as one vector.

    Correlations bear quantisation better than covariances do.
    """
    content: Tensors = {}
    correlations = [np.zeros(0)]
    for name, size in spec.space_sizes.items():
        content[f"{name}.means"], covariance = class_statistics(features.vectors(name), labels, len(spec.labels))
        content[f"{name}.deviations"] = deviations = np.sqrt(np.diag(covariance))
        correlations.append(
            (covariance / np.maximum(np.outer(deviations, deviations), 1e-20))[np.triu_indices(size, 1)]
        )
    return content, np.concatenate(correlations)


def pooled_space(payloads: Sequence[Payload], spec: ModelSpec, name: str, robust: bool) -> MahalanobisModel:
    """Return the pooled means and covariance of the space `name`. Its spreads are measured in a later round."""
    payloads = [each for each in payloads if each.counts.any()]
    claimed = np.stack([each.counts for each in payloads])
    local: Floats = np.stack([each.tensors[f"{name}.means"] for each in payloads]).astype(np.float64)
    counts, robust = capped(claimed), robust and len(payloads) >= FEWEST_FOR_A_MAJORITY
    if robust:
        variances = np.median([each.tensors[f"{name}.deviations"].astype(np.float64) ** 2 for each in payloads], axis=0)
        counts, local = capped(claimed, _ROBUST_CAP), bounded_means(local, claimed > 0, variances)
    means = np.einsum("sl,slf->lf", counts / np.maximum(counts.sum(axis=0), 1), local)
    covariances = np.empty((len(payloads), means.shape[1], means.shape[1]), np.float32)
    for covariance, payload, own, weights in zip(covariances, payloads, local, counts, strict=True):
        apart = (own - means) * np.sqrt(weights / weights.sum())[:, None]
        covariance[:] = _within_class_covariance(payload, spec, name) + apart.T @ apart
    if robust:
        return unmeasured_model(means, bounded_covariance(covariances, sizes(claimed, _ROBUST_CAP)), spec.leading(name))
    # What a sensor calls a covariance may not be one.
    values, vectors = np.linalg.eigh(np.einsum("s,sij->ij", counts.sum(axis=1) / counts.sum(), covariances))
    return unmeasured_model(means, (vectors * np.maximum(values, 0)) @ vectors.T, spec.leading(name))


def _within_class_covariance(payload: Payload, spec: ModelSpec, name: str) -> Floats:
    """Rebuild a sensor's (size, size) covariance from its deviations and correlations."""
    first = 0
    for other, size in spec.space_sizes.items():
        if other == name:
            break
        first += size * (size - 1) // 2
    upper = np.zeros((size, size))
    upper[np.triu_indices(size, 1)] = payload.delta[first : first + size * (size - 1) // 2].clip(-1, 1)
    deviations = payload.tensors[f"{name}.deviations"].astype(np.float64)
    return (upper + upper.T + np.eye(size)) * np.outer(deviations, deviations)


def fitted_head(embedding: MahalanobisModel, alpha: float) -> Tensors:
    """Return the linear head that brings each class nearest to its anchor: ridge regression, with equal classes.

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


def with_pooled_spreads(gallery: Gallery, payloads: Sequence[Payload], robust: bool) -> Gallery:
    """Return `gallery` with the mean of the sensors' log spreads or, if `robust`, the median of enough holders'."""
    counts = capped(np.stack([each.counts for each in payloads]))
    spreads = {}
    for name, space in gallery.spaces.items():
        claims = np.stack([each.tensors[name] for each in payloads])
        logs = (counts * claims).sum(axis=0) / counts.sum(axis=0)
        for label, holders in enumerate(counts.T > 0):
            if robust and holders.sum() >= FEWEST_FOR_A_MAJORITY:
                logs[label] = np.median(claims[holders, label])
        # Whitened examples lie about sqrt(size) from their mean, and the extra weights add under 200 to the size.
        spreads[name] = np.exp(np.clip(logs, 0, np.log(2 * np.sqrt(len(space.covariance) + 200))))
    return gallery.with_spreads(spreads)


def local_scores(features: Features, gallery: Gallery) -> Tensors:
    """Return, for each kind of evidence, a (BINS,) histogram of the examples' novelty that sums to one."""
    content: Tensors = {}
    for evidence in gallery.evidence:
        novelty = np.clip(gallery.compare(features, evidence)[1], _EDGES[0], _EDGES[-1])
        content[evidence.value] = np.histogram(novelty, _EDGES)[0] / max(len(novelty), 1)
    return content


def pooled_threshold(
    payloads: Sequence[Payload], evidence: Evidence, wrong_rejections: float, robust: bool
) -> tuple[float, float | None]:
    """Return the novelty that `wrong_rejections` of the held-out examples exceed, and the share that does exceed it.

    The two shares differ where the threshold meets its bounds. A few sensors could own the whole tail, so if `robust`
    it stays near the median of the sensors' own thresholds.
    """
    least, default, most = _LIMITS[evidence]
    payloads = [each for each in payloads if each.counts.any() and each.tensors[evidence.value].max() > 0]
    if not payloads:
        return default, None
    sums = np.cumsum([np.maximum(each.tensors[evidence.value], 0) for each in payloads], axis=1, dtype=np.float64)
    each_below = np.pad(sums / sums[:, -1:], ((0, 0), (1, 0)))
    weights, bounds = sizes(np.stack([each.counts for each in payloads])), (0.0, np.inf)
    if robust and len(payloads) >= FEWEST_FOR_A_MAJORITY:
        own = np.array([_quantile(each, wrong_rejections) for each in each_below])
        near = np.abs(np.log(own / np.quantile(own, 0.5, method="lower"))) <= np.log(_OUTLYING)
        weights, bounds = weights * near, (np.median(own[near]) / _LEEWAY, np.median(own[near]) * _LEEWAY)
    below = np.average(each_below, axis=0, weights=weights)
    threshold = float(np.clip(_quantile(below, wrong_rejections), *bounds))
    threshold = min(max(threshold, least), most)
    return threshold, float(np.clip(1 - np.interp(threshold, _EDGES, below), 0, 1))


def private_bins(novelty: Floats, evidence: Evidence) -> Integers:
    """Return the bin of each novelty in a private run's coarser histogram."""
    return np.digitize(novelty, _private_edges(evidence)[1:-1])


def private_threshold(
    histogram: Floats, noise: float, units: float, evidence: Evidence, wrong_rejections: float
) -> float:
    """Return the threshold from a histogram with noise of deviation `noise` in each bin.

    The tail is lost in the noise, so the quantile is that of a log-normal curve, fitted by least squares on a grid.
    """
    least, default, most = _LIMITS[evidence]
    if units < _CLEAR * noise:
        return default
    logs = np.log(_private_edges(evidence))
    middles, widths = np.meshgrid(np.linspace(logs[0], logs[-1], 200), np.geomspace(0.12, 1, 40))
    inner = special.ndtr((logs[1:-1] - middles[..., None]) / widths[..., None])
    misfit = ((units * np.diff(inner, prepend=0, append=1) - histogram) ** 2).sum(axis=2)
    best = np.unravel_index(misfit.argmin(), misfit.shape)
    threshold = np.exp(middles[best] - widths[best] * special.ndtri(wrong_rejections))
    return float(np.clip(threshold, least, most))


def _private_edges(evidence: Evidence) -> Floats:
    return np.geomspace(*((0.05, 5) if evidence is Evidence.NETWORK else (0.3, 5)), PRIVATE_BINS + 1)


def _quantile(below: Floats, above: float) -> float:
    return float(_EDGES[np.searchsorted(below, 1 - above - 1e-9)])


@dataclass(frozen=True)
class _Rows:
    """Stands for `array[rows]`, and reads only the slice that is asked for."""

    array: Floats
    rows: Integers

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.rows), *self.array.shape[1:]

    def __getitem__(self, piece: slice) -> Floats:
        return self.array[self.rows[piece]]


def picked(features: Features, rows: Integers) -> Features:
    """Return a lazy `features.take(rows)`, for `local_statistics`, which reads it in slices."""
    arrays = features.logits, features.embedding, features.measured
    return Features(*(cast(Floats, _Rows(array, rows)) for array in arrays))


def piecewise_spreads(features: Features, rows: Integers, labels: Integers, gallery: Gallery) -> Tensors:
    """Return `gallery.log_spreads` of these rows, computed a piece at a time. `labels` are those of `rows`."""
    size = len(gallery.prototype_labels)
    total: Tensors = {}
    counts = np.maximum(np.bincount(labels, minlength=size), 1)
    for piece in _pieces(rows):
        shares = np.bincount(labels[piece], minlength=size) / counts
        total = _added(total, gallery.log_spreads(features.take(rows[piece]), labels[piece]), shares)
    return total


def piecewise_scores(features: Features, rows: Integers, gallery: Gallery) -> Tensors:
    """Return `local_scores` of these rows, computed a piece at a time."""
    total: Tensors = {}
    for piece in _pieces(rows):
        total = _added(total, local_scores(features.take(rows[piece]), gallery), len(rows[piece]) / max(len(rows), 1))
    return total


def _pieces(rows: Integers) -> list[slice]:
    return [slice(first, first + _PIECE) for first in range(0, max(len(rows), 1), _PIECE)]


def _added(total: Tensors, part: Tensors, share: Floats | float) -> Tensors:
    return {name: total.get(name, 0) + share * values for name, values in part.items()}
