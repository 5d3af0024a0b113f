"""What the receivers share: the choice of a channel, a polyphase resampler for it, and a bank of correlators."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from scipy import fft, ndimage

from rfwarden.core.arrays import Floats, Samples
from rfwarden.dsp.compiled import kernel
from rfwarden.identity.decoder import Candidate

_PHASES = 32
_TAP_MULTIPLE = 32  # compiled loops take this many floats at a time
_MIXER_RUN = 256
_FRAME_S, _LEVEL_FRAMES = 16e-6, 4  # of a spectrogram; and those over which a level is taken
_QUIET, _MOST_SNR = 0.05, 1e6  # the quantile that is taken for noise, and a limit for samples that have none


@dataclass(frozen=True)
class Channel:
    """A receiver's own sample rate, and the low-pass filter that leads to it."""

    rate_hz: float
    cutoff_hz: float
    span_s: float
    """The least length of the filter."""

    def read(self, candidate: Candidate, offset_hz: float, start_s: float, duration_s: float) -> Samples:
        """Return the samples around `offset_hz` from `start_s` on, with no delay, and the box's at about unit power."""
        from_hz = candidate.sample_rate_hz
        taps = _polyphase(min(self.cutoff_hz / from_hz, 0.5), math.ceil(self.span_s * from_hz / _TAP_MULTIPLE))
        count, step, length = max(round(duration_s * self.rate_hz), 0), from_hz / self.rate_hz, taps.shape[1]
        whole, fraction = divmod(start_s * from_hz + 0.5 / _PHASES, 1)
        first = int(whole) - length // 2 + 1
        samples = candidate.read(first, first + int(count * step) + length + 2)
        gain = (candidate.noise_power * (1 + 10 ** (candidate.box.snr_db / 10)) or 1.0) ** -0.5
        return _resampled(samples, complex(candidate.dc), gain, offset_hz / from_hz, taps, fraction, step, count)


