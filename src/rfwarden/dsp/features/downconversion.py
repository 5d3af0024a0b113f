"""Digital down-conversion, after which a burst does not depend on the receiver's tuning, gain or rate.

`down_convert` mixes the detector's box to 0 Hz and decimates: y[m] = (h * (x[n] exp(-2 pi j f n)))[D m]. `to_baseband`
then measures the burst's own centre and width, filters out the noise beside it, and resamples it to match.
`RealToComplex` does the same with a fixed f and D for a whole real-valued stream.
"""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from scipy import fft, ndimage

from rfwarden.core.arrays import Floats, Samples
from rfwarden.dsp.bursts import Burst, BurstSegment, Context

_SUBBAND_WIDTHS = 4  # room for skirts that the detector's box leaves out
OVERSAMPLING = 3
BASEBAND_SAMPLES = 8192  # bounds the time that one burst takes, and holds about 2,500 symbols
_NARROW_HZ = 100e3
_BRANCHES = 8  # of the decimating filter: 60 dB of rejection
_FEWEST_SAMPLES = 128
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


def down_convert(segment: BurstSegment) -> Subband:
    """Return the subband around the segment's box, without the DC offset and with its notches attenuated."""
    burst, rate_hz = segment.burst, segment.sample_rate_hz
    share = min(_SUBBAND_WIDTHS * burst.bandwidth_hz / rate_hz, 1.0)
    # A keyed carrier can be several times narrower than its box, and then needs a longer subband.
    count = BASEBAND_SAMPLES * (7 if burst.bandwidth_hz < _NARROW_HZ else 1.5)
    samples, offset = segment.samples[: int(count / share)], burst.offset_hz / rate_hz
    factor = min(int(0.5 / share), len(samples) // 64)
    if factor >= 10:  # below this, the FFT alone is quicker
        samples, offset, rate_hz, share = (
            decimated(samples, segment.dc, offset, factor),
            0,
            rate_hz / factor,
            share * factor,
        )
    else:
        samples = samples - np.complex64(segment.dc)
    size = fft.next_fast_len(len(samples), real=True)
    kept = min(fft.next_fast_len(max(int(share * size), 16), real=True), size)
    first = round(offset * size)
    if kept == size and not segment.notches:
        narrow = samples * _rotation(-first / size, len(samples))
    else:
        spectrum = np.roll(fft.fft(samples, size, overwrite_x=True), kept // 2 - first)[:kept]
        for notch in segment.notches:
            edges_hz = notch.offset_hz - notch.width_hz / 2, notch.offset_hz + notch.width_hz / 2
            low, high = (max(kept // 2 + round(edge_hz / rate_hz * size), 0) for edge_hz in edges_hz)
            spectrum[low:high] /= np.float32(np.sqrt(1 + notch.power))
        narrow = fft.ifft(fft.ifftshift(spectrum), overwrite_x=True)[: -(-len(samples) * kept // size)] * (kept / size)
    rate_hz *= kept / size
    noise_power = segment.noise_power * rate_hz / segment.sample_rate_hz
    return Subband(narrow, rate_hz, noise_power, burst.bandwidth_hz, burst.duration_s, segment.context)


def decimated(samples: Samples, dc: complex, offset: float, factor: int) -> Samples:
    """Mix down by `offset` cycles a sample and keep one sample in `factor`; the middle half of the new band is clean.

    This is a polyphase filter, as one matrix product. An FFT of a long, narrow burst would dominate a scan's cost.
    """
    taps = (_lowpass(factor) * _rotation(-offset, _BRANCHES * factor)).reshape(_BRANCHES, factor)
    rows = len(samples) // factor
    parts = taps @ samples[: rows * factor].reshape(rows, factor).T - np.complex64(dc) * taps.sum(axis=1, keepdims=True)
    padded = np.zeros((_BRANCHES, rows + _BRANCHES), np.complex64)
    padded[:, _BRANCHES // 2 : _BRANCHES // 2 + rows] = parts
    return sum(padded[branch, branch : branch + rows] for branch in range(_BRANCHES)) * _rotation(
        -offset * factor, rows
    )


@lru_cache(maxsize=64)
def _lowpass(factor: int) -> Floats:
    count = _BRANCHES * factor
    taps = np.sinc((np.arange(count) - (count - 1) / 2) / factor) * np.kaiser(count, 6)
    return (taps / taps.sum()).astype(np.float32)


def _rotation(cycles_per_sample: float, count: int) -> Samples:
    """Return exp(2 pi j f n) as an outer product, which is far cheaper than one exponential per sample."""
    fine = np.exp(2j * np.pi * cycles_per_sample * np.arange(256)).astype(np.complex64)
    coarse = np.exp(2j * np.pi * cycles_per_sample * np.arange(0, count, 256)).astype(np.complex64)
    return (coarse[:, None] * fine).ravel()[:count]


def to_baseband(subband: Subband) -> Baseband:
    """Measure the burst's own centre and width, and resample it to match."""
    rate_hz, count = subband.sample_rate_hz, len(subband.samples)
    group = 1 << max(count.bit_length() - 11, 0)
    size = group * fft.next_fast_len(max(-(-count // group), 256), real=True)
    scale = 1 / (np.abs(subband.samples[:: count // 256 + 1]).max() + np.sqrt(subband.noise_power))
    spectrum = fft.fftshift(fft.fft(subband.samples * np.float32(scale), size))
    noise = subband.noise_power * scale**2
    # Power per sample in each of one or two thousand slices of the band, and the slices' edges.
    slices = (np.abs(spectrum) ** 2).reshape(-1, group).mean(axis=1).astype(np.float64) / count
    edges_hz = (np.arange(len(slices) + 1) * group - size // 2 - 0.5) * rate_hz / size
    noise = _pedestal(slices, edges_hz, noise, subband.box_hz)
    quantiles_hz, signal = _measure(slices, edges_hz, noise, subband.box_hz, count)
    # Noise hides a faint burst's flanks, so its band is taken wider than it looks.
    faint = 1 / (1 + (signal / (noise * subband.box_hz / rate_hz)) ** 2 / 4)
    width_hz = max(quantiles_hz[6] - quantiles_hz[1], faint * subband.box_hz) * (1 + 0.5 * faint)
    width_hz = max(width_hz, _FEWEST_SAMPLES / OVERSAMPLING * rate_hz / count)
    centre_hz = (quantiles_hz[1] + quantiles_hz[6]) / 2

    kept = fft.next_fast_len(round(OVERSAMPLING * width_hz / rate_hz * size), real=False)
    band_edges_hz = centre_hz + np.linspace(-0.5, 0.5, 65) * kept * rate_hz / size
    total = np.diff(np.interp(band_edges_hz, edges_hz, np.concatenate(([0], np.cumsum(slices))))) / len(slices)
    noise_each = noise * np.diff(np.clip(band_edges_hz, edges_hz[0], edges_hz[-1])) / rate_hz
    response = _response(total, noise_each)
    first = size // 2 + round(centre_hz / rate_hz * size) - kept // 2
    band = np.zeros(kept, np.complex64)
    band[max(-first, 0) : size - first] = spectrum[max(first, 0) : first + kept]
    steps = np.interp(np.arange(-3.5, 508) / 8, np.arange(64), response).astype(np.complex64)
    band *= steps.repeat(np.diff(np.arange(513) * kept // 512))
    samples = fft.ifft(fft.ifftshift(band), overwrite_x=True)[: min(-(-count * kept // size), BASEBAND_SAMPLES)]
    samples = _trimmed(samples)
    samples /= np.float32(np.linalg.norm(samples) / np.sqrt(len(samples)) + 1e-20)
    samples += _DITHER[: len(samples)]

    occupied_hz = max(quantiles_hz[7] - quantiles_hz[0], faint * subband.box_hz, rate_hz / count)
    return Baseband(
        samples=samples,
        sample_rate_hz=kept * rate_hz / size,
        duration_s=subband.duration_s,
        context=subband.context,
        noise_power=min(float(noise_each @ response**2 / (total @ response**2 + 1e-30)), 0.95),
        noise_share=float(np.mean(response**2)),
        density=np.maximum(total - noise_each, 0) * response**2 / signal,
        widths_hz=np.maximum(quantiles_hz[4:7] - quantiles_hz[3:0:-1], width_hz / 64),
        centre_hz=float(quantiles_hz[0] + quantiles_hz[7]) / 2,
        occupied_hz=float(occupied_hz),
        snr_db=float(10 * np.log10(signal / (noise * occupied_hz / rate_hz))),
    )


def _trimmed(samples: Samples) -> Samples:
    """Return the samples without the silence at either end, which depends on where the detector's frames fell."""
    power = np.abs(samples) ** 2
    above = power[:-2] + power[1:-1] + power[2:] > 3 * 0.4 * power.mean()
    first, last = int(above.argmax()) + 1, len(above) + 1 - int(above[::-1].argmax())
    return samples[first:last] if last - first >= max(len(above) // 2, _FEWEST_SAMPLES // 2 + 8) else samples


def _pedestal(slices: Floats, edges_hz: Floats, noise: float, box_hz: float) -> float:
    """Return the noise level, or that of a wider signal which lies under the burst and shows on both its sides."""
    left, right = slices[edges_hz[1:] < -0.9 * box_hz], slices[edges_hz[:-1] > 0.9 * box_hz]
    if min(len(left), len(right)) < 16:
        return noise
    beside, inside = (
        min(left.mean(), right.mean()),
        slices[np.abs(edges_hz[1:]) <= box_hz / 2 + np.diff(edges_hz)].mean(),
    )
    return float(beside) if max(1.5 * noise, 0.03 * inside) < beside < 0.8 * inside else noise


def _measure(slices: Floats, edges_hz: Floats, noise: float, box_hz: float, count: int) -> tuple[Floats, float]:
    """Return the frequencies below which 0.5, 5, 12.5, 25, 75, 87.5, 95 and 99.5% of the signal lie, and its power."""
    shares = np.array([0.005, 0.05, 0.125, 0.25, 0.75, 0.875, 0.95, 0.995])
    middles_hz = (edges_hz[1:] + edges_hz[:-1]) / 2
    span_hz = edges_hz[-1] - edges_hz[0]
    inside = np.abs(middles_hz) <= box_hz / 2 + span_hz / len(slices)
    # Beyond the box, a skirt counts for as long as it stays clear of the noise and does not rise into a neighbour.
    reach = max(round(box_hz / span_hz * len(slices) / 8), 1)
    smooth = ndimage.uniform_filter1d(slices, reach)
    clear = noise * (1.3 + 3 / np.sqrt(reach * count / len(slices)))
    low, high = np.flatnonzero(inside)[[0, -1]]
    for side in (np.arange(low, -1, -1), np.arange(high, len(slices))):
        skirt = smooth[side[: 4 * reach + 1]]
        good = (skirt > clear) & (skirt < 10 * np.minimum.accumulate(skirt))
        inside[side[: len(skirt)]] |= np.logical_and.accumulate(good)
    # A trace of flat spectrum keeps the quantiles defined when the noise swamps the signal.
    excess = np.maximum.accumulate(np.concatenate(([0], np.cumsum((slices - noise) * inside))))
    excess += np.concatenate(([0], np.cumsum(inside))) * (0.01 * noise + 1e-20)
    # Working outward from the core leaves out far tails and a lesser neighbour. A fast receiver's coarse bins
    # give a narrow burst a wide box, and its width must not depend on that.
    ends_hz = np.interp(np.array([0.15, 0.85]) * excess[-1], excess, edges_hz)
    for _ in range(5):
        margin_hz = max(1.25 * (ends_hz[1] - ends_hz[0]), box_hz / 8)
        below, above = np.interp(ends_hz + np.array([-margin_hz, margin_hz]), edges_hz, excess)
        quantiles_hz = np.interp(below + shares * (above - below), excess, edges_hz)
        ends_hz = quantiles_hz[[1, 6]]
    return quantiles_hz, float(excess[-1] / len(slices))


def _response(total: Floats, noise: Floats) -> Floats:
    """Return a Wiener-like filter (64,) that passes the burst's core, and its skirts where they exceed the noise."""
    clear = np.clip(1 - 1.5 * noise / (ndimage.uniform_filter1d(total, 5) + 1e-30), 0, 1)
    clear[20:44] = 1
    clear[:32], clear[32:] = np.minimum.accumulate(clear[31::-1])[::-1], np.minimum.accumulate(clear[32:])
    taper = np.sin(np.pi / 2 * np.clip((32 - np.abs(np.arange(64) - 31.5)) / 12, 0, 1)) ** 2
    return ndimage.uniform_filter1d(clear, 3) * taper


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
