"""The textbook rules for combining vectors (updates, size), of which up to `faulty` may be anything."""

import numpy as np

from rfwarden.core.arrays import Floats, Integers


def krum(vectors: Floats, faulty: int, keep: int) -> Integers:
    """The `keep` vectors with the least summed squared distance to their n - f - 2 nearest (Blanchard et al. 2017)."""
    products = np.zeros((len(vectors),) * 2)
    for piece in np.array_split(vectors, 16, axis=1):  # in float64, or one huge vector would drown the others
        wide = piece.astype(np.float64)
        products += wide @ wide.T
    squares = np.diag(products)[:, None] - 2 * products + np.diag(products)
    nearest = np.sort(squares, axis=1)[:, 1 : max(len(vectors) - faulty - 2, 1) + 1]
    return np.argsort(nearest.sum(axis=1), kind="stable")[:keep]


def trimmed_mean(vectors: Floats, faulty: int) -> Floats:
    """Each coordinate's mean without its `faulty` highest and lowest values. Cut to the most, it is the median."""
    cut = min(faulty, (len(vectors) - 1) // 2)
    return np.sort(vectors, axis=0)[cut : len(vectors) - cut].mean(axis=0)
