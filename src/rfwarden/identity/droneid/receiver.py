"""The OFDM receiver for DroneID: from a box that may hold a burst, or a part of one, to soft bits.

A burst has nine symbols of 600 carriers, 15 kHz apart. Symbols 3 and 5 are Zadoff-Chu sequences, symbol 0 is fixed,
and the others hold QPSK. Older aircraft are said to leave out symbol 0, so nothing here depends on it.

| Step | Method |
|---|---|
| Search, on a signal that lasts | A rise of the mean log spectrum, of a burst's width and length |
| Detection | A filter matched to symbol 3. That is a linear chirp, so a frequency error only delays the peak |
| Timing, and frequency modulo 15 kHz | Correlation of the cyclic prefixes (van de Beek et al., 1997) |
| Frequency in whole carriers | Symbol 5 times the conjugate of symbol 3, in which the channel cancels |
| Channel | Least squares on both, then a Wiener filter over the delays |
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

from rfwarden.core.arrays import Flags, Floats, Integers, Samples
from rfwarden.dsp.bursts import Burst
from rfwarden.dsp.features.fourier import moving_mean, powers, rotation, transform
from rfwarden.identity.decoder import Candidate, Packet
from rfwarden.identity.droneid import CARRIERS, DATA_SYMBOLS, FFT_SIZE, PREFIXES, RATE_HZ, ROOTS, frame, zadoff_chu

_PREFIX, _PERIOD = PREFIXES[1], PREFIXES[1] + FFT_SIZE
_BODIES = np.cumsum(np.add(PREFIXES, FFT_SIZE)) - FFT_SIZE  # each symbol's first sample after its prefix
_BINS = np.delete(np.arange(CARRIERS) - CARRIERS // 2, CARRIERS // 2)
_DURATION_S, _SYMBOL_S = float(_BODIES[-1] + FFT_SIZE) / RATE_HZ, _PERIOD / RATE_HZ
_BANDWIDTH_HZ = CARRIERS * RATE_HZ / FFT_SIZE
_CHIRP_S = float(_BODIES[3] + FFT_SIZE / 2) / RATE_HZ  # from the burst's start to the middle of symbol 3
_SWEEP_HZ_PER_S = _BANDWIDTH_HZ * RATE_HZ / FFT_SIZE

# Boxes that are tried. One of about the right width may have any length, as noise or a collision breaks a burst or
# joins it to another. One of the right length may have almost any width, as echoes notch a burst into strips.
_WIDTHS_HZ, _ANY_LENGTH_S = (3e6, 10e6), (100e-6, 5e-3)
_LENGTHS_S, _ANY_WIDTH_HZ = (520e-6, 720e-6), (0.8e6, 30e6)
# A longer box, such as a piece of video, may hide a burst. Snippets of it and of the band beside it are compared.
_NARROWEST_COVER_HZ, _SNIPPET_S, _SNIPPET_STEP_S = 1.5e6, 4e-6, 160e-6
_INSIDE, _OUTSIDE = (-1, 0, 1), ((-6, -5, -4), (4, 5, 6))  # snippets, from a burst's middle
_LEAST_RISE = 0.8  # in the natural log of power. Tuned, as are the snippets
_RISE_WIDTH_HZ, _RISE_LENGTH_S = 21e6, 400e-6  # of a box whose probes cover the errors of a rise

# The matched filter runs on probes: short stretches, of which some bins around one frequency are kept.
_PROBE_S, _PROBE_BINS = 160e-6, 2048
_PROBE_STEP_S, _PROBE_STEP_HZ = 110e-6, 5e6
_LEAST_PEAK = 25.0  # over the mean. Noise passes it once in 10^7 probes, and a burst at -4 dB gives about 100
_PROBES_PER_FAILURE, _FAILURES = 16, 3  # bound the attempts on chirps that lead to no packet

_STRETCH, _LEAD = 12 * FFT_SIZE, 600  # samples that are demodulated, and of those, before the burst's expected start
_INTERFERENCE = 3.0  # power over the median, in frequency or in time, from which samples are turned down
_EARLY = 24  # samples by which the FFT starts within the prefix, to allow for an error in timing
_MOST_CARRIERS_OFF = 250
_LEAST_MATCH = 14.0  # over the mean, for symbols 3 and 5 together. A burst at -4 dB gives about 50


_REFERENCES = np.array([zadoff_chu(root, CARRIERS)[_BINS + CARRIERS // 2] for root in ROOTS.values()])


class _Chirp(NamedTuple):
    """The highest peak of the matched filter in one probe."""

    peak: float
    time_s: float
    """Of the middle of symbol 3, if the burst is centred on `offset_hz`."""
    offset_hz: float
    swapped: bool
    """Whether it rises, as it does if I and Q are swapped."""

    def belongs_to(self, burst: Burst) -> bool:
        return burst.start_s < self.time_s < burst.end_s and abs(self.offset_hz - burst.offset_hz) < _WIDTHS_HZ[1]


class DroneIdDecoder:
    """The `Decoder` for DroneID. It takes any frequency, as only some of the channels are known."""

    least_rate_hz = _WIDTHS_HZ[0]

    def fits(self, box: Burst) -> bool:
        width_hz, length_s = box.bandwidth_hz, box.duration_s
        if length_s > _ANY_LENGTH_S[1]:
            return width_hz >= _NARROWEST_COVER_HZ
        return (_WIDTHS_HZ[0] <= width_hz <= _WIDTHS_HZ[1] and _ANY_LENGTH_S[0] <= length_s) or (
            _LENGTHS_S[0] <= length_s <= _LENGTHS_S[1] and _ANY_WIDTH_HZ[0] <= width_hz <= _ANY_WIDTH_HZ[1]
        )

    def decode(self, candidate: Candidate) -> list[Packet]:
        is_cover = candidate.box.duration_s > _ANY_LENGTH_S[1] and not candidate.exhaustive
        probes = [
            (time_s, _spread(box.offset_hz, abs(box.bandwidth_hz - _BANDWIDTH_HZ), _PROBE_STEP_HZ))
            for box in (_highest_rise(candidate) if is_cover else [candidate.box])
            for time_s in _probed_times_s(box, candidate.exhaustive)
        ]
        chirps = sorted((chirp for probe in probes for chirp in _probe(candidate, *probe)), reverse=True)
        packets, failures_left = list[Packet](), _FAILURES + len(probes) // _PROBES_PER_FAILURE
        for chirp in chirps:
            if failures_left and not any(chirp.belongs_to(each.burst) for each in packets):
                if packet := _receive(candidate, chirp):
                    packets.append(packet)
                else:
                    failures_left -= 1
        return packets

    def warm_up(self) -> None:
        """Load or compile the turbo decoder's kernel."""
        frame.decode(np.zeros(frame.scrambling().shape))


