"""Resample a stream by any ratio, and shift its frequency, without aliasing.

The method is overlap-save in the frequency domain: an FFT of N_in samples, a raised-cosine band limit, and an inverse
FFT of N_out, where N_in / N_out is close to the ratio of the rates. A phase ramp delays each block to its exact time,
so the small error in that ratio does not accumulate.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache

import numpy as np
from scipy import fft

from rfwarden.core.arrays import Floats, Integers, Samples
from rfwarden.dsp.buffer import SampleBuffer
from rfwarden.simulate.baseband import phasor, tone

FLAT_SHARE = 0.9
"""The share of the sample rate that passes with unit gain. The gain falls to zero over the rest."""
USABLE_SHARE = (1 + FLAT_SHARE) / 2
"""The share between the half-amplitude points."""

# In samples at the lower rate. The guard outlasts the ringing of the band edge, to about -55 dB.
_GUARD = 48
_MIN_FFT, _MAX_FFT = 512, 1536
# Beyond this ratio one FFT would be too long, and two stages take its place.
_MAX_RATIO = 256
_BATCH = 1 << 16


class ChunkReader:
    """Reads a stream of chunks by sample number, in bounded memory. Samples before and after the stream are zero."""

    def __init__(self, chunks: Iterable[Samples]) -> None:
        self._chunks = iter(chunks)
        self._buffer = SampleBuffer()

    def read(self, start: int, stop: int) -> Samples:
        """Return a new complex64 array of the samples from `start` to `stop`. `start` must never decrease."""
        buffer = self._buffer
        while buffer.end < stop and (chunk := next(self._chunks, None)) is not None:
            buffer.append(chunk)
        buffer.drop(start - buffer.first)
        lead = max(buffer.first - start, 0)
        wanted = buffer[: max(stop - buffer.first, 0)]
        samples = np.zeros(stop - start, np.complex64)
        samples[lead : lead + len(wanted)] = wanted
        return samples


def resample(
    chunks: Iterable[Samples], count: int, from_hz: float, to_hz: float, shift_hz: float = 0.0
) -> Iterator[Samples]:
    """Yield `count` samples at `to_hz` of a stream at `from_hz`, shifted up by `shift_hz`, with no delay."""
    if to_hz > _MAX_RATIO * from_hz:
        between_hz = from_hz * 64
        coarse = resample(chunks, math.ceil(count * between_hz / to_hz), from_hz, between_hz)
        return resample(coarse, count, between_hz, to_hz, shift_hz)
    if from_hz > _MAX_RATIO * to_hz:
        between_hz = from_hz / 64
        fine = resample(chunks, math.ceil(count * between_hz / to_hz), from_hz, between_hz, shift_hz)
        return resample(fine, count, between_hz, to_hz)

    def response(cycles: Floats) -> Floats:
        return _band_limit(cycles) * _band_limit((cycles * from_hz + shift_hz) / to_hz)

    return _overlap_save(ChunkReader(chunks), count, from_hz / to_hz, shift_hz / to_hz, response)


def filter_stream(chunks: Iterable[Samples], count: int, response: Callable[[Floats], Floats]) -> Iterator[Samples]:
    """Apply a smooth, zero-phase gain, given as a function of cycles per sample."""
    return _overlap_save(ChunkReader(chunks), count, 1.0, 0.0, response)


def _band_limit(cycles: Floats) -> Floats:
    return np.sin(np.pi / 2 * np.clip((1 - 2 * np.abs(cycles)) / (1 - FLAT_SHARE), 0, 1)) ** 2


def _overlap_save(
    reader: ChunkReader, count: int, step: float, shift: float, response: Callable[[Floats], Floats]
) -> Iterator[Samples]:
    """Yield `count` samples. `step` is input samples per output sample, and `shift` is in cycles per output sample."""
    size_in, size_out = _fft_sizes(step) if step >= 1 else _fft_sizes(1 / step)[::-1]
    guard = math.ceil(_GUARD * max(1, 1 / step))
    hop = size_out - 2 * guard
    bins = np.arange(size_in) - size_in // 2
    gains = response(bins / size_in) * size_out / size_in
    passed = np.flatnonzero(gains)[:size_out]
    if not len(passed):
        passed = np.zeros(1, np.intp)
    bins, gains = bins[passed], gains[passed].astype(np.float32)
    cycles = (bins / size_in).astype(np.float32)
    # The passed bins go first in the inverse FFT. This carrier puts them back, and shifts them as well.
    carrier = tone(bins[0] / size_out + shift, hop, guard)
    batch = hop * max(1, _BATCH // max(size_in, size_out))
    for first in range(0, count, batch):
        starts = np.arange(first, min(first + batch, count), hop) - guard
        exact = (starts + size_out / 2) * step - size_in / 2
        whole = np.rint(exact).astype(np.int64)
        span = reader.read(int(whole[0]), int(whole[-1]) + size_in)
        blocks = np.lib.stride_tricks.sliding_window_view(span, size_in)[whole - whole[0]]
        spectra = fft.fft(blocks, overwrite_x=True).take(bins % size_in, axis=1)
        spectra *= gains
        if step != 1 or shift:
            delays = np.outer((exact - whole).astype(np.float32), cycles)
            spectra *= phasor(delays + (starts * shift % 1).astype(np.float32)[:, None])
        samples = fft.ifft(spectra, size_out, overwrite_x=True)[:, guard : guard + hop] * carrier
        yield samples.ravel()[: count - first]


@lru_cache(maxsize=256)
def _fft_sizes(ratio: float) -> tuple[int, int]:
    """Return a long and a short FFT size whose ratio is close to `ratio`, which is at least 1."""
    fast = _fast_sizes()
    long = fast[np.searchsorted(fast, _MIN_FFT * ratio) : np.searchsorted(fast, _MAX_FFT * ratio)]
    short = np.rint(long / ratio).astype(np.int64)
    slow = fast[np.searchsorted(fast, short)] != short
    # A slip of 0.02 samples between blocks is an error near -40 dB, which is worth a slow FFT to avoid.
    best = np.argmin(np.abs(long / ratio - short) + 0.02 * slow + 1e-6 * short)
    return int(long[best]), int(short[best])


@cache
def _fast_sizes() -> Integers:
    sizes = [_MIN_FFT]
    while sizes[-1] < _MAX_FFT * _MAX_RATIO:
        sizes.append(fft.next_fast_len(sizes[-1] + 1))
    return np.array(sizes)
