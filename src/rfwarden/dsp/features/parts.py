"""A burst's measured features, in named parts of fixed size. None of them is learned."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage

from rfwarden.core.arrays import Floats
from rfwarden.dsp.features.traces import Traces, peaks_between

# Timing is measured in seconds, from a Wi-Fi symbol's prefix to a weather sensor's repeat.
_SHORTEST_S, _LONGEST_S = 5e-7, 0.3
_ENVELOPE_LAGS = np.geomspace(_SHORTEST_S, _LONGEST_S, 225)
_FREQUENCY_LAGS = np.geomspace(_SHORTEST_S, 0.03, 81)
REPEAT_LAGS = np.geomspace(1e-6, 3e-3, 49)
_CLOCK_RATES_HZ = np.geomspace(1e4, 2.5e7, 65)
_RUN_BINS = 80
_SOFTENING = np.exp(-(np.arange(-8, 9) ** 2) / 8) / np.sqrt(8 * np.pi)  # a Gaussian of half a bin
RUN_RANGE_S = (2e-6, 0.03)
_FRAMING_BINS = 56
FRAMING_RANGE = (10, 160)


def _size(traces: Traces) -> Floats:
    """Return the logarithms of three bandwidths and of the duration."""
    half, most, nearly_all = np.log(traces.baseband.widths_hz)
    return np.array(
        [
            0.5 * nearly_all,
            0.25 * (half - nearly_all),
            0.5 * (most - nearly_all),
            0.5 * np.log(traces.baseband.duration_s),
        ]
    )


def _shape(traces: Traces) -> Floats:
    return np.sqrt(traces.baseband.density[16:48].reshape(16, 2).sum(axis=1))


def _amplitudes(traces: Traces) -> Floats:
    """Return the amplitude's distribution, and the kurtosis that the signal would have without the noise."""
    bins = np.minimum(traces.amplitude * np.float32(5 / traces.on_level), 7).astype(np.intp)
    noise = traces.baseband.noise_power
    fourth = float(traces.power @ traces.power) / len(traces.power)
    kurtosis = (fourth - 4 * noise * (1 - noise) - 2 * noise**2) / (1 - noise) ** 2
    return np.append(np.sqrt(np.bincount(bins, minlength=8) / len(bins)), np.log(np.clip(kurtosis, 0.7, 30)))


def _lines(traces: Traces) -> Floats:
    """Return the share of x^2 and of x^4 in their strongest line: BPSK has both, and QPSK the second."""
    squared = traces.samples[:4096] * traces.samples[:4096]
    spectra = np.abs(fft.fft(np.stack((squared, squared * squared)), 4096, overwrite_x=True)) ** 2
    return np.sqrt(spectra.max(axis=1) / (spectra.sum(axis=1) + 1e-20))


def _envelope_correlation(traces: Traces) -> Floats:
    return traces.mean_between(traces.envelope_correlation, _ENVELOPE_LAGS)


def _frequency_correlation(traces: Traces) -> Floats:
    return traces.mean_between(traces.frequency_correlation, _FREQUENCY_LAGS)


def _repeats(traces: Traces) -> Floats:
    """Return the highest peak of the autocorrelation in each range of lags."""
    lags = REPEAT_LAGS * traces.sample_rate_hz
    return np.sqrt(peaks_between(traces.repetition, lags) * (lags[:-1] >= 8))


def _strength(traces: Traces) -> Floats:
    """Return the SNR, the share of noise and the number of samples."""
    baseband = traces.baseband
    return np.array([np.clip(baseband.snr_db, -10, 30) / 30, baseband.noise_power, np.log10(len(traces.samples)) / 2])


def _context(traces: Traces) -> Floats:
    """Return whether the duration is the whole signal's, and how many other bursts touch this one."""
    context = traces.baseband.context
    return np.array([0.3 * context.cut_short, 0.15 * np.log1p(min(context.neighbours, 30))])


def _tones(traces: Traces) -> Floats:
    """Return a histogram of the instantaneous frequency, and its and the envelope's correlation at short lags."""
    bins = np.clip(np.abs(traces.frequency) * np.float32(24), 0, 11).astype(np.intp)
    lags = np.array([1, 2, 3, 4, 6, 9, 14, 22])
    steps = [
        series[np.minimum(lags, len(series) - 1)]
        for series in (traces.frequency_correlation, traces.envelope_correlation)
    ]
    return np.concatenate([np.sqrt(np.bincount(bins, minlength=12) / len(bins)), *steps])


def _clocks(traces: Traces) -> Floats:
    """Return the height of the strongest symbol-rate line of the power or squared frequency, in each range of rates."""
    pair = np.stack((traces.power[1:6145], traces.frequency[:6144] ** 2))
    size = fft.next_fast_len(pair.shape[1], real=True)
    power = np.abs(fft.rfft(pair - pair.mean(axis=1, keepdims=True), size)) ** 2
    standing = (power / (ndimage.uniform_filter1d(power, 129) + np.float32(1e-20))).max(axis=0)
    return np.log10(np.maximum(peaks_between(standing, _CLOCK_RATES_HZ / traces.sample_rate_hz * size), 8) / 8)


