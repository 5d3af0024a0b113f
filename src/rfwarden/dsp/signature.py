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
_FRAMING_BINS = 56
_FRAMING_RANGE = (10, 160)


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
    doubt_s = 0.05 * len(traces.samples) / traces.sample_rate_hz  # so that a few noisy crossings count for little
    return np.concatenate([_histogram(runs_s, _RUN_RANGE_S, _RUN_BINS, doubt_s) for runs_s in traces.keying])


def _framing(traces: Traces) -> Floats:
    """How many pulses lie between the longest gaps: the length of a repeated packet, whatever its bits."""
    gaps_s = traces.keying[1]
    if len(gaps_s) < 24 or gaps_s.sum() < 0.3 * len(traces.samples) / traces.sample_rate_hz:
        return np.zeros(_FRAMING_BINS)
    pauses = np.flatnonzero(gaps_s > 1.6 * np.quantile(gaps_s, 0.85))
    counts = np.diff(pauses).astype(float)
    return _histogram(
        counts[(counts > _FRAMING_RANGE[0]) & (counts < _FRAMING_RANGE[1])],
        _FRAMING_RANGE,
        _FRAMING_BINS,
        0.3 * len(gaps_s),
    )


def _histogram(values: Floats, span: tuple[float, float], bins: int, doubt: float) -> Floats:
    """Roots of the shares of the values' sum, in softened logarithmic bins."""
    places = np.clip(np.log(values / span[0] + 1e-9) / np.log(span[1] / span[0]), 0, 1) * (4 * bins - 1)
    sums = ndimage.gaussian_filter1d(np.bincount(places.astype(np.intp), values, 4 * bins).astype(float), 2)
    return np.sqrt(sums.reshape(bins, 4).sum(axis=1) / (values.sum() + doubt))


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
    "framing": Part(_FRAMING_BINS, _framing),
}
