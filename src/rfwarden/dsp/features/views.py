"""The views: images (64, 64) of a burst that the network takes as input channels."""

from collections.abc import Callable

import numpy as np
from scipy import fft, ndimage

from rfwarden.core.arrays import Floats, Samples
from rfwarden.dsp.compiled import kernel
from rfwarden.dsp.features.fourier import powers, total_of
from rfwarden.dsp.features.traces import Traces, means_between, peaks_between

SIZE = 64
_HANN = np.hanning(SIZE + 2)[1:-1].astype(np.float32)
_LOG10_E = np.float32(np.log10(np.e))  # NumPy vectorises only the natural logarithm
# Row r spans lags from 0 to 4 us * 2^(r / 4), so each lag shows at several magnifications.
_FAN_S = 4e-6 * 2 ** (np.arange(SIZE)[:, None] / 4) * np.linspace(0, 1, SIZE + 1)
# From 1 us to 6 ms, for the short bursts of digital links.
_QUICK_FAN_S = 1e-6 * 2 ** (np.arange(SIZE)[:, None] / 5) * np.linspace(0, 1, SIZE + 1)


def _spectrogram(traces: Traces) -> Floats:
    """Return log power over 30 dB, frequency by time, over the whole burst."""
    samples = traces.samples
    count = SIZE * min(max(len(samples) // (SIZE * SIZE), 1), 4)
    spectra = fft.fft(_frames(samples, count, (len(samples) - SIZE) / (count - 1)), overwrite_x=True)
    return np.log(_contrast(spectra.ravel())) * _LOG10_E


@kernel
def _frames(samples: Samples, count: int, hop: float) -> Samples:
    """Return windowed frames (count, SIZE) that start `hop` apart. The last ends with the samples."""
    frames = np.empty((count, SIZE), np.complex64)
    for frame in range(count):
        piece = samples[int(frame * hop) if frame < count - 1 else len(samples) - SIZE :]
        for n in range(SIZE):
            frames[frame, n] = complex(piece[n].real * _HANN[n], piece[n].imag * _HANN[n])
    return frames


@kernel
def _contrast(spectra: Samples) -> Floats:
    """Return the frames' power over its mean, frequency by time, with a floor at -17 dB and a gain of 7 dB."""
    power, each = powers(spectra), len(spectra) // (SIZE * SIZE)
    image = np.zeros((SIZE, SIZE), np.float32)
    for frame in range(SIZE * each):
        row, column = power[frame * SIZE :], np.uint64(frame // each)
        for k in range(SIZE):
            image[(k + SIZE // 2) % SIZE, column] += row[k]
    scale = np.float32(10**0.7 / (total_of(power) / (SIZE * SIZE) + 1e-20))
    for k in range(SIZE):
        for n in range(SIZE):
            image[k, n] = image[k, n] * scale + np.float32(0.02 * 10**0.7)
    return image


def _envelope_fan(traces: Traces) -> Floats:
    return means_between(traces.envelope_correlation, _FAN_S, traces.sample_rate_hz, 2.0)


def _frequency_fan(traces: Traces) -> Floats:
    return means_between(traces.frequency_correlation, _FAN_S, traces.sample_rate_hz, 2.0)


def _coherence_fan(traces: Traces) -> Floats:
    return _brightened(peaks_between(traces.coherence, _QUICK_FAN_S, traces.sample_rate_hz))


@kernel
def _brightened(image: Floats) -> Floats:
    for row in range(SIZE):
        for column in range(SIZE):
            image[row, column] = np.float32(3) * np.sqrt(image[row, column]) - np.float32(0.5)
    return image


def _quick_frequency_fan(traces: Traces) -> Floats:
    return means_between(traces.frequency_correlation, _QUICK_FAN_S, traces.sample_rate_hz, 2.0)


def _constellation(traces: Traces) -> Floats:
    """Return a differential constellation, which keeps phase steps and needs no carrier lock."""
    values = traces.symbols.equalised
    turns = values[1:] * values[:-1].conj()
    points = values[1:] * np.exp(-1j * (np.angle(values[:-1]) + np.angle(np.sum(turns**4)) / 4))
    column, row = (np.clip(part * 14 + SIZE / 2, 0, SIZE - 1).astype(np.intp) for part in (points.real, points.imag))
    counts = np.bincount(row * SIZE + column, minlength=SIZE * SIZE).reshape(SIZE, SIZE)
    return np.sqrt(ndimage.uniform_filter(counts * (1000 / len(points)), 3).clip(0))


def _powers(traces: Traces) -> Floats:
    """Return spectra of x^2 (upper half) and x^4 (lower half) in 32 steps of time, so a drifting line stays a line."""
    length = min(len(traces.samples), 512)
    starts = np.linspace(0, len(traces.samples) - length, SIZE // 2).astype(np.intp)
    pieces = np.lib.stride_tricks.sliding_window_view(traces.samples, length)[starts]
    squared = (pieces / np.sqrt(np.abs(pieces) + np.float32(0.1))) ** 2
    power = np.abs(fft.fftshift(fft.fft(np.concatenate((squared, squared**2)), 512), axes=1)) ** 2
    return np.log10(power.reshape(SIZE, SIZE, 8).max(axis=2) / (power.mean(axis=1, keepdims=True) + 1e-20) + 0.3) * 2


# Models name the views that they use. A released view never changes: add another.
VIEWS: dict[str, Callable[[Traces], Floats]] = {
    "spectrogram": _spectrogram,
    "envelope": _envelope_fan,
    "frequency": _frequency_fan,
    "coherence": _coherence_fan,
    "quick-frequency": _quick_frequency_fan,
    "constellation": _constellation,
    "powers": _powers,
}
