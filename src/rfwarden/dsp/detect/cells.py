"""The power spectrogram that the detector works on, and the statistics of noise in its cells."""

import math
from functools import lru_cache, reduce

import numpy as np
from scipy import fft, special

from rfwarden.core.arrays import Flags, Floats, Integers
from rfwarden.dsp.buffer import SampleBuffer

_CACHE_SAMPLES = 1 << 15  # a piece that stays in the L2 cache through window, FFT and square


def frame_size(sample_rate_hz: float, samples_seen: int) -> int:
    """Samples per frame. 256 at 250 kS/s and 1024 at 56 MS/s: faster receivers see shorter bursts.

    A very short recording gets shorter frames, so that there are enough of them to estimate a floor.
    """
    by_rate = min(max(round(math.log2(10.5 * sample_rate_hz**0.25)), 7), 10)
    by_length = max(int(math.log2(max(samples_seen, 1)) / 2 + 0.5), 4)
    return 1 << min(by_rate, by_length)


@lru_cache
def _window(size: int) -> Floats:
    """Tukey, half tapered, of unit energy. Without overlap, Hann would waste half of the samples."""
    position = (np.arange(size) + 0.5) / size
    window = np.sin(np.pi / 2 * np.minimum(4 * np.minimum(position, 1 - position), 1)) ** 2
    return window / np.linalg.norm(window)


def power_frames(samples: SampleBuffer, size: int, out: Floats, dc: complex = 0, first: int = 0) -> None:
    """Fill `out` (frames, size), from sample `first` on. White noise of power p gives cells of mean p.

    The lowest frequency comes first.
    """
    # Alternating signs move zero frequency to the middle; repeating lets a real window scale I and Q.
    window = np.repeat(_window(size) * (-1.0) ** np.arange(size), 2).astype(np.float32)
    step, work = _CACHE_SAMPLES // size, np.empty((_CACHE_SAMPLES // size, 2 * size), np.float32)
    offset = (np.full(size, dc, np.complex64).view(np.float32) * window) if dc else None
    for row in range(0, len(out), step):
        piece = out[row : row + step]
        frames = (
            samples[first + row * size : first + (row + len(piece)) * size].view(np.float32).reshape(len(piece), -1)
        )
        parts = np.multiply(frames, window, out=work[: len(piece)])
        if offset is not None:
            parts -= offset
            if not frames[:, 0].all():
                parts[~frames[:, :16].any(axis=1)] += offset  # padding of zeros has no offset
        np.abs(fft.fft(parts.view(np.complex64), overwrite_x=True), out=piece)
        piece *= piece


def dc_offset(samples: SampleBuffer) -> complex:
    """The receiver's DC spike: the median of the means of a few stretches, so that bursts do not move it."""
    step = len(samples) // 16
    # In double precision, or a constant input would leave a residue to be detected.
    means = np.array([samples[at : at + min(step, 4096)].mean(dtype=complex) for at in range(0, 16 * step, step)])
    return complex(np.median(means.real), np.median(means.imag))


@lru_cache(maxsize=4096)
def independent_bins(bins: int) -> float:
    """How many independent cells `bins` neighbours are worth, given that the window correlates them."""
    correlation = np.abs(np.fft.fft(_window(64) ** 2)[1:6]) ** 2
    return bins / float(1 + 2 * correlation @ np.maximum(1 - np.arange(1, 6) / bins, 0))


@lru_cache(maxsize=4096)
def noise_level(cells: float, probability: float) -> float:
    """The level that the mean of `cells` independent unit noise cells exceeds with this probability."""
    return float(special.gammainccinv(cells, probability)) / cells


def low_mean(values: Floats, share: float, cells: float, axis: int) -> Floats:
    """Estimate the noise's mean along `axis` from a low order statistic, which signals hardly move.

    Each value is the mean of `cells` cells. The estimate is median-unbiased in noise.
    """
    return mean_from_rank(np.sort(np.ascontiguousarray(np.moveaxis(values, axis, -1))), share, cells)


def mean_from_rank(ordered: Floats, share: float, cells: float) -> Floats:
    """`low_mean` of values that are already sorted along their last axis."""
    count = ordered.shape[-1]
    rank = int(share * count)
    below = (rank + 2 / 3) / (count + 1 / 3)
    return ordered[..., rank] / noise_level(cells, 1 - below)


def pool(cells: Floats, frames: int, bins: int) -> Floats:
    """Means over tiles of `frames` x `bins`. Frames that do not fill a tile are left out."""
    rows, size = len(cells) // frames, cells.shape[1]
    pooled = cells[: rows * frames]
    if frames > 1:
        pooled = np.full(frames, 1 / frames, np.float32) @ pooled.reshape(rows, frames, size)
    if bins > 1:
        pooled = (pooled.reshape(-1, bins) @ np.full(bins, 1 / bins, np.float32)).reshape(rows, size // bins)
    return pooled


def nearby_maximum(values: Floats, reach: int) -> Floats:
    """Over `reach` places on either side, round the last axis. For a short reach, far quicker than SciPy's filter."""
    size, padded = values.shape[-1], np.concatenate((values[..., -reach:], values, values[..., :reach]), axis=-1)
    return reduce(np.maximum, (padded[..., first : first + size] for first in range(2 * reach + 1)))


def runs(flags: Flags, gap: int = 0) -> tuple[Integers, Integers]:
    """Starts and stops of the stretches of true flags, joined across at most `gap` false ones."""
    (where,) = flags.nonzero()
    if not len(where):
        return where, where
    (breaks,) = (where[1:] - where[:-1] > gap + 1).nonzero()
    return np.concatenate((where[:1], where[breaks + 1])), np.concatenate((where[breaks], where[-1:])) + 1
