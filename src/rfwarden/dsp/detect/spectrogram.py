"""The power spectrogram, and the statistics of noise in its cells.

A cell of Gaussian noise is exponentially distributed, so the mean of n independent cells has a gamma distribution of
shape n (Kay, Detection Theory, 1998, section 5.3). The window correlates neighbouring bins, which lowers n.
"""

import math
from collections import deque
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import fft, special

from rfwarden.core.arrays import Floats, Samples
from rfwarden.dsp.buffer import SampleBuffer
from rfwarden.dsp.compiled import kernel
from rfwarden.dsp.detect.config import DEFAULT_CONFIG, DetectorConfig

ENVELOPE_SAMPLES = 16
"""Samples in one value of the power envelope, which shows what frames are too coarse for."""
BLOCK_FRAMES = 16
"""Frames in a block, the unit of the noise floor."""
_FEWEST_SAMPLES, _SHORTEST_STRIDE = 64, 1 << 15
_CACHE_SAMPLES = 1 << 15  # a piece that stays in the L2 cache through window, FFT and square


def frame_size(sample_rate_hz: float, samples_seen: int) -> int:
    """Return the samples in a frame: 256 at 250 kS/s and 1,024 at 56 MS/s, as faster receivers see shorter bursts.

    A very short recording gets shorter frames, so that there are enough of them to estimate a floor.
    """
    by_rate = min(max(round(math.log2(10.5 * sample_rate_hz**0.25)), 7), 10)
    by_length = max(int(math.log2(max(samples_seen, 1)) / 2 + 0.5), 4)
    return 1 << min(by_rate, by_length)


def stride_samples(sample_rate_hz: float, config: DetectorConfig = DEFAULT_CONFIG) -> int:
    """Return how many samples are searched at a time: a whole number of blocks."""
    stride_s = min(max(config.stride_samples / sample_rate_hz, config.shortest_stride_s), config.longest_stride_s)
    samples = max(round(stride_s * sample_rate_hz), _SHORTEST_STRIDE)
    return samples - samples % (frame_size(sample_rate_hz, samples) * BLOCK_FRAMES)


@lru_cache
def _window(size: int) -> Floats:
    """Return a Tukey window, half tapered, of unit energy. Without overlap, Hann would waste half of the samples."""
    position = (np.arange(size) + 0.5) / size
    window = np.sin(np.pi / 2 * np.minimum(4 * np.minimum(position, 1 - position), 1)) ** 2
    return window / np.linalg.norm(window)


_NEIGHBOUR_CORRELATION = np.abs(np.fft.fft(_window(64) ** 2)[1:6]) ** 2


@dataclass(frozen=True)
class Stride:
    """The next stretch of a stream, and its spectrogram."""

    blocks: list[Samples]
    power: Floats
    """(spare + frames, bins), lowest frequency first. White noise of power p gives cells of mean p."""
    envelope: Floats
    """(spare + frames, bins / 16) the whole band's power in time."""
    spare: int
    """Rows left free for the end of the stride before."""
    dc: complex
    quantisation: float
    """The power of the converter's own noise, or zero if its steps do not show."""
    final: bool


