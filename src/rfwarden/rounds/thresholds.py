"""The novelty above which a burst is unknown: each sensor's histogram of held-out examples, and their sum."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from rfwarden.core.arrays import Floats, Integers, Tensors
from rfwarden.model.gallery import Evidence, Features, Gallery
from rfwarden.updates.counts import FEWEST_FOR_A_MAJORITY, sizes
from rfwarden.updates.payload import Payload

BINS = 512
PRIVATE_BINS = 16  # each has noise of its own
_EDGES = np.geomspace(1 / 256, 256, BINS + 1)
# The least, the default where nothing was held out, and the most. No sensor can switch rejection off.
_BY_SPREAD = (1.3, 3.0, 6.0)
_LIMITS = {Evidence.BOTH: _BY_SPREAD, Evidence.SIGNATURE: _BY_SPREAD, Evidence.NETWORK: (0.01, 0.5, 100.0)}
_OUTLYING = 1.3
_LEEWAY = 1.1  # around the threshold that the median sensor would choose
_CLEAR = 4  # deviations of one bin's noise


def local_scores(features: Features, gallery: Gallery) -> Tensors:
    """For each kind of evidence, the share of the examples at each novelty."""
    content: Tensors = {}
    for evidence in gallery.evidence:
        novelty = np.clip(gallery.compare(features, evidence)[1], _EDGES[0], _EDGES[-1])
        content[evidence.value] = np.histogram(novelty, _EDGES)[0] / max(len(novelty), 1)
    return content


def pooled_threshold(
    payloads: Sequence[Payload], evidence: Evidence, wrong_rejections: float, vetted: bool
) -> tuple[float, float | None]:
    """The novelty that this share of held-out examples exceeds, within bounds, and the share that does exceed it.

    A few sensors could own the whole tail, so if `vetted` it stays near the median of the sensors' own thresholds.
    """
    least, default, most = _LIMITS[evidence]
    payloads = [each for each in payloads if each.counts.any() and each.tensors[evidence.value].max() > 0]
    if not payloads:
        return default, None
    sums = np.cumsum([np.maximum(each.tensors[evidence.value], 0) for each in payloads], axis=1, dtype=np.float64)
    each_below = np.pad(sums / sums[:, -1:], ((0, 0), (1, 0)))
    weights, bounds = sizes(np.stack([each.counts for each in payloads])), (0.0, np.inf)
    if vetted and len(payloads) >= FEWEST_FOR_A_MAJORITY:
        own = np.array([_quantile(each, wrong_rejections) for each in each_below])
        near = np.abs(np.log(own / np.quantile(own, 0.5, method="lower"))) <= np.log(_OUTLYING)
        weights, bounds = weights * near, (np.median(own[near]) / _LEEWAY, np.median(own[near]) * _LEEWAY)
    below = np.average(each_below, axis=0, weights=weights)
    threshold = float(np.clip(_quantile(below, wrong_rejections), *bounds))
    threshold = min(max(threshold, least), most)
    return threshold, float(np.clip(1 - np.interp(threshold, _EDGES, below), 0, 1))


def private_bins(novelty: Floats, evidence: Evidence) -> Integers:
    return np.digitize(novelty, _private_edges(evidence)[1:-1])


def private_threshold(
    histogram: Floats, noise: float, units: float, evidence: Evidence, wrong_rejections: float
) -> float:
    """From a histogram with this deviation in each bin. The tail is lost in noise, so a log-normal curve is fitted."""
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
