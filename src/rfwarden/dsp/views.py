"""The images that the network sees."""

from collections.abc import Callable

import numpy as np
from scipy import fft

from rfwarden.core.arrays import Floats
from rfwarden.dsp.traces import Traces

SIZE = 64
_HANN = np.hanning(SIZE + 2)[1:-1].astype(np.float32)
# Row r spans lags from 0 to 4 us * 2^(r / 4), so each lag shows at several magnifications.
_FAN_S = 4e-6 * 2 ** (np.arange(SIZE)[:, None] / 4) * np.linspace(0, 1, SIZE + 1)


def _spectrogram(traces: Traces) -> Floats:
    """Log power over 30 dB, frequency by time, over the whole burst."""
    samples = traces.samples
    each = int(np.clip(len(samples) // (SIZE * SIZE), 1, 4))
    starts = np.linspace(0, len(samples) - SIZE, SIZE * each).astype(np.intp)
    frames = np.lib.stride_tricks.sliding_window_view(samples, SIZE)[starts] * _HANN
    power = (np.abs(fft.fft(frames, overwrite_x=True)) ** 2).reshape(SIZE, each, SIZE).mean(axis=1)
    return np.log10(fft.fftshift(power.T, axes=0) / (power.mean() + 1e-20) + 0.02) + 0.7


def _envelope_fan(traces: Traces) -> Floats:
    return 2 * traces.mean_between(traces.envelope_correlation, _FAN_S)


def _frequency_fan(traces: Traces) -> Floats:
    return 2 * traces.mean_between(traces.frequency_correlation, _FAN_S)


# Models name the views that they use. A released view never changes: add another.
VIEWS: dict[str, Callable[[Traces], Floats]] = {
    "spectrogram": _spectrogram,
    "envelope": _envelope_fan,
    "frequency": _frequency_fan,
}
