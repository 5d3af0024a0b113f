"""A burst's measured features, in named parts of fixed size. None of them is learned."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import fft

from rfwarden.core.arrays import Floats, Samples
from rfwarden.dsp.compiled import kernel
from rfwarden.dsp.features.fourier import moving_mean, paired_powers, powers, rotation, total_of, transform
from rfwarden.dsp.features.traces import Traces, means_between, peaks_between

# Timing is measured in seconds, from a Wi-Fi symbol's prefix to a weather sensor's repeat.
_SHORTEST_S, _LONGEST_S = 5e-7, 0.3
_ENVELOPE_LAGS = np.geomspace(_SHORTEST_S, _LONGEST_S, 225)
_FREQUENCY_LAGS = np.geomspace(_SHORTEST_S, 0.03, 81)
REPEAT_LAGS = np.geomspace(1e-6, 3e-3, 49)
_CLOCK_RATES_HZ = np.geomspace(1e4, 2.5e7, 65)
_SHORT_LAGS = (1, 2, 3, 4, 6, 9, 14, 22)
_LINE_BINS = 4096
_RUN_BINS = 80
_SOFTENING = np.exp(-(np.arange(-8, 9) ** 2) / 8) / np.sqrt(8 * np.pi)  # a Gaussian of half a bin
RUN_RANGE_S = (2e-6, 0.03)
_FRAMING_BINS = 56
FRAMING_RANGE = (10.0, 160.0)


def _size(traces: Traces) -> Floats:
    """Return the logarithms of three bandwidths and of the duration."""
    half, most, nearly_all = map(math.log, traces.baseband.widths_hz.tolist())
    duration = math.log(traces.baseband.duration_s)
    return np.array([0.5 * nearly_all, 0.25 * (half - nearly_all), 0.5 * (most - nearly_all), 0.5 * duration])


def _shape(traces: Traces) -> Floats:
    return np.sqrt(traces.baseband.density[16:48:2] + traces.baseband.density[17:48:2])


@kernel
def _amplitudes(amplitude: Floats, on_level: float, noise: float) -> Floats:
    """Return the amplitude's distribution, and the kurtosis that the signal would have without the noise."""
    out, fourth = np.empty(9, np.float32), np.float32(0)
    _distribution(amplitude, 5 / on_level, out[:8])
    for n in range(len(amplitude)):
        power = amplitude[n] * amplitude[n]
        fourth += power * power
    kurtosis = (fourth / len(amplitude) - 4 * noise * (1 - noise) - 2 * noise**2) / (1 - noise) ** 2
    out[8] = math.log(min(max(float(kurtosis), 0.7), 30.0))
    return out


@kernel
def _distribution(values: Floats, scale: float, out: Floats) -> None:
    """Fill `out` with the roots of the shares of |values| * scale in bins of width one. The last bin is open."""
    reaching = np.float32(len(values))
    for index in range(len(out)):
        edge, beyond = np.float32(index + 1), np.float32(0)
        for n in range(len(values) if index < len(out) - 1 and reaching else 0):
            beyond += np.float32(abs(values[n]) * np.float32(scale) >= edge)
        out[index], reaching = math.sqrt((reaching - beyond) / len(values)), beyond


def _lines(traces: Traces) -> Floats:
    """Return the share of x^2 and of x^4 in their strongest line: BPSK has both, and QPSK the second."""
    return _line_shares(fft.fft(_folded_powers(traces.samples), overwrite_x=True).ravel())


@kernel
def _folded_powers(samples: Samples) -> Samples:
    """Return four rows, which SciPy transforms at once into the even and the odd bins of x^2, and those of x^4."""
    half = _LINE_BINS // 2
    rows, turns, later = np.zeros((4, half), np.complex64), rotation(-1 / _LINE_BINS, half), samples[half:]
    for n in range(min(len(samples), half)):
        early, late = samples[n], later[n] if n < len(later) else np.complex64(0)
        early, late = early * early, late * late
        rows[0, n], rows[1, n] = early + late, (early - late) * turns[n]
        early, late = early * early, late * late
        rows[2, n], rows[3, n] = early + late, (early - late) * turns[n]
    return rows


