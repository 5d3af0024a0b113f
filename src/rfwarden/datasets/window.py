"""One window of a research data set, as a recording."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rfwarden.core.errors import InputError
from rfwarden.datasets.torch_file import AGAIN
from rfwarden.recordings import Recording
from rfwarden.recordings.sample_types import MAX_MAGNITUDE

NOISE = "noise"
"""The label of a window with no drone in it."""

Planes = Callable[[int], NDArray[Any]]
"""From a window's number to its I and Q, (2, samples)."""


@dataclass(frozen=True, kw_only=True)
class Window(Recording):
    """Its one segment counts bytes as if the window were a cf32 file of its own."""

    planes: Planes = field(compare=False, repr=False)
    number: int
    snr_db: float
    """As the set states it: over the whole band."""

    def blocks(self, block_samples: int = 1 << 18) -> Iterator[NDArray[Any]]:
        first = self.segments[0].start_byte // self.sample_type.sample_bytes
        planes = self.planes(self.number)[:, first : first + self.samples]
        if not np.abs(planes).max() <= np.float64(MAX_MAGNITUDE):
            cause = f"window {self.number} has a sample that is NaN, infinite or far too large"
            raise InputError(self.path, cause, AGAIN)
        for start in range(0, self.samples, block_samples):
            yield np.array(planes[:, start : start + block_samples].T, np.float32, order="C").view(np.complex64)[:, 0]
