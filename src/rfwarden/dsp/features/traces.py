"""Series that are derived from a burst's baseband: envelope, frequency, autocorrelations and recovered symbols.

Symbols are recovered blindly, with square-law timing (Oerder and Meyr, 1988) and a least-squares constant-modulus
equaliser (Agee, 1986). A signal that is no linear modulation gives a shapeless cloud, which is a feature too.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import fft, ndimage

from rfwarden.core.arrays import Floats, Samples
from rfwarden.dsp.features.downconversion import OVERSAMPLING, Baseband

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

    def __init__(self, baseband: Baseband) -> None:
        self.baseband = baseband
        self.samples = baseband.samples
        self.sample_rate_hz = baseband.sample_rate_hz

    @cached_property
    def amplitude(self) -> Floats:
        return np.abs(self.samples)

    @cached_property
    def power(self) -> Floats:
        return self.amplitude**2

    @cached_property
    def on_level(self) -> float:
        """The amplitude while the carrier is on: the mean weighted by power."""
        return float(self.amplitude @ self.power) / len(self.samples) + 1e-9

    @cached_property
    def frequency(self) -> Floats:
        """About the instantaneous frequency, in burst widths from its mean; it fades to zero with the carrier."""
        turns = self.samples[1:] * self.samples[:-1].conj()
        weight = np.abs(turns)
        soft = np.float32(0.25 * self.on_level**2)
        gated = turns.imag / (weight + soft)
        gate = weight / (weight + soft)
        return (gated - gate * np.float32(gated.sum() / (gate.sum() + 1e-9))) * np.float32(OVERSAMPLING / (2 * np.pi))

    @cached_property
    def _correlations(self) -> Floats:
        pair = np.stack((self.amplitude[1:] - self.amplitude.mean(), self.frequency))
        count = pair.shape[1]
        size = fft.next_fast_len(count + count // 2, real=True)
        spectra = fft.rfft(pair, size)
        sums = fft.irfft(spectra * spectra.conj(), size, overwrite_x=True)[:, : count // 2]
        return sums / np.arange(count, count - count // 2, -1, dtype=np.float32)

    @cached_property
    def envelope_correlation(self) -> Floats:
        """Autocorrelation of the amplitude, to half the length. A steady carrier gives nearly zero."""
        return self._correlations[0] / (self._correlations[0, 0] + np.float32(0.03))

    @cached_property
    def frequency_correlation(self) -> Floats:
        return self._correlations[1] / (self._correlations[1, 0] + np.float32(0.01))

    @cached_property
    def spectrum(self) -> Samples:
        return fft.fft(self.samples, fft.next_fast_len(len(self.samples), real=True))

    @cached_property
    def coherence(self) -> Floats:
        """|Autocorrelation| of the samples, to half the length; one at lag zero."""
        sums = np.abs(fft.rfft(np.abs(self.spectrum) ** 2))[: len(self.spectrum) // 2]
        return sums / (sums[0] + np.float32(1e-20))

    @cached_property
    def symbols(self) -> Symbols:
        return _recover_symbols(self.baseband, self.spectrum)

    @cached_property
    def repetition(self) -> Floats:
        """The coherence's lone peaks, which mark a cyclic prefix or a repeated symbol."""
        sums = self.coherence
        return np.maximum(sums - 1.7 * ndimage.uniform_filter1d(sums, 31) - np.float32(1.5 / np.sqrt(len(sums))), 0)

    @cached_property
    def keying(self) -> tuple[Floats, Floats]:
        """The lengths in seconds of the carrier's pulses, and of the gaps between them."""
        level = self.amplitude[:-2] + self.amplitude[1:-1] + self.amplitude[2:] - np.float32(3 * 0.55 * self.on_level)
        before = np.flatnonzero(np.signbit(level[1:]) != np.signbit(level[:-1]))
        lengths_s = np.diff(before + level[before] / (level[before] - level[before + 1])) / self.sample_rate_hz
        is_gap = np.signbit(level[before[:-1] + 1])
        return lengths_s[~is_gap], lengths_s[is_gap]

    def mean_between(self, series: Floats, edges_s: Floats) -> Floats:
        """Return the means of `series` between neighbouring lags along the last axis of `edges_s`.

        The series is interpolated linearly, and counts as zero past its end.
        """
        slope = np.diff(series)
        total = np.concatenate(([0], np.cumsum(series[:-1] + slope / 2, dtype=np.float64)))
        places = edges_s * self.sample_rate_hz
        index = np.minimum(places, len(slope) - 1).astype(np.intp)
        part = np.minimum(places - index, 1)
        area = total[index] + part * (series[index] + slope[index] * part / 2)
        return (np.diff(area) / np.diff(places)).astype(np.float32)


def peaks_between(series: Floats, edges: Floats) -> Floats:
    """Return the maxima of `series` between neighbouring places along the last axis of `edges`; zero past its end."""
    index = np.minimum(edges + 0.5, len(series)).astype(np.intp)
    return np.maximum.reduceat(np.append(series, np.float32(0)), index.ravel()).reshape(edges.shape)[..., :-1]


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