@kernel
def _line_shares(spectra: Samples) -> Floats:
    out, whole = np.empty(2, np.float32), np.empty((1, 2), np.float64)
    whole[0, 0], whole[0, 1] = 0, 1
    for order in range(2):
        power = powers(spectra[order * _LINE_BINS : (order + 1) * _LINE_BINS])
        out[order] = math.sqrt(peaks_between(power, whole, float(_LINE_BINS))[0, 0] / (total_of(power) + 1e-20))
    return out


def _envelope_correlation(traces: Traces) -> Floats:
    return means_between(traces.envelope_correlation, _ENVELOPE_LAGS[None], traces.sample_rate_hz, 1.0)[0]


def _frequency_correlation(traces: Traces) -> Floats:
    return means_between(traces.frequency_correlation, _FREQUENCY_LAGS[None], traces.sample_rate_hz, 1.0)[0]


@kernel
def _repeats(repetition: Floats, lags_s: Floats, sample_rate_hz: float) -> Floats:
    """Return the highest peak of the autocorrelation in each range of lags."""
    peaks = peaks_between(repetition, lags_s, sample_rate_hz)[0]
    for n in range(len(peaks)):
        peaks[n] = np.sqrt(peaks[n]) if lags_s[0, n] * sample_rate_hz >= 8 else 0
    return peaks


def _strength(traces: Traces) -> Floats:
    """Return the SNR, the share of noise and the number of samples."""
    baseband = traces.baseband
    return np.array(
        [min(max(baseband.snr_db, -10), 30) / 30, baseband.noise_power, math.log10(len(traces.samples)) / 2]
    )


def _context(traces: Traces) -> Floats:
    """Return whether the duration is the whole signal's, and how many other bursts touch this one."""
    context = traces.baseband.context
    return np.array([0.3 * context.cut_short, 0.15 * math.log1p(min(context.neighbours, 30))])


@kernel
def _tones(frequency: Floats, frequency_correlation: Floats, envelope_correlation: Floats) -> Floats:
    """Return a histogram of the instantaneous frequency, and its and the envelope's correlation at short lags."""
    out = np.empty(28, np.float32)
    _distribution(frequency, 24.0, out[:12])
    for n in range(len(_SHORT_LAGS)):
        lag = min(_SHORT_LAGS[n], len(frequency_correlation) - 1)
        out[12 + n], out[20 + n] = frequency_correlation[lag], envelope_correlation[lag]
    return out


