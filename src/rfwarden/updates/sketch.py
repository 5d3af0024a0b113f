"""Short summaries of long vectors, with nearly the same lengths and angles."""

import numpy as np

from rfwarden.core.arrays import Floats

_LENGTH = 16_384  # a cosine is then right to about 0.008


class Sketcher:
    """A count sketch (Charikar et al. 2002). Whoever knows the seed can make a change that the sketch misses."""

    def __init__(self, size: int, seed: int) -> None:
        self._signs = np.random.default_rng(seed).choice(np.array([-1, 1], np.float32), size)

    def __call__(self, vector: Floats) -> Floats:
        length = min(_LENGTH, len(vector))
        return np.pad(vector * self._signs, (0, -len(vector) % length)).reshape(-1, length).sum(axis=0)


def cosines(vectors: Floats) -> Floats:
    """(n, n), and zero with a vector of no length."""
    wide = vectors.astype(np.float64)
    units = wide / np.maximum(np.linalg.norm(wide, axis=1, keepdims=True), 1e-30)
    return units @ units.T