def _highest_rise(candidate: Candidate) -> list[Burst]:
    """Return a box at the highest rise in or beside the candidate, if any. In a log, a narrow signal counts little."""
    box, rate_hz, reach = candidate.box, candidate.sample_rate_hz, _OUTSIDE[1][-1]
    # A burst that the end of the last piece cut short is found with this one.
    times_s = np.arange(box.start_s - 2 * reach * _SNIPPET_STEP_S, box.end_s + reach * _SNIPPET_STEP_S, _SNIPPET_STEP_S)
    size = fft.next_fast_len(round(_SNIPPET_S * rate_hz))
    snippets = np.array([candidate.read(at, at + size) for at in np.rint(times_s * rate_hz).astype(int).tolist()])
    logs = np.log(np.abs(fft.fft(snippets * np.hanning(size).astype(np.float32))) + np.float32(1e-30))
    offsets_hz, bins = fft.fftfreq(size, 1 / rate_hz), min(round(_BANDWIDTH_HZ / rate_hz * size), size)
    near = np.flatnonzero(np.abs(offsets_hz - box.offset_hz) < (box.bandwidth_hz + _BANDWIDTH_HZ) / 2)[::4]
    levels = 2 * ndimage.uniform_filter1d(logs, bins, mode="wrap")[:, near]
    # Video's edges lift some snippets, and a burst lifts them all.
    inside, before, after = (
        np.min([levels[reach + lag : len(levels) - reach + lag] for lag in lags], axis=0)
        for lags in (_INSIDE, *_OUTSIDE)
    )
    rises = inside - np.maximum(before, after)
    row, column = divmod(int(rises.argmax()), len(near))
    start_s, offset_hz = float(times_s[reach + row]) - _RISE_LENGTH_S / 2, float(offsets_hz[near[column]])
    return [Burst(start_s, _RISE_LENGTH_S, offset_hz, _RISE_WIDTH_HZ, 0.0)] if rises[row, column] > _LEAST_RISE else []