def _clocks(traces: Traces) -> Floats:
    """Return the height of the strongest symbol-rate line of the power or squared frequency, in each range of rates."""
    frequency = traces.frequency[:6144]
    size = fft.next_fast_len(len(frequency), real=True)
    power = paired_powers(transform(_squares(traces.amplitude[1:], frequency, size)))
    return _clock_lines(power[: size // 2 + 1], _CLOCK_RATES_HZ[None], size / traces.sample_rate_hz)


@kernel
def _squares(amplitude: Floats, frequency: Floats, size: int) -> Samples:
    """Return amplitude^2 + j frequency^2 without its mean, padded to `size`."""
    count, pair = len(frequency), np.zeros(size, np.complex64)
    real = imag = np.float32(0)
    for n in range(count):
        real += amplitude[n] * amplitude[n]
        imag += frequency[n] * frequency[n]
    real, imag = np.float32(real / count), np.float32(imag / count)
    for n in range(count):
        pair[n] = complex(amplitude[n] * amplitude[n] - real, frequency[n] * frequency[n] - imag)
    return pair


@kernel
def _clock_lines(pair: Samples, rates_hz: Floats, bins_per_hz: float) -> Floats:
    standing, power = np.zeros(len(pair), np.float32), np.empty(len(pair), np.float32)
    for series in range(2):
        for k in range(len(pair)):
            power[k] = pair[k].imag if series else pair[k].real
        around = moving_mean(power, 129)
        for k in range(len(pair)):
            standing[k] = max(standing[k], power[k] / (around[k] + np.float32(1e-20)))
    out = peaks_between(standing, rates_hz, bins_per_hz)[0]
    for n in range(len(out)):
        out[n] = math.log10(out[n] / 8) if out[n] > 8 else 0
    return out


def _prefix(traces: Traces) -> Floats:
    """Return the height and the lag of the strongest long-lag autocorrelation peak, such as a cyclic prefix gives."""
    return _strongest_lag(traces.coherence[24:], traces.repetition[24:], 24)


@kernel
def _strongest_lag(coherence: Floats, repetition: Floats, first_lag: int) -> Floats:
    out, top, peak, lone = np.empty(4, np.float32), 0, np.float32(0), np.float32(0)
    for n in range(len(coherence)):
        if coherence[n] > peak:
            top, peak = n, coherence[n]
        lone = max(lone, repetition[n])
    out[0], out[1] = math.log(peak / (total_of(coherence) / len(coherence) + 1e-9) + 1) / 2, math.sqrt(peak)
    out[2], out[3] = math.log(top + first_lag) / 8, math.sqrt(lone)
    return out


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
    return np.concatenate([_histogram(runs_s, *RUN_RANGE_S, _RUN_BINS, prior_s) for runs_s in traces.keying])


def _framing(traces: Traces) -> Floats:
    """Return a histogram of the pulses between the longest gaps: the length of a repeated packet, whatever its bits."""
    gaps_s = traces.keying[1]
    if len(gaps_s) < 24 or gaps_s.sum() < 0.3 * len(traces.samples) / traces.sample_rate_hz:
        return np.zeros(_FRAMING_BINS)
    counts = _packet_lengths(gaps_s, 1.6 * float(np.sort(gaps_s)[int(0.85 * len(gaps_s))]))
    return _histogram(counts, *FRAMING_RANGE, _FRAMING_BINS, 0.3 * len(gaps_s))


@kernel
def _packet_lengths(gaps_s: Floats, pause_s: float) -> Floats:
    """Return the numbers of pulses from one pause to the next that lie within `FRAMING_RANGE`."""
    counts, found, previous = np.empty(len(gaps_s), np.float64), 0, -1
    for n in range(len(gaps_s)):
        if gaps_s[n] > pause_s:
            if previous >= 0 and FRAMING_RANGE[0] < n - previous < FRAMING_RANGE[1]:
                counts[found], found = n - previous, found + 1
            previous = n
    return counts[:found]


@kernel
def _histogram(values: Floats, low: float, high: float, bins: int, prior: float) -> Floats:
    """Return the roots of the shares of the values' sum, in softened logarithmic bins."""
    fine, out, total = np.zeros(4 * bins, np.float32), np.zeros(bins, np.float32), prior
    for n in range(len(values)):
        place = math.log(values[n] / low + 1e-9) / math.log(high / low) if values[n] > low else 0.0
        fine[int(min(place, 1.0) * (4 * bins - 1))] += values[n]
        total += values[n]
    reach = len(_SOFTENING) // 2
    for n in range(4 * bins):
        if fine[n]:
            for spread in range(max(n - reach, 0), min(n + reach + 1, 4 * bins)):
                out[spread // 4] += fine[n] * _SOFTENING[spread - n + reach]
    for n in range(bins):
        out[n] = math.sqrt(out[n] / total)
    return out


@dataclass(frozen=True)
class Part:
    size: int
    measure: Callable[[Traces], Floats]


# Models name the parts that they use. A released part never changes: add another.
PARTS = {
    "size": Part(4, _size),
    "shape": Part(16, _shape),
    "amplitudes": Part(9, lambda traces: _amplitudes(traces.amplitude, traces.on_level, traces.baseband.noise_power)),
    "lines": Part(2, _lines),
    "envelope": Part(len(_ENVELOPE_LAGS) - 1, _envelope_correlation),
    "frequency": Part(len(_FREQUENCY_LAGS) - 1, _frequency_correlation),
    "repeats": Part(
        len(REPEAT_LAGS) - 1, lambda traces: _repeats(traces.repetition, REPEAT_LAGS[None], traces.sample_rate_hz)
    ),
    "pulses": Part(2 * _RUN_BINS, _pulses),
    "framing": Part(_FRAMING_BINS, _framing),
    "strength": Part(3, _strength),
    "context": Part(2, _context),
    "tones": Part(
        28, lambda traces: _tones(traces.frequency, traces.frequency_correlation, traces.envelope_correlation)
    ),
    "clocks": Part(len(_CLOCK_RATES_HZ) - 1, _clocks),
    "prefix": Part(4, _prefix),
    "symbols": Part(43, _symbols),
}
