"""Making and measuring power."""

import numpy as np
from scipy import fft

from rfwarden.core.arrays import Floats, Samples

# The share of power that defines occupied bandwidth in the ITU Radio Regulations, No. 1.153.
OCCUPIED_SHARE = 0.99


def gaussian_noise(rng: np.random.Generator, count: int) -> Samples:
    """Circular white noise of unit power, complex64."""
    # Box and Muller's method in single precision takes a third of the time of `rng.standard_normal`.
    words = rng.integers(1 << 64, size=count, dtype=np.uint64).view(np.uint32)
    radius, angle = words.astype(np.float32).reshape(2, count)
    radius = np.sqrt(-np.log((radius + 0.5) * 2.0**-32))
    angle *= 2 * np.pi * 2.0**-32
    samples = np.empty(count, np.complex64)
    np.multiply(np.cos(angle), radius, out=samples.real)
    np.multiply(np.sin(angle), radius, out=samples.imag)
    return samples


def mean_power(samples: Samples) -> float:
    return float(np.vdot(samples, samples).real) / max(len(samples), 1)


def unit_power(samples: Samples) -> Samples:
    """Silence stays silent."""
    return samples * (mean_power(samples) or 1.0) ** -0.5


def band_edges(spectrum: Floats) -> tuple[float, float]:
    """Edges of the occupied band, in cycles per sample, of a power spectrum in FFT order."""
    size = len(spectrum)
    below = np.concatenate([[0.0], np.cumsum(fft.fftshift(spectrum), dtype=np.float64)])
    tail = (1 - OCCUPIED_SHARE) / 2
    low, high = np.interp([tail, 1 - tail], below / below[-1], (np.arange(size + 1) - size // 2 - 0.5) / size)
    return float(low), float(high)


def occupied_band(samples: Samples, size: int = 1024) -> tuple[float, float]:
    """Edges of the band that holds 99% of the power, in cycles per sample, from half-overlapping segments."""
    size = min(size, len(samples))
    segments = np.lib.stride_tricks.sliding_window_view(samples, size)[:: size // 2]
    return band_edges((np.abs(fft.fft(segments * np.hanning(size).astype(np.float32))) ** 2).sum(axis=0))
