"""Telling a signal that never stops from the receiver's own spurs and passband.

Both are there all the time, so both end up in a floor that is estimated along time. A plateau of that floor is a signal
if it has risen since the last window, if it is no shape for a passband, or if its samples are not Gaussian noise: their
kurtosis is low, as for FM and shaped symbols, or they repeat, as OFDM's cyclic prefix and video's lines do.
"""

from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage

from rfwarden.core.arrays import Flags, Floats, Integers, Samples
from rfwarden.dsp.buffer import SampleBuffer
from rfwarden.dsp.compiled import kernel
from rfwarden.dsp.detect.config import DetectorConfig, ratio
from rfwarden.dsp.detect.spectrogram import independent_bins

LINE_BINS = 5  # what the window makes of a pure tone, down to -12 dB
WRAP_BINS = 1  # at each edge of the band, where the noise of the other edge leaks in
_CORE = 1 / 16  # of a plateau's peak; its skirts must not speak for it
_WIDEST = 0.55  # of the band; a wider plateau has too little beside it, and is compared with its guard bands
_GUARD_SHARE = 0.05  # of the band, whose level is that of the guard bands
_PROBES = 4
# Kurtosis, E|x|^4 / (E|x|^2)^2: 2 for Gaussian noise, 1.7 when that clips, up to 1.55 for shaped QAM and 1 for FM.
_STEADY, _CONSTANT = 1.68, 1.3
_LEAST_REPEAT, _SURE_REPEAT = 0.035, 0.12  # LTE's cyclic prefix gives 0.067
_SHORTEST_LAG = 24  # samples; shorter correlations are those of a filter
_SURE_PLATEAU, _MOST_PLATEAUS = 5.5, 4  # standard errors; the search still applies its own, stricter test
_PLATEAU_WIDTHS = np.geomspace(1 / 128, 0.24, 10)  # of the band
_STEEPEST_SLOPE_DB = 7.0  # of a floor, across the band
_ASSUMED_SNR = 10.0  # of a signal that has filled the band from the start, and so hides the noise


