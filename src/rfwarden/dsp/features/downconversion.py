"""Digital down-conversion, after which a burst does not depend on the receiver's tuning, gain or rate.

`down_convert` mixes the detector's box to 0 Hz and decimates: y[m] = (h * (x[n] exp(-2 pi j f n)))[D m]. `to_baseband`
then measures the burst's own centre and width, filters out the noise beside it, and resamples it to match.
`RealToComplex` does the same with a fixed f and D for a whole real-valued stream.
"""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from scipy import fft

from rfwarden.core.arrays import Floats, Samples
from rfwarden.dsp.bursts import Burst, BurstSegment, Context
from rfwarden.dsp.compiled import kernel
from rfwarden.dsp.features.fourier import moving_mean, padded, powers, rotation, total_of, transform

_SUBBAND_WIDTHS = 4  # room for skirts that the detector's box leaves out
OVERSAMPLING = 3
BASEBAND_SAMPLES = 8192  # bounds the time that one burst takes, and holds about 2,500 symbols
_NARROW_HZ = 100e3
_BRANCHES = 8  # of the decimating filter: 60 dB of rejection
_FEWEST_SAMPLES = 128
_QUANTILES = (0.005, 0.05, 0.125, 0.25, 0.75, 0.875, 0.95, 0.995)
# A carrier counts as a pure tone if its line has the power of this many of the burst's bins (chance gives five), and
# what would remain of it is under twice the line, and under this share of the burst. Tuned on simulated links.
_TONE_RATIO, _TONE_REMAINDER = 25, 0.25
# Fixed noise at -28 dB. Finer detail tells more about the two radios than about the link.
_DITHER = (np.random.RandomState(0).standard_normal(2 * BASEBAND_SAMPLES) * 0.028).astype(np.float32).view(np.complex64)

_HALF_TAPS = 64  # of the half-band filter for real samples


@dataclass(frozen=True)
class Subband:
    """A few widths of the band around a burst, centred on the detector's box."""

    samples: Samples
    sample_rate_hz: float
    noise_power: float
    """Per sample."""
    box_hz: float
    duration_s: float
    """The whole burst's. Of a long burst, `samples` holds only the beginning."""
    context: Context


@dataclass(frozen=True)
class Baseband:
    """A burst alone, at unit power, at `OVERSAMPLING` times its own width."""

    samples: Samples
    sample_rate_hz: float
    duration_s: float
    context: Context
    noise_power: float
    """The part of the unit power that is noise."""
    noise_share: float
    """The part of the band of `samples` that the noise fills."""
    density: Floats
    """(64,) the signal's power over the band of `samples`, without the noise; sums to about one."""
    widths_hz: Floats
    """The bands that hold the middle 50%, 75% and 90% of the power."""
    centre_hz: float
    """From the subband's centre."""
    occupied_hz: float
    """The band that holds 99% of the power."""
    snr_db: float
    """Within the occupied band."""
    power: float
    """The burst's own, without the noise, in the units of the receiver's samples."""


