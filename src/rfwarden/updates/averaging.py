"""Weighted federated averaging."""

from collections.abc import Sequence

import numpy as np

from rfwarden.core.arrays import Floats, Tensors
from rfwarden.updates.payload import Payload

HEAD = ("head.weight", "head.bias")
_CAP = 4  # times the median claim: a count cannot be checked


def capped_counts(payloads: Sequence[Payload]) -> Floats:
    """(sensors, labels) claimed counts, each cut to a few times the median among that label's holders."""
    counts = np.array([payload.counts for payload in payloads], np.float64)
    for column in counts.T:
        held = np.sort(column[column > 0])
        if len(held):
            np.minimum(column, _CAP * held[(len(held) - 1) // 2], out=column)
    return counts


def federated_average(base: Tensors, payloads: Sequence[Payload]) -> Tensors:
    """Add the weighted mean of the sensors' changes to `base`. A head row is averaged among its label's holders."""
    counts = capped_counts(payloads)
    totals = counts.sum(axis=1)
    if not totals.any():
        return base
    totals = np.minimum(totals, _CAP * np.quantile(totals[totals > 0], 0.5, method="lower"))
    by_sensor = totals / totals.sum()
    by_label = counts / np.maximum(counts.sum(axis=0), 1)
    merged: Tensors = {}
    for name, value in base.items():
        changes = np.stack([payload.tensors[name] for payload in payloads])
        change = np.einsum("sl,sl...->l...", by_label, changes) if name in HEAD else np.tensordot(by_sensor, changes, 1)
        merged[name] = (value + change).astype(np.float32)
    return merged