def strongest_channel(candidate: Candidate, bandwidth_hz: float) -> Candidate:
    """Narrow an exhaustive candidate to the band of this width that has most power, with a rough noise level and SNR.

    The noise is that of the quietest frequencies, or of that band's quietest times if it is lower.
    """
    box, rate_hz = candidate.box, candidate.sample_rate_hz
    size, first = fft.next_fast_len(round(_FRAME_S * rate_hz)), round(box.start_s * rate_hz)
    samples = candidate.read(first, first + size * max(int(box.duration_s * rate_hz) // size, 1))
    cells = np.abs(fft.fft((samples - np.complex64(candidate.dc)).reshape(-1, size), norm="ortho"), dtype=float) ** 2
    spectrum, bins = cells.mean(axis=0), min(round(bandwidth_hz / rate_hz * size) | 1, size)
    middle = int(ndimage.uniform_filter1d(spectrum, bins, mode="wrap").argmax()) if bins < size else 0
    in_band = cells.take(middle - bins // 2 + np.arange(bins), axis=1, mode="wrap").mean(axis=1)
    levels = ndimage.uniform_filter1d(in_band, _LEVEL_FRAMES)
    level = float(np.mean(levels[levels >= levels.max() / 2])) or 1.0
    noise = max(float(min(np.quantile(spectrum, _QUIET), np.quantile(levels, _QUIET))), level / _MOST_SNR)
    offset_hz, snr_db = float(fft.fftfreq(size)[middle]) * rate_hz, 10 * math.log10(max(level / noise - 1, 1))
    box = replace(box, offset_hz=offset_hz, bandwidth_hz=min(bandwidth_hz, rate_hz), snr_db=snr_db)
    return candidate._replace(box=box, noise_power=noise)


@lru_cache(maxsize=16)
def _polyphase(cutoff: float, multiples: int) -> Floats:
    """Return (phases, taps): a Kaiser-windowed sinc at each fraction of a sample."""
    half = multiples * _TAP_MULTIPLE // 2
    lags = np.arange(1 - half, 1 + half) - np.arange(_PHASES)[:, None] / _PHASES
    taps = np.sinc(2 * cutoff * lags) * np.i0(5 * np.sqrt(1 - (lags / half) ** 2))
    return (taps / taps.sum(axis=1, keepdims=True)).astype(np.float32)


@kernel
def turned(radians: float) -> np.complex64:
    """Return exp(j radians)."""
    return np.complex64(complex(math.cos(radians), math.sin(radians)))


@kernel
def _resampled(
    samples: Samples, dc: complex, gain: float, cycles: float, taps: Floats, first: float, step: float, count: int
) -> Samples:
    """Mix down by `cycles` a sample, and filter at the places `first + step * m`."""
    real, imag = np.empty(len(samples), np.float32), np.empty(len(samples), np.float32)  # these vectorise better apart
    mixer, offset, turn = np.empty(_MIXER_RUN, np.complex64), np.complex64(dc), turned(-2 * math.pi * cycles)
    mixer[0] = gain
    for n in range(1, _MIXER_RUN):
        mixer[n] = mixer[n - 1] * turn
    for run in range(0, len(samples), _MIXER_RUN):
        start, at = turned(-2 * math.pi * cycles * run), np.uint64(run)
        for k in range(np.uint64(min(_MIXER_RUN, len(samples) - run))):
            value = (samples[at + k] - offset) * (start * mixer[k])
            real[at + k], imag[at + k] = value.real, value.imag
    out = np.empty(count, np.complex64)
    for m in range(count):
        place = int((first + step * m) * _PHASES)
        at, phase = np.uint64(place // _PHASES), np.uint64(place % _PHASES)
        sum_real = sum_imag = np.float32(0)
        for k in range(np.uint64(taps.shape[1])):
            sum_real += real[at + k] * taps[phase, k]
            sum_imag += imag[at + k] * taps[phase, k]
        out[m] = complex(sum_real, sum_imag)
    return out


def as_bank(waveforms: Samples) -> Floats:
    """Return (waveforms, samples) in the layout that `correlate` takes: (samples, real and imaginary, waveforms)."""
    return np.ascontiguousarray(np.stack([waveforms.real.T, waveforms.imag.T], axis=1), np.float32)


@kernel
def correlate(samples: Samples, at: int, radians: float, bank: Floats, out: Samples) -> None:
    """Set `out` to each waveform's correlation with the samples from `at` on, mixed down by `radians` a sample.

    Samples outside the array count as zero.
    """
    count = bank.shape[2]
    real, imag = np.zeros(count, np.float32), np.zeros(count, np.float32)
    first = max(-at, 0)
    mixer, turn = turned(-radians * (at + first)), turned(-radians)
    for n in range(first, min(len(bank), len(samples) - at)):
        value, row = samples[at + n] * mixer, np.uint64(n)
        mixer *= turn
        for m in range(count):
            real[m] += value.real * bank[row, 0, m] + value.imag * bank[row, 1, m]
            imag[m] += value.imag * bank[row, 0, m] - value.real * bank[row, 1, m]
    for m in range(count):
        out[m] = complex(real[m], imag[m])


@kernel
def lagged(samples: Samples, at: int, count: int, lag: int) -> np.complex64:
    """Return the sum of x[n + lag] conj(x[n]) over `count` samples from `at`. All of them must exist."""
    real = imag = np.float32(0)
    early, late = np.uint64(at), np.uint64(at + lag)
    for n in range(np.uint64(count)):
        product = samples[late + n] * samples[early + n].conjugate()
        real += product.real
        imag += product.imag
    return np.complex64(complex(real, imag))


@kernel
def power(value: np.complex64) -> np.float32:
    """Return the squared magnitude."""
    return value.real * value.real + value.imag * value.imag


@kernel
def angle(value: np.complex64) -> float:
    return math.atan2(value.imag, value.real)