def _prefix(traces: Traces) -> Floats:
    """Return the height and the lag of the strongest long-lag autocorrelation peak, such as a cyclic prefix gives."""
    tail = traces.coherence[24:]
    top = int(tail.argmax())
    return np.array(
        [
            np.log(tail[top] / (tail.mean() + 1e-9) + 1) / 2,
            np.sqrt(tail[top]),
            np.log(top + 24) / 8,
            np.sqrt(traces.repetition[24:].max()),
        ]
    )


def _symbols(traces: Traces) -> Floats:
    """Return the moments, amplitudes and phase symmetry of the recovered symbols, before and after equalising."""
    symbols = traces.symbols
    noise = symbols.noise_power
    features = [np.log1p(symbols.clock) / 4, 3 * symbols.rate, noise]
    for values in (symbols.plain, symbols.equalised):
        power = np.abs(values) ** 2
        cumulant = np.mean(power**2) - 2
        features += [np.clip(cumulant, -1, 1), np.clip(cumulant / (1 - noise) ** 2, -1.5, 1)]
        features += list(
            np.sqrt(np.bincount(np.minimum(np.sqrt(power) * 5, 9).astype(np.intp), minlength=10) / len(power))
        )
        turns = values[1:] * values[:-1].conj()
        for order in (2, 4):
            raised = values**order
            whole = np.abs(fft.fft(raised, fft.next_fast_len(2 * len(raised)))).max() / len(raised)
            length = min(len(raised), 256)
            pieces = (
                np.abs(fft.fft(raised[: len(raised) // length * length].reshape(-1, length), 512)).max(axis=1) / length
            )
            steps = np.abs(np.mean((turns / (np.abs(turns) + 0.1)) ** order))
            features += [min(whole, 2), min(whole / (1 - noise) ** (order / 2), 2), min(np.median(pieces), 2), steps]
    return np.array(features)


def _pulses(traces: Traces) -> Floats:
    """Return histograms of the lengths of pulses and of gaps, by time. They are zero unless the carrier is keyed."""
    prior_s = 0.05 * len(traces.samples) / traces.sample_rate_hz  # so that a few noisy crossings count for little
    return np.concatenate([_histogram(runs_s, RUN_RANGE_S, _RUN_BINS, prior_s) for runs_s in traces.keying])


def _framing(traces: Traces) -> Floats:
    """Return a histogram of the pulses between the longest gaps: the length of a repeated packet, whatever its bits."""
    gaps_s = traces.keying[1]
    if len(gaps_s) < 24 or gaps_s.sum() < 0.3 * len(traces.samples) / traces.sample_rate_hz:
        return np.zeros(_FRAMING_BINS)
    pauses = np.flatnonzero(gaps_s > 1.6 * np.sort(gaps_s)[int(0.85 * len(gaps_s))])
    counts = np.diff(pauses).astype(float)
    return _histogram(
        counts[(counts > FRAMING_RANGE[0]) & (counts < FRAMING_RANGE[1])],
        FRAMING_RANGE,
        _FRAMING_BINS,
        0.3 * len(gaps_s),
    )


def _histogram(values: Floats, span: tuple[float, float], bins: int, prior: float) -> Floats:
    """Return the roots of the shares of the values' sum, in softened logarithmic bins."""
    places = np.clip(np.log(values / span[0] + 1e-9) / np.log(span[1] / span[0]), 0, 1) * (4 * bins - 1)
    sums = np.convolve(np.bincount(places.astype(np.intp), values, 4 * bins), _SOFTENING, "same")
    return np.sqrt(sums.reshape(bins, 4).sum(axis=1) / (values.sum() + prior))


@dataclass(frozen=True)
class Part:
    size: int
    measure: Callable[[Traces], Floats]


# Models name the parts that they use. A released part never changes: add another.
PARTS = {
    "size": Part(4, _size),
    "shape": Part(16, _shape),
    "amplitudes": Part(9, _amplitudes),
    "lines": Part(2, _lines),
    "envelope": Part(len(_ENVELOPE_LAGS) - 1, _envelope_correlation),
    "frequency": Part(len(_FREQUENCY_LAGS) - 1, _frequency_correlation),
    "repeats": Part(len(REPEAT_LAGS) - 1, _repeats),
    "pulses": Part(2 * _RUN_BINS, _pulses),
    "framing": Part(_FRAMING_BINS, _framing),
    "strength": Part(3, _strength),
    "context": Part(2, _context),
    "tones": Part(28, _tones),
    "clocks": Part(len(_CLOCK_RATES_HZ) - 1, _clocks),
    "prefix": Part(4, _prefix),
    "symbols": Part(43, _symbols),
}
