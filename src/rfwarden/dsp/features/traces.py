"""Series that are derived from a burst's baseband: envelope, frequency, autocorrelations and recovered symbols.

Symbols are recovered blindly, with square-law timing (Oerder and Meyr, 1988) and a least-squares constant-modulus
equaliser (Agee, 1986). A signal that is no linear modulation gives a shapeless cloud, which is a feature too.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage

from rfwarden.core.arrays import Floats, Samples
from rfwarden.dsp.compiled import kernel
from rfwarden.dsp.features.downconversion import OVERSAMPLING, Baseband
from rfwarden.dsp.features.fourier import moving_mean, padded, paired_powers, powers, total_of, transform

_ROLL_OFF = 0.5  # of the receive filter: the middle of what transmitters use
_GAIN_SYMBOLS = 128
_EQUALISER_TAPS = 7  # half a symbol apart


@dataclass(frozen=True)
class Symbols:
    """The symbols of a linear modulation, one sample each."""

    plain: Samples
    """After a matched filter, at unit power."""
    equalised: Samples
    """With fading taken out as far as a short filter can."""
    noise_power: float
    """The part of `plain` that is noise."""
    clock: float
    """How far the symbol clock's line stands above its surroundings, as a ratio."""
    rate: float
    """Symbols per sample."""


