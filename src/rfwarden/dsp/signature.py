"""A burst's signature: measured features, none of them learned, in named parts of fixed size."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage

from rfwarden.core.arrays import Floats
from rfwarden.dsp.traces import Traces

# Timing is measured in seconds, from a Wi-Fi symbol's prefix to a weather sensor's repeat.
_SHORTEST_S, _LONGEST_S = 5e-7, 0.3
_ENVELOPE_LAGS = np.geomspace(_SHORTEST_S, _LONGEST_S, 225)
_FREQUENCY_LAGS = np.geomspace(_SHORTEST_S, 0.03, 81)
_REPEAT_LAGS = np.geomspace(1e-6, 3e-3, 49)
_RUN_BINS = 80
_RUN_RANGE_S = (2e-6, 0.03)


def _size(traces: Traces) -> Floats:
    """Logarithms of three bandwidths and of the duration."""
    half, most, nearly_all = np.log(traces.baseband.widths_hz)
    return np.array(
        [
            0.5 * nearly_all,
            0.25 * (half - nearly_all),
            0.5 * (most - nearly_all),
            0.5 * np.log(traces.baseband.duration_s),
        ]
    )


def _shape(traces: Traces) -> Floats:
    return np.sqrt(traces.baseband.density[16:48].reshape(16, 2).sum(axis=1))


def _amplitudes(traces: Traces) -> Floats:
    """The amplitude's distribution, and the kurtosis that the signal would have without the noise."""
    bins = np.minimum(traces.amplitude * np.float32(5 / traces.on_level), 7).astype(np.intp)
    noise = traces.baseband.noise_power
    fourth = float(traces.power @ traces.power) / len(traces.power)
    kurtosis = (fourth - 4 * noise * (1 - noise) - 2 * noise**2) / (1 - noise) ** 2
    return np.append(np.sqrt(np.bincount(bins, minlength=8) / len(bins)), np.log(np.clip(kurtosis, 0.7, 30)))


def _lines(traces: Traces) -> Floats:
    """The share of x^2 and of x^4 that lies in their strongest line: BPSK has both, and QPSK the second."""
    squared = traces.samples[:4096] ** 2
    spectra = np.abs(fft.fft(np.stack((squared, squared**2)), 4096)) ** 2
    return np.sqrt(spectra.max(axis=1) / (spectra.sum(axis=1) + 1e-20))


def _envelope_rhythm(traces: Traces) -> Floats:
    return traces.mean_between(traces.envelope_correlation, _ENVELOPE_LAGS)


def _frequency_rhythm(traces: Traces) -> Floats:
    return traces.mean_between(traces.frequency_correlation, _FREQUENCY_LAGS)


def _repeats(traces: Traces) -> Floats:
    """The highest peak of the autocorrelation in each range of lags."""
    peaks = np.append(traces.repetition, 0)
    edges = np.minimum(_REPEAT_LAGS * traces.sample_rate_hz, len(peaks) - 1).astype(np.intp)
    return np.sqrt(np.maximum.reduceat(peaks, edges)[:-1] * (edges[:-1] >= 8))


def _pulses(traces: Traces) -> Floats:
    """How the time divides among pulses, and among gaps, of each length. Zero unless the carrier is keyed."""
    level = ndimage.uniform_filter1d(traces.amplitude, 3) - np.float32(0.55 * traces.on_level)
    before = np.flatnonzero(np.signbit(level[1:]) != np.signbit(level[:-1]))
    if len(before) < 3:
        return np.zeros(2 * _RUN_BINS)
    lengths_s = np.diff(before + level[before] / (level[before] - level[before + 1])) / traces.sample_rate_hz
    low, high = np.log(_RUN_RANGE_S)
    places = np.clip((np.log(lengths_s + 1e-12) - low) / (high - low), 0, 1) * (4 * _RUN_BINS - 1)
    is_gap = level[before[:-1] + 1] < 0
    time_s = np.bincount(places.astype(np.intp) + 4 * _RUN_BINS * is_gap, lengths_s, 8 * _RUN_BINS).reshape(2, -1)
    time_s = ndimage.gaussian_filter1d(time_s, 2).reshape(2, _RUN_BINS, 4).sum(axis=2)
    return np.sqrt(time_s / (time_s.sum(axis=1, keepdims=True) + 0.05 * len(level) / traces.sample_rate_hz)).ravel()


@dataclass(frozen=True)
class Part:
    size: int
    measure: Callable[[Traces], Floats]


# Models name the parts that they use. A released part never changes: add another.
PARTS = {
    "size": Part(4, _size),
    "shape": Part(16, _shape),
    "amplitudes": Part(9, _amplitudes),
    "lines": Part(2, _lines),
    "envelope": Part(len(_ENVELOPE_LAGS) - 1, _envelope_rhythm),
    "frequency": Part(len(_FREQUENCY_LAGS) - 1, _frequency_rhythm),
    "repeats": Part(len(_REPEAT_LAGS) - 1, _repeats),
    "pulses": Part(2 * _RUN_BINS, _pulses),
}
