"""A sensor's closing statistics, a piece of its examples at a time, so that memory does not grow with them."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from rfwarden.core.arrays import Floats, Integers, Tensors
from rfwarden.model.gallery import Features, Gallery
from rfwarden.rounds.statistics import local_spreads
from rfwarden.rounds.thresholds import local_scores

_PIECE = 1024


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
    """As `features.take(rows)`, for `local_statistics`, which reads slices."""
    arrays = features.logits, features.embedding, features.signature
    return Features(*(cast(Floats, _Rows(array, rows)) for array in arrays))


def piecewise_spreads(features: Features, rows: Integers, labels: Integers, gallery: Gallery) -> Tensors:
    """`labels` are those of `rows`."""
    size = len(gallery.row_labels)
    total: Tensors = {}
    counts = np.maximum(np.bincount(labels, minlength=size), 1)
    for piece in _pieces(rows):
        shares = np.bincount(labels[piece], minlength=size) / counts
        total = _added(total, local_spreads(features.take(rows[piece]), labels[piece], gallery), shares)
    return total


def piecewise_scores(features: Features, rows: Integers, gallery: Gallery) -> Tensors:
    total: Tensors = {}
    for piece in _pieces(rows):
        total = _added(total, local_scores(features.take(rows[piece]), gallery), len(rows[piece]) / max(len(rows), 1))
    return total


def _pieces(rows: Integers) -> list[slice]:
    return [slice(first, first + _PIECE) for first in range(0, max(len(rows), 1), _PIECE)]


def _added(total: Tensors, part: Tensors, share: Floats | float) -> Tensors:
    return {name: total.get(name, 0) + share * values for name, values in part.items()}