class Traces:
    """The series of one burst, each computed once for all the parts and views that use it."""

    amplitude: Floats
    on_level: float
    """The amplitude while the carrier is on: the mean weighted by power."""
    frequency: Floats
    """About the instantaneous frequency, in burst widths from its mean; it fades to zero with the carrier."""
    keying: tuple[Floats, Floats]
    """The lengths in seconds of the carrier's pulses, and of the gaps between them."""
    envelope_correlation: Floats
    """Autocorrelation of the amplitude, to half the length. A steady carrier gives nearly zero."""
    frequency_correlation: Floats
    coherence: Floats
    """|Autocorrelation| of the samples, to half the length; one at lag zero."""
    repetition: Floats
    """The coherence's lone peaks, which mark a cyclic prefix or a repeated symbol."""

    def __init__(self, baseband: Baseband) -> None:
        self.baseband = baseband
        self.samples = samples = baseband.samples
        self.sample_rate_hz = float(baseband.sample_rate_hz)
        size = 4 * fft.next_fast_len(3 * len(samples) // 8 + 1, real=True)  # lags to half the length do not wrap
        self.amplitude, self.on_level, self.frequency, pair = _series(samples, size)
        self.keying = _keying(self.amplitude, self.on_level, self.sample_rate_hz)
        sums = transform(paired_powers(transform(pair)))
        self.envelope_correlation, self.frequency_correlation = _correlations(sums, len(self.frequency))
        self._spectrum = transform(padded(samples, 0j, 1.0, fft.next_fast_len(len(samples), real=True)))
        self.coherence, self.repetition = _coherence(fft.rfft(powers(self._spectrum))[: len(self._spectrum) // 2])
        self._symbols: Symbols | None = None

    @property
    def symbols(self) -> Symbols:
        # Before Python 3.12, a cached_property holds one lock for all instances, and threads would queue on it.
        if self._symbols is None:
            self._symbols = _recover_symbols(self.baseband, self._spectrum)
        return self._symbols


@kernel
def _series(samples: Samples, size: int) -> tuple[Floats, float, Floats, Samples]:
    """Return the amplitude, its on level, the frequency, and the two series as one complex one, padded to `size`."""
    count, amplitude, cubes = len(samples) - 1, powers(samples), np.float32(0)
    for n in range(count + 1):
        amplitude[n] = np.sqrt(amplitude[n])
        cubes += amplitude[n] * amplitude[n] * amplitude[n]
    on_level = cubes / (count + 1) + 1e-9
    frequency, gate, soft = np.empty(count, np.float32), np.empty(count, np.float32), np.float32(0.25 * on_level**2)
    for n in range(count):
        weight = amplitude[n + 1] * amplitude[n]
        frequency[n] = (samples[n + 1] * samples[n].conjugate()).imag / (weight + soft)
        gate[n] = weight / (weight + soft)
    middle, mean = (
        np.float32(total_of(frequency) / (total_of(gate) + 1e-9)),
        np.float32(total_of(amplitude) / (count + 1)),
    )
    pair = np.empty(size, np.complex64)
    for n in range(count):
        frequency[n] = (frequency[n] - gate[n] * middle) * np.float32(OVERSAMPLING / (2 * math.pi))
        pair[n] = complex(amplitude[n + 1] - mean, frequency[n])
    for n in range(np.uint64(count), np.uint64(size)):
        pair[n] = 0
    return amplitude, float(on_level), frequency, pair


@kernel
def _keying(amplitude: Floats, on_level: float, sample_rate_hz: float) -> tuple[Floats, Floats]:
    level, before = np.empty(len(amplitude) - 2, np.float32), np.empty(len(amplitude), np.int64)
    for n in range(len(level)):
        level[n] = amplitude[n] + amplitude[n + 1] + amplitude[n + 2] - np.float32(3 * 0.55 * on_level)
    crossings = 0
    for n in range(len(level) - 1):  # without a branch, as noise crosses at random
        before[np.uint64(crossings)] = n
        crossings += (level[n] < 0) != (level[n + 1] < 0)
    pulses_s, gaps_s = np.empty(crossings, np.float64), np.empty(crossings, np.float64)
    pulses, gaps, previous = 0, 0, 0.0
    for crossing in range(crossings):
        at = before[crossing]
        place = at + level[at] / (level[at] - level[at + 1])
        if crossing and level[at] < 0:
            gaps_s[gaps], gaps = (place - previous) / sample_rate_hz, gaps + 1
        elif crossing:
            pulses_s[pulses], pulses = (place - previous) / sample_rate_hz, pulses + 1
        previous = place
    return pulses_s[:pulses], gaps_s[:gaps]


@kernel
def _correlations(sums: Samples, count: int) -> tuple[Floats, Floats]:
    """Return the unbiased autocorrelations of two series of `count` values, from the transform of their powers."""
    envelope, frequency = np.empty(count // 2, np.float32), np.empty(count // 2, np.float32)
    envelope_scale = np.float32(sums[0].real / count + 0.03 * len(sums))
    frequency_scale = np.float32(sums[0].imag / count + 0.01 * len(sums))
    for lag in range(count // 2):
        terms = np.float32(np.int32(count - lag))
        envelope[lag], frequency[lag] = (
            sums[lag].real / (terms * envelope_scale),
            sums[lag].imag / (terms * frequency_scale),
        )
    return envelope, frequency


@kernel
def _coherence(sums: Samples) -> tuple[Floats, Floats]:
    coherence = powers(sums)
    scale = np.float32(1 / (np.sqrt(coherence[0]) + 1e-20))
    for lag in range(len(sums)):
        coherence[lag] = np.sqrt(coherence[lag]) * scale
    repetition, chance = moving_mean(coherence, 31), np.float32(1.5 / math.sqrt(len(sums)))
    for lag in range(len(sums)):
        repetition[lag] = max(coherence[lag] - np.float32(1.7) * repetition[lag] - chance, np.float32(0))
    return coherence, repetition


@kernel
def means_between(series: Floats, edges: Floats, scale: float, gain: float) -> Floats:
    """Return `gain` times the means of `series` between neighbouring places along each row of `edges` * `scale`.

    The series is interpolated linearly, and counts as zero past its end.
    """
    last, out = len(series) - 1, np.zeros((edges.shape[0], edges.shape[1] - 1), np.float32)
    areas, area = np.empty(last, np.float64), 0.0
    for n in range(last):
        areas[n] = area
        area += (series[n] + series[n + 1]) / 2
    for row in range(edges.shape[0]):
        start = before = 0.0
        for column in range(edges.shape[1]):
            place = edges[row, column] * scale
            index = np.uint32(place if place < last - 1 else last - 1)
            part = min(place - index, 1.0)
            area = areas[index] + part * (series[index] + (series[index + np.uint32(1)] - series[index]) * part / 2)
            if column:
                out[row, column - 1] = gain * (area - before) / (place - start)
            if place >= last:
                break
            start, before = place, area
    return out


@kernel
def peaks_between(series: Floats, edges: Floats, scale: float) -> Floats:
    """Return the maxima of `series` between neighbouring places along each row of `edges` * `scale`.

    The series must not be negative, and counts as zero past its end.
    """
    # Such floats have the order of their bits as integers, whose maximum vectorises.
    bits, out = series.view(np.int32), np.zeros((edges.shape[0], edges.shape[1] - 1), np.float32)
    peaks = out.view(np.int32)
    for row in range(edges.shape[0]):
        for column in range(edges.shape[1] - 1):
            start = edges[row, column] * scale + 0.5
            if not start < len(bits):
                break
            first, stop = np.uint32(start), np.uint32(min(edges[row, column + 1] * scale + 0.5, len(bits)))
            peak = bits[first]
            for n in range(np.uint64(first) + np.uint64(1), np.uint64(stop)):
                peak = max(peak, bits[n])
            peaks[row, column] = peak
    return out


def _recover_symbols(baseband: Baseband, spectrum: Samples) -> Symbols:
    """Find the symbol clock, and sample a matched filter at it. `spectrum` is the FFT of the baseband's samples."""
    size = len(spectrum)
    frequencies = fft.fftfreq(size).astype(np.float32)
    # The symbol clock is a line in the envelope, made where the two edges of the spectrum beat.
    edges = fft.ifft(spectrum * np.minimum(np.abs(frequencies) * 8, 1))
    envelope_spectrum = fft.rfft(np.abs(edges) ** 2)
    power = np.abs(envelope_spectrum) ** 2
    standing = power / (ndimage.uniform_filter1d(power, max(size // 48, 33)) + 1e-20)
    low, high = int(0.16 * size), int(0.48 * size)
    line = low + int(standing[low:high].argmax())
    count = max(line if standing[line] > 11 else int(0.33 * size), 8)
    slope = np.clip((np.abs(frequencies) * size / count - (1 - _ROLL_OFF) / 2) / _ROLL_OFF, 0, 1)
    response = np.cos(np.pi / 2 * slope)
    matched = fft.fftshift(spectrum * response)[max(size // 2 - count, 0) : size // 2 + count]
    # Eight samples a symbol let the clock's phase be followed through its drift.
    padded = np.zeros(fft.next_fast_len(8 * count), np.complex64)
    padded[: len(matched) - len(matched) // 2], padded[-(len(matched) // 2) :] = np.split(
        fft.ifftshift(matched), [len(matched) - len(matched) // 2]
    )
    fine = fft.ifft(padded, overwrite_x=True)
    places = np.arange(8 * count) * (len(fine) / (8 * count))
    grid = fine[np.rint(places).astype(np.intp) % len(fine)].reshape(count, 8)
    tone = (np.abs(grid) ** 2) @ np.exp(2j * np.pi * np.arange(8) / 8)
    span = int(np.clip(count * 40 / max(standing[line], 1), 96, 2 * count))
    phase = np.unwrap(np.angle(ndimage.uniform_filter1d(tone, span, mode="constant")))
    kept = max(count * len(baseband.samples) // size, 8)
    instants = (8 * np.arange(count) + np.rint(phase * 4 / np.pi).astype(np.intp))[:kept]
    taps = grid.ravel().take(instants[:, None] + 4 * (np.arange(_EQUALISER_TAPS) - _EQUALISER_TAPS // 2), mode="wrap")
    plain = taps[:, _EQUALISER_TAPS // 2]
    scale = np.sqrt(np.mean(np.abs(plain) ** 2)) + 1e-20
    passed = float(np.sum(np.abs(spectrum * response) ** 2) / (np.sum(np.abs(spectrum) ** 2) + 1e-20))
    noise_power = baseband.noise_power * min(count / size / baseband.noise_share, 1) / (passed + 1e-9)
    return Symbols(plain / scale, _equalise(taps / scale), min(noise_power, 0.9), float(standing[line]), count / size)


def _equalise(taps: Samples) -> Samples:
    """Apply a constant-modulus filter to `taps` (symbols, taps), in blocks over which the channel holds still."""
    length = min(len(taps), 2 * _GAIN_SYMBOLS)
    level = ndimage.uniform_filter1d(np.abs(taps[:, _EQUALISER_TAPS // 2]) ** 2, _GAIN_SYMBOLS // 2)
    blocks = (taps / np.sqrt(np.abs(level) + 0.05)[:, None])[: len(taps) // length * length].reshape(
        -1, length, _EQUALISER_TAPS
    )
    adjoint = blocks.conj().transpose(0, 2, 1)
    solver = np.linalg.solve(adjoint @ blocks + 0.01 * length * np.eye(_EQUALISER_TAPS, dtype=np.float32), adjoint)
    out = blocks[:, :, _EQUALISER_TAPS // 2, None]
    for _ in range(4):
        out = blocks @ (solver @ (out / (np.abs(out) + 1e-9)))
    return (out / (np.sqrt(np.mean(np.abs(out) ** 2, axis=1, keepdims=True)) + 1e-9)).ravel()