def _probed_times_s(box: Burst, exhaustive: bool) -> list[float]:
    """Return where symbol 3 may be: anywhere that puts the box within the burst, or at an end of a longer box."""
    by_start_s, by_end_s = box.start_s + _CHIRP_S - _SYMBOL_S / 2, box.end_s - _DURATION_S + _CHIRP_S
    if box.duration_s > _LENGTHS_S[1] and not exhaustive:
        return [by_start_s, by_end_s]
    return _spread((by_start_s + by_end_s) / 2, abs(by_start_s - by_end_s) + _SYMBOL_S / 2, _PROBE_STEP_S)


def _spread(middle: float, span: float, step: float) -> list[float]:
    """Return the fewest evenly spaced points that leave no part of the span more than half a step away."""
    count = max(math.ceil(span / step), 1)
    return [middle + span * ((each + 0.5) / count - 0.5) for each in range(count)]


def _probe(candidate: Candidate, time_s: float, offsets_hz: list[float]) -> Iterator[_Chirp]:
    """Yield the chirps near a time, for rising offsets.

    The filter takes the spectrum's phases alone, so that a narrow interferer counts only by its width.
    """
    rate_hz = candidate.sample_rate_hz
    size = fft.next_fast_len(round(_PROBE_S * rate_hz), real=True)
    first, bins = round(time_s * rate_hz) - size // 2, min(_PROBE_BINS, size)
    centres = [round(each / rate_hz * size) for each in offsets_hz]
    count = centres[-1] - centres[0] + bins
    phases = fft.fftshift(transform(candidate.read(first, first + size), centres[0] - bins // 2 + count // 2, count))
    phases *= 1 / (np.abs(phases) + np.float32(1e-30))
    filters = _matched_filters(bins, rate_hz / size)
    filtered = np.array([phases[each - centres[0] :][:bins] * filters for each in centres])
    for offset_hz, matched in zip(offsets_hz, np.abs(fft.ifft(filtered, norm="ortho", overwrite_x=True)), strict=True):
        swapped, place = divmod(int(matched.argmax()), bins)
        if (peak := float(matched[swapped, place]) ** 2) > _LEAST_PEAK:
            yield _Chirp(peak, (first + place * size / bins) / rate_hz, offset_hz, bool(swapped))


@lru_cache
def _matched_filters(bins: int, bin_hz: float) -> Samples:
    """Return (2, bins), lowest frequency first: for the falling chirp that is sent, and for a rising one."""
    phase = np.pi * ((np.arange(bins) - bins // 2) * bin_hz) ** 2 / _SWEEP_HZ_PER_S
    return np.exp([-1j * phase, 1j * phase]).astype(np.complex64)


def _receive(candidate: Candidate, chirp: _Chirp) -> Packet | None:
    first = round((chirp.time_s - _CHIRP_S - _LEAD / RATE_HZ) * candidate.sample_rate_hz)
    samples = _baseband(candidate, first, chirp.offset_hz)
    if chirp.swapped:
        samples = samples.conj()
    if not (synchronised := _synchronise(samples)):
        return None
    start, carriers_off = synchronised
    grid = _spectra(samples, start + _BODIES, carriers_off)[:, _BINS]
    soft, snr_db, has_first_symbol = _demodulate(grid)
    if not (identity := frame.decode(soft)):
        return None
    left_out_s = 0.0 if has_first_symbol else _SYMBOL_S
    burst = Burst(
        start_s=first / candidate.sample_rate_hz + start / RATE_HZ + left_out_s,
        duration_s=_DURATION_S - left_out_s,
        offset_hz=chirp.offset_hz + (-carriers_off if chirp.swapped else carriers_off) * RATE_HZ / FFT_SIZE,
        bandwidth_hz=_BANDWIDTH_HZ,
        snr_db=snr_db,
    )
    return Packet(identity, burst)


def _baseband(candidate: Candidate, first: int, offset_hz: float) -> Samples:
    """Return `_STRETCH` samples at `RATE_HZ` and about unit power, with narrow or brief interference turned down."""
    size = round(_STRETCH * candidate.sample_rate_hz / RATE_HZ)
    kept = min(size, _STRETCH)
    bins = np.arange(kept) - kept // 2
    whole = fft.fft(candidate.read(first, first + size) - np.complex64(candidate.dc), norm="forward")
    band = whole.take(bins + round(offset_hz / RATE_HZ * _STRETCH), mode="wrap")
    band /= np.abs(band).max() + np.float32(1e-30)
    spectrum = np.zeros(_STRETCH, np.complex64)
    spectrum[bins] = _without_interference(band, 64, np.abs(bins) < _BANDWIDTH_HZ / 2 / RATE_HZ * _STRETCH)
    return _without_interference(fft.ifft(spectrum), 256, slice(_LEAD + _BODIES[1], _LEAD + _BODIES[6]))


def _without_interference(values: Samples, width: int, burst: slice | Flags) -> Samples:
    """Weight the values by the inverse of their local power, where that is well above the median of the burst's."""
    power = moving_mean(powers(values), width)
    usual = np.median(power[burst]) + np.float32(1e-30)
    return values * (_INTERFERENCE / np.maximum(power / usual, _INTERFERENCE) / np.sqrt(usual))


def _synchronise(samples: Samples) -> tuple[int, float] | None:
    """Return the burst's first sample and its frequency in carriers, or None if the two roots are not there."""
    products = samples[FFT_SIZE:] * samples[:-FFT_SIZE].conj()
    folded = products[: len(products) // _PERIOD * _PERIOD].reshape(-1, _PERIOD).sum(axis=0)
    prefixes = np.convolve(np.resize(folded, _PERIOD + _PREFIX - 1), np.ones(_PREFIX), "valid")
    prefix = int(np.abs(prefixes).argmax())
    fraction = float(np.angle(prefixes[prefix])) / (2 * np.pi)
    # The chirp's time may be a symbol out, so symbol 3 is sought in three places, and symbol 5 two after each.
    nearest = round((_LEAD + _BODIES[3] - prefix - _PREFIX) / _PERIOD)
    bodies = prefix + _PREFIX + _PERIOD * np.arange(nearest - 1, nearest + 4)
    spectra, expected = _spectra(samples, bodies, fraction), np.zeros(FFT_SIZE, np.complex64)
    expected[_BINS] = _REFERENCES[1] * _REFERENCES[0].conj()
    shifts = np.arange(-_MOST_CARRIERS_OFF, _MOST_CARRIERS_OFF + 1)
    match = np.abs(fft.ifft(fft.fft(spectra[2:] * spectra[:3].conj()) * fft.fft(expected).conj())[:, shifts]) ** 2
    symbol, shift = divmod(int(match.argmax()), len(shifts))
    if not match[symbol, shift] > _LEAST_MATCH * match[symbol].mean():
        return None
    return int(bodies[symbol] - _BODIES[3]), fraction + int(shifts[shift])


def _spectra(samples: Samples, bodies: Integers, carriers_off: float) -> Samples:
    """Return (symbols, `FFT_SIZE`) in FFT order, for symbols whose prefixes end at `bodies`."""
    centred = samples * rotation(-carriers_off / FFT_SIZE, len(samples))
    return fft.fft(centred.take(bodies[:, None] - _EARLY + np.arange(FFT_SIZE), mode="wrap"), norm="ortho")


def _demodulate(grid: Samples) -> tuple[Floats, float, bool]:
    """Return the soft bits of a (9, 600) grid, its SNR in dB, and whether symbol 0 was sent."""
    early, late = grid[list(ROOTS)] * _REFERENCES.conj()
    turn = np.angle(np.vdot(_smoothed(early), late)) / 2  # in each symbol, from the frequency error that remains
    early, late = early * np.exp(1j * turn), late * np.exp(-1j * turn)
    channel = _smoothed((early + late) / 2)
    equalised = grid[DATA_SYMBOLS] * channel.conj() * np.exp(-1j * turn * (np.array(DATA_SYMBOLS)[:, None] - 4))
    signal, noise, first = (float(np.mean(np.abs(each) ** 2)) + 1e-30 for each in (channel, early - late, grid[0]))
    soft = np.stack((equalised.real, equalised.imag), axis=-1).ravel()
    return soft, 10 * math.log10(2 * signal / noise), first > (signal + noise) / 2


def _smoothed(channel: Samples) -> Samples:
    """Return a noisy estimate of each carrier's gain with only the delays that stand clear of the noise."""
    spectrum = np.zeros(FFT_SIZE, np.complex64)
    spectrum[_BINS] = channel
    response = fft.ifft(spectrum)
    power = moving_mean(powers(response), 5)
    return fft.fft(response * np.maximum(1 - 3 * np.median(power) / (power + 1e-30), 0))[_BINS]
