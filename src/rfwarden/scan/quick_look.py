"""The quick look: cyclostationary features and a small perceptron, which settle plain Wi-Fi and Bluetooth.

A few short windows of a burst are resampled to 5 or 10 MS/s, where the periods of both standards are whole numbers of
samples. Most features are magnitudes of the cyclic autocorrelation, of the samples or of their instantaneous frequency:

    R(tau, alpha) = mean(x(t + tau) x*(t) exp(-2 pi j alpha t))

Wi-Fi's cyclic prefix shows at tau = 3.2 us and alpha = 250 kHz, its Barker code at tau = 1 us, and Bluetooth's symbol
clock at alpha = 1 or 2 MHz. The perceptron has one further class for everything else, so it never names a drone.
`learn.pretrain.quick_look` trains it.
"""

import cmath
import math
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.numpy

from rfwarden.core.arrays import Floats, Samples, Tensors
from rfwarden.core.errors import InputError
from rfwarden.dsp.bursts import Burst, BurstSegment
from rfwarden.dsp.compiled import kernel

LABELS = ("wifi", "bluetooth")
WEIGHTS = Path(__file__).with_suffix(".safetensors")
FORMAT_VERSION = 1
"""Of the weights file. It changes whenever the features do."""

_LOWEST_RATE_HZ = 2.4e6  # a slower receiver hears too little of either standard, and few bursts
_NARROWEST_HZ = 0.3e6  # half of Bluetooth's narrowest box
_SHORTEST_S, _LONGEST_S = 14e-6, 8e-3  # Wi-Fi's frames last from 24 us to 5.5 ms, and a box may hold several
_WIDE_HZ = 4e6  # a wider box is resampled to twice the base rate
_BASE_RATE_HZ = 5e6  # one sample is a tick of 0.2 us
_WINDOW = 384  # samples; at the base rate the first holds Bluetooth's access code, and the second its header
_MOST_WINDOWS, _WINDOW_EVERY_S = 8, 4e-4  # the shortest packets of drones last about as long
_SLOW_RATE_HZ = 20e6  # below it, a burst gets more windows in proportion
_MARGIN = 192  # zeros after a window, for the longest lag
_CHANNEL_TAPS = 9
_BATCH = 32  # segments in one call of the kernel, which takes a tuple of a fixed length
# Wi-Fi's symbol rates with a long and a short guard, Bluetooth's two, and one that neither has.
_CYCLES_HZ = (1 / 4e-6, 2 / 4e-6, 1 / 3.6e-6, 2 / 3.6e-6, 1e6, 2e6, 1.37e6)
_LONG_GUARD, _SHORT_GUARD, _ONE_MHZ, _TWO_MHZ, _CONTROL = 0, 2, 4, 5, 6
_PHASORS = np.exp(-2j * np.pi * np.arange(512) / 512).astype(np.complex64)
_BOX_FEATURES, _WINDOW_FEATURES = 13, 39
FEATURES = _BOX_FEATURES + 5 * _WINDOW_FEATURES


class Settled(NamedTuple):
    """A burst that needs no further look."""

    label: str
    novelty: float
    """The odds against the label, over the highest odds that settle a burst. It is under one."""
    burst: Burst
    """With estimates of the centre, 99% width and SNR that the full path would measure."""


class QuickLook:
    """Settles the bursts that are surely Wi-Fi or Bluetooth. Any number of threads may share one.

    >>> from rfwarden import simulate
    >>> from rfwarden.dsp.detector import Detector
    >>> rng, detector = np.random.default_rng(0), Detector(20e6)
    >>> samples, _ = simulate.single_burst(simulate.LINKS["wifi"].draw(rng), rng, 20e6, snr_db=20, margin_s=1e-3)
    >>> [each.label for each in QuickLook().settle(detector.feed(samples) + detector.finish())]
    ['wifi']
    """

    def __init__(self, path: Path = WEIGHTS) -> None:
        tensors = safetensors.numpy.load_file(path)
        if tensors["version"] != FORMAT_VERSION:
            raise InputError(path, "is for another version of the quick look", "Make it again with `rfwarden rebuild`")
        self._tensors = tensors

    def settle(self, segments: Sequence[BurstSegment]) -> list[Settled | None]:
        """Return what each segment is settled as, or None where there is any doubt."""
        results: list[Settled | None] = [None] * len(segments)
        places = [place for place, segment in enumerate(segments) if is_eligible(segment)]
        if not places:
            return results
        outputs = perceptron(self._tensors, extract_features([segments[place] for place in places]))
        for place, (*log_odds, shift, log_ratio, gain_db) in zip(places, outputs.tolist(), strict=True):
            if (best := max(log_odds)) > 0:
                box = segments[place].burst
                offset_hz, width_hz = box.offset_hz + shift * box.bandwidth_hz, box.bandwidth_hz * math.exp(log_ratio)
                burst = Burst(box.start_s, box.duration_s, offset_hz, width_hz, box.snr_db + gain_db)
                results[place] = Settled(LABELS[log_odds.index(best)], math.exp(-best), burst)
        return results