@dataclass(frozen=True)
class Probe:
    """Access to the samples of a window's blocks."""

    samples: SampleBuffer
    blocks: Floats
    """(blocks, bins) their mean spectra."""
    usable: Integers
    length: int
    """Frames in a block."""
    block_s: float

    def spectra(self, low: int, high: int) -> Samples:
        """Return fine spectra (probes, fine bins) of bins [low, high), from blocks that are free of bursts there."""
        order = self.usable[np.argsort(self.blocks[self.usable, low:high].sum(axis=1))]
        first, count = max(len(order) // 4 - _PROBES // 2, 0), self.length * self.blocks.shape[1]
        pieces = [self.samples[index * count : (index + 1) * count] for index in order[first : first + _PROBES]]
        return fft.fftshift(fft.fft(pieces), axes=1)[:, low * self.length : high * self.length]


def runs(flags: Flags, gap: int = 0) -> list[tuple[int, int]]:
    """Return the start and stop of each stretch of true flags, joined across at most `gap` false ones."""
    (where,) = flags.nonzero()
    (breaks,) = (np.diff(where) > gap + 1).nonzero()
    starts, stops = np.append(where[:1], where[breaks + 1]), np.append(where[breaks], where[-1:]) + 1
    return list(zip(starts.tolist(), stops.tolist(), strict=True))


def without_signals(
    floor: Floats,
    previous: Floats | None,
    probe: Probe,
    error: float,
    brief: bool,
    squelched: bool,
    config: DetectorConfig,
) -> Floats:
    """Return `floor` (bins,) with each continuous signal replaced by the noise under it.

    `previous` is the last window's result, and `error` the floor's relative standard error. In a `brief` or a
    `squelched` recording, one burst may be all that there is.
    """
    size, raised = len(floor), ratio(config.plateau_db) * (1 + 15 * error**2)
    smooth = ndimage.median_filter(floor, max(size // 32, 4) | 1, mode="mirror")
    around = ndimage.grey_opening(smooth, int(_WIDEST * size) | 1, mode="wrap")
    cleared = floor.copy()
    for low, high in runs(floor > raised * around, gap=1):
        if high - low > LINE_BINS and (squelched or _is_signal(floor, around, low, high, probe, brief, config)):
            _lower(cleared, around, low, high)
    # Lines are judged against their nearer surroundings, which may be a plateau of noise.
    near = np.minimum(cleared, ndimage.median_filter(cleared, max(size // 8, 16) | 1, mode="mirror"))
    for low, high in runs(cleared > ratio(config.line_db) * near, gap=1):
        core = low + np.flatnonzero(cleared[low:high] > _CORE * cleared[low:high].max())
        if core[-1] - core[0] < 2 * LINE_BINS and _is_keyed_or_spread(probe.spectra(max(core[0] - 1, 0), core[-1] + 2)):
            _lower(cleared, near, low - 1, high + 1)
    if brief:
        cleared = _without_faint_plateaus(cleared, probe)
    risen = np.zeros(size, bool)
    if previous is not None:
        risen = ndimage.median_filter(cleared / previous, 2 * LINE_BINS + 1) > ratio(config.continuous_db)
        if risen.mean() < 0.9:  # more would be a change of gain
            return np.where(risen, previous, cleared)
    # A signal that fills most of the band leaves only its guard bands to compare with, if any.
    guard = float(np.quantile(smooth, _GUARD_SHARE))
    filled = np.flatnonzero(around > ratio(config.plateau_db) * guard)
    guarded = len(filled) > size // 2
    level = float(np.median(smooth[filled])) if guarded else guard
    core = filled[smooth[filled] > _CORE * level]
    low, high = (core[0], core[-1] + 1) if guarded else (0, size)
    spectra = probe.spectra(low, high)
    # Resampling leaves such a plateau too: the old passband, far above the new guard bands.
    is_high = level > ratio(config.offset_passband_db) * guard
    if is_high and not squelched and _has_bursts(floor, core, probe) and _kurtosis(spectra) > _CONSTANT:
        return cleared
    # Where bursts fill all of the time, the probe holds them, and says nothing of the floor.
    is_floor = np.mean(np.abs(spectra) ** 2) < 3 * floor[low:high].mean() * size * probe.length
    symbol = config.longest_symbol_s / probe.block_s
    sure = _SURE_REPEAT if guarded or risen.any() else np.inf
    if (guarded and squelched) or (is_floor and ((guarded and _is_steady(spectra)) or _repeats(spectra, symbol, sure))):
        unseen = guard if guarded else float(np.median(smooth)) / _ASSUMED_SNR
        return np.minimum(cleared, unseen if previous is None else previous)
    return cleared


def _lower(floor: Floats, level: Floats, low: int, high: int) -> None:
    skirts = slice(max(low - (high - low) // 4 - 1, 0), high + (high - low) // 4 + 1)
    floor[skirts] = np.minimum(floor, level)[skirts]


def _without_faint_plateaus(floor: Floats, probe: Probe) -> Floats:
    """Lower the floor of a brief recording wherever its quieter blocks stand above the frequencies on both sides."""
    blocks, floor = probe.blocks[probe.usable], floor.copy()
    totals = blocks.mean(axis=1)
    quiet = blocks[totals <= 1.4 * np.sort(totals)[len(totals) // 4]]
    mean, widths = quiet.mean(axis=0, dtype=float), {max(round(len(floor) * share), 2) for share in _PLATEAU_WIDTHS}
    for _ in range(_MOST_PLATEAUS):
        score, low, high, level = max(_best_plateau(mean, width, len(quiet) * probe.length) for width in widths)
        if score < _SURE_PLATEAU:
            break
        skirts = slice(max(low - (high - low) // 3 - 1, 0), high + (high - low) // 3 + 1)
        excess = np.abs(probe.spectra(max(low - 1, 0), high + 1)) ** 2 / (len(floor) * probe.length) - level
        is_line = _line_share(excess.mean(axis=0, keepdims=True)) > (0.65 if high - low <= LINE_BINS else 0.9)
        if not is_line and not (high - low <= 3 and low <= len(floor) // 2 < high):
            floor[skirts] = np.minimum(floor[skirts], level)
        mean[skirts] = np.minimum(mean[skirts], level)
    return floor


@kernel
def _best_plateau(mean: Floats, width: int, frames: int) -> tuple[float, int, int, float]:
    """Run a cell-averaging CFAR along `mean`, the spectrum of `frames` frames, for plateaus of this width.

    Returns the best one's score in standard errors, its ends, and the level beside it.
    """
    size, total = len(mean), np.zeros(len(mean) + 1)
    for column in range(size):
        total[column + 1] = total[column] + mean[column]
    side, guard = size // 10 + 1, min(width // 4, size // 32) + 1
    error, best, place, level = 1 / np.sqrt(frames * independent_bins(side)), 1.0, 0, 0.0
    for low in range(WRAP_BINS, size - width + 1 - WRAP_BINS):
        left, lefts = _between(total, low - guard - side, side)
        right, rights = _between(total, low + width + guard, side)
        # Sides that agree are averaged. Otherwise the higher one counts, so that a slope or an edge is no plateau.
        beside = max((left * lefts + right * rights) / (lefts + rights), max(left, right) / (1 + 2 * error)) + 1e-36
        inside = _between(total, low, width)[0]
        if inside <= best * beside:
            continue
        # At the band's edge a side is missing, and the floor may slope up to it.
        beside *= ratio(_STEEPEST_SLOPE_DB * (width + side) / size * (1 - min(lefts, rights) / side))
        # A filter's droop goes on falling beyond the sides, and a signal's skirts level out.
        fall = 1.0
        for near, start in ((left, low - guard - 2 * side), (right, low + width + guard + side)):
            far, fars = _between(total, start, side)
            fall = max(fall, near * (fars > side // 2) / (far * (1 + 2.5 * error) + 1e-30))
        contrast = inside / (beside * min(fall, 3.0) ** min(5 * width / size, 1.0))
        if contrast > best:
            best, place, level = contrast, low, beside
    score = np.log(best) / np.hypot(1 / np.sqrt(frames * independent_bins(width)), 0.75 * error)
    return score, place, place + width, level


@kernel
def _between(total: Floats, start: int, count: int) -> tuple[float, int]:
    """Return the mean of those of `count` bins that lie in the band, and their number, from a cumulative sum."""
    first, last = min(max(start, 0), len(total) - 1), min(max(start + count, 0), len(total) - 1)
    return (total[last] - total[first]) / max(last - first, 1), last - first


def _is_signal(
    floor: Floats, around: Floats, low: int, high: int, probe: Probe, brief: bool, config: DetectorConfig
) -> bool:
    size, band, outside = len(floor), floor[low:high], float(around[low:high].mean())
    if high - low > 0.9 * _WIDEST * size:  # `around` then lies on its own skirts
        outside = min(outside, float(np.quantile(floor, _GUARD_SHARE)))
    spectra = probe.spectra(low, high)
    if _kurtosis(spectra) < _CONSTANT and _line_share(np.abs(spectra) ** 2) < 0.5:
        return True  # FM or FSK: a constant envelope that is not one line
    body = ndimage.median_filter(floor, 2 * LINE_BINS + 1)[low:high]
    core = low + np.flatnonzero(body > _CORE * body.max())
    if min(len(core), int((band > _CORE * band.max()).sum())) <= LINE_BINS:
        return False
    height = np.quantile(floor[core], 0.6) / outside
    centred = abs(low + high - size) < 0.1 * (high - low) + 2
    passband = ratio(config.passband_db if centred and not brief else config.offset_passband_db)
    if height < passband and ((brief and not centred) or height > ratio(config.sure_plateau_db)):
        return True
    if height > passband and _has_bursts(floor, core, probe):
        return False
    spectra = probe.spectra(core[0], core[-1] + 1)
    # No receiver has so narrow a passband, but for its audio, which lies at the band's edge.
    narrow = len(core) < size / 10 and low > 0 and high < size
    return narrow or _is_steady(spectra) or _repeats(spectra, config.longest_symbol_s / probe.block_s, _SURE_REPEAT)


def _has_bursts(floor: Floats, core: Integers, probe: Probe) -> bool:
    """A passband has bursts far above it. Their clicks, and noise of only a bit or two, would pass for modulation."""
    return bool(probe.blocks[:, core].max() > 30 * np.median(floor[core]))


def _is_keyed_or_spread(spectra: Samples) -> bool:
    """A spur is steady and stays one line at a finer resolution. A DC spike's flicker is Gaussian."""
    envelope = np.abs(fft.ifft(spectra)) ** 2
    if np.quantile(envelope, 0.25) < 0.1 * envelope.mean():  # Gaussian noise gives 0.29
        return True
    return _line_share(np.abs(spectra) ** 2) < 0.6 and _kurtosis(spectra) < 1.4


def _line_share(power: Floats) -> float:
    """Return the share of the power (probes, fine bins) that lies in the strongest line."""
    return float(4 * ndimage.uniform_filter1d(power, 4, mode="constant").max(axis=1).sum() / (power.sum() + 1e-36))


def _is_steady(spectra: Samples) -> bool:
    """Whether the envelope is steadier than that of Gaussian noise, and not for a narrow signal in the band."""
    power = ndimage.uniform_filter1d((np.abs(spectra) ** 2).mean(axis=0), spectra.shape[1] // 64 + 1)
    spread = np.sort(power)[-len(power) // 6 :].sum() < 0.7 * power.sum()
    return bool(spread and _kurtosis(spectra) < _STEADY - 6 / np.sqrt(spectra.size))


def _repeats(spectra: Samples, longest_symbol: float, sure: float) -> bool:
    """Whether the autocorrelation has a peak at one lag in both halves of the band, so that no part speaks for it.

    The peak must be a cyclic prefix, at under `longest_symbol` of a probe's length, or be higher than `sure`.
    """
    power = (np.abs(spectra) ** 2).mean(axis=0)
    count = len(power) // 2
    if count < 4 * _SHORTEST_LAG:
        return False
    power = np.minimum(power, 30 * np.median(power))  # or a line would dig a notch around itself
    whitened = np.minimum(power / (ndimage.uniform_filter1d(power, max(count // 16, 9)) + 1e-36), 4)
    sums = np.abs(fft.ifft(whitened[: 2 * count].reshape(2, count) * np.hanning(count), 2 * count))
    lags = (sums[:, _SHORTEST_LAG:count] / (sums[:, :1] + 1e-30)).min(axis=0)
    top = int(lags.argmax())
    if lags[top] < max(_LEAST_REPEAT, 5 / np.sqrt(spectra.size), 6 * np.median(lags)):
        return False
    # The buzz of a switching supply repeats too, but at every multiple of its period.
    twice = lags[2 * top + _SHORTEST_LAG - 2 :][:5].max(initial=0)
    is_prefix = twice < lags[top] / 2 and top + _SHORTEST_LAG < longest_symbol * len(power) and _kurtosis(spectra) < 2.2
    return bool(is_prefix or lags[top] > sure)


def _kurtosis(spectra: Samples) -> float:
    envelope = np.abs(fft.ifft(spectra)) ** 2
    scaled = envelope / (envelope.mean(axis=1, keepdims=True) + np.finfo(np.float32).tiny)
    return float(np.median((scaled**2).mean(axis=1)))
