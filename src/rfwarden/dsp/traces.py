"""Series derived from a burst's baseband, each computed once for the signature and the views."""

from functools import cached_property

import numpy as np
from scipy import fft, ndimage

from rfwarden.core.arrays import Floats, Samples
from rfwarden.dsp.snippet import OVERSAMPLING, Baseband
from rfwarden.dsp.symbols import Symbols, recover


class Traces:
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
        return recover(self.baseband, self.spectrum)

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
        """Means of `series`, joined by straight lines, between neighbouring lags along the last axis of `edges_s`.

        It counts as zero past its end.
        """
        slope = np.diff(series)
        total = np.concatenate(([0], np.cumsum(series[:-1] + slope / 2, dtype=np.float64)))
        places = edges_s * self.sample_rate_hz
        index = np.minimum(places, len(slope) - 1).astype(np.intp)
        part = np.minimum(places - index, 1)
        area = total[index] + part * (series[index] + slope[index] * part / 2)
        return (np.diff(area) / np.diff(places)).astype(np.float32)


def peaks_between(series: Floats, edges: Floats) -> Floats:
    """Maxima of `series` between neighbouring places along the last axis of `edges`; zero past its end."""
    index = np.minimum(edges + 0.5, len(series)).astype(np.intp)
    return np.maximum.reduceat(np.append(series, np.float32(0)), index.ravel()).reshape(edges.shape)[..., :-1]
