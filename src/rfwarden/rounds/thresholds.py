"""The novelty above which a burst is unknown: each sensor's histogram of held-out examples, and their sum."""

from collections.abc import Sequence

import numpy as np

from rfwarden.core.arrays import Floats, Tensors
from rfwarden.model.gallery import Evidence, Features, Gallery
from rfwarden.updates.counts import FEWEST_FOR_A_MAJORITY, sizes
from rfwarden.updates.payload import Payload

BINS = 512
_EDGES = np.geomspace(1 / 256, 256, BINS + 1)
# The least, the default where nothing was held out, and the most. No sensor can switch rejection off.
_BY_SPREAD = (1.3, 3.0, 6.0)
_LIMITS = {Evidence.BOTH: _BY_SPREAD, Evidence.SIGNATURE: _BY_SPREAD, Evidence.NETWORK: (0.01, 0.5, 100.0)}
_LEEWAY = 1.15  # around the threshold that the median sensor would choose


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
    below = np.average(each_below, axis=0, weights=sizes(np.stack([each.counts for each in payloads])))
    threshold = _quantile(below, wrong_rejections)
    if vetted and len(payloads) >= FEWEST_FOR_A_MAJORITY:
        usual = float(np.median([_quantile(own, wrong_rejections) for own in each_below]))
        threshold = min(max(threshold, usual / _LEEWAY), usual * _LEEWAY)
    threshold = min(max(threshold, least), most)
    return threshold, float(np.clip(1 - np.interp(threshold, _EDGES, below), 0, 1))


def _quantile(below: Floats, above: float) -> float:
    return float(_EDGES[np.searchsorted(below, 1 - above - 1e-9)])