def down_convert(segment: BurstSegment) -> Subband:
    """Return the subband around the segment's box, without the DC offset and the carriers that its notches mark."""
    burst, rate_hz, dc = segment.burst, segment.sample_rate_hz, complex(segment.dc)
    share = min(_SUBBAND_WIDTHS * burst.bandwidth_hz / rate_hz, 1.0)
    # A keyed carrier can be several times narrower than its box, and then needs a longer subband.
    count = BASEBAND_SAMPLES * (7 if burst.bandwidth_hz < _NARROW_HZ else 1.5)
    samples = np.ascontiguousarray(segment.samples[: int(count / share)], np.complex64)
    offset, factor = burst.offset_hz / rate_hz, min(int(0.5 / share), len(samples) // 64)
    if factor >= 10:  # below this, the FFT alone selects the band
        samples, dc, offset = decimated(samples, dc, offset, factor), 0j, 0
        rate_hz, share = rate_hz / factor, share * factor
    size = fft.next_fast_len(len(samples), real=True)
    kept = min(fft.next_fast_len(max(int(share * size), 16), real=True), size)
    first = round(offset * size)
    if kept == size and not segment.notches:
        narrow = _mixed(padded(samples, dc, 1.0, len(samples)), -first / size)
    else:
        spectrum = transform(padded(samples, dc, 1 / size, size), first, kept)
        tones = _notch(spectrum, rate_hz / size, segment) if segment.notches else []
        narrow = transform(spectrum, inverse=True)[: -(-len(samples) * kept // size)]
        for tone in tones:
            _cancel(narrow, tone / kept)
    rate_hz *= kept / size
    noise_power = segment.noise_power * rate_hz / segment.sample_rate_hz
    return Subband(narrow, rate_hz, noise_power, burst.bandwidth_hz, burst.duration_s, segment.context)


def _notch(spectrum: Samples, bin_hz: float, segment: BurstSegment) -> list[int]:
    """Return the bins of the carriers that are pure tones, and attenuate the others in `spectrum` (in FFT order).

    A tone is better subtracted: that removes its side lobes too, and leaves no hole in the burst's spectrum.
    """
    power, half, tones = _hann_powers(spectrum), len(spectrum) // 2, []
    reach = min(round(segment.burst.bandwidth_hz / 2 / bin_hz) + 1, half)
    level = float(np.median(power[np.arange(-reach, reach, 1 + reach // 128)])) / math.log(2)
    for notch in segment.notches:
        low, high = (round((notch.offset_hz + side * notch.width_hz) / bin_hz) for side in (-0.5, 0.5))
        bins = np.arange(max(low, -half), min(high, len(spectrum) - half))
        if not len(bins):
            continue
        inside = power[bins]
        peak = int(bins[inside.argmax()])
        line = power.take(np.arange(peak - 2, peak + 3), mode="wrap").sum()
        remainder, outside = inside.sum() - line - len(bins) * level, power.sum() - inside.sum()
        if line > _TONE_RATIO * level and remainder < min(2 * line, _TONE_REMAINDER * outside):
            tones.append(peak)
        else:
            spectrum[bins] /= np.float32(math.sqrt(1 + notch.power))
    return tones


@kernel
def _hann_powers(spectrum: Samples) -> Floats:
    """Return the power spectrum as under a Hann window, which keeps a tone within five bins."""
    windowed = np.empty(len(spectrum), np.complex64)
    for k in range(len(spectrum)):
        windowed[k] = spectrum[k] + spectrum[k] - spectrum[k - 1] - spectrum[k + 1 - len(spectrum)]
    return powers(windowed)


@kernel
def _cancel(samples: Samples, cycles_per_sample: float) -> None:
    """Subtract the tone near this frequency. Its phase advance from one half to the other gives the exact one."""
    half = len(samples) // 2
    for attempt in range(3):
        tone, early, late = rotation(cycles_per_sample, len(samples)), 0j, 0j
        for n in range(half):
            early += samples[n] * tone[n].conjugate()
        for n in range(half, len(samples)):
            late += samples[n] * tone[n].conjugate()
        if attempt < 2:
            advance = late * early.conjugate()
            cycles_per_sample += math.atan2(advance.imag, advance.real) / (math.pi * len(samples))
    amplitude = np.complex64((early + late) * (1 / len(samples)))
    for n in range(len(samples)):
        samples[n] -= amplitude * tone[n]


@kernel
def _mixed(samples: Samples, cycles_per_sample: float) -> Samples:
    out = rotation(cycles_per_sample, len(samples))
    for n in range(len(samples)):
        out[n] *= samples[n]
    return out


def decimated(samples: Samples, dc: complex, offset: float, factor: int) -> Samples:
    """Mix down by `offset` cycles a sample and keep one sample in `factor`; the middle half of the new band is clean.

    This is a band-pass filter that computes only the samples that are kept. An FFT of a long, narrow burst would
    dominate a scan's cost.
    """
    pairs = np.ascontiguousarray(samples, np.complex64).view(np.float32)
    return _decimated(pairs, complex(dc), float(offset), _lowpass(factor))


@kernel
def _decimated(pairs: Floats, dc: complex, offset: float, lowpass: Floats) -> Samples:
    """Filter interleaved I and Q. Each part of an output is then one real dot product, which vectorises."""
    factor, turns = len(lowpass) // _BRANCHES, rotation(-offset, len(lowpass))
    to_real, to_imag = np.empty(2 * len(lowpass), np.float32), np.empty(2 * len(lowpass), np.float32)
    dc_before = np.empty(_BRANCHES + 1, np.complex64)  # what the branches before each make of the DC offset
    dc_before[0] = total = 0j
    for branch in range(_BRANCHES):
        for n in range(branch * factor, (branch + 1) * factor):
            real, imag = lowpass[n] * turns[n].real, lowpass[n] * turns[n].imag
            to_real[2 * n], to_real[2 * n + 1], to_imag[2 * n], to_imag[2 * n + 1] = real, -imag, imag, real
            total += complex(real, imag)
        dc_before[branch + 1] = total * dc
    count = len(pairs) // (2 * factor)
    out = rotation(-offset * factor, count)
    for m in range(count):
        row = m - _BRANCHES // 2
        low, high = max(-row, 0), min(count - row, _BRANCHES)
        tap, place = np.uint64(2 * factor * low), np.uint64(2 * factor * (row + low))
        real = imag = np.float32(0)
        for step in range(np.uint64(2 * factor * (high - low))):
            real += pairs[place + step] * to_real[tap + step]
            imag += pairs[place + step] * to_imag[tap + step]
        out[m] *= np.complex64(complex(real, imag)) - (dc_before[high] - dc_before[low])
    return out


@lru_cache(maxsize=256)
def _lowpass(factor: int) -> Floats:
    count = _BRANCHES * factor
    taps = np.sinc((np.arange(count) - (count - 1) / 2) / factor) * np.kaiser(count, 6)
    return (taps / taps.sum()).astype(np.float32)


def to_baseband(subband: Subband) -> Baseband:
    """Measure the burst's own centre and width, and resample it to match."""
    rate_hz, count = subband.sample_rate_hz, len(subband.samples)
    group = 1 << max(count.bit_length() - 11, 0)
    size = group * fft.next_fast_len(max(-(-count // group), 256), real=True)
    samples = np.ascontiguousarray(subband.samples, np.complex64)
    scaled, scale, noise = _scaled(samples, float(subband.noise_power), size)
    spectrum = transform(scaled, -(size // 2))
    # From here, frequencies are in slices of the band, counted from its lower edge. There are one or two thousand.
    slice_hz, zero = group * rate_hz / size, (size // 2 + 0.5) / group
    box = subband.box_hz / slice_hz
    below, quantiles, signal, noise = _measure(spectrum, group, count, noise, zero, box)
    low, q05, q12, q25, q75, q87, q95, high = quantiles.tolist()
    # Noise hides a faint burst's flanks, so its band is taken wider than it looks.
    faint = 1 / (1 + (signal / (noise * subband.box_hz / rate_hz)) ** 2 / 4)
    width = max(max(q95 - q05, faint * box) * (1 + 0.5 * faint), _FEWEST_SAMPLES / OVERSAMPLING * size / group / count)
    centre, kept = (q05 + q95) / 2, fft.next_fast_len(round(OVERSAMPLING * width * group), real=False)

    response, density, noise_power, noise_share = _response(below, noise, signal, centre, kept / group)
    band = _filtered(spectrum, size // 2 + round((centre - zero) * group), kept, response)
    samples = transform(band, inverse=True)[: min(-(-count * kept // size), BASEBAND_SAMPLES)]
    occupied_hz = max(max(high - low, faint * box) * slice_hz, rate_hz / count)
    return Baseband(
        samples=_normalised(samples, _DITHER),
        sample_rate_hz=kept * rate_hz / size,
        duration_s=subband.duration_s,
        context=subband.context,
        noise_power=noise_power,
        noise_share=noise_share,
        density=density,
        widths_hz=np.array([max(each, width / 64) * slice_hz for each in (q75 - q25, q87 - q12, q95 - q05)]),
        centre_hz=((low + high) / 2 - zero) * slice_hz,
        occupied_hz=occupied_hz,
        snr_db=10 * math.log10(signal / (noise * occupied_hz / rate_hz)),
        power=signal / scale**2,
    )


@kernel
def _scaled(samples: Samples, noise_power: float, size: int) -> tuple[Samples, float, float]:
    """Return the samples at a peak of about one, padded to `size`, the gain, and their noise power (never zero)."""
    peak = 0.0
    for n in range(0, len(samples), len(samples) // 256 + 1):
        peak = max(peak, np.float64(samples[n].real) ** 2 + np.float64(samples[n].imag) ** 2)
    scale = 1 / (math.sqrt(peak) + math.sqrt(noise_power) + 1e-30)
    return padded(samples, 0j, scale, size), scale, noise_power * scale * scale + 1e-30


@kernel
def _measure(
    spectrum: Samples, group: int, count: int, noise: float, zero: float, box: float
) -> tuple[Floats, Floats, float, float]:
    """Return the power below each slice's edge, the frequencies of `_QUANTILES`, and the signal's and noise's power."""
    power, length = powers(spectrum), len(spectrum) // group
    slices, below = np.empty(length, np.float32), np.empty(length + 1, np.float64)
    below[0] = 0
    for n in range(length):
        total = np.float32(0)
        for k in range(np.uint64(n * group), np.uint64((n + 1) * group)):
            total += power[k]
        slices[n] = total / (group * count)
        below[n + 1] = below[n] + slices[n] / length
    noise = _pedestal(below, noise, zero, box)

    # Beyond the box, a skirt counts for as long as it stays clear of the noise and does not rise into a neighbour.
    reach = max(round(box / 8), 1)
    smooth, clear = moving_mean(slices, reach), noise * (1.3 + 3 / math.sqrt(reach * count / length))
    half = box / 2 + 1 - 1e-6  # a slice's middle often lies exactly one slice outside, and rounding must not decide
    first = _skirt_end(smooth, max(math.ceil(zero - 0.5 - half), 0), -reach, clear)
    last = _skirt_end(smooth, min(math.floor(zero - 0.5 + half), length - 1), reach, clear)
    # A trace of flat spectrum keeps the quantiles defined when the noise swamps the signal.
    excess, rising, highest = np.empty(length + 1, np.float64), 0.0, 0.0
    excess[0] = 0
    for n in range(length):
        if first <= n <= last:
            rising += slices[n] - noise
            highest = max(highest, rising)
        excess[n + 1] = highest + max(min(n, last) + 1 - first, 0) * (0.01 * noise + 1e-20)
    # Working outward from the core leaves out far tails and a lesser neighbour. A fast receiver's coarse bins
    # give a narrow burst a wide box, and its width must not depend on that.
    quantiles = np.empty(len(_QUANTILES), np.float64)
    low, high = _place_of(excess, 0.15 * excess[length]), _place_of(excess, 0.85 * excess[length])
    for _ in range(5):
        margin = max(1.25 * (high - low), box / 8)
        bottom, top = _value_at(excess, low - margin), _value_at(excess, high + margin)
        for n in range(len(_QUANTILES)):
            quantiles[n] = _place_of(excess, bottom + _QUANTILES[n] * (top - bottom))
        low, high = quantiles[1], quantiles[6]
    return below, quantiles, excess[length] / length, noise


@kernel
def _pedestal(below: Floats, noise: float, zero: float, box: float) -> float:
    """Return the noise level, or that of a wider signal which lies under the burst and shows on both its sides."""
    length = len(below) - 1
    left, right = math.ceil(zero - 0.9 * box) - 1, math.floor(zero + 0.9 * box) + 1
    if min(left, length - right) < 16:
        return noise
    low, high = math.ceil(zero - box / 2) - 2, math.floor(zero + box / 2) + 1
    beside = length * min(below[left] / left, (below[length] - below[right]) / (length - right))
    inside = length * (below[high] - below[low]) / (high - low)
    return float(beside) if max(1.5 * noise, 0.03 * inside) < beside < 0.8 * inside else noise


@kernel
def _skirt_end(smooth: Floats, edge: int, reach: int, clear: float) -> int:
    """Return the last slice of the skirt that starts at the box's `edge`, and runs for up to four times `reach`."""
    end, lowest = edge, smooth[edge]
    for distance in range(4 * abs(reach) + 1):
        n = edge + (distance if reach > 0 else -distance)
        if not 0 <= n < len(smooth):
            break
        lowest = min(lowest, smooth[n])
        if not clear < smooth[n] < 10 * lowest:
            break
        end = n
    return end


@kernel
def _value_at(values: Floats, place: float) -> float:
    """Interpolate linearly between indices. Beyond them, the end values hold."""
    if not 0 < place < len(values) - 1:
        return float(values[len(values) - 1 if place > 0 else 0])
    n = int(place)
    return float(values[n] + (place - n) * (values[n + 1] - values[n]))


@kernel
def _place_of(rising: Floats, value: float) -> float:
    """Return the fractional index at which `rising` passes `value`, which lies within its range."""
    low, high = 0, len(rising) - 1
    while high - low > 1:
        middle = (low + high) // 2
        if rising[middle] <= value:
            low = middle
        else:
            high = middle
    return float(high if value >= rising[high] else low + (value - rising[low]) / (rising[high] - rising[low]))


@kernel
def _response(
    below: Floats, noise: float, signal: float, centre: float, span: float
) -> tuple[Floats, Floats, float, float]:
    """Return a Wiener-like filter (64,) that passes the burst's core, and its skirts where they exceed the noise.

    With it come the `density`, `noise_power` and `noise_share` of the baseband that it makes.
    """
    length = len(below) - 1
    totals, noises, clear = np.empty(64, np.float32), np.empty(64, np.float64), np.empty(64, np.float32)
    for n in range(64):
        low, high = centre + (n - 32) / 64 * span, centre + (n - 31) / 64 * span
        totals[n] = _value_at(below, high) - _value_at(below, low)
        noises[n] = noise * max(min(high, length) - max(low, 0), 0) / length
    smooth = moving_mean(totals, 5)
    for side in (-1, 1):
        least = 1.0
        for distance in range(32):
            n = 32 + distance if side > 0 else 31 - distance
            if distance >= 12:
                least = max(min(least, 1 - 1.5 * noises[n] / (smooth[n] + 1e-30)), 0)
            clear[n] = least
    smooth, response, density = moving_mean(clear, 3), np.empty(64, np.float64), np.empty(64, np.float64)
    passed_noise = passed = share = 0.0
    for n in range(64):
        response[n] = smooth[n] * math.sin(math.pi / 2 * min((32 - abs(n - 31.5)) / 12, 1)) ** 2
        gain = response[n] * response[n]
        density[n] = max(totals[n] - noises[n], 0) * gain / signal
        passed_noise, passed, share = passed_noise + noises[n] * gain, passed + totals[n] * gain, share + gain / 64
    return response, density, min(passed_noise / (passed + 1e-30), 0.95), share


@kernel
def _filtered(spectrum: Samples, centre: int, kept: int, response: Floats) -> Samples:
    """Return `kept` bins around `centre` in FFT order, times the response in 512 steps. Past the band they are zero."""
    band = np.empty(kept, np.complex64)
    for step in range(512):
        gain = np.float32(_value_at(response, (step - 3.5) / 8) / kept)
        for k in range(step * kept // 512 - kept // 2, (step + 1) * kept // 512 - kept // 2):
            value = spectrum[np.uint64(centre + k)] if 0 <= centre + k < len(spectrum) else np.complex64(0)
            band[k] = complex(value.real * gain, value.imag * gain)
    return band


@kernel
def _normalised(samples: Samples, dither: Samples) -> Samples:
    """Return the samples at unit power, with dither, and without the silence at either end.

    How long that silence is depends on where the detector's frames fell.
    """
    power, count = powers(samples), len(samples)
    threshold, first, last = 3 * 0.4 * total_of(power) / count, 1, count - 1
    while first < last and power[first - 1] + power[first] + power[first + 1] <= threshold:
        first += 1
    while first < last and power[last - 2] + power[last - 1] + power[last] <= threshold:
        last -= 1
    if first == last:
        first, last = 1, count - 1
    if last - first < max((count - 2) // 2, _FEWEST_SAMPLES // 2 + 8):
        first, last = 0, count
    out = padded(
        samples[first:last], 0j, 1 / (math.sqrt(total_of(power[first:last]) / (last - first)) + 1e-20), last - first
    )
    for n in range(len(out)):
        out[n] += dither[n]
    return out


def refined(box: Burst, baseband: Baseband, sample_rate_hz: float) -> Burst:
    """Return the burst with its measured centre, width and SNR in place of the detector's coarse ones."""
    if baseband.snr_db < min(box.snr_db - 6, -8):  # nothing was left to measure, so the box stands
        return box
    offset_hz = (box.offset_hz + baseband.centre_hz + sample_rate_hz / 2) % sample_rate_hz - sample_rate_hz / 2
    return replace(box, offset_hz=offset_hz, bandwidth_hz=baseband.occupied_hz, snr_db=baseband.snr_db)


class RealToComplex:
    """Moves the band from 0 to rate / 2 down by rate / 4, and halves the rate. No delay remains."""

    def __init__(self) -> None:
        lags = np.arange(-_HALF_TAPS, _HALF_TAPS + 1)
        self._taps = (np.sinc(lags / 2) * np.kaiser(len(lags), 8)).astype(np.complex64)
        self._held: Samples = np.zeros(_HALF_TAPS, np.complex64)
        self._seen = 0

    def feed(self, block: Floats) -> Samples:
        turns = np.array([1, -1j, -1, 1j], np.complex64)[(self._seen + np.arange(len(block))) % 4]
        self._seen += len(block)
        held = np.concatenate((self._held, block * turns))
        if len(held) < len(self._taps):
            self._held = held
            return np.empty(0, np.complex64)
        out = np.convolve(held, self._taps, "valid")[::2]
        self._held = held[2 * len(out) :]
        return out.astype(np.complex64)

    def finish(self) -> Samples:
        return self.feed(np.zeros(_HALF_TAPS, np.float32))
