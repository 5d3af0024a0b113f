"""Log-power images of a window of the whole band.

The power is Welch's estimate, from sine-windowed frames of `BINS` samples that overlap by half, in `COLUMNS` stretches
of time. Links differ mostly in the shape of their spectrum, so the image is fine in frequency and coarse in time.

| Channel | Is | Shows |
|---|---|---|
| level | The power over the window's floor | All that there is |
| spectrum | Its mean over time, weighted by each column's floor to the power -2 | A faint, narrow signal |
| smoothed | The power over its column's floor, averaged over neighbouring cells | A faint, wide one |
| shape | That power over its neighbourhood's peak, not in decibels | The main lobe, alike at any SNR |
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from rfwarden.core.arrays import Floats, Samples

BINS, COLUMNS, CHANNELS = 512, 8, 4
MEDIAN_NOISE = 0.95  # of its mean, in a cell of eight overlapping frames
_TAPER = (np.sin(np.pi * (np.arange(BINS) + 0.5) / BINS) / np.sqrt(BINS / 2)).astype(np.float32)
_FLOOR_RANK = BINS // 3  # so a column's floor is right while a third of the band is free
_FLOOR = 0.8  # of the mean power of noise, at that rank
_LEAST = 0.1  # of the floor; deeper nulls say nothing
_FAINT_GAIN = 4  # on a log ratio, before asinh compresses it, so that a fraction of a decibel is visible
_SMOOTHED_BINS, _SMOOTHED_COLUMNS = 8, 5  # tuned, like the next two
_SHAPE_COLUMNS = 3
_NEIGHBOURHOOD = BINS // 4


def window_power(windows: Samples) -> Floats:
    """Return the power (..., COLUMNS, BINS) of windows (..., samples), in FFT order. White noise keeps its power."""
    padded = np.pad(windows, [(0, 0)] * (windows.ndim - 1) + [(BINS // 4, BINS // 4)])
    power = np.abs(fft.fft(sliding_window_view(padded, BINS, -1)[..., :: BINS // 2, :] * _TAPER)) ** 2
    return power.reshape(*power.shape[:-2], COLUMNS, -1, BINS).mean(axis=-2, dtype=np.float32)


def log_power_images(power: Floats) -> Floats:
    """Return float32 images (n, CHANNELS, BINS, COLUMNS) of powers (n, COLUMNS, BINS). A gain does not change them."""
    from scipy import ndimage  # here, as it would slow the start of every command

    power = power / np.maximum(power.max(axis=(1, 2), keepdims=True), 1e-30) + 1e-12
    floors = np.partition(power, _FLOOR_RANK)[:, :, _FLOOR_RANK, None]
    floor = np.sort(floors, axis=1)[:, COLUMNS // 4, None]
    whitened, weights = power / floors, np.minimum(floor / floors, 1) ** 2
    spectrum = (whitened * weights).sum(axis=1, keepdims=True) / weights.sum(axis=1, keepdims=True)
    steady, smoothed = (
        ndimage.uniform_filter1d(np.eye(COLUMNS, dtype=np.float32), count, axis=0) @ whitened
        for count in (_SHAPE_COLUMNS, _SMOOTHED_COLUMNS)
    )
    smoothed = ndimage.uniform_filter1d(smoothed, _SMOOTHED_BINS, mode="wrap")
    peaks = ndimage.maximum_filter1d(steady, _NEIGHBOURHOOD, mode="wrap")
    level, shape = np.log(power / floor + _LEAST) / 2, 3 * steady / (peaks + 2) - 1
    return np.stack(np.broadcast_arrays(level, _faint(spectrum), _faint(smoothed), shape), axis=1).swapaxes(2, 3)


def power_over_noise(images: Floats) -> Floats:
    """Return the power (n, COLUMNS, BINS) that these images were made of, scaled so that their noise has unit power."""
    levels = np.ascontiguousarray(images[:, 0].swapaxes(1, 2), np.float32)
    return _FLOOR * np.maximum(np.exp(2 * levels) - _LEAST, 0)


def _faint(whitened: Floats) -> Floats:
    return np.arcsinh(_FAINT_GAIN * np.log(_FLOOR * np.maximum(whitened, _LEAST)))