def is_eligible(segment: BurstSegment) -> bool:
    """Return whether the segment's size allows it to be a packet of Wi-Fi or Bluetooth, or a slice of one."""
    return (
        segment.sample_rate_hz >= _LOWEST_RATE_HZ
        and segment.burst.bandwidth_hz >= _NARROWEST_HZ
        and segment.burst.duration_s <= _LONGEST_S
        and len(segment.samples) >= _SHORTEST_S * segment.sample_rate_hz
        and not segment.context.continuous
    )


def perceptron(tensors: Tensors, features: Floats) -> Floats:
    """Return (bursts, 5): each label's log-odds over its threshold, and the corrections of centre, width and SNR.

    The corrections are in box widths, as the logarithm of a ratio, and in dB.
    """
    for layer, floor in enumerate((0.0, 0.0, -math.inf)):
        features = _dense(features, tensors[f"weight{layer}"], tensors[f"bias{layer}"], floor)
    return features


@kernel
def _dense(inputs: Floats, weight: Floats, bias: Floats, floor: float) -> Floats:
    outputs = np.empty((len(inputs), len(weight)), np.float32)
    for row in range(len(inputs)):
        for unit in range(len(weight)):
            total = bias[unit]
            for index in range(weight.shape[1]):
                total += weight[unit, index] * inputs[row, index]
            outputs[row, unit] = floor if total < floor else total  # a NaN stays one, and so settles nothing
    return outputs


def extract_features(segments: Sequence[BurstSegment]) -> Floats:
    """Return the features (segments, FEATURES) of eligible segments. They do not depend on the receiver's gain."""
    features = np.zeros((len(segments), FEATURES), np.float32)
    for first in range(0, len(segments), _BATCH):
        batch = segments[first : first + _BATCH]
        values, boxes = [_read_only(each.samples) for each in batch], np.array([_box(each) for each in batch], float)
        padded = (*values, *values[:1] * (_BATCH - len(batch)))
        for rate_hz in {each.sample_rate_hz for each in batch}:
            banks = _filter_bank(rate_hz, 1), _filter_bank(rate_hz, 2)
            _extract(padded, boxes, float(rate_hz), banks, _waves(), features[first:])
    return features


def _read_only(samples: Samples) -> Floats:
    """Return I and Q in turn. The arrays of a kernel's tuple must all have one type, flags included."""
    values = np.ascontiguousarray(samples, np.complex64).view(np.float32)
    values.setflags(write=False)
    return values


def _box(segment: BurstSegment) -> tuple[float, ...]:
    burst, context = segment.burst, segment.context
    return (
        *(segment.sample_rate_hz, burst.offset_hz, burst.bandwidth_hz, burst.duration_s, burst.snr_db),
        *(segment.noise_power, segment.dc.real, segment.dc.imag, context.cut_short),
    )


@lru_cache(maxsize=16)
def _filter_bank(rate_hz: float, per_tick: int) -> Floats:
    """Return the polyphase low-pass filters (phases, taps) that resample to `per_tick` times the base rate."""
    out_hz = per_tick * _BASE_RATE_HZ
    taps = 16 * math.ceil(4 * rate_hz / out_hz / 16 - 0.25) or 16  # whole vectors, over about four output samples
    phases = math.ceil(8 * out_hz / rate_hz)
    lags = np.arange(taps) - (taps / 2 - 1) - (np.arange(phases)[:, None] + 0.5) / phases
    bank = np.sinc(lags * min(0.9 * out_hz / rate_hz, 1)) * np.cos(np.pi * lags / (taps + 1)) ** 2
    return (bank / bank.sum(axis=1, keepdims=True)).astype(np.float32)


