"""Carriers, steady or frequency-modulated."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from rfwarden.core.arrays import Floats, Samples


def phasor(cycles: Floats) -> Samples:
    """exp(2 pi j cycles) as complex64, several times faster than `np.exp`."""
    # Whole turns go first, while the precision is still there.
    angle = (cycles - np.rint(cycles)).astype(np.float32, copy=False)
    angle *= np.float32(2 * np.pi)
    samples = np.empty(angle.shape, np.complex64)
    samples.real = np.cos(angle)
    samples.imag = np.sin(angle)
    return samples


def tone(cycles_per_sample: float, count: int, first: int = 0) -> Samples:
    """Samples `first` to `first + count` of a unit carrier."""
    width = math.isqrt(count) + 1
    steps = np.arange(width, dtype=np.float64)
    coarse = phasor((first + steps * width) * cycles_per_sample)
    return np.outer(coarse, phasor(steps * cycles_per_sample)).ravel()[:count]


def frequency_modulate(cycles_per_sample: Iterable[Floats]) -> Iterator[Samples]:
    """A unit carrier whose phase is continuous from chunk to chunk."""
    phase = 0.0
    for chunk in cycles_per_sample:
        cycles = np.cumsum(chunk, dtype=np.float64)
        cycles += phase
        phase = cycles[-1] % 1
        yield phasor(cycles)
