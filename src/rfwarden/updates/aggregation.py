"""From the updates of a round to one change."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rfwarden.core.arrays import Floats, Integers
from rfwarden.core.mixes import allowed_faulty
from rfwarden.core.settings import Settings
from rfwarden.updates.counts import capped, sizes
from rfwarden.updates.layout import Layout
from rfwarden.updates.rules import krum, trimmed_mean

_FILTERED_CAP = 2  # times the median size, so that a fifth of the sensors cannot claim more than a third of the say


@dataclass(frozen=True)
class Contribution:
    counts: Integers | Floats
    """(labels,) as claimed."""
    change: Floats
    merit: float = 1.0
    """Its accuracy on the coordinator's recordings, where that is its weight."""
    freshness: float = 1.0
    """The factor on a change to an older model."""
    longest: float = np.inf
    """The rule `filtered` cuts the change to this length."""


def aggregate(contributions: Sequence[Contribution], layout: Layout, settings: Settings) -> Floats:
    """The change by the settings' rule. A head row is combined among its label's holders."""
    contributions = [each for each in contributions if each.counts.any()]
    if not contributions:
        return np.zeros(layout.size, np.float32)
    rule, faulty = settings.aggregation.rule, allowed_faulty(settings, len(contributions))
    changes, counts = (np.stack([getattr(each, name) for each in contributions]) for name in ("change", "counts"))
    factors = np.array([each.freshness for each in contributions], np.float32)
    if rule in ("median", "trimmed-mean"):
        changes *= factors[:, None]
        cut = len(changes) if rule == "median" else faulty
        change = trimmed_mean(changes, cut)
        for rows, holders in zip(layout.head_rows, counts.T > 0, strict=True):
            change[rows] = trimmed_mean(changes[:, rows][holders], cut) if holders.any() else 0
        return change
    by_sensor, by_label = _weights(counts, np.array([each.merit for each in contributions]), settings)
    if rule == "filtered":
        factors *= [min(each.longest / max(float(np.linalg.norm(each.change)), 1e-30), 1) for each in contributions]
    elif rule != "mean":
        chosen = krum(changes, faulty, 1 if rule == "krum" else max(len(changes) - faulty, 1))
        kept = np.isin(np.arange(len(changes)), chosen)
        by_sensor, by_label = by_sensor * kept, by_label * kept[:, None]
    change = (_shares(by_sensor) * factors) @ changes
    for rows, weights in zip(layout.head_rows, by_label.T, strict=True):
        change[rows] = (_shares(weights) * factors) @ changes[:, rows]
    return change


def through_edges(
    contributions: Mapping[str, Contribution], edge_of: Mapping[str, int], layout: Layout, settings: Settings
) -> tuple[Floats, int]:
    """Each edge applies the rule to its own sensors, and the cloud averages the edges. Also gives their number."""
    passed_on = []
    for edge in sorted({edge_of[sensor] for sensor in contributions}):
        own = [each for sensor, each in contributions.items() if edge_of[sensor] == edge]
        counts = capped(np.array([each.counts for each in own], np.float64)).sum(axis=0)
        passed_on.append(Contribution(counts, aggregate(own, layout, settings), sum(each.merit for each in own)))
    # Without validation every merit is one, so an edge's is its number of sensors.
    weights = "size" if settings.aggregation.weights == "size" else "performance"
    cloud = settings.changed(aggregation={"rule": "mean", "weights": weights})
    return aggregate(passed_on, layout, cloud), len(passed_on)


def _weights(counts: Integers, merits: Floats, settings: Settings) -> tuple[Floats, Floats]:
    """(sensors,) and (sensors, labels): eqs. 2, 6 and 11 of the FDL paper."""
    if settings.aggregation.weights == "size":
        totals = sizes(counts, _FILTERED_CAP) if settings.aggregation.rule == "filtered" else sizes(counts)
        return totals, capped(counts)
    return merits, merits[:, None] * (counts > 0)


def _shares(weights: Floats) -> Floats:
    return (weights / (weights.sum() or 1)).astype(np.float32)