@lru_cache
def _waves() -> Floats:
    """Return the cosine and sine of each cycle frequency at each of the two rates, as (2, cycles, 2, window)."""
    cycles = np.multiply.outer(np.outer((1, 0.5), _CYCLES_HZ), np.arange(_WINDOW) / _BASE_RATE_HZ)
    return np.stack((np.cos(2 * np.pi * cycles), np.sin(2 * np.pi * cycles)), axis=2).astype(np.float32)


@kernel
def _extract(
    segments: tuple[Floats, ...], boxes: Floats, rate_hz: float, banks: tuple[Floats, ...], waves: Floats, out: Floats
) -> None:
    """Write the features of the segments that have this rate."""
    work, own = np.zeros((5, 2, _WINDOW + _MARGIN), np.float32), np.zeros((_MOST_WINDOWS, _WINDOW_FEATURES), np.float32)
    for index in range(len(boxes)):
        own_rate_hz, offset_hz, width_hz, duration_s, snr_db, noise_power, dc_i, dc_q, cut_short = boxes[index]
        if own_rate_hz != rate_hz:
            continue
        values, row, per_tick = segments[index], out[index], 1 + (width_hz > _WIDE_HZ)
        count, out_hz = len(values) // 2, per_tick * _BASE_RATE_HZ
        gap_hz = max(rate_hz / 2 - abs(offset_hz) - width_hz / 2, 0.0)  # to the band's edge
        row[0], row[1], row[2] = math.log(width_hz / 1e6), math.log(duration_s / 1e-4), min(snr_db, 45.0) / 10
        row[3], row[4], row[5] = math.log(count / rate_hz / duration_s), cut_short, per_tick
        row[6], row[7] = min(gap_hz / rate_hz, 0.15), min(width_hz / rate_hz, 1.0)
        row[8], row[9] = min(duration_s, 3e-3) / 1e-3, offset_hz / rate_hz

        taps, leaks = _mixed(banks[per_tick - 1], offset_hz / rate_hz, complex(dc_i, dc_q))
        step, cutoff = rate_hz / out_hz, min(0.5 * width_hz + 0.35e6, 0.45 * out_hz) / out_hz
        available = int((count - taps.shape[2] // 2) / step) - _CHANNEL_TAPS
        length = min(available, _WINDOW)
        # The power that the box's SNR predicts. More than that is a neighbour's.
        expected = noise_power * (1 + 10 ** (snr_db / 10)) * min(width_hz, 2 * cutoff * out_hz) / rate_hz
        # A long box may hold two transmissions, and a slow receiver's slice of Wi-Fi shows little in one window.
        wanted = 2 + max(math.ceil(count / rate_hz / _WINDOW_EVERY_S), int(_SLOW_RATE_HZ / rate_hz))
        windows, prefix = min(wanted, -(-available // _WINDOW), _MOST_WINDOWS), 0j
        for window in range(windows):
            # The first two adjoin, and the rest are spread up to the last twentieth.
            skipped = max(int(0.95 * available) - windows * _WINDOW, 0) * max(window - 1, 0) // max(windows - 2, 1)
            first = min(window * _WINDOW + skipped, available - length)
            _resample(values, taps, leaks, offset_hz / rate_hz, first, step, length, work[4])
            own[window, 0] = math.log(_select_channel(work[4], cutoff, length, work[0]) / expected + 1e-3)
            prefix += _describe(work, waves[per_tick - 1], per_tick, length, own[window, 1:])
        _pool(own, windows, row[_BOX_FEATURES:])
        # The cyclic prefix over all windows, as a correlation and in standard deviations of its chance value.
        seen = min(windows * length, available)
        row[10] = abs(prefix) / (windows * length)
        row[11] = math.log(1 + row[10] * math.sqrt(seen * min(width_hz / out_hz, 0.8)))
        row[12] = math.log(seen * min(width_hz / out_hz, 0.8))


@kernel
def _pool(features: Floats, windows: int, out: Floats) -> None:
    """Write five values of each feature: those of the first two windows, and its mean, least and most over all."""
    for column in range(_WINDOW_FEATURES):
        total = least = most = features[0, column]
        for window in range(1, windows):
            value = features[window, column]
            total, least, most = total + value, min(least, value), max(most, value)
        out[5 * column], out[5 * column + 1] = features[0, column], features[min(1, windows - 1), column]
        out[5 * column + 2], out[5 * column + 3], out[5 * column + 4] = total / windows, least, most


@kernel
def _mixed(bank: Floats, offset: float, dc: complex) -> tuple[Floats, Floats]:
    """Return the filters moved to `offset` cycles a sample, and their response (phases, 2) to the DC offset.

    The filters are (phases, 2, 2 taps): the weights of I and Q in turn that give I, and those that give Q.
    """
    taps, leaks = np.empty((len(bank), 2, 2 * bank.shape[1]), np.float32), np.empty((len(bank), 2), np.float32)
    turn = cmath.exp(-2j * np.pi * offset)
    for phase in range(len(bank)):
        phasor, leak = 1 + 0j, 0j
        for tap in range(bank.shape[1]):
            weight = bank[phase, tap] * phasor
            taps[phase, 0, 2 * tap], taps[phase, 0, 2 * tap + 1] = weight.real, -weight.imag
            taps[phase, 1, 2 * tap], taps[phase, 1, 2 * tap + 1] = weight.imag, weight.real
            phasor, leak = phasor * turn, leak + dc * weight
        leaks[phase, 0], leaks[phase, 1] = leak.real, leak.imag
    return taps, leaks


@kernel
def _resample(
    values: Floats, taps: Floats, leaks: Floats, offset: float, first: int, step: float, length: int, out: Floats
) -> None:
    """Write I and Q (2, length + channel taps) at baseband, from output sample `first`, one for each `step` inputs."""
    # Positions and the carrier's phase have 32 bits of fraction, as in a numerically controlled oscillator.
    bits, fraction = np.uint64(32), np.uint64(2**32 - 1)
    stride, turn = np.uint64(step * 2**32), np.uint64(offset % 1 * 2**32)
    for index in range(length + _CHANNEL_TAPS - 1):
        position = np.uint64(first + index) * stride
        whole, phase = position >> bits, (position & fraction) * np.uint64(len(taps)) >> bits
        real, imag = -leaks[phase, 0], -leaks[phase, 1]
        for tap in range(taps.shape[2]):
            real += values[whole + whole + np.uint64(tap)] * taps[phase, 0, tap]
            imag += values[whole + whole + np.uint64(tap)] * taps[phase, 1, tap]
        phasor = _PHASORS[(whole * turn & fraction) * np.uint64(len(_PHASORS)) >> bits]
        out[0, index], out[1, index] = real * phasor.real - imag * phasor.imag, real * phasor.imag + imag * phasor.real


@kernel
def _select_channel(samples: Floats, cutoff: float, length: int, out: Floats) -> float:
    """Write `length` samples, low-pass filtered and at unit power, and then zeros. Return the power that they had."""
    for part in range(2):
        for index in range(_WINDOW):
            out[part, index] = 0
    for tap in range(_CHANNEL_TAPS):
        lag = tap - _CHANNEL_TAPS // 2
        ideal = math.sin(2 * np.pi * cutoff * lag) / (np.pi * lag) if lag else 2 * cutoff
        weight = np.float32(ideal * (1 - (lag / (_CHANNEL_TAPS // 2 + 1)) ** 2))
        for part in range(2):
            for index in range(length):
                out[part, index] += weight * samples[part, np.uint64(index) + np.uint64(tap)]
    power = 0.0
    for index in range(length):
        power += np.float64(out[0, index]) ** 2 + np.float64(out[1, index]) ** 2
    scale = np.float32(math.sqrt(length / (power + 1e-60)))
    for part in range(2):
        for index in range(length):
            out[part, index] *= scale
    return power / length


@kernel
def _describe(work: Floats, waves: Floats, per_tick: int, length: int, out: Floats) -> complex:
    """Write the features of the window in `work[0]`, and return its sum of products at the lag of Wi-Fi's prefix.

    The next three rows of `work` are scratch space. Lags are in ticks.
    """
    samples, product, second, frequency = work[0], work[1], work[2], work[3]
    now = 0 * per_tick  # a literal would compile a second copy of each kernel that takes it
    # Longer lags: Wi-Fi's short training symbol is 4 ticks, its FFT 16 and its symbol 20. The others are controls.
    for index, ticks in enumerate((3, 4, 8, 11, 20, 32, 80)):
        out[index] = abs(_lag_product(samples, ticks * per_tick, product))
    prefix = _lag_product(samples, 16 * per_tick, product)
    out[7] = abs(prefix)
    for index, cycle in enumerate((_LONG_GUARD, _SHORT_GUARD)):
        out[8 + index] = math.sqrt(_line(product, waves[cycle]) ** 2 + _line(product, waves[cycle + 1]) ** 2)
    out[10] = _line(product, waves[_CONTROL])

    # The envelope: its kurtosis, which is one for FSK, and the clock lines of DPSK.
    _lag_product(samples, now, product)
    out[11] = abs(_lag_product(product, now, second))
    out[12], out[13] = _line(product, waves[_ONE_MHZ]), _line(product, waves[_TWO_MHZ])
    out[14] = abs(_lag_product(product, 5 * per_tick, second))

    # Over 1 us, 802.11b's Barker code repeats but for a half or quarter turn, which squaring removes.
    for index, ticks in enumerate((5, 7)):
        at = 15 + 4 * index
        out[at] = abs(_lag_product(samples, ticks * per_tick, product))
        out[at + 1] = _line(product, waves[_ONE_MHZ])
        out[at + 2] = abs(_sum_of_squares(product))
        out[at + 3] = abs(_lag_product(product, per_tick, second))

    # The instantaneous frequency about the centroid: its deviation, its clock lines and its repeats. Bluetooth Classic
    # sends each bit of its header three times, and Zigbee's preamble repeats after 80 ticks.
    centroid = _lag_product(samples, 2 * per_tick, product)
    out[23], out[24], out[25] = abs(centroid), _line(product, waves[_ONE_MHZ]), _line(product, waves[_TWO_MHZ])
    turn = centroid / (abs(centroid) + 1e-9)
    for index in range(_WINDOW):
        frequency[0, index] = product[1, index] * np.float32(turn.real) - product[0, index] * np.float32(turn.imag)
    variance = _lag_product(frequency, now, product).real + 1e-9
    out[26] = math.sqrt(variance * length)
    for index, cycle in enumerate((_ONE_MHZ, _TWO_MHZ, _CONTROL)):
        out[27 + index] = _line(product, waves[cycle]) * length / variance
    for index, ticks in enumerate((2, 5, 10, 20, 80)):
        out[30 + index] = _lag_product(frequency, ticks * per_tick, product).real * length / variance
    out[35], out[36] = cmath.phase(centroid) * length, abs(_lag_product(samples, per_tick, product))
    out[37] = math.sqrt(out[7] ** 2 + max(out[8], out[9]) ** 2)  # the prefix, with either guard
    for index in range(_WINDOW_FEATURES - 1):
        out[index] /= length
    return prefix


@kernel
def _lag_product(samples: Floats, lag: int, out: Floats) -> complex:
    """Write x[n + lag] x*[n], and return its sum. Both arrays hold a row of I and a row of Q."""
    real = imag = np.float32(0)
    for index in range(_WINDOW):
        i, q = samples[0, index], samples[1, index]
        later_i, later_q = samples[0, np.uint64(index) + np.uint64(lag)], samples[1, np.uint64(index) + np.uint64(lag)]
        new_i, new_q = later_i * i + later_q * q, later_q * i - later_i * q
        out[0, index], out[1, index], real, imag = new_i, new_q, real + new_i, imag + new_q
    return complex(real, imag)


@kernel
def _sum_of_squares(samples: Floats) -> complex:
    real = imag = np.float32(0)
    for index in range(_WINDOW):
        i, q = samples[0, index], samples[1, index]
        real, imag = real + i * i - q * q, imag + i * q
    return complex(real, 2 * imag)


@kernel
def _line(samples: Floats, wave: Floats) -> float:
    """Return the magnitude of the spectral lines at plus and minus one cycle frequency."""
    i_cos = i_sin = q_cos = q_sin = np.float32(0)
    for index in range(_WINDOW):
        i, q, cos, sin = samples[0, index], samples[1, index], wave[0, index], wave[1, index]
        i_cos, i_sin, q_cos, q_sin = i_cos + i * cos, i_sin + i * sin, q_cos + q * cos, q_sin + q * sin
    return math.sqrt(i_cos**2 + i_sin**2 + q_cos**2 + q_sin**2)