class Spectrogram:
    """Cuts a stream into strides, whatever blocks it comes in, and transforms each. A frame of zeros stays zero."""

    def __init__(self, sample_rate_hz: float, config: DetectorConfig) -> None:
        self._rate_hz, self._stride = sample_rate_hz, stride_samples(sample_rate_hz, config)
        self._waiting: deque[Samples] = deque()
        self._count = 0
        self._converter: tuple[complex, float] | None = None

    def feed(self, block: Samples) -> list[Stride]:
        self._waiting.append(np.ascontiguousarray(block, np.complex64))
        self._count += len(block)
        # A stride is held until one more sample comes, so that `finish` always has the last one.
        return [self._transform(self._stride, False) for _ in range(max(self._count - 1, 0) // self._stride)]

    def finish(self) -> list[Stride]:
        """Return the last stride, unless the stream is too short for a burst. Further samples are a new stream."""
        last = [self._transform(self._count, True)] if self._converter or self._count >= _FEWEST_SAMPLES else []
        self._waiting, self._count, self._converter = deque(), 0, None
        return last

    def _transform(self, count: int, final: bool) -> Stride:
        size = frame_size(self._rate_hz, self._stride if self._converter else count)
        blocks, self._count = [], self._count - count
        while count:
            blocks.append((block := self._waiting.popleft())[:count])
            if len(block) > count:
                self._waiting.appendleft(block[count:])
            count -= len(blocks[-1])
        samples = SampleBuffer(*blocks)
        if not self._converter or len(samples) >= _SHORTEST_STRIDE:
            self._converter = _measure_converter(samples)
        frames, spare = len(samples) // size, self._stride // size // 3
        power, envelope = (np.empty((spare + frames, bins), np.float32) for bins in (size, size // ENVELOPE_SAMPLES))
        # Alternating signs move zero frequency to the middle; repeating lets a real window scale I and Q.
        window = np.repeat(_window(size) * (-1.0) ** np.arange(size), 2).astype(np.float32)
        offset = np.full(ENVELOPE_SAMPLES, self._converter[0], np.complex64).view(np.float32)
        step = _CACHE_SAMPLES // size
        work = np.empty((step, size), np.complex64)
        for row in range(0, frames, step):
            rows, part = slice(spare + row, spare + row + step), work[: frames - row]
            piece = samples[row * size : row * size + part.size].view(np.float32)
            _apply_window(piece, offset, window, part.view(np.float32), envelope[rows])
            _square(fft.fft(part, overwrite_x=True).view(np.float32).ravel(), power[rows].ravel())
        return Stride(blocks, power, envelope, spare, *self._converter, final)


@kernel
def _apply_window(values: Floats, offset: Floats, window: Floats, out: Floats, envelope: Floats) -> None:
    """Write the frames of `values`, I and Q in turn, less the DC offset and times the window; and their envelope."""
    run = np.uint64(2 * ENVELOPE_SAMPLES)  # unsigned indices need no check for a negative one, and so vectorise
    for row in range(len(out)):
        first = np.uint64(row * len(window))
        for part in range(envelope.shape[1]):
            at, total = np.uint64(part) * run, np.float32(0)
            for index in range(len(offset)):
                value = values[first + at + np.uint64(index)] - offset[index]
                out[row, at + np.uint64(index)] = value * window[at + np.uint64(index)]
                total += value * value
            envelope[row, part] = total / np.float32(ENVELOPE_SAMPLES)
        if values[first] == 0 and not values[row * len(window) : (row + 1) * len(window)].any():
            out[row], envelope[row] = 0, 0


@kernel
def _square(pairs: Floats, out: Floats) -> None:
    for index in range(len(out)):
        out[index] = pairs[2 * index] ** 2 + pairs[2 * index + 1] ** 2


def _measure_converter(samples: SampleBuffer) -> tuple[complex, float]:
    """Return the receiver's DC offset, and the power of its quantisation noise, or zero if its steps do not show.

    The offset is the median of the means of the quietest of 16 stretches, so that bursts do not move it.
    """
    step = len(samples) // 16
    stretches: Samples = np.stack([samples[at : at + min(step, 4096)] for at in range(0, 16 * step, step)])
    # In double precision, or a constant input would leave a residue to be detected.
    means, powers = stretches.mean(axis=1, dtype=complex), stretches[:, :512].var(axis=1)
    quiet = means[np.argsort(np.where(powers > 0, powers, np.inf))[:7]]
    levels = np.unique(stretches[:, :128].real)
    spacing = float(np.diff(levels).min()) if len(levels) > 1 else 0.0
    # Two or three levels far apart are a noiseless signal's own.
    return complex(np.median(quiet.real), np.median(quiet.imag)), spacing**2 / 6 * (len(levels) > 4 or spacing < 0.01)


@kernel
def independent_bins(bins: int) -> float:
    """Return how many independent cells `bins` neighbours are worth."""
    spread = 1.0
    for lag in range(1, min(len(_NEIGHBOUR_CORRELATION) + 1, bins)):
        spread += 2 * _NEIGHBOUR_CORRELATION[lag - 1] * (1 - lag / bins)
    return bins / spread


@lru_cache(maxsize=4096)
def noise_level(cells: float, probability: float) -> float:
    """Return the level that the mean of `cells` independent cells of unit noise exceeds with this probability."""
    return float(special.gammainccinv(cells, probability)) / cells


@kernel
def surprise(level: float, cells: float) -> float:
    """Return -ln of the chance that noise reaches `level`: the inverse of `noise_level`, by a saddle-point tail."""
    if level <= 1:
        return 0.0
    return cells * (level - 1 - math.log(level)) + math.log(1 + (level - 1) * math.sqrt(2 * math.pi * cells))


@kernel
def pool_frames(cells: Floats, frames: int) -> Floats:
    """Return the means (rows, bins) of `frames` consecutive frames. Frames that fill no row are left out."""
    pooled = np.empty((len(cells) // frames, cells.shape[1]), np.float32)
    for row in range(len(pooled)):
        pool_row(cells, frames, pooled, row)
    return pooled


@kernel
def pool_row(cells: Floats, frames: int, pooled: Floats, row: int) -> None:
    """Write one row of `pool_frames`."""
    weight = np.float32(1 / frames)
    for column in range(pooled.shape[1]):
        pooled[row, column] = weight * cells[row * frames, column]
    for frame in range(row * frames + 1, (row + 1) * frames):
        for column in range(pooled.shape[1]):
            pooled[row, column] += weight * cells[frame, column]
